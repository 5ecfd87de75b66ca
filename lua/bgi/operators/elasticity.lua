-- Linear elasticity: div(sigma) + force = 0, with sigma = 2 mu sym(grad u) + lambda div(u) I.
-- For the shear modulus mu and Poisson's ratio nu, lambda is 2 mu nu / (1 - nu) in plane stress and
-- 2 mu nu / (1 - 2 nu) in plane strain and in 3-D.
-- An incompressible sheet is plane stress at nu = 1/2.
--
-- In plane strain lambda is unbounded as nu nears 1/2, and fully integrated bilinear elements would lock. So its term
-- is integrated at the cell's center only (selective reduced integration).

local Boundary = require "bgi.operators.fem.boundary"
local Points = require "bgi.operators.fem.points"
local System = require "bgi.operators.fem.system"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local create_space = require "bgi.operators.fem.create_space"
local ops = require "bgi.tensor"
local orthonormalize = require "bgi.operators.fem.orthonormalize"

local FUNCTION_NAME = "elasticity"

-- Relative to the largest coordinate. Supports that are closer than this are on one line.
local COORDINATE_TOLERANCE = 1e-10

---Returns the specification of one option for each direction.
---@param space bgi.Space
---@param default? number
---@return table
local function make_vector_spec(space, default)
  local spec = {}
  for _, direction in ipairs(space.directions) do
    spec[direction] = { "number|tensor", default }
  end
  return spec
end

---@param system bgi.System
---@param conditions table
local function add_boundary(system, conditions)
  local spec, vector_spec = make_vector_spec(system.space), make_vector_spec(system.space, 0)
  spec.traction, spec.stiffness = { "table" }, { "number|tensor" }
  for boundary, condition in Boundary.iterate(system, conditions, spec) do
    local traction = condition.traction
      and check.options(FUNCTION_NAME .. ": traction", condition.traction, vector_spec)
    for component, direction in ipairs(system.space.directions) do
      if condition[direction] and traction and condition.traction[direction] then
        local message = "%s: a boundary condition may have '%s' or 'traction.%s', but not both"
        check.raise_error(message, FUNCTION_NAME, direction, direction)
      elseif condition[direction] then
        boundary:fix(component, direction, condition[direction])
      elseif traction then
        boundary:add_flux(component, "traction." .. direction, traction[direction])
      end
    end
    if condition.stiffness then
      boundary:add_transfer("stiffness", condition.stiffness)
    end
  end
end

---Returns the rigid rotations at the constrained unknowns, each minus the translation that fits it best.
---@param system bgi.System
---@return bgi.Tensor[]
local function list_constrained_rotations(system)
  local space, masks, rotations = system.space, system.constrained, {}
  ---@param component integer
  ---@param axis integer
  ---@return bgi.Tensor
  local function center_coordinates(component, axis)
    local coordinates = space:get_coordinates(axis)
    local centered = (coordinates - (coordinates * masks[component]):sum() / masks[component]:sum()) * masks[component]
    return centered * ops.greater(ops.abs(centered), ops.abs(coordinates):max() * COORDINATE_TOLERANCE)
  end
  for first = 1, #masks do
    for second = first + 1, #masks do
      local components = { masks[1] * 0, masks[2] * 0, masks[3] and masks[3] * 0 }
      components[first], components[second] = center_coordinates(first, second), -center_coordinates(second, first)
      rotations[#rotations + 1] = ops.stack(components)
    end
  end
  return rotations
end

---Raises an error if the supports leave a rigid-body motion unconstrained.
---@param system bgi.System
local function check_supports(system)
  for axis, direction in ipairs(system.space.directions) do
    if system.constrained[axis]:max():item() == 0 then
      local message = "%s: the system is singular, since the translation %s is unconstrained; "
        .. "fix one node, as with { at = %s, %s = 0 }"
      check.raise_error(message, FUNCTION_NAME, direction, system.space.example_location, direction)
    end
  end
  local rotations = list_constrained_rotations(system)
  if #orthonormalize(rotations) < #rotations then
    local message = "%s: the system is singular, since the rotation is unconstrained; fix a second node"
    check.raise_error(message, FUNCTION_NAME)
  end
end

---@param space bgi.Space
---@param options table
---@return bgi.System
local function assemble_system(space, options)
  local system = System.new(space, #space.directions)
  local force = check.options(FUNCTION_NAME .. ": force", options.force, make_vector_spec(space, 0))
  for component, direction in ipairs(space.directions) do
    system:add_source(component, "force." .. direction, force[direction])
  end
  if options.point_forces then
    system:add_point_loads("point_forces", options.point_forces, space.directions)
  end
  add_boundary(system, options.boundary)
  check_supports(system)
  return system
end

---Returns the option `form`, which is "solid" in 3-D, after checking that `poisson` agrees with it.
---@param space bgi.Space
---@param options table
---@return string
local function get_form(space, options)
  if #space.directions == 3 then
    if options.form or not options.poisson then
      check.raise_error("%s: a 3-D problem requires the option 'poisson', and takes no 'form'", FUNCTION_NAME)
    end
    return "solid"
  end
  local form = options.form or "incompressible"
  if form == "incompressible" and options.poisson then
    local message = "%s: poisson requires form = 'plane_stress' or 'plane_strain', but form is 'incompressible'"
    check.raise_error(message, FUNCTION_NAME)
  elseif form ~= "incompressible" and not options.poisson then
    check.raise_error("%s: form = '%s' requires the option 'poisson'", FUNCTION_NAME, form)
  end
  return form
end

---Returns the function from each cell's shear modulus to the terms of the stiffness matrix.
---@param system bgi.System
---@param options table
---@return fun(modulus: bgi.Tensor): bgi.Term[]
local function make_material(system, options)
  local space = system.space
  local form = get_form(space, options)
  local is_plane_strain = form == "plane_strain" or form == "solid"
  local range = is_plane_strain and form or "plane_stress"
  local poisson = space:to_cell_field("poisson", options.poisson or 0.5, range)
  local ratio = 2 * poisson / (1 - (is_plane_strain and 2 or 1) * poisson) -- lambda / mu
  local laplacian = space:integrate_laplacian()
  local shear = system:make_block_matrix(function(to, from)
    return space:integrate_cell(from, to) + laplacian * (to == from and 1 or 0)
  end)
  local dilation = system:make_block_matrix(function(to, from)
    if is_plane_strain then
      return space:integrate_cell_reduced(to, from)
    end
    return space:integrate_cell(to, from)
  end)
  return function(modulus)
    if ops.is_tensor(options.poisson) then
      return { { matrix = shear, cells = modulus }, { matrix = dilation, cells = modulus * ratio } }
    end
    return { { matrix = shear + dilation * ratio:reshape({ -1 })[1], cells = modulus } }
  end
end

---@param raw_options bgi.ElasticityOptions
---@return function
return function(raw_options)
  local options = check.options(FUNCTION_NAME, raw_options, {
    size = { "shape" },
    length = { "positive|table" },
    mesh = { "table" },
    form = { "string", one_of = { "incompressible", "plane_stress", "plane_strain" } },
    poisson = { "number|tensor" },
    boundary = { "table", required = true },
    force = { "table" },
    point_forces = { "table" },
    per = { "string", one_of = { "node", "cell" } },
    measure = { "string", "both" },
    solver = { "string", one_of = { "direct", "iterative" } },
    sensors = { "table|tensor" },
  })
  local space = create_space(FUNCTION_NAME, options)
  check.choice(FUNCTION_NAME, "measure", options.measure, { "both", table.unpack(space.directions) })
  local system = assemble_system(space, options)
  local observe = Points.make_observer(space, options.sensors)
  local make_terms = make_material(system, options)
  local solver = system:make_solver()
  local component
  for axis, direction in ipairs(space.directions) do
    component = direction == options.measure and axis or component
  end
  return compile.make_batched_operator(#space.nodes, function(modulus)
    space:check_input("shear modulus", modulus, space:get_input_shape())
    local u = solver.factorize(make_terms(space:to_cell_field("shear modulus", modulus, "modulus")))()
    if component then
      u = system.case_count and u:slice({}, component) or u[component]
    end
    return observe(u)
  end)
end

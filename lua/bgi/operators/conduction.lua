-- Conduction: storage du/dt - div(k grad u) + reaction u = source, steady unless a time is given.

local Boundary = require "bgi.operators.fem.boundary"
local Points = require "bgi.operators.fem.points"
local System = require "bgi.operators.fem.system"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local create_space = require "bgi.operators.fem.create_space"
local loop = require "bgi.autodiff.loop"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local FUNCTION_NAME = "conduction"

-- Alexander's two-stage diagonally implicit Runge-Kutta method is second-order and L-stable, and its two stages have
-- the same matrix.
local GAMMA = 1 - math.sqrt(0.5)

-- The off-diagonal components of an anisotropic conductivity, which follow the diagonal ones.
local MIXED_AXES = { { 1, 2 }, { 1, 3 }, { 2, 3 } }

---@param system bgi.System
---@param conditions table
local function add_boundary(system, conditions)
  local quantity = { "number|tensor" }
  local spec = { value = quantity, flux = quantity, transfer = quantity, ambient = quantity }
  for boundary, condition in Boundary.iterate(system, conditions, spec) do
    if condition.value and (condition.flux or condition.transfer) then
      local message = "%s: a boundary condition may have 'value', or 'flux' and 'transfer', but not both"
      check.raise_error(message, FUNCTION_NAME)
    elseif condition.ambient and not condition.transfer then
      check.raise_error("%s: a boundary condition with 'ambient' requires 'transfer'", FUNCTION_NAME)
    end
    if condition.value then
      boundary:fix(1, "value", condition.value)
    end
    if condition.flux then
      boundary:add_flux(1, "flux", condition.flux)
    end
    if condition.transfer then
      boundary:add_transfer("transfer", condition.transfer, condition.ambient)
    end
  end
end

---@param space bgi.Space
---@param options table
---@return bgi.System
local function assemble_system(space, options)
  local system = System.new(space, 1)
  system:add_source(1, "source", options.source)
  if options.point_sources then
    system:add_point_loads("point_sources", options.point_sources, { "strength" })
  end
  add_boundary(system, options.boundary)
  if options.reaction then
    local cells = space:to_cell_field("reaction", options.reaction, "reaction")
    table.insert(system.terms, { matrix = space:integrate_cell(), cells = cells })
  elseif not options.transient and system.constrained[1]:max():item() == 0 then
    local message = "%s: the system is singular, since no value is fixed; "
      .. "add a boundary condition with 'value' or 'transfer'"
    check.raise_error(message, FUNCTION_NAME)
  end
  return system
end

---Returns the off-diagonal elements of a correlation matrix, and fails the example unless it is positive definite.
---@param space bgi.Space
---@param correlations bgi.Tensor[]
---@return bgi.Tensor[]
local function require_definite(space, correlations)
  local a, b, c = table.unpack(correlations)
  if not b then
    return { space.require_range(a, "correlation") }
  end
  local min_minor = ops.minimum(1 - a * a, 1 + 2 * a * b * c - a * a - b * b - c * c)
  -- The sign is 1. It makes the result depend on the check, which the compiler would otherwise remove.
  return { a * ops.sign(space.require_range(min_minor, "determinant")), b, c }
end

---@param space bgi.Space
---@param k bgi.Tensor
---@return bgi.Term[]
local function make_conductivity_terms(space, k)
  if k:rank() == #space.nodes then
    return { { matrix = space:integrate_laplacian(), cells = space:to_cell_field("conductivity", k, "conductivity") } }
  end
  local dimension, terms, diagonal, correlations = #space.directions, {}, {}, {}
  for axis = 1, dimension do
    diagonal[axis] = space.require_range(k[axis], "conductivity")
    local cells = space:to_cell_field("conductivity", diagonal[axis])
    terms[axis] = { matrix = space:integrate_cell(axis, axis), cells = cells }
  end
  local scales = {}
  for index = 1, #k - dimension do
    scales[index] = ops.sqrt(diagonal[MIXED_AXES[index][1]] * diagonal[MIXED_AXES[index][2]])
    correlations[index] = k[dimension + index] / scales[index]
  end
  for index, correlation in ipairs(require_definite(space, correlations)) do
    local first, second = table.unpack(MIXED_AXES[index])
    local matrix = space:integrate_cell(first, second) + space:integrate_cell(second, first)
    terms[#terms + 1] = { matrix = matrix, cells = space:to_cell_field("conductivity", correlation * scales[index]) }
  end
  return terms
end

---Returns the options with each function replaced by its value at `time`.
---@param options table
---@param time bgi.Tensor
---@return table
local function evaluate_at_time(options, time)
  return tree.map(options, function(value)
    return type(value) == "function" and value(time) or value
  end)
end

---Returns the function from the conductivity's terms to the observations after each step.
---@param space bgi.Space
---@param problem table the operator's options
---@param observe fun(u: bgi.Tensor): bgi.Tensor
---@return fun(terms: bgi.Term[]): bgi.Tensor
local function make_transient_solver(space, problem, observe)
  local options = check.options(FUNCTION_NAME .. ": transient", problem.transient, {
    time = { "positive", required = true },
    steps = { "count", required = true },
    every = { "count", 1 },
    storage = { "number|tensor", 1 },
    initial = { "number|tensor", 0 },
  })
  local time_step = options.time / options.steps
  local storage = space:to_cell_field("transient.storage", options.storage, "storage")
  local mass_term = { matrix = space:integrate_cell(), cells = storage / (GAMMA * time_step) }

  ---@param time bgi.Tensor
  ---@return bgi.Solver, bgi.Tensor initial
  local function make_solver_at(time)
    local system = assemble_system(space, evaluate_at_time(problem, time))
    table.insert(system.terms, mass_term)
    local initial = system:to_nodal_field("transient.initial", options.initial)
    return system:make_solver(), initial
  end
  local first_solver, initial = make_solver_at(ops.tensor(0))
  return function(terms)
    -- The loop hoists whatever does not depend on the time, so all stages share one factorization.
    ---@param u bgi.Tensor
    ---@param i bgi.Tensor
    ---@return bgi.Tensor
    local function step(u, i)
      local solve_stage = make_solver_at((i + (GAMMA - 1)) * time_step).factorize(terms)
      local stage = solve_stage(space:apply_terms({ mass_term }, u))
      local solve = make_solver_at(i * time_step).factorize(terms)
      return solve(space:apply_terms({ mass_term }, u + (stage - u) * (1 / GAMMA - 1)))
    end
    local state = initial * first_solver.free_dof_mask + first_solver.values
    local _, observations = loop {
      steps = options.steps,
      every = options.every,
      state = state,
      step = step,
      observe = observe,
    }
    return observations
  end
end

---@param system bgi.System
---@param observe fun(u: bgi.Tensor): bgi.Tensor
---@return fun(terms: bgi.Term[]): bgi.Tensor
local function make_steady_solver(system, observe)
  local solver = system:make_solver()
  return function(terms)
    return observe(solver.factorize(terms)())
  end
end

---@param raw_options bgi.ConductionOptions
---@return function
return function(raw_options)
  local options = check.options(FUNCTION_NAME, raw_options, {
    size = { "shape" },
    length = { "positive|table" },
    mesh = { "table" },
    source = { "number|tensor|function", 0 },
    point_sources = { "table" },
    boundary = { "table", { { at = "edges", value = 0 } } },
    reaction = { "number|tensor|function" },
    per = { "string", one_of = { "node", "cell" } },
    anisotropic = { "boolean", false },
    transient = { "table" },
    solver = { "string", one_of = { "direct", "iterative" } },
    sensors = { "table|tensor" },
  })
  if not (raw_options.source or raw_options.point_sources or raw_options.boundary or raw_options.transient) then
    local message = "%s: the solution is zero: expected one of source, point_sources, boundary or transient"
    check.raise_error(message, FUNCTION_NAME)
  end
  local space = create_space(FUNCTION_NAME, options)
  local observe = Points.make_observer(space, options.sensors)
  local solve
  if options.transient then
    solve = make_transient_solver(space, options, observe)
  else
    solve = make_steady_solver(assemble_system(space, options), observe)
  end
  local shape = space:get_input_shape()
  if options.anisotropic then
    shape = { #space.directions * (#space.directions + 1) // 2, table.unpack(shape) }
  end
  return compile.make_batched_operator(#shape, function(k)
    space:check_input("conductivity", k, shape)
    return solve(make_conductivity_terms(space, k))
  end)
end

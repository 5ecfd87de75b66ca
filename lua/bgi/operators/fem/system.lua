-- A linear system on a space, A u = load with Dirichlet constraints, assembled term by term. Everything except the
-- masks consists of tensor operations, so any coefficient, load or fixed value may be traced.
--
-- Loads and fixed values are stored by component, each a nodal field or one for each load case.

local Points = require "bgi.operators.fem.points"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

---@class (private) bgi.System
---@field space bgi.Space
---@field components integer
---@field terms bgi.Term[] those that do not depend on the operator's input
---@field fixed bgi.Tensor[] 1 where a component is fixed
---@field constrained bgi.Tensor[] 1 where it has a Dirichlet or Robin condition
---@field case_count? integer of load cases
---@field private loads bgi.Tensor[]
---@field private values bgi.Tensor[]
---@field private is_inhomogeneous boolean whether a fixed value may differ from zero
local System = {}
System.__index = System

---@param space bgi.Space
---@param components integer
---@return bgi.System
function System.new(space, components)
  local system = { space = space, components = components, terms = {} }
  system.fixed, system.constrained, system.loads, system.values = {}, {}, {}, {}
  local zero = ops.zeros(space.nodes)
  for c = 1, components do
    system.fixed[c], system.constrained[c], system.loads[c], system.values[c] = zero, zero, zero, zero
  end
  return setmetatable(system, System)
end

---Builds an element matrix from its blocks, one for each pair of components.
---@param block fun(to: integer, from: integer): bgi.Tensor
---@return bgi.Tensor
function System:make_block_matrix(block)
  local rows = {}
  for to = 1, self.components do
    local blocks = {}
    for from = 1, self.components do
      blocks[from] = block(to, from)
    end
    rows[to] = ops.concat(blocks, blocks[1]:rank())
  end
  return ops.concat(rows, rows[1]:rank() - 1)
end

---Records that an option has a first axis of load cases.
---@param name string
---@param case_count integer
function System:set_case_count(name, case_count)
  if self.case_count and self.case_count ~= case_count then
    local message = "%s: %s has %d load cases, but another option has %d"
    check.raise_error(message, self.space.function_name, name, case_count, self.case_count)
  end
  self.case_count = case_count
end

---Converts an option to a nodal field, or to one for each load case.
---@param name string
---@param value any
---@param hint? string other shapes that the caller accepts
---@return bgi.Tensor
function System:to_nodal_field(name, value, hint)
  local space = self.space
  local values = space:parse_quantity(name, value)
  local shape = values:shape()
  local has_cases = check.are_shapes_equal({ table.unpack(shape, 2) }, space.nodes)
  if #shape == 0 then
    return values:broadcast(space.nodes)
  elseif not (has_cases or check.are_shapes_equal(shape, space.nodes)) then
    local nodes = check.format_shape(space.nodes)
    local message = "%s: %s must be a number, %s%s by node, or cases x %s, but is %s"
    check.raise_error(message, space.function_name, name, hint or "", nodes, nodes, check.format_shape(shape))
  elseif has_cases then
    self:set_case_count(name, shape[1])
  end
  return values
end

---@param component integer
---@param load bgi.Tensor
function System:add_load(component, load)
  self.loads[component] = self.loads[component] + load
end

---Adds a load per unit area, which is constant in each cell or interpolated between the nodes.
---@param component integer
---@param name string
---@param value any
function System:add_source(component, name, value)
  local space = self.space
  if ops.is_tensor(value) and space:is_cell_shape(value:shape()) then
    self:add_load(component, space:compute_cell_load(value))
    return
  end
  local density = self:to_nodal_field(name, value, check.format_shape(space.cells) .. " by cell, ")
  local mass_term = { matrix = space:integrate_cell(), cells = ops.ones(space.cells) }
  self:add_load(component, space:apply_terms({ mass_term }, density))
end

---Adds loads at points. `raw_options` holds `at`, and a strength for each component under the names in `keys`.
---@param name string
---@param raw_options table
---@param keys string[]
function System:add_point_loads(name, raw_options, keys)
  local function_name, spec = self.space.function_name, { at = { "table|tensor", required = true } }
  for _, key in ipairs(keys) do
    spec[key] = { "number|tensor", 0, required = #keys == 1 }
  end
  local options = check.options(function_name .. ": " .. name, raw_options, spec)
  local points = Points.new(self.space, name .. ".at", options.at)
  for component, key in ipairs(keys) do
    local label = name .. "." .. key
    local strength = self.space:parse_quantity(label, options[key])
    local shape = strength:shape()
    if #shape > 2 or #shape > 0 and shape[#shape] ~= points.count then
      local message = "%s: %s must be a number, %d values, or cases x %d, but is %s"
      check.raise_error(message, function_name, label, points.count, points.count, check.format_shape(shape))
    elseif #shape == 2 then
      self:set_case_count(label, shape[1])
    end
    self:add_load(component, points:compute_load(#shape == 0 and strength:broadcast { points.count } or strength))
  end
end

---Fixes a component where a mask is 1, replacing any earlier value there.
---@param component integer
---@param mask bgi.Tensor
---@param values? bgi.Tensor zero when absent
function System:fix(component, mask, values)
  self.fixed[component] = ops.maximum(self.fixed[component], mask)
  self.constrained[component] = ops.maximum(self.constrained[component], mask)
  self.values[component] = ops.where(mask, values or 0, self.values[component])
  self.is_inhomogeneous = self.is_inhomogeneous or values ~= nil
end

---Stacks the components into one field, [cases x] [components x] nodes.
---@param parts bgi.Tensor[]
---@param nodes integer[]
---@param case_count? integer
---@return bgi.Tensor
local function join_components(parts, nodes, case_count)
  local fields, shape = {}, case_count and { case_count, table.unpack(nodes) } or nodes
  for c, part in ipairs(parts) do
    fields[c] = part:broadcast(shape)
  end
  if #fields == 1 then
    return fields[1]
  end
  return case_count and ops.stack(fields):transpose { 2, 1, table.unpack({ 3, 4, 5 }, 1, #nodes) } or ops.stack(fields)
end

---@class (private) bgi.Solver
---@field values bgi.Tensor the fixed values, and zero elsewhere
---@field free_dof_mask bgi.Tensor 1 where nothing is fixed
---@field factorize fun(terms: bgi.Term[]): fun(extra_load?: bgi.Tensor): bgi.Tensor adds terms; the result solves

---Finishes assembly. Lifting the Dirichlet values, u = values + w, leaves A w = load - A values, where w is zero on
---the fixed unknowns.
---@return bgi.Solver
function System:make_solver()
  local nodes = self.space.nodes
  local load = join_components(self.loads, nodes, self.case_count)
  local values = join_components(self.values, nodes, self.case_count)
  local free_dof_mask = 1 - join_components(self.fixed, nodes)

  ---@param terms bgi.Term[]
  ---@return fun(extra_load?: bgi.Tensor): bgi.Tensor
  local function factorize(terms)
    local all_terms = table.move(self.terms, 1, #self.terms, #terms + 1, { table.unpack(terms) })
    local solve = self.space:factorize_terms(all_terms, free_dof_mask)
    local lifted_load = self.is_inhomogeneous and load - self.space:apply_terms(all_terms, values) or load
    return function(extra_load)
      local correction = solve(extra_load and lifted_load + extra_load or lifted_load)
      return self.is_inhomogeneous and values + correction or correction
    end
  end
  return { values = values, free_dof_mask = free_dof_mask, factorize = factorize }
end

return System

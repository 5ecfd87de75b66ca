-- Boundary conditions. Each selects a set of nodes. A Dirichlet condition fixes values there. Neumann and Robin
-- conditions act on the boundary segments between those nodes, with an inward flux of flux + transfer (ambient - u).

local check = require "bgi.util.check"
local ops = require "bgi.tensor"

---@class (private) bgi.Boundary
---@field private system bgi.System
---@field private name string
---@field private location bgi.Location
local Boundary = {}
Boundary.__index = Boundary

---Iterates over a list of conditions, yielding each one's boundary and its checked options.
---@param system bgi.System
---@param conditions table
---@param spec table<string, bgi.OptionSpec> the options other than `at`
---@return fun(): bgi.Boundary?, table
function Boundary.iterate(system, conditions, spec)
  local function_name, index = system.space.function_name, 0
  if #check.get_sorted_keys(conditions) ~= #conditions then
    local message = "%s: boundary has named keys, expected a list of conditions such as { { at = 'top', ... } }"
    check.raise_error(message, function_name)
  end
  spec.at = { "string|integer|table|tensor", required = true }
  return function()
    index = index + 1
    if index > #conditions then
      return nil, {}
    end
    local name = ("boundary[%d]"):format(index)
    local raw_options = check.value(function_name, name, conditions[index], "table")
    local options = check.options(function_name .. ": " .. name, raw_options, spec)
    if #check.get_sorted_keys(options) == 1 then
      check.raise_error("%s: %s has the option 'at' but no condition", function_name, name)
    end
    local location = system.space:parse_location(name .. ".at", options.at)
    return setmetatable({ system = system, name = name, location = location }, Boundary), options
  end
end

---Converts an option to a nodal field.
---@private
---@param key string
---@param value any
---@return bgi.Tensor
function Boundary:to_nodal_field(key, value)
  local expanded, hint = self.location:expand_value(value)
  return self.system:to_nodal_field(self.name .. "." .. key, expanded, hint)
end

---Returns the terms that integrate over the condition's part of the edge, weighted by a nodal field.
---@private
---@param weight? bgi.Tensor
---@return bgi.Term[]
function Boundary:make_side_terms(weight)
  local terms = self.location:make_side_terms(weight)
  if #terms == 0 then
    local message = "%s: %s acts along the edge, but selects no two adjacent nodes on it"
    check.raise_error(message, self.system.space.function_name, self.name)
  end
  return terms
end

---Adds a Dirichlet condition.
---@param component integer
---@param key string
---@param value any
function Boundary:fix(component, key, value)
  self.system:fix(component, self.location.mask, value ~= 0 and self:to_nodal_field(key, value) or nil)
end

---Adds a Neumann condition.
---@param component integer
---@param key string
---@param flux any
function Boundary:add_flux(component, key, flux)
  for _, term in ipairs(self:make_side_terms()) do
    self.system:add_load(component, self.system.space:apply_terms({ term }, self:to_nodal_field(key, flux)))
  end
end

---Adds a Robin condition, on every component.
---@param key string
---@param transfer any
---@param ambient? any the ambient value of the first component
function Boundary:add_transfer(key, transfer, ambient)
  local system = self.system
  local weight = self:to_nodal_field(key, transfer)
  system.space:check_input(key .. " in " .. self.name, weight, system.space.nodes)
  local coefficient = system.space.require_range(weight * self.location.mask, "transfer")
  for _, term in ipairs(self:make_side_terms(coefficient)) do
    if ambient then
      system:add_load(1, system.space:apply_terms({ term }, self:to_nodal_field("ambient", ambient)))
    end
    local matrix = system:make_block_matrix(function(to, from)
      return term.matrix * (to == from and 1 or 0)
    end)
    table.insert(system.terms, { matrix = matrix, cells = term.cells, cell_indices = term.cell_indices })
  end
  for component, mask in ipairs(system.constrained) do
    system.constrained[component] = ops.maximum(mask, self.location.mask)
  end
end

return Boundary

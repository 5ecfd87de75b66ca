-- The samplers by name. A sampler is one file that returns a definition; the registry validates its options and
-- requirements, and picks the default.

local check = require "bgi.util.check"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local registry = {}

local BUILT_IN_MODULES = {
  "bgi.samplers.diffusion",
  "bgi.samplers.ensemble",
  "bgi.samplers.hmc",
  "bgi.samplers.laplace",
  "bgi.samplers.linear_gaussian",
  "bgi.samplers.nuts",
  "bgi.samplers.pcn",
  "bgi.samplers.smc",
}

---@class bgi.SamplerDefinition
---@field name string the value of the option `method`
---@field new fun(problem: bgi.Problem, settings: table, rng: bgi.Rng): bgi.Run
---@field options? table<string, table> for each option, its kind and default, as `{ draws = { "count", 1000 } }`
---@field requires? { prior?: string[], gradient?: boolean } methods of the prior; the forward model's gradient
---@field get_priority? fun(problem: bgi.Problem): number? the highest is the default (built-in samplers: 1 to 10)

local definitions = nil ---@type table<string, bgi.SamplerDefinition>?

---@return table<string, bgi.SamplerDefinition>
local function get_definitions()
  if not definitions then
    definitions = {}
    for _, module_name in ipairs(BUILT_IN_MODULES) do
      local exported = require(module_name) -- one definition, or a list of them
      for _, definition in ipairs(exported.name and { exported } or exported) do
        registry.register(definition)
      end
    end
  end
  return definitions
end

---Adds a sampler, which `posterior:sample { method = name }` then uses.
---@param definition bgi.SamplerDefinition
function registry.register(definition)
  local checked = check.options("register_sampler", definition, {
    name = { "string", required = true },
    new = { "function", required = true },
    options = { "table", {} },
    requires = { "table", {} },
    get_priority = { "function" },
  })
  checked.requires = check.options("register_sampler: requires", checked.requires, {
    prior = { "table", {} },
    gradient = { "boolean", false },
  })
  if get_definitions()[checked.name] then
    check.raise_error("register_sampler: a sampler named '%s' already exists", checked.name)
  end
  get_definitions()[checked.name] = checked
end

---@param definition bgi.SamplerDefinition
---@param problem bgi.Problem
---@return string? description of the first requirement that is not met
local function find_unmet_requirement(definition, problem)
  for _, method_name in ipairs(definition.requires.prior) do
    if not problem.prior[method_name] then
      return ("a prior with the method `%s`"):format(method_name)
    end
  end
  local lacks_gradient = definition.requires.gradient and not problem.likelihood.has_gradient
  return lacks_gradient and "the forward model's gradient, but a black box has no adjoint" or nil
end

---@param problem bgi.Problem
---@return string
local function choose_default(problem)
  local best_name, best_priority = "smc", -math.huge
  for _, name in ipairs(check.get_sorted_keys(get_definitions())) do
    local definition = get_definitions()[name]
    local is_eligible = definition.get_priority and not find_unmet_requirement(definition, problem)
    local priority = is_eligible and definition.get_priority(problem)
    if priority and priority > best_priority then
      best_name, best_priority = name, priority
    end
  end
  return best_name
end

---Validates the options of one method.
---@package
---@param raw_options? table
---@param rules_by_method table<string, table<string, bgi.OptionSpec>>
---@param default_method string
---@param common_rules table<string, bgi.OptionSpec>
---@return table settings
---@return bgi.Rng rng
function registry.parse_options(raw_options, rules_by_method, default_method, common_rules)
  raw_options = check.value("sample", "the options", raw_options == nil and {} or raw_options, "table")
  local methods = check.get_sorted_keys(rules_by_method)
  local method = check.choice("sample", "method", raw_options.method or default_method, methods)
  local rules = { method = { "string", method }, seed = { "integer" } }
  tree.merge(tree.merge(rules, common_rules), rules_by_method[method])
  for _, other in ipairs(methods) do
    for _, name in ipairs(check.get_sorted_keys(raw_options)) do
      if not rules[name] and rules_by_method[other][name] then
        check.raise_error("sample: '%s' is an option of the method '%s', but the method is '%s'", name, other, method)
      end
    end
  end
  local settings = check.options("sample", raw_options, rules)
  return settings, settings.seed and random.new(settings.seed):fork "sample" or random.default "sample"
end

---Returns the sampler that the options name, or the default for the problem.
---@package
---@param problem bgi.Problem
---@param raw_options? table
---@param common_rules table<string, bgi.OptionSpec>
---@return bgi.SamplerDefinition definition
---@return table settings
---@return bgi.Rng rng
function registry.select(problem, raw_options, common_rules)
  local rules_by_method = {}
  for name, definition in pairs(get_definitions()) do
    rules_by_method[name] = definition.options
  end
  local settings, rng = registry.parse_options(raw_options, rules_by_method, choose_default(problem), common_rules)
  local definition = get_definitions()[settings.method]
  local requirement = find_unmet_requirement(definition, problem)
  if requirement then
    check.raise_error("sample: the method '%s' requires %s", settings.method, requirement)
  end
  return definition, settings, rng
end

return registry

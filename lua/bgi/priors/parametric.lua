-- A prior with a few named parameters, each element of which has one latent coordinate.

local check = require "bgi.util.check"
local classical = require "bgi.priors.classical"
local parameter_layout = require "bgi.likelihood.parameter_layout"

---@class bgi.ParametricOptions
---@field parameters table<string, bgi.Unknown> the prior of each, from bgi.unknown
---@field field fun(parameters: table<string, bgi.Tensor>): bgi.Tensor written with tensor operations

---A prior of a few named parameters and a function that computes their field. The fit reports each in `fit.unknowns`.
---@param options bgi.ParametricOptions
---@return bgi.Prior
local function new_parametric(options)
  local spec = { parameters = { "table", required = true }, field = { "function", required = true } }
  options = check.options("priors.parametric", options, spec)
  local names, named_unknowns = check.get_sorted_keys(options.parameters), {}
  for index = 1, math.max(#names, 1) do
    if type(names[index]) ~= "string" or getmetatable(options.parameters[names[index]]) ~= "bgi.Unknown" then
      local message = "priors.parametric: parameters must be like { radius = bgi.unknown { low = 2, high = 5 } }, "
        .. "but parameters[%s] is %s"
      local key = names[index] or 1
      check.raise_error(message, check.describe_value(key), check.describe_value(options.parameters[key]))
    end
    named_unknowns[index] = { name = names[index], prior = options.parameters[names[index]] }
  end
  ---@param latent bgi.Tensor
  ---@return table<string, bgi.Tensor>
  local function get_parameters(latent)
    return parameter_layout.compute_values(named_unknowns, latent)
  end
  local prior = classical.new_prior(#parameter_layout.list_coordinates(named_unknowns), function(latent)
    return options.field(get_parameters(latent))
  end)
  prior.named = get_parameters
  return prior
end

return new_parametric

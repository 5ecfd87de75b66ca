-- Validation of the options that define a likelihood: forward models, noise models, data and unknown parameters.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local files = require "bgi.io"
local ops = require "bgi.tensor"
local unknown = require "bgi.likelihood.unknown"

local observations = {}

---@class bgi.Observation
---@field forward fun(field: bgi.Tensor, unknowns?: table<string, bgi.Tensor>): bgi.Tensor
---@field noise bgi.Noise
---@field data? any the measurement, with NaN where it is unobserved
---@field accurate? fun(field: bgi.Tensor, unknowns?: table<string, bgi.Tensor>): bgi.Tensor
---@field accurate_error? number
---@field package name? string|integer
---@field package shape integer[] of the measurement
---@field package sd_name? string of the unknown parameter that is the noise SD
---@field package correction_name? string of the unknown parameter that multiplies the accurate model's correction

---@class (private) bgi.LikelihoodDefinition
---@field function_name string for error messages
---@field observations bgi.Observation[]
---@field named_unknowns bgi.NamedUnknowns
---@field passes_unknowns boolean whether the forward models take a second argument

local OBSERVATION_OPTIONS = {
  forward = { "function", required = true },
  noise = { "any", required = true },
  data = { "any" },
  accurate = { "function" },
  accurate_error = { "positive" },
}

---The option rules that `observations.parse` expects its caller to have applied.
observations.OPTIONS = { observations = { "table" }, unknowns = { "table", {} } }
for name, rule in pairs(OBSERVATION_OPTIONS) do
  observations.OPTIONS[name] = { rule[1] }
end

---Returns "data", or "data 'name'" where there are several observations.
---@param observation { name?: string|integer }
---@param noun string
---@return string
function observations.format_label(observation, noun)
  return observation.name and ("%s '%s'"):format(noun, observation.name) or noun
end

---Returns "key", or "key_name" where there are several observations.
---@param observation { name?: string|integer }
---@param key string
---@return string
function observations.format_key(observation, key)
  return observation.name and key .. "_" .. observation.name or key
end

---@param context string for error messages
---@param raw_observation any
---@param name? string|integer
---@return bgi.Observation
local function parse_observation(context, raw_observation, name)
  local observation = check.options(context, raw_observation, OBSERVATION_OPTIONS)
  if getmetatable(observation.noise) ~= "bgi.Noise" then
    local actual = check.describe_value(observation.noise)
    check.raise_error("%s: noise must be like bgi.noise.gaussian { sd = 1 }, but is %s", context, actual)
  elseif observation.accurate_error and not observation.accurate then
    check.raise_error("%s: accurate_error = %g requires the option `accurate`", context, observation.accurate_error)
  end
  observation.name = name
  return observation
end

---@param function_name string
---@param options table
---@return bgi.Observation[]
local function parse_observations(function_name, options)
  local single = {}
  for name in pairs(OBSERVATION_OPTIONS) do
    single[name] = options[name]
  end
  if not options.observations then
    return { parse_observation(function_name, single) }
  elseif next(single) or not next(options.observations) then
    local message = "%s: give either forward, noise and data, or observations = { name = { forward, noise, data } }"
    check.raise_error(message, function_name)
  end
  local list = {}
  for index, name in ipairs(check.get_sorted_keys(options.observations)) do
    check.value(function_name, "an observation's name", name, "string|count")
    list[index] = parse_observation(("%s: observation '%s'"):format(function_name, name), options.observations[name],
      name)
  end
  return list
end

---@param definition bgi.LikelihoodDefinition
---@param name any
---@param prior any
local function add_unknown(definition, name, prior)
  if type(name) ~= "string" or getmetatable(prior) ~= "bgi.Unknown" then
    local message = "%s: unknowns must be like { source = bgi.unknown { median = 100 } }, but '%s' is not"
    check.raise_error(message, definition.function_name, name)
  end
  table.insert(definition.named_unknowns, { name = name, prior = prior })
end

---@param function_name string
---@param options table checked against `observations.OPTIONS`
---@return bgi.LikelihoodDefinition
function observations.parse(function_name, options)
  local definition = {
    function_name = function_name,
    observations = parse_observations(function_name, options),
    named_unknowns = {},
    passes_unknowns = next(options.unknowns) ~= nil,
  }
  local sd_names = {} -- observations that are given the same bgi.unknown share one parameter
  for _, observation in ipairs(definition.observations) do
    local sd = observation.noise.sd
    if getmetatable(sd) == "bgi.Unknown" and not sd_names[sd] then
      sd_names[sd] = observations.format_key(observation, "noise_sd")
      add_unknown(definition, sd_names[sd], sd)
    end
    observation.sd_name = sd_names[sd]
    if observation.accurate_error then
      observation.correction_name = observations.format_key(observation, "correction")
      add_unknown(definition, observation.correction_name, unknown { mean = 1, sd = observation.accurate_error })
    end
  end
  for _, name in ipairs(check.get_sorted_keys(options.unknowns)) do
    add_unknown(definition, name, options.unknowns[name])
  end
  return definition
end

---Returns a validated float64 copy of one observation's data.
---@param function_name string
---@param observation bgi.Observation with its shape
---@param raw_data any
---@return bgi.Tensor
function observations.parse_measurement(function_name, observation, raw_data)
  local label = observations.format_label(observation, "data")
  if raw_data == nil then
    check.raise_error("%s: %s is missing; give it to bgi.%s, or as posterior:sample { data = y }", function_name, label,
      function_name)
  end
  check.value(function_name, label, raw_data, "tensor|table|number")
  local is_literal = type(raw_data) == "number" or type(raw_data) == "table" and #raw_data > 0
  local data = ops.tensor(is_literal and raw_data or files.array(raw_data), "float64"):clone()
  if not check.are_shapes_equal(data:shape(), observation.shape) then
    local actual, expected = check.format_shape(data:shape()), check.format_shape(observation.shape)
    check.raise_error("%s: %s is %s but the forward model gives %s", function_name, label, actual, expected)
  elseif not arrays.is_all_finite(ops.where(ops.isnan(data), 0, data)) then
    check.raise_error("%s: %s has an infinite value; make it NaN to leave it out", function_name, label)
  end
  observation.noise:check_data(label, data)
  return data
end

---Returns the data of each observation, from one measurement or a table of them by name.
---@param function_name string
---@param list bgi.Observation[] whose own data are the defaults
---@param raw_data any
---@return bgi.Tensor[]
function observations.parse_data(function_name, list, raw_data)
  local data, rules, observed_count = {}, {}, 0
  for _, observation in ipairs(list) do
    rules[observation.name or 1] = { "any" }
  end
  local by_name = list[1].name and check.options(function_name .. ": data", raw_data, rules) or { raw_data }
  for index, observation in ipairs(list) do
    local raw_measurement = by_name[observation.name or 1] or observation.data
    data[index] = observations.parse_measurement(function_name, observation, raw_measurement)
    observed_count = observed_count + (1 - ops.isnan(data[index])):sum():item()
  end
  if observed_count == 0 then
    check.raise_error("%s: all the data are NaN, which means unobserved", function_name)
  end
  return data
end

return observations

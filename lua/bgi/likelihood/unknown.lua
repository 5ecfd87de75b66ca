-- An unknown parameter that is inferred with the field: a scalar, or an array of independent elements. Each element is
-- a transform of one standard normal.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local MAX_ELEMENT_COUNT = 1 << 14

---@class bgi.Unknown
---@field value fun(normal: bgi.Tensor): bgi.Tensor
---@field positive boolean
---@field shape integer[] empty for a scalar
---@field elements? bgi.Unknown[] the scalar prior of each element of an array, in row-major order

---@class bgi.UnknownOptions
---@field mean? number|number[]|bgi.Tensor with `sd`: a normal prior
---@field sd? number|number[]|bgi.Tensor
---@field median? number|number[]|bgi.Tensor with `factor`: log-normal, where one SD multiplies by `factor` (default 2)
---@field factor? number|number[]|bgi.Tensor
---@field low? number|number[]|bgi.Tensor with `high`: a uniform prior
---@field high? number|number[]|bgi.Tensor
---@field size? integer|integer[] the length or shape (default: that of the other options)

local SCALAR_SPEC = {
  mean = { "number" },
  sd = { "positive" },
  median = { "positive" },
  factor = { "positive", 2 },
  low = { "number" },
  high = { "number" },
}

local OPTION_SPEC = { size = { "count|shape" } }
for name, rule in pairs(SCALAR_SPEC) do
  OPTION_SPEC[name] = { rule[1] .. "|list|tensor" }
end

---@param options table<string, any> numbers, or tensors of one shape
---@return fun(normal: bgi.Tensor): bgi.Tensor
local function make_transform(options)
  local factor = options.factor or SCALAR_SPEC.factor[2]
  local log_factor = ops.is_tensor(factor) and ops.log(factor) or math.log(factor)
  return function(normal)
    if options.low then
      return options.low + (options.high - options.low) * (1 + ops.erf(normal / math.sqrt(2))) / 2
    elseif options.median then
      return options.median * ops.exp(normal * log_factor)
    end
    return options.mean + options.sd * normal
  end
end

---@param context string for error messages
---@param options table<string, number>
---@return bgi.Unknown
local function new_scalar(context, options)
  local prior = check.options(context, options, SCALAR_SPEC)
  local names, assignments = check.get_sorted_keys(options), {}
  for index, name in ipairs(names) do
    assignments[index] = ("%s = %g"):format(name, prior[name])
  end
  local form = table.concat(names, " ")
  local is_uniform = form == "high low" and prior.low < prior.high
  local is_lognormal = (form == "median" or form == "factor median") and prior.factor > 1
  if not (is_uniform or is_lognormal or form == "mean sd") then
    local message = "%s: give { mean, sd }, { median, factor } with factor > 1, or { low, high } with low < high; "
      .. "the options are { %s }"
    check.raise_error(message, context, table.concat(assignments, ", "))
  end
  local is_positive = is_lognormal or is_uniform and prior.low >= 0
  return setmetatable({ positive = is_positive, value = make_transform(prior), shape = {} },
    { __metatable = "bgi.Unknown" })
end

---Converts the options that are not numbers to tensors, and returns their common shape.
---@param options table<string, any>
---@param size? integer|integer[]
---@return integer[]
local function convert_arrays(options, size)
  local shape = type(size) == "table" and size or size and { size } ---@type any
  local source = "size"
  for _, name in ipairs(check.get_sorted_keys(options)) do
    if type(options[name]) ~= "number" then
      local values = ops.tensor(options[name], "float64"):clone()
      if values:rank() == 0 then
        values = values:item()
      elseif shape then
        arrays.check_shape(("unknown: %s is %%s but %s is %%s"):format(name, source), values:shape(), shape)
      else
        shape, source = values:shape(), name
      end
      options[name] = values
    end
  end
  return shape or {}
end

---The prior of an unknown parameter: a noise model's `sd`, or one of a posterior's `unknowns`. With `size`, or with
---options that are lists or tensors, it is an array whose elements are independent.
---@param raw_options bgi.UnknownOptions
---@return bgi.Unknown
local function new_unknown(raw_options)
  local options = check.options("unknown", raw_options, OPTION_SPEC)
  local size, element_count = options.size, 1.0
  options.size = nil
  local shape = convert_arrays(options, size)
  for _, length in ipairs(shape) do
    element_count = element_count * length
  end
  if #shape == 0 then
    return new_scalar("unknown", options)
  elseif element_count > MAX_ELEMENT_COUNT then
    check.raise_error("unknown: size is %s, expected at most %d elements", check.format_shape(shape), MAX_ELEMENT_COUNT)
  end
  local unknown = { positive = true, value = make_transform(options), shape = shape, elements = {} }
  for index = 1, arrays.count_elements(shape) do
    local element_options = {}
    for name, values in pairs(options) do
      element_options[name] = ops.is_tensor(values) and values:reshape { -1 }:get(index) or values
    end
    unknown.elements[index] = new_scalar(("unknown: element %d"):format(index), element_options)
    unknown.positive = unknown.positive and unknown.elements[index].positive
  end
  return setmetatable(unknown, { __metatable = "bgi.Unknown" })
end

return new_unknown

-- The map between physical units and a network's, on which the training fields span -1 to 1.
--
-- A group is a set of elements that share a unit: each component of a vector, and each channel of an image. Each group
-- has its own range, so no result depends on a unit or an offset.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

---@class bgi.Scaling
---@field kind "linear"|"log"
---@field centre number|table nested lists that broadcast against a field
---@field half_range number|table likewise; 0 for a group that is constant

local scaling = {}

local SETTINGS = {
  min_spatial_length = 8, -- a shorter axis indexes quantities, such as the columns of a table, and not positions
  max_background_ratio = 10, -- a static background this many times the variation is subtracted element by element
  max_float32_offset_ratio = 1e3, -- within these two limits float32 resolves a group's variation to 1e-4
  min_float32_range = 1e-30,
  max_dtype_examples = 16,
}

scaling.MAX_BACKGROUND_RATIO = SETTINGS.max_background_ratio

---@package
---@param shape integer[] of one example
---@param spatial_rank? integer
---@return integer[] axes of a batch along which elements share a group, starting with the batch axis
function scaling.get_pooled_axes(shape, spatial_rank)
  if spatial_rank then
    return arrays.make_range(1, spatial_rank + 1)
  end
  local axes = { 1 }
  for axis, length in ipairs(shape) do
    local is_channel_axis = axis == #shape and #shape ~= 2
    axes[#axes + 1] = length >= SETTINGS.min_spatial_length and not is_channel_axis and axis + 1 or nil
  end
  return axes
end

---@package
---@param batch bgi.Tensor
---@param reduction "min"|"max"|"mean"|"sd"
---@param axes? integer[] from `get_pooled_axes`
---@return bgi.Tensor result one element for each group, which broadcasts against an example
function scaling.reduce_groups(batch, reduction, axes)
  axes = axes or scaling.get_pooled_axes(arrays.get_example_shape(batch))
  return batch[reduction](batch, { keep = true, table.unpack(axes) })[1]
end

---@param batch bgi.Tensor
---@return bgi.Tensor low of each element, as a float64 batch of one
---@return bgi.Tensor high
local function compute_element_bounds(batch)
  return batch:min { 1, keep = true }:cast "float64", batch:max { 1, keep = true }:cast "float64"
end

---Returns the narrowest type that resolves the differences between some examples.
---@package
---@param batch bgi.Tensor
---@return "float32"|"float64"
function scaling.select_dtype(batch)
  local low, high = compute_element_bounds(batch)
  -- The interquartile range measures the bulk of a heavy-tailed group, and the whole range a sparse one.
  local sample = batch:take(arrays.subsample_indices(#batch, SETTINGS.max_dtype_examples))
  local rows = arrays.flatten_examples(sample):cast "float64"
  local quartiles = statistics.quantiles(rows, ops.tensor { 0.25, 0.75 })
  local range = scaling.reduce_groups((quartiles[2] - quartiles[1]):reshape(low:shape()), "max")
  range = ops.where(ops.greater(range, 0), range, scaling.reduce_groups(high - low, "max"))
  local magnitude = scaling.reduce_groups(ops.abs(quartiles):max(1):reshape(low:shape()), "max")
  local min_range = ops.maximum(magnitude / SETTINGS.max_float32_offset_ratio, SETTINGS.min_float32_range)
  local is_unresolved = (ops.greater(range, 0) * ops.less(range, min_range)):max():item() > 0
  return is_unresolved and batch:dtype() or "float32"
end

---@package
---@param min_value number
---@param kind "linear"|"log"
function scaling.check_domain(min_value, kind)
  if kind == "log" and min_value <= 0 then
    check.raise_error("a log scale needs positive fields, but the smallest value is %g", min_value)
  end
end

---Returns a scaling with one range for all elements.
---@package
---@param low number
---@param high number
---@param kind "linear"|"log"
---@return bgi.Scaling
function scaling.from_range(low, high, kind)
  scaling.check_domain(low, kind)
  if kind == "log" then
    low, high = math.log(low), math.log(high)
  end
  return { kind = kind, centre = (low + high) / 2, half_range = high > low and (high - low) / 2 or 1 }
end

---Returns the scaling of the option `range`.
---@package
---@param function_name string
---@param range any[]
---@param kind "linear"|"log"
---@return bgi.Scaling
function scaling.parse_range(function_name, range, kind)
  local low = check.value(function_name, "range[1]", range[1], "number")
  local high = check.value(function_name, "range[2]", range[2], "number")
  if #range ~= 2 or low >= high then
    check.raise_error("%s: range is { %s }, expected { low, high }", function_name, table.concat(range, ", "))
  end
  return scaling.from_range(low, high, kind)
end

---@param values bgi.Tensor
---@return number|table
local function to_plain_data(values)
  return values:count() == 1 and values:item() or values:totable()
end

---@package
---@param fields bgi.Tensor
---@param kind "linear"|"log"
---@param format? integer 1 gives the single range that checkpoints of format 1 were trained with
---@param spatial_rank? integer
---@return bgi.Scaling
function scaling.fit(fields, kind, format, spatial_rank)
  if format == 1 then
    return scaling.from_range(fields:min():item(), fields:max():item(), kind)
  end
  local low, high = compute_element_bounds(fields)
  scaling.check_domain(low:min():item(), kind)
  if kind == "log" then
    low, high = ops.log(low), ops.log(high)
  end
  local axes = scaling.get_pooled_axes(arrays.get_example_shape(fields), spatial_rank)
  local group_low, group_high = scaling.reduce_groups(low, "min", axes), scaling.reduce_groups(high, "max", axes)
  local center, range = (group_low + group_high) / 2, group_high - group_low
  local element_range = scaling.reduce_groups(high - low, "max", axes)
  if ops.greater(range, SETTINGS.max_background_ratio * element_range):max():item() > 0 then
    center, range = (low + high)[1] / 2, element_range
  end
  return { kind = kind, centre = to_plain_data(center), half_range = to_plain_data(range / 2) }
end

---Returns the scaling whose output is (output - shift) / factor.
---@package
---@param parameters bgi.Scaling
---@param shift bgi.Tensor
---@param factor bgi.Tensor
---@return bgi.Scaling
function scaling.rescale(parameters, shift, factor)
  local half_range = ops.tensor(parameters.half_range)
  local center = ops.tensor(parameters.centre) + half_range * shift
  return { kind = parameters.kind, centre = to_plain_data(center), half_range = to_plain_data(half_range * factor) }
end

---@package
---@param parameters any as a file holds it
---@return bgi.Scaling
function scaling.check(parameters)
  return check.options("scaling", check.value("model", "the scaling", parameters, "table"), {
    kind = { "string", required = true, one_of = { "linear", "log" } },
    centre = { "number|table", required = true },
    half_range = { "nonnegative|table", required = true },
  })
end

---@package
---@param parameters bgi.Scaling
---@param field bgi.Tensor
---@return bgi.Tensor output of the same dtype, with 0 in constant groups
function scaling.to_network(parameters, field)
  local dtype, half_range = field:dtype(), ops.tensor(parameters.half_range)
  local divisor = ops.where(ops.greater(half_range, 0), half_range, math.huge):cast(dtype)
  local value = parameters.kind == "log" and ops.log(field) or field
  return (value - ops.tensor(parameters.centre, dtype)) / divisor
end

---@package
---@param parameters bgi.Scaling
---@param output bgi.Tensor
---@return bgi.Tensor
function scaling.to_physical(parameters, output)
  local dtype = output:dtype()
  local value = output * ops.tensor(parameters.half_range, dtype) + ops.tensor(parameters.centre, dtype)
  return parameters.kind == "log" and ops.exp(value) or value
end

return scaling

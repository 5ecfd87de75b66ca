-- What a diffusion prior records of its training fields: the scaling to mean 0 and SD `SIGMA_DATA`, the bounds at which
-- they saturate, and their values if they have only a few. Each group of `bgi.nn.scaling`, such as a channel, has its
-- own scaling and bounds.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"

local field_statistics = {}

---The SD of the fields on the internal scale (Karras et al., 2022).
field_statistics.SIGMA_DATA = 0.5

local SETTINGS = {
  max_phase_count = 8,
  min_bound_fraction = 1e-3, -- of a group's elements that equal its extreme
  min_repeat_count = 16, -- of a bound or a phase; more than the 8 symmetries of one element
}

---@class (private) bgi.FieldStatistics
---@field scaling bgi.Scaling
---@field low? bgi.Tensor of each group on the internal scale, or -inf where the group does not saturate
---@field high? bgi.Tensor
---@field phases? number[] physical values in ascending order

---@param fields bgi.Tensor
---@return number[]? phases the distinct values, unless there are too many
local function find_phases(fields)
  local phases = { fields:min():item() }
  while #phases <= SETTINGS.max_phase_count do
    local next_value = ops.where(ops.greater(fields, phases[#phases]), fields, math.huge):min():item()
    if next_value == math.huge then
      return #phases > 1 and fields:count() >= SETTINGS.min_repeat_count * #phases and phases or nil
    end
    phases[#phases + 1] = next_value
  end
  return nil
end

---@param encoded bgi.Tensor
---@param reduction "min"|"max"
---@param unbounded number the result for a group that does not saturate
---@param axes integer[] pooled
---@return bgi.Tensor
local function find_bounds(encoded, reduction, unbounded, axes)
  local extremes = scaling.reduce_groups(encoded, reduction, axes)
  local group_size = encoded:count() / extremes:count()
  local min_fraction = math.max(SETTINGS.min_bound_fraction, SETTINGS.min_repeat_count / group_size)
  local fractions = scaling.reduce_groups(ops.equal(encoded, extremes), "mean", axes)
  return ops.where(ops.greater_equal(fractions, min_fraction), extremes, unbounded)
end

---@package
---@param fields bgi.Tensor in physical units, one in each row
---@param range_scaling bgi.Scaling from `scaling.fit`
---@param spatial_rank? integer
---@return bgi.FieldStatistics
---@return fun(scaled: bgi.Tensor): bgi.Tensor standardize maps from `range_scaling` to the internal scale
---@return bgi.Tensor encoded the fields on the internal scale
function field_statistics.compute(fields, range_scaling, spatial_rank)
  local axes = scaling.get_pooled_axes(arrays.get_example_shape(fields), spatial_rank)
  local scaled = scaling.to_network(range_scaling, fields:cast "float64")
  local mean, sd = scaling.reduce_groups(scaled, "mean", axes), scaling.reduce_groups(scaled, "sd", axes)
  local factor = ops.where(ops.greater(sd, 0), sd / field_statistics.SIGMA_DATA, 1)
  local function standardize(values)
    return (values - mean:cast(values:dtype())) / factor:cast(values:dtype())
  end
  local statistics = { scaling = scaling.rescale(range_scaling, mean, factor), phases = find_phases(fields) }
  local encoded = standardize(scaled)
  local low, high = find_bounds(encoded, "min", -math.huge, axes), find_bounds(encoded, "max", math.huge, axes)
  if low:max():item() > -math.huge or high:min():item() < math.huge then
    statistics.low, statistics.high = low, high
  end
  return statistics, standardize, encoded
end

return field_statistics

-- The encoding of a measurement for the networks: standardized, or as its leading principal components, each of
-- variance 1. Heavy tails are compressed first (compression.lua).
--
-- Under independent Gaussian noise the components are those of the noiseless measurements, in units of the noise. The
-- directions in which no field moves the measurement then hold noise alone, so leaving them out loses nothing, and the
-- networks need not learn to ignore them.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compression = require "bgi.conditional.compression"
local missing_entries = require "bgi.conditional.missing_entries"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"
local statistics = require "bgi.core.statistics"

---@class (private) bgi.Encoding
---@field centre bgi.Tensor
---@field scale bgi.Tensor multiplies the centered measurement
---@field axes? bgi.Tensor one component per column
---@field pivot? bgi.Tensor of the compression
---@field width? bgi.Tensor
---@field can_be_missing? bgi.Tensor 1 for each entry that training saw missing; the encoding then includes a mask

local encoding = {}

local SETTINGS = {
  min_signal_variance = 0.01, -- relative to the noise's; a weaker component carries under 0.005 nats
  max_measurement_size = 4096,
  variance_jitter = 1e-6, -- relative to the largest variance; limits the amplification of constant components
  min_relative_sd = { float32 = 1e-6, float64 = 1e-14 }, -- a smaller SD, relative to the mean, is rounding error
}

---Each group of elements has its own unit, as in nn/scaling.lua.
---@param sample bgi.Tensor a batch of measurements
---@param format? integer 1 pools all axes but the last of a vector or of an image with channels
---@return bgi.Encoding
function encoding.fit_standardization(sample, format)
  local values, rank, dtype = sample:cast "float64", sample:rank(), sample:dtype()
  local axes = format == 1 and arrays.make_range(1, (rank == 2 or rank == 4) and rank - 1 or rank) or nil
  local center, sd = scaling.reduce_groups(values, "mean", axes), scaling.reduce_groups(values, "sd", axes)
  local element_sd = ops.sqrt(scaling.reduce_groups(values:sd { 1, keep = true } ^ 2, "mean"))
  if format ~= 1 and ops.greater(sd, scaling.MAX_BACKGROUND_RATIO * element_sd):max():item() > 0 then
    center, sd = values:mean(1), element_sd
  end
  local magnitude = scaling.reduce_groups(ops.abs(values:mean { 1, keep = true }), "max", axes)
  local constant_scale = ops.where(ops.greater(magnitude, 0), magnitude, 1)
  local scale = 1 / ops.where(ops.greater(sd, SETTINGS.min_relative_sd[dtype] * magnitude), sd, constant_scale)
  return { centre = center:cast(dtype), scale = scale:cast(dtype) }
end

---Returns the principal axes of centered rows, by descending variance.
---@param rows bgi.Tensor
---@return bgi.Tensor variances
---@return bgi.Tensor axes one per row
function encoding.compute_principal_axes(rows)
  local values, vectors = statistics.compute_eigenpairs(ops.matmul(rows:transpose(), rows):cast "float64" / #rows)
  local descending_order = #values - arrays.make_ramp(#values)
  return ops.maximum(values:take(descending_order), 0), vectors:take(descending_order)
end

---@param sample bgi.Tensor a batch of measurements: before the noise, if `noise_sd` is given
---@param requested_count integer|true the component count, or all that carry signal
---@param noise_sd? number|bgi.Tensor
---@param format? integer
---@return bgi.Encoding
---@return bgi.Tensor noise_sd in each component
function encoding.fit_components(sample, requested_count, noise_sd, format)
  local size = sample[1]:count()
  if size > SETTINGS.max_measurement_size then
    local message = "cwgan: `components` requires measurements of at most %d elements, but they have %d"
    check.raise_error(message, SETTINGS.max_measurement_size, size)
  elseif requested_count ~= true and requested_count > size then
    check.raise_error("cwgan: components is %d, expected at most the measurement's %d elements", requested_count, size)
  end
  local self = encoding.fit_standardization(sample, format)
  self.centre, self.scale = sample:mean(1), noise_sd and ops.tensor(1 / noise_sd, sample:dtype()) or self.scale
  local variances, axes = encoding.compute_principal_axes(encoding.apply(self, sample):reshape { #sample, -1 })
  local signal_count = math.max(ops.greater(variances, SETTINGS.min_signal_variance):sum():item() // 1 | 0, 1)
  local count = requested_count == true and signal_count or requested_count
  local retained_range = { 1, count }
  local added_variance = noise_sd and 1 or SETTINGS.variance_jitter * math.max(variances:get(1), 1)
  local inverse_sds = 1 / ops.sqrt(variances:slice(retained_range) + added_variance)
  self.axes = (axes:slice(retained_range):transpose() * inverse_sds):cast "float32"
  return self, inverse_sds:cast "float32"
end

---@param self bgi.Encoding
---@param batch bgi.Tensor measurements in physical units
---@return bgi.Tensor
function encoding.apply(self, batch)
  local standardized = ((compression.apply(self, batch) - self.centre) * self.scale):cast "float32"
  if self.can_be_missing then
    return missing_entries.append_mask(standardized)
  end
  return self.axes and ops.matmul(arrays.flatten_examples(standardized), self.axes) or standardized
end

return encoding

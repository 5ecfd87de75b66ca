-- Out-of-distribution detection for measurements. A conditional network returns a confident posterior for any input, so
-- the test must be independent of the network.
--
-- A measurement is split into its leading principal components and a remainder. The components must lie near those of
-- some training measurement, and the remainder, which is mostly noise, must have a typical norm. The thresholds are
-- calibrated on other training measurements. A large measurement is first averaged in blocks.

local arrays = require "bgi.tensor.arrays"
local compression = require "bgi.conditional.compression"
local encoding = require "bgi.conditional.encoding"
local missing_entries = require "bgi.conditional.missing_entries"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local novelty = {}

local SETTINGS = {
  max_pooled_elements = 1024,
  component_count = 24,
  max_pairs = 3000,
  min_pairs = 600,
  max_elements = 1 << 27,
  calibration_stride = 3, -- every third pair calibrates the thresholds, and the others are references
  tail_probability = 0.005,
  margin = 0.25, -- a threshold exceeds the tail quantile by this fraction of its distance from the median
  min_margin = 0.1, -- a relative change of this size is always accepted
}

---@class (private) bgi.Novelty
---@field centre bgi.Tensor
---@field scale bgi.Tensor
---@field components bgi.Tensor one component per column
---@field reference bgi.Tensor the components of training measurements, one per row
---@field distances bgi.Tensor the lower threshold, the median and the upper threshold
---@field remainders bgi.Tensor likewise

---@param batch bgi.Tensor
---@return bgi.Tensor
local function pool_measurements(batch)
  local shape = arrays.get_example_shape(batch)
  local factor = math.ceil((arrays.count_elements(shape) / SETTINGS.max_pooled_elements) ^ (1 / 2))
  if factor == 1 then
    return batch
  elseif (#shape == 2 or #shape == 3) and math.min(shape[1], shape[2]) >= factor then
    local rows, columns = shape[1] // factor, shape[2] // factor
    local blocks = batch:slice({}, { 1, rows * factor }, { 1, columns * factor })
    local means = blocks:reshape({ #batch * rows, factor, columns, factor, -1 }):mean { 2, 4 }
    return means:reshape { #batch, rows, columns, -1 }
  end
  local length = (arrays.count_elements(shape) - 1) // SETTINGS.max_pooled_elements + 1
  local truncated = arrays.flatten_examples(batch):slice({}, { 1, arrays.count_elements(shape) // length * length })
  return truncated:reshape({ #batch, -1, length }):mean(3)
end

---@param self bgi.Novelty
---@param pooled bgi.Tensor
---@return bgi.Tensor
local function standardize_rows(self, pooled)
  return ((pooled - self.centre) * self.scale):reshape { #pooled, -1 }
end

---Fills missing entries from the reference that is nearest in the observed ones, so that they add no distance.
---@param self bgi.Novelty
---@param rows bgi.Tensor standardized
---@return bgi.Tensor
local function complete_rows(self, rows)
  if not missing_entries.has_missing(rows) then
    return rows
  end
  local references = ops.matmul(self.components, self.reference:transpose()):cast "float64"
  local distances = ops.matmul(1 - ops.isnan(rows), references ^ 2)
    - 2 * ops.matmul(missing_entries.fill_zeros(rows), references)
  local is_nearest = ops.equal(distances, distances:min { 2, keep = true })
  local nearest = ops.matmul(is_nearest, references:transpose()) / is_nearest:sum { 2, keep = true }
  return ops.where(ops.isnan(rows), nearest, rows)
end

---@param self bgi.Novelty
---@param pooled bgi.Tensor
---@return bgi.Tensor distances to the nearest reference
---@return bgi.Tensor remainders
local function compute_statistics(self, pooled)
  local rows = complete_rows(self, standardize_rows(self, pooled:cast "float64"))
  local reference = self.reference:cast "float64"
  local coefficients = ops.matmul(rows, self.components)
  local inner_products = ops.matmul(coefficients, reference:transpose())
  local squared_distances = ((reference ^ 2):sum(2) - 2 * inner_products):min(2) + (coefficients ^ 2):sum(2)
  return ops.sqrt(ops.maximum(squared_distances, 0)),
    (rows - ops.matmul(coefficients, self.components:transpose())):norm(2)
end

---@param values bgi.Tensor
---@param min_margin number
---@return bgi.Tensor
local function compute_thresholds(values, min_margin)
  local probabilities = ops.tensor { SETTINGS.tail_probability, 0.5, 1 - SETTINGS.tail_probability }
  local quantiles = statistics.quantiles(values:reshape { -1, 1 }, probabilities)
  local low, median, high = table.unpack(quantiles:reshape({ -1 }):totable())
  return ops.tensor {
    math.min(low - SETTINGS.margin * (median - low), median - min_margin),
    median,
    math.max(high + SETTINGS.margin * (high - median), median + min_margin),
  }
end

---@param source bgi.Pairs
---@param measurement_encoding bgi.Encoding whose compression applies here too
---@param rng bgi.Rng
---@return bgi.Novelty
function novelty.fit(source, measurement_encoding, rng)
  local element_count = math.max(arrays.count_elements(source.shape), arrays.count_elements(source.measurement_shape))
  local count = math.min(SETTINGS.max_pairs, math.max(SETTINGS.max_elements // element_count, SETTINGS.min_pairs))
  local indices = source:select_indices(count, true)
  local reference_indices, calibration_indices, noisy, clean = {}, {}, {}, {}
  for position, index in ipairs(indices) do
    local is_calibration = position % SETTINGS.calibration_stride == 0
    table.insert(is_calibration and calibration_indices or reference_indices, index)
  end
  -- Compression is not linear, so it does not map noiseless measurements to the center of the noisy ones.
  local reference_part = measurement_encoding.width and 2 or 3
  for chunk in arrays.iterate_chunks(reference_indices, element_count) do
    local measurements = select(reference_part, source:get_pairs(chunk, rng))
    clean[#clean + 1] = pool_measurements(compression.apply(measurement_encoding, measurements))
  end
  calibration_indices = calibration_indices[1] and calibration_indices or reference_indices
  for chunk in arrays.iterate_chunks(calibration_indices, element_count) do
    local _, measurements = source:get_pairs(chunk, rng)
    noisy[#noisy + 1] = pool_measurements(compression.apply(measurement_encoding, measurements))
  end
  local reference, calibration = missing_entries.impute(ops.concat(clean)), ops.concat(noisy)
  local scale = encoding.fit_standardization(missing_entries.impute(calibration)).scale
  local self = { centre = reference:mean(1), scale = scale }
  local rows = standardize_rows(self, reference)
  local variances, axes = encoding.compute_principal_axes(rows)
  self.components = axes:slice({ 1, math.min(SETTINGS.component_count, #axes) }):transpose():cast "float32"
  self.reference = ops.matmul(rows, self.components)
  local distances, remainders = compute_statistics(self, calibration)
  self.distances = compute_thresholds(distances, SETTINGS.min_margin * math.sqrt(variances:get(1)))
  self.remainders = compute_thresholds(remainders, SETTINGS.min_margin * math.max(remainders:mean():item(), 1))
  return self
end

---Adds warnings about a measurement, and returns its diagnostics. `novelty` is 1 at the threshold.
---@param self bgi.Novelty
---@param y bgi.Tensor compressed
---@param warnings bgi.Warnings
---@return table<string, number>
function novelty.check_measurement(self, y, warnings)
  local distances, remainders = compute_statistics(self, pool_measurements(ops.stack { y }))
  local distance, remainder = distances:item() / math.max(self.distances:get(3), 1e-30), remainders:item()
  warnings:add(
    distance > 1,
    "the measurement is unlike those of the training: the nearest is %.3g times as far as the limit; check its units "
    .. "and orientation, or train on fields that cover this case",
    distance
  )
  local low, median, high = table.unpack(self.remainders:totable())
  warnings:add(
    remainder < low and not missing_entries.has_missing(y) or remainder > high,
    "the measurement's fine detail is %.2g times the training's, so its noise differs or the field is of another "
    .. "kind; train with the noise that it has",
    remainder / math.max(median, 1e-30)
  )
  return { novelty = distance, detail_ratio = low > 0 and remainder / median or nil }
end

return novelty

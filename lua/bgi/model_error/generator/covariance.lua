-- The distribution of a generator's error on the prior's scale, fitted to its errors on held-out fields:
--
--   error = amplitude * local_sd(generated field) * stationary Gaussian field of unit variance
--
-- The amplitude is log-normal, because a generator reproduces most fields far better than its worst. It errs mostly at
-- edges, and a new field has its edges elsewhere. So the local variance blends each cell's mean square with a power of
-- the local contrast, in the proportion that best predicts each held-out squared error from the others.

local Grid = require "bgi.domain.grid"
local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"

local SETTINGS = {
  contrast_powers = { 0.25, 0.5, 1 },
  contrast_weights = { 0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95 },
  variance_floor = 1e-3, -- of the mean variance, so that every cell can move
  min_relative_amplitude = 1e-6, -- of the fields' SD, for a generator that is exact
  min_log_amplitude_sd = 0.15, -- the data see another norm of the error than its RMS
  max_correlated_length = 1024, -- of an axis; a longer one makes the cosine transform too large
}

---@class (private) bgi.ErrorCovariance
---@field median_amplitude number
---@field log_amplitude_sd number
---@field amplitudes bgi.Tensor the RMS of each held-out error
---@field private grid bgi.Grid
---@field private cell_variances bgi.Tensor with mean 1
---@field private contrast_power number
---@field private contrast_weight number
---@field private mode_sds? bgi.Tensor of each cosine mode
---@field private inverse_transform? bgi.Tensor[]
local Covariance = {}
Covariance.__index = Covariance

---@param grid bgi.Grid
---@param field bgi.Tensor
---@param power number
---@return bgi.Tensor variances with mean 1
local function compute_edge_variances(grid, field, power)
  local contrast = grid:compute_local_contrast(field) ^ power + 1e-150
  return contrast / contrast:mean()
end

---@param cell_variances bgi.Tensor
---@param edge_variances bgi.Tensor
---@param weight bgi.Tensor|number
---@return bgi.Tensor
local function blend_variances(cell_variances, edge_variances, weight)
  return (1 - weight) * cell_variances + weight * edge_variances + SETTINGS.variance_floor
end

---Returns the SD of each cell at amplitude 1.
---@param generated bgi.Tensor one field, on the prior's scale
---@return bgi.Tensor
function Covariance:compute_local_sd(generated)
  local edge_variances = compute_edge_variances(self.grid, generated, self.contrast_power)
  return ops.sqrt(blend_variances(self.cell_variances, edge_variances, self.contrast_weight))
end

---Returns the stationary field of a field of standard normals.
---@param normals bgi.Tensor
---@return bgi.Tensor
function Covariance:correlate(normals)
  return self.mode_sds and arrays.multiply_along_axes(self.inverse_transform, self.mode_sds * normals) or normals
end

---The RMS of a Gaussian field with d degrees of freedom varies by itself: its logarithm has the variance 1 / 2d and is
---too low by as much. 1 / d is the mean squared cosine between two errors.
---@private
---@param directions bgi.Tensor the errors at amplitude 1, one per row
function Covariance:fit_amplitude(directions)
  local count, size = table.unpack(directions:shape())
  local cosines = ops.matmul(directions, directions:transpose()) * (1 - ops.eye(count)) / size
  local gaussian_variance = (cosines * cosines):sum():item() / (count * (count - 1)) / 2
  local logs = ops.log(self.amplitudes)
  self.median_amplitude = math.exp(logs:mean():item() + gaussian_variance)
  local log_variance = logs:sd():item() ^ 2 - gaussian_variance
  self.log_amplitude_sd = math.sqrt(math.max(log_variance, SETTINGS.min_log_amplitude_sd ^ 2))
end

---@private
---@param squares bgi.Tensor of the errors at amplitude 1
---@param generated bgi.Tensor
function Covariance:fit_local_variance(squares, generated)
  self.cell_variances = squares:mean(1)
  local leave_one_out = compile.each((squares:sum(1) - squares) / (#squares - 1))
  local fields, min_loss = compile.each(generated), math.huge
  for _, power in ipairs(SETTINGS.contrast_powers) do
    local compute_loss = compile.compile(function(square, cell_variances, field, weight)
      local variances = blend_variances(cell_variances, compute_edge_variances(self.grid, field, power), weight)
      return ((square - variances) ^ 2):sum()
    end)
    for _, weight in ipairs(SETTINGS.contrast_weights) do
      local loss = compute_loss(compile.each(squares), leave_one_out, fields, weight):sum():item()
      if loss < min_loss then
        min_loss, self.contrast_power, self.contrast_weight = loss, power, weight
      end
    end
  end
end

---@private
---@param errors bgi.Tensor at amplitude 1
---@param generated bgi.Tensor
function Covariance:fit_spectrum(errors, generated)
  local transform, inverse_transform = self.grid:make_cosine_transform()
  local power = compile.compile(function(field_error, field)
    return arrays.multiply_along_axes(transform, field_error / self:compute_local_sd(field)) ^ 2
  end)(compile.each(errors), compile.each(generated)):mean(1) + 1e-150
  self.mode_sds, self.inverse_transform = ops.sqrt(power / power:mean()), inverse_transform
end

---@param fields bgi.Tensor held out, on the prior's scale
---@param generated bgi.Tensor the generator's nearest field to each
---@return bgi.ErrorCovariance
function Covariance.fit(fields, generated)
  local shape, errors = arrays.get_example_shape(fields), fields - generated
  local min_amplitude = SETTINGS.min_relative_amplitude * fields:sd():item() + 1e-150
  local amplitudes = ops.maximum(ops.sqrt((arrays.flatten_examples(errors) ^ 2):mean(2)), min_amplitude)
  local self = setmetatable({ grid = Grid.new(shape), amplitudes = amplitudes }, Covariance)
  errors = errors / arrays.align_with_axis(amplitudes, 1, errors:rank())
  self:fit_amplitude(arrays.flatten_examples(errors))
  self:fit_local_variance(errors * errors, generated)
  if #shape > 0 and math.max(table.unpack(shape)) <= SETTINGS.max_correlated_length then
    self:fit_spectrum(errors, generated)
  end
  return self
end

return Covariance

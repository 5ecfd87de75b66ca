-- Poisson noise with optional Gaussian read noise, in the shifted-Poisson approximation: `shift`, the variance of the
-- read noise in counts, is added to both the counts and the rate.

local Noise = require "bgi.likelihood.noise.base"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local SETTINGS = {
  min_residual_variance = 1, -- in counts; without it, one count in a dark pixel would dominate the residual checks
  min_working_variance = 1e-3, -- in counts, for data that are all dark
  min_rate = 1e-12, -- keeps the log likelihood finite, so that a sampler can leave a point that predicts no counts
  offset_tolerance = 1e-3, -- in counts
}

local Poisson = Noise.extend { name = "poisson", gaussian = false, sd = 1, advice = "check the gain and the read_sd" }

---@param label string
---@param data bgi.Tensor
function Poisson:check_data(label, data)
  local minimum = ops.where(ops.isnan(data), self.offset, data):min():item()
  if self.read_sd == 0 and minimum < self.offset - SETTINGS.offset_tolerance * self.gain then
    local message = "posterior: %s go down to %g, below the offset of %g, but counts cannot be negative; set the "
      .. "camera's offset and read_sd, and add any background to the forward model instead of subtracting it"
    check.raise_error(message, label, minimum, self.offset)
  end
end

---@param prediction bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function Poisson:draw_data(prediction, rng)
  return Noise.draw_data(self, self:compute_data_mean(rng:poisson(prediction)), rng, self.read_sd)
end

---@param data bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function Poisson:resample(data, rng)
  local counts = ops.maximum((data - self.offset) / self.gain, 0)
  return data + (self:draw_data(counts, rng) - self:compute_data_mean(counts))
end

---@param prediction bgi.Tensor
---@return bgi.Tensor
function Poisson:compute_data_mean(prediction)
  return self.gain * prediction + self.offset
end

---@param prediction bgi.Tensor
---@return bgi.Tensor
function Poisson:compute_rate(prediction)
  return ops.maximum(prediction + self.shift, self.shift / 2 + SETTINGS.min_rate)
end

---@param data bgi.Tensor
---@return bgi.Tensor
function Poisson:compute_counts(data)
  return (data - self.offset) / self.gain + self.shift
end

---@param residual bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@return bgi.Tensor
function Poisson:whiten(residual, prediction, state)
  return state.observed * residual / ops.sqrt(self:compute_rate(prediction))
end

---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param _sd number
---@return bgi.Tensor
function Poisson:standardize_residuals(data, prediction, state, _sd)
  local rate = self:compute_rate(prediction)
  local residual = state.observed * (self:compute_counts(data) - rate)
  return residual / ops.sqrt(ops.maximum(rate, SETTINGS.min_residual_variance))
end

---The variance is at least the mean count, up to one count. A rate near zero would make its count an exact constraint.
---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param _sd number
---@return bgi.Tensor
function Poisson:compute_working_residuals(data, prediction, state, _sd)
  local counts, rate = self:compute_counts(data), prediction + self.shift
  local mean_count = (state.observed * counts):sum() / ops.maximum(state.count, 1)
  local min_variance = ops.clamp(mean_count, SETTINGS.min_working_variance, SETTINGS.min_residual_variance)
  return state.observed * (counts - rate) / ops.stop_gradient(ops.sqrt(ops.maximum(rate, min_variance)))
end

---@param prediction bgi.Tensor
---@param state table
---@return number mean
---@return number variance
function Poisson:compute_square_moments(prediction, state)
  local rate, weights = self:compute_rate(prediction), state.observed / state.count
  local scale = ops.maximum(rate, SETTINGS.min_residual_variance)
  local variances = (2 * rate * rate + ops.maximum(prediction, 0)) / (scale * scale)
  return (weights * rate / scale):sum():item(), (weights * variances):sum():item()
end

---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param _sd number
---@return bgi.Tensor
function Poisson:log_likelihood(data, prediction, state, _sd)
  -- Read noise makes some counts negative. Clipping them in the rate's term would bias every dark pixel upward.
  local counts, rate = self:compute_counts(data), self:compute_rate(prediction)
  local constant = ops.lgamma(ops.maximum(counts, 0) + 1) + math.log(self.gain)
  return (state.observed * (counts * ops.log(rate) - rate - constant)):sum()
end

---@class bgi.PoissonOptions
---@field gain? number units of the data for one count (default 1)
---@field offset? number the data's value at zero counts (default 0)
---@field read_sd? number Gaussian read noise, in the units of the data (default 0)

---Counting noise: data = gain * Poisson(prediction) + offset + read noise. The forward model gives expected counts.
---The likelihood treats read noise as extra counts of the same variance, so it is exact only without read noise.
---@param options? bgi.PoissonOptions
---@return bgi.Noise
local function new_poisson(options)
  local spec = { gain = { "positive", 1 }, offset = { "number", 0 }, read_sd = { "nonnegative", 0 } }
  local noise = check.options("noise.poisson", options, spec)
  noise.shift = (noise.read_sd / noise.gain) ^ 2
  return setmetatable(noise, Poisson)
end

return new_poisson

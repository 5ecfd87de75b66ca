-- Independent Gaussian noise, plus a Gaussian offset that all the entries along the first axis share. The offsets are
-- integrated out: the covariance of each column is diag(sd^2) + stripe_sd^2 1 1', which has a closed-form root.

local Noise = require "bgi.likelihood.noise.base"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local Striped = Noise.extend { name = "striped" }

---Returns the variance of each column's offset over that of its weighted mean noise.
---@param weights bgi.Tensor 1 / sd where observed, and 0 elsewhere
---@return bgi.Tensor
function Striped:compute_variance_ratios(weights)
  return self.stripe_sd ^ 2 * (weights * weights):sum(1)
end

---@param residual bgi.Tensor
---@param _prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Striped:whiten(residual, _prediction, state, sd)
  local weights = state.observed / sd
  local scaled, root = residual * weights, ops.sqrt(1 + self:compute_variance_ratios(weights))
  return scaled - weights * ((scaled * weights):sum(1) * (self.stripe_sd ^ 2 / (root * (1 + root))))
end

---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Striped:compute_log_scale(state, sd)
  return Noise.compute_log_scale(self, state, sd) +
    ops.log(1 + self:compute_variance_ratios(state.observed / sd)):sum() / 2
end

---@param prediction bgi.Tensor views x detectors, or a batch of those
---@param rng bgi.Rng
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Striped:draw_data(prediction, rng, sd)
  local shape = prediction:shape()
  shape[#shape - 1] = 1
  return Noise.draw_data(self, prediction, rng, sd) + self.stripe_sd * rng:normal(shape, prediction:dtype())
end

---@param shape integer[]
function Striped:check_shape(shape)
  if #shape ~= 2 and #shape ~= 3 then
    check.raise_error("noise.striped: the measurement is %s, expected views x detectors", check.format_shape(shape))
  end
  Noise.check_shape(self, shape)
end

---@param observed bgi.Tensor
---@return table
function Striped:prepare(observed)
  self:check_shape { 1, table.unpack(observed:shape()) } -- a third axis is that of a batch, which data cannot have
  return (Noise.prepare(self, observed))
end

---Gaussian noise for a sinogram, in which each detector also has an unknown offset that is the same in every view. Such
---offsets otherwise become rings in the image.
---@param options { sd: number|bgi.Tensor, stripe_sd: number }
---@return bgi.Noise
local function new_striped(options)
  options = check.options("noise.striped", options, {
    sd = { "positive|tensor", required = true },
    stripe_sd = { "nonnegative", required = true },
  })
  local sd = Noise.parse_sd("noise.striped", options.sd, "positive|tensor")
  return setmetatable({ sd = sd, stripe_sd = options.stripe_sd }, Striped)
end

return new_striped

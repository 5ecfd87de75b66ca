-- The base class of the noise models, whose defaults describe independent Gaussian noise.
--
-- `prepare` computes a `state` from the mask of the observed data; the methods that take it are traceable. `sd` is an
-- argument because it may be an unknown parameter. A model that is fitted to the data also has `refit`.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

---@class bgi.Noise
---@field name string
---@field sd any a number, a map or a bgi.Unknown
---@field gaussian boolean whether the likelihood is exp(-|whiten(residual)|^2 / 2), up to a constant
---@field [string] any
local Noise = { gaussian = true, advice = "correct the noise's sd, or infer it with sd = bgi.unknown { median = ... }" }
Noise.__index = Noise

-- Makes `subclass`, a table of constants, the metatable of a noise model that inherits from this class.
---@param subclass table
---@return table
function Noise.extend(subclass)
  subclass.__index, subclass.__metatable = subclass, "bgi.Noise"
  return setmetatable(subclass, Noise)
end

-- Returns the validated `sd` option of a constructor. A map is copied.
---@param function_name string
---@param sd any
---@param kinds string as in `check.value`; a positive bgi.Unknown is always accepted
---@return number|bgi.Tensor|bgi.Unknown
function Noise.parse_sd(function_name, sd, kinds)
  if getmetatable(sd) == "bgi.Unknown" then
    if not sd.positive then
      check.raise_error("%s: an unknown sd must be positive: use bgi.unknown { median = ... }", function_name)
    elseif sd.elements then
      check.raise_error("%s: an unknown sd must be a scalar, but is %s; use one observation for each SD", function_name,
        check.format_shape(sd.shape))
    end
    return sd
  elseif not ops.is_tensor(check.value(function_name, "sd", sd, kinds)) then
    return sd
  elseif not (arrays.is_all_finite(sd) and sd:min():item() > 0) then
    local message = "%s: every sd must be positive and finite, but they range from %g to %g; mark missing data as NaN"
    check.raise_error(message, function_name, sd:min():item(), sd:max():item())
  end
  return ops.tensor(sd, "float64"):clone()
end

-- Raises an error if `sd` is a map that does not match the trailing axes of `shape`.
---@param shape integer[] of one measurement or of a batch
function Noise:check_shape(shape)
  local sd_shape = ops.is_tensor(self.sd) and self.sd:shape() or {}
  local trailing_shape = { table.unpack(shape, math.max(#shape - #sd_shape + 1, 1)) }
  if #sd_shape > 0 and not check.are_shapes_equal(sd_shape, trailing_shape) then
    local message = "noise: the SD map is %s but the measurement is %s"
    check.raise_error(message, check.format_shape(sd_shape), check.format_shape(shape))
  end
end

-- Raises an error if the data lie outside the model's support.
---@param _label string the name of the data in the message
---@param _data bgi.Tensor
function Noise.check_data(_, _label, _data) end

---Returns a noisy copy of a measurement, or of a batch of measurements.
---@param clean bgi.Tensor
---@param rng bgi.Rng
---@param sd? number the SD to simulate, if the model's is unknown
---@return bgi.Tensor
function Noise:add(clean, rng, sd)
  if getmetatable(self) ~= "bgi.Noise" then
    check.raise_error "noise: call it with a colon, as noise:add(measurement, rng)"
  elseif not ops.is_traced(clean) then
    check.value("noise:add", "the measurement", clean, "tensor")
    check.value("noise:add", "rng", rng, "rng")
  end
  local simulated_sd = sd and check.value("noise:add", "sd", sd, "positive") or self.sd
  if getmetatable(simulated_sd) == "bgi.Unknown" then
    check.raise_error "noise:add: the SD is unknown, so the argument sd is required: noise:add(measurement, rng, sd)"
  end
  self:check_shape(clean:shape())
  return (self:draw_data(clean, rng, simulated_sd))
end

-- Draws data from the likelihood of a prediction.
---@param prediction bgi.Tensor
---@param rng bgi.Rng
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise.draw_data(_, prediction, rng, sd)
  return prediction + sd * rng:normal(prediction:shape(), prediction:dtype())
end

-- Returns the data with a second, independent draw of the noise added.
---@param data bgi.Tensor
---@param rng bgi.Rng
---@param _state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise:resample(data, rng, _state, sd)
  return (self:draw_data(data, rng, sd))
end

-- Returns the state: the tensors that depend on which data are observed.
---@param observed bgi.Tensor 1 where observed and 0 elsewhere
---@param _sd? number
---@return table
function Noise.prepare(_, observed, _sd)
  return { observed = observed, count = observed:sum() }
end

-- Projects a whitened residual onto the subspace that the observed data determine.
---@param whitened bgi.Tensor
---@param state table
---@return bgi.Tensor
function Noise.restrict(_, whitened, state)
  return whitened * state.observed
end

-- Scales a residual to about unit variance, and restricts it. The map is linear in `residual`.
---@param residual bgi.Tensor
---@param _prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise.whiten(_, residual, _prediction, state, sd)
  return residual * (state.observed / sd)
end

-- Returns the standardized residuals, which are about standard normal if the model is right.
---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise:standardize_residuals(data, prediction, state, sd)
  return (self:whiten(data - prediction, prediction, state, sd))
end

-- Returns the residuals of iteratively reweighted least squares. Their weights have no derivative, so the gradient of
-- half their sum of squares is that of the negative log likelihood.
---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise:compute_working_residuals(data, prediction, state, sd)
  return (self:whiten(data - prediction, prediction, state, sd))
end

-- Returns the mean of the data, given the prediction.
---@param prediction bgi.Tensor
---@return bgi.Tensor
function Noise.compute_data_mean(_, prediction)
  return prediction
end

-- Returns the mean and the variance of a squared standardized residual, averaged over the observed data.
---@param _prediction bgi.Tensor
---@param _state table
---@return number mean
---@return number variance
function Noise.compute_square_moments(_, _prediction, _state)
  return 1, 2
end

-- Returns the log determinant of the noise's scale matrix.
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise.compute_log_scale(_, state, sd)
  return (state.observed * ops.log(sd)):sum()
end

---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Noise:log_likelihood(data, prediction, state, sd)
  local residuals = self:standardize_residuals(data, prediction, state, sd)
  local exponent = (residuals * residuals):sum() * -0.5
  return exponent - (self:compute_log_scale(state, sd) + state.count * (math.log(2 * math.pi) / 2))
end

return Noise

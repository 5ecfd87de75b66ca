-- Gaussian noise with the covariance sd^2 C, for a dense matrix C over the flattened measurement.
--
-- The residual is whitened by the inverse Cholesky factor of the block of C that is observed, which marginalizes the
-- other data exactly. Each standardized residual is then a datum's innovation, given the observed data before it.

local Noise = require "bgi.likelihood.noise.base"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local hash = require "bgi.core.hash"
local ops = require "bgi.tensor"

local SETTINGS = {
  max_size = 4096,
  max_asymmetry = 1e-5, -- of the correlation matrix; allows for float32 arithmetic
  min_conditional_variance = 1e-13, -- of a datum given the earlier ones, over its variance
}

local Covariance = Noise.extend {
  name = "covariance",
  advice = "correct the covariance, or infer a factor on its SDs with sd = bgi.unknown { median = 1 }",
}

---@param matrix bgi.Tensor
---@return bgi.Tensor
local function get_diagonal(matrix)
  return matrix:reshape { -1 }:slice { 1, -1, #matrix + 1 }
end

---@param size integer of the covariance
---@param shape integer[]
local function raise_shape_error(size, shape)
  local message = "noise.gaussian: covariance is %dx%d but the measurement is %s; expected one row for each value"
  check.raise_error(message, size, size, check.format_shape(shape))
end

---@param shape integer[] of one measurement or of a batch
function Covariance:check_shape(shape)
  for first_axis = 1, #shape + 1 do
    if arrays.count_elements { table.unpack(shape, first_axis) } == #self.sds then
      return
    end
  end
  raise_shape_error(#self.sds, shape)
end

---@param _label string
---@param data bgi.Tensor
function Covariance:check_data(_label, data)
  if data:count() ~= #self.sds then
    raise_shape_error(#self.sds, data:shape())
  end
end

---@param prediction bgi.Tensor
---@param rng bgi.Rng
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Covariance:draw_data(prediction, rng, sd)
  local normals = rng:normal(prediction:shape()):reshape { -1, #self.sds }
  local noise = sd * self.sds * ops.matmul(normals, self.transposed_factor)
  return prediction + noise:reshape(prediction:shape()):cast(prediction:dtype())
end

---Retains the state of the last mask, since many measurements usually share one.
---@param observed bgi.Tensor
---@return table
function Covariance:prepare(observed)
  local digest, mask = hash.compute_digest { observed }, observed:reshape { -1 }
  if self.cache.digest ~= digest then
    local identity = ops.eye(#mask)
    local factor = ops.cholesky(ops.where(mask * mask:reshape { -1, 1 }, self.correlation, identity))
    local state = Noise.prepare(self, observed)
    state.whitener = ops.solve(factor, identity * (mask / self.sds)) * mask:reshape { -1, 1 }
    state.log_scale = (mask * ops.log(get_diagonal(factor) * self.sds)):sum()
    self.cache.digest, self.cache.state = digest, state
  end
  return self.cache.state
end

---@param residual bgi.Tensor
---@param _prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Covariance.whiten(_, residual, _prediction, state, sd)
  return ops.matmul(state.whitener, residual:reshape { -1 }):reshape(residual:shape()) / sd
end

---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Covariance:compute_log_scale(state, sd)
  return Noise.compute_log_scale(self, state, sd) + state.log_scale
end

---@param matrix bgi.Tensor
---@return bgi.Tensor sds
---@return bgi.Tensor correlation
local function split_covariance(matrix)
  local shape = matrix:shape()
  if #shape ~= 2 or shape[1] ~= shape[2] or shape[1] > SETTINGS.max_size then
    local message = "noise.gaussian: covariance is %s, expected a square matrix of at most %d rows"
    check.raise_error(message, check.format_shape(shape), SETTINGS.max_size)
  elseif not arrays.is_all_finite(matrix) then
    check.raise_error "noise.gaussian: covariance has a NaN or infinite element; mark missing values in the data"
  end
  local variances = get_diagonal(matrix)
  if variances:min():item() <= 0 then
    check.raise_error("noise.gaussian: covariance has %g on its diagonal, expected positive variances",
      variances:min():item())
  end
  local sds = ops.sqrt(variances)
  local correlation = matrix / sds / sds:reshape { -1, 1 }
  local asymmetry = ops.abs(correlation - correlation:transpose()):max():item()
  if asymmetry > SETTINGS.max_asymmetry then
    check.raise_error("noise.gaussian: covariance is not symmetric: its correlations differ by up to %.2g", asymmetry)
  end
  return sds, correlation
end

---@param matrix bgi.Tensor|number[][]
---@param sd number|bgi.Unknown
---@return bgi.Noise
local function new_covariance(matrix, sd)
  local sds, correlation = split_covariance(ops.tensor(matrix, "float64"))
  local is_definite, factor = pcall(ops.cholesky, correlation)
  if not (is_definite and get_diagonal(factor):min():item() ^ 2 > SETTINGS.min_conditional_variance) then
    check.raise_error("noise.gaussian: the %dx%d covariance is not positive definite; add the variance of the "
      .. "independent noise to its diagonal", #sds, #sds)
  end
  local noise = { sd = sd, sds = sds, correlation = correlation, transposed_factor = factor:transpose(), cache = {} }
  return setmetatable(noise, Covariance)
end

return new_covariance

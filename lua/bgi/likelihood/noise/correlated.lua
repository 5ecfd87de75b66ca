-- Gaussian noise with the correlation matrix C = (1 - white) C1 x C2 x ... + white I, where C1 x C2 x ... is a
-- Kronecker product with one factor for each axis. The factors' eigenvectors diagonalize it.

local Noise = require "bgi.likelihood.noise.base"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local spectrum = require "bgi.likelihood.noise.spectrum"
local statistics = require "bgi.core.statistics"

local SETTINGS = {
  min_eigenvalue = 1e-10, -- a Gaussian kernel's spectrum falls below the rounding error
  min_length = 1e-3, -- replaces a correlation length of 0
}

local Correlated = Noise.extend { name = "correlated" }

---@param size integer
---@param length number
---@param kernel string
---@return bgi.Tensor
local function make_axis_correlation(size, length, kernel)
  local coordinates = arrays.make_ramp(size)
  local distances = ops.abs(coordinates - coordinates:reshape { size, 1 }) / math.max(length, SETTINGS.min_length)
  return ops.exp(kernel == "gaussian" and distances ^ 2 / -2 or -distances)
end

---Returns the spectrum of the correlation matrix, which is cached for each shape.
---@param shape integer[]
---@return bgi.Spectrum
function Correlated:get_spectrum(shape)
  local key = check.format_shape(shape)
  if #shape ~= #self.lengths then
    local message = "noise.correlated: there are %d lengths, but the measurement is %s; expected one for each axis"
    check.raise_error(message, #self.lengths, key)
  elseif not self.spectra[key] then
    local product, forward, backward = ops.tensor(1), {}, {}
    for axis, size in ipairs(shape) do
      local correlation = make_axis_correlation(size, self.lengths[axis], self.kernel)
      local values, vectors = statistics.compute_eigenpairs(correlation)
      product = product * arrays.align_with_axis(values, axis, #shape)
      forward[axis], backward[axis] = vectors, vectors:transpose()
    end
    local values = ops.maximum((1 - self.white) * product + self.white, SETTINGS.min_eigenvalue)
    self.spectra[key] = { values = values, forward = forward, backward = backward }
  end
  return self.spectra[key]
end

---Transforms a field of standard normals, or a batch of such fields, into correlated noise of unit variance.
---@param normals bgi.Tensor
---@return bgi.Tensor
function Correlated:correlate(normals)
  if normals:rank() ~= #self.lengths + 1 then
    return spectrum.apply_power(self:get_spectrum(normals:shape()), normals, 0.5)
  end
  local fields = {}
  for index = 1, #normals do
    fields[index] = self:correlate(normals[index])
  end
  return ops.stack(fields)
end

---@param prediction bgi.Tensor
---@param rng bgi.Rng
---@param sd number
---@return bgi.Tensor
function Correlated:draw_data(prediction, rng, sd)
  return prediction + sd * self:correlate(rng:normal(prediction:shape()))
end

---@param observed bgi.Tensor
---@return table
function Correlated:prepare(observed)
  return spectrum.make_noise_state(self:get_spectrum(observed:shape()), observed)
end

---@param whitened bgi.Tensor
---@param state table
---@return bgi.Tensor
function Correlated.restrict(_, whitened, state)
  if not state.hidden then
    return whitened
  end
  local coefficients = ops.matmul(state.hidden, whitened:reshape { -1 })
  return whitened - ops.matmul(coefficients, state.hidden):reshape(whitened:shape())
end

---@param residual bgi.Tensor
---@param _prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Correlated:whiten(residual, _prediction, state, sd)
  return self:restrict(spectrum.apply_power(state.spectrum, residual * state.observed, -0.5), state) / sd
end

---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Correlated:compute_log_scale(state, sd)
  return Noise.compute_log_scale(self, state, sd) + state.log_determinant / 2
end

---@class bgi.CorrelatedOptions
---@field sd number|bgi.Unknown of each value
---@field length number[] the correlation length along each axis of the measurement, in cells; 0 is independent
---@field kernel? "exponential"|"gaussian" exp(-d / length), the default, or exp(-d^2 / 2 length^2), along each axis
---@field white? number the fraction of the variance that is independent (default 0.01)

---Gaussian noise that is correlated in space.
---@param options bgi.CorrelatedOptions
---@return bgi.Noise
function Correlated.new(options)
  options = check.options("noise.correlated", options, {
    sd = { "any", required = true },
    length = { "table", required = true },
    kernel = { "string", "exponential", one_of = { "exponential", "gaussian" } },
    white = { "nonnegative", 0.01 },
  })
  local sd, lengths = Noise.parse_sd("noise.correlated", options.sd, "positive"), {}
  for axis = 1, math.max(#options.length, 1) do
    lengths[axis] = check.value("noise.correlated", "each length", options.length[axis], "nonnegative")
  end
  if options.white > 1 then
    check.raise_error("noise.correlated: white must be a fraction from 0 to 1, but is %g", options.white)
  end
  local noise = { sd = sd, lengths = lengths, kernel = options.kernel, white = options.white, spectra = {} }
  return setmetatable(noise, Correlated)
end

return Correlated

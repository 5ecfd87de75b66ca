-- A covariance on a grid whose eigenvectors are products over the axes, so that any power of it costs two small
-- matrix products along each axis.

local Grid = require "bgi.domain.grid"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local spectrum = {}

local MAX_UNOBSERVED_BASIS_ELEMENTS = 1 << 24

---Keeps the covariance invertible when the residual is exactly zero.
spectrum.MIN_SD = 1e-100

---@class (private) bgi.Spectrum
---@field values bgi.Tensor the eigenvalues, in the shape of the grid
---@field forward bgi.Tensor[] for each axis, the transform to the eigenbasis
---@field backward bgi.Tensor[] the inverse transforms

---Returns the covariance of independent noise, in the cosine basis.
---@param shape integer[]
---@param sd number
---@return bgi.Spectrum
function spectrum.make_white(shape, sd)
  local forward, backward = Grid.new(shape):make_cosine_transform()
  return { values = ops.full(shape, math.max(sd, spectrum.MIN_SD) ^ 2), forward = forward, backward = backward }
end

---Returns covariance^exponent applied to `field`.
---@param covariance bgi.Spectrum
---@param field bgi.Tensor
---@param exponent number
---@return bgi.Tensor
function spectrum.apply_power(covariance, field, exponent)
  local coefficients = covariance.values ^ exponent * arrays.multiply_along_axes(covariance.forward, field)
  return arrays.multiply_along_axes(covariance.backward, coefficients)
end

---Marginalizing the unobserved values removes the span of their whitened unit vectors from a whitened residual.
---@param covariance bgi.Spectrum
---@param observed bgi.Tensor
---@return bgi.Tensor log_determinant of the covariance of the observed values
---@return bgi.Tensor? unobserved_basis orthonormal rows that span the removed subspace
local function marginalize_unobserved(covariance, observed)
  local size, shape = observed:count(), observed:shape()
  local log_determinant, unobserved_count = ops.log(covariance.values):sum(), size - observed:sum():item()
  if unobserved_count == 0 then
    return log_determinant, nil
  elseif unobserved_count * size > MAX_UNOBSERVED_BASIS_ELEMENTS then
    local message = "noise.correlated: of %d values at most %d can be unobserved, but %.0f are; crop the measurement"
    check.raise_error(message, size, MAX_UNOBSERVED_BASIS_ELEMENTS // size, unobserved_count)
  end
  local rows, offsets = {}, arrays.make_ramp(size):reshape(shape)
  for index, mask_value in ipairs(observed:reshape({ -1 }):totable()) do
    if mask_value == 0 then
      rows[#rows + 1] = spectrum.apply_power(covariance, ops.equal(offsets, index - 1), -0.5):reshape { -1 }
    end
  end
  local span = ops.stack(rows)
  local values, vectors = statistics.compute_eigenpairs(ops.matmul(span, span:transpose()))
  return log_determinant + ops.log(values):sum(), ops.matmul(vectors / ops.sqrt(values):reshape { -1, 1 }, span)
end

---Returns the state of Gaussian noise with this covariance. Checkpoints store its keys.
---@param covariance bgi.Spectrum
---@param observed bgi.Tensor
---@return table
function spectrum.make_noise_state(covariance, observed)
  local state = { observed = observed, count = observed:sum(), spectrum = covariance }
  state.log_determinant, state.hidden = marginalize_unobserved(covariance, observed)
  return state
end

return spectrum

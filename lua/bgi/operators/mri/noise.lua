-- The noise of multi-coil k-space: its covariance between coils, and the error that estimated sensitivities add to it.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"

local noise = {}

local SETTINGS = {
  outer_fraction = 0.1, -- of the samples, at the highest frequencies
  error_smoothing = 1.5, -- SD in samples; the spectrum of the sensitivities spreads an error to its neighbors
}

---@class (private) bgi.CoilNoise
---@field sd number of each part, as the RMS over the coils
---@field whitening bgi.Tensor the inverse square root of the covariance of the coils' parts
---@field coloring bgi.Tensor its inverse

-- Returns the samples at the highest frequencies, as samples x coils x 2.
---@param kspace bgi.Tensor
---@param mask bgi.Tensor
---@return bgi.Tensor
local function select_outer_samples(kspace, mask)
  local squared_radii = 1 ---@type any
  for axis, length in ipairs(mask:shape()) do
    local frequencies = (ops.arange(0, length - 1) - length // 2) / length
    squared_radii = squared_radii + arrays.align_with_axis(frequencies, axis, 2) ^ 2
  end
  local count = math.ceil(SETTINGS.outer_fraction * mask:sum():item())
  local indices = arrays.find_largest((squared_radii * mask):reshape { -1 }, count)
  return kspace:reshape({ #kspace, -1, 2 }):transpose({ 2, 1, 3 }):take(indices)
end

-- Estimates the covariance from the outermost samples, so any signal there inflates it. It is shrunk toward equal and
-- independent coils, with the weight of one sample for each coil.
---@param kspace bgi.Tensor
---@param mask bgi.Tensor
---@return bgi.CoilNoise
function noise.estimate(kspace, mask)
  local samples = select_outer_samples(kspace, mask)
  local sd = math.sqrt((samples ^ 2):mean():item())
  local scale = sd > 0 and sd or 1
  -- A sample times i is equally likely, which makes the real covariance that of a Hermitian matrix.
  local rows = arrays.flatten_examples(ops.concat { samples, ops.complex_multiply(samples, ops.complex(0, 1)) }) / scale
  local prior_count = 2 * #kspace
  local covariance = (ops.matmul(rows:transpose(), rows) + prior_count * ops.eye(prior_count)) / (#rows + prior_count)
  local vectors, values = ops.svd(covariance)
  local sds = scale * ops.sqrt(values)
  return {
    sd = sd,
    whitening = ops.matmul(vectors / sds, vectors:transpose()),
    coloring = ops.matmul(vectors * sds, vectors:transpose()),
  }
end

---@param coil_noise bgi.CoilNoise
---@param scale number
---@return bgi.CoilNoise
function noise.rescale(coil_noise, scale)
  local sd, whitening, coloring = coil_noise.sd, coil_noise.whitening, coil_noise.coloring
  return { sd = scale * sd, whitening = whitening / scale, coloring = scale * coloring }
end

-- Multiplies the parts of the coils at each pixel or sample by a matrix.
---@param matrix bgi.Tensor
---@param coil_array bgi.Tensor coils x ... x 2
---@return bgi.Tensor
function noise.mix_coils(matrix, coil_array)
  local parts = coil_array:reshape({ #coil_array, -1, 2 }):transpose({ 1, 3, 2 }):reshape { #matrix, -1 }
  return ops.matmul(matrix, parts):reshape({ #coil_array, 2, -1 }):transpose({ 1, 3, 2 }):reshape(coil_array:shape())
end

-- Returns the SD of each whitened sample, where the sensitivities err by a fraction of the signal around it.
---@param kspace bgi.Tensor whitened
---@param mask bgi.Tensor
---@param relative_error number
---@return bgi.Tensor rows x columns
function noise.compute_sd_map(kspace, mask, relative_error)
  local power = ops.blur((kspace ^ 2):mean { 1, 4 } * mask, SETTINGS.error_smoothing)
  return ops.sqrt(1 + relative_error ^ 2 * ops.where(mask, power / ops.blur(mask, SETTINGS.error_smoothing), 0))
end

return noise

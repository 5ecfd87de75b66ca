-- Estimates of coil sensitivities from Cartesian k-space, coils x rows x columns x 2, whose noise is white with an
-- SD of at most 1.
--
-- Sensitivities follow ESPIRiT (Uecker et al., 2014). Patches of the fully sampled center span a subspace with the
-- projector P. At the pixel q, the vector of sensitivities is the dominant eigenvector of the coil matrix
-- G(q) = sum over patch offsets d and d' of P[d, d'] exp(2 pi i (d - d') q).

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"

local calibration = {}

local SETTINGS = {
  min_side = 12, -- of the calibration region
  max_side = 24,
  max_patch_side = 6,
  min_singular_value = 0.02, -- relative to the largest
  noise_iteration_count = 4,
  max_signal_fraction = 0.75, -- of the singular values; the others measure the noise
  min_noise_sd = 0.1,
  power_iteration_count = 10,
}

---@param length integer
---@return bgi.Tensor offsets of each index from the zero frequency
local function make_offsets(length)
  return ops.arange(0, length - 1) - length // 2
end

---@param length integer
---@param side integer
---@return integer[] range of `side` indices around the zero frequency
local function get_central_range(length, side)
  local first = length // 2 + 1 - side // 2
  return { first, first + side - 1 }
end

-- Returns the rows and columns of the fully sampled rectangle around the zero frequency.
---@param mask bgi.Tensor
---@return integer[]
function calibration.find_region(mask)
  local size, region = mask:shape(), { 0, 0 }
  for step = 0, 2 * SETTINGS.max_side - 1 do
    local larger = { math.max(region[1], 1), math.max(region[2], 1) }
    local axis = step % 2 + 1
    larger[axis] = math.min(region[axis] + 1, size[axis])
    local block = mask:slice(get_central_range(size[1], larger[1]), get_central_range(size[2], larger[2]))
    region = block:min():item() == 1 and larger or region
  end
  if math.min(region[1], region[2]) < SETTINGS.min_side then
    check.raise_error("mri: the fully sampled center of kspace is %s, expected at least %dx%d; the zero frequency "
      .. "belongs at index length // 2 + 1", check.format_shape(region), SETTINGS.min_side, SETTINGS.min_side)
  end
  return region
end

-- Returns the low-resolution image of each coil, from the calibration region under a Hann window.
---@param kspace bgi.Tensor
---@param region integer[]
---@return bgi.Tensor
function calibration.compute_coil_images(kspace, region)
  for axis, side in ipairs(region) do
    local length = kspace:shape()[axis + 1]
    local frequencies = make_offsets(length) / ((side + 1) // 2)
    local window = ops.where(ops.less(ops.abs(frequencies), 1), ops.cos(frequencies * (math.pi / 2)) ^ 2, 0)
    kspace = kspace * arrays.align_with_axis(window, axis + 1, 4)
  end
  return ops.ifft(kspace, { axes = { 2, 3 }, centered = true, unitary = true })
end

---@param z bgi.Tensor
---@return bgi.Tensor
local function multiply_by_i(z)
  return ops.flip(z, -1) * ops.tensor { -1, 1 }
end

-- Estimates the noise SD of a matrix of low rank from its singular values below the edge of the Marchenko-Pastur law.
---@param values bgi.Tensor singular values
---@param row_count integer
---@param column_count integer
---@return number noise_sd at most 1
local function estimate_noise_sd(values, row_count, column_count)
  local noise_sd = 1
  for _ = 1, SETTINGS.noise_iteration_count do
    local is_signal = ops.greater(values, noise_sd * (math.sqrt(row_count) + math.sqrt(column_count)))
    local rank = is_signal:sum():item()
    local variance = ops.where(is_signal, 0, values ^ 2):sum():item() / ((row_count - rank) * (column_count - rank))
    if rank <= SETTINGS.max_signal_fraction * #values then
      noise_sd = math.min(math.max(math.sqrt(variance), SETTINGS.min_noise_sd), 1)
    end
  end
  return noise_sd
end

-- Returns a real orthonormal basis of the patches' signal subspace, as side x side x coils x 2 x rank.
---@param kspace bgi.Tensor
---@param region integer[]
---@return bgi.Tensor basis
---@return number noise_sd
local function compute_patch_basis(kspace, region)
  local coil_count, rows, columns = table.unpack(kspace:shape())
  local center = kspace:slice({}, get_central_range(rows, region[1]), get_central_range(columns, region[2]))
  local side, patches = math.min(SETTINGS.max_patch_side, region[1] // 3, region[2] // 3), {}
  for row = 1, region[1] - side + 1 do
    for column = 1, region[2] - side + 1 do
      local patch = center:slice({}, { row, row + side - 1 }, { column, column + side - 1 }):transpose { 2, 3, 1, 4 }
      table.move({ patch, multiply_by_i(patch) }, 1, 2, #patches + 1, patches)
    end
  end
  local _, values, vectors = ops.svd(arrays.flatten_examples(ops.stack(patches)))
  local noise_sd = estimate_noise_sd(values, #patches, #vectors)
  local largest_noise_value = noise_sd * (math.sqrt(#patches) + math.sqrt(#vectors))
  local threshold = math.max(SETTINGS.min_singular_value * values:get(1), largest_noise_value)
  -- Singular values come in equal pairs, which the rank must not split.
  local rank = 2 * math.max(ops.greater(values, threshold):sum():item() // 2, 1)
  return vectors:slice({}, { 1, rank }):reshape { side, side, coil_count, 2, rank }, noise_sd
end

-- Returns the Fourier coefficients of the transpose of G, as row lags x column lags x coils x (2 coils).
---@param basis bgi.Tensor
---@return bgi.Tensor
local function compute_coefficients(basis)
  local side, _, coil_count, _, rank = table.unpack(basis:shape())
  local coefficients = 0 ---@type any
  for row = 1, side do
    for column = 1, side do
      local products = ops.matmul(basis:reshape { -1, rank }, basis:slice(row, column, {}, 1):transpose())
      local block = products:reshape { side, side, 2 * coil_count, coil_count }:transpose { 1, 2, 4, 3 }
      coefficients = coefficients + ops.pad(block, { { side - row, row - 1 }, { side - column, column - 1 } })
    end
  end
  return coefficients / side ^ 2
end

-- Factors the Fourier series along the first axis of `coefficients`, at `length` pixels, as a real matrix product.
---@param coefficients bgi.Tensor
---@param length integer
---@return bgi.Tensor harmonics
---@return bgi.Tensor weights
local function factor_series(coefficients, length)
  local max_lag, terms = #coefficients // 2, coefficients:reshape { #coefficients, -1, 2 }
  local positions = make_offsets(length):reshape { length, 1 }
  local angles = positions * ops.arange(-max_lag, max_lag) * (2 * math.pi / length)
  local weights = arrays.flatten_examples(ops.concat { terms, multiply_by_i(terms) })
  return ops.concat({ ops.cos(angles), ops.sin(angles) }, 2), weights
end

-- Returns sensitivities of unit norm over the coils. Power iteration from the coil images preserves their phase, so the
-- sensitivities include the smooth part of the image's phase.
---@param kspace bgi.Tensor
---@param region integer[]
---@return bgi.Tensor sensitivities
---@return number noise_sd of the calibration region
function calibration.estimate_sensitivities(kspace, region)
  local coil_count, rows, columns = table.unpack(kspace:shape())
  local basis, noise_sd = compute_patch_basis(kspace, region)
  local coefficients = compute_coefficients(basis)
  local row_harmonics, row_weights = factor_series(coefficients, rows)
  local estimate_row = compile.compile(function(harmonics, vectors)
    local row_coefficients = ops.matmul(harmonics, row_weights):reshape { #coefficients, -1 }
    local matrices = ops.matmul(factor_series(row_coefficients, columns)):reshape { columns, coil_count, -1 }
    for _ = 1, SETTINGS.power_iteration_count do
      local products = ops.matmul(vectors:transpose { 1, 3, 2 }, matrices):reshape { columns, 2, coil_count, 2 }
      vectors = products:slice({}, 1) + multiply_by_i(products:slice({}, 2))
      local norms = vectors:norm { 2, 3, keep = true }
      vectors = ops.where(norms, vectors / norms, 0)
    end
    return vectors
  end)
  local coil_images = calibration.compute_coil_images(kspace, region):transpose { 2, 3, 1, 4 }
  return estimate_row(compile.each(row_harmonics), compile.each(coil_images)):transpose { 3, 1, 2, 4 }, noise_sd
end

return calibration

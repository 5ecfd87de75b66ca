-- The square root of a Laplace covariance in many dimensions. The data determine few directions of the latent vector,
-- so J'J is about V' diag(eigenvalues) V with few orthonormal rows V, and then
--
--   (I + J'J)^p = I + V' diag((1 + eigenvalues)^p - 1) V.
--
-- V comes from the adaptive randomized range finder of Halko, Martinsson and Tropp (2011).

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local gauss_newton = require "bgi.samplers.latent.gauss_newton"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local low_rank_axes = {}

local SETTINGS = {
  block_size = 32,
  max_rank = 4096,
  default_max_rank = 2048,
  max_basis_elements = 1 << 25, -- limits the default rank
  -- The squared Frobenius norm of the omitted curvature. Half of it is the variance of the log importance weights.
  max_omitted_curvature = 0.01,
  min_relative_singular_value = 1e-8,
  min_eigenvalue = 1e-4,
}

---Multiplies a vector, or each row of a matrix, by I + V' diag(gains) V.
---@param values bgi.Tensor
---@param factors { modes: bgi.Tensor, gains: bgi.Tensor }
---@return bgi.Tensor
local function apply_update(values, factors)
  local modes = factors.modes
  local coefficients = values:rank() == 1 and ops.matmul(modes, values) or ops.matmul(values, modes:transpose())
  return values + ops.matmul(coefficients * factors.gains, modes)
end

---@param rows bgi.Tensor
---@param blocks bgi.Tensor[] of orthonormal rows
---@return bgi.Tensor rows without their components in the span of the blocks
local function remove_span(rows, blocks)
  for _, block in ipairs(blocks) do
    rows = rows - ops.matmul(ops.matmul(rows, block:transpose()), block)
  end
  return rows
end

---@param apply fun(rows: bgi.Tensor): bgi.Tensor the product by J'J
---@param dimension integer
---@param max_rank integer
---@param rng bgi.Rng
---@return bgi.Tensor[] blocks of orthonormal rows that span the range of J'J
---@return number omitted_curvature an estimate of the squared Frobenius norm outside that span
local function find_range(apply, dimension, max_rank, rng)
  local blocks, rank = {}, 0
  while true do
    local products = apply(rng:normal { SETTINGS.block_size, dimension })
    if not arrays.is_all_finite(products) then
      check.raise_error "sample: the forward model's Jacobian is not finite at the MAP; use from = 'prior'"
    end
    local remainders = remove_span(remove_span(products, blocks), blocks) -- the second pass removes rounding errors
    local omitted_curvature = remainders:norm():item() ^ 2 / #remainders
    if rank == max_rank or rank > 0 and omitted_curvature <= SETTINGS.max_omitted_curvature then
      return blocks, omitted_curvature
    end
    local _, singular_values, vectors = ops.svd(remainders)
    local is_resolved = ops.greater(singular_values, SETTINGS.min_relative_singular_value * singular_values:max())
    local count = math.min(math.max(math.floor(is_resolved:sum():item()), 1), max_rank - rank)
    blocks[#blocks + 1], rank = remove_span(vectors:slice({}, { 1, count }):transpose(), blocks), rank + count
  end
end

---@param model bgi.LatentModel
---@param mode bgi.Tensor
---@param rng bgi.Rng
---@param max_rank? integer
---@return bgi.LaplaceAxes
function low_rank_axes.fit(model, mode, rng, max_rank)
  if max_rank and max_rank > SETTINGS.max_rank then
    check.raise_error("sample: rank is %d, expected at most %d", max_rank, SETTINGS.max_rank)
  end
  local function apply_curvature(rows)
    return gauss_newton.apply_curvature(model, mode, rows)
  end
  max_rank = max_rank or arrays.limit_count(SETTINGS.default_max_rank, #mode, SETTINGS.max_basis_elements)
  local blocks, omitted_curvature = find_range(apply_curvature, #mode, math.min(max_rank, #mode), rng)
  local basis, columns = ops.concat(blocks), {}
  for index, block in ipairs(blocks) do
    columns[index] = ops.matmul(basis, apply_curvature(block):transpose())
  end
  local projected = ops.concat(columns, 2)
  local eigenvalues, eigenvectors = statistics.compute_eigenpairs((projected + projected:transpose()) / 2)
  local rank = math.max(math.floor(ops.greater(eigenvalues, SETTINGS.min_eigenvalue):sum():item()), 1)
  local leading = { #eigenvalues - rank + 1, #eigenvalues }
  local precisions, modes = 1 + eigenvalues:slice(leading), ops.matmul(eigenvectors:slice(leading), basis)
  return {
    apply = apply_update,
    factors = { modes = modes, gains = precisions ^ -0.5 - 1 },
    inverse_factors = { modes = modes, gains = precisions ^ 0.5 - 1 },
    log_determinant = ops.log(precisions):sum():item() / -2,
    diagnostics = { rank = rank, omitted_curvature = omitted_curvature },
  }
end

return low_rank_axes

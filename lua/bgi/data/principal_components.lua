-- Principal components with cross-validated variances. The eigenvalues of a sample covariance overstate the leading
-- variances and understate the trailing ones, down to zero beyond the sample's rank. So the variance of component j is
-- measured on held-out rows, along the j-th component of the other rows.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local FOLD_COUNT = 5

---Components below this fraction of the largest eigenvalue are rounding error.
local MIN_RELATIVE_VARIANCE = 1e-9

---@class (private) bgi.PrincipalComponents
---@field mean bgi.Tensor
---@field basis bgi.Tensor one unit vector in each row, the leading one first
---@field sds bgi.Tensor along each of them
---@field residual_sd bgi.Tensor along every direction orthogonal to them

---@param centered bgi.Tensor one example in each row
---@param max_count integer
---@return bgi.Tensor basis
local function compute_basis(centered, max_count)
  local row_count, column_count = table.unpack(centered:shape())
  local is_wide = column_count > row_count
  local factor = is_wide and centered or centered:transpose()
  local values, vectors = statistics.compute_eigenpairs(ops.matmul(factor, factor:transpose()))
  local count = ops.greater(values, MIN_RELATIVE_VARIANCE * values:max()):sum():item()
  if count == 0 then
    return ops.zeros({ 1, column_count }):set(1, 1, 1)
  end
  vectors = vectors:slice { -1, -math.tointeger(math.min(count, max_count)), -1 }
  vectors = is_wide and ops.matmul(vectors, centered) or vectors
  -- The sign of an eigenvector is arbitrary, and a network that reads the coefficients depends on it.
  local signs = ops.sign((vectors * ops.sin(ops.linspace(1, column_count, column_count))):sum { 2, keep = true })
  return vectors * signs / vectors:norm { 2, keep = true }
end

---@param rows bgi.Tensor
---@param fold integer
---@param fold_count integer
---@return bgi.Tensor fitted
---@return bgi.Tensor held_out a contiguous block, since adjacent rows may be variants of one example
local function split_rows(rows, fold, fold_count)
  local first, last = (fold - 1) * #rows // fold_count + 1, fold * #rows // fold_count
  local others = table.move(arrays.make_range(last + 1, #rows), 1, #rows - last, first, arrays.make_range(1, first - 1))
  return others[1] and rows:take(ops.tensor(others)) or rows, rows:slice { first, last }
end

---@package
---@param rows bgi.Tensor one example in each row
---@param max_count integer of components
---@return bgi.PrincipalComponents
local function compute_principal_components(rows, max_count)
  rows = rows:cast "float64"
  local mean, fold_count = rows:mean(1), math.min(FOLD_COUNT, #rows)
  local basis = compute_basis(rows - mean, max_count)
  local count, total_variance, variances = #basis, ops.tensor(0), {}
  for fold = 1, fold_count do
    local fitted, held_out = split_rows(rows, fold, fold_count)
    local fold_mean = fitted:mean(1)
    local squares = ops.matmul(held_out - fold_mean, compute_basis(fitted - fold_mean, max_count):transpose()) ^ 2
    variances[fold], count = squares:sum(1) / #rows, math.min(count, squares:shape()[2])
    total_variance = total_variance + ((held_out - fold_mean) ^ 2):sum() / #rows
  end
  local variance = ops.zeros { count }
  for _, part in ipairs(variances) do
    variance = variance + part:slice { 1, count }
  end
  local residual_variance = ops.maximum(total_variance - variance:sum(), 0) / math.max(#mean - count, 1)
  local sds, residual_sd = ops.sqrt(variance), ops.sqrt(residual_variance)
  return { mean = mean, basis = basis:slice { 1, count }, sds = sds, residual_sd = residual_sd }
end

return compute_principal_components

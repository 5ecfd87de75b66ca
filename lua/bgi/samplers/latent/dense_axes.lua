-- The square root of a Laplace covariance, as a dense matrix. The Hessian comes from differences of the gradient across
-- one SD, which average over the kinks of a network.

local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local dense_axes = { MAX_DIMENSION = 2048 }

local SETTINGS = {
  initial_sd = 0.01,
  hessian_refinements = 3,
  max_sd = 2, -- in prior SDs, for a direction without curvature
}

---@param model bgi.LatentModel
---@param mode bgi.Tensor
---@return bgi.LaplaceAxes
function dense_axes.fit(model, mode)
  local size, sd = #mode, SETTINGS.initial_sd
  local axes, inverse, log_determinant = ops.eye(size) * sd, ops.eye(size) / sd, size * math.log(sd)
  for _ = 1, SETTINGS.hessian_refinements do
    local change = (model:compute_gradients(mode - axes) - model:compute_gradients(mode + axes)) / 2 + axes
    local hessian = ops.matmul(axes, change:transpose())
    local eigenvalues, eigenvectors = statistics.compute_eigenpairs((hessian + hessian:transpose()) / 2)
    axes, inverse = ops.matmul(eigenvectors, axes), ops.matmul(eigenvectors, inverse)
    local scales = ops.sqrt(ops.maximum(eigenvalues, (axes * axes):sum(2) / SETTINGS.max_sd ^ 2)):reshape { size, 1 }
    axes, inverse, log_determinant = axes / scales, inverse * scales, log_determinant - ops.log(scales):sum():item()
  end
  return {
    apply = ops.matmul,
    factors = axes,
    inverse_factors = inverse:transpose(),
    log_determinant = log_determinant,
    diagnostics = {},
  }
end

return dense_axes

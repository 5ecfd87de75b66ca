-- The mean of a noise-free point given both a noisy point and the data, by moment matching (Rozet et al., 2024).
--
-- Given the noisy point x alone, the mean is the denoised point m and the covariance is V = sigma^2 dm/dx. If that
-- distribution were Gaussian and the working residuals linear, r - A (point - m), the data would move the mean to
--
--   m + V A' w,    (I + A V A') w = r.
--
-- Each product with V is a backward pass through the denoiser, so there are only a few. Their directions are
-- preconditioned by (I + A D A')^-1 for a diagonal D, which takes products with the forward model's Jacobian alone.

local linearization = require "bgi.samplers.linearization"
local ops = require "bgi.tensor"

local compute_dot, divide_or_zero = linearization.compute_dot, linearization.divide_or_zero

local conditioning = {}

---D, as multiples of the posterior variance of a cell under a white Gaussian prior.
local PRECONDITIONER_VARIANCES = { default = 0.3, max_of_two_phases = 3, min_of_two_phases = 0.01 }

---A search direction is skipped if less than this fraction of its product is new, since the rest is rounding error,
local MIN_REMAINING_FRACTION = 1e-3
---or if the system shrinks it by this much, which a true covariance V cannot.
local MIN_GAIN = 0.1

---@class (private) bgi.ConditionedPoint
---@field mean bgi.Tensor
---@field residuals bgi.Tensor r
---@field remainder bgi.Tensor the linearized residual at `mean`, which equals w once the solve has converged

---@class (private) bgi.ConditioningOptions
---@field iteration_count integer products with V
---@field inner_iteration_count integer of each solve with the preconditioner
---@field linearization_point? bgi.Tensor of the forward model (default: m)
---@field rng? bgi.Rng adds fresh noise to the data, which gives the result the variance that is due to their noise

---@class (private) bgi.SearchDirection
---@field solution bgi.Tensor z
---@field shift bgi.Tensor V A' z
---@field product bgi.Tensor (I + A V A') z

---@param a bgi.SearchDirection
---@param factor bgi.Tensor
---@param b bgi.SearchDirection
---@return bgi.SearchDirection sum a + factor b
local function add_multiple(a, factor, b)
  return {
    solution = a.solution + factor * b.solution,
    shift = a.shift + factor * b.shift,
    product = a.product + factor * b.product,
  }
end

---Minimizes the residual in the preconditioner's norm, by generalized conjugate residuals. A network's V is neither
---symmetric nor definite, and conjugate gradients diverge on it.
---@param make_direction fun(solution: bgi.Tensor): bgi.SearchDirection
---@param precondition bgi.LinearMap
---@param right_side bgi.Tensor
---@param iteration_count integer
---@return bgi.SearchDirection total
local function minimize_residual(make_direction, precondition, right_side, iteration_count)
  local total, preconditioned_residual = { solution = 0, shift = 0, product = 0 }, precondition(right_side)
  local directions, duals = {}, {} -- the dot product with a dual is the coefficient of its direction
  for iteration = 1, iteration_count do
    local direction = make_direction(preconditioned_residual)
    local min_norm = MIN_REMAINING_FRACTION * direction.product:norm()
    for index, earlier in ipairs(directions) do
      direction = add_multiple(direction, -compute_dot(duals[index], direction.product), earlier)
    end
    local preconditioned = precondition(direction.product)
    local is_usable = ops.greater(direction.product:norm(), ops.maximum(min_norm, MIN_GAIN * direction.solution:norm()))
    local dual = preconditioned * divide_or_zero(is_usable, compute_dot(preconditioned, direction.product))
    local coefficient = compute_dot(dual, right_side - total.product)
    directions[iteration], duals[iteration] = direction, dual
    total = add_multiple(total, coefficient, direction)
    preconditioned_residual = preconditioned_residual - coefficient * preconditioned
  end
  return total
end

---Returns D. With two phases a cell's variance is the product of its mean's distances to them, so V is confined to the
---edges.
---@param problem bgi.DiffusionProblem
---@param denoised bgi.Tensor
---@param sigma bgi.Tensor
---@return bgi.Tensor
local function estimate_variances(problem, denoised, sigma)
  local variance, factors = 1 / (sigma ^ -2 + problem.prior.sigma_data ^ -2), PRECONDITIONER_VARIANCES
  if not (problem.low and #(problem.prior.phases or {}) == 2) then
    return factors.default * variance
  end
  local products = (denoised - problem.low) * (problem.high - denoised)
  return ops.clamp(products, factors.min_of_two_phases * variance, factors.max_of_two_phases * variance)
end

---Inside a trace, conditions the denoised point on the data.
---@param problem bgi.DiffusionProblem
---@param point bgi.Tensor
---@param sigma bgi.Tensor
---@param state bgi.LikelihoodState
---@param options bgi.ConditioningOptions
---@return bgi.ConditionedPoint
function conditioning.condition(problem, point, sigma, state, options)
  local denoiser = linearization.linearize(function(x)
    return problem:denoise(x, sigma)
  end, point)
  local anchor = options.linearization_point
  local model = problem:linearize_residuals(anchor or denoiser.value, state)
  local value = anchor and model.value + model.apply(denoiser.value - anchor) or model.value
  local variances = estimate_variances(problem, denoiser.value, sigma)
  local function precondition(residual)
    return linearization.solve(function(vector)
      return vector + model.apply(variances * model.apply_transposed(vector))
    end, residual, options.inner_iteration_count)
  end
  local function make_direction(solution)
    local shift = sigma ^ 2 * denoiser.apply_transposed(model.apply_transposed(solution))
    return { solution = solution, shift = shift, product = solution + model.apply(shift) }
  end
  local residuals = options.rng and options.rng:normal(value:shape()) - value or -value
  local total = minimize_residual(make_direction, precondition, residuals, options.iteration_count)
  local remainder = residuals - (total.product - total.solution)
  return { mean = denoiser.value + total.shift, residuals = residuals, remainder = remainder }
end

return conditioning

-- The twisting function of SMC over the reverse process: an approximation of the likelihood of a noisy point.
--
-- It is the likelihood of the denoised point, widened by the covariance S of the error that denoising leaves in the
-- standardized residuals. S is measured on reference draws of the prior, so it needs no gradient and includes the
-- forward model's nonlinearity. Any twisting function leaves SMC exact; a poor one only costs particles.

local compile = require "bgi.autodiff.compile"
local statistics = require "bgi.core.statistics"
local linearization = require "bgi.samplers.linearization"
local ops = require "bgi.tensor"
local process = require "bgi.samplers.diffusion.process"

local twist = {}

---S is multiplied by this. A twisting function that is too narrow kills particles that the data would later prefer.
local INFLATION = 4

local REFERENCE_SCHEDULE = { first = 80, last = 0.05, center = 2, width = 3 }

---@param problem bgi.DiffusionProblem
---@param count integer
---@param step_count integer
---@param rng bgi.Rng
---@return bgi.Tensor references coarse draws of the prior at which the forward models work
function twist.draw_references(problem, count, step_count, rng)
  local steps = process.make_steps(REFERENCE_SCHEDULE, step_count, problem.prior.sigma_data)
  local points = problem:restore_noise_sds(problem:draw_noise(count, steps[1].sigma, rng), 0)
  local previous = points
  for _, step in ipairs(steps) do
    local denoised = problem:denoise_rows(points, step.sigma)
    points, previous = problem:advance_rows(step, points, denoised, previous, rng), denoised
  end
  return points:take(problem:find_valid_rows(points))
end

---@param errors bgi.Tensor samples in rows
---@return bgi.Tensor variances the eigenvalues of their second moment
---@return bgi.Tensor modes its eigenvectors in rows, each times the square root of its eigenvalue
local function decompose(errors)
  local variances, vectors = statistics.compute_eigenpairs(ops.matmul(errors, errors:transpose()) / #errors)
  return ops.maximum(variances, 0), ops.matmul(vectors, errors) / math.sqrt(#errors)
end

---@param variances bgi.Tensor
---@return number nats
local function compute_information(variances)
  return ops.log1p(variances):sum():item() / 2
end

---Returns the information that the data hold about a field, in nats, if its predictions were Gaussian.
---@param problem bgi.DiffusionProblem
---@param references bgi.Tensor
---@return number
function twist.estimate_information(problem, references)
  local residuals = problem:compute_residual_rows(references)
  return compute_information((decompose(residuals - residuals:mean(1))))
end

---@param problem bgi.DiffusionProblem
---@param references bgi.Tensor
---@param sigma number
---@param rng bgi.Rng
---@return bgi.Tensor modes M, with (I + S)^-1 = I - M' M
---@return number information in nats, that the data hold beyond the noisy point
function twist.estimate_modes(problem, references, sigma, rng)
  local noisy = problem:restore_noise_sds(references + sigma * rng:normal(references:shape()), references)
  local denoised = problem:denoise_rows(noisy, sigma)
  local indices = problem:find_valid_rows(denoised)
  local errors = problem:compute_residual_rows(denoised:take(indices))
    - problem:compute_residual_rows(references:take(indices))
  local variances, modes = decompose(errors)
  return modes / ops.sqrt(variances + 1 / INFLATION):reshape { -1, 1 }, compute_information(variances)
end

---Returns the log of the twisting function, as a function of a denoised point and of `{ modes, state }`.
---@param problem bgi.DiffusionProblem
---@return bgi.Compiled
function twist.compile(problem)
  return compile.compile(function(denoised, arguments)
    local evaluation = problem:evaluate(denoised, arguments.state)
    local coefficients = ops.matmul(arguments.modes, linearization.flatten(evaluation.residuals))
    return evaluation.log_likelihood + (coefficients ^ 2):sum() / 2
  end)
end

return twist

-- An estimate of the ensemble smoother's bias. Each member is a minimum, so the ensemble ignores the posterior's volume
-- around it: a member lacks the weight exp(-t), with t = log det(I + J'J) / 2 for its own Jacobian J. That is constant
-- for a linear model, but not where one unknown multiplies others. The SD of t over the members is then the bias, in
-- posterior SDs, of the combination of unknowns that it affects most.
--
-- To first order t = tr((I + M'M)^-1 M'J) plus a constant, where M is the ensemble's Jacobian. One finite difference in
-- a random direction estimates that trace (Hutchinson, 1990), and the product of two such estimates its square.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local ensemble_bias = {}

local MIN_PAIR_COUNT = 3 -- a pair takes four runs: two members, each in two directions
local MIN_EIGENVALUE = 1e-12

---Returns steps v and weights w for which the expectation of w'Jv is the trace. Both vanish in directions that the data
---do not determine, and a step is within the posterior's width.
---@param slopes bgi.Tensor M transposed
---@param count integer
---@param rng bgi.Rng
---@return bgi.Tensor steps
---@return bgi.Tensor weights
local function draw_probes(slopes, count, rng)
  local eigenvalues, eigenvectors = statistics.compute_eigenpairs(ops.matmul(slopes, slopes:transpose()))
  local signs, precisions = ops.sign(rng:normal { count, #slopes }), 1 + ops.maximum(eigenvalues, MIN_EIGENVALUE)
  local scales = (precisions - 1) ^ 0.25 / precisions ^ 0.75
  return ops.matmul(signs * scales, eigenvectors),
    ops.matmul(signs / (scales * precisions), ops.matmul(eigenvectors, slopes))
end

---@class (private) bgi.ProbedEnsemble
---@field positions bgi.Tensor
---@field residuals bgi.Tensor
---@field slopes bgi.Tensor M transposed
---@field covariates? bgi.Tensor one row for each member

---@param ensemble bgi.ProbedEnsemble
---@param pair_count integer
---@param compute_residuals fun(positions: bgi.Tensor): bgi.Tensor
---@param rng bgi.Rng
---@return number[][] differences for each pair whose runs succeeded: two estimates of its difference in t
---@return bgi.Tensor[] covariate_differences
local function probe_pairs(ensemble, pair_count, compute_residuals, rng)
  local steps, weights = draw_probes(ensemble.slopes, 2 * pair_count, rng)
  local member_indices, probe_indices = {}, {}
  for row = 0, 4 * pair_count - 1 do
    member_indices[row + 1], probe_indices[row + 1] = (row // 4 * 2 + row % 2) % #ensemble.positions + 1, row // 2 + 1
  end
  local changes = compute_residuals(ensemble.positions:take(member_indices) + steps:take(probe_indices))
    - ensemble.residuals:take(member_indices)
  local traces = (changes * weights:take(probe_indices)):sum(2):reshape { pair_count, 4 }
  local differences, covariate_differences, covariates = {}, {}, ensemble.covariates
  for pair, t in ipairs(traces:totable()) do
    if arrays.is_all_finite(traces[pair]) then
      differences[#differences + 1] = { t[1] - t[2], t[3] - t[4] }
      covariate_differences[#differences] = covariates
        and covariates[member_indices[4 * pair - 1]] - covariates[member_indices[4 * pair]]
    end
  end
  return differences, covariate_differences
end

---@param ensemble bgi.ProbedEnsemble
---@param run_count integer
---@param compute_residuals fun(positions: bgi.Tensor): bgi.Tensor runs the model; a row that fails is NaN
---@param rng bgi.Rng
---@return number? bias in posterior SDs, without the part that `gradient` explains; nil if there are too few runs
---@return bgi.Tensor? gradient of t in the covariates, if they are few enough for a regression
function ensemble_bias.estimate(ensemble, run_count, compute_residuals, rng)
  if run_count // 4 < MIN_PAIR_COUNT then
    return nil
  end
  local difference_list, covariate_list = probe_pairs(ensemble, run_count // 4, compute_residuals, rng)
  if #difference_list < MIN_PAIR_COUNT then
    return nil
  end
  local differences, fitted_count, gradient = ops.tensor(difference_list), 0, nil
  if covariate_list[1] and 2 * #covariate_list[1] <= #differences then
    local design = ops.stack(covariate_list)
    local gram = ops.matmul(design:transpose(), design) + MIN_EIGENVALUE * ops.eye(#covariate_list[1])
    local coefficients = ops.solve(gram, ops.matmul(design:transpose(), differences))
    differences, fitted_count, gradient = differences - ops.matmul(design, coefficients), #gram, coefficients:mean(2)
  end
  -- The second term is the sampling error of the gradient.
  local sum = math.abs((differences:slice({}, 1) * differences:slice({}, 2)):sum():item())
    + fitted_count * (differences:mean(2) ^ 2):mean():item()
  return math.sqrt(sum / 2 / (#differences - fitted_count)), gradient
end

return ensemble_bias

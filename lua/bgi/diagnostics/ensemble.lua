-- Checks of the ensemble smoother: whether it has converged, fits the data, has enough members, and is unbiased.

local ops = require "bgi.tensor"
local p_values = require "bgi.diagnostics.p_values"
local thresholds = require "bgi.diagnostics.thresholds"

local ensemble = {}

---Counts the members whose residual is both significant and large. The checks of the residuals average a p-value over
---the draws, and so pass an ensemble of which only some members fit.
---@param likelihood bgi.LikelihoodModel
---@param residuals bgi.Tensor one row for each member
---@return integer
local function count_misfits(likelihood, residuals)
  local observed_count, misfit_count = 0, 0
  for _, noise_state in ipairs(likelihood.state.noise) do
    observed_count = observed_count + noise_state.count:item()
  end
  for _, ratio in ipairs(((residuals ^ 2):sum(2) / math.max(observed_count, 1)):totable()) do
    local is_misfit = ratio > thresholds.max_member_misfit ^ 2
      and p_values.compute_chi_square_tail(ops.tensor { ratio }, observed_count) < thresholds.misfit_p
    misfit_count = misfit_count + (is_misfit and 1 or 0)
  end
  return misfit_count
end

---@type bgi.Check
function ensemble.check(problem, result, report)
  local summary, diagnostics = result.convergence and result.convergence.ensemble, report.diagnostics
  if not summary then
    return
  end
  local member_count, misfit_count = #summary.residuals, count_misfits(problem.likelihood, summary.residuals)
  report.warnings:add(
    diagnostics.mean_shift > thresholds.max_ensemble_shift,
    "the ensemble has not converged: its next step would move the mean by %.2g SDs; raise `budget`",
    diagnostics.mean_shift
  )
  report.warnings:add(
    misfit_count > thresholds.max_misfit_member_fraction * member_count,
    "%d of %d members do not fit the data: the model is too nonlinear for an ensemble smoother, or the prior cannot "
    .. "reproduce this field; raise `budget`, or use the default method",
    misfit_count, member_count
  )
  local max_directions = summary.has_sampled_covariance and thresholds.max_informed_fraction * member_count or math.huge
  report.warnings:add(
    diagnostics.informed_directions > max_directions,
    "the data determine %.0f directions, too many for %d members, so the SD is too small; raise `budget`",
    diagnostics.informed_directions, member_count
  )
  report.warnings:add(
    not diagnostics.volume_bias,
    "too few runs remained to measure the ensemble's bias; raise `budget`, or lower `particles`"
  )
  report.warnings:add(
    (diagnostics.volume_bias or 0) > thresholds.max_ensemble_bias,
    "the ensemble is biased by about %.2g SDs: the model's sensitivity differs between members, as when an unknown "
    .. "multiplies the model; declare such a factor under `unknowns`, or use the default method",
    diagnostics.volume_bias
  )
end

return ensemble

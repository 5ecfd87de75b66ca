-- Checks of the sampler: they turn whichever diagnostics it reports into warnings.

local thresholds = require "bgi.diagnostics.thresholds"

local convergence = {}

---What the warnings need beyond the diagnostics that a fit reports.
---@class (private) bgi.ConvergenceSummary
---@field advice? string for a large Monte Carlo error
---@field has_independent_draws? boolean
---@field dimension? integer of the Markov chains
---@field failure_count? integer after any warm-up
---@field evaluation_count? integer after any warm-up
---@field failure_reason? string
---@field competing_mode_count? number
---@field start_count? integer
---@field ensemble? { residuals: bgi.Tensor, has_sampled_covariance: boolean } standardized, one row for each member

---@param warnings bgi.Warnings
---@param diagnostics table<string, number>
---@param dimension integer
local function check_chains(warnings, diagnostics, dimension)
  warnings:add(
    diagnostics.rhat > (dimension > thresholds.many_coordinates and thresholds.max_rhat_of_many or thresholds.max_rhat),
    "the chains disagree (R-hat %.3f): one is stuck, or they are in different modes; "
    .. "raise `warmup` and `draws`, or for a posterior use the default method, which weighs modes",
    diagnostics.rhat
  )
  warnings:add(
    diagnostics.acceptance < thresholds.min_acceptance,
    "the chains hardly move (acceptance %.3f); raise `warmup`, or lower `step`",
    diagnostics.acceptance
  )
  local min_ess = math.min(diagnostics.ess_bulk, diagnostics.ess_tail)
  warnings:add(min_ess < thresholds.min_effective_draws, "there are only %.0f effective draws; raise `draws`", min_ess)
  warnings:add(
    diagnostics.divergences > thresholds.max_divergence_fraction * diagnostics.draws,
    "%d of %d transitions diverged, so a stiff region is being missed; raise `acceptance`, or reparameterize",
    diagnostics.divergences, diagnostics.draws
  )
  warnings:add(
    diagnostics.saturated > thresholds.max_saturated_fraction * diagnostics.draws,
    "%d of %d trajectories reached the maximum tree depth; raise `depth`, or reparameterize",
    diagnostics.saturated, diagnostics.draws
  )
end

---@param warnings bgi.Warnings
---@param diagnostics table<string, number>
---@param summary bgi.ConvergenceSummary
function convergence.add_warnings(warnings, diagnostics, summary)
  if summary.dimension then
    check_chains(warnings, diagnostics, summary.dimension)
  end
  if diagnostics.mean_error then
    local max_mean_error, max_sd_error = thresholds.max_mean_error, thresholds.max_sd_error
    if summary.has_independent_draws then
      max_mean_error, max_sd_error = thresholds.max_independent_error, thresholds.max_independent_error
    end
    warnings:add(
      not (diagnostics.mean_error <= max_mean_error and diagnostics.sd_error <= max_sd_error),
      "independent runs disagree: the Monte Carlo error is %.0f%% of the SD map in the mean and %.0f%% in the SD; %s",
      100 * diagnostics.mean_error, 100 * diagnostics.sd_error, summary.advice or "ask for more draws"
    )
  end
  if summary.failure_count then
    warnings:add(
      summary.failure_count > thresholds.max_failure_fraction * summary.evaluation_count,
      "%d of %d evaluations failed and were rejected, because %s; "
      .. "if those points are possible, repair the model, and if not, reparameterize it to leave them out",
      summary.failure_count, summary.evaluation_count, summary.failure_reason
    )
  end
  local importance_fraction = diagnostics.importance_share or 1
  warnings:add(
    importance_fraction < thresholds.min_importance_fraction,
    "the posterior is not Gaussian (importance weights keep %.1f%%); use the default method",
    100 * importance_fraction
  )
  warnings:add(
    (summary.competing_mode_count or 0) > 0,
    "%.0f of %d starts reached other modes of similar weight; use bgi.posterior's default method, from the prior",
    summary.competing_mode_count, summary.start_count
  )
end

---@type bgi.Check
function convergence.check(_, result, report)
  convergence.add_warnings(report.warnings, report.diagnostics, result.convergence or {})
end

return convergence

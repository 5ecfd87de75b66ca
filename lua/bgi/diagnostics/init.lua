-- The checks behind a posterior's verdict. Each adds diagnostics and warnings, computed from the draws that the user
-- receives. A new check is one file and one entry of CHECKS.

local Warnings = require "bgi.diagnostics.warnings"
local tree = require "bgi.util.tree"

local diagnostics = {}

---@class (private) bgi.CheckReport
---@field diagnostics table<string, number>
---@field warnings bgi.Warnings
---@field measurements bgi.Measurement[]

---@alias bgi.Check fun(problem: bgi.Problem, result: bgi.SamplerResult, report: bgi.CheckReport)

---Convergence is first, because a sampler that has not converged is a possible cause of a misfit.
local CHECKS = {
  require "bgi.diagnostics.convergence".check,
  require "bgi.diagnostics.ensemble".check,
  require "bgi.diagnostics.residuals".check,
  require "bgi.diagnostics.prior_conflict".check,
  require "bgi.diagnostics.model_error".check,
}

---@param problem bgi.Problem
---@param result bgi.SamplerResult
---@return bgi.CheckReport
function diagnostics.run_checks(problem, result)
  local warnings = tree.merge(Warnings.new(), result.warnings or {})
  local report = { diagnostics = tree.merge({}, result.diagnostics), warnings = warnings, measurements = {} }
  for _, run_check in ipairs(CHECKS) do
    run_check(problem, result, report)
  end
  return report
end

return diagnostics

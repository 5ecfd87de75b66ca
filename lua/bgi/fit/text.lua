-- The printed form of a fit.

local check = require "bgi.util.check"
local format_estimate = require "bgi.fit.format_estimate"
local list_scalar_unknowns = require "bgi.fit.scalar_unknowns"
local summarize_draws = require "bgi.fit.summary"
local tree = require "bgi.util.tree"

local MAX_LISTED_COORDINATES = 12

---Each row is a label and then one format for each diagnostic, followed by the diagnostic's name in braces.
local DATA_FIT_ROW = {
  "data fit",
  "residual %.3g x the noise{residual_ratio}",
  "p = %.2g{noise_p}",
  "smooth modes p = %.2g{smooth_p}",
}
local ROWS = {
  DATA_FIT_ROW,
  {
    "generator",
    "held-out spread ratio %.3g{held_out_spread_ratio}",
    "error in %d modes{generator_error_modes}",
    "amplitude %.3g{generator_error_amplitude}",
  },
  { "prior", "latent size p = %.2g{prior_p}" },
  { "Monte Carlo", "error in the mean %.3f{mean_error}", "in the SD %.3f (relative to the SD map){sd_error}" },
  { "chains", "R-hat %.3f{rhat}", "bulk ESS %.0f{ess_bulk}", "tail ESS %.0f{ess_tail}", "%.0f diverged{divergences}" },
  { "evidence", "log p(data) = %.2f{log_evidence}", "error %.2f{log_evidence_error}" },
  { "work", "%.0f evaluations{evaluations}", "%.0f failed{failures}", "temperatures %.0f{temperatures}" },
  { "program runs", "%d failed{failed_runs}", "%d timed out{timed_out_runs}", "%d reused{reused_runs}" },
}
local UNPRINTED_DIAGNOSTICS = "draws noise_ratio particles rounds acceptance step saturated warmup_evaluations"

---@param lines string[]
---@param label string
---@param text string an empty one adds no line
local function add_line(lines, label, text)
  lines[#lines + 1] = text ~= "" and ("  %-13s %s"):format(label, text) or nil
end

---Formats the diagnostics of a row, and removes them from `remaining`.
---@param row string[]
---@param remaining table<string, any>
---@param suffix string of the diagnostics' names
---@return string
local function format_row(row, remaining, suffix)
  local parts = {}
  for index = 2, #row do
    local format, name = row[index]:match "(.*){(.*)}"
    if type(remaining[name .. suffix]) == "number" then
      parts[#parts + 1], remaining[name .. suffix] = format:format(remaining[name .. suffix]), nil
    end
  end
  return table.concat(parts, ", ")
end

---@param lines string[]
---@param fit bgi.Fit
local function add_diagnostics(lines, fit)
  local remaining = tree.merge({}, fit.diagnostics)
  for _, measurement in ipairs(fit.measurements) do
    if measurement.name then
      add_line(lines, "fit of " .. measurement.name, format_row(DATA_FIT_ROW, remaining, "_" .. measurement.name))
      remaining["noise_ratio_" .. measurement.name] = nil
    end
  end
  for _, row in ipairs(ROWS) do
    add_line(lines, row[1], format_row(row, remaining, ""))
  end
  for name in UNPRINTED_DIAGNOSTICS:gmatch "%S+" do
    remaining[name] = nil
  end
  for _, name in ipairs(check.get_sorted_keys(remaining)) do
    local value = remaining[name]
    add_line(lines, (name:gsub("_", " ")), type(value) == "number" and ("%.4g"):format(value) or tostring(value))
  end
end

---@param fit bgi.Fit
---@return string
local function format_fit(fit)
  local means, sds = fit:mean(), fit:sd()
  local lines = { ("posterior of %s by %s, %d draws"):format(check.format_shape(means:shape()), fit.method, fit.count) }
  add_line(lines, "approximation", fit.approximation or "")
  add_diagnostics(lines, fit)
  for _, scalar in ipairs(list_scalar_unknowns(fit, MAX_LISTED_COORDINATES)) do
    add_line(lines, scalar.name, tostring(summarize_draws(scalar.draws)))
    add_line(lines, "", scalar.omitted_count and ("and %d more in fit.unknowns"):format(scalar.omitted_count) or "")
  end
  if fit.coordinates and not fit.latents and #means <= MAX_LISTED_COORDINATES then
    for index, mean in ipairs(means:totable()) do
      local mcse = fit.coordinates.mcse_mean:get(index)
      local sd = sds:get(index)
      local text = ("%s +- %.3g (Monte Carlo error %.1g)"):format(format_estimate(mean, sd), sd, mcse)
      add_line(lines, ("x[%d]"):format(index), text)
    end
  end
  add_line(lines, "verdict", fit.trusted and "trusted" or "NOT TRUSTED")
  for _, warning in ipairs(fit.warnings) do
    add_line(lines, "warning", warning)
  end
  return table.concat(lines, "\n")
end

return format_fit

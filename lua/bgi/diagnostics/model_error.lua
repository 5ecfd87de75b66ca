-- Checks that the model errors that a posterior carries are within the range in which their treatment holds.

local observations = require "bgi.likelihood.observations"
local ops = require "bgi.tensor"
local p_values = require "bgi.diagnostics.p_values"
local thresholds = require "bgi.diagnostics.thresholds"

local model_error = {}

---@type bgi.Check
function model_error.check(problem, result, report)
  for _, observation in ipairs(problem.likelihood.observations) do
    local fraction = report.diagnostics[observations.format_key(observation, "noise_signal_fraction")] or 0
    report.warnings:add(
      fraction > thresholds.max_noise_signal_fraction,
      "the fitted noise of the %s absorbs a structured residual of %.0f%% of the signal, which may be an error of the "
      .. "prior or of the forward model; look at residual.png, or state the noise with bgi.noise.correlated",
      observations.format_label(observation, "data"), 100 * fraction
    )
  end
  local drift, amplitude = report.diagnostics.correction_drift, report.diagnostics.generator_error_amplitude
  report.warnings:add(
    (drift or 0) > thresholds.max_correction_drift,
    "the forward model's error changes so much across the posterior that the accurate model would move a draw by "
    .. "%.2g SDs; use a forward model that is closer to the accurate one",
    drift
  )
  if amplitude then
    local amplitude_normals = ops.maximum(result.latents:slice({}, -1), 0)
    report.warnings:add(
      p_values.compute_two_sided(amplitude_normals):mean():item() / 2 < thresholds.prior_p,
      "the generator misses these data by %.2g times as much as it misses a typical held-out field: the prior does "
      .. "not cover this field, or the forward model or the noise is not as stated",
      amplitude
    )
  end
end

return model_error

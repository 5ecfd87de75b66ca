-- Checks for conflict between the data and a prior. If the model is right, the latent vector of a posterior draw is
-- standard normal, and so is the coordinate behind each unknown parameter.

local arrays = require "bgi.tensor.arrays"
local p_values = require "bgi.diagnostics.p_values"
local thresholds = require "bgi.diagnostics.thresholds"

local prior_conflict = {}

local MAX_DRAWS = 200

---@param latents bgi.Tensor the prior's coordinates, one draw per row
---@param report bgi.CheckReport
local function check_field(latents, report)
  local ratios = (latents * latents):mean(2)
  report.diagnostics.prior_p = p_values.compute_chi_square_tail(ratios, latents:shape()[2])
  report.warnings:add(
    report.diagnostics.prior_p < thresholds.prior_p,
    "the data pull the field far into the tail of the prior (latent RMS %.2f, against 1): the prior cannot make this "
    .. "field without extrapolating; check the data's units, or use a prior that covers such fields",
    math.sqrt(ratios:mean():item())
  )
end

---Tests each parameter by itself, since the conflict of one is lost among many latent coordinates.
---@param unknowns { name: string, prior: bgi.Unknown }[]
---@param normals bgi.Tensor one draw per row
---@param warnings bgi.Warnings
local function check_unknowns(unknowns, normals, warnings)
  for index, unknown in ipairs(unknowns) do
    local column = normals:slice({}, index)
    warnings:add(
      p_values.compute_two_sided(column):mean():item() < thresholds.prior_p,
      "the data pull %s %s to %.3g, at the edge of its prior; move or widen that bgi.unknown, or check the units",
      unknown.name, column:mean():item() > 0 and "up" or "down", unknown.prior.value(column):mean():item()
    )
  end
end

---@type bgi.Check
function prior_conflict.check(problem, result, report)
  local indices = arrays.subsample_indices(result.count, MAX_DRAWS)
  if result.latents and not problem.prior.log_weight then
    check_field(result.latents:take(indices):slice({}, { 1, problem.prior.latent }), report)
  end
  if result.normals then
    check_unknowns(problem.likelihood.unknowns, result.normals:take(indices), report.warnings)
  end
end

return prior_conflict

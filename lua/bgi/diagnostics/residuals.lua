-- Posterior predictive checks of the draws that the user receives, against the stated noise. If the model is right, a
-- draw's standardized residual is white standard normal noise. Each test is a chi-square on a part of it, and its
-- p-value is the mean over the draws.
--
-- Misstated noise leaves a white residual. A field that the prior cannot reproduce leaves a residual that is about as
-- smooth as the predictions, which shows in the lowest cosine modes or in the correlation between neighbors. So the
-- noise is blamed only where that correlation would have been detected and is absent.

local Grid = require "bgi.domain.grid"
local Likelihood = require "bgi.likelihood.model"
local Warnings = require "bgi.diagnostics.warnings"
local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local observations = require "bgi.likelihood.observations"
local ops = require "bgi.tensor"
local p_values = require "bgi.diagnostics.p_values"
local statistics = require "bgi.core.statistics"
local thresholds = require "bgi.diagnostics.thresholds"
local tree = require "bgi.util.tree"

local residuals = {}

local SETTINGS = {
  max_draws = 200,
  max_residual_elements = 1 << 22,
  smooth_mode_counts = { 16, 64 },
  min_data_per_mode = 3,
  max_basis_elements = 1 << 24,
  basis_rank_tolerance = 1e-10,
}

---@class bgi.Measurement
---@field name? string|integer
---@field data bgi.Tensor
---@field prediction? bgi.Tensor its posterior mean
---@field scores? bgi.Tensor the posterior mean of the standardized residual

---Returns orthonormal bases of the lowest cosine modes on the observed data, as rows; the smallest basis is first.
---@param observation bgi.Observation
---@param noise_state table
---@return bgi.Tensor[]
local function make_smooth_bases(observation, noise_state)
  local bases, grid = {}, Grid.new(observation.shape)
  local project = compile.compile(function(mode)
    return observation.noise:restrict(mode, noise_state)
  end)
  for _, mode_count in ipairs(SETTINGS.smooth_mode_counts) do
    local has_enough_data = noise_state.count:item() >= SETTINGS.min_data_per_mode * mode_count
    if has_enough_data and mode_count * arrays.count_elements(grid.shape) <= SETTINGS.max_basis_elements then
      local modes = arrays.flatten_examples(project(compile.each(grid:make_smooth_modes(mode_count))))
      local eigenvalues, eigenvectors = statistics.compute_eigenpairs(ops.matmul(modes, modes:transpose()))
      local rank = ops.greater(eigenvalues, SETTINGS.basis_rank_tolerance * eigenvalues:max()):sum():item()
      local range = { #eigenvalues - math.tointeger(rank) + 1, #eigenvalues }
      local rotation = eigenvectors:slice(range) / ops.sqrt(eigenvalues:slice(range)):reshape { -1, 1 }
      bases[#bases + 1] = ops.matmul(rotation, modes)
    end
  end
  return bases
end

---@param observation bgi.Observation
---@param noise_state table
---@param rows bgi.Tensor the standardized residual of each draw
---@param prediction bgi.Tensor
---@return table<string, number> statistics
---@return number total_p of the whole residual
local function compute_chi_squares(observation, noise_state, rows, prediction)
  local bases, count = make_smooth_bases(observation, noise_state), noise_state.count:item()
  local square_mean, square_variance = observation.noise:compute_square_moments(prediction, noise_state)
  local efficiency = 2 * square_mean ^ 2 / square_variance -- 1 for Gaussian noise
  local totals, smooth_energies = (rows * rows):sum(2), {}
  for index, basis in ipairs(bases) do
    smooth_energies[index] = (ops.matmul(rows, basis:transpose()) ^ 2):sum(2)
  end
  local rough_count = count - (bases[1] and #bases[#bases] or 0)
  local rough_ratios = (totals - (smooth_energies[#bases] or 0)) / (rough_count * square_mean)
  local result = {
    residual_ratio = math.sqrt(totals:mean():item() / (count * square_mean)),
    noise_ratio = math.sqrt(math.max(rough_ratios:mean():item(), 0)),
    noise_p = p_values.compute_chi_square_tail(rough_ratios, rough_count * efficiency),
  }
  for index, basis in ipairs(bases) do
    -- Relative to the actual noise, so that a misstated SD is not also reported as structure.
    local p_value = p_values.compute_chi_square_tail(smooth_energies[index] / #basis / ops.maximum(rough_ratios, 1),
      #basis)
    result.smooth_p = math.min(result.smooth_p or 1, p_value)
  end
  -- A mean of p-values stays large while any of the draws fit, so the worst of them are tested too.
  local ratios, degrees_of_freedom = totals / (count * square_mean), count * efficiency
  local quantile = statistics.quantiles(ratios:reshape { -1, 1 }, ops.tensor { thresholds.misfit_quantile })
  local quantile_p = thresholds.quantile_p_factor * p_values.compute_chi_square_tail(quantile, degrees_of_freedom)
  return result, math.min(p_values.compute_chi_square_tail(ratios, degrees_of_freedom), quantile_p)
end

---@param grid bgi.Grid
---@param axis integer
---@param values bgi.Tensor a field or a batch, with mean 0
---@return number
local function compute_neighbor_correlation(grid, axis, values)
  local first, second = grid:get_neighbor_pairs(values, axis)
  return (first * second):sum():item() / math.max((first:norm() * second:norm()):item(), 1e-300)
end

---Decides whether an excess misfit is white.
---@param observation bgi.Observation
---@param mask bgi.Tensor
---@param batch bgi.Tensor the standardized residual of each draw
---@param prediction bgi.Tensor
---@param misfit number
---@return "structured"|"white"|"undetermined"
local function classify_misfit(observation, mask, batch, prediction, misfit)
  local grid, excess_fraction, classification = Grid.new(observation.shape), 1 - 1 / misfit ^ 2, "undetermined"
  ---@param values bgi.Tensor
  ---@return bgi.Tensor
  local function center(values)
    return mask * (values - (mask * values):mean() / mask:mean())
  end
  -- Errors along edges alternate in sign, but their magnitudes cluster. Counting noise has uneven magnitudes anyway.
  local tested = { batch, observation.noise.gaussian and center(ops.abs(batch)) or nil }
  for _, axis in ipairs(grid.spatial_axes) do
    local first, second = grid:get_neighbor_pairs(mask, axis)
    local min_detectable = thresholds.min_correlation_z / math.sqrt((first * second):sum():item())
    for _, values in ipairs(tested) do
      local limit = math.max(min_detectable, thresholds.min_correlated_fraction * excess_fraction)
      if compute_neighbor_correlation(grid, axis, values) > limit then
        return "structured"
      end
    end
    local is_ordered = compute_neighbor_correlation(grid, axis, center(prediction)) >
      thresholds.min_prediction_correlation
    if is_ordered and thresholds.min_prediction_correlation * excess_fraction > min_detectable then
      classification = "white"
    end
  end
  return classification
end

---A few outliers hardly change a chi-square of many terms. Their part of the log likelihood shifts the posterior by its
---SD over the draws, in posterior SDs, which identifies those that matter.
---@param warnings bgi.Warnings
---@param rows bgi.Tensor the standardized residual of each draw
---@param observed_count number
---@param label string
local function check_outliers(warnings, rows, observed_count, label)
  local means = rows:mean(1)
  local robust_sd = math.max(ops.abs(means):sum():item() / observed_count * math.sqrt(math.pi / 2), 1)
  local is_outlier = ops.less(p_values.compute_two_sided(means / robust_sd) * observed_count, thresholds.outlier_p)
  local shift = ops.matmul(rows, is_outlier * means):sd():item()
  warnings:add(
    shift > thresholds.max_outlier_shift,
    "outliers in the %s (%.0f of them, up to %.3g times the noise) move the posterior by about %.2g SDs; "
    .. "find them in residual.png and make them NaN, or use bgi.noise.student",
    label, is_outlier:sum():item(), ops.abs(means):max():item(), shift
  )
end

---@param warnings bgi.Warnings
---@param observation bgi.Observation
---@param classification? "structured"|"white"|"undetermined" nil if there is no misfit
---@param result table<string, number>
---@param approximation? string
local function add_misfit_warnings(warnings, observation, classification, result, approximation)
  local label, advice = observations.format_label(observation, "data"), observation.noise.advice
  local causes = (approximation and approximation .. " is inaccurate here, " or "")
    .. "the prior cannot reproduce this field, or the forward model is inexact"
  warnings:add(
    classification == "structured",
    "the draws miss the %s by %.3g noise SDs, and the residual has smooth structure that noise as stated cannot have: "
    .. "%s; look at residual.png, and try a wider prior or, if the noise is correlated, bgi.noise.correlated",
    label, result.residual_ratio, causes
  )
  warnings:add(
    classification == "undetermined",
    "the draws miss the %s by %.3g noise SDs: %s; these data cannot distinguish that from understated noise, so "
    .. "try a wider prior, and test the setup on simulated data with bgi.calibrate",
    label, result.residual_ratio, causes
  )
  warnings:add(
    classification == "white",
    "the noise in the %s is about %.3g times what was stated, since the residual has no structure; %s",
    label, result.noise_ratio, advice
  )
  warnings:add(
    1 - result.noise_p < thresholds.misfit_p and result.noise_ratio < thresholds.min_misfit
    and result.residual_ratio < 1,
    "the noise in the %s is only %.2g times what was stated, so the SD map is too wide; %s",
    label, result.noise_ratio, advice
  )
end

---@param observation bgi.Observation
---@param noise_state table
---@param batch bgi.Tensor the standardized residual of each draw
---@param prediction bgi.Tensor the posterior mean
---@param report bgi.CheckReport
---@param approximation? string
local function check_observation(observation, noise_state, batch, prediction, report, approximation)
  local rows, mask = arrays.flatten_examples(batch), noise_state.observed
  prediction = ops.where(mask, prediction, 0)
  local result, total_p = compute_chi_squares(observation, noise_state, rows, prediction)
  local classification = nil
  if (result.smooth_p or 1) < thresholds.smooth_p then
    classification = "structured"
  else -- a structured misfit leaves large residuals too, which are not outliers
    check_outliers(report.warnings, rows, noise_state.count:item(), observations.format_label(observation, "data"))
    if not (total_p >= thresholds.misfit_p or result.residual_ratio <= thresholds.max_misfit) then -- true for NaN
      classification = classify_misfit(observation, mask, batch, prediction, result.residual_ratio)
    end
  end
  add_misfit_warnings(report.warnings, observation, classification, result, approximation)
  for name, value in pairs(result) do
    report.diagnostics[observations.format_key(observation, name)] = value
  end
end

---@param likelihood bgi.LikelihoodModel
---@param result table as in `check_draws`
---@param indices integer[] of the draws; those on which a black box fails are omitted
---@return bgi.LikelihoodEvaluation
local function evaluate_draws(likelihood, result, indices)
  if result.evaluation then
    return tree.map(result.evaluation, function(batch) return batch:take(indices) end)
  end
  local draws = { fields = result.get_fields(indices) }
  draws.parameters = tree.map(result.parameters, function(values) return values:take(indices) end)
  if next(likelihood.black_boxes) then
    local valid_indices = likelihood:find_valid_fields(draws.fields, draws.parameters)
    draws = tree.map(draws, function(batch) return batch:take(valid_indices) end)
  end
  return likelihood:evaluate_batch(draws.fields, draws.parameters)
end

---@param likelihood bgi.LikelihoodModel
---@param result { count: integer, get_fields: (fun(indices: integer[]): bgi.Tensor), parameters: bgi.Parameters }
---@param report bgi.CheckReport
---@param approximation? string what approximates the posterior, if anything does
local function check_draws(likelihood, result, report, approximation)
  local element_count = 0
  for _, data in ipairs(likelihood.data) do
    element_count = element_count + data:count()
  end
  element_count = math.max(element_count, arrays.count_elements(likelihood.field_shape))
  local draw_count = arrays.limit_count(SETTINGS.max_draws, element_count, SETTINGS.max_residual_elements)
  local indices = arrays.subsample_indices(result.count, draw_count)
  local evaluation = evaluate_draws(likelihood, result, indices)
  for index, observation in ipairs(likelihood.observations) do
    local data, noise_state = likelihood.data[index], likelihood.state.noise[index]
    local measurement = { name = observation.name, data = data }
    if noise_state.count:item() > 0 then
      local batch, prediction = evaluation.residuals[index], evaluation.predictions[index]:mean(1)
      check_observation(observation, noise_state, batch, prediction, report, approximation)
      measurement.prediction = observation.noise:compute_data_mean(prediction)
      measurement.scores = ops.where(noise_state.observed, batch:mean(1), data)
    end
    report.measurements[index] = measurement
  end
end

---@type bgi.Check
function residuals.check(problem, result, report)
  local approximation = result.approximation or #report.warnings > 0 and "the sampler" or nil
  check_draws(problem.likelihood, result, report, approximation)
end

---Runs the same checks for a method that has no likelihood, from the noiseless predictions of its draws.
---@param noise bgi.Noise with a known SD
---@param data bgi.Tensor
---@param predictions bgi.Tensor one for each draw
---@param approximation string such as "the conditional network"
---@return bgi.CheckReport
function residuals.check_predictions(noise, data, predictions, approximation)
  local options = { forward = ops.tensor, noise = noise, data = data, unknowns = {} }
  local likelihood = Likelihood.new(observations.parse("sample", options), data:shape()):set_data()
  local report = { diagnostics = {}, warnings = Warnings.new(), measurements = {} }
  local result = { count = #predictions, parameters = {} }
  function result.get_fields(indices)
    return predictions:take(indices)
  end
  check_draws(likelihood, result, report, approximation)
  return report
end

return residuals

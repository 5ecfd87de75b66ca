-- The parts of a likelihood that are estimated at the MAP, and then held fixed while the posterior is sampled.
--
-- A cheap forward model f stands in for an accurate one F as f(x) + c, with the correction c = F(x*) - f(x*) at the MAP
-- x*. The error F - f depends on the field, so over the whole prior it is large and far from Gaussian; but it changes
-- little across a posterior that is narrow enough for it to matter. Fitted noise takes its covariance from the residual
-- at x*. Both move the MAP, so they alternate with L-BFGS until a fixed point.
--
-- Where F has an error of its own, c is multiplied by an unknown factor near 1. That is held at 1 until the first fixed
-- point: while c belongs to another field, the factor would shrink it and stall the iteration. Freeing the factor moves
-- the MAP, so the iteration then runs again.

local LatentModel = require "bgi.samplers.latent.model"
local arrays = require "bgi.tensor.arrays"
local density = require "bgi.autodiff.density"
local fitted_noise = require "bgi.likelihood.fitted_noise"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"

local fixed_point = {}

local SETTINGS = {
  start_count = 8,
  max_evaluations = 200,
  max_iterations = 12,
  converged_increase = 0.05, -- of the log density, during one run of L-BFGS
  converged_change = 0.5, -- of the log density, between two iterations
  signal_draws = 32, -- prior draws that measure the signal
  drift_batch_size = 8,
  max_drift_draws = 64,
}

---@param model bgi.LatentModel
---@param latent bgi.Tensor
---@return bgi.Tensor[] errors F - f of each observation
local function compute_forward_errors(model, latent)
  local errors, approximate = model.likelihood:predict_accurately(model:get_field(latent), model:get_parameters(latent))
  for index, prediction in ipairs(approximate) do
    errors[index] = errors[index] - prediction
  end
  return errors
end

---@param model bgi.LatentModel
---@param latents bgi.Tensor one per row
---@return bgi.LikelihoodEvaluation
local function evaluate_latents(model, latents)
  return model.likelihood:evaluate_batch(model:get_fields(latents), model:get_parameter_batch(latents))
end

---Starts with no correction, and with white noise as large as the misfit of a prior draw, which keeps the search wide.
---@param model bgi.LatentModel
---@param rng bgi.Rng
local function initialize_state(model, rng)
  local state = model.likelihood.state
  state.corrections, state.correction_is_free = {}, ops.tensor(0)
  for index, data in ipairs(state.data) do
    state.corrections[index] = ops.zeros(data:shape())
  end
  fitted_noise.initialize(model.likelihood, evaluate_latents(model, LatentModel.draw_starts(model, 1, rng)).predictions)
end

---@param model bgi.LatentModel
---@param mode bgi.Tensor
---@param diagnostics table<string, number> receives the parameters of the fitted noise
local function update_state(model, mode, diagnostics)
  model.likelihood.state.corrections = compute_forward_errors(model, mode)
  fitted_noise.refit(model.likelihood, evaluate_latents(model, mode:reshape { 1, -1 }).predictions, diagnostics)
end

---The first update can reorder the local maxima, so iteration 1 runs L-BFGS from every start.
---@param model bgi.LatentModel
---@param starts bgi.Tensor in descending order of log density
---@param diagnostics table<string, number>
---@return bgi.Tensor mode as one row
local function iterate_to_fixed_point(model, starts, diagnostics)
  local previous = -math.huge
  for _ = 1, SETTINGS.max_iterations do
    update_state(model, starts[1], diagnostics)
    local target = model:make_density(true)
    local initial = density.evaluate(target, starts):get(1)
    local maxima, log_densities = density.find_local_maxima(target, starts, #starts, SETTINGS.max_evaluations)
    local current = log_densities:get(1)
    starts = maxima:slice { 1, 1 }
    if current - initial < SETTINGS.converged_increase and math.abs(current - previous) < SETTINGS.converged_change then
      break
    end
    previous = current
  end
  return starts
end

---Measures the signal over the prior of the field, at the MAP's parameters.
---@param model bgi.LatentModel
---@param rng bgi.Rng
---@param diagnostics table<string, number>
local function measure_absorbed_fractions(model, rng, diagnostics)
  local latents = LatentModel.draw_starts(model, SETTINGS.signal_draws, rng)
  local parameters = model:get_parameter_batch(model.initial_mode:broadcast(latents:shape()))
  local predictions = model.likelihood:evaluate_batch(model:get_fields(latents), parameters).predictions
  fitted_noise.measure_signal_fractions(model.likelihood, predictions, diagnostics)
end

---Sets the corrections and the fitted noise in the likelihood's state, and the model's `initial_mode`.
---@param model bgi.LatentModel without the generator's error
---@param diagnostics table<string, number> receives the parameters of the fitted noise
function fixed_point.estimate(model, diagnostics)
  local rng, has_factor = random.new(0), false
  for _, observation in ipairs(model.likelihood.observations) do
    has_factor = has_factor or observation.correction_name ~= nil
  end
  initialize_state(model, rng)
  local starts = model:find_local_maxima(rng, SETTINGS.start_count, SETTINGS.max_evaluations)
  local mode = iterate_to_fixed_point(model, starts, diagnostics)
  model.likelihood.state.correction_is_free = ops.tensor(1)
  model.initial_mode = (has_factor and iterate_to_fixed_point(model, mode, diagnostics) or mode)[1]
  if model.likelihood.has_fitted_noise then
    measure_absorbed_fractions(model, rng, diagnostics)
  end
end

---Returns how far the accurate model would move a typical draw, in posterior SDs. An error e that the correction leaves
---in the standardized residual s at one draw adds e . s to the log density, and shifts the posterior by the SD of that.
---Each draw costs an accurate solve, so more are used only while chance could decide the comparison with `limit`.
---@param model bgi.LatentModel
---@param latents bgi.Tensor posterior draws
---@param limit number
---@return number
function fixed_point.measure_drift(model, latents, limit)
  latents = latents:take(arrays.subsample_indices(#latents, SETTINGS.max_drift_draws))
  local likelihood, evaluation, squared_shifts = model.likelihood, evaluate_latents(model, latents), {}
  ---@param draw_index integer
  ---@return number
  local function compute_shift(draw_index)
    local changes, parameters = ops.zeros { #latents }, model:get_parameters(latents[draw_index])
    for index, forward_error in ipairs(compute_forward_errors(model, latents[draw_index])) do
      local noise_state, sd = likelihood.state.noise[index], likelihood:get_noise_sd(index, parameters)
      local remainder = ops.where(noise_state.observed, forward_error - likelihood.state.corrections[index], 0)
      local prediction = evaluation.predictions[index][draw_index]
      local whitened = likelihood.observations[index].noise:whiten(remainder, prediction, noise_state, sd)
      changes = changes + ops.matmul(arrays.flatten_examples(evaluation.residuals[index]), whitened:reshape { -1 })
    end
    return changes:sd():item()
  end
  local batch_count, mean_square = math.ceil(#latents / SETTINGS.drift_batch_size), 0
  for batch = 1, batch_count do
    for draw_index = batch, #latents, batch_count do
      table.insert(squared_shifts, compute_shift(draw_index) ^ 2)
    end
    mean_square = ops.tensor(squared_shifts):mean():item()
    -- The square of a normal shift has a relative SD of sqrt(2).
    if math.abs(math.log(mean_square / limit ^ 2)) > 3 * math.sqrt(2 / #squared_shifts) then
      break
    end
  end
  return math.sqrt(mean_square)
end

return fixed_point

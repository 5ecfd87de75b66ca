-- Updates of the noise models that are fitted to the residual, given one prediction for each observation.

local observations = require "bgi.likelihood.observations"
local ops = require "bgi.tensor"

local fitted_noise = {}

---@param likelihood bgi.LikelihoodModel
---@param predictions bgi.Tensor[] a batch for each observation, whose mean is used
---@param visit fun(index: integer, observation: bgi.Observation, residual: bgi.Tensor)
local function visit_residuals(likelihood, predictions, visit)
  local state = likelihood.state
  for index, observation in ipairs(likelihood.observations) do
    if observation.noise.refit then
      local residual = state.data[index] - predictions[index]:mean(1)
      visit(index, observation, ops.where(state.noise[index].observed, residual, 0))
    end
  end
end

---Starts with white noise as large as the residual.
---@param likelihood bgi.LikelihoodModel
---@param predictions bgi.Tensor[]
function fitted_noise.initialize(likelihood, predictions)
  local noise_states = likelihood.state.noise
  visit_residuals(likelihood, predictions, function(index, observation, residual)
    local rms = residual:norm():item() / math.sqrt(math.max(noise_states[index].count:item(), 1))
    noise_states[index] = observation.noise:prepare(noise_states[index].observed, rms)
  end)
end

---@param likelihood bgi.LikelihoodModel
---@param predictions bgi.Tensor[]
---@param diagnostics table<string, number> receives the parameters of the noise
function fitted_noise.refit(likelihood, predictions, diagnostics)
  local noise_states = likelihood.state.noise
  visit_residuals(likelihood, predictions, function(index, observation, residual)
    local noise_state, parameters = observation.noise:refit(residual, noise_states[index])
    noise_states[index] = noise_state
    for name, value in pairs(parameters) do
      diagnostics[observations.format_key(observation, "noise_" .. name)] = value
    end
  end)
end

---Adds the RMS of each fitted noise's correlated part, as a fraction of the signal: the SD of the predictions.
---@param likelihood bgi.LikelihoodModel
---@param predictions bgi.Tensor[] of draws from the prior
---@param diagnostics table<string, number> with the parameters from `refit`
function fitted_noise.measure_signal_fractions(likelihood, predictions, diagnostics)
  for index, observation in ipairs(likelihood.observations) do
    if observation.noise.refit then
      local noise_state, variance = likelihood.state.noise[index], 0
      for _, name in ipairs { "noise_rough_sd", "noise_smooth_sd" } do
        variance = variance + diagnostics[observations.format_key(observation, name)] ^ 2
      end
      local signal_variance = ops.where(noise_state.observed, predictions[index]:sd(1) ^ 2, 0):sum() / noise_state.count
      local key = observations.format_key(observation, "noise_signal_fraction")
      diagnostics[key] = math.sqrt(variance / signal_variance:item())
    end
  end
end

return fitted_noise

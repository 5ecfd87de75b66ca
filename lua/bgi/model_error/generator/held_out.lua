-- Simulated measurements of a prior's held-out fields.
--
-- With weak data the posterior is far wider than the generator's error, and is already calibrated. Adding that error
-- would count it twice, because the generator was trained to have the whole variance of the fields. So the posterior
-- without it is first tested on the held-out fields, by importance sampling over one set of prior samples. Data that
-- are too precise for that set leave a few samples with all the weight, which also reads as overconfidence.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local interface = require "bgi.samplers.prior_interface"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"

local held_out = {}

local SETTINGS = { prior_sample_count = 4096, max_elements = 1 << 23, max_spread_ratio = 100 }

---Returns the indices of the fields on which the forward models work. Unknown parameters stay at their medians.
---@param likelihood bgi.LikelihoodModel
---@param fields bgi.Tensor
---@param description string of the fields, for the error message
---@return integer[]
function held_out.find_solvable(likelihood, fields, description)
  local target = likelihood:make_field_density(likelihood.median_parameters)
  return (density.find_valid_rows(target, arrays.flatten_examples(fields), 2, description))
end

---Returns each observation's predictions for a batch of fields, with 0 where it is unobserved.
---@param likelihood bgi.LikelihoodModel
---@param fields bgi.Tensor
---@return bgi.Tensor[]
function held_out.predict(likelihood, fields)
  local predictions = likelihood:evaluate_batch(fields).predictions
  for index, noise_state in ipairs(likelihood.state.noise) do
    predictions[index] = ops.where(noise_state.observed, predictions[index], 0)
  end
  return predictions
end

---Returns a batch of differences between predictions in units of the noise, one per row.
---@param likelihood bgi.LikelihoodModel
---@param index integer of the observation
---@param differences bgi.Tensor
---@param predictions bgi.Each|bgi.Tensor at which the noise has its size
---@return bgi.Tensor
function held_out.whiten(likelihood, index, differences, predictions)
  local noise, noise_state = likelihood.observations[index].noise, likelihood.state.noise[index]
  local sd = likelihood:get_noise_sd(index, likelihood.median_parameters)
  return arrays.flatten_examples(compile.compile(function(difference, prediction)
    return noise:whiten(difference, prediction, noise_state, sd)
  end)(compile.each(differences), predictions))
end

---Returns the RMS error over the RMS SD, on the held-out fields, of the posterior without the generator's error.
---@param prior bgi.Prior
---@param likelihood bgi.LikelihoodModel
---@return number
function held_out.compute_spread_ratio(prior, likelihood)
  local rng, size = random.new(0), arrays.count_elements(prior.shape)
  for _, observation in ipairs(likelihood.observations) do
    size = math.max(size, arrays.count_elements(observation.shape))
  end
  local sample_count = arrays.limit_count(SETTINGS.prior_sample_count, size, SETTINGS.max_elements)
  local truths = interface.get_validation_fields(prior)
  local samples = interface.compile_generator(prior)(rng:normal { sample_count, prior.latent })
  truths = truths:take(held_out.find_solvable(likelihood, truths, "held-out fields of the prior"))
  samples = samples:take(held_out.find_solvable(likelihood, samples, "draws from the prior"))
  local true_predictions, log_weights = held_out.predict(likelihood, truths), ops.tensor(0)
  for index, predictions in ipairs(held_out.predict(likelihood, samples)) do
    local center = predictions:mean(1)
    local whitened = held_out.whiten(likelihood, index, predictions - center, center)
    local data = held_out.whiten(likelihood, index, true_predictions[index] - center, center)
    log_weights = log_weights + ops.matmul(data + rng:normal(data:shape()), whitened:transpose())
      - (whitened ^ 2):sum(2) / 2
  end
  local weights = ops.exp(log_weights - ops.logsumexp(log_weights, 2):reshape { -1, 1 })
  local offsets = arrays.flatten_examples(samples - samples:mean(1))
  local means = ops.matmul(weights, offsets)
  local variance = ops.matmul(weights, (offsets ^ 2):sum(2)):sum():item() - (means ^ 2):sum():item()
  local error_norm = (means - arrays.flatten_examples(truths - samples:mean(1))):norm():item()
  return error_norm / math.max(math.sqrt(math.max(variance, 0)), error_norm / SETTINGS.max_spread_ratio, 1e-300)
end

return held_out

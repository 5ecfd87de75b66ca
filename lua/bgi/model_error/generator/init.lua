-- The generator's error. No generator reproduces a new field exactly, so a field is modeled as
--
--   decode(generated(z) + error)
--
-- on the prior's scale, with an error whose distribution is fitted to the held-out fields (covariance.lua). The
-- posterior is sampled in two stages: z and the error's amplitude with the error integrated out (marginal.lua), and
-- then the error given those and the data (conditional.lua).

local Covariance = require "bgi.model_error.generator.covariance"
local Marginal = require "bgi.model_error.generator.marginal"
local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local conditional = require "bgi.model_error.generator.conditional"
local held_out = require "bgi.model_error.generator.held_out"
local interface = require "bgi.samplers.prior_interface"
local ops = require "bgi.tensor"
local progress = require "bgi.util.progress"
local projection = require "bgi.priors.projection"
local tree = require "bgi.util.tree"

local SETTINGS = {
  max_calibrated_spread_ratio = 1.25, -- a few hundred held-out fields measure it to about 0.05
  -- The data cannot detect the error if this quantile of its norm over all of them is below this many noise SDs.
  detection_quantile = 0.9,
  max_undetectable_norm = 2,
  pilot_draws = 4, -- measure the cost of a draw
  min_draws = 128,
  max_draws = 16384,
  max_draw_elements = 1 << 23,
  max_batch_elements = 1 << 19, -- L-BFGS stores 24 vectors for each draw
}

---@class (private) bgi.GeneratorError
---@field model bgi.LatentModel
---@field covariance bgi.ErrorCovariance
---@field marginal bgi.MarginalError
---@field field_errors bgi.Tensor of the n held-out fields, at the median amplitude and divided by sqrt(n), one per row
---@field data_errors bgi.Tensor[] the same rows for each observation, in units of the noise
---@field median_variance number of a cell's error in physical units, for a typical held-out field
---@field is_detectable boolean whether the data are precise enough to show the error of most held-out fields
---@field clamp_gain number
---@field low bgi.Tensor the range of the held-out fields, on the prior's scale
---@field high bgi.Tensor
---@field private draw_fields bgi.ErrorSampler
local GeneratorError = {}
GeneratorError.__index = GeneratorError

---Returns the held-out fields and the generator's nearest fields, where the forward models work on both.
---@param prior bgi.Prior
---@param likelihood bgi.LikelihoodModel
---@return bgi.Tensor fields
---@return bgi.Tensor generated
local function find_held_out_pairs(prior, likelihood)
  local fields = interface.get_validation_fields(prior)
  local latents = (prior.validation_latents or projection.project_validation(prior)):cast "float64"
  local range = { 1, math.min(#fields, #latents) }
  local pair = { fields:slice(range), interface.compile_generator(prior)(latents:slice(range)) }
  for index, description in ipairs { "held-out fields of the prior", "of the generator's nearest fields to those" } do
    local valid_indices = held_out.find_solvable(likelihood, pair[index], description)
    pair = { pair[1]:take(valid_indices), pair[2]:take(valid_indices) }
  end
  return pair[1], pair[2]
end

---Returns the fields of a `bgi.GeneratorError` that depend on neither the data nor one traced model.
---@param prior bgi.Prior
---@param likelihood bgi.LikelihoodModel
---@return table
local function estimate_error(prior, likelihood)
  local fields, generated = find_held_out_pairs(prior, likelihood)
  local encoded, encoded_generated = interface.encode(prior, fields), interface.encode(prior, generated)
  local covariance = Covariance.fit(encoded, encoded_generated)
  local row_factors = (covariance.median_amplitude / math.sqrt(#fields) / covariance.amplitudes):reshape { -1, 1 }
  local self = { covariance = covariance, low = encoded:min(), high = encoded:max(), data_errors = {} }
  self.field_errors = row_factors * arrays.flatten_examples(encoded - encoded_generated)
  self.median_variance = math.exp(ops.log((arrays.flatten_examples(fields - generated) ^ 2):mean(2) + 1e-300):mean()
    :item())
  local true_predictions, squared_norms = held_out.predict(likelihood, fields), ops.tensor(0)
  for index, predictions in ipairs(held_out.predict(likelihood, generated)) do
    local differences = true_predictions[index] - predictions
    local whitened = held_out.whiten(likelihood, index, differences, compile.each(predictions))
    self.data_errors[index], squared_norms = row_factors * whitened, squared_norms + (whitened ^ 2):sum(2)
  end
  local undetectable_fraction = ops.less(squared_norms, SETTINGS.max_undetectable_norm ^ 2):mean():item()
  self.is_detectable = undetectable_fraction < SETTINGS.detection_quantile
  self.clamp_gain = conditional.compute_clamp_gain(self, encoded_generated)
  return self
end

---@param model bgi.LatentModel
---@param estimates table from `estimate_error`
---@return bgi.GeneratorError
local function bind_error(model, estimates)
  local self = tree.merge({ model = model }, estimates)
  self.marginal = Marginal.new(model.likelihood, self.data_errors, self.covariance.log_amplitude_sd)
  local make_sampler = model.uses_gradient and conditional.make_gradient_sampler or conditional.make_ensemble_sampler
  self.draw_fields = make_sampler(self)
  return setmetatable(self, GeneratorError)
end

---Adds the generator's error to a latent model, unless `mode` is "auto" and the posterior is calibrated without it.
---An error that the data cannot detect leaves the latent model as it is, and `complete_result` decides on it.
---@param model bgi.LatentModel
---@param mode true|"auto"
---@param diagnostics table<string, number>
---@param memoize fun(name: string, compute: fun(): any): any reuses the values of an earlier call with this model
---@return bgi.GeneratorError?
function GeneratorError.attach(model, mode, diagnostics, memoize)
  -- With unknown parameters, the precision of the data is not known beforehand.
  local may_omit = mode == "auto" and #model.likelihood.unknowns == 0
  if may_omit then
    diagnostics.generator_error_modes = 0
    diagnostics.held_out_spread_ratio = memoize("spread ratio", function()
      return held_out.compute_spread_ratio(model.prior, model.likelihood)
    end)
    if diagnostics.held_out_spread_ratio <= SETTINGS.max_calibrated_spread_ratio then
      return nil
    end
  end
  local self = bind_error(model, memoize("estimates", function()
    return estimate_error(model.prior, model.likelihood)
  end))
  if self.is_detectable or not may_omit then
    model:set_generator_error(self.marginal, self.median_variance)
    diagnostics.generator_error_modes = #self.marginal.state.variances
  end
  return self
end

---Returns the field of one latent vector with its most probable error.
---@param latent bgi.Tensor
---@return bgi.Tensor
function GeneratorError:find_map_field(latent)
  return self.draw_fields(latent:reshape { 1, -1 })[1]
end

---Returns the indices of as many draws as cost about the evaluations so far, equally many from each group.
---@private
---@param result bgi.SamplerResult
---@param rng bgi.Rng
---@return integer[]
function GeneratorError:select_draws(result, rng)
  local counter = self.model.likelihood.counter
  local budget, initial_count = counter.count + (result.diagnostics.evaluations or 0), counter.count
  self.draw_fields(result.latents:take(arrays.subsample_indices(result.count, SETTINGS.pilot_draws)), rng)
  local cost = (counter.count - initial_count) / SETTINGS.pilot_draws
  local max_draws = math.min(SETTINGS.max_draws,
    SETTINGS.max_draw_elements // arrays.count_elements(self.model.prior.shape))
  local count = math.max(math.min(math.floor(budget / cost), max_draws), SETTINGS.min_draws)
  local group_size, indices = result.count // result.group_count, {}
  for group = 1, result.group_count do
    for _, index in ipairs(arrays.subsample_indices(group_size, -(-count // result.group_count))) do
      table.insert(indices, (group - 1) * group_size + index)
    end
  end
  return indices
end

---Returns whether the error is small enough beside the spread of the draws to leave them calibrated.
---@private
---@param result bgi.SamplerResult
---@return boolean
function GeneratorError:is_negligible(result)
  local max_count = SETTINGS.max_batch_elements // arrays.count_elements(self.model.prior.shape)
  local indices = arrays.subsample_indices(result.count, math.max(max_count, SETTINGS.min_draws))
  local variance = (self.model:get_fields(result.latents:take(indices)):sd(1) ^ 2):mean():item()
  return variance + self.median_variance <= SETTINGS.max_calibrated_spread_ratio ^ 2 * variance
end

---Returns the result whose fields include the error: the second stage of sampling.
---@param result bgi.SamplerResult of the first stage
---@param rng bgi.Rng
---@return bgi.SamplerResult
function GeneratorError:complete_result(result, rng)
  local is_marginalized = self.model.generator_error ~= nil
  if not is_marginalized then
    if self:is_negligible(result) then
      return result
    end
    result = tree.merge({}, result) -- the amplitude keeps its prior distribution
    result.latents = ops.concat({ result.latents, rng:fork("amplitude"):normal { result.count, 1 } }, 2)
  end
  local indices = self:select_draws(result, rng:fork "pilot")
  local latents, batches, bar = result.latents:take(indices), {}, progress("generator's error", #indices)
  local batch_size = math.max(SETTINGS.max_batch_elements // arrays.count_elements(self.model.prior.shape),
    SETTINGS.pilot_draws)
  for first = 1, #latents, batch_size do
    table.insert(batches, self.draw_fields(latents:slice { first, math.min(first + batch_size - 1, #latents) }, rng))
    bar:update(first + batch_size - 1)
  end
  bar:finish()
  local completed = tree.merge({}, result)
  completed.draws, completed.latents, completed.moments = ops.concat(batches, 1), latents, nil
  completed.traces = result.traces:reshape { -1 }:take(indices):reshape { result.group_count, -1 }
  completed.parameters = self.model:get_parameter_batch(latents)
  completed.normals = result.normals and result.normals:take(indices)
  completed.approximation = result.approximation or "the model of the generator's error"
  if is_marginalized then
    function completed.map()
      return self:find_map_field(result.mode or self.model:find_mode(result.latents, result.traces))
    end
  end
  local log_amplitude = self.covariance.log_amplitude_sd * latents:slice({}, -1):mean():item()
  completed.diagnostics.draws, completed.diagnostics.generator_error_amplitude = #latents, math.exp(log_amplitude)
  return completed
end

return GeneratorError

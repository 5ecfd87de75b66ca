-- Digests that identify a run, so that a checkpoint or a stored result is reused only for the same one. Data and
-- settings are hashed exactly. A prior or a forward model is arbitrary code, so it is hashed by its exact values at
-- fixed probes.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local hash = require "bgi.core.hash"
local interface = require "bgi.samplers.prior_interface"
local json = require "bgi.util.json"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local fingerprint = {}

local PROBE_SCALES = { 0.25, 0.5, 1, 1, 1, 1, 2, 3 } -- of standard normals; the wide ones reach saturation and clipping
local POSTERIOR_PROBE_SDS = 2

---@param prior bgi.Prior
---@param rng bgi.Rng
---@return bgi.Tensor fields
---@return table prior_values whatever else the prior computes at the probes
local function probe_prior(prior, rng)
  local scales = ops.tensor(PROBE_SCALES)
  if prior.field then
    return compile.compile(function(normals, scale)
      local field = interface.generate_field(prior, scale * normals)
      local log_weight = prior.log_weight and prior:log_weight(field)
      return field, { named = prior.named and prior.named(normals), log_weight = log_weight }
    end)(compile.each(rng:normal { #scales, prior.latent }), compile.each(scales))
  elseif prior.denoise then
    return compile.compile(function(normals, sigma)
      return prior:decode(prior:denoise(sigma * normals, sigma)), {}
    end)(compile.each(rng:normal(arrays.make_batch_shape(#scales, prior.shape))), compile.each(scales))
  end
  return prior:draw(#scales, rng), {}
end

---@param likelihood bgi.LikelihoodModel
---@param fields bgi.Tensor
---@return any[] items for the digest
local function probe_likelihood(likelihood, fields)
  local normals = #likelihood.unknowns > 0 and random.new(0):normal { #likelihood.unknowns } or nil
  local parameters = tree.merge(tree.merge({}, likelihood.median_parameters), likelihood:get_parameters(normals))
  local rows = arrays.flatten_examples(fields:cast "float64")
  local log_likelihoods = density.evaluate(likelihood:make_field_density(parameters, likelihood.initial_state), rows)
  local items = { fields, log_likelihoods, parameters }
  if likelihood.has_accurate_model then
    local best_field = fields[arrays.find_largest(log_likelihoods, 1)[1]]
    items.accurate = (select(2, pcall(likelihood.predict_accurately, likelihood, best_field, parameters)))
  end
  return items
end

---Returns the log likelihood of data that are fixed random multiples of the prediction's magnitudes. In any units, it
---changes with the scale, the signs or the order of the predictions, and with the noise.
---@param likelihood bgi.LikelihoodModel
---@return bgi.Density
local function make_data_free_density(likelihood)
  local parameters, factors = likelihood.median_parameters, {}
  for index, data in ipairs(likelihood.data) do
    factors[index] = random.new(index):uniform(1, 2, data:shape())
  end
  local compiled = compile.compile(function(row, state)
    local total, evaluation = ops.tensor(0), likelihood:evaluate(row:reshape(likelihood.field_shape), parameters, state)
    for index, observation in ipairs(likelihood.observations) do
      local noise_state, sd = state.noise[index], likelihood:get_noise_sd(index, parameters)
      local prediction = ops.where(noise_state.observed, evaluation.predictions[index], 0)
      local data = factors[index] * ops.abs(prediction)
      total = total + observation.noise:log_likelihood(data, prediction, noise_state, sd)
    end
    return total
  end)
  local target = density.new(compiled, arrays.count_elements(likelihood.field_shape), likelihood.state)
  target.normal_prior = false
  return target
end

---@param value table a tree of tensors and strings
---@return string
local function compute_tree_digest(value)
  local leaves, paths = tree.flatten(value)
  return hash.compute_digest { table.concat(paths, " "), table.unpack(leaves) }
end

---Returns the digest of a problem, the sampler's settings and the seed.
---@param problem bgi.Problem
---@param settings table
---@param rng bgi.Rng
---@return string
function fingerprint.compute(problem, settings, rng)
  local prior, likelihood = problem.prior, problem.likelihood
  local fields, prior_values = probe_prior(prior, random.new(0))
  local options = { gradient = problem.allows_gradient, paper = problem.follows_paper, white_sds = {} }
  options.settings = tree.merge({}, settings)
  options.settings.checkpoint_s = nil
  for index, observation in ipairs(likelihood.observations) do
    options.white_sds[index] = observation.noise.white_sd or false
  end
  return compute_tree_digest {
    text = table.concat({ system.version, json.encode(options), rng:state() }, " "),
    data = likelihood.data,
    prior = { values = prior_values, validation = prior.validation, latents = prior.validation_latents },
    likelihood = probe_likelihood(likelihood, fields),
  }
end

---Returns the digest of what the generator's error depends on: the prior, the forward models, the noise and the mask of
---the observed data. Its probes include every held-out field, and do not count as evaluations.
---@param problem bgi.Problem
---@return string
function fingerprint.compute_without_data(problem)
  local prior, likelihood = problem.prior, problem.likelihood
  local fields, prior_values = probe_prior(prior, random.new(0))
  local validation, masks = interface.get_validation_fields(prior), {}
  for index, noise_state in ipairs(likelihood.state.noise) do
    masks[index] = noise_state.observed
  end
  local target = make_data_free_density(likelihood)
  return compute_tree_digest {
    masks = masks,
    prior = { fields = fields, values = prior_values, validation = validation, latents = prior.validation_latents },
    likelihood = density.evaluate(target, arrays.flatten_examples(ops.concat { fields, validation })),
  }
end

---Extends a digest by the likelihood around a fit's posterior, which the prior's probes may all miss. The result
---starts with `digest`, and is the same before and after the problem is solved.
---@param digest string
---@param problem bgi.Problem
---@param fit bgi.Fit
---@return string
function fingerprint.extend_with_fit(digest, problem, fit)
  local mean, offset = fit:mean(), POSTERIOR_PROBE_SDS * fit:sd()
  local fields = ops.stack { mean, mean - offset, mean + offset }
  return digest .. "-" .. compute_tree_digest(probe_likelihood(problem.likelihood, fields))
end

return fingerprint

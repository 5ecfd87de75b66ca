-- One inverse problem: a prior and a likelihood with its data. It is built anew for every call of `sample`, so nothing
-- that was traced for an earlier call can be stale. Only the estimates of the generator's error outlive a call, and
-- only while the fingerprint of the prior and the likelihood is unchanged.

local GeneratorError = require "bgi.model_error.generator"
local LatentModel = require "bgi.samplers.latent.model"
local Likelihood = require "bgi.likelihood.model"
local check = require "bgi.util.check"
local dense_axes = require "bgi.samplers.latent.dense_axes"
local fingerprint = require "bgi.posterior.fingerprint"
local fixed_point = require "bgi.model_error.fixed_point"
local gauss_newton = require "bgi.samplers.latent.gauss_newton"
local interface = require "bgi.samplers.prior_interface"
local ops = require "bgi.tensor"
local thresholds = require "bgi.diagnostics.thresholds"
local tree = require "bgi.util.tree"

local SETTINGS = { map_starts = 32, high_dimension_map_starts = 4 }

---@class (private) bgi.PosteriorDefinition
---@field prior bgi.Prior
---@field likelihood bgi.LikelihoodDefinition
---@field allows_gradient boolean
---@field follows_paper boolean
---@field generator_error boolean|"auto"
---@field cache { digest?: string, entries?: table<string, { value: any, evaluation_count: integer }> }

---What a sampler is given.
---@class bgi.Problem
---@field prior bgi.Prior
---@field likelihood table its `evaluate_batch(fields)` returns `log_likelihood`, `predictions` and `residuals`
---@field allows_gradient boolean false if the default sampler must not use the forward model's gradient
---@field package follows_paper boolean
---@field package generator_error_mode boolean|"auto"
---@field private latent_model? bgi.LatentModel
---@field private generator_error? bgi.GeneratorError
---@field private cache table of the definition
---@field private diagnostics table<string, number> of the model errors
local Problem = {}
Problem.__index = Problem

---Traces the prior and the forward models, which validates their shapes. The likelihood has no data yet.
---@package
---@param definition bgi.PosteriorDefinition
---@return bgi.Problem
function Problem.new(definition)
  local prior = interface.parse(definition.prior)
  local prior_parameters = prior.named and prior.named(ops.zeros { prior.latent })
  local likelihood = Likelihood.new(definition.likelihood, prior.shape, prior_parameters)
  local self = setmetatable({ prior = prior, likelihood = likelihood, diagnostics = {} }, Problem)
  self.allows_gradient, self.follows_paper = definition.allows_gradient, definition.follows_paper
  self.generator_error_mode, self.cache = definition.generator_error, definition.cache
  self.latent_model = prior.field and LatentModel.new(prior, likelihood, definition.allows_gradient)
  local requires_map = likelihood.has_accurate_model or likelihood.has_fitted_noise and not prior.denoise
  if requires_map and not (self.latent_model or {}).uses_gradient then
    check.raise_error(
      "posterior: `accurate` and fitted noise are estimated at the MAP, so they require a prior with a latent "
      .. "vector and a forward model with a gradient")
  end
  return self
end

---Returns a function that computes a named value only if no earlier call had the same model. A reused value adds its
---evaluations to the counter, which sets later budgets, so that a fit does not depend on the calls before it.
---@private
---@return fun(name: string, compute: fun(): any): any
function Problem:make_memoizer()
  local cache, counter, digest = self.cache, self.likelihood.counter, fingerprint.compute_without_data(self)
  cache.digest, cache.entries = digest, cache.digest == digest and cache.entries or {}
  local entries = cache.entries
  return function(name, compute)
    local initial_count = counter.count
    if not entries[name] then
      local value = compute()
      entries[name] = { value = value, evaluation_count = counter.count - initial_count }
    end
    counter.count = initial_count + entries[name].evaluation_count
    return entries[name].value
  end
end

---Estimates the model errors, and returns the posterior as a function of a latent vector. It is called once.
---@package
---@param start? bgi.Tensor a starting field
---@return bgi.LatentModel
function Problem:get_latent_model(start)
  local model = self.latent_model --[[@as bgi.LatentModel]]
  if start then
    model:set_start(start)
  end
  if self.likelihood.has_accurate_model or self.likelihood.has_fitted_noise then
    fixed_point.estimate(model, self.diagnostics)
  end
  if self.generator_error_mode then
    local memoize = self:make_memoizer()
    self.generator_error = GeneratorError.attach(model, self.generator_error_mode, self.diagnostics, memoize)
  end
  return model
end

---Adds what the model errors contribute to a sampler's result.
---@package
---@param result bgi.SamplerResult
---@param rng bgi.Rng
---@return bgi.SamplerResult
function Problem:apply_model_errors(result, rng)
  result.diagnostics = tree.merge(result.diagnostics or {}, self.diagnostics)
  if self.likelihood.state.corrections and self.likelihood.has_accurate_model then
    local limit = thresholds.max_correction_drift
    result.diagnostics.correction_drift = fixed_point.measure_drift(self.latent_model, result.latents, limit)
  end
  return self.generator_error and self.generator_error:complete_result(result, rng:fork "generator error") or result
end

---Returns the field at the highest maximum of the latent posterior, and its latent vector.
---@package
---@param rng bgi.Rng
---@param settings bgi.MapOptions
---@return bgi.Tensor field
---@return bgi.Tensor latent
function Problem:find_map(rng, settings)
  if not self.latent_model then
    check.raise_error "map: the prior has no latent vector; use posterior:sample():map()"
  elseif settings.start and settings.starts then
    check.raise_error("map: `start` is the only start of the search, but starts is %d", settings.starts)
  end
  local model = self:get_latent_model(interface.take_start(self.prior, settings))
  local is_high_dimensional = model.dimension > dense_axes.MAX_DIMENSION
  local start_count = settings.start and 1 or settings.starts
    or is_high_dimensional and SETTINGS.high_dimension_map_starts or SETTINGS.map_starts
  local modes = model:find_local_maxima(rng, start_count, settings.evaluations)
  -- The Gauss-Newton Hessian lacks the curvature of a prior's `log_weight`.
  if settings.method == "gauss_newton" or not settings.method and is_high_dimensional and not self.prior.log_weight then
    modes:set(1, gauss_newton.maximize(model, modes[1]))
  end
  if model.generator_error then
    return self.generator_error:find_map_field(modes[1]), modes[1]:slice { 1, model.dimension - 1 }
  end
  return model:get_fields(modes:slice { 1, 1 })[1], modes[1]
end

return Problem

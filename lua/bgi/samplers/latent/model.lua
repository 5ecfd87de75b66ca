-- The posterior as a function of one latent vector, for priors that are a transform of standard normals.
--
-- The vector is standard normal under the prior. It holds the prior's latent coordinates, then one coordinate for each
-- unknown parameter, and last the amplitude of the generator's error, if that is carried.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local interface = require "bgi.samplers.prior_interface"
local ops = require "bgi.tensor"
local project_start = require "bgi.samplers.latent.start"
local trace = require "bgi.core.trace"
local tree = require "bgi.util.tree"

local SETTINGS = {
  candidates_per_start = 64, -- prior draws, of which the best start L-BFGS
  candidates_per_chain = 4,
  max_starts = 1 << 24,
  max_candidate_elements = 1 << 23,
  start_jitter = 0.01, -- separates the chains that begin at a starting field
  map_candidates = 64, -- posterior draws, of which the best start the search for the MAP
  map_starts = 8,
  map_evaluations = 200,
  lbfgs_tolerance = 1e-9,
}

---The coordinates in which a sampler moves: a latent model, or its Laplace preconditioner.
---@class (private) bgi.LatentSpace
---@field dimension integer
---@field uses_gradient boolean
---@field omitted_variance? number of the generator's error in a cell, which `get_fields` leaves out
---@field start? bgi.Tensor the position of the starting field, in the prior's coordinates
---@field make_density fun(self: bgi.LatentSpace, with_gradient: boolean): bgi.Density
---@field get_fields fun(self: bgi.LatentSpace, positions: bgi.Tensor): bgi.Tensor

---@class (private) bgi.LatentModel: bgi.LatentSpace
---@field prior bgi.Prior
---@field likelihood bgi.LikelihoodModel
---@field generator_error? bgi.MarginalError integrated out of the likelihood
---@field initial_mode? bgi.Tensor where the model error was estimated; the search for the MAP also starts there
---@field private has_differentiable_prior boolean
---@field private compiled table<string, bgi.Compiled>
local LatentModel = {}
LatentModel.__index = LatentModel

---@param latent bgi.Tensor
---@return bgi.Tensor
function LatentModel:get_field(latent)
  local length = self.prior.latent
  return interface.generate_field(self.prior, #latent == length and latent or latent:slice { 1, length })
end

---@param latent bgi.Tensor
---@return bgi.Parameters
function LatentModel:get_parameters(latent)
  local length, unknown_count = self.prior.latent, #self.likelihood.unknowns
  local normals = unknown_count > 0 and latent:slice { length + 1, length + unknown_count } or nil
  return tree.merge(self.likelihood:get_parameters(normals), self.prior.named and self.prior.named(latent) or {})
end

---@param latents bgi.Tensor one per row
---@return bgi.Tensor fields of the generator, without its error
function LatentModel:get_fields(latents)
  return self.compiled.fields(compile.each(latents))
end

---@param latents bgi.Tensor one per row
---@return bgi.Parameters parameters with one element per row
function LatentModel:get_parameter_batch(latents)
  return self.compiled.parameters(compile.each(latents))
end

---@return table state the second argument of `compute_log_likelihood`
function LatentModel:get_state()
  return { likelihood = self.likelihood.state, generator_error = self.generator_error and self.generator_error.state }
end

---@param latent bgi.Tensor traced
---@param state table
---@return bgi.Tensor
function LatentModel:compute_log_likelihood(latent, state)
  local field, parameters = self:get_field(latent), self:get_parameters(latent)
  local log_likelihood
  if state.generator_error then
    local scale = self.generator_error:get_scale(latent:slice(#latent), parameters)
    log_likelihood = self.generator_error:evaluate(field, parameters, scale, state)
  else
    log_likelihood = self.likelihood:evaluate(field, parameters, state.likelihood).log_likelihood
  end
  return self.prior.log_weight and log_likelihood + self.prior:log_weight(field) or log_likelihood
end

---Compiles a function of a position once for each name. An unobserved NaN prediction can make a gradient NaN.
---@param name string
---@param with_gradient boolean
---@param log_likelihood fun(position: bgi.Tensor, arguments: table): any
---@return bgi.Compiled
function LatentModel:compile_once(name, with_gradient, log_likelihood)
  local key = name .. (with_gradient and " with gradient" or "")
  self.compiled[key] = self.compiled[key]
    or with_gradient and density.compile_with_gradient(log_likelihood, self.likelihood.has_unobserved)
    or compile.compile(log_likelihood)
  return self.compiled[key]
end

---@private
---@param with_gradient boolean
---@return bgi.Compiled
function LatentModel:compile_log_likelihood(with_gradient)
  return self:compile_once("log likelihood", with_gradient, function(latent, state)
    return self:compute_log_likelihood(latent, state)
  end)
end

---@param with_gradient boolean
---@return bgi.Density
function LatentModel:make_density(with_gradient)
  local compiled = self:compile_log_likelihood(with_gradient)
  return density.new(compiled, self.dimension, self:get_state(), self.likelihood.counter)
end

---Returns the gradient of the log likelihood at each row.
---@param latents bgi.Tensor
---@return bgi.Tensor
function LatentModel:compute_gradients(latents)
  self.likelihood.counter.count = self.likelihood.counter.count + #latents
  return (select(2, self:compile_log_likelihood(true)(compile.each(latents), self:get_state())))
end

---@param generator_error bgi.MarginalError
---@param omitted_variance number
function LatentModel:set_generator_error(generator_error, omitted_variance)
  self.generator_error, self.omitted_variance, self.dimension = generator_error, omitted_variance, self.dimension + 1
  self.start = self.start and ops.concat { self.start, ops.zeros { 1 } }
end

---Sets `start` to the latent vector of a field, with the unknown parameters at their medians.
---@param field bgi.Tensor
function LatentModel:set_start(field)
  if not self.has_differentiable_prior then
    check.raise_error "posterior: `start` requires a prior whose `field` has a gradient"
  end
  self.start = ops.zeros { self.dimension }:set({ 1, self.prior.latent }, project_start(self.prior, field))
  density.find_valid_rows(self:make_density(false), self.start:reshape { 1, -1 }, 1, "starting fields")
end

---Returns standard normal positions at which the model can be evaluated, or positions near `center`.
---@param self bgi.LatentSpace
---@param count integer
---@param rng bgi.Rng
---@param center? bgi.Tensor
---@return bgi.Tensor
function LatentModel.draw_starts(self, count, rng, center)
  local candidate_count = math.min(count, SETTINGS.max_starts) * SETTINGS.candidates_per_chain
  local candidates = rng:normal { candidate_count + SETTINGS.candidates_per_start, self.dimension }
  candidates = center and center + SETTINGS.start_jitter * candidates or candidates
  return candidates:take(density.find_valid_rows(self:make_density(false), candidates, count)):slice { 1, count }
end

---Runs L-BFGS from each row. The maxima are in descending order or, if the model has a start, in the rows' order.
---@param target bgi.Density
---@param starts bgi.Tensor
---@param max_evaluations integer for each row
---@return bgi.Tensor local_maxima
---@return bgi.Tensor log_densities
function LatentModel:maximize_from(target, starts, max_evaluations)
  if not self.start then
    return density.find_local_maxima(target, starts, #starts, max_evaluations)
  end
  local maxima, log_densities = density.maximize_rows(target, starts, max_evaluations, SETTINGS.lbfgs_tolerance)
  return maxima, log_densities
end

---Returns local maxima of the latent posterior in descending order, from the best of many draws from the prior. If the
---model has a start, its maximum comes first whatever its density.
---@param rng bgi.Rng
---@param start_count integer
---@param max_evaluations integer for each start
---@return bgi.Tensor local_maxima
---@return bgi.Tensor log_densities
function LatentModel:find_local_maxima(rng, start_count, max_evaluations)
  local candidate_count = math.min(start_count, SETTINGS.max_starts) * SETTINGS.candidates_per_start
  local max_count = math.max(SETTINGS.max_candidate_elements // self.dimension, start_count)
  local target, starts = self:make_density(true), { self.start and self.start:reshape { 1, -1 } }
  if self.start and start_count == 1 then
    return self:maximize_from(target, starts[1], max_evaluations)
  end
  local candidates = rng:normal { math.min(candidate_count, max_count), self.dimension }
  if self.initial_mode then
    candidates:set(1, { 1, #self.initial_mode }, self.initial_mode)
  end
  if not self.start then
    return density.find_local_maxima(target, candidates, start_count, max_evaluations)
  end
  starts[2] = density.find_local_maxima(target, candidates, start_count - 1, 1) -- one evaluation only ranks them
  return self:maximize_from(target, ops.concat(starts), max_evaluations)
end

---Returns the latent vector of the MAP or, without a gradient, that of the most probable draw.
---@param latents bgi.Tensor posterior draws
---@param log_likelihoods bgi.Tensor
---@return bgi.Tensor
function LatentModel:find_mode(latents, log_likelihoods)
  local log_densities = log_likelihoods:reshape { -1 } - (latents * latents):sum(2) / 2
  local best = latents:take(arrays.find_largest(log_densities, SETTINGS.map_candidates))
  if not self.uses_gradient then
    return best[1]
  end
  return density.find_local_maxima(self:make_density(true), best, SETTINGS.map_starts, SETTINGS.map_evaluations)[1]
end

---@param prior bgi.Prior
---@return boolean
local function is_differentiable(prior)
  local _ <close> = trace.open()
  local latent = trace.input { prior.latent }
  return trace.differentiable(interface.generate_field(prior, latent):sum() + latent:sum(), { latent })
end

---@param prior bgi.Prior
---@param likelihood bgi.LikelihoodModel
---@param allows_gradient boolean
---@return bgi.LatentModel
function LatentModel.new(prior, likelihood, allows_gradient)
  local self = setmetatable({ prior = prior, likelihood = likelihood }, LatentModel)
  self.dimension = prior.latent + #likelihood.unknowns
  self.has_differentiable_prior = is_differentiable(prior)
  self.uses_gradient = self.has_differentiable_prior and likelihood.has_gradient and allows_gradient
  self.compiled = {
    fields = compile.compile(function(latent)
      return self:get_field(latent)
    end),
    parameters = compile.compile(function(latent)
      return self:get_parameters(latent)
    end),
  }
  return self
end

return LatentModel

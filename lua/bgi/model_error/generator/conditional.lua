-- Draws of the generator's error given a latent vector and the data, by randomized maximum likelihood: the error is the
-- MAP for a prior draw of it and a perturbed copy of the data. That is exact for a linear model with Gaussian noise,
-- and the resulting field fits the data under the stated noise.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local interface = require "bgi.samplers.prior_interface"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local conditional = {}

local SETTINGS = {
  gain_iterations = 2,
  max_gain = 2,
  max_evaluations = 400,
  tolerance_per_root_datum = 0.003, -- L-BFGS stops at this increase of the log density, times sqrt(observed data)
}

---Returns a batch of physical fields for a batch of latent vectors. Without `rng` they are conditional MAPs.
---@alias bgi.ErrorSampler fun(latents: bgi.Tensor, rng?: bgi.Rng): bgi.Tensor

---@param rng? bgi.Rng
---@param shape integer[]
---@return bgi.Tensor
local function draw_normals(rng, shape)
  return rng and rng:normal(shape) or ops.zeros(shape)
end

---Returns the sum, clamped to the range of the held-out fields, extended to the generated value.
---@param fitted bgi.GeneratorError
---@param generated bgi.Tensor on the prior's scale
---@param field_error bgi.Tensor
---@return bgi.Tensor
local function add_clamped(fitted, generated, field_error)
  local low, high = ops.minimum(generated, fitted.low), ops.maximum(generated, fitted.high)
  return ops.minimum(ops.maximum(generated + field_error, low), high)
end

---Returns the factor on the error's SD that restores its mean square after the clamp, which halves it at a bound.
---@param fitted bgi.GeneratorError
---@param generated bgi.Tensor a batch of the generator's fields, on the prior's scale
---@return number
function conditional.compute_clamp_gain(fitted, generated)
  local covariance, gain = fitted.covariance, 1
  local compute_norms = compile.compile(function(field, normals, factor)
    local field_error = covariance.median_amplitude * covariance:compute_local_sd(field) * covariance:correlate(normals)
    return field_error:norm(), (add_clamped(fitted, field, factor * field_error) - field):norm()
  end)
  local fields, normals = compile.each(generated), compile.each(random.new(0):normal(generated:shape()))
  for _ = 1, SETTINGS.gain_iterations do
    local expected, actual = compute_norms(fields, normals, gain)
    gain = math.min(gain * expected:norm():item() / math.max(actual:norm():item(), 1e-300), SETTINGS.max_gain)
  end
  return gain
end

---Returns the physical field.
---@param fitted bgi.GeneratorError
---@param generated bgi.Tensor on the prior's scale
---@param field_error bgi.Tensor
---@return bgi.Tensor
local function add_error(fitted, generated, field_error)
  return interface.decode(fitted.model.prior, add_clamped(fitted, generated, field_error))
end

---@param fitted bgi.GeneratorError
---@param latent bgi.Tensor
---@return bgi.Tensor amplitude over its median
local function get_relative_amplitude(fitted, latent)
  return ops.exp(fitted.covariance.log_amplitude_sd * latent:slice(#latent))
end

---Returns a batch of the data for each observation, perturbed by the noise if there is an `rng`.
---@param model bgi.LatentModel
---@param latents bgi.Tensor
---@param rng? bgi.Rng
---@return bgi.Each[]
local function perturb_data(model, latents, rng)
  local likelihood, batches = model.likelihood, {}
  for index, observation in ipairs(likelihood.observations) do
    local data, noise_state, rows = likelihood.state.data[index], likelihood.state.noise[index], {}
    for row = 1, #latents do
      local sd = likelihood:get_noise_sd(index, observation.sd_name and model:get_parameters(latents[row]) or {})
      rows[row] = rng and observation.noise:resample(data, rng, noise_state, sd) or data
    end
    batches[index] = compile.each(ops.stack(rows))
  end
  return batches
end

---Optimizes all the modes of the error by L-BFGS.
---@param fitted bgi.GeneratorError
---@return bgi.ErrorSampler
function conditional.make_gradient_sampler(fitted)
  local model, covariance = fitted.model, fitted.covariance
  local likelihood, shape = model.likelihood, model.prior.shape
  local prepare = compile.compile(function(latent, normals)
    local generated = interface.encode(model.prior, model:get_field(latent))
    local amplitude = fitted.clamp_gain * covariance.median_amplitude * get_relative_amplitude(fitted, latent)
    local sd = amplitude * covariance:compute_local_sd(generated)
    return { generated = generated, sd = sd, normals = normals, latent = latent }
  end)
  ---@param shift bgi.Tensor from the prior draw, in standard normals
  ---@param draw table
  ---@return bgi.Tensor
  local function compute_field(shift, draw)
    return add_error(fitted, draw.generated, draw.sd * covariance:correlate(draw.normals + shift:reshape(shape)))
  end
  local compute_fields = compile.compile(compute_field)
  local log_likelihood = density.compile_with_gradient(function(shift, arguments)
    local state = tree.merge(tree.merge({}, likelihood.state), { data = arguments.data })
    local field, parameters = compute_field(shift, arguments.draw), model:get_parameters(arguments.draw.latent)
    return likelihood:evaluate(field, parameters, state).log_likelihood
  end, likelihood.has_unobserved)
  local tolerance = SETTINGS.tolerance_per_root_datum * math.sqrt(fitted.marginal.state.observed_count:item())
  return function(latents, rng)
    local normals = draw_normals(rng, arrays.make_batch_shape(#latents, shape))
    local draws = tree.map(prepare(compile.each(latents), compile.each(normals)), function(batch)
      return compile.each(batch)
    end)
    local arguments = { draw = draws, data = perturb_data(model, latents, rng) }
    local target = density.new(log_likelihood, arrays.count_elements(shape), arguments, likelihood.counter)
    local starts = ops.zeros { #latents, arrays.count_elements(shape) }
    local shifts, log_densities = density.maximize_rows(target, starts, SETTINGS.max_evaluations, tolerance)
    local is_valid = ops.greater(log_densities, -math.huge):reshape { -1, 1 }
    if is_valid:min():item() == 0 then -- the forward model rejects the prior draw, so start from the generated field
      starts = ops.where(is_valid, shifts, -arrays.flatten_examples(normals))
      shifts = density.maximize_rows(target, starts, SETTINGS.max_evaluations, tolerance)
    end
    return compute_fields(compile.each(shifts), draws)
  end
end

---Solves the same problem in the span of the held-out errors, which supply a linear model in place of the gradient.
---@param fitted bgi.GeneratorError
---@return bgi.ErrorSampler
function conditional.make_ensemble_sampler(fitted)
  local model, likelihood = fitted.model, fitted.model.likelihood
  local compute_fields = compile.compile(function(latent, coefficients, data)
    local field, parameters = model:get_field(latent), model:get_parameters(latent)
    local state = tree.merge(tree.merge({}, likelihood.state), { data = data })
    local scale = fitted.marginal:get_scale(latent:slice(#latent), parameters)
    local _, residuals = fitted.marginal:evaluate(field, parameters, scale,
      { likelihood = state, generator_error = fitted.marginal.state })
    for index, block in ipairs(fitted.data_errors) do
      residuals[index] = residuals[index]:reshape { -1 } - scale * ops.matmul(coefficients, block)
    end
    for index, product in ipairs(fitted.marginal:apply_precision(residuals, scale)) do
      coefficients = coefficients + scale * ops.matmul(fitted.data_errors[index], product)
    end
    local field_error = get_relative_amplitude(fitted, latent) * ops.matmul(coefficients, fitted.field_errors)
    return add_error(fitted, interface.encode(model.prior, field), field_error:reshape(field:shape()))
  end)
  return function(latents, rng)
    likelihood.counter.count = likelihood.counter.count + #latents
    local coefficients = draw_normals(rng, { #latents, #fitted.field_errors })
    return compute_fields(compile.each(latents), compile.each(coefficients), perturb_data(model, latents, rng))
  end
end

return conditional

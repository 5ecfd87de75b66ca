-- The two networks of a conditional diffusion model: their loss, and their reverse process.
--
-- A posterior may be hundreds of times narrower than its prior. So an encoder first predicts its mean and SD from the
-- measurement, by Gaussian maximum likelihood, and the diffusion models the residual r = (x - mean) / unit. The unit is
-- each parameter's own SD, or one typical SD for a larger field. With s the SD in that unit, the denoiser is
--
--   D(r, sigma) = k r + s sqrt(1 - k) F,   k = sigmoid(2 ln(s / sigma) + G),
--
-- where F and G are the outputs of the second network. G = 0 is the preconditioning of nn/denoiser.lua. A negative G
-- removes the noise of a coordinate without passing it through the network, which may therefore be narrower than r.

local arrays = require "bgi.tensor.arrays"
local coordinates = require "bgi.conditional.diffusion.coordinates"
local denoiser = require "bgi.nn.denoiser"
local layers = require "bgi.conditional.diffusion.layers"
local model_file = require "bgi.io.model_file"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local process = require "bgi.samplers.diffusion.process"

---Stored models depend on these.
local SETTINGS = {
  min_parameter_sd = 1e-3, -- relative to the prior's
  min_field_sd = 0.02, -- a pixel that is almost always constant would otherwise have enormous residuals
  gate_gain = 4,
  -- The denoiser of a few parameters reads a small measurement itself. With these gains it resolves thin structures.
  max_direct_elements = 64,
  direct_gain = 3, -- of the measurement and the parameters
  feature_gain = 0.3,
  synthetic_gain = 0.25, -- small, so that the networks start by treating synthetic and real pairs alike
  sigma_frequencies = ops.tensor({ 0.25, 0.5, 1, 1.5 }, "float32"), -- of ln(sigma)
  step_count = 32,
  schedule = { first = 40, last = 0.003, center = 0.4, width = 4 },
}

local STEPS = process.make_steps(SETTINGS.schedule, SETTINGS.step_count, 1)

---@class (private) bgi.DiffusionNetworks
---@field encoder bgi.Network
---@field denoiser bgi.Network whose weights include the encoder's
---@field coordinates bgi.Coordinates
---@field latent integer the number of standard normals in a draw
local Networks = {}
Networks.__index = Networks

---@class (private) bgi.PosteriorSummary
---@field mean bgi.Tensor
---@field sd bgi.Tensor
---@field unit bgi.Tensor
---@field features bgi.Tensor

---@param values bgi.Tensor
---@param first integer
---@param last integer
---@return bgi.Tensor
local function slice_last_axis(values, first, last)
  return values:rank() == 3 and values:slice({}, {}, { first, last }) or values:slice { first, last }
end

---@param field_coordinates bgi.Coordinates
---@param element_count integer of the encoded measurement
---@return boolean
local function is_measurement_direct(field_coordinates, element_count)
  return coordinates.is_parameter_vector(field_coordinates) and element_count <= SETTINGS.max_direct_elements
end

---@private
---@param weights bgi.Weights
---@param y bgi.Tensor the encoded measurement
---@param is_synthetic? bgi.Tensor
---@return bgi.PosteriorSummary
function Networks:summarize_posterior(weights, y, is_synthetic)
  local named = { is_synthetic = SETTINGS.synthetic_gain * ops.tensor(is_synthetic or 0) }
  local output, prior_sds = self.encoder:apply(model_file.get_group(weights, "encoder"), y, named), self.coordinates.sds
  local count, is_small = prior_sds:shape()[prior_sds:rank()], coordinates.is_parameter_vector(self.coordinates)
  local min_sd = is_small and SETTINGS.min_parameter_sd or SETTINGS.min_field_sd
  local sd = prior_sds * (min_sd + ops.softplus(slice_last_axis(output, count + 1, 2 * count)) / math.log(2))
  local features = slice_last_axis(output, 2 * count + 1, -1)
  if is_measurement_direct(self.coordinates, y:count()) then
    features = ops.concat { SETTINGS.feature_gain * features, SETTINGS.direct_gain * y:reshape { -1 } }
  end
  return {
    mean = prior_sds * slice_last_axis(output, 1, count),
    sd = sd,
    unit = is_small and sd or ops.sqrt((sd ^ 4):sum() / (sd ^ 2):sum()),
    features = features,
  }
end

---@private
---@param weights bgi.Weights
---@param summary bgi.PosteriorSummary
---@param residual bgi.Tensor with noise
---@param sigma bgi.Tensor
---@return bgi.Tensor denoised
---@return bgi.Tensor signal_fraction k for G = 0
function Networks:denoise(weights, summary, residual, sigma)
  local sd, rank = summary.sd / summary.unit, residual:rank()
  local variance, count = sd * sd + sigma * sigma, residual:shape()[rank]
  local signal_fraction = sd * sd / variance
  local angles = SETTINGS.sigma_frequencies * ops.log(sigma)
  local gain = coordinates.is_parameter_vector(self.coordinates) and SETTINGS.direct_gain or 1
  local estimate = gain * (summary.mean + summary.unit * signal_fraction * residual)
  local output = self.denoiser:apply(weights, ops.concat({ residual / ops.sqrt(variance), estimate }, rank), {
    sigma = ops.clamp(sigma, denoiser.MIN_SIGMA, denoiser.MAX_SIGMA),
    signal_fraction = signal_fraction:mean(),
    sigma_features = ops.concat { ops.sin(angles), ops.cos(angles) },
    position = summary.features,
  })
  local logit = 2 * ops.log(sd / sigma) + SETTINGS.gate_gain * slice_last_axis(output, count + 1, 2 * count)
  local correction = sd * ops.exp(-ops.softplus(logit) / 2) * slice_last_axis(output, 1, count)
  return ops.sigmoid(logit) * residual + correction, signal_fraction
end

---@class (private) bgi.DiffusionErrors
---@field gaussian_loss bgi.Tensor the encoder's negative log density, for each coordinate
---@field squared_error bgi.Tensor of the denoiser, over sigma^2
---@field gaussian_error bgi.Tensor likewise, of the denoiser of the encoder's Gaussian
---@field expected_error bgi.Tensor the expectation of that

---@param weights bgi.Weights
---@param example { x: bgi.Tensor, y: bgi.Tensor, sigma: bgi.Tensor, is_synthetic?: bgi.Tensor }
---@param rng bgi.Rng
---@return bgi.DiffusionErrors
function Networks:compute_errors(weights, example, rng)
  local summary, sigma = self:summarize_posterior(weights, example.y, example.is_synthetic), example.sigma
  local gaussian_loss = (((example.x - summary.mean) / summary.sd) ^ 2 / 2 + ops.log(summary.sd)):mean()
  for _, name in ipairs { "mean", "sd", "unit" } do
    summary[name] = ops.stop_gradient(summary[name])
  end
  local residual = (example.x - summary.mean) / summary.unit
  local noisy = residual + sigma * rng:normal(residual:shape(), "float32")
  local denoised, signal_fraction = self:denoise(weights, summary, noisy, sigma)
  return {
    gaussian_loss = gaussian_loss,
    squared_error = (((denoised - residual) / sigma) ^ 2):mean(),
    gaussian_error = (((signal_fraction * noisy - residual) / sigma) ^ 2):mean(),
    expected_error = signal_fraction:mean(),
  }
end

---Runs the reverse process. Its normals are the latent vector, so a field is a function of that and the measurement, as
---for a conditional GAN.
---@param weights bgi.Weights
---@param y bgi.Tensor the encoded measurement
---@param named { z: bgi.Tensor }
---@return bgi.Tensor field on the network's scale
---@return bgi.Tensor is_rejected as from `coordinates.decode`
function Networks:apply(weights, y, named)
  local summary, step_normal_count = self:summarize_posterior(weights, y), #STEPS * self.coordinates.sds:count()
  local normals = named.z:slice({ 1, step_normal_count }):reshape { #STEPS, table.unpack(summary.mean:shape()) }
  local residual, previous = STEPS[1].sigma * normals[#STEPS], nil
  for index, step in ipairs(STEPS) do
    local denoised = self:denoise(weights, summary, residual, ops.tensor(step.sigma, "float32"))
    residual, previous = process.advance(step, residual, denoised, previous or denoised, normals[index]), denoised
  end
  local point = summary.mean + summary.unit * residual
  return coordinates.decode(self.coordinates, point, named.z:slice { step_normal_count + 1, -1 })
end

---@param encoder_layers bgi.Layer
---@param denoiser_network bgi.Network
---@param field_coordinates bgi.Coordinates
---@return bgi.DiffusionNetworks
function Networks.new(encoder_layers, denoiser_network, field_coordinates)
  return setmetatable({
    encoder = network.new("encoder", encoder_layers, {}),
    denoiser = denoiser_network,
    coordinates = field_coordinates,
    latent = #STEPS * field_coordinates.sds:count() + field_coordinates.mean:count(),
  }, Networks)
end

---@param field_coordinates bgi.Coordinates
---@param y_shape integer[] of the encoded measurement
---@param widths integer[]
---@param rng bgi.Rng
---@return bgi.DiffusionNetworks
function Networks.build(field_coordinates, y_shape, widths, rng)
  local shape = field_coordinates.sds:shape()
  local encoder_layers, denoiser_layers = layers.create(shape, y_shape, widths)
  local inputs = { input = y_shape, named = { is_synthetic = {} }, rng = rng:fork "encoder" }
  local encoder = network.build("encoder", encoder_layers, inputs)
  local feature_shape = { table.unpack(encoder.output) }
  shape[#shape] = 2 * shape[#shape]
  local y_count = arrays.count_elements(y_shape)
  local direct_count = is_measurement_direct(field_coordinates, y_count) and y_count or 0
  feature_shape[#shape] = feature_shape[#shape] - shape[#shape] + direct_count
  local named = { sigma = {}, signal_fraction = {}, position = feature_shape }
  named.sigma_features = { 2 * #SETTINGS.sigma_frequencies }
  local result = network.build("denoiser", denoiser_layers, { input = shape, named = named, rng = rng:fork "denoiser" })
  for name, weight in pairs(encoder.weights) do
    result.weights["encoder." .. name] = weight
  end
  return Networks.new(encoder_layers, result, field_coordinates)
end

return Networks

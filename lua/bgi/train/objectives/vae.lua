-- A variational autoencoder term for a prior's generator. The critic bounds the Wasserstein distance from below, and is
-- insensitive to a displaced edge. An encoder e whose codes are standard normal bounds that distance from above by the
-- mean of |x - g(e(x))| (Tolstikhin et al., 2018), which gives the generator a gradient at every pixel of every
-- example.
--
-- The codes are regularized toward a standard normal as in Kingma and Welling (2014). Each has noise of a learned SD,
-- and the loss is the evidence bound n log |x - g| + KL for a residual of n independent elements, times |x - g| / n, so
-- that its gradient is that of a distance. This regularization is weak, so the exported generator starts with a linear
-- layer that maps standard normals to the mean and covariance of the codes.

local compile = require "bgi.autodiff.compile"
local nn = require "bgi.nn"
local ops = require "bgi.tensor"

local SETTINGS = {
  residuals_per_latent = 8, -- n per latent; the noise then adds at most an eighth to the squared residual
  initial_log_sd = -3,
  log_sd_gain = 5, -- the log SDs change more than other weights, so their learning rate is multiplied by this
  min_squared_norm = 1e-12, -- keeps the gradient finite at a zero residual
}

---Names in checkpoints.
local ENCODER_PREFIX, NOISE_WEIGHT = "encoder.", "noise"

---@class (private) bgi.Vae
---@field private generator bgi.Network
---@field private encoder bgi.Network
local Vae = {}
Vae.__index = Vae

---@param weights bgi.Weights of both networks
---@return bgi.Weights generator_weights
---@return bgi.Weights encoder_weights
local function split_weights(weights)
  local generator_weights, encoder_weights = {}, {}
  for name, weight in pairs(weights) do
    if name:sub(1, #ENCODER_PREFIX) == ENCODER_PREFIX then
      encoder_weights[name:sub(#ENCODER_PREFIX + 1)] = weight
    else
      generator_weights[name] = weight
    end
  end
  return generator_weights, encoder_weights
end

---Adds the encoder's weights to the generator's, so that one update trains both.
---@param generator bgi.Network
---@param encoder bgi.Network from a field to a latent vector
---@return bgi.Vae
function Vae.new(generator, encoder)
  for name, weight in pairs(encoder.weights) do
    generator.weights[ENCODER_PREFIX .. name] = weight
  end
  generator.weights[ENCODER_PREFIX .. NOISE_WEIGHT] = ops.zeros(generator.input, "float32")
  return setmetatable({ generator = generator, encoder = encoder }, Vae)
end

---@private
---@param weights bgi.Weights of both networks
---@param x bgi.Tensor
---@return bgi.Tensor code
---@return bgi.Tensor log_sd of its noise
function Vae:encode_field(weights, x)
  local _, encoder_weights = split_weights(weights)
  local code = self.encoder:apply(encoder_weights, x, { x = x }):reshape { -1 }
  return code, SETTINGS.initial_log_sd + SETTINGS.log_sd_gain * encoder_weights[NOISE_WEIGHT]
end

---@param weights bgi.Weights of both networks
---@param x bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function Vae:compute_loss(weights, x, rng)
  local code, log_sd = self:encode_field(weights, x)
  local sd = ops.exp(log_sd)
  local z = code + sd * rng:normal(code:shape(), "float32")
  local residual = self.generator:apply(weights, z, { z = z }):reshape(x:shape()) - x
  local distance = ops.sqrt((residual * residual):sum() + SETTINGS.min_squared_norm)
  local divergence = ((code * code + sd * sd) / 2 - log_sd):sum()
  return distance + ops.stop_gradient(distance) * divergence / (SETTINGS.residuals_per_latent * #z)
end

---Returns the generator alone, as a function of standard normals.
---@param weights bgi.Weights of both networks
---@param training_fields bgi.Tensor on the networks' scale
---@param validation_fields? bgi.Tensor likewise
---@return bgi.Layer layers
---@return bgi.Weights weights
---@return bgi.Tensor? validation_latents under the returned generator
function Vae:export_generator(weights, training_fields, validation_fields)
  local encode = compile.compile(function(x)
    return self:encode_field(weights, x)
  end)
  local codes, log_sds = encode(compile.each(training_fields))
  local mean, dimension = codes:cast("float64"):mean(1), #log_sds[1]
  local deviations = codes - mean
  local noise_covariance = ops.eye(dimension) * ops.exp(2 * log_sds[1])
  local factor = ops.cholesky(ops.matmul(deviations:transpose(), deviations) / #codes + noise_covariance)
  local exported = { ["1.weight"] = factor:transpose():cast "float32", ["1.bias"] = mean:cast "float32" }
  for name, weight in pairs((split_weights(weights))) do
    exported["3." .. name] = weight
  end
  local latents = validation_fields
    and ops.solve(factor, (encode(compile.each(validation_fields)) - mean):transpose()):transpose()
  return nn.sequential { nn.dense(dimension), nn.keep "z", self.generator.layers }, exported, latents
end

return Vae

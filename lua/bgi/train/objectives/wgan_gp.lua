-- The Wasserstein GAN objective with a gradient penalty (Gulrajani et al., 2017), written for one example. If an
-- example has a measurement y, both networks are conditioned on it, and the penalty does not interpolate it.

local compile = require "bgi.autodiff.compile"
local objective = require "bgi.train.objective"
local ops = require "bgi.tensor"
local optim = require "bgi.train.optim"
local parse_options = require "bgi.train.options"
local tree = require "bgi.util.tree"

local SETTINGS = {
  min_squared_norm = 1e-12, -- keeps the penalty's gradient finite where the critic is constant
}

---@class bgi.AdversarialOptions: bgi.TrainingOptions
---@field critic_steps? integer critic steps per round, before the one generator step (5)
---@field penalty? number the weight of the gradient penalty (1)
---@field critic_optimiser? bgi.Optimiser (the same as `optimiser`)

---@class bgi.Example
---@field x bgi.Tensor a field, on the networks' scale
---@field y? bgi.Tensor its measurement

---@alias bgi.Regulariser fun(weights: table, example: bgi.Example, fake: bgi.Tensor, rng: bgi.Rng): bgi.Tensor

---@class bgi.Game
---@field generator bgi.Network
---@field critic? bgi.Network without one, `regulariser` is the whole loss
---@field latent integer
---@field penalty number
---@field partial? boolean whether the penalty's norm is over x alone
---@field regulariser? bgi.Regulariser an additional term of the generator's loss

local wgan_gp = {}

---@package
---@param function_name string
---@param raw_options any
---@param specs table<string, bgi.OptionSpec> additional options, and overrides
---@return table options
function wgan_gp.parse_options(function_name, raw_options, specs)
  local critic_specs = { critic_steps = { "count", 5 }, penalty = { "nonnegative", 1 }, critic_optimiser = { "table" } }
  local options = parse_options(function_name, raw_options, tree.merge(critic_specs, specs))
  options.critic_optimiser = options.critic_optimiser or options.optimiser
  optim.check_optimizer(function_name, "critic_optimiser", options.critic_optimiser)
  return options
end

---@package
---@param gan bgi.Game
---@param weights bgi.Weights of the generator
---@param example bgi.Example
---@param rng bgi.Rng
---@return bgi.Tensor
function wgan_gp.generate_field(gan, weights, example, rng)
  local z = rng:normal({ gan.latent }, "float32")
  return gan.generator:apply(weights, example.y or z, { z = z, y = example.y }):reshape(example.x:shape())
end

---@param gan bgi.Game
---@param weights bgi.Weights of the critic
---@param x bgi.Tensor
---@param y? bgi.Tensor
---@return bgi.Tensor
local function evaluate_critic(gan, weights, x, y)
  return gan.critic:apply(weights, x, { x = x, y = y }):reshape {}
end

---@package
---@param gan bgi.Game
---@param weights bgi.Weights of the critic
---@param example bgi.Example
---@param fake bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function wgan_gp.compute_penalty(gan, weights, example, fake, rng)
  local interpolated = example.x + rng:uniform(0, 1, {}, "float32") * (fake - example.x)
  local gradients = compile.grad(function(input)
    return evaluate_critic(gan, weights, input.x, input.y or example.y)
  end) { x = interpolated, y = not gan.partial and example.y or nil }
  local squared_norm = SETTINGS.min_squared_norm
  for _, gradient in ipairs((tree.flatten(gradients))) do
    squared_norm = squared_norm + (gradient * gradient):sum()
  end
  return gan.penalty * (ops.sqrt(squared_norm) - 1) ^ 2
end

---@package
---@param gan bgi.Game
---@param example bgi.Example
---@param rng bgi.Rng
---@return bgi.Weights gradient
---@return { distance: bgi.Tensor, penalty: bgi.Tensor } losses the estimated Wasserstein distance, and the penalty
function wgan_gp.compute_critic_gradient(gan, example, rng)
  local fake = wgan_gp.generate_field(gan, gan.generator.weights, example, rng)
  local gradient, values = objective.differentiate_terms(gan.critic.weights, {
    function(weights)
      return evaluate_critic(gan, weights, fake, example.y)
    end,
    function(weights)
      return -evaluate_critic(gan, weights, example.x, example.y)
    end,
    function(weights)
      return wgan_gp.compute_penalty(gan, weights, example, fake, rng)
    end,
  })
  return gradient, { distance = -values[1] - values[2], penalty = values[3] }
end

---@param gan bgi.Game
---@param example bgi.Example
---@param rng bgi.Rng
---@return bgi.Weights gradient
local function compute_generator_gradient(gan, example, rng)
  local function compute_loss(weights)
    local fake = wgan_gp.generate_field(gan, weights, example, rng)
    local loss = -evaluate_critic(gan, gan.critic.weights, fake, example.y)
    return gan.regulariser and loss + gan.regulariser(weights, example, fake, rng) or loss
  end
  return (objective.differentiate_terms(gan.generator.weights, { compute_loss }))
end

---@package
---@param gan bgi.Game
---@param options table from `parse_options`
---@return table objective a bgi.Objective without `draw_batch` and `create_model`
function wgan_gp.create_objective(gan, options)
  local critic_update = {
    name = "critic",
    network = gan.critic,
    optimizer = options.critic_optimiser,
    step_count = options.critic_steps,
    compute_gradient = function(example, rng)
      return wgan_gp.compute_critic_gradient(gan, example, rng)
    end,
  }
  local generator_update = {
    name = "generator",
    network = gan.generator,
    compute_gradient = function(example, rng)
      return compute_generator_gradient(gan, example, rng), {}
    end,
  }
  return {
    updates = { critic_update, generator_update },
    losses = {
      { name = "distance", title = "Wasserstein distance (critic's estimate)" },
      { name = "penalty", title = "gradient penalty" },
    },
    trainer_fields = { game = gan },
  }
end

return wgan_gp

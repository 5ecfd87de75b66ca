-- The objective of a conditional network: its networks and losses, and its validation.

local Validator = require "bgi.conditional.validation"
local defaults = require "bgi.conditional.defaults"
local energy_score = require "bgi.train.objectives.energy_score"
local model = require "bgi.conditional.model"
local network = require "bgi.nn.network"
local novelty = require "bgi.conditional.novelty"
local preprocess = require "bgi.conditional.preprocess"
local random = require "bgi.util.random"
local wgan_gp = require "bgi.train.objectives.wgan_gp"

---@param options table
---@param x_shape integer[]
---@param y_shape integer[] after encoding
---@param rng bgi.Rng
---@return bgi.Game
local function create_networks(options, x_shape, y_shape, rng)
  local latent = options.latent or defaults.get_latent_size(x_shape)
  local gan = { latent = latent, penalty = options.penalty, partial = options.gradient == "partial" }
  gan.generator = network.build("generator", options.generator or defaults.create_generator(x_shape, y_shape), {
    input = y_shape,
    named = { z = { latent }, y = y_shape },
    rng = rng:fork "generator",
  })
  network.check_output(gan.generator, x_shape)
  if options.critic ~= false then
    gan.critic = network.build("critic", options.critic or defaults.create_critic(x_shape, y_shape), {
      input = x_shape,
      named = { x = x_shape, y = y_shape },
      rng = rng:fork "critic",
    })
    network.check_output(gan.critic, {})
  end
  if options.score > 0 then
    gan.regulariser = energy_score.create_regularizer(gan, options.score, options.score_draws)
  end
  return gan
end

---@param curves table<string, number[]>
---@return table[] panels
local function get_calibration_panels(curves)
  local lines = {
    { x = curves.round, y = curves.error, label = "error of the mean" },
    { x = curves.round, y = curves.spread, label = "posterior SD" },
  }
  return { { lines = lines, title = "RMS, equal when calibrated", xlabel = "round" } }
end

---@param options table
---@param source bgi.Pairs
---@return bgi.Objective
local function create_objective(options, source)
  local rng = random.new(options.seed)
  local preprocessing = preprocess.fit(options, preprocess.sample_pairs(options, source, rng:fork "scales"))
  local gan = create_networks(options, source.shape, preprocessing.encoded_shape, rng)
  local objective = gan.critic and wgan_gp.create_objective(gan, options) or energy_score.create_objective(gan)
  local validator, novelty_detector -- created on first use, since both simulate many pairs
  objective.draw_batch = preprocess.create_batch_function(source, preprocessing, options.batch)
  objective.validation = {
    count = source.validation_count,
    metrics = { "error", "spread" },
    is_significantly_better = Validator.is_significantly_better,
    get_panels = get_calibration_panels,
    evaluate = function(weights)
      validator = validator or Validator.new(source, gan, preprocessing, rng:fork "validation")
      return validator:evaluate_weights(weights)
    end,
  }
  function objective.create_model(weights, recipe, metrics)
    novelty_detector = novelty_detector or novelty.fit(source, preprocessing.encoding, rng:fork "novelty")
    local result = model.new({
      latent = gan.latent,
      shape = source.shape,
      measurement_shape = source.measurement_shape,
      scaling = preprocessing.scaling,
      generator = gan.generator.layers,
      perturbation = validator:find_perturbation_sd(weights, metrics.spread),
      validation = { round = metrics.round, score = metrics.score, error = metrics.error, spread = metrics.spread },
      recipe = recipe,
    }, { generator = weights, encoding = preprocessing.encoding, novelty = novelty_detector })
    result.forward, result.noise = options.forward, options.noise
    return result
  end

  return objective
end

return create_objective

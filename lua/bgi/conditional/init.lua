-- A conditional Wasserstein GAN, trained on pairs of a field x and its measurement y, whose
-- generator g(z, y) draws from the posterior of any new measurement (Ray, Esandi, Dasgupta and Oberai, 2023).

local check = require "bgi.util.check"
local create_objective = require "bgi.conditional.objective"
local defaults = require "bgi.conditional.defaults"
local network = require "bgi.nn.network"
local optim = require "bgi.train.optim"
local pair_job = require "bgi.conditional.pair_job"
local probe_network = require "bgi.nn.probe"
local trainer = require "bgi.train.trainer"
local wgan_gp = require "bgi.train.objectives.wgan_gp"

local SETTINGS = {
  max_score_draws = 64,
}

---@class bgi.CwganOptions: bgi.PairOptions, bgi.AdversarialOptions
---@field latent? integer the length of the latent vector (that of a field, but from 16 to 64)
---@field generator? bgi.Layer from y, with "z" and "y" named, to a field on the scale -1 to 1 (chosen from the shapes)
---@field critic? bgi.Layer|false from a field, with "x" and "y" named, to a scalar; or none (chosen from the shapes)
---@field critic_steps? integer critic steps per round (1, or 4 without the score)
---@field gradient? "full"|"partial" the penalty's norm is over x and y, or over x (full)
---@field score? number the weight of a proper score in the generator's loss, which calibrates the posterior SD (30)
---@field score_draws? integer the draws per example from which the score is computed (4)

---@param options table
---@param identity table of the pairs
---@param gains? number[]
---@return table? probes of the custom layers, for a recipe
local function probe_custom_layers(options, identity, gains)
  local x, y, components = identity.fields.shape, identity.measurements.shape, options.components
  local latent = options.latent or defaults.get_latent_size(x)
  -- If the data determine the component count, the networks accept any count.
  y = components and { components == true and 1 or components } or y
  local custom = {
    generator = probe_network("generator", options.generator, y, { z = { latent }, y = y }, gains),
    critic = probe_network("critic", options.critic, x, { x = x, y = y }, gains),
  }
  return next(custom) and custom or nil
end

---@param raw_options bgi.CwganOptions
---@return table options
local function parse_options(raw_options)
  -- The score is an ordinary loss, which trains better with larger betas than an adversarial one.
  local has_score = type(raw_options) == "table" and raw_options.score ~= 0
  local options = wgan_gp.parse_options("cwgan", raw_options, pair_job.add_option_specs(raw_options, {
    optimiser = { "table", optim.adam(has_score and { momentum = 0.9, decay = 0.99, warmup = 100 } or nil) },
    critic_optimiser = { "table", has_score and optim.adam() or nil },
    latent = { "count" },
    generator = { "any" },
    critic = { "any" },
    critic_steps = { "count", has_score and 1 or 4 },
    gradient = { "string", "full", one_of = { "full", "partial" } },
    score = { "nonnegative", 30 },
    score_draws = { "count", 4 },
  }))
  pair_job.check_options("cwgan", options)
  if options.score_draws < 2 or options.score_draws > SETTINGS.max_score_draws then
    local message = "cwgan: score_draws must be between 2 and %d, but is %d"
    check.raise_error(message, SETTINGS.max_score_draws, options.score_draws)
  elseif options.critic == false and not has_score then
    check.raise_error "cwgan: with critic = false and score = 0 there is no loss; keep one of them"
  end
  for _, name in ipairs { "generator", "critic" } do
    options[name] = options[name] and network.check_layer("cwgan", name, options[name])
  end
  return options
end

---@param raw_options bgi.CwganOptions
---@return bgi.TrainingJob
local function create_job(raw_options)
  return pair_job.create("cwgan", parse_options(raw_options), create_objective, probe_custom_layers)
end

---Trains a network that draws from the posterior of any measurement, unless a matching one is shipped or was trained
---earlier.
---@class bgi.cwgan
---@overload fun(options: bgi.CwganOptions): bgi.ConditionalModel
local cwgan = {}

---Returns the same training, for a script to step in its own loop. It uses neither the cache nor the output directory.
---@param options bgi.CwganOptions
---@return bgi.Trainer
function cwgan.trainer(options)
  return trainer.new(create_job(options))
end

return setmetatable(cwgan --[[@as table]], {
  __call = function(_, raw_options)
    return pair_job.load_or_train(create_job(raw_options))
  end,
})

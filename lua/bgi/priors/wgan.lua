-- Training a prior on example fields, as a Wasserstein GAN with a gradient penalty and an optional encoder.

local Vae = require "bgi.train.objectives.vae"
local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local config = require "bgi.train.config"
local dataset = require "bgi.data.dataset"
local defaults = require "bgi.nn.defaults"
local load_or_train = require "bgi.train.load_or_train"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local optim = require "bgi.train.optim"
local prior = require "bgi.priors.learned"
local probe_network = require "bgi.nn.probe"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local trainer = require "bgi.train.trainer"
local training_fields = require "bgi.priors.training_fields"
local wgan_gp = require "bgi.train.objectives.wgan_gp"

local SETTINGS = {
  plotted_field_count = 32,
}

---@class bgi.WganOptions: bgi.AdversarialOptions, bgi.SpatialOptions
---@field data bgi.Dataset|bgi.Tensor|string the example fields
---@field latent? integer the length of the latent vector (16)
---@field generator? bgi.Layer from the latent vector to a field on the scale -1 to 1 (chosen from the field's size)
---@field critic? bgi.Layer from a field to a scalar (chosen from the field's size)
---@field encoder? bgi.Layer|boolean from a field to its latent vector, or true for a default; for sharp edges (false)
---@field reconstruction? number the weight of the encoder's loss term, relative to the critic's (10)
---@field scale? "linear"|"log" a log scale keeps fields positive (linear)
---@field store_validation? boolean|integer store all held-out fields, or this many, for the generator's error (true)

---@param options table
---@param shape? integer[] of a field; nil if the data file is absent
---@param gains? number[]
---@return table? probes
local function probe_custom_layers(options, shape, gains)
  local latent_shape, encoder = { options.latent }, options.encoder ~= true and options.encoder or nil
  local probes = {
    generator = probe_network("generator", options.generator, latent_shape, { z = latent_shape }, gains),
    critic = shape and probe_network("critic", options.critic, shape, { x = shape }, gains),
    encoder = shape and probe_network("encoder", encoder, shape, { x = shape }, gains),
  }
  return next(probes) and probes or nil
end

---@param raw_options bgi.WganOptions
---@return table options
local function parse_options(raw_options)
  local encoder = type(raw_options) == "table" and raw_options.encoder or nil
  local options = wgan_gp.parse_options("wgan", raw_options, {
    encoder = { "any" },
    reconstruction = { "positive", encoder and 10 },
    critic_steps = encoder and { "count", 1 },
    optimiser = encoder and { "table", optim.adam { momentum = 0.9, decay = 0.99, warmup = 100 } },
    critic_optimiser = encoder and { "table", optim.adam() },
    data = { "any", required = true },
    latent = { "count", 16 },
    generator = { "any" },
    critic = { "any" },
    scale = { "string", "linear", one_of = { "linear", "log" } },
    spatial_rank = axes.SPATIAL_RANK_OPTION,
    store_validation = { "boolean|count", true },
  })
  options.data, options.encoder = dataset(options.data), encoder
  options.spatial_rank = options.data:merge_spatial_rank("wgan", options.spatial_rank)
  if options.reconstruction and not encoder then
    check.raise_error("wgan: reconstruction = %g needs an encoder, such as encoder = true", options.reconstruction)
  end
  for _, name in ipairs { "generator", "critic", encoder ~= true and "encoder" or nil } do
    options[name] = options[name] and network.check_layer("wgan", name, options[name])
  end
  return options
end

---@param options table
---@return bgi.Game
---@return bgi.Vae?
local function create_networks(options)
  local shape, latent_shape, rng = options.data:shape(), { options.latent }, random.new(options.seed)
  local function build_network(name, layers, input_name, input_shape, output_shape)
    local named = { [input_name] = input_shape }
    local result = network.build(name, layers, { input = input_shape, named = named, rng = rng:fork(name) })
    network.check_output(result, output_shape)
    return result
  end
  local rank = options.spatial_rank and axes.resolve_spatial_rank("wgan", shape, options.spatial_rank)
  if not rank and (not (options.generator and options.critic) or options.encoder == true) then
    defaults.check_unambiguous("wgan", shape)
  end
  local generator_layers = options.generator or defaults.create_generator(shape, rank)
  local gan = {
    generator = build_network("generator", generator_layers, "z", latent_shape, shape),
    critic = build_network("critic", options.critic or defaults.create_encoder(shape, 1, rank), "x", shape, {}),
    latent = options.latent,
    penalty = options.penalty,
  }
  if not options.encoder then
    return gan
  end
  local layers = options.encoder == true and defaults.create_encoder(shape, options.latent, rank) or options.encoder
  local vae = Vae.new(gan.generator, build_network("encoder", layers, "x", shape, latent_shape))
  function gan.regulariser(weights, example, _, stream)
    return options.reconstruction * vae:compute_loss(weights, example.x, stream)
  end
  return gan, vae
end

---@param options table
---@return bgi.Objective
local function create_objective(options)
  local data = options.data
  local gan, vae = create_networks(options)
  local validation = training_fields.select_validation_fields(data, options.store_validation)
  local field_scaling, read_scaled = training_fields.fit_scaling(options)
  local objective = wgan_gp.create_objective(gan, options)
  function objective.draw_batch(rng)
    return { x = compile.each(read_scaled(rng:integer(1, data:count(), { options.batch }))) }
  end

  function objective.create_model(weights, recipe)
    local header = { latent = options.latent, shape = data:shape(), scaling = field_scaling, recipe = recipe }
    local layers, latents = gan.generator.layers, nil
    if vae then
      local indices = arrays.subsample_indices(data:count(), training_fields.get_sample_count(data))
      local fields = read_scaled(ops.tensor(indices))
      local scaled_validation = validation and scaling.to_network(field_scaling, validation):cast "float32"
      layers, weights, latents = vae:export_generator(weights, fields, scaled_validation)
    end
    header.generator = layers
    return prior.new(header, weights, validation, latents)
  end

  function objective.plot_samples(model, directory)
    training_fields.plot_samples(data, model, directory, SETTINGS.plotted_field_count)
  end

  return objective
end

---@param raw_options bgi.WganOptions
---@return bgi.TrainingJob
local function create_job(raw_options)
  local options = parse_options(raw_options)
  local recipe = config.create_recipe("wgan", options, options.data:compute_identity())
  recipe.store_validation, recipe.custom = nil, probe_custom_layers(options, recipe.data and recipe.data.shape)
  return {
    options = options,
    recipe = recipe,
    create_objective = create_objective,
    kind = "prior",
    restore = prior.restore,
    finish = prior.project_validation,
    get_content = function()
      local content = options.data:get_content()
      function content.probe_layers()
        return probe_custom_layers(options, options.data:shape(), config.LAYER_GAINS)
      end

      return content
    end,
  }
end

---The recipe omits `store_validation`, so a reused network may have been saved with a different count.
---@param model bgi.LearnedPrior
---@param job bgi.TrainingJob
local function update_validation_fields(model, job)
  local store_validation = job.options.store_validation
  if not store_validation then
    model.validation, model.validation_latents = nil, nil
  elseif job.recipe.data then
    local data = model.recipe.sketch and job.options.data or job.options.data:as_format_1()
    if #(model.validation or {}) ~= training_fields.count_validation_fields(data, store_validation) then
      prior.set_validation(model, training_fields.select_validation_fields(data, store_validation))
      model.validation_latents = nil
    end
  end
end

---Trains a prior on example fields, unless a matching network is shipped or was trained earlier.
---@class bgi.wgan
---@overload fun(options: bgi.WganOptions): bgi.LearnedPrior
local wgan = {}

---Returns the same training, for a script to step in its own loop. It uses neither the cache nor the output directory.
---@param options bgi.WganOptions
---@return bgi.Trainer
function wgan.trainer(options)
  return trainer.new(create_job(options))
end

return setmetatable(wgan --[[@as table]], {
  __call = function(_, raw_options)
    local job = create_job(raw_options)
    local model = load_or_train(job)
    update_validation_fields(model, job)
    return model
  end,
})

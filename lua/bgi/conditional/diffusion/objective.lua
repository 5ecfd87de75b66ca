-- The objective of a conditional diffusion model: its loss, its validation and the resulting model.

local Networks = require "bgi.conditional.diffusion.networks"
local Validator = require "bgi.conditional.validation"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local coordinates = require "bgi.conditional.diffusion.coordinates"
local denoising = require "bgi.train.objectives.denoising"
local layers = require "bgi.conditional.diffusion.layers"
local model = require "bgi.conditional.model"
local novelty = require "bgi.conditional.novelty"
local ops = require "bgi.tensor"
local preprocess = require "bgi.conditional.preprocess"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local synthetic_pairs = require "bgi.conditional.diffusion.synthetic_pairs"
local tree = require "bgi.util.tree"

local SETTINGS = {
  parameters = { widths = { 64, 64, 64 }, max_batch = 256, sigma_factor = 0.4 },
  field = { widths = { 128, 128, 128 }, max_batch = 512, sigma_factor = 1 },
  image = { widths = { 24, 32, 48, 64 }, max_batch = 32, sigma_factor = 2 },
  batch_elements = 1 << 16,
  validation_batch_count = 16,
  max_validation_elements = 1 << 24,
  max_calibration_elements = 1 << 16, -- of the held-out fields for which the final model draws
  min_calibration_count = 4,
  min_validation_sigma = 0.005,
  max_validation_sigma = 20,
  gaussian_weight = 0.3, -- of the encoder's loss
  outlier_loss = 20, -- an example's loss grows only logarithmically above this
}

local LOG_SIGMA_RANGE = math.log(SETTINGS.max_validation_sigma / SETTINGS.min_validation_sigma)

---@class (private) bgi.DiffusionSetup
---@field source bgi.Pairs
---@field preprocessing bgi.Preprocessing
---@field networks bgi.DiffusionNetworks
---@field batch_size integer
---@field sigma_factor number on the noise levels of a prior

---@param options table
---@param source bgi.Pairs
---@param rng bgi.Rng
---@return bgi.DiffusionSetup
local function create_setup(options, source, rng)
  if options.network == "unet" and #source.shape < 2 then
    local message = "train_conditional_diffusion: network = \"unet\" requires images, but a field has shape %s"
    check.raise_error(message, check.format_shape(source.shape))
  end
  local sample = preprocess.sample_pairs(options, source, rng:fork "scales")
  local field_coordinates = coordinates.fit(scaling.to_network(sample.scaling, sample.fields), options.network)
  local is_image = coordinates.is_image(field_coordinates)
  if is_image and options.components == nil and layers.is_on_grid(source.shape, source.measurement_shape) then
    options = tree.merge({ components = false }, options)
  end
  local preprocessing = preprocess.fit(options, sample)
  local defaults = coordinates.is_parameter_vector(field_coordinates) and SETTINGS.parameters
    or is_image and SETTINGS.image or SETTINGS.field
  local element_count = is_image and field_coordinates.sds:count() or 1
  return {
    source = source,
    sigma_factor = defaults.sigma_factor,
    preprocessing = preprocessing,
    networks = Networks.build(field_coordinates, preprocessing.encoded_shape, options.widths or defaults.widths, rng),
    batch_size = options.batch or arrays.limit_count(defaults.max_batch, element_count, SETTINGS.batch_elements),
  }
end

---Its sigmas are log-uniform.
---@param setup bgi.DiffusionSetup
---@param rng bgi.Rng
---@return table batch
local function make_validation_batch(setup, rng)
  local source, preprocessing = setup.source, setup.preprocessing
  local x, y = source:get_pairs(arrays.make_range(source.count + 1, source.count + source.held_out_count), rng)
  local size, count = math.max(x[1]:count(), y[1]:count()), SETTINGS.validation_batch_count * setup.batch_size
  local indices = denoising.select_validation_indices(#x,
    arrays.limit_count(count, size, SETTINGS.max_validation_elements))
  x = scaling.to_network(preprocessing.scaling, x):cast "float32"
  return denoising.make_batch({
    x = coordinates.encode(setup.networks.coordinates, x):take(indices),
    y = preprocess.encode_measurements(preprocessing, y:take(indices), rng),
    sigma = SETTINGS.min_validation_sigma * ops.exp(ops.linspace(0, LOG_SIGMA_RANGE, #indices)):cast "float32",
  }, rng)
end

---@param setup bgi.DiffusionSetup
---@param weights bgi.Weights
---@param rng bgi.Rng
---@return bgi.ConditionalMetrics
local function measure_calibration(setup, weights, rng)
  local networks = setup.networks
  local count = SETTINGS.max_calibration_elements // networks.coordinates.sds:count()
  local sampler = { latent = networks.latent, generator = networks }
  count = math.max(count, SETTINGS.min_calibration_count)
  return Validator.new(setup.source, sampler, setup.preprocessing, rng, count):evaluate_weights(weights)
end

---A pair far outside the encoder's Gaussian can have a million times the usual loss, and would dominate the optimizer's
---moments for hundreds of rounds.
---@param loss bgi.Tensor of one example
---@return bgi.Tensor
local function compress_outlier(loss)
  local limit = SETTINGS.outlier_loss
  return ops.minimum(loss, limit) + limit * ops.log(ops.maximum(loss, limit) / limit)
end

---@param options table
---@param source bgi.Pairs
---@param train fun(options: table): bgi.ConditionalModel trains another such model
---@return bgi.Objective
local function create_objective(options, source, train)
  local rng = random.new(options.seed)
  local setup = create_setup(options, source, rng)
  local networks, preprocessing = setup.networks, setup.preprocessing
  local function compute_loss(weights, example, noise_rng)
    local errors = networks:compute_errors(weights, example, noise_rng)
    return compress_outlier(errors.squared_error / errors.expected_error)
      + SETTINGS.gaussian_weight * compress_outlier(errors.gaussian_loss)
  end
  -- The negative log density of a coordinate, up to a constant, is the Gaussian's plus the integral of the difference
  -- of the two denoisers' errors over ln(sigma) (Kong, Brekelmans and Ver Steeg, 2023).
  local function estimate_log_loss(weights, example, noise_rng)
    local errors = networks:compute_errors(weights, example, noise_rng)
    return errors.gaussian_loss + LOG_SIGMA_RANGE * (errors.squared_error - errors.gaussian_error)
  end
  local validation_batch = make_validation_batch(setup, rng:fork "validation")
  local objective = denoising.define_objective(networks.denoiser, validation_batch, compute_loss, estimate_log_loss)
  local draw_pairs = preprocess.create_batch_function(source, preprocessing, setup.batch_size)
  local mix_pairs = synthetic_pairs.is_applicable(options, setup)
    and synthetic_pairs.create_mixer(options, setup, train, rng:fork "synthetic")
  function objective.draw_batch(batch_rng, round)
    local batch = draw_pairs(batch_rng, round)
    local x, y = coordinates.encode(networks.coordinates, batch.x.rows), batch.y.rows
    local parts = mix_pairs and mix_pairs(x, y, batch_rng) or { x = x, y = y }
    parts.sigma = setup.sigma_factor * denoising.draw_sigmas(batch_rng, #x)
    return denoising.make_batch(parts, batch_rng)
  end

  function objective.create_model(weights, recipe, result)
    local metrics = measure_calibration(setup, weights, rng:fork "validation")
    return model.new({
      kind = recipe.method,
      latent = networks.latent,
      shape = source.shape,
      measurement_shape = source.measurement_shape,
      scaling = preprocessing.scaling,
      encoder = networks.encoder.layers,
      generator = networks.denoiser.layers,
      perturbation = 0,
      validation = { round = result.round, score = result.score, error = metrics.error, spread = metrics.spread },
      recipe = recipe,
    }, {
      generator = weights,
      coordinates = networks.coordinates,
      focus = options.focus,
      encoding = preprocessing.encoding,
      novelty = novelty.fit(source, preprocessing.encoding, rng:fork "novelty"),
    })
  end

  return objective
end

return create_objective

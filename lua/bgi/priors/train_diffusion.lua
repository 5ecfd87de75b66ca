-- Training a diffusion prior: a U-Net on crops of images or volumes, or a residual network on vectors.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local config = require "bgi.train.config"
local dataset = require "bgi.data.dataset"
local denoising = require "bgi.train.objectives.denoising"
local denoising_examples = require "bgi.data.denoising_examples"
local diffusion = require "bgi.priors.diffusion"
local field_statistics = require "bgi.data.field_statistics"
local load_or_train = require "bgi.train.load_or_train"
local network = require "bgi.nn.network"
local optim = require "bgi.train.optim"
local parse_training_options = require "bgi.train.options"
local progress = require "bgi.util.progress"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local trainer = require "bgi.train.trainer"
local training_fields = require "bgi.priors.training_fields"

local SETTINGS = {
  round_count = 7000,
  image = {
    type = "denoising_unet",
    widths = { 32, 48, 64, 96 },
    max_batch = 32,
    validation_batches = 8,
    batch_cells = 1 << 15, -- with the default widths; the rounds then take about 100 TFLOP
    width_per_channel = 2, -- a narrower network cannot pass the noise of every channel to its output
  },
  volume = {
    type = "denoising_volume_unet",
    widths = { 48, 64, 96 },
    max_batch = 32,
    validation_batches = 8,
    batch_cells = 200000,
    width_per_channel = 16, -- the network reads 8 voxels as one cell
  },
  vector = { type = "denoising_mlp", widths = { 96, 96, 96 }, max_batch = 128, validation_batches = 16 },
  crop_side = 64, -- a volume's crops have half of it
  volume_crop_margin = 2, -- so that the blocks of 2x2x2 voxels start at either parity, which delays memorization
  min_volume_side_with_margin = 16,
  max_width_count = 8,
  max_plotted_fields = 16,
  max_plotted_elements = 1 << 16,
}

---@class bgi.DiffusionOptions: bgi.TrainingOptions, bgi.SpatialOptions
---@field data bgi.Dataset|bgi.Tensor|string the example fields
---@field scale? "linear"|"log" a log scale keeps fields positive (linear)
---@field rounds? integer the maximum number of training iterations (7000)
---@field batch? integer the batch size (32,768 pixels or 200,000 voxels in at most 32 crops, or 128 vectors)
---@field optimiser? bgi.Optimiser (`bgi.optim.muon()`)
---@field crop? integer the maximum side of the crops that a U-Net trains on (64, or 32 for volumes)
---@field widths? integer[] by level: images { 32, 48, 64, 96 }, volumes { 48, 64, 96 }, vectors { 96, 96, 96 }
---@field store_validation? boolean|integer store all held-out fields in the prior, or this many (true)

---@param raw_options bgi.DiffusionOptions
---@return table options
local function parse_options(raw_options)
  local options = parse_training_options("train_diffusion", raw_options, {
    data = { "any", required = true },
    scale = { "string", "linear", one_of = { "linear", "log" } },
    rounds = { "count", SETTINGS.round_count },
    batch = { "count" },
    optimiser = { "table", optim.muon() },
    crop = { "count" },
    spatial_rank = axes.SPATIAL_RANK_OPTION,
    widths = { "shape" },
    store_validation = { "boolean|count", true },
  })
  if options.widths and (#options.widths == 0 or #options.widths > SETTINGS.max_width_count) then
    local message = "train_diffusion: widths has %d elements, expected 1 to %d"
    check.raise_error(message, #options.widths, SETTINGS.max_width_count)
  end
  options.data = dataset(options.data)
  options.spatial_rank = options.data:merge_spatial_rank("train_diffusion", options.spatial_rank)
  options.crop = options.crop or SETTINGS.crop_side // (options.spatial_rank == 3 and 2 or 1)
  return options
end

---@param options table
---@return integer[]? crop_size nil for fields that are modeled as vectors
local function choose_crop_size(options)
  local shape = options.data:shape()
  local pooled_axes = scaling.get_pooled_axes(shape)
  if not (options.spatial_rank or pooled_axes[2] == 2 and pooled_axes[3] == 3) then
    return nil
  end
  local crop_size = {}
  for axis = 1, axes.resolve_spatial_rank("train_diffusion", shape, options.spatial_rank) do
    local has_margin = options.spatial_rank == 3 and shape[axis] >= SETTINGS.min_volume_side_with_margin
    crop_size[axis] = math.min(shape[axis] - (has_margin and SETTINGS.volume_crop_margin or 0), options.crop)
  end
  return crop_size[2] and crop_size
end

---@param widths integer[] of a U-Net
---@param spatial_rank integer
---@return number cost proportional to the operations for each cell
local function estimate_cost(widths, spatial_rank)
  local cost = 0
  for level, width in ipairs(widths) do
    cost = cost + width ^ 2 / 2 ^ (spatial_rank * level)
  end
  return cost
end

---Many channels widen the network, and a smaller batch then keeps the cost of a round.
---@param defaults table
---@param crop_shape integer[] with channels last
---@return integer[] widths
---@return integer batch_size
local function choose_unet_defaults(defaults, crop_shape)
  local widths, rank = {}, #crop_shape - 1
  for level, width in ipairs(defaults.widths) do
    widths[level] = math.max(width, defaults.width_per_channel * crop_shape[#crop_shape])
  end
  local count = defaults.batch_cells * estimate_cost(defaults.widths, rank) / estimate_cost(widths, rank)
  for axis = 1, rank do
    count = count / crop_shape[axis]
  end
  return widths, math.min(math.ceil(count), defaults.max_batch)
end

---@param layers bgi.Layer
---@param source bgi.ExampleSource
---@param statistics bgi.FieldStatistics
---@param options table
---@return bgi.DenoisingProblem
local function create_problem(layers, source, statistics, options)
  local shape, named = source.shape, { sigma = {}, signal_fraction = {} }
  if source.position then
    named.position = { table.unpack(shape) }
    named.position[#shape] = source.position:shape()[#shape]
  end
  local rng = random.new(options.seed):fork "denoiser"
  local problem = { network = network.build("denoiser", layers, { input = shape, named = named, rng = rng }) }
  problem.data_sd = source.components and source.components.sds or field_statistics.SIGMA_DATA
  if statistics.low and not source.components then
    local pixel_shape = options.data:shape()
    table.move({ 1, 1, 1 }, 1, #shape - 1, 1, pixel_shape)
    problem.low = statistics.low:broadcast(pixel_shape):reshape({ -1 }):cast "float32"
    problem.high = statistics.high:broadcast(pixel_shape):reshape({ -1 }):cast "float32"
  end
  return problem
end

---@param source bgi.ExampleSource
---@param fields bgi.Tensor float32, on the internal scale
---@param rng bgi.Rng
---@return table batch
local function make_batch(source, fields, rng)
  local examples, positions = source.extract(fields, rng)
  return denoising.make_batch({ x = examples, position = positions }, rng)
end

---@param source bgi.ExampleSource
---@param data bgi.Dataset
---@param field_scaling bgi.Scaling
---@param count integer of the examples; each held-out field recurs with other crops and noise levels
---@return table batch
local function make_validation_batch(source, data, field_scaling, count)
  local fields = data:validation()
  scaling.check_domain(fields:min():item(), field_scaling.kind)
  local indices = denoising.select_validation_indices(#fields, count)
  return make_batch(source, scaling.to_network(field_scaling, fields):cast "float32":take(indices), random.new(0))
end

---@param options table
---@return bgi.Objective
local function create_objective(options)
  local data, crop_size = options.data, choose_crop_size(options)
  local range_scaling, read_scaled = training_fields.fit_scaling(options)
  local sample = data:sample(training_fields.get_sample_count(data))
  local statistics, standardize, encoded = field_statistics.compute(sample, range_scaling, options.spatial_rank)
  local source = crop_size and denoising_examples.from_images(encoded, crop_size)
    or denoising_examples.from_vectors(encoded)
  local defaults = SETTINGS.vector
  local widths, batch_size = defaults.widths, defaults.max_batch
  if crop_size then
    defaults = #crop_size == 3 and SETTINGS.volume or SETTINGS.image
    widths, batch_size = choose_unet_defaults(defaults, source.shape)
  end
  batch_size = options.batch or batch_size
  local layers = { type = defaults.type, widths = options.widths or widths }
  local objective = denoising.create_objective(
    create_problem(layers, source, statistics, options),
    make_validation_batch(source, data, statistics.scaling, defaults.validation_batches * batch_size)
  )
  function objective.draw_batch(rng)
    return make_batch(source, standardize(read_scaled(rng:integer(1, data:count(), { batch_size }))), rng)
  end

  function objective.create_model(weights, recipe, result)
    return diffusion.new {
      shape = data:shape(),
      spatial_rank = options.spatial_rank,
      layers = layers,
      weights = weights,
      statistics = statistics,
      position = source.position,
      components = source.components,
      validation = training_fields.select_validation_fields(data, options.store_validation),
      recipe = recipe,
      training = result and { round = result.round, validation_loss = result.score },
    }
  end

  return objective
end

---A draw costs as much as several rounds, so only the final prior has a sample sheet.
---@param prior bgi.DiffusionPrior
---@param options table
local function report_result(prior, options)
  if prior.training.round < options.rounds then
    local message = "using the weights of round %d of at most %d, after which the validation loss rose"
    progress.note(message, prior.training.round, options.rounds)
  end
  local count = SETTINGS.max_plotted_elements // arrays.count_elements(prior.shape)
  if options.out and count > 0 then
    training_fields.plot_samples(options.data, prior, options.out, math.min(count, SETTINGS.max_plotted_fields))
  end
end

---@param raw_options bgi.DiffusionOptions
---@return bgi.TrainingJob
local function create_job(raw_options)
  local options = parse_options(raw_options)
  local recipe = config.create_recipe("diffusion", options, options.data:compute_identity())
  recipe.store_validation = nil
  return {
    options = options,
    recipe = recipe,
    create_objective = create_objective,
    kind = "diffusion",
    restore = diffusion.restore,
    finish = function(prior)
      report_result(prior, options)
    end,
    get_content = function()
      return options.data:get_content()
    end,
  }
end

---Trains a diffusion prior on example fields, unless a matching one is shipped or was trained earlier.
---@class bgi.train_diffusion
---@overload fun(options: bgi.DiffusionOptions): bgi.DiffusionPrior
local train_diffusion = {}

---Returns the same training, for a script to step in its own loop. It uses neither the cache nor the output directory.
---@param options bgi.DiffusionOptions
---@return bgi.Trainer
function train_diffusion.trainer(options)
  return trainer.new(create_job(options))
end

return setmetatable(train_diffusion --[[@as table]], {
  __call = function(_, raw_options)
    local job = create_job(raw_options)
    local prior, options = load_or_train(job), job.options
    -- The recipe omits `store_validation`, so a reused prior may have been saved with another count.
    if not options.store_validation then
      prior.validation = nil
    elseif job.recipe.data then
      prior.validation = training_fields.select_validation_fields(options.data, options.store_validation)
    end
    return prior
  end,
})

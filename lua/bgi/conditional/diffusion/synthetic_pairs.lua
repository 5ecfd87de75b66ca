-- Further training pairs from a learned simulator. A likelihood is usually much simpler than its posterior, so the same
-- stored pairs determine it better. A diffusion model of the measurement given the parameters is trained first, and its
-- draws keep the posterior's networks from memorizing those pairs. The networks are told which pairs are synthetic, and
-- are validated and used as for real ones, so they can correct the learned simulator's errors.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local coordinates = require "bgi.conditional.diffusion.coordinates"
local dataset = require "bgi.data.dataset"
local model = require "bgi.conditional.model"
local ops = require "bgi.tensor"
local preprocess = require "bgi.conditional.preprocess"
local scaling = require "bgi.nn.scaling"

local SETTINGS = {
  max_measurement_elements = 64,
  min_pair_count = 500,
  min_epoch_count = 10, -- a shorter training does not memorize its pairs
  round_fraction = 0.3, -- for the learned simulator
  min_round_count = 1500, -- unless the whole training is shorter; an undertrained simulator is too noisy
  real_interval = 5, -- every fifth row of a batch is real; the rows are in order of their noise levels
  synthetic_epoch_count = 10,
  max_synthetic_count = 200000,
  jitter = 0.1, -- times the difference of two parameter vectors, which has the prior's correlations
}

local synthetic_pairs = {}

---@param options table
---@param setup bgi.DiffusionSetup
---@return boolean
function synthetic_pairs.is_applicable(options, setup)
  local pair_count = setup.source.count
  return options.synthetic and options.measurements ~= nil and not setup.preprocessing.encoding.can_be_missing
    and coordinates.is_parameter_vector(setup.networks.coordinates)
    and arrays.count_elements(setup.preprocessing.encoded_shape) <= SETTINGS.max_measurement_elements
    and pair_count >= SETTINGS.min_pair_count
    and options.rounds * setup.batch_size >= SETTINGS.min_epoch_count * pair_count
end

---@param field_coordinates bgi.Coordinates
---@param points bgi.Tensor
---@param count integer
---@param rng bgi.Rng
---@return bgi.Tensor points from a kernel density estimate of the prior, within its bounds
local function draw_points(field_coordinates, points, count, rng)
  local function take_random()
    return points:take(rng:integer(1, #points, { count }))
  end
  local jittered = take_random() + SETTINGS.jitter * (take_random() - take_random())
  local decode = compile.compile(function(point) return (coordinates.decode(field_coordinates, point, point)) end)
  return coordinates.encode(field_coordinates, decode(compile.each(jittered)))
end

---@param options table
---@param setup bgi.DiffusionSetup
---@param train fun(options: table): bgi.ConditionalModel
---@param rng bgi.Rng
---@return fun(x: bgi.Tensor, y: bgi.Tensor, rng: bgi.Rng): table replaces most rows of a batch, and adds `is_synthetic`
function synthetic_pairs.create_mixer(options, setup, train, rng)
  local source, preprocessing, field_coordinates = setup.source, setup.preprocessing, setup.networks.coordinates
  local fields, measurements = source:get_pairs(arrays.make_range(1, source.count), rng)
  local points = coordinates.encode(field_coordinates, scaling.to_network(preprocessing.scaling, fields):cast "float32")
  local simulator_options = { measurements = points, synthetic = false, scale = "linear", out = false }
  for _, name in ipairs { "batch", "optimiser", "average", "precision", "seed", "train", "widths" } do
    simulator_options[name] = options[name]
  end
  simulator_options.data = dataset(preprocess.encode_measurements(preprocessing, measurements, rng))
  local min_round_count = math.min(options.rounds, SETTINGS.min_round_count)
  simulator_options.rounds = math.max(math.ceil(SETTINGS.round_fraction * options.rounds), min_round_count)
  local count = options.rounds * setup.batch_size // SETTINGS.synthetic_epoch_count
  count = math.min(count, SETTINGS.max_synthetic_count)
  points = draw_points(field_coordinates, points, count, rng)
  measurements = model.draw_for_each(train(simulator_options), points, rng):cast "float32"
  local ramp = arrays.make_ramp(setup.batch_size)
  return function(x, y, batch_rng)
    local is_synthetic = ops.greater((ramp + batch_rng:integer(1, SETTINGS.real_interval)) % SETTINGS.real_interval, 0)
    is_synthetic = is_synthetic:cast "float32"
    local indices = batch_rng:integer(1, count, { #x })
    return {
      x = ops.where(arrays.align_with_axis(is_synthetic, 1, x:rank()), points:take(indices), x),
      y = ops.where(arrays.align_with_axis(is_synthetic, 1, y:rank()), measurements:take(indices), y),
      is_synthetic = is_synthetic,
    }
  end
end

return synthetic_pairs

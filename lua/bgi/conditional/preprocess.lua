-- The scales of the fields and the encoding of the measurements, fitted to the training pairs, and batches on them.

local Pairs = require "bgi.conditional.pairs"
local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local compression = require "bgi.conditional.compression"
local defaults = require "bgi.conditional.defaults"
local encoding = require "bgi.conditional.encoding"
local check = require "bgi.util.check"
local missing_entries = require "bgi.conditional.missing_entries"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"

local preprocess = {}

local SETTINGS = {
  max_sampled_pairs = 4096, -- to which the preprocessing is fitted
  min_sampled_pairs = 32,
  max_sampled_elements = 1 << 24,
}

---@class (private) bgi.Preprocessing
---@field scaling bgi.Scaling of the fields
---@field encoding bgi.Encoding of the measurements
---@field encoded_shape integer[]
---@field encoded_noise_sd? bgi.Tensor of Gaussian noise, in each principal component
---@field has_random_masks? boolean whether training removes entries at random

---@class (private) bgi.PairSample
---@field fields bgi.Tensor in physical units
---@field noisy bgi.Tensor
---@field clean bgi.Tensor
---@field scaling bgi.Scaling of all fields

---@param source bgi.Pairs
---@return integer[] indices of the pairs to which the preprocessing is fitted
local function select_sample(source)
  local element_count = math.max(arrays.count_elements(source.measurement_shape), arrays.count_elements(source.shape))
  local count = math.max(SETTINGS.max_sampled_elements // element_count, SETTINGS.min_sampled_pairs)
  return source:select_indices(math.min(count, SETTINGS.max_sampled_pairs))
end

---@param options table
---@param source bgi.Pairs
---@param rng bgi.Rng
---@return bgi.PairSample
function preprocess.sample_pairs(options, source, rng)
  local fields, noisy, clean = source:get_pairs(select_sample(source), rng)
  local field_scaling = scaling.fit(source.in_memory and source.data:fields() or fields, options.scale, options.format)
  return { fields = fields, noisy = noisy, clean = clean, scaling = field_scaling }
end

---@param options table
---@param measurements bgi.Tensor
---@return bgi.Tensor? can_be_missing nil if no entry can
local function find_missing_entries(options, measurements)
  if not options.missing and not missing_entries.has_missing(measurements) then
    return nil
  elseif options.components then
    local message = "components is %s, which requires complete measurements, but entries can be missing"
    check.raise_error(message, tostring(options.components))
  end
  return ops.maximum(ops.isnan(measurements):max(1), options.missing and 1 or 0):cast "float32"
end

---@param options table
---@param pair_sample bgi.PairSample
---@return bgi.Preprocessing
function preprocess.fit(options, pair_sample)
  local result = { scaling = pair_sample.scaling, has_random_masks = options.missing }
  local can_be_missing = find_missing_entries(options, pair_sample.noisy)
  local noisy, clean = missing_entries.impute(pair_sample.noisy), pair_sample.clean
  local noise_sd, components = Pairs.get_gaussian_sd(options), options.components
  local pivot, width
  if options.format ~= 1 and not (noise_sd and components) then -- those components require additive noise
    pivot, width = compression.fit(noisy, noise_sd ~= nil)
  end
  local compressed = compression.apply({ pivot = pivot, width = width }, noisy)
  noise_sd = not width and noise_sd or nil -- the noise of a compressed measurement is not additive
  if components == nil and not can_be_missing then
    local has_custom_networks = options.generator or options.critic
    components = noise_sd and not has_custom_networks and defaults.prefers_components(noisy[1]:shape())
  end
  if components then
    local sample = noise_sd and clean or compressed
    local component_sd
    result.encoding, component_sd = encoding.fit_components(sample, components, noise_sd, options.format)
    result.encoded_noise_sd = noise_sd and component_sd
  else
    result.encoding = encoding.fit_standardization(compressed, options.format)
  end
  result.encoding.pivot, result.encoding.width, result.encoding.can_be_missing = pivot, width, can_be_missing
  result.encoded_shape = encoding.apply(result.encoding, noisy:slice { 1, 1 })[1]:shape()
  return result
end

---An entry that is missing too rarely to occur in the fitted sample has no mask, and takes its mean.
---@param preprocessing bgi.Preprocessing
---@param measurements bgi.Tensor a batch for training or validation
---@param rng bgi.Rng
---@return bgi.Tensor
function preprocess.encode_measurements(preprocessing, measurements, rng)
  measurements = preprocessing.has_random_masks and missing_entries.remove_random(measurements, rng) or measurements
  return missing_entries.fill_zeros(encoding.apply(preprocessing.encoding, measurements))
end

---@param source bgi.Pairs
---@param preprocessing bgi.Preprocessing
---@param batch_size integer
---@return fun(rng: bgi.Rng, round: integer): table
function preprocess.create_batch_function(source, preprocessing, batch_size)
  -- The principal components of white Gaussian noise are independent too, so the noise can be drawn after encoding.
  local clean = preprocessing.encoded_noise_sd and source.in_memory and source:get_clean_measurements()
  local encoded = clean and missing_entries.fill_zeros(encoding.apply(preprocessing.encoding, clean))
  return function(rng, round)
    local x, y
    if encoded then
      local indices = rng:integer(1, source.count, { batch_size })
      x, y = source.data:fields():take(indices), encoded:take(indices)
      y = y + preprocessing.encoded_noise_sd * rng:normal(y:shape(), "float32")
    else
      x, y = source:draw_batch(batch_size, rng, round)
      y = preprocess.encode_measurements(preprocessing, y, rng)
    end
    return { x = compile.each(scaling.to_network(preprocessing.scaling, x):cast "float32"), y = compile.each(y) }
  end
end

return preprocess

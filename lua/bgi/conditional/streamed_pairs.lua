-- An unbounded stream of training pairs from one function, each pair with its own random stream. Batches are drawn from
-- a pool of the most recent pairs, which slides with the round. An expensive pair is thus used several times, memory is
-- bounded, and a resumed run regenerates the same pool.

local Pairs = require "bgi.conditional.pairs"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local cluster = require "bgi.util.cluster"
local dataset = require "bgi.data.dataset"
local missing_entries = require "bgi.conditional.missing_entries"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local tree = require "bgi.util.tree"

local SETTINGS = {
  max_pool_length = 1536,
  initial_pool_length = 128,
  max_pool_elements = 1 << 27,
  held_out_count = 128,
  probed_pair_count = 8, -- stored recipes depend on this
  max_hashed_elements = 1 << 22,
  validation_count = 10, -- few, since a network cannot overfit pairs that do not recur
}

---@class (private) bgi.StreamedPairs: bgi.Pairs
---@field private generate fun(rng: bgi.Rng): any, any
---@field private field_dtype "float32"|"float64"
---@field private streams bgi.Rng
---@field private pairs_per_round number
---@field private pool table<integer, { index: integer, x: bgi.Tensor, y: bgi.Tensor }> by index modulo its length
---@field private pool_length integer
---@field private is_distributable boolean among ranks
local StreamedPairs = {}
StreamedPairs.__index = StreamedPairs

---@param name string
---@param value any
---@param shape? integer[] of the earlier ones
---@param dtype "float32"|"float64"
---@return bgi.Tensor
local function check_pair_element(name, value, shape, dtype)
  local tensor = ops.tensor(check.value("cwgan", ("the %s from `pairs`"):format(name), value, "tensor|table|number"))
  local message = ("cwgan: a %s has shape %%s, expected %%s as for the first one"):format(name)
  arrays.check_shape(message, tensor:shape(), shape or tensor:shape())
  return tensor:cast(dtype)
end

---@private
---@param index integer
---@return { index: integer, x: bgi.Tensor, y: bgi.Tensor }
function StreamedPairs:generate_pair(index)
  local x, y = self.generate(self.streams:fork(index))
  x = check_pair_element("field", x, self.shape, self.field_dtype)
  if not arrays.is_all_finite(x) then
    check.raise_error "cwgan: a field holds NaN or an infinity, expected finite values from `pairs`"
  end
  y = self.allows_missing and y ~= y and ops.tensor(y) or y
  y = Pairs.check_finite(self, check_pair_element("measurement", y, self.measurement_shape, self.dtype))
  return { index = index, x = x, y = y }
end

---@param indices integer[]
---@param rng bgi.Rng
---@return bgi.Tensor fields
---@return bgi.Tensor measurements
---@return bgi.Tensor clean the measurements before `noise`
function StreamedPairs:get_pairs(indices, rng)
  local fields = ops.zeros(arrays.make_batch_shape(#indices, self.shape), self.field_dtype)
  local clean = ops.zeros(arrays.make_batch_shape(#indices, self.measurement_shape), self.dtype)
  local pairs_by_index, missing_indices = {}, {}
  for _, index in ipairs(indices) do
    local pair = self.pool[index % self.pool_length]
    if pairs_by_index[index] == nil then
      pairs_by_index[index] = pair ~= nil and pair.index == index and pair
      missing_indices[#missing_indices + 1] = not pairs_by_index[index] and math.floor(index) or nil
    end
  end
  local replicated_count = self.is_distributable and 0 or #missing_indices
  local function generate_missing(position)
    return self:generate_pair(missing_indices[position])
  end
  for _, pair in cluster.each(#missing_indices, generate_missing, replicated_count) do
    pairs_by_index[pair.index] = pair
    if pair.index <= self.count then
      self.pool[pair.index % self.pool_length] = pair
    end
  end
  for row, index in ipairs(indices) do
    fields:set(row, pairs_by_index[index].x)
    clean:set(row, pairs_by_index[index].y)
  end
  return fields, self.noise and self.noise:add(clean, rng):cast(self.dtype) or clean, clean
end

---Any pairs are a representative sample, so this returns those in the pool at the start or the end of the training.
---@param count integer
---@param is_finished? boolean
---@return integer[]
function StreamedPairs:select_indices(count, is_finished)
  count = math.min(count, self.pool_length, self.count)
  return is_finished and arrays.make_range(self.count - count + 1, self.count) or arrays.make_range(1, count)
end

---@param size integer
---@param rng bgi.Rng
---@param round integer
---@return bgi.Tensor fields
---@return bgi.Tensor measurements
function StreamedPairs:draw_batch(size, rng, round)
  local newest_index = SETTINGS.initial_pool_length + math.floor(round * self.pairs_per_round)
  local indices = rng:integer(math.max(newest_index - self.pool_length, 0) + 1, newest_index, { size })
  local fields, measurements = self:get_pairs(indices:totable(), rng)
  return fields, measurements
end

---@param options table
---@return bgi.StreamedPairs
function StreamedPairs.new(options)
  local pairs_per_round = options.batch / options.reuse
  local self = setmetatable({
    generate = options.pairs,
    noise = options.noise,
    allows_missing = options.allows_missing,
    streams = random.new(options.seed):fork "pairs",
    pairs_per_round = pairs_per_round,
    count = SETTINGS.initial_pool_length + math.floor(options.rounds * pairs_per_round),
    held_out_count = SETTINGS.held_out_count,
    validation_count = SETTINGS.validation_count,
    dtype = options.format == 1 and "float32" or "float64",
    pool = {},
  }, StreamedPairs)
  self.field_dtype = self.dtype
  local first = self:generate_pair(1)
  self.shape, self.measurement_shape = first.x:shape(), first.y:shape()
  self.is_distributable = cluster.can_distribute(function() return self:generate_pair(1).y end)
  local element_count = first.x:count() + first.y:count()
  local max_length = arrays.limit_count(SETTINGS.max_pool_length, element_count, SETTINGS.max_pool_elements)
  self.pool_length = math.max(max_length, options.batch)
  if options.format ~= 1 then
    local fields, measurements = self:get_pairs(arrays.make_range(1, SETTINGS.probed_pair_count), random.new(0))
    self.field_dtype, self.dtype = scaling.select_dtype(fields),
      scaling.select_dtype(missing_entries.impute(measurements))
  end
  return self
end

---Returns the first pool and the first held-out pairs, and the code for the rest, which would take as long as training.
---@return table content a bgi.TrainingContent, without `probe_layers`
function StreamedPairs:get_content()
  local element_count = arrays.count_elements(self.shape) + arrays.count_elements(self.measurement_shape)
  return {
    count = math.min(arrays.limit_count(self.pool_length, element_count, SETTINGS.max_hashed_elements), self.count),
    held_out_indices = { self.count + 1, self.count + SETTINGS.probed_pair_count },
    element_count = element_count,
    functions = { pairs = self.generate, noise = self.noise },
    read = function(first, last)
      local fields, noisy, clean = self:get_pairs(arrays.make_range(first, last), random.new(0):fork(first))
      return { fields, Pairs.to_finite(self, clean), self.noise and Pairs.to_finite(self, noisy) }
    end,
  }
end

---Returns the summary of the pairs for a recipe.
---@param options table
---@return table
function StreamedPairs.compute_identity(options)
  local source = StreamedPairs.new(tree.merge({ format = 1 }, options))
  local fields, measurements = source:get_pairs(arrays.make_range(1, SETTINGS.probed_pair_count), random.new(0))
  measurements = missing_entries.fill_zeros(measurements)
  return { fields = dataset(fields):compute_identity(), measurements = dataset(measurements):compute_identity() }
end

return StreamedPairs

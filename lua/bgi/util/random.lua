-- Random numbers. A generator is a counter-based stream: the same seed gives the same numbers at any thread count.

local core = require "bgi.core.random"

---A stream of random numbers. Each method returns one number or, given a shape, a tensor.
---@class bgi.Rng
---@field uniform fun(self, low?: number, high?: number, shape?: integer[], dtype?: bgi.DType): any (0 to 1)
---@field normal fun(self, shape?: integer[], dtype?: bgi.DType): any standard normal draws
---@field integer fun(self, low: integer, high: integer, shape?: integer[], dtype?: bgi.DType): any both ends included
---@field gamma fun(self, k: number, shape?: integer[], dtype?: bgi.DType): any gamma draws of shape k and scale 1
---@field poisson fun(self, mean: number|bgi.Tensor): any a count for each mean
---@field fork fun(self, label: integer|string): bgi.Rng an independent stream, whatever this one has drawn
---@field state fun(self): integer, integer the key and counter, for `random.restore`

local random = {}

local run_seed = 0

---A random generator.
---@param seed integer
---@return bgi.Rng
function random.new(seed)
  return (core.new(seed))
end

---The generator whose `state` was saved.
---@param key integer
---@param counter integer
---@return bgi.Rng
function random.restore(key, counter)
  return (core.restore(key, counter))
end

---Sets the seed of the run, which every default stream and `math.random` follow.
---@param seed integer
function random.seed(seed)
  core.new(seed)
  run_seed = seed
  math.randomseed(seed)
end

---The seed of the run.
---@return integer
function random.current_seed()
  return run_seed
end

---The start of a stream that depends on the run's seed and a label.
---@param label string|integer
---@return bgi.Rng
function random.default(label)
  return core.new(run_seed):fork(label)
end

return random

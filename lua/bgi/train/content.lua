-- The identity of everything that a training reads, in two forms.
--
-- The digest is an exact hash, and names the files of the local cache. The sketch travels with a network to CPUs whose
-- last bits differ. It divides the examples into blocks, and holds a random projection of each, which must agree to
-- within rounding. Positive blocks also have a projection of their logarithms, which sees the smallest values.

local arrays = require "bgi.tensor.arrays"
local cluster = require "bgi.util.cluster"
local compute_code_digest = require "bgi.train.code_digest"
local hash = require "bgi.core.hash"
local json = require "bgi.util.json"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local progress = require "bgi.util.progress"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"

local content = {}

local SETTINGS = {
  max_block_count = 256, -- stored sketches depend on this
  tolerance = 5e-6, -- relative to the norm of a block's elements, or for float64 to the norm of their deviations
  float64_tolerance = 1e-13,
  layer_tolerance = 1e-3,
  max_batch_elements = 1 << 20,
  min_reported_elements = 1 << 25, -- for a progress bar
}

---@class (private) bgi.TrainingContent
---@field count integer of the training examples to read
---@field held_out_indices integer[] the first and the last
---@field element_count integer of one example
---@field read fun(first: integer, last: integer): bgi.Tensor[] the fields, and their measurements if there are any
---@field load? fun() makes the examples that training keeps in memory, so that they are not made twice
---@field functions table those whose results the examples cover only in part
---@field probe_layers? fun(): table? the results of the custom layers on inputs of several magnitudes

---@class (private) bgi.Sketch
---@field scalings { centre: any, scale: any }[] for each part of an example
---@field blocks { linear: number, log?: number }[][] for each block and part
---@field layers? table

---@param examples bgi.TrainingContent
---@return integer[][] ranges the held-out examples last
local function list_blocks(examples)
  local ranges, length = {}, (examples.count - 1) // SETTINGS.max_block_count + 1
  for first = 1, examples.count, length do
    ranges[#ranges + 1] = { first, math.min(first + length - 1, examples.count) }
  end
  ranges[#ranges + 1] = examples.held_out_indices
  return ranges
end

---@param examples bgi.TrainingContent
---@return { centre: any, scale: any }[]
local function fit_scalings(examples)
  local scalings = {}
  local count = arrays.limit_count(SETTINGS.max_block_count, examples.element_count, SETTINGS.max_batch_elements)
  for part, batch in ipairs(examples.read(1, math.min(count, examples.count))) do
    local low = scaling.reduce_groups(batch, "min"):cast "float64"
    local range = scaling.reduce_groups(batch, "max") - low
    local scale = ops.where(ops.greater(range, 0), range, ops.abs(low))
    scale = ops.where(ops.greater(scale, 0), scale, scale:max():item() > 0 and scale:max() or 1)
    scalings[part] = json.decode(json.encode { centre = low, scale = scale })
  end
  return scalings
end

---Accumulates a random projection. No weight is near zero, so a change of any element is detected.
---@param sums table<string, number>
---@param name string
---@param batch bgi.Tensor
---@param rng bgi.Rng
local function add_projection(sums, name, batch, rng)
  local rows = batch:reshape { #batch, -1 }
  local left, right = rng:normal { #rows }, rng:normal { rows:shape()[2] }
  local projection = ops.matmul(left + ops.sign(left), ops.matmul(rows, right + ops.sign(right))):item() / 4
  sums[name] = (sums[name] or 0) + projection
end

---@param examples bgi.TrainingContent
---@param range integer[]
---@param scalings { centre: any, scale: any }[]
---@return { linear: number, log?: number }[] projections of each part
---@return { linear: number, log: number }[] variances the squares of their tolerances
---@return string digest
local function summarize_block(examples, range, scalings)
  local projections, variances, digest = {}, {}, ""
  local length = arrays.limit_count(range[2] - range[1] + 1, examples.element_count, SETTINGS.max_batch_elements)
  for first = range[1], range[2], length do
    local parts, rng = examples.read(first, math.min(first + length - 1, range[2])), random.new(0):fork(first)
    digest = hash.compute_digest { digest, table.unpack(parts) }
    for part, batch in ipairs(parts) do
      local sums, variance = projections[part] or { log = 0 }, variances[part] or { linear = 0, log = 0 }
      local values, scale = batch:cast "float64", ops.tensor(scalings[part].scale)
      local deviations = (values - ops.tensor(scalings[part].centre)) / scale
      add_projection(sums, "linear", deviations, rng:fork "linear")
      local precision = batch:dtype() == "float32" and SETTINGS.tolerance or SETTINGS.float64_tolerance
      local rounding_error = precision * (values / scale):norm():item()
      local tolerance = math.max(rounding_error, SETTINGS.tolerance * deviations:norm():item())
      variance.linear = variance.linear + tolerance ^ 2
      variance.log = variance.log + SETTINGS.tolerance ^ 2 * batch:count()
      if sums.log and values:min():item() > 0 then
        add_projection(sums, "log", ops.log(values), rng:fork "log")
      else
        sums.log = nil
      end
      projections[part], variances[part] = sums, variance
    end
  end
  return projections, variances, digest
end

---@param examples bgi.TrainingContent
---@return table?
local function probe_layers(examples)
  return examples.probe_layers and examples.probe_layers()
end

---@package
---@param examples bgi.TrainingContent
---@return bgi.Sketch
---@return string digest of the examples
function content.summarize(examples)
  if examples.load then
    examples.load()
  end
  local sketch, digests = { scalings = fit_scalings(examples), blocks = {}, layers = probe_layers(examples) }, {}
  local ranges = list_blocks(examples)
  local is_reported = examples.count * examples.element_count > SETTINGS.min_reported_elements
  local bar = is_reported and progress("hashing the data", #ranges)
  for index, range in ipairs(ranges) do
    local projections, _, digest = summarize_block(examples, range, sketch.scalings)
    sketch.blocks[index], digests[index] = projections, digest
    if bar then
      bar:update(index)
    end
  end
  if bar then
    bar:finish()
  end
  return sketch, hash.compute_digest(digests)
end

---@package
---@param examples bgi.TrainingContent
---@param recipe table
---@return string digest of the recipe, and of the code whose results cannot all be compared
function content.hash_configuration(examples, recipe)
  local text, layer_functions = json.encode(recipe), {}
  for name, layer_function in pairs(network.custom_functions) do
    layer_functions[name] = text:find(json.encode(name), 1, true) and layer_function or nil
  end
  local sources = { json.decode(text), examples.functions, layer_functions }
  return (cluster.run_on_first_rank("code digest", compute_code_digest, sources))
end

---@param stored? table
---@param actual? table
---@return string? name of a custom layer whose results differ
local function find_changed_layer(stored, actual)
  for network_name, probes in pairs(actual or {}) do
    for name, values in pairs(probes) do
      local stored_values = stored and stored[network_name] and stored[network_name][name] or {}
      local difference = #stored_values == #values and ops.abs(ops.tensor(values) - ops.tensor(stored_values)):max()
      if not difference or difference > SETTINGS.layer_tolerance then
        return name
      end
    end
  end
end

---@package
---@param sketch bgi.Sketch of a stored network or checkpoint, whose recipe matches
---@param examples bgi.TrainingContent
---@return string? changes nil if there are none
function content.describe_changes(sketch, examples)
  local layer_name = sketch.layers and find_changed_layer(sketch.layers, probe_layers(examples))
  local ranges = list_blocks(examples)
  if layer_name then
    return ("the custom layer '%s' gives other results"):format(layer_name)
  elseif #ranges ~= #sketch.blocks then
    return "the training data differ"
  end
  for index, range in ipairs(ranges) do
    local projections, variances = summarize_block(examples, range, sketch.scalings)
    for part, sums in ipairs(projections) do
      for name, sum in pairs(sums) do
        if (sum - (sketch.blocks[index][part][name] or sum)) ^ 2 > variances[part][name] then
          return ("the training data differ among examples %d to %d"):format(table.unpack(range))
        end
      end
    end
  end
end

return content

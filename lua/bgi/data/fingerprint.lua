-- The fingerprint of a batch of fields in a recipe: its range, and random projections relative to that range, which
-- distinguish data sets but tolerate differences in the last bits.

local ops = require "bgi.tensor"
local random = require "bgi.util.random"

---Stored recipes depend on these.
local SETTINGS = {
  projection_count = 8,
  block_elements = 1 << 18,
  min_block_length = 64,
}

---Iterates over blocks of rows, so that no temporary has the size of the whole batch.
---@param fields bgi.Tensor
---@return fun(): integer[]?, any
local function iterate_blocks(fields)
  local last, length = 0, math.max(SETTINGS.block_elements * #fields // fields:count(), SETTINGS.min_block_length)
  return function()
    if last == #fields then
      return nil
    end
    local rows = { last + 1, math.min(last + length, #fields) }
    last = rows[2]
    return rows, fields:slice(rows)
  end
end

---@param fields bgi.Tensor float32
---@return table
local function compute_fingerprint(fields)
  local rng, low, high = random.new(0), math.huge, -math.huge
  for _, block in iterate_blocks(fields) do
    low, high = math.min(low, block:min():item()), math.max(high, block:max():item())
  end
  local weights = rng:normal({ SETTINGS.projection_count, #fields }, "float32")
  local combinations = ops.zeros { SETTINGS.projection_count, fields:count() // #fields }
  for rows, block in iterate_blocks(fields) do
    combinations = combinations + ops.matmul(weights:slice({}, rows), block:reshape { #block, -1 } - low)
  end
  local range = high > low and ops.tensor(high - low, "float32"):item() or 1
  local projections = (combinations * rng:normal(combinations:shape())):sum(2) / range / math.sqrt(fields:count())
  return { low = low, high = high, probe = projections:totable() }
end

return compute_fingerprint

-- Probability maps for a field that takes only a few values, its phases. Each cell of a draw is assigned to the nearest
-- phase, on the field's scale.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local phases = {}

---Returns the validated values in ascending order.
---@param raw_values any[]
---@param scale "linear"|"log"
---@return number[]
function phases.parse(raw_values, scale)
  local values = {}
  for index, value in ipairs(raw_values) do
    values[index] = check.value("fit", ("phases[%d]"):format(index), value, scale == "log" and "positive" or "number")
  end
  table.sort(values)
  for index = 2, math.max(#values, 2) do
    if not values[index] or values[index] == values[index - 1] then
      check.raise_error("fit: phases must be two or more distinct values, but is { %s }", table.concat(values, ", "))
    end
  end
  return values
end

---Returns the fraction of the draws in each phase, as a batch with one map for each.
---@param values number[] in ascending order
---@param scale "linear"|"log"
---@param get_fields fun(indices: integer[]): bgi.Tensor
---@param draw_count integer
---@return bgi.Tensor
function phases.compute_probabilities(values, scale, get_fields, draw_count)
  -- The number of draws in phase `index` or a higher one.
  local shape = arrays.get_example_shape(get_fields { 1 })
  local tail_counts = ops.zeros(arrays.make_batch_shape(#values + 1, shape)):set(1, draw_count)
  for indices in arrays.iterate_chunks(arrays.make_range(1, draw_count), arrays.count_elements(shape)) do
    local batch = get_fields(indices):cast "float64"
    for index = 2, #values do
      local low, high = values[index - 1], values[index]
      local threshold = scale == "log" and math.sqrt(low) * math.sqrt(high) or low / 2 + high / 2
      tail_counts:set(index, tail_counts[index] + ops.greater(batch, threshold):sum(1))
    end
  end
  return (tail_counts:slice { 1, #values } - tail_counts:slice { 2, #values + 1 }) / draw_count
end

return phases

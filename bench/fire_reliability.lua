-- Reliability curves of the burn probability, for fire.lua and fire_real.lua: the burned fraction of the cells in each
-- bin of probability. A cell's weight is the inverse of its fire's area, so that large fires do not dominate.

local bgi = require "bgi"

local EDGES = { 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.01 }

local reliability = {}

---@param label string
---@return table curve whose `sums` are the weight, the probability and the burned weight of each bin
function reliability.new(label)
  return { label = label, sums = bgi.zeros { #EDGES - 1, 3 }, map_count = 0 }
end

---@param curve table
---@param probability bgi.Tensor
---@param burned bgi.Tensor
function reliability.add_map(curve, probability, burned)
  local rows = {}
  for bin = 1, #EDGES - 1 do
    local mask = bgi.greater_equal(probability, EDGES[bin]) * bgi.less(probability, EDGES[bin + 1])
    rows[bin] = { mask:sum():item(), (mask * probability):sum():item(), (mask * burned):sum():item() }
  end
  curve.map_count = curve.map_count + 1
  curve.sums = curve.sums + bgi.tensor(rows) / math.max(burned:sum():item(), 1)
end

---Prints and plots the curves that have data.
---@param path string
---@param curves table[]
function reliability.report(path, curves)
  local lines = { { x = { 0, 1 }, y = { 0, 1 }, label = "calibrated" } }
  for _, curve in ipairs(curves) do
    local weights, predicted, burned = table.unpack(curve.sums:transpose():totable())
    local line, texts, error_sum, weight_sum = { x = {}, y = {}, label = curve.label }, {}, 0, 0
    for bin, weight in ipairs(weights) do
      if weight > 0 then
        table.insert(line.x, predicted[bin] / weight)
        table.insert(line.y, burned[bin] / weight)
        table.insert(texts, ("%.2f: %.2f"):format(predicted[bin] / weight, burned[bin] / weight))
        error_sum, weight_sum = error_sum + math.abs(predicted[bin] - burned[bin]), weight_sum + weight
      end
    end
    if texts[1] then
      lines[#lines + 1] = line
      local message = "burned fraction by probability, %s: %s; mean absolute difference %.3f"
      print(message:format(curve.label, table.concat(texts, ", "), error_sum / weight_sum))
      local missed_fraction = 1 - bgi.tensor(burned):sum():item() / curve.map_count
      print(("  %.1f%% of a fire's area has a probability below %g"):format(100 * missed_fraction, EDGES[1]))
    end
  end
  local panel = { lines = lines, title = "reliability", xlabel = "burn probability", ylabel = "burned fraction" }
  bgi.plot.figure(path, { panels = { panel } })
end

return reliability

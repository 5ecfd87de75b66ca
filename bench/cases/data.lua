-- Making data sets, and summarizing draws. bench/peers/cases/data.py describes each case.

local bgi = require "bgi"

---@type table<string, bench.Case>
local cases = {}

---@param ... any the arguments of `bgi.dataset`
---@return function
local function make_dataset_workload(...)
  local arguments = { ... }
  return function() bgi.dataset(table.unpack(arguments)):fields() end
end

function cases.blobs()
  local x_grid, y_grid = bgi.linspace(0, 1, 31), bgi.linspace(0, 1, 27):reshape { 27, 1 }
  return make_dataset_workload(2001, function(rng)
    local x, y, width = rng:uniform(0.3, 0.7), rng:uniform(0.3, 0.7), rng:uniform(0.1, 0.2)
    return bgi.exp(-((x_grid - x) ^ 2 + (y_grid - y) ^ 2) / (2 * width ^ 2))
  end)
end

function cases.rectangles()
  return make_dataset_workload(2001, function(rng)
    local top, left = rng:integer(3, 10), rng:integer(3, 10)
    return bgi.ones({ 27, 31 }):set({ top, top + 12 }, { left, left + 16 }, bgi.linspace(50, 100, 17))
  end)
end

function cases.ellipses()
  return make_dataset_workload(201, function(rng)
    local field = bgi.zeros { 93, 93 }
    for _ = 1, 5 do
      local center, radius = { rng:uniform(-20, 20), rng:uniform(-20, 20) }, { rng:uniform(5, 25), rng:uniform(5, 25) }
      bgi.draw.ellipse(field, { center = center, radius = radius, angle_deg = rng:uniform(0, 180), mode = "add" })
    end
    return field
  end)
end

function cases.patches(inputs)
  return make_dataset_workload(inputs.image, { patch = { 45, 37 }, count = 2001 })
end

function cases.symmetries(inputs)
  return make_dataset_workload(inputs.fields, { augment = { "flip_horizontal", "quarter_turns" } })
end

function cases.moments(inputs)
  return function()
    local fit = bgi.fit { method = "external", draws = inputs.draws }
    return fit:mean(), fit:sd()
  end
end

function cases.quantiles(inputs)
  local fit = bgi.fit { method = "external", draws = inputs.draws }
  return function() return fit:quantile { 0.05, 0.5, 0.95 } end
end

return cases

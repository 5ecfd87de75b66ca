-- Figures as PNG files. bench/peers/cases/figures.py describes each case.

local plot = require("bgi").plot

---@type table<string, bench.Case>
local cases = {}

function cases.map_small(inputs)
  return function() plot.map(inputs.path, inputs.field, { title = "Field" }) end
end

cases.map_large = cases.map_small

function cases.panels(inputs)
  local panels = {}
  for i = 1, #inputs.fields do
    panels[i] = { image = inputs.fields[i], title = "Field" }
  end
  return function() plot.figure(inputs.path, { panels = panels, columns = 3 }) end
end

function cases.sheet(inputs)
  return function() plot.sheet(inputs.path, inputs.fields, { columns = 9, title = "Field" }) end
end

function cases.charts(inputs)
  local lines = {}
  for i, label in ipairs { "a", "b", "c" } do
    lines[i] = { y = inputs.lines[i], label = label }
  end
  local histogram = { values = inputs.values, bins = 41 }
  local panels = { { lines = lines }, { points = inputs.points }, { histograms = histogram } }
  return function() plot.figure(inputs.path, { panels = panels }) end
end

function cases.contours(inputs)
  return function() plot.map(inputs.path, inputs.field, { title = "Field", contours = { levels = inputs.levels } }) end
end

return cases

-- The pair plot of a fit with few parameters: a histogram of each on the diagonal, and their draws in pairs below it.

local arrays = require "bgi.tensor.arrays"
local list_scalar_unknowns = require "bgi.fit.scalar_unknowns"

local SETTINGS = { max_variables = 8, max_draws = 2000, point_width = 0.8, point_opacity = 0.35, zoom = 0.75 }

---@class (private) bgi.PairVariable
---@field name string
---@field draws bgi.Tensor
---@field truth? number

---Returns the cells, if all of them fit beside the unknown parameters, and then those parameters.
---@param fit bgi.Fit
---@param truth? bgi.Tensor
---@return bgi.PairVariable[]
local function list_variables(fit, truth)
  local scalars, cell_count, variables = list_scalar_unknowns(fit, SETTINGS.max_variables + 1), fit:mean():count(), {}
  local indices = arrays.subsample_indices(fit.count, SETTINGS.max_draws)
  if cell_count + #scalars <= SETTINGS.max_variables then
    local cells = fit:draws(SETTINGS.max_draws):reshape { -1, cell_count }
    for index = 1, cell_count do
      local true_value = truth and truth:reshape { -1 }:get(index)
      variables[index] = { name = ("x[%d]"):format(index), draws = cells:slice({}, index), truth = true_value }
    end
  end
  for _, scalar in ipairs(scalars) do
    local name, draws = scalar.name, scalar.draws
    -- A loaded fit has every draw of its parameters, but only a subsample of its fields.
    local stored_indices = arrays.subsample_indices(#draws, fit.count)
    variables[#variables + 1] = { name = name, draws = draws:take(stored_indices):take(indices) }
  end
  return variables
end

---@param x bgi.PairVariable
---@param y bgi.PairVariable
---@return bgi.PanelOptions
local function make_panel(x, y)
  local panel = { lines = {} }
  table.insert(panel.lines, x.truth and { x = x.truth, dashed = true, color = 2 })
  if x == y then
    panel.histograms = { { values = x.draws, color = 1 } }
  else
    table.insert(panel.lines, y.truth and { y = y.truth, dashed = true, color = 2 })
    local width, opacity = SETTINGS.point_width, SETTINGS.point_opacity
    panel.points = { { x = x.draws, y = y.draws, width = width, opacity = opacity, color = 1 } }
  end
  return panel
end

---@param fit bgi.Fit
---@param truth? bgi.Tensor
---@return bgi.FigureOptions? figure nil unless there are from 2 to 8 variables
local function make_pair_figure(fit, truth)
  local variables, panels = list_variables(fit, truth), {}
  if #variables < 2 or #variables > SETTINGS.max_variables then
    return nil
  end
  for row, y in ipairs(variables) do
    for column, x in ipairs(variables) do
      local panel = column <= row and make_panel(x, y)
      if panel then
        panel.xlabel, panel.ylabel = row == #variables and x.name or nil, column == 1 and row > 1 and y.name or nil
        panel.title = column == row and x.name or nil
      end
      panels[#panels + 1] = panel
    end
  end
  return { panels = panels, columns = #variables, zoom = SETTINGS.zoom }
end

return make_pair_figure

-- Compares a predicted burned area with a measured perimeter. A cell is inside a perimeter if its center is. Cells
-- beyond the grid's edge are counted too, so the part of a fire outside the grid counts as missed.

local bgi = require "bgi"
local check = require "bgi.util.check"
local grids = require "bgi.apps.wildfire.grid"
local perimeters = require "bgi.apps.wildfire.perimeter"

local metrics = {}

local MAX_DISTANCE_M = 1000e3

---Returns, for each row, the columns at which a polygon's rings cross the line through its cell centers.
---@param function_name string
---@param polygon number[][][]
---@param grid bgi.FireGrid
---@return table<integer, number[]>
local function find_scanline_crossings(function_name, polygon, grid)
  local rows = {}
  for _, ring in ipairs(polygon) do
    for index, point in ipairs(ring) do
      local next_point = ring[index % #ring + 1]
      local row, column = grid:cell(point[2], point[1])
      local to_row, to_column = grid:cell(next_point[2], next_point[1])
      if math.max(math.abs(row), math.abs(to_row), math.abs(column)) * grid.cell_m > MAX_DISTANCE_M then
        local message = "%s: the perimeter, at longitude %g and latitude %g, is far from the grid at %g and %g"
        check.raise_error(message, function_name, point[1], point[2], grid.longitude, grid.latitude)
      end
      for scanline = math.ceil(math.min(row, to_row)), math.ceil(math.max(row, to_row)) - 1 do
        rows[scanline] = rows[scanline] or {}
        table.insert(rows[scanline], column + (scanline - row) / (to_row - row) * (to_column - column))
      end
    end
  end
  return rows
end

---@param function_name string
---@param perimeter bgi.Perimeter
---@param grid bgi.FireGrid
---@return bgi.Tensor mask
---@return integer cells inside the perimeter, on the grid or not
local function fill_scanlines(function_name, perimeter, grid)
  perimeters.check_type(function_name, perimeter)
  local spans, mask, total = {}, bgi.zeros { grid.size, grid.size }, 0
  for _, polygon in ipairs(perimeter.polygons) do
    for row, columns in pairs(find_scanline_crossings(function_name, polygon, grid)) do
      table.sort(columns)
      spans[row] = spans[row] or {}
      for index = 1, #columns, 2 do
        table.insert(spans[row], { math.ceil(columns[index]), math.ceil(columns[index + 1]) - 1 })
      end
    end
  end
  for row, row_spans in pairs(spans) do
    table.sort(row_spans, function(a, b) return a[1] < b[1] end)
    local last_counted = math.mininteger -- polygons may overlap
    for _, span in ipairs(row_spans) do
      total = total + math.max(span[2] - math.max(span[1] - 1, last_counted), 0)
      last_counted = math.max(last_counted, span[2])
      local first, last = math.max(span[1], 1), math.min(span[2], grid.size)
      if first <= last and grid:holds(row, first) then
        mask:set(row, { first, last }, 1)
      end
    end
  end
  return mask, total
end

---Returns a mask that is 1 inside a perimeter and 0 elsewhere.
---@param perimeter bgi.Perimeter
---@param grid bgi.FireGrid
---@return bgi.Tensor
function metrics.rasterize_perimeter(perimeter, grid)
  return (fill_scanlines("fire.inside", perimeter, grids.check_grid("fire.inside", grid)))
end

---The agreement of two burned areas, with A their intersection, B the false negatives and C the false positives.
---@class bgi.FireScore
---@field sorensen number 2A / (2A + B + C)
---@field detection number A / (A + B)
---@field false_alarm number C / (A + C), or 0 where nothing is predicted
---@field predicted_km2 number A + C
---@field measured_km2 number A + B
---@field outside_km2 number the part of B that is off the grid

---Compares a predicted burned area with a measured perimeter.
---@param burned bgi.Tensor 1 where burned and 0 elsewhere, such as `bgi.less_equal(arrival, hours)`
---@param grid bgi.FireGrid
---@param perimeter bgi.Perimeter
---@return bgi.FireScore
function metrics.compute_metrics(burned, grid, perimeter)
  grids.check_grid("fire.score", grid, burned or false)
  if (bgi.equal(burned, 0) + bgi.equal(burned, 1)):min():item() == 0 then
    check.raise_error "fire.score: the map must contain only 1 and 0; for arrival times use bgi.less_equal(map, hours)"
  end
  local mask, measured = fill_scanlines("fire.score", perimeter, grid)
  local overlap, predicted, on_grid = (mask * burned):sum():item(), burned:sum():item(), mask:sum():item()
  if on_grid == 0 then
    check.raise_error "fire.score: the perimeter covers no cell of the grid; it may belong to another fire"
  end
  local cell_km2 = (grid.cell_m / 1000) ^ 2
  return {
    sorensen = 2 * overlap / (predicted + measured),
    detection = overlap / measured,
    false_alarm = (predicted - overlap) / math.max(predicted, 1),
    predicted_km2 = predicted * cell_km2,
    measured_km2 = measured * cell_km2,
    outside_km2 = (measured - on_grid) * cell_km2,
  }
end

return metrics

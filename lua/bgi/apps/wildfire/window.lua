-- The network's coordinate system. Detections are pixels of 375 m or more and cover little of a 512x512 map, so the
-- network works on 64x64 cells that are fitted to them, and its draws are interpolated to the map.
--
-- Space: the cell at u in [-1, 1] is at a u + (radius - a) u^7 from the detections' center along each axis, where `a`
-- slightly exceeds their half-span. The spacing is nearly uniform in the middle and coarse near the border.
-- Time: 0 at the first detection, 1 at the last hour, which means unburned, and -1 a day before the first detection.
-- A field's 65th row repeats the ignition time, since a single cell would have negligible weight in the loss.

local bgi = require "bgi"
local detection_records = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"

local SIZE, PRE_DETECTION_SCALE_HOURS = 64, 24
local SETTINGS = {
  min_radius_m = 15360,
  unburned_threshold = 0.998, -- 1, with a tolerance for float32 rounding in the network
  min_rescaled_hours = 2, -- the initial interval of a draw that is rescaled to its ignition time
}

---@class (private) bgi.FireWindow
---@field detections bgi.Detections
---@field points bgi.Detection[] those of nominal or high confidence
---@field first_hours number the hour of the first of them
---@field last_hours number the hour of the last pass
---@field center number[] its row and column on the grid
---@field span_m number of the points
---@field scale_m number `a`
---@field centers bgi.Tensor of its cells along either axis, in meters from its center
---@field edges bgi.Tensor
local Window = { SIZE = SIZE }
Window.__index = Window

---@param detections bgi.Detections
---@return bgi.FireWindow? window nil if no detection has nominal or high confidence
function Window.new(detections)
  local points, top, bottom, left, right = {}, math.huge, -math.huge, math.huge, -math.huge
  for _, point in ipairs(detection_records.merge_fine_pixels(detections)) do
    if point.confidence ~= "low" then
      points[#points + 1] = point
      top, bottom = math.min(top, point.row), math.max(bottom, point.row)
      left, right = math.min(left, point.column), math.max(right, point.column)
    end
  end
  if not points[1] then
    return nil
  end
  local self = { detections = detections, points = points, first_hours = points[1].hours }
  self.last_hours = detections.passes[#detections.passes].hours
  self.center = { (top + bottom) / 2, (left + right) / 2 }
  self.span_m = math.max(bottom - top, right - left) * detections.grid.cell_m
  -- The margin allows for growth after the last pass.
  self.scale_m = (0.58 * self.span_m + 1000) * (2 - self.last_hours / detections.hours)
  local u = bgi.linspace(-1, 1, 2 * SIZE + 1)
  local border_m = math.max(SETTINGS.min_radius_m - self.scale_m, 0.15 * self.scale_m)
  local coordinates = self.scale_m * u + border_m * u * (u * u) ^ 3
  self.edges, self.centers = coordinates:slice { 1, -1, 2 }, coordinates:slice { 2, -1, 2 }
  return setmetatable(self, Window)
end

---Converts hours since the epoch to normalized time.
---@param hours number
---@return number
function Window:normalize_time(hours)
  local scale = hours < self.first_hours and PRE_DETECTION_SCALE_HOURS or self.detections.hours - self.first_hours
  return (hours - self.first_hours) / scale
end

---Converts a row (axis 1) or a column (axis 2) of the grid to meters from the window's center.
---@generic T
---@param axis integer
---@param grid_index T
---@return T
function Window:to_meters(axis, grid_index)
  return (grid_index - self.center[axis]) * self.detections.grid.cell_m
end

---Converts an arrival map to the network's target field. Cells outside the map are unburned.
---@param arrival bgi.Tensor
---@return bgi.Tensor
function Window:encode_field(arrival)
  local hours, offsets = self.detections.hours, self.centers / self.detections.grid.cell_m + 0.5
  local rows, columns = bgi.floor(offsets + self.center[1]):reshape { -1, 1 }, bgi.floor(offsets + self.center[2])
  local hours_to_end = bgi.interpolate(arrival:cast "float64" - hours, rows, columns, { method = "linear" })
  local elapsed = hours_to_end + (hours - self.first_hours)
  local field = elapsed / bgi.where(bgi.less(elapsed, 0), PRE_DETECTION_SCALE_HOURS, hours - self.first_hours)
  return bgi.concat { field, bgi.full({ 1, SIZE }, self:normalize_time(arrival:min():item())) }
end

---Returns the matrix of linear interpolation from the window's cells to the grid's, along one axis.
---@private
---@param axis integer
---@return bgi.Tensor
function Window:make_interpolation_matrix(axis)
  local size = self.detections.grid.size
  local coordinates = self:to_meters(axis, bgi.linspace(1, size, size)):reshape { -1, 1 }
  local low = self.centers:slice { 1, -2 }
  local fractions = bgi.clamp((coordinates - low) / (self.centers:slice { 2, -1 } - low), 0, 1)
  local weights = bgi.maximum(1 - bgi.abs(fractions:sum { 2, keep = true } - bgi.linspace(0, SIZE - 1, SIZE)), 0)
  return (weights * bgi.less_equal(bgi.abs(coordinates), self.edges:get(-1))):cast "float32"
end

local decode_field = bgi.compile(function(field, row_weights, column_weights, time_range, seed_mask)
  local first_hours, hours, times = time_range[1], time_range[2], field:slice { 1, SIZE }
  -- Times are averaged over burned cells only, so that the fire's boundary stays sharp.
  local burned = bgi.less(times, SETTINGS.unburned_threshold)
  local weight = bgi.matmul(row_weights, bgi.matmul(burned, column_weights))
  local arrival = first_hours + times * bgi.where(bgi.less(times, 0), PRE_DETECTION_SCALE_HOURS, hours - first_hours)
  local sum = bgi.matmul(row_weights, bgi.matmul(burned * arrival, column_weights))
  local map = bgi.where(bgi.greater(weight, 0.5), sum / bgi.maximum(weight, 0.5), hours)
  map = bgi.where(seed_mask * bgi.greater_equal(map:min(), hours), first_hours, map)
  -- The map's first hours are rescaled so that it starts at the draw's own ignition time.
  local min_hours = map:min()
  local ignition = bgi.maximum(first_hours + PRE_DETECTION_SCALE_HOURS * bgi.minimum(field:slice(-1, 1), 0), 0)
  local pivot = bgi.minimum(bgi.maximum(first_hours, min_hours + SETTINGS.min_rescaled_hours), hours)
  local rescaled = ignition + (map - min_hours) * ((pivot - ignition) / (pivot - min_hours))
  return bgi.where(bgi.less(map, pivot), rescaled, map)
end)

---Returns a function from a batch of the network's fields to float32 arrival maps on the grid.
---@return fun(fields: bgi.Tensor): bgi.Tensor
function Window:make_decoder()
  local row_weights, column_weights = self:make_interpolation_matrix(1), self:make_interpolation_matrix(2):transpose()
  local size = self.detections.grid.size
  local time_range, point = bgi.tensor({ self.first_hours, self.detections.hours }, "float32"), self.points[1]
  -- An entirely unburned draw keeps the cell of the first detection.
  local seed_mask = bgi.zeros({ size, size }, "float32")
  seed_mask:set(math.floor(point.row + 0.5), math.floor(point.column + 0.5), 1)
  return function(fields)
    return (decode_field(bgi.each(fields:cast "float32"), row_weights, column_weights, time_range, seed_mask))
  end
end

---Returns the fraction of each of the window's rows or columns (one per column) that each detection covers.
---@param axis integer
---@param coordinates bgi.Tensor their rows or columns on the grid
---@param width_m bgi.Tensor
---@return bgi.Tensor
function Window:compute_coverage(axis, coordinates, width_m)
  local low, edges = self:to_meters(axis, coordinates) - width_m / 2, self.edges
  local widths = width_m:reshape { -1, 1 } / (edges:slice { 2, -1 } - edges:slice { 1, -2 })
  return grids.compute_overlaps(low, low + width_m, edges) * widths
end

---Returns the centroid (from the window's center), the area and the RMS radius of the detections up to an hour.
---@param hours number
---@return { row_m: number, column_m: number, km2: number, radius_km: number }
function Window:compute_moments(hours)
  local count, row_m, column_m, square_sum, km2 = 0, 0, 0, 0, 0
  for _, point in ipairs(self.points) do
    if point.hours > hours then
      break
    end
    local row, column = self:to_meters(1, point.row), self:to_meters(2, point.column)
    count, row_m, column_m = count + 1, row_m + row, column_m + column
    square_sum = square_sum + row * row + column * column
    km2 = km2 + (point.pixel_m / 1000) ^ 2
  end
  row_m, column_m = row_m / count, column_m / count
  local radius_km = math.sqrt(math.max(square_sum / count - row_m ^ 2 - column_m ^ 2, 0)) / 1000
  return { row_m = row_m, column_m = column_m, km2 = km2, radius_km = radius_km }
end

return Window

-- The local grid: equal steps of latitude and longitude on WGS 84, chosen so that cells are square at its center.
-- It is therefore exactly a raster in EPSG:4326. Indices are 1-based, and integers are cell centers.

local bgi = require "bgi"
local check = require "bgi.util.check"

local EQUATORIAL_RADIUS_M, ECCENTRICITY_SQUARED = 6378137, 0.00669437999014
local MAX_SIZE, MAX_WIDTH_M, MAX_LATITUDE = 4096, 500e3, 85

---A square grid around a location, with row 1 at the north.
---@class bgi.FireGrid
---@field latitude number of the center
---@field longitude number
---@field size integer cells per axis
---@field cell_m number
---@field bounds { west: number, south: number, east: number, north: number } the outer edges, in degrees
---@field package row_deg number
---@field package column_deg number
local Grid = { __name = "bgi.FireGrid" }
Grid.__index = Grid

local grids = { DURATION_HOURS = 72, SIZE_RULE = { "count", 512 }, CELL_M_RULE = { "positive", 60 } }

---Wraps an angle in degrees to [-180, 180].
---@package
---@param angle number
---@return number
function grids.wrap_longitude(angle)
  return math.abs(angle) <= 180 and angle or (angle + 180) % 360 - 180
end

---@class bgi.FireGridOptions
---@field latitude number of the center, in degrees north
---@field longitude number in degrees east
---@field size? integer cells per axis (512)
---@field cell_m? number (60)

---Creates a local grid around a location.
---@param options bgi.FireGridOptions
---@return bgi.FireGrid
function grids.new(options)
  local grid = check.options("fire.grid", options, {
    latitude = { "number", required = true },
    longitude = { "number", required = true },
    size = grids.SIZE_RULE,
    cell_m = grids.CELL_M_RULE,
  })
  if math.abs(grid.latitude) > MAX_LATITUDE then
    check.raise_error("fire.grid: latitude must be within %d degrees of 0, but is %g", MAX_LATITUDE, grid.latitude)
  elseif grid.size > MAX_SIZE or grid.size * 1.0 * grid.cell_m > MAX_WIDTH_M or grid.cell_m < 1 then
    local message = "fire.grid: size must be at most %d, cell_m at least 1 and the width at most %g km, but "
      .. "size is %d and cell_m is %g"
    check.raise_error(message, MAX_SIZE, MAX_WIDTH_M / 1e3, grid.size, grid.cell_m)
  end
  local ellipsoid_factor = 1 - ECCENTRICITY_SQUARED * math.sin(math.rad(grid.latitude)) ^ 2
  local normal_radius = EQUATORIAL_RADIUS_M / math.sqrt(ellipsoid_factor)
  grid.longitude = grids.wrap_longitude(grid.longitude)
  grid.row_deg = math.deg(grid.cell_m / (normal_radius * (1 - ECCENTRICITY_SQUARED) / ellipsoid_factor))
  grid.column_deg = math.deg(grid.cell_m / (normal_radius * math.cos(math.rad(grid.latitude))))
  local north, west = Grid.place(grid, 0.5, 0.5)
  local south, east = Grid.place(grid, grid.size + 0.5, grid.size + 0.5)
  grid.bounds = { west = west, south = south, east = east, north = north }
  return setmetatable(grid, Grid)
end

---Returns the latitude and longitude of a row and column, which may be fractional.
---@param row number
---@param column number
---@return number latitude
---@return number longitude
function Grid:place(row, column)
  local center_index = (self.size + 1) / 2
  return self.latitude - (row - center_index) * self.row_deg,
    self.longitude + (column - center_index) * self.column_deg
end

---Returns the fractional row and column of a location, which may be outside the grid.
---@param latitude number
---@param longitude number
---@return number row
---@return number column
function Grid:cell(latitude, longitude)
  local center_index, east = (self.size + 1) / 2, grids.wrap_longitude(longitude - self.longitude)
  return center_index - (latitude - self.latitude) / self.row_deg, center_index + east / self.column_deg
end

---Returns whether a fractional row and column are inside the grid.
---@param row number
---@param column number
---@return boolean
function Grid:holds(row, column)
  return math.min(row, column) >= 0.5 and math.max(row, column) < self.size + 0.5
end

---Raises an error unless `grid` is a grid and `map`, if present, has its shape.
---@package
---@param function_name string
---@param grid any
---@param map? any
---@return bgi.FireGrid
function grids.check_grid(function_name, grid, map)
  if getmetatable(grid) ~= Grid then
    local message = "%s: expected a grid, from bgi.fire.grid or detections.grid, but got %s"
    check.raise_error(message, function_name, check.describe_value(grid))
  end
  local shape = { grid.size, grid.size }
  if map ~= nil and not (bgi.is_tensor(map) and check.are_shapes_equal(map:shape(), shape)) then
    local message = "%s: the map must be %s to match the grid, but is %s"
    check.raise_error(message, function_name, check.format_shape(shape), check.describe_value(map))
  end
  return grid
end

---Returns the bounding box of the cells below `level`, as ranges of rows and columns, or nil if there are none.
---@package
---@param map bgi.Tensor
---@param level number
---@return integer[]? rows
---@return integer[] columns
function grids.find_extent(map, level)
  local ranges = { {}, {} }
  for axis, range in ipairs(ranges) do
    for index, minimum in ipairs(map:min(3 - axis):totable()) do
      if minimum < level then
        range[1], range[2] = range[1] or index, index
      end
    end
  end
  return ranges[1][1] and ranges[1], ranges[2]
end

---Returns the minimum of a map and the first cell that has it.
---@package
---@param map bgi.Tensor
---@return number minimum
---@return integer row
---@return integer column
function grids.find_minimum(map)
  local row_minima = map:min(2)
  local minimum = row_minima:min():item()
  if not (math.abs(minimum) < math.huge) then
    local message = "fire: an arrival map contains %s; set unburned cells to the duration, such as 72"
    check.raise_error(message, minimum)
  end
  local row = assert(grids.find_extent(bgi.greater(row_minima, minimum):reshape { -1, 1 }, 1))[1]
  return minimum, row, select(2, grids.find_extent(bgi.greater(map:slice { row, row }, minimum), 1))[1]
end

---Returns the fraction of each interval [low, high] (one per row) that lies in each cell between `edges`.
---@package
---@param low bgi.Tensor
---@param high bgi.Tensor
---@param edges bgi.Tensor
---@return bgi.Tensor
function grids.compute_overlaps(low, high, edges)
  low, high = low:reshape { -1, 1 }, high:reshape { -1, 1 }
  local lengths = bgi.minimum(high, edges:slice { 2, -1 }) - bgi.maximum(low, edges:slice { 1, -2 })
  return bgi.maximum(lengths, 0) / (high - low)
end

return grids

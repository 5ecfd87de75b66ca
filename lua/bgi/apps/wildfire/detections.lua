-- The satellite detections of one fire. Files and simulations give the same record, so a network treats them alike.

local bgi = require "bgi"
local check = require "bgi.util.check"
local core = require "bgi.core.fire"
local grids = require "bgi.apps.wildfire.grid"
local time = require "bgi.apps.wildfire.time"
local tree = require "bgi.util.tree"

local COARSE_CELL_M = 375
local CONFIDENCE_RANKS = { low = 1, nominal = 2, high = 3 }
local CONFIDENCE_RULE = { "string", "nominal", one_of = { "low", "nominal", "high" } }

---One pixel in which a satellite detected fire.
---@class bgi.Detection
---@field row number of its center on the grid
---@field column number
---@field hours number
---@field confidence "low"|"nominal"|"high"
---@field pixel_m number the instrument's nominal pixel
---@field scan_m? number the size of this pixel across the track, which is roughly east to west
---@field track_m? number its size along the track
---@field parallax? number the apparent eastward displacement of smoke per unit of height
---@field power_mw? number the fire radiative power

---The detections of one fire, on its grid and its time axis.
---@class bgi.Detections
---@field grid bgi.FireGrid
---@field epoch string the ISO 8601 time of hour 0
---@field hours number the duration of the time axis
---@field points bgi.Detection[] of polar-orbiting satellites, sorted by time
---@field geostationary bgi.Detection[] those of geostationary satellites, sorted by time
---@field passes { hours: number, satellite: string, count: integer }[] sorted by time, with their detection counts
---@field notes string[] which rows were retained and which were excluded
---@field warnings string[] the parts of the fire that are excluded
---@field cropped? boolean whether some of those are before hour 0 or outside the grid
local Detections = { __name = "bgi.Detections" }
Detections.__index = Detections

local detections = {}

---Sorts records by a field. Unlike `table.sort`, it preserves the order of ties.
---@param list table[]
---@param field string
function detections.sort_stable(list, field)
  local original_indices = {}
  for index, item in ipairs(list) do
    original_indices[item] = index
  end
  table.sort(list, function(a, b)
    return a[field] < b[field] or a[field] == b[field] and original_indices[a] < original_indices[b]
  end)
end

---@param record table
---@return bgi.Detections
function detections.new(record)
  record.notes, record.warnings = record.notes or {}, record.warnings or {}
  record.geostationary = record.geostationary or {}
  detections.sort_stable(record.points, "hours")
  detections.sort_stable(record.passes, "hours")
  return setmetatable(record, Detections)
end

---Returns the detections before an hour, with a warning if there are later ones.
---@param record bgi.Detections
---@param hours number
---@return bgi.Detections
function detections.truncate(record, hours)
  if record.hours <= hours then
    return record
  end
  local copy = tree.merge({}, record)
  for _, name in ipairs { "points", "passes", "geostationary" } do
    copy[name] = {}
    for _, item in ipairs(record[name]) do
      copy[name][#copy[name] + 1] = item.hours < hours and item or nil
    end
  end
  copy.hours, copy.warnings = hours, { table.unpack(record.warnings) }
  if #copy.points < #record.points then
    local message = "%d detections of the fire left out as after the %g hours that this network maps"
    table.insert(copy.warnings, message:format(#record.points - #copy.points, hours))
  end
  return detections.new(copy)
end

---Returns the number of coarse cells of about 375 m per axis, and their width in grid cells.
---@param grid bgi.FireGrid
---@return integer count
---@return number width
function detections.get_coarse_resolution(grid)
  local count = math.max(1, math.min(math.floor(grid.size * grid.cell_m / COARSE_CELL_M + 0.5), grid.size))
  return count, grid.size / count
end

---Returns the detections with those of pixels under 375 m, such as Landsat's, merged into one per coarse cell and
---time, at the highest of their confidences. A network is trained on no finer pixels.
---@param record bgi.Detections
---@return bgi.Detection[]
function detections.merge_fine_pixels(record)
  local count, width = detections.get_coarse_resolution(record.grid)
  local points, by_cell = {}, {}
  for _, point in ipairs(record.points) do
    if point.pixel_m >= COARSE_CELL_M then
      table.insert(points, point)
    else
      local key = ("dd"):pack((point.row - 0.5) // width * count + (point.column - 0.5) // width, point.hours)
      local merged = by_cell[key]
      if not merged then
        merged = { row = point.row, column = point.column, hours = point.hours, pixel_m = COARSE_CELL_M }
        points[#points + 1], by_cell[key], merged.confidence = merged, merged, point.confidence
      elseif CONFIDENCE_RANKS[point.confidence] > CONFIDENCE_RANKS[merged.confidence] then
        merged.confidence = point.confidence
      end
    end
  end
  return points
end

---Returns the hour of the earliest detection in each coarse cell. A MODIS pixel covers several.
---@param self bgi.Detections
---@param confidence string the minimum
---@return number[][]
local function compute_earliest_hours(self, confidence)
  local count, width = detections.get_coarse_resolution(self.grid)
  local cells = bgi.full({ count, count }, self.hours):totable()
  ---@param center number
  ---@param pixel_m number
  ---@return integer, integer
  local function get_covered_range(center, pixel_m)
    local radius = math.max(pixel_m - COARSE_CELL_M, 0) / 2 / self.grid.cell_m
    local first, last = math.floor((center - 0.5 - radius) / width), math.floor((center - 0.5 + radius) / width)
    return math.max(first + 1, 1), math.min(last + 1, count)
  end
  for _, point in ipairs(self.points) do
    local top, bottom = get_covered_range(point.row, point.pixel_m)
    local left, right = get_covered_range(point.column, point.pixel_m)
    for row = top, CONFIDENCE_RANKS[point.confidence] >= CONFIDENCE_RANKS[confidence] and bottom or 0 do
      for column = left, right do
        cells[row][column] = math.min(cells[row][column], point.hours)
      end
    end
  end
  return cells
end

---@param coarse bgi.Tensor
---@param grid bgi.FireGrid
---@return bgi.Tensor
local function upsample_nearest(coarse, grid)
  local nearest, width = {}, select(2, detections.get_coarse_resolution(grid))
  for cell = 1, grid.size do
    nearest[cell] = math.floor((cell - 0.5) / width) + 1
  end
  return coarse:transpose():take(nearest):transpose():take(nearest)
end

---@class bgi.RasterOptions
---@field confidence? "low"|"nominal"|"high" the minimum confidence ("nominal")
---@field passes? boolean adds a second channel: the last pass before the cell's first detection, or 0 (false)

---Returns the hour of the earliest detection in each 375 m cell, or `hours` where there is none, on the grid.
---@param options? bgi.RasterOptions
---@return bgi.Tensor
function Detections:raster(options)
  options = check.options("raster", options, { confidence = CONFIDENCE_RULE, passes = { "boolean", false } })
  local first = bgi.tensor(compute_earliest_hours(self, options.confidence))
  if not options.passes then
    return upsample_nearest(first, self.grid)
  end
  local last_empty_hours = bgi.zeros(first:shape())
  for _, pass in ipairs(self.passes) do
    last_empty_hours = bgi.where(bgi.greater(first, pass.hours), pass.hours, last_empty_hours)
  end
  local channels = { upsample_nearest(first, self.grid), upsample_nearest(last_empty_hours, self.grid) }
  return bgi.stack(channels):transpose { 2, 3, 1 }
end

---Returns only the detections that the network of Shaddy et al. receives: the earliest in each 375 m cell.
---@param confidence? "low"|"nominal"|"high" the minimum confidence ("nominal")
---@return bgi.Detections
function Detections:as_paper(confidence)
  local high = self:raster { confidence = confidence }
  return detections.from_rasters { grid = self.grid, day = self.epoch:sub(1, 10), hours = self.hours, high = high }
end

---@class bgi.ClosedOptions
---@field radius_m? number of the disc (1000)
---@field confidence? "low"|"nominal"|"high" the minimum confidence ("nominal")

---Returns a baseline mask of the burned area: the morphological closing of the detections up to an hour.
---@param hours number
---@param options? bgi.ClosedOptions
---@return bgi.Tensor
function Detections:closed(hours, options)
  options = check.options("closed", options, { radius_m = { "nonnegative", 1000 }, confidence = CONFIDENCE_RULE })
  local first, radius = self:raster { confidence = options.confidence }, options.radius_m / self.grid.cell_m
  check.value("closed", "the hours", hours, "number")
  local detected = bgi.less_equal(first, hours) * bgi.less(first, self.hours)
  return 1 - core.dilate(1 - core.dilate(detected, radius), radius)
end

---Converts hours since the epoch to an ISO 8601 time.
---@param hours number
---@return string
function Detections:time_at(hours)
  check.value("time_at", "the hours", hours, "number")
  return time.format_iso(time.parse_seconds(self.epoch) + hours * time.HOUR)
end

---Converts an ISO 8601 time to hours since the epoch. A time outside the time axis is an error.
---@param timestamp string
---@return number
function Detections:hours_at(timestamp)
  local hours = (time.parse_seconds(timestamp) - time.parse_seconds(self.epoch)) / time.HOUR
  if hours < 0 or hours >= self.hours then
    check.raise_error("hours_at: %s is not within the %g hours from %s", timestamp, self.hours, self.epoch)
  end
  return hours
end

---@package
---@return string
function Detections:__tostring()
  local empty_count, grid = 0, self.grid
  for _, pass in ipairs(self.passes) do
    empty_count = empty_count + (pass.count == 0 and 1 or 0)
  end
  local lines = {
    ("detections: %d, in %d of %d passes"):format(#self.points, #self.passes - empty_count, #self.passes),
    ("clock: %g hours from %s"):format(self.hours, self.epoch),
    ("grid: %dx%d cells of %g m around %.4f, %.4f"):format(grid.size, grid.size, grid.cell_m, grid.latitude,
      grid.longitude),
    table.unpack(self.notes),
  }
  for _, warning in ipairs(self.warnings) do
    lines[#lines + 1] = "warning: " .. warning
  end
  return table.concat(lines, "\n")
end

---@class bgi.RasterDetectionsOptions
---@field grid bgi.FireGrid
---@field day string the UTC day of hour 0
---@field high? bgi.Tensor the earliest hour of a high-confidence detection in each cell, or `hours`
---@field nominal? bgi.Tensor likewise, of nominal or high confidence
---@field hours? number (72)

---Converts rasters, such as those of `raster` or of Shaddy et al., to detections. A raster contains neither a cell's
---later detections nor the empty passes.
---@param options bgi.RasterDetectionsOptions
---@return bgi.Detections
function detections.from_rasters(options)
  options = check.options("fire.from_rasters", options, {
    grid = { "table", required = true },
    day = { "string", required = true },
    high = { "tensor" },
    nominal = { "tensor" },
    hours = { "positive", grids.DURATION_HOURS },
  })
  local count, width = detections.get_coarse_resolution(grids.check_grid("fire.from_rasters", options.grid))
  local centers = bgi.floor((bgi.linspace(0, count - 1, count) + 0.5) * width) + 1
  local points, passes, pass_by_hours = {}, {}, {}
  for _, confidence in ipairs { "high", "nominal" } do
    grids.check_grid("fire.from_rasters", options.grid, options[confidence])
    local raster = options[confidence]
    for j, column_hours in ipairs(raster and raster:take(centers):transpose():take(centers):totable() or {}) do
      for i, hours in ipairs(column_hours) do
        if hours < options.hours then
          local point = { hours = hours, confidence = confidence, pixel_m = COARSE_CELL_M }
          points[#points + 1], point.row, point.column = point, (i - 0.5) * width + 0.5, (j - 0.5) * width + 0.5
          if not pass_by_hours[hours] then
            pass_by_hours[hours] = { hours = hours, satellite = "unknown", count = 0 }
            table.insert(passes, pass_by_hours[hours])
          end
          pass_by_hours[hours].count = pass_by_hours[hours].count + 1
        end
      end
    end
  end
  local epoch = time.format_iso(time.parse_day("fire.from_rasters", options.day))
  return detections.new { grid = options.grid, epoch = epoch, hours = options.hours, points = points, passes = passes }
end

---Raises an error unless `value` is a record of detections.
---@param function_name string
---@param value any
function detections.check_type(function_name, value)
  if getmetatable(value) ~= Detections then
    local message = "%s: expected detections, from bgi.fire.read or bgi.fire.observe, but got %s"
    check.raise_error(message, function_name, check.describe_value(value))
  end
end

return detections

-- Converts FIRMS files to the detections of one fire: selects its rows, chooses the epoch and the grid, and predicts
-- the empty passes. Every excluded row is counted in a note or a warning.

local check = require "bgi.util.check"
local clustering = require "bgi.apps.wildfire.clustering"
local dates = require "bgi.apps.wildfire.dates"
local detections = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"
local list_passes = require "bgi.apps.wildfire.passes"
local orbits = require "bgi.apps.wildfire.orbits"
local progress = require "bgi.util.progress"
local read_firms = require "bgi.apps.wildfire.firms"
local time = require "bgi.apps.wildfire.time"

local SETTINGS = {
  max_revisit_seconds = 14 * time.HOUR, -- of one satellite at middle latitudes
  max_duration_hours = 960,
  grid_margin = 1.1, -- a fire extends beyond its detections
}

---@generic T
---@param items T[]
---@param predicate fun(item: T): any
---@return T[] passed
---@return T[] failed
local function partition_list(items, predicate)
  local passed, failed = {}, {}
  for _, item in ipairs(items) do
    table.insert(predicate(item) and passed or failed, item)
  end
  return passed, failed
end

---Appends "COUNT detections CAUSE" to a list, unless the count is 0.
---@param items string[]
---@param count integer
---@param cause string
---@param ... any
local function append_count_message(items, count, cause, ...)
  if count > 0 then
    table.insert(items, ("%d detection%s " .. cause):format(count, count == 1 and "" or "s", ...))
  end
end

---@param paths string[]
---@param settings table
---@param notes string[]
---@return bgi.FirmsRow[] rows sorted by time, without duplicates
---@return bgi.FirmsRow[] geostationary_rows likewise
local function read_files(paths, settings, notes)
  local rows, key_set, count = {}, {}, 0
  for index = 1, math.max(#paths, 1) do
    local file_rows, note = read_firms(paths[index], settings.dates)
    notes[#notes + 1], count = note, count + #file_rows
    for _, row in ipairs(file_rows) do
      local key = ("ddds"):pack(row.latitude, row.longitude, row.seconds, row.satellite)
      rows[#rows + 1], key_set[key] = not key_set[key] and row or nil, true
    end
  end
  append_count_message(notes, count - #rows, "set aside as repeats")
  detections.sort_stable(rows, "latitude") -- so that the result does not depend on the order of the rows
  detections.sort_stable(rows, "seconds")
  local geostationary, polar = partition_list(rows, function(row) return row.geostationary end)
  if geostationary[1] and not polar[1] then
    local message = "fire.read: all %d detections are from geostationary satellites, expected VIIRS, MODIS or Landsat"
    check.raise_error(message, #geostationary)
  end
  return polar, geostationary
end

---@param rows bgi.FirmsRow[]
---@param geostationary bgi.FirmsRow[]
---@param source string
---@param settings table
---@param notes string[]
---@return bgi.FirmsRow[] rows
---@return bgi.FirmsRow[] geostationary_rows
local function find_fire(rows, geostationary, source, settings, notes)
  local static, burning = partition_list(rows, function(row) return row.static end)
  if not burning[1] then
    local suffix = (", only %d marked as a volcano, a static source or offshore"):format(#static)
    check.raise_error("fire.read: there are no detections of a fire in %s%s", source, static[1] and suffix or "")
  end
  local clusters = clustering.cluster_rows(burning, settings.link_m)
  clusters = clustering.bridge_gaps(clusters, settings.link_m, settings.near)
  local in_range = partition_list(clusters, function(cluster)
    return not settings.epoch or partition_list(cluster.rows, settings.is_in_time_range)[1]
  end)
  if not in_range[1] then
    local message = "fire.read: there are no detections in the %g hours from %s; those in %s run from %s to %s"
    local first, last = time.format_iso(burning[1].seconds), time.format_iso(burning[#burning].seconds)
    check.raise_error(message, settings.hours, settings.day, source, first, last)
  end
  local candidates = settings.near and clustering.filter_near(in_range, settings.near, settings.link_m) or in_range
  local fire = clustering.select_fire(candidates, source)
  local max_other = clusters[clusters[1] == fire and 2 or 1]
  notes[#notes + 1] = "the fire: " .. clustering.describe_cluster(fire)
  append_count_message(notes, #static, "set aside as marked by FIRMS: a volcano, a static source or offshore")
  local cause = "set aside as other heat sources (%d; the largest has %s)"
  append_count_message(notes, #burning - #fire.rows, cause, #clusters - 1,
    max_other and clustering.describe_cluster(max_other))
  local selected = clustering.select_geostationary(geostationary, fire, clusters)
  append_count_message(notes, #selected, "of the fire from geostationary satellites")
  append_count_message(notes, #geostationary - #selected, "set aside as geostationary and not of this fire")
  return fire.rows, selected
end

---Returns the duration, in whole days, that includes a fire's detections and the time `through`.
---@param rows bgi.FirmsRow[]
---@param settings table
---@return number hours
local function fit_duration(rows, settings)
  local last_seconds = math.max(rows[#rows].seconds, settings.through_seconds or -math.huge)
  local day_count = math.floor((last_seconds - settings.epoch) / time.DAY) + 1
  return math.min(math.max(24 * day_count, grids.DURATION_HOURS), SETTINGS.max_duration_hours)
end

---Converts rows to detections. Where a file has no pixel sizes, they follow from the orbit.
---@param rows bgi.FirmsRow[]
---@param settings table
---@return bgi.Detection[]
local function convert_rows(rows, settings)
  local points = {}
  for index, row in ipairs(rows) do
    local hours, satellite = (row.seconds - settings.epoch) / time.HOUR, orbits.SATELLITES[row.satellite]
    local point = { hours = hours, confidence = row.confidence, pixel_m = row.pixel_m, power_mw = row.power_mw }
    if satellite then
      point.scan_m, point.track_m, point.parallax = orbits.compute_view(satellite, row, row.seconds)
    end
    point.scan_m, point.track_m = row.scan_m or point.scan_m, row.track_m or point.track_m
    points[index], point.row, point.column = point, settings.grid:cell(row.latitude, row.longitude)
  end
  return points
end

---@param rows bgi.FirmsRow[]
---@param settings table
---@return bgi.FireGrid grid centered on their bounding box
---@return number span_m the longer side of that box
local function fit_grid(rows, settings)
  local north, south, east, west = -90, 90, 0, 0
  for _, row in ipairs(rows) do
    local offset = grids.wrap_longitude(row.longitude - rows[1].longitude)
    north, south = math.max(north, row.latitude), math.min(south, row.latitude)
    east, west = math.max(east, offset), math.min(west, offset)
  end
  local latitude, longitude = (north + south) / 2, rows[1].longitude + (east + west) / 2
  local grid = grids.new { latitude = latitude, longitude = longitude, size = settings.size, cell_m = settings.cell_m }
  local top, left = grid:cell(north, rows[1].longitude + west)
  local bottom, right = grid:cell(south, rows[1].longitude + east)
  return grid, math.max(bottom - top, right - left) * grid.cell_m
end

---Returns the rows of a fire within the time range and the grid. Sets `settings.grid` unless the user gave one.
---@param rows bgi.FirmsRow[]
---@param settings table
---@param warnings string[]
---@return bgi.FirmsRow[]
local function crop_rows(rows, settings, warnings)
  local in_range, others = partition_list(rows, settings.is_in_time_range)
  local early, late = partition_list(others, function(row) return row.seconds < settings.epoch end)
  local early_cause = "of the fire left out as before the clock starts, from %s; give an earlier `day`"
  append_count_message(warnings, #early, early_cause, time.format_iso(rows[1].seconds))
  local late_cause = "of the fire left out as after the %g hours, until %s"
  append_count_message(warnings, #late, late_cause, settings.hours, time.format_iso(rows[#rows].seconds))
  if not in_range[1] then
    local message = "fire.read: the fire was first detected after hour %g; give `day`, or more `hours`"
    check.raise_error(message, settings.hours)
  end
  local fitted_grid, span_m = fit_grid(in_range, settings)
  local required_width_m = SETTINGS.grid_margin * span_m
  if settings.has_adaptive_cells and not settings.grid and required_width_m > settings.size * settings.cell_m then
    settings.cell_m = math.ceil(required_width_m / settings.size)
    fitted_grid = fit_grid(in_range, settings)
    local message = "the fire is %.1f km across, so the grid has cells of %d m, not 60"
    warnings[#warnings + 1] = message:format(span_m / 1000, settings.cell_m)
  end
  settings.grid = settings.grid and grids.check_grid("fire.read", settings.grid) or fitted_grid
  local inside, outside = partition_list(in_range, function(row)
    return settings.grid:holds(settings.grid:cell(row.latitude, row.longitude))
  end)
  local outside_cause = "of the fire left out as off the grid; it is %.1f km across, which cell_m = %d would hold"
  local required_cell_m = math.ceil(required_width_m / settings.grid.size)
  append_count_message(warnings, #outside, outside_cause, span_m / 1000, required_cell_m)
  settings.cropped = #early + #outside > 0
  if not inside[1] then
    check.raise_error("fire.read: %s", warnings[#warnings])
  end
  return inside
end

---@class bgi.FireReadOptions
---@field day? string the UTC day of hour 0, as 2020-09-06 (that of 14 hours before the first detection)
---@field near? number[] a latitude and longitude that select one of several fires
---@field dates? "day-first"|"month-first"|"year-first" the order of dates such as 06/09/2020 (inferred from the file)
---@field link_m? number detections within this distance belong to one fire (3000)
---@field size? integer cells per axis of the grid, which is centered on the fire (512)
---@field cell_m? number (60, or the minimum that fits a larger fire)
---@field grid? bgi.FireGrid an explicit grid, instead of `size` and `cell_m`
---@field hours? number the duration (72, or as many whole days as the detections span, up to 40)
---@field through? string an ISO 8601 time that the default duration must include, such as a perimeter's

---Reads the detections of one fire from NASA FIRMS files. Printing the result shows which rows were retained. Any part
---of the fire outside the grid or the time range gives a warning, which is also written to standard error.
---@param paths string|string[] one file, or several such as one for each satellite
---@param options? bgi.FireReadOptions
---@return bgi.Detections
local function read_detections(paths, options)
  local settings = check.options("fire.read", options, {
    day = { "string" },
    near = { "table" },
    dates = { "string", one_of = dates.ORDERS },
    link_m = { "positive", 3000 },
    size = grids.SIZE_RULE,
    cell_m = grids.CELL_M_RULE,
    grid = { "table" },
    hours = { "positive", grids.DURATION_HOURS },
    through = { "string" },
  })
  for index, name in ipairs(settings.near and { "the latitude of near", "the longitude of near" } or {}) do
    check.value("fire.read", name, settings.near[index], "number")
  end
  if settings.link_m < 500 or settings.link_m > 50e3 then
    check.raise_error("fire.read: link_m must be from 500 to 50000 meters, but is %g", settings.link_m)
  end
  settings.has_adaptive_cells = not (options and options.cell_m)
  settings.through_seconds = settings.through and time.parse_seconds(settings.through)
  settings.epoch = settings.day and time.parse_day("fire.read", settings.day)
  settings.is_in_time_range = function(row)
    return row.seconds >= settings.epoch and row.seconds < settings.epoch + settings.hours * time.HOUR
  end
  local path_list, notes, warnings = type(paths) == "table" and paths or { paths }, {}, {}
  local all_rows, all_geostationary = read_files(path_list, settings, notes)
  local source = "'" .. table.concat(path_list, "', '") .. "'"
  local rows, geostationary = find_fire(all_rows, all_geostationary, source, settings, notes)
  local first_seconds = math.min(rows[1].seconds, (geostationary[1] or rows[1]).seconds)
  settings.epoch = settings.epoch or (first_seconds - SETTINGS.max_revisit_seconds) // time.DAY * time.DAY
  settings.hours = options and options.hours or fit_duration(rows, settings)
  rows = crop_rows(rows, settings, warnings)
  local unknown_rows = partition_list(rows, function(row) return row.satellite == "unknown" end)
  append_count_message(notes, #unknown_rows, "without a known satellite, whose empty passes are therefore not listed")
  local unrated_rows = partition_list(rows, function(row) return not row.has_confidence end)
  append_count_message(notes, #unrated_rows, "from a file without a confidence column, treated as nominal")
  for _, warning in ipairs(warnings) do
    progress.note("warning: %s", warning)
  end
  -- A download starts at midnight, but may end at any time. Without `day`, an empty first day may be missing from it.
  local first = settings.day and settings.epoch or math.max(settings.epoch, all_rows[1].seconds // time.DAY * time.DAY)
  local last = math.min(all_rows[#all_rows].seconds, settings.epoch + settings.hours * time.HOUR)
  local passes = list_passes(rows, settings.epoch, first, last)
  return detections.new {
    grid = settings.grid,
    epoch = time.format_iso(settings.epoch),
    hours = settings.hours,
    points = convert_rows(rows, settings),
    geostationary = convert_rows(partition_list(geostationary, settings.is_in_time_range), settings),
    passes = passes,
    notes = notes,
    warnings = warnings,
    cropped = settings.cropped,
  }
end

return read_detections

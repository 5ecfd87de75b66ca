-- Saves a fire's posterior to a directory: the files of any fit, and georeferenced maps and perimeters.

local bgi = require "bgi"
local check = require "bgi.util.check"
local detection_records = require "bgi.apps.wildfire.detections"
local estimate_ignition = require "bgi.apps.wildfire.ignition"
local json = require "bgi.util.json"
local metrics = require "bgi.apps.wildfire.metrics"
local perimeters = require "bgi.apps.wildfire.perimeter"
local posterior = require "bgi.apps.wildfire.posterior"
local save_geotiff = require "bgi.apps.wildfire.geotiff"

local PERIMETER_INTERVAL_HOURS = 6
local PROBABILITY_LEVELS = { 0.5, 0.1, 0.9 }

---Traces every probability level at the first of `hours`, and the median perimeter at the others.
---@param detections bgi.Detections
---@param hours number[]
---@param burned bgi.Tensor a map of probabilities for each
---@return bgi.Perimeter[]
local function trace_perimeters(detections, hours, burned)
  local list = {}
  for index, hour in ipairs(hours) do
    for _, level in ipairs(index == 1 and PROBABILITY_LEVELS or { PROBABILITY_LEVELS[1] }) do
      local trace_options = { probability = level, time = detections:time_at(hour) }
      local perimeter = perimeters.trace(burned[index], detections.grid, trace_options)
      list[#list + 1] = (perimeter.polygons[1] or not list[1]) and perimeter or nil
    end
  end
  return list
end

---@param detections bgi.Detections
---@param report_hours number
---@return number[] hours `report_hours`, and then regular times from the first detection on
local function list_output_hours(detections, report_hours)
  local hours = { report_hours }
  local first = math.ceil(detections.points[1].hours / PERIMETER_INTERVAL_HOURS) * PERIMETER_INTERVAL_HOURS
  for hour = first, detections.hours - 1, PERIMETER_INTERVAL_HOURS do
    hours[#hours + 1] = hour ~= report_hours and hour or nil
  end
  return hours
end

---@class bgi.FireSaveOptions
---@field at? string the ISO 8601 time of the burn probability and the score (the perimeter's, or the last detection's)
---@field perimeter? bgi.Perimeter a measured perimeter to compare with
---@field truth? bgi.Tensor the true arrival map, where it is known

---What `bgi.fire.save` adds to summary.json.
---@class bgi.FireSummary
---@field epoch string the ISO 8601 time of hour 0
---@field unburnt_hours number
---@field bounds { west: number, south: number, east: number, north: number }
---@field cell_m number
---@field ignition bgi.Ignition
---@field burned { time: string, expected_km2: number }
---@field score? bgi.FireScore of the cells with a burn probability of at least 0.5
---@field score_of_mean? bgi.FireScore of the mean map's contour, which is the perimeter of Shaddy et al.
---@field detections { count: integer, first: string, last: string, notes: string[] }

---@param fit bgi.Fit
---@param detections bgi.Detections
---@param report_hours number
---@param probability bgi.Tensor
---@param measured? bgi.Perimeter
---@return bgi.FireSummary
local function make_summary(fit, detections, report_hours, probability, measured)
  local grid, points = detections.grid, detections.points
  return {
    epoch = detections.epoch,
    unburnt_hours = detections.hours,
    bounds = grid.bounds,
    cell_m = grid.cell_m,
    ignition = estimate_ignition(fit, detections),
    burned = {
      time = detections:time_at(report_hours),
      expected_km2 = probability:sum():item() * (grid.cell_m / 1000) ^ 2,
    },
    score = measured and metrics.compute_metrics(bgi.greater_equal(probability, 0.5), grid, measured),
    score_of_mean = measured and metrics.compute_metrics(bgi.less_equal(fit:mean(), report_hours), grid, measured),
    detections = {
      count = #points,
      first = detections:time_at(points[1].hours),
      last = detections:time_at(points[#points].hours),
      notes = json.array { table.unpack(detections.notes) },
    },
  }
end

---Writes a fire's posterior to a directory: the files of `fit:save`, the burn probability at one time, GeoTIFFs of that
---probability and of the mean and SD, and perimeters as GeoJSON.
---@param fit bgi.Fit
---@param detections bgi.Detections
---@param directory string
---@param options? bgi.FireSaveOptions
---@return bgi.FireSummary
local function save_fire(fit, detections, directory, options)
  detection_records.check_type("fire.save", detections)
  options = check.options("fire.save", options, { at = { "string" }, perimeter = { "table" }, truth = { "tensor" } })
  detections = detection_records.truncate(detections, posterior.get_duration("fire.save", fit))
  local timestamp = options.at or options.perimeter and (options.perimeter.properties or {}).time
  if options.perimeter and not timestamp then
    check.raise_error "fire.save: the perimeter has no timestamp; give the time of its mapping as `at`, or --at"
  end
  local report_hours = timestamp and detections:hours_at(timestamp) or detections.points[#detections.points].hours
  local hours = list_output_hours(detections, report_hours)
  local burned = posterior.compute_burn_probability(fit, hours)
  local summary = make_summary(fit, detections, hours[1], burned[1], options.perimeter)
  local panel = { title = "burnt by " .. summary.burned.time, unit = "probability", range = { 0, 1 } }
  local inside = options.perimeter and metrics.rasterize_perimeter(options.perimeter, detections.grid)
  panel.contours = inside and { { field = inside, levels = { 0.5 }, color = "red" } }

  bgi.write_directory(check.value("fire.save", "the directory", directory, "string"), function()
    local grid = detections.grid
    local mean_description = "mean arrival time, hours from " .. detections.epoch
    save_geotiff(directory .. "/mean.tif", fit:mean(), grid, { description = mean_description })
    save_geotiff(directory .. "/sd.tif", fit:sd(), grid, { description = "SD of the arrival time, hours" })
    save_geotiff(directory .. "/probability.tif", burned[1], grid, { description = "probability " .. panel.title })
    bgi.save(directory .. "/probability.npy", burned[1])
    bgi.plot.map(directory .. "/probability.png", burned[1], panel)
    perimeters.save(directory .. "/perimeters.geojson", trace_perimeters(detections, hours, burned))
    panel.image = burned[1]
    fit:save(directory, {
      truth = options.truth,
      unit = "hours",
      data_unit = "hours",
      panels = { panel },
      summary = summary,
    })
  end)
  return summary
end

return save_fire

-- The arguments and the result that both measurement operators have in common.

local check = require "bgi.util.check"
local detections = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"
local time = require "bgi.apps.wildfire.time"

local observation = {}

---@class bgi.ObserveOptions
---@field grid? bgi.FireGrid the map's location (cells of 60 m around 37 N, 120 W)
---@field day? string the UTC day of hour 0 ("2020-08-01")
---@field hours? number the duration, which means unburned (72)

---@param function_name string
---@param arrival any
---@param rng any
---@param options any
---@param spec table the options besides those of bgi.ObserveOptions
---@return table
function observation.parse_arguments(function_name, arrival, rng, options, spec)
  spec.grid, spec.day, spec.hours = { "table" }, { "string", "2020-08-01" }, { "positive", grids.DURATION_HOURS }
  local settings = check.options(function_name, options, spec)
  check.value(function_name, "the second argument", rng, "rng")
  if check.value(function_name, "the arrival map", arrival, "tensor"):rank() ~= 2 then
    check.raise_error("%s: the arrival map must have two axes, but is %s", function_name, check.describe_value(arrival))
  end
  settings.grid = settings.grid or grids.new { latitude = 37, longitude = -120, size = #arrival }
  grids.check_grid(function_name, settings.grid, arrival)
  settings.epoch, settings.ignition = time.parse_day(function_name, settings.day), { grids.find_minimum(arrival) }
  if settings.ignition[1] < 0 or settings.ignition[1] >= settings.hours or settings.hours > 1000 then
    local message = "%s: the fire must start between hour 0 and `hours` (%g, at most 1000), but the map's minimum is %g"
    check.raise_error(message, function_name, settings.hours, settings.ignition[1])
  end
  return settings
end

---@param settings table
---@param points bgi.Detection[]
---@param passes table[]
---@return bgi.Detections
function observation.make_record(settings, points, passes)
  return detections.new {
    grid = settings.grid,
    epoch = time.format_iso(settings.epoch),
    hours = settings.hours,
    points = points,
    passes = passes,
  }
end

return observation

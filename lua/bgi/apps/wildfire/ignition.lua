-- The time and location of ignition, from draws of the arrival map. Each draw has its own earliest cell. The minimum of
-- the mean map would be biased late, and would have no interval.

local bgi = require "bgi"
local check = require "bgi.util.check"
local detection_records = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"
local statistics = require "bgi.core.statistics"

---The ignition of a fire: medians over the draws, and a 90% interval of the time.
---@class bgi.Ignition
---@field time string in ISO 8601, as are `earliest` and `latest`
---@field earliest string
---@field latest string
---@field latitude number
---@field longitude number

---Estimates the time and location of ignition from a posterior, or from equally weighted arrival maps.
---@param draws bgi.Fit|bgi.Tensor|bgi.Tensor[]
---@param detections bgi.Detections gives the grid and the epoch
---@return bgi.Ignition
local function estimate_ignition(draws, detections)
  detection_records.check_type("fire.ignition", detections)
  ---@param map bgi.Tensor
  ---@return bgi.Tensor
  local function find_start(map)
    grids.check_grid("fire.ignition", detections.grid, map)
    return bgi.tensor { grids.find_minimum(map) }
  end
  check.value("fire.ignition", "the draws", draws, "tensor|table")
  local is_fit, starts = type(draws) == "table" and draws.count, {}
  for index = 1, is_fit and 0 or math.max(#draws, 1) do
    starts[index] = find_start(draws[index] or false --[[@as any]])
  end
  local start_draws = is_fit and draws:quantity(find_start).draws or bgi.stack(starts)
  local lower, median, upper = table.unpack(statistics.quantiles(start_draws, bgi.tensor { 0.05, 0.5, 0.95 }):totable())
  local latitude, longitude = detections.grid:place(median[2], median[3])
  return {
    time = detections:time_at(median[1]),
    earliest = detections:time_at(lower[1]),
    latest = detections:time_at(upper[1]),
    latitude = latitude,
    longitude = grids.wrap_longitude(longitude),
  }
end

return estimate_ignition

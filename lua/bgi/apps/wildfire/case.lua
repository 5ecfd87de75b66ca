-- The training distribution: a fire at a random location and of a random size, observed by a random constellation of
-- satellites until a random time. A network is calibrated only within this distribution.

local check = require "bgi.util.check"
local grids = require "bgi.apps.wildfire.grid"
local observe_by_satellites = require "bgi.apps.wildfire.observe"
local simulate = require "bgi.apps.wildfire.simulate"

---What a fire would burn in even fuel, without containment.
local AREAS_KM2 = { 2, 5, 10, 16, 25, 35, 50, 70, 100, 160, 300, 900 }
local CONSTELLATIONS = {
  { "snpp" },
  { "snpp" },
  { "snpp" },
  { "noaa20" },
  { "snpp", "noaa20" },
  { "snpp", "noaa20" },
  { "snpp", "noaa20", "goes" },
  { "snpp", "noaa20", "goes" },
  { "snpp", "noaa20", "goes" },
  { "snpp", "goes" },
  { "snpp", "noaa20", "noaa21" },
  { "aqua", "terra" },
  { "snpp", "aqua", "terra" },
  { "snpp", "noaa20", "aqua", "terra" },
}
local SETTINGS = {
  -- bgi.fire.read puts hour 0 from 14 to 38 hours before the first detection.
  earliest_ignition_hours = 14,
  latest_ignition_hours = 38,
  map_width = 4.2, -- relative to the square root of the area
  quick_cell_m = 55, -- for a fire of 1 km2
  quick_cell_exponent = 0.28, -- of the area
  max_attempt_count = 100,
  data_gap_probabilities = { polar = 0.1, geostationary = 0.6 }, -- of files without and with geostationary rows
  missing_power_probability = 0.1,
}

---@param points bgi.Detection[]
---@param is_missing fun(hours: number): boolean
---@return bgi.Detection[]
local function remove_points(points, is_missing)
  local retained = {}
  for _, point in ipairs(points) do
    retained[#retained + 1] = not is_missing(point.hours) and point or nil
  end
  return retained
end

---Removes the rows of some hours of each afternoon and evening, as in a daily file that was saved before the day's
---end. The passes in those hours then appear to be empty.
---@param detections bgi.Detections
---@param rng bgi.Rng
local function add_daily_gap(detections, rng)
  local start_hours, length_hours = rng:uniform(11.5, 17) - detections.grid.longitude / 15, rng:uniform(5, 11)
  ---@param hours number
  ---@return boolean
  local function is_missing(hours)
    return (hours - start_hours) % 24 < length_hours
  end
  detections.points = remove_points(detections.points, is_missing)
  detections.geostationary = remove_points(detections.geostationary, is_missing)
  for _, pass in ipairs(detections.passes) do
    pass.count = is_missing(pass.hours) and 0 or pass.count
  end
end

---Removes the empty passes that a real file would not cover: those before its first day and after its last row.
---@param detections bgi.Detections
---@param rng bgi.Rng
local function drop_uncovered_passes(detections, rng)
  local first = rng:uniform() < 0.5 and detections.points[1].hours // 24 * 24 or 0
  local last = rng:uniform() < 0.8 and detections.points[#detections.points].hours or detections.hours
  local has_unknown_satellites, retained = rng:uniform() < 0.04, {}
  for _, pass in ipairs(detections.passes) do
    local is_covered = not has_unknown_satellites and pass.hours >= first and pass.hours <= last
    retained[#retained + 1] = (pass.count > 0 or is_covered) and pass or nil
  end
  detections.passes = retained
end

---@param arrival bgi.Tensor
---@param grid bgi.FireGrid
---@param hours number
---@param rng bgi.Rng
---@return bgi.Detections? detections nil if none has nominal or high confidence
local function simulate_download(arrival, grid, hours, rng)
  local detections = observe_by_satellites(arrival, rng, {
    grid = grid,
    hours = hours,
    satellites = CONSTELLATIONS[rng:integer(1, #CONSTELLATIONS)],
    until_hours = rng:uniform() < 0.2 and rng:uniform(arrival:min():item(), hours) or nil,
    position_error_m = simulate.draw_log_uniform(rng, 40, 160),
    cloud = rng:uniform(0.02, 0.3),
    false_share = simulate.draw_log_uniform(rng, 0.008, 0.04),
  })
  if rng:uniform() < SETTINGS.data_gap_probabilities[detections.geostationary[1] and "geostationary" or "polar"] then
    add_daily_gap(detections, rng)
  end
  for _, point in ipairs(rng:uniform() < SETTINGS.missing_power_probability and detections.points or {}) do
    point.power_mw = nil
  end
  for _, point in ipairs(detections.points) do
    if point.confidence ~= "low" then
      drop_uncovered_passes(detections, rng)
      return detections
    end
  end
  return nil
end

---@param rng bgi.Rng
---@param options table
---@param longitude number
---@return bgi.Tensor? arrival nil if the fire does not fit its map
---@return number cell_m
local function try_draw_fire(rng, options, longitude)
  local area_km2 = AREAS_KM2[rng:integer(1, #AREAS_KM2)]
  local width_m, size = SETTINGS.map_width * 1000 * math.sqrt(area_km2), grids.SIZE_RULE[2]
  local cell_m = math.max(options.cell_m, math.ceil(width_m / size))
  if options.quick then
    cell_m = SETTINGS.quick_cell_m * area_km2 ^ SETTINGS.quick_cell_exponent
    size = 2 * math.ceil(width_m / cell_m / 2)
  end
  return simulate.try_draw_fire(rng, {
    area_km2 = { area_km2 / 8, math.huge },
    earliest_ignition_hours = SETTINGS.earliest_ignition_hours,
    latest_ignition_hours = SETTINGS.latest_ignition_hours,
    longitude = longitude,
    size = size,
    cell_m = cell_m,
    hours = options.hours,
  }, area_km2 * rng:uniform(0.7, 1.4)), cell_m
end

---@class bgi.FireCaseOptions
---@field quick? boolean simulate on a coarse grid, for training, instead of 512x512 cells of at least 60 m
---@field hours? number the duration, from 48 to 1000 (72)
---@field fire? fun(rng: bgi.Rng): bgi.Tensor draws the map instead of the simulator, as from `bgi.fire.augmented`
---@field cell_m? number the cell size of those maps (60)
---@field longitude? number their location, which sets the local time (-120; random for the simulator)

---Draws a random fire and its detections by random satellites.
---@param rng bgi.Rng
---@param options? bgi.FireCaseOptions
---@return bgi.Tensor arrival
---@return bgi.Detections detections
local function draw_case(rng, options)
  check.value("fire.case", "the first argument", rng, "rng")
  options = check.options("fire.case", options, {
    quick = { "boolean", false },
    fire = { "function" },
    cell_m = grids.CELL_M_RULE,
    longitude = { "number" },
    hours = { "positive", grids.DURATION_HOURS },
  })
  if options.hours < 48 or options.hours > 1000 then
    check.raise_error("fire.case: hours must be from 48 to 1000, but is %g", options.hours)
  end
  for _ = 1, SETTINGS.max_attempt_count do
    local longitude = options.longitude or options.fire and -120 or rng:uniform(-180, 180)
    local arrival, cell_m = options.fire and options.fire(rng), options.cell_m
    if not options.fire then
      arrival, cell_m = try_draw_fire(rng, options, longitude)
    end
    local grid = arrival
      and grids.new { latitude = rng:uniform(-45, 60), longitude = longitude, size = #arrival, cell_m = cell_m }
    local detections = arrival and simulate_download(arrival, grid, options.hours, rng)
    if detections then
      return arrival, detections
    end
  end
  local message = "fire.case: none of %d fires was detected; the fires may be too small"
  return check.raise_error(message, SETTINGS.max_attempt_count) --[[@as any]]
end

return draw_case

-- The measurement operator of satellites: from an arrival map to random detections with their radiative power.
-- src/physics/fire_detect.c forms each image. This module draws the fuel, the orbits, the clouds and the errors.

local bgi = require "bgi"
local check = require "bgi.util.check"
local core = require "bgi.core.fire"
local grids = require "bgi.apps.wildfire.grid"
local observation = require "bgi.apps.wildfire.observation"
local orbits = require "bgi.apps.wildfire.orbits"
local simulate = require "bgi.apps.wildfire.simulate"
local time = require "bgi.apps.wildfire.time"

local draw_log_uniform = simulate.draw_log_uniform

local GEOSTATIONARY_NAME = "goes"
local SETTINGS = {
  energy_mwh_per_km2 = { 250, 7000 }, -- radiated, from grass to timber
  cooling_hours = { 0.7, 5 }, -- likewise
  fuel_length_m = 1500, -- the correlation length of both
  night_threshold_mw = { 0.4, 1.3 }, -- of a VIIRS pixel at nadir
  day_threshold_mw = { 2, 7 }, -- reflected sunlight masks weak fires
  modis_threshold_mw = { 5, 12 },
  geostationary_threshold_mw = { 40, 250 },
  geostationary_shift_m = 1200, -- the SD along each axis, mostly from the parallax of terrain
  geostationary_interval_hours = { 1 / 6, 1 / 2 }, -- until the first detection, and after it
  geostationary_cloud_hours = 3,
  plume_probability = 0.65, -- per pass
  plume_power_mw = 3000,
  plume_height_m = { 900, 3500 }, -- at that power
  default_false_share = 0.02,
}

---@class (private) bgi.Overpass
---@field hours number
---@field satellite string
---@field count integer

---@param rng bgi.Rng
---@param range number[]
---@return number
local function draw_from_range(rng, range)
  return draw_log_uniform(rng, range[1], range[2])
end

---@param rng bgi.Rng
---@param settings table
---@return bgi.Overpass[]
local function draw_overpasses(rng, settings)
  local passes, node_time = {}, settings.epoch - rng:uniform(0, 16) * time.DAY
  local names = check.get_sorted_keys(orbits.SATELLITES)
  local last = settings.epoch + settings.until_hours * time.HOUR
  table.insert(names, GEOSTATIONARY_NAME)
  for index = 1, math.max(#settings.satellites, 1) do
    local name = check.choice("fire.observe", "a satellite", settings.satellites[index], names)
    local satellite = orbits.SATELLITES[name]
    if satellite then
      local own_node_time = orbits.add_phase_lag(satellite, node_time)
      for _, pass in ipairs(orbits.predict_passes(satellite, own_node_time, settings.grid, settings.epoch, last)) do
        passes[#passes + 1] = { hours = (pass.seconds - settings.epoch) / time.HOUR, satellite = name }
      end
    end
    settings.has_geostationary = settings.has_geostationary or not satellite
  end
  return passes
end

---The bounding box of a map's burned cells, and how they radiate. It has the fields of FireRadiation in
---src/physics/fire.h.
---@class (private) bgi.BurnedRegion
---@field maps bgi.Tensor the arrival time, the energy and the cooling time
---@field corner integer[] the row and column of its first cell
---@field heading number from the ignition to its center, in radians from the row axis toward the column axis
---@field [string] number

---@param arrival bgi.Tensor
---@param rng bgi.Rng
---@param settings table
---@return bgi.BurnedRegion
local function draw_burned_region(arrival, rng, settings)
  local ignition, rows, columns = settings.ignition, grids.find_extent(arrival, settings.hours)
  assert(rows)
  local region, cell_m = arrival:slice(rows, columns):cast "float64", settings.grid.cell_m
  local log_variation = simulate.draw_smooth_field(rng, region:shape(), SETTINGS.fuel_length_m / cell_m)
  local variation, fuel_load = bgi.exp(rng:uniform(0.2, 0.7) * log_variation), rng:uniform()
  ---@param range number[]
  ---@return bgi.Tensor
  local function draw_fuel_property(range)
    return variation * (range[1] * (range[2] / range[1]) ^ fuel_load * math.exp(0.35 * rng:normal()))
  end
  return {
    maps = bgi.stack {
      bgi.where(bgi.less(region, settings.hours), region, math.huge),
      draw_fuel_property(SETTINGS.energy_mwh_per_km2) * (cell_m / 1000) ^ 2,
      draw_fuel_property(SETTINGS.cooling_hours),
    },
    corner = { rows[1], columns[1] },
    heading = math.atan(columns[1] + columns[2] - 2 * ignition[3], rows[1] + rows[2] - 2 * ignition[2]),
    flaming_hours = draw_log_uniform(rng, 0.15, 0.8),
    residual_hours = 24,
    smoldering_fraction = rng:uniform(0.1, 0.5),
    residual_fraction = draw_log_uniform(rng, 0.001, 0.04),
    edge_factor = draw_log_uniform(rng, 0.3, 6),
  }
end

---Draws the occlusion of one pass. A third of cloudy passes are overcast, and the rest have one circular cloud.
---@param pixels number[][] the row, column and power of each
---@param rng bgi.Rng
---@param settings table
---@return number[][] visible_pixels
local function remove_occluded_pixels(pixels, rng, settings)
  local uniform, center, visible_pixels = rng:uniform(), pixels[rng:integer(1, #pixels)], {}
  local radius = uniform < settings.cloud / 3 and math.huge
    or uniform < settings.cloud and rng:uniform(1000, 5000) / settings.grid.cell_m
    or 0
  for _, pixel in ipairs(pixels) do
    local is_visible = (pixel[1] - center[1]) ^ 2 + (pixel[2] - center[2]) ^ 2 >= radius ^ 2
    visible_pixels[#visible_pixels + 1] = is_visible and pixel or nil
  end
  return visible_pixels
end

---Appends isolated false detections about 1 km from true ones.
---@param pixels number[][]
---@param power_mw number
---@param rng bgi.Rng
---@param settings table
local function add_false_pixels(pixels, power_mw, rng, settings)
  local true_count, scatter = #pixels, 1000 / settings.grid.cell_m
  for _ = 1, math.floor(settings.false_share * true_count / 2 + rng:uniform()) do
    local source = pixels[rng:integer(1, true_count)]
    pixels[#pixels + 1] = { source[1] + scatter * rng:normal(), source[2] + scatter * rng:normal(), power_mw }
  end
end

---Draws the plume of an image. It drifts downwind, and parallax displaces it away from the satellite.
---@param image table a FireImage of src/physics/fire.h
---@param region bgi.BurnedRegion
---@param parallax number
---@param rng bgi.Rng
---@param settings table
---@return table image
local function add_plume(image, region, parallax, rng, settings)
  local height = draw_from_range(rng, SETTINGS.plume_height_m) / settings.grid.cell_m
  local drift, heading = rng:uniform(0.2, 1.6) * height, region.heading + 0.8 * rng:normal()
  local strength = math.min(settings.false_share / SETTINGS.default_false_share, 2)
  image.plume_dy, image.plume_dx = drift * math.cos(heading), drift * math.sin(heading) + parallax * height
  image.plume_radius, image.plume_power = rng:uniform(0.2, 0.6) * height, SETTINGS.plume_power_mw
  local has_plume = rng:uniform() < SETTINGS.plume_probability
  image.plume_fraction = has_plume and strength * draw_log_uniform(rng, 0.008, 0.1) or 0
  image.halo_fraction = image.halo_fraction or strength * draw_log_uniform(rng, 0.002, 0.04)
  return image
end

---@param region bgi.BurnedRegion
---@param pass bgi.Overpass
---@param rng bgi.Rng
---@param settings table
---@return bgi.Detection[]
local function simulate_pass(region, pass, rng, settings)
  local satellite, grid, points = orbits.SATELLITES[pass.satellite], settings.grid, {}
  local scan_m, track_m, parallax = orbits.compute_view(satellite, grid, settings.epoch + pass.hours * time.HOUR)
  local is_daytime, pixel_m = math.abs((pass.hours + grid.longitude / 15) % 24 - 12) < 6, satellite.pixel_m
  local threshold_range = pixel_m > 375 and SETTINGS.modis_threshold_mw
    or is_daytime and SETTINGS.day_threshold_mw
    or SETTINGS.night_threshold_mw
  local threshold = draw_from_range(rng, threshold_range) * (scan_m * track_m / pixel_m ^ 2) ^ 0.6
  local image = add_plume({
    hours = pass.hours,
    height = track_m / grid.cell_m,
    width = scan_m / grid.cell_m,
    angle = rng:uniform(-0.25, 0.25),
    blur = rng:uniform(0, 0.2),
    threshold = threshold,
    log_sd = rng:uniform(0.3, 0.9),
  }, region, parallax, rng, settings)
  local detected = core.detect(region.maps, region, image, rng)
  local pixels = detected and remove_occluded_pixels(detected:totable(), rng, settings) or {}
  add_false_pixels(pixels, 1.5 * threshold, rng, settings)
  -- Half of the position variance is common to the pass.
  local position_sd = settings.position_error_m * pixel_m / 375 / grid.cell_m / math.sqrt(2)
  local top, left = region.corner[1] + position_sd * rng:normal(), region.corner[2] + position_sd * rng:normal()
  local high_power_mw, errors = draw_log_uniform(rng, 20, 150), rng:normal { #pixels + 1, 3 }:totable()
  for index, pixel in ipairs(pixels) do
    local row_error, column_error, log_error = table.unpack(errors[index])
    local row, column = top + pixel[1] + position_sd * row_error, left + pixel[2] + position_sd * column_error
    local noisy_power = pixel[3] * math.exp(log_error)
    local is_low = is_daytime and noisy_power < threshold
    points[#points + 1] = grid:holds(row, column) and {
      row = row,
      column = column,
      hours = pass.hours,
      confidence = noisy_power > high_power_mw and "high" or is_low and "low" or "nominal",
      pixel_m = pixel_m,
      scan_m = scan_m,
      track_m = track_m,
      parallax = parallax,
      power_mw = pixel[3],
    } or nil
  end
  return points
end

---@param region bgi.BurnedRegion
---@param rng bgi.Rng
---@param settings table
---@return bgi.Detection[]
local function simulate_geostationary_scans(region, rng, settings)
  local pixel_m, cell_m, points = orbits.GEOSTATIONARY_PIXEL_M, settings.grid.cell_m, {}
  local top = region.corner[1] + SETTINGS.geostationary_shift_m / cell_m * rng:normal()
  local left = region.corner[2] + SETTINGS.geostationary_shift_m / cell_m * rng:normal()
  local image = { height = pixel_m / cell_m, width = pixel_m / cell_m, angle = rng:uniform(-0.4, 0.4), log_sd = 0.3 }
  image.blur, image.halo_fraction = rng:uniform(0.1, 0.5), rng:uniform(0, 0.3)
  image.threshold = draw_from_range(rng, SETTINGS.geostationary_threshold_mw)
  add_plume(image, region, 0, rng, settings)
  local intervals, lattice_seed = SETTINGS.geostationary_interval_hours, rng:integer(1, 1 << 30)
  local hours, cloud_end_hours, is_cloudy = settings.ignition[1] + rng:uniform() * intervals[1], 0, false
  while hours < settings.until_hours do
    if hours > cloud_end_hours then
      cloud_end_hours = hours + 2 * SETTINGS.geostationary_cloud_hours * rng:uniform()
      is_cloudy = rng:uniform() < settings.cloud
    end
    image.hours = hours
    -- One seed for all scans fixes the lattice's phase.
    local detected = not is_cloudy and core.detect(region.maps, region, image, bgi.rng(lattice_seed))
    for _, pixel in ipairs(detected and detected:totable() or {}) do
      local point = { hours = hours, confidence = "nominal", pixel_m = pixel_m, power_mw = pixel[3] }
      points[#points + 1], point.row, point.column = point, top + pixel[1], left + pixel[2]
    end
    hours = hours + intervals[points[1] and 2 or 1]
  end
  return points
end

---@class bgi.SatelliteOptions: bgi.ObserveOptions
---@field satellites? string[] of "snpp", "noaa20", "noaa21" (VIIRS), "aqua", "terra" (MODIS) and "goes" ({ "snpp" })
---@field until_hours? number omits the passes from this hour on, as for an ongoing fire (`hours`)
---@field position_error_m? number the SD along each axis for VIIRS; for MODIS it grows with the pixel (120)
---@field cloud? number the fraction of passes in which cloud or smoke occludes some or all of the fire (0.3)
---@field false_share? number the approximate ratio of false detections to true ones; it scales plumes too (0.02)

---Simulates the detections of satellites, with orbital timing, empty passes, pixels that grow toward the swath's edge,
---radiative power, cooling, position error, cloud, plumes and false detections. The result may have no detections.
---@param arrival bgi.Tensor
---@param rng bgi.Rng
---@param options? bgi.SatelliteOptions
---@return bgi.Detections
local function observe_by_satellites(arrival, rng, options)
  local settings = observation.parse_arguments("fire.observe", arrival, rng, options, {
    satellites = { "table", { "snpp" } },
    until_hours = { "positive" },
    position_error_m = { "nonnegative", 120 },
    cloud = { "nonnegative", 0.3 },
    false_share = { "nonnegative", SETTINGS.default_false_share },
  })
  if settings.cloud > 1 or settings.false_share > 1 then
    local message = "fire.observe: cloud and false_share must be from 0 to 1, but are %g and %g"
    check.raise_error(message, settings.cloud, settings.false_share)
  end
  settings.until_hours = math.min(settings.until_hours or settings.hours, settings.hours)
  local passes, points = draw_overpasses(rng, settings), {}
  local region = draw_burned_region(arrival, rng, settings)
  for _, pass in ipairs(passes) do
    local detected = pass.hours > settings.ignition[1] and simulate_pass(region, pass, rng, settings) or {}
    table.move(detected, 1, #detected, #points + 1, points)
    pass.count = #detected
  end
  local record = observation.make_record(settings, points, passes)
  record.geostationary = settings.has_geostationary and simulate_geostationary_scans(region, rng, settings) or {}
  return record
end

return observe_by_satellites

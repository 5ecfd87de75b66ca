-- Predicts when a satellite passes over a location. Orbits are circular and sun-synchronous, so one observed pass
-- determines all others, for the several days over which the nominal period is accurate.

local time = require "bgi.apps.wildfire.time"

local orbits = {
  EARTH_RADIUS_M = 6371e3,
  GEOSTATIONARY_PIXEL_M = 2800, -- 2 km at nadir, as seen at middle latitudes
}

---@class (private) bgi.Satellite
---@field orbit_count number in 16 days
---@field inclination_deg number
---@field node_hours number the local time of the ascending node
---@field swath_m number
---@field pixel_m number at nadir
---@field altitude_m number
---@field aggregation_limits_deg number[] the scan angles beyond which a pixel has one sample fewer
---@field phase_lag number the fraction of an orbit by which it trails the first satellite in its plane
---@field drift? { start_year: number, direction: integer } when its node's local time began to drift, and the sign

---@param phase_lag number
---@return bgi.Satellite
local function make_viirs(phase_lag)
  local satellite = { orbit_count = 227, inclination_deg = 98.7, node_hours = 13.42, phase_lag = phase_lag }
  satellite.swath_m, satellite.pixel_m, satellite.altitude_m = 3060e3, 375, 830e3
  satellite.aggregation_limits_deg = { 31.6, 44.7 }
  return satellite
end

---@param node_hours number
---@param drift { start_year: number, direction: integer }
---@return bgi.Satellite
local function make_modis(node_hours, drift)
  local satellite = { orbit_count = 233, inclination_deg = 98.2, node_hours = node_hours, phase_lag = 0, drift = drift }
  satellite.swath_m, satellite.pixel_m, satellite.altitude_m = 2330e3, 1000, 705e3
  satellite.aggregation_limits_deg = {}
  return satellite
end

---@type table<string, bgi.Satellite>
orbits.SATELLITES = {
  snpp = make_viirs(0),
  noaa20 = make_viirs(0.5),
  noaa21 = make_viirs(0.25),
  aqua = make_modis(13.58, { start_year = 2021.2, direction = 1 }),
  terra = make_modis(22.5, { start_year = 2020.2, direction = -1 }),
}

local SEARCH_STEP_SECONDS = 600

---Without inclination maneuvers, a node's local time drifts quadratically, and the period shortens as the orbit decays.
---These bounds span the candidate orbits, among which the detections select.
local DRIFT = {
  min_hours_per_year_squared = 0.02,
  max_hours_per_year_squared = 0.1,
  max_years = 10,
  node_step_hours = 0.1,
  extra_orbit_counts = { 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5 }, -- in 16 days
}

---Returns the orbits that a satellite may have at a time: the nominal one, or a range of them once it drifts.
---@param name string
---@param seconds number
---@return bgi.Satellite[]
function orbits.list_candidate_orbits(name, seconds)
  local nominal = orbits.SATELLITES[name]
  local drift, year = nominal.drift, 1970 + seconds / (365.25 * time.DAY)
  if not drift or year <= drift.start_year then
    return { nominal }
  end
  local years_squared, candidates = math.min(year - drift.start_year, DRIFT.max_years) ^ 2, {}
  local min_shift = DRIFT.min_hours_per_year_squared * years_squared
  for shift = min_shift, DRIFT.max_hours_per_year_squared * years_squared, DRIFT.node_step_hours do
    for _, extra_count in ipairs(DRIFT.extra_orbit_counts) do
      local changes = {
        node_hours = nominal.node_hours + drift.direction * shift,
        orbit_count = nominal.orbit_count + extra_count,
      }
      table.insert(candidates, setmetatable(changes, { __index = nominal }))
    end
  end
  return candidates
end

---@param satellite bgi.Satellite
---@return number seconds
local function get_period(satellite)
  return 16 * time.DAY / satellite.orbit_count
end

---@param satellite bgi.Satellite
---@param location { latitude: number, longitude: number }
---@param seconds number
---@return number phase the fraction of an orbit from the node to the point nearest the location
---@return number cross_track_m the location's ground distance east of the orbital plane
local function compute_track_coordinates(satellite, location, seconds)
  local node_angle = math.rad(location.longitude + 15 * (seconds % time.DAY / time.HOUR - satellite.node_hours))
  local latitude, inclination = math.rad(location.latitude), math.rad(satellite.inclination_deg)
  local x, y = math.cos(latitude) * math.cos(node_angle), math.cos(latitude) * math.sin(node_angle)
  local z = math.sin(latitude)
  local phase = math.atan(y * math.cos(inclination) + z * math.sin(inclination), x) / (2 * math.pi)
  local elevation = math.asin(z * math.cos(inclination) - y * math.sin(inclination))
  return phase, orbits.EARTH_RADIUS_M * (x > 0 and -elevation or elevation)
end

---Returns the geometry of a satellite's view of a location at a time.
---@param satellite bgi.Satellite
---@param location { latitude: number, longitude: number }
---@param seconds number
---@return number scan_m the pixel's size across the track
---@return number track_m
---@return number parallax the apparent eastward displacement of smoke per unit of height
function orbits.compute_view(satellite, location, seconds)
  local _, cross_track_m = compute_track_coordinates(satellite, location, seconds)
  local radius, limits = orbits.EARTH_RADIUS_M, satellite.aggregation_limits_deg
  local central_angle = math.min(math.abs(cross_track_m), satellite.swath_m / 2) / radius
  local across, down = radius * math.sin(central_angle), satellite.altitude_m + radius * (1 - math.cos(central_angle))
  local scan_angle, sample_count = math.atan(across, down), #limits + 1
  for _, limit in ipairs(limits) do
    sample_count = sample_count - (math.deg(scan_angle) > limit and 1 or 0)
  end
  local zenith_angle = scan_angle + central_angle
  local track_m = satellite.pixel_m * math.sqrt(across ^ 2 + down ^ 2) / satellite.altitude_m
  local scan_m = track_m / math.cos(zenith_angle) * sample_count / (#limits + 1)
  return scan_m, track_m, math.tan(cross_track_m < 0 and -zenith_angle or zenith_angle)
end

---Returns a time at which a satellite crossed its ascending node, from one at which it observed a location.
---@param satellite bgi.Satellite
---@param location { latitude: number, longitude: number }
---@param seconds number
---@return number
function orbits.compute_node_time(satellite, location, seconds)
  return seconds - get_period(satellite) * compute_track_coordinates(satellite, location, seconds)
end

---Returns a satellite's node time from that of the first satellite in its plane.
---@param satellite bgi.Satellite
---@param seconds number
---@return number
function orbits.add_phase_lag(satellite, seconds)
  return seconds + satellite.phase_lag * get_period(satellite)
end

---Returns the passes from `first` to `last` whose swath contains a location.
---@param satellite bgi.Satellite
---@param node_time number
---@param location { latitude: number, longitude: number }
---@param first number
---@param last number
---@return { seconds: number }[] passes
function orbits.predict_passes(satellite, node_time, location, first, last)
  local passes, previous_lead = {}, 0
  for seconds = first, last + SEARCH_STEP_SECONDS, SEARCH_STEP_SECONDS do
    local phase = compute_track_coordinates(satellite, location, seconds)
    local lead = ((seconds - node_time) / get_period(satellite) - phase + 0.5) % 1 - 0.5
    if previous_lead < 0 and lead >= 0 then
      local pass_seconds = seconds - SEARCH_STEP_SECONDS * lead / (lead - previous_lead)
      local _, cross_track_m = compute_track_coordinates(satellite, location, pass_seconds)
      if math.abs(cross_track_m) <= satellite.swath_m / 2 and pass_seconds < last then
        table.insert(passes, { seconds = pass_seconds })
      end
    end
    previous_lead = lead
  end
  return passes
end

return orbits

-- Simulated fires: physical units, random weather and random fuel for the spread solver in bgi.core.fire.
-- The constants are set so that sizes and shapes span those of real fires. They model no real location.

local bgi = require "bgi"
local check = require "bgi.util.check"
local core = require "bgi.core.fire"
local grids = require "bgi.apps.wildfire.grid"

local simulate = {}

local SETTINGS = {
  fuel_components = {
    { length_m = 12000, sd = 0.3 },
    { length_m = 4000, sd = 0.5 },
    { length_m = 1300, sd = 0.7 },
    { length_m = 400, sd = 0.55 },
  },
  max_size = 1024,
  max_duration_hours = 1000,
  max_attempt_count = 50,
  containment_probability = 0.7,
  initial_run_probability = 0.55, -- of a fire that starts in a strong wind
  incubation_probability = 0.12, -- of a fire that smolders before it spreads
  max_head_m_per_h = 12000,
  afternoon_ignition = { probability = 0.78, local_hours = 13.3, sd_hours = 2.8 }, -- the others are at any time
  center_jitter = 0.03, -- a fraction of the map's width: a real grid is centered on incomplete detections
}

---@class bgi.FireSpreadOptions
---@field fuel bgi.Tensor multiplies the rate of spread in each cell; 0 does not burn
---@field ignition integer[] its row and column
---@field ignition_hours? number (0)
---@field head_m_per_h number|number[]|bgi.Tensor the downwind rate in fuel 1; a list divides the hours equally
---@field heading_deg? number|number[]|bgi.Tensor the downwind direction, clockwise from north (0)
---@field length_to_breadth? number|number[]|bgi.Tensor of the ellipse that grows from a point, 1 to 8 (1)
---@field held_hours? bgi.Tensor the hour from which each cell cannot ignite, as behind a containment line
---@field cell_m? number (60)
---@field hours? number the duration, which means unburned (72)

---Computes the hour at which a fire reaches each cell, by minimum travel time under changing weather.
---@param options bgi.FireSpreadOptions
---@return bgi.Tensor
function simulate.compute_arrival_times(options)
  local series = "number|table|tensor"
  local settings = check.options("fire.spread", options, {
    fuel = { "tensor", required = true },
    ignition = { "table", required = true },
    ignition_hours = { "nonnegative", 0 },
    head_m_per_h = { series, required = true },
    heading_deg = { series, 0 },
    length_to_breadth = { series, 1 },
    held_hours = { "tensor" },
    cell_m = grids.CELL_M_RULE,
    hours = { "positive", grids.DURATION_HOURS },
  })
  local weather, period_count = {}, 1
  for index, name in ipairs { "head_m_per_h", "heading_deg", "length_to_breadth" } do
    local values = bgi.tensor(settings[name], "float64")
    if values:rank() > 1 or period_count > 1 and values:count() > 1 and values:count() ~= period_count then
      local message = "fire.spread: %s must be a number, or a list as long as the weather's other lists, but is %s"
      check.raise_error(message, name, check.describe_value(values))
    end
    weather[index], period_count = values, math.max(period_count, values:count())
  end
  for index, unit in ipairs { 1 / settings.cell_m, math.pi / 180, 1 } do
    weather[index] = (weather[index] * unit):broadcast { period_count }
  end
  local row, column, weather_rows = settings.ignition[1], settings.ignition[2], bgi.stack(weather):transpose()
  local fuel, held_hours = settings.fuel, settings.held_hours
  return (core.spread(fuel, weather_rows, settings.hours, row, column, settings.ignition_hours, held_hours))
end

---@package
---@param rng bgi.Rng
---@param low number
---@param high number
---@return number
function simulate.draw_log_uniform(rng, low, high)
  return low * (high / low) ^ rng:uniform()
end

---Returns a matrix that maps white noise at knots `spacing` cells apart to smooth noise of variance 1 at every cell.
---@param size integer
---@param spacing number
---@return bgi.Tensor
local function make_smoothing_matrix(size, spacing)
  local knot_count = math.ceil(size / math.max(spacing, 1)) + 1
  local offsets = bgi.linspace(0, knot_count - 1, size):reshape { -1, 1 } - bgi.linspace(0, knot_count - 1, knot_count)
  local weights = bgi.exp(-1.5 * offsets * offsets)
  return weights / bgi.sqrt((weights * weights):sum { 2, keep = true })
end

---Draws a smooth random field of variance 1, with a correlation length of about `spacing` cells.
---@package
---@param rng bgi.Rng
---@param field_shape integer[]
---@param spacing number
---@return bgi.Tensor
function simulate.draw_smooth_field(rng, field_shape, spacing)
  local row_weights = make_smoothing_matrix(field_shape[1], spacing)
  local column_weights = make_smoothing_matrix(field_shape[2], spacing):transpose()
  local noise = rng:normal { row_weights:shape()[2], #column_weights }
  return bgi.matmul(bgi.matmul(row_weights, noise), column_weights)
end

---@type table<string, bgi.Tensor>
local smoothing_matrix_cache = {}

-- Fuel is float64 because detections depend on thresholds. Float32 rounding differs between CPUs and would cross them,
-- so that a stored network would no longer match its training pairs.
local compute_fuel = bgi.compile(function(noise, sign, barren_threshold)
  local log_fuel = noise * sign
  return bgi.exp(0.7 * log_fuel + 5 * bgi.minimum(log_fuel - barren_threshold, 0))
end)

---Draws log-normal fuel with three length scales. Its lowest values barely burn, which models rock and water.
---@param rng bgi.Rng
---@param size integer
---@param cell_m number
---@return bgi.Tensor
local function draw_fuel(rng, size, cell_m)
  local left, right, contrast = {}, {}, rng:uniform(0.6, 1.5)
  for scale, component in ipairs(SETTINGS.fuel_components) do
    local spacing = component.length_m / cell_m
    local key = size .. " " .. spacing
    smoothing_matrix_cache[key] = smoothing_matrix_cache[key] or make_smoothing_matrix(size, math.max(spacing, 2))
    left[scale] = smoothing_matrix_cache[key]
    local knot_count = left[scale]:shape()[2]
    local noise = rng:normal { knot_count, knot_count } * (contrast * component.sd)
    right[scale] = bgi.matmul(noise, left[scale]:transpose())
  end
  local log_fuel = bgi.matmul(bgi.concat(left, 2), bgi.concat(right, 1))
  -- Fires that spread start in fuel, so the field is negated if it is negative at the ignition.
  local sign = log_fuel:get(size // 2, size // 2) < 0 and -1 or 1
  return compute_fuel(log_fuel, sign, contrast * rng:uniform(-1.2, -0.1))
end

---Returns a generator of hourly values of an AR(1) process with variance 1.
---@param rng bgi.Rng
---@param correlation_hours number
---@return fun(): number
local function make_ar1_process(rng, correlation_hours)
  local value, autocorrelation = rng:normal(), math.exp(-1 / correlation_hours)
  return function()
    value = autocorrelation * value + math.sqrt(1 - autocorrelation * autocorrelation) * rng:normal()
    return value
  end
end

---Draws the factors on the rate of spread that depend on a fire's age: a smoldering start, and a wind-driven run.
---@param rng bgi.Rng
---@return fun(age: number): number, number get_factors the factor on any spread, and the run's intensity from 0 to 1
---@return number run_gain the rate of spread in the run, relative to the typical rate without it
local function draw_initial_phase(rng)
  local incubation_hours = rng:uniform() < SETTINGS.incubation_probability and simulate.draw_log_uniform(rng, 0.5, 8)
  local run_hours = rng:uniform() < SETTINGS.initial_run_probability and simulate.draw_log_uniform(rng, 1.2, 12)
  return function(age)
    local spreading_hours = age - (incubation_hours or 0)
    if spreading_hours < 0 then
      return 0.05, 0
    end
    return 1, run_hours and 1 / (1 + (spreading_hours / run_hours) ^ 3) or 0
  end, simulate.draw_log_uniform(rng, 2, 80)
end

---Draws hourly weather. The wind direction and the spread rate each have an AR(1) component and a diurnal cycle.
---@param rng bgi.Rng
---@param settings table
---@param ignition_hours number
---@return table options for `spread`, with rates that would burn a disc of radius 1 m in even fuel
local function draw_weather(rng, settings, ignition_hours)
  local draw_gust, draw_veer = make_ar1_process(rng, 6), make_ar1_process(rng, 12)
  local draw_activity, activity_sd = make_ar1_process(rng, 12), rng:uniform(0.4, 1)
  local prevailing, heading_sd = rng:uniform(0, 360), simulate.draw_log_uniform(rng, 10, 100)
  local diurnal_swing = 20 * rng:normal()
  local wind, diurnal_amplitude = simulate.draw_log_uniform(rng, 0.4, 3), rng:uniform(0.5, 1.7)
  local decay_rate, run_wind = rng:uniform(-0.03, 0.05), simulate.draw_log_uniform(rng, 0.3, 4)
  local get_factors, run_gain = draw_initial_phase(rng)
  local peak = rng:uniform(14, 17.5) - settings.longitude / 15
  local period_count, rates, headings, aspect_ratios, radius = math.ceil(settings.hours), {}, {}, {}, 0
  for period = 1, period_count do
    local hour = (period - 0.5) * settings.hours / period_count
    local age, burning_fraction = math.max(hour - ignition_hours, 0), math.min(hour + 0.5 - ignition_hours, 1)
    local daytime, gusting = math.cos(2 * math.pi * (hour - peak) / 24), draw_gust()
    local factor, run = get_factors(age)
    local aspect_ratio = math.min(1 + (wind + run * run_wind) * math.exp(0.4 * gusting + 0.3 * daytime), 7)
    local log_activity = diurnal_amplitude * daytime + activity_sd * draw_activity() - decay_rate * math.min(age, 60)
    local activity = math.exp(log_activity) + run_gain * run * math.exp(0.5 * daytime)
    local growth = factor * math.exp(0.3 * gusting) * activity
    -- The distance from the rear focus to the head of an ellipse with the area of a disc of radius `growth`.
    rates[period] = burning_fraction > 0 and growth * math.sqrt(aspect_ratio) * (1 + math.sqrt(1 - aspect_ratio ^ -2))
      or 0
    aspect_ratios[period] = aspect_ratio
    headings[period] = prevailing + heading_sd * draw_veer() + diurnal_swing * daytime
    radius = radius + growth * math.max(burning_fraction, 0)
  end
  return { head_m_per_h = bgi.tensor(rates) / radius, heading_deg = headings, length_to_breadth = aspect_ratios }
end

---Returns the density of ignitions at an hour, relative to its peak in the early afternoon.
---@package
---@param hours number
---@param longitude number
---@return number
function simulate.get_ignition_density(hours, longitude)
  local afternoon = SETTINGS.afternoon_ignition
  local peak_density = afternoon.probability / (afternoon.sd_hours * math.sqrt(2 * math.pi))
  local base_density = (1 - afternoon.probability) / 24
  local offset = (hours + longitude / 15 - afternoon.local_hours + 12) % 24 - 12
  local density = base_density + peak_density * math.exp(-0.5 * (offset / afternoon.sd_hours) ^ 2)
  return density / (base_density + peak_density)
end

---Draws the hour of ignition by rejection sampling.
---@param rng bgi.Rng
---@param settings table
---@return number
local function draw_ignition_hours(rng, settings)
  local earliest = settings.earliest_ignition_hours or 0
  local hours
  repeat
    hours = earliest + rng:uniform() * (settings.latest_ignition_hours - earliest)
  until rng:uniform() < simulate.get_ignition_density(hours, settings.longitude)
  return hours
end

---Simulates a fire on a padded map and crops it around the burned area. Returns nil if it does not fit.
---@package
---@param rng bgi.Rng
---@param settings table the fields of bgi.RandomFireOptions, and optionally `earliest_ignition_hours`
---@param area_km2 number what it would burn in even fuel, without containment
---@return bgi.Tensor?
function simulate.try_draw_fire(rng, settings, area_km2)
  local padded_size, ignition_hours = settings.size * 3 // 2, draw_ignition_hours(rng, settings)
  local fire = draw_weather(rng, settings, ignition_hours)
  fire.head_m_per_h = fire.head_m_per_h * 1000 * math.sqrt(area_km2 / math.pi)
  if fire.head_m_per_h:max():item() > SETTINGS.max_head_m_per_h then
    return nil
  end
  fire.fuel, fire.ignition = draw_fuel(rng, padded_size, settings.cell_m), { padded_size // 2, padded_size // 2 }
  fire.ignition_hours, fire.cell_m, fire.hours = ignition_hours, settings.cell_m, settings.hours
  if rng:uniform() < SETTINGS.containment_probability then -- with a containment time that varies in space
    local spacing = math.max(1000 * math.sqrt(area_km2) * rng:uniform(0.3, 1) / settings.cell_m, 2)
    local typical_age = simulate.draw_log_uniform(rng, 8, 100)
    local log_variation = simulate.draw_smooth_field(rng, { padded_size, padded_size }, spacing)
    fire.held_hours = ignition_hours + typical_age * bgi.exp(0.7 * log_variation)
  end
  local arrival = simulate.compute_arrival_times(fire)
  local source_ranges = { grids.find_extent(arrival, settings.hours) }
  arrival = arrival:slice(source_ranges[1], source_ranges[2])
  local burned_km2 = bgi.less(arrival, settings.hours):sum():item() * (settings.cell_m / 1000) ^ 2
  if burned_km2 < settings.area_km2[1] or burned_km2 > settings.area_km2[2] then
    return nil
  end
  local map, target_ranges = bgi.full({ settings.size, settings.size }, settings.hours), {}
  for axis, range in ipairs(source_ranges) do
    local length = range[2] - range[1]
    local jitter = SETTINGS.center_jitter * settings.size * rng:uniform(-1, 1)
    local first = math.floor((settings.size - length) / 2 + 1 + jitter)
    if range[1] == 1 or range[2] == padded_size or first < 2 or first + length >= settings.size then
      return nil
    end
    target_ranges[axis] = { first, first + length }
  end
  map:set(target_ranges[1], target_ranges[2], arrival)
  return map
end

---@class bgi.RandomFireOptions
---@field area_km2? number[] the minimum and maximum of the final burned area ({ 5, 300 })
---@field latest_ignition_hours? number the ignition is from 0 to this, and most often in the afternoon (24)
---@field longitude? number sets the local time of the daily cycle (-120)
---@field size? integer cells per axis, from 16 to 1024 (512)
---@field cell_m? number (60)
---@field hours? number (72)

---Draws the arrival map of a fire with changing wind, heterogeneous fuel, a diurnal cycle, and often a fast,
---wind-driven start. It is inside the map.
---@param rng bgi.Rng
---@param options? bgi.RandomFireOptions
---@return bgi.Tensor
function simulate.draw_fire(rng, options)
  check.value("fire.random", "the first argument", rng, "rng")
  -- bgi.dataset passes the example's index after the generator.
  local settings = check.options("fire.random", math.type(options) ~= "integer" and options or nil, {
    area_km2 = { "table", { 5, 300 } },
    latest_ignition_hours = { "nonnegative", 24 },
    longitude = { "number", -120 },
    size = grids.SIZE_RULE,
    cell_m = grids.CELL_M_RULE,
    hours = { "positive", grids.DURATION_HOURS },
  })
  local min_km2 = check.value("fire.random", "the minimum of area_km2", settings.area_km2[1], "positive")
  local max_km2 = check.value("fire.random", "the maximum of area_km2", settings.area_km2[2], "positive")
  if settings.size < 16 or settings.size > SETTINGS.max_size or settings.hours > SETTINGS.max_duration_hours then
    local message = "fire.random: size must be from 16 to %d and hours at most %d, but they are %d and %g"
    check.raise_error(message, SETTINGS.max_size, SETTINGS.max_duration_hours, settings.size, settings.hours)
  elseif settings.latest_ignition_hours > settings.hours - 1 then
    local message = "fire.random: latest_ignition_hours must be at most hours - 1 = %g, but is %g"
    check.raise_error(message, settings.hours - 1, settings.latest_ignition_hours)
  end
  -- A feasible area is between a few cells and a third of the map.
  local cell_km2 = (settings.cell_m / 1000) ^ 2
  local low, high = math.max(min_km2, 4 * cell_km2), math.min(max_km2, settings.size ^ 2 * cell_km2 / 3)
  for _ = 1, low < high and SETTINGS.max_attempt_count or 0 do
    local map = simulate.try_draw_fire(rng, settings, simulate.draw_log_uniform(rng, low, high))
    if map then
      return map
    end
  end
  local message = "fire.random: found no fire of %g to %g km2 that fits %d cells of %g m; change area_km2, or the map"
  return check.raise_error(message, min_km2, max_km2, settings.size, settings.cell_m) --[[@as any]]
end

return simulate

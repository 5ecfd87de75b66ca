-- The network's input: features of the detections, as channels on the window's cells and in its normalized time.
--
--    1-4   the area fraction that detections cover, their first and last time, and the coverage at high confidence
--    5-9   from the convex hull of the detections up to each pass: the first pass whose hull contains the cell, the
--          previous pass, a time interpolated between them, the solar cosine then, and the distance to the last hull
--   10-11  the distance from the first detections, and the log area of the cell
--   12     sixteen global features, each in a block of 16x16 cells

local Window = require "bgi.apps.wildfire.window"
local bgi = require "bgi"

local SIZE, DIRECTION_COUNT = Window.SIZE, 12
local SETTINGS = {
  pass_hours = 1 / 3, -- detections this close in time belong to one pass
  visit_hours = 4, -- passes this close in time belong to one visit of the constellation
  max_gap_hours = 16,
  hull_margin_m = 150,
}

local angles = bgi.linspace(0, DIRECTION_COUNT - 1, DIRECTION_COUNT) * (2 * math.pi / DIRECTION_COUNT)
local NORMALS = bgi.stack { bgi.cos(angles), bgi.sin(angles) }

---Groups detections by pass. An entry of `rows` is { row, column, pixel_m, 1 for high confidence or else 0 }.
---@param points bgi.Detection[]
---@param only_high? boolean
---@return { hours: number, rows: number[][] }[]
local function group_by_pass(points, only_high)
  local passes = {}
  for _, point in ipairs(points) do
    local high = point.confidence == "high"
    if high or not only_high then
      if not passes[1] or point.hours > passes[#passes].hours + SETTINGS.pass_hours then
        passes[#passes + 1] = { hours = point.hours, rows = {} }
      end
      table.insert(passes[#passes].rows, { point.row, point.column, point.pixel_m, high and 1 or 0 })
    end
  end
  return passes
end

---Returns the time from the latest pass that is at least `min_gap` hours before `hours`.
---@param window bgi.FireWindow
---@param hours number
---@param min_gap number
---@return number gap at most SETTINGS.max_gap_hours
local function get_pass_gap(window, hours, min_gap)
  local gap = SETTINGS.max_gap_hours
  for _, pass in ipairs(window.detections.passes) do
    gap = hours - pass.hours >= min_gap and math.min(hours - pass.hours, gap) or gap
  end
  return gap
end

---@param window bgi.FireWindow
---@param hours number
---@return number radians from local noon
local function get_hour_angle(window, hours)
  return 2 * math.pi * (hours + window.detections.grid.longitude / 15 - 12) / 24
end

local accumulate_pass = bgi.compile(function(maps, cover, high, hull, times)
  local now, previous, fraction = times[1], times[2], bgi.minimum(1.5 * cover, 1)
  local outside = bgi.greater(maps.hull, 0)
  local is_entering = outside * bgi.less_equal(hull, 0)
  local crossing_time = previous + (now - previous) * maps.hull / (maps.hull - hull)
  return {
    cover = maps.cover + cover,
    fraction = bgi.maximum(maps.fraction, fraction),
    first = maps.first + now * bgi.maximum(fraction - maps.fraction, 0),
    last = maps.last + fraction * (now - maps.last),
    high = maps.high + high,
    upper = bgi.where(is_entering, now, maps.upper),
    lower = bgi.where(is_entering, previous, maps.lower),
    interpolated = bgi.where(is_entering, crossing_time, maps.interpolated),
    day = bgi.where(is_entering, times[3], maps.day),
    hull = hull,
  }
end)

local compute_hull_distance = bgi.compile(function(centers, supports)
  local row_normals, column_normals = NORMALS[1]:reshape { -1, 1, 1 }, NORMALS[2]:reshape { -1, 1, 1 }
  local row_terms = row_normals * centers:reshape { -1, 1 } - supports:reshape { -1, 1, 1 }
  return (row_terms + column_normals * centers):max(1)
end)

---@param window bgi.FireWindow
---@param passes table[]
---@param start_distance bgi.Tensor each cell's distance from the first detections
---@return table<string, bgi.Tensor>
local function compute_maps(window, passes, start_distance)
  local zero, one = bgi.zeros { SIZE, SIZE }, bgi.ones { SIZE, SIZE }
  local supports = bgi.full({ DIRECTION_COUNT }, -math.huge)
  local maps = { cover = zero, fraction = zero, first = zero, last = zero, high = zero, day = zero }
  maps.upper, maps.interpolated, maps.hull = one, one, start_distance + 1
  maps.lower = one * window:normalize_time(window.last_hours)
  for _, pass in ipairs(passes) do
    local points = bgi.tensor(pass.rows):transpose()
    local rows = window:compute_coverage(1, points[1], points[3]):transpose()
    local columns = window:compute_coverage(2, points[2], points[3])
    local offsets = bgi.stack { window:to_meters(1, points[1]), window:to_meters(2, points[2]) }:transpose()
    supports = bgi.maximum(supports, bgi.matmul(offsets, NORMALS):max(1) + SETTINGS.hull_margin_m)
    local previous = pass.hours - get_pass_gap(window, pass.hours, SETTINGS.pass_hours)
    local solar_cosine = math.cos(get_hour_angle(window, pass.hours))
    local times = bgi.tensor { window:normalize_time(pass.hours), window:normalize_time(previous), solar_cosine }
    local cover, high = bgi.matmul(rows, columns), bgi.matmul(rows * points[4], columns)
    maps = accumulate_pass(maps, cover, high, compute_hull_distance(window.centers, supports), times)
  end
  return maps
end

---@param window bgi.FireWindow
---@param start table the moments of the first pass
---@param only_high? boolean
---@return bgi.Tensor
local function compute_global_features(window, start, only_high)
  local first, modis_fraction, all = window.first_hours, 0, window:compute_moments(math.huge)
  for _, point in ipairs(window.points) do
    modis_fraction = modis_fraction + (point.pixel_m > 375 and 1 or 0) / #window.points
  end
  return bgi.tensor {
    {
      get_pass_gap(window, first, SETTINGS.pass_hours) / 6 - 1,
      get_pass_gap(window, first, SETTINGS.visit_hours) / 4 - 3,
      math.cos(get_hour_angle(window, first)),
      math.sin(get_hour_angle(window, first)),
    },
    {
      math.log(start.km2) / 2,
      math.log(start.radius_km + 0.15),
      math.log(window:compute_moments(first + SETTINGS.visit_hours).km2) / 2,
      math.log(window:compute_moments(first + SETTINGS.max_gap_hours).radius_km + 0.15),
    },
    {
      first / 16 - 2,
      math.min(first / 8, 2) - 1,
      2 * window:normalize_time(window.last_hours) - 1,
      math.log(window.scale_m / 5000),
    },
    { math.log(all.km2) / 2 - 1.5, #window.detections.passes / 8 - 1, 2 * modis_fraction - 1, only_high and 1 or -1 },
  }
end

---@param window bgi.FireWindow
---@param only_high? boolean use only the detections of high confidence for the maps
---@return bgi.Tensor
local function compute_features(window, only_high)
  local start, centers = window:compute_moments(window.first_hours + SETTINGS.pass_hours), window.centers
  local start_distance = bgi.sqrt((centers:reshape { -1, 1 } - start.row_m) ^ 2 + (centers - start.column_m) ^ 2)
  local maps, scale = compute_maps(window, group_by_pass(window.points, only_high), start_distance), window.scale_m
  local log_sizes = bgi.log(window.edges:slice { 2, -1 } - window.edges:slice { 1, -2 })
  return bgi.stack {
    bgi.log1p(maps.cover),
    maps.first,
    maps.last,
    bgi.log1p(maps.high),
    maps.upper,
    maps.lower,
    maps.interpolated,
    maps.day,
    bgi.tanh(maps.hull * (3 / scale)),
    bgi.tanh(start_distance / (1.5 * scale)),
    log_sizes:reshape { -1, 1 } + log_sizes,
    bgi.upsample(compute_global_features(window, start, only_high), SIZE // 4):reshape { SIZE, SIZE },
  }:cast "float32":transpose { 2, 3, 1 }
end

return compute_features

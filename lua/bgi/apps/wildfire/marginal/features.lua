-- The network's input for one query time: what was detected before it and after it, on 64x64 cells that are fitted to
-- the fire as it was then. Times enter only relative to the query, so a fire may have any size and duration.
--
-- A visit is a group of passes within a few hours. The last visit before the query bounds the burned area from inside,
-- and the next one from outside.

local bgi = require "bgi"
local core = require "bgi.core.fire"
local evidence = require "bgi.apps.wildfire.marginal.evidence"

local SIZE = 64
local SETTINGS = {
  visit_hours = 2.5,
  lookahead_hours = 14, -- the window includes the detections up to this long after the query
  min_half_width_m = 3500,
  span_factor = 0.58,
  margin_m = 1800,
  forecast_growth = 0.35, -- the window's relative growth, by the logarithm of the time since the last pass
  later_decay_hours = 24,
  geostationary_decay_hours = 4,
  max_gap_hours = 72,
}

local features = { SIZE = SIZE }

---Each channel is a column of `Evidence.values`, summed over the passes with the weights of one group.
local CHANNELS = {
  { "before", "cover" }, { "before", "power" }, { "before", "reliable" }, { "before", "parallax" },
  { "night", "reliable" }, { "last", "cover" }, { "last", "power" },
  { "next", "cover" }, { "next", "power" }, { "next", "reliable" }, { "next", "parallax" },
  { "later", "reliable" }, { "later", "power" },
  { "scans_before", "cover" }, { "scans_before", "power" }, { "scans_after", "power" },
}
local VALUE_SELECTION = bgi.zeros { 4, #CHANNELS }
for index, channel in ipairs(CHANNELS) do
  VALUE_SELECTION:set(evidence.VALUE_COLUMNS[channel[2]], index, 1)
end
local CELL_CENTERS = bgi.linspace(0.5, SIZE - 0.5, SIZE)

---@class (private) bgi.FireQuery
---@field hours number
---@field before bgi.FirePass[] the polar passes up to `hours`
---@field last bgi.FirePass[] the last visit among them
---@field next bgi.FirePass[] the next visit
---@field top number the window's edge, in the coordinates of the evidence
---@field left number
---@field cell_m number

---@param fire bgi.FireEvidence
---@param hours number
---@return bgi.FireQuery
function features.make_query(fire, hours)
  local before = evidence.select_passes(fire.polar_passes, -math.huge, hours)
  local last_hours, next_pass = before[1] and before[#before].hours or hours, fire.polar_passes[#before + 1]
  local visit_end = (next_pass and next_pass.hours or hours) + SETTINGS.visit_hours
  local horizon_hours = math.max(visit_end, hours + SETTINGS.lookahead_hours)
  local included = evidence.select_passes(fire.passes, -math.huge, horizon_hours)
  local south, east, north, west = table.unpack(evidence.merge_hulls(included, "extents"):slice { 1, -1, 4 }:totable())
  local half_width = SETTINGS.span_factor * math.max(south + north, east + west) + SETTINGS.margin_m
  local forecast_hours = next_pass and 0 or math.min(hours - last_hours, SETTINGS.max_gap_hours)
  half_width = math.max(half_width, SETTINGS.min_half_width_m)
    * (1 + SETTINGS.forecast_growth * math.log(1 + forecast_hours / 6))
  return {
    hours = hours,
    before = before,
    last = evidence.select_passes(before, last_hours - SETTINGS.visit_hours, hours),
    next = evidence.select_passes(fire.polar_passes, hours, visit_end),
    top = (south - north) / 2 - half_width,
    left = (east - west) / 2 - half_width,
    cell_m = 2 * half_width / SIZE,
  }
end

---@param query bgi.FireQuery
---@param pass bgi.FirePass
---@return table<string, number> weights by the name of a group
local function compute_group_weights(query, pass)
  local lead_hours = pass.hours - query.hours
  if pass.is_geostationary then
    return lead_hours <= 0 and { scans_before = 0.5 }
      or { scans_after = 0.5 * math.exp(-lead_hours / SETTINGS.geostationary_decay_hours) }
  elseif lead_hours <= 0 then
    local is_last = pass.hours >= query.last[1].hours
    return { before = 1, night = pass.is_night and 1 or 0, last = is_last and 2 / #query.last or 0 }
  elseif pass.hours <= query.next[#query.next].hours then
    return { next = 2 / #query.next }
  end
  return { later = math.exp((query.next[1].hours - pass.hours) / SETTINGS.later_decay_hours) }
end

---@param fire bgi.FireEvidence
---@param query bgi.FireQuery
---@return bgi.Tensor
local function rasterize_detections(fire, query)
  local pass_weights = {}
  for pass_index, pass in ipairs(fire.passes) do
    local group_weights, row = compute_group_weights(query, pass), {}
    for index, channel in ipairs(CHANNELS) do
      row[index] = group_weights[channel[1]] or 0
    end
    pass_weights[pass_index] = row
  end
  local values = bgi.matmul(fire.values, VALUE_SELECTION) * bgi.tensor(pass_weights):take(fire.pass_indices)
  return core.rasterize((fire.boxes - bgi.tensor { query.top, query.left, 0, 0 }) / query.cell_m, values, SIZE)
end

---Integrates a typical diurnal cycle of the rate of spread, whose mean is 1, from hour 0.
---@param fire bgi.FireEvidence
---@param hours number
---@return number
local function integrate_activity(fire, hours)
  return hours + 0.8 * 12 / math.pi * math.sin(evidence.get_hour_angle(fire.longitude, hours - 3.5))
end

---@param hours number
---@return number
local function scale_hours(hours)
  return math.log(1 + math.min(math.abs(hours), SETTINGS.max_gap_hours)) * (hours < 0 and -0.5 or 0.5)
end

---@param visit bgi.FirePass[]
---@return number[] summary zeros if it has no pass
local function summarize_visit(visit)
  local summary = { 0, 0, 0, 0, 0 }
  for _, pass in ipairs(visit) do
    local power, modis = evidence.scale_power(pass.power_mw), pass.pixel_m > 375 and 1 or 0
    for index, value in ipairs { 1, pass.is_night and 1 or -1, power, math.log(pass.km2) / 3, modis } do
      summary[index] = summary[index] + value / #visit
    end
  end
  return summary
end

---@param fire bgi.FireEvidence
---@param query bgi.FireQuery
---@return bgi.Tensor context
---@return number fraction of the typical spread between the last and the next pass that precedes the query
local function compute_context(fire, query)
  local hours, last, next_pass = query.hours, query.last[#query.last], query.next[1]
  local start_hours = last and last.hours or math.min(fire.first_hours - 2, next_pass.hours - 12)
  local end_hours = next_pass and next_pass.hours or hours + SETTINGS.max_gap_hours
  local elapsed = integrate_activity(fire, hours) - integrate_activity(fire, start_hours)
  local remaining = integrate_activity(fire, end_hours) - integrate_activity(fire, hours)
  local fraction = math.max(elapsed, 0) / (math.max(elapsed, 0) + remaining)
  local empty_counts, scan_powers = { 0, 0 }, { 0, 0 }
  for _, empty_hours in ipairs(fire.empty_hours) do
    local side = empty_hours <= hours and 1 or 2
    empty_counts[side] = empty_counts[side] + (empty_hours > start_hours and empty_hours < end_hours and 1 or 0)
  end
  for _, pass in ipairs(evidence.select_passes(fire.passes, start_hours, end_hours)) do
    local side = pass.hours <= hours and 1 or 2
    scan_powers[side] = scan_powers[side] + (pass.is_geostationary and pass.power_mw or 0)
  end
  local angle = evidence.get_hour_angle(fire.longitude, hours)
  local timing = {
    math.log(query.cell_m / 250), math.cos(angle), math.sin(angle), 2 * fraction - 1,
    scale_hours(hours - fire.first_hours), scale_hours(hours - start_hours), scale_hours(end_hours - hours),
    scale_hours(elapsed), scale_hours(remaining), math.log(1 + #query.before) - 1.5,
    math.log(1 + empty_counts[1]), math.log(1 + empty_counts[2]),
    math.log(1 + scan_powers[1]) / 6, math.log(1 + scan_powers[2]) / 6,
    (scan_powers[1] - scan_powers[2]) / (scan_powers[1] + scan_powers[2] + 100),
  }
  local visits = bgi.tensor { summarize_visit(query.last), summarize_visit(query.next) }
  return bgi.concat { bgi.tensor(timing), visits:reshape { -1 } }, fraction
end

-- Compresses the sums, and appends the signed distances, in cells, to the hulls and to the first detections.
local assemble_channels = bgi.compile(function(sums, supports, start, fraction)
  local rows, columns = CELL_CENTERS:reshape { -1, 1 }:cast "float32", CELL_CENTERS:cast "float32"
  local normals, distances = evidence.NORMALS:reshape { 2, -1, 1, 1 }:cast "float32", {}
  for index = 1, 2 do
    local offsets = supports[index]:reshape { -1, 1, 1 }:cast "float32"
    distances[index] = (normals[1] * rows - offsets + normals[2] * columns):max(1)
  end
  start, fraction, sums = start:cast "float32", fraction:cast "float32", sums:cast "float32"
  local geometry = bgi.stack {
    bgi.tanh(distances[1] / 5),
    bgi.tanh(distances[2] / 5),
    bgi.tanh((distances[1] + fraction * (distances[2] - distances[1])) / 3),
    bgi.tanh(bgi.sqrt((rows - start[1]) ^ 2 + (columns - start[2]) ^ 2) / 20),
  }
  return bgi.concat({ bgi.sign(sums) * bgi.log1p(bgi.abs(sums)), geometry:transpose { 2, 3, 1 } }, 3)
end)

---@param fire bgi.FireEvidence
---@param query bgi.FireQuery
---@return bgi.Tensor maps
---@return bgi.Tensor context
function features.compute_input(fire, query)
  local context, fraction = compute_context(fire, query)
  local corner, start = bgi.tensor { query.top, query.left }, bgi.tensor(fire.passes[1].center)
  local inner = query.before[1] and evidence.merge_hulls(query.before, "supports")
    or bgi.matmul(start, evidence.NORMALS)
  local outer = query.next[1] and bgi.maximum(inner, evidence.merge_hulls(query.next, "supports")) or inner
  local supports = (bgi.stack { inner, outer } - bgi.matmul(corner, evidence.NORMALS)) / query.cell_m
  local sums = rasterize_detections(fire, query)
  return assemble_channels(sums, supports, (start - corner) / query.cell_m, bgi.tensor(fraction)), context
end

---Samples a map on a grid at the centers of a query's cells.
---@param map bgi.Tensor
---@param cell_m number
---@param query bgi.FireQuery
---@return bgi.Tensor
function features.resample_to_window(map, cell_m, query)
  local offsets = CELL_CENTERS * (query.cell_m / cell_m) + 0.5
  local rows, columns = (offsets + query.top / cell_m):reshape { -1, 1 }, offsets + query.left / cell_m
  return bgi.interpolate(map, rows, columns, { method = "linear" })
end

---Interpolates a map on a query's cells to a grid. The result is 0 outside the window.
---@param map bgi.Tensor
---@param query bgi.FireQuery
---@param size integer
---@param cell_m number
---@return bgi.Tensor
function features.resample_to_grid(map, query, size, cell_m)
  local centers, weights = bgi.linspace(0.5, size - 0.5, size):reshape { -1, 1 } * cell_m, {}
  for axis, edge in ipairs { query.top, query.left } do
    local coordinates = (centers - edge) / query.cell_m + 0.5
    weights[axis] = bgi.interpolate(bgi.eye(SIZE), coordinates, CELL_CENTERS + 0.5):cast "float32"
  end
  return bgi.matmul(bgi.matmul(weights[1], map), weights[2]:transpose())
end

return features

-- The detections of a fire, grouped by pass and stored as tensors, from which the network's inputs for any time are
-- cheap to compute. Coordinates are in meters south and east of the grid's corner.

local bgi = require "bgi"
local detection_records = require "bgi.apps.wildfire.detections"

local SETTINGS = {
  pass_hours = 1 / 3, -- detections of one instrument this close in time belong to one pass
  min_scan_interval_hours = 0.45, -- geostationary scans are thinned to this, whatever the product's cadence
  sharp_pixel_m = 450, -- a larger pixel locates a fire less precisely, and has less weight
  low_confidence_weight = 0.3,
  default_geostationary_power_mw = 150,
  -- A plume has weak pixels in a pass of high total power.
  plume_power_fraction = 0.004,
  plume_total_power_mw = 1500,
  min_hull_reliability = 0.35,
}
local DIRECTION_COUNT = 16

local angles = bgi.linspace(0, DIRECTION_COUNT - 1, DIRECTION_COUNT) * (2 * math.pi / DIRECTION_COUNT)

local evidence = { NORMALS = bgi.stack { bgi.cos(angles), bgi.sin(angles) } }

---The columns of `Evidence.values`.
evidence.VALUE_COLUMNS = { cover = 1, power = 2, reliable = 3, parallax = 4 }

---A pass with detections, or a geostationary scan.
---@class (private) bgi.FirePass
---@field hours number
---@field is_geostationary boolean
---@field is_night boolean
---@field pixel_m number
---@field parallax number
---@field power_mw number the total, or 0 if it is unknown
---@field max_power_mw number
---@field km2 number the area of its pixels
---@field center number[] of the pixels that are unlikely to be plume
---@field radius_km number their RMS distance from it
---@field extents bgi.Tensor the support function of all its pixels, in the directions of NORMALS
---@field supports bgi.Tensor that of the pixels that are unlikely to be plume

---@class (private) bgi.FireEvidence
---@field passes bgi.FirePass[] sorted by time
---@field polar_passes bgi.FirePass[]
---@field empty_hours number[] of the passes without detections
---@field boxes bgi.Tensor the center and the size of each pixel
---@field values bgi.Tensor
---@field pass_indices integer[] of each pixel
---@field first_hours number
---@field longitude number

---Returns the local solar time as an angle from noon.
---@generic T
---@param longitude number
---@param hours T
---@return T
function evidence.get_hour_angle(longitude, hours)
  return (hours + (longitude / 15 - 12)) * (math.pi / 12)
end

---@param points bgi.Detection[] sorted by time
---@return table[] groups a list of detections for each pass, with its `hours`
local function group_by_pass(points)
  local groups, latest_by_instrument = {}, {}
  for _, point in ipairs(points) do
    local group = latest_by_instrument[point.pixel_m]
    if not group or point.hours > group.hours + SETTINGS.pass_hours then
      group = { hours = point.hours }
      groups[#groups + 1], latest_by_instrument[point.pixel_m] = group, group
    end
    group[#group + 1] = point
  end
  return groups
end

---@param points bgi.Detection[] sorted by time
---@param groups table[] receives one group for each retained scan
local function append_scans(points, groups)
  local scan
  for _, point in ipairs(points) do
    if not scan or point.hours >= scan.hours + SETTINGS.min_scan_interval_hours then
      scan = { hours = point.hours, is_geostationary = true }
      groups[#groups + 1] = scan
    end
    scan[#scan + 1] = point.hours == scan.hours and point or nil
  end
end

---Summarizes the detections of one pass, and appends them to the rows of `boxes` and `values`.
---@param group table
---@param grid bgi.FireGrid
---@param boxes number[][]
---@param values number[][]
---@return bgi.FirePass
local function summarize_pass(group, grid, boxes, values)
  local default_power = group.is_geostationary and SETTINGS.default_geostationary_power_mw or 0
  local total_power, max_power, parallax = 0, 0, group[1].parallax or 0
  for _, point in ipairs(group) do
    local power = point.power_mw or default_power
    total_power, max_power = total_power + power, math.max(max_power, power)
  end
  local intensity = total_power / (total_power + SETTINGS.plume_total_power_mw)
  local km2, weight_sum, y_sum, x_sum, square_sum, locations, exclusions = 0, 0, 0, 0, 0, {}, {}
  for index, point in ipairs(group) do
    local y, x = (point.row - 0.5) * grid.cell_m, (point.column - 0.5) * grid.cell_m
    local height, width, power = point.track_m or point.pixel_m, point.scan_m or point.pixel_m, point.power_mw
    local size_m = math.sqrt(height * width)
    local reliability = power and 1 - intensity / (1 + power / (SETTINGS.plume_power_fraction * total_power)) or 1
    local weight = (group.is_geostationary and 1 or math.min(SETTINGS.sharp_pixel_m / size_m, 1))
      * (point.confidence == "low" and SETTINGS.low_confidence_weight or 1)
    local log_density = math.log(1 + (power or default_power) * (375 / size_m) ^ 2) / 2.5
    boxes[#boxes + 1] = { y, x, height, width }
    values[#values + 1] = { weight, weight * log_density, weight * reliability ^ 2, weight * intensity * parallax }
    local is_excluded = reliability < SETTINGS.min_hull_reliability and power < max_power
    locations[index], exclusions[index] = { y, x }, { is_excluded and math.huge or 0 }
    km2, weight_sum = km2 + (size_m / 1000) ^ 2, weight_sum + reliability
    y_sum, x_sum = y_sum + reliability * y, x_sum + reliability * x
    square_sum = square_sum + reliability * (y * y + x * x)
  end
  local center, projections = { y_sum / weight_sum, x_sum / weight_sum },
    bgi.matmul(bgi.tensor(locations), evidence.NORMALS)
  return {
    hours = group.hours,
    is_geostationary = group.is_geostationary or false,
    is_night = math.cos(evidence.get_hour_angle(grid.longitude, group.hours)) < 0,
    pixel_m = group[1].pixel_m,
    parallax = parallax,
    power_mw = total_power,
    max_power_mw = max_power,
    km2 = km2,
    center = center,
    radius_km = math.sqrt(math.max(square_sum / weight_sum - center[1] ^ 2 - center[2] ^ 2, 0) + 100 ^ 2) / 1000,
    extents = projections:max(1),
    supports = (projections - bgi.tensor(exclusions)):max(1),
  }
end

---@param detections bgi.Detections with at least one point
---@return bgi.FireEvidence
function evidence.new(detections)
  local groups = group_by_pass(detection_records.merge_fine_pixels(detections))
  append_scans(detections.geostationary, groups)
  detection_records.sort_stable(groups, "hours")
  local self = { passes = {}, polar_passes = {}, empty_hours = {}, pass_indices = {} }
  local boxes, values = {}, {}
  for index, group in ipairs(groups) do
    self.passes[index] = summarize_pass(group, detections.grid, boxes, values)
    self.polar_passes[#self.polar_passes + 1] = not group.is_geostationary and self.passes[index] or nil
    for row = #self.pass_indices + 1, #boxes do
      self.pass_indices[row] = index
    end
  end
  for _, pass in ipairs(detections.passes) do
    self.empty_hours[#self.empty_hours + 1] = pass.count == 0 and pass.hours or nil
  end
  self.boxes, self.values = bgi.tensor(boxes), bgi.tensor(values)
  self.first_hours, self.longitude = groups[1].hours, detections.grid.longitude
  return self
end

---Returns the passes of a list in a time range, which includes its end.
---@param passes bgi.FirePass[]
---@param start_hours number
---@param end_hours number
---@return bgi.FirePass[]
function evidence.select_passes(passes, start_hours, end_hours)
  local selected = {}
  for _, pass in ipairs(passes) do
    selected[#selected + 1] = pass.hours > start_hours and pass.hours <= end_hours and pass or nil
  end
  return selected
end

---Returns the support function of the convex hull of some passes.
---@param passes bgi.FirePass[] at least one
---@param field "supports"|"extents"
---@return bgi.Tensor
function evidence.merge_hulls(passes, field)
  local rows = {}
  for index, pass in ipairs(passes) do
    rows[index] = pass[field]
  end
  return bgi.stack(rows):max(1)
end

---Returns the length and the breadth of a convex hull in km, as logarithms.
---@param supports bgi.Tensor
---@return number, number
function evidence.measure_hull(supports)
  local log_widths = bgi.log(supports:reshape { 2, -1 }:sum(1) / 1000 + 0.4)
  return log_widths:max():item(), log_widths:min():item()
end

---Returns the logarithm of a total power on a scale of about -1 to 1, or -1.5 if it is unknown.
---@param power_mw number
---@return number
function evidence.scale_power(power_mw)
  return math.log(1 + power_mw) / 3.5 - 1.5
end

return evidence

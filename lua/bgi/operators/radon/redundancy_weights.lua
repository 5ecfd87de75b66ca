-- Redundancy weights: each ray's weight in filtered back-projection's integral over angles.
--
-- A view covers half the gap to each neighbor. A ray at fan angle g of the view at angle a is measured again by the
-- view at a + pi - 2 g. The two divide their line's weight in proportion to a window that falls smoothly to zero at the
-- ends of each scanned arc and of the detector. The weights are 1/2 in a full turn, smooth in a short scan, and 1 in a
-- limited-angle scan or wherever the opposite ray misses a displaced detector.

local ops = require "bgi.tensor"

local FULL_TURN = 2 * math.pi

local SETTINGS = {
  -- A gap counts as unscanned if it exceeds both this multiple of the median gap and this angle.
  unscanned_gap_factor = 2.5,
  min_unscanned_angle = math.rad(10),
  duplicate_angle_tolerance = 1e-6,
  taper_angle = math.rad(30),
}

---@class (private) bgi.ScanView
---@field index integer
---@field angle number
---@field gap number to the next view

---@param angles bgi.Tensor
---@return bgi.ScanView[] views sorted by angle
---@return number median_gap
local function sort_views(angles)
  local views, gaps = {}, {}
  for i, angle in ipairs(angles:totable()) do
    views[i] = { index = i, angle = angle % FULL_TURN }
  end
  table.sort(views, function(a, b)
    return a.angle < b.angle or a.angle == b.angle and a.index < b.index
  end)
  for i, view in ipairs(views) do
    view.gap = (views[i + 1] and views[i + 1].angle or views[1].angle + FULL_TURN) - view.angle
    gaps[#gaps + 1] = view.gap > SETTINGS.duplicate_angle_tolerance and view.gap or nil
  end
  table.sort(gaps)
  return views, gaps[(#gaps + 1) // 2]
end

---@param angles bgi.Tensor
---@return bgi.Tensor widths of the views
---@return number[][] unscanned_arcs the start and length of each
local function partition_circle(angles)
  local views, median_gap = sort_views(angles)
  local widths, unscanned_arcs = {}, {}
  for _, view in ipairs(views) do
    if view.gap > math.max(SETTINGS.unscanned_gap_factor * median_gap, SETTINGS.min_unscanned_angle) then
      unscanned_arcs[#unscanned_arcs + 1] = { view.angle + median_gap / 2, view.gap - median_gap }
      view.gap = median_gap
    end
  end
  for i, view in ipairs(views) do
    widths[view.index] = (view.gap + (views[i - 1] or views[#views]).gap) / 2
  end
  return ops.tensor(widths), unscanned_arcs
end

---@param angles bgi.Tensor
---@param unscanned_arcs number[][]
---@return bgi.Tensor
local function compute_angle_window(angles, unscanned_arcs)
  local distance = ops.full(angles:shape(), SETTINGS.taper_angle)
  for _, arc in ipairs(unscanned_arcs) do
    local turns = (angles - (arc[1] + arc[2] / 2)) / FULL_TURN
    distance = ops.minimum(distance, ops.abs(turns - ops.floor(turns + 0.5)) * FULL_TURN - arc[2] / 2)
  end
  return ops.sin(ops.maximum(distance, 0) * (math.pi / 2 / SETTINGS.taper_angle)) ^ 2
end

---@param positions bgi.Tensor on the detector, counted from 0
---@param geometry bgi.RadonGeometry
---@return bgi.Tensor
local function compute_detector_window(positions, geometry)
  local last_edge = geometry.detectors - 0.5
  local taper_width = math.max(math.min(geometry.center + 0.5, last_edge - geometry.center), 0.5)
  local edge_distances = ops.minimum(positions + 0.5, last_edge - positions)
  return ops.sin(ops.clamp(edge_distances / taper_width, 0, 1) * (math.pi / 2)) ^ 2
end

---@param geometry bgi.RadonGeometry
---@param fan_angles bgi.Tensor of the detectors
---@return bgi.Tensor weights angles x detectors, in radians
return function(geometry, fan_angles)
  local widths, unscanned_arcs = partition_circle(geometry.angles)
  local angles = geometry.angles:reshape { -1, 1 }
  local positions = ops.linspace(0, geometry.detectors - 1, geometry.detectors)
  local direct = compute_angle_window(angles, unscanned_arcs) * compute_detector_window(positions, geometry)
  local opposite = compute_angle_window(angles + math.pi - 2 * fan_angles, unscanned_arcs)
    * compute_detector_window(2 * geometry.center - positions, geometry)
  return widths:reshape { -1, 1 } * direct / (direct + opposite)
end

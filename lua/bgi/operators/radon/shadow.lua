-- What the shadow of an object in a parallel-beam sinogram tells: where the air is, the axis of rotation, and the part
-- of the image that the object can occupy.

local check = require "bgi.util.check"
local new_radon = require "bgi.operators.radon"
local ops = require "bgi.tensor"

local shadow = {}

local SETTINGS = {
  edge_width = 4, -- detectors at each end, for a first estimate of the level of air
  max_air_level = 0.1, -- of the peak; above it the object covers that end
  smoothing = 1.5, -- SD in views and detectors
  min_contrast = 0.02, -- of the peak
  min_significance = 6, -- in SDs of the smoothed noise
  margin = 4, -- detectors, and pixels
  min_air_count = 8, -- rays of a view
  min_angular_spread = 1e-3, -- about that of views over 60 degrees
}

---Returns 1 from the first to the last nonzero entry of each row, widened by the margin.
---@param flags bgi.Tensor
---@return bgi.Tensor
local function fill_spans(flags)
  local indices = ops.arange(1, flags:shape()[2])
  local first = ops.where(flags, indices, math.huge):min { 2, keep = true }
  local last = ops.where(flags, indices, -math.huge):max { 2, keep = true }
  return ops.greater(indices, first - SETTINGS.margin - 1) * ops.less(indices, last + SETTINGS.margin + 1)
end

---Finds the shadow, and subtracts each view's level of air, which drifts with the beam's intensity.
---@param sinogram bgi.Tensor
---@return bgi.Tensor leveled
---@return bgi.Tensor is_shadow
function shadow.separate_air(sinogram)
  local smoothed, width = ops.blur(sinogram, SETTINGS.smoothing), SETTINGS.edge_width
  local left, right = sinogram:slice({}, { 1, width }), sinogram:slice({}, { -width, -1 })
  local peak, levels = smoothed:max(), ops.minimum(left:mean { 2, keep = true }, right:mean { 2, keep = true })
  levels = levels * ops.less(levels:mean(), SETTINGS.max_air_level * peak)
  local smoothed_sd = ops.minimum(left:sd(), right:sd()) / (2 * math.sqrt(math.pi) * SETTINGS.smoothing)
  local threshold = ops.maximum(SETTINGS.min_contrast * peak, SETTINGS.min_significance * smoothed_sd)
  local is_shadow = fill_spans(ops.greater(smoothed - ops.blur(levels, SETTINGS.smoothing), threshold))
  local air_counts = (1 - is_shadow):sum { 2, keep = true }
  local air_levels = (sinogram * (1 - is_shadow)):sum { 2, keep = true } / air_counts
  return sinogram - ops.where(ops.less(air_counts, SETTINGS.min_air_count), levels, air_levels), is_shadow
end

---The center of mass of a view is at center + a cos(angle) + b sin(angle), if the object stays within the detector.
---@param sinogram bgi.Tensor zero in air
---@param angles_deg bgi.Tensor
---@return number center counted from 1
function shadow.find_center(sinogram, angles_deg)
  local angles, masses = angles_deg * (math.pi / 180), sinogram:sum(2)
  local design = ops.stack { ops.ones(angles:shape()), ops.cos(angles), ops.sin(angles) }
  local gram = ops.matmul(design, design:transpose())
  local edge_level = ops.maximum(sinogram:slice({}, 1), sinogram:slice({}, -1)):mean():item()
  local cause = masses:min():item() <= 0 and "some views show no object"
    or edge_level > SETTINGS.max_air_level * sinogram:max():item() and "the object extends past the detector"
    or select(2, ops.svd(gram)):get(3) < SETTINGS.min_angular_spread * #angles and "the views span less than 60 degrees"
  if cause then
    check.raise_error("preprocess_ct: detector_center is required, because %s", cause)
  end
  local centers = ops.matmul(sinogram, ops.arange(1, sinogram:shape()[2])) / masses
  return ops.solve(gram, ops.matmul(design, centers)):get(1)
end

---@param flags bgi.Tensor a vector
---@return integer[] range of its nonzero entries with the margin; the whole vector if there are none
local function find_span(flags)
  local span = fill_spans(flags:reshape { 1, -1 })[1]
  local indices = ops.arange(1, #flags)
  local first, last = ops.where(span, indices, #flags):min():item(), (span * indices):max():item()
  return last > 0 and { math.floor(first), math.floor(last) } or { 1, #flags }
end

---Returns the bounding box of the pixels that no ray through air crosses, in a square image centered on the axis.
---@param is_shadow bgi.Tensor
---@param angles_deg bgi.Tensor
---@param center number
---@return integer[] rows
---@return integer[] columns
function shadow.find_bounding_box(is_shadow, angles_deg, center)
  local side = is_shadow:shape()[2]
  local scan = new_radon { size = { side, side }, angles_deg = angles_deg, detectors = side, detector_center = center }
  local is_inside = ops.less(scan:adjoint((1 - is_shadow):cast "float32"), 0.5)
  return find_span(is_inside:max(2)), find_span(is_inside:max(1))
end

return shadow

-- Filtered back-projection: weight each ray, convolve each view with a ramp filter, and back-project it.
-- The filters are sampled in space, which preserves the mean, and are in units of the detector spacing.

local Space = require "bgi.operators.fem.space"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local compute_redundancy_weights = require "bgi.operators.radon.redundancy_weights"
local ops = require "bgi.tensor"

local fbp = {}

-- The convolution is a product with a dense matrix.
fbp.MAX_DETECTORS = 4096

local SETTINGS = {
  -- With fewer detectors on the short side of the axis, the weights change too fast for the filter.
  min_overlap_detectors = 4,
  -- A sinogram is truncated if its weighted mean at an end of the detector exceeds this fraction of its peak.
  max_edge_fraction = 0.2,
}

---@param t number
---@return number
local function sinc(t)
  return t == 0 and 1 or math.sin(math.pi * t) / (math.pi * t)
end

---The inverse Fourier transform of |frequency|, band-limited to half a cycle per detector.
---@param t number
---@return number
local function ramp(t)
  return sinc(t) / 2 - sinc(t / 2) ^ 2 / 4
end

---Returns the ramp filter under a window of 1 - amplitude + amplitude cos(2 pi shift frequency).
---@param amplitude number
---@param shift number
---@return fun(t: number): number
local function make_windowed_ramp(amplitude, shift)
  return function(t)
    return (1 - amplitude) * ramp(t) + amplitude * (ramp(t - shift) + ramp(t + shift)) / 2
  end
end

---@type table<string, fun(t: number): number>
fbp.FILTERS = {
  ramp = ramp,
  cosine = make_windowed_ramp(1, 0.5),
  hamming = make_windowed_ramp(0.46, 1),
  hann = make_windowed_ramp(0.5, 1),
  shepp_logan = function(t)
    return 2 / (math.pi ^ 2 * (1 - 4 * t * t))
  end,
}

---Returns the number of detectors to add on each side. A filtered view has tails there, which the image's corners need.
---@param geometry bgi.RadonGeometry
---@return integer
local function compute_margin(geometry)
  local radius, detectors = geometry.radius, geometry.detectors
  local projected_radius = radius / math.sqrt(1 - (radius / geometry.source_distance) ^ 2) / geometry.pitch
  local overhang = projected_radius - math.min(geometry.center, detectors - 1 - geometry.center)
  return math.ceil(math.max(0, math.min(overhang, detectors)))
end

---Returns the matrix that convolves a view and widens it by a margin on each side.
---@param filter fun(t: number): number
---@param detectors integer
---@param margin integer
---@return bgi.Tensor
local function make_convolution_matrix(filter, detectors, margin)
  local width, taps = detectors + 2 * margin, {}
  for i = 1, width + detectors - 1 do
    taps[i] = filter(i - detectors - margin)
  end
  local kernel, matrix = ops.tensor(taps), ops.zeros { detectors, width }
  for i = 1, detectors do
    matrix:set(i, kernel:slice { detectors - i + 1, detectors - i + width })
  end
  return matrix
end

---@param geometry bgi.RadonGeometry
local function check_overlap(geometry)
  local detectors = geometry.detectors
  local min_center = math.min(SETTINGS.min_overlap_detectors + 1, detectors / 4)
  local center, max_center = geometry.center + 1, detectors + 1 - min_center
  if center < min_center or center > max_center then
    local message = "fbp: detector_center is %g, expected %g to %g, so that opposite views overlap"
    check.raise_error(message, center, min_center, max_center)
  end
end

---Returns a sinogram's weighted mean at one detector, as a fraction of its peak.
---@param sinogram bgi.Tensor one or a batch
---@param ray_weights bgi.Tensor angles x detectors
---@param detector integer
---@return bgi.Tensor fraction the maximum over a batch
local function compute_edge_fraction(sinogram, ray_weights, detector)
  local relative_weights = ray_weights / ray_weights:max { 2, keep = true }
  local profiles = (sinogram * relative_weights):mean(-2):reshape { -1, ray_weights:shape()[2] }
  local peaks = ops.abs(sinogram):max { -2, -1 }
  return (ops.abs(profiles:slice({}, detector)) / ops.maximum(peaks, 1e-300)):max()
end

---Raises an error if the object extends past the detector where no opposite ray measures it.
---For a traced sinogram, the returned one fails its example instead.
---@param sinogram bgi.Tensor one or a batch
---@param ray_weights bgi.Tensor angles x detectors
---@return bgi.Tensor sinogram
local function check_truncation(sinogram, ray_weights)
  for _, detector in ipairs { 1, ray_weights:shape()[2] } do
    local fraction = compute_edge_fraction(sinogram:cast "float64", ray_weights, detector)
    if ops.is_traced(fraction) then
      local is_untruncated = 1 - ops.greater(fraction, SETTINGS.max_edge_fraction)
      sinogram = sinogram * Space.require_range(is_untruncated, "untruncated_sinogram"):cast(sinogram:dtype())
    elseif fraction:item() > SETTINGS.max_edge_fraction then
      local message = "fbp: the sinogram is truncated: its mean at detector %d is %.2g of its peak, expected at most "
        .. "%g. The object must stay within the detector, or within its long side over a full turn"
      check.raise_error(message, detector, fraction:item(), SETTINGS.max_edge_fraction)
    end
  end
  return sinogram
end

---@param geometry bgi.RadonGeometry
---@param filter string
---@return fun(sinogram: bgi.Tensor): bgi.Tensor reconstruct
---@return fun(sinogram: bgi.Tensor): bgi.Tensor check_sinogram
function fbp.new(geometry, filter)
  check_overlap(geometry)
  local detectors, margin = geometry.detectors, compute_margin(geometry)
  local offsets = (ops.linspace(0, detectors - 1, detectors) - geometry.center) * geometry.pitch
  local fan_angles = ops.atan2(offsets / geometry.source_distance, 1)
  local ray_weights = compute_redundancy_weights(geometry, fan_angles)
  local weights = ray_weights * ops.cos(fan_angles) / geometry.pitch
  local matrix = make_convolution_matrix(fbp.FILTERS[filter], detectors, margin)
  local views = geometry:compute_views(geometry.center + margin)
  ---@param sinogram bgi.Tensor
  ---@return bgi.Tensor
  local function reconstruct(sinogram)
    local dtype = sinogram:dtype()
    local filtered = ops.matmul(sinogram * weights:cast(dtype), matrix:cast(dtype))
    return core_ops.radon_backproject(filtered, views:cast(dtype), table.unpack(geometry.size))
  end
  return reconstruct, function(sinogram)
    return check_truncation(sinogram, ray_weights)
  end
end

return fbp

-- The ray geometry of a scan. x runs to the right and y up. At an angle, a point lies `across` = x cos + y sin and
-- `along` = y cos - x sin from the axis of rotation, and its projection on a detector through that axis is at
-- across / depth, where depth = 1 + along / source_distance. A parallel beam has its source at infinity.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local plane = require "bgi.domain.plane"

local FUNCTION_NAME = "radon"
local MAX_VIEWS, MAX_RAYS = 1 << 20, 1 << 31

---@class (private) bgi.RadonGeometry
---@field size integer[]
---@field angles bgi.Tensor in radians
---@field detectors integer
---@field pixel_size number
---@field pitch number the detector spacing, scaled to the axis
---@field center number the detector behind the axis, counted from 0
---@field corner number[] x and y of the first pixel, from the axis
---@field radius number from the axis to the farthest point of any pixel's support
---@field source_distance number
local Geometry = {}
Geometry.__index = Geometry
Geometry.MAX_SIDE = 1 << 14

local MAX_OFFSET = 4 * Geometry.MAX_SIDE

---@param angles_deg table|bgi.Tensor
---@return bgi.Tensor
local function parse_angles(angles_deg)
  if type(angles_deg) == "table" then
    for i = 1, math.max(#angles_deg, 1) do
      check.value(FUNCTION_NAME, ("angles_deg[%d]"):format(i), angles_deg[i], "number")
    end
  end
  local angles = ops.tensor(angles_deg, "float64")
  if ops.is_traced(angles) then
    local message = "%s: angles_deg is traced, expected constants; create the operator outside bgi.compile"
    check.raise_error(message, FUNCTION_NAME)
  elseif math.max(1, table.unpack(angles:shape())) ~= angles:count() or angles:count() > MAX_VIEWS then
    local message = "%s: angles_deg must be a list of at most %d angles, but is %s"
    check.raise_error(message, FUNCTION_NAME, MAX_VIEWS, check.describe_value(angles))
  elseif ops.isnan(angles - angles):sum():item() > 0 then
    check.raise_error("%s: angles_deg contains NaN or an infinity, expected finite angles", FUNCTION_NAME)
  end
  return angles:reshape { -1 } * (math.pi / 180)
end

---@param options table
local function check_options(options)
  if #options.size ~= 2 or math.max(options.detectors, table.unpack(options.size)) > Geometry.MAX_SIDE then
    local message = "%s: expected size = { rows, columns } and detectors of at most %d each, but got %s and %d"
    check.raise_error(message, FUNCTION_NAME, Geometry.MAX_SIDE, check.format_shape(options.size), options.detectors)
  elseif (options.source_distance == nil) ~= (options.detector_distance == nil) then
    local message = "%s: a fan beam requires both source_distance and detector_distance, but they are %s and %s"
    check.raise_error(message, FUNCTION_NAME, tostring(options.source_distance), tostring(options.detector_distance))
  end
end

---@private
function Geometry:check_limits()
  local pitch_in_pixels = self.pitch / self.pixel_size
  if self.source_distance <= self.radius then
    local message = "%s: the source must stay outside the image, so source_distance must be above %g, but is %g; "
      .. "all lengths are in the unit of pixel_size"
    check.raise_error(message, FUNCTION_NAME, self.radius, self.source_distance)
  elseif not (pitch_in_pixels >= 1e-3 and pitch_in_pixels <= 1e3) then
    local message = "%s: the rays must be 0.001 to 1000 pixels apart, but are %g; "
      .. "detector_spacing is in the unit of pixel_size"
    check.raise_error(message, FUNCTION_NAME, pitch_in_pixels)
  elseif math.max(math.abs(self.center), self.radius / self.pixel_size) > MAX_OFFSET then
    local message = "%s: detector_center and rotation_center must be within %d cells, but are at %g and %g"
    check.raise_error(message, FUNCTION_NAME, MAX_OFFSET, self.center + 1, self.radius / self.pixel_size)
  elseif #self.angles * self.detectors > MAX_RAYS then
    local message = "%s: the scan has %d angles of %d detectors, expected at most %d rays"
    check.raise_error(message, FUNCTION_NAME, #self.angles, self.detectors, MAX_RAYS)
  end
end

---@param options table type-checked
---@return bgi.RadonGeometry
function Geometry.new(options)
  check_options(options)
  local size, pixel, source = options.size, options.pixel_size, options.source_distance or math.huge
  local x, y = plane.parse_pair(FUNCTION_NAME, "rotation_center", options.rotation_center, "number")
  local magnification = 1 + (options.detector_distance or 0) / source
  local self = setmetatable({
    size = size,
    angles = parse_angles(options.angles_deg),
    detectors = options.detectors,
    pixel_size = pixel,
    pitch = options.detector_spacing and options.detector_spacing / magnification or pixel,
    center = (options.detector_center or (options.detectors + 1) / 2) - 1,
    corner = { (1 - size[2]) / 2 * pixel - x, (size[1] - 1) / 2 * pixel - y },
    radius = math.sqrt(((size[2] + 1) / 2 * pixel + math.abs(x)) ^ 2 + ((size[1] + 1) / 2 * pixel + math.abs(y)) ^ 2),
    source_distance = source,
  }, Geometry)
  self:check_limits()
  return self
end

---Returns the pencils of src/physics/ray.h: ray k is where across / pitch - (k - center) depth vanishes.
---@param center number
---@return bgi.Tensor
function Geometry:compute_views(center)
  local cos, sin = ops.cos(self.angles), ops.sin(self.angles)
  local step, x, y = self.pixel_size, self.corner[1], self.corner[2]
  -- Each is linear in a pixel's column and row, with these three coefficients.
  local across = ops.stack { cos * step, sin * -step, cos * x + sin * y }
  local along = ops.stack { sin * -step, cos * -step, cos * y - sin * x }
  local depth = along / self.source_distance + ops.tensor { { 0 }, { 0 }, { 1 } }
  return ops.concat({ across / self.pitch + depth * center, -depth }, 1):transpose()
end

return Geometry

-- The fan-beam scanner of the Helsinki Tomography Challenge 2022, in mm, with the conventions of bgi.forward.radon.

local bgi = require "bgi"
local grid = require "bgi.apps.limited_angle.grid"

local scanner = {
  DETECTOR_COUNT = 560,
  DETECTOR_SPACING = 0.2,
  SOURCE_TO_AXIS = 410.66,
  SOURCE_TO_DETECTOR = 553.74,
  IMAGE_SIZE = 512, -- of the challenge's images
  PIXEL_SIZE = 0.1483223,
}

---A disc, in the scanner's coordinates.
---@class (private) bgi.Disc
---@field x number
---@field y number
---@field radius number

---Returns the projection operator for a square image.
---@param angles_deg bgi.Tensor
---@param image { size: integer, pixel_size: number, axis?: number[], binning?: integer }
---@return bgi.Radon
function scanner.make_projector(angles_deg, image)
  return bgi.forward.radon {
    size = { image.size, image.size },
    pixel_size = image.pixel_size,
    rotation_center = image.axis,
    angles_deg = angles_deg,
    detectors = scanner.DETECTOR_COUNT // (image.binning or 1),
    detector_spacing = scanner.DETECTOR_SPACING * (image.binning or 1),
    source_distance = scanner.SOURCE_TO_AXIS,
    detector_distance = scanner.SOURCE_TO_DETECTOR - scanner.SOURCE_TO_AXIS,
    precision = "float32",
  }
end

---Returns every ray as the line x cos + y sin = offset, with one row per angle.
---@param angles_deg bgi.Tensor
---@return { cos: bgi.Tensor, sin: bgi.Tensor, offset: bgi.Tensor }
function scanner.compute_rays(angles_deg)
  local half_width = (scanner.DETECTOR_COUNT - 1) / 2 * scanner.DETECTOR_SPACING
  local detector_offsets = bgi.linspace(-half_width, half_width, scanner.DETECTOR_COUNT)
  local fan_angles = bgi.atan2(detector_offsets, scanner.SOURCE_TO_DETECTOR)
  local normal = angles_deg:reshape { -1, 1 } * (math.pi / 180) - fan_angles
  local offset = scanner.SOURCE_TO_AXIS * bgi.sin(fan_angles)
  return { cos = bgi.cos(normal), sin = bgi.sin(normal), offset = offset:broadcast(normal:shape()) }
end

---Returns each ray's signed distance from the disc's center, and its chord length.
---@param rays { cos: bgi.Tensor, sin: bgi.Tensor, offset: bgi.Tensor }
---@param disc bgi.Disc
---@return bgi.Tensor distances
---@return bgi.Tensor chords
function scanner.intersect_disc(rays, disc)
  local distances = rays.offset - disc.x * rays.cos - disc.y * rays.sin
  return distances, 2 * bgi.sqrt(bgi.maximum(disc.radius ^ 2 - distances * distances, 0))
end

---Transforms scanner coordinates to a frame that is centered on the disc and rotated counterclockwise.
---@generic T
---@param x T
---@param y T
---@param disc bgi.Disc
---@param rotation_deg number
---@return T x
---@return T y
function scanner.transform_to_disc_frame(x, y, disc, rotation_deg)
  local cos, sin = math.cos(math.rad(rotation_deg)), math.sin(math.rad(rotation_deg))
  x, y = x - disc.x, y - disc.y
  return x * cos + y * sin, y * cos - x * sin
end

---Renders a disc with holes as the challenge's image: 1 for acrylic and 0 for air. The holes are upsampled before the
---threshold at 0.5, so their boundaries have subpixel accuracy.
---@param holes bgi.Tensor on the grid
---@param disc bgi.Disc
---@param rotation_deg number of the grid
---@return bgi.Tensor
function scanner.render_mask(holes, disc, rotation_deg)
  local image_x, image_y = grid.make_coordinates(scanner.IMAGE_SIZE, scanner.PIXEL_SIZE)
  local x, y = scanner.transform_to_disc_frame(image_x, image_y, disc, rotation_deg)
  local center_index, pixel_size = (grid.SIZE + 1) / 2, grid.PIXEL_SIZE * disc.radius
  local upsampled = bgi.interpolate(holes:cast "float64", center_index - y / pixel_size, center_index + x / pixel_size)
  return bgi.less(upsampled, 0.5) * bgi.less(x * x + y * y, disc.radius ^ 2)
end

return scanner

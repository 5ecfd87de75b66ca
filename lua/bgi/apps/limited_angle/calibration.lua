-- Converts readings to path lengths through acrylic, in mm, and locates the disc.
--
-- Beam hardening makes the path length a nonlinear function of the attenuation. The cubic below was fitted to two full
-- scans and depends on the state of the tube, so each scan has its own gain and curvature. The gain is fitted on the
-- solid rim, whose paths are chords of a circle. The curvature needs long paths, so it is fitted with the holes.

local bgi = require "bgi"
local check = require "bgi.util.check"
local grid = require "bgi.apps.limited_angle.grid"
local scanner = require "bgi.apps.limited_angle.scanner"

local calibration = {}

local SETTINGS = {
  air_detector_count = 12, -- at each end of the detector
  shadow_threshold_mm = 4,
  rim_iteration_count = 3,
  rim_path_mm = 18, -- a typical path length through the rim
  rim_inner_radius = grid.SUPPORT_RADIUS - 0.02,
  rim_outer_radius = 0.995, -- closer to the edge, the detector width blurs the chord
  min_radius_mm = 30,
  max_radius_mm = 40,
}

---Returns the coefficients of the linear combination of `terms` that is closest to `target`.
---@param terms bgi.Tensor[]
---@param target bgi.Tensor
---@param mask bgi.Tensor 1 for the included elements
---@return number ...
local function solve_least_squares(terms, target, mask)
  local rows = {}
  for i, term in ipairs(terms) do
    rows[i] = (term * mask):cast "float64":reshape { -1 }
  end
  local design = bgi.stack(rows)
  local normal = bgi.matmul(design, design:transpose()) + 1e-9 * bgi.eye(#terms)
  return table.unpack(bgi.solve(normal, bgi.matmul(design, target:cast "float64":reshape { -1 })):totable())
end

---@param sinogram bgi.Tensor
---@return bgi.Tensor
local function compute_nominal_paths(sinogram)
  local count = SETTINGS.air_detector_count
  local air = bgi.concat({ sinogram:slice({}, { 1, count }), sinogram:slice({}, { -count, -1 }) }, 2)
  local attenuation = sinogram - air:mean { 2, keep = true }
  return attenuation * (25.2 + attenuation * (-1.8 + 2.55 * attenuation))
end

---The rays at the two edges of each shadow are tangents, on which offset = x cos + y sin -+ radius.
---@param rays table
---@param paths bgi.Tensor
---@return bgi.Disc
local function fit_disc_to_shadow(rays, paths)
  local shadow = bgi.greater(paths, SETTINGS.shadow_threshold_mm)
  local edges = bgi.stencil(shadow, { { 1, -1, 0 } })
  local x, y, radius = solve_least_squares({ rays.cos, rays.sin, edges }, rays.offset, bgi.abs(edges))
  return { x = x, y = y, radius = radius }
end

---One Gauss-Newton step that fits the rim's path lengths, times a gain, to the chords of a circle.
---@param rays table
---@param paths bgi.Tensor
---@param disc bgi.Disc
---@param gain number
---@return bgi.Disc disc
---@return number gain
---@return number misfit the RMS, in mm of path
local function refine_on_rim(rays, paths, disc, gain)
  local distances, chords = scanner.intersect_disc(rays, disc)
  local rim = bgi.greater(bgi.abs(distances), SETTINGS.rim_inner_radius * disc.radius)
    * bgi.less(bgi.abs(distances), SETTINGS.rim_outer_radius * disc.radius)
  local slope, residual = 4 / bgi.maximum(chords, 1), gain * paths - chords
  local terms = { slope * distances * rays.cos, slope * distances * rays.sin, slope * disc.radius, -chords }
  local x, y, radius, gain_step = solve_least_squares(terms, residual, rim)
  local misfit = (rim * residual):norm():item() / math.sqrt(math.max(rim:sum():item(), 1))
  return { x = disc.x + x, y = disc.y + y, radius = disc.radius + radius }, gain * (1 + gain_step), misfit
end

---@param function_name string
---@param disc bgi.Disc
---@param paths bgi.Tensor
local function check_disc(function_name, disc, paths)
  local max_path = paths:max():item()
  local is_radius_valid = disc.radius > SETTINGS.min_radius_mm and disc.radius < SETTINGS.max_radius_mm
  if not is_radius_valid or max_path > 4 * disc.radius then
    local message = "%s: expected the shadow of an acrylic disc about 70 mm across, with air on both sides, but found "
      .. "one %.3g mm across with paths of up to %.3g mm; the readings must be -log of the transmitted fraction"
    check.raise_error(message, function_name, 2 * math.abs(disc.radius), max_path)
  end
end

---Returns the disc and each ray's path length through acrylic, calibrated on the rim.
---@param function_name string
---@param scan { sinogram: bgi.Tensor, angles_deg: bgi.Tensor }
---@return bgi.Disc disc
---@return bgi.Tensor paths
---@return number misfit of the rim's paths to a circle's chords, in mm
function calibration.locate_disc(function_name, scan)
  local rays, paths = scanner.compute_rays(scan.angles_deg), compute_nominal_paths(scan.sinogram)
  local disc, gain, misfit = fit_disc_to_shadow(rays, paths), 1, 0
  check_disc(function_name, disc, paths)
  for _ = 1, SETTINGS.rim_iteration_count do
    disc, gain, misfit = refine_on_rim(rays, paths, disc, gain)
  end
  check_disc(function_name, disc, paths)
  return disc, gain * paths, misfit
end

---Returns the unit vector along which beam hardening changes `paths`. It is about 0 on the rim.
---@param paths bgi.Tensor
---@param mask bgi.Tensor 1 for the included rays
---@return bgi.Tensor
function calibration.compute_hardening_direction(paths, mask)
  local direction = mask * paths * (paths - SETTINGS.rim_path_mm)
  return direction / direction:norm()
end

return calibration

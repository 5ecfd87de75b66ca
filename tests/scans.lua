-- Rays and exact projections for the tomography specs, computed independently of the library's geometry.

local bgi = require "bgi"

local scans = {}

function scans.make_angles(count, step, first)
  return bgi.linspace(0, count - 1, count) * step + (first or 0)
end

-- Returns a point on each ray and its unit direction, as four tensors of angles by detectors.
function scans.compute_rays(options)
  local angle = bgi.tensor(options.angles_deg):reshape { -1, 1 } * (math.pi / 180)
  local cos, sin, count = bgi.cos(angle), bgi.sin(angle), options.detectors
  local t = (bgi.linspace(1, count, count) - (options.detector_center or (count + 1) / 2))
    * (options.detector_spacing or 1)
  local detector_distance, axis = options.detector_distance or 0, options.rotation_center or { 0, 0 }
  local x, y = t * cos - detector_distance * sin, t * sin + detector_distance * cos
  local dx, dy = 0 * t - sin, 0 * t + cos
  if options.source_distance then
    dx, dy = x - options.source_distance * sin, y + options.source_distance * cos
  end
  local length = bgi.sqrt(dx ^ 2 + dy ^ 2)
  return x + axis[1], y + axis[2], dx / length, dy / length
end

function scans.compute_chords(options, disc)
  local x, y, dx, dy = scans.compute_rays(options)
  local distance = (disc.center[1] - x) * dy - (disc.center[2] - y) * dx
  return 2 * bgi.sqrt(bgi.maximum(disc.radius ^ 2 - distance ^ 2, 0))
end

-- Returns Joseph's weights as a dense matrix of rays by pixels.
function scans.make_joseph_matrix(options)
  local rows, columns, pixel_size = options.size[1], options.size[2], options.pixel_size or 1
  local ray = { scans.compute_rays(options) }
  for i, component in ipairs(ray) do
    ray[i] = component:reshape { -1, 1, 1 }
  end
  local x, y, dx, dy = table.unpack(ray)
  local pixel_x = (bgi.linspace(1, columns, columns) - (columns + 1) / 2) * pixel_size
  local pixel_y = ((rows + 1) / 2 - bgi.linspace(1, rows, rows)):reshape { -1, 1 } * pixel_size
  local major = bgi.maximum(bgi.abs(dx), bgi.abs(dy))
  local distance = bgi.abs((pixel_x - x) * dy - (pixel_y - y) * dx)
  return (bgi.maximum(pixel_size - distance / major, 0) / major):reshape { -1, rows * columns }
end

function scans.compute_relative_error(expected, actual)
  return ((actual - expected):norm() / expected:norm()):item()
end

return scans

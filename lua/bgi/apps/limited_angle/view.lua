-- A scan's geometry in the network's frame: centered on the disc, and rotated so that the middle view is vertical.
-- The data are each ray's path length through holes, in mm, averaged over neighboring detectors and angles.

local bgi = require "bgi"
local grid = require "bgi.apps.limited_angle.grid"
local scanner = require "bgi.apps.limited_angle.scanner"

---Four detectors are about one pixel wide, and a step of 1.5 degrees moves the rim by about a pixel and a half.
local BINNING, STEP_DEG = 4, 1.5

---@class (private) bgi.DiscView
---@field disc bgi.Disc
---@field width_deg number
---@field middle_deg number
---@field chords bgi.Tensor each binned ray's path through the whole disc
---@field support_mask bgi.Tensor 1 for the binned rays that may cross a hole
---@field project bgi.Radon
---@field private averaging bgi.Tensor binned angles by measured ones
local View = {}
View.__index = View

---@param angles bgi.Tensor ascending
---@return bgi.Tensor
local function make_averaging_matrix(angles)
  local values = angles:totable()
  local width = values[#values] - values[1]
  local bin_count, rows, last = math.ceil(width / STEP_DEG), {}, nil
  for i, angle in ipairs(values) do
    local bin = math.min(math.floor((angle - values[1]) / width * bin_count + 1e-6), bin_count - 1)
    rows[#rows + 1], last = bin ~= last and bgi.zeros { #values } or nil, bin
    rows[#rows]:set(i, 1)
  end
  local indicators = bgi.stack(rows)
  return indicators / indicators:sum { 2, keep = true }
end

---@param angles_deg bgi.Tensor ascending
---@param disc bgi.Disc
---@return bgi.DiscView
function View.new(angles_deg, disc)
  local first, last = angles_deg:get(1), angles_deg:get(-1)
  local self = { disc = disc, width_deg = last - first, middle_deg = (first + last) / 2 }
  self.averaging = make_averaging_matrix(angles_deg)
  setmetatable(self, View)
  local distances, chords = scanner.intersect_disc(scanner.compute_rays(angles_deg), disc)
  self.chords = self:bin_sinogram(chords)
  local support_radius = (grid.SUPPORT_RADIUS + grid.PIXEL_SIZE) * disc.radius
  self.support_mask = bgi.less(bgi.abs(self:bin_sinogram(distances)), support_radius)
  self.project = scanner.make_projector(bgi.matmul(self.averaging, angles_deg) - self.middle_deg, {
    size = grid.SIZE,
    pixel_size = grid.PIXEL_SIZE * disc.radius,
    axis = { scanner.transform_to_disc_frame(0, 0, disc, self.middle_deg) },
    binning = BINNING,
  })
  return self
end

---@param sinogram bgi.Tensor with every angle and detector
---@return bgi.Tensor
function View:bin_sinogram(sinogram)
  return bgi.matmul(self.averaging, sinogram:reshape({ #sinogram, -1, BINNING }):mean(3)):cast "float32"
end

---Adds random errors like those of a calibrated scan to path lengths through holes. The amplitudes, in mm, were
---estimated from the residuals of two full scans of known shapes.
---@param paths bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function View:perturb_data(paths, rng)
  ---@param shape? integer[]
  ---@return bgi.Tensor
  local function draw_normal(shape)
    return rng:normal(shape or {}, "float32")
  end
  local solid_paths, shape = self.chords - paths, paths:shape()
  local hardening = solid_paths * (0.004 * draw_normal() + 0.012 * draw_normal() * (solid_paths - 20) / 50)
  local detector_blur = (0.25 + 0.2 * draw_normal()) * bgi.stencil(paths, { { 0.25, -0.5, 0.25 } })
  local scatter = 0.06 * draw_normal() * (bgi.blur(paths, 3) - paths) + 2.5 * bgi.blur(draw_normal(shape), 5)
  local noise = (0.06 + 0.0015 * solid_paths) * draw_normal(shape) + 0.06 * draw_normal { shape[2] }
  return paths + detector_blur + bgi.exp(0.3 * draw_normal()) * (hardening + scatter + noise)
end

---Returns the update of the holes that would remove the observable part of `residual`.
---@param residual bgi.Tensor
---@return bgi.Tensor
function View:compute_update(residual)
  return self.project:fbp(self.support_mask * residual, { filter = "cosine" })
end

return View

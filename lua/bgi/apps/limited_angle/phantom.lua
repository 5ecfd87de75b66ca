-- Random holes in a disc: scattered shapes, Voronoi cells, or level sets of a random field. They are then warped, and
-- their corners are rounded by a blur and a threshold at 0.5. Lengths are in units of the disc's radius.

local bgi = require "bgi"
local grid = require "bgi.apps.limited_angle.grid"
local outlines = require "bgi.apps.limited_angle.outlines"

local SIZE, PIXEL_SIZE = grid.SIZE, grid.PIXEL_SIZE
local SETTINGS = {
  placement_attempt_count = 80,
  knot_count = 32, -- per axis of a random field
  scattered_threshold = 0.58, -- cumulative probabilities of the families; the rest are level sets
  cells_threshold = 0.88,
}

---@param rng bgi.Rng
---@param low number
---@param high number
---@return number
local function draw_log_uniform(rng, low, high)
  return math.exp(rng:uniform(math.log(low), math.log(high)))
end

---Returns a matrix with normalized Gaussian rows, which interpolates `count` knots smoothly to every pixel.
---@param count integer
---@param sd bgi.Tensor in pixels
---@return bgi.Tensor
local function make_gaussian_weights(count, sd)
  local offsets = bgi.linspace(1, SIZE, SIZE):reshape { -1, 1 } - bgi.linspace(1, SIZE, count)
  local weights = bgi.exp(-0.5 * (offsets:cast "float32" / sd:cast "float32") ^ 2)
  return weights / weights:sum { 2, keep = true }
end

---@param points bgi.Tensor square
---@param sd bgi.Tensor in pixels
---@return bgi.Tensor image
local function smooth_image(points, sd)
  local weights = make_gaussian_weights(#points, sd)
  return bgi.matmul(bgi.matmul(weights, points), weights:transpose())
end

local draw_random_field = bgi.compile(function(rng, sd)
  local noise = rng:normal({ SETTINGS.knot_count, SETTINGS.knot_count }, "float32")
  local field = smooth_image(noise, sd) - smooth_image(noise, 2 * sd)
  return field / field:sd()
end)

-- 1 where a new shape must not lie: within `gap` of the existing holes, or beyond `max_radius`.
local compute_exclusion_mask = bgi.compile(function(holes, gap, max_radius)
  local is_near = bgi.greater(smooth_image(holes, gap / PIXEL_SIZE), 0.16)
  return bgi.maximum(is_near, bgi.greater(grid.RADII, max_radius:cast "float32"))
end)

local compute_overlap = bgi.compile(function(a, b)
  return (a * b):sum()
end)

---@param vertices bgi.Outline|bgi.Tensor
---@param image? bgi.Tensor
---@return bgi.Tensor
local function fill_polygon(vertices, image)
  image = image or bgi.zeros({ SIZE, SIZE }, "float32")
  return bgi.draw.polygon(image, { vertices = vertices, pixel_size = PIXEL_SIZE })
end

---Applies a random scaling, rotation and translation to an outline.
---@param rng bgi.Rng
---@param vertices bgi.Outline
---@param style { size: number, stretch: number, angle: number, variability: number, max_radius: number }
---@return bgi.Tensor
local function transform_outline(rng, vertices, style)
  local size = style.size * math.exp(0.3 * style.variability * rng:normal())
  local stretch = style.stretch ^ rng:uniform(1 - style.variability, 1)
  local angle = style.angle + style.variability * rng:uniform(-math.pi, math.pi)
  local bearing = rng:uniform(0, 2 * math.pi)
  local cos, sin, long, short = math.cos(angle), math.sin(angle), size * stretch, size / stretch
  local distance = math.max(style.max_radius - 0.8 * short, 0) * math.sqrt(rng:uniform())
  local matrix = bgi.tensor { { long * cos, long * sin }, { -short * sin, short * cos } }
  local offset = bgi.tensor { distance * math.cos(bearing), distance * math.sin(bearing) }
  return bgi.matmul(bgi.tensor(vertices), matrix) + offset
end

---@param rng bgi.Rng
---@param max_radius number
---@return bgi.Tensor
local function draw_scattered_shapes(rng, max_radius)
  local shapes, style = outlines.SHAPE_GENERATORS, { max_radius = max_radius, angle = rng:uniform(0, 2 * math.pi) }
  style.size, style.stretch = draw_log_uniform(rng, 0.15, 0.38), math.max(rng:uniform(0.85, 1.5), 1)
  style.variability = math.min(rng:uniform(0, 2), 1)
  local single_shape = rng:uniform() < 0.75 and shapes[rng:integer(1, #shapes)]
  local remaining_count, gap = rng:integer(1, 20), draw_log_uniform(rng, 0.03, 0.1)
  local holes = bgi.zeros({ SIZE, SIZE }, "float32")
  local excluded = compute_exclusion_mask(holes, gap, max_radius)
  for _ = 1, SETTINGS.placement_attempt_count do
    local vertices = transform_outline(rng, (single_shape or shapes[rng:integer(1, #shapes)])(rng), style)
    if compute_overlap(fill_polygon(vertices), excluded):item() < 1 then
      excluded = compute_exclusion_mask(fill_polygon(vertices, holes), gap, max_radius)
      remaining_count = remaining_count - 1
    else
      style.size = 0.994 * style.size
    end
    if remaining_count == 0 then
      break
    end
  end
  return holes
end

---@param rng bgi.Rng
---@param max_radius number
---@return bgi.Tensor
local function draw_cells(rng, max_radius)
  local count = math.floor(draw_log_uniform(rng, 3, 26))
  local wall_thickness = draw_log_uniform(rng, 0.045, 0.6 / math.sqrt(count))
  local keep_probability = math.min(rng:uniform(0.5, 2), 1)
  local holes = bgi.zeros({ SIZE, SIZE }, "float32")
  for _, cell in ipairs(outlines.draw_voronoi_cells(rng, count, max_radius, wall_thickness)) do
    if rng:uniform() < keep_probability then
      fill_polygon(cell, holes)
    end
  end
  return holes
end

---Draws a superlevel set of a random field or of its absolute value.
---@param rng bgi.Rng
---@param max_radius number
---@return bgi.Tensor
local function draw_level_sets(rng, max_radius)
  local field = draw_random_field(rng, draw_log_uniform(rng, 6, 13))
  local level = rng:uniform() < 0.5 and field - rng:uniform(-0.3, 0.8) or bgi.abs(field) - rng:uniform(0.35, 0.75)
  return bgi.clamp(bgi.minimum(5 * level, (max_radius - grid.RADII) / PIXEL_SIZE) + 0.5, 0, 1)
end

-- Near a boundary, level / |gradient| is the signed distance in pixels, which gives each pixel's hole fraction.
local warp_and_round = bgi.compile(function(holes, row_shift, column_shift, warp_amplitude, blur_sd)
  local displacement = bgi.stack { row_shift, column_shift } * warp_amplitude:cast "float32"
  local warped = bgi.warp(holes, displacement, { method = "linear" })
  local level = smooth_image(warped * grid.SUPPORT, blur_sd) - 0.5
  local slope_x, slope_y = bgi.stencil(level, { { -0.5, 0, 0.5 } }), bgi.stencil(level, { { -0.5 }, { 0 }, { 0.5 } })
  return bgi.clamp(0.5 + level / bgi.sqrt(slope_x ^ 2 + slope_y ^ 2 + 1e-6), 0, 1) * grid.SUPPORT
end)

---Draws holes on the 128x128 grid, where the disc's radius is 62 pixels. A pixel holds its hole fraction.
---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_phantom(rng)
  local choice, max_radius = rng:uniform(), rng:uniform(0.76, 0.92)
  local draw_holes = choice < SETTINGS.scattered_threshold and draw_scattered_shapes
    or choice < SETTINGS.cells_threshold and draw_cells
    or draw_level_sets
  local coarse_holes = draw_holes(rng, max_radius)
  local scale = draw_log_uniform(rng, 4, 12)
  local warp_amplitude = math.max(rng:uniform(-0.4, 0.3), 0) * scale
  local row_shift, column_shift = draw_random_field(rng, scale), draw_random_field(rng, scale)
  return (warp_and_round(coarse_holes, row_shift, column_shift, warp_amplitude, draw_log_uniform(rng, 0.8, 2.1)))
end

return draw_phantom

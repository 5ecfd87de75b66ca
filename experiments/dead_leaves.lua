-- Procedural images for a generic prior. The dead leaves model (Lee, Mumford and Huang, 2001) paints opaque shapes with
-- power-law sizes over each other, which reproduces the edges and the scale invariance of natural images. Each image
-- draws its own shape family, size range, contrast, shading, texture and blur, so that a denoiser learns to infer them.

local bgi = require "bgi"

local MAX_LEAF_COUNT = 2500

---Probabilities of the features of an image.
local PROBABILITY = {
  level_sets = 0.1,
  sparse = 0.3,
  aligned = 0.3,
  shading = 0.7,
  texture = 0.6,
  warp = 0.5,
  blur = 0.5,
}

---@param rng bgi.Rng
---@param low number
---@param high number
---@return number
local function draw_log_uniform(rng, low, high)
  return low * (high / low) ^ rng:uniform()
end

---A Gaussian random field of SD 1 with the amplitude spectrum (1 + (k length)^2)^(-exponent / 2).
---@param rng bgi.Rng
---@param side integer
---@param length number in pixels
---@param exponent number
---@return bgi.Tensor
local function draw_gaussian_field(rng, side, length, exponent)
  local wavenumbers = bgi.linspace(0, side - 1, side) * (math.pi / side)
  local cosines = bgi.cos(bgi.linspace(0.5, side - 0.5, side):reshape { side, 1 } * wavenumbers)
  local squares, anisotropy = (length * wavenumbers) ^ 2, math.exp(0.7 * rng:normal())
  local log_spectrum = bgi.log1p(squares:reshape { side, 1 } * anisotropy + squares / anisotropy) * (-exponent / 2)
  local field = bgi.matmul(bgi.matmul(cosines, bgi.exp(log_spectrum) * rng:normal { side, side }), cosines:transpose())
  return (field - field:mean()) / field:sd()
end

---@param x number
---@param y number
---@param radii number[] along the two axes before the rotation
---@param angle number in radians
---@param corner_angles number[] on the ellipse of those radii
---@return bgi.Tensor vertices
local function compute_vertices(x, y, radii, angle, corner_angles)
  local vertices, cosine, sine = {}, math.cos(angle), math.sin(angle)
  for index, corner_angle in ipairs(corner_angles) do
    local u, v = radii[1] * math.cos(corner_angle), radii[2] * math.sin(corner_angle)
    vertices[index] = { x + u * cosine - v * sine, y + u * sine + v * cosine }
  end
  return bgi.tensor(vertices)
end

local RECTANGLE = { math.pi / 4, 3 * math.pi / 4, 5 * math.pi / 4, 7 * math.pi / 4 }

---Paints one random shape into each canvas.
---@param rng bgi.Rng
---@param style table from `draw_style`
---@param radius number
---@param canvases bgi.Tensor[]
---@param values number[] one for each canvas
local function paint_leaf(rng, style, radius, canvases, values)
  local extent, stretch = #canvases[1] / 2 + radius / 2, math.exp(style.elongation * math.abs(rng:normal()))
  local x, y, radii = rng:uniform(-extent, extent), rng:uniform(-extent, extent), { radius * stretch, radius / stretch }
  local angle = style.angle and style.angle + rng:integer(0, 1) * math.pi / 2 or rng:uniform(0, 2 * math.pi)
  local draw_shape, shape = bgi.draw.ellipse, { center = { x, y }, radius = radii, angle_deg = math.deg(angle) }
  if rng:uniform() < style.polygon_probability then
    local is_rectangle = style.angle or rng:uniform() < 0.5
    local corner_angles = is_rectangle and RECTANGLE or { 0, rng:uniform(1, 3), rng:uniform(3.5, 5.5) }
    draw_shape, shape = bgi.draw.polygon, { vertices = compute_vertices(x, y, radii, angle, corner_angles) }
  end
  for index, canvas in ipairs(canvases) do
    shape.value = values[index]
    draw_shape(canvas, shape)
  end
end

---@param rng bgi.Rng
---@param side integer
---@return table style the parameters that the leaves of one image share
local function draw_style(rng, side)
  local min_radius = draw_log_uniform(rng, 1, 12)
  local count = math.min(0.5 * (side / min_radius) ^ 2, MAX_LEAF_COUNT)
  return {
    min_radius = min_radius,
    leaf_count = math.ceil(rng:uniform() < PROBABILITY.sparse and draw_log_uniform(rng, 3, 60) or count),
    exponent = rng:uniform(1.2, 2.2),
    elongation = rng:uniform(0, 1),
    polygon_probability = math.min(math.max(rng:uniform(-0.3, 1.3), 0), 1),
    angle = rng:uniform() < PROBABILITY.aligned and rng:integer(0, 1) * rng:uniform(0, math.pi) or nil,
    contrast_spread = rng:uniform(0, 1),
  }
end

---@param rng bgi.Rng
---@param side integer
---@return bgi.Tensor levels the gray level of the top leaf
---@return bgi.Tensor shading its weight for a smooth field
---@return bgi.Tensor texture its weight for a rough field
local function draw_leaves(rng, side)
  local style, canvases = draw_style(rng, side), {}
  ---@param contrast number
  ---@param base number
  ---@return number[]
  local function draw_values(contrast, base)
    return { base + contrast * (rng:uniform() - base), rng:normal(), rng:uniform() ^ 3 }
  end
  for index, value in ipairs(draw_values(1, 0)) do
    canvases[index] = bgi.full({ side, side }, value)
  end
  local base = canvases[1]:get(1, 1)
  for _ = 1, style.leaf_count do
    local scale = style.leaf_count < 60 and 3 or 1
    local radius = math.min(scale * style.min_radius * rng:uniform(1e-6, 1) ^ (-1 / style.exponent), side / 2)
    local contrast = (math.min(radius / 16, 1) * rng:uniform()) ^ style.contrast_spread
    local values = draw_values(contrast, base)
    paint_leaf(rng, style, radius, canvases, values)
    base = radius >= side / 4 and values[1] or base
  end
  return canvases[1], canvases[2], canvases[3]
end

---Regions between the level sets of a smooth random field, with the results of `draw_leaves`.
---@param rng bgi.Rng
---@param side integer
---@return bgi.Tensor, bgi.Tensor, bgi.Tensor
local function draw_level_sets(rng, side)
  local field = draw_gaussian_field(rng, side, draw_log_uniform(rng, 2, 20), rng:uniform(2, 4))
  local steepness, canvases = draw_log_uniform(rng, 15, 200), { rng:uniform(), rng:normal(), rng:uniform() ^ 3 }
  local threshold = rng:uniform(-1.5, 0.5)
  for _ = 1, rng:integer(1, 4) do
    local mask = bgi.sigmoid(steepness * (field - threshold))
    for index, value in ipairs { rng:uniform(), rng:normal(), rng:uniform() ^ 3 } do
      canvases[index] = canvases[index] + mask * (value - canvases[index])
    end
    threshold = threshold + rng:uniform(0.1, 1)
  end
  return canvases[1], canvases[2], canvases[3]
end

---One square procedural image, with most values from 0 to 1.
---@param rng bgi.Rng
---@param side integer in pixels
---@return bgi.Tensor
local function draw_dead_leaves(rng, side)
  ---@param feature string
  ---@return boolean
  local function has_feature(feature)
    return rng:uniform() < PROBABILITY[feature]
  end
  local image, shading, texture = (has_feature "level_sets" and draw_level_sets or draw_leaves)(rng, side)
  if has_feature "shading" then
    local field = draw_gaussian_field(rng, side, 30, rng:uniform(1.7, 3))
    image = image + draw_log_uniform(rng, 0.01, 0.15) * shading * field
  end
  if has_feature "texture" then
    local field = draw_gaussian_field(rng, side, draw_log_uniform(rng, 0.5, 16), rng:uniform(0.8, 1.8))
    image = image + draw_log_uniform(rng, 0.02, 0.25) * (texture + 0.05) * field
  end
  if has_feature "warp" then
    local displacements = bgi.stack { draw_gaussian_field(rng, side, 16, 3), draw_gaussian_field(rng, side, 16, 3) }
    image = bgi.warp(image, draw_log_uniform(rng, 1, 6) * displacements, { border = "mirror" })
  end
  if has_feature "blur" then
    image = bgi.blur(image, draw_log_uniform(rng, 0.35, 1.5))
  end
  return 0.5 + rng:uniform(0.8, 1.25) * (image - 0.5)
end

return draw_dead_leaves

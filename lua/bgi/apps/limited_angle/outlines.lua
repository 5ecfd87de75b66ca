-- Random outlines of holes, as lists of { x, y }: single shapes of radius about 1, and the Voronoi cells of a disc.

local outlines = {}

local TWO_PI = 2 * math.pi

---@alias bgi.Outline number[][]

---@param count integer
---@param radius fun(angle: number, i: integer): number
---@param draw_jitter? fun(): number an offset of a vertex's angle, as a fraction of the angular step
---@return bgi.Outline
local function make_polar_outline(count, radius, draw_jitter)
  local vertices = {}
  for i = 1, count do
    local angle = (i + (draw_jitter and draw_jitter() or 0)) * TWO_PI / count
    local r = radius(angle, i)
    vertices[i] = { r * math.cos(angle), r * math.sin(angle) }
  end
  return vertices
end

---@return number
local function get_unit_radius()
  return 1
end

---Draws a circle whose log radius is a random Fourier series.
---@param rng bgi.Rng
---@param harmonic_count integer
---@param amplitude number
---@return bgi.Outline
local function draw_harmonic_outline(rng, harmonic_count, amplitude)
  local coefficients = (rng:normal { harmonic_count, 2 } * amplitude):totable()
  return make_polar_outline(40, function(angle)
    local sum = 0
    for k, coefficient in ipairs(coefficients) do
      sum = sum + coefficient[1] * math.cos((k + 1) * angle) + coefficient[2] * math.sin((k + 1) * angle)
    end
    return 0.85 * math.exp(sum)
  end)
end

---Returns straight arms of equal width that meet at the origin: a bar, a cross, a star, an L or a T.
---@param arm_count integer
---@param half_width number
---@param draw_length fun(): number the length of the next arm; 0 omits it
---@return bgi.Outline
local function make_star_outline(arm_count, half_width, draw_length)
  local vertices, root = {}, half_width / math.tan(math.pi / arm_count)
  for i = 1, arm_count do
    local cos, sin = math.cos(i * TWO_PI / arm_count), math.sin(i * TWO_PI / arm_count)
    local tip = math.max(draw_length(), root)
    for _, vertex in ipairs { { root, -half_width }, { tip, -half_width }, { tip, half_width } } do
      vertices[#vertices + 1] = { vertex[1] * cos - vertex[2] * sin, vertex[1] * sin + vertex[2] * cos }
    end
  end
  return vertices
end

---@param rng bgi.Rng
---@return bgi.Outline
local function draw_stroke(rng)
  local curvature, oscillation, phase = rng:normal() * 0.13, rng:uniform(0, 0.4), rng:uniform(0, TWO_PI)
  local step_count, half_width, x, y, heading = 16, rng:uniform(0.14, 0.36), 0, 0, 0
  local vertices = {}
  for i = 1, step_count do
    heading = heading + curvature + oscillation * math.sin(phase + 0.5 * i)
    local cos, sin = math.cos(heading), math.sin(heading)
    x, y = x + 0.18 * cos, y + 0.18 * sin
    vertices[i] = { x + half_width * sin, y - half_width * cos }
    vertices[2 * step_count + 1 - i] = { x - half_width * sin, y + half_width * cos }
  end
  for _, vertex in ipairs(vertices) do
    vertex[1], vertex[2] = vertex[1] - x / 2, vertex[2] - y / 2
  end
  return vertices
end

---One generator for each family of shapes.
---@type (fun(rng: bgi.Rng): bgi.Outline)[]
outlines.SHAPE_GENERATORS = {
  function() -- a circle
    return make_polar_outline(32, get_unit_radius)
  end,
  function(rng) -- a slightly perturbed circle
    return draw_harmonic_outline(rng, 3, 0.05)
  end,
  function(rng) -- a blob
    return draw_harmonic_outline(rng, rng:integer(2, 6), rng:uniform(0.07, 0.16))
  end,
  function(rng) -- a polygon
    local irregularity = math.max(rng:uniform(-0.15, 0.4), 0)
    return make_polar_outline(rng:integer(3, 7), function()
      return 1.15 - irregularity * rng:uniform()
    end, function()
      return irregularity * rng:uniform(-1, 1)
    end)
  end,
  function(rng) -- a star
    local inner = rng:uniform(0.4, 0.75)
    return make_polar_outline(2 * rng:integer(3, 7), function(_, i)
      return (i % 2 == 0 and inner or 1.2) * rng:uniform(0.85, 1.15)
    end)
  end,
  function(rng) -- a cross
    local irregularity = math.max(rng:uniform(-0.3, 0.4), 0)
    return make_star_outline(4, rng:uniform(0.18, 0.42), function()
      return 1.1 + irregularity * rng:uniform(-1, 1)
    end)
  end,
  function(rng) -- a letter
    return make_star_outline(rng:integer(3, 5), rng:uniform(0.16, 0.4), function()
      return rng:uniform() < 0.7 and rng:uniform(0.8, 1.5) or 0
    end)
  end,
  draw_stroke,
}

---Returns the part of a convex outline where nx x + ny y <= limit.
---@param vertices bgi.Outline
---@param nx number
---@param ny number
---@param limit number
---@return bgi.Outline
local function clip_to_half_plane(vertices, nx, ny, limit)
  local clipped, a = {}, vertices[#vertices]
  for _, b in ipairs(vertices) do
    local before, after = nx * a[1] + ny * a[2] - limit, nx * b[1] + ny * b[2] - limit
    if before * after < 0 then
      local fraction = before / (before - after)
      clipped[#clipped + 1] = { a[1] + fraction * (b[1] - a[1]), a[2] + fraction * (b[2] - a[2]) }
    end
    clipped[#clipped + 1], a = after <= 0 and b or nil, b
  end
  return clipped
end

---Draws points in a disc by Mitchell's best-candidate algorithm. More candidates give a more even spacing.
---@param rng bgi.Rng
---@param count integer
---@param radius number
---@return number[][]
local function draw_best_candidate_points(rng, count, radius)
  local points, candidate_count = {}, rng:integer(1, 8)
  for i = 1, count do
    local best, max_squared_gap = nil, -1
    for _ = 1, candidate_count do
      local r, angle = radius * math.sqrt(rng:uniform()), rng:uniform(0, TWO_PI)
      local squared_gap = math.huge
      local x, y = r * math.cos(angle), r * math.sin(angle)
      for _, point in ipairs(points) do
        squared_gap = math.min(squared_gap, (x - point[1]) ^ 2 + (y - point[2]) ^ 2)
      end
      if squared_gap > max_squared_gap then
        best, max_squared_gap = { x, y }, squared_gap
      end
    end
    points[i] = best
  end
  return points
end

---Draws the Voronoi cells of random points in a disc, separated by walls.
---@param rng bgi.Rng
---@param count integer
---@param radius number
---@param wall_thickness number the mean thickness
---@return bgi.Outline[]
function outlines.draw_voronoi_cells(rng, count, radius, wall_thickness)
  local sites, cells = draw_best_candidate_points(rng, count, 0.9 * radius), {}
  local irregularity = math.max(rng:uniform(-0.5, 0.7), 0)
  local circle = make_polar_outline(40, function()
    return radius
  end)
  for i, site in ipairs(sites) do
    local cell = circle
    for j, other in ipairs(sites) do
      local nx, ny = other[1] - site[1], other[2] - site[2]
      local margin = wall_thickness / 2 * (1 + irregularity * rng:uniform(-1, 1)) * math.sqrt(nx * nx + ny * ny)
      local limit = (nx * (site[1] + other[1]) + ny * (site[2] + other[2])) / 2 - margin
      cell = i == j and cell or clip_to_half_plane(cell, nx, ny, limit)
    end
    cells[#cells + 1] = #cell >= 3 and cell or nil
  end
  return cells
end

return outlines

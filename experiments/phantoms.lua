-- The gel phantoms of the elastography experiment: random inclusions, their compression, and the measurement of an
-- inclusion in a field. Lengths are in mm, moduli in kPa, and pairs are { down, across }.
-- A function without its `gel` uses the reference gel, on which the prior is trained.
-- Copies of the released experiments call these functions, so their names stay fixed.

local bgi = require "bgi"

local phantoms = { NODES = 56, LENGTH = { 34.608, 26.297 }, BACKGROUND = 4.7 }

---@class Gel
---@field length number[]
---@field nodes integer[] of a field
---@field data_shape integer[] of a measurement; like a field, it spans the gel from edge to edge
---@field background number the modulus
---@field scale number the size of its inclusions over those of the reference gel

---@type Gel
local REFERENCE_GEL = {
  length = phantoms.LENGTH,
  nodes = { phantoms.NODES, phantoms.NODES },
  data_shape = { phantoms.NODES, phantoms.NODES },
  background = phantoms.BACKGROUND,
  scale = 1,
}

local MIN_DATA_SIDE = 8
local OUTLINE_ANGLES = bgi.linspace(0, 2 * math.pi, 361):slice { 1, 360 }

---@class Ellipse
---@field axes number[] the two diameters
---@field angle number from straight down to the first axis
---@field center number[] from the middle of the phantom
---@field modulus number

---Draws an ellipse anywhere inside the phantom, at any angle, and from 1 to 8 times as stiff as the gel around it.
---@param rng bgi.Rng
---@param min_axis number of each axis
---@param max_axis number
---@param gel? Gel
---@return Ellipse
function phantoms.ellipse(rng, min_axis, max_axis, gel)
  gel = gel or REFERENCE_GEL
  local axes = { rng:uniform(min_axis, max_axis), rng:uniform(min_axis, max_axis) }
  local angle = rng:uniform(0, math.pi)
  local center = {}
  for axis, axis_angle in ipairs { angle, angle - math.pi / 2 } do
    local extent = math.sqrt((axes[1] * math.cos(axis_angle)) ^ 2 + (axes[2] * math.sin(axis_angle)) ^ 2)
    center[axis] = rng:uniform(-0.5, 0.5) * (gel.length[axis] - extent)
  end
  return { axes = axes, angle = angle, center = center, modulus = gel.background * rng:uniform(1, 8) }
end

---Returns the shear modulus, averaged over a cell's area around each node, or with `per = "cell"` over each cell.
---@param ellipse Ellipse
---@param nodes? integer|integer[] along each side (the gel's)
---@param per? "node"|"cell"
---@param gel? Gel
---@return bgi.Tensor
function phantoms.field(ellipse, nodes, per, gel)
  gel = gel or REFERENCE_GEL
  local shape = type(nodes) == "number" and { nodes, nodes } or nodes or gel.nodes --[[@as integer[] ]]
  local cells = { shape[1] - 1, shape[2] - 1 }
  local first = ellipse.axes[1] / 2 * bgi.cos(OUTLINE_ANGLES)
  local second = ellipse.axes[2] / 2 * bgi.sin(OUTLINE_ANGLES)
  local cos, sin = math.cos(ellipse.angle), math.sin(ellipse.angle)
  local down = ellipse.center[1] + cos * first - sin * second
  local across = ellipse.center[2] + sin * first + cos * second
  local vertices = bgi.stack({ across * (cells[2] / gel.length[2]), down * (-cells[1] / gel.length[1]) }):transpose()
  local background = bgi.full(per == "cell" and cells or shape, gel.background)
  return bgi.draw.polygon(background, { vertices = vertices, value = ellipse.modulus })
end

---Returns the fraction of each node's area that lies inside the inclusion. A uniform field is all inclusion.
---@param field bgi.Tensor
---@return bgi.Tensor
local function compute_area_fractions(field)
  return (field - field:min() + 1e-12) / (field:max() - field:min() + 1e-12)
end

---Returns the ellipse that has an inclusion's area, center and proportions.
---@param fractions bgi.Tensor
---@param gel Gel
---@return table<string, bgi.Tensor> outline its center, its extent each way, and the correlation of the two
local function fit_outline(fractions, gel)
  local length, nodes = gel.length, gel.nodes
  local node_down = bgi.linspace(-length[1] / 2, length[1] / 2, nodes[1]):reshape { -1, 1 }
  local node_across = bgi.linspace(-length[2] / 2, length[2] / 2, nodes[2])
  local weights = fractions / fractions:sum()
  local down, across = (weights * node_down):sum(), (weights * node_across):sum()
  local y, x = node_down - down, node_across - across
  local yy, xx, xy = (weights * y * y):sum(), (weights * x * x):sum(), (weights * x * y):sum()
  -- Soft edges add to the moments but not to the area, so the area sets the size.
  local area = fractions:sum() * (length[1] * length[2] / ((nodes[1] - 1) * (nodes[2] - 1)))
  local scale = 4 * area / math.pi / bgi.sqrt(yy * xx - xy * xy)
  local axial, lateral = bgi.sqrt(scale * yy), bgi.sqrt(scale * xx)
  return { down = down, across = across, axial = axial, lateral = lateral, correlation = xy / bgi.sqrt(yy * xx) }
end

---Encodes a field, on the networks' scale, as six features that identify its ellipse, each with an SD of about 1.
---@param x bgi.Tensor
---@return bgi.Tensor
function phantoms.code(x)
  x = x:cast "float64"
  local outline = fit_outline(compute_area_fractions(x), REFERENCE_GEL)
  local features = bgi.stack {
    outline.down / 7,
    outline.across / 5,
    4 * bgi.log(outline.axial / 10),
    4 * bgi.log(outline.lateral / 10),
    4 * outline.correlation,
    2 * x:max(),
  }
  return features:cast "float32"
end

---Returns an inclusion's extent down and across, the mean of its two axes, its modulus and its contrast.
---@param field bgi.Tensor
---@param gel? Gel
---@return bgi.Tensor
function phantoms.measure(field, gel)
  gel = gel or REFERENCE_GEL
  local outline = fit_outline(compute_area_fractions(field), gel)
  local product = outline.axial * outline.lateral * bgi.sqrt(1 - outline.correlation ^ 2)
  local mean_axis = bgi.sqrt(outline.axial ^ 2 + outline.lateral ^ 2 + 2 * product) / 2
  return bgi.stack { outline.axial, outline.lateral, mean_axis, field:max(), field:max() / gel.background }
end

---Converts a field whose two materials are only nearly uniform, as a diffusion prior's are, for `phantoms.measure`.
---@param field bgi.Tensor
---@param gel Gel
---@return bgi.Tensor field uniform inside the inclusion, and the background away from it
function phantoms.segment(field, gel)
  local excess = field - gel.background
  local smoothed = bgi.blur(excess, 1.5)
  local interior = bgi.greater_equal(smoothed, 0.7 * smoothed:max())
  local mean_excess = (interior * excess):sum() / interior:sum()
  local outline = bgi.greater_equal(smoothed, 0.2 * smoothed:max()) * bgi.maximum(bgi.minimum(excess, mean_excess), 0)
  return gel.background + bgi.where(interior, mean_excess, outline)
end

---Summarizes the posterior of those measures.
---@param fit bgi.Fit
---@param truth? bgi.Tensor
---@param measure_field? fun(field: bgi.Tensor): bgi.Tensor (`phantoms.measure` in the reference gel)
---@return table<string, table<string, number>> inclusion the map, mean, sd, q05, q95 and truth of each measure
---@return string text
function phantoms.inclusion(fit, truth, measure_field)
  local measure = bgi.compile(measure_field or phantoms.measure)
  local statistics = fit:quantity(measure)
  ---@type table<string, any>
  local columns = { mean = statistics.mean, sd = statistics.sd, q05 = statistics.q05, q95 = statistics.q95 }
  columns.map = measure(fit:map())
  local header = "inclusion          MAP     mean   90% interval"
  if truth then
    columns.truth = measure(truth)
    header = header .. "       truth"
  end
  local inclusion, lines = {}, { header }
  for i, name in ipairs { "axial_mm", "lateral_mm", "mean_axis_mm", "modulus_kpa", "contrast" } do
    local row = {}
    for column, values in pairs(columns) do
      row[column] = values:get(i)
    end
    local line = ("  %-13s %6.2f   %6.2f   %5.2f to %5.2f"):format(name, row.map, row.mean, row.q05, row.q95)
    if truth then
      line = ("%s    %6.2f"):format(line, row.truth)
    end
    inclusion[name] = row
    table.insert(lines, line)
  end
  return inclusion, table.concat(lines, "\n")
end

---Returns the matrix that interpolates from `node_count` nodes to fractional indices.
---@param node_count integer
---@param indices bgi.Tensor
---@param method "cubic"|"linear"
---@return bgi.Tensor
local function make_interpolation_matrix(node_count, indices, method)
  local columns, options = bgi.linspace(1, node_count, node_count), { border = "edge", method = method }
  return bgi.interpolate(bgi.eye(node_count), indices:reshape { -1, 1 }, columns, options)
end

---Returns an inclusion's area fractions at the centers of cells, by cubic interpolation.
---@param field bgi.Tensor
---@param refinement integer cells per cell of the field, along each axis
---@return bgi.Tensor
local function interpolate_fractions(field, refinement)
  local half_cell, weights = 0.5 / refinement, {}
  for axis, node_count in ipairs(field:shape()) do
    local indices = bgi.linspace(1 + half_cell, node_count - half_cell, refinement * (node_count - 1))
    weights[axis] = make_interpolation_matrix(node_count, indices, "cubic")
  end
  return bgi.matmul(bgi.matmul(weights[1], compute_area_fractions(field)), weights[2]:transpose())
end

---Returns the modulus in a field's own cells. A cell that the outline cuts gets the geometric mean of the materials,
---since the arithmetic mean makes an inclusion behave as if it were 0.5 mm larger.
---@param field bgi.Tensor
---@return bgi.Tensor
function phantoms.coarse(field)
  return field:min() * bgi.exp(bgi.log(field:max() / field:min()) * interpolate_fractions(field, 1))
end

---Returns the modulus in cells that are three times smaller, with the outline made as sharp as those.
---@param field bgi.Tensor
---@return bgi.Tensor
function phantoms.fine(field)
  return field:min() + (field:max() - field:min()) * bgi.clamp(0.5 + 4 * (interpolate_fractions(field, 3) - 0.5), 0, 1)
end

---Returns the geometric mean of each cell's corners, which assumes nothing about the field.
---@param field bgi.Tensor
---@return bgi.Tensor
function phantoms.average_corners(field)
  local rows = field:slice { 1, -2 } * field:slice { 2, -1 }
  return (rows:slice({}, { 1, -2 }) * rows:slice({}, { 2, -1 })) ^ 0.25
end

---The displacement of `top` and `bottom` downwards, and of `top_tilt`, `top_bend` and so on at the right end.
---@alias Edges table<string, number|bgi.Tensor>

local SUFFIXES = { "", "_tilt", "_bend" }

---Returns the shape that goes with each suffix: Legendre polynomials from left to right.
---@param nodes integer
---@return bgi.Tensor[]
local function make_edge_shapes(nodes)
  local x = bgi.linspace(-1, 1, nodes)
  return { bgi.ones { nodes }, x, 1.5 * x * x - 0.5 }
end

---Returns the axial displacement on the grid of the measurement, in incompressible plane stress.
---The top and bottom slide, and the sides are free.
---@param cells bgi.Tensor the modulus, in any number of cells
---@param edges Edges
---@param gel? Gel
---@return bgi.Tensor
function phantoms.press(cells, edges, gel)
  gel = gel or REFERENCE_GEL
  local nodes = { cells:shape()[1] + 1, cells:shape()[2] + 1 }
  local boundary = { { at = { 1, nodes[2] // 2 }, across = 0 } }
  for _, edge in ipairs { "top", "bottom" } do
    local down = bgi.zeros { nodes[2] }
    for i, shape in ipairs(make_edge_shapes(nodes[2])) do
      down = down + (edges[edge .. SUFFIXES[i]] or 0) * shape
    end
    table.insert(boundary, { at = edge, down = down })
  end
  local options = { size = nodes, length = gel.length, per = "cell", boundary = boundary, measure = "down" }
  local weights = {}
  for axis, count in ipairs(gel.data_shape) do
    weights[axis] = make_interpolation_matrix(nodes[axis], bgi.linspace(1, nodes[axis], count), "linear")
  end
  return bgi.matmul(bgi.matmul(weights[1], bgi.forward.elasticity(options)(cells)), weights[2]:transpose())
end

---@param data bgi.Tensor
local function check_measurement(data)
  local shape, observed_fraction = data:shape(), 1 - bgi.isnan(data):mean():item()
  if #shape ~= 2 or math.min(shape[1], shape[2]) < MIN_DATA_SIDE then
    local message = "the displacement must be a matrix of at least %dx%d, but is %s"
    error(message:format(MIN_DATA_SIDE, MIN_DATA_SIDE, table.concat(shape, "x")), 4)
  elseif bgi.equal(bgi.abs(data), math.huge):max():item() > 0 then
    error("the displacement has an infinite value; make it NaN to leave it out", 4)
  elseif observed_fraction < 0.5 then
    error(("at least half of the displacement must be measured, but %.0f%% is"):format(100 * observed_fraction), 4)
  end
end

---Estimates the edges by least squares on the rows of a measurement that lie nearest to each.
---@param data bgi.Tensor NaN where nothing was measured
---@return table<string, number>
function phantoms.edges(data)
  check_measurement(data)
  local observed, edges = 1 - bgi.isnan(data), {}
  local row_depths = bgi.linspace(0, phantoms.LENGTH[1], #data):reshape { -1, 1 } -- as in the reference gel
  for edge, depth in pairs { top = row_depths, bottom = row_depths:max() - row_depths } do
    local weights, columns = observed / (1 + depth) ^ 3, {}
    for i, shape in ipairs(make_edge_shapes(data:shape()[2])) do
      columns[i], columns[#SUFFIXES + i] = weights * shape, weights * depth * shape
    end
    local design = bgi.stack(columns):reshape { #columns, -1 }
    local values = (weights * bgi.where(observed, data, 0)):reshape { -1 }
    local fitted = bgi.solve(bgi.matmul(design, design:transpose()), bgi.matmul(design, values))
    for i, suffix in ipairs(SUFFIXES) do
      edges[edge .. suffix] = fitted:get(i)
    end
  end
  local compression = math.abs(edges.bottom - edges.top)
  local slope = math.abs(edges.top_tilt + edges.bottom_tilt) / 2
  if compression <= slope + 1e-9 * math.abs(edges.top) then
    error("the displacement hardly changes from the first row to the last; rows must run down, so is it transposed?", 3)
  end
  return edges
end

---Returns the edges' priors. They are ten times wider than the error of their fit, so the data hardly count twice.
---@param fitted table<string, number>
---@param known_edges table<string, number>
---@return table<string, bgi.Unknown>
local function make_edge_unknowns(fitted, known_edges)
  local unknowns = {}
  for name, value in pairs(fitted) do
    if not known_edges[name] then
      unknowns[name] = bgi.unknown { mean = value, sd = 0.03 * math.abs(fitted.bottom - fitted.top) }
    end
  end
  return unknowns
end

---Returns the posterior of the modulus, with the edges and the noise unknown, and the mesh's error corrected.
---A diffusion prior allows no such correction, and under it a stated `white_sd` is all of the noise.
---@param prior bgi.Prior
---@param data bgi.Tensor
---@param white_sd? number of the independent part of the noise, where it is assumed
---@param gel? Gel
---@param known_edges? table<string, number> are not inferred
---@return bgi.Posterior
function phantoms.posterior(prior, data, white_sd, gel, known_edges)
  known_edges = known_edges or {}
  ---@param compute_cells fun(field: bgi.Tensor): bgi.Tensor
  ---@return function
  local function make_forward(compute_cells)
    return function(field, inferred_edges)
      local edges = {}
      for _, source in ipairs { known_edges, inferred_edges } do
        for name, value in pairs(source) do
          edges[name] = value
        end
      end
      return phantoms.press(compute_cells(field), edges, gel)
    end
  end
  local options = { prior = prior, data = data, unknowns = make_edge_unknowns(phantoms.edges(data), known_edges) }
  if prior.denoise then
    options.forward = make_forward(phantoms.average_corners)
    options.noise = white_sd and bgi.noise.gaussian { sd = white_sd } or bgi.noise.fitted()
  else
    options.forward, options.accurate = make_forward(phantoms.coarse), make_forward(phantoms.fine)
    options.accurate_error = 0.6 -- further refinement still changes the size by about this fraction of the correction
    options.noise = bgi.noise.fitted { white_sd = white_sd }
  end
  return bgi.posterior(options)
end

return phantoms

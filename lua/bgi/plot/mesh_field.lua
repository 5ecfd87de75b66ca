-- Converts a panel's field on a mesh to an image: the whole of a 2-D mesh, or the section of a 3-D mesh by a plane.

local check = require "bgi.util.check"
local get_locator = require "bgi.domain.point_location"
local meshes = require "bgi.domain.mesh"
local ops = require "bgi.tensor"
local simplex = require "bgi.domain.simplex"
local sparse = require "bgi.tensor.sparse"

local AXIS_NAMES = { "x", "y", "z" }
local MAX_SIDE, MIN_SIDE = 320, 8 -- pixels

---@class (private) bgi.MeshSection
---@field axes integer[] the coordinates that run across and up the image, and in 3-D the one normal to it
---@field position? number along the normal
---@field size integer[] rows and columns
---@field extent number[]

---@param function_name string
---@param triangulation bgi.Triangulation
---@param raw_plane? table
---@return integer[] axes, number? position
local function parse_plane(function_name, triangulation, raw_plane)
  if triangulation.dimension == 2 then
    if raw_plane then
      check.raise_error("%s: plane requires a 3-D mesh, but the mesh is 2-D", function_name)
    end
    return { 1, 2 }, nil
  end
  local low, high = triangulation.low, triangulation.high
  local plane = check.options(function_name .. ": plane", raw_plane or { z = (low[3] + high[3]) / 2 },
    { x = { "number" }, y = { "number" }, z = { "number" } })
  local name, position = next(plane)
  if not name or next(plane, name) then
    check.raise_error("%s: plane must give exactly one of x, y and z, as in { z = 0.5 }", function_name)
  end
  local axes = ({ x = { 2, 3, 1 }, y = { 1, 3, 2 }, z = { 1, 2, 3 } })[name]
  if position < low[axes[3]] or position > high[axes[3]] then
    check.raise_error("%s: plane.%s is %g, expected %g to %g", function_name, name, position, low[axes[3]],
      high[axes[3]])
  end
  return axes, position
end

---@param triangulation bgi.Triangulation
---@param axes integer[]
---@param position? number
---@return bgi.MeshSection
local function make_section(triangulation, axes, position)
  local low, high = triangulation.low, triangulation.high
  local width, height = high[axes[1]] - low[axes[1]], high[axes[2]] - low[axes[2]]
  local function count_pixels(length)
    return math.max(math.floor(MAX_SIDE * length / math.max(width, height) + 0.5), MIN_SIDE)
  end
  return {
    axes = axes,
    position = position,
    size = { count_pixels(height), count_pixels(width) },
    extent = { low[axes[1]], high[axes[1]], low[axes[2]], high[axes[2]] },
  }
end

---Returns the matrix from a field, followed by a background value, to its values at the centers of the pixels.
---@param triangulation bgi.Triangulation
---@param section bgi.MeshSection
---@param is_by_node boolean
---@return bgi.Sparse
local function make_sampling_matrix(triangulation, section, is_by_node)
  local shape_functions = simplex.list_shape_functions(triangulation.dimension, triangulation.order)
  local background_index = (is_by_node and #triangulation.points or #triangulation.elements) + 1
  local locate_point, rows, columns, values, point = get_locator(triangulation), {}, {}, {}, {}
  local row_count, column_count = table.unpack(section.size)
  local left, right, bottom, top = table.unpack(section.extent)
  point[section.axes[3] or 3] = section.position
  for pixel = 1, row_count * column_count do
    point[section.axes[1]] = left + (right - left) * ((pixel - 1) % column_count + 0.5) / column_count
    point[section.axes[2]] = top - (top - bottom) * ((pixel - 1) // column_count + 0.5) / row_count
    local element, barycentric = locate_point(point)
    local nodes = is_by_node and triangulation.elements[element]
    for i = 1, nodes and #nodes or 1 do
      rows[#rows + 1], columns[#columns + 1] = pixel, nodes and nodes[i] or element or background_index
      values[#values + 1] = nodes and simplex.evaluate_polynomial(shape_functions[i], barycentric or {}) or 1
    end
  end
  local size = { row_count * column_count, background_index }
  return sparse { size = size, rows = rows, columns = columns, values = values }
end

---Replaces `panel.image`, a vector by element or by node of `panel.mesh`, and sets the extent and the axes' labels.
---@param function_name string
---@param panel table
local function rasterize_mesh_panel(function_name, panel)
  local triangulation = meshes.get_triangulation(function_name, panel.mesh)
  local element_count, node_count = #triangulation.elements, #triangulation.points
  local values = panel.image and ops.tensor(panel.image, "float64")
  if not values or values:rank() ~= 1 or #values ~= element_count and #values ~= node_count then
    check.raise_error("%s: with a mesh, the field is %s, expected %d values by element or %d by node", function_name,
      check.describe_value(values), element_count, node_count)
  elseif panel.extent then
    check.raise_error("%s: extent conflicts with mesh, which has its own; use xrange and yrange", function_name)
  end
  local section = make_section(triangulation, parse_plane(function_name, triangulation, panel.plane))
  local matrix = make_sampling_matrix(triangulation, section, #values ~= element_count)
  panel.image = matrix:apply(ops.concat { values, ops.tensor { 0 / 0 } }):reshape(section.size)
  panel.extent = section.extent
  panel.xlabel, panel.ylabel = panel.xlabel or AXIS_NAMES[section.axes[1]], panel.ylabel or AXIS_NAMES[section.axes[2]]
end

return rasterize_mesh_panel

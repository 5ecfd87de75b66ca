-- Maps between a mesh's elements and the pixels of an image over its bounding box. Columns run along x and rows
-- against y, so that row 1 is at the top. A volume has a further first axis, along z.

local arrays = require "bgi.tensor.arrays"
local get_locator = require "bgi.domain.point_location"
local ops = require "bgi.tensor"
local simplex = require "bgi.domain.simplex"
local sparse = require "bgi.tensor.sparse"

local pixel_map = {}

-- Quadrature points per pixel along the longest side of an element's bounding box, by dimension.
local SAMPLES_PER_PIXEL = { [2] = 3, [3] = 1.5 }
local MIN_DIVISION_COUNT = 3

---Returns the vertices in pixel coordinates, from 0, in the order of the image's axes.
---@param triangulation bgi.Triangulation
---@param size integer[]
---@return number[][]
local function convert_to_pixels(triangulation, size)
  local coordinates, by_axis = {}, triangulation.node_tensor:transpose()
  for axis, low in ipairs(triangulation.low) do
    local fraction, image_axis = (by_axis[axis] - low) / (triangulation.high[axis] - low), #size + 1 - axis
    coordinates[image_axis] = (axis == 2 and 1 - fraction or fraction) * size[image_axis]
  end
  return ops.stack(coordinates):transpose():totable()
end

---Returns a symmetric lattice of barycentric coordinates inside a simplex.
---@param vertex_count integer
---@param division_count integer
---@return number[][]
local function make_lattice(vertex_count, division_count)
  local lattice, barycentric = {}, {}
  ---@param vertex integer
  ---@param remainder integer
  local function distribute_steps(vertex, remainder)
    for step_count = vertex == vertex_count and remainder or 0, remainder do
      barycentric[vertex] = (step_count + 0.5) / (division_count - 1 + vertex_count / 2)
      if vertex == vertex_count then
        lattice[#lattice + 1] = { table.unpack(barycentric) }
      else
        distribute_steps(vertex + 1, remainder - step_count)
      end
    end
  end
  distribute_steps(1, division_count - 1)
  return lattice
end

---@param points number[][]
---@param element integer[]
---@return integer
local function count_divisions(points, element)
  local low, high = simplex.compute_bounds(points, element)
  local count = MIN_DIVISION_COUNT
  for axis = 1, #low do
    count = math.max(count, math.ceil((high[axis] - low[axis]) * SAMPLES_PER_PIXEL[#low]))
  end
  return count
end

---@param points number[][] in pixel coordinates
---@param element integer[]
---@param barycentric number[]
---@param size integer[]
---@return integer
local function find_pixel(points, element, barycentric, size)
  local pixel = 0
  for axis = 1, #size do
    local coordinate = 0
    for vertex = 1, #barycentric do
      coordinate = coordinate + barycentric[vertex] * points[element[vertex]][axis]
    end
    pixel = pixel * size[axis] + math.min(math.floor(coordinate), size[axis] - 1)
  end
  return pixel + 1
end

---Returns the matrix of the fraction of each element that lies in each pixel, by quadrature.
---@param triangulation bgi.Triangulation
---@param size integer[]
---@return bgi.Sparse
function pixel_map.make_averaging_matrix(triangulation, size)
  local points, lattices, rows, columns, values = convert_to_pixels(triangulation, size), {}, {}, {}, {}
  for index, element in ipairs(triangulation.elements) do
    local division_count, entry_by_pixel = count_divisions(points, element), {}
    lattices[division_count] = lattices[division_count] or make_lattice(#size + 1, division_count)
    for _, barycentric in ipairs(lattices[division_count]) do
      local pixel = find_pixel(points, element, barycentric, size)
      local entry = entry_by_pixel[pixel] or #rows + 1
      entry_by_pixel[pixel], rows[entry], columns[entry] = entry, index, pixel
      values[entry] = (values[entry] or 0) + 1 / #lattices[division_count]
    end
  end
  local matrix_size = { #triangulation.elements, arrays.count_elements(size) }
  return sparse { size = matrix_size, rows = rows, columns = columns, values = values }
end

---Returns the element at each pixel's center, or the element count plus 1 outside the mesh.
---@param triangulation bgi.Triangulation
---@param size integer[]
---@return bgi.Tensor
function pixel_map.locate_pixels(triangulation, size)
  local locate_point, elements, point = get_locator(triangulation), {}, {}
  for pixel = 1, arrays.count_elements(size) do
    local remainder = pixel - 1
    for axis, low in ipairs(triangulation.low) do
      local length = size[#size + 1 - axis]
      local fraction = (remainder % length + 0.5) / length
      point[axis] = low + (axis == 2 and 1 - fraction or fraction) * (triangulation.high[axis] - low)
      remainder = remainder // length
    end
    elements[pixel] = locate_point(point) or #triangulation.elements + 1
  end
  return ops.tensor(elements)
end

return pixel_map

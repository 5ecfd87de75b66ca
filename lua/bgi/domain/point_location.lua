-- Finds the element of a mesh that contains a point, through a uniform grid of buckets.

local simplex = require "bgi.domain.simplex"

local ELEMENTS_PER_BUCKET = 2

-- Accepts a position that rounding has moved just outside an element.
local BARYCENTRIC_TOLERANCE = 1e-9

---@param triangulation bgi.Triangulation
---@param side_count integer buckets along each axis
---@param point number[]
---@return integer[] indices three, from 0
local function get_bucket_indices(triangulation, side_count, point)
  local indices = { 0, 0, 0 }
  for axis, low in ipairs(triangulation.low) do
    local fraction = (point[axis] - low) / (triangulation.high[axis] - low)
    indices[axis] = math.floor(math.max(0, math.min(fraction * side_count, side_count - 1)))
  end
  return indices
end

---@param triangulation bgi.Triangulation
---@param side_count integer
---@return table<integer, integer[]>
local function fill_buckets(triangulation, side_count)
  local buckets = {}
  for index, element in ipairs(triangulation.elements) do
    local low, high = simplex.compute_bounds(triangulation.points, element)
    local first = get_bucket_indices(triangulation, side_count, low)
    local last = get_bucket_indices(triangulation, side_count, high)
    for k = first[3], last[3] do
      for j = first[2], last[2] do
        for i = first[1], last[1] do
          local key = (k * side_count + j) * side_count + i
          buckets[key] = buckets[key] or {}
          table.insert(buckets[key], index)
        end
      end
    end
  end
  return buckets
end

---Returns a function from a point to its element and its barycentric coordinates, or to nil outside the mesh.
---@param triangulation bgi.Triangulation
---@return fun(point: number[]): integer?, number[]?
local function make_locator(triangulation)
  local side_count = math.ceil((#triangulation.elements / ELEMENTS_PER_BUCKET) ^ (1 / triangulation.dimension))
  local buckets = fill_buckets(triangulation, side_count)
  local gradients = triangulation.gradients:transpose({ 2, 3, 1 }):totable()
  return function(point)
    local indices, barycentric = get_bucket_indices(triangulation, side_count, point), {}
    for _, index in ipairs(buckets[(indices[3] * side_count + indices[2]) * side_count + indices[1]] or {}) do
      local origin = triangulation.points[triangulation.elements[index][1]]
      local x, y, z = point[1] - origin[1], point[2] - origin[2], (point[3] or 0) - (origin[3] or 0)
      for vertex, gradient in ipairs(gradients[index]) do
        barycentric[vertex] = (vertex == 1 and 1 or 0) + gradient[1] * x + gradient[2] * y + gradient[3] * z
      end
      if math.min(table.unpack(barycentric)) >= -BARYCENTRIC_TOLERANCE then
        return index, barycentric
      end
    end
  end
end

---@param triangulation bgi.Triangulation
---@return fun(point: number[]): integer?, number[]?
return function(triangulation)
  return triangulation:get_cached("locator", function() return make_locator(triangulation) end)
end

-- The topology and geometry of a mesh of triangles or tetrahedra. `bgi.Mesh` is its public interface.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local simplex = require "bgi.domain.simplex"

---@alias bgi.Facet { element: integer, opposite_vertex: integer, is_interior?: boolean }

---A physical group. Its members are element indices in the mesh's dimension, and otherwise lists of vertices.
---@alias bgi.MeshGroup { dimension: integer, tag: integer, name?: string, members: any[] }

---@class (private) bgi.Triangulation
---@field dimension integer
---@field order integer
---@field points number[][] the vertices, then the edge midpoints
---@field elements integer[][]
---@field groups bgi.MeshGroup[]
---@field node_tensor bgi.Tensor
---@field element_tensor bgi.Tensor
---@field volumes bgi.Tensor
---@field gradients bgi.Tensor of the barycentric coordinates: 3 x elements x vertices
---@field low number[] the minimum corner of the bounding box
---@field high number[]
---@field boundary_facets bgi.Facet[]
---@field cache table<string, any>
---@field private midpoints table<integer, integer> by edge key
---@field private facets table<integer, bgi.Facet> by key
local Triangulation = {}
Triangulation.__index = Triangulation

local KEY_BITS = 21
Triangulation.MAX_VERTICES = (1 << KEY_BITS) - 1

---Returns an integer that identifies an edge or a face, in any order of its vertices.
---@param a integer
---@param b integer
---@param c? integer
---@return integer
local function make_key(a, b, c)
  c = c or 0
  local low, high = math.min(a, b, c), math.max(a, b, c)
  return (low << KEY_BITS | a + b + c - low - high) << KEY_BITS | high
end

---@private
function Triangulation:add_midpoints()
  local points, edges = self.points, simplex.list_edges(self.dimension)
  for _, element in ipairs(self.elements) do
    for _, edge in ipairs(edges) do
      local key = make_key(element[edge[1]], element[edge[2]])
      if not self.midpoints[key] then
        local a, b = points[element[edge[1]]], points[element[edge[2]]]
        points[#points + 1] = { (a[1] + b[1]) / 2, (a[2] + b[2]) / 2, a[3] and (a[3] + b[3]) / 2 }
        self.midpoints[key] = #points
      end
      element[#element + 1] = self.midpoints[key]
    end
  end
end

---@private
function Triangulation:index_facets()
  local count, distinct = self.dimension + 1, {}
  for index, element in ipairs(self.elements) do
    for vertex = 1, count do
      local third = count == 4 and element[(vertex + 2) % count + 1] or nil
      local key = make_key(element[vertex % count + 1], element[(vertex + 1) % count + 1], third)
      if self.facets[key] then
        self.facets[key].is_interior = true
      else
        self.facets[key] = { element = index, opposite_vertex = vertex }
        distinct[#distinct + 1] = self.facets[key]
      end
    end
  end
  for _, facet in ipairs(distinct) do
    self.boundary_facets[#self.boundary_facets + 1] = not facet.is_interior and facet or nil
  end
end

---Takes ownership of its arguments. Every point must be a vertex, and no element may be degenerate.
---@param points number[][]
---@param elements integer[][]
---@param groups bgi.MeshGroup[]
---@param order integer
---@return bgi.Triangulation
function Triangulation.new(points, elements, groups, order)
  local fields = { dimension = #points[1], order = order, points = points, elements = elements, groups = groups }
  fields.midpoints, fields.facets, fields.boundary_facets, fields.cache = {}, {}, {}, {}
  local self, volumes, gradients = setmetatable(fields, Triangulation), {}, {}
  for index, element in ipairs(elements) do
    volumes[index], gradients[index] = simplex.compute_geometry(points, element)
  end
  self.volumes, self.gradients = ops.abs(ops.tensor(volumes)), ops.tensor(gradients):transpose { 3, 1, 2 }
  self:index_facets()
  if order == 2 then
    self:add_midpoints()
  end
  self.node_tensor, self.element_tensor = ops.tensor(points), ops.tensor(elements)
  self.low, self.high = self.node_tensor:min(1):totable(), self.node_tensor:max(1):totable()
  return self
end

---Returns the cached result of `compute`, which must not be traced.
---@generic T
---@param key string
---@param compute fun(): T
---@return T
function Triangulation:get_cached(key, compute)
  self.cache[key] = self.cache[key] or compute()
  return self.cache[key]
end

---@param vertices integer[]
---@return bgi.Facet?
function Triangulation:find_facet(vertices)
  return self.facets[make_key(table.unpack(vertices))]
end

---Returns the nodes of a point, an edge or a face: its vertices, and any midpoints.
---@param vertices integer[]
---@return integer[]
function Triangulation:list_nodes(vertices)
  local nodes = { table.unpack(vertices) }
  for _, edge in ipairs(simplex.list_edges(#vertices - 1)) do
    nodes[#nodes + 1] = self.midpoints[make_key(vertices[edge[1]], vertices[edge[2]])]
  end
  return nodes
end

---@param facet bgi.Facet
---@return integer[]
function Triangulation:list_facet_nodes(facet)
  local vertices = { table.unpack(self.elements[facet.element], 1, self.dimension + 1) }
  table.remove(vertices, facet.opposite_vertex)
  return self:list_nodes(vertices)
end

---Returns the group with a tag or a name. Gmsh numbers each dimension separately, so the highest one has priority.
---@param label string the prefix of the error message
---@param tag any
---@param min_dimension integer
---@param max_dimension integer
---@return bgi.MeshGroup
function Triangulation:get_group(label, tag, min_dimension, max_dimension)
  local match, descriptions = nil, {}
  for _, group in ipairs(self.groups) do
    if group.dimension >= min_dimension and group.dimension <= max_dimension then
      descriptions[#descriptions + 1] = group.tag .. (group.name and (" ('%s')"):format(group.name) or "")
      local has_tag = group.tag == tag or group.name and group.name == tag
      if has_tag and not (match and match.dimension > group.dimension) then
        match = group
      end
    end
  end
  if not match then
    local message = "%s is %s, but the mesh has no such physical tag in dimension %s; it has %s"
    local dimensions = min_dimension == max_dimension and max_dimension or min_dimension .. " to " .. max_dimension
    check.raise_error(message, label, check.describe_value(tag), dimensions,
      descriptions[1] and table.concat(descriptions, ", ") or "none")
  end
  return match --[[@as bgi.MeshGroup]]
end

return Triangulation

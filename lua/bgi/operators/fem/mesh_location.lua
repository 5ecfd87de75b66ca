-- The part of a mesh that a boundary condition selects: physical tags, the whole boundary, or a mask of nodes.

local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"

---@class (private) bgi.MeshLocation: bgi.Location
---@field private space bgi.MeshSpace
---@field private facets bgi.Facet[]
local MeshLocation = {}
MeshLocation.__index = MeshLocation

---Returns the boundary facets whose nodes are all in a mask.
---@param triangulation bgi.Triangulation
---@param mask bgi.Tensor
---@return bgi.Facet[]
local function select_facets(triangulation, mask)
  local facets, values = {}, mask:totable()
  for _, facet in ipairs(triangulation.boundary_facets) do
    local is_selected = true
    for _, node in ipairs(triangulation:list_facet_nodes(facet)) do
      is_selected = is_selected and values[node] == 1
    end
    facets[#facets + 1] = is_selected and facet or nil
  end
  return facets
end

---Returns the nodes and the facets of one physical tag, or of "edges".
---@param triangulation bgi.Triangulation
---@param label string
---@param tag any
---@return integer[][], bgi.Facet[]
local function resolve_tag(triangulation, label, tag)
  local node_lists, facets, is_boundary = {}, {}, tag == "edges"
  for _, group in ipairs(triangulation.groups) do
    is_boundary = is_boundary and group.name ~= tag
  end
  if is_boundary then
    for index, facet in ipairs(triangulation.boundary_facets) do
      node_lists[index] = triangulation:list_facet_nodes(facet)
    end
    return node_lists, triangulation.boundary_facets
  end
  for index, vertices in ipairs(triangulation:get_group(label, tag, 0, triangulation.dimension - 1).members) do
    node_lists[index] = triangulation:list_nodes(vertices)
    if #vertices == triangulation.dimension then
      facets[index] = triangulation:find_facet(vertices)
        or check.raise_error("%s: tag %s has a facet that belongs to no element", label, tag)
    end
  end
  return node_lists, facets
end

---@param space bgi.MeshSpace
---@param name string
---@param at any
---@return bgi.MeshLocation
function MeshLocation.parse(space, name, at)
  if ops.is_tensor(at) then
    local mask = space:parse_mask(name, at)
    return setmetatable({ space = space, mask = mask, facets = select_facets(space.triangulation, mask) }, MeshLocation)
  end
  local label, mask, facets, is_listed = space.function_name .. ": " .. name, ops.zeros(space.nodes), {}, {}
  local tags = type(at) == "table" and check.value(space.function_name, name, at, "list") or { at }
  for index = 1, math.max(#tags, 1) do
    local node_lists, tagged_facets = resolve_tag(space.triangulation, label, tags[index])
    for _, nodes in ipairs(node_lists) do
      for _, node in ipairs(nodes) do
        mask:set(node, 1)
      end
    end
    for _, facet in ipairs(tagged_facets) do
      facets[#facets + 1] = not is_listed[facet] and facet or nil
      is_listed[facet] = true
    end
  end
  return setmetatable({ space = space, mask = mask, facets = facets }, MeshLocation)
end

---@param value any
---@return any
function MeshLocation.expand_value(_, value)
  return value
end

---@param weight? bgi.Tensor
---@return bgi.Term[]
function MeshLocation:make_side_terms(weight)
  if #self.facets == 0 then
    return {}
  end
  local triangulation = self.space.triangulation
  local vertex_count, cells, opposite_vertices, nodes, references = triangulation.dimension + 1, {}, {}, {}, {}
  for index, facet in ipairs(self.facets) do
    cells[index], opposite_vertices[index] = facet.element, facet.opposite_vertex
    nodes[index] = triangulation:list_facet_nodes(facet)
  end
  for vertex = 1, vertex_count do
    references[vertex] = self.space:average_products(nil, nil, vertex)
  end
  -- The gradient of a barycentric coordinate has the inverse length of the altitude on the opposite facet.
  local cell_indices, vertices = ops.tensor(cells), ops.tensor(opposite_vertices)
  local slopes = triangulation.gradients:norm(1):reshape({ -1 }):take((cell_indices - 1) * vertex_count + vertices)
  local areas = triangulation.volumes:take(cell_indices) * slopes * triangulation.dimension
  if weight then
    areas = areas * core_ops.take(weight, ops.tensor(nodes):reshape { -1 }):reshape({ #cells, -1 }):mean(2)
  end
  return { { matrix = ops.stack(references):take(vertices), cells = areas, cell_indices = cell_indices } }
end

return MeshLocation

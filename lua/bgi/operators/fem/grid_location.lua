-- The part of a grid that a boundary condition selects: edges (faces in 3-D), one node, or a mask of nodes.

local average_neighbors = require "bgi.operators.fem.average_neighbors"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

---@alias bgi.Edge { axis: integer, side: integer } its normal axis, and 0 or 1 for that axis's start or end

-- By the grid's dimension: the start and the end of each axis.
local EDGE_NAMES = {
  [2] = { "top", "bottom", "left", "right" },
  [3] = { "front", "back", "top", "bottom", "left", "right" },
}

---@class (private) bgi.GridLocation: bgi.Location
---@field private grid bgi.FemGrid
---@field private edges bgi.Edge[] those that it may act on
local GridLocation = {}
GridLocation.__index = GridLocation

---Sets an edge of an array of nodes or cells to 1.
---@param mask bgi.Tensor
---@param edge bgi.Edge
---@return bgi.Tensor mask
local function mark_edge(mask, edge)
  local selectors = { {}, {}, {} } ---@type any[]
  selectors[edge.axis], selectors[mask:rank() + 1] = edge.side == 0 and 1 or mask:shape()[edge.axis], 1
  return mask:set(table.unpack(selectors))
end

---@param grid bgi.FemGrid
---@param name string
---@param node table
---@return bgi.Tensor
local function make_node_mask(grid, name, node)
  node = check.value(grid.function_name, name, node, "shape")
  local is_inside = #node == #grid.nodes
  for axis, node_count in ipairs(grid.nodes) do
    is_inside = is_inside and node[axis] <= node_count
  end
  if not is_inside then
    check.raise_error("%s: %s must be a node { %srow, column } of the %s grid, but is { %s }", grid.function_name, name,
      #grid.nodes == 3 and "layer, " or "", check.format_shape(grid.nodes), table.concat(node, ", "))
  end
  local arguments = { table.unpack(node) }
  arguments[#node + 1] = 1
  return ops.zeros(grid.nodes):set(table.unpack(arguments))
end

---Returns the mask of the nodes that `at` selects, and the edges that may contain them.
---@param grid bgi.FemGrid
---@param name string
---@param at any
---@return bgi.Tensor, bgi.Edge[]
local function select_nodes(grid, name, at)
  local edge_names, all, edges_by_name = EDGE_NAMES[#grid.nodes], {}, {}
  for index, edge_name in ipairs(edge_names) do
    all[index] = { axis = (index + 1) // 2, side = (index + 1) % 2 }
    edges_by_name[edge_name] = all[index]
  end
  if ops.is_tensor(at) then
    return grid:parse_mask(name, at), all
  elseif type(at) == "table" and type(at[1]) ~= "string" then
    return make_node_mask(grid, name, at), all
  end
  if at == "edges" then
    at = edge_names
  elseif type(at) == "string" then
    at = { at }
  end
  local mask, edges, is_listed = ops.zeros(grid.nodes), {}, {}
  for _, edge_name in ipairs(at) do
    local edge = edges_by_name[check.choice(grid.function_name, name, edge_name, edge_names)]
    if not is_listed[edge] then
      is_listed[edge] = true
      edges[#edges + 1] = edge
      mark_edge(mask, edge)
    end
  end
  return mask, edges
end

---@param grid bgi.FemGrid
---@param name string
---@param at any
---@return bgi.GridLocation
function GridLocation.parse(grid, name, at)
  local mask, edges = select_nodes(grid, name, check.value(grid.function_name, name, at, "string|table|tensor"))
  return setmetatable({ grid = grid, mask = mask, edges = edges }, GridLocation)
end

---On a single edge, a value may be a vector along that edge, and on a single face, a 2-D field.
---@param value any
---@return any value, string? hint
function GridLocation:expand_value(value)
  local nodes, axis = self.grid.nodes, self.edges[1].axis
  local shape = { table.unpack(nodes) }
  table.remove(shape, axis)
  local description = #nodes == 3 and " values on the face, " or " values along the edge, "
  local hint = #self.edges == 1 and table.concat(shape, "x") .. description or nil
  if hint and ops.is_tensor(value) and check.are_shapes_equal(value:shape(), shape) then
    table.insert(shape, axis, 1)
    value = value:reshape(shape):broadcast(nodes)
  end
  return value, hint
end

---Returns, for each cell, the mean of a nodal field over one of the cell's sides.
---@param field bgi.Tensor
---@param edge bgi.Edge
---@return bgi.Tensor
local function average_over_side(field, edge)
  field = axes.slice_axis(field, edge.axis, { 1 + edge.side, -2 + edge.side })
  for axis = 1, field:rank() do
    field = axis == edge.axis and field or average_neighbors(field, axis)
  end
  return field
end

---@param weight? bgi.Tensor
---@return bgi.Term[]
function GridLocation:make_side_terms(weight)
  local grid, terms = self.grid, {}
  for _, edge in ipairs(self.edges) do
    local cells = ops.equal(average_over_side(self.mask, edge), 1) * mark_edge(ops.zeros(grid.cells), edge)
    if cells:max():item() > 0 then
      cells = weight and cells * average_over_side(weight, edge) or cells
      terms[#terms + 1] = { matrix = grid:integrate_side(edge), cells = cells }
    end
  end
  return terms
end

return GridLocation

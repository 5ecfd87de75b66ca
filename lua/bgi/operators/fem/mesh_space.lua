-- Linear or quadratic elements on a mesh. A field is a vector by node or by cell (element), and positions are
-- { x, y } or { x, y, z }. A term has one matrix for each cell.

local MeshLocation = require "bgi.operators.fem.mesh_location"
local Space = require "bgi.operators.fem.space"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local get_locator = require "bgi.domain.point_location"
local meshes = require "bgi.domain.mesh"
local ops = require "bgi.tensor"
local simplex = require "bgi.domain.simplex"

local DIRECTIONS = { "x", "y", "z" }

---@class (private) bgi.MeshSpace: bgi.Space
---@field triangulation bgi.Triangulation
---@field private shape_functions bgi.Polynomial[]
local MeshSpace = setmetatable({ example_location = "1" }, Space)
MeshSpace.__index = MeshSpace

---@param function_name string
---@param mesh any
---@param per "node"|"cell"
---@return bgi.MeshSpace
function MeshSpace.new(function_name, mesh, per)
  local triangulation = meshes.get_triangulation(function_name, mesh)
  return setmetatable({
    function_name = function_name,
    per = per,
    triangulation = triangulation,
    cache = triangulation.cache,
    nodes = { #triangulation.points },
    cells = { #triangulation.elements },
    directions = { table.unpack(DIRECTIONS, 1, triangulation.dimension) },
    shape_functions = simplex.list_shape_functions(triangulation.dimension, triangulation.order),
  }, MeshSpace)
end

---Returns the means of the products of shape functions over a cell, or over the facet opposite a vertex. Each factor is
---differentiated by the barycentric coordinate of its vertex, if it has one.
---@param first_vertex? integer
---@param second_vertex? integer
---@param opposite_vertex? integer
---@return bgi.Tensor
function MeshSpace:average_products(first_vertex, second_vertex, opposite_vertex)
  local key = ("products %s %s %s"):format(first_vertex, second_vertex, opposite_vertex)
  return self.triangulation:get_cached(key, function()
    local rows = {}
    for i, first in ipairs(self.shape_functions) do
      rows[i] = {}
      for j, second in ipairs(self.shape_functions) do
        rows[i][j] = simplex.average_product(
          first_vertex and simplex.differentiate_polynomial(first, first_vertex) or first,
          second_vertex and simplex.differentiate_polynomial(second, second_vertex) or second,
          #self.directions, opposite_vertex)
      end
    end
    return ops.tensor(rows)
  end)
end

---Integrates the products of shape functions over each cell, or those of their derivatives along two axes.
---@param first_axis? integer
---@param second_axis? integer
---@return bgi.Tensor
function MeshSpace:integrate_cell(first_axis, second_axis)
  local volumes, gradients = self.triangulation.volumes:reshape { -1, 1, 1 }, self.triangulation.gradients
  if not first_axis then
    return volumes * self:average_products()
  end
  local vertex_count, references = #self.directions + 1, {}
  for pair = 0, vertex_count * vertex_count - 1 do
    references[pair + 1] = self:average_products(pair // vertex_count + 1, pair % vertex_count + 1):reshape { -1 }
  end
  local weights = gradients[first_axis]:reshape { -1, vertex_count, 1 }
    * gradients[second_axis]:reshape { -1, 1, vertex_count } * volumes
  return ops.matmul(weights:reshape { -1, #references }, ops.stack(references))
    :reshape { -1, #self.shape_functions, #self.shape_functions }
end

-- A simplex has no reduced rule that keeps its order. Quadratic elements lock little without one.
MeshSpace.integrate_cell_reduced = MeshSpace.integrate_cell

---@param field bgi.Tensor
---@return bgi.Tensor
function MeshSpace:average_over_cells(field)
  return core_ops.take(field, self.triangulation.element_tensor:reshape { -1 }):reshape({ self.cells[1], -1 }):mean(2)
end

---@param density bgi.Tensor
---@return bgi.Tensor
function MeshSpace:compute_cell_load(density)
  local loads = (density * self.triangulation.volumes):reshape { -1, 1 } * self:average_products():sum(2)
  return core_ops.scatter(loads:reshape { -1 }, self.triangulation.element_tensor:reshape { -1 }, self.nodes[1])
end

---@param axis integer
---@return bgi.Tensor
function MeshSpace:get_coordinates(axis)
  return self.triangulation.node_tensor:slice({}, axis)
end

---@param name string
---@param point number[]
---@return integer[] nodes, number[] weights
function MeshSpace:locate_point(name, point)
  local element, barycentric = get_locator(self.triangulation)(point)
  if not element then
    local message = "%s: %s has the point { %s }, outside the mesh"
    check.raise_error(message, self.function_name, name, table.concat(point, ", "))
  end
  local weights = {}
  for i, shape_function in ipairs(self.shape_functions) do
    weights[i] = simplex.evaluate_polynomial(shape_function, barycentric --[[@as number[] ]])
  end
  return self.triangulation.elements[element], weights
end

MeshSpace.parse_location = MeshLocation.parse

---@return bgi.Tensor
function MeshSpace:list_cell_nodes()
  return self.triangulation.element_tensor
end

return MeshSpace

-- A uniform mesh of bilinear or trilinear elements. Axes are { down, across } or { deep, down, across }, in the order
-- of a field's indices, and positions start at the first node. src/linalg/grid.h orders an element's unknowns.

local GridLocation = require "bgi.operators.fem.grid_location"
local Space = require "bgi.operators.fem.space"
local arrays = require "bgi.tensor.arrays"
local assembly = require "bgi.operators.fem.assembly"
local average_neighbors = require "bgi.operators.fem.average_neighbors"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"

local MAX_NODES = 1 << 21

local DIRECTIONS = { [2] = { "down", "across" }, [3] = { "deep", "down", "across" } }

-- Accepts a position that rounding has moved just outside the domain.
local EDGE_TOLERANCE_CELLS = 1e-9

---@class (private) bgi.FemGrid: bgi.Space
---@field length number[]
---@field spacing number[]
local Grid = setmetatable({}, Space)
Grid.__index = Grid

---@param function_name string
---@param size integer[]
---@param length number|number[]
---@return bgi.FemGrid
function Grid.new(function_name, size, length)
  local directions = DIRECTIONS[#size]
  if not directions or math.min(table.unpack(size)) < 2 then
    local message = "%s: size is %s, expected { rows, columns } or { layers, rows, columns } of at least 2 nodes each"
    check.raise_error(message, function_name, check.format_shape(size))
  elseif size[1] * 1.0 * size[2] * (size[3] or 1) > MAX_NODES then
    check.raise_error("%s: size is %s, expected at most %d nodes", function_name, check.format_shape(size), MAX_NODES)
  end
  if type(length) == "number" then
    length = { length, length, size[3] and length }
  end
  if #length ~= #size then
    local message = "%s: length has %d entries, expected one number or { %s }"
    check.raise_error(message, function_name, #length, table.concat(directions, ", "))
  end
  local grid = { function_name = function_name, nodes = size, cells = {}, length = {}, spacing = {}, cache = {} }
  grid.directions, grid.example_location = directions, ("{ %s }"):format(("1"):rep(#size, ", "))
  for axis = 1, #size do
    grid.cells[axis] = size[axis] - 1
    grid.length[axis] = check.value(function_name, "length", length[axis], "positive")
    grid.spacing[axis] = grid.length[axis] / grid.cells[axis]
  end
  return setmetatable(grid, Grid)
end

---Integrates the product of two 1-D hat functions, or of their derivatives, over one cell.
---@param spacing number
---@param i integer the first function's node, 0 or 1
---@param j integer
---@param differentiates_i boolean
---@param differentiates_j boolean
---@return number
local function integrate_hat_product(spacing, i, j, differentiates_i, differentiates_j)
  if differentiates_i and differentiates_j then
    return (i == j and 1 or -1) / spacing
  elseif differentiates_i or differentiates_j then
    return (differentiates_i and i or j) - 0.5
  end
  return spacing * (i == j and 2 or 1) / 6
end

---Returns the offset of a cell's corner along an axis, 0 or 1.
---@param grid bgi.FemGrid
---@param corner integer counted from 0
---@param axis integer
---@return integer
local function get_corner_offset(grid, corner, axis)
  return corner >> #grid.nodes - axis & 1
end

---Returns the Kronecker product of one 2x2 factor for each axis.
---@param grid bgi.FemGrid
---@param factor fun(axis: integer, i: integer, j: integer): number
---@return bgi.Tensor
local function make_element_matrix(grid, factor)
  local rows, last_corner = {}, (1 << #grid.nodes) - 1
  for a = 0, last_corner do
    rows[a + 1] = {}
    for b = 0, last_corner do
      local product = 1
      for axis = 1, #grid.nodes do
        product = product * factor(axis, get_corner_offset(grid, a, axis), get_corner_offset(grid, b, axis))
      end
      rows[a + 1][b + 1] = product
    end
  end
  return ops.tensor(rows)
end

---Integrates the products of shape functions over a cell. Each factor is differentiated along its axis, if it has one.
---@param first_axis? integer
---@param second_axis? integer
---@return bgi.Tensor
function Grid:integrate_cell(first_axis, second_axis)
  return make_element_matrix(self, function(axis, i, j)
    return integrate_hat_product(self.spacing[axis], i, j, first_axis == axis, second_axis == axis)
  end)
end

---Integrates the products of the shape functions' derivatives by the one-point rule at the cell's center.
---@param first_axis integer
---@param second_axis integer
---@return bgi.Tensor
function Grid:integrate_cell_reduced(first_axis, second_axis)
  return make_element_matrix(self, function(axis, i, j)
    if axis ~= first_axis and axis ~= second_axis then
      return self.spacing[axis] / 4
    end
    -- The midpoint rule is exact for the other factors, which are at most linear.
    return integrate_hat_product(self.spacing[axis], i, j, first_axis == axis, second_axis == axis)
  end)
end

---Integrates the products of shape functions along one side of a cell.
---@param edge bgi.Edge
---@return bgi.Tensor
function Grid:integrate_side(edge)
  return make_element_matrix(self, function(axis, i, j)
    if axis == edge.axis then
      return i == edge.side and j == edge.side and 1 or 0
    end
    return integrate_hat_product(self.spacing[axis], i, j, false, false)
  end)
end

---@param field bgi.Tensor
---@return bgi.Tensor
function Grid:average_over_cells(field)
  if #self.nodes == 2 then
    return core_ops.grid_average(field)
  end
  return average_neighbors(average_neighbors(average_neighbors(field, 1), 2), 3)
end

---@param density bgi.Tensor
---@return bgi.Tensor
function Grid:compute_cell_load(density)
  if #self.nodes == 2 then
    return core_ops.grid_average_adjoint(density) * (self.spacing[1] * self.spacing[2])
  end
  return self:apply_terms({ { matrix = self:integrate_cell(), cells = density } }, ops.ones(self.nodes))
end

---@param axis integer
---@return bgi.Tensor
function Grid:get_coordinates(axis)
  local shape = { 1, 1, self.nodes[3] and 1 }
  shape[axis] = -1
  return ops.linspace(0, self.length[axis], self.nodes[axis]):reshape(shape):broadcast(self.nodes)
end

---@return bgi.Tensor
function Grid:list_cell_nodes()
  local indices, corners = (arrays.make_ramp(arrays.count_elements(self.nodes)) + 1):reshape(self.nodes), {}
  for corner = 0, (1 << #self.nodes) - 1 do
    local selectors = {}
    for axis, cell_count in ipairs(self.cells) do
      local offset = get_corner_offset(self, corner, axis)
      selectors[axis] = { 1 + offset, cell_count + offset }
    end
    corners[corner + 1] = indices:slice(table.unpack(selectors)):reshape { -1 }
  end
  return ops.stack(corners):transpose()
end

---Returns the 0-based index of a point's cell along one axis, and the point's local coordinate from 0 to 1.
---@param grid bgi.FemGrid
---@param name string
---@param point number[]
---@param axis integer
---@return integer, number
local function locate_cell(grid, name, point, axis)
  local position = point[axis]
  local coordinate = position / grid.spacing[axis]
  if coordinate < -EDGE_TOLERANCE_CELLS or coordinate > grid.cells[axis] + EDGE_TOLERANCE_CELLS then
    local message = "%s: %s has a point at %g %s, outside the domain, which runs from 0 to %g"
    check.raise_error(message, grid.function_name, name, position, grid.directions[axis], grid.length[axis])
  end
  local cell = math.max(0, math.min(math.floor(coordinate), grid.cells[axis] - 1))
  return cell, coordinate - cell
end

---@param name string
---@param point number[]
---@return integer[] nodes, number[] weights
function Grid:locate_point(name, point)
  local nodes, weights = {}, {}
  for corner = 0, (1 << #self.nodes) - 1 do
    local index, weight = 0, 1
    for axis, node_count in ipairs(self.nodes) do
      local offset, cell, fraction = get_corner_offset(self, corner, axis), locate_cell(self, name, point, axis)
      index, weight = index * node_count + cell + offset, weight * (offset == 1 and fraction or 1 - fraction)
    end
    nodes[corner + 1], weights[corner + 1] = index + 1, weight
  end
  return nodes, weights
end

Grid.parse_location = GridLocation.parse

---Stacks the matrices and the coefficients of the terms, in the layout of the grid operations.
---@param terms bgi.Term[]
---@return bgi.Tensor, bgi.Tensor
local function stack_terms(terms)
  local matrices, cells = {}, {}
  for i, term in ipairs(terms) do
    matrices[i], cells[i] = term.matrix, term.cells
  end
  local size = #matrices[1]
  local shape = cells[1]:rank() == 3 and { #terms, size // 8, 8, size // 8, 8 } or { #terms, size, size }
  return ops.stack(matrices):reshape(shape), ops.stack(cells)
end

---@param terms bgi.Term[]
---@param field bgi.Tensor
---@return bgi.Tensor
function Grid.apply_terms(_, terms, field)
  local matrices, cells = stack_terms(terms)
  return core_ops.grid_apply(matrices, cells, field)
end

---Returns the bit mask, as in src/linalg/grid.h, of the edges on which all components are fixed.
---@param free_dof_mask bgi.Tensor
---@param nodes integer[]
---@return integer
local function get_fixed_edge_bits(free_dof_mask, nodes)
  local by_component, bits = free_dof_mask:reshape { -1, nodes[1], nodes[2] }, 0
  for bit, line in ipairs { { 1, {} }, { nodes[1], {} }, { {}, 1 }, { {}, nodes[2] } } do
    bits = bits | (by_component:slice({}, line[1], line[2]):max():item() == 0 and 1 << bit - 1 or 0)
  end
  return bits
end

---The grid operations factor in 2-D and iterate in 3-D. The other two cases use a sparse matrix.
---@param terms bgi.Term[]
---@param free_dof_mask bgi.Tensor
---@return fun(load: bgi.Tensor): bgi.Tensor
function Grid:factorize_terms(terms, free_dof_mask)
  local is_solid = #self.nodes == 3
  if is_solid ~= (self.solver == "iterative") then
    return assembly.factorize_terms(self, terms, free_dof_mask)
  end
  local matrices, cells = stack_terms(terms)
  local edges = is_solid and 0 or get_fixed_edge_bits(free_dof_mask, self.nodes)
  local factorization = is_solid
    and core_ops.grid_multigrid(matrices, cells, free_dof_mask, assembly.make_modes(self, matrices:shape()[2]))
    or core_ops.grid_factor(matrices, cells, free_dof_mask, edges)
  return function(load)
    return core_ops.grid_solve(matrices, cells, load, factorization, edges)
  end
end

return Grid

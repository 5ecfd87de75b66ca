-- The base class of the finite element spaces, grids and meshes. Operators use only this interface.

local assembly = require "bgi.operators.fem.assembly"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"

-- In the order of the table in src/ops/grid_coefficients.c.
local RANGE_INDICES = {
  conductivity = 0,
  correlation = 1,
  reaction = 2,
  transfer = 3,
  storage = 4,
  modulus = 5,
  plane_stress = 6,
  plane_strain = 7,
  untruncated_sinogram = 8,
  solid = 9,
  impedance = 10,
  determinant = 11,
}

---An element matrix, and its coefficient in each cell. On a mesh, a term may be restricted to some cells.
---@alias bgi.Term { matrix: bgi.Tensor, cells: bgi.Tensor, cell_indices?: bgi.Tensor }

---The part of a space that a boundary condition selects.
---@class (private) bgi.Location
---@field mask bgi.Tensor its nodes
---@field expand_value fun(self: bgi.Location, value: any): any, string? also describes its accepted shape
---@field make_side_terms fun(self: bgi.Location, weight?: bgi.Tensor): bgi.Term[] weighted integrals over it

---@class (private) bgi.Space
---@field function_name string the prefix of error messages
---@field nodes integer[] the shape of a nodal field
---@field cells integer[] the shape of a cell field
---@field per "node"|"cell" where the operator's input is given
---@field directions string[] the names of the axes
---@field solver? "direct"|"iterative" (direct if its factor fits)
---@field cache table<string, any> of what depends only on the geometry
---@field example_location string for error messages
---@field integrate_cell fun(self: bgi.Space, first_axis?: integer, second_axis?: integer): bgi.Tensor
---@field integrate_cell_reduced fun(self: bgi.Space, first_axis: integer, second_axis: integer): bgi.Tensor
---@field average_over_cells fun(self: bgi.Space, field: bgi.Tensor): bgi.Tensor
---@field compute_cell_load fun(self: bgi.Space, density: bgi.Tensor): bgi.Tensor
---@field get_coordinates fun(self: bgi.Space, axis: integer): bgi.Tensor
---@field locate_point fun(self: bgi.Space, name: string, point: number[]): integer[], number[]
---@field parse_location fun(self: bgi.Space, name: string, at: any): bgi.Location
---@field list_cell_nodes fun(self: bgi.Space): bgi.Tensor the flat indices of one cell's nodes in each row
local Space = {}
Space.__index = Space

Space.list_entries, Space.sum_terms = assembly.list_entries, assembly.sum_terms
Space.apply_terms, Space.factorize_terms = assembly.apply_terms, assembly.factorize_terms

---@return integer[]
function Space:get_input_shape()
  return self.per == "node" and self.nodes or self.cells
end

---A mesh may have as many cells as nodes, and then `per` decides.
---@param shape integer[]
---@return boolean
function Space:is_cell_shape(shape)
  return check.are_shapes_equal(shape, self.cells)
    and (self.per == "cell" or not check.are_shapes_equal(shape, self.nodes))
end

---Integrates the dot products of the shape functions' gradients.
---@return bgi.Tensor
function Space:integrate_laplacian()
  local matrix = self:integrate_cell(1, 1)
  for axis = 2, #self.directions do
    matrix = matrix + self:integrate_cell(axis, axis)
  end
  return matrix
end

---Returns the values, and marks the example as failed if any is outside the physically valid range.
---@param values bgi.Tensor
---@param range string
---@return bgi.Tensor
function Space.require_range(values, range)
  return core_ops.grid_check_range(values, RANGE_INDICES[range])
end

---Converts an option that is a number or a tensor to a float64 tensor.
---@param name string
---@param value any
---@return bgi.Tensor
function Space:parse_quantity(name, value)
  value = check.value(self.function_name, name, value, "number|tensor")
  return type(value) == "number" and ops.tensor(value) or value:cast "float64"
end

---Converts a material property (a scalar, a nodal field or a cell field) to a cell field.
---@param name string
---@param value number|bgi.Tensor
---@param range? string
---@return bgi.Tensor
function Space:to_cell_field(name, value, range)
  local values = self:parse_quantity(name, value)
  local shape = values:shape()
  local is_nodal = check.are_shapes_equal(shape, self.nodes) and not self:is_cell_shape(shape)
  if not (is_nodal or #shape == 0 or check.are_shapes_equal(shape, self.cells)) then
    local nodes, cells = check.format_shape(self.nodes), check.format_shape(self.cells)
    local message = "%s: %s must be a number, or %s by node, or %s by cell, but is %s"
    check.raise_error(message, self.function_name, name, nodes, cells, check.format_shape(shape))
  end
  if range then
    values = Space.require_range(values, range)
  end
  if is_nodal then
    return self:average_over_cells(values)
  end
  return values:broadcast(self.cells)
end

---Raises an error unless `field` is a tensor of the expected shape.
---@param name string
---@param field bgi.Tensor
---@param expected integer[]
function Space:check_input(name, field, expected)
  check.value(self.function_name, "the " .. name, field, "tensor")
  if not check.are_shapes_equal(field:shape(), expected) then
    local actual = check.format_shape(field:shape())
    local message = "%s: the %s must be %s, but is %s"
    check.raise_error(message, self.function_name, name, check.format_shape(expected), actual)
  end
end

---@param name string
---@param mask bgi.Tensor
---@return bgi.Tensor
function Space:parse_mask(name, mask)
  if ops.is_traced(mask) then
    local message = "%s: %s cannot be traced: a mask has no derivative, so create it outside the function"
    check.raise_error(message, self.function_name, name)
  end
  self:check_input("mask in " .. name, mask, self.nodes)
  local ones = ops.equal(mask, 1):cast "float64"
  if (ones + ops.equal(mask, 0)):min():item() == 0 or ones:max():item() == 0 then
    check.raise_error("%s: the mask in %s must hold only 0 and 1, and at least one 1", self.function_name, name)
  end
  return ones
end

return Space

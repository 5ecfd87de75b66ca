-- The assembly of terms into a sparse matrix, on any space. All terms share one sparsity pattern, that of the cell
-- matrices. Unknowns are numbered by component, then by node.

local arrays = require "bgi.tensor.arrays"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"
local sparse = require "bgi.tensor.sparse"

local assembly = {}

---Returns the indices of one cell's unknowns in each row.
---@param space bgi.Space
---@param component_count integer
---@return bgi.Tensor
local function list_cell_unknowns(space, component_count)
  local nodes, parts = space:list_cell_nodes(), {}
  for component = 1, component_count do
    parts[component] = nodes + (component - 1) * arrays.count_elements(space.nodes)
  end
  return ops.concat(parts, 2)
end

---Returns the rows and columns of the entries of all cell matrices.
---@param space bgi.Space
---@param component_count integer
---@return bgi.Tensor rows, bgi.Tensor columns
function assembly.list_entries(space, component_count)
  local unknowns = list_cell_unknowns(space, component_count)
  local size = unknowns:shape()[2]
  local shape = { #unknowns, size, size }
  return unknowns:reshape({ -1, size, 1 }):broadcast(shape):reshape { -1 },
    unknowns:reshape({ -1, 1, size }):broadcast(shape):reshape { -1 }
end

---Returns the values of those entries.
---@param space bgi.Space
---@param terms bgi.Term[]
---@return bgi.Tensor
function assembly.sum_terms(space, terms)
  local sum
  for _, term in ipairs(terms) do
    local size = term.matrix:shape()[2]
    local values = term.matrix:reshape { -1, size * size } * term.cells:reshape { -1, 1 }
    values = term.cell_indices and core_ops.scatter(values, term.cell_indices, space.cells[1]) or values
    sum = sum and sum + values or values
  end
  return sum:reshape { -1 }
end

---Returns the rigid-body motions, or for one component the constant, as the option `modes` of bgi.sparse.
---@param space bgi.Space
---@param component_count integer
---@return bgi.Tensor
function assembly.make_modes(space, component_count)
  local shape = { component_count, component_count, arrays.count_elements(space.nodes) }
  local modes = { ops.eye(component_count):reshape({ component_count, -1, 1 }):broadcast(shape) }
  for first = 1, component_count do
    for second = first + 1, component_count do
      local a, b = space:get_coordinates(first):reshape { -1 }, space:get_coordinates(second):reshape { -1 }
      local rotation = ops.zeros { 1, component_count, shape[3] }
      modes[#modes + 1] = rotation:set(1, first, b - b:mean()):set(1, second, a:mean() - a)
    end
  end
  return ops.concat(modes)
end

---@param space bgi.Space
---@param size integer
---@param values bgi.Tensor of the entries of the cell matrices
---@return bgi.Sparse
local function assemble_matrix(space, size, values)
  local key, component_count = ("matrix %d %s"):format(size, space.solver), size // arrays.count_elements(space.nodes)
  if not space.cache[key] then
    local rows, columns = assembly.list_entries(space, component_count)
    local modes = assembly.make_modes(space, component_count)
    space.cache[key] =
      sparse { size = size, rows = rows, columns = columns, definite = true, solver = space.solver, modes = modes }
  end
  return space.cache[key]:with(values)
end

---@param space bgi.Space
---@param terms bgi.Term[]
---@param field bgi.Tensor
---@return bgi.Tensor
function assembly.apply_terms(space, terms, field)
  local size = terms[1].matrix:shape()[2] // space:list_cell_nodes():shape()[2] * arrays.count_elements(space.nodes)
  local matrix = assemble_matrix(space, size, assembly.sum_terms(space, terms))
  return matrix:apply(field:reshape({ -1, size }):transpose()):transpose():reshape(field:shape())
end

---In each cell matrix, a fixed unknown's row and column are replaced by those of the identity.
---@param space bgi.Space
---@param terms bgi.Term[]
---@param free_dof_mask bgi.Tensor
---@return fun(load: bgi.Tensor): bgi.Tensor
function assembly.factorize_terms(space, terms, free_dof_mask)
  local mask = free_dof_mask:reshape { -1 }
  local unknowns = list_cell_unknowns(space, #mask // arrays.count_elements(space.nodes))
  local size, is_free = unknowns:shape()[2], mask:take(unknowns:reshape { -1 })
  local values = assembly.sum_terms(space, terms):reshape { -1, size, size } * is_free:reshape { -1, 1, size }
  values = ops.where(is_free:reshape { -1, size, 1 }, values, ops.eye(size))
  local solve = assemble_matrix(space, #mask, values):solver()
  return function(load)
    return solve((load:reshape { -1, #mask } * mask):transpose()):transpose():reshape(load:shape())
  end
end

return assembly

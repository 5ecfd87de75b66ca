-- Sparse matrices. The positions of the entries are fixed, and their values may be traced.

local arguments = require "bgi.util.arguments"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"
local core_sparse = require "bgi.core.sparse"
local reshape_operand = require "bgi.tensor.right_hand_sides"

local FUNCTION_NAME = "sparse"

local SETTINGS = {
  max_factor_elements = 1 << 27, -- the limit of src/linalg/supernodal.h
  max_mode_count = 6, -- the limit of src/linalg/block_matrix.h
  min_supernodal_bandwidth = 40, -- a narrower band is faster than a supernodal factor
}

---The sparsity pattern. Matrices that differ only in their values share it, and with it the cached ordering.
---@class (private) bgi.SparsePattern
---@field rows bgi.Tensor
---@field columns bgi.Tensor
---@field size integer[]
---@field is_definite? boolean
---@field solver? "direct"|"iterative"
---@field modes? bgi.Tensor
---@field plan? bgi.SparsePlan|false false if no factor fits

---@class (private) bgi.SparsePlan
---@field analysis? bgi.Tensor of the supernodal factorization
---@field supernodal_size? integer
---@field permutation bgi.Tensor of the band
---@field lower_bandwidth integer
---@field upper_bandwidth integer

---A sparse matrix, whose products and solves are differentiable in its values and in the vectors, to any order.
---@class bgi.Sparse
---@field package pattern bgi.SparsePattern
---@field package values bgi.Tensor
local Sparse = { __name = "bgi.Sparse" }
Sparse.__index = Sparse

---@param name string
---@param value any
---@return bgi.Tensor
local function convert_to_vector(name, value)
  return construction.tensor(check.value(FUNCTION_NAME, name, value, "tensor|table"), "float64"):reshape { -1 }
end

---@param pattern bgi.SparsePattern
---@param values any
---@return bgi.Sparse
local function create_matrix(pattern, values)
  values = type(values) == "number" and construction.full({ #pattern.rows }, values)
    or convert_to_vector("the values", values)
  if #values ~= #pattern.rows then
    check.raise_error("sparse: there are %d positions but %d values", #pattern.rows, #values)
  end
  return setmetatable({ pattern = pattern, values = values }, Sparse)
end

---@param self any
---@return bgi.SparsePattern
local function get_pattern(self)
  if getmetatable(self) ~= Sparse then
    check.raise_error "sparse: call its methods with a colon, as A:solve(b)"
  end
  return self.pattern
end

---A matrix with the same sparsity pattern and other values.
---@param values bgi.Tensor|number[]|number
---@return bgi.Sparse
function Sparse:with(values)
  return create_matrix(get_pattern(self), values)
end

---The transposed matrix.
---@return bgi.Sparse
function Sparse:transpose()
  local pattern = get_pattern(self)
  local size = { pattern.size[2], pattern.size[1] }
  local transposed = { rows = pattern.columns, columns = pattern.rows, size = size, is_definite = pattern.is_definite }
  transposed.solver, transposed.modes = pattern.solver, pattern.modes
  return create_matrix(transposed, self.values)
end

---The product with a vector, with a flattened field, or with each column of a matrix.
---@param x bgi.Tensor
---@return bgi.Tensor
function Sparse:apply(x)
  local pattern = get_pattern(self)
  local operand, shape = reshape_operand("apply", x, pattern.size[1], pattern.size[2])
  return core_ops.sparse_apply(pattern.rows, pattern.columns, self.values, operand, pattern.size[1]):reshape(shape)
end

---The matrix as a tensor.
---@return bgi.Tensor
function Sparse:dense()
  local pattern = get_pattern(self)
  local flat_indices = (pattern.rows - 1) * pattern.size[2] + pattern.columns
  return core_ops.scatter(self.values, flat_indices, pattern.size[1] * pattern.size[2]):reshape(pattern.size)
end

---Returns the narrower band of two orderings: the user's, which is often best on a grid, and a bandwidth-reducing one.
---@param pattern bgi.SparsePattern
---@return bgi.SparsePlan
local function find_narrowest_band(pattern)
  local size, best = pattern.size[1], nil
  local reordered = core_ops.sparse_permutation(pattern.rows, pattern.columns, size)
  for _, permutation in ipairs { construction.linspace(1, size, size), reordered } do
    local offsets = permutation:take(pattern.rows) - permutation:take(pattern.columns)
    local lower_bandwidth = math.max(offsets:max():item(), 0)
    local upper_bandwidth = math.max(-offsets:min():item(), 0)
    if not best or 2 * lower_bandwidth + upper_bandwidth < 2 * best.lower_bandwidth + best.upper_bandwidth then
      best = { permutation = permutation, lower_bandwidth = lower_bandwidth, upper_bandwidth = upper_bandwidth }
    end
  end
  return best
end

---Chooses the factorizations. Only the values show whether a matrix is definite, or stable under static pivoting, so
---a plan reserves memory for the supernodal LU and for the band too, if they fit and it is not declared definite.
---@param pattern bgi.SparsePattern
---@return bgi.SparsePlan|false
local function make_plan(pattern)
  local size = pattern.size[1]
  local band = not pattern.is_definite and find_narrowest_band(pattern) or nil
  local band_size = band and (2 * band.lower_bandwidth + band.upper_bandwidth + 3) * size or math.huge
  local plan = band_size <= SETTINGS.max_factor_elements and band or nil
  if plan and plan.lower_bandwidth + plan.upper_bandwidth < 2 * SETTINGS.min_supernodal_bandwidth then
    return plan
  end
  local analysis, cholesky_size, lu_size = core_sparse.analyze(pattern.rows, pattern.columns, size)
  if not (plan or analysis) then
    return false
  end
  plan = plan or { permutation = construction.ones { size }, lower_bandwidth = 0, upper_bandwidth = 0 }
  local has_lu = analysis and not pattern.is_definite and lu_size <= SETTINGS.max_factor_elements
  plan.analysis, plan.supernodal_size = analysis, has_lu and lu_size or cholesky_size
  return plan
end

---@param pattern bgi.SparsePattern
---@param values bgi.Tensor
---@return fun(b: bgi.Tensor): bgi.Tensor
local function make_direct_solver(pattern, values)
  local rows, columns, plan = pattern.rows, pattern.columns, pattern.plan --[[@as bgi.SparsePlan]]
  local analysis, supernodal_size = plan.analysis or plan.permutation, plan.supernodal_size or 0
  local factor = core_ops.sparse_factor(rows, columns, values, plan.permutation, analysis, plan.lower_bandwidth,
    plan.upper_bandwidth, supernodal_size)
  return function(b)
    return core_ops.sparse_solve(rows, columns, values, plan.permutation, analysis, b, factor, plan.lower_bandwidth,
      plan.upper_bandwidth, supernodal_size, 0)
  end
end

---@param pattern bgi.SparsePattern
---@param values bgi.Tensor
---@return fun(b: bgi.Tensor): bgi.Tensor
local function make_iterative_solver(pattern, values)
  local modes = pattern.modes or construction.ones { 1, 1, pattern.size[1] }
  local hierarchy = core_ops.sparse_multigrid(pattern.rows, pattern.columns, values, modes)
  return function(b)
    return core_ops.sparse_iterative_solve(pattern.rows, pattern.columns, values, b, hierarchy)
  end
end

---Factors the matrix once, or builds its preconditioner, and returns a function that solves with that.
---@return fun(b: bgi.Tensor): bgi.Tensor
function Sparse:solver()
  local pattern = get_pattern(self)
  local size = pattern.size[1]
  if size ~= pattern.size[2] then
    check.raise_error("solve: the matrix must be square, but is %s", check.format_shape(pattern.size))
  elseif pattern.plan == nil then
    pattern.plan = pattern.solver ~= "iterative" and make_plan(pattern)
  end
  if not pattern.plan and pattern.solver == "direct" then
    check.raise_error("solve: the factor of %d unknowns exceeds the limit of 1 GiB for solver = 'direct'", size)
  end
  local solve = (pattern.plan and make_direct_solver or make_iterative_solver)(pattern, self.values)
  return arguments.limit_count("solve", function(b)
    local right_hand_side, shape = reshape_operand("solve", b, size, size)
    return solve(right_hand_side):reshape(shape)
  end)
end

---The x with A x = b, for a vector, a flattened field, or each column of a matrix. Gradients reuse the factor.
---@param b bgi.Tensor
---@return bgi.Tensor
function Sparse:solve(b)
  return Sparse.solver(self)(b)
end

---@package
---@return string
function Sparse:__tostring()
  return ("sparse matrix of %s with %d entries"):format(check.format_shape(self.pattern.size), #self.values)
end

---@param name string
---@param raw_indices any
---@param max_index integer
---@return bgi.Tensor
local function check_indices(name, raw_indices, max_index)
  local indices = convert_to_vector(name, raw_indices)
  if construction.is_traced(indices) then
    check.raise_error("sparse: %s cannot be traced: only the values have a derivative", name)
  end
  local is_integral = core_ops.equal(indices, core_ops.floor(indices)):min():item() == 1
  if not is_integral or indices:min() < 1 or indices:max() > max_index then
    check.raise_error("sparse: %s must be integers from 1 to %d, but range from %g to %g", name, max_index,
      indices:min():item(), indices:max():item())
  end
  return indices
end

---@param modes bgi.Tensor
---@param size integer
---@return bgi.Tensor
local function check_modes(modes, size)
  local shape = modes:shape()
  if #shape ~= 3 or shape[2] * shape[3] ~= size or shape[2] > shape[1] or shape[1] > SETTINGS.max_mode_count then
    local message = "sparse: modes is %s, expected modes x components x nodes for %d unknowns, "
      .. "with components <= modes <= %d"
    check.raise_error(message, check.format_shape(shape), size, SETTINGS.max_mode_count)
  end
  return modes
end

---@class bgi.SparseOptions
---@field size integer|integer[] the rows and columns, or one number for a square matrix
---@field rows integer[]|bgi.Tensor of each entry, counted from 1
---@field columns integer[]|bgi.Tensor
---@field values? number[]|bgi.Tensor|number entries at one position add up (1)
---@field definite? boolean the matrix is symmetric and definite, so solves reserve no memory for LU (false)
---@field solver? "direct"|"iterative" the second needs a symmetric definite matrix (direct if its factor fits in 1 GiB)
---@field modes? bgi.Tensor multigrid's near null space: modes x components x nodes, translations first (ones)

---A sparse matrix from a list of entries.
---@param options bgi.SparseOptions
---@return bgi.Sparse
local function sparse(options)
  options = check.options(FUNCTION_NAME, options, {
    size = { "count|shape", required = true },
    rows = { "table|tensor", required = true },
    columns = { "table|tensor", required = true },
    values = { "table|tensor|number", 1 },
    definite = { "boolean", false },
    solver = { "string", one_of = { "direct", "iterative" } },
    modes = { "tensor" },
  })
  local size = type(options.size) == "table" and options.size or { options.size, options.size }
  if #size ~= 2 or math.max(size[1], size[2]) > 1 << 31 then
    check.raise_error("sparse: size must be { rows, columns }, up to 2^31 each, but is %s", check.format_shape(size))
  end
  local rows, columns = check_indices("rows", options.rows, size[1]), check_indices("columns", options.columns, size[2])
  if #rows ~= #columns then
    check.raise_error("%s: rows has %d elements but columns has %d", FUNCTION_NAME, #rows, #columns)
  end
  local pattern = { rows = rows, columns = columns, size = size, is_definite = options.definite }
  pattern.solver, pattern.modes = options.solver, options.modes and check_modes(options.modes, size[1])
  return create_matrix(pattern, options.values)
end

return sparse

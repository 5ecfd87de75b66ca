-- Dense solves and factorizations, and the sparse matrix of a stencil. All are float64.

local padding = require "bgi.tensor.padding"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"
local reshape_operand = require "bgi.tensor.right_hand_sides"
local sparse = require "bgi.tensor.sparse"

local matrices = {}

local MAX_DENSE_ROWS, MAX_PIXELS = 4096, 1 << 24

---The x with A x = b, for a vector or for each column of a matrix.
---@param matrix bgi.Tensor
---@param b bgi.Tensor
---@return bgi.Tensor
function matrices.solve(matrix, b)
  local shape = check.value("solve", "the matrix", matrix, "tensor"):shape()
  if #shape ~= 2 or shape[1] ~= shape[2] or shape[1] > MAX_DENSE_ROWS then
    check.raise_error("solve: the matrix must be square, with up to %d rows, but is %s", MAX_DENSE_ROWS,
      check.format_shape(shape))
  end
  local right_hand_side, result_shape = reshape_operand("solve", b, shape[1], shape[1])
  return core_ops.dense_solve(matrix, right_hand_side, core_ops.dense_factor(matrix), 0):reshape(result_shape)
end

---The lower triangular L with L L' = A, for a positive definite matrix. It reads the symmetric part, (A + A') / 2.
---@param matrix bgi.Tensor
---@return bgi.Tensor
function matrices.cholesky(matrix)
  return (core_ops.cholesky(matrix))
end

---The thin singular value decomposition, A = U diag(s) V', with s in descending order.
---U and V have no derivative where singular values are equal.
---@param matrix bgi.Tensor
---@return bgi.Tensor u with orthonormal columns
---@return bgi.Tensor s
---@return bgi.Tensor v with orthonormal columns; NumPy returns its transpose
function matrices.svd(matrix)
  local shape = check.value("svd", "the matrix", matrix, "tensor"):shape()
  if #shape ~= 2 then
    check.raise_error("svd: the matrix is %s, expected two axes", check.format_shape(shape))
  elseif shape[1] < shape[2] then
    local v, s, u = matrices.svd(matrix:transpose())
    return u, s, v
  end
  local factors = core_ops.svd(matrix)
  return factors:slice { 1, shape[1] }, factors[shape[1] + 1], factors:slice { shape[1] + 2, -1 }
end

---The sparse matrix of the linear map that `stencil` applies, for solving its equations.
---@param size integer[] the field's rows and columns
---@param weights bgi.Tensor|number[][] odd x odd, followed by the field's axes where they differ by pixel
---@param options? { border?: bgi.Border } "zero" by default
---@return bgi.Sparse
function matrices.stencil_matrix(size, weights, options)
  size = check.value("stencil_matrix", "the size", size, "shape")
  local border_mode = check.options("stencil_matrix", options, { border = padding.make_border_option "zero" }).border
  if #size < 2 or #size > 3 or size[1] * 1.0 * size[2] * (size[3] or 1) > MAX_PIXELS then
    local message = "stencil_matrix: the size must be { rows, columns } or { slices, rows, columns }, "
    check.raise_error(message .. "up to 2^24 cells, but is %s", check.format_shape(size))
  end
  local kernel = padding.convert_weights("stencil_matrix", weights, "float64")
  local radii, count = padding.get_radii("stencil_matrix", kernel, size, #size), size[1] * size[2] * (size[3] or 1)
  local pixel_indices = construction.linspace(1, count, count):reshape(size)
  local padded, columns, values = padding.pad_field(pixel_indices, radii, border_mode), {}, {}
  for _, tap in ipairs(padding.list_taps(kernel, radii)) do
    local neighbors = padding.slice_neighbors(padded, tap, size)
    -- A neighbor in the zero padding has index 0, and becomes an explicit zero on the diagonal.
    columns[#columns + 1] = core_ops.where(neighbors, neighbors, pixel_indices)
    values[#columns] = core_ops.where(neighbors, tap.weight, 0)
  end
  local rows = pixel_indices:broadcast { #columns, table.unpack(size) }
  return sparse {
    size = count,
    rows = rows,
    columns = construction.stack(columns),
    values = construction.stack(values),
  }
end

return matrices

-- Matrix products.

local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core = require "bgi.core.arrays"
local core_ops = require "bgi.core.ops"

local products = {}

---Multiplies stacks of matrices, at least one of which has over two axes.
---@param a bgi.Tensor
---@param b bgi.Tensor
---@return bgi.Tensor
local function multiply_stacks(a, b)
  local a_shape, b_shape = a:shape(), b:shape()
  local inner, columns = a_shape[#a_shape], #b_shape > 1 and b_shape[#b_shape] or nil
  local is_valid, shape = inner ~= nil and inner == b_shape[math.max(#b_shape - 1, 1)], {}
  for offset = math.max(#a_shape, #b_shape) - 1, 2, -1 do
    local a_size, b_size = a_shape[#a_shape - offset] or 1, b_shape[#b_shape - offset] or 1
    is_valid = is_valid and (a_size == b_size or a_size == 1 or b_size == 1)
    shape[#shape + 1] = math.max(a_size, b_size)
  end
  if not is_valid then
    check.raise_error("matmul: cannot multiply %s by %s", check.format_shape(a_shape), check.format_shape(b_shape))
  end
  local function append_axes(...)
    return table.move({ ... }, 1, 2, #shape + 1, { table.unpack(shape) })
  end
  local rows = a_shape[#a_shape - 1]
  if #b_shape <= 2 then
    return core.matmul(a:reshape { -1, inner }, b):reshape(append_axes(rows, columns))
  end
  local left, right = a:broadcast(append_axes(rows or 1, inner)), b:broadcast(append_axes(inner, columns))
  return core_ops.stacked_matmul(left, right, 0, 0):reshape(rows and append_axes(rows, columns) or append_axes(columns))
end

---The product of two matrices or vectors, as NumPy's `@`. Axes before the last two index matrices, and broadcast.
---@param a bgi.Tensor
---@param b bgi.Tensor
---@return bgi.Tensor
function products.matmul(a, b)
  if construction.is_tensor(a) and construction.is_tensor(b) and math.max(a:rank(), b:rank()) > 2 then
    return multiply_stacks(a, b)
  end
  return core.matmul(a, b)
end

return products

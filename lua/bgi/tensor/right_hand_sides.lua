-- The operand of a matrix product or solve: a vector, a flattened field, or the columns of a matrix.

local check = require "bgi.util.check"

---Returns the operand as a matrix of column vectors, and the shape of a result with `height` rows.
---@param function_name string
---@param x any
---@param height integer
---@param width integer
---@return bgi.Tensor, integer[]
local function reshape_operand(function_name, x, height, width)
  local shape = check.value(function_name, "the vector", x, "tensor"):shape()
  if #shape == 2 and shape[1] == width then
    return x, { height, shape[2] }
  elseif x:count() ~= width then
    local message = "%s: the matrix is %dx%d, so expected %d elements or %d rows, but got %s"
    check.raise_error(message, function_name, height, width, width, width, check.format_shape(shape))
  end
  return x:reshape { width, 1 }, height == width and shape or { height }
end

return reshape_operand

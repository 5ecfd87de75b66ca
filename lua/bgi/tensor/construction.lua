-- Construction, concatenation and padding of tensors.

local core_arrays = require "bgi.core.arrays"
local check = require "bgi.util.check"
local core = require "bgi.core.tensor"
local core_ops = require "bgi.core.ops"
local statistics = require "bgi.core.statistics"

local construction = {}

---Whether a value is a tensor.
---@param value any
---@return boolean
function construction.is_tensor(value)
  return getmetatable(value) == "bgi.Tensor"
end

---Whether a value is a symbolic tensor, inside `bgi.compile` or `bgi.grad`.
---@param value any
---@return boolean
function construction.is_traced(value)
  return core.is_traced(value)
end

---A tensor from a number, nested lists of numbers, or another tensor.
---@param values number|table|bgi.Tensor
---@param dtype? bgi.DType float64 by default, or that of the tensor given
---@return bgi.Tensor
function construction.tensor(values, dtype)
  if construction.is_tensor(values) then
    ---@cast values bgi.Tensor
    return values:cast(dtype or values:dtype())
  end
  return core.from_table(values, dtype)
end

---A tensor with one value everywhere.
---@param shape integer[]
---@param value number
---@param dtype? bgi.DType
---@return bgi.Tensor
function construction.full(shape, value, dtype)
  shape = check.value("tensor", "the shape", shape, "shape")
  return core.from_table(value, dtype):broadcast(shape)
end

---A tensor of zeros.
---@param shape integer[]
---@param dtype? bgi.DType
---@return bgi.Tensor
function construction.zeros(shape, dtype)
  return construction.full(shape, 0, dtype)
end

---A tensor of ones.
---@param shape integer[]
---@param dtype? bgi.DType
---@return bgi.Tensor
function construction.ones(shape, dtype)
  return construction.full(shape, 1, dtype)
end

---Evenly spaced numbers, both ends included.
---@param first number
---@param last number
---@param count integer
---@return bgi.Tensor
function construction.linspace(first, last, count)
  check.value("linspace", "first", first, "number")
  check.value("linspace", "last", last, "number")
  return core_arrays.linspace(first, last, check.value("linspace", "count", count, "count"))
end

---The identity matrix.
---@param size integer
---@return bgi.Tensor
function construction.eye(size)
  local result = construction.zeros { check.value("eye", "the size", size, "count"), size }
  for i = 1, size do
    result:set(i, i, 1)
  end
  return result
end

---Concatenates by binary recursion, so that each element is copied O(log n) times.
---@param parts bgi.Tensor[]
---@param first integer
---@param last integer
---@param axis integer 0-based
---@return bgi.Tensor
local function concatenate_range(parts, first, last, axis)
  if first == last then
    return parts[first]
  end
  local middle = (first + last) // 2
  local left = concatenate_range(parts, first, middle, axis)
  return core_ops.concat(left, concatenate_range(parts, middle + 1, last, axis), axis)
end

---Tensors concatenated along an existing axis.
---@param parts bgi.Tensor[]
---@param axis? integer the first by default; negative counts from the end
---@return bgi.Tensor
function construction.concat(parts, axis)
  local first = check.value("concat", "the first part", check.value("concat", "the parts", parts, "list")[1], "tensor")
  axis = check.value("concat", "the axis", axis or 1, "integer")
  if axis == 0 or math.abs(axis) > first:rank() then
    check.raise_error("concat: %s has no axis %d (axes start at 1)", check.format_shape(first:shape()), axis)
  end
  if #parts == 1 then
    return first:clone()
  end
  return concatenate_range(parts, 1, #parts, axis < 0 and first:rank() + axis or axis - 1)
end

---Tensors or numbers of one shape, concatenated along a new first axis.
---@param parts (bgi.Tensor|number)[]
---@return bgi.Tensor
function construction.stack(parts)
  local stacked, rows, shape = core_arrays.stack(check.value("stack", "the parts", parts, "list")), {}, nil
  if stacked then
    return stacked
  end
  for i = 1, math.max(#parts, 1) do
    local part = type(parts[i]) == "number" and core.from_table(parts[i])
      or check.value("stack", "a part", parts[i], "tensor")
    shape = shape or part:shape()
    if not check.are_shapes_equal(shape, part:shape()) then
      check.raise_error("stack: part %d is %s but the first is %s", i, check.format_shape(part:shape()),
        check.format_shape(shape))
    end
    rows[i] = core_ops.reshape(part, 1, table.unpack(shape))
  end
  return concatenate_range(rows, 1, #rows, 0)
end

---A tensor padded with zeros.
---@param x bgi.Tensor
---@param widths integer[][] `{ before, after }` for each axis in turn
---@return bgi.Tensor
function construction.pad(x, widths)
  check.value("pad", "the widths", widths, "list")
  local shape, padded, view, stride = check.value("pad", "x", x, "tensor"):shape(), {}, { 0 }, 1
  if #widths > #shape then
    check.raise_error("pad: widths has %d pairs, expected at most %d for %s", #widths, #shape,
      check.format_shape(shape))
  end
  for axis = #shape, 1, -1 do
    local pair = check.value("pad", "an axis's widths", widths[axis] or { 0, 0 }, "list")
    if #pair > 2 then
      check.raise_error("pad: widths[%d] has %d elements, expected { before, after }", axis, #pair)
    end
    local before = check.value("pad", "a width", pair[1], "nonnegative")
    local after = check.value("pad", "a width", pair[2], "nonnegative")
    padded[axis] = before + shape[axis] + after
    view[1], view[2 * axis], view[2 * axis + 1] = view[1] + before * stride, shape[axis], stride
    stride = stride * padded[axis]
  end
  view[#view + 1] = stride
  return core_ops.scatter_view(x, table.unpack(view)):reshape(padded)
end

---The median of a list of numbers, or of all the elements of a tensor.
---@param values number[]|bgi.Tensor
---@return number
function construction.median(values)
  local elements = construction.is_tensor(values) and values or construction.tensor(values)
  ---@cast elements bgi.Tensor
  return core_ops.isnan(elements:max()):item() == 1 and 0 / 0 or statistics.median(elements)
end

---log(sum(exp(x))) over an axis or all of them, without overflow.
---@param x bgi.Tensor
---@param axis? integer
---@return bgi.Tensor
function construction.logsumexp(x, axis)
  check.value("logsumexp", "x", x, "tensor")
  local maximum = core_ops.stop_gradient(x:max(axis and { axis, keep = true }))
  maximum = core_ops.where(core_ops.less(core_ops.abs(maximum), math.huge), maximum, 0)
  local sum = core_ops.exp(x - maximum):sum(axis)
  return core_ops.log(sum) + maximum:reshape(sum:shape())
end

return construction

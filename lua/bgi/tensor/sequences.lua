-- Ranges, and functions along an axis.

local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"

local sequences = {}

local MAX_ELEMENT_COUNT = 1 << 31
local ROUNDING_TOLERANCE = 2 ^ -50 -- relative to the ends of a range

---The numbers from `first` to `last` in steps of `step`. As in a Lua loop, and unlike NumPy, `last` is included.
---@param first number
---@param last number
---@param step? number 1 by default
---@return bgi.Tensor
function sequences.arange(first, last, step)
  first = check.value("arange", "first", first, "number") * 1.0
  last = check.value("arange", "last", last, "number") * 1.0
  step = check.value("arange", "step", step or 1, "number")
  local tolerance = math.min(ROUNDING_TOLERANCE * (math.abs(first) + math.abs(last)) / math.abs(step), 0.5)
  local count = ((last - first) / step + tolerance) // 1 + 1
  if not (count >= 1 and count <= MAX_ELEMENT_COUNT) then
    check.raise_error("arange: the range from %g to %g in steps of %g must have 1 to 2^31 elements", first, last, step)
  end
  local values = first + step * construction.linspace(0, count - 1, math.floor(count))
  return (step > 0 and core_ops.minimum or core_ops.maximum)(values, last)
end

---A tensor reversed along some axes.
---@param x bgi.Tensor
---@param axis? integer|integer[] all by default
---@return bgi.Tensor
function sequences.flip(x, axis)
  local shape, selectors = check.value("flip", "x", x, "tensor"):shape(), {}
  for index = 1, #shape do
    selectors[index] = {}
  end
  for _, index in ipairs(axes.check_axes("flip", shape, axis)) do
    selectors[index] = { shape[index], 1, -1 }
  end
  return x:slice(table.unpack(selectors))
end

---A tensor shifted periodically toward higher indices.
---@param x bgi.Tensor
---@param shift integer|integer[] one for each of the axes
---@param axis? integer|integer[] all by default
---@return bgi.Tensor
function sequences.roll(x, shift, axis)
  local shape = check.value("roll", "x", x, "tensor"):shape()
  local indices = axes.check_axes("roll", shape, axis)
  local shifts = type(check.value("roll", "the shift", shift, "integer|list")) == "table" and shift or { shift }
  if #shifts ~= #indices then
    check.raise_error("roll: got %d shifts, expected %d, one for each axis", #shifts, #indices)
  end
  local result = x
  for i, index in ipairs(indices) do
    local split = -check.value("roll", "a shift", shifts[i], "integer") % shape[index]
    if split > 0 then
      local head, tail = axes.slice_axis(result, index, { 1, split }), axes.slice_axis(result, index, { split + 1, -1 })
      result = construction.concat({ tail, head }, index)
    end
  end
  return rawequal(result, x) and x:clone() or result
end

---The cumulative sums along an axis.
---@param x bgi.Tensor
---@param axis? integer required unless x is a vector
---@return bgi.Tensor
function sequences.cumsum(x, axis)
  local shape = check.value("cumsum", "x", x, "tensor"):shape()
  return (core_ops.cumsum(x, axes.check_axis("cumsum", shape, axis or #shape == 1 and 1 or nil) - 1, 0))
end

---The index of the first largest element along an axis, as float64. NaN counts as largest.
---@param x bgi.Tensor
---@param axis? integer by default, the index is into all elements in row-major order
---@return bgi.Tensor
function sequences.argmax(x, axis)
  check.value("argmax", "x", x, "tensor")
  x = core_ops.stop_gradient(axis and x or x:reshape { -1 })
  local shape, index_shape = x:shape(), {}
  axis = axes.check_axis("argmax", shape, axis or 1)
  for index, length in ipairs(shape) do
    index_shape[index] = index == axis and length or 1
  end
  local is_largest = core_ops.equal(x, x:max { axis, keep = true }) + core_ops.isnan(x)
  return core_ops.where(is_largest, sequences.arange(1, shape[axis]):reshape(index_shape), math.huge):min(axis)
end

---exp(x) divided by its sum along an axis, without overflow.
---@param x bgi.Tensor
---@param axis? integer the last by default
---@return bgi.Tensor
function sequences.softmax(x, axis)
  axis = axes.check_axis("softmax", check.value("softmax", "x", x, "tensor"):shape(), axis or -1)
  local exponentials = core_ops.exp(x - core_ops.stop_gradient(x:max { axis, keep = true }))
  return exponentials / exponentials:sum { axis, keep = true }
end

return sequences

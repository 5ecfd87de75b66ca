-- The methods and operators of tensors. The module is their metatable.

local arguments = require "bgi.util.arguments"
local check = require "bgi.util.check"
local check_axis = require("bgi.tensor.axes").check_axis
local core = require "bgi.core.tensor"
local core_ops = require "bgi.core.ops"
local indexing = require "bgi.core.select"

---@alias bgi.DType "float64"|"float32"
---@alias bgi.Selector integer|integer[] an index, `{ first, last, step }`, or `{}` for the whole axis

---A dense array of numbers. Indices start at 1, and arithmetic broadcasts as NumPy does.
---@class bgi.Tensor
---@field [integer] bgi.Tensor
---@operator add(bgi.Tensor|number): bgi.Tensor
---@operator sub(bgi.Tensor|number): bgi.Tensor
---@operator mul(bgi.Tensor|number): bgi.Tensor
---@operator div(bgi.Tensor|number): bgi.Tensor
---@operator pow(bgi.Tensor|number): bgi.Tensor
---@operator idiv(bgi.Tensor|number): bgi.Tensor
---@operator mod(bgi.Tensor|number): bgi.Tensor
---@operator concat(any): string
---@operator unm: bgi.Tensor
---@operator len: integer
local Tensor = {}

---The size of each axis.
---@return integer[]
function Tensor:shape()
  return core.shape(self)
end

---The number of axes.
---@return integer
function Tensor:rank()
  return core.rank(self)
end

---The number of elements.
---@return integer
function Tensor:count()
  return core.count(self)
end

---The type of the elements.
---@return bgi.DType
function Tensor:dtype()
  return core.dtype(self)
end

---The only element, as a number.
---@return number
function Tensor:item()
  return core.item(self)
end

---The elements as nested lists.
---@return any
function Tensor:totable()
  return core.totable(self)
end

---One element, as a number.
---@param ... integer an index for each axis
---@return number
function Tensor:get(...)
  return indexing.get(self, ...)
end

---A copy of a slice. Negative indices count from the end, and an integer index drops its axis.
---@param ... bgi.Selector
---@return bgi.Tensor
function Tensor:slice(...)
  return indexing.slice(self, ...)
end

---Writes a number or a tensor into a slice, in place: `t:set({ 2, 4 }, 1, 0)`.
---@param ... bgi.Selector|number|bgi.Tensor the selectors, and then the value
---@return bgi.Tensor self
function Tensor:set(...)
  return indexing.set(self, ...)
end

---A copy.
---@return bgi.Tensor
function Tensor:clone()
  return core_ops.copy(self)
end

---A copy with another dtype.
---@param dtype bgi.DType
---@return bgi.Tensor
function Tensor:cast(dtype)
  return core_ops.cast(self, check.choice("cast", "the dtype", dtype, { "float64", "float32" }) == "float32" and 1 or 0)
end

---The same elements in another shape. One size may be -1, and is then inferred.
---@param shape integer[]
---@return bgi.Tensor
function Tensor:reshape(shape)
  local sizes, known_count, inferred_axis = {}, 1.0, nil
  for axis, size in ipairs(check.value("reshape", "the shape", shape, "list")) do
    sizes[axis] = check.value("reshape", "a size", size, "integer")
    if size == -1 then
      inferred_axis = axis
    else
      known_count = known_count * size
    end
  end
  if inferred_axis then
    sizes[inferred_axis] = known_count > 0 and math.tointeger(core.count(self) / known_count)
      or check.raise_error("reshape: cannot reshape %s to %s", check.format_shape(self:shape()),
        check.format_shape(shape))
  end
  return core_ops.reshape(self, table.unpack(sizes))
end

---The tensor broadcast to a shape.
---@param shape integer[]
---@return bgi.Tensor
function Tensor:broadcast(shape)
  return indexing.broadcast(self, shape)
end

---The axes in another order; by default, reversed.
---@param order? integer[]
---@return bgi.Tensor
function Tensor:transpose(order)
  local shape, strides, view = self:shape(), {}, { 0 }
  for axis = #shape, 1, -1 do
    strides[axis] = axis == #shape and 1 or strides[axis + 1] * shape[axis + 1]
  end
  for index = 1, math.max(#shape, order and #check.value("transpose", "the order", order, "list") or 0) do
    local axis = check_axis("transpose", shape, order == nil and -index or order and order[index])
    view[2 * index] = shape[axis]
    view[2 * index + 1] = strides[axis] or check.raise_error("transpose: axis %d is repeated in order", axis)
    strides[axis] = nil
  end
  return core_ops.view(self, table.unpack(view))
end

---The rows at the given indices.
---@param rows integer[]|bgi.Tensor
---@return bgi.Tensor
function Tensor:take(rows)
  check.value("take", "the rows", rows, "list|tensor")
  local dtype = self:dtype()
  return core_ops.take(self, type(rows) == "table" and core.from_table(rows, dtype) or rows:cast(dtype))
end

---@alias bgi.Axes integer|integer[]|{ keep: boolean } all by default; `{ 1, keep = true }` keeps them with size 1

---Returns the axes as a list, whose only named key may be `keep`.
---@param function_name string
---@param tensor bgi.Tensor
---@param axes bgi.Axes
---@return integer[]|{ keep: boolean }
local function parse_axes(function_name, tensor, axes)
  if type(axes) ~= "table" then
    return { axes }
  end
  for key, value in pairs(axes) do
    if key == "keep" then
      check.value(function_name, "keep", value, "boolean")
    elseif math.type(key) ~= "integer" or key < 1 or key > #axes then
      local message = "%s: unknown option '%s'%s; pass the axes as in x:%s(1) or x:%s { 1, 2, keep = true }"
      check.raise_error(message, function_name, tostring(key), check.suggest_name(key, { "keep" }), function_name,
        function_name)
    end
  end
  if #axes > 0 or axes.keep == nil then
    return axes
  end
  local all_axes = { keep = axes.keep }
  for axis = 1, core.rank(tensor) do
    all_axes[axis] = axis
  end
  return all_axes
end

---@param function_name "sum"|"max"|"min"
---@param tensor bgi.Tensor
---@param axes? bgi.Axes
---@return bgi.Tensor
local function reduce(function_name, tensor, axes)
  if axes == nil then
    return core_ops.reshape(core_ops[function_name](tensor, -1))
  end
  local axis_list, tensor_shape, mask, shape = parse_axes(function_name, tensor, axes), tensor:shape(), 0, {}
  for _, axis in ipairs(axis_list) do
    mask = mask | 1 << check_axis(function_name, tensor_shape, axis) - 1
  end
  for axis, size in ipairs(tensor_shape) do
    shape[#shape + 1] = mask >> axis - 1 & 1 == 0 and size or nil
  end
  local result = core_ops[function_name](tensor, mask)
  return axis_list.keep and result or core_ops.reshape(result, table.unpack(shape))
end

---The sum over some axes.
---@param axes? bgi.Axes
---@return bgi.Tensor
function Tensor:sum(axes)
  return reduce("sum", self, axes)
end

---The mean over some axes.
---@param axes? bgi.Axes
---@return bgi.Tensor
function Tensor:mean(axes)
  local sum, term_count = reduce("sum", self, axes and parse_axes("mean", self, axes)), self:count()
  term_count = term_count // sum:count()
  -- Multiplying is faster, and exact for a power of two.
  return term_count & term_count - 1 == 0 and sum * (1 / term_count) or sum / term_count
end

---The standard deviation over some axes, dividing by the number of terms.
---@param axes? bgi.Axes
---@return bgi.Tensor
function Tensor:sd(axes)
  local axis_list = axes and parse_axes("sd", self, axes)
  local deviation = self - self:mean(axis_list and { keep = axis_list[1] and true, table.unpack(axis_list) })
  return core_ops.sqrt((deviation * deviation):mean(axes))
end

---The largest element along some axes.
---@param axes? bgi.Axes
---@return bgi.Tensor
function Tensor:max(axes)
  return reduce("max", self, axes)
end

---The smallest element along some axes.
---@param axes? bgi.Axes
---@return bgi.Tensor
function Tensor:min(axes)
  return reduce("min", self, axes)
end

---The Euclidean norm over some axes.
---@param axes? bgi.Axes
---@return bgi.Tensor
function Tensor:norm(axes)
  return core_ops.sqrt(reduce("sum", self * self, axes and parse_axes("norm", self, axes)))
end

for name, method in pairs(Tensor) do
  -- Where a method only forwards to the C function of its name, the wrapper calls that directly.
  local implementation = core[name] or indexing[name]
  rawset(Tensor, name, arguments.limit_count(name, method, implementation))
end

---@param a any
---@param b any
---@return number, number
local function convert_to_numbers(a, b)
  return type(a) == "number" and a or core.item(a), type(b) == "number" and b or core.item(b)
end

return {
  __add = core_ops.add,
  __sub = core_ops.sub,
  __mul = core_ops.mul,
  __div = core_ops.div,
  __pow = function(a, b)
    return b == 2 and core_ops.mul(a, a) or core_ops.pow(a, b)
  end,
  __idiv = function(a, b)
    return core_ops.floor(a / b)
  end,
  __mod = function(a, b)
    return a - core_ops.floor(a / b) * b
  end,
  __concat = function(a, b)
    return tostring(a) .. tostring(b)
  end,
  __unm = function(tensor)
    return core_ops.neg(tensor)
  end,
  __lt = function(...)
    local a, b = convert_to_numbers(...)
    return a < b
  end,
  __le = function(...)
    local a, b = convert_to_numbers(...)
    return a <= b
  end,
  __len = function(tensor)
    return core.shape(tensor)[1] or check.raise_error "a scalar has no length"
  end,
  __index = function(tensor, key)
    return Tensor[key] or type(key) == "number" and indexing.slice(tensor, key)
      or check.raise_error("a tensor has no method '%s'%s", tostring(key),
        check.suggest_name(key, check.get_sorted_keys(Tensor)))
  end,
  __newindex = function()
    -- t[i] is a copy, so t[i][j] = x would silently change nothing.
    check.raise_error "write to a tensor with t:set(i, j, value)"
  end,
  __tostring = function(tensor)
    return require "bgi.tensor.format" (tensor)
  end,
}

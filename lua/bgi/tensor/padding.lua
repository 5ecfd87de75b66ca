-- Boundary padding and stencil taps, for stencils and interpolation.

local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"
local slice_axis = require("bgi.tensor.axes").slice_axis

local padding = {}

---@alias bgi.Border "zero"|"edge"|"mirror"|"periodic" "mirror" reflects in the edge pixel

---Returns the specification of the option `border`.
---@param default bgi.Border
---@return bgi.OptionSpec
function padding.make_border_option(default)
  return { "string", default, one_of = { "zero", "edge", "mirror", "periodic" } }
end

---@param function_name string
---@param weights any
---@param dtype bgi.DType for weights given as lists
---@return bgi.Tensor
function padding.convert_weights(function_name, weights, dtype)
  weights = check.value(function_name, "the weights", weights, "tensor|table")
  return type(weights) == "table" and construction.tensor(weights, dtype) or weights
end

---Returns a stencil's radius along each spatial axis.
---@param function_name string
---@param weights bgi.Tensor
---@param shape integer[] the field's
---@param spatial_rank integer
---@return integer[]
function padding.get_radii(function_name, weights, shape, spatial_rank)
  local weights_shape, radii = weights:shape(), {}
  local is_valid = #weights_shape == spatial_rank
    or check.are_shapes_equal({ table.unpack(weights_shape, spatial_rank + 1) }, shape)
  for axis = 1, is_valid and spatial_rank or 0 do
    radii[axis], is_valid = weights_shape[axis] // 2, is_valid and weights_shape[axis] % 2 == 1
  end
  if not is_valid then
    local text = "%s: the weights must be %s, such as %s, or %sx%s to differ by pixel, but are %s"
    local example = ("3"):rep(spatial_rank, "x")
    check.raise_error(text, function_name, ("odd"):rep(spatial_rank, " x "), example, example,
      check.format_shape(shape), check.format_shape(weights_shape))
  end
  return radii
end

---@alias bgi.Tap { indices: integer[], weight: bgi.Tensor }

---Lists a stencil's taps in row-major order, omitting off-center taps whose weight is a constant zero.
---@param weights bgi.Tensor
---@param radii integer[]
---@return bgi.Tap[]
function padding.list_taps(weights, radii)
  local taps, indices = {}, {}
  local function visit_axis(axis, is_center)
    if axis <= #radii then
      for index = 1, 2 * radii[axis] + 1 do
        indices[axis] = index
        visit_axis(axis + 1, is_center and index == radii[axis] + 1)
      end
      return
    end
    local weight = weights:slice(table.unpack(indices))
    if is_center or construction.is_traced(weight) or core_ops.abs(weight):max():item() ~= 0 then
      taps[#taps + 1] = { indices = { table.unpack(indices) }, weight = weight }
    end
  end
  visit_axis(1, true)
  return taps
end

---Returns the shifted view of the padded field that a tap multiplies.
---@param padded bgi.Tensor
---@param tap bgi.Tap
---@param size integer[] of the unpadded field
---@return bgi.Tensor
function padding.slice_neighbors(padded, tap, size)
  local ranges = {}
  for axis, index in ipairs(tap.indices) do
    ranges[axis] = { index, index + size[axis] - 1 }
  end
  return padded:slice(table.unpack(ranges))
end

---@param x bgi.Tensor
---@param axis integer
---@param width integer
---@param border_mode bgi.Border
---@return bgi.Tensor
local function pad_axis(x, axis, width, border_mode)
  if width == 0 then
    return x
  end
  local shape = x:shape()
  local size = shape[axis]
  if border_mode == "edge" or size == 1 then
    shape[axis] = width
    local before = slice_axis(x, axis, { 1, 1 }):broadcast(shape)
    local after = slice_axis(x, axis, { size, size }):broadcast(shape)
    return construction.concat({ before, x, after }, axis)
  end
  -- Padding wider than the image is built recursively, one period at a time.
  local copy_width = math.min(width, border_mode == "mirror" and size - 1 or size)
  local before = border_mode == "mirror" and { copy_width + 1, 2, -1 } or { size - copy_width + 1, size }
  local after = border_mode == "mirror" and { size - 1, size - copy_width, -1 } or { 1, copy_width }
  x = construction.concat({ slice_axis(x, axis, before), x, slice_axis(x, axis, after) }, axis)
  return pad_axis(x, axis, width - copy_width, border_mode)
end

---Pads both ends of each leading axis.
---@param field bgi.Tensor
---@param widths integer[]
---@param border_mode bgi.Border
---@return bgi.Tensor
function padding.pad_field(field, widths, border_mode)
  local width_pairs = {}
  for axis = #widths, 1, -1 do
    width_pairs[axis] = { widths[axis], widths[axis] }
    field = border_mode == "zero" and field or pad_axis(field, axis, widths[axis], border_mode)
  end
  return border_mode == "zero" and construction.pad(field, width_pairs) or field
end

return padding

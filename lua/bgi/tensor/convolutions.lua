-- Convolutions of images and volumes, with channels last. Weights have the kernel's axes, then channels x filters. A
-- convolution does not flip its kernel.
--
-- The operation is a 2-D convolution of one image or of a stack of slices, and everything else is reduced to it:
--   * A volume is a stack along the axis of its shortest kernel side. The taps along that axis become channels,
--     except in a single-channel convolution, which is a sum over them: float64 has vector kernels only for that case.
--   * A dilation of d is a stack of the d^2 interleaved subimages.

local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"

local convolutions = {}

local MAX_DILATION, MAX_PADDING = 1024, 1 << 20

---@class bgi.ConvOptions
---@field stride? integer (1)
---@field padding? integer|integer[] zeros on both sides of each axis; by default, only the stride changes the size
---@field dilation? integer the spacing of the kernel's taps (1)

---Along one axis, tap t connects response r to cell r stride + t dilation - padding of the image, all counted from 0.
---@alias bgi.ConvAxis { image: integer, response: integer, kernel: integer, padding: integer }

---@class (private) bgi.ConvGeometry
---@field [integer] bgi.ConvAxis
---@field stride integer
---@field dilation integer
---@field is_transposed boolean whether the input is the response, and the result the image

---@param function_name string
---@param padding? integer|integer[]
---@param rank integer
---@return integer[] paddings empty for the default
local function check_padding(function_name, padding, rank)
  local paddings = {}
  if type(padding) == "table" and #padding ~= rank then
    check.raise_error("%s: padding has %d elements, expected %d", function_name, #padding, rank)
  end
  for axis = 1, padding and rank or 0 do
    paddings[axis] = check.value(function_name, "padding", type(padding) == "table" and padding[axis] or padding,
      "integer")
    if paddings[axis] < 0 or paddings[axis] > MAX_PADDING then
      check.raise_error("%s: padding is %d, expected 0 to %d", function_name, paddings[axis], MAX_PADDING)
    end
  end
  return paddings
end

---@param function_name "conv"|"conv_transposed"
---@param x bgi.Tensor
---@param weights bgi.Tensor
---@param raw_options? bgi.ConvOptions
---@return bgi.ConvGeometry
local function make_geometry(function_name, x, weights, raw_options)
  local options = check.options(function_name, raw_options,
    { stride = { "count", 1 }, padding = { "integer|list" }, dilation = { "count", 1 } })
  local shape = check.value(function_name, "the image", x, "tensor"):shape()
  local kernel = check.value(function_name, "the weights", weights, "tensor"):shape()
  local rank, stride, is_transposed = #kernel == 5 and 3 or 2, options.stride, function_name == "conv_transposed"
  local channel_axis = rank + (is_transposed and 2 or 1)
  if #shape ~= rank + 1 or #kernel ~= rank + 2 or shape[#shape] ~= kernel[channel_axis] then
    local expected = rank == 3 and "a volume of depth x height x width x C and five"
      or "an image of height x width x C and four"
    check.raise_error("%s: expected %s-axis weights with C on axis %d, but got %s and %s", function_name, expected,
      channel_axis, check.format_shape(shape), check.format_shape(kernel))
  elseif options.dilation > MAX_DILATION then
    check.raise_error("%s: dilation is %d, expected at most %d", function_name, options.dilation, MAX_DILATION)
  end
  local paddings = check_padding(function_name, options.padding, rank)
  local geometry = { stride = stride, dilation = options.dilation, is_transposed = is_transposed }
  for axis = 1, rank do
    local span, padding, image, response = (kernel[axis] - 1) * options.dilation, paddings[axis], shape[axis],
      shape[axis]
    if is_transposed then
      image = padding and (response - 1) * stride + span + 1 - 2 * padding or response * stride
    else
      response = (image - 1 + (padding and 2 * padding - span or 0)) // stride + 1
    end
    if math.min(image, response) < 1 then
      local message = is_transposed and "%s: the padding leaves no result of the kernel, %s, on the image, %s"
        or "%s: the kernel, %s, is larger than the image, %s"
      check.raise_error(message, function_name, table.concat(kernel, "x", 1, rank), table.concat(shape, "x", 1, rank))
    end
    geometry[axis] = { image = image, response = response, kernel = kernel[axis], padding = padding or span // 2 }
  end
  return geometry
end

---@param x bgi.Tensor an image, or a stack of slices
---@param weights bgi.Tensor
---@param plane bgi.ConvGeometry whose dilation is ignored
---@return bgi.Tensor
local function apply_operation(x, weights, plane)
  local down, across, rows, columns, channels, filters = plane[1], plane[2], table.unpack(weights:shape())
  local operation = plane.is_transposed and core_ops.conv_transposed or core_ops.conv
  return operation(x, weights, down.image, across.image, channels, down.response, across.response, filters,
    rows, columns, plane.stride, down.padding, across.padding, x:rank() == 4 and #x or 0)
end

---Returns `x` with `step - 1` zeros between its elements along the first axis.
---@param x bgi.Tensor
---@param step integer
---@return bgi.Tensor
local function insert_zeros(x, step)
  local shape = x:shape()
  shape[1] = shape[1] * step
  local spaced = construction.pad(x:reshape { #x, 1, -1 }, { { 0, 0 }, { 0, step - 1 } })
  return spaced:reshape(shape):slice { 1, -step }
end

---Needs a stride of 1 and paddings that are multiples of the dilation, so that no tap connects two subimages.
---@param x bgi.Tensor
---@param weights bgi.Tensor
---@param plane bgi.ConvGeometry
---@return bgi.Tensor
local function convolve_subimages(x, weights, plane)
  local step, subplane = plane.dilation, { stride = 1, dilation = 1, is_transposed = plane.is_transposed }
  for axis, whole in ipairs(plane) do
    local image, response = (whole.image - 1) // step + 1, (whole.response - 1) // step + 1
    subplane[axis] = { image = image, response = response, padding = whole.padding // step }
  end
  local input, output = "image", "response"
  if plane.is_transposed then
    input, output = output, input
  end
  local stack = x:reshape { -1, table.unpack(x:shape(), x:rank() - 2) }
  local rows, columns = subplane[1][input], subplane[2][input]
  local widths = { { 0, 0 }, { 0, rows * step - plane[1][input] }, { 0, columns * step - plane[2][input] } }
  local blocks = construction.pad(stack, widths):reshape { #stack, rows, step, columns, step, -1 }
  local subimages = blocks:transpose({ 1, 3, 5, 2, 4, 6 }):reshape { #stack * step * step, rows, columns, -1 }
  rows, columns = subplane[1][output], subplane[2][output]
  local result = apply_operation(subimages, weights, subplane):reshape { #stack, step, step, rows, columns, -1 }
  result = result:transpose({ 1, 4, 2, 5, 3, 6 }):reshape { #stack, rows * step, columns * step, -1 }
  return result:slice(x:rank() == 4 and {} or 1, { 1, plane[1][output] }, { 1, plane[2][output] })
end

---@param x bgi.Tensor an image, or a stack of slices
---@param weights bgi.Tensor
---@param plane bgi.ConvGeometry
---@return bgi.Tensor
local function convolve_plane(x, weights, plane)
  local dilation = plane.dilation
  if dilation == 1 then
    return apply_operation(x, weights, plane)
  elseif plane.stride == 1 and plane[1].padding % dilation == 0 and plane[2].padding % dilation == 0 then
    return convolve_subimages(x, weights, plane)
  end
  for _ = 1, 2 do
    weights = insert_zeros(axes.move_axis(weights, 2, 1), dilation)
  end
  return apply_operation(x, weights, plane)
end

---Returns the slices that each tap along the first axis reads.
---@param stack bgi.Tensor
---@param depth bgi.ConvAxis
---@param plane bgi.ConvGeometry
---@return bgi.Tensor[]
local function gather_taps(stack, depth, plane)
  local span, parts = (depth.response - 1) * plane.stride, {}
  local overhang = span + (depth.kernel - 1) * plane.dilation + 1 - depth.padding - depth.image
  local padded = construction.pad(stack, { { depth.padding, math.max(overhang, 0) } })
  for tap = 1, depth.kernel do
    local first = (tap - 1) * plane.dilation + 1
    parts[tap] = padded:slice { first, first + span, plane.stride }
  end
  return parts
end

---The adjoint of `gather_taps`.
---@param get_part fun(tap: integer): bgi.Tensor
---@param depth bgi.ConvAxis
---@param plane bgi.ConvGeometry
---@return bgi.Tensor
local function scatter_taps(get_part, depth, plane)
  local sum
  for tap = 1, depth.kernel do
    local part = insert_zeros(get_part(tap), plane.stride)
    local offset = (tap - 1) * plane.dilation - depth.padding
    part = construction.pad(part, { { math.max(offset, 0), math.max(depth.image - offset - #part, 0) } })
    part = part:slice { math.max(-offset, 0) + 1, math.max(-offset, 0) + depth.image }
    sum = sum and sum + part or part
  end
  return sum
end

---@param stack bgi.Tensor
---@param weights bgi.Tensor rows x columns x (depth taps times channels) x filters
---@param depth bgi.ConvAxis
---@param plane bgi.ConvGeometry
---@return bgi.Tensor
local function convolve_stack(stack, weights, depth, plane)
  local channel_count, filter_count = weights:shape()[3] // depth.kernel, weights:shape()[4]
  local is_single_channel = channel_count == 1 and filter_count == 1
  local function convolve_tap(x, tap)
    return convolve_plane(x, axes.slice_axis(weights, 3, { tap, tap }), plane)
  end
  if plane.is_transposed then
    local taps = not is_single_channel and convolve_plane(stack, weights, plane)
    return scatter_taps(function(tap)
      local channels = { (tap - 1) * channel_count + 1, tap * channel_count }
      return taps and axes.slice_axis(taps, 4, channels) or convolve_tap(stack, tap)
    end, depth, plane)
  elseif not is_single_channel then
    return convolve_plane(construction.concat(gather_taps(stack, depth, plane), 4), weights, plane)
  end
  local sum
  for tap, part in ipairs(gather_taps(stack, depth, plane)) do
    sum = sum and sum + convolve_tap(part, tap) or convolve_tap(part, tap)
  end
  return sum
end

---@param x bgi.Tensor
---@param weights bgi.Tensor
---@param geometry bgi.ConvGeometry
---@return bgi.Tensor
local function convolve(x, weights, geometry)
  if #geometry == 2 then
    return convolve_plane(x, weights, geometry)
  end
  local stack_axis = 1
  for axis = 2, 3 do
    stack_axis = geometry[axis].kernel < geometry[stack_axis].kernel and axis or stack_axis
  end
  local depth, stack = table.remove(geometry, stack_axis), axes.move_axis(x, stack_axis, 1)
  local filter_count = weights:shape()[5]
  weights = axes.move_axis(weights, stack_axis, 3):reshape { geometry[1].kernel, geometry[2].kernel, -1, filter_count }
  return axes.move_axis(convolve_stack(stack, weights, depth, geometry), 1, stack_axis)
end

---A 2-D or 3-D convolution. By default the result has ceil(size / stride) cells along each axis.
---@param x bgi.Tensor height x width x channels, or depth x height x width x channels
---@param weights bgi.Tensor the kernel's two or three axes x channels x filters
---@param options? bgi.ConvOptions
---@return bgi.Tensor
function convolutions.conv(x, weights, options)
  return convolve(x, weights, make_geometry("conv", x, weights, options))
end

---The adjoint of `conv` with the same weights. By default the result has size * stride cells along each axis.
---@param y bgi.Tensor height x width x filters, or depth x height x width x filters
---@param weights bgi.Tensor the kernel's two or three axes x channels x filters
---@param options? bgi.ConvOptions
---@return bgi.Tensor
function convolutions.conv_transposed(y, weights, options)
  return convolve(y, weights, make_geometry("conv_transposed", y, weights, options))
end

return convolutions

-- The forward computation of each layer type, as a function of the input, the layer description and the context.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"

---@type table<string, fun(x: bgi.Tensor, layer: bgi.Layer, context: bgi.LayerContext): bgi.Tensor>
local rules = {}

local SETTINGS = {
  norm_epsilon = 1e-5,
  material_gain = 0.25, -- of `two_material`; unless values train more slowly than the outline, they end up speckled
  material_offset = 1.25,
}

---@param x bgi.Tensor
---@return bgi.Tensor image or volume, with channels last
local function to_image(x)
  local shape = x:shape()
  if #shape < 2 or #shape > 4 then
    check.raise_error("expected an image but got %s; put nn.reshape first", check.format_shape(shape))
  end
  return x:reshape { shape[1], shape[2], shape[3] or 1, shape[4] }
end

---@param x bgi.Tensor
---@return integer
local function count_channels(x)
  return x:shape()[x:rank()] or 1
end

---@param x bgi.Tensor
---@param layer bgi.Layer
---@param context bgi.LayerContext
---@return bgi.Tensor
local function add_bias(x, layer, context)
  return layer.bias and x + context:weight("bias", { count_channels(x) }) or x
end

function rules.sequential(x, layer, context)
  for index, child in ipairs(layer.layers) do
    x = context:apply(index, child, x)
  end
  return x
end

function rules.residual(x, layer, context)
  local residual = rules.sequential(x, layer, context)
  if count_channels(residual) ~= count_channels(x) or residual:rank() ~= x:rank() then
    local size = count_channels(residual)
    local kind = residual:rank() == 1 and "dense" or "conv"
    x = context:apply("skip", { type = kind, units = size, filters = size, kernel = 1, gain = 1, bias = layer.bias }, x)
  end
  if not check.are_shapes_equal(x:shape(), residual:shape()) then
    local expected, actual = check.format_shape(x:shape()), check.format_shape(residual:shape())
    check.raise_error("the layers of a residual block return shape %s, expected %s", actual, expected)
  end
  return x + residual
end

function rules.dense(x, layer, context)
  local weights = context:weight("weight", { x:count(), layer.units }, layer.gain / math.sqrt(x:count()))
  return add_bias(ops.matmul(x:reshape { -1 }, weights), layer, context)
end

---@param x bgi.Tensor with channels last
---@param layer bgi.Layer
---@param gain number
---@return integer[] kernel its length along each spatial axis
---@return number sd of weights that preserve the variance, times the gain
local function get_kernel(x, layer, gain)
  local kernel = type(layer.kernel) == "table" and { table.unpack(layer.kernel) }
    or { layer.kernel, layer.kernel, x:rank() == 4 and layer.kernel or nil }
  if #kernel ~= x:rank() - 1 then
    local message = "the kernel is %s, expected %d sides for an input of %s, whose last axis is channels"
    check.raise_error(message, check.format_shape(kernel), x:rank() - 1, check.format_shape(x:shape()))
  end
  return kernel, gain / math.sqrt(arrays.count_elements(kernel)) / math.sqrt(count_channels(x))
end

---@param layer bgi.Layer
---@return bgi.ConvOptions
local function get_conv_options(layer)
  return { stride = layer.stride, padding = layer.padding, dilation = layer.dilation }
end

function rules.conv(x, layer, context)
  x = to_image(x)
  local shape, sd = get_kernel(x, layer, layer.gain)
  table.move({ count_channels(x), layer.filters }, 1, 2, #shape + 1, shape)
  return add_bias(ops.conv(x, context:weight("weight", shape, sd), get_conv_options(layer)), layer, context)
end

function rules.conv_transposed(x, layer, context)
  x = to_image(x)
  local shape, sd = get_kernel(x, layer, layer.gain * layer.stride ^ ((x:rank() - 1) / 2))
  table.move({ layer.filters, count_channels(x) }, 1, 2, #shape + 1, shape)
  return add_bias(ops.conv_transposed(x, context:weight("weight", shape, sd), get_conv_options(layer)), layer, context)
end

function rules.upsample(x, layer)
  return ops.upsample(x, layer.factor)
end

function rules.downsample(x, layer)
  return ops.downsample(x, layer.factor)
end

function rules.pixel_shuffle(x, layer)
  if x:rank() == 4 then
    check.raise_error("expected an image but got a volume of %s; use nn.upsample", check.format_shape(x:shape()))
  end
  local height, width, depth = table.unpack(to_image(x):shape())
  local factor = layer.factor
  if depth % (factor * factor) ~= 0 then
    check.raise_error("the channel count is %d, expected a multiple of %d", depth, factor * factor)
  end
  local blocks = x:reshape({ height, width, -1, factor, factor }):transpose { 1, 4, 2, 5, 3 }
  return blocks:reshape { height * factor, width * factor, -1 }
end

---@param layer bgi.Layer whose `size` may have one side for all axes
---@param axis integer
---@param spatial_rank integer
---@return integer
local function get_side(layer, axis, spatial_rank)
  if spatial_rank == 3 and #layer.size == 2 then
    check.raise_error("the size is %s, expected three sides for a volume", check.format_shape(layer.size))
  end
  return layer.size[axis] or layer.size[1]
end

function rules.resize(x, layer)
  x = to_image(x)
  for axis = 1, x:rank() - 1 do
    local shape, old_size, new_size = x:shape(), #x, get_side(layer, axis, x:rank() - 1)
    local coordinates = ops.linspace(0.5, new_size - 0.5, new_size) * old_size / new_size + 0.5
    local grid = ops.linspace(1, old_size, old_size)
    local weights = ops.interpolate(ops.eye(old_size), coordinates:reshape { new_size, 1 }, grid, { border = "edge" })
    local resized = ops.matmul(weights:cast "float32", x:reshape { old_size, -1 })
    x = axes.move_axis(resized:reshape { new_size, table.unpack(shape, 2) }, 1, #shape - 1)
  end
  return x
end

function rules.slice(x, layer)
  x = x:rank() == 1 and x or to_image(x)
  return axes.slice_axis(x, x:rank(), { layer.first, layer.last })
end

function rules.bias(x, layer, context)
  return x + layer.gain * context:weight("bias", x:shape())
end

rules.warp = require "bgi.nn.warp"
rules.denoising_unet = require("bgi.nn.denoising_networks").apply_unet
rules.denoising_volume_unet = require("bgi.nn.denoising_networks").apply_volume_unet
rules.denoising_mlp = require("bgi.nn.denoising_networks").apply_mlp

function rules.reshape(x, layer)
  return x:reshape(layer.shape)
end

function rules.transpose(x, layer)
  return x:transpose(layer.order)
end

function rules.crop(x, layer)
  local shape, ranges, padding = to_image(x):shape(), {}, {}
  for axis = 1, #shape - 1 do
    local size = get_side(layer, axis, #shape - 1)
    ranges[axis], padding[axis] = { 1, math.min(size, shape[axis]) }, { 0, math.max(size - shape[axis], 0) }
  end
  return ops.pad(x:slice(table.unpack(ranges)), padding)
end

---@param x bgi.Tensor
---@param compute_mean fun(values: bgi.Tensor): bgi.Tensor over each set of elements that are normalized together
---@param layer bgi.Layer
---@param context bgi.LayerContext
---@return bgi.Tensor
local function normalize(x, compute_mean, layer, context)
  local centered = x - compute_mean(x)
  local inverse_sd = 1 / ops.sqrt(compute_mean(centered * centered) + (layer.epsilon or SETTINGS.norm_epsilon))
  if layer.condition then
    local linear = { type = "dense", units = count_channels(x), bias = true, gain = 1 }
    local scale = 1 + context:apply("scale", linear, context:named(layer.condition))
    return centered * (inverse_sd * scale) + context:apply("shift", linear, context:named(layer.condition))
  elseif layer.affine then
    local scaled = centered * inverse_sd * context:weight("weight", { count_channels(x) }, 0, 1)
    return scaled + context:weight("bias", { count_channels(x) })
  end
  return centered * inverse_sd
end

---@param image bgi.Tensor or a volume, with channels last
---@return bgi.Tensor
local function compute_channel_means(image)
  return image:mean { keep = true, table.unpack(arrays.make_range(1, image:rank() - 1)) }
end

function rules.layer_norm(x, layer, context)
  return normalize(x, function(values)
    return values:mean { -1, keep = true }
  end, layer, context)
end

function rules.instance_norm(x, layer, context)
  return normalize(to_image(x), compute_channel_means, layer, context)
end

---@param x bgi.Tensor
---@param name string
---@param divisor integer
---@return integer quotient
local function divide_channels(x, name, divisor)
  if count_channels(x) % divisor ~= 0 then
    check.raise_error("the channel count is %d, expected a multiple of %s = %d", count_channels(x), name, divisor)
  end
  return count_channels(x) // divisor
end

function rules.group_norm(x, layer, context)
  x = x:rank() == 1 and x or to_image(x)
  local shape = { layer.groups, divide_channels(x, "groups", layer.groups) }
  return normalize(x, function(values)
    local means = values:rank() == 1 and values or compute_channel_means(values)
    return means:reshape(shape):mean({ 2, keep = true }):broadcast(shape):reshape { -1 }
  end, layer, context)
end

---A linear map of each row, which is a module of its own in PyTorch.
function rules.projection(x, layer, context)
  local weights = context:weight("weight", { count_channels(x), layer.units }, 1 / math.sqrt(count_channels(x)))
  return add_bias(ops.matmul(x, weights), layer, context)
end

function rules.attention(x, layer, context)
  x = to_image(x)
  local width, head_width, parts = count_channels(x), divide_channels(x, "heads", layer.heads), {}
  local function project(name, rows, units)
    return context:apply(name, { type = "projection", units = units, bias = layer.bias }, rows)
  end
  local cells = x:reshape { -1, width }
  local joint = layer.projections == "joint" and project("in_proj", cells, 3 * width)
  for index, name in ipairs { "query", "key", "value" } do
    local rows = joint and joint:slice({}, { (index - 1) * width + 1, index * width }) or project(name, cells, width)
    parts[name] = rows:reshape({ -1, layer.heads, head_width }):transpose { 2, 1, 3 }
  end
  local logits = ops.matmul(parts.query / math.sqrt(head_width), parts.key:transpose { 1, 3, 2 })
  local attended = ops.matmul(ops.softmax(logits), parts.value):transpose { 2, 1, 3 }
  return project("out_proj", attended:reshape { -1, width }, width):reshape(x:shape())
end

function rules.batch_norm(x, layer, context)
  local shape = { count_channels(x) }
  local mean, variance = context:weight("running_mean", shape), context:weight("running_var", shape, 0, 1)
  local scale = context:weight("weight", shape, 0, 1) / ops.sqrt(ops.stop_gradient(variance) + layer.epsilon)
  return x * scale + (context:weight("bias", shape) - ops.stop_gradient(mean) * scale)
end

function rules.leaky_relu(x, layer)
  return core_ops.leaky(x, layer.slope)
end

for _, name in ipairs { "elu", "tanh", "sigmoid", "softplus" } do
  rules[name] = function(x)
    return core_ops[name](x)
  end
end

function rules.silu(x)
  return x * ops.sigmoid(x)
end

function rules.gelu(x)
  return x * (0.5 + 0.5 * ops.erf(x * math.sqrt(0.5)))
end

function rules.scale(x, layer)
  return x * (type(layer.factor) == "table" and ops.tensor(layer.factor, "float32") or layer.factor) + layer.shift
end

function rules.two_material(x, layer)
  if x:rank() == 1 and x:count() % 2 == 0 then
    x = x:reshape { 2, -1 }
  elseif x:rank() >= 3 and count_channels(x) == 2 then
    x = axes.move_axis(x, x:rank(), 1)
  else
    local message = "expected two elements per pixel, as a vector or two channels, but got %s"
    check.raise_error(message, check.format_shape(x:shape()))
  end
  local mask = ops.sigmoid(layer.steepness * x[1])
  local contrast = mask * ops.softplus(SETTINGS.material_gain * x[2] + SETTINGS.material_offset)
  return layer.background > 0 and layer.background - contrast or layer.background + contrast
end

function rules.keep(x, layer, context)
  context.values[layer.name] = x
  return x
end

function rules.use(_, layer, context)
  return context:named(layer.name)
end

function rules.concat(x, layer, context)
  local other = context:named(layer.name)
  if x:rank() <= 1 then
    return ops.concat { x:reshape { -1 }, other:reshape { -1 } }
  end
  local shape = to_image(x):shape()
  shape[#shape] = other:count()
  other = other:rank() <= 1 and other:broadcast(shape) or to_image(other)
  return ops.concat({ to_image(x), other }, #shape)
end

---Adds a channel axis to a two-dimensional operand if the other operand has one.
---@param x bgi.Tensor
---@param other bgi.Tensor
---@return bgi.Tensor, bgi.Tensor
local function align_operands(x, other)
  if x:rank() + other:rank() == 5 then
    return to_image(x), to_image(other)
  end
  return x, other
end

function rules.add(x, layer, context)
  return core_ops.add(align_operands(x, context:named(layer.name)))
end

function rules.multiply(x, layer, context)
  return core_ops.mul(align_operands(x, context:named(layer.name)))
end

return rules

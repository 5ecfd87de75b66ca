-- Layers. A layer is plain data, so a model file can store it; rules.lua has the computation of each type.
-- Images are height x width x channels, and volumes depth x height x width x channels. A network is a sequence that can
-- name values and refer to them later.

local check = require "bgi.util.check"
local network = require "bgi.nn.network"
local padding = require "bgi.tensor.padding"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

---@class bgi.Layer
---@field type string
---@field [string] any

local nn = {}

---@param layer_type string
---@param options? table
---@param spec? table<string, bgi.OptionSpec>
---@return bgi.Layer
local function create_layer(layer_type, options, spec)
  local result = check.options(layer_type, options, spec or {})
  result.type = layer_type
  return result
end

---@param layer_type string
---@param layers any
---@return bgi.Layer[]
local function check_layer_list(layer_type, layers)
  local list = {}
  for _, index in ipairs(check.get_sorted_keys(check.value(layer_type, "the layers", layers, "table"))) do
    if index ~= #list + 1 then
      check.raise_error("%s: layer %d is missing", layer_type, #list + 1)
    end
    list[index] = network.check_layer(layer_type, "layer " .. index, layers[index])
  end
  return list
end

---Layers applied in sequence.
---@param layers bgi.Layer[]
---@return bgi.Layer
function nn.sequential(layers)
  return { type = "sequential", layers = check_layer_list("sequential", layers) }
end

---Layers whose result is added to their input. If they change the channels, a 1x1 convolution makes the input match.
---@param layers bgi.Layer[]
---@param options? { bias?: boolean } whether that convolution has a bias (false)
---@return bgi.Layer
function nn.residual(layers, options)
  local result = create_layer("residual", options, { bias = { "boolean" } })
  result.layers = check_layer_list("residual", layers)
  return result
end

---@class bgi.DenseOptions
---@field bias? boolean (true)
---@field gain? number multiplies the initial weights (1)

---A fully connected layer. It flattens its input.
---@param units integer
---@param options? bgi.DenseOptions
---@return bgi.Layer
function nn.dense(units, options)
  local result = create_layer("dense", options, { bias = { "boolean", true }, gain = { "nonnegative", 1 } })
  result.units = check.value("dense", "the number of units", units, "count")
  return result
end

---@class bgi.ConvLayerOptions: bgi.DenseOptions, bgi.ConvOptions
---@field kernel? integer|integer[] the side length of the kernel, or one for each spatial axis (3)

---@param layer_type string
---@param filters integer
---@param options? bgi.ConvLayerOptions
---@return bgi.Layer
local function create_convolution(layer_type, filters, options)
  local result = create_layer(layer_type, options, {
    kernel = { "count|shape", 3 },
    stride = { "count", 1 },
    padding = { "integer|list" },
    dilation = { "count" },
    bias = { "boolean", true },
    gain = { "nonnegative", 1 },
  })
  result.filters = check.value(layer_type, "the number of filters", filters, "count")
  return result
end

---A convolution. An input of two axes is an image of one channel, and one of four axes is a volume.
---@param filters integer
---@param options? bgi.ConvLayerOptions
---@return bgi.Layer
function nn.conv(filters, options)
  return create_convolution("conv", filters, options)
end

---A transposed convolution, which upsamples by its stride.
---@param filters integer
---@param options? bgi.ConvLayerOptions
---@return bgi.Layer
function nn.conv_transposed(filters, options)
  return create_convolution("conv_transposed", filters, options)
end

---Repeats each pixel.
---@param factor? integer 2 by default
---@return bgi.Layer
function nn.upsample(factor)
  return create_layer("upsample", { factor = factor }, { factor = { "count", 2 } })
end

---Averages blocks of pixels.
---@param factor? integer 2 by default
---@return bgi.Layer
function nn.downsample(factor)
  return create_layer("downsample", { factor = factor }, { factor = { "count", 2 } })
end

---Upsamples an image by rearranging its channels into blocks of pixels, which divides the channel count by factor^2.
---@param factor? integer 2 by default
---@return bgi.Layer
function nn.pixel_shuffle(factor)
  return create_layer("pixel_shuffle", { factor = factor }, { factor = { "count", 2 } })
end

---Resamples an image or a volume to a size, by cubic interpolation.
---@param size integer[] along each spatial axis
---@return bgi.Layer
function nn.resize(size)
  return create_layer("resize", { size = size }, { size = { "shape", required = true } })
end

---Selects a range of the elements of a vector, or of the channels of an image.
---@param first integer
---@param last integer
---@return bgi.Layer
function nn.slice(first, last)
  local index_spec = { "count", required = true }
  return create_layer("slice", { first = first, last = last }, { first = index_spec, last = index_spec })
end

---Adds a learned bias to each element.
---@param gain? number multiplies the bias, and therefore its effective learning rate (1)
---@return bgi.Layer
function nn.bias(gain)
  return create_layer("bias", { gain = gain }, { gain = { "positive", 1 } })
end

---Reshapes its input.
---@param shape integer[]
---@return bgi.Layer
function nn.reshape(shape)
  return create_layer("reshape", { shape = shape }, { shape = { "shape", required = true } })
end

---Permutes the axes: `{ 2, 3, 1 }` moves channels from first to last.
---@param order integer[]
---@return bgi.Layer
function nn.transpose(order)
  return create_layer("transpose", { order = order }, { order = { "shape", required = true } })
end

---Crops an image or a volume to a size, or pads it with zeros, at the end of each axis.
---@param size integer[] along each spatial axis
---@return bgi.Layer
function nn.crop(size)
  return create_layer("crop", { size = size }, { size = { "shape", required = true } })
end

---@class bgi.NormOptions
---@field affine? boolean learn a scale and a shift for each channel (true)
---@field condition? string compute them from this named value, such as "z"

local NORM_OPTIONS = { affine = { "boolean", true }, condition = { "string" } }

---Normalizes the channels of each pixel, or the elements of a vector, to mean 0 and variance 1.
---@param options? bgi.NormOptions
---@return bgi.Layer
function nn.layer_norm(options)
  return create_layer("layer_norm", options, NORM_OPTIONS)
end

---Normalizes each channel of an image to mean 0 and variance 1.
---@param options? bgi.NormOptions
---@return bgi.Layer
function nn.instance_norm(options)
  return create_layer("instance_norm", options, NORM_OPTIONS)
end

---@class bgi.GroupNormOptions: bgi.NormOptions
---@field epsilon? number added to the variance (1e-5)

---Normalizes each group of consecutive channels, over all cells, to mean 0 and variance 1.
---@param groups integer a divisor of the channel count
---@param options? bgi.GroupNormOptions
---@return bgi.Layer
function nn.group_norm(groups, options)
  local result = create_layer("group_norm", options, tree.merge({ epsilon = { "positive", 1e-5 } }, NORM_OPTIONS))
  result.groups = check.value("group_norm", "the number of groups", groups, "count")
  return result
end

---@class bgi.AttentionOptions
---@field heads? integer a divisor of the channel count (1)
---@field projections? "joint"|"separate" one weight matrix for the queries, keys and values, or three ("joint")
---@field bias? boolean (true)

---Scaled dot-product self-attention among the cells of an image or a volume, followed by a linear projection. Its time
---and memory grow with the square of the cell count.
---@param options? bgi.AttentionOptions
---@return bgi.Layer
function nn.attention(options)
  return create_layer("attention", options, {
    heads = { "count", 1 },
    projections = { "string", "joint", one_of = { "joint", "separate" } },
    bias = { "boolean", true },
  })
end

---Batch normalization with its statistics frozen, for networks that were trained elsewhere.
---@param options? { epsilon?: number }
---@return bgi.Layer
function nn.batch_norm(options)
  return create_layer("batch_norm", options, { epsilon = { "positive", 1e-5 } })
end

---x where it is positive, and slope * x elsewhere.
---@param slope? number 0.2 by default
---@return bgi.Layer
function nn.leaky_relu(slope)
  return create_layer("leaky_relu", { slope = slope }, { slope = { "nonnegative", 0.2 } })
end

---max(x, 0).
---@return bgi.Layer
function nn.relu()
  return nn.leaky_relu(0)
end

---x where it is positive, and exp(x) - 1 elsewhere.
---@return bgi.Layer
function nn.elu()
  return create_layer "elu"
end

---x * sigmoid(x).
---@return bgi.Layer
function nn.silu()
  return create_layer "silu"
end

---x times the normal distribution function of x.
---@return bgi.Layer
function nn.gelu()
  return create_layer "gelu"
end

---The hyperbolic tangent.
---@return bgi.Layer
function nn.tanh()
  return create_layer "tanh"
end

---1 / (1 + exp(-x)).
---@return bgi.Layer
function nn.sigmoid()
  return create_layer "sigmoid"
end

---log(1 + exp(x)).
---@return bgi.Layer
function nn.softplus()
  return create_layer "softplus"
end

---factor * x + shift, with both fixed.
---@param factor number|number[] one, or one for each channel
---@param shift? number
---@return bgi.Layer
function nn.scale(factor, shift)
  local spec = { factor = { "number|list", 1 }, shift = { "number", 0 } }
  return create_layer("scale", { factor = factor, shift = shift }, spec)
end

---@class bgi.TwoMaterialOptions
---@field steepness? number of the gate (10)
---@field background? number on the generator's scale, where the training fields span -1 to 1 (-1)

---A generator's last layer, for a sharp inclusion in a uniform background. The first half of its input gates each
---pixel, and the second half gives the value inside; for an image, the halves are its two channels. Values never cross
---the background, so a positive field stays positive: they lie above it or, for a background above 0, below it.
---@param options? bgi.TwoMaterialOptions
---@return bgi.Layer
function nn.two_material(options)
  return create_layer("two_material", options, { steepness = { "positive", 10 }, background = { "number", -1 } })
end

---@param layer_type string
---@param name string
---@return bgi.Layer
local function create_named_layer(layer_type, name)
  return { type = layer_type, name = check.value(layer_type, "the name", name, "string") }
end

---Names the current value. A generator starts with "z" named, and a conditional one with "y" too.
---@param name string
---@return bgi.Layer
function nn.keep(name)
  return create_named_layer("keep", name)
end

---Replaces the current value by a named value.
---@param name string
---@return bgi.Layer
function nn.use(name)
  return create_named_layer("use", name)
end

---Appends the channels of a named value. A vector is broadcast to every pixel of an image.
---@param name string
---@return bgi.Layer
function nn.concat(name)
  return create_named_layer("concat", name)
end

---Adds a named value.
---@param name string
---@return bgi.Layer
function nn.add(name)
  return create_named_layer("add", name)
end

---Multiplies by a named value.
---@param name string
---@return bgi.Layer
function nn.multiply(name)
  return create_named_layer("multiply", name)
end

---Resamples the image by a named pose: 3 elements (a counterclockwise angle, row and column shifts in half-sides), or
---6 that are added to the identity matrix of `bgi.warp`.
---@param name string
---@param options? { size?: integer[], method?: "cubic"|"linear", border?: string }
---@return bgi.Layer
function nn.warp(name, options)
  local result = create_layer("warp", options, {
    size = { "shape" },
    method = { "string", "cubic", one_of = { "cubic", "linear" } },
    border = padding.make_border_option "zero",
  })
  result.name = create_named_layer("warp", name).name
  return result
end

---A layer written in Lua. Model files hold only its name, so give it a new name when you change what it computes.
---@param name string
---@param f fun(x: bgi.Tensor, context: bgi.LayerContext): bgi.Tensor
---@return bgi.Layer
function nn.custom(name, f)
  local result = create_named_layer("custom", name)
  network.custom_functions[name] = check.value("custom", "the function", f, "function")
  return result
end

---@class bgi.NetworkOptions
---@field input integer[] the shape of one example
---@field named? table<string, integer[]> the shapes of further inputs
---@field rng? bgi.Rng draws the initial weights

---Creates a network with newly initialized weights.
---@param layers bgi.Layer
---@param options bgi.NetworkOptions
---@return bgi.Network
function nn.network(layers, options)
  options = check.options("network", options, {
    input = { "shape", required = true },
    named = { "table", {} },
    rng = { "rng", random.default "network" },
  })
  return network.build("network", network.check_layer("network", "the layers", layers), options)
end

return nn

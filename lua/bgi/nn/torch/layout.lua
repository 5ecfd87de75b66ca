-- The layout of a network's weights in PyTorch. Where PyTorch orders a vector's elements differently (see order.lua),
-- the weights that read or write it are permuted, and the layers themselves are unchanged.

local arrays = require "bgi.tensor.arrays"
local network = require "bgi.nn.network"
local order = require "bgi.nn.torch.order"
local random = require "bgi.util.random"

local layout = {}

local TO_CHANNELS_FIRST, TO_CHANNELS_LAST = { 3, 1, 2 }, { 2, 3, 1 }
local BINARY_LAYERS = { add = true, multiply = true, concat = true }

---A traced tensor, which is itself invalid after the trace.
---@alias bgi.TorchValue { shape: integer[] }

---One execution of a layer in a trace.
---@class (private) bgi.TorchStep
---@field layer bgi.Layer
---@field path string
---@field input bgi.TorchValue
---@field output bgi.TorchValue
---@field operands bgi.TorchValue[] the values that the output is computed from
---@field weight_shapes table<string, integer[]> by the last component of each name
---@field input_image? integer[]|false the image in whose channels-first order PyTorch has the input's elements
---@field output_image? integer[]|false the same for the output

---@package
---@param parent string
---@param name string|integer
---@return string
function layout.join_path(parent, name)
  return parent == "" and tostring(name) or parent .. "." .. name
end

---@package
---@param layers bgi.Layer
---@param input_shape integer[]
---@param named_shapes? table<string, integer[]>
---@return bgi.Network network with newly initialized weights
---@return bgi.TorchStep[] steps that have weights, in execution order
function layout.trace_steps(layers, input_shape, named_shapes)
  local steps, weighted_steps, claimed_keys, outputs, values = {}, {}, {}, {}, {}
  ---@param tensor bgi.Tensor
  ---@return bgi.TorchValue
  local function get_value(tensor)
    values[tensor] = values[tensor] or { shape = tensor:shape() }
    return values[tensor]
  end
  ---@type bgi.LayerObserver
  local function record_step(context, layer, input_tensor, output_tensor)
    local input, output = get_value(input_tensor), get_value(output_tensor)
    local path, weight_shapes, operands = table.concat(context.path, "."), {}, { input }
    local prefix = layout.join_path(path, "")
    for key, weight in pairs(context.weights) do
      if not claimed_keys[key] and key:sub(1, #prefix) == prefix then
        claimed_keys[key], weight_shapes[key:sub(#prefix + 1)] = true, weight:shape()
      end
    end
    outputs[path] = output
    if layer.type == "residual" then
      operands = { outputs[prefix .. "skip"] or input, outputs[prefix .. #layer.layers] or input }
    elseif BINARY_LAYERS[layer.type] then
      operands[2] = get_value(context:named(layer.name))
    elseif layer.type == "use" then
      operands = { output }
    end
    if layer.type ~= "sequential" then
      local step = { layer = layer, path = path, input = input, output = output }
      step.operands, step.weight_shapes = operands, weight_shapes
      steps[#steps + 1], weighted_steps[#weighted_steps + 1] = step, next(weight_shapes) and step or nil
    end
  end
  local options = { input = input_shape, named = named_shapes, rng = random.new(0) }
  local result = network.build("network", layers, options, record_step)
  order.solve(steps)
  return result, weighted_steps
end

---@param rows bgi.Tensor one for each element of `image`
---@param image? integer[]|false
---@param to_pytorch boolean
---@return bgi.Tensor
local function permute_rows(rows, image, to_pytorch)
  if not image then
    return rows
  end
  local source_shape = to_pytorch and image or { image[3], image[1], image[2] }
  local indices = (arrays.make_ramp(#rows) + 1):reshape(source_shape)
  return rows:take(indices:transpose(to_pytorch and TO_CHANNELS_FIRST or TO_CHANNELS_LAST):reshape { -1 })
end

---@param step bgi.TorchStep
---@param name string
---@return integer[]? axes of our weight in PyTorch's order, if they differ
local function get_pytorch_axes(step, name)
  local layer_type, rank = step.layer.type, #step.weight_shapes[name]
  if (layer_type == "dense" or layer_type == "projection") and rank == 2 then
    return { 2, 1 }
  elseif (layer_type == "conv" or layer_type == "conv_transposed") and rank >= 4 then
    return { rank, rank - 1, table.unpack(arrays.make_range(1, rank - 2)) }
  end
  local is_image_bias = layer_type == "bias" and #step.output.shape == 3
  return is_image_bias and { rank, table.unpack(arrays.make_range(1, rank - 1)) } or nil
end

---@package
---@param step bgi.TorchStep
---@param name string
---@return integer[]
function layout.get_pytorch_shape(step, name)
  local shape, result = step.weight_shapes[name], {}
  for index, axis in ipairs(get_pytorch_axes(step, name) or {}) do
    result[index] = shape[axis]
  end
  return result[1] and result or shape
end

---@param step bgi.TorchStep
---@param weight bgi.Tensor with our axes
---@param to_pytorch boolean
---@return bgi.Tensor
local function permute_elements(step, weight, to_pytorch)
  if #step.output.shape ~= 1 or step.layer.type == "custom" then
    return weight
  elseif weight:rank() == 1 then
    return permute_rows(weight, step.output_image, to_pytorch)
  end
  local transposed = permute_rows(weight, step.input_image, to_pytorch):transpose()
  return permute_rows(transposed, step.output_image, to_pytorch):transpose()
end

---@package
---@param step bgi.TorchStep
---@param name string
---@param weight bgi.Tensor
---@return bgi.Tensor
function layout.export_weight(step, name, weight)
  local axes, permuted = get_pytorch_axes(step, name), permute_elements(step, weight, true)
  return axes and permuted:transpose(axes) or permuted
end

---@package
---@param step bgi.TorchStep
---@param name string
---@param weight bgi.Tensor
---@return bgi.Tensor
function layout.import_weight(step, name, weight)
  local inverse_axes = {}
  weight = weight:reshape(layout.get_pytorch_shape(step, name))
  for index, axis in ipairs(get_pytorch_axes(step, name) or {}) do
    inverse_axes[axis] = index
  end
  return permute_elements(step, inverse_axes[1] and weight:transpose(inverse_axes) or weight, false)
end

return layout

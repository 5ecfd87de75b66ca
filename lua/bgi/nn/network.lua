-- Networks: layers with weights. Weights are float32 and named by their layer's path, as in "3.1.weight".

local arguments = require "bgi.util.arguments"
local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local rules = require "bgi.nn.rules"
local trace = require "bgi.core.trace"
local tree = require "bgi.util.tree"

local network = {}

---The functions of custom layers, by name.
---@type table<string, function>
network.custom_functions = {}

local SETTINGS = {
  max_depth = 100,
}

---Called after each layer.
---@alias bgi.LayerObserver fun(context: bgi.LayerContext, layer: bgi.Layer, x: bgi.Tensor, result: bgi.Tensor)

---The weights and named values that a layer can access.
---@class bgi.LayerContext
---@field values table<string, bgi.Tensor>
---@field package weights table<string, bgi.Tensor>
---@field package rng? bgi.Rng initializes the weights that do not exist yet
---@field package observe? bgi.LayerObserver
---@field package path (string|integer)[]
---@field package types string[]
local Context = {}
Context.__index = Context

---Returns a weight of the current layer. A new one is drawn from a normal distribution.
---@param name string
---@param shape integer[]
---@param sd? number 0 by default
---@param mean? number 0 by default
---@return bgi.Tensor
function Context:weight(name, shape, sd, mean)
  local key = table.concat(self.path, ".") .. (self.path[1] and "." or "") .. name
  if not self.weights[key] and self.rng then
    self.weights[key] = self.rng:fork(key):normal(shape, "float32") * (sd or 0) + (mean or 0)
  end
  local weight = self.weights[key] or check.raise_error("the weight '%s' is missing", key)
  if not check.are_shapes_equal(weight:shape(), shape) then
    local actual, expected = check.format_shape(weight:shape()), check.format_shape(shape)
    check.raise_error("the weight '%s' has shape %s, expected %s from its input", key, actual, expected)
  end
  -- While building, a placeholder avoids copying every weight into the trace.
  return self.rng and trace.input(shape, "float32") or weight
end

---Returns a value that was named earlier.
---@param name string
---@return bgi.Tensor
function Context:named(name)
  local value = self.values[name]
  if not value then
    local suggestion = check.suggest_name(name, check.get_sorted_keys(self.values))
    check.raise_error("no value is named '%s'%s", tostring(name), suggestion)
  end
  return value
end

---@package
---@param layer bgi.Layer
---@param x bgi.Tensor
---@return bgi.Tensor
function Context:run(layer, x)
  local result
  if layer.type == "custom" then
    local layer_function = network.custom_functions[layer.name]
      or check.raise_error("define the custom layer '%s' with nn.custom first", layer.name)
    result = check.value(layer.name, "the result", layer_function(x, self), "tensor"):cast "float32"
  else
    local rule = rules[layer.type]
      or check.raise_error("this version of bgi has no layer of type '%s'", tostring(layer.type))
    result = rule(x, layer, self)
  end
  if self.observe then
    self:observe(layer, x, result)
  end
  return result
end

---Applies a layer as a part of the current one, with weights of its own under `name`.
---@param name string|integer
---@param layer bgi.Layer
---@param x bgi.Tensor
---@return bgi.Tensor
function Context:apply(name, layer, x)
  local depth = #self.path + 1
  if depth > SETTINGS.max_depth then
    check.raise_error("layers are nested more than %d deep", SETTINGS.max_depth)
  end
  self.path[depth], self.types[depth] = name, layer.type
  x = self:run(layer, x)
  self.path[depth], self.types[depth] = nil, nil
  return x
end

---Returns an independent copy without an observer, in which a layer can be run again.
---@package
---@return bgi.LayerContext
function Context:copy()
  local copy = tree.merge({}, self)
  copy.values, copy.observe = tree.merge({}, self.values), nil
  copy.path, copy.types = { table.unpack(self.path) }, { table.unpack(self.types) }
  return setmetatable(copy, Context)
end

-- Public classes are guarded when a public function returns them, but a context is only ever passed to a callback.
arguments.guard_class(Context)

---Layers and their weights. Call it on one example, or through `bgi.compile` on a batch.
---@class bgi.Network
---@field name string
---@field layers bgi.Layer
---@field weights table<string, bgi.Tensor>
---@field input? integer[] the shape of one example
---@field named? table<string, integer[]> the shapes of further inputs
---@field modules? string[] PyTorch's names for its layers with weights, if it came from there
---@field output? integer[] the shape of its result
---@overload fun(x: bgi.Tensor, named?: table<string, bgi.Tensor>): bgi.Tensor
local Network = {}
Network.__index = Network

---@param self bgi.Network
---@param context table
---@param x bgi.Tensor
---@param named? table<string, bgi.Tensor>
---@return bgi.Tensor
local function evaluate_network(self, context, x, named)
  context.values, context.path, context.types = {}, {}, {}
  for _, name in ipairs(check.get_sorted_keys(named or {})) do
    context.values[name] = check.value(self.name, name, (named or {})[name], "tensor"):cast "float32"
  end
  x = check.value(self.name, "the input", x, "tensor"):cast "float32"
  local _ <close> = axes.open_network_scope()
  local succeeded, result = pcall(Context.run, setmetatable(context, Context), self.layers, x)
  if not succeeded and context.path[1] and type(result) == "string" then
    local path, layer_type = table.concat(context.path, "."), context.types[#context.path]
    error(("%s (%s, layer %s: %s)"):format(result, self.name, path, layer_type), 0)
  end
  return succeeded and result or error(result, 0)
end

---Evaluates the network with other weights, such as the argument of a differentiated function.
---@param weights table<string, bgi.Tensor>
---@param x bgi.Tensor
---@param named? table<string, bgi.Tensor>
---@return bgi.Tensor
function Network:apply(weights, x, named)
  return evaluate_network(self, { weights = check.value(self.name, "the weights", weights, "table") }, x, named)
end

---@private
---@param x bgi.Tensor
---@param named? table<string, bgi.Tensor>
---@return bgi.Tensor
function Network:__call(x, named)
  return self:apply(self.weights, x, named)
end

---Returns the number of weights.
---@return integer
function Network:size()
  local size = 0
  for _, weight in pairs(self.weights) do
    size = size + weight:count()
  end
  return size
end

---@private
---@return string
function Network:__tostring()
  local lines = { ("%s: %d weights"):format(self.name, self:size()) }
  for index, layer in ipairs(self.layers.layers or { self.layers }) do
    local weight = self.weights[index .. ".weight"]
    local detail = weight and check.format_shape(weight:shape()) or layer.name
      or layer.layers and #layer.layers .. " layers"
    lines[#lines + 1] = ("%3d  %s"):format(index, layer.type .. (detail and " " .. detail or ""))
  end
  return table.concat(lines, "\n")
end

---@package
---@param function_name string
---@param name string
---@param layer any
---@return bgi.Layer
function network.check_layer(function_name, name, layer)
  if type(layer) ~= "table" or type(layer.type) ~= "string" then
    local hint = type(layer) == "function" and " (call it, as in nn.tanh())" or ""
    local message = "%s: %s must be a layer such as nn.sequential { ... }, but is %s%s"
    check.raise_error(message, function_name, name, check.describe_value(layer), hint)
  end
  return layer
end

---@package
---@param name string for messages
---@param layers bgi.Layer
---@param weights table<string, bgi.Tensor>
---@return bgi.Network
function network.new(name, layers, weights)
  return setmetatable({ name = name, layers = layers, weights = weights }, Network --[[@as table]])
end

---Traces the layers once, which checks their shapes and initializes each weight on first use.
---@package
---@param name string
---@param layers bgi.Layer
---@param options bgi.NetworkOptions
---@param observe? bgi.LayerObserver
---@return bgi.Network
function network.build(name, layers, options, observe)
  local self, named = network.new(name, layers, {}), {}
  local _ <close> = trace.open()
  for key, shape in pairs(options.named or {}) do
    named[key] = trace.input(shape)
  end
  local context = { weights = self.weights, rng = options.rng, observe = observe }
  self.input, self.named = options.input, options.named
  self.output = evaluate_network(self, context, trace.input(options.input), named):shape()
  return self
end

---Evaluates a network with the given weights, and calls `observe` after each layer.
---@package
---@param self bgi.Network
---@param weights table<string, bgi.Tensor>
---@param x bgi.Tensor
---@param named table<string, bgi.Tensor>
---@param observe bgi.LayerObserver
function network.observe_layers(self, weights, x, named, observe)
  evaluate_network(self, { weights = weights, observe = observe }, x, named)
end

---@package
---@param value any
---@return boolean
function network.is_network(value)
  return getmetatable(value) == Network
end

---@package
---@param self bgi.Network
---@param shape integer[] to which its output will be reshaped
function network.check_output(self, shape)
  local shape_with_channel = { table.unpack(shape) }
  shape_with_channel[#shape + 1] = 1
  for _, valid_shape in ipairs { shape, { arrays.count_elements(shape) }, shape_with_channel } do
    if check.are_shapes_equal(self.output, valid_shape) then
      return
    end
  end
  local actual, expected = check.format_shape(self.output), check.format_shape(shape)
  check.raise_error("%s: the output has shape %s, expected %s", self.name, actual, expected)
end

return network

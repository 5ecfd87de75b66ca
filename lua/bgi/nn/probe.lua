-- Probes of custom layers: statistics of their outputs for fixed random inputs and weights. A model file cannot contain
-- the code of a custom layer, so it stores the probe, which reveals a later edit.

local check = require "bgi.util.check"
local network = require "bgi.nn.network"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local SETTINGS = {
  weight_jitter = 0.05, -- a weight initialized to zero would mask the terms that it multiplies
  min_norm = 1e-30,
}

---@param layer bgi.Layer
---@return boolean
local function is_user_defined(layer)
  return layer.type == "custom" and not layer.built_in
end

---@param layer bgi.Layer
---@return boolean
local function contains_user_defined(layer)
  for _, child in ipairs(layer.layers or {}) do
    if contains_user_defined(child) then
      return true
    end
  end
  return is_user_defined(layer)
end

---Appends the log norm of an output and a random projection of its direction.
---@param statistics number[]
---@param output bgi.Tensor
---@param rng bgi.Rng
local function append_statistics(statistics, output, rng)
  local values = output:cast "float64"
  local norm = values:norm():item() + SETTINGS.min_norm
  local is_finite = norm < math.huge
  table.insert(statistics, is_finite and math.log(norm) or 0)
  table.insert(statistics, is_finite and (values * rng:normal(values:shape())):sum():item() / norm or 0)
end

---@param name string of the network
---@param layers? bgi.Layer
---@param input_shape integer[]
---@param named_shapes table<string, integer[]>
---@param gains? number[] each custom layer is also probed on these multiples of its input, to cover other regimes
---@return table<string, number[]>? probes by layer name, or nil if there is no custom layer
local function probe_network(name, layers, input_shape, named_shapes, gains)
  if not (layers and contains_user_defined(layers)) then
    return nil
  end
  local rng, probes, named_inputs = random.new(0), {}, {}
  local model = network.build(name, layers, { input = input_shape, named = named_shapes, rng = rng })
  local weights = tree.map(model.weights, function(weight, key)
    return weight + SETTINGS.weight_jitter * rng:fork("jitter " .. key):normal(weight:shape(), "float32")
  end)
  for _, key in ipairs(check.get_sorted_keys(named_shapes)) do
    named_inputs[key] = rng:normal(named_shapes[key])
  end
  network.observe_layers(model, weights, rng:normal(input_shape), named_inputs, function(context, layer, x, output)
    if not is_user_defined(layer) then
      return
    end
    probes[layer.name] = probes[layer.name] or {}
    append_statistics(probes[layer.name], output, rng)
    for _, gain in ipairs(gains or {}) do
      local succeeded, scaled_output = pcall(context.run, context:copy(), layer, gain * x)
      append_statistics(probes[layer.name], succeeded and scaled_output or x, rng) -- a layer may reject such an input
    end
  end)
  return probes
end

return probe_network

-- Networks in float32: results, gradients and training. bench/peers/cases/networks.py gives the layers and weights.

local bgi = require "bgi"
local tree = require "bgi.util.tree"

---@type table<string, bench.Case>
local cases = {}

---@param layer_specs any[][] each layer's name and arguments
---@return bgi.Layer
local function make_sequential(layer_specs)
  local layers = {}
  for i, layer in ipairs(layer_specs) do
    layers[i] = bgi.nn[layer[1]](table.unpack(layer, 2))
  end
  return bgi.nn.sequential(layers)
end

---@param inputs table<string, any>
---@return bgi.Network
local function load_network(inputs)
  local network = bgi.nn.network(make_sequential(inputs.layers), { input = inputs.x[1]:shape() })
  for name, weight in pairs(network.weights) do
    weight:set(inputs[name] or weight)
  end
  return network
end

---@param network bgi.Network
---@param x bgi.Tensor
---@return function
local function make_gradient(network, x)
  local compiled = bgi.compile(function(example)
    local gradients = bgi.grad(function(weights)
      return (network:apply(weights, example) ^ 2):sum()
    end)(network.weights)
    return tree.map(gradients, bgi.batch_mean)
  end)
  return function() return compiled(bgi.each(x))["1.weight"] end
end

for name in ("thin_1 thin_33 strided_1 strided_512 wide_7 large_1 decoder_65 dense_1 dense_512"):gmatch "%S+" do
  cases[name] = function(inputs)
    local network = load_network(inputs)
    local compiled = bgi.compile(function(example) return network(example) end)
    return function() return compiled(bgi.each(inputs.x)) end
  end
  cases[name .. "_gradient"] = function(inputs)
    return make_gradient(load_network(inputs), inputs.x)
  end
end

function cases.compile(inputs)
  local network = load_network(inputs)
  return function() return make_gradient(network, inputs.x)() end
end

function cases.train_dense(inputs)
  local trainer = bgi.wgan.trainer {
    data = inputs.data,
    latent = inputs.latent,
    generator = make_sequential(inputs.generator),
    critic = make_sequential(inputs.critic),
    batch = inputs.batch,
    rounds = 1000000,
    precision = "float32",
  }
  return function() trainer:step() end
end

cases.train_images = cases.train_dense

return cases

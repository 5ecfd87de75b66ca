-- A diffusion U-Net at 64x64, the same as in peers/denoiser_torch.py. denoise64 is one Adam step of denoising on a
-- batch of 16, and guide64 is a forward pass and one input gradient on a batch of 32.

local bgi = require "bgi"

local nn = bgi.nn

local WIDTHS, EMBEDDING_SIZE, SHAPE = { 32, 64, 64, 64 }, 64, { 64, 64, 1 }

---@param x bgi.Tensor
---@return bgi.Tensor
local function silu(x)
  return x * bgi.sigmoid(x)
end

---@param context bgi.LayerContext
---@param name string
---@param x bgi.Tensor
---@param width integer
---@return bgi.Tensor
local function apply_block(context, name, x, width)
  local modulation = context:apply(name .. "_modulation", nn.dense(2 * width), context:named "embedding")
  local scale, shift = modulation:slice { 1, width }, modulation:slice { width + 1, 2 * width }
  local hidden = context:apply(name .. "_first", nn.conv(width), silu(x)) * (1 + scale) + shift
  local skip = x:shape()[3] == width and x or context:apply(name .. "_skip", nn.conv(width, { kernel = 1 }), x)
  return skip + context:apply(name .. "_second", nn.conv(width), silu(hidden))
end

local unet = nn.custom("benchmark_unet", function(x, context)
  local hidden, skips = context:apply("head", nn.conv(WIDTHS[1]), x), {}
  for level, width in ipairs(WIDTHS) do
    hidden = apply_block(context, "down" .. level, level > 1 and bgi.downsample(hidden) or hidden, width)
    skips[level] = hidden
  end
  for level = #WIDTHS - 1, 1, -1 do
    local reduced = context:apply("reduce" .. level, nn.conv(WIDTHS[level], { kernel = 1 }), hidden)
    hidden = apply_block(context, "up" .. level, bgi.upsample(reduced) + skips[level], WIDTHS[level])
  end
  return context:apply("tail", nn.conv(1), silu(hidden))
end)

---@param batch_size integer
---@return bgi.Network network
---@return table<string, bgi.Each> batch
local function prepare_inputs(batch_size)
  local rng, batch = bgi.rng(1), {}
  for _, name in ipairs { "x", "target" } do
    batch[name] = bgi.each(rng:normal({ batch_size, table.unpack(SHAPE) }, "float32"))
  end
  batch.embedding = bgi.each(rng:normal({ batch_size, EMBEDDING_SIZE }, "float32"))
  return nn.network(unet, { input = SHAPE, named = { embedding = { EMBEDDING_SIZE } }, rng = rng }), batch
end

local benchmarks = {}

---@param precision string
---@return function workload
---@return string precision
function benchmarks.denoise64(precision)
  local network, batch = prepare_inputs(16)
  local weights, optimizer = {}, bgi.optim.adam { rate = 1e-4, momentum = 0.9, decay = 0.999 }
  for name, weight in pairs(network.weights) do
    weights[name] = bgi.variable(weight)
  end
  local state = optimizer:start(weights)
  local run_step = bgi.compile(function(example)
    local gradients = bgi.grad(function(values)
      return ((network:apply(values, example.x, { embedding = example.embedding }) - example.target) ^ 2):mean()
    end)(weights)
    for name, gradient in pairs(gradients) do
      gradients[name] = bgi.batch_mean(gradient)
    end
    optimizer:update(weights, state, gradients, 1e-4)
  end, { precision = precision == "bf16" and "bfloat16" or "float32" })
  return function()
    run_step(batch)
  end, precision
end

---@return function workload
---@return string precision
function benchmarks.guide64()
  local network, batch = prepare_inputs(32)
  local compute_gradient = bgi.compile(function(example)
    return bgi.grad(function(x)
      return (network(x, { embedding = example.embedding }) * example.target):sum()
    end)(example.x)
  end)
  return function()
    compute_gradient(batch)
  end, "f32"
end

return benchmarks

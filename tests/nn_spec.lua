local bgi = require "bgi"
local numeric = require "numeric"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails
local FLOAT32_TOLERANCE = 1e-6

-- Runs layers on x with the given weights, and initial values for the rest.
local function run_layers(layers, x, weights, named)
  local shapes, values = {}, {}
  for name, value in pairs(named or {}) do
    values[name] = bgi.tensor(value)
    shapes[name] = values[name]:shape()
  end
  x = bgi.tensor(x)
  local net = nn.network(layers, { input = x:shape(), named = shapes })
  for name, weight in pairs(weights or {}) do
    net.weights[name] = bgi.tensor(weight, "float32"):reshape(net.weights[name]:shape())
  end
  local y = net(x, values)
  assert.same(net.output, y:shape())
  assert_close(y, bgi.compile(net)(bgi.each(bgi.stack { x, x }), values)[2], FLOAT32_TOLERANCE, "compiled")
  return y
end

local function assert_output(expected, ...)
  local y = run_layers(...)
  local one_channel = y:rank() == 3 and y:shape()[3] == 1
  assert_close(expected, one_channel and y:slice({}, {}, 1) or y, FLOAT32_TOLERANCE)
end

describe("layers", function()
  local image = { { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }

  it("dense flattens its input", function()
    local weights = { weight = { { 1, 0 }, { 0, 1 }, { 1, 1 }, { -1, 2 } }, bias = { 10, 20 } }
    assert_output({ 10, 33 }, nn.dense(2), { { 1, 2 }, { 3, 4 } }, weights)
    assert.equal(8, nn.network(nn.dense(2, { bias = false }), { input = { 4 } }):size())
  end)

  it("conv pads with zeros, strides, and does not flip its kernel", function()
    local right = { weight = { { 0, 0, 0 }, { 0, 1, 10 }, { 0, 0, 0 } }, bias = { 0.5 } }
    assert_output({ { 21.5, 32.5, 3.5 }, { 54.5, 65.5, 6.5 }, { 87.5, 98.5, 9.5 } }, nn.conv(1), image, right)
    assert_output({ { 21.5, 3.5 }, { 87.5, 9.5 } }, nn.conv(1, { stride = 2 }), image, right)
    assert_output({ { 65.5 } }, nn.conv(1, { padding = 0 }), image, right)
    assert_output({ { { 7, 10 } } }, nn.conv(2, { kernel = 1 }), { { { 1, 2 } } }, { weight = { { 1, 2 }, { 3, 4 } } })
  end)

  it("conv_transposed adds a scaled copy of its kernel at every pixel", function()
    local kernel = { weight = { { 1, 2 }, { 3, 4 } } }
    local strided, overlapping = { kernel = 2, stride = 2 }, { kernel = 2, padding = 0 }
    assert_output({ { 1, 2, 10, 20 }, { 3, 4, 30, 40 } }, nn.conv_transposed(1, strided), { { 1, 10 } }, kernel)
    assert_output({ { 1, 12, 20 }, { 3, 34, 40 } }, nn.conv_transposed(1, overlapping), { { 1, 10 } }, kernel)
  end)

  it("change the size and the shape", function()
    assert_output({ { 1, 1, 2, 2 }, { 1, 1, 2, 2 } }, nn.upsample(), { { 1, 2 } })
    assert_output({ { 1, 2, 5, 6 }, { 3, 4, 7, 8 } }, nn.pixel_shuffle(), { { { 1, 2, 3, 4 }, { 5, 6, 7, 8 } } })
    assert_output({ { 3.5, 5.5 } }, nn.downsample(), { { 1, 2, 3, 4 }, { 5, 6, 7, 8 } })
    assert_output({ { 1, 2, 3, 0 }, { 4, 5, 6, 0 } }, nn.crop { 2, 4 }, image)
    assert_output({ { 1, 4 }, { 2, 5 }, { 3, 6 } }, nn.sequential { nn.reshape { 2, 3 }, nn.transpose { 2, 1 } },
      { 1, 2, 3, 4, 5, 6 })
  end)

  it("normalize each pixel, each channel, or by frozen statistics", function()
    local x, one, two = { { { 1, 3 }, { 5, 1 } } }, 1 / math.sqrt(1 + 1e-5), 2 / math.sqrt(4 + 1e-5)
    assert_output({ { { -one, one }, { two, -two } } }, nn.layer_norm { affine = false }, x)
    local affine = { weight = { 2, 3 }, bias = { 10, 0 } }
    assert_output({ { { 10 - 2 * two, 3 * one }, { 10 + 2 * two, -3 * one } } }, nn.instance_norm(), x, affine)
    local linear = { ["scale.weight"] = { 1, 0 }, ["shift.weight"] = { 0, 5 } }
    local expected = { { { -3 * two, 10 + one }, { 3 * two, 10 - one } } }
    assert_output(expected, nn.instance_norm { condition = "z" }, x, linear, { z = { 2 } })
    affine.running_mean, affine.running_var = { 1, 2 }, { 3, 8 }
    assert_output({ { { 10, 1 }, { 14, -1 } } }, nn.batch_norm { epsilon = 1 }, x, affine)
  end)

  it("activations", function()
    local exp, x = math.exp, { -2, 0, 1 }
    assert_output({ -0.6, 0, 1 }, nn.leaky_relu(0.3), x)
    assert_output({ 0, 0, 1 }, nn.relu(), x)
    assert_output({ exp(-2) - 1, 0, 1 }, nn.elu(), x)
    assert_output({ -2 / (1 + exp(2)), 0, 1 / (1 + exp(-1)) }, nn.silu(), x)
    assert_output({ -2 * 0.02275013, 0, 0.84134475 }, nn.gelu(), x)
    assert_output({ -0.96402758, 0, 0.76159416 }, nn.tanh(), x)
    assert_output({ 1 / (1 + exp(2)), 0.5, 1 / (1 + exp(-1)) }, nn.sigmoid(), x)
    assert_output({ math.log(1 + exp(-2)), math.log(2), math.log(1 + exp(1)) }, nn.softplus(), x)
    assert_output({ -5, 1, 4 }, nn.scale(3, 1), x)
  end)

  it("two_material gates between the background and a value", function()
    local fields = run_layers(nn.two_material(), { -5, 5, 0, 5, 5, 9, 0.2, 0.2, 1, -90 }):totable()
    assert.near(-1, fields[1], FLOAT32_TOLERANCE) -- a closed gate
    assert.near((fields[2] - 1) / 2, fields[3], FLOAT32_TOLERANCE) -- a half-open one
    assert(-1 < fields[2] and fields[2] < fields[4])
    assert.near(-1, fields[5], FLOAT32_TOLERANCE) -- no value crosses the background
    assert_output({ { -1, fields[2] } }, nn.two_material(), { { { -5, 9 }, { 5, 0.2 } } })
    assert_output({ 1, -fields[2] }, nn.two_material { background = 1 }, { -5, 5, 9, 0.2 })
  end)

  it("refer to named values", function()
    local start, z = nn.sequential { nn.keep "a", nn.scale(10) }, { z = { 7 } }
    assert_output({ 11, 22 }, nn.sequential { start, nn.add "a" }, { 1, 2 })
    assert_output({ 10, 40 }, nn.sequential { start, nn.multiply "a" }, { 1, 2 })
    assert_output({ 1, 2, 7 }, nn.sequential { start, nn.use "a", nn.concat "z" }, { 1, 2 }, nil, z)
    assert_output({ { { 1, 7 }, { 2, 7 } } }, nn.concat "z", { { 1, 2 } }, nil, z)
  end)

  it("residual adds its input, through a linear map where the channels change", function()
    assert_output({ 3, 6 }, nn.residual { nn.scale(2) }, { 1, 2 })
    assert_output({ 321 + 4 }, nn.residual { nn.dense(1) }, { 1, 2, 3 },
      { ["1.weight"] = { 1, 10, 100 }, ["skip.weight"] = { 1, 0, 1 } })
  end)

  it("custom layers have weights", function()
    local layer = nn.custom("weighted square", function(x, context) return x * x * context:weight("w", { 2 }) end)
    assert_output({ 3, 16 }, layer, { 1, 2 }, { w = { 3, 4 } })
  end)

  it("have initial weights that preserve the variance", function()
    local weights = nn.network(nn.sequential { nn.conv(32), nn.dense(16, { gain = 2 }) }, { input = { 2, 2, 16 } })
      .weights
    assert.near(1 / 12, weights["1.weight"]:sd():item(), 0.004)
    assert.near(2 / math.sqrt(128), weights["2.weight"]:sd():item(), 0.01)
  end)

  it("name the layer in an error", function()
    assert_fails("expected an image but got 4.*layer 2: conv",
      function() run_layers(nn.sequential { nn.dense(4), nn.conv(1) }, { 1 }) end)
    assert_fails("no value is named 'skpi' %(did you mean 'skip'", function()
      run_layers(nn.sequential { nn.keep "skip", nn.add "skpi" }, { 1 })
    end)
    assert_fails("call it, as in nn.tanh", function() nn.sequential { nn.tanh } end)
  end)
end)

describe("default networks", function()
  it("fit fields of any shape", function()
    local defaults = require "bgi.nn.defaults"
    for _, shape in ipairs { {}, { 5 }, { 8, 8 }, { 37, 50 }, { 40, 33, 3 }, { 3, 400 }, { 2, 3, 2, 2 } } do
      local generator = nn.network(defaults.create_generator(shape), { input = { 4 } })
      assert.no_error(function() require("bgi.nn.network").check_output(generator, shape) end)
      assert.same({ 1 }, nn.network(defaults.create_encoder(shape, 1), { input = shape }).output)
    end
  end)
end)

describe("optimizers", function()
  local GRADIENTS = { 0.5, -2, 0.25, 1 }

  local function run_optimizer(optimizer)
    local weights = { w = bgi.variable(bgi.tensor { 1 }) }
    local state = optimizer:start(weights)
    local step = bgi.compile(function(gradient, rate) optimizer:update(weights, state, { w = gradient }, rate) end)
    for i, gradient in ipairs(GRADIENTS) do
      step(bgi.tensor { gradient }, optimizer:rate_at(i, #GRADIENTS))
    end
    return weights.w:item()
  end

  it("Adam follows its formula", function()
    local w, mean, square = 1, 0, 0
    for t, g in ipairs(GRADIENTS) do
      mean, square = 0.8 * mean + 0.2 * g, 0.95 * square + 0.05 * g * g
      w = w - 0.1 * mean / (1 - 0.8 ^ t) / math.sqrt(square / (1 - 0.95 ^ t))
    end
    local options = { rate = 0.1, momentum = 0.8, decay = 0.95, epsilon = 1e-14, schedule = "constant" }
    assert.near(w, run_optimizer(bgi.optim.adam(options)), 1e-12)
  end)

  it("RMSprop follows its formula", function()
    local w, square = 1, 0
    for t, g in ipairs(GRADIENTS) do
      square = 0.9 * square + 0.1 * g * g
      w = w - 0.1 * (5 - t) / 4 * g / (math.sqrt(square) + 0.01)
    end
    assert.near(w, run_optimizer(bgi.optim.rmsprop { rate = 0.1, epsilon = 0.01 }), 1e-12)
  end)

  it("apply warm-up and a learning rate schedule", function()
    local optimizer = bgi.optim.rmsprop { rate = 2, schedule = "cosine", warmup = 4 }
    assert.near(0.5, optimizer:rate_at(1, 100), 1e-12)
    assert.near(1, optimizer:rate_at(51, 100), 1e-12)
    assert.near(0, optimizer:rate_at(500, 100), 1e-12)
    assert_fails("below 1", function() bgi.optim.adam { momentum = 1 } end)
  end)
end)

-- 3-D and dilated convolutions. bench/oracles/pytorch_layers.py wrote the expected values.

local bgi = require "bgi"
local numeric = require "numeric"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local FIXTURE, STORED_ELEMENTS = bgi.load "tests/fixtures/pytorch_layers.safetensors", 64

local function make_values(shape, frequency)
  local squares = bgi.cumsum(bgi.ones(shape):reshape { -1 }) ^ 2
  return bgi.sin(frequency * (squares - 1009 * bgi.floor(squares / 1009))):reshape(shape)
end

local function append_axes(shape, ...)
  return table.move({ ... }, 1, select("#", ...), #shape + 1, { table.unpack(shape) })
end

local function compute_with_gradients(convolve, inputs, options)
  local output = convolve(inputs.x, inputs.weights, options)
  local cotangent = make_values(output:shape(), 3):cast(output:dtype())
  local gradients = bgi.grad(function(arguments)
    return (convolve(arguments.x, arguments.weights, options) * cotangent):sum()
  end)(inputs)
  return { output = output, input_gradient = gradients.x, weight_gradient = gradients.weights }
end

describe("3-D and dilated convolutions", function()
  for index, case in ipairs(bgi.json.decode(FIXTURE.metadata.convolutions)) do
    local size, channels, filters, kernel, options = table.unpack(case)
    for name, input_channels in pairs { conv = channels, conv_transposed = filters } do
      it(("agree with PyTorch, with both gradients: %s, case %d"):format(name, index), function()
        local x = make_values(append_axes(size, input_channels), 1)
        local weights = make_values(append_axes(kernel, channels, filters), 2)
        local function compare(dtype, tolerance)
          local inputs = { x = x:cast(dtype), weights = weights:cast(dtype) }
          for part, actual in pairs(compute_with_gradients(bgi[name], inputs, options)) do
            local step = math.max(actual:count() // STORED_ELEMENTS, 1) | 1
            local expected = FIXTURE.tensors[("%s.%d.%s"):format(name, index, part)]
            assert_close(expected, actual:reshape({ -1 }):slice { 1, -1, step }, tolerance, part)
          end
        end
        compare("float64", 1e-12)
        numeric.run_for_each_isa(function() compare("float32", 2e-5) end)
      end)
    end
  end

  it("are adjoint to each other with the default padding", function()
    local rng = bgi.rng(1)
    for _, options in ipairs { {}, { stride = 2 }, { dilation = 2 }, { dilation = 3 }, { stride = 2, dilation = 2 } } do
      local x, weights = rng:normal { 4, 6, 8, 2 }, rng:normal { 3, 4, 2, 2, 3 }
      local output = bgi.conv(x, weights, options)
      local stride, y = options.stride or 1, rng:normal(output:shape())
      assert.same({ 4 // stride, 6 // stride, 8 // stride, 3 }, output:shape())
      assert_close((output * y):sum(), (x * bgi.conv_transposed(y, weights, options)):sum())
    end
  end)

  it("give the same result for a single channel as for one of two", function()
    local rng = bgi.rng(4)
    local x, weights = rng:normal { 6, 7, 8, 1 }, rng:normal { 3, 3, 4, 1, 1 }
    local two_filters, two_channels = bgi.concat({ weights, weights }, 5), bgi.concat({ weights, weights }, 4)
    for _, options in ipairs { {}, { stride = 2, dilation = 2 }, { padding = 0 } } do
      assert_close(bgi.conv(x, two_filters, options):slice({}, {}, {}, { 1, 1 }), bgi.conv(x, weights, options))
      assert_close(bgi.conv_transposed(x, two_channels, options):slice({}, {}, {}, { 1, 1 }),
        bgi.conv_transposed(x, weights, options))
    end
  end)

  it("have correct first and second derivatives", function()
    local rng = bgi.rng(2)
    for _, convolve in ipairs { bgi.conv, bgi.conv_transposed } do
      for _, options in ipairs { { stride = 2 }, { dilation = 2 } } do
        local function compute_loss(point) -- the input and the weights, as one vector
          local x, weights = point:slice({ 1, 72 }):reshape { 3, 4, 3, 2 },
            point:slice({ 73, -1 }):reshape { 3, 3, 3, 2, 2 }
          return bgi.sin(convolve(x, weights, options)):sum()
        end
        local point = 0.5 * rng:normal { 180 }
        assert.is_true(bgi.check_gradient(compute_loss, point).ok)
        assert.is_true(bgi.check_gradient(bgi.grad(compute_loss), point).ok)
      end
    end
  end)

  it("give each example of a batch its own result, and sum the weight gradients", function()
    local rng = bgi.rng(3)
    local x, weights = rng:normal({ 3, 4, 8, 8, 16 }, "float32"), rng:normal({ 3, 3, 3, 16, 16 }, "float32") / 20
    local function compute_loss(shared, example)
      return bgi.sin(bgi.conv(example, shared)):sum()
    end
    local outputs, gradient = bgi.compile(function(example, shared)
      return bgi.conv(example, shared), bgi.batch_sum(bgi.grad(compute_loss)(shared, example))
    end)(bgi.each(x), weights)
    local expected_gradient = 0
    for index = 1, #x do
      assert_close(bgi.conv(x[index]:cast "float64", weights:cast "float64"), outputs[index], 1e-5)
      expected_gradient = expected_gradient + bgi.grad(compute_loss)(weights:cast "float64", x[index]:cast "float64")
    end
    assert_close(expected_gradient, gradient, 1e-5)
  end)

  it("reject mismatched shapes and options", function()
    local x, weights = bgi.ones { 4, 4, 4, 2 }, bgi.ones { 3, 3, 3, 2, 1 }
    assert_fails("expected a volume .* but got 4x4x2 and 3x3x3x2x1", function() bgi.conv(x[1], weights) end)
    assert_fails("padding has 2 elements, expected 3", function() bgi.conv(x, weights, { padding = { 1, 1 } }) end)
    assert_fails("the kernel, 3x3x3, is larger", function() bgi.conv(x, weights, { padding = 0, dilation = 2 }) end)
  end)
end)

local bgi = require "bgi"
local numeric = require "numeric"
local core_ops = require "bgi.core.ops"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

describe("compiled functions", function()
  it("differentiate to any order, and do not confuse nested gradients", function()
    assert_close(-math.cos(1), bgi.grad(bgi.grad(bgi.grad(bgi.sin)))(1))
    assert_close(1, bgi.grad(function(x)
      return x * bgi.grad(function(y)
        return x + y
      end)(x)
    end)(1))
    assert_close({ 0, 0 }, bgi.grad(function()
      return 3
    end)(bgi.tensor { 1, 2 }))
  end)

  it("return a row for each example even where the result does not depend on it", function()
    local gradient = bgi.compile(bgi.grad(function(x)
      return 3 * x:sum()
    end))
    assert_close({ { 3, 3 }, { 3, 3 }, { 3, 3 } }, gradient(bgi.each(bgi.zeros { 3, 2 })))
  end)

  it("treat captured tensors as constants, and read numbers and variables at each call", function()
    local captured, variable = bgi.tensor { 1 }, bgi.variable(bgi.tensor { 10 })
    local f = bgi.compile(function(x)
      return captured + variable + x
    end)
    assert_close({ 111 }, f(100))
    captured:set(2)
    variable:set(20)
    assert_close({ 221 }, f(200))
  end)

  it("trace again after a captured value is reassigned, and only then", function()
    local scale, settings, offset, trace_count = 1, { model = { power = 1 }, unused = 0 }, bgi.tensor(0), 0
    local compute_power = bgi.compile(function(x) return x ^ settings.model.power end)
    local function compute_value(x)
      trace_count = trace_count + 1
      return scale * compute_power(x) + offset
    end
    local f = bgi.compile(compute_value)
    assert_close(3, f(3))
    settings.unused = 1
    assert_close(4, f(4))
    assert.equal(1, trace_count)
    scale = 5
    assert_close(15, f(3))
    settings.model.power = 2
    assert_close({ 45 }, f(bgi.each(bgi.tensor { 3 })))
    offset = bgi.tensor(1)
    assert_close(46, f(3))
    scale = 0 / 0
    f(3)
    f(3)
    assert.equal(5, trace_count)
  end)

  it("see reassigned values through bgi.grad, and reassigned globals", function()
    local scale = 2
    local gradient = bgi.compile(bgi.grad(function(x) return scale * x end))
    assert_close(2, gradient(1))
    scale = 7
    assert_close(7, gradient(1))
    local input = "a = 1\nf = bgi.compile(function(x) return a * x end)\nf(2)\na = 5\nf(2)\n"
    assert.equal("2\n10\n", require("shell").bgi({ input = input }).out)
  end)

  it("assign after every read", function()
    local a, b = bgi.variable(bgi.tensor { 1, 2 }), bgi.variable(bgi.tensor { 3, 4 })
    bgi.compile(function()
      bgi.assign(a, b)
      bgi.assign(b, a)
    end)()
    assert_close({ 3, 4, 1, 2 }, bgi.concat { a, b })
    local old = bgi.compile(function(x)
      local mean = bgi.batch_mean(x)
      bgi.assign(a, a:slice { 2, 1, -1 } + mean)
      bgi.assign(b, b + mean)
      return bgi.exp(b * mean):sum()
    end)(bgi.each(bgi.tensor { 0, 2 }))
    assert_close({ 5, 4, 2, 3 }, bgi.concat { a, b })
    assert_close(math.exp(1) + math.exp(2), old)
  end)

  it("draw fresh random numbers for each example and call", function()
    local f, rng = bgi.compile(function(x, traced_rng)
      return x + traced_rng:normal() + traced_rng:uniform(0, 1, { 2 })
    end), bgi.rng(1)
    local first = f(bgi.each(bgi.zeros { 4000 }), rng)
    assert_close({ 0.5, 0.5 }, first:mean(1), 0.06)
    assert_close(math.sqrt(13 / 12), first:sd(), 0.04)
    assert.not_same(first:totable(), f(bgi.each(bgi.zeros { 4000 }), rng):totable())
  end)

  it("agree with eager evaluation on random expressions", function()
    local operations = {
      core_ops.add,
      core_ops.mul,
      core_ops.maximum,
      core_ops.atan2,
      function(a)
        return bgi.tanh(a):transpose()
      end,
      function(a, b)
        return a - b:mean { 1, keep = true }
      end,
      function(a, b)
        return bgi.sin(a:slice({ -1, 1, -1 }, {})) * b[2]
      end,
      function(a, b)
        return core_ops.leaky(bgi.matmul(a, b) / 8 + b[1], 0.1)
      end,
      function(a, b)
        return bgi.upsample(bgi.downsample(a)) + (b:reshape { 36 } * 0.5):reshape { 6, 6 }
      end,
    }
    for seed = 1, 30 do
      local function f(x, w)
        local rng, values = bgi.rng(seed), { x, w, bgi.rng(seed):normal({ 6, 6 }, x:dtype()) }
        for _ = 1, 40 do
          local a, b = values[rng:integer(math.max(#values - 3, 1), #values)], values[rng:integer(1, #values)]
          values[#values + 1] = operations[rng:integer(1, seed % 2 == 0 and 3 or #operations)](a, b)
        end
        return bgi.tanh(values[#values]) + bgi.tanh(values[#values // 2])
      end
      local dtype = seed % 3 == 0 and "float64" or "float32"
      local xs, w = bgi.rng(-seed):uniform(-1, 1, { 21, 6, 6 }, dtype),
        bgi.rng(seed + 99):uniform(-1, 1, { 6, 6 }, dtype)
      local per_example, sum = bgi.compile(function(x, shared)
        return f(x, shared) + 0 * x, bgi.batch_sum(f(x, shared))
      end)(bgi.each(xs), w)
      assert_close(f(xs[20], w), per_example[20], 1e-4)
      assert_close(per_example:sum(1), sum, 1e-5)
    end
  end)

  it("give the gradient of upsampling and convolution under its rewrite", function()
    local rng = bgi.rng(2)
    local x, w, y = rng:normal { 3, 5, 2 }, rng:normal { 3, 3, 2, 4 }, rng:normal { 6, 10, 4 }
    local function loss(point)
      return (bgi.conv(bgi.upsample(point[1]), point[2]) * y):sum()
    end
    local value, gradient = bgi.value_and_grad(loss) { x, w }
    local dx, dw = rng:normal(x:shape()), rng:normal(w:shape())
    assert_close(loss { x, w }, value)
    assert_close(loss { dx, w }, (gradient[1] * dx):sum())
    assert_close(loss { x, dw }, (gradient[2] * dw):sum())
  end)

  it("give the gradient of a convolution of upsampled channels concatenated with others", function()
    local rng = bgi.rng(3)
    local point = { rng:normal { 3, 5, 2 }, rng:normal { 6, 10, 3 }, rng:normal { 3, 3, 5, 4 } }
    local y = rng:normal { 6, 10, 4 }
    for first = 1, 2 do
      local function loss(x)
        local parts = { bgi.upsample(x[1]), x[2] }
        return (bgi.conv(bgi.concat({ parts[first], parts[3 - first] }, 3), x[3]) * y):sum()
      end
      local value, gradient = bgi.value_and_grad(loss)(point)
      local dw = rng:normal(point[3]:shape())
      assert_close(loss(point), value)
      assert_close(loss { point[1], 0 * point[2], point[3] }, (gradient[1] * point[1]):sum())
      assert_close(loss { 0 * point[1], point[2], point[3] }, (gradient[2] * point[2]):sum())
      assert_close(loss { point[1], point[2], dw }, (gradient[3] * dw):sum())
    end
  end)

  it("run an operator on a batch inside a trace too", function()
    local double = require("bgi.autodiff.compile").make_batched_operator(1, function(x)
      return 2 * x:sum()
    end)
    local batch = bgi.tensor { { 1, 2 }, { 3, 4 } }
    assert_close({ 6, 14 }, double(batch))
    assert_close({ 6, 14 }, bgi.compile(double)(batch))
  end)

  it("reject operations that cannot be traced", function()
    local function make_traced_call(f)
      return function()
        bgi.compile(f)(bgi.each(bgi.tensor { 1, 2 }))
      end
    end
    assert_fails("bgi.where", make_traced_call(function(x)
      return x > 0 and x or -x
    end))
    assert_fails("bgi.where", make_traced_call(function(x)
      return x:item()
    end))
    assert_fails("cannot depend on a sum over the batch", make_traced_call(function(x)
      return x - bgi.batch_mean(x)
    end))
    assert_fails("differentiate one example's loss", make_traced_call(bgi.grad(bgi.batch_sum)))
    assert_fails("must return one number, but returns 2", function()
      bgi.grad(bgi.exp)(bgi.tensor { 1, 2 })
    end)
    local leaked
    make_traced_call(function(x)
      leaked = x
    end)()
    assert_fails("made inside a traced function", function()
      return leaked + 1
    end)
  end)

  it("name the example that failed", function()
    local lookup_table = bgi.tensor { 5, 6 }
    assert_fails("row index.*example 3 of 3", function()
      bgi.compile(function(row)
        return lookup_table:take(row)
      end)(bgi.each(bgi.tensor { { 1 }, { 2 }, { 9 } }))
    end)
  end)
end)

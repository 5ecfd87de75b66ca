-- Compares bgi.loop with the same steps unrolled.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local function run_unrolled(options)
  local state, observations = options.state, {}
  for i = 1, options.steps do
    state = options.step(state, bgi.tensor(i), tree.map(options.inputs or {}, function(rows) return rows[i] end))
    if options.observe and i % (options.every or 1) == 0 then
      observations[#observations + 1] = options.observe(state)
    end
  end
  return state, observations[1] and bgi.stack(observations)
end

local function assert_trees_close(expected, actual, tolerance)
  local leaves = tree.flatten(actual)
  assert.equal(#tree.flatten(expected), #leaves)
  for i, leaf in ipairs((tree.flatten(expected))) do
    assert_close(leaf, leaves[i], tolerance or 1e-11)
  end
end

-- A forced pendulum chain, which uses a state of two parts, the index, a sequence and captured values.
local function make_pendulum_loss(loop, every)
  return function(p)
    local stiffness = bgi.exp(p.k)
    local last, observations = loop {
      steps = 12,
      every = every,
      state = { angle = p.start, speed = bgi.zeros { 3 } },
      inputs = { force = p.force },
      step = function(s, i, row)
        local speed = s.speed + 0.1 * (row.force * bgi.cos(i) - stiffness * bgi.sin(s.angle) - p.k:sum() * s.speed)
        return { angle = s.angle + 0.1 * speed, speed = speed }
      end,
      observe = function(s) return s.angle[2] * p.k end,
    }
    return (last.speed ^ 2):sum() + bgi.sin(observations):sum()
  end
end

describe("loop", function()
  local rng = bgi.rng(1)
  local point = { k = rng:normal { 3 }, start = rng:normal { 3 }, force = rng:normal { 12, 3 } }

  for _, every in ipairs { 1, 4 } do
    it("gives the value and three derivatives of the unrolled steps, observing every " .. every, function()
      local looped, unrolled = make_pendulum_loss(bgi.loop, every), make_pendulum_loss(run_unrolled, every)
      assert_close(unrolled(point), looped(point))
      local function make_derivative(f)
        return function(p)
          local g = bgi.grad(f)(p)
          return (g.k * g.start):sum() + (g.force ^ 2):sum()
        end
      end
      for _ = 1, 3 do
        assert_trees_close(bgi.grad(unrolled)(point), bgi.grad(looped)(point))
        looped, unrolled = make_derivative(looped), make_derivative(unrolled)
      end
    end)
  end

  it("gives three derivatives where the gradient reads stored stencils and products", function()
    local function make_loss(loop)
      return function(x)
        local last = loop {
          steps = 4,
          state = { x, x * x },
          step = function(s)
            local force = bgi.stencil(bgi.sin(s[1]), { { 0, 1, 0 }, { 1, -4, 2 }, { 0, 1, 0 } })
            return { s[1] + 0.1 * x * force * bgi.matmul(s[2], force), s[1] }
          end,
        }
        return bgi.sin(last[1] * last[2]):sum()
      end
    end
    local looped, unrolled, x = make_loss(bgi.loop), make_loss(run_unrolled), 0.3 * bgi.rng(2):normal { 4, 4 }
    local function make_derivative(f)
      return function(p) return bgi.sin(bgi.grad(f)(p)):sum() end
    end
    for _ = 1, 3 do
      assert_trees_close(bgi.grad(unrolled)(x), bgi.grad(looped)(x), 1e-9)
      looped, unrolled = make_derivative(looped), make_derivative(unrolled)
    end
  end)

  it("runs a batch with some values shared, to the same bytes on any number of threads", function()
    local batch = { k = point.k, start = bgi.each(rng:normal { 300, 3 }), force = point.force }
    local f = bgi.compile(bgi.grad(make_pendulum_loss(bgi.loop, 3)))
    local gradient = numeric.run_with_threads(1, function() return f(batch) end)
    assert_trees_close(bgi.compile(bgi.grad(make_pendulum_loss(run_unrolled, 3)))(batch), gradient)
    assert_trees_close(gradient, numeric.run_with_threads(3, function() return f(batch) end), 0)
  end)

  it("trains many float32 weights inside the step", function()
    local weights = {}
    for i = 1, 16 do
      weights[i] = rng:normal({ 4, 4 }, "float32") / 2
    end
    local function compute_gradient(loop)
      return bgi.compile(function(w, x)
        return tree.map(bgi.grad(function(v)
          local function step(s)
            local y = s[1]
            for _, layer in ipairs(v) do
              y = bgi.tanh(bgi.matmul(y, layer)) + y / 2
            end
            return { y, s[2] + y:sum() }
          end
          return loop({ steps = 2, state = { x, 0 }, step = step })[2]
        end)(w), bgi.batch_mean)
      end)(weights, bgi.each(bgi.rng(2):normal({ 5, 4 }, "float32")))
    end
    assert_trees_close(compute_gradient(run_unrolled), compute_gradient(bgi.loop), 1e-3)
  end)

  it("takes more steps than the node limit of a graph", function()
    local value, derivative = bgi.value_and_grad(function(rate)
      return (bgi.loop { steps = 600000, every = 1000, state = 1, step = function(x) return x + x * rate end })
    end)(1e-6)
    assert_close((1 + 1e-6) ^ 600000, value, 1e-9)
    assert_close(600000 * (1 + 1e-6) ^ 599999, derivative, 1e-9)
  end)

  it("allows a step that ignores or swaps its state", function()
    local function swap(s) return { s[2], s[1], 7, s[3] } end
    assert_trees_close({ 2, 1, 7, 7 }, (bgi.loop { steps = 3, state = { 1, 2, 3, 4 }, step = swap }))
  end)

  it("carries large states that are swapped, duplicated, unchanged or replaced by a shared value", function()
    local shared = rng:normal { 500 }
    local function make_function(loop)
      return bgi.compile(bgi.value_and_grad(function(x)
        local last, observations = loop {
          steps = 5,
          state = { x, 2 * x, 3 * x, 4 * x, 5 * x, 6 * x },
          step = function(s) return { bgi.sin(s[2] * s[3]) + s[4] * s[6], s[1], s[1], s[4], shared, s[5] } end,
          observe = function(s) return s[2] end,
        }
        return (bgi.stack(last) ^ 2):sum() + bgi.sin(observations):sum()
      end))
    end
    for _, x in ipairs { rng:normal { 500 }, bgi.each(rng:normal { 9, 500 }) } do
      assert_trees_close({ make_function(run_unrolled)(x) }, { make_function(bgi.loop)(x) })
    end
  end)

  -- The ballast makes the history long enough for checkpoints. 37 steps leave a remainder after the last segment.
  for _, case in ipairs { { steps = 36 }, { steps = 37 }, { steps = 34, every = 2 }, { steps = 34, every = 17 } } do
    it(("checkpoints %d steps, observing every %d"):format(case.steps, case.every or 1), function()
      local function compute_loss(p, loop, ballast)
        local last, observations = loop {
          steps = case.steps,
          every = case.every,
          state = { x = p.start, ballast = ballast },
          inputs = { force = p.force },
          step = function(s, i, row) return { x = bgi.sin(s.x * p.k + row.force / i), ballast = s.ballast } end,
          observe = function(s) return s.x * p.k end,
        }
        return last.x:sum() + (observations * bgi.linspace(1, 2, #observations):reshape { -1, 1 }):sum()
      end
      local p = { k = point.k, start = point.start, force = rng:normal { case.steps, 3 } }
      local f = bgi.value_and_grad(compute_loss)
      assert_trees_close({ f(p, run_unrolled, bgi.zeros {}) }, { f(p, bgi.loop, bgi.zeros { 1 << 19 }) })
    end)
  end

  it("fails only the example whose step fails", function()
    local iterate_lookup = bgi.compile(function(start)
      local function step(row) return bgi.tensor({ 2, 1, 4 }):take(row) end
      return (bgi.loop { steps = 3, state = start, step = step })
    end)
    assert_close({ { 2 }, { 1 } }, iterate_lookup(bgi.each(bgi.tensor { { 1 }, { 2 } })))
    assert_fails("row index.*example 2 of 2", function() iterate_lookup(bgi.each(bgi.tensor { { 1 }, { 3 } })) end)
  end)

  it("stops at Ctrl-C", function()
    local long_loop = "bgi.loop { steps = 1e7, state = bgi.ones { 99999 }, step = bgi.sin }"
    local directory <close> = shell.make_directory()
    local result = directory:execute {
      "timeout", "-k", 20, "-s", "INT", 1, system.executable(), "-e", long_loop,
    }
    assert.matches("interrupted", result.err)
  end)

  it("rejects invalid options and steps with a specific error", function()
    local function make_loop_call(options)
      options.steps, options.state, options.step = options.steps or 4, options.state or 1, options.step or bgi.sin
      return function() bgi.loop(options) end
    end
    assert_fails("the state is { u = a scalar }, but the step returns { v = a scalar }",
      make_loop_call { state = { u = 1 }, step = function(s) return { v = s.u } end })
    assert_fails("the step's result must be a tensor", make_loop_call { step = function() end })
    assert_fails("multiple of every", make_loop_call { every = 3 })
    assert_fails("a row for each of the 4 steps", make_loop_call { inputs = bgi.ones { 5 } })
    assert_fails("the limit is", make_loop_call { steps = 1e9 })
    assert_fails("sum over the batch", make_loop_call { step = bgi.batch_sum })
    assert_fails("more than 2%^31 elements", function()
      bgi.grad(function(x) return bgi.loop({ steps = 1e7, state = x, step = bgi.sin }):sum() end)(bgi.ones { 999999 })
    end)
    assert_fails("used outside it", function()
      bgi.compile(function(x)
        local leaked
        bgi.loop { steps = 2, state = x, step = function(u)
          leaked = u * 2
          return leaked
        end }
        return leaked
      end)(1)
    end)
  end)
end)

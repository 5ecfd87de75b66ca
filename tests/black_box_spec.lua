-- Lua functions and external programs as models.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local system = require "bgi.core.system"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

-- It branches on a value, which cannot be traced, and runs a program of its own.
local square = bgi.compile(function(x) return x * x end)
local function signed_square(x, scale)
  return square(x) * (x:get(1) > 0 and scale.by or -scale.by)
end

local function signed_square_adjoint(x, scale, g)
  local sign = x:get(1) > 0 and 1 or -1
  return 2 * sign * scale.by * x * g, { by = sign * (x * x * g):sum() }
end

describe("a Lua function as a black box", function()
  local box = bgi.black_box { run = signed_square, adjoint = signed_square_adjoint, shape = { 2 } }
  local function loss(x)
    return (bgi.sin(box(bgi.sin(x), { by = x[2] })) * x):sum()
  end
  local function reference_loss(x)
    return (bgi.sin(bgi.sin(x) ^ 2 * x[2] * bgi.sign(bgi.sin(x[1]))) * x):sum()
  end

  it("gives values and gradients for a batch, on several threads", function()
    local batch = bgi.each(bgi.rng(1):normal { 40, 2 })
    assert_close({ -3, -12 }, box(bgi.tensor { -1, 2 }, { by = 3 }))
    local compiled = bgi.compile(bgi.grad(loss))
    compiled(batch)
    collectgarbage()
    local expected = bgi.compile(bgi.grad(reference_loss))(batch)
    assert_close(expected, numeric.run_with_threads(3, function() return compiled(batch) end))
  end)

  it("works inside a loop, and from a coroutine", function()
    local function differentiate_loop(f)
      return bgi.compile(bgi.grad(function(x)
        return bgi.loop({ steps = 4, every = 2, state = x, step = function(u) return u + f(u) / 9 end }):sum()
      end))(bgi.each(bgi.rng(2):normal { 9, 2 }))
    end
    local expected = differentiate_loop(reference_loss)
    assert_close(expected, numeric.run_with_threads(3, function() return coroutine.wrap(differentiate_loop)(loss) end))
  end)

  it("rejects a gradient that it does not have", function()
    local without_adjoint = bgi.black_box { run = bgi.sin, shape = {} }
    assert_fails("has no adjoint", function() bgi.grad(without_adjoint)(1) end)
    assert_close(math.sin(2), bgi.grad(function(x) return x * without_adjoint(bgi.stop_gradient(x)) end)(2))
    assert_fails("first derivatives only", function()
      bgi.grad(function(x) return bgi.grad(loss)(x):sum() end)(bgi.ones { 2 })
    end)
  end)

  it("reports errors, wrong shapes and missing results", function()
    local function make_call(f)
      return function() bgi.compile(bgi.black_box { run = f, shape = { 2 } })(bgi.ones { 2 }) end
    end
    local line = debug.getinfo(1, "l").currentline + 1
    assert_fails(":" .. line .. ": diverged", make_call(function() error "diverged" end))
    assert_fails("the result must be 2, but is a tensor of 3", make_call(function() return bgi.ones { 3 } end))
    assert_fails("gave no result", make_call(function() end))
    local recursive
    recursive = bgi.compile(bgi.black_box { run = function(x) return recursive(x) end, shape = {} })
    assert_fails("cannot call the compiled function that it is part of", function() recursive(1) end)
  end)

  local function make_posterior(run, adjoint)
    return bgi.posterior {
      prior = { latent = 1, shape = { 1 }, field = function(_, z) return z end },
      forward = bgi.black_box { run = run, adjoint = adjoint, shape = { 1 } },
      noise = bgi.noise.gaussian { sd = 1 },
      data = bgi.tensor { 0 },
    }
  end

  it("is sampled without gradients, and a missing result rejects the proposal", function()
    local half_normal = make_posterior(function(x) return x:get(1) > 0 and x or nil end)
    local fit = half_normal:sample { seed = 1, budget = 1 }
    assert.near(math.sqrt(1 / math.pi), fit:mean():item(), 0.08)
    assert(fit:draws():min():item() > 0 and fit:map():item() > 0)
    assert_fails("has no adjoint", function() half_normal:sample { method = "nuts" } end)
  end)

  it("does not call the adjoint on inputs that had no result", function()
    local half_normal = make_posterior(function(x) return x:get(1) > 0 and x or nil end, function(x, g)
      assert(x:get(1) > 0)
      return g
    end)
    assert.near(math.sqrt(1 / math.pi), half_normal:sample({ seed = 1, budget = 1 }):mean():item(), 0.08)
  end)

  it("stops a sampler at a Lua error", function()
    assert_fails("_spec.lua:%d+: diverged", function() make_posterior(function() error "diverged" end):sample() end)
  end)
end)

describe("an external program as a black box", function()
  local SOLVER = [[
    local bgi = require "bgi"
    assert(arg[1] == "a b; $(c)")
    local x = bgi.load(arg[2])
    bgi.save(arg[#arg], #arg == 3 and x ^ 3 or 3 * x ^ 2 * bgi.load(arg[3]))
    assert(io.open(arg[0] .. ".directories", "a")):write(arg[2]:match "(.*)/", "\n"):close()
  ]]

  it("receives its arguments verbatim, gives values and gradients, and leaves no files", function()
    local directory <close> = shell.make_directory()
    directory:write("solver.lua", SOLVER)
    local command = { system.executable(), directory.path .. "/solver.lua", "a b; $(c)" }
    local cube = bgi.black_box { run = command, adjoint = command, shape = { 2 }, jobs = 2 }
    local xs = bgi.tensor { { 1, 2 }, { 3, 4 }, { 5, 6 } }
    local values, gradients = bgi.compile(bgi.value_and_grad(function(x) return cube(x):sum() end))(bgi.each(xs))
    assert_close((xs ^ 3):sum(2), values)
    assert_close(3 * xs ^ 2, gradients)
    local runs = 0
    for path in directory:read("solver.lua.directories"):gmatch "[^\n]+" do
      runs = runs + 1
      assert.is_false(system.exists(path))
    end
    assert.equal(6, runs)
  end)

  it("reports the cause of a failure", function()
    local function make_call(command)
      return function() bgi.black_box { run = command, shape = {} } (1) end
    end
    assert_fails("cannot start '/no/such/solver'", make_call { "/no/such/solver" })
    local failing_command = { "sh", "-c", "echo diverged >&2; exit 3" }
    assert_fails("ended with status 3; its output ends:\ndiverged", make_call(failing_command))
    assert_fails("wrote 0 of the 1 .npy files", make_call { "true" })
    assert_fails("run must be a function or a table", make_call "solver --fast")
  end)
end)

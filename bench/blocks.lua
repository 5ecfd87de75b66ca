-- Times the building blocks of models on one thread: the minimum of several runs, for one example of a batch.

local bgi = require "bgi"
local system = require "bgi.core.system"

system.threads(1)

local RUNS, BATCH = 5, 4
local rng = bgi.rng(1)
local LAPLACE = bgi.tensor { { 0, -1, 0 }, { -1, 4, -1 }, { 0, -1, 0 } }
local SLOPE = bgi.tensor { { 0, 0, 0 }, { -1, 0, 1 }, { 0, 0, 0 } }

---@param name string
---@param f fun(x: bgi.Tensor): bgi.Tensor
---@param x bgi.Tensor
local function report(name, f, x)
  ---@param at bgi.Tensor
  ---@return bgi.Tensor
  local function loss(at)
    return (f(at) ^ 2):sum()
  end
  local batch, times = bgi.each(x:broadcast { BATCH, table.unpack(x:shape()) }), {}
  for i, compiled in ipairs { bgi.compile(loss), bgi.compile(bgi.value_and_grad(loss)) } do
    times[i] = math.huge
    for _ = 1, RUNS do
      local started = system.cpu_time()
      compiled(batch)
      times[i] = math.min(times[i], (system.cpu_time() - started) * 1e3 / BATCH)
    end
  end
  print(("%-44s %8.3f ms, with its gradient %8.3f ms"):format(name, times[1], times[2]))
end

local affine_map = bgi.tensor({ { 0.95, 0.2, 0 }, { -0.2, 0.95, 0 } }, "float32")
report("cubic warp, 128x128, float32", function(image)
  return bgi.warp(image, affine_map + image:slice({ 1, 2 }, { 1, 3 }) / 100)
end, rng:normal({ 128, 128 }, "float32"))

for _, side in ipairs { 28, 128 } do
  for _, wind in ipairs { 0, 0.5 } do
    report(("sparse solve, %dx%d, %s"):format(side, side, wind == 0 and "symmetric" or "not symmetric"), function(k)
      return bgi.stencil_matrix({ side, side }, LAPLACE + wind * SLOPE + k * LAPLACE):solve(bgi.ones { side, side })
    end, bgi.tensor(1))
  end
end

report("loop, 1000 explicit diffusion steps, 64x64", function(rate)
  local start = bgi.ones { 64, 64 }
  return (bgi.loop { steps = 1000, state = start, step = function(u) return u - rate * bgi.stencil(u, LAPLACE) end })
end, bgi.full({ 64, 64 }, 0.1))

report("transient conduction, 1000 steps, 28x28", bgi.forward.conduction {
  size = { 28, 28 },
  source = 100,
  transient = { time = 1, steps = 1000 },
  sensors = { { 0.5, 0.5 } },
}, bgi.ones { 28, 28 })

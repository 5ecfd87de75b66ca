-- The shipped initial-temperature network: the time of 1,000 draws, and how often it distrusts a measurement.
-- Run it from the top of the source tree.

local bgi = require "bgi"
local rectangles = dofile "experiments/rectangles.lua"
local system = require "bgi.core.system"

local rng = bgi.options().rng
local model = bgi.load_model(bgi.asset "initial_heat.safetensors")
local heat = bgi.forward.diffusion { size = { 28, 28 }, length = 2 * math.pi, diffusivity = 0.64, time = 1 }

local across = bgi.linspace(-1, 1, 28)
local down = across:reshape { 28, 1 }

---@param kind { gain?: number, noise?: number, field?: bgi.Tensor }
---@return bgi.Tensor
local function measure(kind)
  local field = kind.field or (kind.gain or 1) * rectangles.draw(rng, 0, 2, 4)
  return heat(field) + (kind.noise or 1) * rng:normal { 28, 28 }
end

local y, fastest = measure {}, math.huge
for _ = 1, 10 do
  local start = system.now()
  model:sample(y)
  fastest = math.min(fastest, system.now() - start)
end
print(("1000 draws with their maps and verdict: %.0f ms"):format(1e3 * fastest))

for _, kind in ipairs {
  { "as in training", count = 2000 },
  { "noise 1.2", noise = 1.2 },
  { "noise 0.8", noise = 0.8 },
  { "1.5 times as hot", gain = 1.5 },
  { "twice as hot", gain = 2 },
  { "no rectangle", gain = 0 },
  { "a disc in a corner", field = 3 * bgi.less((across - 0.5) ^ 2 + (down - 0.5) ^ 2, 0.16) },
  { "two discs side by side", field = 4 * bgi.less((bgi.abs(across) - 0.55) ^ 2 + down ^ 2, 0.09) },
} do
  local count, untrusted_count = kind.count or 100, 0
  for _ = 1, count do
    untrusted_count = untrusted_count + (model:sample(measure(kind), { draws = 2 }).trusted and 0 or 1)
  end
  print(("%-24s %4d of %4d not trusted"):format(kind[1], untrusted_count, count))
end

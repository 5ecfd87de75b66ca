-- A small experiment to start from: find a blob from its blurred, noisy image.
--
-- To make it your own, change the four numbered parts. The first run trains the prior; later runs reuse it until the
-- examples or the networks change. `bgi -i` on this script leaves `prior`, `posterior` and `fit` at hand.

local bgi = require "bgi"
local nn = bgi.nn

local opt = bgi.options {
  noise = { 0.1, "SD of the noise", kind = "positive" },
  rounds = { 3000, "rounds of training", kind = "count" },
}

local SIZE = 16
local across = bgi.linspace(0, 1, SIZE)
local down = across:reshape { SIZE, 1 }

-- 1. What the unknown looks like. For examples of your own, give `data` below a tensor or a file of them.

---Draws a blob of random position and width.
---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_blob(rng)
  local x = rng:uniform(0.3, 0.7)
  local y = rng:uniform(0.3, 0.7)
  local width = rng:uniform(0.1, 0.2)
  return bgi.exp(-((across - x) ^ 2 + (down - y) ^ 2) / (2 * width ^ 2))
end

-- 2. The prior: a generator that learns to draw such fields. Look at its samples in training/ under --out.
-- A generator suits fields with a few degrees of freedom, like these. For real images, replace this part by
--
--   local prior = bgi.train_diffusion { data = "examples.npy" }
--
-- or start from `bgi copy sparse_ct`.

local prior = bgi.wgan {
  data = bgi.dataset(4000, draw_blob),
  latent = 4,
  generator = nn.sequential {
    nn.dense(64), nn.silu(),
    nn.dense(64), nn.silu(),
    nn.dense(SIZE * SIZE), nn.tanh(), nn.reshape { SIZE, SIZE },
  },
  critic = nn.sequential {
    nn.dense(64), nn.leaky_relu(0.2),
    nn.dense(64), nn.leaky_relu(0.2),
    nn.dense(1),
  },
  rounds = opt.rounds,
}

-- 3. What the instrument measures. Any function of tensor operations will do, and bgi finds its derivatives.

local blur = bgi.forward.diffusion { size = { SIZE, SIZE }, diffusivity = 1, time = 0.005 }

---Returns the measurement of a field, without noise.
---@param field bgi.Tensor
---@return bgi.Tensor
local function measure(field)
  return blur(field)
end

-- 4. The noise and the data: a file given with --data, or else a simulation.

local noise = bgi.noise.gaussian { sd = opt.noise }
local truth, data
if opt.data then
  data = bgi.load(opt.data)
else
  truth = draw_blob(opt.rng)
  data = noise:add(measure(truth), opt.rng)
end

local posterior = bgi.posterior { prior = prior, forward = measure, noise = noise, data = data, paper = opt.paper }
local fit = posterior:sample()
print(fit)

fit:save(opt.out, { truth = truth })
print(("See %s/figure.png"):format(opt.out))

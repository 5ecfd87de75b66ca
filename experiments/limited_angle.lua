-- The holes in an acrylic disc, from an X-ray scan over as little as 30 degrees.
--
-- --data takes a .mat file of the Helsinki Tomography Challenge 2022. A conditional network, trained on simulated discs
-- alone, draws the holes, and each draw is fitted to the scan. The mean is the probability of acrylic.

local bgi = require "bgi"
local nn = bgi.nn

local opt = bgi.options {
  data = { nil, "a .mat file with CtDataLimited or CtDataFull, instead of a simulated scan", value = "FILE" },
  paper = { false, "changes nothing, since the papers have no such experiment" },
  view = { 40.0, "degrees of view of the simulated scan", kind = "positive" },
  draws = { 64, "posterior draws", kind = "count" },
  rounds = { 10000, "rounds of training", kind = "count" },
}

-- Data.

local scan
if opt.data then
  scan = bgi.discs.read(opt.data)
else
  scan = bgi.discs.simulate(opt.rng, { width_deg = opt.view })
end

-- Network: a U-Net from 64x64 down to 8x8. The uncertainty of each hole is local, so z is an image that enters every
-- decoder level. The encoder does not depend on z, so the draws of the energy score reuse its output.

local WIDTHS, BLOCK_COUNTS = { 16, 32, 64, 64 }, { 0, 2, 2, 2 }

---@param level integer
---@return bgi.Layer
local function make_blocks(level)
  local width, layers = WIDTHS[level], {}
  for i = 1, BLOCK_COUNTS[level] do
    layers[i] = nn.residual { nn.conv(width, { gain = 1.4 }), nn.leaky_relu(), nn.conv(width, { gain = 0.3 }) }
  end
  return nn.sequential(layers)
end

---@param level integer
---@return bgi.Layer
local function make_latent_input(level)
  local resampling = level == 4 and nn.downsample(2) or nn.upsample(4 - level)
  local projection = nn.conv(WIDTHS[level], { kernel = 1, gain = 0.2 })
  return nn.sequential {
    nn.keep "features", nn.use "z", nn.reshape { 16, 16, 4 }, resampling, projection, nn.add "features",
  }
end

---@param level integer
---@return bgi.Layer
local function make_level(level)
  return nn.sequential {
    nn.keep("above" .. level),
    nn.conv(WIDTHS[level], { kernel = 4, stride = 2 }),
    level < #WIDTHS and nn.sequential { make_blocks(level), make_level(level + 1) } or nn.sequential {},
    make_latent_input(level),
    make_blocks(level),
    nn.conv(WIDTHS[level - 1], { kernel = 1 }), nn.upsample(), nn.add("above" .. level),
  }
end

local holes, simulate_input = bgi.discs.pairs(5120)
local model = bgi.cwgan {
  data = holes,
  simulate = simulate_input,
  latent = 16 * 16 * 4,
  generator = nn.sequential {
    nn.conv(WIDTHS[1]), nn.leaky_relu(),
    make_level(2),
    nn.conv(WIDTHS[1]), nn.leaky_relu(),
    nn.conv(4, { gain = 0.3 }), nn.pixel_shuffle(),
    nn.tanh(), nn.scale(1.05), -- reaches 0 and 1 before tanh saturates
  },
  critic = false,
  score_draws = 2,
  optimiser = bgi.optim.adam { rate = 1.5e-3, momentum = 0.9, decay = 0.99, warmup = 300 },
  rounds = opt.rounds,
  batch = 16,
  pretrained = bgi.asset "limited_angle.safetensors",
}

-- Inference.

local fit = bgi.discs.sample(model, scan, { draws = opt.draws })
print(fit)

local metrics = scan.truth and bgi.discs.score(fit, scan.truth)
if metrics then
  print(("Matthews correlation with the truth %.3f"):format(metrics.matthews))
end
fit:save(opt.out, { truth = scan.truth, unit = "acrylic", data_unit = "mm of acrylic", summary = { score = metrics } })
print(("See %s/figure.png"):format(opt.out))

-- The initial temperature of a plate, from a noisy image of it at a later time.
--
-- The default method is a conditional network; --method prior samples under a learned prior. Both are compared with
-- the exact posterior. --latent 3 is the published latent size, and --paper the whole published method.

local bgi = require "bgi"
local rectangles = require "rectangles"
local nn = bgi.nn

local opt = bgi.options {
  noise = { 1.0, "SD of the temperature noise; another one trains the conditional network again", kind = "positive" },
  method = { "conditional", "how to find the posterior", one_of = { "conditional", "prior" } },
  latent = { nil, "length of the latent vector (8, or 3 with --paper)", kind = "count" },
  gradient = { "full", "the gradient penalty's norm: over x and y, or over x", one_of = { "full", "partial" } },
  rounds = { nil, "rounds of training (as for the shipped network)", kind = "count" },
  calibrate = { nil, "test the uncertainty on this many more cases", kind = "count" },
  cases = { 16, "how many measurements to simulate", kind = "count" },
}

local DRAWS, FIGURE_ROWS = 4000, 4
local PERTURBATIONS = { 0, 0.03, 0.1, 0.3, 0.6, 1 } -- in units of the noise's SD
local VERDICTS = { [true] = "trusted", [false] = "NOT TRUSTED" }

-- Data: a rectangle that rises from 2 to 4, on a plate at 0.

---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_rectangle(rng)
  return rectangles.draw(rng, 0, 2, 4)
end

-- Physics.

local heat = bgi.forward.diffusion { size = { 28, 28 }, length = 2 * math.pi, diffusivity = 0.64, time = 1 }
local noise = bgi.noise.gaussian { sd = opt.noise }

-- Networks.

local latent = opt.latent or 8
if opt.paper then
  latent = opt.latent or 3
end

-- Convolutions keep edges straight, and the last layer keeps pixels from lying half-way between plate and rectangle.
local decoder = nn.sequential {
  nn.mlp(7 * 7 * 16, { widths = { 128, 128 }, condition = false }), nn.silu(), nn.reshape { 7, 7, 16 },
  nn.upsample(), nn.conv(16), nn.leaky_relu(),
  nn.conv(8, { gain = 0.3 }), nn.pixel_shuffle(),
  nn.two_material(),
}

---@return bgi.ConditionalModel
local function train_conditional_network()
  local rounds, asset = 40000, "initial_heat.safetensors"
  if latent == 3 then
    rounds, asset = 16000, "initial_heat-latent3.safetensors"
  end
  return bgi.cwgan {
    data = bgi.dataset(40000, draw_rectangle),
    forward = heat,
    noise = noise,
    components = true,
    latent = latent,
    generator = nn.sequential { nn.concat "z", decoder },
    gradient = opt.gradient,
    rounds = opt.rounds or rounds,
    batch = 64,
    pretrained = bgi.asset(asset),
  }
end

---@return bgi.ConditionalModel
local function train_published_network()
  local critic_features = nn.sequential {
    nn.concat "y",
    nn.sequential { nn.downsample(1), nn.conv(8), nn.layer_norm(), nn.elu() },
    nn.sequential { nn.downsample(2), nn.conv(16), nn.layer_norm(), nn.elu() },
    nn.sequential { nn.downsample(2), nn.conv(32), nn.layer_norm(), nn.elu() },
  }
  return bgi.cwgan {
    data = bgi.dataset(10000, draw_rectangle),
    forward = heat,
    noise = noise,
    latent = latent,
    generator = nn.sequential { nn.unet { size = { 28, 28 }, widths = { 8, 16, 32 } }, nn.tanh() },
    critic = nn.sequential { critic_features, nn.dense(128), nn.elu(), nn.dense(1) },
    gradient = opt.gradient,
    score = 0,
    penalty = 10,
    critic_steps = 4,
    optimiser = bgi.optim.adam { rate = 1e-3, schedule = "constant" },
    rounds = opt.rounds or 3000,
    batch = 50,
    pretrained = bgi.asset(("initial_heat-paper-%s.safetensors"):format(opt.gradient)),
  }
end

---@return bgi.LearnedPrior
local function train_prior()
  return bgi.wgan {
    data = bgi.dataset(10000, draw_rectangle),
    latent = latent,
    generator = decoder,
    critic = nn.sequential {
      nn.conv(16, { kernel = 4, stride = 2 }), nn.leaky_relu(),
      nn.conv(32, { kernel = 4, stride = 2 }), nn.leaky_relu(),
      nn.dense(64), nn.leaky_relu(),
      nn.dense(1),
    },
    rounds = opt.rounds or 12000,
    batch = 64,
    penalty = 0.3,
    pretrained = bgi.asset "initial_heat-prior.safetensors",
  }
end

-- Measurements: the user's, or simulated ones.

local cases = {}
if opt.data then
  cases[1] = { data = bgi.io.array(bgi.load(opt.data)) }
else
  for i = 1, opt.cases do
    local truth = draw_rectangle(opt.rng)
    cases[i] = { truth = truth, data = noise:add(heat(truth), opt.rng) }
  end
end

-- Inference.

local network, posterior ---@type bgi.ConditionalModel?, bgi.Posterior?
if opt.method == "prior" then
  posterior = bgi.posterior { prior = train_prior(), forward = heat, noise = noise, paper = opt.paper }
elseif opt.paper then
  network = train_published_network()
else
  network = train_conditional_network()
end

---@param data bgi.Tensor
---@param seed? integer
---@return bgi.Fit
local function solve(data, seed)
  if posterior then
    return posterior:sample { data = data, seed = seed }
  end
  return assert(network):sample(data, { draws = DRAWS, seed = seed })
end

local overview, mean_errors, sd_errors = {}, {}, {}
for i, case in ipairs(cases) do
  local fit = solve(case.data)
  local problem = { forward = heat, data = case.data, sd = opt.noise, background = 0, left = 2, right = 4 }
  case.exact_mean, case.exact_sd = rectangles.exact(problem)
  mean_errors[i] = rectangles.error(fit:mean(), case.exact_mean)
  sd_errors[i] = rectangles.error(fit:sd(), case.exact_sd)

  local output_directory, label = opt.out, tostring(fit) .. "\n"
  if not opt.data then
    output_directory = ("%s/case-%02d"):format(opt.out, i)
    label = ("case %2d, %s: "):format(i, VERDICTS[fit.trusted])
  end
  local exact_mean_panel = { image = case.exact_mean, title = "exact mean", scale = "field" }
  local exact_sd_panel = { image = case.exact_sd, title = "exact SD", scale = "sd", colormap = "sd" }
  fit:save(output_directory, {
    truth = case.truth,
    panels = { exact_mean_panel, exact_sd_panel },
    summary = { error_against_exact = { mean = mean_errors[i], sd = sd_errors[i] } },
  })
  local report = "%serror against the exact posterior %.3f in the mean, %.3f in the SD"
  print(report:format(label, mean_errors[i], sd_errors[i]))
  if i <= FIGURE_ROWS then
    table.insert(overview, { image = case.data, title = "measurement" })
    table.insert(overview, { image = case.truth, title = "truth", scale = "field" })
    table.insert(overview, { image = fit:mean(), title = "mean", scale = "field" })
    table.insert(overview, exact_mean_panel)
    table.insert(overview, { image = fit:sd(), title = "SD", scale = "sd", colormap = "sd" })
    table.insert(overview, exact_sd_panel)
  end
end

if opt.calibrate then
  local fields = bgi.dataset(opt.calibrate, draw_rectangle, { seed = opt.rng:integer(2, 1 << 30) }):fields()
  local calibration = bgi.calibrate { fields = fields, data = noise:add(heat(fields), opt.rng), solve = solve }
  print(calibration)
  calibration:save(opt.out .. "/calibration")
end

-- Figures: the first cases, and the network's error when its input is perturbed.

if not opt.data then
  print(("median error %.3f in the mean, %.3f in the SD"):format(bgi.median(mean_errors), bgi.median(sd_errors)))
  bgi.plot.figure(opt.out .. "/figure.png", { columns = 6, panels = overview })
end
if network and not opt.data then
  local mean_curve = { x = PERTURBATIONS, y = {}, label = "mean" }
  local sd_curve = { x = PERTURBATIONS, y = {}, label = "SD" }
  for k, fraction in ipairs(PERTURBATIONS) do
    local perturbation = fraction * opt.noise
    for i, case in ipairs(cases) do
      local draws = network:draw(case.data, DRAWS, opt.rng:fork(i), perturbation)
      mean_errors[i] = rectangles.error(draws:mean(1), case.exact_mean)
      sd_errors[i] = rectangles.error(draws:sd(1), case.exact_sd)
    end
    mean_curve.y[k] = bgi.median(mean_errors)
    sd_curve.y[k] = bgi.median(sd_errors)
    print(("perturbation %.2f: %.3f and %.3f"):format(perturbation, mean_curve.y[k], sd_curve.y[k]))
  end
  local panel = { lines = { mean_curve, sd_curve }, title = "median error", xlabel = "perturbation / SD of the noise" }
  bgi.plot.figure(opt.out .. "/perturbation.png", { panels = { panel } })
end
print(("See %s/figure.png"):format(opt.out))

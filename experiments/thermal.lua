-- Thermal conductivity from a noisy temperature field.
-- A WGAN learns the prior from 10,000 rectangular inclusions, and the posterior is sampled in its latent space. The
-- exact posterior is plotted beside the result as a reference only.
--
-- The family has only 2,401 distinct fields, so 96% of simulated test cases also occur in the training set. The
-- errors measure the fit of the prior and the sampler, and not generalization to unseen fields.

local bgi = require "bgi"
local rectangles = require "rectangles"
local nn = bgi.nn

local opt = bgi.options {
  noise = { 1.0, "SD of the temperature noise", kind = "positive" },
  cases = { 1, "how many problems to simulate, without --data", kind = "count" },
  rounds = { 40000, "rounds of training", kind = "count" },
}

-- Data: conductivity 1, and from 50 to 100 inside the inclusion.

---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_inclusion(rng)
  return rectangles.draw(rng, 1, 50, 100)
end

local fields = bgi.dataset(10000, draw_inclusion)

-- The prior. Convolutions keep edges straight, and the last layer keeps pixels from lying half-way between materials.

local prior = bgi.wgan {
  data = fields,
  latent = 8,
  generator = nn.sequential {
    nn.dense(128), nn.leaky_relu(),
    nn.dense(128), nn.leaky_relu(),
    nn.dense(7 * 7 * 16), nn.leaky_relu(), nn.reshape { 7, 7, 16 },
    nn.upsample(), nn.conv(16), nn.leaky_relu(),
    nn.conv(8, { gain = 0.3 }), nn.pixel_shuffle(),
    nn.two_material(),
  },
  critic = nn.sequential {
    nn.conv(16, { kernel = 4, stride = 2 }), nn.leaky_relu(),
    nn.conv(32, { kernel = 4, stride = 2 }), nn.leaky_relu(),
    nn.dense(64), nn.leaky_relu(),
    nn.dense(1),
  },
  rounds = opt.rounds,
  batch = 64,
  penalty = 0.3,
  seed = 1,
  pretrained = bgi.asset "thermal.safetensors",
}

local prior_draws = prior:draw(6, opt.rng:fork "prior")
local prior_panels = {}
for i = 1, 6 do
  prior_panels[i] = { image = fields:get(i), scale = "field" }
  prior_panels[6 + i] = { image = prior_draws[i], scale = "field" }
end
bgi.plot.figure(opt.out .. "/prior.png", { panels = prior_panels, columns = 6, row_labels = { "true", "learned" } })

-- Physics: -div(k grad u) = 100 on the unit square, with u = 0 on its edge.

local heat = bgi.forward.conduction { size = { 28, 28 }, source = 100 }
local noise = bgi.noise.gaussian { sd = opt.noise }

-- Measurements: the user's, or simulated ones.

local cases = {}
if opt.data then
  cases[1] = { data = bgi.io.array(bgi.load(opt.data)) }
else
  for i = 1, opt.cases do
    local truth = draw_inclusion(opt.rng)
    cases[i] = { truth = truth, data = noise:add(heat(truth), opt.rng) }
  end
end

-- Inference and figures.

local FIGURE_ROWS = 8

local posterior = bgi.posterior {
  prior = prior,
  forward = heat,
  noise = noise,
  data = cases[1].data,
  paper = opt.paper,
}
local overview, mean_errors, sd_errors = {}, {}, {}

for i, case in ipairs(cases) do
  local fit = posterior:sample { data = case.data }
  print(fit)

  local problem = { forward = heat, data = case.data, sd = opt.noise, background = 1, left = 50, right = 100 }
  local exact_mean, exact_sd = rectangles.exact(problem)
  mean_errors[i] = rectangles.error(fit:mean(), exact_mean)
  sd_errors[i] = rectangles.error(fit:sd(), exact_sd)
  print(("error against the exact posterior: mean %.3f, SD %.3f\n"):format(mean_errors[i], sd_errors[i]))

  local exact_mean_panel = { image = exact_mean, title = "exact mean", scale = "field" }
  local exact_sd_panel = { image = exact_sd, title = "exact SD", scale = "sd", colormap = "sd" }
  local output_directory = opt.out
  if #cases > 1 then
    output_directory = ("%s/case-%02d"):format(opt.out, i)
  end
  fit:save(output_directory, {
    truth = case.truth,
    panels = { exact_mean_panel, exact_sd_panel },
    summary = { error_against_exact = { mean = mean_errors[i], sd = sd_errors[i] } },
  })
  if i <= FIGURE_ROWS then
    table.insert(overview, { image = case.truth, title = "truth", scale = "field" })
    table.insert(overview, { image = fit:mean(), title = "mean", scale = "field" })
    table.insert(overview, exact_mean_panel)
    table.insert(overview, { image = fit:sd(), title = "SD", scale = "sd", colormap = "sd" })
    table.insert(overview, exact_sd_panel)
  end
end

if #cases > 1 then
  bgi.plot.figure(opt.out .. "/figure.png", { panels = overview, columns = 5 })
  local report = "median error over %d cases: mean %.3f, SD %.3f"
  print(report:format(#cases, bgi.median(mean_errors), bgi.median(sd_errors)))
end

-- Posterior sampling under a diffusion prior.
--   ct, blur, hole, photo_ct  beside the empirical Gaussian and the MAP of tuned total variation
--   aquifer                   the fraction of the cells that pumping tests classify correctly
--   lesion                    a disc that is added to a head: how much of it the mean shows, and the verdict
--   large                     48-view CT of the square image --fields, with the generic prior
--   mixture                   against the exact posterior of a Gaussian mixture, with its exact denoiser
--   heat, thermal             against the exact posterior of the rectangles, with a learned denoiser
-- The heads and the channels are read from BGI_DATA. Photographs are given by --examples and --fields.

local bgi = require "bgi"
local mixtures = require "tests.mixtures"
local prior_comparison = require "bench.prior_comparison"
local pumping_tests = require "experiments.pumping_tests"
local rectangles = require "experiments.rectangles"

local options = bgi.options {
  { "MEASUREMENT", "ct, blur, hole, photo_ct, aquifer, lesion, large, mixture, heat or thermal" },
  model = { nil, "a trained prior, in place of training one with the defaults", value = "FILE" },
  examples = { nil, "a batch of 32x32 training patches of photographs, from 0 to 1", value = "FILE" },
  fields = { nil, "a batch of test patches", value = "FILE" },
  first = { 9, "the first test field; the settings were chosen on earlier ones", kind = "count" },
  cases = { 16, "how many", kind = "count" },
  draws = { nil, "of moment matching, in place of the default", kind = "count" },
}

local TUNING_CASE_COUNT = 8
local LESION_CONTRASTS = { 0.05, 0.1, 0.2, 0.4, 0.8, 1.6 }

local load_shared = prior_comparison.load_shared

local function get_prior(examples, scale)
  return options.model and bgi.load_model(options.model) or bgi.train_diffusion { data = examples, scale = scale }
end

local function select_cases(fields)
  return fields:slice({ options.first, options.first + options.cases - 1 }):cast "float64"
end

local function make_scan(side, view_count, detector_count)
  local angles = bgi.linspace(0, 180 - 180 / view_count, view_count)
  return bgi.forward.radon { size = { side, side }, angles_deg = angles, detectors = detector_count }
end

local function load_heads()
  local heads = load_shared "/head-ct/head64.npz"
  return heads.train / 255, heads.test / 255
end

local function load_photographs()
  if not (options.examples and options.fields) then
    error("this measurement requires --examples and --fields", 0)
  end
  return bgi.load(options.examples), bgi.load(options.fields)
end

local function compare_with_baselines(task, examples, fields)
  prior_comparison.print_scores(task, {
    diffusion = get_prior(examples),
    gaussian = bgi.priors.gaussian { data = examples },
    draws = options.draws,
    cases = select_cases(fields),
    tuning_fields = fields:slice({ 1, TUNING_CASE_COUNT }):cast "float64",
    rng = options.rng,
  })
end

-- `solve` returns a fit, and the exact mean and SD.
local function compare_with_exact(label, solve)
  local errors, methods = { mean = {}, sd = {} }, {}
  for case = 1, options.cases do
    local fit, mean, sd = solve(options.rng:fork(options.first + case - 1))
    errors.mean[case] = rectangles.error(fit:mean(), mean)
    errors.sd[case] = rectangles.error(fit:sd(), sd)
    local method = fit.method .. (fit.trusted and "" or ", not trusted")
    methods[method] = (methods[method] or 0) + 1
  end
  local line = "%s: error of the mean map %.3f on average and %.3f at worst; of the SD map %.3f and %.3f; %s"
  local mean_errors, sd_errors = bgi.tensor(errors.mean), bgi.tensor(errors.sd)
  print(line:format(label, mean_errors:mean():item(), mean_errors:max():item(), sd_errors:mean():item(),
    sd_errors:max():item(), (bgi.json.encode(methods):gsub("%s+", " "))))
end

local function measure_rectangles(problem, scale)
  local function draw_field(rng)
    return rectangles.draw(rng, problem.background, problem.left, problem.right)
  end
  local noise = bgi.noise.gaussian { sd = problem.sd }
  local prior = get_prior(bgi.dataset(20000, draw_field), scale)
  compare_with_exact(options[1], function(rng)
    problem.data = noise:add(problem.forward(draw_field(rng)), rng)
    local posterior = bgi.posterior { prior = prior, forward = problem.forward, noise = noise, data = problem.data }
    return posterior:sample(), rectangles.exact(problem)
  end)
end

local measurements = {}

function measurements.ct()
  compare_with_baselines({ forward = make_scan(64, 12, 92), noise = bgi.noise.gaussian { sd = 0.25 } }, load_heads())
end

function measurements.blur()
  local blur = bgi.compile(function(field)
    return bgi.blur(field, 1.5)
  end)
  local function forward(fields)
    return blur(fields:rank() == 3 and bgi.each(fields) or fields)
  end
  compare_with_baselines({ forward = forward, noise = bgi.noise.gaussian { sd = 0.02 } }, load_photographs())
end

function measurements.hole()
  local mask = bgi.ones({ 32, 32 }):set({ 11, 22 }, { 11, 22 }, 0 / 0)
  local task = { forward = bgi.tensor, noise = bgi.noise.gaussian { sd = 0.02 }, mask = mask }
  compare_with_baselines(task, load_photographs())
end

function measurements.photo_ct()
  local task = { forward = make_scan(32, 8, 46), noise = bgi.noise.gaussian { sd = 0.2 } }
  compare_with_baselines(task, load_photographs())
end

function measurements.aquifer()
  local image = bgi.where(load_shared "/channels/channels2500.png", 100, 1)
  local patches = { patch = { 64, 64 }, count = 4000 }
  local function compute_accuracy(fit, truth)
    return pumping_tests.compute_accuracy(fit, truth, 10)
  end
  print(bgi.compare_priors {
    priors = { diffusion = get_prior(bgi.dataset(image:slice({}, { 1, 2000 }), patches), "log") },
    forward = pumping_tests.make_forward_model { 64, 64 },
    noise = bgi.noise.gaussian { sd = 0.03 },
    fields = select_cases(bgi.dataset(image:slice({}, { 2001, 2500 }), patches):fields()),
    count = options.cases,
    sample = { diffusion = { draws = options.draws } },
    metrics = { accuracy = compute_accuracy },
  })
end

function measurements.lesion()
  local examples, fields = load_heads()
  local noise = bgi.noise.gaussian { sd = 0.25 }
  local posterior = bgi.posterior { prior = get_prior(examples), forward = make_scan(64, 12, 92), noise = noise }
  local cases, disc = select_cases(fields), bgi.draw.ellipse(bgi.zeros { 64, 64 }, { radius = 3, center = { -4, -6 } })
  local function compute_disc_mean(field)
    return (field * disc):sum() / (disc * disc):sum()
  end
  for case = 1, #cases do
    local background = compute_disc_mean(cases[case]):item()
    for _, contrast in ipairs(LESION_CONTRASTS) do
      local data = posterior:simulate(cases[case] + contrast * disc, options.rng:fork(case))
      local fit = posterior:sample { data = data, draws = options.draws }
      local shown = fit:quantity(compute_disc_mean)
      local line = "case %d, background %.2f, contrast %.2f: the mean shows %.3f, with SD %.3f; %s"
      print(line:format(case, background, contrast, shown.mean - background, shown.sd,
        fit.trusted and "trusted" or "not trusted"))
    end
  end
end

function measurements.large()
  local field = bgi.load(options.fields or error("this measurement requires --fields", 0))
  local side = #field
  print(bgi.compare_priors {
    priors = { generic = bgi.priors.generic { size = field:shape(), range = { 0, 1 } } },
    forward = make_scan(side, 48, math.ceil(1.43 * side)),
    noise = bgi.noise.gaussian { sd = 1 },
    fields = bgi.stack { field },
    count = 1,
    sample = { generic = { draws = options.draws } },
  })
end

function measurements.mixture()
  local components = mixtures.make_smooth_components(8, 4, bgi.rng(1))
  local prior, blur = mixtures.make_prior(components), bgi.exp(mixtures.compute_distances(8) ^ 2 / -4.5) / 14
  for _, task in ipairs {
    { label = "blur, noise 1", matrix = blur, sd = 1 },
    { label = "4 cells, noise 0.1", matrix = bgi.eye(64):take { 10, 15, 50, 55 }, sd = 0.1 },
    { label = "blur, noise 0.02", matrix = blur, sd = 0.02 },
    { label = "half the cells, noise 0.01", matrix = bgi.eye(64):slice { 1, 32 }, sd = 0.01 },
  } do
    local function forward(field)
      return bgi.matmul(task.matrix, field)
    end
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = bgi.noise.gaussian { sd = task.sd } }
    compare_with_exact(task.label, function(rng)
      local data = posterior:simulate(mixtures.draw(components, rng), rng)
      return posterior:sample { data = data }, mixtures.compute_posterior(components, task.matrix, data, task.sd)
    end)
  end
end

function measurements.heat()
  local forward = bgi.forward.diffusion { size = { 28, 28 }, length = 2 * math.pi, diffusivity = 0.64, time = 1 }
  measure_rectangles { forward = forward, sd = 1, background = 0, left = 2, right = 4 }
end

function measurements.thermal()
  local forward = bgi.forward.conduction { size = { 28, 28 }, source = 100 }
  measure_rectangles({ forward = forward, sd = 1, background = 1, left = 50, right = 100 }, "log")
end

local measure = measurements[options[1]] or error(("there is no measurement '%s'; see --help"):format(options[1]), 0)
local start_time = os.clock()
io.stdout:setvbuf "line"
measure()
print(("%.0f CPU seconds"):format(os.clock() - start_time))

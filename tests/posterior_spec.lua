local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"
local system = require "bgi.core.system"

local assert_error, assert_near = inference.assert_error, inference.assert_near
local assert_warning = inference.assert_warning

local function make_gaussian(sd)
  return bgi.noise.gaussian { sd = sd }
end

-- A posterior over standard normals whose log likelihood is f, up to a constant, where f is at most 0.
local function make_posterior(size, f)
  return bgi.posterior {
    prior = inference.make_standard_prior(size),
    forward = function(x)
      return bgi.sqrt(-2 * f(x))
    end,
    noise = make_gaussian(1),
    data = 0,
  }
end

describe("a posterior", function()
  for _, method in ipairs { "smc", "nuts", "hmc", "pcn", "laplace" } do
    it("matches a linear Gaussian problem by " .. method, function()
      local sd = method == "pcn" and 2 or 0.1
      local options, matrix = inference.make_linear_problem(6, 12, sd)
      local fit = bgi.posterior(options):sample { method = method, particles = method == "smc" and 2048 or nil }
      local mean, spread, log_evidence = inference.compute_exact_posterior(matrix, options.data, sd ^ 2 * bgi.eye(12))
      inference.assert_trusted(fit)
      inference.assert_maps_match(mean, spread, fit, 0.15)
      assert_near(0, (fit:map() - mean) / spread, 1e-3)
      if method == "smc" or method == "laplace" then
        assert.near(log_evidence, fit.log_evidence, method == "smc" and 0.4 or 1e-6)
      end
    end)
  end

  it("needs no gradient when told so", function()
    local options, matrix = inference.make_linear_problem(6, 12, 0.1)
    local forward, mean, sd = options.forward,
      inference.compute_exact_posterior(matrix, options.data, 0.01 * bgi.eye(12))
    options.gradient = false
    function options.forward(field)
      return forward(field + bgi.sqrt(field - field)) -- the gradient of this is NaN
    end
    local fit = bgi.posterior(options):sample { seed = 1 }
    inference.assert_trusted(fit)
    inference.assert_maps_match(mean, sd, fit, 0.15)
    assert.equal("most probable draw", fit.map_label)
    assert_near(0, (fit:map() - mean) / sd, 1.5)
  end)

  it("handles more dimensions than the metric has directions", function()
    local options, matrix = inference.make_linear_problem(160, 4, 1)
    local fit = bgi.posterior(options):sample { seed = 1, budget = 1 }
    local mean, sd, log_evidence = inference.compute_exact_posterior(matrix, options.data, bgi.eye(4))
    assert.is_true(((fit:mean() - mean):norm() / sd:norm()):item() < 0.1)
    assert.near(1, (fit:sd() / sd):mean():item(), 0.02)
    assert.near(log_evidence, fit.log_evidence, 1)
  end)

  it("gives a 0.8/0.2 mixture its weights and evidence", function()
    local width = 0.05
    local fit = make_posterior(2, function(x)
      local function mode(weight, center)
        return math.log(weight) - (((x - center) / width) ^ 2):sum() / 2
      end
      return bgi.logsumexp(bgi.stack { mode(0.8, 1), mode(0.2, -1) })
    end):sample { seed = 1, tolerance = 0.02 }
    local log_evidence = math.log(width ^ 2 / (1 + width ^ 2)) - 1 / (1 + width ^ 2) - math.log(2 * math.pi) / 2
    local upper = fit:quantity(function(x)
      return x:get(1) > 0
    end)
    assert.near(0.8, upper.mean, 0.03)
    assert.near(log_evidence, fit.log_evidence, 0.15)
    assert.is_true(fit.diagnostics.log_evidence_error < 0.1)
  end)

  it("gives the evidence an error that covers the exact value", function()
    local options, matrix = inference.make_linear_problem(12, 24, 0.05)
    local exact = select(3, inference.compute_exact_posterior(matrix, options.data, bgi.eye(24) * 0.05 ^ 2))
    local posterior, squares = bgi.posterior(options), 0
    for seed = 1, 60 do
      local fit = posterior:sample { particles = 96, budget = 1, seed = seed }
      squares = squares + ((fit.log_evidence - exact) / fit.diagnostics.log_evidence_error) ^ 2
    end
    assert.near(1, math.sqrt(squares / 60), 0.35)
  end)

  it("matches quadrature on a skewed likelihood", function()
    local function skewed(x)
      return 2 * (4 * (x - 1) - bgi.expm1(4 * (x - 1))) - 1
    end
    local grid = bgi.linspace(-6, 3, 1801)
    local weights = bgi.exp(skewed(grid) - grid * grid / 2) * 0.005 / (2 * math.pi)
    local mean = (grid * weights):sum() / weights:sum()
    local sd = bgi.sqrt(((grid - mean) ^ 2 * weights):sum() / weights:sum())
    local fit = make_posterior(1, function(x)
      return skewed(x[1])
    end):sample { seed = 1, tolerance = 0.015 }
    inference.assert_maps_match(mean, sd, fit, 0.05)
    assert.near(math.log(weights:sum():item()), fit.log_evidence, 0.08)
  end)

  it("goes on until the groups agree, and says so when the budget ends first", function()
    local posterior = bgi.posterior((inference.make_linear_problem(6, 12, 0.1)))
    local fit = posterior:sample { tolerance = 0.015, budget = 2e6, seed = 1 }
    assert.is_true(fit.diagnostics.rounds > 1 and fit.diagnostics.mean_error <= 0.015)
    local spent = posterior:sample { tolerance = 0, budget = 60000, seed = 1 }.diagnostics.evaluations
    assert.is_true(spent > 30000 and spent < 75000, spent)
    local rugged = make_posterior(4, function(x)
      return -1 - 300 * (bgi.sin(4 * x) ^ 2):sum()
    end)
    assert_warning("independent runs disagree.*raise `budget`",
      rugged:sample { particles = 32, effort = 0.1, budget = 1, seed = 1 })
  end)

  it("gives the same bytes stepped or in one call, on one thread or two, and others for another seed", function()
    local posterior, threads = bgi.posterior((inference.make_linear_problem(6, 12, 0.3))), system.threads()
    finally(function()
      system.threads(threads)
    end)
    for _, options in ipairs { { seed = 3, budget = 1 }, { seed = 3, method = "nuts", draws = 50 } } do
      system.threads(1)
      local whole = posterior:sample(options)
      system.threads(2)
      local sampler, steps = posterior:sampler(options), 0
      while sampler:step() do
        steps = steps + 1
        assert.is_number(sampler:status().fraction)
      end
      assert.is_true(steps > 3 and not sampler:step())
      assert.same(whole:draws():totable(), sampler:fit():draws():totable())
      assert.same(whole:sd():totable(), sampler:fit():sd():totable())
      options.seed = 4
      assert.are_not.same(whole:mean():totable(), posterior:sample(options):mean():totable())
    end
  end)

  it("resumes after a kill to the same bytes", function()
    local directory <close> = shell.make_directory()
    directory:write("run.lua", [[
      local bgi = require "bgi"
      local posterior = bgi.posterior {
        prior = bgi.priors.matern { size = { 3 }, length = 9, smoothness = 5 },
        forward = bgi.exp,
        noise = bgi.noise.gaussian { sd = 0.1 },
        data = { 1, 1.1, 1.3 },
      }
      local options = arg[1] == "smc" and { particles = 32, tolerance = 0, budget = 2e4 } or { chains = 2, draws = 40 }
      options.method, options.checkpoint_s = arg[1], 0
      local sampler, steps = posterior:sampler(options), 0
      io.stderr:write(sampler:status().fraction)
      while sampler:step() do
        steps = steps + 1
        if steps == tonumber(arg[2]) then
          os.execute "kill -KILL $PPID"
        end
      end
      print(sampler:fit(), bgi.json.encode(sampler:fit():sd():totable()))
    ]])
    for method, steps in pairs { smc = 5, nuts = 17 } do
      local whole, kills = directory:bgi { "run.lua", method, 0 }, -1
      local run
      repeat
        run, kills = directory:bgi { "run.lua", method, steps }, kills + 1
      until run.status < 128 or kills > 20
      assert.is_true(kills > 1 and tonumber(run.err:match "^[%d.]+") > 0.3, run.err)
      assert.same({ 0, whole.out }, { run.status, run.out })
      assert.same({}, system.list(directory.path .. "/cache"))
    end
  end)

  it("survives a damaged checkpoint", function()
    local posterior, rng = bgi.posterior((inference.make_linear_problem(3, 4, 0.3))), bgi.rng(1)
    for _, options in ipairs { { particles = 32 }, { method = "nuts", depth = 3 } } do
      for _, scale in ipairs { 1, 1e3, 1e300, 0 / 0 } do
        local sampler = posterior:sampler(options)
        sampler:step()
        local core = sampler.run.core
        assert_error("of another sampler", core.serialize, core, bgi.zeros { 3 })
        core:serialize(scale * rng:normal(core:serialize():shape()))
        local ok, reason = pcall(core.step, core)
        assert.is_true(ok or reason:find "sample: " ~= nil, reason)
      end
    end
  end)

  it("takes new data, with NaN as unobserved", function()
    local options, matrix = inference.make_linear_problem(4, 8, 0.2)
    local data = options.data
    options.data = nil
    local posterior = bgi.posterior(options)
    assert_error("data is missing", posterior.sample, posterior)
    posterior:sample { data = data, method = "laplace" }
    data:set({ 4, 8 }, 0 / 0)
    local fit = posterior:sample { data = data, method = "laplace" }
    local mean, sd, log_evidence = inference.compute_exact_posterior(matrix:slice { 1, 3 }, data:slice { 1, 3 },
      0.04 * bgi.eye(3))
    inference.assert_maps_match(mean, sd, fit, 0.1)
    assert.near(log_evidence, fit.log_evidence, 1e-6)
  end)

  it("combines several observations", function()
    local first, a = inference.make_linear_problem(4, 3, 0.2, 1)
    local second, b = inference.make_linear_problem(4, 5, 2, 2)
    first.prior, second.prior = nil, nil
    local prior = inference.make_standard_prior(4)
    local posterior = bgi.posterior { prior = prior, observations = { near = first, far = second } }
    local variances = bgi.concat { bgi.full({ 3 }, 0.04), bgi.full({ 5 }, 4) }
    local data = bgi.concat { first.data, second.data }
    local mean, sd = inference.compute_exact_posterior(bgi.concat { a, b }, data, variances * bgi.eye(8))
    local fit = posterior:sample { seed = 1 }
    inference.assert_maps_match(mean, sd, fit, 0.15)
    assert.matches("fit of far", tostring(fit))
    assert_error("data 'far' is 3 but the forward model", posterior.sample, posterior, { data = { far = first.data } })
    assert_error("did you mean 'near'", posterior.sample, posterior, { data = { naer = first.data } })
  end)

  it("infers the noise level and a forward model's parameter", function()
    local options, rng = inference.make_linear_problem(3, 400, 1), bgi.rng(2)
    local fit = bgi.posterior({
      prior = options.prior,
      forward = function(field, unknowns)
        return options.forward(field) + unknowns.offset
      end,
      unknowns = { offset = bgi.unknown { low = 0, high = 10 } },
      noise = make_gaussian(bgi.unknown { median = 1, factor = 4 }),
      data = make_gaussian(0.3):add(options.forward(rng:normal { 3 }) + 7, rng),
    }):sample { seed = 1, budget = 1 }
    inference.assert_trusted(fit)
    local level, offset = fit.unknowns.noise_sd, fit.unknowns.offset
    assert.near(0.3, level.mean, 3 * level.sd)
    assert.near(7, offset.mean, 3 * offset.sd)
    assert.near(1, level.sd / (level.mean / math.sqrt(800)), 0.15)
    assert.near(1, offset.sd / (level.mean / 20), 0.15)
  end)

  it("finds the highest of several maxima", function()
    local field = make_posterior(2, function(x)
      return -1 - 10 * (bgi.sin(3 * (x - 0.3)) ^ 2):sum()
    end):map { seed = 1 }
    assert_near(0.3 * 180 / 181, field, 1e-4)
  end)

  for _, method in ipairs { "smc", "nuts" } do
    it("is exact from the MAP by " .. method .. ", where the Gaussian there is not", function()
      -- The first number is known to 1e-4. The second has a skewed likelihood, whose moments come by quadrature.
      local noise = make_gaussian(bgi.tensor { 1e-4, 0.5 })
      local options = { prior = inference.make_standard_prior(2), noise = noise, data = { 0.7, 1 } }
      function options.forward(x)
        return bgi.stack { x[1], bgi.exp(2 * x[2]) }
      end
      local grid = bgi.linspace(-8, 8, 16001)
      local density = bgi.exp(-grid ^ 2 / 2 - ((bgi.exp(2 * grid) - 1) / 0.5) ^ 2 / 2)
      local mean = ((grid * density):sum() / density:sum()):item()
      local sd = bgi.sqrt(((grid - mean) ^ 2 * density):sum() / density:sum()):item()
      local fit = bgi.posterior(options):sample { method = method, from = "map", seed = 1 }
      inference.assert_maps_match(bgi.tensor { 0.7, mean }, bgi.tensor { 1e-4, sd }, fit, 0.15)
      assert.is_true(math.abs(fit:map():get(2) - mean) > 0.4 * sd)
      if method == "smc" then
        local evidence = density:sum():item() * 1e-3 / (0.5 * (2 * math.pi) ^ 1.5) * math.exp(-0.7 ^ 2 / 2)
        assert.near(math.log(evidence), fit.log_evidence, 0.2)
      end
    end)
  end

  it("does not trust one mode of two from the MAP", function()
    local prior = inference.make_standard_prior(1)
    local options = { prior = prior, forward = bgi.abs, noise = make_gaussian(0.01), data = { 1 } }
    assert_warning("other modes", bgi.posterior(options):sample { from = "map", seed = 1 })
    assert_error("from = 'map'", function() bgi.posterior(options):sample { starts = 4 } end)
  end)

  it("does not trust a Laplace approximation of a curved or split posterior", function()
    local options = { prior = inference.make_standard_prior(2), noise = make_gaussian(0.05), data = 1 }
    function options.forward(x)
      return x[1] + x[2] ^ 2
    end
    local fit = bgi.posterior(options):sample { method = "laplace", seed = 1 }
    assert_warning("not Gaussian", fit)
    assert_warning("other modes", fit)
  end)

  it("rejects and counts the points where the forward model fails", function()
    local prior = inference.make_standard_prior(1)
    local options = { prior = prior, forward = bgi.sqrt, noise = make_gaussian(100), data = { 1 } }
    local fit = bgi.posterior(options):sample { seed = 1 }
    inference.assert_maps_match(math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi), fit, 0.1)
    assert.near(math.log(0.5 / 100 / math.sqrt(2 * math.pi)), fit.log_evidence, 0.1)
    assert_warning("failed and were rejected", fit)
  end)

  it("gives the reason when the forward model fails everywhere", function()
    local posterior = bgi.posterior {
      prior = bgi.priors.matern { size = { 6, 6 }, length = 3, mean = -10 },
      forward = bgi.forward.conduction { size = { 6, 6 }, source = 1 },
      noise = make_gaussian(1),
      data = bgi.zeros { 6, 6 },
    }
    for _, method in ipairs { "smc", "nuts", "laplace" } do
      assert_error("because the conductivity must be positive", posterior.sample, posterior, { method = method })
    end
  end)

  it("follows the published method under --paper", function()
    local run = require "bgi.util.run_context"
    finally(function()
      run.follows_paper = false
    end)
    run.follows_paper = true
    local options = inference.make_linear_problem(2, 4, 1)
    options.prior.validation = bgi.rng(1):normal { 8, 2 }
    local fit = bgi.posterior(options):sample { draws = 100 }
    local settings = fit.settings
    assert.same({ "hmc", 3, 100 }, { settings.method, settings.leapfrogs, settings.warmup })
    assert.is_false(settings.generator_error or settings.adapt_metric)
  end)

  it("never broadcasts data, and rejects other mistakes", function()
    local function assert_rejected(pattern, changes)
      local options = { prior = inference.make_standard_prior(6), noise = make_gaussian(1), data = bgi.zeros { 2, 3 } }
      function options.forward(x)
        return x:reshape { 2, 3 }
      end
      for name, value in pairs(changes) do
        options[name] = value
      end
      assert_error(pattern, function()
        bgi.posterior(options):sample()
      end)
    end
    assert_rejected("posterior_spec.lua:%d+: posterior: data is 3x2 but the forward model gives 2x3",
      { data = bgi.zeros { 3, 2 } })
    assert_rejected("data is 3 but the forward model gives 2x3", { data = bgi.zeros { 3 } })
    assert_rejected("the SD map is 3x2", { noise = make_gaussian(bgi.ones { 3, 2 }) })
    assert_rejected("infinite", { data = bgi.full({ 2, 3 }, math.huge) })
    assert_rejected("all the data are NaN", { data = bgi.full({ 2, 3 }, 0 / 0) })
    assert_rejected("noise must be like", { noise = 1 })
    assert_rejected("the prior's `field`", { prior = {} })
    assert_rejected("must compute a tensor", { forward = function() end })
    assert_rejected("has no `validation`", { generator_error = true })
    assert_rejected("unknowns must be like", { unknowns = { source = 1 } })
    assert_rejected("did you mean 'noise'", { nosie = 1 })
    local posterior = bgi.posterior((inference.make_linear_problem(2, 2, 1)))
    assert_error("with a colon", posterior.sample)
    assert_error("2 groups of 4 particles", posterior.sample, posterior, { particles = 8 })
    assert_error("limit is %d+ particles", posterior.sample, posterior, { particles = 1e8 })
  end)
end)

describe("the predictive checks", function()
  local coordinates = bgi.linspace(-1, 1, 24)
  local bump = bgi.exp(-8 * (coordinates ^ 2 + coordinates:reshape { 24, 1 } ^ 2))
  local function solve(noise, sd, clean, seed)
    local posterior = bgi.posterior {
      prior = inference.make_standard_prior(2),
      forward = function(x)
        return x[1] + x[2] * coordinates:broadcast { 24, 24 }
      end,
      noise = make_gaussian(noise),
    }
    local data = make_gaussian(sd):add(clean, bgi.rng(seed))
    return posterior:sample { data = data, method = "laplace", draws = 200, starts = 1 }
  end

  it("pass ordinary data", function()
    local trusted = 0
    for seed = 1, 20 do
      trusted = trusted + (solve(1, 1, 0 * bump, seed).trusted and 1 or 0)
    end
    assert.is_true(trusted >= 19)
  end)

  it("name the cause of each misfit", function()
    local noisy, bumpy = solve(1, 3, 0 * bump, 1), solve(1, 1, 1.5 * bump, 1)
    assert_warning("noise in the data is about [23]%.?%d* times what was stated", noisy)
    assert_warning("smooth structure", bumpy)
    assert.same({ 1, 1 }, { #noisy.warnings, #bumpy.warnings })
    assert_warning("SD map is too wide", solve(1, 0.3, 0 * bump, 1))
    local quiet_but_wrong = solve(1, 0.3, 8 * bump, 1)
    assert_warning("smooth structure", quiet_but_wrong)
    assert.not_matches("too wide", table.concat(quiet_but_wrong.warnings))
    assert_warning("tail of the prior", solve(1, 1, 0 * bump + 6, 1))
  end)

  it("name an outlier only where it moves the posterior", function()
    local function with_outlier(size, noise)
      local options = inference.make_linear_problem(20, 3000, 1)
      options.data:set(100, options.data:get(100) + size)
      options.noise = noise or options.noise
      return bgi.posterior(options):sample { method = "laplace", draws = 200, starts = 1 }
    end
    inference.assert_trusted(with_outlier(8))
    assert_warning("outliers in the data %(1 of them, up to 1[5-9].*student", with_outlier(17))
    assert_warning("outliers in the data", with_outlier(100, make_gaussian(bgi.unknown { median = 1 })))
    inference.assert_trusted(with_outlier(100, bgi.noise.student { sd = 1, degrees = 30 }))
  end)

  it("pass photon counts on a dark background, and name a wrong gain there", function()
    local spot, counting = 30 * bump ^ 3 + 0.001, bgi.noise.poisson()
    local posterior = bgi.posterior {
      prior = inference.make_standard_prior(1),
      forward = function(x)
        return spot * bgi.exp(0.3 * x)
      end,
      noise = counting,
    }
    local function solve_counts(gain, seed)
      local data = gain * counting:add(spot / gain, bgi.rng(seed))
      return posterior:sample { data = data, method = "laplace", draws = 200, starts = 1 }
    end
    local trusted = 0
    for seed = 1, 40 do
      trusted = trusted + (solve_counts(1, seed).trusted and 1 or 0)
    end
    assert.is_true(trusted >= 39, trusted)
    assert_warning("times what was stated.*gain", solve_counts(4, 1))
    assert_warning("too wide.*gain", solve_counts(0.2, 1))
  end)

  it("name an unknown parameter that the data pull away from its prior", function()
    local function fit(latent, sd)
      local posterior = bgi.posterior {
        prior = inference.make_standard_prior(latent),
        forward = function(x)
          return x:mean() + 0 * bump
        end,
        noise = make_gaussian(sd),
      }
      return posterior:sample { data = make_gaussian(0.03):add(0 * bump, bgi.rng(1)), method = "nuts", draws = 300 }
    end
    for _, actual in ipairs { fit(1, bgi.unknown { median = 1 }), fit(60, bgi.unknown { low = 0.05, high = 1 }) } do
      assert_warning("pull noise_sd down to 0%.0[2-5]", actual)
      assert.not_matches("cannot make this field without", table.concat(actual.warnings))
    end
    assert.not_matches("noise_sd", table.concat(fit(1, bgi.unknown { median = 0.1 }).warnings))
  end)
end)

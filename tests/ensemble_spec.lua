-- The ensemble smoother: its accuracy, its hard limit on runs, and its verdict.

local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"

local function sample_ensemble(options, settings)
  settings = settings or {}
  settings.method, settings.seed = "ensemble", 1
  return bgi.posterior(options):sample(settings)
end

-- Replaces the forward model by a black box that counts its runs, and gives no result where `should_fail` says so.
local function count_runs(options, should_fail)
  local forward, counter = options.forward, { count = 0 }
  options.forward = bgi.black_box { shape = options.data:shape(), run = function(field)
    counter.count = counter.count + 1
    return not (should_fail and should_fail(counter.count)) and forward(field) or nil
  end }
  return counter
end

local function make_nonlinear_problem()
  local options, matrix = inference.make_linear_problem(6, 10, 0.1)
  function options.forward(field)
    return bgi.matmul(matrix, field + 0.3 * bgi.sin(2 * field))
  end

  options.data = options.noise:add(options.forward(bgi.rng(2):normal { 6 }), bgi.rng(3))
  return options
end

local GAIN_DATA_COUNT = 20

-- The data are exp(t) x plus noise, for a standard normal x. Returns the options, and the exact mean and SD of t.
local function make_gain_problem(prior_sd)
  local data, t = bgi.rng(1):normal { GAIN_DATA_COUNT }, bgi.linspace(-6 * prior_sd, 6 * prior_sd, 601)
  local variances = bgi.exp(2 * t) + 0.2 ^ 2
  local log_weights = -((t / prior_sd) ^ 2 + (data ^ 2):sum() / variances + #data * bgi.log(variances)) / 2
  local weights = bgi.exp(log_weights - bgi.logsumexp(log_weights))
  local mean = (weights * t):sum():item()
  local options = { prior = inference.make_standard_prior(#data), noise = bgi.noise.gaussian { sd = 0.2 }, data = data }
  return options, mean, math.sqrt((weights * (t - mean) ^ 2):sum():item())
end

describe("the ensemble smoother", function()
  it("matches the exact posterior of a linear black box with 50 unknowns and 20 data", function()
    for seed = 11, 13 do
      local options, matrix = inference.make_linear_problem(50, 20, 0.1, seed)
      local counter = count_runs(options)
      local fit = sample_ensemble(options)
      local mean, sd = inference.compute_exact_posterior(matrix, options.data, 0.01 * bgi.eye(20))
      inference.assert_maps_match(mean, sd, fit, 0.01)
      inference.assert_trusted(fit)
      assert.is_true(counter.count <= 1000)
      assert.equal(counter.count, fit.diagnostics.evaluations)
      assert.matches("approximation +the ensemble smoother", tostring(fit))
    end
  end)

  it("agrees with NUTS on a nonlinear model with an unknown parameter and a missing datum", function()
    local options = make_nonlinear_problem()
    local forward = options.forward
    options.unknowns = { offset = bgi.unknown { mean = 0, sd = 0.5 } }
    function options.forward(field, unknowns)
      return unknowns.offset + forward(field)
    end

    options.data:set(3, 0 / 0)
    local fit, reference = sample_ensemble(options), bgi.posterior(options):sample { method = "nuts", seed = 1 }
    inference.assert_maps_match(reference:mean(), reference:sd(), fit, 0.35)
    assert.near(reference.unknowns.offset.mean, fit.unknowns.offset.mean, 0.35 * reference.unknowns.offset.sd)
    assert.is_true(fit.diagnostics.evaluations <= 1000)
  end)

  it("is unbiased where an unknown parameter multiplies the model", function()
    local options, mean, sd = make_gain_problem(0.1)
    options.unknowns = { log_gain = bgi.unknown { mean = 0, sd = 0.1 } }
    function options.forward(field, unknowns)
      return bgi.exp(unknowns.log_gain) * field
    end

    local fit = sample_ensemble(options)
    assert.near(mean, fit.unknowns.log_gain.mean, 0.2 * sd) -- the joint mode is 1.5 SDs away
    assert.near(sd, fit.unknowns.log_gain.sd, 0.2 * sd)
    inference.assert_trusted(fit)
  end)

  it("measures its bias where an element of the field multiplies the model", function()
    local options, mean, sd = make_gain_problem(0.1)
    options.prior = inference.make_standard_prior(GAIN_DATA_COUNT + 1)
    function options.forward(field)
      return bgi.exp(0.1 * field[1]) * field:slice { 2, -1 }
    end

    local fit = sample_ensemble(options)
    local bias = (0.1 * fit:mean():get(1) - mean) / sd
    assert.is_true(bias > 1)
    assert.near(bias, fit.diagnostics.volume_bias, 0.5 * bias)
    inference.assert_warning("the ensemble is biased", fit)
  end)

  it("stays accurate when 5% of the runs fail", function()
    local options, matrix = inference.make_linear_problem(50, 20, 0.1, 11)
    local rng = bgi.rng(5)
    count_runs(options, function() return rng:uniform(0, 1) < 0.05 end)
    local fit = sample_ensemble(options)
    local mean, sd = inference.compute_exact_posterior(matrix, options.data, 0.01 * bgi.eye(20))
    inference.assert_maps_match(mean, sd, fit, 0.05)
    assert.is_true(fit.diagnostics.failures > 20)
  end)

  it("omits a member whose every step fails", function()
    local options = inference.make_linear_problem(2, 4, 0.1)
    local probe_count, member_count = 8, 20
    count_runs(options, function(index) return index == probe_count + member_count + 1 end)
    assert.equal(member_count - 1, sample_ensemble(options, { budget = 62, particles = member_count }).count)
  end)

  it("never exceeds the budget, with held-out fields, the MAP and saving included", function()
    local directory <close> = shell.make_directory()
    for _, budget in ipairs { 40, 101, 300 } do
      local options = make_nonlinear_problem()
      options.prior.validation = bgi.rng(4):normal { 50, 6 }
      local counter = count_runs(options)
      sample_ensemble(options, { budget = budget }):map()
      assert.is_true(counter.count > budget / 2 and counter.count <= budget)
    end
    local options = make_nonlinear_problem()
    local counter = count_runs(options)
    local posterior = bgi.posterior(options)
    posterior:sample_all { data = { options.data }, out = directory.path, method = "ensemble", budget = 100 }
    assert.is_true(counter.count > 50 and counter.count <= 100)
  end)

  it("counts a program's retries against the budget", function()
    local directory <close> = shell.make_directory()
    local script = [[echo >> "$0/runs"; [ $(($(wc -l < "$0/runs") % 4)) != 0 ] && cp "$1" "$2"]]
    local copy = bgi.black_box {
      run = { "sh", "-c", script, directory.path }, shape = { 1 }, retries = 5, failure_directory = directory.path,
    }
    local function forward(field) return bgi.exp(copy(field)) end
    local noise = bgi.noise.gaussian { sd = 0.01 }
    local options = { prior = inference.make_standard_prior(1), forward = forward, noise = noise, data = { 5 } }
    local fit = sample_ensemble(options, { budget = 55 })
    assert.equal(#directory:read "runs", fit.diagnostics.evaluations)
    assert.is_true(fit.diagnostics.evaluations <= 55 and fit.diagnostics.failed_runs > 5)
  end)

  it("is not trusted on a bimodal posterior, with too few members, or before it converges", function()
    local noise, prior = bgi.noise.gaussian { sd = 0.1 }, inference.make_standard_prior(2)
    local bimodal = { prior = prior, forward = function(x) return x * x end, noise = noise, data = { 1, 1 } }
    inference.assert_warning("members do not fit the data", sample_ensemble(bimodal))
    inference.assert_warning("directions, too many for",
      sample_ensemble(inference.make_linear_problem(200, 40, 0.1), { budget = 400 }))
    local curved = { prior = prior, forward = bgi.exp, noise = noise, data = { 12, 12 } }
    inference.assert_warning("has not converged", sample_ensemble(curved, { budget = 102, particles = 40 }))
    inference.assert_warning("too few runs remained", sample_ensemble(curved, { budget = 102, particles = 40 }))
  end)

  it("rejects a budget that is too small, and what it cannot infer", function()
    local options = inference.make_linear_problem(2, 4, 1)
    inference.assert_error("requires a budget of at least %d+, but budget is 20", sample_ensemble, options,
      { budget = 20 })
    options.noise = bgi.noise.gaussian { sd = bgi.unknown { median = 1 } }
    inference.assert_error("does not support noise that is unknown or fitted", sample_ensemble, options)
    options = inference.make_linear_problem(2, 4, 1)
    count_runs(options, function() return true end)
    inference.assert_error("the model works on 0 of %d+ draws from the prior", sample_ensemble, options)
  end)
end)

-- What a posterior estimates at its MAP: the correction from an accurate model, and fitted noise.

local bgi = require "bgi"
local inference = require "inference"

local assert_near, assert_error = inference.assert_near, inference.assert_error

describe("an accurate model", function()
  -- The cheap model is linear too, but has an offset and a matrix that is off by `perturbation`.
  local function make_cheap_model(perturbation)
    local options, matrix = inference.make_linear_problem(4, 40, 0.05)
    local wrong = matrix * (1 + perturbation * bgi.rng(2):normal(matrix:shape()))
    options.accurate = options.forward
    options.forward = function(field)
      return bgi.matmul(wrong, field) + bgi.matmul(matrix, bgi.ones { 4 })
    end
    return options, matrix
  end

  it("gives its own posterior through a cheap model that is far off, for each measurement", function()
    local options, matrix = make_cheap_model(0.02)
    local posterior = bgi.posterior(options)
    for _, data in ipairs { options.data, -2 * options.data } do
      local mean, sd = inference.compute_exact_posterior(matrix, data, 0.05 ^ 2 * bgi.eye(40))
      local fit = posterior:sample { data = data, from = "map", starts = 2, budget = 1 }
      inference.assert_maps_match(mean, sd, fit, 0.25)
      assert.is_true(fit.diagnostics.correction_drift < 0.1)
    end
    options.accurate = nil
    local exact_mean = inference.compute_exact_posterior(matrix, options.data, 0.05 ^ 2 * bgi.eye(40))
    assert_near(-1, bgi.posterior(options):map() - exact_mean, 0.2)
  end)

  it("widens the posterior by its own error", function()
    local options, matrix = make_cheap_model(0)
    options.accurate_error = 0.1
    local shift = bgi.matmul(matrix, bgi.ones { 4, 1 })
    local covariance = 0.05 ^ 2 * bgi.eye(40) + 0.1 ^ 2 * bgi.matmul(shift, shift:transpose())
    local mean, sd = inference.compute_exact_posterior(matrix, options.data, covariance)
    local fit = bgi.posterior(options):sample { from = "map", starts = 2, budget = 1 }
    inference.assert_maps_match(mean, sd, fit, 0.15)
    assert_near(0.1, fit.unknowns.correction.sd, 0.015)
  end)

  it("takes its correction at the MAP that the data reach once they can scale it", function()
    local options = make_cheap_model(0.05)
    local cheap = options.forward
    options.data, options.accurate_error = cheap(bgi.tensor { 1, -1, 0.5, 0 }), 1
    options.accurate = function(field)
      return cheap(field) + 0.1 * bgi.sin(3 * cheap(field)) + 0.3 * cheap(bgi.ones { 4 })
    end
    local problem = bgi.posterior(options):plan_run().problem
    problem.likelihood:set_data()
    local map = problem:find_map(bgi.rng(1), { starts = 32, evaluations = 500 })
    assert_near(options.accurate(map) - cheap(map), problem.likelihood.state.corrections[1], 0.01)
  end)

  it("is called on more draws only where chance could decide the verdict", function()
    local function measure_drift(slope)
      local options, calls = inference.make_linear_problem(4, 40, 0.05), 0
      local cheap = options.forward
      options.accurate = function(field)
        calls = calls + 1
        return slope * cheap(field)
      end
      local sampler = bgi.posterior(options):sampler { method = "laplace", starts = 1 }
      calls = 0
      repeat until not sampler:step()
      return sampler:fit().diagnostics.correction_drift, calls
    end
    -- An error of (slope - 1) times the residuals' own SD shifts each of the 4 latents by that many SDs.
    local near_limit, many = measure_drift(1.5)
    local small, few = measure_drift(1.05)
    assert_near(1, near_limit, 0.15)
    assert_near(0.1, small, 0.05)
    assert.same({ 64, 8 }, { many, few })
  end)

  it("warns where the cheap model's slopes are wrong", function()
    local options = inference.make_linear_problem(4, 40, 0.05)
    options.accurate = options.forward
    options.forward = function(field)
      return 4 * options.accurate(field)
    end
    inference.assert_warning("accurate model would move a draw",
      bgi.posterior(options):sample { from = "map", budget = 1 })
  end)

  it("is what a posterior simulates with", function()
    local options, matrix = make_cheap_model(0)
    local field = bgi.tensor { 1, -1, 2, 0 }
    assert_near(bgi.matmul(matrix, field), bgi.posterior(options):simulate(field, bgi.rng(1)), 0.2)
  end)

  it("is checked", function()
    local options = make_cheap_model(0)
    for pattern, result in pairs { ["must give 40, as"] = bgi.ones { 39 }, ["not finite"] = bgi.ones { 40 } / 0 } do
      options.accurate = function()
        return result
      end
      local posterior = bgi.posterior(options)
      assert_error(pattern, posterior.map, posterior)
    end
    options.gradient = false
    assert_error("estimated at the MAP", bgi.posterior, options)
    options.accurate, options.accurate_error = nil, 0.1
    assert_error("requires the option `accurate`", bgi.posterior, options)
  end)
end)

describe("fitted noise", function()
  local SIDE = 24
  local coordinates = bgi.linspace(-1, 1, SIDE)
  local squares = coordinates:reshape { SIDE, 1 } ^ 2 + (coordinates - 0.3) ^ 2
  local patterns = bgi.stack({ bgi.exp(-8 * squares), bgi.exp(-40 * squares) }):reshape { 2, -1 }
  local function forward(field)
    return bgi.matmul(field, patterns):reshape { SIDE, SIDE }
  end
  local function solve(noise, data)
    local prior = inference.make_standard_prior(2)
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = noise, data = data }
    return posterior:sample { method = "laplace", starts = 1, draws = 500 }
  end
  local truth = bgi.tensor { 1, -0.5 }
  local clean, white = forward(truth), bgi.noise.gaussian { sd = 0.02 }
  local correlated = bgi.noise.correlated { sd = 0.05, length = { 4, 4 }, white = 0.04 }

  it("costs little where the noise is independent", function()
    local data = white:add(clean, bgi.rng(1))
    local known, fit = solve(white, data), solve(bgi.noise.fitted(), data)
    inference.assert_maps_match(known:mean(), known:sd(), fit, 0.35)
    assert_near(0.02, fit.diagnostics.noise_white_sd, 0.002)
  end)

  it("has calibrated SDs where the noise is correlated, with and without gaps, as independent noise has not", function()
    local own, independent, widths = {}, {}, {}
    for seed = 1, 16 do
      local data = correlated:add(clean, bgi.rng(seed))
      data = seed % 2 == 0 and data:set({ 3, 8 }, { 2, 9 }, 0 / 0) or data
      local fit, plain = solve(bgi.noise.fitted(), data), solve(bgi.noise.gaussian { sd = 0.05 }, data)
      own[seed], independent[seed] = (fit:mean() - truth) / fit:sd(), (plain:mean() - truth) / plain:sd()
      widths[seed] = fit:sd() / solve(correlated, data):sd()
    end
    assert_near(1, bgi.sqrt((bgi.stack(own) ^ 2):mean()), 0.35)
    assert_near(1, bgi.stack(widths):mean(1), 0.2)
    assert.is_true((bgi.stack(independent) ^ 2):mean():item() > 4)
  end)

  it("is not trusted where it absorbs a feature that the prior cannot make", function()
    local data = white:add(clean, bgi.rng(1))
    inference.assert_trusted(solve(bgi.noise.fitted(), data))
    local blob = 0.6 * bgi.exp(-15 * ((coordinates:reshape { SIDE, 1 } - 0.6) ^ 2 + (coordinates + 0.5) ^ 2))
    inference.assert_warning("absorbs a structured residual", solve(bgi.noise.fitted(), data + blob))
  end)

  it("keeps a stated independent part, and simulates only with one", function()
    local noise = bgi.noise.fitted { white_sd = 0.1 }
    local fit = solve(noise, white:add(clean, bgi.rng(1)))
    assert_near(0.1, fit.diagnostics.noise_white_sd, 1e-12)
    inference.assert_warning("only 0.2%d? times what was stated", fit)
    assert_near(0.1, (noise:add(clean, bgi.rng(2)) - clean):sd(), 0.01)
    noise = bgi.noise.fitted()
    assert_error("no SD before it is fitted", noise.add, noise, clean, bgi.rng(1))
  end)
end)

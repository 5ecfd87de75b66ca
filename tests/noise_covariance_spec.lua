local bgi = require "bgi"
local inference = require "inference"
local mixtures = require "mixtures"

local assert_near, assert_error = inference.assert_near, inference.assert_error

-- An AR(1) correlation, with SDs from `sd` to 3 `sd`.
local function make_covariance(size, sd)
  local indices, sds = bgi.linspace(1, size, size), bgi.linspace(sd, 3 * sd, size)
  return 0.8 ^ bgi.abs(indices - indices:reshape { -1, 1 }) * sds * sds:reshape { -1, 1 }
end

local function make_problem(data_count, sd)
  local options, matrix = inference.make_linear_problem(3, data_count, 1)
  local covariance, rng = make_covariance(data_count, sd), bgi.rng(2)
  options.noise = bgi.noise.gaussian { covariance = covariance }
  options.data = options.noise:add(options.forward(rng:normal { 3 }), rng)
  return options, matrix, covariance
end

describe("Gaussian noise with a covariance matrix", function()
  local methods = { "smc", "nuts", "hmc", "pcn", "laplace", "ensemble", "linear_gaussian" }
  for _, method in ipairs { "moment_matching", "reverse_smc", table.unpack(methods) } do
    it("gives the exact posterior with missing data by " .. method, function()
      local options, matrix, covariance = make_problem(8, 1)
      local observed = { 1, 3, 4, 7, 8 }
      local mean, sd, log_evidence = inference.compute_exact_posterior(matrix:take(observed),
        options.data:take(observed), covariance:take(observed):transpose():take(observed))
      options.data:set(2, 0 / 0):set({ 5, 6 }, 0 / 0)
      if method == "moment_matching" or method == "reverse_smc" then
        options.prior = mixtures.make_prior { { weight = 1, mean = bgi.zeros { 3 }, covariance = bgi.eye(3) } }
      end
      local fit = bgi.posterior(options):sample { method = method, seed = 1 }
      inference.assert_trusted(fit)
      inference.assert_maps_match(mean, sd, fit, 0.15)
      if method == "laplace" or method == "linear_gaussian" then
        assert.near(log_evidence, fit.log_evidence, 1e-6)
      end
    end)
  end

  it("simulates its covariance over the flattened measurement, times sd^2", function()
    local covariance = make_covariance(4, 0.25)
    local noise = bgi.noise.gaussian { covariance = covariance, sd = 2 }
    local rows = noise:add(bgi.zeros { 20000, 2, 2 }, bgi.rng(1)):reshape { -1, 4 }
    assert_near(4 * covariance, bgi.matmul(rows:transpose(), rows) / #rows, 0.06)
    local likelihood = bgi.likelihood { forward = inference.identity, noise = noise, data = rows[1]:reshape { 2, 2 } }
    assert.near(inference.compute_log_normal(rows[1], 4 * covariance),
      likelihood:compute_log_likelihood(bgi.zeros { 2, 2 }), 1e-10)
  end)

  it("passes the checks only if it is right, and takes an unknown factor", function()
    local options, _, covariance = make_problem(240, 0.1)
    options.data:set({ 30, 45 }, 0 / 0)
    local function solve(noise_options)
      options.noise = bgi.noise.gaussian(noise_options)
      return bgi.posterior(options):sample { method = "laplace", draws = 400, starts = 2, seed = 1 }
    end
    inference.assert_trusted(solve { covariance = covariance })
    inference.assert_warning("smooth structure", solve { covariance = covariance * bgi.eye(240) })
    inference.assert_warning("miss the data by [12]%.", solve { covariance = covariance / 4 })
    local fit = solve { covariance = covariance / 4, sd = bgi.unknown { median = 1 } }
    inference.assert_trusted(fit)
    assert.near(2, fit.unknowns.noise_sd.mean, 0.3)
  end)

  it("rejects an invalid matrix", function()
    for message, covariance in pairs {
      ["is 3, expected a square matrix"] = { 1, 2, 3 },
      ["not symmetric"] = { { 1, 0.5 }, { 0, 1 } },
      ["not positive definite"] = { { 1, 1 }, { 1, 1 } },
      ["has 0 on its diagonal"] = { { 1, 0 }, { 0, 0 } },
      ["NaN or infinite"] = { { 1, 0 }, { 0, 0 / 0 } },
    } do
      assert_error(message, bgi.noise.gaussian, { covariance = covariance })
    end
    local options = make_problem(8, 1)
    options.noise = bgi.noise.gaussian { covariance = bgi.eye(4) }
    assert_error("covariance is 4x4 but the measurement is 8", bgi.posterior, options)
  end)
end)

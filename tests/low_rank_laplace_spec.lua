local bgi = require "bgi"
local inference = require "inference"

local assert_near, assert_error = inference.assert_near, inference.assert_error

describe("a low-rank Laplace approximation", function()
  it("is exact for a linear problem with 2,100 latents and missing data", function()
    local rng, size = bgi.rng(1), 2100
    local matrix = bgi.zeros { 41, size }:set({}, { 1, 50 }, rng:normal { 41, 50 }) + 1e-3 * rng:normal { 41, size }
    local data = bgi.matmul(matrix, rng:normal { size }) + 1e-3 * rng:normal { 41 }
    local observed, observed_data = matrix:slice { 1, 40 }, data:slice { 1, 40 }
    local covariance = bgi.matmul(observed, observed:transpose()) + 1e-6 * bgi.eye(40)
    local gain = bgi.matmul(inference.invert_matrix(covariance), observed)
    local mean, sd = bgi.matmul(observed_data, gain), bgi.sqrt(1 - (gain * observed):sum(1))
    local posterior = bgi.posterior {
      prior = inference.make_standard_prior(size),
      forward = function(field) return bgi.matmul(matrix, field) end,
      noise = bgi.noise.gaussian { sd = 1e-3 },
      data = data:set(41, 0 / 0),
    }
    local fit = posterior:sample { method = "laplace", draws = 500, seed = 1 }
    inference.assert_trusted(fit)
    assert.equal(40, fit.diagnostics.rank)
    assert.near(1, fit.diagnostics.importance_share, 1e-6)
    assert.near(inference.compute_log_normal(observed_data, covariance), fit.log_evidence, 1e-4)
    inference.assert_maps_match(mean, sd, fit, 0.2)
    assert_near(mean, fit:map(), 1e-4)
    assert_near(mean, (posterior:map { evaluations = 2 }), 1e-4)
  end)

  it("is not trusted if its rank is too low, but still preconditions an exact sampler", function()
    local options, matrix = inference.make_linear_problem(6, 12, 0.5)
    local mean, sd = inference.compute_exact_posterior(matrix, options.data, 0.25 * bgi.eye(12))
    local posterior = bgi.posterior(options)
    inference.assert_warning("raise `rank`", posterior:sample { method = "laplace", rank = 2, seed = 1 })
    inference.assert_maps_match(mean, sd, posterior:sample { method = "nuts", from = "map", rank = 2, seed = 1 }, 0.15)
    assert_error("rank = 2 requires from = 'map'", posterior.sample, posterior, { rank = 2 })
    assert_error("expected at most 4096", posterior.sample, posterior, { method = "laplace", rank = 5000 })
  end)

  it("is not trusted for a curved posterior with 2,100 latents", function()
    local fit = bgi.posterior {
      prior = inference.make_standard_prior(2100),
      forward = function(x) return x[1] + x[2] ^ 2 end,
      noise = bgi.noise.gaussian { sd = 0.05 },
      data = 0,
    }:sample { method = "laplace", draws = 200, seed = 1 }
    inference.assert_warning("not Gaussian", fit)
  end)

  local function assert_matches_dense(options)
    local posterior = bgi.posterior(options)
    local dense = posterior:sample { method = "laplace", starts = 2, draws = 1000, seed = 1 }
    local fit = posterior:sample { method = "laplace", starts = 2, draws = 1000, seed = 1, rank = 100 }
    inference.assert_trusted(fit)
    inference.assert_maps_match(dense:mean(), dense:sd(), fit, 0.2)
    assert_near(0, (fit:map() - dense:map()) / dense:sd(), 0.01)
    return fit, dense
  end

  it("matches the dense one for conduction on a mesh", function()
    local mesh, rng = bgi.disc_mesh { rings = 3, order = 1 }, bgi.rng(1)
    local prior = bgi.priors.matern { mesh = mesh, length = 0.7, sd = 0.1, transform = bgi.exp }
    local forward, noise = bgi.forward.conduction { mesh = mesh, source = 1 }, bgi.noise.gaussian { sd = 0.005 }
    local data = noise:add(forward(prior:draw(1, rng)[1]), rng)
    assert_matches_dense { prior = prior, forward = forward, noise = noise, data = data }
  end)

  it("has the curvature of an unknown noise SD", function()
    local options = inference.make_linear_problem(3, 200, 0.1)
    options.noise = bgi.noise.gaussian { sd = bgi.unknown { median = 0.2 } }
    local fit, dense = assert_matches_dense(options)
    assert.near(1, fit.unknowns.noise_sd.sd / dense.unknowns.noise_sd.sd, 0.1)
  end)
end)

describe("the Gauss-Newton MAP", function()
  it("solves a nonlinear problem whose scales stall L-BFGS", function()
    local scales, truth = 10 ^ bgi.linspace(2, 5, 20), bgi.linspace(-1, 1, 20)
    local posterior = bgi.posterior {
      prior = inference.make_standard_prior(20),
      forward = function(x) return scales * bgi.exp(x) end,
      noise = bgi.noise.gaussian { sd = 1 },
      data = scales * bgi.exp(truth) + truth / (scales * bgi.exp(truth)), -- the gradient is 0 at `truth`
    }
    assert_near(truth, (posterior:map { method = "gauss_newton", starts = 1, evaluations = 20, seed = 1 }), 1e-6)
    assert.is_true((posterior:map { starts = 1, evaluations = 20, seed = 1 } - truth):norm():item() > 0.1)
  end)
end)

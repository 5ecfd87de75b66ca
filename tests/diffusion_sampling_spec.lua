local bgi = require "bgi"
local inference = require "inference"
local mixtures = require "mixtures"
local tree = require "bgi.util.tree"

local SIDE = 4
local CELL_COUNT = SIDE * SIDE

local function compute_error(actual, expected, scale)
  return ((actual - expected):norm() / scale:norm()):item()
end

-- The errors of both maps are relative to the expected SD map.
local function assert_maps(expected_mean, expected_sd, fit, tolerance)
  local mean_error = compute_error(fit:mean():reshape { -1 }, expected_mean, expected_sd)
  local sd_error = compute_error(fit:sd():reshape { -1 }, expected_sd, expected_sd)
  local message = ("errors %.3f and %.3f\n%s"):format(mean_error, sd_error, fit)
  assert(mean_error < tolerance and sd_error < tolerance, message)
end

-- Returns the options of bgi.posterior, the components, and the forward model's matrix.
local function make_problem(component_count, data_count, noise_sd)
  local rng = bgi.rng(1)
  local components = mixtures.make_smooth_components(SIDE, component_count, rng)
  local matrix = rng:normal { data_count, CELL_COUNT } / SIDE
  local function forward(field)
    return bgi.matmul(matrix, field)
  end
  local noise = bgi.noise.gaussian { sd = noise_sd }
  local data = noise:add(forward(mixtures.draw(components, rng)), rng)
  return { prior = mixtures.make_prior(components), forward = forward, noise = noise, data = data }, components, matrix
end

-- Samples under a Gaussian prior by NUTS on its latent vector, which shares no code with the diffusion samplers.
local function sample_reference(options, component)
  local factor = bgi.cholesky(component.covariance)
  local prior = { latent = #factor, shape = { #factor } }
  function prior.field(_, latent)
    return component.mean + bgi.matmul(factor, latent)
  end
  local posterior = bgi.posterior(tree.merge(tree.merge({}, options), { prior = prior }))
  return posterior:sample { method = "nuts", draws = 500, seed = 1 }
end

local function assert_same_unknown(expected, actual)
  local shift = (bgi.tensor(actual.mean) - expected.mean) / expected.sd
  inference.assert_near(0, shift, 0.4)
  inference.assert_near(1, bgi.tensor(actual.sd) / expected.sd, 0.3)
end

local SMALL_RUNS = {
  moment_matching = { method = "moment_matching", draws = 256, iterations = 4, seed = 1 },
  reverse_smc = { method = "reverse_smc", particles = 2048, steps = 32, seed = 1 },
}

describe("the default sampler of a diffusion prior", function()
  it("weighs the modes of a mixture exactly under weak data, and gives the evidence #long", function()
    local options, components, matrix = make_problem(3, 2, 0.5)
    local mean, sd, log_evidence = mixtures.compute_posterior(components, matrix, options.data, 0.5)
    local fit = bgi.posterior(options):sample { particles = 4096, seed = 1 }
    assert.equal("reverse_smc", fit.method)
    assert.is_nil(fit.approximation)
    assert_maps(mean, sd, fit, 0.08)
    inference.assert_near(log_evidence, fit.log_evidence, 0.15)
    inference.assert_trusted(fit)
  end)

  it("uses moment matching under strong data, and says that it is approximate", function()
    local options, components, matrix = make_problem(3, 12, 0.005)
    local mean, sd = mixtures.compute_posterior(components, matrix, options.data, 0.005)
    local fit = bgi.posterior(options):sample { draws = 512, seed = 1 }
    assert.equal("moment_matching", fit.method)
    assert.equal("moment matching", fit.approximation)
    assert.equal("most central draw", fit.map_label)
    assert_maps(mean, sd, fit, 0.12)
    inference.assert_trusted(fit)
  end)

  it("resolves a few very precise data with SMC #long", function()
    local options = make_problem(1, 1, 1e-4)
    local fit = bgi.posterior(options):sample { particles = 2048, seed = 1 }
    assert.equal("reverse_smc", fit.method)
    inference.assert_near(1, fit:quantity(options.forward).sd / 1e-4, 0.25)
  end)

  it("switches to moment matching when the particles degenerate #long", function()
    local options, components, matrix = make_problem(1, 2, 0.5)
    options.data = options.data + 12
    local posterior = bgi.posterior(options)
    local fit = posterior:sample { particles = 256, draws = 256, seed = 1 }
    assert.equal("moment_matching", fit.method)
    local mean, sd = mixtures.compute_posterior(components, matrix, options.data, 0.5)
    assert_maps(mean, sd, fit, 0.15)
    local degenerate = posterior:sample { method = "reverse_smc", particles = 256, seed = 1 }
    inference.assert_warning("effective ancestors", degenerate)
  end)

  it("uses SMC for a black box without an adjoint #long", function()
    local options, components, matrix = make_problem(2, 2, 1)
    options.forward = bgi.black_box { run = options.forward, shape = { 2 } }
    local posterior = bgi.posterior(options)
    local mean, sd = mixtures.compute_posterior(components, matrix, options.data, 1)
    assert_maps(mean, sd, posterior:sample { particles = 512, steps = 24, seed = 1 }, 0.2)
    inference.assert_error("model's gradient", posterior.sample, posterior, { method = "moment_matching" })
  end)

  it("rejects too few steps, an incomplete prior and an accurate model", function()
    local options = make_problem(1, 2, 1)
    local posterior = bgi.posterior(options)
    inference.assert_error("steps is 1, expected at least 4", posterior.sample, posterior, { steps = 1 })
    inference.assert_error("`accurate`", bgi.posterior, tree.merge({ accurate = options.forward }, options))
    options.prior.sigma_data = nil
    inference.assert_error("sigma_data", bgi.posterior, options)
  end)
end)

for _, method in ipairs { "moment_matching", "reverse_smc" } do
  local settings = SMALL_RUNS[method]
  local noise_sd = method == "reverse_smc" and 0.5 or 0.05

  describe(method, function()
    local function assert_matches_reference(options, component, tolerance)
      local reference, fit = sample_reference(options, component), bgi.posterior(options):sample(settings)
      assert_maps(reference:mean(), reference:sd(), fit, tolerance)
      return reference, fit
    end

    it("handles correlated noise with unobserved data #long", function()
      local options, components = make_problem(1, 10, noise_sd)
      options.noise = bgi.noise.correlated { sd = noise_sd, length = { 2 } }
      options.data:set({ 3, 5 }, 0 / 0)
      assert_matches_reference(options, components[1], 0.2)
    end)

    it("discounts an outlier under Student noise #long", function()
      local options, components = make_problem(1, 40, 2 * noise_sd)
      options.noise = bgi.noise.student { sd = 2 * noise_sd }
      options.data:set(1, 30):set(2, 0 / 0)
      assert_matches_reference(options, components[1], 0.25)
    end)

    it("handles counts of a nonlinear model #long", function()
      local options, components = make_problem(1, 12, 1)
      local linear = options.forward
      function options.forward(field)
        return bgi.exp(linear(field) / 2) / noise_sd ^ 2
      end
      options.noise = bgi.noise.poisson()
      options.data = options.noise:add(options.forward(mixtures.draw(components, bgi.rng(2))), bgi.rng(3))
      assert_matches_reference(options, components[1], 0.25)
    end)

    it("infers a noise SD and an offset #long", function()
      local options, components = make_problem(1, 60, 2 * noise_sd)
      local linear = options.forward
      function options.forward(field, unknowns)
        return linear(field) + unknowns.offset
      end
      options.noise = bgi.noise.gaussian { sd = bgi.unknown { median = 3 * noise_sd } }
      options.unknowns = { offset = bgi.unknown { mean = 0.2, sd = 0.3 } }
      local reference, fit = assert_matches_reference(options, components[1], 0.25)
      assert_same_unknown(reference.unknowns.noise_sd, fit.unknowns.noise_sd)
      assert_same_unknown(reference.unknowns.offset, fit.unknowns.offset)
    end)

    it("continues where the forward model fails, and reports it #long", function()
      local options = make_problem(1, 2, 2)
      local linear = options.forward
      local threshold = options.prior:decode(options.prior:denoise(bgi.zeros { CELL_COUNT }, 1e3)):get(1) - 0.5
      function options.forward(field)
        return linear(field) + 0 * bgi.cholesky((field:slice { 1, 1 } - threshold):reshape { 1, 1 }):sum()
      end
      local fit = bgi.posterior(options):sample(settings)
      assert.is_true(fit:draws():slice({}, 1):min():item() > threshold)
      inference.assert_warning("evaluations failed", fit)
    end)

    it("resumes from a checkpoint to the same draws", function()
      local options = make_problem(2, 3, 0.5)
      options.noise = bgi.noise.gaussian { sd = bgi.unknown { median = 0.5 } }
      local short = { method = method, steps = 8, seed = 7, checkpoint_s = 0 }
      short[method == "reverse_smc" and "particles" or "draws"] = 64
      local posterior = bgi.posterior(options)
      local expected, interrupted = posterior:sample(short), posterior:sampler(short)
      for _ = 1, 4 do
        interrupted:step()
      end
      local resumed = posterior:sampler(short)
      assert.equal(interrupted:status().fraction, resumed:status().fraction)
      assert.same(expected:draws():totable(), resumed:fit():draws():totable())
      assert.same(expected.diagnostics, resumed:fit().diagnostics)
    end)
  end)
end

describe("moment matching", function()
  it("differentiates a black box by its adjoint and finite differences", function()
    local options, _, matrix = make_problem(2, 4, 0.05)
    local settings = { method = "moment_matching", draws = 2, steps = 8, seed = 1 }
    local expected = bgi.posterior(options):sample(settings)
    options.forward = bgi.black_box {
      run = options.forward,
      shape = { 4 },
      adjoint = function(_, gradient)
        return bgi.matmul(gradient, matrix)
      end,
    }
    inference.assert_near(expected:draws(), bgi.posterior(options):sample(settings):draws(), 1e-4)
  end)

  it("rejects the draws that end in a mode which does not fit the data", function()
    local size, rng = 24, bgi.rng(1)
    local matrix, truth, noise = rng:normal { 6 * size, size }, rng:normal { size }, bgi.noise.gaussian { sd = 0.05 }
    local prior = mixtures.make_prior { { weight = 1, mean = bgi.zeros { size }, covariance = bgi.eye(size) } }
    local function forward(field)
      return bgi.abs(bgi.matmul(matrix, field))
    end
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = noise }
    local fit = posterior:sample { data = noise:add(forward(truth), rng), draws = 64, seed = 1 }
    assert.is_true(fit.diagnostics.rejected_draws >= 8)
    inference.assert_near(0, bgi.abs(fit:draws()) - bgi.abs(truth), 0.05)
  end)

  it("does not trust maps from three draws", function()
    local posterior = bgi.posterior((make_problem(1, 8, 0.01)))
    inference.assert_warning("raise `draws` from 3", posterior:sample { method = "moment_matching", draws = 3 })
  end)

  it("is stable with more iterations than data", function()
    local options, components, matrix = make_problem(1, 1, 0.05)
    local mean, sd = mixtures.compute_posterior(components, matrix, options.data, 0.05)
    local settings = { method = "moment_matching", draws = 128, iterations = 12, seed = 1 }
    assert_maps(mean, sd, bgi.posterior(options):sample(settings), 0.2)
  end)

  it("does not trust data that the prior cannot reproduce", function()
    local covariance = bgi.ones { CELL_COUNT, CELL_COUNT } + 1e-8 * bgi.eye(CELL_COUNT)
    local prior = mixtures.make_prior { { weight = 1, mean = bgi.zeros { CELL_COUNT }, covariance = covariance } }
    local noise, settings = bgi.noise.gaussian { sd = 0.02 }, { method = "moment_matching", draws = 32, seed = 1 }
    local posterior = bgi.posterior { prior = prior, forward = inference.identity, noise = noise }
    settings.data = noise:add(bgi.ones { CELL_COUNT }, bgi.rng(1))
    inference.assert_trusted(posterior:sample(settings))
    settings.data:set({ 4, 6 }, 1.3)
    inference.assert_warning("the prior cannot reproduce this field", posterior:sample(settings))
  end)

  it("finds a noise SD that is far below its prior's median #long", function()
    local white = { weight = 1, mean = bgi.zeros { CELL_COUNT }, covariance = bgi.eye(CELL_COUNT) }
    local options = tree.merge(make_problem(1, 40, 0.02), { prior = mixtures.make_prior { white } })
    options.noise = bgi.noise.gaussian { sd = bgi.unknown { median = 0.2, factor = 3 } }
    local fit = bgi.posterior(options):sample { method = "moment_matching", draws = 64, seed = 1 }
    inference.assert_near(0.02, fit.unknowns.noise_sd.mean, 0.006)
  end)

  it("fits the size of the noise #long", function()
    local rng = bgi.rng(1)
    local components = mixtures.make_smooth_components(SIDE, 1, rng)
    local function forward(field)
      return bgi.upsample(field:reshape { SIDE, SIDE, 1 }, 5):reshape { 5 * SIDE, 5 * SIDE }
    end
    local data = forward(mixtures.draw(components, rng)) + 0.1 * rng:normal { 5 * SIDE, 5 * SIDE }
    local prior = mixtures.make_prior(components)
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = bgi.noise.fitted() }
    local fit = posterior:sample { data = data, method = "moment_matching", draws = 64, iterations = 4, seed = 1 }
    inference.assert_near(0.1, fit.diagnostics.noise_white_sd, 0.015)
    inference.assert_near(0.02, fit:sd():mean(), 0.01)
  end)
end)

local bgi = require "bgi"
local inference = require "inference"
local mixtures = require "mixtures"
local shell = require "shell"

local assert_near, assert_error = inference.assert_near, inference.assert_error

local MEANS, SDS = bgi.tensor { 1, -2, 3 }, bgi.tensor { 0.5, 1, 2 }

-- data = A field + B offsets + shift, with a standard normal field of 2 cells. Returns the exact moments of all 6.
local function make_problem(prior)
  local rng = bgi.rng(1)
  local matrix = rng:normal { 8, 6 }
  local prior_mean = bgi.concat { bgi.zeros { 2 }, MEANS, bgi.zeros { 1 } }
  local prior_sd = bgi.concat { bgi.ones { 2 }, SDS, bgi.ones { 1 } }
  local data = bgi.matmul(matrix, prior_mean + prior_sd * rng:normal { 6 }) + 2 * rng:normal { 8 }
  local mean, sd = inference.compute_exact_posterior(matrix, data - bgi.matmul(matrix, prior_mean), 4 * bgi.eye(8),
    bgi.eye(6) * prior_sd ^ 2)
  return {
    prior = prior or inference.make_standard_prior(2),
    unknowns = { offsets = bgi.unknown { mean = MEANS, sd = SDS:totable() }, shift = bgi.unknown { mean = 0, sd = 1 } },
    forward = function(field, unknowns)
      return bgi.matmul(matrix, bgi.concat { field, unknowns.offsets, unknowns.shift:reshape { 1 } })
    end,
    noise = bgi.noise.gaussian { sd = 2 },
    data = data,
  }, mean + prior_mean, sd
end

describe("an array of unknowns", function()
  local methods = { "smc", "nuts", "hmc", "pcn", "laplace", "ensemble", "linear_gaussian" }
  for _, method in ipairs { "diffusion", "moment_matching", "reverse_smc", table.unpack(methods) } do
    it("has the exact posterior by " .. method, function()
      local is_diffusion = method == "diffusion" or method == "moment_matching" or method == "reverse_smc"
      local component = { weight = 1, mean = bgi.zeros { 2 }, covariance = bgi.eye(2) }
      local options, mean, sd = make_problem(is_diffusion and mixtures.make_prior { component } or nil)
      local fit = bgi.posterior(options):sample { method = method, seed = 1 }
      local offsets, shift = fit.unknowns.offsets, fit.unknowns.shift
      inference.assert_trusted(fit)
      assert_near(0, (bgi.concat { fit:mean(), offsets.mean, bgi.tensor { shift.mean } } - mean) / sd, 0.2)
      assert_near(1, bgi.concat { fit:sd(), offsets.sd, bgi.tensor { shift.sd } } / sd, 0.15)
    end)
  end

  it("is printed, plotted, saved and loaded", function()
    local directory <close> = shell.make_directory()
    local fit = bgi.posterior((make_problem())):sample { method = "laplace", draws = 100, seed = 1 }
    assert.matches("offsets%[3%] +[%d.]+ %+%- ", tostring(fit))
    local panels = require "bgi.fit.pair_plot" (fit).panels
    assert.same({ 36, "offsets[1]", "shift" }, { #panels, panels[15].title, panels[36].title })
    fit:save(directory.path)
    assert_near(fit.unknowns.offsets.mean, bgi.load(directory.path .. "/summary.json").unknowns.offsets.mean, 0)
    assert.same({ 1, 100, 3 }, bgi.load(directory.path .. "/chains.npz").offsets:shape())
    assert_near(fit.unknowns.offsets.draws, bgi.load_fit(directory.path).unknowns.offsets.draws, 0)
  end)

  it("names the element that conflicts with its prior, and abbreviates a long array", function()
    local fit = bgi.posterior {
      prior = inference.make_standard_prior(1),
      unknowns = { gains = bgi.unknown { median = 1, factor = 1.1, size = { 2, 8 } } },
      forward = function(field, unknowns) return unknowns.gains + 0 * field end,
      noise = bgi.noise.gaussian { sd = 0.01 },
      data = bgi.ones { 2, 8 }:set(2, 3, 2),
    }:sample { method = "laplace", draws = 100, seed = 1 }
    inference.assert_warning("pull gains%[2,3%] up", fit)
    assert.matches("and 4 more in fit.unknowns", tostring(fit))
  end)

  it("serves a parametric prior, a likelihood and a simulation", function()
    local prior = bgi.priors.parametric {
      parameters = { a = bgi.unknown { low = { 0, 10 }, high = 20 }, b = bgi.unknown { median = 2 } },
      field = function(parameters) return parameters.a * parameters.b end,
    }
    assert_near({ 40, 60 }, prior:field(bgi.tensor { 0, 0, 1 }), 1e-12)
    local options = make_problem()
    assert.same({ 8 }, bgi.posterior(options):simulate(bgi.zeros { 2 }, bgi.rng(1)):shape())
    options.prior = nil
    local likelihood, field = bgi.likelihood(options), bgi.ones { 2 }
    local residual = options.data - options.forward(field, { offsets = MEANS, shift = bgi.tensor(1) })
    assert.near(inference.compute_log_normal(residual, 4 * bgi.eye(8)),
      likelihood:compute_log_likelihood(field, { offsets = MEANS, shift = 1 }), 1e-10)
    assert_error("offsets is 2, expected 3", likelihood.compute_misfit, likelihood, field,
      { offsets = field, shift = 1 })
  end)

  it("rejects invalid options", function()
    assert_error("sd is 3 but mean is 2", bgi.unknown, { mean = { 1, 2 }, sd = SDS })
    assert_error("element 2: sd must be a positive number", bgi.unknown, { mean = 0, sd = { 1, 0 } })
    assert_error("element 2: give .*high = 1, low = 2", bgi.unknown, { low = { 0, 2 }, high = 1 })
    assert_error("expected at most 16384 elements", bgi.unknown, { median = 1, size = { 1 << 40, 1 << 40 } })
    assert_error("must be a scalar, but is 2", bgi.noise.gaussian, { sd = bgi.unknown { median = { 1, 2 } } })
  end)
end)

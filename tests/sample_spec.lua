local bgi = require "bgi"
local inference = require "inference"
local posteriordb = require "posteriordb"

local assert_error, assert_near = inference.assert_error, inference.assert_near
local assert_warning = inference.assert_warning

local function compute_log_normal(x)
  return (x * x):sum() / -2
end

describe("bgi.sample", function()
  for _, method in ipairs { "nuts", "hmc" } do
    it("recovers a skewed, badly scaled and correlated density by " .. method, function()
      -- x[1] is the log of a Gamma(3) variable, and x[2] follows it closely on a scale of 1000.
      local fit = bgi.sample {
        log_density = function(x)
          return 3 * x[1] - bgi.exp(x[1]) - ((x[2] / 1000 - x[1]) / 0.05) ^ 2 / 2
        end,
        start = { 0, 0 },
        method = method,
        seed = 1,
      }
      inference.assert_trusted(fit)
      local sd = math.sqrt(0.394934)
      assert_near(0, (fit:mean() - bgi.tensor { 0.922784, 922.784 }) / fit.coordinates.mcse_mean, 4)
      assert_near(0, (fit:sd() - bgi.tensor { sd, 1000 * math.sqrt(sd ^ 2 + 0.05 ^ 2) }) / fit.coordinates.mcse_sd, 4)
      assert_near({ 1, 1 }, fit:map() / bgi.tensor { math.log(3), 1000 * math.log(3) }, 1e-3)
      assert.same({ 4 * fit.settings.draws, 2 }, fit:draws():shape())
    end)
  end

  for _, name in ipairs(posteriordb.names) do
    it("matches the reference for " .. name, function()
      if not os.getenv "BGI_DATA" then
        return pending "needs BGI_DATA"
      end
      local fit, distance = posteriordb.run(os.getenv "BGI_DATA", name, 1)
      inference.assert_trusted(fit)
      assert.is_true(distance < 4, distance)
    end)
  end

  it("adapts on 65,536 residuals at SD 1e-3, whatever constant is added", function()
    local data = 2 + 1e-3 * bgi.rng(1):normal { 65536 }
    for _, constant in ipairs { 0, 1e8 } do
      local fit = bgi.sample {
        log_density = function(x)
          return constant + compute_log_normal((data - x) / 1e-3)
        end,
        start = { 2 },
        chains = 2,
        draws = 300,
        warmup = 100,
        seed = 1,
      }
      inference.assert_maps_match(data:mean(), 1e-3 / 256, fit, 0.25)
      assert.is_true(fit.diagnostics.acceptance > 0.7)
    end
  end)

  it("samples a density on a scale of 1e-12", function()
    local fit = bgi.sample {
      log_density = function(x)
        return compute_log_normal(x / 1e-12)
      end,
      start = { 0, 0 },
      seed = 1,
    }
    inference.assert_trusted(fit)
    inference.assert_maps_match(0, 1e-12, fit, 0.1)
  end)

  it("sees every U-turn on 200 independent normals", function()
    for step = 0.05, 0.501, 0.025 do
      local start = bgi.rng(1):normal { 200 }
      local options = { log_density = compute_log_normal, start = start, step = step, warmup = 0, draws = 20 }
      local actual = bgi.sample(options).diagnostics
      local leapfrogs = (actual.evaluations - actual.warmup_evaluations) / actual.draws
      assert.is_true(leapfrogs * step < 2.1 * math.pi, ("%g steps of %g"):format(leapfrogs, step))
    end
  end)

  it("rejects and counts NaN on a half-space", function()
    local fit = bgi.sample {
      log_density = function(x)
        return compute_log_normal(x) + 0.5 * bgi.log(x[1]) - bgi.log(bgi.sqrt(x[1]))
      end,
      start = { 1 },
      draws = 3000,
      seed = 1,
    }
    assert.is_true(fit:draws():min():item() > 0 and fit.diagnostics.failures > 100)
    inference.assert_maps_match(math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi), fit, 0.12)
    assert_warning("failed and were rejected, because the log density is NaN", fit)
  end)

  it("stops early, with the cause, when the step size collapses", function()
    local pattern = "step size of chain 1 collapsed .* at iteration %d%d?%d?, because the log density is NaN"
    assert_error(pattern, bgi.sample, {
      log_density = function(x)
        return bgi.where(bgi.equal(x, 0), x, 0 / 0):sum()
      end,
      start = { 0 },
    })
  end)

  it("stops on a density that cannot be normalized", function()
    assert_error("diverged to .* cannot be normalized", bgi.sample, { log_density = inference.identity, start = { 0 } })
  end)

  it("does not trust a funnel, chains in different modes, or a short run", function()
    assert_warning("diverged", bgi.sample {
      log_density = function(x)
        return compute_log_normal(x[1] / 3) + compute_log_normal(x:slice { 2, 4 } * bgi.exp(-x[1])) - 3 * x[1]
      end,
      start = { 0, 1, 1, 1 },
      depth = 6,
      seed = 1,
    })
    assert_warning("chains disagree", bgi.sample {
      log_density = function(x)
        return compute_log_normal((bgi.abs(x) - 1) / 0.1)
      end,
      start = { 0.01 },
      chains = 8,
      draws = 200,
      seed = 1,
    })
    assert_warning("effective draws", bgi.sample { log_density = compute_log_normal, start = { 0 }, draws = 20 })
    assert_warning("tree depth",
      bgi.sample { log_density = compute_log_normal, start = { 0 }, step = 0.01, warmup = 0, depth = 2 })
    assert_warning("hardly move",
      bgi.sample { log_density = compute_log_normal, start = { 1 }, step = 1e3, warmup = 0, draws = 50 })
  end)

  it("does not trust one of two distant modes, unless the other has no mass", function()
    local function sample_mixture(log_weight)
      local function log_density(x)
        return bgi.logsumexp(bgi.stack { compute_log_normal(x), log_weight + compute_log_normal(x - 20) })
      end
      return bgi.sample { log_density = log_density, start = { 0, 0 }, seed = 1 }
    end
    assert_warning("other modes", sample_mixture(0))
    inference.assert_trusted(sample_mixture(-12))
  end)

  it("shows the user's line for an error in the density", function()
    local line = debug.getinfo(1, "l").currentline + 3
    assert_error("sample_spec.lua:" .. line .. ":", bgi.sample, {
      log_density = function(x)
        return (x + bgi.zeros { 3 }):sum()
      end,
      start = { 0, 0 },
    })
  end)

  it("rejects bad options", function()
    local function assert_rejected(pattern, changes)
      changes.log_density, changes.start = changes.log_density or compute_log_normal, changes.start or { 0, 0 }
      assert_error(pattern, bgi.sample, changes)
    end
    assert_rejected("must compute one number .* a tensor of 2", { log_density = inference.identity })
    assert_rejected("start must be a vector", { start = { { 0 } } })
    assert_rejected("did you mean 'nuts'", { method = "nut" })
    assert_rejected("'leapfrogs' is an option of the method 'hmc'", { leapfrogs = 3 })
    assert_rejected("draws must be from 4", { draws = 1e12 })
    assert_rejected("warmup must be from 0", { warmup = -1 })
    assert_rejected("depth must be from 1 to 15", { depth = 99 })
    assert_rejected("cannot begin at `start`", {
      log_density = function(x)
        return bgi.log(x - 1):sum()
      end,
    })
  end)
end)

local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"

describe("bgi.calibrate", function()
  local noise = bgi.noise.gaussian { sd = 1 }

  -- With a standard normal prior and unit noise, the exact posterior is N(data / 2, 1 / 2).
  local function run_calibration(bias, width)
    return bgi.calibrate {
      fields = bgi.rng(1):normal { 120, 3, 4 },
      simulate = function(field, rng)
        return noise:add(field, rng)
      end,
      solve = function(data, seed)
        local draws = data / 2 + bias + width * math.sqrt(0.5) * bgi.rng(seed):normal { 50, 3, 4 }
        return bgi.fit { method = "formula", draws = draws }
      end,
      seed = 1,
    }
  end

  it("draws the fields of a prior that has only `latent` and `field`", function()
    local prior = { latent = 2, shape = { 2 }, field = function(_, latent) return 3 * latent end }
    local posterior = bgi.posterior { prior = prior, forward = function(x) return x end, noise = noise }
    local sample = { method = "laplace", starts = 1, draws = 200 }
    assert.near(1, bgi.calibrate({ posterior = posterior, count = 40, sample = sample }).spread_ratio, 0.2)
  end)

  it("passes the exact posterior, and writes its table and plot", function()
    local result = run_calibration(0, 1)
    assert.is_true(result.passed, tostring(result))
    assert.near(1, result.spread_ratio, 0.06)
    for _, coverage in ipairs(result.coverage) do
      assert.near(coverage.nominal, coverage.found, 0.04)
    end
    assert.matches("90%% intervals cover +%d%d", tostring(result))
    local directory <close> = shell.make_directory()
    result:save(directory.path)
    assert.equal(result.spread_ratio, bgi.load(directory.path .. "/calibration.json").spread_ratio)
    assert.equal("PNG", directory:read("calibration.png"):sub(2, 4))
  end)

  it("rejects a biased sampler, a narrow one and a wide one", function()
    local defects = { ["biased high"] = { 0.15, 1 }, ["too narrow"] = { 0, 0.8 }, ["too wide"] = { 0, 1.25 } }
    for pattern, defect in pairs(defects) do
      local result = run_calibration(table.unpack(defect))
      assert.is_false(result.passed)
      assert.matches(pattern, table.concat(result.warnings))
    end
  end)

  it("passes SMC on a posterior with several modes", function()
    local posterior = bgi.posterior {
      prior = inference.make_standard_prior(2),
      forward = function(x)
        return bgi.stack { x[1] ^ 2 + 0.3 * x[1], x[1] * x[2] }
      end,
      noise = bgi.noise.gaussian { sd = 0.2 },
    }
    local function product(x)
      return x[1] * x[2]
    end
    local result = bgi.calibrate {
      posterior = posterior,
      count = 60,
      draws = 40,
      sample = { particles = 64, groups = 2, budget = 1 },
      quantities = { product = product },
    }
    assert.is_true(result.passed, tostring(result))
    assert.equal(60, #result.ranks.product)
  end)

  it("names missing and inconsistent options", function()
    inference.assert_error("give `posterior`", bgi.calibrate, {})
    local options = { fields = bgi.zeros { 3, 2 }, data = bgi.zeros { 2, 2 }, solve = print }
    inference.assert_error("3 fields, but 2 measurements", bgi.calibrate, options)
  end)
end)

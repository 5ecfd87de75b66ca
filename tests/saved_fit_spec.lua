local bgi = require "bgi"
local fixtures = require "fixtures"
local inference = require "inference"
local numeric = require "numeric"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

describe("a saved fit", function()
  local get_directory, get_path = fixtures.set_up_directory()

  local function save_and_load(fit)
    fit:save(get_path "a")
    local loaded = bgi.load_fit(get_path "a")
    for _, name in ipairs { "mean", "sd", "map" } do
      assert.same(fit[name](fit):totable(), loaded[name](loaded):totable())
    end
    assert.same(fit:draws(400):totable(), loaded:draws():totable())
    assert.equal((tostring(fit):gsub("%d+ draws", "")), (tostring(loaded):gsub("%d+ draws", "")))
    loaded:save(get_path "b")
    for _, name in ipairs { "summary.json", "figure.png" } do
      assert(get_directory():read("a/" .. name) == get_directory():read("b/" .. name), name)
    end
    return loaded
  end

  it("of a posterior reopens with its maps, verdict and unknowns, and has chains for ArviZ", function()
    local options, rng = inference.make_linear_problem(3, 12, 1), bgi.rng(2)
    options.noise = bgi.noise.gaussian { sd = bgi.unknown { median = 1, factor = 4 } }
    options.data = options.forward(rng:normal { 3 }) + rng:normal { 12 }
    local fit = bgi.posterior(options):sample { method = "nuts", chains = 2, draws = 250, warmup = 100, seed = 1 }
    assert.equal(400, #save_and_load(fit).latents)
    local chains = bgi.load(get_path "a/chains.npz")
    assert_close(fit.latents:reshape { 2, 250, 4 }, chains.latent)
    assert_close(fit.unknowns.noise_sd.draws:reshape { 2, 250 }, chains.noise_sd)
    assert_close(fit.traces, chains.log_likelihood)
  end)

  it("of any density keeps every draw in its chains", function()
    local function log_density(x) return -(x * x):sum() end
    local fit = bgi.sample { log_density = log_density, start = { 0, 0 }, draws = 120, warmup = 50 }
    save_and_load(fit)
    local chains = bgi.load(get_path "a/chains.npz")
    assert_close(fit:draws():reshape { 4, 120, 2 }, chains.x)
    assert_close(-(chains.x ^ 2):sum(3), chains.log_density)
  end)

  it("stays untrusted", function()
    local draws = bgi.rng(1):normal { 9, 2, 3 }
    local loaded = save_and_load(bgi.fit { method = "mine", draws = draws, warnings = { "beware" } })
    assert.same({ false, { "beware" }, "most central draw" }, { loaded.trusted, loaded.warnings, loaded.map_label })
  end)

  it("is rejected when it is incomplete or mixed with another", function()
    bgi.fit { method = "mine", draws = bgi.rng(1):normal { 9, 2 } }:save(get_path "a")
    bgi.save(get_path "a/samples.npy", bgi.ones { 9, 3 })
    assert_fails("the samples are 3 but the maps are 2", function() bgi.load_fit(get_path "a") end)
    os.remove(get_path "a/summary.json")
    assert_fails("no summary.json", function() bgi.load_fit(get_path "a") end)
  end)

  it("of format 1 loads with all of its fields", function()
    local fit = bgi.load_fit "tests/fixtures/fit-1"
    assert_close({ { 1, 10 }, { 2, 20 }, { 3, 30 }, { 6, 60 } }, fit:draws())
    assert_close({ { 3, 30 }, { 2, 20 }, { 5, 6 }, { 4, 7 } },
      bgi.stack { fit:mean(), fit:map(), fit.data, fit.measurements[1].prediction })
    assert.near(math.sqrt(14 / 3), fit:sd():get(1), 1e-12)
    assert.same({ "mine", 7, 1.5, 2.5 }, { fit.method, fit.seed, fit.diagnostics.rhat, fit.unknowns.level.mean })
    assert.same({ { "beware" }, { steps = 3 }, { 2, 2 } }, { fit.warnings, fit.settings, fit.traces:shape() })
  end)

  it("of format 2 loads with all of its fields", function()
    local fit = bgi.load_fit "tests/fixtures/fit-2"
    assert_close({ { 1, 10 }, { 2, 20 }, { 3, 30 }, { 6, 60 } }, fit:draws())
    assert_close({ { 3, 30 }, { 2, 20 }, { 5, 6 }, { 4, 7 } },
      bgi.stack { fit:mean(), fit:map(), fit.data, fit.measurements[1].prediction })
    assert.near(math.sqrt(14 / 3), fit:sd():get(1), 1e-12)
    assert.same({ "mine", 7, -3.5, 2.5 }, { fit.method, fit.seed, fit.log_evidence, fit.unknowns.level.mean })
    assert.same({ { "beware" }, { steps = 3 }, { 2, 2 } }, { fit.warnings, fit.settings, fit.traces:shape() })
    assert.same({ false, "a Gaussian" }, { fit.trusted, fit.approximation })
  end)

  it("retains its approximation, and a verdict that its warnings do not affect", function()
    local draws = bgi.rng(1):normal { 9, 2 }
    local options = { method = "m", draws = draws, approximation = "a Gaussian", warnings = { "note" }, trusted = true }
    local loaded = save_and_load(bgi.fit(options))
    assert.matches("approximation a Gaussian\n  verdict +trusted\n  warning +note", tostring(loaded))
    assert.equal("a Gaussian", bgi.load(get_path "a/summary.json").approximation)
    assert.is_nil(save_and_load(bgi.fit { method = "m", draws = draws }).approximation)
  end)
end)

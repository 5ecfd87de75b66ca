local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"
local system = require "bgi.core.system"

local assert_near, assert_error = inference.assert_near, inference.assert_error

local function make_posterior(sd)
  local prior = bgi.priors.matern { size = { 4, 6 }, length = 20, smoothness = 4 }
  return bgi.posterior { prior = prior, forward = inference.identity, noise = bgi.noise.gaussian { sd = sd } }
end

describe("a fit", function()
  it("summarizes draws from any source", function()
    local draws = 1e9 + bgi.linspace(0, 100, 101):reshape { -1, 1, 1 } * bgi.tensor { { 1, 0, -2 } }
    local fit = bgi.fit { method = "a list", draws = draws, diagnostics = { novelty = 0.5 } }
    assert_near({ { 50, 0, -100 } }, fit:mean() - 1e9, 1e-6)
    assert_near(math.sqrt(101 * 102 / 12) * bgi.tensor { { 1, 0, 2 } }, fit:sd(), 1e-6)
    assert_near({ { 5, 0, -190 } }, fit:quantile(0.05) - 1e9, 1e-6)
    assert_near(draws[51], fit:map(), 0)
    assert_near(draws, fit:draws(), 0)
    assert.equal("most central draw", fit.map_label)
    assert.same({ 7, 1, 3 }, fit:draws(7):shape())
    local first = fit:quantity(function(field)
      return field:get(1, 1) - 1e9
    end)
    assert.same({ 50, 5, 95 }, { first.median, first.q05, first.q95 })
    local offset_summary = tostring(fit:quantity(function(field) return field:get(1, 1) end))
    assert.matches("^1000000050 %+%- 29 %(90%% from 1000000005 to 1000000095%)", offset_summary)
    assert.matches("novelty +0.5\n  verdict +trusted", tostring(fit))
    local untrusted = bgi.fit { method = "x", draws = draws, warnings = { "odd" } }
    assert.matches("NOT TRUSTED\n  warning +odd", tostring(untrusted))
    inference.assert_warning("NaN", bgi.fit { method = "x", draws = bgi.log(-draws) })
    assert_error("from 0 to 1", fit.quantile, fit, 5)
  end)

  it("prints the amplitude of the generator's error in the generator's row", function()
    local diagnostics = { generator_error_modes = 12, generator_error_amplitude = 1.25 }
    local fit = bgi.fit { method = "x", draws = bgi.ones { 2, 2 }, diagnostics = diagnostics }
    assert.matches("generator +error in 12 modes, amplitude 1.25\n  verdict", tostring(fit))
  end)

  it("streams many large draws, in small batches", function()
    local max_batch_size = 0
    local fit = bgi.fit {
      method = "a ramp",
      count = 50000,
      fields = function(indices)
        max_batch_size = math.max(max_batch_size, #indices)
        return bgi.tensor(indices):reshape({ -1, 1, 1 }):broadcast { #indices, 128, 128 }
      end,
    }
    assert_near(25000.5, fit:mean(), 1e-9)
    assert.is_true(max_batch_size <= 16 and #fit:draws() == 256)
  end)

  it("writes its directory", function()
    local directory <close> = shell.make_directory()
    local posterior, truth, out = make_posterior(0.5), bgi.ones { 4, 6 }, directory.path .. "/a b/c"
    local data = posterior:simulate(truth, bgi.rng(1))
    data:set(1, 1, 0 / 0)
    local fit = posterior:sample { data = data, seed = 7, budget = 1 }
    fit:save(out, { truth = truth, panels = { { image = truth, title = "more" } }, summary = { case = "first" } })
    for _, name in ipairs { "mean", "sd", "map" } do
      assert_near(fit[name](fit), bgi.load(("%s/%s.npy"):format(out, name)), 0)
    end
    for _, name in ipairs { "mean", "sd", "map", "figure", "residual", "trace", "quantiles" } do
      assert.equal("PNG", directory:read(("a b/c/%s.png"):format(name)):sub(2, 4))
    end
    local samples, summary = bgi.load(out .. "/samples.npy"), bgi.load(out .. "/summary.json")
    assert.same({ 400, 4, 6 }, samples:shape())
    assert_near(0, (samples:mean(1) - fit:mean()) / fit:sd(), 0.25)
    assert.same({ true, 7, "first", system.version }, { summary.trusted, summary.seed, summary.case, summary.version })
    assert.same({ "smc", fit.log_evidence }, { summary.settings.method, summary.diagnostics.log_evidence })
    assert.matches('"warnings": ?%[%]', directory:read "a b/c/summary.json")
    local images = directory:read "a b/c/figure.png"
    fit:save(out, { truth = truth, panels = { { image = truth, title = "more" } }, sensors = true })
    assert.are_not.equal(images, directory:read "a b/c/figure.png")
    assert_error("truth is 6x4", fit.save, fit, out, { truth = bgi.ones { 6, 4 } })
    assert_error("already has a field 'trusted'", fit.save, fit, out, { summary = { trusted = true } })
  end)
end)

describe("many measurements", function()
  it("continue after a failure, resume to the same bytes, and are recomputed when they change", function()
    local directory <close> = shell.make_directory()
    local posterior, rng = make_posterior(0.5), bgi.rng(1)
    bgi.save(directory.path .. "/in/a.npy", 0.5 * rng:normal { 4, 6 })
    directory:write("in/b.npy", "not an array")
    bgi.save(directory.path .. "/in/c.npy", 5 * rng:normal { 4, 6 })
    local options = { data = directory.path .. "/in", out = directory.path .. "/out", method = "laplace", draws = 50 }
    local function get_column(rows, name)
      return { rows[1][name], rows[2][name], rows[3][name] }
    end
    local rows = posterior:sample_all(options)
    assert.same({ "trusted", "failed", "not trusted" }, get_column(rows, "verdict"))
    assert.matches("c.npy +not trusted +the draws miss the data.*\n1 of 3 trusted", tostring(rows))
    assert.same(get_column(rows, "verdict"),
      get_column(bgi.load(options.out .. "/verdicts.json").measurements, "verdict"))

    local original = directory:read "out/c.npy/mean.npy"
    directory:write("out/c.npy/mean.npy", "truncated")
    os.remove(options.out .. "/c.npy/summary.json")
    assert.same({ true, nil, false }, get_column(posterior:sample_all(options), "resumed"))
    assert.equal(original, directory:read "out/c.npy/mean.npy")

    bgi.save(directory.path .. "/in/a.npy", 0.5 * rng:normal { 4, 6 })
    assert.same({ false, nil, true }, get_column(posterior:sample_all(options), "resumed"))
  end)

  it("are taken in numeric order, without the results or the desktop's own files", function()
    local directory <close> = shell.make_directory()
    local posterior = make_posterior(0.5)
    for _, name in ipairs { "f10.npy", "f2.npy" } do
      bgi.save(directory.path .. "/" .. name, 0.5 * bgi.rng(1):normal { 4, 6 })
    end
    directory:write("Thumbs.db", "x")
    local options = { data = directory.path .. "/", out = directory.path .. "/out", method = "laplace", draws = 50 }
    posterior:sample_all(options)
    assert.matches("^f2.npy +trusted\nf10.npy +trusted\n2 of 2", tostring(posterior:sample_all(options)))
    options.out = directory.path
    assert_error("`out` is the directory of the data", posterior.sample_all, posterior, options)
  end)

  it("may be a batch", function()
    local directory <close> = shell.make_directory()
    local options = { data = 0.5 * bgi.rng(1):normal { 1, 4, 6 }, out = directory.path, method = "laplace", draws = 50 }
    assert.equal("0001", make_posterior(0.5):sample_all(options)[1].name)
    assert.is_true(bgi.load(directory.path .. "/0001/summary.json").trusted)
    bgi.save(directory.path .. "/batch.npy", options.data)
    options.data = directory.path .. "/batch.npy"
    assert.is_true(make_posterior(0.5):sample_all(options)[1].resumed)
    options.drows = 1
    assert_error("did you mean 'draws'", make_posterior(1).sample_all, make_posterior(1), options)
  end)
end)

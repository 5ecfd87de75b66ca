local Grid = require "bgi.domain.grid"
local bgi = require "bgi"
local fixtures = require "fixtures"
local numeric = require "numeric"
local system = require "bgi.core.system"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails
local get_directory, get_path = fixtures.set_up_directory()

-- Returns a fit of two draws, 0.9 and 1.1 times `mean`.
local function make_fit(mean, scale)
  return bgi.fit { method = "test", draws = bgi.stack { 0.9 * mean, 1.1 * mean }, scale = scale }
end

local function assert_figure(name, panels)
  bgi.plot.figure(get_path "expected.png", { panels = panels })
  assert(get_directory():read "expected.png" == get_directory():read("fit/" .. name), name)
end

describe("the figures of a fit", function()
  it("find the channel axis", function()
    for _, case in ipairs {
      { { 32, 32, 3 }, 3 }, { { 32, 32, 5 }, 3 }, { { 2, 2, 3 }, 3 }, { { 9, 32, 32, 2 }, 4 }, { { 2, 32, 32 }, 1 },
      { { 32, 3 } }, { { 8, 8, 8 } }, { { 64, 64, 20 } },
    } do
      assert.equal(case[2], Grid.new(case[1]):find_channel_axis())
    end
  end)

  it("show three channels in color, or separately on request", function()
    local fit = make_fit(bgi.tensor({ 1, 0, 0 }):broadcast { 6, 8, 3 })
    fit:save(get_path "fit")
    local pixels = bgi.load(get_path "fit/mean.png")
    local shape = pixels:shape()
    assert_close({ 255, 0, 0 }, pixels:slice(shape[1] // 2, shape[2] // 2))
    local rms = bgi.sqrt((fit:sd() ^ 2):mean(3))
    assert_figure("sd.png", { { image = rms, title = "posterior SD (RMS over RGB)", colormap = "sd" } })
    fit:save(get_path "fit", { color = false })
    assert.is_true(bgi.load(get_path "fit/mean.png"):shape()[2] > 2.5 * shape[2])
  end)

  it("give each of the other channel counts a panel with its own scale", function()
    local fit, panels = make_fit(fixtures.make_ramp { 6, 8, 1 } * bgi.tensor { 1, 10, 100, 1000 }), {}
    fit:save(get_path "fit", { truth = fit:mean() })
    for channel = 1, 4 do
      panels[channel] = { image = fit:mean():slice({}, {}, channel), title = "posterior mean, channel " .. channel }
    end
    assert_figure("mean.png", panels)
  end)

  it("use the prior's log scale, also after loading, unless told otherwise", function()
    local prior = bgi.priors.matern { size = { 4, 4 }, length = 3, transform = bgi.exp }
    prior.scaling = { kind = "log", centre = 0, half_range = 1 }
    local noise = bgi.noise.gaussian { sd = 1 }
    local posterior = bgi.posterior { prior = prior, forward = bgi.log, noise = noise, data = bgi.eye(4) }
    local fit = posterior:sample { method = "laplace", draws = 50, starts = 1 }
    fit:save(get_path "original")
    bgi.load_fit(get_path "original"):save(get_path "fit")
    assert_figure("mean.png", { { image = fit:mean(), title = "posterior mean", log = true } })
    fit:save(get_path "fit", { scale = "linear" })
    assert_figure("mean.png", { { image = fit:mean(), title = "posterior mean" } })
  end)

  it("accept any shape and a zero SD on either scale", function()
    for _, shape in ipairs { {}, { 5 }, { 5, 5, 1 }, { 2, 5, 5 }, { 5, 5, 5 }, { 4, 5, 5, 3 } } do
      local draws = bgi.ones { 2, table.unpack(shape) }
      local options = { method = "test", draws = draws, data = draws[1], prediction = draws[1], phases = { 1, 2 } }
      options.scale = #shape % 2 == 1 and "log" or "linear"
      bgi.fit(options):save(get_path "fit")
      assert.same({ 2, table.unpack(shape) }, bgi.load(get_path "fit/phase_probabilities.npy"):shape())
    end
  end)
end)

describe("phase probabilities", function()
  local draws = bgi.tensor { { 1, 4, 200 }, { 0.5, 4, 40 }, { 1, 10, 100 }, { 2, 100, 100 } }

  it("are the fractions of the draws nearest to each phase on the fit's scale", function()
    local linear = bgi.fit { method = "test", draws = draws, phases = { 100, 1, 10 } }
    assert.same({ 1, 10, 100 }, linear.phases)
    assert_close({ { 1, 0.5, 0 }, { 0, 0.25, 0.25 }, { 0, 0.25, 0.75 } }, linear:phase_probabilities())
    local logarithmic = bgi.fit { method = "test", draws = draws, phases = { 1, 10, 100 }, scale = "log" }
    assert_close({ { 1, 0, 0 }, { 0, 0.75, 0 }, { 0, 0.25, 1 } }, logarithmic:phase_probabilities())
  end)

  it("come from the prior's phases, and match the exact posterior", function()
    local prior = bgi.priors.matern { size = { 1 }, length = 1 }
    prior.phases = { -1, 1 }
    local noise = bgi.noise.gaussian { sd = 1 }
    local function forward(x) return 1 * x end
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = noise, data = { 1 } }
    local fit = posterior:sample { method = "laplace", draws = 4000, seed = 1 }
    -- The posterior is N(1/2, 1/2), so P(x > 0) = (1 + erf(1/2)) / 2.
    assert.near(0.7602, fit:phase_probabilities():get(2, 1), 0.025)
  end)

  it("are saved from all the draws, and leave no file in a later fit without phases", function()
    local fit = bgi.fit { method = "test", draws = bgi.rng(1):normal { 1000, 4, 4 }, phases = { 0, 1 } }
    fit:save(get_path "fit")
    assert_close(fit:phase_probabilities(), bgi.load(get_path "fit/phase_probabilities.npy"), 0)
    assert_close(fit:phase_probabilities(), bgi.load_fit(get_path "fit"):phase_probabilities(), 0)
    assert.same({ 0, 1 }, bgi.load(get_path "fit/summary.json").phases)
    assert.equal("PNG", get_directory():read("fit/phase_probabilities.png"):sub(2, 4))
    -- Files that the run has read are never archived, so this part uses another directory.
    fit:save(get_path "other")
    make_fit(bgi.eye(4)):save(get_path "other")
    assert.is_false(system.exists(get_path "other/phase_probabilities.npy"))
  end)

  it("need two or more distinct phases", function()
    assert_fails("the fit has no phases", function() make_fit(bgi.eye(2)):phase_probabilities() end)
    local options = { method = "test", draws = draws, phases = { 1, 1 } }
    assert_fails("distinct values, but is { 1, 1 }", function() bgi.fit(options) end)
  end)
end)

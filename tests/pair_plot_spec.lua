-- The pair plot that `fit:save` writes.

local bgi = require "bgi"
local inference = require "inference"
local make_pair_figure = require "bgi.fit.pair_plot"
local shell = require "shell"
local system = require "bgi.core.system"

local function make_fit(cell_count)
  return bgi.fit { method = "test", draws = bgi.rng(1):normal { 50, cell_count } }
end

describe("the pair plot", function()
  it("is written for 2 to 8 cells, and does not outlive its fit", function()
    local directory <close> = shell.make_directory()
    for _, case in ipairs { { 1, false }, { 3, true }, { 9, false } } do
      make_fit(case[1]):save(directory.path)
      assert.equal(case[2], system.exists(directory.path .. "/pairs.png"))
    end
    assert.equal(64, #make_pair_figure(make_fit(8)).panels)
  end)

  it("plots each pair below the diagonal, with the truth", function()
    local fit = make_fit(3)
    local panels = make_pair_figure(fit, bgi.tensor { 1, 2, 3 }).panels
    assert.is_false(panels[2])
    inference.assert_near(fit:draws():slice({}, 2), panels[5].histograms[1].values, 0)
    inference.assert_near(fit:draws():slice({}, 2), panels[8].points[1].x, 0)
    inference.assert_near(fit:draws():slice({}, 3), panels[8].points[1].y, 0)
    assert.same({ 2, 3 }, { panels[8].lines[1].x, panels[8].lines[2].y })
  end)

  it("keeps cells and unknown parameters of the same draw together, also in a loaded fit", function()
    local directory <close> = shell.make_directory()
    local fit = bgi.posterior {
      prior = inference.make_standard_prior(1),
      forward = function(field, unknowns) return field + unknowns.offset end,
      unknowns = { offset = bgi.unknown { mean = 0, sd = 1 } },
      noise = bgi.noise.gaussian { sd = 0.01 },
      data = { 0 },
    }:sample { method = "laplace", draws = 3000, seed = 1 }
    fit:save(directory.path)
    for _, plotted_fit in ipairs { fit, bgi.load_fit(directory.path) } do
      local panel = make_pair_figure(plotted_fit).panels[3]
      assert.same({ "x[1]", "offset" }, { panel.xlabel, panel.ylabel })
      inference.assert_near(0, panel.points[1].x + panel.points[1].y, 0.06)
    end
  end)
end)

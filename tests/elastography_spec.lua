-- The elastography experiment, run as a user runs it, with its shipped network.

local bgi = require "bgi"
local inference = require "inference"
local phantoms = dofile "experiments/phantoms.lua"
local shell = require "shell"
local stated_errors = require "stated_errors"

local assert_near = inference.assert_near

local ellipse = { axes = { 12, 8 }, angle = math.pi / 6, center = { -4, 2 }, modulus = 4 * phantoms.BACKGROUND }
local edges = { top = 0.084, bottom = 0.392, top_tilt = 0.01, bottom_tilt = -0.03 }
local clean = phantoms.press(phantoms.field(ellipse, 221, "cell"), edges)

describe("a phantom", function()
  it("is measured from its field", function()
    local measures = phantoms.measure(phantoms.field(ellipse))
    assert_near({ math.sqrt(124), math.sqrt(84), 10, 18.8, 4 }, measures, 0.02)
  end)

  it("is measured from a field whose materials are not uniform", function()
    local field = phantoms.field(ellipse) * bgi.exp(0.05 * bgi.rng(1):normal { 56, 56 })
    local measures = phantoms.measure(phantoms.segment(field, { background = phantoms.BACKGROUND }))
    assert_near({ math.sqrt(124), math.sqrt(84), 10, 18.8, 4 }, measures, 0.2)
    assert.is_true(math.abs(phantoms.measure(field):get(4) - 18.8) > 1)
  end)

  it("is strained uniformly without an inclusion", function()
    local u = phantoms.press(bgi.full({ 110, 110 }, 4.7), { top = 0.1, bottom = 0.4 })
    assert_near(bgi.linspace(0.1, 0.4, 56):reshape { 56, 1 }, u, 1e-10)
  end)

  it("is modeled several times better on the finer mesh", function()
    local field = phantoms.field(ellipse)
    local function compute_error(cells)
      return (phantoms.press(cells, edges) - clean):norm():item()
    end
    assert.is_true(compute_error(phantoms.fine(field)) < 0.4 * compute_error(phantoms.coarse(field)))
  end)

  it("yields its edge displacements, even where their rows are missing", function()
    local estimate = phantoms.edges(clean:clone():set({ 1, 2 }, {}, 0 / 0):set(56, { 1, 30 }, 0 / 0))
    for name, value in pairs(estimate) do
      assert_near(edges[name] or 0, value, 0.001)
    end
  end)
end)

describe("experiments/elastography.lua", function()
  it("finds the inclusion in a user's measurement, with a tilted probe and unstated noise #long", function()
    local directory <close> = shell.make_directory()
    bgi.save(directory.path .. "/y.csv", clean + 0.002 * bgi.rng(1):normal { 56, 56 })
    local run = directory:bgi { "run", "elastography", "--data", "y.csv", "--budget", "1", "--out", "result" }
    assert.equal(0, run.status, run.err)
    assert.not_matches("training", run.err)
    local summary = bgi.load(directory.path .. "/result/summary.json")
    assert.is_true(summary.trusted)
    assert_near(0.002, summary.diagnostics.noise_white_sd, 0.0002)
    assert_near(-0.03, summary.unknowns.bottom_tilt.mean, 0.001)
    for name, truth in pairs { mean_axis_mm = 10, axial_mm = math.sqrt(124), modulus_kpa = 18.8 } do
      local estimate = summary.inclusion[name]
      assert_near(truth, estimate.mean, 3 * estimate.sd)
      assert.is_true(estimate.sd < 0.03 * truth)
    end
    local axis_error = math.abs(summary.inclusion.mean_axis_mm.mean - 10)
    local modulus_error = math.abs(summary.inclusion.modulus_kpa.mean / 18.8 - 1)
    stated_errors.assert_within(0.067, axis_error, "the error of the mean axis in mm")
    stated_errors.assert_within(0.022, modulus_error, "the relative error of the modulus")
    local field = phantoms.field(ellipse)
    assert.is_true(((bgi.load(directory.path .. "/result/mean.npy") - field):norm() / field:norm()):item() < 0.06)
  end)

  it("finds a disc in a wide gel of another size, grid and background #long", function()
    local directory <close> = shell.make_directory()
    -- 40 by 80 mm in square cells of 0.25 mm, with a disc 18 mm across and three times as stiff as the gel.
    local disc = { center = { 17, 3 }, radius = 9, value = 3, pixel_size = 0.25 }
    local cells = bgi.draw.ellipse(bgi.ones { 160, 320 }, disc)
    local boundary = { { at = { 1, 1 }, across = 0 }, { at = "top", down = 0 }, { at = "bottom", down = -0.5 } }
    local options = { size = { 161, 321 }, length = { 40, 80 }, per = "cell", boundary = boundary, measure = "down" }
    local displacement = bgi.forward.elasticity(options)(cells):slice({ 1, -1, 4 }, { 1, -1, 10 })
    bgi.save(directory.path .. "/y.npy", displacement + 0.003 * bgi.rng(1):normal { 41, 33 })
    local run = directory:bgi { "run", "elastography", "--data", "y.npy", "--depth", 40, "--width", 80, "--top", 0,
      "--background", 10, "--budget", 1, "--out", "result" }
    assert.equal(0, run.status, run.err)
    assert.not_matches("training", run.err)
    local summary = bgi.load(directory.path .. "/result/summary.json")
    assert.is_true(summary.trusted)
    assert.is_nil(summary.unknowns.top)
    assert_near(-0.5, summary.unknowns.bottom.mean, 0.002)
    for name, truth in pairs { axial_mm = 18, lateral_mm = 18, modulus_kpa = 30, contrast = 3 } do
      local estimate = summary.inclusion[name]
      assert_near(truth, estimate.mean, 3 * estimate.sd)
      assert.is_true(estimate.sd < 0.04 * truth)
    end
  end)

  it("rejects a geometry that it cannot solve", function()
    local directory <close> = shell.make_directory()
    for pattern, arguments in pairs {
      ["diameter is 20 mm, expected at most 17.5 mm"] = { "--diameter", 20 },
      ["requires %d+ nodes, expected at most 20000"] = { "--diameter", 1 },
      ["at least 8x8, but is 5x56"] = { "--rows", 5 },
      ["%-%-prior is diffusion"] = { "--paper", "--prior", "diffusion" },
    } do
      local run = directory:bgi { "run", "elastography", table.unpack(arguments) }
      assert.equal(1, run.status)
      assert.matches(pattern, run.err)
    end
  end)

  it("explains bad input", function()
    local directory <close> = shell.make_directory()
    for pattern, data in pairs {
      ["must be 56x56, with row 1 at the top, but is 56x55"] = clean:slice({}, { 1, 55 }),
      ["is it transposed"] = clean:transpose(),
      ["infinite value"] = clean:clone():set(3, 3, math.huge),
      ["at least half"] = clean:clone():set({ 1, 40 }, {}, 0 / 0),
    } do
      bgi.save(directory.path .. "/y.npy", data)
      local run = directory:bgi { "run", "elastography", "--data", "y.npy" }
      assert.equal(1, run.status)
      assert.matches("elastography.lua:%d+: .*" .. pattern, run.err)
    end
  end)
end)

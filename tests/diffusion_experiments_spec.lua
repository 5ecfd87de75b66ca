-- The two diffusion experiments, run as a user runs them. Their networks are barely trained, so the tests cover the
-- options, the files and the fit to the data; bench/diffusion_sampling.lua measures the accuracy.

local bgi = require "bgi"
local pumping_tests = require "experiments.pumping_tests"
local shell = require "shell"

local function run_experiment(directory, name, arguments)
  local result = directory:bgi { "run", name, "--out", "out", "--rounds", "2", table.unpack(arguments) }
  assert(result.status == 0, result.err)
  return result.out, bgi.load(directory.path .. "/out/summary.json")
end

describe("the sparse CT experiment #long", function()
  it("solves a sinogram under a prior from the user's images, infers its noise, and compares priors", function()
    local directory <close> = shell.make_directory()
    local rng = bgi.rng(1)
    local images = 100 + 30 * bgi.priors.matern({ size = { 12, 12 }, length = 4 }):draw(201, rng)
    local scan = bgi.forward.radon { size = { 12, 12 }, angles_deg = bgi.linspace(0, 170, 18), detectors = 20 }
    bgi.save(directory.path .. "/images.npy", images:slice { 1, 200 })
    bgi.save(directory.path .. "/y.npy", scan(images[201]) + 5 * rng:normal { 18, 20 })
    local arguments = { "--examples", "images.npy", "--data", "y.npy", "--draws", "8", "--compare", "1" }
    local output, summary = run_experiment(directory, "sparse_ct", arguments)
    assert.near(5, summary.unknowns.noise_sd.mean, 1)
    assert.is_true((bgi.load(directory.path .. "/out/mean.npy") - images[201]):sd():item() < 10)
    assert.matches("spread ratio.*gaussian", output)
  end)
end)

describe("the aquifer experiment #long", function()
  it("classifies most cells of a held-out patch of the user's image", function()
    local directory <close> = shell.make_directory()
    local stripes = bgi.greater(bgi.sin(bgi.linspace(0, 30, 120)):reshape { -1, 1 } + bgi.zeros { 120 }, 0)
    bgi.save(directory.path .. "/image.npy", 255 * stripes)
    local _, summary = run_experiment(directory, "aquifer", { "--image", "image.npy", "--size", "16", "--draws", "4" })
    assert.is_true(summary.accuracy > 0.75, tostring(summary.accuracy))
  end)

  it("rejects data of another shape before it trains", function()
    local directory <close> = shell.make_directory()
    bgi.save(directory.path .. "/y.npy", bgi.zeros { 25, 9 })
    local result = directory:bgi { "run", "aquifer", "--data", "y.npy" }
    assert.matches("data is 25x9, expected 9x25", result.err)
    assert.not_matches("training", result.err)
  end)

  it("has drawdowns that are reciprocal, and inversely proportional to the conductivity", function()
    local survey, conductivity = pumping_tests.make_forward_model { 10, 10 }, bgi.exp(bgi.rng(1):normal { 10, 10 })
    local log_drawdowns = survey(conductivity)
    assert.near(log_drawdowns:get(1, 25), log_drawdowns:get(9, 1), 1e-9)
    assert.near(0, (survey(2 * conductivity) - log_drawdowns + math.log(2)):norm():item(), 1e-9)
  end)
end)

-- The thermal experiments, run as a user runs them, with their shipped networks.

local bgi = require "bgi"
local numeric = require "numeric"
local rectangles = dofile "experiments/rectangles.lua"
local shell = require "shell"
local stated_errors = require "stated_errors"
local system = require "bgi.core.system"

local heat = bgi.forward.conduction { size = { 28, 28 }, source = 100 }

local function compute_exact(data, sd)
  local problem = { forward = heat, data = data, sd = sd, background = 1, left = 50, right = 100 }
  return rectangles.exact(problem)
end

describe("the rectangles' exact posterior", function()
  it("is the prior when nothing is observed, and the truth when all is", function()
    local draws = bgi.dataset(4000, function(rng)
      return rectangles.draw(rng, 1, 50, 100)
    end):fields()
    local mean, sd = compute_exact(bgi.full({ 28, 28 }, 0 / 0), 1)
    numeric.assert_close(draws:mean(1), mean, 0.03)
    numeric.assert_close(draws:sd(1), sd, 0.08)
    numeric.assert_close(draws[1], (compute_exact(heat(draws[1]), 1e-3)), 1e-6)
  end)
end)

describe("experiments/thermal.lua", function()
  local STATED_MEAN_ERROR, STATED_SD_ERROR = 0.020, 0.093

  it("runs as `make run` runs it, into the default output directory #long", function()
    local makefile <close> = assert(io.open "Makefile")
    local script = makefile:read("a"):match "\nrun:.-\n\t%./%$%(BINARY%) ([^\n]*)\n"
    assert.equal("experiments/thermal.lua", script)
    local directory <close> = shell.make_directory()
    directory:execute { "ln", "-s", system.executable(), "bgi" }
    directory:execute { "cp", "-r", os.getenv "PWD" .. "/experiments", "." }
    local run = directory:execute { "./bgi", script }
    assert.equal(0, run.status, run.err)
    assert.not_matches("training", run.err)
    assert.matches("^\137PNG", directory:read "out/thermal/figure.png")
    local summary = bgi.load(directory.path .. "/out/thermal/summary.json")
    assert.is_true(summary.trusted)
    stated_errors.assert_within(STATED_MEAN_ERROR, summary.error_against_exact.mean, "the error of the mean")
    stated_errors.assert_within(STATED_SD_ERROR, summary.error_against_exact.sd, "the error of the SD")
  end)

  it("solves a user's measurement from the shipped prior, close to the exact posterior #long", function()
    local directory <close>, rng = shell.make_directory(), bgi.rng(11)
    local data = heat(rectangles.draw(rng, 1, 50, 100)) + rng:normal { 28, 28 }
    bgi.save(directory.path .. "/y.npy", data)
    local run = directory:bgi { "run", "thermal", "--data", "y.npy", "--out", "result" }
    assert.equal(0, run.status, run.err)
    assert.not_matches("training", run.err)

    local out = directory.path .. "/result/"
    for _, name in ipairs { "mean", "sd", "map", "figure", "prior" } do
      assert.matches("^\137PNG", directory:read("result/" .. name .. ".png"))
    end
    local mean, sd = compute_exact(data, 1)
    local mean_error = rectangles.error(bgi.load(out .. "mean.npy"), mean)
    local sd_error = rectangles.error(bgi.load(out .. "sd.npy"), sd)
    stated_errors.assert_within(STATED_MEAN_ERROR, mean_error, "the error of the mean")
    stated_errors.assert_within(STATED_SD_ERROR, sd_error, "the error of the SD")
    assert.same({ 28, 28 }, bgi.load(out .. "map.npy"):shape())
    assert.same({ 400, 28, 28 }, bgi.load(out .. "samples.npy"):shape())
    assert.is_true(bgi.load(out .. "summary.json").trusted)
  end)

  it("explains bad input", function()
    local directory <close> = shell.make_directory()
    bgi.save(directory.path .. "/narrow.npy", bgi.ones { 28, 27 })
    for _, case in ipairs {
      { { "--data", "narrow.npy" }, 1, "thermal.lua:%d+: posterior: data is 28x27 but the forward model gives 28x28" },
      { { "--data", "absent.npy" }, 1, "absent.npy" },
      { { "--nosie", "2" }, 2, "did you mean '%-%-noise'" },
    } do
      local run = directory:bgi { "run", "thermal", table.unpack(case[1]) }
      assert.equal(case[2], run.status)
      assert.matches(case[3], run.err)
    end
  end)
end)

describe("a copy of experiments/thermal.lua", function()
  it("does not reuse the shipped prior after one of its 10,000 fields changes", function()
    local directory <close> = shell.make_directory()
    assert.equal(0, directory:bgi { "copy", "thermal", "edited.lua" }.status)
    local script = directory:read "edited.lua":gsub("draw_inclusion%(rng%)\n", "draw_inclusion(rng, index)\n", 1)
      :gsub("draw%(rng, 1, 50, 100%)", "draw(rng, 1, 50, index == 137 and 90 or 100)")
      :gsub("  pretrained =", '  out = "edited.lua/unwritable", -- ends the run before it trains\n%0')
    directory:write("edited.lua", script)
    assert.matches("the training data differ among examples 121 to 160", directory:bgi { "edited.lua" }.err)
  end)
end)

describe("experiments/thermal_digits.lua", function()
  it("runs from the shipped prior without the digits, and says so", function()
    local directory <close> = shell.make_directory()
    local run = directory:bgi { "run", "thermal_digits", "--occlude", "--noise", "3", "--out", "result" }
    assert.equal(0, run.status, run.err)
    assert.matches("training data are absent", run.err)
    assert.matches("spread ratio", run.out)
    local mean = bgi.load(directory.path .. "/result/mean.npy")
    assert.is_true(mean:min():item() >= 1 and mean:max():item() > 3)
  end)

  it("has the stated error on the first test digit, occluded #long", function()
    local data_directory = os.getenv "BGI_DATA"
    if not data_directory then
      return pending "BGI_DATA is not set"
    end
    local run = shell.bgi { "run", "thermal_digits", "--digits", data_directory .. "/mnist", "--occlude" }
    assert.equal(0, run.status, run.err)
    assert.not_matches("training", run.err)
    local mean_error = tonumber(run.out:match "learned prior: error of the mean ([%d.]+)")
    stated_errors.assert_within(0.540, mean_error, "the error of the mean")
  end)
end)

describe("experiments/convergence.lua", function()
  it("tabulates an error for each size and width", function()
    local run = shell.bgi { "run", "convergence", "--rounds", "20", "--repeats", "1", "--draws", "500" }
    assert.equal(0, run.status, run.err)
    assert.equal(10, select(2, run.out:gsub("%d+ +%d+ +%d+%.%d+ +%d+%.%d+\n", "")))
  end)
end)

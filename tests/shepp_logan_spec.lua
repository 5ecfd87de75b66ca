-- The Shepp-Logan experiment, run as a user runs it, on a sinogram of exact chords that no projector of bgi made.

local bgi = require "bgi"
local shell = require "shell"
local stated_errors = require "stated_errors"

-- Toft's phantom, unperturbed: density, semi-axes, center and angle.
local ELLIPSES = {
  { 1, 0.69, 0.92, 0, 0, 0 }, { -0.8, 0.6624, 0.874, 0, -0.0184, 0 }, { -0.2, 0.11, 0.31, 0.22, 0, -18 },
  { -0.2, 0.16, 0.41, -0.22, 0, 18 }, { 0.1, 0.21, 0.25, 0, 0.35, 0 }, { 0.1, 0.046, 0.046, 0, 0.1, 0 },
  { 0.1, 0.046, 0.046, 0, -0.1, 0 }, { 0.1, 0.046, 0.023, -0.08, -0.605, 0 }, { 0.1, 0.023, 0.023, 0, -0.606, 0 },
  { 0.1, 0.023, 0.046, 0.06, -0.605, 0 },
}

-- The head, rotated by 12 degrees and shifted by (5, -3), and its sinogram averaged over each detector's width.
local function make_head()
  local image, sinogram, unit, rotation = bgi.zeros { 128, 128 }, 0, 0.84 * 64, math.rad(12)
  local angles = bgi.linspace(0, 127, 128):reshape { 128, 1 } * (math.pi / 128)
  local detector_positions = bgi.linspace(-63.875, 63.875, 512)
  for _, ellipse in ipairs(ELLIPSES) do
    local a, b, tilt = unit * ellipse[2], unit * ellipse[3], rotation + math.rad(ellipse[6])
    local x = 5 + unit * (math.cos(rotation) * ellipse[4] - math.sin(rotation) * ellipse[5])
    local y = -3 + unit * (math.sin(rotation) * ellipse[4] + math.cos(rotation) * ellipse[5])
    local shape = { radius = { a, b }, center = { x, y }, angle_deg = math.deg(tilt), value = ellipse[1], mode = "add" }
    bgi.draw.ellipse(image, shape)
    local squared_half_width = (a * bgi.cos(angles - tilt)) ^ 2 + (b * bgi.sin(angles - tilt)) ^ 2
    local offsets = detector_positions - x * bgi.cos(angles) - y * bgi.sin(angles)
    local root = bgi.sqrt(bgi.maximum(squared_half_width - offsets ^ 2, 0))
    sinogram = sinogram + 2 * ellipse[1] * a * b * root / squared_half_width
  end
  return image, sinogram:reshape({ 128, 128, 4 }):mean(3)
end

describe("experiments/shepp_logan.lua", function()
  it("solves a user's sinogram from the shipped prior, and finds its noise #long", function()
    local directory <close>, truth, clean = shell.make_directory(), make_head()
    bgi.save(directory.path .. "/y.npy", clean + 2 * bgi.rng(1):normal { 128, 128 })
    local run = directory:bgi { "run", "shepp_logan", "--data", "y.npy", "--out", "result" }
    assert.equal(0, run.status, run.err)
    local out = directory.path .. "/result/"
    local error_norm, summary = (bgi.load(out .. "mean.npy") - truth):norm():item(), bgi.load(out .. "summary.json")
    -- The stated RMSE at noise variances 1 and 10, interpolated as a power law to this variance of 4.
    local stated_rmse = 0.0051 * (0.0080 / 0.0051) ^ math.log(4, 10)
    stated_errors.assert_within(stated_rmse, error_norm / 128, "the RMSE")
    assert.near(1, error_norm / bgi.load(out .. "sd.npy"):norm():item(), 0.6)
    assert.near(2, summary.unknowns.noise_sd.mean, 0.05)
    assert.is_true(summary.trusted)
  end)

  it("has a network that matches it, and rejects a sinogram of another shape", function()
    local directory <close> = shell.make_directory()
    bgi.save(directory.path .. "/y.npy", bgi.zeros { 180, 128 })
    local run = directory:bgi { "run", "shepp_logan", "--data", "y.npy", "--noise", "1" }
    assert.equal(1, run.status)
    assert.matches("data is 180x128 but the forward model gives 128x128", run.err)
    assert.not_matches("training", run.err)
  end)
end)

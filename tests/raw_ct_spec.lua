local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

describe("striped noise", function()
  local rng = bgi.rng(1)
  local sd = rng:uniform(0.5, 2, { 4, 3 })
  local noise = bgi.noise.striped { sd = sd, stripe_sd = 1.5 }

  it("has the density of its covariance matrix, without the missing data", function()
    local data, expected = rng:normal { 4, 3 }:set(4, 2, 0 / 0), 0
    for column, count in ipairs { 4, 3, 4 } do
      local values = data:slice({ 1, count }, column)
      local covariance = bgi.eye(count) * sd:slice({ 1, count }, column) ^ 2 + 1.5 ^ 2
      local log_determinant = bgi.log((select(2, bgi.svd(2 * math.pi * covariance)))):sum()
      expected = expected - ((values * bgi.solve(covariance, values)):sum() + log_determinant) / 2
    end
    local likelihood = bgi.likelihood { forward = function(x) return x end, noise = noise, data = data }
    assert_close(expected, likelihood:compute_log_likelihood(bgi.zeros { 4, 3 }))
  end)

  it("draws one offset for each detector", function()
    local draws = noise:add(bgi.zeros { 20000, 4, 3 }, rng)
    assert_close(1.5 ^ 2, (draws:slice({}, 1, 1) * draws:slice({}, 4, 1)):mean(), 0.05)
    assert_close(0, (draws:slice({}, 1, 1) * draws:slice({}, 1, 2)):mean(), 0.1)
    assert_fails("expected views x detectors", function() noise:add(bgi.zeros { 3 }, rng) end)
  end)
end)

describe("preprocess_ct", function()
  local SIDE, CENTER, FLUX, DARK, STRIPE_SD = 96, 44.3, 20000, 100, 0.004

  -- Two slices of an off-center disc, from exact chords, with uneven gains, a drifting beam and stripes.
  local function simulate_scan(angles_deg, radius)
    local rng, angles = bgi.rng(2), angles_deg:reshape { -1, 1, 1 } * (math.pi / 180)
    local distances = bgi.arange(1, SIDE) - CENTER - (9 * bgi.cos(angles) - 5 * bgi.sin(angles))
    local chords = 2 * bgi.sqrt(bgi.maximum(radius ^ 2 - distances ^ 2, 0)) * bgi.tensor { { 1 }, { 0.5 } } / radius
    local gains, drift = rng:uniform(0.7, 1.3, { 2, SIDE }), rng:uniform(0.9, 1.1, { #angles, 1, 1 })
    local function draw_counts(means)
      return DARK + means + bgi.sqrt(means) * rng:normal(means:shape())
    end
    return {
      projections = draw_counts(FLUX * gains * drift * bgi.exp(STRIPE_SD * rng:normal { 2, SIDE } - chords)),
      flats = draw_counts((FLUX * gains):broadcast { 40, 2, SIDE }),
      darks = bgi.full({ 2, SIDE }, DARK),
      angles_deg = angles_deg,
    }, chords:transpose { 2, 1, 3 }
  end

  local half_turn = bgi.arange(0, 89) * 2

  it("recovers the line integrals, their noise and the axis", function()
    local raw, chords = simulate_scan(half_turn, 15)
    local ct = bgi.preprocess_ct(raw)
    assert_close(0, ct.detector_center - CENTER, 0.03)
    assert_close(1, ct.stripe_sd / STRIPE_SD, 0.2)
    assert_close(1, math.sqrt(((ct.sinograms - chords) ^ 2 / (ct.noise_sd ^ 2 + STRIPE_SD ^ 2)):mean():item()), 0.06)
  end)

  it("finds the axis from few views, over any large arc", function()
    for _, angles_deg in ipairs { bgi.arange(0, 11) * 30, bgi.arange(0, 29) * -4 } do
      assert_close(0, bgi.preprocess_ct((simulate_scan(angles_deg, 15))).detector_center - CENTER, 0.1)
    end
  end)

  it("finds a small window that holds the object where it is", function()
    local ct = bgi.preprocess_ct((simulate_scan(half_turn, 15)))
    local options = { size = { SIDE, SIDE }, angles_deg = half_turn, detectors = SIDE, detector_center = CENTER }
    local whole = bgi.forward.radon(options):fbp(ct.sinograms[1])
    options.size, options.rotation_center = ct.window.size, ct.window.rotation_center
    local padded = bgi.pad(bgi.forward.radon(options):fbp(ct.sinograms[1]), ct.window.padding)
    assert.is_true(math.max(table.unpack(ct.window.size)) < 56)
    assert_close(0, bgi.where(padded, whole - padded, 0):norm(), 1e-9)
    assert.is_true(bgi.where(padded, 0, whole):max():item() < 0.2 / 15)
  end)

  it("interpolates dead detectors and invalid counts, and gives them no weight", function()
    local raw, chords = simulate_scan(half_turn, 15)
    raw.flats:set({}, 1, 40, DARK)
    raw.projections:set({}, 1, 40, DARK):set(3, 1, 50, 0 / 0):set(5, 1, 80, 0)
    local ct = bgi.preprocess_ct(raw)
    assert_close(0, ct.detector_center - CENTER, 0.03)
    assert.is_true(bgi.abs(ct.sinograms - chords):max():item() < 0.3)
    assert.is_true(math.min(ct.noise_sd:get(1, 7, 40), ct.noise_sd:get(1, 3, 50), ct.noise_sd:get(1, 5, 80)) > 1)
  end)

  it("takes the noise from the flats if the object covers the detector", function()
    local raw = simulate_scan(half_turn, 70)
    assert_fails("detector_center is required, because the object extends", function() bgi.preprocess_ct(raw) end)
    raw.detector_center = CENTER
    local ct = bgi.preprocess_ct(raw)
    assert.same({ SIDE, SIDE }, ct.window.size)
    assert_close(1, (ct.noise_sd:transpose { 2, 1, 3 } * bgi.sqrt(raw.projections - DARK)):mean(), 0.05)
    raw.flats = raw.flats[1]
    assert_fails("at least 2 frames", function() bgi.preprocess_ct(raw) end)
  end)

  it("rejects invalid input", function()
    local function assert_rejects(message, name, value)
      local raw = simulate_scan(half_turn, 15)
      raw[name] = value or raw.projections
      assert_fails(message, function() bgi.preprocess_ct(raw) end)
    end
    assert_rejects("90x2x96, expected 2 views", "angles_deg", { 0, 90 })
    assert_rejects("span less than 60 degrees", "angles_deg", half_turn * (math.pi / 180))
    assert_rejects("flats is 3x96, expected frames of 2x96", "flats", bgi.ones { 3, SIDE })
    assert_rejects("no counts above darks", "projections", bgi.ones { 90, 2, SIDE })
    assert_rejects("show no object", "projections",
      bgi.full({ 90, 2, SIDE }, 0) + simulate_scan(half_turn, 15).flats:mean(1))
  end)
end)

describe("the raw CT experiment #long", function()
  it("predicts withheld views better than filtered back-projection, and writes maps of the whole field", function()
    local directory <close> = shell.make_directory()
    local result = directory:bgi { "run", "raw_ct", "--out", "out", "--draws", 4, "--views", 10 }
    assert(result.status == 0, result.err)
    local summary, mean = bgi.load(directory.path .. "/out/summary.json"), bgi.load(directory.path .. "/out/mean.npy")
    assert.is_true(summary.withheld.mean < summary.withheld.fbp / 2)
    assert_close(0, summary.detector_center - 30.3, 0.1)
    assert_close(1, mean:slice({ 30, 40 }, { 27, 31 }):mean() / 0.05, 0.03)
    assert_close(1, mean:slice({ 30, 33 }, { 37, 40 }):mean() / 0.02, 0.1)
    assert_close(mean, bgi.load(directory.path .. "/out/mean.tif"):cast "float64", 1e-6)
  end)

  it("bins and reconstructs a stack of rows from a Data Exchange file with angles in radians", function()
    local directory <close> = shell.make_directory()
    local path = require("bgi.util.installation").get_path "tests/fixtures/volumes/exchange.h5"
    local result = directory:bgi {
      "run", "raw_ct", "--data", path, "--out", "out", "--draws", 2,
      "--slice", 2, "--slices", 2, "--bin", 2, "--center", 19.2,
    }
    assert(result.status == 0, result.err)
    local means = bgi.load(directory.path .. "/out/mean.tif")
    assert.same({ 2, 20, 20 }, means:shape())
    assert_close(bgi.tensor { 1, 1 }, means:slice({}, { 9, 12 }, { 10, 13 }):mean { 2, 3 } / bgi.tensor { 0.08, 0.12 },
      0.05)
    assert_close(means[2], bgi.load(directory.path .. "/out/slice-3/mean.npy"), 1e-6)
  end)
end)

local bgi = require "bgi"
local numeric = require "numeric"
local scans = require "scans"

local assert_close, radon = numeric.assert_close, bgi.forward.radon

local DISC = { center = { 3.1, -2.2 }, radius = 8, pixel_size = 0.5 }

local function make_options(angles, fan)
  return {
    size = { 60, 72 },
    pixel_size = 0.5,
    angles_deg = angles,
    detectors = 75,
    detector_spacing = fan and 0.7 or 0.45,
    detector_center = 36.3,
    rotation_center = { 1, -0.5 },
    source_distance = fan and 40 or nil,
    detector_distance = fan and 20 or nil,
  }
end

local function draw_disc(radius)
  return bgi.draw.ellipse(bgi.zeros { 60, 72 }, { center = DISC.center, radius = radius, pixel_size = 0.5 })
end

local function reconstruct(options, filter)
  return radon(options):fbp(scans.compute_chords(options, DISC), { filter = filter })
end

describe("filtered back-projection", function()
  for name, options in pairs {
    ["half a turn"] = make_options(scans.make_angles(120, 1.5)),
    ["half a turn with both ends"] = make_options(scans.make_angles(121, -1.5, 20)),
    ["three quarters of a turn"] = make_options(scans.make_angles(180, 1.5)),
    ["golden angles"] = make_options(scans.make_angles(233, 111.246)),
    ["uneven steps"] = make_options(bgi.concat { scans.make_angles(120, 0.5), scans.make_angles(80, 1.5, 60) }),
    ["a full turn of a fan"] = make_options(scans.make_angles(241, 1.5), true),
    ["a short scan of a fan"] = make_options(scans.make_angles(160, 1.5, 300), true),
  } do
    it("recovers a disc from its exact chords over " .. name, function()
      local image, inside, outside = reconstruct(options), draw_disc(6.5), 1 - draw_disc(9.5)
      assert.is_true(scans.compute_relative_error(inside, image * inside) < 0.01)
      assert.is_true(math.abs(((image * outside):sum() / outside:sum()):item()) < 0.003)
      assert.is_true(scans.compute_relative_error(draw_disc(8), image) < 0.08)
    end)
  end

  for _, is_fan in ipairs { false, true } do
    for _, center in ipairs { 9.5, 16.3, 62 } do
      it(("recovers a disc with the axis at detector %g of 75, fan = %s"):format(center, is_fan), function()
        local options = make_options(scans.make_angles(360, 1), is_fan)
        options.detector_center = center
        local image, inside = reconstruct(options), draw_disc(6.5)
        assert.is_true(scans.compute_relative_error(inside, image * inside) < 0.01)
        assert.is_true(scans.compute_relative_error(draw_disc(8), image) < 0.08)
      end)
    end
  end

  it("rejects a truncated sinogram, and a detector that does not overlap its opposite", function()
    local options = make_options(scans.make_angles(120, 1.5))
    options.detector_center = 9.5
    numeric.assert_fails("the sinogram is truncated", function() reconstruct(options) end)
    options = make_options(scans.make_angles(240, 1.5))
    options.detectors, options.detector_center = 21, 11
    numeric.assert_fails("the sinogram is truncated", function() reconstruct(options) end)
    options.detectors, options.detector_center = 75, -3
    numeric.assert_fails("detector_center is %-3, expected 5 to 71", function() reconstruct(options) end)
  end)

  it("rejects a truncated sinogram in a compiled function too", function()
    local options = make_options(scans.make_angles(120, 1.5))
    local function reconstruct_compiled()
      local scan = radon(options)
      local compiled = bgi.compile(function(sinogram) return scan:fbp(sinogram) end)
      return (compiled(scans.compute_chords(options, DISC)))
    end
    assert_close(reconstruct(options), reconstruct_compiled(), 0)
    options.detector_center = 9.5
    numeric.assert_fails("the sinogram is truncated", reconstruct_compiled)
  end)

  it("is additive over limited-angle scans", function()
    local first, second = make_options(scans.make_angles(40, 1.5)), make_options(scans.make_angles(80, 1.5, 60))
    assert_close(reconstruct(make_options(scans.make_angles(120, 1.5))), reconstruct(first) + reconstruct(second), 1e-9)
  end)

  it("preserves the mean under every filter, and passes less noise under the smoother ones", function()
    local options, previous_noise = make_options(scans.make_angles(120, 1.5)), math.huge
    for _, filter in ipairs { "ramp", "shepp_logan", "cosine", "hamming", "hann" } do
      assert.is_true(scans.compute_relative_error(draw_disc(6), reconstruct(options, filter) * draw_disc(6)) < 0.01)
      local noise = radon(options):fbp(bgi.rng(1):normal { 120, 75 }, { filter = filter }):norm():item()
      assert.is_true(noise < previous_noise)
      previous_noise = noise
    end
  end)

  it("is the same in a batch, in float32 and on every instruction set, and rejects a derivative", function()
    local options = make_options(scans.make_angles(30, 12), true)
    local scan, sinogram, expected = radon(options), scans.compute_chords(options, DISC), reconstruct(options)
    numeric.run_for_each_isa(function()
      assert_close(expected, radon(options):fbp(bgi.stack { 0 * sinogram, sinogram })[2], 1e-11)
      assert_close(expected, radon(options):fbp(sinogram:cast "float32"), 1e-4)
    end)
    numeric.assert_fails("has no derivative", function()
      bgi.grad(function(y)
        return scan:fbp(y):sum()
      end)(sinogram)
    end)
  end)
end)

describe("the full scans of the Helsinki Tomography Challenge 2022", function()
  -- The residual of a quadratic fit in the path length, which allows for air and beam hardening.
  local function compute_relative_residual(data, lengths)
    local residual, basis = data, {}
    for power = 0, 2 do
      local term = lengths ^ power
      for _, earlier in ipairs(basis) do
        term = term - earlier * (earlier * term):sum()
      end
      basis[#basis + 1] = term / term:norm()
      residual = residual - basis[#basis] * (basis[#basis] * residual):sum()
    end
    return (residual:norm() / data:norm()):item()
  end

  for _, name in ipairs { "ta", "tb" } do
    it("are explained by the published mask of " .. name .. ", and reconstruct it", function()
      if not os.getenv "BGI_DATA" then
        return pending "BGI_DATA is not set"
      end
      local path = ("%s/htc2022/htc2022_%s_full"):format(os.getenv "BGI_DATA", name)
      local data, mask = bgi.load(path .. ".mat").CtDataFull, bgi.load(path .. "_recon_fbp_seg.png")
      local scan = radon {
        size = { 512, 512 },
        pixel_size = 0.1483223,
        angles_deg = data.parameters.angles,
        detectors = 560,
        detector_spacing = 0.2,
        source_distance = 410.66,
        detector_distance = 143.08,
      }
      -- An error of one detector leaves 1.5% or more.
      assert.is_true(compute_relative_residual(data.sinogram, scan(mask)) < 0.012)
      assert.is_true(bgi.abs(bgi.greater(scan:fbp(data.sinogram), 0.018) - mask):mean():item() < 0.001)
    end)
  end
end)

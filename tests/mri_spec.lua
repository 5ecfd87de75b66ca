local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

describe("the MRI operator", function()
  local rng = bgi.rng(1)
  local sensitivities, mask = rng:normal { 3, 5, 6, 2 }, bgi.less(rng:uniform(0, 1, { 5, 6 }), 0.5)
  local scan = bgi.forward.mri { sensitivities = sensitivities, mask = mask }

  it("maps a point to a masked harmonic", function()
    local angles = (bgi.arange(-2, 2):reshape { 5, 1 } / 5 - 2 * bgi.arange(-3, 2) / 6) * (-2 * math.pi)
    local harmonic = bgi.complex(mask * bgi.cos(angles), mask * bgi.sin(angles)) / math.sqrt(30)
    local expected = bgi.complex_multiply(sensitivities:slice({}, { 4, 4 }, { 2, 2 }), harmonic)
    assert_close(expected, scan(bgi.zeros { 5, 6 }:set(4, 2, 1)))
  end)

  it("has an exact adjoint, which is its gradient, and takes batches", function()
    local image, kspace = rng:normal { 5, 6, 2 }, rng:normal { 3, 5, 6, 2 }
    assert_close((scan(image) * kspace):sum(), (image * scan:adjoint(kspace)):sum())
    assert_close(scan:adjoint(kspace), bgi.grad(function(x) return (scan(x) * kspace):sum() end)(image))
    assert_close(scan:adjoint(scan(image)), scan:adjoint(scan(bgi.stack { 2 * image, image }))[2])
    assert.equal("float32", scan:adjoint(scan(image:cast "float32")):dtype())
  end)

  it("recovers sensitivities and the noise SD from undersampled data", function()
    local down, across = bgi.arange(-20, 20):reshape { 41, 1 }, bgi.arange(-18, 17)
    local angles = bgi.arange(1, 3):reshape { 3, 1, 1 } * 2
    local proximity = (down * bgi.cos(angles) + across * bgi.sin(angles)) / 25
    local truth = bgi.complex(bgi.cos(angles + proximity), bgi.sin(angles + proximity))
    truth = truth * bgi.exp(proximity):reshape { 3, 41, 36, 1 }
    local image = bgi.sigmoid(12 - bgi.sqrt(down ^ 2 + across ^ 2))
    local kspace = bgi.noise.complex { sd = 0.01 }:add(bgi.forward.mri { sensitivities = truth } (image), rng)
    local lines = bgi.maximum(across % 2, bgi.less(bgi.abs(across), 8))
    local estimate = bgi.forward.mri { kspace = kspace * lines:reshape { 36, 1 } }
    assert_close(lines:broadcast { 41, 36 }, estimate.mask)
    assert_close(1, estimate.noise_sd / 0.01, 0.1)
    local alignment = (estimate.sensitivities * truth):sum { 1, 4 } / truth:norm { 1, 4 }
    local projection = bgi.complex_multiply(estimate.sensitivities, bgi.conjugate(truth)):sum(1):norm(-1)
    assert.is_true(bgi.where(bgi.greater(image, 0.5), projection / truth:norm { 1, 4 }, 1):min():item() > 0.9995)
    assert.is_true(bgi.where(bgi.greater(image, 0.5), alignment, 1):min():item() > 0.99)
    assert_close(estimate.sensitivities, bgi.forward.mri { kspace = estimate.data }.sensitivities)

    -- Sharp edges put more signal than noise in the outermost samples.
    local sharp = bgi.forward.mri { sensitivities = truth } (bgi.greater(image, 0.5))
    kspace = bgi.noise.complex { sd = 0.01 }:add(sharp, rng)
    assert.is_true(bgi.forward.mri { kspace = kspace, sensitivities = truth }.noise_sd > 0.03)
    local noise_sd = bgi.forward.mri { kspace = kspace }.noise_sd
    assert(noise_sd > 0.009 and noise_sd < 0.016, noise_sd)
  end)

  it("whitens correlated coils, and keeps only the samples", function()
    local coils, samples = rng:normal { 2, 60, 70, 2 }, bgi.less(rng:uniform(0, 1, { 60, 70 }), 0.8)
    local first, second = rng:normal { 60, 70, 2 }, rng:normal { 60, 70, 2 }
    local noise = 1e9 * bgi.stack { first, bgi.complex_multiply(first, bgi.complex(1, 2)) + second }
    local whitened = bgi.forward.mri { sensitivities = coils, kspace = noise, mask = samples }
    whitened = whitened:whiten { sensitivity_error = 0 }
    assert.same({ 2, math.floor(samples:sum():item()), 2 }, whitened.data:shape())
    local parts = whitened.data:transpose({ 2, 1, 3 }):reshape { -1, 4 }
    assert.is_true(bgi.abs(bgi.matmul(parts:transpose(), parts) / #parts - bgi.eye(4)):max():item() < 0.2)
    assert_close(1, whitened.noise_sd:max())

    local image = rng:normal { 60, 70, 2 }
    local exact = bgi.forward.mri { sensitivities = coils, mask = samples }
    whitened = bgi.forward.mri({ sensitivities = coils, kspace = exact(image) }):whiten { sensitivity_error = 1 }
    assert_close(whitened.data, whitened(image), 1e-5)
    assert_close(1, (whitened(image) * whitened.data):sum() / (image * whitened:adjoint(whitened.data)):sum(), 1e-5)
    assert_close(2, (whitened.noise_sd ^ 2):mean(), 0.1)
    assert_fails("no estimate of its noise", function() exact:whiten() end)
  end)

  it("rejects invalid input", function()
    assert_fails("kspace or sensitivities", function() bgi.forward.mri {} end)
    assert_fails("3x5x6, expected complex", function() bgi.forward.mri { kspace = bgi.ones { 3, 5, 6 } } end)
    assert_fails("center of kspace is 5x6", function() bgi.forward.mri { kspace = sensitivities } end)
    assert_fails("mask must be 1", function() bgi.forward.mri { sensitivities = sensitivities, mask = mask / 2 } end)
    assert_fails("6x5x2, expected 5x6x2", function() scan(bgi.ones { 6, 5 }) end)
  end)
end)

describe("a complex prior", function()
  it("applies one prior to each part", function()
    local real, imaginary = bgi.priors.generic { size = { 8, 9 } },
      bgi.priors.generic { size = { 8, 9 }, range = { -3, 3 } }
    local prior, x, y = bgi.priors.complex { real = real, imaginary = imaginary }, bgi.rng(1):normal { 8, 9 },
      bgi.ones { 8, 9 }
    local expected = bgi.complex(real:decode(real:denoise(x, 0.5)), imaginary:decode(imaginary:denoise(y, 0.5)))
    assert_close(expected, prior:decode(prior:denoise(bgi.complex(x, y), 0.5)))
    assert_fails("9x9, but real has 8x9",
      function() bgi.priors.complex { real = real, imaginary = real:resize { 9, 9 } } end)
    assert_fails("must be diffusion priors", function() bgi.priors.complex { real = real, imaginary = {} } end)
  end)
end)

describe("the MRI experiment #long", function()
  it("predicts withheld samples with a calibrated spread, and writes maps of the magnitude", function()
    local directory <close> = shell.make_directory()
    local result = directory:bgi { "run", "mri", "--out", "out", "--draws", 16, "--withhold", 0.2 }
    assert(result.status == 0, result.err)
    local metrics = bgi.load(directory.path .. "/out/summary.json").withheld
    assert.is_true(metrics.error < 1)
    assert_close(1, metrics.spread_ratio, 0.25)
    assert.same({ 48, 48 }, bgi.load(directory.path .. "/out/sd.npy"):shape())
    local center = bgi.load(directory.path .. "/out/mean.npy"):slice({ 17, 22 }, { 22, 28 })
    assert_close(1.04, center:mean(), 0.05)
  end)
end)

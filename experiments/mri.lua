-- An image and its uncertainty from undersampled multi-coil MRI, under the generic image prior or one of your own.
--
-- --data takes complex k-space, coils x rows x columns, with the zero frequency in the center and zeros where it was
-- not sampled.

local bgi = require "bgi"

local options = bgi.options {
  data = { nil, "k-space, instead of a simulated scan", value = "FILE" },
  paper = { false, "changes nothing, since the papers have no such experiment" },
  examples = { nil, "magnitude images of the scan's pixel size to train a prior on, in any unit", value = "PATH" },
  rounds = { nil, "of training (the default of bgi.train_diffusion)", kind = "count" },
  noise = { nil, "SD of the noise in each part, instead of an estimate", kind = "positive" },
  draws = { nil, "of the posterior (as many as fit the default budget)", kind = "count" },
  withhold = { 0.0, "fraction of the samples outside the center to predict instead of fit", kind = "nonnegative" },
}

local CALIBRATION_RADIUS = 12
local REAL_PEAK, IMAGINARY_PEAK = 1.6, 0.5 -- of the generic prior's ranges, over the peak of the low-resolution image

---Returns the row and column offsets from the center of an image or of k-space.
---@param rows integer
---@param columns integer
---@return bgi.Tensor, bgi.Tensor
local function make_offsets(rows, columns)
  return bgi.arange(0, rows - 1):reshape { rows, 1 } - rows // 2, bgi.arange(0, columns - 1) - columns // 2
end

-- Data.

---Returns a scan of a phantom by four coils, and the magnitude that they see together.
---@param rng bgi.Rng
---@return bgi.Tensor kspace, bgi.Tensor magnitude
local function simulate_scan(rng)
  local down, across = make_offsets(48, 48)
  local image = bgi.less((down / 20) ^ 2 + (across / 16) ^ 2, 1) - 0.5 * bgi.less((down - 6) ^ 2 + across ^ 2, 30)
  local coil_angles = bgi.arange(1, 4):reshape { 4, 1, 1 } * (math.pi / 2)
  local proximity = (down * bgi.cos(coil_angles) + across * bgi.sin(coil_angles)) / 24
  local gain, phase = bgi.exp(proximity) / 2, coil_angles + proximity
  local mask = bgi.maximum(bgi.less(rng:uniform(0, 1, { 48, 48 }), 0.3), bgi.less(down ^ 2 + across ^ 2, 300))
  local scan = bgi.forward.mri { sensitivities = bgi.complex(gain * bgi.cos(phase), gain * bgi.sin(phase)) }
  return bgi.noise.complex { sd = 0.05 }:add(scan(image), rng) * bgi.complex(mask, mask), image * gain:norm(1)
end

local kspace, truth
if options.data then
  kspace = bgi.io.array(bgi.load(options.data))
else
  kspace, truth = simulate_scan(options.rng)
end

-- Physics. The sensitivities and the noise are estimated without the withheld samples.

local scan, withheld = bgi.forward.mri { kspace = kspace }, nil
local size = scan.mask:shape()
if options.withhold > 0 then
  local down, across = make_offsets(size[1], size[2])
  local is_outer = bgi.greater(bgi.maximum(bgi.abs(down), bgi.abs(across)), CALIBRATION_RADIUS)
  withheld = scan.mask * is_outer * bgi.less(options.rng:uniform(0, 1, size), options.withhold)
  assert(withheld:max():item() > 0, "--withhold selected no samples; raise it")
  scan = bgi.forward.mri { kspace = kspace, mask = scan.mask - withheld }
end
local noise_sd, whitened = options.noise or scan.noise_sd, scan:whiten()
local noise = bgi.noise.complex { sd = whitened.noise_sd * (noise_sd / scan.noise_sd) }
print(("%s; noise SD %.3g"):format(scan, noise_sd))

-- Prior. The sensitivities include the smooth phase, so the real part resembles a magnitude image, and the imaginary
-- part is small. `gain` converts the prior's unit to the scan's.

local preview = scan.preview:norm(-1)
local peak = preview:max():item()
local real_prior, gain
if options.examples then
  local examples = bgi.dataset(options.examples)
  real_prior = bgi.train_diffusion({ data = examples, rounds = options.rounds }):resize(size)
  gain = math.sqrt(((preview ^ 2):mean() / (examples:validation():cast "float64" ^ 2):mean()):item())
else
  real_prior, gain = bgi.priors.generic { size = size, range = { 0, REAL_PEAK } }, peak
end
local imaginary_peak = IMAGINARY_PEAK * peak / gain
local imaginary_prior = bgi.priors.generic { size = size, range = { -imaginary_peak, imaginary_peak } }

-- Inference.

local posterior = bgi.posterior {
  prior = bgi.priors.complex { real = real_prior, imaginary = imaginary_prior },
  forward = function(image) return whitened(gain * image) end,
  noise = noise,
  data = whitened.data,
}
local fit = posterior:sample { draws = options.draws }
print(fit)

local draws, metrics = gain * fit:draws(fit.count), nil
if withheld then
  local predict = bgi.forward.mri { sensitivities = scan.sensitivities, mask = withheld }
  local mean, selection = draws:mean(1), bgi.complex(withheld, withheld)
  local expected = bgi.where(selection, kspace, 0)
  local variance = #kspace * selection:sum() * noise_sd ^ 2
  for index = 1, #draws do
    variance = variance + (predict(draws[index] - mean) ^ 2):sum() / math.max(#draws - 1, 1)
  end
  local distance = (predict(mean) - expected):norm()
  metrics = { error = (distance / expected:norm()):item(), spread_ratio = (distance / bgi.sqrt(variance)):item() }
  print(("Withheld samples: relative error %.4f, spread ratio %.2f"):format(metrics.error, metrics.spread_ratio))
  bgi.save(options.out .. "/withheld.npy", withheld)
end

local magnitude_fit = bgi.fit {
  method = fit.method,
  approximation = fit.approximation,
  draws = draws:norm(-1),
  warnings = fit.warnings,
  diagnostics = fit.diagnostics,
  timings = fit.timings,
}
magnitude_fit:save(options.out, { truth = truth, summary = { withheld = metrics } })
print(("See %s/figure.png"):format(options.out))

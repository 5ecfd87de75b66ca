-- Computed tomography from a few views, under a diffusion prior that is trained on example images.
-- With --examples it learns from your images, and with --data it solves your sinogram, whose values are sums of pixel
-- values along rays. Without them it simulates both. --compare sets it beside the Gaussian prior of the same examples.

local bgi = require "bgi"

local options = bgi.options {
  examples = { nil, "training images: a batch such as scans.npz:train, or a directory", value = "PATH" },
  views = { 12, "of a simulated scan, evenly spaced over 180 degrees", kind = "count" },
  noise = { nil, "SD of the noise (inferred from --data; otherwise 0.25 of the images' range)", kind = "positive" },
  compare = { nil, "compare with the Gaussian prior on this many held-out images", kind = "count" },
  draws = { nil, "of the posterior (as many as fit the default budget)", kind = "count" },
  rounds = { nil, "of training (the default of bgi.train_diffusion)", kind = "count" },
}

-- Data: your images, or a bright shell around some ellipses.

---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_phantom(rng)
  local image, width, height = bgi.zeros { 64, 64 }, rng:uniform(20, 25), rng:uniform(25, 30)
  bgi.draw.ellipse(image, { radius = { width, height }, value = 1 })
  bgi.draw.ellipse(image, { radius = { width - 2.5, height - 2.5 }, value = 0.4 })
  for _ = 1, rng:integer(3, 8) do
    bgi.draw.ellipse(image, {
      radius = { rng:uniform(2, 8), rng:uniform(2, 8) },
      center = { rng:uniform(-10, 10), rng:uniform(-14, 14) },
      angle_deg = rng:uniform(0, 180),
      value = rng:uniform(0.1, 0.9),
    })
  end
  return image
end

local examples = options.examples and bgi.dataset(options.examples) or bgi.dataset(4000, draw_phantom)
local held_out = examples:validation():cast "float64"

-- Physics: parallel beams, with a row of the sinogram for each view.

local data = options.data and bgi.io.array(bgi.load(options.data))
if data and data:rank() ~= 2 then
  error(("--data has %d axes, expected a sinogram of views x detectors"):format(data:rank()), 0)
end
local view_count = data and #data or options.views
local detector_count = data and data:shape()[2] or math.ceil(bgi.tensor(examples:shape()):norm():item()) + 1
local scan = bgi.forward.radon {
  size = examples:shape(),
  angles_deg = bgi.linspace(0, 180 - 180 / view_count, view_count),
  detectors = detector_count,
}

local typical_sd = (held_out:max() - held_out:min()):item() / 4
local stated_noise = bgi.noise.gaussian { sd = options.noise or typical_sd }
local noise = stated_noise
if data and not options.noise then
  noise = bgi.noise.gaussian { sd = bgi.unknown { median = typical_sd, factor = 3 } }
end

-- The prior needs no architecture.

local prior = bgi.train_diffusion { data = examples, rounds = options.rounds }

-- Inference and figures.

local truth = nil
if not data then
  truth = held_out[options.rng:integer(1, #held_out)]
  data = noise:add(scan(truth), options.rng)
end

local posterior = bgi.posterior { prior = prior, forward = scan, noise = noise, data = data }
local fit = posterior:sample { draws = options.draws }
print(fit)
fit:save(options.out, { truth = truth })

if options.compare then
  local comparison = bgi.compare_priors {
    priors = { diffusion = prior, gaussian = bgi.priors.gaussian { data = examples } },
    forward = scan,
    noise = stated_noise,
    fields = held_out,
    count = options.compare,
    sample = { diffusion = { draws = options.draws } },
  }
  print(comparison)
  comparison:save(options.out)
end
print(("See %s/figure.png"):format(options.out))

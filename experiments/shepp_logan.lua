-- Computed tomography of a Shepp-Logan head, from a noisy sinogram.
-- A WGAN learns the prior from 10,000 images, and the posterior is sampled in its latent space. Filtered
-- back-projection and total variation are plotted beside the result.
--
-- The prior is mostly an autoencoder with a hand-built pose: `nn.template` supplies the rotation and the shift, and an
-- encoder adds a reconstruction loss. The errors do not show what a generic WGAN achieves. --prior diffusion trains
-- the default diffusion prior on the same heads instead, with no such help.

local bgi = require "bgi"
local nn = bgi.nn

local opt = bgi.options {
  noise = { nil, "SD of the noise (inferred from --data; otherwise variances 1, 10 and 50)", kind = "positive" },
  cases = { 1, "how many heads to simulate, without --data", kind = "count" },
  prior = { "wgan", "the kind of prior", one_of = { "wgan", "diffusion" } },
  draws = { nil, "of each posterior under the diffusion prior (the sampler's default)", kind = "count" },
  rounds = { nil, "rounds of training (6,000 for the WGAN, and at most 7,000 for diffusion)", kind = "count" },
}
assert(opt.prior == "wgan" or not opt.paper, "--paper samples a WGAN, but --prior is diffusion")

-- Data: Toft's ten ellipses at 0.84 of full size, each slightly perturbed, and the whole rotated and shifted.

local ELLIPSES = { -- density, semi-axes, center, angle in degrees
  { 1.0, 0.6900, 0.920, 0.00, 0.0000, 0 }, { -0.8, 0.6624, 0.874, 0.00, -0.0184, 0 },
  { -0.2, 0.1100, 0.310, 0.22, 0.0000, -18 }, { -0.2, 0.1600, 0.410, -0.22, 0.0000, 18 },
  { 0.1, 0.2100, 0.250, 0.00, 0.3500, 0 }, { 0.1, 0.0460, 0.046, 0.00, 0.1000, 0 },
  { 0.1, 0.0460, 0.046, 0.00, -0.1000, 0 }, { 0.1, 0.0460, 0.023, -0.08, -0.6050, 0 },
  { 0.1, 0.0230, 0.023, 0.00, -0.6060, 0 }, { 0.1, 0.0230, 0.046, 0.06, -0.6050, 0 },
}

---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_head(rng)
  local image = bgi.zeros { 128, 128 }
  local rotation_deg = rng:uniform(-20, 20)
  local right = rng:uniform(-8, 8)
  local up = rng:uniform(-8, 8)
  local cosine, sine = math.cos(math.rad(rotation_deg)), math.sin(math.rad(rotation_deg))
  for _, ellipse in ipairs(ELLIPSES) do
    local lengths = (bgi.tensor { table.unpack(ellipse, 2, 5) } + rng:uniform(-0.005, 0.005, { 4 })) * (0.84 * 64)
    local a, b, x, y = table.unpack(lengths:totable())
    bgi.draw.ellipse(image, {
      radius = { a, b },
      center = { right + cosine * x - sine * y, up + sine * x + cosine * y },
      angle_deg = rotation_deg + ellipse[6] + rng:uniform(-2.5, 2.5),
      value = ellipse[1] + rng:uniform(-0.0005, 0.0005),
      mode = "add",
    })
  end
  return bgi.clamp(image, 0, 1)
end

local heads = bgi.dataset(10000, draw_head)

-- The prior. Pose is most of its variation, so the generator learns one template, and how to deform and position it.

local LATENT = 48

---@return bgi.Prior
local function train_wgan()
  local generator, encoder = nn.template { examples = heads:sample(256), latent = LATENT }
  return bgi.wgan {
    data = heads,
    latent = LATENT,
    generator = generator,
    encoder = encoder,
    critic = nn.sequential {
      nn.conv(8, { kernel = 4, stride = 4 }), nn.leaky_relu(),
      nn.conv(16, { kernel = 4, stride = 2 }), nn.leaky_relu(),
      nn.conv(32, { kernel = 4, stride = 2 }), nn.leaky_relu(),
      nn.dense(1),
    },
    optimiser = bgi.optim.adam { rate = 1e-2, momentum = 0.9, decay = 0.99, warmup = 100 },
    rounds = opt.rounds or 6000,
    batch = 8,
    precision = "float32",
    store_validation = 64,
    seed = 1,
    pretrained = bgi.asset "shepp_logan.safetensors",
  }
end

local prior ---@type bgi.Prior
if opt.prior == "diffusion" then
  prior = bgi.train_diffusion { data = heads, rounds = opt.rounds }
else
  prior = train_wgan()
end

-- Physics: 128 parallel views over half a turn, each of 128 detectors one pixel apart.

local angles = bgi.linspace(0, 127, 128) * (180 / 128)
local scan = bgi.forward.radon { size = { 128, 128 }, angles_deg = angles, detectors = 128, precision = "float32" }

---@param data bgi.Tensor
---@param sd number of the noise
---@return bgi.Tensor
local function solve_total_variation(data, sd)
  local edge_prior = bgi.priors.total_variation { size = { 128, 128 }, weight = 7 / sd ^ 0.75, smoothing = 0.01 }
  local noise = bgi.noise.gaussian { sd = sd }
  local posterior = bgi.posterior { prior = edge_prior, forward = scan, noise = noise, data = data, paper = opt.paper }
  return bgi.maximum(posterior:map { starts = 1 }, 0)
end

-- Noise: the stated SD, an unknown one for the user's data, or the paper's three levels.

local noise_sds = { 1, math.sqrt(10), math.sqrt(50) } ---@type any[]
if opt.noise then
  noise_sds = { opt.noise }
elseif opt.data then
  noise_sds = { bgi.unknown { median = 3, factor = 3 } }
end

-- Inference. The data fix the pose to a small fraction of a pixel, so the WGAN's sampler starts from the MAP.

local METHODS = { "back-projection", "total variation", "MAP", "mean" }

---@param posterior bgi.Posterior
---@param data bgi.Tensor
---@return bgi.Fit
local function sample_posterior(posterior, data)
  if opt.paper then
    return posterior:sample { data = data }
  elseif opt.prior == "diffusion" then
    return posterior:sample { data = data, draws = opt.draws }
  end
  return posterior:sample { data = data, from = "map", starts = 4, particles = 128, tolerance = 0.05, budget = 30000 }
end

---Returns a panel for each of METHODS and, given the truth, its RMSE.
---@param fit bgi.Fit
---@param data bgi.Tensor
---@param noise_sd number
---@param truth? bgi.Tensor
---@return table[] panels
---@return number[] errors
local function compare_methods(fit, data, noise_sd, truth)
  local back_projection = scan:fbp(bgi.where(bgi.isnan(data), 0, data))
  local panels, errors = {}, {}
  for i, image in ipairs { back_projection, solve_total_variation(data, noise_sd), fit:map(), fit:mean() } do
    panels[i] = { image = image, title = METHODS[i], range = { 0, 1 } }
    if truth then
      errors[i] = (image - truth):norm():item() / 128
      panels[i].title = ("%s, RMSE %.3f"):format(METHODS[i], errors[i])
    end
  end
  return panels, errors
end

if opt.data then
  local data = bgi.io.array(bgi.load(opt.data))
  local noise = bgi.noise.gaussian { sd = noise_sds[1] }
  local fit = sample_posterior(bgi.posterior { prior = prior, forward = scan, noise = noise, paper = opt.paper }, data)
  print(fit)
  local noise_sd = opt.noise or fit.unknowns.noise_sd.mean
  local panels = compare_methods(fit, data, noise_sd --[[@as number]])
  fit:save(opt.out, { panels = { panels[1], panels[2] } })
  return
end

-- Simulated heads at each noise level: a table of errors, and a figure of the first head.

local has_several_fits = #noise_sds * opt.cases > 1
local overview, row_labels, table_rows = {}, {}, {}

for level, noise_sd in ipairs(noise_sds) do
  local noise = bgi.noise.gaussian { sd = noise_sd }
  local posterior = bgi.posterior { prior = prior, forward = scan, noise = noise, paper = opt.paper }
  local mean_square_errors, mean_variance = bgi.zeros { #METHODS }, 0
  for case = 1, opt.cases do
    local rng = opt.rng:fork(case)
    local truth = draw_head(rng)
    local data = noise:add(scan(truth), rng:fork(level))
    local fit = sample_posterior(posterior, data)
    print(fit)

    local panels, errors = compare_methods(fit, data, noise_sd, truth)
    mean_square_errors = mean_square_errors + bgi.tensor(errors) ^ 2 / opt.cases
    mean_variance = mean_variance + (fit:sd() ^ 2):mean():item() / opt.cases
    local output_directory = opt.out
    if has_several_fits then
      output_directory = ("%s/variance-%.3g/case-%02d"):format(opt.out, noise_sd ^ 2, case)
    end
    fit:save(output_directory, { truth = truth, panels = { panels[1], panels[2] } })
    if case == 1 then
      table.move(panels, 1, #panels, #overview + 1, overview)
      table.insert(overview, { image = fit:sd(), title = "SD", colormap = "sd" })
    end
  end
  local columns = bgi.sqrt(mean_square_errors):totable()
  local spread_ratio = columns[#METHODS] / math.sqrt(mean_variance)
  table.insert(columns, spread_ratio)
  row_labels[level] = ("variance %.3g"):format(noise_sd ^ 2)
  table_rows[level] = ("%-14s %15.4f %15.4f %8.4f %8.4f %13.2f"):format(row_labels[level], table.unpack(columns))
end

print(("%-14s %15s %15s %8s %8s  spread ratio"):format("RMSE", table.unpack(METHODS)))
print(table.concat(table_rows, "\n"))
if has_several_fits then
  bgi.plot.figure(opt.out .. "/figure.png", { panels = overview, columns = 5, row_labels = row_labels })
end

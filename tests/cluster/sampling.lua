-- Prints exact checksums of the samplers' results, which must not depend on the number of ranks.

local bgi = require "bgi"

local function print_checksum(name, tensor)
  local weights = bgi.rng(1):normal(tensor:shape())
  print(name, ("%a"):format((tensor:cast "float64" * weights):sum():item()))
end

-- A float64 product, whose last bits depend on how many rows BLAS is given, and a solve that fails for some draws.
local matrix = bgi.rng(2):normal { 37, 19 } / 5
local function forward(x)
  return bgi.tanh(bgi.matmul(matrix, x)) + bgi.sqrt(x[1] + 2)
end
local prior = { latent = 19, shape = { 19 } }
function prior.field(_, z) return z end
function prior.draw(_, count, rng) return rng:normal { count, 19 } end
local noise, data = bgi.noise.gaussian { sd = 1 }, forward(bgi.zeros { 19 })
local posterior = bgi.posterior { prior = prior, forward = forward, noise = noise, data = data }

-- The iteration order of this loop would differ between ranks without the sorted `pairs`.
local fits = {}
for name, options in pairs {
  smc = { particles = 40, budget = 1000 },
  nuts = { method = "nuts", chains = 5, draws = 10, depth = 3 },
  pcn = { method = "pcn", chains = 2, draws = 20 },
  laplace = { method = "laplace", starts = 4 },
} do
  fits[name] = posterior:sample(options)
end
for _, name in ipairs { "smc", "nuts", "pcn", "laplace" } do
  print_checksum(name, fits[name].latents)
  print(fits[name])
end
assert(fits.smc.diagnostics.failures > 0)

local diffusion_prior = { shape = { 19 }, sigma_data = 1 }
function diffusion_prior.denoise(_, x, sigma) return x / (1 + sigma ^ 2) end
function diffusion_prior.decode(_, x) return 2 * x end
local unknown_noise = bgi.noise.gaussian { sd = bgi.unknown { median = 1 } }
local diffusion_posterior =
  bgi.posterior { prior = diffusion_prior, forward = forward, noise = unknown_noise, data = data }
print_checksum("reverse SMC", diffusion_posterior:sample({ method = "reverse_smc", particles = 40, steps = 6 }):draws())
print_checksum("moments", diffusion_posterior:sample({ method = "moment_matching", draws = 10, steps = 6 }):draws())

local function apply_matrix(x) return bgi.matmul(matrix, x) end
local linear_posterior = bgi.posterior { prior = prior, forward = apply_matrix, noise = noise, data = data }
print_checksum("linear", linear_posterior:sample({ method = "linear_gaussian", draws = 80 }):draws())

local small_options = { particles = 8, groups = 2, budget = 50 }
print(bgi.json.encode(bgi.calibrate { posterior = posterior, count = 5, draws = 8, sample = small_options }.ranks))

local black_box_forward = bgi.black_box { run = forward, shape = { 37 } }
local black_box_posterior = bgi.posterior { prior = prior, forward = black_box_forward, noise = noise, data = data }
print_checksum("black box", black_box_posterior:sample(small_options).latents)

local copy = bgi.black_box { run = { "cp" }, shape = { 19 } }
print_checksum("outside", bgi.compile(copy)(bgi.each(matrix:slice { 1, 4 })))

print_checksum("data set", bgi.dataset(50, function(rng) return rng:normal { 3 } end):fields())
bgi.save("rows.npy", matrix)
print_checksum("streamed", bgi.dataset("rows.npy", { stream = true }):take { 9, 2, 30, 4, 4, 17 })

for _, trainer_options in ipairs {
  { data = matrix, forward = forward, noise = noise },
  { pairs = function(rng) return rng:normal { 3 }, rng:normal { 4 } end },
} do
  trainer_options.batch = 6
  print_checksum("pairs", bgi.cwgan.trainer(trainer_options).objective.draw_batch(bgi.rng(1), 1).y.rows)
end

local factor = bgi.compile(function(a) return bgi.cholesky(a:reshape { 1, 1 }) end)
print(pcall(factor, bgi.each(bgi.tensor { 1, 2, 3, 4, 5, 6, -7, 8 })))

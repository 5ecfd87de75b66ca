-- The posterior of Aristoff and Bangerth, "A benchmark for the Bayesian inversion of coefficients in partial
-- differential equations" (SIAM Review 65(4)), against their means. BGI_DATA names the directory that holds
-- aristoff-bangerth/.

local benchmark = require "tests.aristoff_bangerth"
local bgi = require "bgi"

local CHAINS, BATCHES = 4, 40

local opt = bgi.options { draws = { 90000, "retained from each chain, in tens", kind = "count" } }
local directory = (os.getenv "BGI_DATA" or error "set BGI_DATA to the directory that holds aristoff-bangerth/")
  .. "/aristoff-bangerth/"
local reference = bgi.load(directory .. "posterior_means.csv")

local fit = bgi.posterior {
  prior = benchmark.prior,
  forward = benchmark.forward,
  noise = benchmark.noise,
  data = bgi.load(directory .. "z_hat.txt"):reshape { -1 },
}:sample { method = "nuts", chains = CHAINS, draws = opt.draws, warmup = 2000 }
print(fit)
print(("%.0f s of CPU time"):format(os.clock()))

-- The problem is symmetric about the diagonal, so blocks 1 and 8 have one mean. The table's two differ by far more than
-- their errors, and are left out.
local batches = fit:draws(fit.count):reshape({ BATCHES, -1, 64 }):mean(2)
local means, errors = batches:mean(1), batches:sd(1) / math.sqrt(BATCHES - 1)
local relative, distances = {}, {}
print "block        mean  its error   reference"
for block = 0, 63 do
  local mean, error = means:get(block + 1), errors:get(block + 1)
  local _, expected, two_sigma = table.unpack(reference[block + 1]:totable())
  print(("%5d %11.6g %10.2g %11.6g"):format(block, mean, error, expected))
  if block ~= 1 and block ~= 8 then
    table.insert(relative, math.abs(mean / expected - 1))
    table.insert(distances, math.abs(mean - expected) / math.sqrt(error ^ 2 + (two_sigma / 2) ^ 2))
  end
end
local summary = "%s of %d means: median %.2g, RMS %.2g, worst %.2g"
for _, row in ipairs { { "relative error", relative }, { "distance in Monte Carlo errors", distances } } do
  local values = bgi.tensor(row[2])
  local rms = values:norm():item() / math.sqrt(#values)
  print(summary:format(row[1], #values, bgi.median(row[2]), rms, values:max():item()))
end

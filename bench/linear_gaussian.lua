-- The conditional network, with its default settings, against the exact posterior of a linear Gaussian problem.
-- x ~ N(0, I) and y = A x + noise, with A random. Errors are relative L2 norms, pooled over fresh measurements.

local bgi = require "bgi"
local statistics = require "bgi.core.statistics"

local opt = bgi.options {
  unknowns = { 8, "the length of x", kind = "count" },
  sensors = { 6, "the length of y", kind = "count" },
  noise = { 0.5, "SD of the noise", kind = "positive" },
  rounds = { nil, "rounds of training (the default)", kind = "count" },
}

local CASES, DRAWS = 50, 20000

local matrix = opt.rng:normal { opt.sensors, opt.unknowns } / math.sqrt(opt.unknowns)
local noise = bgi.noise.gaussian { sd = opt.noise }

---@param x bgi.Tensor
---@return bgi.Tensor
local function forward(x)
  return bgi.matmul(matrix, x)
end

local model = bgi.cwgan {
  data = opt.rng:normal { 100000, opt.unknowns },
  forward = forward,
  noise = noise,
  rounds = opt.rounds,
}

local precision = bgi.eye(opt.unknowns) + bgi.matmul(matrix:transpose(), matrix) / opt.noise ^ 2
local values, vectors = statistics.compute_eigenpairs(precision)
local covariance = bgi.matmul(vectors:transpose() / values, vectors)
local sd = bgi.sqrt((covariance * bgi.eye(opt.unknowns)):sum(1))

local exact, means, sds, trusted = {}, {}, {}, 0
for case = 1, CASES do
  local y = noise:add(forward(opt.rng:normal { opt.unknowns }), opt.rng)
  local fit = model:sample(y, { draws = DRAWS, seed = case })
  exact[case] = bgi.matmul(covariance, bgi.matmul(y, matrix)) / opt.noise ^ 2
  means[case], sds[case], trusted = fit:mean() - exact[case], fit:sd() - sd, trusted + (fit.trusted and 1 or 0)
end
print(("error %.3f in the mean, %.3f in the SD; %d of %d cases trusted"):format(
  (bgi.stack(means):norm() / bgi.stack(exact):norm()):item(),
  (bgi.stack(sds):norm() / sd:norm()):item() / math.sqrt(CASES),
  trusted,
  CASES
))

-- Four posteriors of posteriordb (stan-dev/posteriordb, BSD-3), on unconstrained vectors. The data are in
-- $BGI_DATA/posteriordb. `parameters` gives what the reference reports, in its order.

local bgi = require "bgi"

local posteriordb = {}

local function normal(x, mean, sd)
  return -((x - mean) / sd) ^ 2 / 2 - bgi.log(sd)
end

-- Of a half-Cauchy variable, as a density of its logarithm.
local function half_cauchy(log_x, scale)
  return log_x - bgi.log1p((bgi.exp(log_x) / scale) ^ 2)
end

-- Of a variable on (0, 1) with density x^(a - 1) (1 - x)^(b - 1), as a density of its logit.
local function beta(logit, a, b)
  return -a * bgi.softplus(-logit) - b * bgi.softplus(logit)
end

local MODELS = {}

MODELS["eight_schools-eight_schools_noncentered"] = function(data)
  local function theta(x)
    return x[9] + bgi.exp(x[10]) * x:slice { 1, 8 }
  end
  return 10, function(x)
    local prior = normal(x:slice { 1, 8 }, 0, 1):sum() + normal(x[9], 0, 5) + half_cauchy(x[10], 5)
    return prior + normal(data.y, theta(x), data.sigma):sum()
  end, function(x)
    return bgi.concat { theta(x), bgi.stack { x[9], bgi.exp(x[10]) } }
  end
end

MODELS["garch-garch11"] = function(data)
  local function parameters(x)
    return bgi.stack { x[1], bgi.exp(x[2]), bgi.sigmoid(x[3]), bgi.sigmoid(-x[3]) * bgi.sigmoid(x[4]) }
  end
  return 4, function(x)
    local p, count = parameters(x), #data.y
    local shocks = (data.y:slice { 1, count - 1 } - p[1]) ^ 2
    local variances = bgi.concat { data.sigma1:reshape { 1 } ^ 2, p[2] + p[3] * shocks }
    local lag, decay = 1, p[4]
    while lag < count do -- the linear recurrence, by doubling
      variances = variances + decay * bgi.concat { bgi.zeros { lag }, variances:slice { 1, count - lag } }
      lag, decay = 2 * lag, decay * decay
    end
    return x[2] + beta(x[3], 1, 2) + beta(x[4], 1, 1) + normal(data.y, p[1], bgi.sqrt(variances)):sum()
  end, parameters
end

MODELS["kidiq-kidscore_momiq"] = function(data)
  return 3, function(x)
    return half_cauchy(x[3], 2.5) + normal(data.kid_score, x[1] + x[2] * data.mom_iq, bgi.exp(x[3])):sum()
  end, function(x)
    return bgi.stack { x[1], x[2], bgi.exp(x[3]) }
  end
end

MODELS["low_dim_gauss_mix-low_dim_gauss_mix"] = function(data)
  local function parameters(x)
    return bgi.stack { x[1], x[1] + bgi.exp(x[2]), bgi.exp(x[3]), bgi.exp(x[4]), bgi.sigmoid(x[5]) }
  end
  return 5, function(x)
    local p = parameters(x)
    local first, second = bgi.log(p[5]) + normal(data.y, p[1], p[3]), bgi.log1p(-p[5]) + normal(data.y, p[2], p[4])
    local prior = normal(p:slice { 1, 4 }, 0, 2):sum() + x:slice({ 2, 4 }):sum() + beta(x[5], 5, 5)
    return prior + (first + bgi.softplus(second - first)):sum()
  end, parameters
end

posteriordb.names = require("bgi.util.check").get_sorted_keys(MODELS)

-- Runs NUTS with its defaults. Gives the fit, the largest distance of a mean or SD from the reference in their joint
-- Monte Carlo errors, and the least bulk ESS of a parameter for a gradient after the warm-up.
function posteriordb.run(directory, name, seed)
  local file, data = bgi.load(("%s/posteriordb/%s.json"):format(directory, name)), {}
  for key, value in pairs(file.data) do
    data[key] = bgi.tensor(value)
  end
  local size, log_density, parameters = MODELS[name](data)
  local fit = bgi.sample { log_density = log_density, start = bgi.zeros { size }, seed = seed }
  local draws = bgi.compile(parameters)(bgi.each(fit:draws()))
  local actual, worst = require("bgi.core.statistics").compute_diagnostics(draws:reshape { 4, 1000, -1 }), 0
  for i, parameter in ipairs(file.parameters) do
    for _, moment in ipairs { "mean", "sd" } do
      local reference, error = file.reference[parameter], "mcse_" .. moment
      local distance = math.abs(draws[moment](draws, 1):get(i) - reference[moment])
      worst = math.max(worst, distance / math.sqrt(actual[error]:get(i) ^ 2 + reference[error] ^ 2))
    end
  end
  local gradients = fit.diagnostics.evaluations - fit.diagnostics.warmup_evaluations
  return fit, worst, actual.ess_bulk:min():item() / gradients
end

return posteriordb

local bgi = require "bgi"
local inference = require "inference"
local mixtures = require "mixtures"

local assert_near, assert_error = inference.assert_near, inference.assert_error

-- The data are the cells' magnitudes, so each pattern of signs is a Gaussian mode. The prior is N(1, 2^2).
local TRUTH, NOISE_SD = bgi.tensor { 2, -3, -2.5, 3 }, 0.1
local SD = (1 / 4 + 1 / NOISE_SD ^ 2) ^ -0.5
local MEAN = SD ^ 2 * (1 / 4 + TRUTH / NOISE_SD ^ 2)

local PRIORS = {
  latent = { shape = { 4 }, latent = 4, field = function(_, latent) return 1 + 2 * latent end },
  density = {
    shape = { 4 },
    log_density = function(_, field) return ((field - 1) ^ 2):sum() / -8 end,
    draw = function(_, count, rng) return 1 + 2 * rng:normal { count, 4 } end,
  },
}

local function make_posterior(prior, forward)
  local noise = bgi.noise.gaussian { sd = NOISE_SD }
  return bgi.posterior { prior = prior, forward = forward or bgi.abs, noise = noise, data = bgi.abs(TRUTH) }
end

describe("a starting field", function()
  for name, prior in pairs(PRIORS) do
    for _, method in ipairs { "smc", "laplace", "nuts", "hmc", "pcn" } do
      it(("selects its mode under a %s prior by %s"):format(name, method), function()
        local starts = (method == "smc" or method == "laplace") and 1 or nil
        local fit = make_posterior(prior):sample { method = method, start = 0.9 * TRUTH, starts = starts, seed = 1 }
        inference.assert_maps_match(MEAN, SD, fit, 0.15)
        assert.equal("a tensor of 4", fit.settings.start)
      end)
    end
  end

  it("keeps its mode where other starts find higher ones, and the verdict says so", function()
    local posterior = make_posterior(PRIORS.latent)
    local fit = posterior:sample { method = "laplace", start = TRUTH, seed = 1 }
    assert_near(MEAN, fit:map(), 1e-4)
    inference.assert_warning("other modes", fit)
    assert_near(MEAN, (posterior:map { start = TRUTH:totable() }), 1e-4)
    assert.is_true(posterior:map { seed = 1 }:min():item() > 0)
  end)

  it("selects the sign of a field under a diffusion prior", function()
    local size, rng = 24, bgi.rng(1)
    local matrix, truth, noise = rng:normal { 6 * size, size }, rng:normal { size }, bgi.noise.gaussian { sd = 0.05 }
    local component = { weight = 1, mean = bgi.zeros { size }, covariance = bgi.eye(size) }
    local function forward(field)
      return bgi.abs(bgi.matmul(matrix, field))
    end
    local data, signs = noise:add(forward(truth), rng), bgi.sign(bgi.matmul(matrix, truth))
    local mean, sd = inference.compute_exact_posterior(matrix, signs * data, 0.05 ^ 2 * bgi.eye(#matrix))
    local posterior = bgi.posterior { prior = mixtures.make_prior { component }, forward = forward, noise = noise }
    for _, sign in ipairs { 1, -1 } do
      local start = sign * truth + 0.3 * rng:normal { size }
      local fit = posterior:sample { data = data, start = start, draws = 64, seed = 1 }
      inference.assert_trusted(fit)
      inference.assert_maps_match(sign * mean, sd, fit, 0.6)
    end
  end)

  it("is validated", function()
    local posterior = make_posterior(PRIORS.latent)
    assert_error("start is 3 but the prior's fields are 4", posterior.sample, posterior, { start = { 1, 2, 3 } })
    assert_error("start has a value that is NaN", posterior.sample, posterior, { start = TRUTH * (0 / 0) })
    assert_error("but from is 'prior'", posterior.sample, posterior, { start = TRUTH, from = "prior" })
    assert_error("the only start", posterior.map, posterior, { start = TRUTH, starts = 3 })
    assert_error("the method is 'ensemble'", posterior.sample, posterior, { start = TRUTH, method = "ensemble" })
    assert_error("works on 0 of 1 starting fields", posterior.sample, make_posterior(PRIORS.latent, bgi.sqrt),
      { start = TRUTH })
    local black_box = make_posterior(PRIORS.latent, bgi.black_box { shape = { 4 }, run = bgi.abs })
    assert_error("'pcn' takes `start`", posterior.sample, black_box, { start = TRUTH })
  end)
end)

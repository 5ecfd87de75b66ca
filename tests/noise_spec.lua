local bgi = require "bgi"
local inference = require "inference"

local assert_near, assert_error = inference.assert_near, inference.assert_error

local function compute_log_likelihood(noise, data, prediction)
  local state = noise:prepare(1 - bgi.isnan(data))
  return noise:log_likelihood(bgi.where(bgi.isnan(data), 0, data), prediction, state, noise.sd):item()
end

local MODELS = {
  gaussian = bgi.noise.gaussian { sd = bgi.linspace(0.5, 2, 600):reshape { 20, 30 } },
  correlated = bgi.noise.correlated { sd = 2, length = { 3, 1 } },
  student = bgi.noise.student { sd = 0.5, degrees = 3 },
  poisson = bgi.noise.poisson { gain = 2, offset = 100, read_sd = 3 },
}

describe("noise", function()
  it("has the closed-form densities", function()
    local data, prediction = bgi.tensor { 3, 0 / 0, 0 }, bgi.tensor { 2, 5, 1 }
    local gaussian = bgi.noise.gaussian { sd = bgi.tensor { 2, 1, 0.5 } }
    assert.near(-1 / 8 - 2 - math.log(2 * math.pi), compute_log_likelihood(gaussian, data, prediction), 1e-12)
    local cauchy = bgi.noise.student { sd = 2, degrees = 1 }
    assert.near(-2 * math.log(2 * math.pi * 1.25), compute_log_likelihood(cauchy, data, prediction), 1e-9)
    assert.near(math.log(8 / 6) - 3, compute_log_likelihood(bgi.noise.poisson(), data, prediction), 1e-9)
    local camera = bgi.noise.poisson { gain = 4, offset = 10 }
    assert.near(math.log(8 / 6 / 16) - 3, compute_log_likelihood(camera, 4 * data + 10, prediction), 1e-9)
  end)

  it("has the dense Gaussian density when correlated, with and without missing data", function()
    local noise, rows = bgi.noise.correlated { sd = 2, length = { 2, 0.7 }, white = 0.1 }, {}
    for i = 0, 11 do
      rows[i + 1] = {}
      for j = 0, 11 do
        local distance = math.abs(i // 4 - j // 4) / 2 + math.abs(i % 4 - j % 4) / 0.7
        rows[i + 1][j + 1] = 4 * (i == j and 1 or 0.9 * math.exp(-distance))
      end
    end
    local covariance, data, observed_indices = bgi.tensor(rows), bgi.rng(1):normal { 3, 4 },
      { 1, 3, 4, 5, 6, 8, 9, 10, 11, 12 }
    local flat = data:reshape { 12 }
    local complete = inference.compute_log_normal(flat - 1, covariance)
    assert.near(complete, compute_log_likelihood(noise, data, bgi.ones { 3, 4 }), 1e-9)
    local expected = inference.compute_log_normal(flat:take(observed_indices) - 1,
      covariance:take(observed_indices):transpose():take(observed_indices))
    data:set(1, 2, 0 / 0)
    data:set(2, 3, 0 / 0)
    assert.near(expected, compute_log_likelihood(noise, data, bgi.ones { 3, 4 }), 1e-9)
  end)

  for name, noise in pairs(MODELS) do
    it(name .. " simulates what its likelihood describes", function()
      local clean, rng = bgi.full({ 20, 30 }, 20), bgi.rng(1)
      local state, noisy = noise:prepare(bgi.ones { 20, 30 }), noise:add(clean:broadcast { 20, 20, 30 }, rng)
      local residuals = bgi.compile(function(data)
        return noise:standardize_residuals(data, clean, state, noise.sd)
      end)(bgi.each(noisy))
      assert_near(0, residuals:mean(), 0.04)
      assert_near(1, residuals:sd(), 0.03)
      assert_near(0, (residuals:slice({}, { 1, 19 }) * residuals:slice({}, { 2, 20 })):mean(), 0.04)
    end)

    it(name .. " gives a trusted posterior around the truth", function()
      local data = noise:add(bgi.full({ 20, 30 }, 20.5), bgi.rng(2))
      data:set(3, { 4, 9 }, 0 / 0)
      local fit = bgi.posterior({
        prior = inference.make_standard_prior(1),
        forward = function(x)
          return 20 + x:broadcast { 20, 30 }
        end,
        noise = noise,
        data = data,
      }):sample { method = "laplace", draws = 400, starts = 2 }
      inference.assert_trusted(fit)
      assert_near(0.5, fit:mean(), 3 * fit:sd():item())
      assert.is_true(fit:sd():item() < 0.35)
    end)
  end

  it("estimates a low rate without bias, where read noise takes pixels below the offset", function()
    for _, read_sd in ipairs { 0.5, 3 } do
      local noise = bgi.noise.poisson { gain = 2.3, offset = 100, read_sd = read_sd }
      local fit = bgi.posterior({
        prior = inference.make_standard_prior(1),
        forward = function(x)
          return (0.1 * bgi.exp(x)):broadcast { 150, 150 }
        end,
        noise = noise,
        data = noise:add(bgi.full({ 150, 150 }, 0.1), bgi.rng(1)),
      }):sample { method = "laplace", draws = 200, starts = 1 }
      assert_near(0, fit:mean(), 3 * fit:sd():item())
    end
  end)

  it("rejects counts below zero where there is no read noise", function()
    local noise = bgi.noise.poisson { offset = 10 }
    local posterior = bgi.posterior { prior = inference.make_standard_prior(3), forward = bgi.exp, noise = noise }
    assert_error("data go down to 7, below the offset of 10", posterior.map, posterior, { data = { 12, 0 / 0, 7 } })
    assert.equal(3, #posterior:map { data = { 12, 0 / 0, 10 } })
  end)

  it("rejects bad settings", function()
    assert_error("sd must be a positive number", bgi.noise.gaussian, { sd = 0 })
    assert_error("every sd must be positive", bgi.noise.gaussian, { sd = bgi.tensor { 1, -1 } })
    assert_error("unknown sd must be positive", bgi.noise.gaussian, { sd = bgi.unknown { mean = 1, sd = 1 } })
    assert_error("each length", bgi.noise.correlated, { sd = 1, length = {} })
    assert_error("there are 2 lengths", MODELS.correlated.add, MODELS.correlated, bgi.zeros { 5 }, bgi.rng(1))
    assert_error("random generator", MODELS.student.add, MODELS.student, bgi.zeros { 5 })
    assert_error("with a colon", MODELS.student.add, bgi.zeros { 5 }, bgi.rng(1))
    assert_error("give { mean, sd }", bgi.unknown, { low = 2, high = 1 })
    local unknown_noise = bgi.noise.gaussian { sd = bgi.unknown { median = 1 } }
    assert_error("the SD is unknown", unknown_noise.add, unknown_noise, bgi.zeros { 5 }, bgi.rng(1))
  end)
end)

local bgi = require "bgi"
local inference = require "inference"

local assert_near, assert_error = inference.assert_near, inference.assert_error

describe("a Matérn prior", function()
  local function compute_basis(prior)
    return bgi.compile(function(latent)
      return prior:field(latent) - prior:field(0 * latent)
    end)(bgi.each(bgi.eye(prior.latent)))
  end

  it("has the stated mean, SD and correlation", function()
    local prior = bgi.priors.matern { size = { 9, 14 }, length = 4, smoothness = 1.5, mean = 3, sd = 2 }
    local basis = bgi.compile(function(latent)
      return prior:field(latent) - 3
    end)(bgi.each(bgi.eye(prior.latent)))
    assert_near(4, (basis * basis):sum(1), 1e-9)
    for _, pair in ipairs { { 1, 1, 1, 3 }, { 2, 5, 5, 9 }, { 9, 14, 3, 14 } } do
      local distance = math.sqrt(3 * ((pair[1] - pair[3]) ^ 2 + (pair[2] - pair[4]) ^ 2)) / 4
      local covariance = (basis:slice({}, pair[1], pair[2]) * basis:slice({}, pair[3], pair[4])):sum()
      assert_near((1 + distance) * math.exp(-distance), covariance / 4, 0.025)
    end
  end)

  local correlations = {
    [0.5] = function(d) return bgi.exp(-d) end,
    [1.5] = function(d) return (1 + 3 ^ 0.5 * d) * bgi.exp(-3 ^ 0.5 * d) end,
    [2.5] = function(d) return (1 + 5 ^ 0.5 * d + 5 * d * d / 3) * bgi.exp(-5 ^ 0.5 * d) end,
    [1e6] = function(d) return bgi.exp(-d * d / 2) end,
  }

  for smoothness, correlation in pairs(correlations) do
    it("has the stated mean, SD and correlation at smoothness " .. smoothness, function()
      for _, grid in ipairs { { size = { 4, 5, 3 }, tolerance = 1e-5 }, { size = { 33, 35, 1 }, tolerance = 0.03 } } do
        local options = { size = grid.size, length = 1.3, smoothness = smoothness, mean = 3, sd = 2 }
        local prior = bgi.priors.matern(options)
        local basis = compute_basis(prior)
        assert_near(3, prior:field(bgi.zeros { prior.latent }), 0)
        assert_near(4, (basis * basis):sum(1), 1e-9)
        for _, cell in ipairs { { 1, 2, 1 }, { 4, 1, 1 }, { 2, 3, grid.size[3] }, grid.size } do
          local covariance = (basis:slice({}, 1, 1, 1) * basis:slice({}, table.unpack(cell))):sum()
          assert_near(correlation((bgi.tensor(cell) - 1):norm() / 1.3), covariance / 4, grid.tolerance)
        end
      end
    end)

    it("keeps the fine detail that precise data see at smoothness " .. smoothness, function()
      for _, size in ipairs { 60, 1100 } do
        local basis = compute_basis(bgi.priors.matern { size = { size }, length = 10, smoothness = smoothness })
        local near_middle, coordinates = basis:slice({}, { size // 2 - 19, size // 2 + 20 }), bgi.linspace(0, 3.9, 40)
        local data, noise = bgi.sin(coordinates), bgi.eye(40) * 0.02 ^ 2
        local exact = correlation(bgi.abs(coordinates - coordinates:reshape { -1, 1 }))
        local _, sd = inference.compute_exact_posterior(bgi.eye(40), data, noise, exact)
        local _, actual = inference.compute_exact_posterior(bgi.eye(40), data, noise,
          bgi.matmul(near_middle:transpose(), near_middle))
        assert_near(1, actual / sd, 0.01)
      end
    end)
  end

  it("has no more latents than a small grid has cells, and gives up the variance that it is told to", function()
    assert.is_true(bgi.priors.matern { size = { 4, 5, 3 }, length = 6 }.latent <= 60)
    local short = bgi.priors.matern { size = { 100, 100 }, length = 15, lost_variance = 0.002 }
    assert.is_true(10 * short.latent < bgi.priors.matern { size = { 100, 100 }, length = 15 }.latent)
    assert_error("must be below 1", bgi.priors.matern, { size = { 9 }, length = 1, lost_variance = 5 })
    assert_error("the limit is 16384", bgi.priors.matern, { size = { 100000 }, length = 300 })
    assert_error("latents are too many", bgi.priors.matern, { size = { 400, 400, 400 }, length = 20 })
  end)

  it("is preferred by the evidence when its length is the true one", function()
    local function prior(length)
      return bgi.priors.matern { size = { 60 }, length = length, transform = bgi.exp }
    end
    local noise, rng, evidence = bgi.noise.gaussian { sd = 0.1 }, bgi.rng(1), {}
    local data = noise:add(bgi.log(prior(6):draw(1, rng)[1]), rng)
    for _, length in ipairs { 1.5, 6, 40 } do
      local posterior = bgi.posterior { prior = prior(length), forward = bgi.log, noise = noise, data = data }
      evidence[length] = posterior:sample({ method = "laplace", draws = 50, starts = 1 }).log_evidence
    end
    assert.is_true(evidence[6] > math.max(evidence[1.5], evidence[40]) + 5)
  end)
end)

describe("a total variation prior", function()
  it("matches quadrature on two cells", function()
    local prior = bgi.priors.total_variation { size = { 1, 2 }, weight = 3, smoothing = 0.1 }
    local a = bgi.linspace(-5, 5, 201)
    local b = a:reshape { -1, 1 }
    local log_prior = -3 * bgi.sqrt((a - b) ^ 2 + 0.01) - (a ^ 2 + b ^ 2) / 2
    local weights = bgi.exp(log_prior - ((a - 1) ^ 2 + (b + 1) ^ 2) / 0.5)
    local mean = (weights * a):sum() / weights:sum()
    local sd = bgi.sqrt((weights * (a - mean) ^ 2):sum() / weights:sum())
    local noise = bgi.noise.gaussian { sd = 0.5 }
    local posterior = bgi.posterior { prior = prior, forward = inference.identity, noise = noise }
    local fit = posterior:sample { data = { { 1, -1 } } }
    inference.assert_maps_match(mean * bgi.tensor { { 1, -1 } }, sd, fit, 0.1)
    assert.is_nil(fit.log_evidence)
    local draws = prior:draw(1000, bgi.rng(1))
    local step = (bgi.exp(log_prior) * bgi.abs(a - b)):sum() / bgi.exp(log_prior):sum()
    assert_near(step, bgi.abs(draws:slice({}, 1, 1) - draws:slice({}, 1, 2)):mean(), 0.04)
  end)
end)

describe("a parametric prior", function()
  it("reports its parameters", function()
    local coordinates, noise = bgi.linspace(0, 1, 50), bgi.noise.gaussian { sd = 0.05 }
    local function bump(p)
      return p.height * bgi.exp(-((coordinates - p.center) / 0.1) ^ 2)
    end
    local parameters = { center = bgi.unknown { low = 0, high = 1 }, height = bgi.unknown { median = 1 } }
    local fit = bgi.posterior({
      prior = bgi.priors.parametric { parameters = parameters, field = bump },
      forward = inference.identity,
      noise = noise,
      data = noise:add(bump { center = 0.7, height = 2 }, bgi.rng(1)),
    }):sample { budget = 1 }
    inference.assert_trusted(fit)
    assert.near(0.7, fit.unknowns.center.mean, 0.005)
    assert.near(2, fit.unknowns.height.median, 0.06)
    assert_error("parameters must be like", bgi.priors.parametric, { parameters = { height = 1 }, field = bump })
  end)
end)

describe("the generator's error", function()
  -- True fields have 8 components, of which the generator makes the 2 large ones.
  local rng, scales = bgi.rng(1), bgi.tensor { 1, 1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1 }
  local matrix, sd = rng:normal { 5, 8 }, 0.01
  local truth = scales * rng:normal { 8 }
  local data = bgi.matmul(matrix, truth) + sd * rng:normal { 5 }
  local mean, spread = inference.compute_exact_posterior(matrix, data, sd ^ 2 * bgi.eye(5), scales ^ 2 * bgi.eye(8))
  local function solve(noise, carried)
    local prior = { latent = 2, shape = { 8 }, validation = scales * bgi.rng(2):normal { 512, 8 } }
    function prior.field(_, latent)
      return bgi.concat { latent, bgi.zeros { 6 } }
    end
    local function forward(field)
      return bgi.matmul(matrix, field)
    end
    local options = { prior = prior, forward = forward, noise = noise, data = data, generator_error = carried }
    return bgi.posterior(options):sample { seed = 1, budget = 60000 }
  end

  it("recovers the posterior of the true prior, integrated out or sampled", function()
    for _, noise in ipairs { bgi.noise.gaussian { sd = sd }, bgi.noise.student { sd = sd, degrees = 200 } } do
      local fit = solve(noise)
      inference.assert_trusted(fit)
      inference.assert_maps_match(mean, spread, fit, 0.3)
      assert_near(1, fit:draws():sd(1) / fit:sd(), 0.1)
    end
  end)

  it("leaves a confidently wrong fit, which is not trusted, when it is turned off", function()
    local fit = solve(bgi.noise.gaussian { sd = sd }, false)
    assert.is_true(((fit:mean() - truth):norm() / fit:sd():norm()):item() > 10)
    assert.is_false(fit.trusted)
  end)

  it("is left out where the plain posterior is calibrated on held-out fields", function()
    local weak, precise = solve(bgi.noise.gaussian { sd = 2 }), solve(bgi.noise.gaussian { sd = 0.05 })
    assert.near(1, weak.diagnostics.held_out_spread_ratio, 0.15)
    assert.is_true(precise.diagnostics.held_out_spread_ratio > 3)
    assert.equal(0, weak.diagnostics.generator_error_modes)
    assert.is_true(precise.diagnostics.generator_error_modes >= 3)
    assert.is_true(solve(bgi.noise.gaussian { sd = 2 }, true).diagnostics.generator_error_modes > 0)
  end)

  it("is added where the data cannot detect it only if it widens the posterior", function()
    local function observe_first_cell(error_sd)
      local prior = { latent = 2, shape = { 8 }, validation_latents = bgi.rng(2):normal { 256, 2 } }
      prior.validation = bgi.concat({ prior.validation_latents, error_sd * bgi.rng(3):normal { 256, 6 } }, 2)
      function prior.field(_, latent)
        return bgi.concat { latent, bgi.zeros { 6 } }
      end
      local function forward(field)
        return field:slice { 1, 1 }
      end
      local options = { prior = prior, forward = forward, noise = bgi.noise.gaussian { sd = 1e-4 }, data = { 0.3 } }
      return bgi.posterior(options):sample { seed = 1, budget = 20000 }
    end
    local small, large = observe_first_cell(0.02), observe_first_cell(0.8)
    assert.is_true(small.diagnostics.held_out_spread_ratio > 2)
    assert.is_nil(small.approximation)
    assert_near(0, small:sd():slice { 3, 8 }, 0)
    assert_near(0.8, large:sd():slice { 3, 8 }, 0.15)
    assert_near(0.3, large:map():get(1), 1e-3)
  end)

  it("keeps the spread that few held-out fields cannot predict, and puts it at the new field's edge", function()
    -- The generator makes a step anywhere. True steps also have an error of SD 0.2 in the four cells around them.
    local cells = bgi.linspace(1, 400, 400)
    local function step(latent)
      return bgi.sigmoid(2 * (cells - 200.5 - 50 * latent))
    end
    local function true_step(latent, stream)
      return step(latent) + 0.2 * bgi.less(bgi.abs(cells - 200.5 - 50 * latent), 2) * stream:normal { 400 }
    end
    local stream, fields = bgi.rng(3), {}
    local prior = { latent = 1, shape = { 400 }, validation_latents = stream:normal { 48, 1 } }
    for i = 1, 48 do
      fields[i] = true_step(prior.validation_latents[i], stream)
    end
    prior.validation = bgi.stack(fields)
    function prior.field(_, latent)
      return step(latent)
    end
    local mixing = stream:normal { 3, 400 }
    local function forward(field)
      return bgi.concat { 100 * field:sum():reshape { 1 }, bgi.matmul(mixing, field) }
    end
    local options = { prior = prior, forward = forward, noise = bgi.noise.gaussian { sd = 1 }, generator_error = true }
    options.data = forward(true_step(0, stream))
    local variance = bgi.posterior(options):sample({ seed = 1, budget = 20000 }):sd() ^ 2
    assert.near(4 * 0.2 ^ 2, variance:sum():item(), 0.08)
    assert.is_true((variance:slice { 196, 205 }:sum() / variance:sum()):item() > 0.7)
  end)

  it("allows for the errors that a few held-out fields do not span", function()
    local prior = { latent = 1, shape = { 400 }, validation = rng:normal { 32, 1 } + 0.1 * rng:normal { 32, 400 } }
    function prior.field(_, latent)
      return latent:broadcast { 400 }
    end
    local noise = bgi.noise.gaussian { sd = sd }
    local measured = noise:add(0.5 + 0.1 * rng:normal { 400 }, rng)
    local fit = bgi.posterior({ prior = prior, forward = inference.identity, noise = noise, data = measured }):sample()
    inference.assert_trusted(fit)
    assert.near(1, fit.diagnostics.residual_ratio, 0.12)
  end)
end)

local bgi = require "bgi"
local inference = require "inference"
local mixtures = require "mixtures"
local shell = require "shell"

local SIDE = 6

local function draw_examples(count, seed)
  local component = mixtures.make_smooth_components(SIDE, 1, bgi.rng(1))[1]
  local normals = bgi.rng(seed):normal { count, SIDE * SIDE }
  local offsets = bgi.matmul(normals, bgi.cholesky(component.covariance):transpose())
  return (component.mean + offsets):reshape { count, SIDE, SIDE }, component
end

local function compute_covariance(prior)
  local mean = prior:field(bgi.zeros { prior.latent })
  local factor = bgi.compile(function(latent)
    return (prior:field(latent) - mean):reshape { -1 }
  end)(bgi.each(bgi.eye(prior.latent)))
  return bgi.matmul(factor:transpose(), factor), mean:reshape { -1 }
end

local function blur(field)
  return bgi.blur(field, 1)
end

describe("priors.gaussian", function()
  it("recovers the mean and the covariance of many examples", function()
    local examples, component = draw_examples(4000, 2)
    local covariance, mean = compute_covariance(bgi.priors.gaussian { data = examples })
    inference.assert_near(component.mean, mean, 0.04)
    assert.is_true(((covariance - component.covariance):norm() / component.covariance:norm()):item() < 0.08)
  end)

  it("covers new fields with fewer examples than cells", function()
    local covariance, mean = compute_covariance(bgi.priors.gaussian { data = (draw_examples(24, 2)) })
    local offsets = draw_examples(200, 3):reshape { 200, -1 } - mean
    local chi_square = (offsets:transpose() * bgi.solve(covariance, offsets:transpose())):mean():item()
    assert.is_true(chi_square > 0.6 and chi_square < 2, tostring(chi_square))
  end)

  it("takes a constant border, a log scale, vectors and channels", function()
    local examples = bgi.exp((draw_examples(60, 2))):set({}, 1, {}, 2)
    for _, shape in ipairs { { 60, SIDE, SIDE }, { 60, SIDE * SIDE }, { 60, SIDE, 3, 2 } } do
      local draws = bgi.priors.gaussian({ data = examples:reshape(shape), scale = "log" }):draw(20, bgi.rng(1))
      assert.is_true(draws:min():item() > 0)
      inference.assert_near(2, draws:reshape({ 20, -1 }):slice({}, 1):mean(), 0.2)
    end
  end)

  it("rejects data that define no covariance or no logarithm", function()
    inference.assert_error("expected at least 4", bgi.priors.gaussian, { data = (draw_examples(3, 2)) })
    inference.assert_error("are equal", bgi.priors.gaussian, { data = bgi.ones { 20, 3 } })
    inference.assert_error("positive fields", bgi.priors.gaussian, { data = -draw_examples(20, 2), scale = "log" })
  end)
end)

describe("the linear Gaussian sampler", function()
  it("is exact, evidence included, with more or fewer data than latent coordinates", function()
    for _, data_count in ipairs { 5, 30 } do
      local options, matrix = inference.make_linear_problem(12, data_count, 1e-3)
      local mean, sd, log_evidence = inference.compute_exact_posterior(matrix, options.data, 1e-6 * bgi.eye(data_count))
      local fit = bgi.posterior(options):sample { method = "linear_gaussian", draws = 4000, seed = 1 }
      inference.assert_near(0, (fit:mean() - mean) / sd, 0.02)
      inference.assert_near(1, fit:sd() / sd, 0.06)
      inference.assert_near(log_evidence, fit.log_evidence, 0.01)
      assert.is_nil(fit.approximation)
    end
  end)

  it("iterates to the exact posterior beyond the rank of its preconditioner", function()
    local gains = bgi.exp(bgi.linspace(-2, 4, 2100))
    local data = gains * bgi.rng(1):normal { 2100 } + bgi.rng(2):normal { 2100 }
    local function forward(field)
      return gains * field
    end
    local noise, variances = bgi.noise.gaussian { sd = 1 }, 1 / (1 + gains ^ 2)
    local posterior = bgi.posterior { prior = inference.make_standard_prior(2100), forward = forward, noise = noise }
    local fit = posterior:sample { data = data, method = "linear_gaussian", draws = 16, seed = 1 }
    assert.is_true(fit.diagnostics.iterations > 5)
    inference.assert_near(0, (fit:mean() - variances * gains * data) / bgi.sqrt(variances), 0.01)
    inference.assert_near(1, ((fit:draws() - fit:mean()) ^ 2 / variances):mean(), 0.04)
  end)

  it("is the default of priors.gaussian under a linear model alone, and resumes", function()
    local examples = draw_examples(100, 2)
    local prior = bgi.priors.gaussian { data = examples }
    local options = { prior = prior, forward = blur, noise = bgi.noise.gaussian { sd = 0.1 } }
    options.data = options.noise:add(blur(examples[100]), bgi.rng(1)):set(2, 3, 0 / 0)
    local posterior, settings = bgi.posterior(options), { seed = 1, checkpoint_s = 0 }
    local expected = posterior:sample(settings)
    assert.equal("linear_gaussian", expected.method)
    inference.assert_trusted(expected)
    posterior:sampler(settings):step()
    local resumed = posterior:sampler(settings)
    assert.is_true(resumed:status().fraction > 0)
    assert.same(expected:sd():totable(), resumed:fit():sd():totable())

    options.forward = bgi.tanh
    posterior = bgi.posterior(options)
    local nonlinear_fit = posterior:sample { particles = 32, budget = 1, effort = 0.1, data = bgi.tanh(examples[1]) }
    assert.equal("smc", nonlinear_fit.method)
    inference.assert_error("that are linear", posterior.sample, posterior, { method = "linear_gaussian" })
    options.forward, options.noise = blur, bgi.noise.student { sd = 0.1 }
    posterior = bgi.posterior(options)
    inference.assert_error("requires Gaussian noise", posterior.sample, posterior, { method = "linear_gaussian" })
  end)
end)

describe("compare_priors", function()
  local priors = {
    fitted = bgi.priors.gaussian { data = (draw_examples(400, 2)) },
    narrow = bgi.priors.gaussian { data = draw_examples(400, 2) / 10 },
  }
  local noise = bgi.noise.gaussian { sd = 0.1 }

  it("ranks a matched prior first, and exposes a narrow one", function()
    local metrics = { one = function() return 1 end }
    local comparison = bgi.compare_priors {
      priors = priors, forward = blur, noise = noise, fields = draw_examples(12, 3), metrics = metrics, seed = 1,
    }
    assert.same({ "fitted", "narrow" }, comparison.names)
    local fitted, narrow = comparison.scores.fitted, comparison.scores.narrow
    inference.assert_near(1, { fitted.spread_ratio, fitted.misfit, fitted.metrics.one }, 0.15)
    assert.is_true(narrow.spread_ratio > 3 and narrow.misfit > 2)
    assert.is_true(narrow.trusted == 0 and narrow.psnr_db < fitted.psnr_db)
    assert.matches("spread ratio.*\nfitted .* of 12.*\nnarrow ", tostring(comparison))
    local temporary <close> = shell.make_directory()
    local directory = temporary.path
    comparison:save(directory)
    inference.assert_near(fitted.rmse, bgi.load(directory .. "/comparison.json").scores.fitted.rmse, 1e-12)
    assert.is_true(bgi.load(directory .. "/comparison.png"):count() > 0)
  end)

  it("rejects missing fields, fields of another shape and an unknown prior's options", function()
    inference.assert_error("fields is missing", bgi.compare_priors, { priors = priors, forward = blur, noise = noise })
    local options = { priors = priors, forward = blur, noise = noise, fields = bgi.zeros { 2, 3, 3 } }
    inference.assert_error("the fields are 3x3, but those of a prior are 6x6", bgi.compare_priors, options)
    options.sample = { fited = {} }
    inference.assert_error("fitted", bgi.compare_priors, options)
  end)
end)

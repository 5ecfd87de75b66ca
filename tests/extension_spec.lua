-- A prior and a sampler that the library does not know, and a likelihood without a prior.

local bgi = require "bgi"
local inference = require "inference"

-- Uniform on [0, 1] in each of two cells. It can only be drawn from.
local uniform_prior = { shape = { 2 } }
function uniform_prior.draw(_, count, rng)
  return rng:uniform(0, 1, { count, 2 })
end

bgi.register_sampler {
  name = "rejection",
  options = { proposals = { "count", 40000 } },
  requires = { prior = { "draw" } },
  get_priority = function(problem)
    return problem.prior == uniform_prior and 100 or nil
  end,
  new = function(problem, settings, rng)
    local run, draws = {}, nil
    function run.step()
      local proposals = problem.prior:draw(settings.proposals, rng)
      local log_likelihoods = problem.likelihood:evaluate_batch(proposals).log_likelihood
      local probabilities, accepted_indices = bgi.exp(log_likelihoods - log_likelihoods:max()), {}
      for index, probability in ipairs(probabilities:totable()) do
        accepted_indices[#accepted_indices + 1] = rng:uniform(0, 1) < probability and index or nil
      end
      draws = proposals:take(accepted_indices)
      return false
    end
    function run.status()
      return { fraction = 0, note = "rejecting" }
    end
    function run.result()
      return { draws = draws }
    end
    return run
  end,
}

describe("a prior and a sampler from the user's own file", function()
  local options = { prior = uniform_prior, forward = inference.identity, noise = bgi.noise.gaussian { sd = 0.1 } }

  it("give the exact posterior, with the usual verdict", function()
    local fit = bgi.posterior(options):sample { data = { 0.5, 0 }, proposals = 100000, seed = 1 }
    assert.equal("rejection", fit.method)
    assert.is_nil(fit.approximation)
    inference.assert_trusted(fit)
    local half_normal_mean, half_normal_sd = 0.1 * math.sqrt(2 / math.pi), 0.1 * math.sqrt(1 - 2 / math.pi)
    inference.assert_maps_match(bgi.tensor { 0.5, half_normal_mean }, bgi.tensor { 0.1, half_normal_sd }, fit, 0.06)
    inference.assert_warning("the draws miss the data", bgi.posterior(options):sample { data = { 0.5, -1 }, seed = 1 })
  end)

  it("are not trusted if a third of the draws miss the data", function()
    bgi.register_sampler {
      name = "partly_stuck",
      new = function(_, _, rng)
        local run, draws = {}, 0.1 * rng:normal { 300, 20 } + bgi.less(bgi.linspace(1, 300, 300), 101):reshape { -1, 1 }
        function run.step() return false end
        function run.status() return { fraction = 1, note = "done" } end
        function run.result() return { draws = draws } end
        return run
      end,
    }
    local prior, noise = bgi.priors.matern { size = { 20 }, length = 1 }, bgi.noise.gaussian { sd = 0.1 }
    local posterior = bgi.posterior { prior = prior, forward = bgi.tensor, noise = noise, data = bgi.zeros { 20 } }
    inference.assert_warning("the draws miss the data", posterior:sample { method = "partly_stuck" })
  end)

  it("are rejected where a requirement is not met", function()
    local posterior = bgi.posterior(options)
    inference.assert_error("'smc' requires a prior with the method `field`", posterior.sample, posterior,
      { method = "smc" })
    inference.assert_error("'smc' already exists", bgi.register_sampler, { name = "smc", new = print })
  end)
end)

describe("a prior with only a log density", function()
  it("gives the exact posterior", function()
    local prior = { shape = { 2 } }
    function prior.log_density(_, field)
      return -(((field - 5) / 2) ^ 2):sum() / 2
    end
    function prior.draw(_, count, rng)
      return 5 + 2 * rng:normal { count, 2 }
    end
    local noise = bgi.noise.gaussian { sd = 2 }
    local fit = bgi.posterior { prior = prior, forward = inference.identity, noise = noise, data = { 7, 1 } }:sample()
    inference.assert_maps_match(bgi.tensor { 6, 3 }, math.sqrt(2), fit, 0.1)
  end)
end)

describe("a likelihood without a prior", function()
  it("gives the log density and the misfit of a field, over the observed entries", function()
    local noise = bgi.noise.gaussian { sd = 0.5 }
    local likelihood = bgi.likelihood { forward = bgi.log, noise = noise, data = { 1, 0 / 0, 0.5 } }
    local field = bgi.tensor { 1, -1, 1 }
    assert.near(-(4 + 1) / 2 - math.log(2 * math.pi * 0.25), likelihood:compute_log_likelihood(field), 1e-12)
    assert.near(math.sqrt(5 / 2), likelihood:compute_misfit(field), 1e-12)
    inference.assert_error("data is 3 but the forward model gives 2", likelihood.compute_misfit, likelihood,
      bgi.ones { 2 })
  end)

  it("takes the values of unknown parameters", function()
    local likelihood = bgi.likelihood {
      forward = function(field, unknowns)
        return unknowns.gain * field
      end,
      unknowns = { gain = bgi.unknown { median = 1 } },
      noise = bgi.noise.gaussian { sd = bgi.unknown { median = 1 } },
      data = { 7 },
    }
    assert.near(0.25, likelihood:compute_misfit(bgi.tensor { 2 }, { gain = 3, noise_sd = 4 }), 1e-12)
    inference.assert_error("'gain' is missing", function()
      likelihood:compute_misfit(bgi.tensor { 2 }, { noise_sd = 4 })
    end)
  end)
end)

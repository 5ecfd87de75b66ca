-- Inference reuses nothing that has changed, ignores what is unobserved, and reports the work that it did.

local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"

local function make_gaussian(sd)
  return bgi.noise.gaussian { sd = sd }
end

describe("each call of sample", function()
  it("uses the current values of captured numbers and tensors", function()
    local gain, offset, prior = 1, bgi.zeros { 2 }, inference.make_standard_prior(2)
    function prior.field(_, latent)
      return latent + offset
    end
    local function forward(field)
      return gain * field[1]
    end
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = make_gaussian(0.01), data = 2 }
    inference.assert_near({ 2, 0 }, posterior:sample { method = "laplace" }:map(), 1e-3)
    gain = 4
    offset:set(2, 10)
    inference.assert_near({ 0.5, 10 }, posterior:sample { method = "laplace" }:map(), 1e-3)
    inference.assert_near({ 0.5, 10 }, (posterior:map()), 1e-3)
    assert.near(4, posterior:simulate(bgi.ones { 2 }, bgi.rng(1)):item(), 0.05)
  end)

  it("counts every call of a black box, and repeats no input", function()
    local call_count, evaluated = 0, {}
    local options = inference.make_linear_problem(2, 12, 0.05)
    local forward = options.forward
    options.forward = bgi.black_box { shape = { 12 }, run = function(field)
      local key = ("%a %a"):format(field:get(1), field:get(2))
      assert.is_nil(evaluated[key])
      call_count, evaluated[key] = call_count + 1, true
      return forward(field)
    end }
    local fit = bgi.posterior(options):sample { particles = 64, budget = 3000 }
    assert.equal(call_count, fit.diagnostics.evaluations)
  end)

  it("counts the search for the MAP", function()
    local options = inference.make_linear_problem(2, 4, 1)
    local fit = bgi.posterior(options):sample { method = "laplace", starts = 8, draws = 100 }
    assert.is_true(fit.diagnostics.evaluations > 8 * 64 + 100)
  end)

  it("reports progress below 90% while the temperature is low, whatever the budget", function()
    local sampler = bgi.posterior((inference.make_linear_problem(6, 12, 1e-4))):sampler { budget = 1 }
    local low_temperature_count = 0
    while sampler:step() do
      local status = sampler:status()
      assert.is_true(status.fraction < (status.temperature < 1e-2 and 0.9 or 1))
      low_temperature_count = low_temperature_count + (status.temperature < 1e-2 and 1 or 0)
    end
    assert.is_true(low_temperature_count > 5)
    assert.equal(1, sampler:status().fraction)
  end)

  it("continues without checkpoints where the cache is unwritable", function()
    local directory <close> = shell.make_directory()
    directory:write("cache", "a regular file")
    directory:write("run.lua", [[
      local bgi = require "bgi"
      local prior = bgi.priors.matern { size = { 2 }, length = 1 }
      local options = { prior = prior, forward = bgi.tanh, noise = bgi.noise.gaussian { sd = 1 }, data = { 0, 0 } }
      print(bgi.posterior(options):sample { budget = 3000, checkpoint_s = 0 }.trusted)
    ]])
    local run = directory:bgi { "run.lua" }
    assert.same({ 0, "true\n" }, { run.status, run.out })
  end)
end)

describe("an unobserved entry", function()
  local noises = { make_gaussian(1), bgi.noise.correlated { sd = 1, length = { 0 } } }
  noises[3] = bgi.noise.student { sd = 1, degrees = 1000 }
  for _, noise in ipairs(noises) do
    it("does not enter " .. noise.name .. " noise, even with a NaN prediction and gradient", function()
      local function forward(field)
        return bgi.concat { field, bgi.sqrt(field - 1) }
      end
      local prior = inference.make_standard_prior(1)
      local options = { prior = prior, forward = forward, noise = noise, data = { 0, 0 / 0 } }
      for _, method in ipairs { "smc", "nuts", "laplace" } do
        local fit = bgi.posterior(options):sample { method = method, seed = 1 }
        inference.assert_maps_match(0, math.sqrt(0.5), fit, 0.1)
      end
    end)
  end
end)

describe("sample_all", function()
  it("recomputes after any change of the prior, or of the forward model near the posterior", function()
    local directory <close> = shell.make_directory()
    local hidden_mean, saturation = 0, 100
    local prior = inference.make_standard_prior(2)
    function prior.field(_, latent)
      return latent + bgi.tensor { 0, hidden_mean }
    end
    local function forward(field)
      return field[1] + 0.5 * bgi.maximum(field[1] - saturation, 0)
    end
    local posterior = bgi.posterior { prior = prior, forward = forward, noise = make_gaussian(0.01) }
    local function is_resumed()
      return posterior:sample_all { data = { 20 }, out = directory.path .. "/out", method = "laplace" }[1].resumed
    end
    assert.same({ false, true }, { is_resumed(), is_resumed() })
    hidden_mean = 1e-3
    assert.same({ false, true }, { is_resumed(), is_resumed() })
    saturation = 19
    assert.same({ false, true }, { is_resumed(), is_resumed() })
  end)
end)

describe("bgi.sample", function()
  it("does not depend on the units or the offsets of the coordinates", function()
    local sd, mean = bgi.tensor { 1e-9, 1e9, 1 }, bgi.tensor { 1e-8, 0, 1e9 }
    local function log_density(position)
      return -(((position - mean) / sd) ^ 2):sum() / 2
    end
    local fit = bgi.sample { log_density = log_density, start = mean + sd, seed = 1 }
    inference.assert_trusted(fit)
    inference.assert_maps_match(mean, sd, fit, 0.1)
    inference.assert_near(0.015, fit.coordinates.mcse_mean / sd, 0.01)
  end)
end)

-- The verdict is about the draws that the user receives, and names the right cause of a misfit.

local bgi = require "bgi"
local inference = require "inference"

local function compute_misfit(fit, options)
  return math.sqrt((((options.forward(fit:draws(200)) - options.data) / options.noise.sd) ^ 2):mean():item())
end

describe("a misfit", function()
  local ramp = bgi.linspace(-1, 1, 32):broadcast { 32, 32 }
  local function solve(forward, data)
    local prior = inference.make_standard_prior(1)
    local options = { prior = prior, forward = forward, noise = bgi.noise.gaussian { sd = 0.1 } }
    return bgi.posterior(options):sample { data = data, budget = 1, seed = 1 }
  end
  local function scale_ramp(field)
    return field * ramp
  end

  it("is blamed on the noise only where the residual is white", function()
    local rng = bgi.rng(1)
    inference.assert_warning("the noise in the data is about 2", solve(scale_ramp, ramp + 0.2 * rng:normal { 32, 32 }))
    local texture = bgi.blur(rng:normal { 32, 32 }, 1) - bgi.blur(rng:normal { 32, 32 }, 1):transpose()
    local edge = bgi.zeros { 32, 32 }:set({ 15, 18 }, rng:normal { 4, 32 })
    for _, detail in ipairs { texture - bgi.blur(texture, 2), 0.5 * edge } do
      local fit = solve(scale_ramp, ramp + detail + 0.1 * rng:normal { 32, 32 })
      inference.assert_warning("the prior cannot reproduce this field", fit)
      assert.not_matches("times what was stated", table.concat(fit.warnings))
    end
  end)

  it("is not blamed on the noise where the sensors have no order", function()
    local rng = bgi.rng(2)
    local gains, omitted = rng:normal { 300 }, 0.3 * rng:normal { 300 }
    local fit = solve(function(field) return field * gains end, gains + omitted + 0.1 * rng:normal { 300 })
    inference.assert_warning("the prior cannot reproduce this field.*cannot distinguish", fit)
  end)
end)

describe("draws that carry the generator's error", function()
  -- The generator makes a constant field, and true fields add a smooth and a rough part to it, on a log scale.
  local rng, shape = bgi.rng(3), { 12, 12 }
  local function draw_log_field()
    return rng:normal() + bgi.blur(rng:normal(shape), 1.5) + 0.05 * rng:normal(shape)
  end
  local fields = {}
  for index = 1, 200 do
    fields[index] = bgi.exp(draw_log_field())
  end
  local generator = bgi.nn.network(bgi.nn.custom("constant", function(latent)
    return latent:broadcast(shape)
  end), { input = { 1 } })
  local range = { math.exp(-1), math.exp(1) }
  local prior = bgi.prior { generator = generator, validation = bgi.stack(fields), scale = "log", range = range }
  local truth, noise = draw_log_field(), bgi.noise.gaussian { sd = 0.01 }
  local is_observed = bgi.less(rng:uniform(0, 1, shape), 0.4)
  local data = bgi.where(is_observed, noise:add(truth, rng), 0 / 0)

  for _, gradient in ipairs { true, false } do
    it("give observed cells the noise SD and stay positive, with gradient = " .. tostring(gradient), function()
      local options = { prior = prior, forward = bgi.log, noise = noise, data = data, gradient = gradient }
      local fit = bgi.posterior(options):sample { seed = 1, budget = 10000 }
      local logs = bgi.log(fit:draws())
      inference.assert_trusted(fit)
      assert.is_true(fit:draws():min():item() > 0)
      assert.near(0.01, ((logs:sd(1) * is_observed):sum() / is_observed:sum()):item(), 0.002)
      assert.near(1, ((logs:mean(1) - truth):norm() / logs:sd(1):norm()):item(), 0.4)
    end)
  end

  it("keep their variance where the range of the held-out fields bounds them", function()
    -- The generator gives 0, and true fields are 0 or above, so the bound removes every negative error.
    local bounded = { latent = 1, shape = { 200 }, validation = bgi.maximum(rng:normal { 300, 200 }, 0) }
    function bounded.field(_, latent)
      return 0 * latent:broadcast { 200 }
    end
    local options = { prior = bounded, forward = bounded.validation.mean, data = 0.4, generator_error = true }
    options.noise = bgi.noise.gaussian { sd = 100 }
    assert.near(0.5, (bgi.posterior(options):sample { budget = 1 }:draws() ^ 2):mean():item(), 0.1)
  end)

  it("are what the printed residual describes", function()
    local options = { prior = prior, forward = bgi.log, noise = noise, data = noise:add(truth, rng) }
    for _, carries_error in ipairs { true, false } do
      options.generator_error = carries_error
      local fit = bgi.posterior(options):sample { seed = 1, budget = 10000 }
      assert.near(1, fit.diagnostics.residual_ratio / compute_misfit(fit, options), 1e-9)
      assert.equal(carries_error, fit.trusted)
    end
  end)

  it("are not trusted for a field whose error is far beyond those of the held-out fields", function()
    local rough = noise:add(truth + 0.5 * rng:normal(shape), rng)
    local posterior = bgi.posterior { prior = prior, forward = bgi.log, noise = noise, data = rough }
    local fit = posterior:sample { budget = 10000 }
    inference.assert_warning("the prior does not cover this field", fit)
  end)
end)

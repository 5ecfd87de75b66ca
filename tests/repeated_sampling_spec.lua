local bgi = require "bgi"
local fingerprint = require "bgi.posterior.fingerprint"
local held_out = require "bgi.model_error.generator.held_out"
local inference = require "inference"
local projection = require "bgi.priors.projection"
local shell = require "shell"

-- Counts the calls of a module's function, until the counter is closed.
local function count_calls(module, name)
  local original, counter = module[name], { count = 0 }
  module[name] = function(...)
    counter.count = counter.count + 1
    return original(...)
  end
  return setmetatable(counter, { __close = function() module[name] = original end })
end

describe("the generator's error", function()
  it("is estimated again only if the prior, the forward model or the mask changes", function()
    local rng, gain, offset = bgi.rng(1), 1, 0
    local basis = rng:normal { 2, 12 }
    local prior = { shape = { 12 }, latent = 2 }
    function prior.field(_, latent) return offset + bgi.matmul(latent, basis) end
    local fields = bgi.matmul(rng:normal { 34, 2 }, basis) + 0.2 * rng:normal { 34, 12 }
    prior.validation = fields:slice { 3, -1 }
    local options = { prior = prior, noise = bgi.noise.gaussian { sd = 0.02 } }
    function options.forward(field) return gain * field end
    local posterior = bgi.posterior(options)
    local ratios <close> = count_calls(held_out, "compute_spread_ratio")
    local projections <close> = count_calls(projection, "project_validation")
    local function solve(data, expected_count, other_posterior)
      local settings = { data = data, method = "laplace", draws = 32, starts = 1, seed = 1 }
      local fit = (other_posterior or posterior):sample(settings)
      assert.same({ expected_count, expected_count }, { ratios.count, projections.count })
      return fit
    end
    solve(fields[1], 1)
    local reused, fresh = solve(fields[2], 1), solve(fields[2], 2, bgi.posterior(options))
    assert.same(fresh:draws():totable(), reused:draws():totable())
    assert.same(fresh.diagnostics, reused.diagnostics)
    gain = 1.001
    solve(fields[2], 3)
    gain = -gain
    solve(fields[2], 4)
    offset = 0.001
    solve(fields[2], 5)
    solve(fields[2]:clone():set(1, 0 / 0), 6)
    local low_rank = posterior:sample { data = fields[2], method = "laplace", rank = 3, starts = 1, seed = 1 }
    inference.assert_near(1, low_rank.latents:sd(1):slice { 1, 2 } / reused.latents:sd(1):slice { 1, 2 }, 0.4)
  end)
end)

describe("sample_all", function()
  it("fingerprints each measurement once, and resumes although solving changed the likelihood", function()
    local directory <close> = shell.make_directory()
    local options = inference.make_linear_problem(2, 4, 0.1)
    function options.accurate(field)
      return options.forward(field) + 0.01
    end
    local posterior = bgi.posterior(options)
    local fingerprints <close> = count_calls(fingerprint, "compute")
    for call_index, draw_count in ipairs { 20, 20, 21 } do
      local settings = { data = { options.data }, out = directory.path, method = "laplace", draws = draw_count }
      local rows = posterior:sample_all(settings)
      assert.same({ call_index == 2, call_index }, { rows[1].resumed, fingerprints.count })
    end
  end)
end)

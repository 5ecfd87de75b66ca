-- Hamiltonian Monte Carlo with a fixed number of leapfrog steps. With the identity metric it is the published method.

local Chains = require "bgi.samplers.chains"
local define_latent_sampler = require "bgi.samplers.latent.definition"

return define_latent_sampler {
  name = "hmc",
  options = Chains.make_option_rules(4000, 0.75, { leapfrogs = { "count", 3 }, adapt_metric = { "boolean" } }),
  requires_gradient = true,
  default_from_with_start = "start",
  get_priority = function(problem)
    return problem.follows_paper and 10 or nil
  end,
  new = function(space, settings, rng, problem)
    if problem.follows_paper and settings.adapt_metric == nil then
      settings.adapt_metric = false
    end
    return Chains.start_in_latent_space(space, settings, rng)
  end,
}

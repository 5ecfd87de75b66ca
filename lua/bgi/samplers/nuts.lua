-- The No-U-Turn sampler. It is the default for a prior with a weighted density, which tempering cannot draw from.

local Chains = require "bgi.samplers.chains"
local define_latent_sampler = require "bgi.samplers.latent.definition"

return define_latent_sampler {
  name = "nuts",
  options = Chains.make_option_rules(1000, 0.8, { depth = { "count", 10 }, adapt_metric = { "boolean" } }),
  requires_gradient = true,
  default_from_with_start = "start",
  get_priority = function(problem)
    return problem.prior.log_weight and problem.allows_gradient and 2 or nil
  end,
  new = Chains.start_in_latent_space,
}

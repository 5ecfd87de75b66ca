-- The preconditioned Crank-Nicolson chain, which uses no gradient.

local Chains = require "bgi.samplers.chains"
local define_latent_sampler = require "bgi.samplers.latent.definition"

return define_latent_sampler {
  name = "pcn",
  options = Chains.make_option_rules(20000, 0.25, {}),
  default_from_with_start = "start",
  new = Chains.start_in_latent_space,
}

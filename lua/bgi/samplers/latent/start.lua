-- The latent vector of a starting field: the MAP of a noisy observation of that field, on the prior's scale.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local density = require "bgi.autodiff.density"
local interface = require "bgi.samplers.prior_interface"
local random = require "bgi.util.random"

local SETTINGS = {
  candidate_count = 512,
  max_candidate_elements = 1 << 21,
  start_count = 4,
  max_evaluations = 100,
  noise_fraction = 0.1, -- of the prior's SD
}

---@param prior bgi.Prior with a differentiable `field`
---@param field bgi.Tensor
---@return bgi.Tensor
local function project_start(prior, field)
  local size = math.max(prior.latent, field:count())
  local count = arrays.limit_count(SETTINGS.candidate_count, size, SETTINGS.max_candidate_elements)
  local candidates = random.new(0):normal { count, prior.latent }
  local draws = interface.encode(prior, interface.compile_generator(prior)(candidates))
  local variance = SETTINGS.noise_fraction ^ 2 * (draws:sd(1) ^ 2):mean():item()
  if not (variance > 0 and variance < math.huge) then
    check.raise_error("posterior: `start` requires a prior whose draws have a finite variance, but it is %g", variance)
  end
  local log_likelihood = density.compile_with_gradient(function(latent, arguments)
    local misfit = interface.encode(prior, interface.generate_field(prior, latent)) - arguments.field
    return (misfit * misfit):sum() * (-0.5 / variance)
  end)
  local target = density.new(log_likelihood, prior.latent, { field = interface.encode(prior, field) })
  return density.find_local_maxima(target, candidates, SETTINGS.start_count, SETTINGS.max_evaluations)[1]
end

return project_start

-- The projection of held-out fields onto a generator: the latent vectors of its nearest fields, on the prior's scale.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local interface = require "bgi.samplers.prior_interface"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"

local projection = {}

local SETTINGS = {
  candidate_count = 4096,
  max_evaluations = 60,
  tolerance = 0.01,
  misfit_scale = 0.3, -- a misfit of this fraction of the fields' SD costs as much as one SD of a latent coordinate
}

---Returns the latent vector of the nearest of many draws, because L-BFGS finds only a nearby local optimum.
---@param prior bgi.Prior
---@param targets bgi.Tensor encoded fields, one per row
---@return bgi.Tensor
local function find_nearest_draws(prior, targets)
  local count, generate = SETTINGS.candidate_count, interface.compile_generator(prior)
  local latents, columns, blocks = random.new(0):normal { count, prior.latent }, targets:transpose(), {}
  for indices in arrays.iterate_chunks(arrays.make_range(1, count), #columns) do
    local draws = arrays.flatten_examples(interface.encode(prior, generate(latents:take(indices))))
    table.insert(blocks, (draws * draws):sum(2):reshape { -1, 1 } - 2 * ops.matmul(draws, columns))
  end
  local distances = ops.concat(blocks, 1)
  local nearest = ops.equal(distances, distances:min(1)) * (arrays.make_ramp(count) + 1):reshape { -1, 1 }
  return latents:take(ops.maximum(nearest:max(1), 1):totable())
end

---Returns one latent vector for each of a prior's `validation` fields. A prior may store them as `validation_latents`.
---@param prior bgi.Prior
---@return bgi.Tensor
function projection.project_validation(prior)
  local targets = interface.encode(prior, interface.get_validation_fields(prior))
  local variance = math.max(SETTINGS.misfit_scale ^ 2 * (targets:sd(1) ^ 2):mean():item(), 1e-30)
  local starts = prior.validation_latents and prior.validation_latents:slice { 1, #targets }
    or find_nearest_draws(prior, arrays.flatten_examples(targets))
  local log_likelihood = density.compile_with_gradient(function(latent, arguments)
    local misfit = interface.encode(prior, interface.generate_field(prior, latent)) - arguments.target
    return (misfit * misfit):sum() * (-0.5 / variance)
  end)
  local target = density.new(log_likelihood, #starts[1], { target = compile.each(targets) })
  return (density.maximize_rows(target, starts, SETTINGS.max_evaluations, SETTINGS.tolerance))
end

return projection

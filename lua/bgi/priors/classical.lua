-- The class of the classical priors: a transform of standard normals, with an optional `log_weight` on the field.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local free_density = require "bgi.samplers.free_density"
local ops = require "bgi.tensor"

local classical = {}

-- For the Markov chains that sample a prior with a `log_weight`.
local SETTINGS = { min_draw_count = 100, warmup_count = 200 }

---@class (private) bgi.ClassicalPrior: bgi.Prior
---@field spatial_rank? integer
local ClassicalPrior = {}
ClassicalPrior.__index = ClassicalPrior

---@param prior bgi.ClassicalPrior
---@param count integer
---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_latents(prior, count, rng)
  local log_weight = prior.log_weight
  if not log_weight then
    return rng:normal { count, prior.latent }
  end
  local run = free_density.start_run {
    log_density = function(latent)
      return log_weight(prior, prior:field(latent)) - (latent * latent):sum() / 2
    end,
    start = ops.zeros { prior.latent },
    draws = math.max(count, SETTINGS.min_draw_count),
    warmup = SETTINGS.warmup_count,
    seed = rng:integer(0, 1 << 30),
  }
  repeat until not run:step()
  local draws = assert(run:result().draws)
  return draws:take(arrays.subsample_indices(#draws, count))
end

---Returns a batch of fields drawn from the prior.
---@param count integer
---@param rng bgi.Rng
---@return bgi.Tensor
function ClassicalPrior:draw(count, rng)
  count = check.value("prior:draw", "the count", count, "count")
  check.value("prior:draw", "rng", rng, "rng")
  local generate_fields = compile.compile(function(latent)
    return self:field(latent)
  end)
  return generate_fields(compile.each(draw_latents(self, count, rng)))
end

---@param latent_count integer
---@param generate_field fun(latent: bgi.Tensor): bgi.Tensor
---@return bgi.ClassicalPrior
function classical.new_prior(latent_count, generate_field)
  local prior = setmetatable({ latent = latent_count }, ClassicalPrior)
  function prior.field(_, latent)
    return generate_field(latent)
  end
  prior.shape = check.value("prior", "the field", generate_field(ops.zeros { latent_count }), "tensor"):shape()
  return prior
end

---Checks the options `size` and `mean` of a prior on a grid.
---@param function_name string
---@param options table
function classical.check_grid_options(function_name, options)
  if #options.size == 0 then
    check.raise_error("%s: size must have at least one axis, as in { 28, 28 }, but is empty", function_name)
  elseif ops.is_tensor(options.mean) then
    arrays.check_shape(function_name .. ": mean is %s but size is %s", options.mean:shape(), options.size)
  end
end

return classical

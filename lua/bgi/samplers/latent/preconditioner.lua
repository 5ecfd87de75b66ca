-- A latent model in the coordinates of its Laplace approximation: latent = mode + u axes. Precise data make the
-- posterior thousands of times narrower than the prior in some directions, but in u it is near a standard normal.
-- The samplers get that normal as the prior and the remainder as the likelihood, so they stay exact and mix quickly.
-- They see one mode only; the other starts of the search show whether there are more.

local dense_axes = require "bgi.samplers.latent.dense_axes"
local density = require "bgi.autodiff.density"
local gauss_newton = require "bgi.samplers.latent.gauss_newton"
local low_rank_axes = require "bgi.samplers.latent.low_rank_axes"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local SETTINGS = {
  preconditioned_passes = 2, -- of L-BFGS, after one in the prior's coordinates
  max_evaluations = 150, -- for each start, in each pass
  max_reuse_distance = 0.1, -- low-rank axes are fitted again if the mode moves by more SDs than this
  min_mode_distance = 3, -- a competing mode is this many SDs from the highest,
  max_mode_deficit = 3, -- and at most this much lower in log density
}

---An invertible linear map from u to the offset from the mode.
---@class (private) bgi.LaplaceAxes
---@field apply fun(values: bgi.Tensor, factors: any): bgi.Tensor to a vector, or to each row of a matrix
---@field factors any tensors
---@field inverse_factors any
---@field log_determinant number
---@field diagnostics table<string, number>

---@class (private) bgi.LaplacePreconditioner: bgi.LatentSpace
---@field mode bgi.Tensor
---@field axes bgi.LaplaceAxes
---@field private model bgi.LatentModel
---@field private competing_mode_count number starts that reached another mode of similar density
---@field private start_count integer
local Preconditioner = {}
Preconditioner.__index = Preconditioner

---@private
---@param positions bgi.Tensor one per row
---@return bgi.Tensor
function Preconditioner:to_latents(positions)
  return self.mode + self.axes.apply(positions, self.axes.factors)
end

---@private
---@param latents bgi.Tensor one per row
---@return bgi.Tensor
function Preconditioner:to_positions(latents)
  return self.axes.apply(latents - self.mode, self.axes.inverse_factors)
end

---Centers the coordinates on the first of some maxima, which Gauss-Newton steps refine if the axes have low rank.
---@private
---@param maxima bgi.Tensor one per row; the first is updated
---@param rng bgi.Rng
---@param max_rank? integer
function Preconditioner:center_on(maxima, rng, max_rank)
  local model = self.model
  if not max_rank and model.dimension <= dense_axes.MAX_DIMENSION then
    self.axes = dense_axes.fit(model, maxima[1])
  elseif not self.axes or self:to_positions(maxima:slice { 1, 1 }):norm():item() > SETTINGS.max_reuse_distance then
    maxima:set(1, self.axes and maxima[1] or gauss_newton.maximize(model, maxima[1]))
    self.axes = low_rank_axes.fit(model, maxima[1], rng:fork "range", max_rank)
  end
  self.mode = maxima[1]
end

---Returns the preconditioner at the highest maximum, or at that of the model's start. L-BFGS converges slowly where
---scales differ widely, so its later passes are preconditioned too.
---@param model bgi.LatentModel
---@param rng bgi.Rng
---@param start_count integer
---@param max_rank? integer selects low-rank axes, which are otherwise used only in many dimensions
---@return bgi.LaplacePreconditioner
function Preconditioner.new(model, rng, start_count, max_rank)
  local self = setmetatable({ model = model, dimension = model.dimension }, Preconditioner)
  self.uses_gradient, self.omitted_variance = model.uses_gradient, model.omitted_variance
  local maxima, log_densities = model:find_local_maxima(rng, start_count, SETTINGS.max_evaluations)
  self:center_on(maxima, rng, max_rank)
  for _ = 1, SETTINGS.preconditioned_passes do
    local starts = self:to_positions(maxima)
    maxima, log_densities = model:maximize_from(self:make_density(true), starts, SETTINGS.max_evaluations)
    maxima = self:to_latents(maxima)
    self:center_on(maxima, rng, max_rank)
  end
  local is_distant = ops.greater((self:to_positions(maxima) ^ 2):sum(2), SETTINGS.min_mode_distance ^ 2)
  local is_similar = ops.greater(log_densities, log_densities:get(1) - SETTINGS.max_mode_deficit)
  self.competing_mode_count, self.start_count = (is_distant * is_similar):sum():item(), #maxima
  return self
end

---@param with_gradient boolean
---@return bgi.Density
function Preconditioner:make_density(with_gradient)
  local model, axes = self.model, self.axes
  local compiled = model:compile_once("preconditioned", with_gradient, function(position, arguments)
    local latent = arguments.mode + axes.apply(position, arguments.factors)
    local log_prior_ratio = ((position * position):sum() - (latent * latent):sum()) / 2 + arguments.log_determinant
    return model:compute_log_likelihood(latent, arguments.state) + log_prior_ratio
  end)
  local arguments = { mode = self.mode, factors = axes.factors, log_determinant = ops.tensor(axes.log_determinant) }
  arguments.state = model:get_state()
  return density.new(compiled, self.dimension, arguments, model.likelihood.counter)
end

---@param positions bgi.Tensor
---@return bgi.Tensor
function Preconditioner:get_fields(positions)
  return self.model:get_fields(self:to_latents(positions))
end

---Converts a result from the preconditioned coordinates to the model's own.
---@param result bgi.SamplerResult
function Preconditioner:convert_result(result)
  local positions, latents = result.latents, self:to_latents(result.latents)
  local log_prior_ratios = (positions * positions - latents * latents):sum(2) / 2 + self.axes.log_determinant
  result.traces = result.traces - log_prior_ratios:reshape(result.traces:shape())
  result.latents, result.mode, result.coordinates = latents, self.mode, nil
  tree.merge(result.diagnostics, self.axes.diagnostics)
  result.convergence.competing_mode_count, result.convergence.start_count = self.competing_mode_count, self.start_count
end

return Preconditioner

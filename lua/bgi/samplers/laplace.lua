-- The Laplace approximation: the standard normal of the preconditioner at the MAP. Importance weights measure how
-- Gaussian the posterior is near that mode.

local arrays = require "bgi.tensor.arrays"
local define_latent_sampler = require "bgi.samplers.latent.definition"
local density = require "bgi.autodiff.density"
local ops = require "bgi.tensor"

local SETTINGS = {
  draw_count = 2000,
  min_draw_count = 128,
  max_draw_elements = 1 << 24,
  max_omitted_curvature = 1, -- see low_rank_axes.lua; more than this leaves about half the importance weight
}

---@class (private) bgi.LaplaceRun: bgi.Run
---@field space bgi.LaplacePreconditioner
---@field draw_count integer
---@field rng bgi.Rng
---@field finished_result? bgi.SamplerResult
local Laplace = {}
Laplace.__index = Laplace

---@return boolean has_more
function Laplace:step()
  local count = self.draw_count
  local normals = self.rng:fork("draws"):normal { count, self.space.dimension }
  local valid_indices, log_densities = density.find_valid_rows(self.space:make_density(false), normals, 1)
  local log_weights = log_densities + (normals * normals):sum(2) / 2
  local log_total = ops.logsumexp(log_weights):item()
  self.finished_result = {
    latents = normals:take(valid_indices),
    traces = log_weights:take(valid_indices):reshape { 1, #valid_indices },
    approximation = "the Laplace approximation",
    diagnostics = {
      draws = #valid_indices,
      failures = count - #valid_indices,
      importance_share = math.exp(2 * log_total - ops.logsumexp(2 * log_weights):item()) / count,
      log_evidence = log_total - math.log(count),
    },
    convergence = {},
  }
  return false
end

---@return bgi.SamplerStatus
function Laplace.status()
  return { fraction = 0, note = "Laplace approximation" }
end

---@return bgi.SamplerResult
function Laplace:result()
  local diagnostics = self.space.axes.diagnostics
  if (diagnostics.omitted_curvature or 0) > SETTINGS.max_omitted_curvature then
    local message = "the data determine more than the %d directions that the approximation has, so its SD map is too "
      .. "wide; raise `rank`, or use 'nuts'"
    self.finished_result.warnings = { message:format(diagnostics.rank) }
  end
  return self.finished_result
end

return define_latent_sampler {
  name = "laplace",
  options = { draws = { "count" } },
  requires_gradient = true,
  is_always_from_map = true,
  default_from_with_start = "map",
  new = function(space, settings, rng)
    local default_count = arrays.limit_count(SETTINGS.draw_count, space.dimension, SETTINGS.max_draw_elements)
    settings.draws = settings.draws or math.max(default_count, SETTINGS.min_draw_count)
    return setmetatable({ space = space, draw_count = settings.draws, rng = rng }, Laplace)
  end,
}

-- Fits holes to a scan by FISTA (Beck and Teboulle, 2009), with every pixel constrained to [0, 1].
-- Filtered back-projection replaces the adjoint as a preconditioner, so that all spatial frequencies converge at a
-- similar rate. The box constraint recovers some of the directions that were not scanned.

local bgi = require "bgi"
local grid = require "bgi.apps.limited_angle.grid"

local fista = {}

local SETTINGS = {
  step_size = 1.25, -- with momentum, the iteration is stable up to 4/3
  reconstruction_step_count = 60,
  max_momentum = 0.93, -- under a multiplier, whose rate must stay below 1 - max_momentum
  repulsion_sd = 3, -- in pixels, about the thickness of a wall
}
local LAPLACIAN = { { 0, 1, 0 }, { 1, -4, 1 }, { 0, 1, 0 } }

---@class (private) bgi.FistaOptions
---@field steps integer
---@field multiplier_rate? number at which the residual accumulates in a Lagrange multiplier (0)
---@field compute_prior_step? fun(holes: bgi.Tensor): bgi.Tensor

---@param view bgi.DiscView
---@param holes bgi.Tensor
---@param compute_residual fun(holes: bgi.Tensor): bgi.Tensor
---@param options bgi.FistaOptions
---@return bgi.Tensor
local function run_fista(view, holes, compute_residual, options)
  local multiplier_rate = options.multiplier_rate or 0
  local max_momentum = multiplier_rate > 0 and SETTINGS.max_momentum or 1
  return bgi.loop {
    steps = options.steps,
    state = { current = holes, extrapolated = holes, multiplier = 0 * view.chords },
    step = function(state, i)
      local residual = compute_residual(state.extrapolated)
      local step = SETTINGS.step_size * view:compute_update(residual + state.multiplier)
      step = options.compute_prior_step and step + options.compute_prior_step(state.extrapolated) or step
      local current = bgi.clamp(state.extrapolated + step, 0, 1) * grid.SUPPORT
      local momentum = bgi.minimum((i - 1) / (i + 2), max_momentum):cast "float32"
      return {
        current = current,
        extrapolated = current + momentum * (current - state.current),
        multiplier = state.multiplier + multiplier_rate * residual,
      }
    end,
  }.current
end

---Returns a grayscale reconstruction, starting from a solid disc.
---@param view bgi.DiscView
---@param paths bgi.Tensor through holes
---@return bgi.Tensor
function fista.reconstruct_bounded(view, paths)
  local solid_disc = bgi.zeros({ grid.SIZE, grid.SIZE }, "float32")
  return run_fista(view, solid_disc, function(holes)
    return paths - view.project(holes)
  end, { steps = SETTINGS.reconstruction_step_count })
end

---@class (private) bgi.PhaseFieldSettings
---@field steps integer
---@field sharpness number
---@field smoothness number
---@field repulsion number
---@field multiplier_rate? number

---Fits `holes` to the scan under the Ohta-Kawasaki energy, which keeps pixels near 0 or 1 and boundaries smooth:
---
---  sharpness h (1 - h) / 2 + smoothness |grad h|^2 / 2 - repulsion h (h - blur(h)) / 2.
---
---The first two terms alone minimize the perimeter, and so remove every wall that no ray is tangent to. The repulsion
---cancels most of that surface tension, and the multiplier restores the fit that the remainder costs.
---@param view bgi.DiscView
---@param holes bgi.Tensor
---@param compute_residual fun(holes: bgi.Tensor): bgi.Tensor
---@param settings bgi.PhaseFieldSettings
---@return bgi.Tensor
function fista.fit_phase_field(view, holes, compute_residual, settings)
  return run_fista(view, holes, compute_residual, {
    steps = settings.steps,
    multiplier_rate = settings.multiplier_rate,
    compute_prior_step = function(current)
      return settings.sharpness * (current - 0.5)
        + settings.smoothness * bgi.stencil(current, LAPLACIAN)
        + settings.repulsion * (current - bgi.blur(current, SETTINGS.repulsion_sd))
    end,
  })
end

return fista

-- Correlated Gaussian noise whose covariance is estimated from the residual. `state.spectrum` holds the whole
-- covariance, so `sd` is 1.

local Correlated = require "bgi.likelihood.noise.correlated"
local Noise = require "bgi.likelihood.noise.base"
local check = require "bgi.util.check"
local fit_covariance = require "bgi.likelihood.noise.covariance_fit"
local random = require "bgi.util.random"
local spectrum = require "bgi.likelihood.noise.spectrum"

local Fitted = Noise.extend {
  name = "fitted",
  sd = 1,
  restrict = Correlated.restrict,
  whiten = Correlated.whiten,
  compute_log_scale = Correlated.compute_log_scale,
}

---@param prediction bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function Fitted:draw_data(prediction, rng)
  if not self.white_sd then
    check.raise_error "noise:add: fitted noise has no SD before it is fitted; set white_sd, or use another noise model"
  end
  return Noise.draw_data(self, prediction, rng, self.white_sd)
end

---@param data bgi.Tensor
---@param rng bgi.Rng
---@param state table
---@return bgi.Tensor
function Fitted.resample(_, data, rng, state)
  return data + spectrum.apply_power(state.spectrum, rng:normal(data:shape()), 0.5)
end

---Returns the initial state, which is that of independent noise.
---@param observed bgi.Tensor
---@param sd? number
---@return table
function Fitted.prepare(_, observed, sd)
  return spectrum.make_noise_state(spectrum.make_white(observed:shape(), sd or 1), observed)
end

---Runs one step of stochastic EM: imputes the unobserved residuals under the current covariance, and fits a new one.
---@param residual bgi.Tensor
---@param state table
---@return table state
---@return table<string, number> sds of the covariance's components
function Fitted:refit(residual, state)
  local normals = random.new(0):normal(residual:shape())
  local whitened = self:whiten(residual, residual, state, 1) + (normals - self:restrict(normals, state))
  local covariance, sds = fit_covariance(spectrum.apply_power(state.spectrum, whitened, 0.5), self.white_sd)
  return spectrum.make_noise_state(covariance, state.observed), sds
end

---Gaussian noise of unknown variance and correlation: one independent and two correlated components, which a posterior
---fits to the residual at its MAP. `white_sd` fixes the independent one. It needs a few hundred data on a grid.
---@param options? { white_sd?: number }
---@return bgi.Noise
local function new_fitted(options)
  return setmetatable(check.options("noise.fitted", options, { white_sd = { "positive" } }), Fitted)
end

return new_fitted

-- The generator's error, integrated out of the likelihood of the latent vector by the approximation-error approach of
-- Kaipio and Somersalo.
--
-- The rows of E are the errors that n held-out fields leave in the standardized residual, at the median amplitude and
-- divided by sqrt(n). With the leading eigenpairs (v, U) of E'E, and t the amplitude over its median, the residual has
-- the covariance
--
--   S = (1 + t^2 w) I + t^2 U' diag(v) U.
--
-- The white part w is what a new error has outside the span of the others, estimated by leaving each out. This is exact
-- for Gaussian noise and a Gaussian error, and for other noise it treats the standardized residual as Gaussian.
-- Heavy-tailed noise is first widened to each datum's total SD, so that an error of ordinary size is not taken for an
-- outlier; the correlations then enter as a Gaussian copula.

local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local SETTINGS = {
  min_mode_variance = 0.2, -- in units of the noise, at the largest likely amplitude; smaller modes count as white
  amplitude_quantile = 2, -- that amplitude, in SDs of its logarithm
  max_mode_count = 256,
}

---@class (private) bgi.MarginalError
---@field state { modes: bgi.Tensor[], variances: bgi.Tensor, white_variance: bgi.Tensor, observed_count: bgi.Tensor }
---@field private likelihood bgi.LikelihoodModel
---@field private log_amplitude_sd number
local Marginal = {}
Marginal.__index = Marginal

---Returns t, corrected for the ratio of an unknown noise SD to the median at which E was standardized.
---@param amplitude_normal bgi.Tensor
---@param parameters bgi.Parameters
---@return bgi.Tensor
function Marginal:get_scale(amplitude_normal, parameters)
  local log_scale, observations = self.log_amplitude_sd * amplitude_normal, self.likelihood.observations
  for _, observation in ipairs(observations) do
    local name = observation.sd_name
    if name then
      log_scale = log_scale - ops.log(parameters[name] / self.likelihood.median_parameters[name]) / #observations
    end
  end
  return ops.exp(log_scale)
end

---Returns the terms of S^-1 r = r / white - U' (woodbury_weights * U r).
---@param state table
---@param residuals bgi.Tensor[]
---@param scale bgi.Tensor
---@return bgi.Tensor projections U r
---@return bgi.Tensor white
---@return bgi.Tensor woodbury_weights
local function decompose_precision(state, residuals, scale)
  local projections, variances = ops.tensor(0), scale * scale * state.variances
  for index, residual in ipairs(residuals) do
    projections = projections + ops.matmul(state.modes[index], residual:reshape { -1 })
  end
  local white = 1 + scale * scale * state.white_variance
  return projections, white, variances / (white * (white + variances))
end

---Returns log N(r; 0, S) - log N(r; 0, I).
---@param state table
---@param residuals bgi.Tensor[]
---@param scale bgi.Tensor
---@return bgi.Tensor
local function compute_log_ratio(state, residuals, scale)
  local projections, white, woodbury_weights = decompose_precision(state, residuals, scale)
  local total = (woodbury_weights * projections * projections):sum()
  for _, residual in ipairs(residuals) do
    total = total + (1 - 1 / white) * (residual * residual):sum()
  end
  local log_determinant = ops.log1p(scale * scale * state.variances / white):sum()
    + state.observed_count * ops.log(white)
  return (total - log_determinant) / 2
end

---Evaluates the likelihood of a generated field with its error integrated out.
---@param field bgi.Tensor
---@param parameters bgi.Parameters
---@param scale bgi.Tensor from `get_scale`
---@param state { likelihood: bgi.LikelihoodState, generator_error: table }
---@return bgi.Tensor log_likelihood
---@return bgi.Tensor[] residuals whose covariance is S
function Marginal:evaluate(field, parameters, scale, state)
  local likelihood, error_state, sd_factors = self.likelihood, state.generator_error, {}
  for index, observation in ipairs(likelihood.observations) do
    if observation.noise.is_heavy_tailed then
      local mode_variances = ops.matmul(error_state.variances, error_state.modes[index] ^ 2):reshape(observation.shape)
      sd_factors[index] = ops.sqrt(1 + scale * scale * (error_state.white_variance + mode_variances))
    end
  end
  local evaluation = likelihood:evaluate(field, parameters, state.likelihood, sd_factors)
  local log_likelihood, residuals = evaluation.log_likelihood, evaluation.residuals
  for index, residual in ipairs(residuals) do
    local factor = sd_factors[index]
    if factor then
      residuals[index] = factor * residual
      log_likelihood = log_likelihood + (state.likelihood.noise[index].observed * ops.log(factor)):sum()
        + ((1 - factor * factor) * residual * residual):sum() / 2
    end
  end
  return log_likelihood + compute_log_ratio(error_state, residuals, scale), residuals
end

---Returns S^-1 r, as a vector for each observation.
---@param residuals bgi.Tensor[]
---@param scale bgi.Tensor
---@return bgi.Tensor[]
function Marginal:apply_precision(residuals, scale)
  local projections, white, woodbury_weights = decompose_precision(self.state, residuals, scale)
  local products = {}
  for index, residual in ipairs(residuals) do
    local low_rank_part = ops.matmul(woodbury_weights * projections, self.state.modes[index])
    products[index] = residual:reshape { -1 } / white - low_rank_part
  end
  return products
end

---@param likelihood bgi.LikelihoodModel
---@param data_errors bgi.Tensor[] E, as a block of columns for each observation
---@param log_amplitude_sd number
---@return bgi.MarginalError
function Marginal.new(likelihood, data_errors, log_amplitude_sd)
  local gram, observed_count = ops.tensor(0), ops.tensor(0)
  for index, block in ipairs(data_errors) do
    gram = gram + ops.matmul(block, block:transpose())
    observed_count = observed_count + likelihood.state.noise[index].count
  end
  local eigenvalues, eigenvectors = statistics.compute_eigenpairs(gram)
  eigenvalues = ops.maximum(eigenvalues, 0)
  local min_variance = SETTINGS.min_mode_variance / math.exp(2 * SETTINGS.amplitude_quantile * log_amplitude_sd)
  local mode_count = math.floor(ops.greater(eigenvalues, min_variance):sum():item())
  local leading = { #eigenvalues - math.min(math.max(mode_count, 1), SETTINGS.max_mode_count) + 1, #eigenvalues }
  local variances = eigenvalues:slice(leading)
  -- With G = E E', the term e' (I + E'E)^-1 e of example i, with that example left out, is 1 / (I + G)^-1 [i, i] - 1.
  local leave_one_out = (1 / ops.matmul(1 / (1 + eigenvalues), eigenvectors * eigenvectors) - 1):sum()
  local white_variance = ops.maximum(leave_one_out - (variances / (1 + variances)):sum(), 0) / observed_count
  local state = { modes = {}, variances = variances, white_variance = white_variance, observed_count = observed_count }
  local rotation = eigenvectors:slice(leading) / ops.sqrt(variances + 1e-300):reshape { -1, 1 }
  for index, block in ipairs(data_errors) do
    state.modes[index] = ops.matmul(rotation, block)
  end
  return setmetatable({ state = state, likelihood = likelihood, log_amplitude_sd = log_amplitude_sd }, Marginal)
end

return Marginal

-- A denoiser D(x, sigma), the mean of a clean example given x = example + sigma * noise. With the preconditioning of
-- Karras et al. (2022) and s the SD of the examples,
--
--   D = s^2 / (s^2 + sigma^2) x + s sigma / sqrt(s^2 + sigma^2) F(x / sqrt(s^2 + sigma^2), sigma),
--
-- so the network F has inputs and targets of unit variance, and F = 0 is the exact denoiser of a Gaussian. For images s
-- is one number. Vectors are denoised as principal components, each with its own s.

local ops = require "bgi.tensor"

local denoiser = {}

---The noise SDs of training. Outside them the network reads the nearest one, and the preconditioning extrapolates.
denoiser.MIN_SIGMA, denoiser.MAX_SIGMA = 0.002, 100

---@class (private) bgi.DenoiserInput
---@field x bgi.Tensor an image with channels last, or a vector
---@field sigma bgi.Tensor a scalar
---@field data_sd bgi.Tensor|number
---@field position? bgi.Tensor channels that tell the network where each pixel lies

---@package
---@param network bgi.Network
---@param weights table<string, bgi.Tensor>
---@param input bgi.DenoiserInput
---@return bgi.Tensor denoised in the dtype of x
---@return bgi.Tensor error_sd the RMS error of the Gaussian denoiser
function denoiser.apply(network, weights, input)
  local x, sigma = input.x, input.sigma:cast(input.x:dtype())
  local data_sd = ops.tensor(input.data_sd, x:dtype())
  local total_sd = ops.sqrt(data_sd * data_sd + sigma * sigma)
  local signal_fraction, error_sd = (data_sd / total_sd) ^ 2, sigma * data_sd / total_sd
  local output = network:apply(weights, x / total_sd, {
    sigma = ops.clamp(sigma, denoiser.MIN_SIGMA, denoiser.MAX_SIGMA),
    signal_fraction = signal_fraction,
    position = input.position,
  })
  return signal_fraction * x + error_sd * output:cast(x:dtype()), error_sd
end

return denoiser

-- Fits a stationary covariance to one field. The cosine basis diagonalizes it, and the mode with wavenumber k along
-- each axis has the variance
--
--   white^2 + rough^2 r(k) + smooth^2 s(k)
--
-- Both r and s have mean 1, and are products over the axes of (1 + (2 length sin(k / 2))^2)^-order, each with its own
-- lengths and order. Order 1 is the correlation exp(-distance / length), and higher orders are smoother. There are two
-- components because instrument noise and model error have different scales. The estimate is the MAP under wide
-- log-normal priors, which matter only for parameters that the field does not identify.

local arrays = require "bgi.tensor.arrays"
local density = require "bgi.autodiff.density"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local spectrum = require "bgi.likelihood.noise.spectrum"

-- In the priors, SDs are fractions of the field's RMS, and lengths are in cells.
local SETTINGS = {
  candidate_count = 32,
  start_count = 3,
  max_evaluations = 200,
  white_sd = { median = 0.5, factor = 10 },
  component_sd = { median = 0.1, factor = 10 },
  components = {
    { name = "rough_sd", order = { median = 1, factor = 1.5 }, length = { median = 4, factor = 3 } },
    { name = "smooth_sd", order = { median = 2, factor = 1.5 }, length = { median = 8, factor = 2 } },
  },
}

---@param normals bgi.Tensor one for each parameter
---@param shape integer[]
---@param white_sd? bgi.Tensor if it is fixed
---@return bgi.Tensor variances of the modes
---@return table<string, bgi.Tensor> sds of the three components
local function compute_variances(normals, shape, white_sd)
  local normal_index = 0
  ---@param prior { median: number, factor: number }
  ---@return bgi.Tensor
  local function take_parameter(prior)
    normal_index = normal_index + 1
    return prior.median * ops.exp(normals[normal_index] * math.log(prior.factor))
  end
  local sds = { white_sd = white_sd or take_parameter(SETTINGS.white_sd) }
  local total = sds.white_sd ^ 2
  for _, component in ipairs(SETTINGS.components) do
    sds[component.name] = take_parameter(SETTINGS.component_sd)
    local variances, order = sds[component.name] ^ 2, take_parameter(component.order)
    for axis, size in ipairs(shape) do
      local wavenumbers = 2 * ops.sin(arrays.make_ramp(size) * (math.pi / 2 / size))
      local factors = ops.exp(-order * ops.log1p((take_parameter(component.length) * wavenumbers) ^ 2))
      variances = variances * arrays.align_with_axis(factors / factors:mean(), axis, #shape)
    end
    total = total + variances
  end
  return total, sds
end

local log_likelihood = density.compile_with_gradient(function(normals, data)
  local variances = compute_variances(normals, data.power:shape(), data.white_sd)
  return (ops.log(variances) + data.power / variances):sum() / -2
end)

---@param field bgi.Tensor of mean zero
---@param white_sd? number the SD of the independent component, if it is known
---@return bgi.Spectrum
---@return table<string, number> sds of the three components
local function fit_covariance(field, white_sd)
  local shape, rms = field:shape(), math.max(field:norm():item() / math.sqrt(field:count()), spectrum.MIN_SD)
  local covariance, parameter_count = spectrum.make_white(shape, 1), 1 + #SETTINGS.components * (2 + #shape)
  local candidates = random.new(0):normal { SETTINGS.candidate_count, parameter_count }
  local data = { power = arrays.multiply_along_axes(covariance.forward, field / rms) ^ 2 }
  data.white_sd = white_sd and ops.tensor(white_sd / rms)
  local target = density.new(log_likelihood, parameter_count, data)
  local normals = density.find_local_maxima(target, candidates, SETTINGS.start_count, SETTINGS.max_evaluations)[1]
  local variances, relative_sds = compute_variances(normals, shape, data.white_sd)
  local sds = {}
  for name, relative_sd in pairs(relative_sds) do
    sds[name] = relative_sd:item() * rms
  end
  covariance.values = variances * rms ^ 2
  return covariance, sds
end

return fit_covariance

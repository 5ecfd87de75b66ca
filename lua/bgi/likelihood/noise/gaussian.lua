-- Gaussian noise. The base class has all the methods of the independent case.

local Noise = require "bgi.likelihood.noise.base"
local check = require "bgi.util.check"
local new_covariance = require "bgi.likelihood.noise.covariance"

local Gaussian = Noise.extend { name = "gaussian" }

---@class bgi.GaussianNoiseOptions
---@field sd? number|bgi.Tensor|bgi.Unknown one SD or a map of them; with `covariance`, a scalar factor on its SDs (1)
---@field covariance? bgi.Tensor|number[][] of the measurement's values in row-major order, up to 4096x4096

---Gaussian noise: independent with a known or unknown `sd`, or with a `covariance` matrix.
---@param options bgi.GaussianNoiseOptions
---@return bgi.Noise
local function new_gaussian(options)
  local spec = { sd = { "any" }, covariance = { "tensor|list" } }
  spec.sd.required = not (type(options) == "table" and options.covariance)
  options = check.options("noise.gaussian", options, spec)
  if options.covariance then
    local sd = Noise.parse_sd("noise.gaussian", options.sd or 1, "positive") --[[@as number|bgi.Unknown]]
    return (new_covariance(options.covariance, sd))
  end
  return setmetatable({ sd = Noise.parse_sd("noise.gaussian", options.sd, "positive|tensor") }, Gaussian)
end

return new_gaussian

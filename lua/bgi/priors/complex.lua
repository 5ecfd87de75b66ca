-- A diffusion prior for complex fields, from one for each part.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

---@class bgi.ComplexPriorOptions
---@field real bgi.Prior a diffusion prior
---@field imaginary bgi.Prior another, of the same shape

---A diffusion prior for a complex field, which has a last axis of 2. Its parts are independent.
---@param options bgi.ComplexPriorOptions
---@return bgi.Prior
local function new_complex_prior(options)
  local part_spec = { "table", required = true }
  options = check.options("priors.complex", options, { real = part_spec, imaginary = part_spec })
  local real, imaginary = options.real, options.imaginary
  if not (real.denoise and imaginary.denoise and real.sigma_data == imaginary.sigma_data) then
    check.raise_error "priors.complex: real and imaginary must be diffusion priors with the same sigma_data"
  end
  arrays.check_shape("priors.complex: imaginary has shape %s, but real has %s", imaginary.shape, real.shape)
  local prior = { shape = { table.unpack(real.shape) }, sigma_data = real.sigma_data, spatial_rank = real.spatial_rank }
  ---@cast prior any
  table.insert(prior.shape, 2)
  for _, method in ipairs { "denoise", "decode" } do
    prior[method] = function(_, x, ...)
      local parts = x:reshape { -1, 2 }
      local real_part = real[method](real, parts:slice({}, 1):reshape(real.shape), ...)
      return ops.complex(real_part, imaginary[method](imaginary, parts:slice({}, 2):reshape(real.shape), ...))
    end
  end
  return prior
end

return new_complex_prior

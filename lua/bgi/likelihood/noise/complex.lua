-- Circularly symmetric complex Gaussian noise, which is independent Gaussian noise on the two parts.

local Noise = require "bgi.likelihood.noise.base"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local Complex = Noise.extend { name = "complex" }

---@param shape integer[]
function Complex:check_shape(shape)
  if shape[#shape] ~= 2 then
    local message = "noise.complex: the measurement is %s, expected complex numbers as a last axis of 2"
    check.raise_error(message, check.format_shape(shape))
  end
  Noise.check_shape(self, shape)
end

---Complex Gaussian noise. `sd` is that of the real and of the imaginary part, so E|noise|^2 = 2 sd^2. A map of SDs has
---no last axis of 2.
---@param options { sd: number|bgi.Tensor|bgi.Unknown }
---@return bgi.Noise
local function new_complex(options)
  options = check.options("noise.complex", options, { sd = { "any", required = true } })
  local sd = Noise.parse_sd("noise.complex", options.sd, "positive|tensor") ---@type any
  return setmetatable({ sd = ops.is_tensor(sd) and ops.complex(sd, sd) or sd }, Complex)
end

return new_complex

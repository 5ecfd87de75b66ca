-- Complex arithmetic and discrete Fourier transforms. A complex tensor has a last axis of 2: real, then imaginary.

local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"

local fourier = {}

local MAX_DEFAULT_AXIS_COUNT = 3

---@param function_name string
---@param name string
---@param z any
---@return integer[] shape without the last axis
local function check_complex(function_name, name, z)
  local shape = check.value(function_name, name, z, "tensor"):shape()
  if shape[#shape] ~= 2 then
    local message = "%s: %s is %s, expected complex numbers as a last axis of 2; bgi.complex(x) converts a real tensor"
    check.raise_error(message, function_name, name, check.format_shape(shape))
  end
  return { table.unpack(shape, 1, #shape - 1) }
end

---A complex tensor, which has a last axis of 2, from its parts. They broadcast.
---@param real bgi.Operand
---@param imaginary? bgi.Operand 0 by default
---@return bgi.Tensor
function fourier.complex(real, imaginary)
  local parts = {
    core_ops.where(1, check.value("complex", "the real part", real, "tensor|number"), imaginary or 0),
    core_ops.where(1, imaginary or 0, real),
  }
  local shape = parts[1]:shape()
  shape[#shape + 1] = 1
  return construction.concat({ parts[1]:reshape(shape), parts[2]:reshape(shape) }, -1)
end

---The complex conjugate.
---@param z bgi.Tensor complex
---@return bgi.Tensor
function fourier.conjugate(z)
  check_complex("conjugate", "z", z)
  local signs = { 1, -1 }
  return z * construction.tensor(signs, z:dtype())
end

---The elementwise product of two complex tensors. They broadcast.
---@param a bgi.Tensor complex
---@param b bgi.Tensor complex
---@return bgi.Tensor
function fourier.complex_multiply(a, b)
  check_complex("complex_multiply", "a", a)
  check_complex("complex_multiply", "b", b)
  return (core_ops.complex_multiply(a, b, 0))
end

---@class bgi.FftOptions
---@field axes? integer|integer[] to transform, not counting the last axis of 2 (all, if there are at most three)
---@field unitary? boolean divide both transforms by the square root of the number of points (false)
---@field centered? boolean put the origin and the zero frequency at index length // 2 + 1 instead of 1 (false)

---@param function_name "fft"|"ifft"
---@param z bgi.Tensor
---@param raw_options? bgi.FftOptions
---@return bgi.Tensor
local function transform(function_name, z, raw_options)
  local shape, mask = check_complex(function_name, "z", z), 0
  local options = check.options(function_name, raw_options, {
    axes = { "integer|list" },
    unitary = { "boolean", false },
    centered = { "boolean", false },
  })
  for _, axis in ipairs(axes.check_axes(function_name, shape, options.axes)) do
    mask = mask | 1 << axis - 1
  end
  if mask == 0 or not options.axes and #shape > MAX_DEFAULT_AXIS_COUNT then
    check.raise_error("%s: z is %s, so axes must list at least one axis before the last", function_name,
      check.format_shape(z:shape()))
  end
  local is_inverse = function_name == "ifft"
  local scale_power = options.unitary and 1 or is_inverse and 2 or 0
  return (core_ops.fft(z, mask, is_inverse and 1 or -1, scale_power, options.centered and 1 or 0))
end

---The discrete Fourier transform of any size, as NumPy's `fftn`.
---@param z bgi.Tensor complex
---@param options? bgi.FftOptions
---@return bgi.Tensor
function fourier.fft(z, options)
  return transform("fft", z, options)
end

---The inverse of `fft` with the same options, as NumPy's `ifftn`.
---@param z bgi.Tensor complex
---@param options? bgi.FftOptions
---@return bgi.Tensor
function fourier.ifft(z, options)
  return transform("ifft", z, options)
end

return fourier

-- Stencils by the Fourier transform, which costs the same for any size of kernel. The transform is in float64, because
-- its rounding error in every cell is proportional to the field's norm.

local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"
local fourier = require "bgi.tensor.fourier"

local fft_convolution = {}

---The time for each point of the transforms, in units of that for one tap and cell of a direct sum; measured with AVX2.
local TAPS_PER_POINT = { signal = 100, separable = 600, float64 = 170, float32 = 450 }

---Returns the smallest length from `length` on that has no prime factor above 5.
---@param length integer
---@return integer
local function find_fast_length(length)
  local remainder = length
  for _, factor in ipairs { 2, 3, 5 } do
    while remainder % factor == 0 do
      remainder = remainder // factor
    end
  end
  return remainder == 1 and length or find_fast_length(length + 1)
end

---@param shape integer[] of the field
---@param kernel_shape integer[]
---@return integer[] lengths of the transform along each spatial axis
local function choose_lengths(shape, kernel_shape)
  local lengths = {}
  for axis, side in ipairs(kernel_shape) do
    lengths[axis] = side > 1 and find_fast_length(shape[axis] + side - 1) or shape[axis]
  end
  return lengths
end

---Returns whether the transform is faster than a direct sum. It is not used where it would spread NaN to every cell.
---@param field bgi.Tensor
---@param weights bgi.Tensor the same for every cell
---@return boolean
function fft_convolution.is_preferred(field, weights)
  local shape, points_per_cell = field:shape(), 1
  for axis, length in ipairs(choose_lengths(shape, weights:shape())) do
    points_per_cell = points_per_cell * length / shape[axis]
  end
  local is_separable = weights:count() == math.max(table.unpack(weights:shape()))
  local kind = weights:rank() == 1 and "signal" or is_separable and "separable" or field:dtype()
  return weights:count() > TAPS_PER_POINT[kind] * points_per_cell
    and (construction.is_traced(field) or (field - field):sum():item() == 0)
end

---Returns the weighted sum of the neighbors of each cell.
---@param padded bgi.Tensor the field, with a border of the kernel's radius
---@param weights bgi.Tensor
---@param shape integer[] of the field
---@return bgi.Tensor
function fft_convolution.apply(padded, weights, shape)
  local lengths, kernel_shape = choose_lengths(shape, weights:shape()), weights:shape()
  local options, ranges = { axes = {} }, {}
  for axis, side in ipairs(kernel_shape) do
    options.axes[#options.axes + 1], ranges[axis] = side > 1 and axis or nil, { 1, shape[axis] }
  end
  local function transform(array)
    local widths, array_shape = {}, { table.unpack(array:shape(), 1, #lengths) }
    for axis, length in ipairs(lengths) do
      widths[axis] = { 0, kernel_shape[axis] > 1 and length - array_shape[axis] or 0 }
    end
    table.move({ -1, 1 }, 1, 2, #lengths + 1, array_shape) -- the channels, and the real part
    table.move({ { 0, 0 }, { 0, 1 } }, 1, 2, #lengths + 1, widths)
    return fourier.fft(construction.pad(array:cast("float64"):reshape(array_shape), widths), options)
  end
  table.move({ {}, 1 }, 1, 2, #lengths + 1, ranges)
  local spectrum = core_ops.complex_multiply(transform(padded), transform(weights), 1)
  local result = fourier.ifft(spectrum, options):slice(table.unpack(ranges)):reshape(shape)
  -- Rounding must not make a sum of nonnegative terms negative, as in a Poisson mean. The derivative stays linear.
  local smallest = core_ops.minimum(padded:min():cast "float64", weights:min():cast "float64")
  local is_nonnegative = 1 - core_ops.less(smallest, 0)
  return (result - core_ops.stop_gradient(core_ops.minimum(result, 0) * is_nonnegative)):cast(padded:dtype())
end

return fft_convolution

-- Helpers for shapes, index lists and batches. The first axis of a batch indexes its examples.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local arrays = {}

local SETTINGS = {
  chunk_element_count = 1 << 18, -- a chunk of this size fits in the CPU cache
  min_example_count = 16,
}
local GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2

---@param shape integer[]
---@return integer
function arrays.count_elements(shape)
  local size = 1
  for _, length in ipairs(shape) do
    size = size * length
  end
  return size
end

-- Raises an error unless two shapes are equal.
---@param format string takes the two shapes
---@param actual integer[]
---@param expected integer[]
function arrays.check_shape(format, actual, expected)
  if not check.are_shapes_equal(actual, expected) then
    check.raise_error(format, check.format_shape(actual), check.format_shape(expected))
  end
end

-- Limits an example count so that the batch has at most `max_element_count` elements, down to `min_example_count`.
---@param requested_count integer
---@param example_size integer
---@param max_element_count integer
---@return integer
function arrays.limit_count(requested_count, example_size, max_element_count)
  return math.min(requested_count, math.max(max_element_count // example_size, SETTINGS.min_example_count))
end

-- Returns the shape of a batch of `count` examples.
---@param count integer
---@param shape integer[]
---@return integer[]
function arrays.make_batch_shape(count, shape)
  return { count, table.unpack(shape) }
end

-- Returns the shape of one example of a batch.
---@param batch bgi.Tensor
---@return integer[]
function arrays.get_example_shape(batch)
  return { table.unpack(batch:shape(), 2) }
end

-- Reshapes a batch to a matrix with one example per row.
---@param batch bgi.Tensor
---@return bgi.Tensor
function arrays.flatten_examples(batch)
  return batch:rank() == 2 and batch or batch:reshape { #batch, -1 }
end

---@param first integer
---@param last integer
---@return integer[]
function arrays.make_range(first, last)
  local indices = {}
  for i = first, last do
    indices[#indices + 1] = i
  end
  return indices
end

-- Selects at most `count` indices from 1 to `total` by stratified sampling. The offset within each stratum follows a
-- low-discrepancy sequence, because draws are stored in a periodic order that a fixed stride would alias.
---@param total integer
---@param count integer
---@return integer[]
function arrays.subsample_indices(total, count)
  count = math.min(count, total)
  local indices = {}
  for i = 1, count do
    local offset, last = (i - 1) * total // count, i * total // count
    indices[i] = offset + 1 + math.floor(i * GOLDEN_RATIO_CONJUGATE % 1 * (last - offset))
  end
  return indices
end

-- Iterates over chunks of `indices`, each small enough that its examples of `example_size` elements fit in the cache.
---@param indices integer[]
---@param example_size integer
---@return fun(): integer[]?
function arrays.iterate_chunks(indices, example_size)
  local last, length = 0, arrays.limit_count(#indices, example_size, SETTINGS.chunk_element_count)
  return function()
    local first = last + 1
    last = math.min(last + length, #indices)
    return first <= last and table.move(indices, first, last, 1, {}) or nil
  end
end

-- Multiplies a field by one matrix along each of its axes.
---@param matrices bgi.Tensor[]
---@param field bgi.Tensor
---@return bgi.Tensor
function arrays.multiply_along_axes(matrices, field)
  local shape = {}
  for axis, matrix in ipairs(matrices) do
    shape[axis] = #matrix
    field = ops.matmul(matrix, field:reshape { matrix:shape()[2], -1 }):transpose()
  end
  return field:reshape(shape)
end

-- Reshapes a vector to broadcast along one axis of a field.
---@param vector bgi.Tensor
---@param axis integer
---@param rank integer
---@return bgi.Tensor
function arrays.align_with_axis(vector, axis, rank)
  local shape = {}
  for i = 1, rank do
    shape[i] = i == axis and #vector or 1
  end
  return vector:reshape(shape)
end

-- Returns the vector 0, 1, ..., count - 1.
---@param count integer
---@return bgi.Tensor
function arrays.make_ramp(count)
  return ops.tensor(arrays.make_range(0, count - 1))
end

-- Returns a matrix whose columns are the first `modes` cosines on `period` cells, at `length` cells from `offset`.
---@param length integer
---@param modes integer
---@param period number
---@param offset number
---@return bgi.Tensor
function arrays.make_cosine_basis(length, modes, period, offset)
  local coordinates = (arrays.make_ramp(length) + offset + 0.5):reshape { length, 1 }
  return ops.cos(coordinates * arrays.make_ramp(modes) * (math.pi / period))
end

-- Returns the indices of the `count` largest elements of a vector, in descending order of value.
---@param values bgi.Tensor
---@param count integer
---@return integer[]
function arrays.find_largest(values, count)
  local list, order = values:totable(), arrays.make_range(1, #values)
  table.sort(order, function(a, b)
    return list[a] > list[b] or list[a] == list[b] and a < b
  end)
  return table.move(order, 1, math.min(count, #order), 1, {})
end

---@param values bgi.Tensor
---@return boolean
function arrays.is_all_finite(values)
  return (values * 0):sum():item() == 0
end

return arrays

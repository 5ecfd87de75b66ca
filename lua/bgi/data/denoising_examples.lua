-- The examples that a denoiser trains on: random crops of images or volumes, or the principal components of vectors.

local arrays = require "bgi.tensor.arrays"
local compute_principal_components = require "bgi.data.principal_components"
local ops = require "bgi.tensor"

local SETTINGS = {
  max_component_count = 128,
  max_component_elements = 1 << 21, -- of the vectors from which the components are computed
  min_component_sd = 1e-6, -- a constant set has an SD of zero, which cannot be normalized
  min_aligned_fraction = 0.03, -- of the variance of a pixel's value or its square that its position explains
  sampling_error_factor = 3, -- the position explains 1 / count of the variance of stationary images by chance
}

local denoising_examples = {}

---@class (private) bgi.ExampleSource
---@field shape integer[] of an example
---@field position? bgi.Tensor of the whole image
---@field components? bgi.PrincipalComponents
---@field extract fun(fields: bgi.Tensor, rng: bgi.Rng): bgi.Tensor, bgi.Tensor? examples and their position channels

---@param images bgi.Tensor count x spatial axes x channels
---@return number fraction of the variance that the mean image explains, beyond sampling error
local function compute_aligned_fraction(images)
  local centered = images - images:mean(arrays.make_range(1, images:rank() - 1))
  local variance = centered:sd():item() ^ 2
  return variance > 0 and centered:mean(1):sd():item() ^ 2 / variance - SETTINGS.sampling_error_factor / #images or 0
end

---Channels of about unit variance that locate a pixel: the mean image, the SD image and each coordinate.
---@param images bgi.Tensor count x spatial axes x channels
---@return bgi.Tensor? position nil for stationary images
local function compute_position_channels(images)
  local fraction = math.max(compute_aligned_fraction(images), compute_aligned_fraction(images * images))
  if fraction < SETTINGS.min_aligned_fraction then
    return nil
  end
  local shape, parts = arrays.get_example_shape(images), { 2 * images:mean(1), 3 * images:sd(1) - 1 }
  shape[#shape] = 1
  for axis = 1, #shape - 1 do
    table.insert(parts, arrays.align_with_axis(ops.linspace(-1.5, 1.5, shape[axis]), axis, #shape):broadcast(shape))
  end
  return ops.concat(parts, #shape):cast "float32"
end

---A random range. It may start outside the image and is then moved inside, or pixels near the border would be rare.
---@param rng bgi.Rng
---@param size integer
---@param length integer
---@return integer[]
local function draw_range(rng, size, length)
  local margin, max_first = math.min(length, size - length) // 4, size - length + 1
  local first = math.min(math.max(rng:integer(1 - margin, max_first + margin), 1), max_first)
  return { first, first + length - 1 }
end

---@param sample bgi.Tensor a batch of images or volumes on the internal scale
---@param crop_size integer[] along each spatial axis; all further axes count as channels
---@return bgi.ExampleSource
function denoising_examples.from_images(sample, crop_size)
  local size, shape = { table.unpack(sample:shape(), 2, #crop_size + 1) }, { table.unpack(crop_size) }
  local channel_count = sample:count() // #sample // arrays.count_elements(size)
  size[#size + 1], shape[#shape + 1] = channel_count, channel_count
  local position = compute_position_channels(sample:cast "float32":reshape(arrays.make_batch_shape(#sample, size)))
  local function extract_crops(fields, rng)
    local crops, positions = {}, {}
    for index = 1, #fields do
      local ranges = {}
      for axis, length in ipairs(crop_size) do
        ranges[axis] = draw_range(rng, size[axis], length)
      end
      crops[index] = fields:slice(index, table.unpack(ranges))
      positions[index] = position and position:slice(table.unpack(ranges))
    end
    return ops.stack(crops):reshape(arrays.make_batch_shape(#fields, shape)), position and ops.stack(positions)
  end
  return { shape = shape, position = position, extract = extract_crops }
end

---@param sample bgi.Tensor a batch of fields on the internal scale
---@return bgi.ExampleSource
function denoising_examples.from_vectors(sample)
  local rows = sample:reshape { #sample, -1 }
  local row_count = arrays.limit_count(#rows, rows:shape()[2], SETTINGS.max_component_elements)
  rows = rows:take(arrays.subsample_indices(#rows, row_count))
  local components = compute_principal_components(rows, SETTINGS.max_component_count)
  components.sds = ops.maximum(components.sds, SETTINGS.min_component_sd)
  local mean, projection = components.mean:cast "float32", components.basis:transpose():cast "float32"
  local function extract_coefficients(fields)
    return ops.matmul(fields:reshape { #fields, -1 } - mean, projection)
  end
  return { shape = { #components.sds }, components = components, extract = extract_coefficients }
end

return denoising_examples

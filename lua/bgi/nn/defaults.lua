-- Generators and critics chosen from the size of the field: dense for vectors and small fields, where they learn
-- fastest, and convolutional beyond.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local nn = require "bgi.nn"

local defaults = {}

local SETTINGS = {
  max_dense_pixels = 1024,
  max_dense_voxels = 4096,
  max_coarse_side = 8,
  max_coarse_volume_side = 4,
  min_spatial_length = 8,
  dense_width = 256,
  bottleneck_width = 128, -- of the dense layer of a convolutional network
  min_channels = 16,
  max_channels = 64,
}

---@param shape integer[]
---@param spatial_rank? integer
---@return integer halvings 0 for a dense network
local function count_halvings(shape, spatial_rank)
  local halvings, min_side, max_coarse_side = 0, 0, SETTINGS.max_coarse_side
  local is_image = (spatial_rank or 2) == 2 and (#shape == 2 or #shape == 3)
  if spatial_rank == 3 and shape[1] * shape[2] * shape[3] > SETTINGS.max_dense_voxels then
    min_side, max_coarse_side = math.min(shape[1], shape[2], shape[3]), SETTINGS.max_coarse_volume_side
    halvings = 1
  elseif is_image and shape[1] * shape[2] > SETTINGS.max_dense_pixels then
    min_side = math.min(shape[1], shape[2])
  end
  while min_side >> halvings > max_coarse_side do
    halvings = halvings + 1
  end
  return halvings
end

---Raises an error if the default networks depend on the option `spatial_rank`, and the shape does not imply it.
---@package
---@param function_name string
---@param shape integer[]
function defaults.check_unambiguous(function_name, shape)
  local could_be_volume = #shape >= 3 and math.min(shape[1], shape[2]) >= SETTINGS.min_spatial_length
  if could_be_volume and count_halvings(shape, 2) + count_halvings(shape, 3) > 0 then
    axes.resolve_spatial_rank(function_name, shape)
  end
end

---@param halvings integer below the full size
---@return integer
local function get_channel_count(halvings)
  return math.min(SETTINGS.min_channels << math.max(halvings - 1, 0), SETTINGS.max_channels)
end

---A transposed convolution doubles a volume at 8/27 of the cost of upsampling and convolving.
---@param shape integer[]
---@param halvings integer
---@return bgi.Layer
local function create_volume_generator(shape, halvings)
  local size, coarse = { table.unpack(shape, 1, 3) }, {}
  for axis, length in ipairs(size) do
    coarse[axis] = ((length - 1) >> halvings) + 1
  end
  coarse[4] = get_channel_count(halvings)
  local units = arrays.count_elements(coarse)
  local layers = { nn.dense(SETTINGS.bottleneck_width), nn.silu(), nn.dense(units), nn.silu(), nn.reshape(coarse) }
  for level = halvings - 1, 0, -1 do
    table.insert(layers, nn.conv_transposed(get_channel_count(level), { kernel = 4, stride = 2 }))
    table.insert(layers, nn.silu())
  end
  table.move({ nn.conv_transposed(axes.count_channels(shape, 3)), nn.crop(size), nn.reshape(shape) }, 1, 3, #layers + 1,
    layers)
  return nn.sequential(layers)
end

---@package
---@param shape integer[]
---@param spatial_rank? integer
---@return bgi.Layer
function defaults.create_generator(shape, spatial_rank)
  local halvings = count_halvings(shape, spatial_rank)
  if halvings == 0 then
    local width, count = SETTINGS.dense_width, arrays.count_elements(shape)
    return nn.sequential { nn.dense(width), nn.silu(), nn.dense(width), nn.silu(), nn.dense(count) }
  elseif spatial_rank == 3 then
    return create_volume_generator(shape, halvings)
  end
  local coarse = { ((shape[1] - 1) >> halvings) + 1, ((shape[2] - 1) >> halvings) + 1, get_channel_count(halvings) }
  local units = coarse[1] * coarse[2] * coarse[3]
  local layers = { nn.dense(SETTINGS.bottleneck_width), nn.silu(), nn.dense(units), nn.silu(), nn.reshape(coarse) }
  for level = halvings - 1, 0, -1 do
    table.move({ nn.upsample(), nn.conv(get_channel_count(level)), nn.silu() }, 1, 3, #layers + 1, layers)
  end
  table.move({ nn.conv(shape[3] or 1), nn.crop { shape[1], shape[2] } }, 1, 2, #layers + 1, layers)
  return nn.sequential(layers)
end

---Returns a network from a field to `units` elements. With one unit it is a critic.
---@package
---@param shape integer[]
---@param units integer
---@param spatial_rank? integer
---@return bgi.Layer
function defaults.create_encoder(shape, units, spatial_rank)
  local halvings = count_halvings(shape, spatial_rank)
  if halvings == 0 then
    local width = SETTINGS.dense_width
    return nn.sequential { nn.dense(width), nn.leaky_relu(), nn.dense(width), nn.leaky_relu(), nn.dense(units) }
  end
  local layers = {}
  if spatial_rank == 3 then
    layers[1] = nn.reshape { shape[1], shape[2], shape[3], axes.count_channels(shape, 3) }
  end
  for level = 1, halvings do
    table.insert(layers, nn.conv(get_channel_count(level), { kernel = 4, stride = 2 }))
    table.insert(layers, nn.leaky_relu())
  end
  table.move({ nn.dense(SETTINGS.bottleneck_width), nn.leaky_relu(), nn.dense(units) }, 1, 3, #layers + 1, layers)
  return nn.sequential(layers)
end

return defaults

-- Upsampling and downsampling by an integer factor. A tensor has at most six axes, so a volume takes two steps: its
-- first two axes as an image, and its third.

local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"

local resampling = {}

---@class bgi.SpatialOptions
---@field spatial_rank? bgi.SpatialRank 3 for a volume; required unless the field is an image with few channels

---@param function_name string
---@param x bgi.Tensor
---@param factor? integer
---@param options? bgi.SpatialOptions
---@return integer[] shape, integer factor, integer spatial_rank
local function check_arguments(function_name, x, factor, options)
  factor = check.value(function_name, "the factor", factor or 2, "count")
  options = check.options(function_name, options, { spatial_rank = axes.SPATIAL_RANK_OPTION })
  local spatial_rank = axes.check_field(function_name, x, options.spatial_rank)
  return x:shape(), factor, spatial_rank
end

---An image or a volume with each cell repeated along every spatial axis.
---@param x bgi.Tensor with any channels last
---@param factor? integer 2 by default
---@param options? bgi.SpatialOptions
---@return bgi.Tensor
function resampling.upsample(x, factor, options)
  local shape, scale, spatial_rank = check_arguments("upsample", x, factor, options)
  if spatial_rank % 2 == 1 then
    local channel_count = axes.count_channels(shape, spatial_rank)
    x = x:reshape({ -1, 1, channel_count }):broadcast { x:count() // channel_count, scale, channel_count }
  end
  if spatial_rank > 1 then
    local height, width, rest = shape[1], shape[2], x:count() // shape[1] // shape[2]
    x = x:reshape({ height, 1, width, 1, rest }):broadcast { height, scale, width, scale, rest }
  end
  for axis = 1, spatial_rank do
    shape[axis] = shape[axis] * scale
  end
  return x:reshape(shape)
end

---An image or a volume with each block of cells averaged. Cells that fill no block are dropped.
---@param x bgi.Tensor with any channels last
---@param factor? integer 2 by default
---@param options? bgi.SpatialOptions
---@return bgi.Tensor
function resampling.downsample(x, factor, options)
  local shape, scale, spatial_rank = check_arguments("downsample", x, factor, options)
  local size, ranges = { table.unpack(shape, 1, spatial_rank) }, {}
  if math.min(table.unpack(size)) < scale then
    check.raise_error("downsample: %s is smaller than the factor, %d", check.format_shape(size), scale)
  end
  for axis = 1, spatial_rank do
    shape[axis] = shape[axis] // scale
    ranges[axis] = { 1, shape[axis] * scale }
  end
  x = x:slice(table.unpack(ranges))
  if spatial_rank > 1 then
    x = x:reshape({ shape[1], scale, shape[2], scale, -1 }):mean { 2, 4 }
  end
  if spatial_rank % 2 == 1 then
    x = x:reshape({ -1, scale, axes.count_channels(shape, spatial_rank) }):mean(2)
  end
  return x:reshape(shape)
end

return resampling

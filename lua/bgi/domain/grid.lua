-- A regular grid: the shape of a field, and which of its axes are spatial. The others are channels.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"

local MAX_CHANNEL_COUNT = 3 -- a longer axis is spatial
local MAX_TRAILING_CHANNEL_COUNT = 16 -- for `find_channel_axis`

---@class (private) bgi.Grid
---@field shape integer[]
---@field spatial_axes integer[]
---@field spatial_rank? integer
local Grid = {}
Grid.__index = Grid

---@param shape integer[]
---@param spatial_rank? integer without it, as for a measurement, every axis that is not short is spatial
---@return bgi.Grid
function Grid.new(shape, spatial_rank)
  local grid = setmetatable({ shape = shape, spatial_axes = {}, spatial_rank = spatial_rank }, Grid)
  for axis = 1, #shape do
    grid.spatial_axes[#grid.spatial_axes + 1] = grid:is_spatial(axis) and axis or nil
  end
  return grid
end

---@param axis integer
---@return boolean
function Grid:is_spatial(axis)
  if self.spatial_rank then
    return axis <= self.spatial_rank
  end
  return self.shape[axis] > MAX_CHANNEL_COUNT
end

---Returns the axis that figures show as channels, if the field has at least three axes: the last one if it is not
---spatial, or is short and shorter than both before it; or else the first one if it is not spatial.
---@return integer?
function Grid:find_channel_axis()
  local shape, rank = self.shape, #self.shape
  if self.spatial_rank then
    return rank > self.spatial_rank and rank or nil
  elseif rank < 3 then
    return nil
  end
  local max_count = math.min(MAX_TRAILING_CHANNEL_COUNT, shape[rank - 1] - 1, shape[rank - 2] - 1)
  if shape[rank] <= math.max(MAX_CHANNEL_COUNT, max_count) then
    return rank
  end
  return shape[1] <= MAX_CHANNEL_COUNT and 1 or nil
end

---Returns each channel of a field, without the channel axis. A field with no such axis is its own only channel.
---@param field bgi.Tensor
---@return bgi.Tensor[]
function Grid:split_channels(field)
  local axis = self:find_channel_axis()
  if not axis then
    return { field }
  end
  local channels, channel_shape = {}, { table.unpack(self.shape) }
  table.remove(channel_shape, axis)
  for index = 1, self.shape[axis] do
    channels[index] = self:slice_axis(field, axis, index, index):reshape(channel_shape)
  end
  return channels
end

---Returns the cells from `first` to `last` along an axis of the grid, for a field or a batch of fields.
---@param field bgi.Tensor
---@param axis integer of the grid
---@param first integer
---@param last integer
---@return bgi.Tensor
function Grid:slice_axis(field, axis, first, last)
  local ranges = {}
  for index = 1, axis + field:rank() - #self.shape do
    ranges[index] = {}
  end
  ranges[#ranges] = { first, last }
  return field:slice(table.unpack(ranges))
end

---Returns both cells of every pair of neighbors along an axis, for a field or a batch of fields.
---@param field bgi.Tensor
---@param axis integer of the grid
---@return bgi.Tensor first
---@return bgi.Tensor second
function Grid:get_neighbor_pairs(field, axis)
  local length = self.shape[axis]
  return self:slice_axis(field, axis, 1, length - 1), self:slice_axis(field, axis, 2, length)
end

---Returns the forward differences of a field along an axis, with 0 in the last cell.
---@param field bgi.Tensor
---@param axis integer
---@return bgi.Tensor
function Grid:compute_forward_differences(field, axis)
  local length = self.shape[axis]
  if length == 1 then
    return 0 * field
  end
  local parts = { self:slice_axis(field, axis, 2, length), self:slice_axis(field, axis, length, length) }
  return ops.concat(parts, axis) - field
end

---Returns each cell's sum of squared differences from its neighbors.
---@param field bgi.Tensor
---@return bgi.Tensor
function Grid:compute_local_contrast(field)
  local contrast = 0 * field
  for _, axis in ipairs(self.spatial_axes) do
    local first, second = self:get_neighbor_pairs(field, axis)
    local squares, padding = (second - first) ^ 2, {}
    for _, widths in ipairs { { 1, 0 }, { 0, 1 } } do
      for index = 1, #self.shape do
        padding[index] = index == axis and widths or { 0, 0 }
      end
      contrast = contrast + ops.pad(squares, padding)
    end
  end
  return contrast
end

---Returns the orthonormal DCT-II along each axis and its inverse, for `arrays.multiply_along_axes`.
---@return bgi.Tensor[] forward
---@return bgi.Tensor[] backward
function Grid:make_cosine_transform()
  local forward, backward = {}, {}
  for axis, length in ipairs(self.shape) do
    local cosines = arrays.make_cosine_basis(length, length, length, 0)
    backward[axis] = cosines / ops.sqrt((cosines * cosines):sum(1))
    forward[axis] = backward[axis]:transpose()
  end
  return forward, backward
end

---Returns about `mode_count` of the lowest-frequency cosine modes, as a batch of fields. They are not normalized.
---@param mode_count integer
---@return bgi.Tensor
function Grid:make_smooth_modes(mode_count)
  local modes = ops.ones { 1, 1 }
  local max_order = math.floor(mode_count ^ (1 / math.max(#self.spatial_axes, 1)) + 0.5)
  for axis, length in ipairs(self.shape) do
    local order = self:is_spatial(axis) and math.min(length, max_order) or 1
    local cosines = arrays.make_cosine_basis(length, order, length, 0):transpose():reshape { 1, order, 1, length }
    modes = (modes:reshape { #modes, 1, -1, 1 } * cosines):reshape { #modes * order, -1 }
  end
  return modes:reshape(arrays.make_batch_shape(#modes, self.shape))
end

return Grid

-- Panels for an array of any rank: one in color for an RGB image, and otherwise one for each channel. Three axes that
-- are not channels are shown as orthogonal slices. The panel options may have the array's `spatial_rank`.

local Grid = require "bgi.domain.grid"
local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local MAX_CHANNEL_PANELS = 16 -- spread evenly over the channels

local channels = {}

---Surplus leading axes are reduced to their middle index.
---@param array bgi.Tensor
---@param channel_rank 0|1
---@param options bgi.PanelOptions
---@return table
local function make_panel(array, channel_rank, options)
  while array:rank() > 3 + channel_rank do
    array = array[(#array + 1) // 2]
  end
  local panel = tree.merge({ image = array:rank() == 0 and array:reshape { 1 } or array }, options)
  panel.spatial_rank = array:rank() == 3 + channel_rank and 3 or nil
  return panel
end

---Whether an array is an image or a volume whose last axis holds three channels.
---@param array bgi.Tensor
---@param spatial_rank? integer
---@return boolean
function channels.is_rgb(array, spatial_rank)
  local shape = array:shape()
  local is_last_axis_channels = Grid.new(shape, spatial_rank):find_channel_axis() == #shape
  return is_last_axis_channels and shape[#shape] == 3 and #shape == (spatial_rank or #shape - 1) + 1 and #shape > 2
end

---Returns one panel for each channel, or one for an array without channels. `scale` names one scale for each channel.
---@param array bgi.Tensor
---@param options bgi.PanelOptions
---@return table[]
function channels.make_panels(array, options)
  local rank, panels = options.spatial_rank, {}
  if rank and array:rank() > rank + 1 then
    local shape = { table.unpack(array:shape(), 1, rank) }
    table.insert(shape, -1)
    array = array:reshape(shape)
  end
  local channel_arrays = Grid.new(array:shape(), rank):split_channels(array)
  for index, channel in ipairs(arrays.subsample_indices(#channel_arrays, MAX_CHANNEL_PANELS)) do
    local panel = make_panel(channel_arrays[channel], 0, options)
    panel.title = channel_arrays[2] and ("%s, channel %d"):format(options.title, channel) or options.title
    panel.scale = options.scale and channel > 1 and ("%s %d"):format(options.scale, channel) or options.scale
    panels[index] = panel
  end
  return panels
end

---Returns the panel of an RGB array in color.
---@param array bgi.Tensor
---@param options bgi.PanelOptions
---@return table
function channels.make_color_panel(array, options)
  return make_panel(array, 1, options)
end

---Returns the panel of the RMS over the last axis. It suits an SD or a residual, which color cannot show with a scale.
---@param array bgi.Tensor
---@param options bgi.PanelOptions
---@return table
function channels.make_rms_panel(array, options)
  local panel = make_panel(ops.sqrt((array * array):mean(-1)), 0, options)
  panel.title, panel.colormap = options.title .. " (RMS over RGB)", "sd"
  return panel
end

return channels

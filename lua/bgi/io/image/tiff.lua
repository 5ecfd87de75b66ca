-- TIFF. The frames of a hyperstack get the axes that the first page's description declares.

local check = require "bgi.util.check"
local core = require "bgi.core.io"
local file = require "bgi.io.file"
local geometry = require "bgi.io.geometry"
local json = require "bgi.util.json"

local tiff = {}

local MAX_RANK, MAX_CHANNELS = 6, 4
local CENTIMETERS = { m = 100, mm = 0.1, um = 1e-4 }

---@param description string as ImageJ, OME or tifffile write it
---@return number[] sizes of the declared axes, slowest first; tifffile's include those of a frame
local function parse_axis_sizes(description)
  local sizes, ome_order = {}, description:match 'DimensionOrder="XY(%u%u%u)"'
  if description:find "^ImageJ=" then
    for index, name in ipairs { "frames", "slices", "channels" } do
      sizes[index] = tonumber(description:match("\n" .. name .. "=(%d+)")) or 1
    end
  elseif ome_order then
    for axis in ome_order:reverse():gmatch "." do
      sizes[#sizes + 1] = tonumber(description:match("%sSize" .. axis .. '="(%d+)"')) or 1
    end
  else
    for size in (description:match '^{.-"shape": *(%b[])' or ""):gmatch "%d+" do
      sizes[#sizes + 1] = tonumber(size)
    end
  end
  return sizes
end

---Splits the first axis into the leading declared axes whose sizes multiply to the frame count, if there are such.
---@param frames bgi.Tensor
---@param description string
---@return bgi.Tensor
local function split_frame_axis(frames, description)
  local shape, product = {}, 1.0
  for _, size in ipairs(parse_axis_sizes(description)) do
    shape[#shape + 1], product = size > 1 and size or nil, product * size
    if product == #frames and #shape + frames:rank() - 1 <= MAX_RANK then
      return frames:reshape(table.move(frames:shape(), 2, frames:rank(), #shape + 1, shape))
    end
  end
  return frames
end

---@param path string
---@param options bgi.LoadOptions
---@return bgi.Tensor pixels
---@return integer channel_count
function tiff.read(path, options)
  local pixels, channel_count, is_rgb, description = core.tiff(path, options.indices)
  file.expect(pixels, channel_count)
  if options.grey and channel_count > 2 and not is_rgb then
    file.reject("grey = true requires grayscale or RGB, but it has %d bands; load it and select one", channel_count)
  end
  local has_frame_axis = pixels:rank() == (channel_count == 1 and 3 or 4)
  return has_frame_axis and split_frame_axis(pixels, description) or pixels, channel_count
end

---A last axis of up to 4 after at least two others is channels, and the axes before the rows are pages. The description
---has the shape as tifffile writes it, and the spacing of every axis.
---@param value any
---@param options bgi.EncodeOptions
---@return string[]
function tiff.encode(value, options)
  local array = file.to_tensor(value)
  local shape = array:shape()
  if #shape < 2 then
    file.reject("the array is %s, expected at least rows and columns", check.format_shape(shape))
  end
  local has_channels = #shape > 2 and shape[#shape] <= MAX_CHANNELS
  local row_axis, parsed = #shape - (has_channels and 2 or 1), geometry.parse(options.geometry, shape)
  local pages = array:reshape { -1, shape[row_axis], shape[row_axis + 1], has_channels and shape[#shape] or 1 }
  local metadata = {
    shape = shape,
    spacing = options.geometry and parsed.spacing,
    unit = parsed.unit,
    affine = parsed.affine,
  }
  local factor = CENTIMETERS[parsed.unit] or 1
  local height, width = parsed.spacing[row_axis] * factor, parsed.spacing[row_axis + 1] * factor
  local description = json.encode(metadata):gsub("\n *", "")
  return { file.expect(core.encode_tiff(pages, description, width, height, parsed.unit ~= nil)) }
end

return tiff

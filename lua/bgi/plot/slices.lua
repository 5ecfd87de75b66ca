-- Three orthogonal slices of a volume as one image. The slice across axis 1 is at the top left. That across axis 3 is
-- to its right and shares its rows, and that across axis 2 is below it and shares its columns. NaN fills the rest.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local CELLS_PER_GAP = 32

---@param function_name string
---@param volume bgi.Tensor with any channels last
---@param indices? integer[] of the slices
---@return bgi.Tensor image with one axis of channels
local function make_slice_image(function_name, volume, indices)
  local depth, height, width = table.unpack(volume:shape())
  indices = indices or { (depth + 1) // 2, (height + 1) // 2, (width + 1) // 2 }
  if #indices ~= 3 or indices[1] > depth or indices[2] > height or indices[3] > width then
    local message = "%s: slices is { %s }, expected three indices within %dx%dx%d"
    check.raise_error(message, function_name, table.concat(indices, ", "), depth, height, width)
  end
  volume = volume:reshape { depth, height, width, -1 }
  local channel_count, gap = volume:shape()[4], (math.max(height, width) - 1) // CELLS_PER_GAP + 1
  if channel_count == 2 or channel_count > 4 then
    local message = "%s: the volume has %d channels, expected one, or three or four for color"
    check.raise_error(message, function_name, channel_count)
  end
  local image = ops.full({ height + gap + depth, width + gap + depth, channel_count }, 0 / 0)
  image:set({ 1, height }, { 1, width }, volume[indices[1]])
  image:set({ -depth, -1 }, { 1, width }, volume:slice({}, indices[2]))
  return image:set({ 1, height }, { -depth, -1 }, volume:slice({}, {}, indices[3]):transpose { 2, 1, 3 })
end

return make_slice_image

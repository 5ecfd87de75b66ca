-- GIF. stb_image decodes each frame as a file of its own, and the frames are composited here: its reader of animations
-- stops silently at a corrupt frame, and reads out of bounds for the disposal method "restore to previous".

local core = require "bgi.core.io"
local file = require "bgi.io.file"
local ops = require "bgi.tensor"
local palette = require "bgi.io.image.palette"

local gif = {}

local EXTENSION, IMAGE, TRAILER, GRAPHIC_CONTROL = 0x21, 0x2C, 0x3B, 0xF9
local HAS_PALETTE, INTERLACED, GLOBAL_PALETTE_OF_256 = 0x80, 0x40, 0x87
local RESTORE_BACKGROUND, RESTORE_PREVIOUS = 2, 3
local MAX_PIXELS_PER_BYTE, MAX_ELEMENTS, OPAQUE = 4096, 1 << 31, 255

---@class (private) bgi.GifFrame
---@field rows integer[] the first and the last on the canvas
---@field columns integer[]
---@field indices bgi.Tensor
---@field colors bgi.Tensor
---@field disposal? integer
---@field transparent_index? integer

---@param format string for `string.unpack`
---@param bytes string
---@param position integer
---@return any ...
local function unpack_fields(format, bytes, position)
  if position + format:packsize() - 1 > #bytes then
    file.reject "it is cut short"
  end
  return format:unpack(bytes, position)
end

---@param bytes string
---@param position integer
---@return integer position after the terminator of the sub-blocks
local function skip_sub_blocks(bytes, position)
  repeat
    local size = unpack_fields("B", bytes, position)
    position = position + size + 1
  until size == 0
  return position
end

---@param bytes string
---@param position integer
---@param flags integer
---@return bgi.Tensor? colors
---@return integer position after the palette
local function parse_palette(bytes, position, flags)
  local entry_count = flags & HAS_PALETTE ~= 0 and 2 << (flags & 7) or 0
  return entry_count > 0 and palette.parse(bytes, position - 1, entry_count, 3) or nil, position + 3 * entry_count
end

---@param frame table receives the fields of the image
---@param bytes string
---@param position integer after the image separator
---@return integer position after the image
local function parse_image(frame, bytes, position)
  local left, top, width, height, flags, palette_position = unpack_fields("<I2I2I2I2B", bytes, position)
  local colors, data_position = parse_palette(bytes, palette_position, flags)
  position = skip_sub_blocks(bytes, data_position + 1)
  local pixels = file.expect(core.stb(table.concat {
    ("<c6I2I2Bxx"):pack("GIF89a", width, height, GLOBAL_PALETTE_OF_256),
    palette.encode_identity(3),
    ("<BI2I2I2I2B"):pack(IMAGE, 0, 0, width, height, flags & INTERLACED),
    bytes:sub(data_position, position - 1),
    string.char(TRAILER),
  }))
  if pixels:slice({}, {}, 4):min():item() < OPAQUE then
    file.reject("a frame has data for fewer than its %dx%d pixels", height, width)
  end
  frame.rows, frame.columns = { top + 1, top + height }, { left + 1, left + width }
  frame.indices, frame.colors = pixels:slice({}, {}, 1), colors or frame.colors or file.reject "a frame has no palette"
  return position
end

---@param bytes string
---@param position integer of the first block
---@param global_colors? bgi.Tensor
---@return bgi.GifFrame[]
local function parse_frames(bytes, position, global_colors)
  local frames, frame = {}, { colors = global_colors }
  while unpack_fields("B", bytes, position) ~= TRAILER do
    local block_type, label = unpack_fields("BB", bytes, position)
    if block_type == IMAGE then
      position = parse_image(frame, bytes, position + 1)
      frames[#frames + 1], frame = frame, { colors = global_colors }
    elseif block_type == EXTENSION then
      if label == GRAPHIC_CONTROL then
        local flags, transparent_index = unpack_fields("xxxBxxB", bytes, position)
        frame.disposal, frame.transparent_index = flags >> 2 & 7, flags & 1 == 1 and transparent_index or nil
      end
      position = skip_sub_blocks(bytes, position + 2)
    else
      file.reject("it has an unknown block of type %d at byte %d", block_type, position)
    end
  end
  return frames[1] and frames or file.reject "it has no frame" --[[@as bgi.GifFrame[] ]]
end

---@param frame bgi.GifFrame
---@param indices bgi.Tensor
---@return bgi.Tensor pixels RGBA
local function convert_to_rgba(frame, indices)
  local colors = ops.concat({ frame.colors, ops.zeros { #frame.colors, 1 } + OPAQUE }, 2)
  if frame.transparent_index then
    -- The transparent index may lie beyond the palette.
    local padding = ops.zeros { math.max(frame.transparent_index + 1 - #colors, 1), 4 }
    colors = frame.transparent_index < #colors and colors or ops.concat { colors, padding }
    colors:set(frame.transparent_index + 1, 4, 0)
  end
  return palette.apply(colors, indices)
end

---@param frames bgi.GifFrame[]
---@param shape integer[] of the canvas
---@param background_index integer
---@param return_indices? boolean
---@return bgi.Tensor images frames by rows by columns by RGBA, or by one index
local function composite_frames(frames, shape, background_index, return_indices)
  local images = ops.zeros { #frames, shape[1], shape[2], return_indices and 1 or 4 }
  local canvas
  for frame_index, frame in ipairs(frames) do
    ---@param indices bgi.Tensor
    ---@return bgi.Tensor
    local function get_pixels(indices)
      return return_indices and indices:reshape { #indices, -1, 1 } or convert_to_rgba(frame, indices)
    end
    local fill_index = frame.transparent_index or math.min(background_index, #frame.colors - 1)
    local background = get_pixels(ops.tensor { { fill_index } })
    canvas = canvas or images[1] + background
    local previous, pixels = canvas:slice(frame.rows, frame.columns), get_pixels(frame.indices)
    local is_drawn = (frame.indices - (frame.transparent_index or -1)):reshape { #pixels, -1, 1 }
    images:set(frame_index, canvas:set(frame.rows, frame.columns, ops.where(is_drawn, pixels, previous)))
    if frame.disposal == RESTORE_BACKGROUND then
      canvas:set(frame.rows, frame.columns, 0 * previous + background)
    elseif frame.disposal == RESTORE_PREVIOUS then
      canvas:set(frame.rows, frame.columns, previous)
    end
  end
  return images
end

---Several frames become a first axis. There is an alpha channel only if a composited pixel is transparent.
---@param bytes string
---@param return_indices? boolean
---@return bgi.Tensor pixels
---@return integer channel_count
function gif.decode(bytes, return_indices)
  local _, columns, rows, flags, background_index, palette_position = unpack_fields("<c6I2I2BBx", bytes, 1)
  local global_colors, position = parse_palette(bytes, palette_position, flags)
  local frames = parse_frames(bytes, position, global_colors)
  if rows * columns > MAX_PIXELS_PER_BYTE * #bytes or 4 * #frames * rows * columns > MAX_ELEMENTS then
    file.reject("it claims to hold %dx%dx%d, which its %d bytes cannot", #frames, rows, columns, #bytes)
  end
  for index, frame in ipairs(frames) do
    if frame.rows[2] > rows or frame.columns[2] > columns then
      file.reject("its frame %d extends beyond the %dx%d canvas", index, rows, columns)
    elseif return_indices and frame.colors ~= frames[1].colors then
      file.reject("indices = true requires one palette, but its frame %d has its own", index)
    end
  end
  local flat = composite_frames(frames, { rows, columns }, background_index, return_indices):reshape {
    #frames * rows * columns, -1 }
  if not return_indices and flat:slice({}, 4):min():item() == OPAQUE then
    flat = flat:slice({}, { 1, 3 })
    flat = palette.is_gray(flat) and flat:slice({}, { 1, 1 }) or flat
  end
  local channel_count = flat:shape()[2]
  local shape = { #frames, rows, columns, channel_count > 1 and channel_count or nil }
  return flat:reshape { table.unpack(shape, frames[2] and 1 or 2) }, channel_count
end

return gif

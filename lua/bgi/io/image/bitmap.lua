-- BMP and TGA, through stb_image.

local core = require "bgi.core.io"
local file = require "bgi.io.file"
local palette = require "bgi.io.image.palette"

local bitmap = {}

local BMP_FILE_HEADER_SIZE, BMP_INFO_HEADER_SIZE, BMP_OS2_HEADER_SIZE = 14, 40, 12
local TGA_HEADER_SIZE, TGA_RIGHT_TO_LEFT = 18, 0x10

---@param format string for `string.unpack`
---@param bytes string
---@return any ...
local function unpack_header(format, bytes)
  if #bytes < format:packsize() then
    file.reject "it is cut short"
  end
  return format:unpack(bytes)
end

---@param bytes string
---@return bgi.Tensor pixels
---@return integer channel_count
local function decode_pixels(bytes)
  local pixels, channel_count = core.stb(bytes)
  return file.expect(pixels, channel_count), channel_count
end

---@param entries bgi.Tensor rows of blue, green, red and optionally alpha
---@param indices bgi.Tensor
---@return bgi.Tensor pixels with one channel if the palette is gray
---@return integer channel_count
local function apply_bgr_palette(entries, indices)
  local channel_count = entries:shape()[2]
  local colors = entries:transpose():take({ 3, 2, 1, channel_count == 4 and 4 or nil }):transpose()
  if channel_count == 3 and palette.is_gray(colors) then
    return palette.apply(colors:slice({}, { 1, 1 }), indices):reshape(indices:shape()), 1
  end
  return palette.apply(colors, indices), channel_count
end

---@param bytes string
---@param return_indices? boolean
---@return bgi.Tensor pixels
---@return integer channel_count
function bitmap.decode_bmp(bytes, return_indices)
  local _, data_offset, header_size = unpack_header("<c10I4I4", bytes)
  local is_os2 = header_size == BMP_OS2_HEADER_SIZE
  local _, columns, rows, bits, compression, _, color_count =
    unpack_header(is_os2 and "<c18I2I2xxI2" or "<c18i4i4xxI2I4c12I4", bytes)
  if not is_os2 and (compression == 1 or compression == 2) then
    file.reject "it is a run-length encoded BMP; save it uncompressed"
  elseif bits > 8 then
    return decode_pixels(bytes)
  end
  local identity = palette.encode_identity(4)
  local new_offset = BMP_FILE_HEADER_SIZE + BMP_INFO_HEADER_SIZE + #identity
  local header = ("<c10I4I4i4i4I2I2I4c20"):pack("BM", new_offset, BMP_INFO_HEADER_SIZE, columns, rows, 1, bits,
    is_os2 and 0 or compression, "")
  local indices = decode_pixels(header .. identity .. bytes:sub(data_offset + 1)):slice({}, {}, 1)
  if return_indices then
    return indices, 1
  end
  local palette_offset, entry_size = BMP_FILE_HEADER_SIZE + header_size, is_os2 and 3 or 4
  local entry_count = math.min(color_count and color_count > 0 and color_count or 1 << bits,
    (data_offset - palette_offset) // entry_size)
  return apply_bgr_palette(palette.parse(bytes, palette_offset, entry_count, entry_size):slice({}, { 1, 3 }), indices)
end

---@param bytes string
---@param return_indices? boolean
---@return bgi.Tensor pixels
---@return integer channel_count
function bitmap.decode_tga(bytes, return_indices)
  local id_size, has_palette, image_type, first_index, entry_count, entry_bits, _, bits, descriptor =
    unpack_header("<BBBI2I2Bc8BB", bytes)
  local palette_offset = TGA_HEADER_SIZE + id_size
  if has_palette == 1 and not (image_type % 8 == 1 and bits == 8 and (entry_bits == 24 or entry_bits == 32)) then
    file.reject("its palette has %d-bit indices and %d-bit entries, expected 8 and 24 or 32", bits, entry_bits)
  end
  -- Without its palette, an image of type 1 or 9 is a grayscale image of type 3 or 11.
  local pixels, channel_count = decode_pixels(has_palette == 0 and bytes
    or ("<xxBc5"):pack(image_type + 2, "") .. bytes:sub(9, TGA_HEADER_SIZE)
    .. bytes:sub(palette_offset + entry_count * entry_bits // 8 + 1))
  if descriptor & TGA_RIGHT_TO_LEFT ~= 0 then
    pixels = pixels:slice({}, { pixels:shape()[2], 1, -1 })
  end
  if has_palette == 0 or return_indices then
    return pixels, channel_count
  end
  return apply_bgr_palette(palette.parse(bytes, palette_offset, entry_count, entry_bits // 8), pixels - first_index)
end

return bitmap

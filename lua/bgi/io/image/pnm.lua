-- Netpbm images (PBM, PGM and PPM), binary or ASCII. A binary raster is a plain big-endian array. stb_image is not
-- used: it lacks PBM and ASCII, and the byte order of its 16-bit samples depends on its version.

local core = require "bgi.core.io"
local file = require "bgi.io.file"
local ops = require "bgi.tensor"

local pnm = {}

local MAX_SAMPLE, MAX_DIGITS = 65535, 9

---@param bytes string
---@param position integer
---@param pattern string of the digits
---@return integer value the next one, after whitespace and comments
---@return integer position after its last digit
local function parse_integer(bytes, position, pattern)
  position = bytes:match("^%s*()", position)
  while bytes:find("^#", position) do
    position = bytes:match("^[^\r\n]*%s*()", position)
  end
  local digits = bytes:match(pattern, position)
  if not digits or #digits > MAX_DIGITS then
    file.reject("it is cut short or corrupt: expected an integer at byte %d", position)
  end
  return tonumber(digits) --[[@as integer]], position + #digits
end

---@param bytes string
---@param position integer
---@param shape integer[]
---@param pattern string of one sample
---@return bgi.Tensor samples
---@return integer position after the raster
local function parse_ascii_raster(bytes, position, shape, pattern)
  local samples = {}
  for index = 1, math.min(shape[1] * shape[2] * (shape[3] or 1), #bytes) do
    samples[index], position = parse_integer(bytes, position, pattern)
  end
  return ops.tensor(samples):reshape(shape), position
end

---Each row of a binary PBM is padded to whole bytes, with the most significant bit first.
---@param bytes string
---@param offset integer
---@param shape integer[]
---@return bgi.Tensor bits
---@return integer position after the raster
local function unpack_bits(bytes, offset, shape)
  local packed = file.expect(core.decode_elements(bytes, offset, ">u1", { shape[1], (shape[2] + 7) // 8, 1 }))
  local shifted = ops.floor(packed / ops.tensor { 128, 64, 32, 16, 8, 4, 2, 1 })
  local bits = shifted - 2 * ops.floor(shifted / 2)
  return bits:reshape({ shape[1], -1 }):slice({}, { 1, shape[2] }), offset + packed:count() + 1
end

---@param bytes string
---@param position integer of the image's signature
---@return bgi.Tensor pixels
---@return integer position after the image
local function decode_frame(bytes, position)
  local variant = tonumber(bytes:match("^P([1-6])", position))
    or file.reject("it has data after the raster, at byte %d", position)
  local is_bitmap, shape, max_value = variant % 3 == 1, { 0, 0, variant % 3 == 0 and 3 or nil }, 1
  shape[2], position = parse_integer(bytes, position + 2, "^%d+")
  shape[1], position = parse_integer(bytes, position, "^%d+")
  if not is_bitmap then
    max_value, position = parse_integer(bytes, position, "^%d+")
  end
  if math.min(shape[1], shape[2], max_value) == 0 or max_value > MAX_SAMPLE then
    file.reject("its header is corrupt: the size is %dx%d and maxval is %d", shape[1], shape[2], max_value)
  end
  local samples
  if variant <= 3 then
    samples, position = parse_ascii_raster(bytes, position, shape, is_bitmap and "^%d" or "^%d+")
  elseif not bytes:find("^%s", position) then
    file.reject("it is cut short or corrupt: expected whitespace at byte %d", position)
  elseif is_bitmap then
    samples, position = unpack_bits(bytes, position, shape)
  else
    local sample_size = max_value > 255 and 2 or 1
    samples = file.expect(core.decode_elements(bytes, position, ">u" .. sample_size, shape))
    position = position + sample_size * samples:count() + 1
  end
  if samples:max():item() > max_value then
    file.reject("it has a sample of %d, but maxval is %d", samples:max():item(), max_value)
  end
  return is_bitmap and 1 - samples or samples, position -- in PBM, 1 is black
end

---Concatenated images become a first axis.
---@param bytes string
---@return bgi.Tensor pixels
---@return integer channel_count
function pnm.decode(bytes)
  local frames, position = {}, 1 ---@type bgi.Tensor[], integer?
  while position do
    local frame, end_position = decode_frame(bytes, position)
    frames[#frames + 1], position = frame, bytes:find("%S", end_position)
    if table.concat(frame:shape(), "x") ~= table.concat(frames[1]:shape(), "x") then
      file.reject("its image %d differs from the first in size or type", #frames)
    end
  end
  return frames[2] and ops.stack(frames) or frames[1], frames[1]:shape()[3] or 1
end

return pnm

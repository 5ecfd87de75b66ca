-- Images. The format is identified by its signature, since extensions are often wrong.

local bitmap = require "bgi.io.image.bitmap"
local core = require "bgi.core.io"
local file = require "bgi.io.file"
local gif = require "bgi.io.image.gif"
local ops = require "bgi.tensor"
local pnm = require "bgi.io.image.pnm"
local tiff = require "bgi.io.image.tiff"

local image = { encode = tiff.encode } -- the only image format that holds any values

---One value for each pixel, with the weights of ITU-R BT.601. Equal channels give exactly their value.
---@param pixels bgi.Tensor
---@param channel_count integer
---@return bgi.Tensor
local function convert_to_gray(pixels, channel_count)
  local shape, flat = pixels:shape(), pixels:reshape { -1, channel_count }
  table.remove(shape)
  if channel_count < 3 then
    return flat:slice({}, 1):reshape(shape)
  end
  local weights = ops.tensor({ 299, 587, 114 }, pixels:dtype())
  return (ops.matmul(flat:slice({}, { 1, 3 }), weights) / 1000):reshape(shape)
end

---libpng decodes only the first frame of an animated PNG.
---@param bytes string
local function check_png_frame_count(bytes)
  local position = 9
  while position + 11 <= #bytes do
    local length, chunk_type, frame_count = (">I4c4I4"):unpack(bytes, position)
    if chunk_type == "acTL" and frame_count > 1 then
      file.reject("it is an animated PNG of %d frames; save them as a TIFF or as separate files", frame_count)
    end
    position = position + length + 12
  end
end

---@param path string
---@param options bgi.LoadOptions
---@return bgi.Tensor? pixels
---@return any channel_count or the cause of the failure
local function decode_image(path, options)
  local stream <close> = file.open(path)
  local signature = stream:read(4) or file.reject "it is empty"
  if signature:find "^II[*+]\0" or signature:find "^MM\0[*+]" then
    return tiff.read(path, options)
  end
  local bytes = file.read(path)
  if signature == "\x89PNG" then
    check_png_frame_count(bytes)
    return core.png(bytes, options.indices)
  elseif signature:find "^\xFF\xD8" then
    return core.jpeg(bytes)
  elseif signature == "GIF8" then
    return gif.decode(bytes, options.indices)
  elseif signature:find "^P[1-6][%s#]" then
    return pnm.decode(bytes)
  elseif signature:find "^BM" then
    return bitmap.decode_bmp(bytes, options.indices)
  elseif signature:find "^.[\0\1][\1\2\3\9\10\11]" then -- TGA has no signature; these are its color map and image types
    return bitmap.decode_tga(bytes, options.indices)
  end
  return nil, "it is not a PNG, JPEG or TIFF image, nor a BMP, GIF, TGA or PNM image"
end

---@param path string
---@param options bgi.LoadOptions
---@return bgi.Tensor
function image.read(path, options)
  local decoded, channel_count = decode_image(path, options)
  local pixels = file.expect(decoded, channel_count)
  return options.grey and channel_count > 1 and convert_to_gray(pixels, channel_count) or pixels
end

return image

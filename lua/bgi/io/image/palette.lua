-- Palettes of BMP, GIF and TGA. stb_image always applies the palette and does not check the indices, so it is given an
-- identity palette, which makes it return the indices, and the file's palette is applied here.

local core = require "bgi.core.io"
local file = require "bgi.io.file"

local palette = {}

---@param entry_size integer in bytes
---@return string bytes 256 entries, each filled with its index
function palette.encode_identity(entry_size)
  local entries = {}
  for index = 0, 255 do
    entries[index + 1] = string.char(index):rep(entry_size)
  end
  return table.concat(entries)
end

---@param bytes string
---@param offset integer
---@param entry_count integer
---@param entry_size integer in bytes
---@return bgi.Tensor colors one row for each entry
function palette.parse(bytes, offset, entry_count, entry_size)
  return (file.expect(core.decode_elements(bytes, offset, "<u1", { entry_count, entry_size })))
end

---@param colors bgi.Tensor one row of RGB for each entry
---@return boolean
function palette.is_gray(colors)
  return (colors - colors:slice({}, { 1, 1 })):norm():item() == 0
end

---@param colors bgi.Tensor
---@param indices bgi.Tensor rows by columns, from 0
---@return bgi.Tensor pixels rows by columns by channels
function palette.apply(colors, indices)
  local min_index, max_index = indices:min():item(), indices:max():item()
  if min_index < 0 or max_index >= #colors then
    file.reject("it has palette indices from %d to %d, expected 0 to %d", min_index, max_index, #colors - 1)
  end
  return colors:take(indices:reshape { -1 } + 1):reshape { #indices, indices:shape()[2], -1 }
end

return palette

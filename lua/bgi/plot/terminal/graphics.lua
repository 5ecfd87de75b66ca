-- Encodes a canvas as escape sequences, with one function for each terminal graphics protocol.

local encoders = {}

local BASE64_DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
local KITTY_CHUNK_SIZE = 4096
local MAX_SIXEL_COLORS = 256

---@param bytes string
---@return string
local function encode_base64(bytes)
  return (bytes:gsub("..?.?", function(group)
    local bits, text = (">I3"):unpack(group .. "\0\0"), ""
    for digit_index = 0, 3 do
      local digit = (bits >> 18 - 6 * digit_index & 63) + 1
      text = text .. (digit_index <= #group and BASE64_DIGITS:sub(digit, digit) or "=")
    end
    return text
  end))
end

---@param canvas any
---@return string
function encoders.kitty(canvas)
  local text, chunks = encode_base64(canvas:png()), {}
  for start = 1, #text, KITTY_CHUNK_SIZE do
    local keys, has_more = start == 1 and "a=T,f=100,q=2," or "", start + KITTY_CHUNK_SIZE <= #text and 1 or 0
    chunks[#chunks + 1] = ("\27_G%sm=%d;%s\27\\"):format(keys, has_more, text:sub(start, start + KITTY_CHUNK_SIZE - 1))
  end
  return table.concat(chunks) .. "\n"
end

---@param canvas any
---@return string
function encoders.iterm(canvas)
  local png = canvas:png()
  return ("\27]1337;File=inline=1;size=%d:%s\a\n"):format(#png, encode_base64(png))
end

---Quantizes colors into growing cubes until they fit the palette. A cube keeps its first color, so white is exact.
---@param pixels string
---@return string[] palette
---@return table<string, integer> entries of each color in the palette
local function build_palette(pixels)
  local colors, is_listed = {}, {}
  for color in pixels:gmatch "..." do
    colors[#colors + 1], is_listed[color] = not is_listed[color] and color or nil, true
  end
  local cube_size = 0
  local palette, entries
  repeat
    local cubes = {}
    cube_size, palette, entries = cube_size + 1 + cube_size // 4, {}, {}
    for _, color in ipairs(colors) do
      local red, green, blue = color:byte(1, 3)
      local cube = red // cube_size << 16 | green // cube_size << 8 | blue // cube_size
      if not cubes[cube] then
        palette[#palette + 1], cubes[cube] = color, #palette
      end
      entries[color] = cubes[cube]
    end
  until #palette <= MAX_SIXEL_COLORS
  return palette, entries
end

---Run-length encodes one color of a band, from the bit mask of its rows in each column.
---@param columns table<integer, integer>
---@param width integer
---@return string
local function encode_sixel_runs(columns, width)
  local runs, start = {}, 1
  for x = 2, width + 1 do
    if columns[x] ~= columns[start] then
      local character, length = string.char(63 + (columns[start] or 0)), x - start
      runs[#runs + 1], start = length > 3 and "!" .. length .. character or character:rep(length), x
    end
  end
  return table.concat(runs)
end

---Sixel draws bands of six rows, one color at a time.
---@param canvas any
---@return string
function encoders.sixel(canvas)
  local pixels, width, height = canvas:pixels()
  local palette, entries = build_palette(pixels)
  local parts = { ('\27Pq"1;1;%d;%d'):format(width, height) }
  for index, color in ipairs(palette) do
    local percents = color:gsub(".", function(level) return ";" .. (100 * level:byte() + 127) // 255 end)
    parts[#parts + 1] = ("#%d;2%s"):format(index - 1, percents)
  end
  for top = 0, height - 1, 6 do
    local band = {}
    for offset = top * width, math.min(top + 6, height) * width - 1 do
      local entry, x = entries[pixels:sub(3 * offset + 1, 3 * offset + 3)], offset % width + 1
      band[entry] = band[entry] or {}
      band[entry][x] = (band[entry][x] or 0) | 1 << offset // width - top
    end
    for entry = 0, #palette - 1 do
      parts[#parts + 1] = band[entry] and ("#%d%s$"):format(entry, encode_sixel_runs(band[entry], width))
    end
    parts[#parts + 1] = top + 6 < height and "-" or "\27\\\n"
  end
  return table.concat(parts)
end

return encoders

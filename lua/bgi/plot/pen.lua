-- A figure's style, and text and shapes on its canvas. Every length is multiplied by the zoom here, once.

local check = require "bgi.util.check"
local core = require "bgi.core.plot"
local json = require "bgi.util.json"

---@class (private) bgi.Pen
---@field canvas any
---@field [string] any the lengths, in pixels
local Pen = {}
Pen.__index = Pen

local LENGTHS = {
  field_size = 336, -- of a square field
  chart_width = 460,
  heading_size = 27,
  title_size = 22,
  label_size = 20,
  tick_size = 18,
  tick_length = 6,
  padding = 7,
  gap = 22, -- between panels
  colorbar_width = 14,
  stroke_width = 2.4,
  hairline_width = 1.2,
}

Pen.FIELD_SIZE, Pen.FOREGROUND, Pen.GRID, Pen.WHITE = LENGTHS.field_size, 0x222222, 0xE9E9E9, 0xFFFFFF

-- The palette of Okabe and Ito, which is distinguishable under the common kinds of color blindness.
local COLOR_CYCLE = { "blue", "red", "green", "purple", "orange", "cyan", "black", "grey" }
local COLORS = {
  blue = 0x0072B2,
  red = 0xD55E00,
  green = 0x009E73,
  purple = 0xCC79A7,
  orange = 0xE69F00,
  cyan = 0x56B4E9,
  yellow = 0xF0E442,
  black = Pen.FOREGROUND,
  grey = 0x888888,
  white = Pen.WHITE,
}

---@param function_name string
---@param color string|integer a name, "#rrggbb", or a position in the cycle
---@return integer
function Pen.parse_color(function_name, color)
  if type(color) == "number" then
    return COLORS[COLOR_CYCLE[(color - 1) % #COLOR_CYCLE + 1]]
  elseif color:find "^#%x%x%x%x%x%x$" then
    return tonumber(color:sub(2), 16)
  end
  local name = color == "gray" and "grey" or color
  return COLORS[check.choice(function_name, "a color that is not '#rrggbb'", name, check.get_sorted_keys(COLORS))]
end

---@param value number
---@return integer
function Pen.round(value)
  return math.floor(value + 0.5)
end

---@param zoom number
---@return bgi.Pen
function Pen.new(zoom)
  local pen = setmetatable({ zoom = zoom }, Pen)
  for name, length in pairs(LENGTHS) do
    pen[name] = name == "stroke_width" and length * zoom or math.max(1, Pen.round(length * zoom))
  end
  return pen
end

local MAX_CHARACTERS = 2000

---@param text string
---@return integer[]
local function get_code_points(text)
  local codes = {}
  for _, code in utf8.codes(json.replace_invalid_utf8(text:sub(1, MAX_CHARACTERS))) do
    codes[#codes + 1] = math.max(code, 32)
  end
  return codes
end

---@param text string
---@param size number
---@return integer
function Pen.measure_text(text, size)
  return math.ceil(core.measure_text_width(get_code_points(text), size))
end

---@class (private) bgi.TextBlock
---@field [integer] string the lines
---@field size number
---@field leading integer
---@field height integer 0 for no text

---Wraps text between words to `width` pixels. A longer word reduces the font size.
---@param text? string
---@param size number
---@param width number
---@return bgi.TextBlock
function Pen.wrap_text(text, size, width)
  local lines, max_word_width = {}, 1
  for paragraph in (text or ""):sub(1, MAX_CHARACTERS):gmatch "[^\n]+" do
    local line = nil
    for word in paragraph:gmatch "[^ ]+" do
      if line and Pen.measure_text(line .. " " .. word, size) > width then
        lines[#lines + 1], line = line, nil
      end
      line = line and line .. " " .. word or word
      max_word_width = math.max(max_word_width, Pen.measure_text(word, size))
    end
    lines[#lines + 1] = line
  end
  lines.size = math.max(1, size * math.max(0.5, math.min(1, width / max_word_width)))
  lines.leading = Pen.round(1.25 * lines.size)
  lines.height = #lines * lines.leading
  return lines
end

---Draws one line of text, with its capitals centered on the point.
---@param text string
---@param size number
---@param x number
---@param y number
---@param anchor number the fraction of the text's length that precedes the point
---@param is_vertical? boolean
function Pen:draw_text(text, size, x, y, anchor, is_vertical)
  local codes = get_code_points(text)
  local offset, baseline_offset = anchor * core.measure_text_width(codes, size), 0.365 * size
  if is_vertical then
    self.canvas:text(codes, size, x + baseline_offset, y + offset, true, Pen.FOREGROUND)
  else
    self.canvas:text(codes, size, x - offset, y + baseline_offset, false, Pen.FOREGROUND)
  end
end

---Draws centered lines that start at `edge`: the top, or the left for vertical text.
---@param block bgi.TextBlock
---@param center number
---@param edge number
---@param is_vertical? boolean
function Pen:draw_paragraph(block, center, edge, is_vertical)
  for position, line in ipairs(block) do
    local middle = edge + (position - 0.5) * block.leading
    local x, y = is_vertical and middle or center, is_vertical and center or middle
    self:draw_text(line, block.size, x, y, 0.5, is_vertical)
  end
end

---Draws a hairline, snapped to whole pixels so that it is sharp.
---@param x number
---@param y number
---@param length number
---@param is_vertical boolean
---@param color? integer
function Pen:draw_rule(x, y, length, is_vertical, color)
  local left, top = Pen.round(is_vertical and x - self.hairline_width / 2 or x),
    Pen.round(is_vertical and y or y - self.hairline_width / 2)
  local width, height = is_vertical and self.hairline_width or length, is_vertical and length or self.hairline_width
  self.canvas:rectangle(left, top, left + width, top + height, color or Pen.FOREGROUND)
end

---@alias bgi.Box { left: integer, top: integer, width: integer, height: integer }

---Draws a hairline just outside a box.
---@param box bgi.Box
---@param color? integer
function Pen:draw_outline(box, color)
  local hairline_width = self.hairline_width
  for _, edge_index in ipairs { 0, 1 } do
    self:draw_rule(box.left - hairline_width, box.top - hairline_width / 2 + edge_index * (box.height + hairline_width),
      box.width + 2 * hairline_width, false, color)
    self:draw_rule(box.left - hairline_width / 2 + edge_index * (box.width + hairline_width), box.top, box.height, true,
      color)
  end
end

return Pen

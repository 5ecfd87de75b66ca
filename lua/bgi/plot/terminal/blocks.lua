-- Panels for any color terminal. A character is two pixels, an upper half block on a background; labels are text.

local Pen = require "bgi.plot.pen"
local core = require "bgi.core.plot"
local layout = require "bgi.plot.layout"
local marks = require "bgi.plot.marks"
local ops = require "bgi.tensor"

local blocks = {}

local MAX_HEIGHT, CHART_WIDTH, CHART_HEIGHT = 64, 72, 32 -- in pixels
local GAP = 2

---Returns the nearest entry of the 256-color palette's color cube and gray ramp.
---@param red integer
---@param green integer
---@param blue integer
---@return integer
local function quantize_color(red, green, blue)
  if math.max(red, green, blue) - math.min(red, green, blue) < 8 and green > 3 and green < 244 then
    return 232 + math.min(23, (green - 3) // 10)
  end
  local index = 0
  for _, level in ipairs { red, green, blue } do
    index = 6 * index + (level < 48 and 0 or math.max(1, (level - 35) // 40))
  end
  return 16 + index
end

---@param canvas any
---@return string[]
local function render_lines(canvas)
  local pixels, width, height = canvas:pixels()
  local has_true_color, lines = os.getenv "COLORTERM" == "truecolor" or os.getenv "COLORTERM" == "24bit", {}
  ---@param x integer
  ---@param y integer
  ---@return string
  local function format_color(x, y)
    local red, green, blue = pixels:byte(3 * (y * width + x) + 1, 3 * (y * width + x) + 3)
    return has_true_color and ("2;%d;%d;%d"):format(red, green, blue) or "5;" .. quantize_color(red, green, blue)
  end
  for y = 0, height - 1, 2 do
    local parts, previous = {}, nil
    for x = 0, width - 1 do
      local codes = ("\27[38;%s;%sm"):format(format_color(x, y),
        y + 1 < height and "48;" .. format_color(x, y + 1) or "49")
      parts[x + 1], previous = codes == previous and "▀" or codes .. "▀", codes
    end
    lines[#lines + 1] = table.concat(parts) .. "\27[0m"
  end
  return lines
end

---@param text string
---@return integer
local function count_visible_characters(text)
  return #text:gsub("\27%[[%d;]*m", ""):gsub("[\x80-\xBF]", "")
end

---@param panel table
---@param terminal_width integer
---@return integer width
---@return integer height
local function compute_panel_size(panel, terminal_width)
  if not panel.fields or panel.stretch then
    return math.min(terminal_width, CHART_WIDTH), CHART_HEIGHT
  end
  local shape, columns = panel.fields[1]:shape(), panel.sheet and panel.columns or 1
  local rows = math.ceil(#panel.fields / columns)
  local zoom = math.min((terminal_width - columns + 1) / (columns * shape[2]),
    (MAX_HEIGHT - rows + 1) / (rows * shape[1]))
  zoom = zoom >= 1 and math.max(1, math.floor(math.min(zoom, 28 / math.max(shape[1], shape[2])))) or zoom
  local width, height = math.max(1, Pen.round(zoom * shape[2])), math.max(1, Pen.round(zoom * shape[1]))
  return columns * (width + 1) - 1, rows * (height + 1) - 1
end

---@param panel table
---@param width integer
---@return string
local function format_scale(panel, width)
  if not panel.fields then
    return ("x %.4g to %.4g, y %.4g to %.4g"):format(panel.x.low, panel.x.high, panel.y.low, panel.y.high)
  end
  local low, high = ("%.4g "):format(panel.color_axis.low), (" %.4g"):format(panel.color_axis.high)
  local length = math.max(8, width - #low - #high)
  local bar = core.canvas(length, 2)
  bar:field(ops.linspace(0, 1, length):reshape { 1, -1 }, 0, 0, length, 2, panel.colormap, 0, 1)
  return low .. render_lines(bar)[1] .. high
end

---@param panel table
---@param terminal_width integer
---@return string[]
local function draw_panel(panel, terminal_width)
  local width, height = compute_panel_size(panel, terminal_width)
  local pen = Pen.new(0.4)
  pen.canvas = core.canvas(width, height)
  marks.draw(pen, panel, { left = 0, top = 0, width = width, height = height })
  local lines = render_lines(pen.canvas)
  if panel.title then
    table.insert(lines, 1, (panel.title:gsub("%c", " ")))
  end
  lines[#lines + 1] = format_scale(panel, width)
  return lines
end

---Draws the panels side by side, wrapping at the terminal's width.
---@param function_name string
---@param panels table[] their options
---@param terminal_width integer in characters
---@return string
function blocks.draw(function_name, panels, terminal_width)
  local lines, first_line, used_width = {}, 0, 0
  for _, panel in ipairs(layout.parse_panels(function_name, panels)) do
    local block, width = panel and draw_panel(panel, terminal_width) or {}, 0
    for _, line in ipairs(block) do
      width = math.max(width, count_visible_characters(line))
    end
    if used_width + width > terminal_width then
      first_line, used_width = #lines, 0
    end
    for index, line in ipairs(block) do
      local previous = lines[first_line + index] or ""
      lines[first_line + index] = previous .. (" "):rep(used_width - count_visible_characters(previous)) .. line
    end
    used_width = used_width + width + GAP
  end
  return table.concat(lines, "\n") .. "\n"
end

return blocks

-- The decorations of a panel (title, ticks, axis labels and color bar), and the margins that they require.

local Pen = require "bgi.plot.pen"
local marks = require "bgi.plot.marks"
local ops = require "bgi.tensor"

local decorations = {}

---Returns the height of a block of text with its padding, or 0 for an empty one.
---@param pen bgi.Pen
---@param block bgi.TextBlock
---@return integer
local function get_padded_height(pen, block)
  return block.height > 0 and block.height + pen.padding or 0
end

---@param pen bgi.Pen
---@param panel table
local function lay_out_axes(pen, panel)
  local margins, label_offset = panel.margins, pen.tick_length + pen.padding
  local x_label_width
  panel.x_ticks, x_label_width = panel.x:make_ticks(panel.width, pen.tick_size, false)
  panel.y_ticks, panel.y_label_width = panel.y:make_ticks(panel.height, pen.tick_size, true)
  panel.x_label_block = Pen.wrap_text(panel.xlabel, pen.label_size, panel.width + pen.gap)
  panel.y_label_block = Pen.wrap_text(panel.ylabel, pen.label_size, panel.height + pen.gap)
  margins.left = label_offset + panel.y_label_width + get_padded_height(pen, panel.y_label_block)
  margins.bottom = label_offset + pen.tick_size + panel.x_label_block.height + pen.padding // 2
  for _, tick in ipairs(panel.x_ticks) do
    local x = panel.x:normalize(tick.value) * panel.width
    margins.right = math.max(margins.right, tick.label and math.ceil(x + x_label_width / 2 - panel.width) or 0)
  end
end

---@param pen bgi.Pen
---@param panel table
local function lay_out_colorbar(pen, panel)
  local color_axis, low, high = panel.color_axis, panel.value_limits[1], panel.value_limits[2]
  -- An arrow at an end indicates values outside the range.
  local data_fractions = { low and color_axis:normalize(low) or 0, high and color_axis:normalize(high) or 0 }
  local bar = {
    underflow_height = math.min(data_fractions[1], data_fractions[2]) < -1e-3 and pen.colorbar_width or 0,
    overflow_height = math.max(data_fractions[1], data_fractions[2]) > 1 + 1e-3 and pen.colorbar_width or 0,
    text = Pen.wrap_text(panel.unit, pen.label_size, math.max(panel.height, pen.field_size // 3) + pen.gap),
  }
  bar.height = math.max(1, panel.height - bar.underflow_height - bar.overflow_height)
  bar.ticks, bar.width = color_axis:make_ticks(bar.height, pen.tick_size, true)
  panel.colorbar_layout = bar
  panel.margins.right = 2 * pen.padding + pen.colorbar_width + pen.tick_length + bar.width +
    get_padded_height(pen, bar.text) + pen.padding // 2
end

---Sets `panel.margins` for a panel of known width and height.
---@param pen bgi.Pen
---@param panel table
function decorations.compute_margins(pen, panel)
  marks.position_legend(pen, panel)
  panel.heading = Pen.wrap_text(panel.title, pen.title_size, math.max(panel.width, pen.field_size // 2) + pen.gap)
  local overhang = pen.tick_size // 2 -- of the labels at the ends of a vertical axis
  panel.margins = {
    left = 0,
    right = 0,
    bottom = overhang // 2,
    top = math.max(overhang,
      get_padded_height(pen, panel.heading)),
  }
  if panel.has_axes then
    lay_out_axes(pen, panel)
  end
  if panel.fields and panel.colorbar then
    lay_out_colorbar(pen, panel)
  end
end

---@param pen bgi.Pen
---@param tick bgi.Tick
---@return integer
local function get_tick_length(pen, tick)
  return tick.label and pen.tick_length or (pen.tick_length + 1) // 2
end

---Returns a tick's pixel coordinate. At the ends of the axis it aligns with the outline.
---@param pen bgi.Pen
---@param fraction number
---@param start integer
---@param length integer
---@return number
local function get_tick_position(pen, fraction, start, length)
  return start - pen.hairline_width / 2 + fraction * (length + pen.hairline_width)
end

---@param pen bgi.Pen
---@param panel table
---@param box bgi.Box
local function draw_axes(pen, panel, box)
  local bottom, label_offset, size = box.top + box.height, pen.tick_length + pen.padding, pen.tick_size
  for _, tick in ipairs(panel.x_ticks) do
    local x = get_tick_position(pen, panel.x:normalize(tick.value), box.left, box.width)
    pen:draw_rule(x, box.top, tick.label and box.height or 0, true, Pen.GRID)
    pen:draw_rule(x, bottom, get_tick_length(pen, tick), true)
    pen:draw_text(tick.label or "", size, x, bottom + label_offset + 0.4 * size, 0.5)
  end
  for _, tick in ipairs(panel.y_ticks) do
    local y = get_tick_position(pen, 1 - panel.y:normalize(tick.value), box.top, box.height)
    pen:draw_rule(box.left, y, tick.label and box.width or 0, false, Pen.GRID)
    pen:draw_rule(box.left - get_tick_length(pen, tick), y, get_tick_length(pen, tick), false)
    pen:draw_text(tick.label or "", size, box.left - label_offset + pen.padding / 3, y, 1)
  end
  pen:draw_paragraph(panel.x_label_block, box.left + box.width / 2, bottom + label_offset + size + pen.padding // 2)
  pen:draw_paragraph(panel.y_label_block, box.top + box.height / 2, box.left - panel.margins.left, true)
end

---Draws the arrow at an end of a color bar, by painting over the corners of the bar's extension.
---@param pen bgi.Pen
---@param box bgi.Box of the bar
---@param base number
---@param tip number
local function draw_colorbar_arrow(pen, box, base, tip)
  local left, right, middle = box.left - pen.hairline_width / 2, box.left + box.width + pen.hairline_width / 2,
    box.left + box.width / 2
  pen.canvas:polygon({ left, base, middle, tip, right, base, right, tip, left, tip }, Pen.WHITE)
  pen.canvas:line({ left, base, middle, tip, right, base }, pen.hairline_width, 0, Pen.FOREGROUND)
end

---@param pen bgi.Pen
---@param panel table
---@param area bgi.Box
local function draw_colorbar(pen, panel, area)
  local bar = panel.colorbar_layout
  local box = {
    left = area.left + area.width + 3 * pen.padding // 2,
    top = area.top + bar.overflow_height,
    width = pen.colorbar_width,
    height = bar.height,
  }
  local right, bottom = box.left + box.width, box.top + box.height
  local ramp = ops.linspace(1 + bar.overflow_height / bar.height, -bar.underflow_height / bar.height, area.height + 1)
    :reshape { -1, 1 }
  pen.canvas:field(ramp, box.left, area.top, right, area.top + area.height, panel.colormap, 0, 1)
  pen:draw_outline(box)
  if bar.overflow_height > 0 then
    draw_colorbar_arrow(pen, box, box.top, area.top)
  end
  if bar.underflow_height > 0 then
    draw_colorbar_arrow(pen, box, bottom, bottom + bar.underflow_height)
  end
  for _, tick in ipairs(bar.ticks) do
    local y = get_tick_position(pen, 1 - panel.color_axis:normalize(tick.value), box.top, box.height)
    pen:draw_rule(right, y, get_tick_length(pen, tick), false)
    pen:draw_text(tick.label or "", pen.tick_size, right + pen.tick_length + 2 * pen.padding / 3, y, 0)
  end
  pen:draw_paragraph(bar.text, area.top + area.height / 2, right + pen.tick_length + bar.width + 3 * pen.padding // 2,
    true)
end

---@param pen bgi.Pen
---@param panel table
---@param box bgi.Box the data area
function decorations.draw(pen, panel, box)
  pen:draw_paragraph(panel.heading, box.left + box.width / 2, box.top - get_padded_height(pen, panel.heading))
  if panel.has_axes then
    draw_axes(pen, panel, box)
  end
  marks.draw(pen, panel, box)
  if not (panel.sheet and panel.fields) then
    pen:draw_outline(box)
  end
  if panel.colorbar_layout then
    draw_colorbar(pen, panel, box)
  end
end

return decorations

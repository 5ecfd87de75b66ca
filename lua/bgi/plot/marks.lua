-- Draws the data area of a panel: its fields, its series and their legend.

local Pen = require "bgi.plot.pen"

local marks = {}

local MAX_COORDINATE = 1e6 -- in panel lengths; vertices are clamped to it
local MAX_OCCLUSION_SAMPLES = 500 -- for each series
local FILL_OPACITY = { bands = 0.22, histograms = 0.35 }

---Returns the vertices of a series in pixels.
---@param panel table
---@param item { x?: number[], y?: number[], kind?: string }
---@param box bgi.Box
---@return number[] path x1, y1, x2, y2, ...
local function project_vertices(panel, item, box)
  local path, is_filled = {}, FILL_OPACITY[item.kind]
  for i = 1, item.x and item.y and #item.x or 2 do
    local x = item.x and panel.x:normalize(item.x[i] or item.x[1]) or i - 1
    local y = item.y and panel.y:normalize(item.y[i] or item.y[1]) or i - 1
    if is_filled then -- a filled area extends to the edge where a logarithmic axis cannot represent it
      x, y = x == x and x or -1, y == y and y or -1
    end
    x = math.abs(x) > MAX_COORDINATE and x * MAX_COORDINATE / math.abs(x) or x
    y = math.abs(y) > MAX_COORDINATE and y * MAX_COORDINATE / math.abs(y) or y
    path[2 * i - 1], path[2 * i] = box.left + x * box.width, box.top + (1 - y) * box.height
  end
  return path
end

---@param pen bgi.Pen
---@param item bgi.Series
---@param path number[]
---@param color integer
---@param extra_width number added to the width
local function draw_stroke(pen, item, path, color, extra_width)
  local count, width = #path // 2, pen.stroke_width * item.width
  if item.kind == "points" then
    local crowding_factor = math.max(1, count / 40) ^ -0.2
    local radius = width * math.max(0.7, 2 * crowding_factor) + extra_width / 2
    pen.canvas:discs(path, radius, color, item.opacity or math.max(0.2, crowding_factor))
  elseif item.kind == "histograms" then
    pen.canvas:line(path, 0.65 * width + extra_width, 0, color)
  elseif item.kind ~= "bands" then
    local width_factor = (item.kind == "contours" or count > 400) and 0.7 or 1
    pen.canvas:line(path, width_factor * width + extra_width, item.dashed and 6 * pen.stroke_width or 0, color,
      item.opacity)
  end
end

---@param pen bgi.Pen
---@param item bgi.Series
---@param path number[]
local function draw_series(pen, item, path)
  if FILL_OPACITY[item.kind] then
    pen.canvas:polygon(path, item.color, item.opacity or FILL_OPACITY[item.kind])
  elseif item.has_halo then
    draw_stroke(pen, item, path, item.color == Pen.FOREGROUND and Pen.WHITE or Pen.FOREGROUND, 0.7 * pen.stroke_width)
  end
  draw_stroke(pen, item, path, item.color, 0)
end

---@param pen bgi.Pen
---@param panel table
---@param field bgi.Tensor
---@param corners number[] of the first cell and of the last
local function draw_field(pen, panel, field, corners)
  local color_axis = panel.color_axis
  local x1, y1, x2, y2 = table.unpack(corners)
  pen.canvas:field(field, x1, y1, x2, y2, panel.colormap, color_axis.low, color_axis.high, color_axis.log)
end

---@param pen bgi.Pen
---@return integer
function marks.get_tile_gap(pen)
  return math.max(1, math.floor(3 * pen.zoom))
end

---@param pen bgi.Pen
---@param panel table
---@param box bgi.Box
local function draw_fields(pen, panel, box)
  if not panel.sheet then
    local left, right, bottom, top = table.unpack(panel.extent)
    draw_field(pen, panel, panel.fields[1], project_vertices(panel, { x = { left, right }, y = { top, bottom } }, box))
    return
  end
  local gap, columns = marks.get_tile_gap(pen), panel.columns
  local width, height = (box.width + gap) // columns, (box.height + gap) // math.ceil(#panel.fields / columns)
  for index, field in ipairs(panel.fields) do
    local x, y = box.left + (index - 1) % columns * width, box.top + (index - 1) // columns * height
    draw_field(pen, panel, field, { x, y, x + width - gap, y + height - gap })
  end
end

---Returns the fraction of the series that each box would occlude, estimated from points sampled along them.
---Nearby points add a small weight, so that ties go to the corner with the most clearance.
---@param panel table
---@param area bgi.Box
---@param boxes bgi.Box[]
---@return number[]
local function compute_occlusions(panel, area, boxes)
  local occlusions = { 0, 0, 0, 0 }
  for _, item in ipairs(panel.series) do
    local path = project_vertices(panel, item, area)
    local count = #path // 2
    local sample_count = item.kind == "points" and math.min(count, MAX_OCCLUSION_SAMPLES) or
      count > 1 and MAX_OCCLUSION_SAMPLES or 0
    for sample_index = 0, sample_count - 1 do
      local position = sample_index * (count - 1) / math.max(1, sample_count - 1)
      local i = math.floor(position)
      local fraction, j = item.kind == "points" and 0 or position - i, math.min(i + 1, count - 1)
      local x = path[2 * i + 1] * (1 - fraction) + path[2 * j + 1] * fraction
      local y = path[2 * i + 2] * (1 - fraction) + path[2 * j + 2] * fraction
      for corner, box in ipairs(boxes) do
        -- A histogram's bars fill everything under its outline.
        local distance_above = item.kind == "histograms" and 0 or box.top - y
        local distance = math.max(box.left - x, x - box.left - box.width, distance_above, y - box.top - box.height)
        local weight = distance <= 0 and 1 or 0.01 / (1 + distance)
        occlusions[corner] = occlusions[corner] + (x + y == x + y and weight / sample_count or 0)
      end
    end
  end
  return occlusions
end

---Puts the legend in the corner of least occlusion. If every corner occludes data, an automatic y axis expands.
---@param pen bgi.Pen
---@param panel table with its width and height
function marks.position_legend(pen, panel)
  local legend, width = { size = pen.tick_size }, 0
  for _, item in ipairs(panel.series) do
    legend[#legend + 1] = item.label and item or nil
    width = math.max(width, Pen.measure_text(item.label or "", legend.size))
  end
  if #legend == 0 then
    return
  end
  width = width + 2 * legend.size + 2 * pen.padding
  local scale_factor = math.min(1, (panel.width - 2 * pen.padding) / width,
    0.7 * panel.height / (1.3 * legend.size * #legend))
  legend.size, width = math.max(1, legend.size * scale_factor), math.ceil(width * scale_factor)
  local height, boxes = math.ceil(1.3 * legend.size * #legend) + pen.padding, {}
  for corner = 0, 3 do
    local left = corner % 2 == 0 and panel.width - pen.padding - width or pen.padding
    boxes[corner + 1] = {
      left = left,
      top = corner < 2 and pen.padding or panel.height - pen.padding - height,
      width = width,
      height = height,
    }
  end
  local occlusions, best_corner =
    compute_occlusions(panel, { left = 0, top = 0, width = panel.width, height = panel.height }, boxes), 1
  for corner = 2, 4 do
    best_corner = occlusions[corner] < occlusions[best_corner] and corner or best_corner
  end
  local height_fraction = (height + pen.padding) / panel.height
  if occlusions[best_corner] > 0.01 and not (panel.yrange or panel.extent) and height_fraction < 0.45 then
    panel.y, best_corner = panel.y:expand(0, height_fraction / (1 - height_fraction)), 1
  end
  panel.legend, legend.box = legend, boxes[best_corner]
end

---@param pen bgi.Pen
---@param panel table
---@param area bgi.Box
local function draw_legend(pen, panel, area)
  local legend, size = panel.legend, panel.legend.size
  local box = { left = area.left + legend.box.left, top = area.top + legend.box.top }
  box.width, box.height = legend.box.width, legend.box.height
  pen.canvas:rectangle(box.left, box.top, box.left + box.width, box.top + box.height, Pen.WHITE, 0.88)
  pen:draw_outline(box, 0xCCCCCC)
  for index, item in ipairs(legend) do
    local left, y = box.left + 0.4 * size, Pen.round(box.top + pen.padding / 2 + 1.3 * size * (index - 0.5))
    local right, top, bottom = left + 1.5 * size, y - 0.35 * size, y + 0.35 * size
    local sample = item.kind == "points" and { (left + right) / 2, y }
      or FILL_OPACITY[item.kind] and { left, top, right, top, right, bottom, left, bottom, left, top }
      or { left, y, right, y }
    draw_series(pen, item, sample)
    pen:draw_text(item.label, size, right + 0.45 * size, y, 0)
  end
end

---@param pen bgi.Pen
---@param panel table
---@param box bgi.Box
function marks.draw(pen, panel, box)
  pen.canvas:clip(box.left, box.top, box.left + box.width, box.top + box.height)
  if panel.fields then
    draw_fields(pen, panel, box)
  end
  for _, item in ipairs(panel.series) do
    draw_series(pen, item, project_vertices(panel, item, box))
  end
  if panel.legend then
    draw_legend(pen, panel, box)
  end
  pen.canvas:clip()
end

return marks

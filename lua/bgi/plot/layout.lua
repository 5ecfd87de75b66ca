-- Grid layout of a figure. The data areas of a column share their left edge, and those of a row their top edge,
-- whatever their labels require. The canvas is sized to its content, so nothing overlaps or is clipped.

local Pen = require "bgi.plot.pen"
local check = require "bgi.util.check"
local core = require "bgi.core.plot"
local decorations = require "bgi.plot.decorations"
local marks = require "bgi.plot.marks"
local panels = require "bgi.plot.panel"
local tree = require "bgi.util.tree"

local layout = {}

local MAX_PANELS, MAX_ZOOM = 400, 8
local MAX_ZOOMED_PANELS = 64 -- with more, a zoom above 1 could exceed the size limit of a canvas
local MAX_FIELD_SIZE = 640 -- in pixels; a finer field is averaged
local OPTION_SPEC = {
  panels = { "table", required = true },
  title = { "string" },
  columns = { "count" },
  row_labels = { "list", {} },
  zoom = { "positive" },
}

---Returns the zoom near 1 at which a cell of the finest field is a whole number of pixels, so all cells are equal.
---@param panel_list (table|false)[]
---@return number
local function choose_zoom(panel_list)
  local max_cell_count = 0
  for _, panel in ipairs(panel_list) do
    if panel and panel.image then
      max_cell_count = math.max(max_cell_count, table.unpack(panel.image:shape(), 1, 2))
    end
  end
  if max_cell_count == 0 or #panel_list > MAX_ZOOMED_PANELS then
    return 1
  end
  local pixels_per_cell = math.ceil(0.95 * Pen.FIELD_SIZE / max_cell_count)
  return math.min(max_cell_count * pixels_per_cell, MAX_FIELD_SIZE) / Pen.FIELD_SIZE
end

---@param pen bgi.Pen
---@param panel table
---@return integer width
---@return integer height
local function compute_sheet_size(pen, panel)
  local shape, columns, gap = panel.fields[1]:shape(), panel.columns, marks.get_tile_gap(pen)
  local rows = math.ceil(#panel.fields / columns)
  local max_size = math.min(pen.field_size, 1.7 * pen.field_size / math.max(rows, columns))
  local target = math.max(pen.field_size / 3.5, max_size)
  local zoom = target / math.max(shape[1], shape[2])
  zoom = zoom > 0.8 and math.ceil(zoom - 0.3) or zoom
  return columns * (math.ceil(shape[2] * zoom) + gap) - gap, rows * (math.ceil(shape[1] * zoom) + gap) - gap
end

---A field keeps its aspect ratio, within limits, unless it is stretched. A chart has no intrinsic size.
---@param pen bgi.Pen
---@param panel table
---@return integer? width
---@return integer? height
local function compute_field_size(pen, panel)
  if panel.sheet and panel.fields then
    return compute_sheet_size(pen, panel)
  elseif not panel.extent or panel.stretch then
    return
  end
  local aspect = math.max(1 / 6, math.min(math.abs((panel.x.high - panel.x.low) / (panel.y.high - panel.y.low)), 10))
  local width = pen.field_size * math.min(aspect, math.max(1, math.min(aspect ^ 0.5, 2)))
  return Pen.round(width), Pen.round(width / aspect)
end

---@alias bgi.Track { size: integer, margin_before: integer, margin_after: integer, start: integer }

---Sizes the columns or the rows by their fields. A chart takes the size of its column or row.
---@param panel_list (table|false)[]
---@param get_track_index fun(index: integer): integer
---@param key "width"|"height"
---@param chart_size integer the size of a chart when no field sets it
---@return bgi.Track[]
local function size_tracks(panel_list, get_track_index, key, chart_size)
  local tracks = {}
  for index, panel in ipairs(panel_list) do
    local track = tracks[get_track_index(index)] or { size = 0, margin_before = 0, margin_after = 0 }
    tracks[get_track_index(index)], track.size = track, math.max(track.size, panel and panel[key] or 0)
  end
  for index, panel in ipairs(panel_list) do
    local track = tracks[get_track_index(index)]
    if panel and not panel[key] then
      track.size = track.size >= 0.6 * chart_size and track.size or chart_size
      panel[key] = track.size
    end
  end
  return tracks
end

---@param tracks bgi.Track[]
---@param start integer
---@param gap integer
---@return integer stop
local function position_tracks(tracks, start, gap)
  for _, track in ipairs(tracks) do
    track.start = start + track.margin_before
    start = track.start + track.size + track.margin_after + gap
  end
  return start
end

---@param function_name string
---@param raw_options any the options of each panel
---@return (table|false)[]
function layout.parse_panels(function_name, raw_options)
  local panel_list, count = {}, 0
  for index in pairs(check.value(function_name, "panels", raw_options, "table")) do
    count = math.max(count, check.value(function_name, "a key of panels", index, "count"))
  end
  if count < 1 or count > MAX_PANELS then
    check.raise_error("%s: a figure takes 1 to %d panels, but has %d", function_name, MAX_PANELS, count)
  end
  for index = 1, count do
    panel_list[index] = panels.new(count == 1 and function_name or ("%s: panel %d"):format(function_name, index),
      raw_options[index])
  end
  panels.set_scales(panel_list)
  return panel_list
end

---Of adjacent panels that share a scale, only the last keeps its color bar.
---@param panel_list (table|false)[]
---@param columns integer
local function remove_duplicate_colorbars(panel_list, columns)
  for index, panel in ipairs(panel_list) do
    local next_panel = index % columns ~= 0 and panel_list[index + 1]
    local next_axis = next_panel and next_panel.fields and next_panel.colorbar and next_panel.color_axis
    if panel and next_axis and next_axis == panel.color_axis then
      panel.colorbar = false
    end
  end
end

---Sizes each panel and its margins.
---@param pen bgi.Pen
---@param panel_list (table|false)[]
---@param count integer of columns
---@return bgi.Track[] columns
---@return bgi.Track[] rows
local function compute_grid(pen, panel_list, count)
  for _, panel in ipairs(panel_list) do
    if panel then
      panel.width, panel.height = compute_field_size(pen, panel)
    end
  end
  local columns = size_tracks(panel_list, function(index)
    return (index - 1) % count + 1
  end, "width", pen.chart_width)
  local rows = size_tracks(panel_list, function(index)
    return (index - 1) // count + 1
  end, "height", pen.field_size)
  for index, panel in ipairs(panel_list) do
    if panel then
      local column, row = columns[(index - 1) % count + 1], rows[(index - 1) // count + 1]
      decorations.compute_margins(pen, panel)
      panel.column, panel.row = column, row
      local margins = panel.margins
      column.margin_before = math.max(column.margin_before, margins.left)
      row.margin_before = math.max(row.margin_before, margins.top)
      column.margin_after = math.max(column.margin_after, margins.right + panel.width - column.size)
      row.margin_after = math.max(row.margin_after, margins.bottom + panel.height - row.size)
    end
  end
  return columns, rows
end

---@param function_name string
---@param pen bgi.Pen
---@param texts table
---@param rows bgi.Track[]
---@return bgi.TextBlock[] labels
---@return integer width
local function wrap_row_labels(function_name, pen, texts, rows)
  local labels, width = {}, 0
  for index, row in ipairs(rows) do
    local text = texts[index] and check.value(function_name, "a row label", texts[index], "string") or nil
    labels[index] = Pen.wrap_text(text, pen.title_size, math.max(row.size, pen.field_size // 3) + pen.gap)
    width = math.max(width, text and labels[index].height + 2 * pen.padding or 0)
  end
  return labels, width
end

---@param function_name string
---@param raw_options any the options of a figure
---@return any canvas
function layout.draw(function_name, raw_options)
  local options = check.options(function_name, raw_options, OPTION_SPEC)
  if options.zoom and (options.zoom < 1 / MAX_ZOOM or options.zoom > MAX_ZOOM) then
    local message = "%s: zoom must be between 1/%d and %d, but is %s"
    check.raise_error(message, function_name, MAX_ZOOM, MAX_ZOOM, options.zoom)
  end
  local panel_list = layout.parse_panels(function_name, options.panels)
  local count = math.min(#panel_list, options.columns or math.ceil(#panel_list / math.ceil(#panel_list / 4)))
  local pen = Pen.new(options.zoom or choose_zoom(panel_list))
  remove_duplicate_colorbars(panel_list, count)
  local columns, rows = compute_grid(pen, panel_list, count)
  local labels, label_width = wrap_row_labels(function_name, pen, options.row_labels, rows)

  local width = position_tracks(columns, pen.gap + label_width, pen.gap)
  local heading = Pen.wrap_text(options.title, pen.heading_size, width - 2 * pen.gap)
  local height = position_tracks(rows, 2 * pen.padding + (options.title and heading.height + 2 * pen.padding or 0),
    pen.gap - pen.padding)
  pen.canvas = core.canvas(width, height)
  pen:draw_paragraph(heading, width / 2, 2 * pen.padding)
  for index, row in ipairs(rows) do
    pen:draw_paragraph(labels[index], row.start + row.size / 2, pen.gap, true)
  end
  for _, panel in ipairs(panel_list) do
    if panel then
      decorations.draw(pen, panel,
        { left = panel.column.start, top = panel.row.start, width = panel.width, height = panel.height })
    end
  end
  return pen.canvas
end

---Returns the options of a figure with one panel. The panel's options may include the figure's `zoom`.
---@param function_name string
---@param raw_options? table
---@param key "image"|"sheet"
---@param data any
---@return table figure
function layout.make_single_panel_figure(function_name, raw_options, key, data)
  local label = key == "image" and "the field" or "the batch"
  local panel = { [key] = check.value(function_name, label, data, "tensor|table") }
  tree.merge(panel, raw_options == nil and {} or check.value(function_name, "the options", raw_options, "table"))
  if panel[key] ~= data then
    check.raise_error("%s: the option '%s' conflicts with the argument before the options", function_name, key)
  end
  local zoom = panel.zoom
  panel.zoom = nil
  return { panels = { panel }, zoom = zoom }
end

return layout

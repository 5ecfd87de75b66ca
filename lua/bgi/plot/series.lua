-- Parses a panel's series: lines, points, bands, histograms and contours.
-- Each becomes a list of vertices in the units of the data, and a NaN among them is a gap.

local Pen = require "bgi.plot.pen"
local check = require "bgi.util.check"
local geometry = require "bgi.plot.geometry"

local series = {}

---@class (private) bgi.Series
---@field kind "lines"|"points"|"bands"|"histograms"|"contours"
---@field x? number[] absent for a horizontal rule
---@field y? number[] absent for a vertical rule
---@field label? string
---@field color integer
---@field dashed? boolean
---@field has_halo boolean has an outline in a contrasting color, so that it is visible on any part of a field
---@field width number relative to the default line or point
---@field opacity? number

local VALUE_KINDS = "tensor|list"
local OPTION_SPECS = {
  lines = { x = { VALUE_KINDS .. "|number" }, y = { VALUE_KINDS .. "|number" }, dashed = { "boolean" } },
  points = { x = { VALUE_KINDS .. "|number" }, y = { VALUE_KINDS .. "|number", required = true } },
  bands = { x = { VALUE_KINDS }, low = { VALUE_KINDS, required = true }, high = { VALUE_KINDS, required = true } },
  histograms = { values = { VALUE_KINDS, required = true }, bins = { "count" } },
  contours = { field = { "tensor" }, levels = { VALUE_KINDS .. "|number", required = true }, dashed = { "boolean" } },
}
for _, spec in pairs(OPTION_SPECS) do
  spec.label, spec.color = { "string" }, { "string|count" }
  spec.width, spec.opacity = { "positive", 1 }, { "positive" }
end

---The order of drawing.
series.KINDS = { "histograms", "bands", "contours", "points", "lines" }

---@param function_name string
---@param name string
---@param values any a tensor, a list or a number
---@return number[]
local function parse_numbers(function_name, name, values)
  if type(values) == "number" then
    return { values }
  elseif getmetatable(values) == "bgi.Tensor" then
    return values:reshape { -1 }:totable()
  end
  local list = {}
  for position, value in ipairs(values) do
    list[position] = getmetatable(value) == "bgi.Tensor" and value:item() or value
    if type(list[position]) ~= "number" then
      check.raise_error("%s: %s must hold numbers, but element %d is %s", function_name, name, position,
        check.describe_value(value))
    end
  end
  return list
end

---Returns the x value of each y value. The default is 1, 2, 3, ...
---@param function_name string
---@param raw_values? bgi.Tensor|table|number
---@param name string
---@param y number[]
---@return number[]
local function parse_x_values(function_name, raw_values, name, y)
  local x = raw_values and parse_numbers(function_name, "x", raw_values) or {}
  for position = 1, raw_values and 0 or #y do
    x[position] = position
  end
  if #x ~= #y then
    check.raise_error("%s: x has %d values but %s has %d", function_name, #x, name, #y)
  end
  return x
end

---Each returns the vertices' x and y.
---@type table<string, fun(function_name: string, entry: table, panel: table): number[]?, number[]?>
local VERTEX_BUILDERS = {}

function VERTEX_BUILDERS.points(function_name, entry)
  local y = parse_numbers(function_name, "y", entry.y)
  return parse_x_values(function_name, entry.x, "y", y), y
end

function VERTEX_BUILDERS.lines(function_name, entry, panel)
  if type(entry.x) == "number" and not entry.y then
    return { entry.x }, nil
  elseif type(entry.y) == "number" and not entry.x then
    return nil, { entry.y }
  end
  check.value(function_name, "y", entry.y, VALUE_KINDS)
  return VERTEX_BUILDERS.points(function_name, entry, panel)
end

function VERTEX_BUILDERS.bands(function_name, entry)
  local low, high = parse_numbers(function_name, "low", entry.low), parse_numbers(function_name, "high", entry.high)
  local x = parse_x_values(function_name, entry.x, "low", low)
  return geometry.make_band(parse_x_values(function_name, x, "high", high), low, high)
end

function VERTEX_BUILDERS.histograms(function_name, entry, panel)
  if entry.bins and entry.bins > geometry.MAX_BINS then
    check.raise_error("%s: bins is %d, but the limit is %d", function_name, entry.bins, geometry.MAX_BINS)
  end
  return geometry.make_histogram(parse_numbers(function_name, "values", entry.values), entry.bins, panel.xrange,
    panel.logx)
end

function VERTEX_BUILDERS.contours(function_name, entry, panel)
  local field = check.value(function_name, "field", entry.field or panel.image, "tensor")
  if field:rank() ~= 2 then
    check.raise_error("%s: field must be rows by columns, but is %s", function_name, check.describe_value(field))
  end
  panel.extent = panel.extent or geometry.get_cell_extent(field:shape())
  return geometry.trace_contours(field:totable(), parse_numbers(function_name, "levels", entry.levels), panel.extent)
end

---The x and the y of points given as an n-by-2 tensor or as { x = ..., y = ... }.
---@param function_name string
---@param points bgi.Tensor|table
---@return number[] x
---@return number[] y
function series.parse_points(function_name, points)
  local entry = check.options(function_name, series.expand_shorthand("points", points), OPTION_SPECS.points)
  local y = parse_numbers(function_name, "y", entry.y)
  return parse_x_values(function_name, entry.x, "y", y), y
end

---Expands the shorthand forms of an entry: a tensor alone, and the positional { x, y, label }.
---@param kind string
---@param entry any
---@return any
function series.expand_shorthand(kind, entry)
  if getmetatable(entry) == "bgi.Tensor" or type(entry) == "table" and type(entry[3]) == "number" then
    if kind == "histograms" then
      return { values = entry }
    elseif type(entry) == "userdata" and entry:rank() == 2 and entry:shape()[2] == 2 then
      return { x = entry:slice({}, 1), y = entry:slice({}, 2) }
    end
    return { y = entry }
  elseif type(entry) ~= "table" then
    return entry
  end
  local names, expanded = kind == "histograms" and { "values" } or entry[2] and { "x", "y", "label" } or { "y" }, {}
  for key, value in pairs(entry) do
    expanded[names[key] or key] = value
  end
  return expanded
end

local OVERLAY_COLORS = { "white", "red", "black", "orange", "cyan", "purple" }

---@param kind string
---@param position integer
---@param panel table
---@return string|integer
local function get_default_color(kind, position, panel)
  if panel.image then
    return OVERLAY_COLORS[(position - 1) % #OVERLAY_COLORS + 1]
  end
  -- A band has the color of the line with the same index. Series drawn over other data take the next colors.
  local used_count = (panel.density or panel.is_vector) and 1 or #series.list_entries(panel.histograms or {})
  return position + ((kind == "histograms" or kind == "bands") and 0 or used_count)
end

---Returns a list of entries, from a list or from a single entry.
---@param raw_values any
---@return any[]
function series.list_entries(raw_values)
  if type(raw_values) ~= "table" or type(raw_values[1]) == "number" or raw_values[1] == nil and next(raw_values) then
    return { raw_values }
  end
  return raw_values
end

---@param function_name string
---@param panel table checked options
---@return bgi.Series[]
function series.parse_all(function_name, panel)
  local series_list = {}
  for _, kind in ipairs(series.KINDS) do
    local position = 0
    for index, raw_values in ipairs(series.list_entries(panel[kind] or {})) do
      local context = ("%s: %s[%d]"):format(function_name, kind, index)
      local entry = check.options(context, series.expand_shorthand(kind, raw_values), OPTION_SPECS[kind])
      local x, y = VERTEX_BUILDERS[kind](context, entry, panel)
      local is_rule = not (x and y)
      position = position + ((is_rule or entry.color) and 0 or 1)
      local color = entry.color or is_rule and "black" or get_default_color(kind, position, panel)
      series_list[#series_list + 1] = {
        kind = kind,
        x = x,
        y = y,
        label = entry.label,
        color = Pen.parse_color(context, color),
        dashed = entry.dashed or entry.dashed == nil and is_rule,
        has_halo = panel.image ~= nil,
        width = math.min(entry.width, 20) * (is_rule and 0.65 or 1),
        opacity = entry.opacity and math.min(entry.opacity, 1),
      }
    end
  end
  return series_list
end

return series

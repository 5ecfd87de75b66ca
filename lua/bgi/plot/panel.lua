-- Validates a panel's options, and converts them to fields with a color scale, series, and two axes.

local Axis = require "bgi.plot.axis"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local core = require "bgi.core.plot"
local make_slice_image = require "bgi.plot.slices"
local ops = require "bgi.tensor"
local series = require "bgi.plot.series"
local geometry = require "bgi.plot.geometry"

local panels = {}

local MAX_TILES = 1024
local AXIS_MARGIN = 0.04 -- around the data, as a fraction of the axis
local DATA_KINDS = "tensor|table"
local OPTION_SPEC = {
  image = { DATA_KINDS },
  sheet = { DATA_KINDS },
  spatial_rank = axes.SPATIAL_RANK_OPTION,
  slices = { "shape" },
  columns = { "count" },
  density = { DATA_KINDS },
  range = { "list" },
  scale = { "string" },
  colormap = { "string", one_of = { "sequential", "sd", "diverging", "density", "grey" } },
  colorbar = { "boolean", true },
  log = { "boolean", false },
  unit = { "string" },
  extent = { "list" },
  stretch = { "boolean", false },
  mesh = { "table" },
  plane = { "table" },
  title = { "string" },
  xlabel = { "string" },
  ylabel = { "string" },
  xrange = { "list" },
  yrange = { "list" },
  logx = { "boolean", false },
  logy = { "boolean", false },
}
for _, kind in ipairs(series.KINDS) do
  OPTION_SPEC[kind] = { DATA_KINDS }
end

---@param function_name string
---@param panel table
---@param name string
---@param parts string[]
---@param log boolean
local function check_limits(function_name, panel, name, parts, log)
  if panel[name] and #panel[name] ~= #parts then
    check.raise_error("%s: %s must be { %s }, but has %d values", function_name, name, table.concat(parts, ", "),
      #panel[name])
  end
  local limits = {}
  for index, limit in ipairs(panel[name] or {}) do
    limit = getmetatable(limit) == "bgi.Tensor" and limit:item() or limit
    limits[index] = check.value(function_name, ("the %s of %s"):format(parts[index], name), limit,
      log and "positive" or "number")
  end
  panel[name] = panel[name] and limits
end

---@param field bgi.Tensor
---@return boolean
local function is_image(field)
  local shape = field:shape()
  return #shape == 2 or #shape == 3 and (shape[3] == 3 or shape[3] == 4)
end

---Drops a channel axis of one, or a batch of one.
---@param field bgi.Tensor
---@return bgi.Tensor
local function squeeze_field(field)
  local shape = field:shape()
  if #shape == 3 and shape[3] == 1 then
    return field:reshape { shape[1], shape[2] }
  end
  return #shape == 3 and shape[1] == 1 and not is_image(field) and field[1] or field
end

---Whether a tensor or a list holds several fields. Three axes whose last has 3 or 4 elements are one color image.
---@param value any
---@return boolean
function panels.is_batch(value)
  if type(value) == "table" then
    return getmetatable(value[1]) == "bgi.Tensor"
  end
  return value:rank() > 2 and not is_image(squeeze_field(value))
end

---Vectors are drawn as lines, over the extent's first two values if there is one.
---@param panel table
---@param vectors bgi.Tensor[]
local function add_as_lines(panel, vectors)
  local lines, extent, count = {}, panel.extent, vectors[1]:count()
  local x = extent and count > 1 and ops.linspace(extent[1], extent[2], count) or nil
  for index, vector in ipairs(vectors) do
    lines[index] = {
      x = x,
      y = vector,
      color = 1,
      opacity = math.max(0.1, (#vectors) ^ -0.3),
      width = #vectors > 1 and 0.7 or 1,
    }
  end
  local other_lines = series.list_entries(panel.lines or {})
  panel.lines = table.move(other_lines, 1, #other_lines, #lines + 1, lines)
  panel.yrange, panel.ylabel, panel.logy = panel.yrange or panel.range, panel.ylabel or panel.unit,
    panel.logy or panel.log
  panel.image, panel.extent, panel.is_vector = nil, nil, true
end

---@param function_name string
---@param sheet bgi.Tensor|table
---@param to_image fun(field: bgi.Tensor): bgi.Tensor
---@return bgi.Tensor[]
local function split_tiles(function_name, sheet, to_image)
  local batch = type(sheet) == "table" and panels.is_batch(sheet) and ops.stack(sheet) or ops.tensor(sheet)
  if batch:rank() < 2 or #batch > MAX_TILES then
    check.raise_error("%s: a sheet must be a batch of at most %d fields, but is %s", function_name, MAX_TILES,
      check.describe_value(batch))
  end
  local tiles = {}
  for index = 1, #batch do
    tiles[index] = to_image(batch[index])
  end
  return tiles
end

---Sets `panel.fields`, unless they are vectors.
---@param function_name string
---@param panel table
local function collect_fields(function_name, panel)
  local function to_image(field)
    local rank = panel.spatial_rank and axes.resolve_spatial_rank(function_name, field:shape(), panel.spatial_rank)
    return squeeze_field(rank == 3 and make_slice_image(function_name, field, panel.slices) or field)
  end
  local fields
  if panel.spatial_rank == 3 and panel.extent or panel.slices and panel.spatial_rank ~= 3 then
    check.raise_error("%s: slices requires spatial_rank = 3, which does not allow an extent", function_name)
  elseif (panel.image and 1 or 0) + (panel.sheet and 1 or 0) + (panel.density and 1 or 0) > 1 then
    check.raise_error("%s: a panel takes only one of image, sheet and density", function_name)
  elseif panel.density then
    local x, y = series.parse_points(function_name .. ": density", panel.density)
    local rows, extent = geometry.estimate_density(x, y, panel.xrange, panel.yrange)
    fields, panel.extent, panel.stretch = { ops.tensor(rows) }, extent, true
    panel.colormap = panel.colormap or "density"
  elseif panel.sheet then
    fields = split_tiles(function_name, panel.sheet, to_image)
    panel.columns = math.min(#fields, panel.columns or math.ceil(math.sqrt(#fields)))
  elseif panel.image then
    panel.image = to_image(type(panel.image) == "table" and ops.tensor(panel.image) or panel.image)
    fields = { panel.image }
  else
    return
  end
  if fields[1]:rank() <= 1 then
    add_as_lines(panel, fields)
  elseif is_image(fields[1]) then
    panel.fields, panel.colorbar = fields, panel.colorbar and fields[1]:rank() == 2
  else
    local hint = panel.image and "; give a batch of fields as a sheet" or ""
    hint = hint .. (panel.spatial_rank and "" or "; for a volume, set spatial_rank = 3")
    check.raise_error("%s: cannot draw %s: expected a vector, rows by columns, or rows by columns by 3 colors%s",
      function_name,
      check.describe_value(fields[1]), hint)
  end
end

---@param function_name string
---@param raw_options any
---@return table|false panel false for an empty slot
function panels.new(function_name, raw_options)
  if not raw_options or type(raw_options) == "table" and next(raw_options) == nil then
    return false
  end
  local panel = check.options(function_name,
    getmetatable(raw_options) == "bgi.Tensor" and { image = raw_options } or raw_options, OPTION_SPEC)
  if panel.mesh or panel.plane then
    require "bgi.plot.mesh_field" (function_name, panel)
  end
  check_limits(function_name, panel, "range", { "low", "high" }, panel.log)
  check_limits(function_name, panel, "xrange", { "left", "right" }, panel.logx)
  check_limits(function_name, panel, "yrange", { "bottom", "top" }, panel.logy)
  local extent = panel.extent and #panel.extent == 2 and { "left", "right" } or { "left", "right", "bottom", "top" }
  check_limits(function_name, panel, "extent", extent, false)
  collect_fields(function_name, panel)
  if (panel.fields or panel.contours) and (panel.logx or panel.logy or panel.extent and #extent == 2) then
    check.raise_error("%s: a field needs linear axes, and an extent of { left, right, bottom, top }", function_name)
  end
  panel.has_axes = not panel.fields or not panel.sheet and (panel.extent or panel.xlabel or panel.ylabel) ~= nil
  panel.extent = panel.extent or panel.fields and geometry.get_cell_extent(panel.fields[1]:shape())
  panel.series = series.parse_all(function_name, panel)
  return panel
end

---Returns the minimum and the maximum of each field and vector of a panel, in one list.
---@param panel table
---@return number[]
local function collect_value_limits(panel)
  local limits = {}
  for _, field in ipairs(panel.fields or {}) do
    table.move({ core.find_range(field, panel.log) }, 1, 2, #limits + 1, limits)
  end
  for _, item in ipairs(panel.is_vector and panel.series or {}) do
    table.move({ geometry.find_limits(item.y or {}, panel.logy) }, 1, 2, #limits + 1, limits)
  end
  return limits
end

---@param colormap? string
---@param low? number
---@param high? number
---@return (number|nil)[]
local function choose_range(colormap, low, high)
  if colormap == "diverging" then
    local max_magnitude = math.max(math.abs(low or 0), math.abs(high or 0))
    return max_magnitude > 0 and { -max_magnitude, max_magnitude } or { -1, 1 }
  end
  return { (colormap == "sd" or colormap == "density") and math.min(low or 0, 0) or low, high }
end

---Gives the panels one scale: the first range, color map and unit that any sets, or else the range of all values.
---@param group table[]
local function apply_shared_scale(group)
  local shared, low, high = {}, nil, nil
  for _, panel in ipairs(group) do
    for _, name in ipairs { "range", "colormap", "unit", "log" } do
      shared[name] = shared[name] or panel[name]
    end
  end
  for _, panel in ipairs(group) do
    panel.log, panel.colormap, panel.unit = shared.log, shared.colormap or "sequential", shared.unit
    low, high = geometry.find_limits(collect_value_limits(panel), false, low, high)
  end
  local range = shared.range or shared.log and { low, high } or choose_range(shared.colormap, low, high)
  local colors = Axis.new(range[1], range[2], shared.log)
  for _, panel in ipairs(group) do
    panel.color_axis, panel.value_limits = colors, { low, high }
  end
end

---@param panel table
---@param name "x"|"y"
---@return bgi.Axis
local function make_axis(panel, name)
  local log, range, first = panel["log" .. name], panel[name .. "range"], name == "x" and 1 or 3
  range = range or panel.extent and { panel.extent[first], panel.extent[first + 1] }
  if range then
    return Axis.new(range[1], range[2], log)
  end
  local low, high = table.unpack(name == "y" and panel.is_vector and panel.value_limits or {}, 1, 2)
  for _, item in ipairs(panel.series) do
    low, high = geometry.find_limits(item[name] or {}, log, low, high)
  end
  local starts_at_zero = name == "y" and panel.histograms and low == 0
  return Axis.new(low, high, log):expand(starts_at_zero and 0 or AXIS_MARGIN, AXIS_MARGIN)
end

---Sets the color scales and the axes of a figure's panels.
---@param panel_list (table|false)[]
function panels.set_scales(panel_list)
  local groups = {}
  for _, panel in ipairs(panel_list) do
    if panel and (panel.fields or panel.is_vector) then
      local key = panel.scale or panel
      groups[key] = groups[key] or {}
      table.insert(groups[key], panel)
    end
  end
  for _, group in pairs(groups) do
    apply_shared_scale(group)
  end
  for _, panel in ipairs(panel_list) do
    if panel then
      panel.x, panel.y = make_axis(panel, "x"), make_axis(panel, "y")
    end
  end
end

return panels

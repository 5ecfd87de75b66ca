-- Validation of axis arguments, the rule that separates spatial axes from channels, and operations along one axis.

local check = require "bgi.util.check"

local SETTINGS = {
  max_certain_channel_count = 4,
  max_channel_count = 16, -- if that is also less than the rows and the columns
}

local axes = {}

---@alias bgi.SpatialRank 1|2|3 the number of leading axes that are spatial; the others are channels

---@type bgi.OptionSpec
axes.SPATIAL_RANK_OPTION = { "count" }

local network_depth = 0
local NETWORK_SCOPE = setmetatable({}, {
  __close = function()
    network_depth = network_depth - 1
  end,
})

-- Until the result is closed, a tensor of three or four axes ends in channels, as every value in a network does.
---@return table scope
function axes.open_network_scope()
  network_depth = network_depth + 1
  return NETWORK_SCOPE
end

---@param shape integer[]
---@param spatial_rank integer
---@return integer
function axes.count_channels(shape, spatial_rank)
  local count = 1
  for axis = spatial_rank + 1, #shape do
    count = count * shape[axis]
  end
  return count
end

-- Returns the spatial rank that a shape implies, or nil if it could be an image with channels or a volume.
---@param shape integer[]
---@return integer?
function axes.infer_spatial_rank(shape)
  if #shape <= 2 then
    return #shape
  elseif network_depth > 0 and #shape <= 4 then
    return #shape - 1
  end
  local max_count = math.min(SETTINGS.max_channel_count, shape[1] - 1, shape[2] - 1)
  return axes.count_channels(shape, 2) <= math.max(SETTINGS.max_certain_channel_count, max_count) and 2 or nil
end

-- Validates the option `spatial_rank`, which is required where the shape is ambiguous.
---@param function_name string
---@param shape integer[]
---@param spatial_rank? integer
---@return integer
function axes.resolve_spatial_rank(function_name, shape, spatial_rank)
  if spatial_rank and spatial_rank > math.min(#shape, 3) then
    local message = "%s: spatial_rank is %d, expected at most %d for the shape %s"
    check.raise_error(message, function_name, spatial_rank, math.min(#shape, 3), check.format_shape(shape))
  end
  return spatial_rank or axes.infer_spatial_rank(shape) or check.raise_error(
    "%s: the shape %s is ambiguous; set spatial_rank = 3 for a volume, or 2 for an image with channels last",
    function_name, check.format_shape(shape))
end

-- Returns the spatial rank of a field that is an image unless the option says otherwise.
---@param function_name string
---@param field any
---@param spatial_rank? integer
---@return integer
function axes.check_field(function_name, field, spatial_rank)
  local shape = check.value(function_name, "the image", field, "tensor"):shape()
  if not spatial_rank and (#shape < 2 or #shape > 3 and network_depth == 0) then
    local message = "%s: expected height x width, with or without channels last, but got %s; otherwise set spatial_rank"
    check.raise_error(message, function_name, check.format_shape(shape))
  end
  return axes.resolve_spatial_rank(function_name, shape, spatial_rank)
end

-- Returns an axis of `shape` as a positive index. A negative `axis` counts from the end.
---@param function_name string
---@param shape integer[]
---@param axis any
---@return integer
function axes.check_axis(function_name, shape, axis)
  axis = check.value(function_name, "an axis", axis, "integer")
  if axis == 0 or axis > #shape or axis < - #shape then
    check.raise_error("%s: %s has no axis %d (axes start at 1)", function_name, check.format_shape(shape), axis)
  end
  return axis < 0 and #shape + 1 + axis or axis
end

-- Returns one axis or a list of distinct axes as a list of positive indices. The default is all axes.
---@param function_name string
---@param shape integer[]
---@param selection any
---@return integer[]
function axes.check_axes(function_name, shape, selection)
  if selection and type(check.value(function_name, "the axes", selection, "integer|list")) == "number" then
    selection = { selection }
  end
  local indices, is_selected = {}, {}
  for i = 1, #(selection or shape) do
    indices[i] = selection and axes.check_axis(function_name, shape, selection[i]) or i
    if is_selected[indices[i]] then
      check.raise_error("%s: axis %d is repeated", function_name, indices[i])
    end
    is_selected[indices[i]] = true
  end
  return indices
end

-- Returns the elements in `range` along one axis.
---@param x bgi.Tensor
---@param axis integer positive
---@param range integer[] `{ first, last, step }`
---@return bgi.Tensor
function axes.slice_axis(x, axis, range)
  local selectors = {}
  for i = 1, axis do
    selectors[i] = i == axis and range or {}
  end
  return x:slice(table.unpack(selectors))
end

-- Moves one axis to another index, and keeps the order of the rest.
---@param x bgi.Tensor
---@param source integer
---@param destination integer
---@return bgi.Tensor
function axes.move_axis(x, source, destination)
  local order = {}
  for axis = 1, x:rank() do
    order[#order + 1] = axis ~= source and axis or nil
  end
  table.insert(order, destination, source)
  return source == destination and x or x:transpose(order)
end

return axes

-- Formats a tensor as text, eliding the middle of long axes.

local check = require "bgi.util.check"
local core = require "bgi.core.tensor"

local EDGE_ITEM_COUNT = 3

---Returns the indices of an axis to print, with false for the ellipsis.
---@param size integer
---@return (integer|false)[]
local function list_printed_indices(size)
  local indices = {}
  for i = 1, math.min(size, 2 * EDGE_ITEM_COUNT + 2) do
    indices[i] = i
  end
  return size <= #indices and indices or { 1, 2, 3, false, size - 2, size - 1, size }
end

---@param tensor bgi.Tensor
---@param index integer[] the indices of the axes before this one
---@param lines string[]
local function append_rows(tensor, index, lines)
  local shape, axis, cells = tensor:shape(), #index + 1, {}
  for _, i in ipairs(list_printed_indices(shape[axis])) do
    index[axis] = i or nil
    if axis == #shape then
      cells[#cells + 1] = i and ("%11.5g"):format(tensor:get(table.unpack(index))) or "  ..."
    elseif i then
      lines[#lines + 1] = axis == #shape - 2 and ("[%s]"):format(table.concat(index, ", ")) or nil
      append_rows(tensor, index, lines)
    else
      lines[#lines + 1] = "        ..."
    end
  end
  index[axis] = nil
  lines[#lines + 1] = cells[1] and table.concat(cells, " ")
end

---@param tensor bgi.Tensor
---@return string
return function(tensor)
  if core.is_traced(tensor) then
    local is_valid, shape = pcall(core.shape, tensor)
    return is_valid and ("traced tensor, %s, %s"):format(check.format_shape(shape), tensor:dtype()) or "traced tensor"
  elseif tensor:rank() == 0 then
    return ("%.14g"):format(tensor:item())
  end
  local lines = { ("tensor %s, %s"):format(check.format_shape(tensor:shape()), tensor:dtype()) }
  append_rows(tensor, {}, lines)
  return table.concat(lines, "\n")
end

-- The legacy VTK format for unstructured grids. It is binary, because VTK's text reader rejects NaN.

local check = require "bgi.util.check"
local file = require "bgi.io.file"

local vtk = {}

-- By dimension and node count.
local CELL_TYPES = { [2] = { [3] = 5, [6] = 22 }, [3] = { [4] = 10, [10] = 24 } }

---Encodes rows of up to `width` numbers, padded with zeros.
---@param rows number[][]
---@param width integer
---@return string
local function encode_rows(rows, width)
  local parts, format = {}, ">" .. ("d"):rep(width)
  for index, row in ipairs(rows) do
    parts[index] = format:pack(row[1], row[2] or 0, row[3] or 0)
  end
  return table.concat(parts)
end

---Returns a field's section and the length of its last axis.
---@param name any
---@param field any
---@param dimension integer
---@return string, integer
local function encode_field(name, field, dimension)
  local shape = file.is_tensor(field) and field:shape() or {}
  if type(name) ~= "string" or name == "" or not (#shape == 1 or #shape == 2 and shape[1] == dimension) then
    file.reject("the field %s is %s, expected a named tensor with one axis, or with a first axis of %d components",
      check.describe_value(name), check.describe_value(field), dimension)
  end
  local escaped_name = name:gsub("[^%w_.-]", function(character) return ("%%%02X"):format(character:byte()) end)
  local header = #shape == 1 and "SCALARS %s double 1\nLOOKUP_TABLE default\n" or "VECTORS %s double\n"
  local rows = field:reshape({ -1, shape[#shape] }):transpose():totable()
  return header:format(escaped_name) .. encode_rows(rows, #shape == 1 and 1 or 3), shape[#shape]
end

---@param points number[][]
---@param elements integer[][]
---@return string
local function encode_cells(points, elements)
  local parts, node_count = {}, #elements[1]
  for _, element in ipairs(elements) do
    parts[#parts + 1] = (">i4"):pack(node_count)
    for _, node in ipairs(element) do
      parts[#parts + 1] = (">i4"):pack(node - 1)
    end
  end
  local types = (">i4"):pack(CELL_TYPES[#points[1]][node_count]):rep(#elements)
  local cells = ("CELLS %d %d\n"):format(#elements, #parts) .. table.concat(parts)
  return cells .. ("\nCELL_TYPES %d\n"):format(#elements) .. types
end

---@param points number[][]
---@param elements integer[][]
---@param fields table<string, bgi.Tensor>
---@return string
function vtk.encode_mesh(points, elements, fields)
  local by_node, by_element = { "POINT_DATA " .. #points }, { "CELL_DATA " .. #elements }
  for _, name in ipairs(check.get_sorted_keys(fields)) do
    local section, length = encode_field(name, fields[name], #points[1])
    if length ~= #points and length ~= #elements then
      local message = "the field '%s' has %d values, expected %d by node or %d by element"
      file.reject(message, name, length, #points, #elements)
    end
    table.insert(length == #elements and by_element or by_node, section)
  end
  local parts = { "# vtk DataFile Version 3.0", "bgi", "BINARY", "DATASET UNSTRUCTURED_GRID" }
  parts[#parts + 1] = ("POINTS %d double\n"):format(#points) .. encode_rows(points, 3)
  parts[#parts + 1] = encode_cells(points, elements)
  for _, sections in ipairs { by_node, by_element } do
    parts[#parts + 1] = sections[2] and table.concat(sections, "\n")
  end
  return table.concat(parts, "\n") .. "\n"
end

return vtk

-- MATLAB's .mat files. The value is a table of the variables by name.
-- matio allocates what a file of version 5 (MATLAB's -v6 and -v7) claims, and reads on through damage. So such a file
-- is walked first: it is a tree of elements, each a type and a size followed by that many bytes, padded to 8.

local archive = require "bgi.core.archive"
local core = require "bgi.core.matlab"
local file = require "bgi.io.file"

local matlab = {}

local HEADER, TAG, MAX_DEPTH = 128, 8, 100
local ORDERS = { ["\0\1IM"] = "<", ["\1\0MI"] = ">" }
local MATRIX, COMPRESSED = 14, 15 -- types of elements
local SIZES = { 1, 1, 2, 2, 4, 4, 4, nil, 8, nil, nil, 8, 8 } -- of the numeric types
local CELL, STRUCT, OBJECT, CHARACTERS, SPARSE, LAST_NUMERIC, OPAQUE = 1, 2, 3, 4, 5, 15, 17 -- classes of matrices

---@alias bgi.MatlabElement { type: integer, start: integer, size: integer }

---The elements that fill a range of bytes. A small one keeps its bytes inside its tag.
---@param bytes string
---@param order string
---@param offset integer
---@param stop integer the offset after the range
---@return bgi.MatlabElement[]
local function parse_elements(bytes, order, offset, stop)
  local elements = {}
  while offset < stop do
    local kind, size = (order .. "I4I4"):unpack(bytes:sub(offset, offset + TAG - 1) .. ("\0"):rep(TAG))
    local small = kind >> 16 ~= 0
    size = small and kind >> 16 or size
    local element = { type = kind & 0xFFFF, start = offset + (small and 4 or TAG), size = size }
    if element.start + element.size > (small and math.min(stop, offset + TAG) or stop) then
      file.reject("it is cut short or damaged: a part claims %d bytes, but %d are left", element.size, stop - offset)
    end
    elements[#elements + 1] = element
    offset = offset + TAG + (small and 0 or kind == COMPRESSED and size or size + -size % TAG)
  end
  return elements
end

---@param bytes string
---@param order string
---@param sizes bgi.MatlabElement
---@return number
local function count_elements(bytes, order, sizes)
  local count = 1.0
  for at = sizes.start, sizes.start + sizes.size - 4, 4 do
    count = count * (order .. "I4"):unpack(bytes, at)
  end
  return count
end

---A matrix is flags, sizes, a name and values. Before its values, a struct has the length and text of its field names.
---@param bytes string
---@param order string
---@param matrix bgi.MatlabElement
---@param depth integer
local function check_matrix(bytes, order, matrix, depth)
  local parts = matrix.type == MATRIX and parse_elements(bytes, order, matrix.start, matrix.start + matrix.size) or {}
  if matrix.type ~= MATRIX or depth > MAX_DEPTH or #parts > 0 and (#parts < 3 or parts[1].size ~= TAG) then
    file.reject "it is damaged, or nested too deep"
  elseif #parts == 0 then
    return
  end
  local class, count = (order .. "I4"):unpack(bytes, parts[1].start) & 0xFF, count_elements(bytes, order, parts[2])
  local values, first, stored_count = parts[4] or { size = 0 }, 4, count
  if class == STRUCT then
    local length = values.size == 4 and parts[5] and (order .. "I4"):unpack(bytes, values.start) or 0
    local fields = length > 0 and parts[5].size // length or 0
    first, stored_count = 6, fields > 0 and (#parts - 5) / fields or count
  elseif class == CELL then
    stored_count = #parts - 3
  elseif class == CHARACTERS then
    stored_count = math.min(count, values.size)
  elseif class > SPARSE and class <= LAST_NUMERIC then
    stored_count = values.size / (SIZES[values.type] or math.huge)
  end
  if stored_count ~= count then
    file.reject("a variable claims %.0f elements, but holds %.0f", count, stored_count)
  end
  for offset = first, (class == STRUCT or class == CELL) and #parts or 0 do
    check_matrix(bytes, order, parts[offset], depth + 1)
  end
end

---The name follows the flags and the sizes, except in an opaque object, which has no sizes.
---@param variable string the bytes of one matrix
---@param order string
---@return string? name
---@return integer class
local function get_name_and_class(variable, order)
  local parts = parse_elements(variable, order, TAG + 1, #variable + 1)
  local class = parts[1] and parts[1].size == TAG and (order .. "I4"):unpack(variable, parts[1].start) & 0xFF or 0
  local name = parts[class == OPAQUE and 2 or 3]
  return name and variable:sub(name.start, name.start + name.size - 1), class
end

---@param bytes string
---@param order string
---@param selected_name? string a variable to keep alone, if the file has it
---@return string[] parts of the same file without compression, which matio would otherwise undo twice more
local function extract_variables(bytes, order, selected_name)
  local variables, parts = {}, { bytes:sub(1, HEADER) }
  for _, element in ipairs(parse_elements(bytes, order, HEADER + 1, #bytes + 1)) do
    local first = element.type == COMPRESSED and element.start or element.start - TAG
    local stored = bytes:sub(first, element.start + element.size - 1)
    local variable = element.type == COMPRESSED and file.expect(archive.inflate(stored)) or stored
    local name, class = get_name_and_class(variable, order)
    if name and name == selected_name and (class == OBJECT or class > LAST_NUMERIC) then
      file.reject("'%s': it is a MATLAB object or function handle; convert it to an array, as table2array does", name)
    elseif name and name == selected_name then
      variables = { variable }
      break
    end
    variables[#variables + 1] = variable
  end
  for _, variable in ipairs(variables) do
    local elements = parse_elements(variable, order, 1, #variable + 1)
    check_matrix(variable, order, #elements == 1 and elements[1] or {}, 0)
    table.move({ variable, ("\0"):rep(- #variable % TAG) }, 1, 2, #parts + 1, parts)
  end
  return parts
end

---@param path string
---@param options bgi.LoadOptions
---@return table<string, any>
function matlab.read(path, options)
  local stream <close> = file.open(path)
  local header = stream:read(HEADER) or file.reject "it is empty" --[[@as string]]
  local order = ORDERS[header:sub(HEADER - 3)]
  if header:find "^# Created by Octave" then
    file.reject "it is in Octave's text format; write it with save -v7"
  end
  local variable_name = options.name and options.name:match "^[^.]*"
  local source = order and extract_variables(file.read(path), order, variable_name) or path
  local variables = file.expect(core.read(source, options.name))
  return next(variables) and variables or file.reject "it holds no MATLAB variables" --[[@as table]]
end

return matlab

-- NumPy's .npy, versions 1 to 3: a magic string, a Python dictionary of the type, order and shape, then the elements.
-- The dictionary is matched as text and never evaluated.

local contents = require "bgi.io.contents"
local file = require "bgi.io.file"

local npy = { reads_incrementally = true }

local MAGIC = "\x93NUMPY"
local ALIGNMENT = 64
local MAX_HEADER_BYTES = 4096

local NON_NUMERIC_KINDS = {
  O = "pickled Python objects, which bgi never runs; save a numeric array",
  U = "text, not numbers",
  S = "text, not numbers",
  M = "dates, not numbers",
  m = "time spans; divide them by a unit first",
}

---@param header string
---@return string type of an element, or of each part of a complex one
---@return boolean is_complex
local function parse_number_type(header)
  local order, kind, size = header:match "['\"]descr['\"]%s*:%s*['\"]([<>|=]?)(%a)(%d*)"
  if header:find "['\"]descr['\"]%s*:%s*%[" then
    file.reject "it holds records with named fields; save each field as an array of its own"
  elseif NON_NUMERIC_KINDS[kind] then
    file.reject("it holds %s", NON_NUMERIC_KINDS[kind])
  elseif not (kind and kind:find "[biufc]" and #size >= 1 and #size <= 2) then
    file.reject "its header names no numeric type"
  end
  local is_complex = kind == "c"
  return (order == ">" and ">" or "<") .. (is_complex and ("f%g"):format(size / 2) or kind .. size), is_complex
end

---@param header string
---@return integer[]
local function parse_shape(header)
  local shape = {}
  local sizes = file.expect(header:match "['\"]shape['\"]%s*:%s*%(([%d,L%s]*)%)", "its header gives no shape")
  for size in sizes:gmatch "%d+" do
    shape[#shape + 1] = file.expect(math.tointeger(tonumber(size)), "its header gives an impossible size")
  end
  return shape
end

---@param bytes string the start of a file
---@return string dictionary
---@return integer size of all that comes before the elements
local function parse_dictionary(bytes)
  if bytes:sub(1, #MAGIC) ~= MAGIC or #bytes < 12 then
    file.reject "it is not a NumPy .npy file"
  end
  local version = bytes:byte(7)
  if version < 1 or version > 3 then
    file.reject("it is of .npy version %d, and bgi reads 1 to 3", version)
  end
  local length, start = (version == 1 and "<I2" or "<I4"):unpack(bytes, 9)
  if start + length - 1 > math.min(#bytes, MAX_HEADER_BYTES) then
    file.reject("its header of %d bytes is cut short or past the limit of %d", length, MAX_HEADER_BYTES)
  end
  return bytes:sub(start, start + length - 1), start + length - 1
end

---@param bytes string
---@return boolean
function npy.is_numeric_array(bytes)
  local header = parse_dictionary(bytes)
  local descriptor = header:match "['\"]descr['\"]%s*:%s*(.*)" or ""
  return (descriptor:find "^['\"][<>|=]?[biufc]" or descriptor:find "^%[") ~= nil and not header:find "[(,] *0[,)]"
end

---@alias bgi.ArrayHeader { type: string, shape: integer[], column_major: boolean, size: integer }

---@param bytes string|bgi.Contents
---@return bgi.ArrayHeader header whose shape has the parts of complex numbers as its fastest axis
---@return boolean is_complex
function npy.parse_header(bytes)
  local header, size = parse_dictionary(bytes:sub(1, MAX_HEADER_BYTES))
  local order = header:match "['\"]fortran_order['\"]%s*:%s*(%a+)"
  if order ~= "True" and order ~= "False" then
    file.reject "its header gives no order"
  end
  local number_type, is_complex = parse_number_type(header)
  local shape, is_column_major = parse_shape(header), order == "True"
  if is_complex then
    table.insert(shape, is_column_major and 1 or #shape + 1, 2)
  end
  return { type = number_type, shape = shape, column_major = is_column_major, size = size }, is_complex
end

---@param bytes string|bgi.Contents
---@return bgi.Tensor
function npy.decode(bytes)
  local header, is_complex = npy.parse_header(bytes)
  local array = contents.read_array(bytes, header.size, header)
  if is_complex and header.column_major then
    table.insert(header.shape, table.remove(header.shape, 1))
    return array:reshape({ 2, -1 }):transpose():reshape(header.shape)
  end
  return array
end

---@param value any
---@return (string|bgi.Tensor)[]
function npy.encode(value)
  local tensor = file.to_tensor(value)
  local header = ("{'descr': '<f%d', 'fortran_order': False, 'shape': (%s%s), }"):format(
    tensor:dtype() == "float32" and 4 or 8,
    table.concat(tensor:shape(), ", "),
    tensor:rank() == 1 and "," or ""
  )
  local padding = -(#MAGIC + 4 + #header + 1) % ALIGNMENT
  return { MAGIC .. "\1\0" .. ("<s2"):pack(header .. (" "):rep(padding) .. "\n"), tensor }
end

return npy

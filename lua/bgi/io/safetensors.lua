-- Safetensors: the length of a JSON header, the header, then little-endian row-major elements with no gaps.
-- The value is { tensors = { name = tensor }, metadata = { key = "string" } }.

local check = require "bgi.util.check"
local contents = require "bgi.io.contents"
local file = require "bgi.io.file"
local json = require "bgi.util.json"

local safetensors = { reads_incrementally = true }

local METADATA = "__metadata__"
local TYPES = {
  F64 = "<f8",
  F32 = "<f4",
  F16 = "<f2",
  BF16 = "<h2",
  BOOL = "<b1",
  I64 = "<i8",
  I32 = "<i4",
  I16 = "<i2",
  I8 = "<i1",
  U64 = "<u8",
  U32 = "<u4",
  U16 = "<u2",
  U8 = "<u1",
}

---@param list any
---@return boolean
local function is_size_list(list)
  for index, size in pairs(type(list) == "table" and list or { false }) do
    if math.type(index) ~= "integer" or math.type(size) ~= "integer" or size < 0 then
      return false
    end
  end
  return not rawequal(list, json.null)
end

---@param entry any
---@param is_skipped boolean whether only its offsets matter
local function check_entry(entry, is_skipped)
  local offsets = type(entry) == "table" and entry.data_offsets or {}
  if not (is_size_list(offsets) and #offsets == 2 and is_size_list(entry.shape)) then
    file.reject "its shape or offsets are damaged"
  elseif is_skipped then
    return
  elseif not TYPES[entry.dtype] then
    file.reject("its type is %s, which bgi does not read", check.describe_value(entry.dtype))
  end
  local size = tonumber(TYPES[entry.dtype]:sub(3)) + 0.0
  for _, length in ipairs(entry.shape) do
    size = size * length
  end
  if size ~= offsets[2] - offsets[1] then
    file.reject("its offsets do not fit %s of %s", check.format_shape(entry.shape), entry.dtype)
  end
end

---The tensors' names in the order of their elements. None may overlap, so a file cannot allocate more than its size.
---@param header table
---@param size integer of the elements
---@param selected_name? string the only tensor that will be decoded
---@return string[]
local function sort_names_by_offset(header, size, selected_name)
  local names, end_offset = check.get_sorted_keys(header), 0
  for _, name in ipairs(names) do
    file.with_context(("tensor '%s'"):format(name), check_entry, header[name], name ~= (selected_name or name))
  end
  table.sort(names, function(a, b)
    local first, second = header[a].data_offsets, header[b].data_offsets
    return first[1] < second[1] or first[1] == second[1] and first[2] < second[2]
  end)
  for _, name in ipairs(names) do
    if header[name].data_offsets[1] ~= end_offset then
      file.reject("tensor '%s' overlaps another or follows a gap", name)
    end
    end_offset = header[name].data_offsets[2]
  end
  if end_offset > size then
    file.reject("it is cut short: its tensors need %d bytes, but there are %d", end_offset, size)
  end
  return names
end

---@param metadata any
---@return table<string, string>
local function parse_metadata(metadata)
  if metadata == nil or rawequal(metadata, json.null) then
    return {}
  end
  for key, value in pairs(type(metadata) == "table" and metadata or { metadata }) do
    if type(key) ~= "string" or type(value) ~= "string" then
      file.reject("metadata must map names to strings, but '%s' is %s", key, check.describe_value(value))
    end
  end
  return metadata
end

---@param bytes string|bgi.Contents
---@param options? { name?: string } selects one tensor, if the file has it
---@return { tensors: table<string, bgi.Tensor>, metadata: table<string, string> }
function safetensors.decode(bytes, options)
  if bytes:sub(9, 9) ~= "{" then
    file.reject "it is not a safetensors file"
  end
  local length = ("<i8"):unpack(bytes:sub(1, 8))
  if length < 0 or length > #bytes - 8 then
    file.reject("it is cut short: its header claims %d bytes, but the file has %d", length, #bytes)
  end
  local header = file.with_context("its header", file.expect, json.try_decode(bytes:sub(9, 8 + length)))
  local content = { tensors = {}, metadata = parse_metadata(header[METADATA]) }
  header[METADATA] = nil
  local selected_name = options and options.name and header[options.name] and options.name or nil
  local names = sort_names_by_offset(header, #bytes - 8 - length, selected_name)
  for _, name in ipairs(selected_name and { selected_name } or names) do
    local entry = header[name]
    local start, array = 8 + length + entry.data_offsets[1], { type = TYPES[entry.dtype], shape = entry.shape }
    content.tensors[name] = file.with_context(("tensor '%s'"):format(name), contents.read_array, bytes, start, array)
  end
  return content
end

---@param content any
---@return (string|bgi.Tensor)[]
function safetensors.encode(content)
  if type(content) ~= "table" or type(content.tensors) ~= "table" then
    file.reject("expected { tensors = { name = tensor }, metadata = { key = string } }, but got %s",
      check.describe_value(content))
  end
  check.options("save", content, { tensors = { "table" }, metadata = { "table" } })
  local metadata, names = parse_metadata(content.metadata), check.get_sorted_keys(content.tensors)
  local header, parts, offset = {}, {}, 0 ---@type table<string, any>, (string|bgi.Tensor)[], integer
  header[METADATA] = next(metadata) and metadata or nil
  for _, name in ipairs(names) do
    file.check_name(name)
    if name == METADATA then
      file.reject("the name '%s' is reserved", name)
    elseif not file.is_tensor(content.tensors[name]) then
      file.reject("'%s' must be a tensor, but is %s", name, check.describe_value(content.tensors[name]))
    end
  end
  -- The wider type goes first, so that every element is aligned.
  for _, kind in ipairs { { "float64", "F64", 8 }, { "float32", "F32", 4 } } do
    for _, name in ipairs(names) do
      local tensor = content.tensors[name]
      if tensor:dtype() == kind[1] then
        local stop = offset + tensor:count() * kind[3]
        header[name] = { dtype = kind[2], shape = json.array(tensor:shape()), data_offsets = { offset, stop } }
        parts[#parts + 1], offset = tensor, stop
      end
    end
  end
  local text = json.encode(header)
  table.insert(parts, 1, ("<s8"):pack(text .. (" "):rep(- #text % 8)))
  return parts
end

return safetensors

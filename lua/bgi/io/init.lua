-- Users' files, by their extension.

local check = require "bgi.util.check"
local file = require "bgi.io.file"
local find_array = require "bgi.io.find_array"
local format = require "bgi.io.format"
local lazy_batch = require "bgi.io.lazy_batch"
local system = require "bgi.core.system"

local files = {}

---@class bgi.LoadOptions
---@field name? string one variable of a container, such as "scan.sinogram"; the path "file.mat:name" says the same
---@field slice? integer[][] { first, last } or {} for each leading axis; from HDF5 only that part is read
---@field dtype? "float64"|"float32" of an array (float32 for single and half precision, float64 for the rest)
---@field grey? boolean an image as one channel (false)
---@field indices? boolean an image's stored values, with no palette or TIFF photometric interpretation applied (false)
---@field delimiter? string of a table's cells; " " is any white space (inferred from the file)
---@field decimal? "."|"," of a table's numbers (inferred from the file)
---@field skip? integer lines to leave out at the start of a table; for `columns`, those above the header
---@field empty? "skip"|"nan" what a table's empty rows and outer columns are (an error where ambiguous)

local OPTION_SPEC = {
  name = { "string" },
  slice = { "list" },
  dtype = { "string", one_of = { "float64", "float32" } },
  grey = { "boolean", false },
  indices = { "boolean", false },
  delimiter = { "string", one_of = { ",", ";", "\t", "|", " " } },
  decimal = { "string", one_of = { ".", "," } },
  skip = { "integer" },
  empty = { "string", one_of = { "skip", "nan" } },
}

---Follows a dotted name into a container. A key may itself hold dots, as those of PyTorch do.
---@param value any
---@param name string
---@return any
local function get_member(value, name)
  if type(value) ~= "table" then
    file.reject("there is no '%s' in %s", name, check.describe_value(value))
  end
  for separator in (name .. "."):reverse():gmatch "()%." do
    local key = name:sub(1, #name + 1 - separator)
    local child = value[key]
    if child == nil then
      child = value[math.tointeger(tonumber(key))]
    end
    if child ~= nil and key == name then
      return child
    elseif child ~= nil then
      return get_member(child, name:sub(#key + 2))
    end
  end
  if type(value.tensors) == "table" then
    return get_member(value.tensors, name)
  end
  local names = check.get_sorted_keys(value)
  file.reject("it has no '%s', only %s", name:match "^[^.]*", table.concat(names, ", ", 1, math.min(#names, 20)))
end

---Splits FILE:NAME at the first colon that follows an existing file, since a name may hold colons too.
---@param path string
---@return string path
---@return string? name
local function split_member_name(path)
  if system.exists(path) then
    return path
  end
  for colon in path:gmatch "%.%w+():." do
    if system.exists(path:sub(1, colon - 1)) then
      return path:sub(1, colon - 1), path:sub(colon + 1)
    end
  end
  return path
end

---@param path string
---@param options bgi.LoadOptions
---@return any
local function load_file(path, options)
  if not options.name then
    path, options.name = split_member_name(path)
  end
  local is_directory = lazy_batch.is_directory(path)
  local value = is_directory and lazy_batch.read_all(lazy_batch.open(path, options), options.dtype)
    or format.read(path, options)
  if options.name then
    value = get_member(value, options.name)
  end
  if options.slice and not file.is_tensor(value) then
    file.reject("slice requires the name of one array, but got %s", check.describe_value(value))
  elseif options.slice then
    value = value:slice(table.unpack(file.parse_ranges(options.slice, value:shape())))
  end
  return file.is_tensor(value) and options.dtype and value:cast(options.dtype) or value
end

---Reads a file in the format that its extension names, or a directory of images as a batch. Arrays, tables of numbers
---and images give a tensor; .npz, .mat, .h5, .safetensors and .json give a table.
---@param path string
---@param options? bgi.LoadOptions
---@return any
function files.load(path, options)
  return file.guard("read", path, load_file, path, check.options("load", options, OPTION_SPEC))
end

---Writes a data file. The public `save`, in bgi.plot.io, also writes PNG.
---@param path string
---@param value any
---@param geometry? bgi.Geometry
function files.save(path, value, geometry)
  file.guard("write", path, format.write, path, value, nil, geometry)
end

---The geometry of a NIfTI file, for `bgi.save` and `fit:save`.
---@param path string
---@return bgi.Geometry
function files.load_geometry(path)
  return file.guard("read", path, format.read_geometry, path)
end

---The columns of a text table by the names in its header: a tensor for numbers, and a list of strings for text.
---@param path string
---@param options? bgi.LoadOptions
---@return table<string, bgi.Tensor|string[]>
function files.columns(path, options)
  return file.guard("read", path, function()
    return require "bgi.io.columns" (format.read_bytes(path), check.options("columns", options, OPTION_SPEC))
  end)
end

---A batch that stays on disk, for data larger than memory: `#rows` is its length and `rows[i]` reads one field.
---@param path string a directory of images, an .npy or an IDX file
---@param options? bgi.LoadOptions
---@return bgi.Tensor[]
function files.rows(path, options)
  local checked_options = check.options("rows", options, OPTION_SPEC)
  local fields = file.guard("read", path, lazy_batch.open, path, checked_options)
  return setmetatable({}, {
    __len = function() return fields.count end,
    __index = function(_, index)
      if type(index) == "number" and index % 1 == 0 and index >= 1 and index <= fields.count then
        local field = file.guard("read", path, fields.get, math.floor(index))
        return checked_options.dtype and field:cast(checked_options.dtype) or field
      end
    end,
  })
end

---Writes text to a file as safely as `bgi.save` does.
---@param path string
---@param text string
function files.write_text(path, text)
  file.guard("write", path, file.write, path, { check.value("write_text", "the text", text, "string") })
end

---The one array in what `bgi.load` returned. A tensor passes through; among the variables of a container, single
---numbers and text do not count, and several arrays are an error that lists them. JSON's null becomes NaN, and MATLAB's
---`{ real, imag }` a last axis of 2.
---@param value any
---@return bgi.Tensor
function files.array(value)
  return file.is_tensor(value) and value or find_array(check.value("array", "the data", value, "table|tensor|number"))
end

return files

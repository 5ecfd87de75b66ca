-- HDF5. Groups are nested tables, and only the datasets under the requested name are read.

local check = require "bgi.util.check"
local core = require "bgi.core.hdf5"
local file = require "bgi.io.file"

local hdf5 = {}

local MAX_LISTED_DATASETS = 20

---@alias bgi.Hdf5Shapes table<string, integer[]|false> by the path of each dataset; false where it is unsupported

---@param shapes bgi.Hdf5Shapes
---@return string
local function describe_datasets(shapes)
  local descriptions = {}
  for index, name in ipairs(check.get_sorted_keys(shapes)) do
    local shape = shapes[name] or {}
    descriptions[index] = shape[1] and ("%s (%s)"):format(name, check.format_shape(shape)) or name
  end
  local text = table.concat(descriptions, ", ", 1, math.min(#descriptions, MAX_LISTED_DATASETS))
  return #descriptions > MAX_LISTED_DATASETS and text .. ", ..." or text
end

---Returns the path of the dataset or group that a name selects. A dot in the name may stand for a slash.
---@param shapes bgi.Hdf5Shapes
---@param name string
---@return string
local function resolve_name(shapes, name)
  local trimmed, match = name:gsub("^/+", ""):gsub("/+$", ""), nil
  for _, path in ipairs(check.get_sorted_keys(shapes)) do
    local prefix = (path .. "/"):sub(#trimmed + 1, #trimmed + 1) == "/" and path:sub(1, #trimmed) or ""
    if prefix == trimmed then
      return prefix
    elseif prefix:gsub("/", ".") == trimmed then
      match = match or prefix
    end
  end
  return match or file.reject("it has no '%s', only %s", name, describe_datasets(shapes)) --[[@as string]]
end

---@param value any a string or a tensor
---@return string|number|bgi.Tensor
local function unwrap_scalar(value)
  return file.is_tensor(value) and value:rank() == 0 and value:item() or value
end

---@param path string
---@param shapes bgi.Hdf5Shapes
---@param prefix string "" or a group's path with a trailing slash
---@return table
local function read_group(path, shapes, prefix)
  local names, root = {}, {}
  for _, name in ipairs(check.get_sorted_keys(shapes)) do
    names[#names + 1] = shapes[name] and name:sub(1, #prefix) == prefix and name or nil
  end
  if #names == 0 then
    file.reject("expected datasets of numbers or text, but it has %s",
      next(shapes) and "only " .. describe_datasets(shapes)
      or "none")
  end
  for name, value in pairs(file.expect(core.read(path, names))) do
    local group, key = root, name:match "[^/]*$"
    for group_name in name:sub(#prefix + 1):gmatch "([^/]*)/" do
      group[group_name] = type(group[group_name]) == "table" and group[group_name] or {}
      group = group[group_name]
    end
    group[key] = unwrap_scalar(value)
  end
  return root
end

---@param path string
---@param name string
---@param shape integer[]|false
---@param ranges? integer[][]
---@return string|number|bgi.Tensor
local function read_dataset(path, name, shape, ranges)
  local extents = {}
  for _, range in ipairs(shape and ranges and file.parse_ranges(ranges, shape) or {}) do
    table.move({ range[1] - 1, range[2] - range[1] + 1 }, 1, 2, #extents + 1, extents)
  end
  return unwrap_scalar(file.expect(core.read(path, { name }, table.unpack(extents)))[name])
end

---Applies the options `name` and `slice`, and removes them.
---@param path string
---@param options bgi.LoadOptions
---@return any
function hdf5.read(path, options)
  local shapes = file.expect(core.list(path))
  local name, ranges = resolve_name(shapes, options.name or ""), options.slice
  options.name = nil
  if shapes[name] == nil then
    return read_group(path, shapes, name == "" and "" or name .. "/")
  end
  options.slice = nil
  return read_dataset(path, name, shapes[name], ranges)
end

return hdf5

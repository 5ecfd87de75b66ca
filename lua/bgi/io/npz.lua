-- NumPy's .npz: a zip archive of .npy files. The value is a table of tensors by name.

local archive = require "bgi.core.archive"
local check = require "bgi.util.check"
local core = require "bgi.core.io"
local file = require "bgi.io.file"
local npy = require "bgi.io.npy"

local npz = {}

---Labels and pickled settings often accompany the arrays, so entries that are not numbers are skipped.
---@param bytes string
---@param options bgi.LoadOptions
---@return table<string, bgi.Tensor>
function npz.decode(bytes, options)
  local entries, arrays = file.expect(archive.unzip(bytes, options.name and options.name .. ".npy")), {}
  for _, entry in ipairs(check.get_sorted_keys(entries)) do
    local name = entry:match "^(.*)%.npy$"
    local context = ("array '%s'"):format(name)
    if name and options.name and name ~= options.name then
      arrays[name] = {} -- only its name is needed, for the error that lists the members
    elseif name and (options.name or file.with_context(context, npy.is_numeric_array, entries[entry])) then
      arrays[name] = file.with_context(context, npy.decode, entries[entry])
    end
    entries[entry] = nil
  end
  return next(arrays) and arrays or file.reject "it holds no numeric array" --[[@as table]]
end

---@param arrays any
---@return string[]
function npz.encode(arrays)
  arrays = file.is_tensor(arrays) and { arr_0 = arrays } or arrays
  if type(arrays) ~= "table" or next(arrays) == nil then
    file.reject("expected { name = tensor }, but got %s", check.describe_value(arrays))
  end
  local entries = {}
  for _, name in ipairs(check.get_sorted_keys(arrays)) do
    file.check_name(name)
    local header, tensor = table.unpack(file.with_context(("array '%s'"):format(name), npy.encode, arrays[name]))
    table.move({ name .. ".npy", header .. core.bytes(tensor) }, 1, 2, #entries + 1, entries)
  end
  return { file.expect(archive.zip(table.unpack(entries))) }
end

return npz

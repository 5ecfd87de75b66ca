-- JSON as a file.

local file = require "bgi.io.file"
local json = require "bgi.util.json"
local ops = require "bgi.tensor"

local format = {}

---@param bytes string
---@return any
function format.decode(bytes)
  return file.expect(json.try_decode((bytes:gsub("^\u{FEFF}", ""))))
end

---Infinity would read back as NaN. That is acceptable in a report, but not in a file of arrays.
---@param value any
---@return boolean
local function is_infinite_array_data(value)
  local has_infinity = false
  for _, item in pairs(type(value) == "table" and value or { value }) do
    if not file.is_tensor(item) then
      return false
    end
    has_infinity = has_infinity or ops.equal(ops.abs(item), math.huge):sum():item() > 0
  end
  return has_infinity
end

---@param value any
---@return string[]
function format.encode(value)
  if value == nil then
    file.reject "there is no value to save"
  elseif is_infinite_array_data(value) then
    file.reject "JSON has no infinity, but a tensor holds one; use .npy, .npz or .csv"
  end
  return { json.encode(value, { pretty = true }), "\n" }
end

return format

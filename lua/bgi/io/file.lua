-- Whole-file reads and writes, and format errors. A format raises the cause, and `guard` adds the file's name.

local check = require "bgi.util.check"
local inputs = require "bgi.io.output.inputs"
local output = require "bgi.io.output.writer"

local file = {}

local FormatError = {}

---@param format string
---@param ... any
function file.reject(format, ...)
  error(setmetatable({ cause = format:format(...) }, FormatError))
end

---Returns `value`, or raises a format error with `cause` if it is nil.
---@generic T
---@param value T?
---@param cause? string
---@return T
function file.expect(value, cause)
  if value == nil then
    file.reject("%s", cause)
  end
  return value
end

---Calls `action(...)`, and prefixes the cause of a format error with `context`, such as the name of an array.
---@param context string
---@param action function
---@param ... any
---@return any
function file.with_context(context, action, ...)
  local succeeded, result = pcall(action, ...)
  if succeeded then
    return result
  elseif getmetatable(result) == FormatError then
    result.cause = ("%s: %s"):format(context, result.cause)
  end
  error(result, 0)
end

---Calls `action(...)`, and reports a format error at the user's line, with the path.
---@param verb "read"|"write"
---@param path any
---@param action function
---@param ... any
---@return any
function file.guard(verb, path, action, ...)
  if type(path) ~= "string" or path == "" or path:find "\0" then
    check.raise_error("cannot %s a file: the path must be a file's name, but is %s", verb, check.describe_value(path))
  end
  local succeeded, result = pcall(action, ...)
  if succeeded then
    return result
  elseif getmetatable(result) == FormatError then
    check.raise_error("cannot %s '%s': %s", verb, path, result.cause)
  end
  error(result, 0)
end

---@param path string
---@return file*
function file.open(path)
  local stream, cause = io.open(path, "rb")
  if stream then
    inputs.record_read(path)
  end
  return stream or file.reject("%s", tostring(cause):sub(#path + 3)) --[[@as file*]]
end

---@param path string
---@return string
function file.read(path)
  local stream <close> = file.open(path)
  local bytes = file.expect(stream:read "a")
  return bytes ~= "" and bytes or file.reject "it is empty" --[[@as string]]
end

---Saves atomically, and creates the missing directories.
---@param path string
---@param parts (string|bgi.Tensor)[] a tensor is written as its little-endian elements
---@param is_derived? boolean the content is not an update of the file's, so it may not replace an input
function file.write(path, parts, is_derived)
  output.write_file(path, parts, is_derived)
end

---@param value any
---@return boolean
function file.is_tensor(value)
  return getmetatable(value) == "bgi.Tensor"
end

---@param name any of a tensor in a container
function file.check_name(name)
  if type(name) ~= "string" or name:find "\0" or not utf8.len(name) then
    file.reject("%s cannot be the name of a tensor", check.describe_value(name))
  end
end

---Returns the tensor to write in a format that holds one array. A number or nested lists are converted.
---@param value any
---@return bgi.Tensor
function file.to_tensor(value)
  if file.is_tensor(value) then
    return value
  elseif type(value) ~= "number" and not (type(value) == "table" and value[1] ~= nil) then
    file.reject("expected a tensor, but got %s", check.describe_value(value))
  end
  return require("bgi.tensor").tensor(value)
end

---Validates the option `slice`, and returns its ranges as positive { first, last }.
---@param ranges integer[][]
---@param shape integer[]
---@return integer[][]
function file.parse_ranges(ranges, shape)
  local parsed = {}
  for axis, range in ipairs(ranges) do
    local size = shape[axis] or 0
    range = type(range) == "table" and (next(range) and range or { 1, -1 }) or {}
    local first, last = math.tointeger(range[1]) or 0, math.tointeger(range[2]) or 0
    first, last = first < 0 and first + size + 1 or first, last < 0 and last + size + 1 or last
    if #range ~= 2 or first < 1 or first > last or last > size then
      file.reject("slice[%d] must be {} or { first, last } within axis %d of its %s array", axis, axis,
        check.format_shape(shape))
    end
    parsed[axis] = { first, last }
  end
  return parsed
end

return file

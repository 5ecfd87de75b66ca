-- The error for a malformed input file, in the format of `bgi.load`.

local check = require "bgi.util.check"

---@param path string
---@param format string the cause
---@param ... any
---@return any
local function raise_read_error(path, format, ...)
  check.raise_error("cannot read '%s': %s", path, format:format(...))
end

return raise_read_error

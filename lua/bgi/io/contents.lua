-- An open file with the `sub` and `#` of a string of its bytes. Its arrays are read directly into tensors.

local core = require "bgi.core.io"
local file = require "bgi.io.file"

---@class (private) bgi.Contents
---@field stream file*
---@field size integer
local Contents = {}
Contents.__index = Contents

---@param self any
---@param first integer
---@param last integer
---@return string
function Contents.sub(self, first, last)
  self.stream:seek("set", first - 1)
  return self.stream:read(math.max(math.min(last, self.size) - first + 1, 0)) or ""
end

---@return integer
function Contents:__len()
  return self.size
end

function Contents:__close()
  self.stream:close()
end

local contents = {}

---@param path string
---@return bgi.Contents
function contents.open(path)
  local stream = file.open(path)
  local size = file.expect(stream:seek "end")
  if size == 0 then
    file.reject "it is empty"
  end
  return setmetatable({ stream = stream, size = size }, Contents)
end

---Reads the array that starts at a 0-based byte offset.
---@param bytes string|bgi.Contents
---@param offset integer
---@param header { type: string, shape: integer[], column_major?: boolean }
---@return bgi.Tensor
function contents.read_array(bytes, offset, header)
  local read = type(bytes) == "table" and core.read_elements or core.decode_elements
  return file.expect(read(bytes.stream or bytes, offset, header.type, header.shape, header.column_major))
end

return contents

-- IDX, the format of MNIST: two zeros, a type, a rank, then big-endian sizes and row-major elements.

local contents = require "bgi.io.contents"
local file = require "bgi.io.file"

local idx = { reads_incrementally = true }

local TYPES = { [0x08] = ">u1", [0x09] = ">i1", [0x0B] = ">i2", [0x0C] = ">i4", [0x0D] = ">f4", [0x0E] = ">f8" }

---@param file_bytes string|bgi.Contents
---@return bgi.ArrayHeader
function idx.parse_header(file_bytes)
  local bytes = file_bytes:sub(1, 4 + 4 * 255)
  local code, rank = bytes:byte(3, 4)
  if bytes:sub(1, 2) ~= "\0\0" or not TYPES[code] or not rank or #bytes < 4 + 4 * rank then
    file.reject "it is not an IDX file"
  end
  local shape = {}
  for axis = 1, rank do
    shape[axis] = (">I4"):unpack(bytes, 4 * axis + 1)
  end
  return { type = TYPES[code], shape = shape, column_major = false, size = 4 + 4 * rank }
end

---@param bytes string|bgi.Contents
---@return bgi.Tensor
function idx.decode(bytes)
  local header = idx.parse_header(bytes)
  return contents.read_array(bytes, header.size, header)
end

return idx

-- The results of a program's finished runs, appended to a file in the cache until the inference completes, so that an
-- interrupted inference resumes without repeating them. A record is the digest of an input, the .npy files of its
-- result, and a checksum. A journal only saves time, so neither a damaged one nor an unwritable cache stops the run.

local core_io = require "bgi.core.io"
local hash = require "bgi.core.hash"
local npy = require "bgi.io.npy"
local progress = require "bgi.util.progress"
local system = require "bgi.core.system"

local RECORD_FORMAT = "<c32 s8 c32"

---@class (private) bgi.RunJournal
---@field is_verified boolean whether the program has reproduced a stored result
---@field private path string
---@field private payloads table<string, string> of an earlier inference, by the digest of the input
---@field private valid_length integer the bytes of complete records when the journal was opened
---@field private file? file*|false false if the cache is unwritable
local Journal = {}
Journal.__index = Journal

---@param results bgi.Tensor[]
---@return string
local function encode_results(results)
  local parts = {}
  for index, result in ipairs(results) do
    parts[index] = string.pack("<s8", npy.encode(result)[1] .. core_io.bytes(result))
  end
  return table.concat(parts)
end

---@param digest string of the program and the inference
---@return bgi.RunJournal
function Journal.open(digest)
  local path = ("%s/runs-%s.journal"):format(system.cache_dir(), digest)
  local file <close> = io.open(path, "rb")
  local bytes, payloads, offset = file and file:read "a" or "", {}, 1
  while true do
    local is_complete, key, payload, checksum, next_offset = pcall(string.unpack, RECORD_FORMAT, bytes, offset)
    if not (is_complete and checksum == hash.compute_digest { key, payload }) then
      return setmetatable({ path = path, payloads = payloads, valid_length = offset - 1, is_verified = false }, Journal)
    end
    payloads[key], offset = payload, next_offset
  end
end

---@param key string
---@return bgi.Tensor[]?
function Journal:find_results(key)
  local payload, results, offset = self.payloads[key], {}, 1
  while payload and offset <= #payload do
    local bytes, next_offset = string.unpack("<s8", payload, offset)
    results[#results + 1], offset = npy.decode(bytes), next_offset
  end
  return payload and results
end

---Compares a new result with the stored one. If they differ, the program has changed, and all records are discarded.
---@param key string
---@param results bgi.Tensor[]
function Journal:verify(key, results)
  self.is_verified = true
  if self.payloads[key] ~= encode_results(results) then
    progress.note "black_box: the interrupted runs are not reused, because the program now gives another result"
    self:remove()
  end
end

---Opens the file after its last complete record, which overwrites one that a crash left incomplete.
---@private
---@return file*
function Journal:open_for_writing()
  system.mkdir(system.cache_dir())
  local file = assert(io.open(self.path, self.valid_length > 0 and "r+b" or "wb"))
  assert(file:seek("set", self.valid_length))
  return file
end

---@param key string
---@param results bgi.Tensor[]
function Journal:append(key, results)
  if self.file == false then
    return
  end
  local payload = encode_results(results)
  local is_written, message = pcall(function()
    self.file = self.file or self:open_for_writing()
    assert(self.file:write(RECORD_FORMAT:pack(key, payload, hash.compute_digest { key, payload })))
    assert(self.file:flush())
  end)
  if not is_written then
    progress.note("black_box: finished runs are not recorded; set BGI_CACHE to a writable directory: %s", message)
    self.file = false
  end
end

function Journal:remove()
  if self.file then
    self.file:close()
  end
  os.remove(self.path)
  self.file, self.payloads, self.valid_length = nil, {}, 0
end

return Journal

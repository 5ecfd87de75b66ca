-- Checkpoints of a long run, in the cache. A file is named by the fingerprint of the problem, the settings and the
-- seed, so only the same run finds it, and that run then continues to the bytes that it would have produced.
-- A checkpoint only saves time, so neither a damaged one nor an unwritable cache stops the run.

local json = require "bgi.util.json"
local model_file = require "bgi.io.model_file"
local progress = require "bgi.util.progress"
local system = require "bgi.core.system"

---@class (private) bgi.Checkpoint
---@field path string
---@field interval_s number
---@field due_time number
local Checkpoint = {}
Checkpoint.__index = Checkpoint

---Restores a run from its checkpoint, if it has one.
---@param run bgi.Run
---@param fingerprint string
---@param interval_s number
---@return bgi.Checkpoint
function Checkpoint.open(run, fingerprint, interval_s)
  local path = ("%s/sampling-%s.safetensors"):format(system.cache_dir(), fingerprint)
  if system.exists(path) then
    local is_readable, header, tensors = pcall(model_file.read, path)
    if is_readable then
      run:restore { tensors = tensors, scalars = json.decode(header.scalars) }
    else
      progress.note("sampling from the start, because the checkpoint cannot be read: %s", header)
    end
  end
  return setmetatable({ path = path, interval_s = interval_s, due_time = system.now() + interval_s }, Checkpoint)
end

---@param run bgi.Run
---@param is_done boolean
function Checkpoint:update(run, is_done)
  if is_done then
    os.remove(self.path)
  elseif system.now() >= self.due_time then
    local state = run:state()
    local header = { kind = "sampler checkpoint", scalars = json.encode(state.scalars) }
    local is_written, message = pcall(model_file.write, self.path, header, state.tensors)
    if not is_written then
      progress.note("sampling continues without checkpoints; set BGI_CACHE to a writable directory: %s", message)
    end
    self.due_time = is_written and system.now() + self.interval_s or math.huge
  end
end

return Checkpoint

-- The files that this run has read, which saving must not replace. Keys are resolved paths, so no spelling of a path
-- and no symbolic link hides an input.

local core = require "bgi.core.output"

local inputs = {}

---The path by which each file was read.
---@type table<string, string>
local read_paths = {}

---Files that may be replaced although they were read.
---@type table<string, boolean>
local rewritable = {}

---The resolved --data, and whether it lies in the output directory.
local data_path, is_data_in_output = nil, false

---Whether a resolved path is a directory or lies below it.
---@param path string
---@param directory string
---@return boolean
local function is_within(path, directory)
  return path == directory or path:sub(1, #directory + 1) == directory .. "/"
end

---@param path string
function inputs.record_read(path)
  read_paths[core.resolve_path(path) or path] = path
end

---Records the file or directory of --data, which a script may also read by its own means.
---@param path string
---@param output_directory string
function inputs.record_data(path, output_directory)
  inputs.record_read(path)
  data_path = core.resolve_path(path) or path
  is_data_in_output = is_within(data_path, core.resolve_path(output_directory))
end

---Lets any later save replace a file, unless it belongs to --data.
---@param path string
function inputs.allow_rewrite(path)
  rewritable[core.resolve_path(path) or path] = true
end

---@param resolved_path string
---@return boolean
function inputs.was_read(resolved_path)
  return read_paths[resolved_path] ~= nil
end

---Whether a write would destroy an input. A script writes back intentionally when it saves under the very path that it
---read, but `opt.out .. "/mean.npy"` can equal --data by accident.
---@param resolved_path string
---@param explicit_path? string the path as the script gave it, if the write may be a write-back
---@return boolean
function inputs.is_protected(resolved_path, explicit_path)
  local read_path = read_paths[resolved_path]
  if not read_path then
    return false
  elseif resolved_path == data_path or resolved_path:match "^(.*)/" == data_path then
    return is_data_in_output or explicit_path ~= read_path
  end
  return not rewritable[resolved_path] and explicit_path ~= read_path
end

return inputs

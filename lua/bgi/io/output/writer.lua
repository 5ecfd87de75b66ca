-- Writing one file, or all the files of a fit, as a transaction: every file is checked and written under a temporary
-- name before any is renamed, so a failure leaves the earlier files as they were.

local check = require "bgi.util.check"
local core = require "bgi.core.output"
local inputs = require "bgi.io.output.inputs"
local journal = require "bgi.io.output.journal"
local ranks = require "bgi.core.ranks"
local system = require "bgi.core.system"
local write_temporary = require("bgi.core.io").write_temporary

local writer = {}

---@class (private) bgi.PendingFile
---@field path string as the caller gave it
---@field parts (string|bgi.Tensor)[]
---@field is_derived? boolean
---@field target? string the resolved path
---@field temporary? string

---The resolved paths that this run has written. They are not inputs, even if it reads them afterwards.
---@type table<string, boolean>
local written_paths = {}

---The files that `write_directory` is collecting, by directory.
---@type table<string, bgi.PendingFile[]>
local open_transactions = {}

---@param path string
---@param value any
---@param cause? string
---@return any value unless it is nil, which is an error
local function expect_success(path, value, cause)
  return value or check.raise_error("cannot write '%s': %s", path, cause)
end

---@param pending bgi.PendingFile
local function resolve_target(pending)
  pending.target = expect_success(pending.path, core.resolve_path(pending.path))
  local explicit_path = not pending.is_derived and pending.path or nil
  if not written_paths[pending.target] and inputs.is_protected(pending.target, explicit_path) then
    check.raise_error("cannot write '%s': it is an input of this run; choose another path or output directory",
      pending.path)
  end
end

---@param files bgi.PendingFile[]
local function remove_temporaries(files)
  for _, pending in ipairs(files) do
    if pending.temporary then
      os.remove(pending.temporary)
    end
  end
end

---Renames the files in order. The last one marks a complete set, so its predecessor goes first.
---@param files bgi.PendingFile[]
local function rename_temporaries(files)
  if #files > 1 then
    os.remove(files[#files].target)
  end
  for _, pending in ipairs(files) do
    expect_success(pending.path, os.rename(pending.temporary, pending.target))
    pending.temporary, written_paths[pending.target] = nil, true
  end
  core.sync_directory(files[#files].target:match "^.*/")
end

---Networks, checkpoints and their training curves outlive the run that made them, so no journal lists them.
---@param target string
---@return boolean
local function is_training_output(target)
  return target:find "%.safetensors$" ~= nil or journal.find(target:match "^(.*)/training/") ~= nil
end

---@param files bgi.PendingFile[]
---@param directory_journal bgi.Journal
---@return bgi.FileDigests
local function compute_digests(files, directory_journal)
  local digests = {}
  for _, pending in ipairs(files) do
    if journal.find(pending.target) == directory_journal then -- a link may lead elsewhere
      digests[pending.target] = core.compute_file_digest(pending.temporary)
    end
  end
  return digests
end

---Returns the digests of the files that this run wrote in a directory before it became an output directory.
---@param directory string resolved
---@return bgi.FileDigests
local function find_earlier_writes(directory)
  local digests = {}
  for _, name in ipairs(system.list(directory)) do
    local path = directory .. "/" .. name
    digests[path] = written_paths[path] and not is_training_output(path) and core.compute_file_digest(path) or nil
  end
  return digests
end

---@param files bgi.PendingFile[]
---@param fit_directory? string where the files are those of a fit
local function commit(files, fit_directory)
  for _, pending in ipairs(files) do
    resolve_target(pending)
  end
  local _ <close> = setmetatable(files, { __close = remove_temporaries })
  for _, pending in ipairs(files) do
    system.mkdir(pending.target:match "^.*/")
    pending.temporary = expect_success(pending.path, write_temporary(pending.target, pending.parts))
  end
  local directory_journal = fit_directory and journal.register_directory(fit_directory)
    or not is_training_output(files[1].target) and journal.find(files[1].target)
  -- The ranks of an MPI job are one run, whose journal the first keeps.
  if not directory_journal or ranks.get_index() > 0 then
    rename_temporaries(files)
    return
  end
  local digests = compute_digests(files, directory_journal)
  local _ <close> = directory_journal:lock()
  local directory = fit_directory and core.resolve_path(fit_directory)
  if directory == directory_journal.directory and not directory_journal.name then
    directory_journal:record(find_earlier_writes(directory))
  end
  directory_journal:record(digests)
  if directory then
    directory_journal:archive_optional_files(directory, digests, written_paths[directory .. "/fit.safetensors"])
  end
  rename_temporaries(files)
end

---@param files bgi.PendingFile[]
---@param fit_directory? string
local function commit_on_first_rank(files, fit_directory)
  require("bgi.util.cluster").run_on_first_rank("save", commit, files, fit_directory)
end

---@param path string
---@param parts (string|bgi.Tensor)[]
---@param is_derived? boolean the content is not an update of the file's, so it may not replace an input
function writer.write_file(path, parts, is_derived)
  local transaction = open_transactions[path:match "^(.*)/"]
  if transaction then
    table.insert(transaction, { path = path, parts = parts, is_derived = true })
  else
    commit_on_first_rank { { path = path, parts = parts, is_derived = is_derived } }
  end
end

---Calls `write_files`, and saves what it writes into a fit's directory as one transaction. Calls may nest.
---@param directory string
---@param write_files fun() writes summary.json last
function writer.write_directory(directory, write_files)
  if directory == "" then
    check.raise_error "cannot write a fit: the directory is an empty string"
  elseif open_transactions[directory] then
    write_files()
    return
  end
  local files = {}
  open_transactions[directory] = files
  local succeeded, message = pcall(write_files)
  open_transactions[directory] = nil
  if not succeeded then
    error(message, 0)
  end
  if system.exists(directory .. "/fit.safetensors") then
    inputs.allow_rewrite(directory .. "/summary.json") -- a run reads it to decide whether to solve again
  end
  commit_on_first_rank(files, directory)
end

return writer

-- Which run wrote which file of an output directory, so that results are replaced whole and never in part.
--
-- Each run appends the digest and path of its files to DIRECTORY/.bgi/run-N. A run supersedes another when it replaces
-- one of its files, or when either has a fit directly in DIRECTORY. That renames the other's journal to superseded-N,
-- so a concurrent run notices at its next write. The remaining files of superseded runs move to .bgi/previous when the
-- run ends, or after a kill when the next one does. A file whose digest has changed is the user's, and stays.

local check = require "bgi.util.check"
local core = require "bgi.core.output"
local inputs = require "bgi.io.output.inputs"
local system = require "bgi.core.system"

local journal = {}

local FIT_MARKER = "fit.safetensors"

---The files that only some fits have. A fit of format 1 has no journal to list them.
local OPTIONAL_FIT_FILES = {
  "chains.npz", "residual.png", "trace.png", "mean.tif", "sd.tif", "probability.tif", "probability.npy",
  "probability.png", "perimeters.geojson", "phase_probabilities.npy", "phase_probabilities.png", "pairs.png",
}

---@alias bgi.FileDigests table<string, string> by resolved path

---@class (private) bgi.Journal
---@field directory string resolved
---@field metadata_directory string
---@field name? string of this run's journal file, after its first write
---@field digests bgi.FileDigests of this run's files
---@field cache table<string, { size: integer, digests: bgi.FileDigests }> the other journal files, by name
local Journal = {}
Journal.__index = Journal

---@type table<string, bgi.Journal>
local journals = {}

---@param path string
---@return string?
local function get_parent(path)
  return path:match "^(.*)/"
end

---Returns the journal of the nearest registered directory that is or contains a resolved path.
---@param path string?
---@return bgi.Journal?
function journal.find(path)
  return path and (journals[path] or journal.find(get_parent(path)))
end

---Makes a directory an output directory, unless it lies in one already.
---@param directory string
---@return bgi.Journal
function journal.register_directory(directory)
  directory = assert(core.resolve_path(directory))
  if not journal.find(directory) then
    local fields = { directory = directory, metadata_directory = directory .. "/.bgi", digests = {}, cache = {} }
    journals[directory] = setmetatable(fields, Journal)
  end
  return assert(journal.find(directory))
end

---@param name string
---@param mode string
---@return file*
function Journal:open_file(name, mode)
  local stream, cause = io.open(self.metadata_directory .. "/" .. name, mode)
  return stream or check.raise_error("cannot open %s", cause) --[[@as file*]]
end

---Excludes other processes until the result is closed. A file system without locks gives no exclusion.
---@return file*
function Journal:lock()
  if not system.exists(self.metadata_directory) then
    system.mkdir(self.metadata_directory)
    self.name, self.digests, self.cache = nil, {}, {}
  end
  local stream = self:open_file("lock", "a")
  core.lock_file(stream)
  return stream
end

---@param name string
---@return bgi.FileDigests
function Journal:read_digests(name)
  local stream <close> = self:open_file(name, "rb")
  local size = stream:seek "end"
  if not self.cache[name] or self.cache[name].size ~= size then
    local digests = {}
    stream:seek "set"
    for digest, relative_path in stream:read("a"):gmatch "(%x+) ([^\0]+)\0\n" do
      local path = self.directory .. "/" .. relative_path
      digests[path] = not path:find "/%.%./" and digest or nil
    end
    self.cache[name] = { size = size, digests = digests }
  end
  return self.cache[name].digests
end

---Returns the digests in each journal file of another run, by the file's name.
---@param pattern string that the names match
---@return table<string, bgi.FileDigests>
function Journal:read_other_runs(pattern)
  local runs = {}
  for _, name in ipairs(system.list(self.metadata_directory)) do
    runs[name] = name ~= self.name and name:find(pattern) and self:read_digests(name) or nil
  end
  return runs
end

---Whether another run has superseded this one.
---@return boolean
function Journal:is_superseded()
  return self.name ~= nil and not system.exists(self.metadata_directory .. "/" .. self.name)
end

---@param digests bgi.FileDigests
function Journal:append(digests)
  if not self.name then
    local last_number = 0
    for _, name in ipairs(system.list(self.metadata_directory)) do
      last_number = math.max(last_number, tonumber(name:match "%-(%d+)$") or 0)
    end
    self.name = ("run-%d"):format(last_number + 1)
  end
  local stream <close> = self:open_file(self.name, "ab")
  for _, path in ipairs(check.get_sorted_keys(digests)) do
    stream:write(digests[path], " ", path:sub(#self.directory + 2), "\0\n")
    self.digests[path] = digests[path]
  end
end

---@param other bgi.FileDigests of another run
---@param new bgi.FileDigests
---@return boolean
function Journal:conflicts(other, new)
  for path in pairs(new) do
    if other[path] then
      return true
    end
  end
  -- A run that has read the fit adds to it.
  local marker = self.directory .. "/" .. FIT_MARKER
  if other[marker] and not new[marker] then
    for path in pairs(other) do
      if inputs.was_read(path) then
        return false
      end
    end
  end
  return (other[marker] or new[marker]) ~= nil
end

---Records files that are about to be written, and supersedes the runs that they conflict with.
---@param digests bgi.FileDigests
function Journal:record(digests)
  if self:is_superseded() then
    self.name, self.digests = nil, {}
    check.raise_error("another run is writing its results to '%s'; give each run its own output directory",
      self.directory)
  end
  self:append(digests)
  for name, other in pairs(self:read_other_runs "^run%-%d+$") do
    if self:conflicts(other, digests) then
      local prefix = self.metadata_directory .. "/"
      assert(os.rename(prefix .. name, prefix .. name:gsub("run", "superseded")))
    end
  end
end

---Moves a file to .bgi/previous and removes the directories that this empties.
---@param path string
---@param digest? string the file stays if its digest is another
---@return boolean moved
function Journal:archive_file(path, digest)
  local actual_digest = core.resolve_path(path) == path and core.compute_file_digest(path)
  if not actual_digest or digest and digest ~= actual_digest or inputs.was_read(path) then
    return false
  end
  local destination = self.metadata_directory .. "/previous" .. path:sub(#self.directory + 1)
  system.mkdir(get_parent(destination))
  local moved = os.rename(path, destination)
  repeat
    path = get_parent(path) --[[@as string]]
  until path == self.directory or not os.remove(path)
  return moved == true
end

---Archives what is left of the fit that a directory held before.
---@param directory string resolved
---@param new bgi.FileDigests of the fit that replaces it
---@param is_known boolean whether this run wrote the earlier fit
function Journal:archive_optional_files(directory, new, is_known)
  local runs, marker = self:read_other_runs "%-%d+$", directory .. "/" .. FIT_MARKER
  for _, digests in pairs(runs) do
    is_known = is_known or digests[marker] ~= nil
  end
  runs.current = self.digests
  local is_unlisted_fit = not is_known and system.exists(marker)
  for _, name in ipairs(OPTIONAL_FIT_FILES) do
    local path = directory .. "/" .. name
    for _, digests in pairs(new[path] and {} or runs) do
      if is_unlisted_fit or digests[path] then
        self:archive_file(path, not is_unlisted_fit and digests[path] or nil)
      end
    end
  end
end

---Whether this run reuses an earlier file: it read the file, or the fit that the file is part of.
---@param path string
---@return boolean
function Journal:is_reused(path)
  local summary, marker = get_parent(path) .. "/summary.json", get_parent(path) .. "/" .. FIT_MARKER
  local fit_was_read = inputs.was_read(summary) or inputs.was_read(marker)
  return inputs.was_read(path) or fit_was_read and not self.digests[summary] and system.exists(summary)
end

function Journal:archive_superseded_runs()
  local _ <close> = self:lock()
  if not self.name or self:is_superseded() then
    return
  end
  local moved_count, reused = 0, {}
  for name, digests in pairs(self:read_other_runs "^superseded%-%d+$") do
    for path, digest in pairs(digests) do
      if not self.digests[path] and self:is_reused(path) then
        reused[path] = digest
      elseif not self.digests[path] and self:archive_file(path, digest) then
        moved_count = moved_count + 1
      end
    end
    self:append(reused)
    os.remove(self.metadata_directory .. "/" .. name)
  end
  if moved_count > 0 then
    require("bgi.util.progress").note("moved %d files of an earlier run to %s/previous", moved_count,
      self.metadata_directory)
  end
end

---Archives the files of the runs that this one has superseded, in each output directory.
function journal.finish_run()
  for _, directory_journal in pairs(journals) do
    if directory_journal.name and system.exists(directory_journal.metadata_directory) then
      directory_journal:archive_superseded_runs()
    end
  end
end

return journal

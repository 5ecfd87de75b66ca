-- An external program as a model: retries, failures, and the reuse of an interrupted inference's runs.
-- During an inference a failed run rejects its input. Elsewhere it is an error, since no caller could reject it.

local Journal = require "bgi.operators.black_box.run_journal"
local check = require "bgi.util.check"
local cluster = require "bgi.util.cluster"
local core_output = require "bgi.core.output"
local files = require "bgi.io"
local hash = require "bgi.core.hash"
local progress = require "bgi.util.progress"
local run_context = require "bgi.util.run_context"
local run_tasks = require "bgi.operators.black_box.process_pool"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local SETTINGS = {
  log_tail_bytes = 240, -- in an error message
  kept_log_bytes = 1 << 20,
  max_kept_runs = 100, -- for each inference
  max_initial_failures = 12, -- inputs that fail before any succeeds; the program is then considered broken
}

---Retries count as runs, and a run that timed out does not also count as failed.
---@alias bgi.RunCounts { failed_runs: integer, timed_out_runs: integer, reused_runs: integer }

---What became of one input. It is plain data, since MPI ranks exchange it.
---@class (private) bgi.TaskOutcome
---@field results bgi.Tensor[] empty if every attempt failed
---@field counts bgi.RunCounts
---@field retry_count integer

---@class (private) bgi.ExternalProgram
---@field name "run"|"adjoint"
---@field command string[]
---@field options bgi.BlackBoxOptions
local Program = {}
Program.__index = Program

---@return bgi.RunCounts
local function create_counts()
  return { failed_runs = 0, timed_out_runs = 0, reused_runs = 0 }
end

---@param run bgi.ProgramRun
---@param max_bytes integer
---@return string
local function read_log_tail(run, max_bytes)
  local log <close> = io.open(run.path .. "/log", "rb")
  return log and log:seek("set", math.max(log:seek "end" - max_bytes, 0)) and log:read "a" or ""
end

---Returns the absolute path of a regular file, without following a last symbolic link: a virtual environment's
---interpreter depends on its own path.
---@param path string
---@return string?
local function find_file(path)
  if system.exists(path) and not system.exists(path .. "/.") then
    return path:find "^/" and path or core_output.resolve_path "." .. "/" .. path
  end
end

---Returns the digest of the command, the working directory, the executable and every file that an argument names.
---@return string
function Program:compute_digest()
  local items = { self.name, core_output.resolve_path ".", tostring(self.options.private_directory) }
  local paths = table.move(self.command, 1, #self.command, 1, {})
  for directory in (os.getenv "PATH" or ""):gmatch "[^:]+" do
    paths[#paths + 1] = find_file(directory .. "/" .. self.command[1])
  end
  for _, path in ipairs(paths) do
    items[#items + 1] = path
    items[#items + 1] = not path:find "^/dev/" and find_file(path) and core_output.compute_file_digest(path) or ""
  end
  return hash.compute_digest(items)
end

---Saves the input, the output and the cause of a failed run.
---@param run bgi.ProgramRun
---@return string description of where they are
function Program:keep_failed_run(run)
  local root = self.options.failure_directory or (run_context.output_directory or system.cache_dir()) .. "/failed-runs"
  local directory = ("%s/%s-%s"):format(root, self.name, run.task.key:sub(1, 12))
  local is_written, message = pcall(function()
    for i, array in ipairs((tree.flatten(run.task.call))) do
      files.save(("%s/in%d.npy"):format(directory, i), array)
    end
    local text = ("%s\n%s\n\n"):format(table.concat(self.command, " "), run.failure)
    files.write_text(directory .. "/log.txt", text .. read_log_tail(run, SETTINGS.kept_log_bytes))
  end)
  return is_written and "its input is kept in " .. directory or "its input is not kept: " .. message
end

---@param run bgi.ProgramRun
---@param context string
function Program:raise_failure(run, context)
  local log = read_log_tail(run, SETTINGS.log_tail_bytes):match "^%s*(.-)%s*$"
  local ending = log == "" and "" or "; its output ends:\n" .. log
  check.raise_error("black_box: %s: '%s' %s%s%s", self.name, self.command[1], run.failure, context, ending)
end

---The runs of one batch of inputs on one rank.
---@class (private) bgi.ProgramBatch
---@field program bgi.ExternalProgram
---@field cache? bgi.EvaluationCache
---@field journal? bgi.RunJournal
---@field outcomes table<bgi.ProgramTask, bgi.TaskOutcome>
---@field remaining_retries number within the inference's budget
---@field failure_count integer in the inference so far, timeouts included
---@field rejected_count integer inputs in the inference so far
---@field has_succeeded boolean
local Batch = {}
Batch.__index = Batch

---@param run bgi.ProgramRun
---@return boolean should_retry
function Batch:handle_failure(run)
  local program, outcome = self.program, self.outcomes[run.task]
  local name = run.has_timed_out and "timed_out_runs" or "failed_runs"
  outcome.counts[name], self.failure_count = outcome.counts[name] + 1, self.failure_count + 1
  local location = self.cache and self.failure_count <= SETTINGS.max_kept_runs and program:keep_failed_run(run)
  if location and self.failure_count == 1 then
    progress.note("black_box: '%s' %s; %s", program.command[1], run.failure, location)
  end
  if outcome.retry_count < (program.options.retries or 0) and self.remaining_retries >= 1 then
    outcome.retry_count, self.remaining_retries = outcome.retry_count + 1, self.remaining_retries - 1
    return true
  elseif not self.cache then
    program:raise_failure(run, "")
  end
  self.rejected_count = self.rejected_count + 1
  if not self.has_succeeded and self.rejected_count >= SETTINGS.max_initial_failures then
    program:raise_failure(run, (", and has failed on all %d inputs so far"):format(self.rejected_count))
  end
  return false
end

---@param tasks bgi.ProgramTask[]
function Batch:run(tasks)
  local options, command, journal = self.program.options, {}, self.journal
  for i, argument in ipairs(self.program.command) do
    local is_relocated = options.private_directory and (i > 1 or argument:find "/")
    command[i] = is_relocated and find_file(argument) or argument
  end
  run_tasks(command, tasks, options, function(run)
    if not run.results then
      tasks[#tasks + 1] = self:handle_failure(run) and run.task or nil
      return
    end
    self.outcomes[run.task].results, self.has_succeeded = run.results, true
    if journal and not journal.is_verified and journal:find_results(run.task.key) then
      journal:verify(run.task.key, run.results)
    end
    if journal then
      journal:append(run.task.key, run.results)
    end
  end)
end

---A digest cannot cover the modules and data that a program opens. So one stored input is run again, and the others
---are reused only if it gives the same bytes.
---@param tasks bgi.ProgramTask[]
---@return bgi.TaskOutcome[]
function Batch:evaluate(tasks)
  local outcomes, new_tasks, journal = {}, {}, self.journal
  for index, task in ipairs(tasks) do
    outcomes[index] = { results = {}, counts = create_counts(), retry_count = 0 }
    self.outcomes[task] = outcomes[index]
    local stored_results = journal and journal:find_results(task.key)
    if not (journal and stored_results) then
      new_tasks[#new_tasks + 1] = task
    elseif journal.is_verified then
      outcomes[index].results, outcomes[index].counts.reused_runs = stored_results, 1
    else
      self:run { task }
    end
  end
  self:run(new_tasks)
  return outcomes
end

---Under MPI an input may go to any rank, so there is no journal.
---@param cache bgi.EvaluationCache
---@return bgi.RunJournal?
function Program:get_journal(cache)
  if cache.journal_key and not cache.journals[self.name] and cluster.ranks() == 1 then
    cache.journals[self.name] = Journal.open(hash.compute_digest { self:compute_digest(), cache.journal_key })
  end
  return cache.journals[self.name]
end

---@param cache? bgi.EvaluationCache
---@return bgi.ProgramBatch
function Program:create_batch(cache)
  local batch = { program = self, outcomes = {}, remaining_retries = math.huge, failure_count = 0, rejected_count = 0 }
  if cache then
    cache.run_counts = cache.run_counts or create_counts()
    local status = cache.statuses[self.name] or { has_succeeded = false, rejected_count = 0 }
    cache.statuses[self.name] = status
    batch.cache, batch.journal = cache, self:get_journal(cache)
    batch.remaining_retries = (cache.max_call_count - cache.call_count) / cluster.ranks()
    batch.failure_count = cache.run_counts.failed_runs + cache.run_counts.timed_out_runs
    tree.merge(batch, status)
  end
  return setmetatable(batch, Batch)
end

---@param cache bgi.EvaluationCache
---@param outcome bgi.TaskOutcome
function Program:count_outcome(cache, outcome)
  local status, run_counts = cache.statuses[self.name], assert(cache.run_counts)
  for name, count in pairs(outcome.counts) do
    run_counts[name] = run_counts[name] + count
  end
  cache.call_count = cache.call_count + (self.name == "run" and outcome.retry_count or 0)
  status.has_succeeded = status.has_succeeded or #outcome.results > 0
  status.rejected_count = status.rejected_count + (#outcome.results > 0 and 0 or 1)
end

---@param name "run"|"adjoint"
---@param raw_command any[]
---@param options bgi.BlackBoxOptions
---@param count_results fun(call: any[]): integer
---@return bgi.BatchRunner
return function(name, raw_command, options, count_results)
  local program = setmetatable({ name = name, command = {}, options = options }, Program)
  for i = 1, math.max(#raw_command, 1) do
    local description = "argument " .. i .. " of the command"
    program.command[i] = tostring(check.value("black_box: " .. name, description, raw_command[i], "string|number"))
  end
  return function(calls, cache)
    local tasks, results, batch = {}, {}, program:create_batch(cache)
    for i, call in ipairs(calls) do
      tasks[i] = { call = call, result_count = count_results(call), key = hash.compute_digest((tree.flatten(call))) }
    end
    for i, outcome in ipairs(cluster.map_distributed(tasks, function(part) return batch:evaluate(part) end)) do
      results[i] = outcome.results
      if cache then
        program:count_outcome(cache, outcome)
      end
    end
    return results
  end
end

-- Runs a program on many inputs, `jobs` at a time. A run starts as soon as any other ends. Each has a private
-- directory, in which arrays pass as .npy files.

local core_io = require "bgi.core.io"
local files = require "bgi.io"
local npy = require "bgi.io.npy"
local process = require "bgi.core.process"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

---One input of the program.
---@class (private) bgi.ProgramTask
---@field call any[]
---@field result_count integer
---@field key string the digest of `call`

---One run of the program. Closing it terminates the process, if it is still running, and removes the directory.
---@class (private) bgi.ProgramRun
---@field task bgi.ProgramTask
---@field directory_guard any
---@field path string of the directory
---@field arguments string[]
---@field child? any
---@field deadline? number
---@field results? bgi.Tensor[] after a success
---@field failure? string how it ended, otherwise
---@field has_timed_out? boolean
local Run = {}

---@param run bgi.ProgramRun
function Run.__close(run)
  local _ <close> = run.directory_guard
  local _ <close> = run.child
end

---The metatable of a list of active runs.
local Runs = {}

---@param runs bgi.ProgramRun[]
function Runs.__close(runs)
  for _, run in ipairs(runs) do
    Run.__close(run)
  end
end

---`bgi.save` would wait for the disk twice, which takes longer than a fast program.
---@param path string
---@param array bgi.Tensor
local function write_input(path, array)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(npy.encode(array)[1] --[[@as string]], core_io.bytes(array)))
  assert(file:flush())
end

---@param runs bgi.ProgramRun[]
---@param command string[]
---@param task bgi.ProgramTask
---@param options bgi.BlackBoxOptions
local function start_run(runs, command, task, options)
  local directory_guard, path = process.create_temporary_directory()
  local arguments = table.move(command, 1, #command, 1, {})
  local run = setmetatable({ task = task, directory_guard = directory_guard, path = path, arguments = arguments }, Run)
  runs[#runs + 1] = run
  local directory = options.private_directory and "." or path -- `path` is relative if TMPDIR is
  for i, array in ipairs((tree.flatten(task.call))) do
    write_input(("%s/in%d.npy"):format(path, i), array)
    arguments[#arguments + 1] = ("%s/in%d.npy"):format(directory, i)
  end
  for i = 1, task.result_count do
    arguments[#arguments + 1] = ("%s/out%d.npy"):format(directory, i)
  end
  run.child = process.start(arguments, path .. "/log", options.private_directory and path or nil)
  run.deadline = system.now() + (options.timeout_s or math.huge)
end

---@param run bgi.ProgramRun
---@return bgi.Tensor[]? results
---@return string? failure
local function read_results(run)
  local results, count = {}, run.task.result_count
  for i = 1, count do
    local path = ("%s/out%d.npy"):format(run.path, i)
    if not system.exists(path) then
      return nil, ("wrote %d of the %d .npy files that its last arguments name"):format(i - 1, count)
    end
    local is_readable, result = pcall(files.load, path)
    if not is_readable then
      return nil, ("wrote an invalid file (%s)"):format(result)
    end
    results[i] = result
  end
  return results
end

---Waits until a run exits or times out, and removes it from the list.
---@param runs bgi.ProgramRun[] in the order of their deadlines
---@param timeout_s? number
---@return bgi.ProgramRun
local function finish_next_run(runs, timeout_s)
  local children = {}
  for i, run in ipairs(runs) do
    children[i] = run.child
  end
  local remaining_s = runs[1].deadline - system.now()
  local index = process.wait_any(remaining_s > 0 and children or { children[1] }, remaining_s)
  local run = runs[index or 1]
  if index then
    run.failure = process.wait(run.child)
  else
    local _ <close> = run.child
    run.failure, run.has_timed_out = ("did not finish within timeout_s = %g"):format(timeout_s), true
  end
  if not run.failure then
    run.results, run.failure = read_results(run)
  end
  return table.remove(runs, index or 1)
end

---Runs every task, and calls `handle_run` with each finished run while its directory still exists.
---@param command string[]
---@param tasks bgi.ProgramTask[] `handle_run` may append more
---@param options bgi.BlackBoxOptions
---@param handle_run fun(run: bgi.ProgramRun)
local function run_tasks(command, tasks, options, handle_run)
  local runs <close> = setmetatable({}, Runs)
  local started_count = 0
  while started_count < #tasks or #runs > 0 do
    if started_count < #tasks and #runs < options.jobs then
      started_count = started_count + 1
      start_run(runs, command, tasks[started_count], options)
    else
      local run <close> = finish_next_run(runs, options.timeout_s)
      handle_run(run)
    end
  end
end

return run_tasks

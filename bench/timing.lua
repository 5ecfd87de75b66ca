-- Timing, as bench/peers/case.py does it. One thread is timed by CPU time, which other work on the machine
-- disturbs least, and several by wall-clock time.

local check = require "bgi.util.check"
local process = require "bgi.core.process"
local system = require "bgi.core.system"

local timing = {}

-- A sample repeats a short call, so that it includes the amortized cost of garbage collection.
local SAMPLE_SECONDS, MIN_SAMPLES, LONG_CALL_SECONDS = 0.02, 3, 2

---@return number seconds
function timing.read_clock()
  return system.threads() > 1 and system.now() or system.cpu_time() + process.cpu_time()
end

---@param work function
---@param count integer
---@return number seconds of one call
local function time_sample(work, count)
  local start = timing.read_clock()
  for _ = 1, count do
    work()
  end
  return (timing.read_clock() - start) / count
end

---Returns the minimum time of a call that is already warmed up.
---@param work function
---@param seconds number the duration of the measurement
---@return number seconds
function timing.measure_min_seconds(work, seconds)
  local estimate, best, samples, deadline = time_sample(work, 1), math.huge, 0, timing.read_clock() + seconds
  while estimate < LONG_CALL_SECONDS and (samples < MIN_SAMPLES or timing.read_clock() < deadline) do
    best = math.min(best, time_sample(work, math.floor(SAMPLE_SECONDS / estimate) + 1))
    estimate, samples = best, samples + 1
  end
  return estimate
end

---Runs a program to its end, and raises its output if it fails.
---@param arguments string[]
---@return string output
function timing.run_program(arguments)
  local _ <close>, directory = process.create_temporary_directory()
  local child <close> = process.start(arguments, directory .. "/log")
  local failure = process.wait(child)
  local log <close> = assert(io.open(directory .. "/log"))
  local output = log:read "a"
  if failure then
    check.raise_error("%s %s:\n%s", arguments[1], failure, output:sub(-1500))
  end
  return output
end

---@param name string
---@param patterns string[] an empty list selects every name
---@return boolean
function timing.is_chosen(name, patterns)
  for _, pattern in ipairs(patterns) do
    if name:find(pattern) then
      return true
    end
  end
  return patterns[1] == nil
end

return timing

-- Runs user chunks and reports their errors, and builds the environment of interactive chunks.

local call = require "bgi.core.call"
local last_error = require "bgi.core.last_error"
local system = require "bgi.core.system"

local run = {}

---The exit status for each way a run can end. 130 is what shells report for Ctrl-C.
run.STATUS = { done = 0, failed = 1, usage = 2, interrupted = 130 }

---Prints the error of a call, if it has one.
---@param outcome "done"|"failed"|"interrupted"
---@param message any
---@return integer status
function run.report_outcome(outcome, message)
  if outcome ~= "done" then
    last_error(message)
    -- Clear any progress bar from the terminal's current line.
    io.stderr:write(system.columns "stderr" and "\r\27[K" or "", message, "\n")
  end
  return run.STATUS[outcome]
end

---Calls a chunk, and prints its error if it has one.
---@param chunk function
---@param locals? table receives the chunk's top-level locals
---@param ... any
---@return integer status
function run.call_chunk(chunk, locals, ...)
  return run.report_outcome(call(chunk, locals, ...))
end

---Prints a usage error.
---@param format string
---@param ... any
---@return integer status
function run.report_usage_error(format, ...)
  io.stderr:write("bgi: ", format:format(...), "\n")
  return run.STATUS.usage
end

---Returns the environment of the REPL and of -e. An assignment that shadows a standard global, such as `type = 3`,
---stays in the environment and does not affect the library; other names are ordinary globals.
---@return table
function run.create_environment()
  local bgi, standard = require "bgi", {}
  for name in pairs(_G) do
    standard[name] = true
  end
  local environment = { bgi = bgi }
  for _, name in ipairs { "help", "show" } do
    environment[name] = bgi[name]
  end
  return setmetatable(environment, {
    __index = _G,
    __newindex = function(_, name, value)
      rawset(standard[name] and environment or _G, name, value)
    end,
  })
end

return run

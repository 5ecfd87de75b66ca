-- The read-eval-print loop. An input is an expression if it parses as one, and otherwise lines are read until it is a
-- complete statement. Top-level locals persist between inputs, so that lines pasted from a script work.

local call = require "bgi.core.call"
local complete = require "bgi.cli.complete"
local inspect = require "bgi.cli.inspect"
local run = require "bgi.cli.run"
local system = require "bgi.core.system"

---@alias bgi.LineReader fun(pending: string): string?

---@param environment table
---@return bgi.LineReader
local function create_terminal_reader(environment)
  -- If the cache directory cannot be created, the history is not saved.
  pcall(system.mkdir, system.cache_dir())
  local previous_lines = ""
  local editor = require("bgi.core.editor").open(system.cache_dir() .. "/history", function(line)
    return complete(previous_lines .. line, environment)
  end)
  return function(pending)
    previous_lines = pending
    return editor:read(pending == "" and "> " or ">> ")
  end
end

---Reads one complete input and compiles it.
---@param read_line bgi.LineReader
---@param environment table
---@return function? chunk nil at the end of input
local function read_chunk(read_line, environment)
  local text, statement_error = "", nil
  while true do
    local line = read_line(text)
    if not line then
      return statement_error and error(statement_error, 0)
    end
    text = text .. line
    local chunk, expression_error = load("return " .. text, "=input", "t", environment)
    if not chunk then
      chunk, statement_error = load(text, "=input", "t", environment)
    end
    if chunk then
      return chunk
    elseif not (("%s\n%s\n"):format(statement_error, expression_error)):find "<eof>\n" then
      error(statement_error, 0)
    end
    text = text .. "\n"
  end
end

---Prints an input's results, and keeps the first as `_`.
---@param environment table
---@param ... any
local function print_results(environment, ...)
  local results = table.pack(...)
  if results.n > 0 then
    rawset(environment, "_", results[1])
    for i = 1, results.n do
      results[i] = inspect(results[i])
    end
    print(table.unpack(results, 1, results.n))
  end
end

---Reads, runs and prints one input.
---@param read_line bgi.LineReader
---@param environment table
---@return integer? status nil at the end of input
local function evaluate_input(read_line, environment)
  local outcome, chunk = call(read_chunk, nil, read_line, environment)
  if outcome == "interrupted" then
    print()
    return run.STATUS.interrupted
  elseif outcome == "failed" then
    return run.report_outcome(outcome, chunk)
  elseif not chunk then
    return nil
  end
  local results = table.pack(call(chunk, environment))
  if results[1] ~= "done" then
    return run.report_outcome(results[1], results[2])
  end
  return run.call_chunk(print_results, nil, environment, table.unpack(results, 2, results.n))
end

---@param environment table
---@param status integer the exit status of the script that ran first
---@return integer status if the input is not a terminal, that of the last failure
return function(environment, status)
  if system.columns "stdin" and system.columns "stdout" then
    local read_line = create_terminal_reader(environment)
    print(("bgi %s. help() lists the library, Tab completes, and Ctrl-D exits."):format(system.version))
    repeat until not evaluate_input(read_line, environment)
    print()
    return run.STATUS.done
  end
  repeat
    local input_status = evaluate_input(function()
      return io.stdin:read()
    end, environment)
    status = input_status ~= run.STATUS.done and input_status or status
  until not input_status or input_status == run.STATUS.interrupted
  return status
end

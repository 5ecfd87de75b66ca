-- The command line of the program itself. A script's own options are in bgi.options.

local check = require "bgi.util.check"
local experiments = require "bgi.cli.experiments"
local ranks = require "bgi.core.ranks"
local run = require "bgi.cli.run"
local run_context = require "bgi.util.run_context"
local system = require "bgi.core.system"

local USAGE = [[
Bayesian inverse problems with learned priors.

usage: bgi SCRIPT.lua [options]      run a script; SCRIPT.lua --help lists its options
       bgi                           start the REPL
       bgi -i SCRIPT.lua [options]   run a script, then start the REPL with its locals
       bgi -e CODE [options]         run some Lua
       bgi new NAME                  write a small experiment to start from
       bgi list                      list the experiments that come with bgi
       bgi run NAME [options]        run one of them
       bgi copy NAME [FILE]          copy one, to edit
       bgi --version
]]

---Adds a directory to the search path of `require`. package.path cannot express a directory name with ? or ; in it.
---@param directory string
local function add_search_directory(directory)
  table.insert(package.searchers, 2, function(name)
    local stem = directory .. "/" .. name:gsub("%.", "/")
    for _, path in ipairs { stem .. ".lua", stem .. "/init.lua" } do
      if system.exists(path) then
        return assert(loadfile(path, "t")), path
      end
    end
    return ("no file '%s.lua'"):format(stem)
  end)
end

---Runs the result of `load` as the main chunk, with `arg` set as the standalone Lua interpreter sets it.
---@param arguments string[] the script's name, then its arguments
---@param locals table?
---@param chunk function?
---@param message string?
---@return integer status
local function run_main(arguments, locals, chunk, message)
  arg = table.move(arguments, 1, #arguments, 0, { [-1] = system.executable() })
  if not chunk then
    return run.report_outcome("failed", message)
  end
  return run.call_chunk(chunk, locals, table.unpack(arg))
end

---@param arguments string[]
---@param locals? table
---@return integer status
local function run_script(arguments, locals)
  add_search_directory(arguments[1]:match "^(.*)/" or ".")
  return run_main(arguments, locals, loadfile(arguments[1], "t"))
end

---Wraps a command that takes no arguments.
---@param command fun(): integer
---@return fun(words: string[]): integer
local function reject_arguments(command)
  return function(arguments)
    if arguments[1] then
      return run.report_usage_error("unexpected argument '%s'. See 'bgi --help'.", arguments[1])
    end
    return command()
  end
end

---Each command takes the arguments that follow its name.
---@type table<string, fun(words: string[]): integer>
local COMMANDS = {
  ["--help"] = reject_arguments(function()
    io.write(USAGE)
    return run.STATUS.done
  end),
  ["--version"] = reject_arguments(function()
    print("bgi " .. system.version)
    return run.STATUS.done
  end),
  ["-e"] = function(arguments)
    if not arguments[1] then
      return run.report_usage_error "-e needs some Lua code"
    end
    local chunk, message = load(arguments[1], "=(command line)", "t", run.create_environment())
    return run_main({ "-e", table.unpack(arguments, 2) }, nil, chunk, message)
  end,
  ["-i"] = function(arguments)
    local environment = run.create_environment()
    local status = arguments[1] and run_script(arguments, environment) or run.STATUS.done
    return require "bgi.cli.repl" (environment, status)
  end,
  run = function(arguments)
    local path = experiments.find(arguments[1])
    return path and run_script { path, table.unpack(arguments, 2) } or run.STATUS.usage
  end,
  new = function(arguments)
    if not arguments[1] then
      return run.report_usage_error "new needs a name"
    end
    return experiments.copy { "template", table.unpack(arguments) }
  end,
  list = reject_arguments(experiments.list),
  copy = experiments.copy,
}

---Applies BGI_THREADS, BGI_ISA and BGI_DEVICE.
---@return integer? status nil unless a variable is invalid
local function apply_environment()
  for _, setting in ipairs { "threads", "isa", "device" } do
    local variable = "BGI_" .. setting:upper()
    local value = os.getenv(variable)
    local ok, message = pcall(system[setting], value ~= "" and value or nil)
    if not ok then
      return run.report_usage_error("%s: %s", variable, message)
    end
  end
end

---@param arguments string[]
---@return integer status
local function dispatch(arguments)
  local first = arguments[1] == "-h" and "--help" or arguments[1] or "-i"
  if COMMANDS[first] then
    return COMMANDS[first] { table.unpack(arguments, 2) }
  elseif first:find "^%-" then
    local hint = check.suggest_name(first, { "--help", "--version" })
    return run.report_usage_error("unknown option '%s'%s; a script's options follow its name. See 'bgi --help'.",
      first, hint)
  elseif not first:find "[./]" and not system.exists(first) then
    local commands = check.get_sorted_keys(COMMANDS)
    local hint = experiments.exists(first) and (" (did you mean 'bgi run %s'?)"):format(first)
    return run.report_usage_error("there is no command or script '%s'%s", first,
      hint or check.suggest_name(first, commands))
  end
  return run_script(arguments)
end

---Archives the earlier results that this run has superseded. Only a run that wrote files has loaded the journal.
local function finish_output()
  local journal = package.loaded["bgi.io.output.journal"]
  if journal then
    ranks.call_standalone(journal.finish_run)
  end
end

---@param arguments string[]
---@return integer status
return function(arguments)
  local exit = os.exit
  ---@diagnostic disable-next-line: duplicate-set-field
  function os.exit(...) -- luacheck: ignore 122
    finish_output()
    exit(...)
  end
  arg = { [0] = "-i" }
  if ranks.get_count() > 1 then
    require "bgi.cli.mpi_io_redirect" ()
  end
  local status = apply_environment() or dispatch(arguments)
  finish_output()
  -- The other ranks may skip the code that reads an option.
  local unread_options = status == run.STATUS.done and ranks.get_index() == 0 and run_context.unread_options or {}
  if unread_options.data then
    return run.report_usage_error("--data was ignored: %s did not read it", arg[0])
  end
  -- A declared option may apply to another mode of the script, so the results are still those that were asked for.
  for _, name in ipairs(check.get_sorted_keys(unread_options)) do
    io.stderr:write(("--%s had no effect: %s did not read it\n"):format(name:gsub("_", "-"), arg[0]))
  end
  return status
end

-- A script's command line. One table declares the options; parsing, checks and --help all come from it.
-- An invalid command line ends the run with status 2, and an invalid declaration raises an error at its line.

local check = require "bgi.util.check"
local core_output = require "bgi.core.output"
local installation = require "bgi.util.installation"
local inputs = require "bgi.io.output.inputs"
local journal = require "bgi.io.output.journal"
local run_context = require "bgi.util.run_context"
local system = require "bgi.core.system"

---One option: `{ default, "help" }`. The default sets the kind: 1 takes integers, 1.0 any number, and false makes
---a switch. With a default of nil the option takes a string.
---@class bgi.Option
---@field [1] any the default
---@field [2] string? the help
---@field kind? "number"|"positive"|"nonnegative"|"integer"|"count"|"boolean"|"string" overrides the default's kind
---@field one_of? any[] the values allowed
---@field value? string what --help calls the value, such as "FILE"

---@alias bgi.Flag { default: any, help: string, kind: string, one_of?: any[], value?: string } a checked option

---The parsed options. A script's own are further fields, and its positional arguments are `[1]`, `[2]` and so on.
---@class bgi.Options
---@field out string
---@field seed integer
---@field threads integer
---@field train boolean
---@field paper boolean
---@field data string?
---@field device string
---@field isa string
---@field rng any a random generator made from the seed
---@field [string|integer] any

---Declares a script's options as `{ name = { default, "help" } }`, and returns their values from the command line.
---Every script also gets --data, --out, --seed, --train, --paper, --threads, --device, --isa and --help; declaring one
---of those changes its default or its help. The entry `{ "NAME", "help" }` without a key allows positional arguments.
---@class bgi.options
---@overload fun(declared?: table<string|integer, bgi.Option>): bgi.Options
local options = {}

---The placeholder for each kind in --help.
local VALUE_NAMES = { number = "X", positive = "X", nonnegative = "X", integer = "N", count = "N", string = "TEXT" }
local KINDS = { "boolean", table.unpack(check.get_sorted_keys(VALUE_NAMES)) }
local BOOLEANS = { ["true"] = true, ["false"] = false }

---@return string
local function get_script_name()
  return arg[0]:match "([^/]*)%.lua$" or arg[0]:match "[^/]*$"
end

---@return table<string, bgi.Option>
local function make_standard_options()
  return {
    data = { nil, "a measurement to solve for, in place of a simulated one", value = "FILE" },
    out = { "out/" .. get_script_name(), "the directory for results", value = "DIR" },
    seed = { 1, "the seed of all random numbers" },
    train = { false, "train the network again, ignoring a saved one" },
    paper = { false, "follow the published method in place of bgi's defaults" },
    threads = { system.threads(), "the number of threads; results do not depend on it", kind = "count" },
    device = { system.device(), "where networks run", one_of = { "cpu", "cuda" } },
    isa = { system.isa(), "the instruction set of the kernels", one_of = system.isas() },
  }
end

---@param name string
---@return string
local function format_flag(name)
  return "--" .. name:gsub("_", "-")
end

---Prints a usage error and exits with status 2.
---@param format string
---@param ... any
local function exit_with_usage_error(format, ...)
  io.stderr:write(("%s: %s\nSee 'bgi %s --help'.\n"):format(arg[0], format:format(...), arg[0]))
  os.exit(2, true)
end

---@param name any
---@param declared any
---@return bgi.Flag
local function check_declaration(name, declared)
  local context = ("options: '%s'"):format(tostring(name))
  if name ~= 1 and (type(name) ~= "string" or not name:find "^%a[%w_]*$" or name == "help" or name == "rng") then
    check.raise_error("%s cannot name an option: use letters, digits and _, and neither help nor rng", context)
  elseif type(declared) ~= "table" then
    check.raise_error('%s must be declared as { default, "help" }, but is %s', context,
      check.describe_value(declared))
  end
  local named = {}
  for key, value in pairs(declared) do
    named[key == 1 and "default" or key == 2 and "help" or key] = value
  end
  local option = check.options(context, named, {
    default = { "number|string|boolean" },
    help = { "string", "" },
    kind = { "string", one_of = KINDS },
    one_of = { "list" },
    value = { "string" },
  })
  local default = option.default
  option.kind = option.kind or math.type(default) == "integer" and "integer" or default == nil and "string" or nil
  option.kind = option.kind or type(default)
  if default ~= nil then
    check.value(context, "the default", default, option.kind)
  end
  return option
end

---@param spec table<string|integer, bgi.Flag>
---@param names string[]
---@return string
local function format_help_lines(spec, names)
  local lines = {}
  for i, name in ipairs(names) do
    local option = spec[name]
    local value = option.value or option.one_of and table.concat(option.one_of, "|") or VALUE_NAMES[option.kind]
    local usage = option.default == true and format_flag("no_" .. name) or
      format_flag(name) .. (value and " " .. value or "")
    local help = option.default == true and "turns off: " .. option.help or option.help
    local default = value and option.default ~= nil and (" (default %s)"):format(option.default) or ""
    lines[i] = ("  %-27s %s%s\n"):format(usage, help, default)
  end
  return table.concat(lines)
end

---@param spec table<string|integer, bgi.Flag>
---@param standard table<string, bgi.Option>
local function print_help(spec, standard)
  local script_names, description, positional = {}, installation.read_script_description(arg[0]), spec[1]
  for _, name in ipairs(check.get_sorted_keys(spec)) do
    script_names[#script_names + 1] = name ~= 1 and not standard[name] and name or nil
  end
  io.write(description, description ~= "" and "\n\n" or "")
  io.write(("usage: bgi %s [options]%s\n\n"):format(arg[0], positional and " " .. positional.default or ""))
  io.write(positional and ("  %-27s %s\n"):format(positional.default, positional.help) or "")
  io.write(format_help_lines(spec, script_names), (positional or #script_names > 0) and "\n" or "")
  io.write(format_help_lines(spec, check.get_sorted_keys(standard)))
  io.write(("  %-27s %s\n"):format("--help", "show this"))
end

---Calls a function, and reports any error as a usage error.
---@param f function
---@param ... any
---@return any
local function call_or_exit(f, ...)
  -- A coroutine has no user frame on its stack, so the message gets no line prefix.
  local ok, result = coroutine.resume(coroutine.create(f), ...)
  if not ok then
    exit_with_usage_error("%s", (result:gsub("^: ", "")))
  end
  return result
end

---@param name string
---@param option bgi.Flag
---@param text string
---@return any
local function parse_value(name, option, text)
  local value = text --[[@as any]]
  if option.kind == "boolean" and BOOLEANS[text] ~= nil then
    value = BOOLEANS[text]
  elseif option.kind ~= "string" then
    value = tonumber(text) and tonumber(text) + (VALUE_NAMES[option.kind] == "X" and 0.0 or 0) or text
  end
  value = call_or_exit(check.value, "", format_flag(name), value, option.kind)
  return option.one_of and call_or_exit(check.choice, "", format_flag(name), value, option.one_of) or value
end

---@param spec table<string|integer, bgi.Flag>
---@param argument string
local function report_unknown_argument(spec, argument)
  local names = { "help" }
  for _, name in ipairs(check.get_sorted_keys(spec)) do
    names[#names + 1] = name ~= 1 and format_flag(name):sub(3) or nil
  end
  local hint = check.suggest_name(argument:match "^%-*(.*)", names):gsub("'", "'--", 1)
  local problem = argument:find "^%-" and "unknown option" or "unexpected argument"
  exit_with_usage_error("%s '%s'%s", problem, argument, hint)
end

---Parses the option at the start of the argument list, and removes its arguments from the list.
---@param spec table<string|integer, bgi.Flag>
---@param arguments string[]
---@return string name
---@return any value
local function consume_option(spec, arguments)
  local argument, equals, text = table.remove(arguments, 1):match "^([^=]*)(=?)(.*)$"
  local name = (argument:match "^%-%-(.*)" or ""):gsub("%-", "_")
  local option, negated = spec[name], spec[name:match "^no_(.*)"]
  if not option and negated and negated.kind == "boolean" and equals == "" then
    return name:sub(4), false
  elseif not option then
    report_unknown_argument(spec, argument)
  elseif equals == "" and option.kind == "boolean" then
    return name, true
  elseif equals == "" and arguments[1] and not arguments[1]:find "^%-%-" then
    text = table.remove(arguments, 1)
  end
  if text == "" then
    exit_with_usage_error("%s needs a value", argument)
  end
  return name, parse_value(name, option, text)
end

---@param spec table<string|integer, bgi.Flag>
---@return table
local function parse_arguments(spec)
  local values, arguments, is_specified = {}, table.move(arg, 1, #arg, 1, {}), {}
  for name, option in pairs(spec) do
    values[name] = option.default
  end
  values[1] = nil
  while arguments[1] do
    if spec[1] and not arguments[1]:find "^%-" then
      values[#values + 1] = table.remove(arguments, 1)
    else
      local name, value = consume_option(spec, arguments)
      if is_specified[name] then
        exit_with_usage_error("%s is repeated; expected it at most once", format_flag(name))
      end
      values[name], is_specified[name] = value, true
    end
  end
  return values
end

---Validates --data and --out at startup, so that a bad path does not fail the run after its computation.
---@param values bgi.Options
local function check_files(values)
  -- "scan.mat:name" selects one array of a file.
  if values.data and not (system.exists(values.data) or system.exists(values.data:match "^(.*):" or "")) then
    check.raise_error("--data: there is no file '%s'", values.data)
  end
  system.mkdir(core_output.resolve_path(values.out) or values.out) -- the target, if it is a dangling link
  local writable, reason = system.writable(values.out)
  if not writable then
    check.raise_error("--out: cannot write in the directory '%s': %s", values.out, reason)
  end
  journal.register_directory(values.out)
  if values.data then
    inputs.record_data(system.exists(values.data) and values.data or values.data:match "^(.*):", values.out)
  end
end

---Serves each option that the command line changed through a metatable until it is first read, so that a script which
---ignores one can be reported. bgi applies the other standard options itself.
---@param values table
---@param spec table<string|integer, bgi.Flag>
---@param standard table<string, bgi.Option>
local function track_reads(values, spec, standard)
  local unread = {}
  for name, option in pairs(spec) do
    local is_tracked = name == "data" or name == "paper" or name ~= 1 and not standard[name]
    if is_tracked and values[name] ~= option.default then
      unread[name], values[name] = values[name], nil
    end
  end
  local function read_option(_, name)
    if unread[name] ~= nil then
      rawset(values, name, unread[name])
      unread[name] = nil
    end
    return rawget(values, name)
  end
  run_context.unread_options = unread
  setmetatable(values, {
    __index = read_option,
    __newindex = function(_, name, value)
      read_option(_, name)
      rawset(values, name, value)
    end,
    __pairs = function()
      for name in pairs(unread) do
        read_option(nil, name)
      end
      return next, values
    end,
  })
end

---@param _ table
---@param declared? table<string|integer, bgi.Option>
---@return bgi.Options
local function declare_options(_, declared)
  local standard, spec = make_standard_options(), {}
  declared = check.value("options", "the declaration", declared == nil and {} or declared, "mixed_table")
  for _, source in ipairs { standard, declared } do
    for _, name in ipairs(check.get_sorted_keys(source)) do
      spec[name] = check_declaration(name, source[name])
    end
  end
  for _, argument in ipairs(arg) do
    if argument == "--help" or argument == "-h" then
      print_help(spec, standard)
      os.exit(0, true)
    end
  end
  local values = parse_arguments(spec)
  for _, setting in ipairs { "threads", "isa", "device" } do
    call_or_exit(system[setting], values[setting])
  end
  check_files(values)
  local random = require "bgi.util.random"
  random.seed(values.seed)
  values.rng = random.default "script"
  run_context.output_directory, run_context.script_options = values.out, values
  run_context.forces_training, run_context.follows_paper = values.train, values.paper
  track_reads(values, spec, standard)
  return values
end

return setmetatable(options --[[@as table]], { __call = declare_options })

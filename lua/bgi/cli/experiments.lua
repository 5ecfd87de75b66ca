-- The experiments that come with bgi, by name.

local check = require "bgi.util.check"
local installation = require "bgi.util.installation"
local run = require "bgi.cli.run"
local system = require "bgi.core.system"

local experiments = {}

---@param name string
---@return string
local function get_script_path(name)
  return installation.get_path("experiments/" .. name .. ".lua")
end

---@param path string
---@return string empty if the file does not exist
local function read_text(path)
  local file <close> = io.open(path)
  return file and file:read "a" or ""
end

---An experiment declares its options. The other files of the directory are shared modules.
---@param name string
---@return boolean
function experiments.exists(name)
  return read_text(get_script_path(name)):find "bgi%.options" ~= nil
end

---@return string[]
local function list_names()
  local names, directory = {}, installation.get_path "experiments"
  for _, file in ipairs(system.exists(directory) and system.list(directory) or {}) do
    local name = file:match "^(.*)%.lua$"
    names[#names + 1] = name and experiments.exists(name) and name or nil
  end
  return names
end

---Returns the path of an experiment's script, or prints a usage error and returns nil.
---@param name string?
---@return string?
function experiments.find(name)
  name = name and name:gsub("%.lua$", "")
  if not name then
    run.report_usage_error "name an experiment; 'bgi list' shows them"
  elseif not experiments.exists(name) then
    run.report_usage_error("there is no experiment '%s'%s; 'bgi list' shows them", name,
      check.suggest_name(name, list_names()))
  else
    return get_script_path(name)
  end
end

---`bgi list`
---@return integer status
function experiments.list()
  for _, name in ipairs(list_names()) do
    local description = installation.read_script_description(get_script_path(name)):gsub("\n", " ")
    print(("%-14s %s"):format(name, description:match "^(.-%.) " or description))
  end
  return run.STATUS.done
end

---Copies a script and the sibling modules that it requires. An existing module is not overwritten.
---@param source string
---@param target string
local function copy_script(source, target)
  local text = read_text(source)
  local file, reason = io.open(target, "w")
  if file and not (file:write(text) and file:close()) then
    reason = target .. ": the disk is full"
    os.remove(target)
  end
  if reason then
    check.raise_error("bgi: cannot write %s", reason)
  end
  print("Wrote " .. target)
  for module in text:gmatch 'require%s*%(?"([%w_.]+)"' do
    local name = module:gsub("%.", "/")
    local module_target = (target:match "^.*/" or "./") .. name .. ".lua"
    if system.exists(get_script_path(name)) and not system.exists(module_target) then
      system.mkdir(module_target:match "^(.*)/")
      copy_script(get_script_path(name), (module_target:gsub("^%./", "")))
    end
  end
end

---`bgi copy NAME [FILE]`, which never replaces a file.
---@param arguments string[]
---@return integer status
function experiments.copy(arguments)
  local source = experiments.find(arguments[1])
  if not source then
    return run.STATUS.usage
  end
  local target = (arguments[2] or source:match "[^/]*$"):gsub("%.lua$", "") .. ".lua"
  if arguments[3] or target:find "^%-" then
    return run.report_usage_error("unexpected argument '%s'. See 'bgi --help'.", arguments[3] or arguments[2])
  end
  return run.call_chunk(function()
    if system.exists(target) then
      check.raise_error("bgi: '%s' exists already; choose another name", target)
    end
    copy_script(source, target)
    print("Run it with: bgi " .. target)
  end)
end

return experiments

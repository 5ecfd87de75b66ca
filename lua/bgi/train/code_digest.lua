-- A digest of a script's functions: their bytecode, and the values that they capture. It substitutes for a comparison
-- of results where a function has too many inputs to enumerate, as a custom layer or a simulator has. It does not cover
-- a file or a program that the function reads, so it only ever supplements a comparison of results.

local check = require "bgi.util.check"
local hash = require "bgi.core.hash"
local ops = require "bgi.tensor"
local run_context = require "bgi.util.run_context"

local LIBRARY_SOURCE = "=bgi:"

---@return table<table, string> names of the library's modules and of the standard ones, whose state is not the script's
local function find_library_tables()
  local names = {}
  for _, name in ipairs(check.get_sorted_keys(package.loaded)) do
    if name == "bgi" or name:find "^bgi%." or rawget(_G, name) == package.loaded[name] then
      names[package.loaded[name]] = name
    end
  end
  return names
end

---@param root any functions, in any tables
---@return string
local function compute_code_digest(root)
  local items, visited, visited_count = {}, find_library_tables(), 0
  local run_options = run_context.script_options
  local visit ---@type fun(value: any)

  ---@param container table
  ---@param bytecode? string selects the entries whose keys occur in it
  local function visit_entries(container, bytecode)
    local entries = {}
    for _, source in ipairs { container, rawequal(container, run_options) and run_context.unread_options or nil } do
      for key, value in next, source do
        local is_selected = not bytecode or type(key) ~= "string" or bytecode:find(key, 1, true)
        if is_selected and (type(key) == "string" or type(key) == "number") then
          entries[key] = value
        end
      end
    end
    for _, key in ipairs(check.get_sorted_keys(entries)) do
      visit(key)
      visit(entries[key])
    end
  end

  ---@param closure function
  local function visit_closure(closure)
    local info = debug.getinfo(closure, "Su")
    local is_library = info.source:sub(1, #LIBRARY_SOURCE) == LIBRARY_SOURCE
    local bytecode = info.what == "C" and "" or string.dump(closure, true)
    items[#items + 1] = bytecode
    for index = 1, info.what == "C" and 0 or info.nups do
      local _, value = debug.getupvalue(closure, index)
      if not is_library and value and (rawequal(value, _G) or rawequal(value, run_options)) then
        visit_entries(value, bytecode) -- so that --seed and --out matter only to a function that reads them
      elseif not is_library or type(value) ~= "table" then -- the library's tables hold caches
        visit(value)
      end
    end
  end

  function visit(value)
    local kind = type(value)
    items[#items + 1] = kind
    if kind == "number" then
      items[#items + 1] = ("%a"):format(value)
    elseif kind == "userdata" or kind == "thread" then
      items[#items + 1] = ops.is_tensor(value) and not ops.is_traced(value) and value or nil
    elseif kind ~= "table" and kind ~= "function" then
      items[#items + 1] = tostring(value)
    elseif visited[value] then
      items[#items + 1] = visited[value]
    else
      visited_count = visited_count + 1
      visited[value] = tostring(visited_count)
      if kind == "function" then
        visit_closure(value)
      else
        visit_entries(value)
      end
    end
  end

  visit(root)
  return hash.compute_digest(items)
end

return compute_code_digest

-- Detects when a user's function would trace differently because a value that it captures has been reassigned.
--
-- A snapshot records the upvalues of the function, the globals and table fields that it names, and, recursively, those
-- of the user's functions among them. It compares by identity, so it misses a change inside a tensor, and a table entry
-- that is read through a computed key.

local captures = {}

---Maps a library function or object to the user's function that it calls when it is traced.
local wrapped_functions = setmetatable({}, { __mode = "k" })

---An upvalue, as a function and an index, or a field, as a table and a name, with its recorded value.
---@alias bgi.Capture { owner: any, key: any, value: any, is_upvalue: boolean }

---Makes snapshots follow `wrapper` to `f`. Other library code is opaque to them.
---@generic T
---@param wrapper T
---@param f function
---@return T wrapper
function captures.register_wrapper(wrapper, f)
  wrapped_functions[wrapper] = f
  return wrapper
end

---@param value any
---@return boolean
local function is_user_function(value)
  local info = type(value) == "function" and debug.getinfo(value, "S")
  return info and info.what ~= "C" and not info.source:find "^=bgi:"
end

---Returns the identifiers among a function's string constants, which include every global and field that it names.
---Lua 5.4 dumps a short string after one byte that holds 0x81 plus its length.
---@param f function
---@return string[]
local function list_constant_names(f)
  local names = {}
  for length_byte, name in string.dump(f, true):gmatch "([\x82-\xff])([%a_][%w_]*)" do
    names[#names + 1] = length_byte:byte() == 0x81 + #name and name or nil
  end
  return names
end

---@param root any
---@return bgi.Capture[]
function captures.take_snapshot(root)
  local snapshot, pending, is_visited = {}, { root }, { [root] = true }

  ---@param value any
  ---@param names string[] the fields to record if the value is a table
  ---@param visited_tables table<table, true>
  local function visit_value(value, names, visited_tables)
    if wrapped_functions[value] or type(value) == "function" then
      pending[#pending + 1] = not is_visited[value] and value or nil
      is_visited[value] = true
    elseif type(value) == "table" and not visited_tables[value] then
      visited_tables[value] = true
      for _, name in ipairs(names) do
        local field = rawget(value, name)
        if field ~= nil then
          snapshot[#snapshot + 1] = { owner = value, key = name, value = field, is_upvalue = false }
          visit_value(field, names, visited_tables)
        end
      end
    end
  end

  for _, f in ipairs(pending) do
    if wrapped_functions[f] then
      visit_value(wrapped_functions[f], {}, {})
    elseif is_user_function(f) then
      local names, visited_tables = list_constant_names(f), {}
      for index = 1, debug.getinfo(f, "u").nups do
        local name, value = debug.getupvalue(f, index)
        snapshot[#snapshot + 1] = { owner = f, key = index, value = value, is_upvalue = true }
        visit_value(value, names, visited_tables)
        if name == "_ENV" then -- the REPL's environment stores new globals in _G
          visit_value(_G, names, visited_tables)
        end
      end
    end
  end
  return snapshot
end

---@param snapshot bgi.Capture[]
---@return boolean
function captures.has_changed(snapshot)
  for index = 1, #snapshot do
    local capture = snapshot[index]
    local _, actual
    if capture.is_upvalue then
      _, actual = debug.getupvalue(capture.owner, capture.key)
    else
      actual = rawget(capture.owner, capture.key)
    end
    local expected = capture.value
    if not rawequal(actual, expected) and (rawequal(actual, actual) or rawequal(expected, expected)) then -- NaN
      return true
    end
  end
  return false
end

return captures

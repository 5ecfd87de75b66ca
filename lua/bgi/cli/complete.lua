-- Tab completion in the REPL: names, fields, methods and option keys. It never calls a function in the input.

local check = require "bgi.util.check"
local system = require "bgi.core.system"

---Returns the set of field and method names of a value.
---@param value any
---@return table<string, true>
local function list_field_names(value)
  local names, class = {}, type(value) == "userdata" and require("bgi.cli.api").find_class(value)
  for _, list in ipairs(class and { class.methods, class.fields } or {}) do
    for _, field in ipairs(list) do
      names[field.name] = true
    end
  end
  while value ~= nil do
    for name in pairs(type(value) == "table" and value or {}) do
      names[name] = true
    end
    local metatable = debug.getmetatable(value)
    local parent = metatable and metatable.__index
    value = parent ~= value and type(parent) == "table" and parent or nil
  end
  return names
end

---Returns the value of a dotted name such as "bgi.noise", or the environment for "".
---@param path string
---@param environment table
---@return any
local function resolve_path(path, environment)
  local value = environment
  for name in path:gmatch "[%w_]+" do
    value = value[name]
  end
  return value
end

---If `text` ends at a key position of a function's options table, returns the set of unused keys.
---@param text string
---@param environment table
---@return table<string, true>?
local function list_option_keys(text, environment)
  local open = text:gsub('"[^"]*"', "_"):gsub("'[^']*'", "_"):gsub("%b{}", "_"):gsub("%b()", "_")
  local before, inside = open:match "^(.*){([^{(]*)$"
  if not (inside and ("," .. inside):find ",%s*$") then
    return nil
  end
  local path = before:match "([%w_.:]+)%s*$" or before:match "([%w_.:]+)%s*%([^{(]*$"
  local annotations, keys = require "bgi.cli.annotations", {}
  local doc = path and annotations.find_doc(resolve_path(path, environment))
  for _, param in ipairs(doc and doc.params or {}) do
    for _, field in ipairs(param.name == "options" and annotations.list_fields(param.type) or {}) do
      keys[field.name] = not inside:find("%f[%w_]" .. field.name .. "%s*=") or nil
    end
  end
  return next(keys) and keys or nil
end

---@param candidates string[] sorted
---@return string
local function find_common_prefix(candidates)
  local first, last, length = candidates[1], candidates[#candidates], 0
  while length < #first and first:byte(length + 1) == last:byte(length + 1) do
    length = length + 1
  end
  return first:sub(1, length)
end

---@param candidates string[]
---@return string
local function format_columns(candidates)
  local width, lines = 0, {}
  for _, candidate in ipairs(candidates) do
    width = math.max(width, #candidate + 2)
  end
  local rows = math.ceil(#candidates / math.max(1, (system.columns "stdout" or 80) // width))
  for i, candidate in ipairs(candidates) do
    local row = (i - 1) % rows + 1
    lines[row] = (lines[row] or "") .. candidate .. (" "):rep(width - #candidate)
  end
  return table.concat(lines, "\n")
end

---@param text string the input before the cursor
---@param environment table
---@return string? insertion
---@return string? choices shown when the insertion would be empty
return function(text, environment)
  local path, prefix = text:match "([%w_.:]-)([%w_]*)$"
  local keys, candidates = list_option_keys(text:sub(1, #text - #prefix), environment), {}
  local names = keys or list_field_names(resolve_path(path, environment))
  for _, name in ipairs(check.get_sorted_keys(names)) do
    if type(name) == "string" and name:find "^%a[%w_]*$" and name:find("^" .. prefix) then
      candidates[#candidates + 1] = name
    end
  end
  if #candidates < 2 then
    return candidates[1] and candidates[1]:sub(#prefix + 1) .. (keys and " = " or "")
  end
  local insertion = find_common_prefix(candidates):sub(#prefix + 1)
  return insertion, insertion == "" and format_columns(candidates) or nil
end

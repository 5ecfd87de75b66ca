-- Formats values for the REPL. A plain table shows its contents, and any other value uses `tostring`.

local check = require "bgi.util.check"

local MAX_ENTRIES, MAX_DEPTH, MAX_LINE_WIDTH = 40, 3, 100

---@param key any
---@return string
local function format_key(key)
  if type(key) == "string" and key:find "^[%a_][%w_]*$" then
    return key
  end
  return ("[%s]"):format(type(key) == "string" and ("%q"):format(key) or tostring(key))
end

---@param value any
---@param depth? integer
---@return string
local function format_value(value, depth)
  depth = depth or 0
  local metatable = getmetatable(value)
  if depth > 0 and type(value) == "string" then
    return (("%q"):format(value):gsub("\\\n", "\\n"))
  elseif depth > 0 and metatable == "bgi.Tensor" and value:rank() > 0 then
    return ("<%s>"):format(check.describe_value(value))
  elseif type(value) ~= "table" or type(metatable) == "table" and metatable.__tostring then
    return tostring(value)
  elseif depth == MAX_DEPTH then
    return "{ ... }"
  end
  local keys, entries = check.get_sorted_keys(value), {}
  for i, key in ipairs(keys) do
    if i > MAX_ENTRIES then
      entries[i] = ("... %d more"):format(#keys - MAX_ENTRIES)
      break
    end
    entries[i] = (key == i and "" or format_key(key) .. " = ") .. format_value(value[key], depth + 1)
  end
  local line = table.concat(entries, ", ")
  if #line + 2 * depth < MAX_LINE_WIDTH and not line:find "\n" then
    return line == "" and "{}" or ("{ %s }"):format(line)
  end
  return ("{\n  %s,\n}"):format((table.concat(entries, ",\n"):gsub("\n", "\n  ")))
end

return format_value

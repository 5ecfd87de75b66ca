-- JSON. The same value always gives the same text: keys are sorted, and a number has the fewest digits that read back
-- exactly. JSON has no NaN or infinity, so those are written as null.

local check = require "bgi.util.check"
local core = require "bgi.core.json"
local rows = require "bgi.core.rows"

local json = {}

local MAX_DEPTH = 200
local ARRAY = {}
local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

---The decoded form of JSON's null, since a Lua table cannot hold nil.
json.null = setmetatable({}, { __name = "json.null", __tostring = function() return "null" end })

---Marks a table as a list, so that it is written as [] and not as {} when it is empty.
---@generic T: table
---@param list T
---@return T
function json.array(list)
  return setmetatable(check.value("json.array", "the list", list, "table"), ARRAY)
end

-- Replaces each invalid UTF-8 byte with U+FFFD. File names can contain such bytes.
---@param text string
---@return string
function json.replace_invalid_utf8(text)
  local parts, start = {}, 1
  while true do
    local valid, invalid_index = utf8.len(text, start)
    if valid then
      return table.concat(parts) .. text:sub(start)
    end
    parts[#parts + 1], start = text:sub(start, invalid_index - 1) .. "\u{FFFD}", invalid_index + 1
  end
end

---@param text string
---@return string
local function encode_string(text)
  local escaped = json.replace_invalid_utf8(text):gsub('[\0-\31"\\]', function(character)
    return ESCAPES[character] or ("\\u%04x"):format(character:byte())
  end)
  return '"' .. escaped .. '"'
end

---@param values number|bgi.Tensor of at most one axis
---@param separator string
---@return string
local function encode_numbers(values, separator)
  local is_integer = math.type(values) == "integer"
  return is_integer and tostring(values) or rows.write(values, separator, "", "null", "null", "null")
end

---@param value table
---@param keys any[]
---@return boolean
local function is_list(value, keys)
  for index, key in ipairs(keys) do
    if key ~= index then
      return false
    end
  end
  return #keys > 0 or getmetatable(value) == ARRAY
end

---@alias bgi.JsonState { indent?: string, path: any[] }

---@param state bgi.JsonState
---@param problem string
local function raise_encoding_error(state, problem)
  local location = table.concat(state.path, ".", 1, math.min(#state.path, 8))
  check.raise_error("json: %s %s", location == "" and "the value" or "'" .. location .. "'", problem)
end

local encode

---@param value table
---@param state bgi.JsonState
---@return string
local function encode_table(value, state)
  local keys, depth = check.get_sorted_keys(value), #state.path
  local list, items, flat = is_list(value, keys), {}, true
  if depth == MAX_DEPTH then
    raise_encoding_error(state, ("contains itself, or is nested more than %d deep"):format(MAX_DEPTH))
  end
  for index, key in ipairs(keys) do
    if not list and type(key) ~= "string" then
      raise_encoding_error(state,
        ("is neither a list without holes nor a table of string keys: it has the key %s"):format(key))
    end
    state.path[depth + 1] = key
    local item = encode(value[key], state)
    state.path[depth + 1] = nil
    flat = flat and list and not item:find '^[%[{"]'
    items[index] = list and item or encode_string(key) .. (state.indent and ": " or ":") .. item
  end
  local open, close = list and "[" or "{", list and "]" or "}"
  if flat or not state.indent then
    return open .. table.concat(items, state.indent and ", " or ",") .. close
  end
  local inner = "\n" .. state.indent:rep(depth + 1)
  return open .. inner .. table.concat(items, "," .. inner) .. "\n" .. state.indent:rep(depth) .. close
end

---@param tensor bgi.Tensor
---@param state bgi.JsonState
---@return string
local function encode_tensor(tensor, state)
  if tensor:rank() > 1 then
    return encode_table(table.move(tensor --[[@as table]], 1, #tensor, 1, {}), state)
  end
  local text = encode_numbers(tensor, state.indent and ", " or ",")
  return tensor:rank() == 0 and text or "[" .. text .. "]"
end

---@param value any
---@param state bgi.JsonState
---@return string
function encode(value, state)
  local value_type = type(value)
  if value == nil or rawequal(value, json.null) then
    return "null"
  elseif value_type == "number" then
    return encode_numbers(value, "")
  elseif value_type == "string" then
    return encode_string(value)
  elseif value_type == "table" then
    return encode_table(value, state)
  elseif getmetatable(value) == "bgi.Tensor" then
    return encode_tensor(value, state)
  elseif value_type ~= "boolean" then
    raise_encoding_error(state, ("is a %s, which JSON cannot hold"):format(value_type))
  end
  return tostring(value)
end

---A value as JSON text. Tensors become nested lists, and numbers that are not finite become null.
---@param value any
---@param options? { pretty?: boolean } `pretty` writes indented lines
---@return string
function json.encode(value, options)
  local pretty = check.options("json.encode", options, { pretty = { "boolean", false } }).pretty
  return encode(value, { indent = pretty and "  " or nil, path = {} })
end

---@param text string
---@return any value nil for bad JSON
---@return string? cause
function json.try_decode(text)
  return core.decode(text, json.null, ARRAY)
end

---The value of some JSON text, with `json.null` for null.
---@param text string
---@return any
function json.decode(text)
  local value, cause = json.try_decode(check.value("json.decode", "the text", text, "string"))
  if value == nil then
    check.raise_error("json.decode: %s", cause)
  end
  return value
end

return json

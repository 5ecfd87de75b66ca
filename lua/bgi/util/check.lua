-- Argument validation, with errors that name the user's line.

local raise = require("bgi.core.error").raise

local check = {}

---Raises an error at the innermost line outside the library.
---@param format string
---@param ... any
function check.raise_error(format, ...)
  raise(format:format(...))
end

---@param a any
---@param b any
---@return boolean
local function is_key_less(a, b)
  if type(a) ~= type(b) then
    return type(a) < type(b)
  end
  return type(a) == "number" and a < b or type(a) ~= "number" and tostring(a) < tostring(b)
end

---Returns the keys of a table in a deterministic order: numbers, then strings.
---@param container table
---@return any[]
function check.get_sorted_keys(container)
  local keys, count, sequential_count, string_count = {}, 0, 0, 0
  for key in pairs(container) do
    count = count + 1
    keys[count] = key
    if key == count then
      sequential_count = sequential_count + 1
    elseif type(key) == "string" then
      string_count = string_count + 1
    end
  end
  if count > 1 and sequential_count < count then
    table.sort(keys, string_count < count and is_key_less or nil)
  end
  return keys
end

check.suggest_name = require "bgi.util.suggest_name"

---Makes access to an undefined field of a module an error that suggests the nearest name.
---@generic T: table
---@param name string
---@param module T
---@return T
function check.make_strict(name, module)
  return setmetatable(module, {
    __index = function(_, key)
      check.raise_error("%s has no '%s'%s", name, tostring(key), check.suggest_name(key, check.get_sorted_keys(module)))
    end,
  })
end

---Formats a shape as "28x27", or as "a scalar".
---@param shape integer[]
---@return string
function check.format_shape(shape)
  return #shape == 0 and "a scalar" or table.concat(shape, "x")
end

---Whether two shapes are equal.
---@param a integer[]
---@param b integer[]
---@return boolean
function check.are_shapes_equal(a, b)
  for axis = 1, #a do
    if a[axis] ~= b[axis] then
      return false
    end
  end
  return #a == #b
end

---@param value any
---@return boolean
local function is_finite(value)
  return type(value) == "number" and math.abs(value) < math.huge
end

---@param value any
---@return boolean
local function is_integer(value)
  return type(value) == "number" and math.tointeger(value) ~= nil
end

---@param value any
---@return boolean
local function is_count(value)
  return is_integer(value) and value >= 1
end

---@param value any
---@return boolean
local function is_tensor(value)
  return type(value) == "userdata" and getmetatable(value) == "bgi.Tensor"
end

---@param name string
---@return fun(value: any): boolean
local function make_type_predicate(name)
  return function(value)
    return type(value) == name
  end
end

---Returns the first key that is no list index. The field `n` of `table.pack` does not count.
---@param container table
---@return any
local function find_named_key(container)
  local length, first_key = rawlen(container), nil
  for key, value in next, container do
    if math.type(key) ~= "integer" and not (key == "n" and value == length) then
      first_key = (first_key == nil or is_key_less(key, first_key)) and key or first_key
    end
  end
  return first_key
end

---@param value any
---@return boolean
local function is_list(value)
  return type(value) == "table" and (getmetatable(value) ~= nil or find_named_key(value) == nil)
end

---Code reads a table as a list or as a record, so it would ignore part of one that is both.
---@param value any
---@return boolean
local function is_list_or_record(value)
  return type(value) == "table" and (rawget(value, 1) == nil or is_list(value))
end

---@type table<string, [string, fun(value: any): boolean]>
local KINDS = {
  number = { "a finite number", is_finite },
  integer = { "an integer", is_integer },
  count = { "an integer of at least 1", is_count },
  boolean = { "true or false", make_type_predicate "boolean" },
  string = { "a string", make_type_predicate "string" },
  table = { "a table", is_list_or_record },
  list = { "a list", is_list },
  mixed_table = { "a table", make_type_predicate "table" },
  tensor = { "a tensor", is_tensor },
  positive = {
    "a positive number",
    function(value)
      return is_finite(value) and value > 0
    end,
  },
  nonnegative = {
    "a number of at least 0",
    function(value)
      return is_finite(value) and value >= 0
    end,
  },
  ["function"] = {
    "a function",
    function(value)
      local metatable = getmetatable(value)
      return type(value) == "function" or type(metatable) == "table" and metatable.__call ~= nil
    end,
  },
  shape = {
    "a shape such as { 28, 28 }",
    function(value)
      if type(value) ~= "table" then
        return false
      end
      for axis, size in pairs(value) do
        if not (is_count(axis) and axis <= #value and is_count(size)) then
          return false
        end
      end
      return true
    end,
  },
  rng = {
    "a random generator, such as bgi.rng(1)",
    function(value)
      return getmetatable(value) == "bgi.Rng"
    end,
  },
  any = {
    "a value",
    function(value)
      return value ~= nil
    end,
  },
}

---Formats a value for an error message.
---@param value any
---@return string
function check.describe_value(value)
  if is_tensor(value) then
    return value:rank() == 0 and "a scalar tensor" or "a tensor of " .. check.format_shape(value:shape())
  elseif type(value) == "string" then
    return ("'%s'"):format(value:sub(1, 60))
  end
  return (type(value) == "table" or type(value) == "function") and "a " .. type(value) or tostring(value)
end

---Caches the parsed form of a union of kinds, such as "positive|tensor".
---@type table<string, string[]>
local KIND_NAMES = setmetatable({}, {
  __index = function(cache, kinds)
    cache[kinds] = {}
    for kind in kinds:gmatch "[^|]+" do
      table.insert(cache[kinds], kind)
    end
    return cache[kinds]
  end,
})

---Returns `value` if it has one of the `kinds`, such as "positive|tensor", and raises an error otherwise.
---@param function_name string
---@param name string
---@param value any
---@param kinds string
---@return any integral floats are converted to integers for the kinds integer, count and shape
function check.value(function_name, name, value, kinds)
  local kind_names = KIND_NAMES[kinds]
  for index = 1, #kind_names do
    local kind = kind_names[index]
    if KINDS[kind][2](value) then
      if kind == "shape" then
        local shape = {}
        for axis = 1, #value do
          shape[axis] = math.tointeger(value[axis])
        end
        return shape
      end
      return (kind == "integer" or kind == "count") and math.tointeger(value) or value
    end
  end
  local expected = kinds:gsub("[^|]+", function(kind) return KINDS[kind][1] end):gsub("|", " or ")
  local expects_list = kinds:find "list" or kinds:find "shape" or kinds:find "table"
  if expects_list and type(value) == "table" and not is_list(value) then
    check.raise_error("%s: %s is a list, which cannot have the key '%s'", function_name, name,
      tostring(find_named_key(value)))
  end
  check.raise_error("%s: %s must be %s, but is %s", function_name, name, expected, check.describe_value(value))
end

---Returns `value` if it is one of `choices`, and raises an error otherwise.
---@param function_name string
---@param name string
---@param value any
---@param choices string[]
---@return any
function check.choice(function_name, name, value, choices)
  for _, choice in ipairs(choices) do
    if choice == value then
      return value
    end
  end
  check.raise_error("%s: %s must be one of '%s', but is %s%s", function_name, name, table.concat(choices, "', '"),
    check.describe_value(value), check.suggest_name(value, choices))
end

---@alias bgi.OptionSpec { [1]: string, [2]: any, required?: boolean, one_of?: string[] }

---Checks an option table against `{ name = { kinds, default } }`, and returns a copy with the defaults filled in.
---@param function_name string
---@param raw_options any
---@param spec table<string, bgi.OptionSpec>
---@return table
function check.options(function_name, raw_options, spec)
  raw_options = raw_options == nil and {} or check.value(function_name, "the options", raw_options, "mixed_table")
  local names, options = check.get_sorted_keys(spec), {}
  for _, name in ipairs(check.get_sorted_keys(raw_options)) do
    if not spec[name] then
      local hint = check.suggest_name(name, names)
      hint = name == "weight_decay" and "; bgi has no weight decay" or hint
      hint = hint ~= "" and hint or ("; the options are %s"):format(table.concat(names, ", "))
      check.raise_error("%s: unknown option '%s'%s", function_name, tostring(name), hint)
    end
  end
  for _, name in ipairs(names) do
    local rule, value = spec[name], raw_options[name]
    if value ~= nil then
      options[name] = check.value(function_name, name, value, rule[1])
      if rule.one_of then
        check.choice(function_name, name, value, rule.one_of)
      end
    elseif rule.required then
      check.raise_error("%s: the option '%s' is missing", function_name, name)
    else
      options[name] = rule[2]
    end
  end
  return options
end

return check

-- Lua discards the arguments that a function does not declare. The wrappers made here raise an error instead.
--
-- lua/bgi/init.lua wraps each public function, and a wrapper wraps the methods of the objects that it returns, so new
-- functions and classes need no code for this. A wrapper accepts surplus arguments in three cases:
-- - they are nil;
-- - the library is the caller, since it passes optional arguments to callbacks such as `forward = bgi.exp`;
-- - they are the further results of the latest call that had several, as in `bgi.save(path, posterior:map())`.
--
-- A tail call leaves no stack frame of its caller, so it counts as the user's. Library code that passes optional
-- arguments to a callback must therefore parenthesize the call: `return (callback(x, context))`.

local check = require "bgi.util.check"

local arguments = {}

local select = select

local wrapped_functions = setmetatable({}, { __mode = "k" }) -- by wrapper
local wrappers = setmetatable({}, { __mode = "k" }) -- by wrapped function, so that two names of one function stay equal
local guarded_classes = setmetatable({}, { __mode = "k" })
local WEAK_VALUES = { __mode = "v" }
local latest_results = { n = 0 }

---@param info debuginfo?
---@return boolean
local function is_library_code(info)
  return info ~= nil and info.source:find "^=bgi:" ~= nil
end

---@param values table packed arguments
---@param parameter_count integer
---@return boolean
local function ends_with_latest_results(values, parameter_count)
  local offset = values.n - latest_results.n
  for index = 1, latest_results.n do
    if not rawequal(values[offset + index], latest_results[index]) then
      return false
    end
  end
  return offset >= 0 and offset < parameter_count
end

---Raises an error unless the surplus arguments are acceptable. Only a wrapper may call it, since it reads the stack.
---@param function_name string
---@param f function
---@param ... any
local function check_surplus(function_name, f, ...)
  local values, parameter_count = table.pack(...), debug.getinfo(f, "u").nparams
  local last_index = values.n
  while last_index > parameter_count and values[last_index] == nil do
    last_index = last_index - 1
  end
  local called_by_library = not debug.getinfo(2, "t").istailcall and is_library_code(debug.getinfo(3, "S"))
  if last_index == parameter_count or called_by_library or ends_with_latest_results(values, parameter_count) then
    return
  end
  local names = {}
  for index = 1, parameter_count do
    local name = debug.getlocal(f, index)
    names[#names + 1] = (index > 1 or name ~= "self" and name ~= "_") and name or nil
  end
  local message = "%s: too many arguments: expected at most %d (%s), but got %d, of which the last is %s; "
    .. "parentheses around a call pass only its first result"
  check.raise_error(message, function_name, #names, names[1] and table.concat(names, ", ") or "none",
    last_index - parameter_count + #names, check.describe_value(values[last_index]))
end

---@param f function
---@return number
local function get_max_argument_count(f)
  local info = debug.getinfo(f, "u")
  return info.isvararg and math.maxinteger or info.nparams
end

---Wraps a function that returns no object with Lua methods. This is the faster wrapper, for tensor operations.
---@param function_name string
---@param f function
---@param implementation? function is called in place of `f`, which then only declares the parameters
---@return function
function arguments.limit_count(function_name, f, implementation)
  local max_count, target = get_max_argument_count(f), implementation or f
  local function wrapper(...)
    if select("#", ...) > max_count then
      check_surplus(function_name, f, ...)
    end
    return target(...)
  end
  wrapped_functions[wrapper] = f
  return wrapper
end

---Guards the class of an object and, the first time that class occurs, those of the objects in its fields.
---@param object any
local function guard_object(object)
  local class = type(object) == "table" and debug.getmetatable(object)
  if type(class) ~= "table" or guarded_classes[class] then
    return
  end
  arguments.guard_class(class)
  for _, field in next, object do
    guard_object(field)
  end
end

---Returns its arguments, which are the results of a public function, after guarding and recording them.
---@param ... any
---@return any ...
function arguments.pass_results(...)
  guard_object((...))
  if select("#", ...) > 1 then
    latest_results = setmetatable(table.pack(...), WEAK_VALUES)
  end
  return ...
end

local pass_results = arguments.pass_results

---Wraps a function of the library. Any other value is returned unchanged.
---@param function_name string
---@param f any
---@return any
local function guard_function(function_name, f)
  if type(f) ~= "function" or wrapped_functions[f] or not is_library_code(debug.getinfo(f, "S")) then
    return f
  elseif wrappers[f] then
    return wrappers[f]
  end
  local max_count = get_max_argument_count(f)
  local function wrapper(...)
    if select("#", ...) > max_count then
      check_surplus(function_name, f, ...)
    end
    return pass_results(f(...))
  end
  wrapped_functions[wrapper], wrappers[f] = f, wrapper
  return wrapper
end

---Wraps the methods of a metatable in place, with inherited ones and `__call`.
---@param class table
---@param call_name? string the name of `__call` in messages
function arguments.guard_class(class, call_name)
  guarded_classes[class] = true
  rawset(class, "__call", guard_function(call_name or "call", rawget(class, "__call")))
  local methods = rawget(class, "__index")
  if type(methods) == "table" then
    for name, method in next, methods do
      if type(name) == "string" and not name:find "^__" then
        methods[name] = guard_function(name, method)
      end
    end
    guard_object(methods)
  end
end

---Returns the wrapper of a public function. A module's functions are wrapped in place.
---@param name string
---@param value any
---@return any
function arguments.guard(name, value)
  if type(value) ~= "table" then
    return guard_function(name, value)
  end
  for key, field in next, value do
    value[key] = guard_function(("%s.%s"):format(name, key), field)
  end
  if getmetatable(value) then
    arguments.guard_class(getmetatable(value), name)
  end
  return value
end

---Returns the function inside a wrapper, or the value itself.
---@param value any
---@return any
function arguments.unwrap(value)
  return wrapped_functions[value] or value
end

return arguments

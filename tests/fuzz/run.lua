-- Usage: bgi run.lua SEED CALLS [PATTERN]
-- Calls the functions of bgi and bgi.core, and the methods of their results, with invalid arguments: random ones, or
-- those of a call in valid_calls.lua with one mutated. Errors are expected; a crash or a hang is a bug. Each call is
-- logged on standard error before it is made, so the last line is the failing call. Some calls write files.

local api = require "bgi.cli.api"
local check = require "bgi.util.check"
local make_valid_calls = require "valid_calls"
local values = require "values"

local draw_below, choose_random = values.draw_below, values.choose_random
local call_count, pattern = math.tointeger(arg[2]), arg[3] or ""
values.state = math.tointeger(arg[1])

-- These take over the terminal, the hook or the process, or only print.
local EXCLUDED = { ["bgi.core.call"] = 1, ["bgi.core.editor"] = 1, ["bgi.options"] = 1, ["bgi.help"] = 1 }
-- These open network connections.
EXCLUDED["bgi.core.http"], EXCLUDED["bgi.umbridge"] = 1, 1

-- A valid call that runs long is aborted after this many Lua instructions.
local MAX_INSTRUCTIONS = 300000

local targets, targets_by_function = {}, {}

-- Each function is one target. A method's receiver is occasionally replaced.
local function add_target(name, f, doc, object)
  if type(f) == "function" and not targets_by_function[f] then
    targets_by_function[f] = { name = name, f = f, doc = doc, object = object, examples = {}, call_count = 0 }
    targets[#targets + 1] = name:find(pattern) and targets_by_function[f] or nil
  elseif targets_by_function[f] and targets_by_function[f].object and object and draw_below(4) == 0 then
    targets_by_function[f].object = object
  end
end

local function add_named(name, value, doc)
  local metatable = type(value) == "table" and getmetatable(value)
  if not EXCLUDED[name] then
    add_target(name, metatable and metatable.__call or value, doc, metatable and value or nil)
  end
end

-- What a call returns becomes an argument of later calls, and its methods become targets.
local function register_result(name, value)
  add_target(name .. "()", value)
  local metatable = debug.getmetatable(value)
  if not metatable or type(value) == "string" or io.type(value) then
    return
  end
  values.objects[math.min(#values.objects + 1, 3 + draw_below(200))] = value
  local class = api.find_class(value)
  for _, method in ipairs(class and class.methods or {}) do
    add_target(api.format_method_name(method), value[method.name], method, value)
  end
  -- A script can reach every metamethod of a metatable that is not hidden, __gc included.
  for _, methods in ipairs { type(metatable.__index) == "table" and metatable.__index or {}, metatable } do
    for _, key in ipairs(check.get_sorted_keys(methods)) do
      if not (metatable.__metatable and key == "__gc") then
        add_target(("%s:%s"):format(metatable.__name or name, key), methods[key], nil, value)
      end
    end
  end
end

-- A debug hook that keeps a reservoir sample of each target's valid arguments.
local function record_arguments(event)
  local frame = debug.getinfo(2, "fr")
  local target, transferred = targets_by_function[frame.func], { n = frame.ntransfer }
  for i = 1, target and frame.ntransfer or 0 do
    transferred[i] = select(2, debug.getlocal(2, frame.ftransfer + i - 1))
  end
  if target and event == "return" then
    if getmetatable(transferred[1]) ~= "bgi.Tensor" then
      register_result(target.name, transferred[1])
    end
  elseif target and transferred.n > 0 then
    target.call_count = target.call_count + 1
    local slot = target.call_count <= 16 and target.call_count or draw_below(target.call_count) + 1
    target.examples[slot] = slot <= 16 and transferred or nil
  end
end

local function format_value(value, depth)
  if type(value) ~= "table" or getmetatable(value) or depth > 3 then
    local ok, text = pcall(check.describe_value, value)
    return ok and ("%q"):format(text):sub(2, -2):sub(1, 60) or type(value)
  end
  local parts = {}
  for i, key in ipairs(check.get_sorted_keys(value)) do
    parts[i] = (key == i and "" or tostring(key) .. "=") .. format_value(value[key], depth + 1)
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

local function generate_arguments(target)
  if target.examples[1] and draw_below(4) > 0 then
    local example = choose_random(target.examples)
    local arguments = table.pack(table.unpack(example, 1, example.n))
    local mutated_index = draw_below(example.n) + 1
    arguments[mutated_index] = values.mutate_value(arguments[mutated_index], 0)
    return arguments
  end
  local arguments = { n = 0 }
  local function append_argument(value)
    arguments.n = arguments.n + 1
    arguments[arguments.n] = value
  end
  if target.object and (target.doc or draw_below(4) > 0) then
    append_argument(target.object)
  end
  for _, param in ipairs(target.doc and target.doc.params or {}) do
    append_argument((not param.optional or draw_below(3) > 0) and values.generate_typed_value(param.type, 0)
      or nil)
  end
  -- The functions of bgi.core have no annotations, and most take tensors and then numbers.
  for _ = 1, not target.doc and draw_below(4) or 0 do
    append_argument(draw_below(4) > 0 and values.generate_tensor() or values.generate_any(1))
  end
  for _ = 1, not target.doc and draw_below(6) or 0 do
    append_argument(draw_below(2) > 0 and values.generate_number() or values.generate_any(1))
  end
  return arguments
end

local depth = 0
local function call_random_target()
  local target = choose_random(targets)
  local arguments = generate_arguments(target)
  local formatted = {}
  for i = 1, arguments.n do
    formatted[i] = format_value(arguments[i], 1)
  end
  io.stderr:write(("%s%s(%s)\n"):format(("  "):rep(depth), target.name, table.concat(formatted, ", ")))
  depth = depth + 1
  local ok, result = pcall(target.f, table.unpack(arguments, 1, arguments.n))
  depth = depth - 1
  if ok then
    register_result(target.name, result)
  end
end

function values.make_nested_call()
  return depth < 3 and call_random_target()
end

for _, entry in ipairs(api.entries) do
  add_named(entry.name, entry.value, entry.doc)
end
for _, name in ipairs(check.get_sorted_keys(package.preload)) do
  local module = name:find "^bgi%.core%." and not EXCLUDED[name] and require(name)
  add_named(name, module)
  for _, key in ipairs(type(module) == "table" and check.get_sorted_keys(module) or {}) do
    add_named(name .. "." .. key, module[key])
  end
end
register_result("bgi.tensor", values.generate_tensor())

debug.sethook(record_arguments, "cr")
make_valid_calls()
for _ = 1, call_count do
  depth = 0
  debug.sethook(function()
    if depth > 0 then
      error "out of instructions"
    end
  end, "", MAX_INSTRUCTIONS)
  call_random_target()
end
debug.sethook()
print(("survived %d calls to %d functions"):format(call_count, #targets))

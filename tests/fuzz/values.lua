-- Random values for the fuzzer, most of which are invalid for the function that receives them.

local annotations = require "bgi.cli.annotations"
local api = require "bgi.cli.api"
local bgi = require "bgi"
local check = require "bgi.util.check"

-- `objects` are those that calls have returned, and `make_nested_call` makes a call from inside a callback.
local values = { state = 0, objects = { bgi.rng(1), io.tmpfile() }, make_nested_call = nil }
local objects = values.objects
local generate_any

-- A private generator, since the calls reseed math.random.
local function draw_below(n)
  values.state = values.state * 6364136223846793005 + 1442695040888963407
  return (values.state >> 33) % n
end

local function choose_random(generate_list)
  return generate_list[draw_below(#generate_list) + 1]
end

local SMALL = { 1, 1, 2, 2, 3, 4, 0 }
local NUMBERS = { 0, -1, 0.5, -2.5, 7, 1e-320, 1e300, 0 / 0, 1 / 0, -1 / 0, 1 << 40, math.maxinteger, math.mininteger }
local STRINGS = { "", "x", "a\0b", "%s%n", "\255\254", "float32", "baseline", "f.npy", "f.png", ("x"):rep(5000) }
local SHAPES = { {}, { 1 }, { 2 }, { 3 }, { 4 }, { 2, 2 }, { 2, 3 }, { 3, 3 }, { 4, 4 }, { 3, 3, 2 }, { 2, 2, 2, 2 } }

local function generate_tensor()
  local t = bgi.rng(draw_below(9)):uniform(draw_below(4) == 0 and -2 or 0.5, 2, choose_random(SHAPES))
  local scaled = draw_below(6) == 0 and t * choose_random(NUMBERS) or t
  return scaled:cast(draw_below(4) == 0 and "float32" or "float64")
end

local function generate_list(make)
  local items = {}
  for i = 1, draw_below(5) do
    items[i] = make()
  end
  return items
end

local function generate_number()
  return choose_random(draw_below(3) == 0 and NUMBERS or SMALL)
end

-- A function for the library to call. It lets traced values escape, and makes calls inside a trace.
local function generate_callback()
  local kind = draw_below(4)
  return function(x, ...)
    objects[#objects + 1] = x
    if kind == 0 then
      values.make_nested_call()
      return generate_any(2)
    end
    return kind == 1 and (x * x):sum() or x, ...
  end
end

-- A value that probably has an annotated type, so that calls get past their first checks.
local function generate_typed_value(type, depth)
  local fields, literals = annotations.list_fields(type), {}
  for literal in type:gmatch '"(.-)"' do
    literals[#literals + 1] = literal
  end
  if draw_below(10) == 0 or depth > 3 then
    return generate_any(depth + 1)
  elseif fields[1] and (api.is_options(type) or type:find "^{") then
    local options = {}
    for _, field in ipairs(fields) do
      options[field.name] = (not field.optional or draw_below(4) == 0)
        and generate_typed_value(field.type, depth + 1) or nil
    end
    return options
  elseif type:find "^fun" then
    return generate_callback()
  elseif literals[1] or type == "string" then
    return choose_random(literals[1] and literals or STRINGS)
  elseif type:find "bgi.Tensor" and not (type:find "|" and draw_below(2) == 0) then
    return type:find "%[%]$" and generate_list(generate_tensor) or generate_tensor()
  elseif type:find "^integer" or type:find "^number" then
    return type:find "%[%]" and
      (draw_below(2) == 0 and generate_list(generate_number) or { table.unpack(choose_random(SHAPES)) })
      or generate_number()
  end
  for _ = 1, 20 do
    local object = choose_random(objects)
    if annotations.types[type] and api.find_class(object) == annotations.types[type] then
      return object
    end
  end
  return generate_any(depth + 1)
end

function generate_any(depth)
  local kind = draw_below(depth > 2 and 12 or 16)
  if kind < 6 then
    return kind < 3 and generate_tensor() or generate_number()
  elseif kind < 12 then
    local candidates = { choose_random(objects), choose_random(objects), choose_random(STRINGS), generate_list(
      generate_number), draw_below(2) == 0 }
    return candidates[kind - 5]
  elseif kind == 12 then
    return generate_callback()
  end
  local items = generate_list(function() return generate_any(depth + 1) end)
  items[choose_random { "x", 1, 7 }] = kind == 13 and items or nil
  return items
end

-- Returns a copy of a valid value with one element changed, often only slightly.
local function mutate_value(value, depth)
  if draw_below(5) == 0 or depth > 4 then
    return generate_any(1)
  elseif type(value) == "number" then
    return choose_random { value + 1, value - 1, -value, generate_number(), generate_number() }
  elseif type(value) == "string" and #value > 0 then
    local index = draw_below(#value) + 1
    local changed = value:sub(1, index - 1)
      .. (draw_below(4) == 0 and "" or string.char(draw_below(256)) .. value:sub(index + 1))
    -- It may be a path to write to, which must stay inside the working directory.
    return (changed:gsub("^[/.]", "_"))
  elseif getmetatable(value) == "bgi.Tensor" and not bgi.is_traced(value) then
    local shape = value:shape()
    local axis = draw_below(#shape + 1) + 1
    shape[axis] = math.max(1, (shape[axis] or 2) + choose_random { -1, 1 })
    return choose_random {
      value * generate_number(), value:cast "float32", value:cast "float64", bgi.ones(shape, value:dtype()),
    }
  elseif type(value) ~= "table" or getmetatable(value) or next(value) == nil then
    return generate_any(1)
  end
  local copy, keys = {}, check.get_sorted_keys(value)
  for _, key in ipairs(keys) do
    copy[key] = value[key]
  end
  local key = choose_random(keys)
  copy[key] = mutate_value(copy[key], depth + 1)
  return copy
end

values.draw_below, values.choose_random = draw_below, choose_random
values.generate_tensor, values.generate_number = generate_tensor, generate_number
values.generate_any, values.generate_typed_value = generate_any, generate_typed_value
values.mutate_value = mutate_value
return values

-- A random generator inside a compiled function. Each draw becomes an input of the program, which every call fills from
-- the caller's generator, with independent values for each example.

local check = require "bgi.util.check"
local trace = require "bgi.core.trace"

---@class (private) bgi.TracedDraw
---@field rng integer the index of the generator among the call's arguments
---@field method string
---@field parameters number[]
---@field shape integer[]
---@field dtype? bgi.DType

local traced_rng = {}

---The number of parameters that each method takes before the shape.
local PARAMETER_COUNTS = { normal = 0, uniform = 2, integer = 2, gamma = 1 }

---@package
---@param index integer
---@param is_batched boolean
---@param draws bgi.TracedDraw[] receives a record of each draw
---@return bgi.Rng
function traced_rng.new(index, is_batched, draws)
  local function get_method(_, name)
    local count = PARAMETER_COUNTS[name]
      or check.raise_error("rng:%s cannot be used inside a compiled function", tostring(name))
    return function(_, ...)
      local arguments = { ... }
      if #arguments > count + 2 then
        check.raise_error("%s: too many arguments: expected at most %d, but got %d", name, count + 2, #arguments)
      elseif name == "uniform" and type(arguments[1]) == "table" then
        check.raise_error "uniform: expected no arguments, or low, high and optionally a shape"
      end
      local shape, dtype = arguments[count + 1] or {}, arguments[count + 2]
      local input = trace.input(shape, dtype, is_batched)
      draws[#draws + 1] = { rng = index, method = name, parameters = arguments, shape = input:shape(), dtype = dtype }
      return input
    end
  end
  return setmetatable({}, { __index = get_method, __metatable = "bgi.Rng" })
end

---@package
---@param draws bgi.TracedDraw[]
---@param rngs bgi.Rng[]
---@param count? integer
---@param inputs any[] receives the drawn tensors
function traced_rng.fill(draws, rngs, count, inputs)
  for _, draw in ipairs(draws) do
    local rng, parameter_count = rngs[draw.rng], PARAMETER_COUNTS[draw.method]
    local arguments = table.move(draw.parameters, 1, parameter_count, 1, {})
    arguments[parameter_count + 1] = count and { count, table.unpack(draw.shape) } or draw.shape
    arguments[parameter_count + 2] = draw.dtype
    inputs[#inputs + 1] = rng[draw.method](rng, table.unpack(arguments, 1, parameter_count + 2))
  end
end

return traced_rng

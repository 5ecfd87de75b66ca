-- Tensor arithmetic as in the REPL. bench/peers/cases/tensors.py describes each case.

local bgi = require "bgi"

local LARGE = { 701, 903 }
local rng = bgi.rng(1)

---@type table<string, bench.Case>
local cases = {}

function cases.add_small(inputs)
  local a, b = inputs.a, inputs.b
  return function() return a + b end
end

function cases.blob(inputs)
  return function() return bgi.exp(-((inputs.x - 0.3) ^ 2 + (inputs.y - 0.4) ^ 2) / 0.5) end
end

function cases.arithmetic(inputs)
  return function() return inputs.a * inputs.b + inputs.a / 3 - inputs.b end
end

function cases.exp(inputs)
  return function() return bgi.exp(inputs.a) end
end

function cases.functions(inputs)
  return function() return bgi.sin(inputs.a) + bgi.log(inputs.a) + bgi.tanh(inputs.a) + inputs.a ^ 1.7 end
end

cases.functions32 = cases.functions

function cases.where(inputs)
  return function() return bgi.where(bgi.less(inputs.a, inputs.b), inputs.a, inputs.b) end
end

function cases.total(inputs)
  return function() return inputs.a:sum() end
end

function cases.extremes(inputs)
  return function() return inputs.a:min(), inputs.a:max(1) end
end

function cases.standardize(inputs)
  return function() return (inputs.a - inputs.a:mean(1)) / inputs.a:sd(1) end
end

function cases.median(inputs)
  return function() return bgi.median(inputs.a) end
end

function cases.transpose(inputs)
  return function() return inputs.a:transpose() end
end

function cases.part(inputs)
  return function() return inputs.a:slice({ 1, -1, 2 }, { 1, -1, 3 }) end
end

function cases.write_part(inputs)
  return function() return inputs.a:set({ 101, 401 }, { 201, 603 }, inputs.b) end
end

function cases.elements(inputs)
  return function()
    local a, sum = inputs.a, 0
    for i = 1, 29 do
      for j = 1, 31 do
        sum = sum + a:get(i, j)
      end
    end
    return sum
  end
end

function cases.stack(inputs)
  local fields = {}
  for i = 1, #inputs.a do
    fields[i] = inputs.a[i]
  end
  return function() return bgi.stack(fields) end
end

function cases.linspace()
  return function() return bgi.linspace(-1, 2, 100001) end
end

function cases.lists(inputs)
  return function() return bgi.tensor(inputs.a:totable()) end
end

function cases.normal()
  return function() rng:normal(LARGE) end
end

function cases.uniform()
  return function() rng:uniform(-1, 1, LARGE) end
end

function cases.poisson(inputs)
  return function() rng:poisson(inputs.means) end
end

function cases.stencil(inputs)
  return function() return bgi.stencil(inputs.a, inputs.weights) end
end

function cases.blur(inputs)
  return function() return bgi.blur(inputs.a, 2.5) end
end

function cases.interpolate(inputs)
  local rows, columns = inputs.rows + 1, inputs.columns + 1
  return function() return bgi.interpolate(inputs.a, rows, columns, { method = "linear" }) end
end

return cases

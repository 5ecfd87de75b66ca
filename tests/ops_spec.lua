-- Tests every registered operation on its example call.

local bgi = require "bgi"
local examples = require "bgi.core.examples"
local numeric = require "numeric"
local core_ops = require "bgi.core.ops"

local assert_close = numeric.assert_close

-- Returns the operation as a function of its differentiable inputs, and values for those inputs.
local function instantiate_operation(name, low, high)
  local rng, arguments = bgi.rng(1):fork(name), load("return {" .. examples[name] .. "}")()
  local inputs, argument_indices = {}, {}
  for i, entry in ipairs(arguments) do
    if name == "polygamma" and i == 2 then
      arguments[i] = bgi.tensor { { 0 }, { 1 }, { 2 }, { 5 } }
    elseif type(entry) == "table" and entry.values then
      arguments[i] = bgi.tensor(entry.values)
    elseif type(entry) == "table" then
      inputs[#inputs + 1], argument_indices[#argument_indices + 1] = rng:uniform(low, high, entry), i
    end
  end
  return function(input_values)
    local call_arguments = {}
    for i, argument in ipairs(arguments) do
      call_arguments[i] = type(argument) == "userdata" and argument:cast(input_values[1]:dtype()) or argument
    end
    for i, argument_index in ipairs(argument_indices) do
      call_arguments[argument_index] = input_values[i]
    end
    return core_ops[name](table.unpack(call_arguments))
  end, inputs, rng
end

local function compute_dot_product(a, b)
  local sum = 0
  for i = 1, #a do
    sum = sum + (a[i] * b[i]):sum()
  end
  return sum
end

local function map_list(inputs, f)
  local result = {}
  for i, input in ipairs(inputs) do
    result[i] = f(input, i)
  end
  return result
end

-- Compares the gradient with a central difference along a random direction of each input in turn.
local function check_gradient(loss, inputs, rng, label)
  local gradient, step = bgi.grad(loss)(inputs), 1e-6
  for input_index, input in ipairs(inputs) do
    local direction = rng:normal(input:shape())
    local function compute_perturbed_loss(distance)
      return loss(map_list(inputs, function(x, i)
        return i == input_index and x + distance * direction or x
      end))
    end
    local difference = (compute_perturbed_loss(step) - compute_perturbed_loss(-step)) / (2 * step)
    assert_close(difference, (gradient[input_index] * direction):sum(), 1e-6, label)
  end
end

describe("the operation registry", function()
  it("has an example for every operation that no other spec covers", function()
    for name, example in pairs(examples) do
      local covered = { black_box = true, cast = true, stop_gradient = true, batch_sum = true, summed_weights = true }
      local solves = { cholesky = true, sparse_permutation = true, sparse_factor = true, sparse_solve = true }
      solves.dense_factor, solves.dense_solve = true, true
      solves.sparse_multigrid, solves.sparse_iterative_solve = true, true
      assert(example or covered[name] or solves[name] or name:find "^grid_" or name:find "^radon", name)
    end
  end)

  for _, name in ipairs(require("bgi.util.check").get_sorted_keys(examples)) do
    if examples[name] then
      it(name .. " has first and second derivatives that match finite differences", function()
        for _, range in ipairs { { 0.3, 1.7 }, { -1.7, 1.7 } } do
          local f, inputs, rng = instantiate_operation(name, table.unpack(range))
          local weights = rng:normal(f(inputs):shape())
          -- The sine gives even a linear operation a second derivative that passes through its rule.
          local function loss(x)
            return (bgi.sin(f(x) / (1 + bgi.abs(f(inputs)))) * weights):sum()
          end
          local direction = map_list(inputs, function(x)
            return rng:normal(x:shape())
          end)
          local derivative = compute_dot_product(bgi.grad(loss)(inputs), direction)
          local is_defined = bgi.isnan(derivative + loss(inputs)):item() == 0
          assert(is_defined or range[1] < 0)
          if is_defined then
            check_gradient(loss, inputs, rng, "first")
            check_gradient(function(x)
              return compute_dot_product(bgi.grad(loss)(x), direction)
            end, inputs, rng, "second")
          end
        end
      end)

      it(name .. " gives the float64 result in float32, compiled and batched, on every instruction set", function()
        local f, inputs = instantiate_operation(name, 0.3, 1.7)
        local halved = map_list(inputs, function(x, i)
          return i == 1 and x / 2 or x
        end)
        local expected = bgi.stack { f(inputs), f(halved), f(inputs) }
        numeric.run_for_each_isa(function()
          for dtype, tolerance in pairs { float64 = 1e-13, float32 = 1e-5 } do
            for batched = 1, 2 do
              local batch = map_list(inputs, function(x, i)
                return i <= batched and bgi.each(bgi.stack({ x, halved[i], x }):cast(dtype)) or x:cast(dtype)
              end)
              assert_close(expected, bgi.compile(f)(batch), tolerance, dtype)
            end
          end
        end)
      end)
    end
  end

  it("passes gradients through casts, and none through stop_gradient", function()
    local gradient = bgi.grad(function(x)
      return (x:cast "float32" ^ 2 + bgi.stop_gradient(x) * x):sum()
    end)
    assert_close({ 3, -6 }, gradient(bgi.tensor { 1, -2 }))
    assert_close(2, bgi.grad(bgi.grad(function(x)
      return x:cast "float32" ^ 2
    end))(5))
  end)

  it("keeps float32 functions within a few ULPs over their whole range", function()
    local sizes = bgi.exp(bgi.linspace(-40, 4.4, 3001))
    local signed = bgi.concat({ sizes, -sizes }):cast "float32"
    local wide = bgi.exp(bgi.linspace(-87, 88, 3001)):cast "float32"
    numeric.run_for_each_isa(function()
      for _, name in ipairs { "exp", "expm1", "tanh", "sigmoid", "softplus", "log", "log1p" } do
        local x = name:find "^log" and wide or signed
        local exact = core_ops[name](x:cast "float64")
        assert_close(bgi.zeros(x:shape()), (core_ops[name](x) - exact) / exact, 6e-7, name)
      end
      local edges = bgi.tensor({ -math.huge, -200, 0, 200, math.huge }, "float32")
      assert.same({ 0, 0, 1, math.huge, math.huge }, core_ops.exp(edges):totable())
      assert.same({ -1, -1, 0, 1, 1 }, core_ops.tanh(edges):totable())
      assert.same({ 1, 1, 0, 0, 0 }, bgi.isnan(core_ops.log(edges)):totable())
      for _, name in ipairs { "exp", "expm1", "tanh", "log", "log1p", "softplus", "elu" } do
        assert.equal(1, bgi.isnan(core_ops[name](bgi.tensor(0 / 0, "float32"))):item())
      end
    end)
  end)

  it("gives known values of the special functions", function()
    assert_close({ -0.57721566490153286, math.pi ^ 2 / 6, -2.4041138063191885 },
      core_ops.polygamma(1, bgi.tensor { 0, 1, 2 }))
    assert_close(math.log(24), bgi.lgamma(5))
  end)
end)

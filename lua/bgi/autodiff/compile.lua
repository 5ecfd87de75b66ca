-- Tracing, differentiating and compiling Lua functions. A function is written for one example; the compiler adds the
-- batch axis. It is traced once for each set of argument shapes, and captured Lua values become constants at that time.
-- It is traced again after one of those values is reassigned (captures.lua).

local argument_checks = require "bgi.util.arguments"
local captures = require "bgi.autodiff.captures"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"
local programs = require "bgi.core.program"
local core_tensor = require "bgi.core.tensor"
local trace = require "bgi.core.trace"
local traced_rng = require "bgi.autodiff.traced_rng"
local tree = require "bgi.util.tree"

local compile = {}

---@class bgi.Each
---@field rows bgi.Tensor
local Each = {}

---Marks an argument of a compiled function as a batch, with one example a row.
---@param rows bgi.Tensor
---@return bgi.Each
function compile.each(rows)
  if check.value("each", "the batch", rows, "tensor"):rank() == 0 then
    check.raise_error "each: a batch needs an axis of examples, but this is a scalar"
  end
  return setmetatable({ rows = rows }, Each)
end

---The types, shapes and inputs of one call.
---@class (private) bgi.CallSignature
---@field key string equal for calls that can use the same program
---@field inputs any[]
---@field rngs bgi.Rng[]
---@field batch_size? integer nil unless an argument is a batch
---@field is_traced boolean

local object_keys, object_count = setmetatable({}, { __mode = "k" }), 0

---Returns the cache key of an argument that is no program input, and is therefore compiled in as a constant.
---@param value any
---@return string
local function get_constant_key(value)
  if type(value) == "string" or type(value) == "boolean" then
    return ("%q"):format(value)
  elseif not object_keys[value] then
    object_count = object_count + 1
    object_keys[value] = "#" .. object_count
  end
  return object_keys[value]
end

---@param list any[]
---@return bgi.CallSignature
local function compute_signature(list)
  local leaves, paths = tree.flatten(list)
  local signature = { inputs = {}, rngs = {}, is_traced = false }
  for i, leaf in ipairs(leaves) do
    local kind, key = getmetatable(leaf), "number"
    if kind == Each or kind == "bgi.Tensor" then
      leaf = kind == Each and leaf.rows or leaf
      local shape = core_tensor.shape(leaf)
      if kind == Each then
        if signature.batch_size and signature.batch_size ~= shape[1] then
          check.raise_error("compiled function: one batch has %d examples and another %d", signature.batch_size,
            shape[1])
        end
        signature.batch_size, shape[1] = shape[1], "n"
      end
      key = core_tensor.dtype(leaf) .. table.concat(shape, "x")
      signature.is_traced = signature.is_traced or core_tensor.is_traced(leaf)
      signature.inputs[#signature.inputs + 1] = leaf
    elseif type(leaf) == "number" then
      signature.inputs[#signature.inputs + 1] = leaf
    elseif kind == "bgi.Rng" then
      key, signature.rngs[#signature.rngs + 1] = "rng", leaf
    else
      key = get_constant_key(leaf)
    end
    paths[i] = paths[i] .. "=" .. key
  end
  signature.key = table.concat(paths, " ")
  return signature
end

---@class (private) bgi.Specialization
---@field program userdata
---@field results table the function's results, with `OUTPUT_PLACEHOLDER` for each tensor
---@field result_count integer
---@field draws bgi.TracedDraw[]
---@field is_direct boolean the arguments are the program's inputs, and the results its outputs

local OUTPUT_PLACEHOLDER = setmetatable({}, {})

---@param list any[]
---@param length integer
---@param values any[]
---@return boolean
local function are_lists_identical(list, length, values)
  for i = 1, length do
    if not rawequal(list[i], values[i]) then
      return false
    end
  end
  return #values == length
end

---A compiled function. Call it as the original, or with `bgi.each` around batches.
---@class bgi.Compiled
---@field private f function
---@field private options bgi.CompileOptions
---@field private specializations table<string, bgi.Specialization>
---@field private latest_program? userdata the program of the last direct call, which is tried before the cache
---@field private snapshot? bgi.Capture[] the captured values after the latest trace
---@overload fun(...: any): ...
local Compiled = {}
Compiled.__index = Compiled

---@private
---@param list any[]
---@param argument_count integer
---@param signature bgi.CallSignature
---@return bgi.Specialization
function Compiled:specialize(list, argument_count, signature)
  if self.specializations[signature.key] then
    return self.specializations[signature.key]
  end
  local _ <close> = trace.open()
  local draws, rng_count, outputs = {}, 0, {}
  local arguments = tree.map(list, function(leaf)
    if getmetatable(leaf) == Each then
      return trace.input({ table.unpack(leaf.rows:shape(), 2) }, leaf.rows:dtype(), true)
    elseif getmetatable(leaf) == "bgi.Rng" then
      rng_count = rng_count + 1
      return traced_rng.new(rng_count, signature.batch_size ~= nil, draws)
    elseif construction.is_tensor(leaf) then
      return trace.input(leaf:shape(), leaf:dtype())
    end
    return type(leaf) == "number" and trace.input {} or leaf
  end)
  local results = table.pack(self.f(table.unpack(arguments, 1, argument_count)))
  local template = tree.map(results, function(leaf)
    outputs[#outputs + 1] = construction.is_tensor(leaf) and leaf or nil
    return construction.is_tensor(leaf) and OUTPUT_PLACEHOLDER or leaf
  end)
  local bfloat16, cuda = self.options.precision == "bfloat16", self.options.device == "cuda"
  local program = programs.compile(outputs, bfloat16, cuda, signature.batch_size ~= nil)
  local is_direct = not signature.batch_size and are_lists_identical(list, argument_count, signature.inputs)
    and are_lists_identical(results, results.n, outputs)
  self.specializations[signature.key] = {
    program = program,
    results = template,
    result_count = results.n,
    draws = draws,
    is_direct = is_direct,
  }
  self.snapshot = captures.take_snapshot(self.f)
  return self.specializations[signature.key]
end

---@package
---@param ... any
---@return userdata program for loops in C, with inputs and outputs in the order of `tree.flatten`
function Compiled:get_program(...)
  return self:specialize({ ... }, select("#", ...), compute_signature { ... }).program
end

---Unrolls a batched call inside a trace into one call for each example.
---@param f function
---@param list any[]
---@param argument_count integer
---@param count integer
---@return any ...
local function unroll_batch(f, list, argument_count, count)
  local columns, results = {}, nil
  for row = 1, count do
    local arguments = tree.map(list, function(leaf)
      return getmetatable(leaf) == Each and leaf.rows[row] or leaf
    end)
    results = { f(table.unpack(arguments, 1, argument_count)) }
    for i, leaf in ipairs((tree.flatten(results))) do
      columns[i] = columns[i] or {}
      columns[i][row] = leaf
    end
  end
  for i, column in ipairs(columns) do
    columns[i] = construction.stack(column)
  end
  return table.unpack(tree.rebuild(results, columns))
end

---@private
---@param ... any
---@return any ...
function Compiled:__call(...)
  if self.snapshot and captures.has_changed(self.snapshot) then
    self.specializations, self.latest_program, self.snapshot = {}, nil, nil
  end
  if self.latest_program and programs.accepts_inputs(self.latest_program, ...) then
    return programs.apply(self.latest_program, ...)
  end
  local list, argument_count = { ... }, select("#", ...)
  local signature = compute_signature(list)
  if trace.is_open() and not signature.batch_size then
    return self.f(...)
  elseif signature.is_traced then
    return unroll_batch(self.f, list, argument_count, signature.batch_size)
  end
  local specialization = self:specialize(list, argument_count, signature)
  self.latest_program = specialization.is_direct and specialization.program or nil
  traced_rng.fill(specialization.draws, signature.rngs, signature.batch_size, signature.inputs)
  local outputs, output_index = programs.run(specialization.program, signature.batch_size or 1, signature.inputs), 0
  local results = tree.map(specialization.results, function(leaf)
    output_index = output_index + (leaf == OUTPUT_PLACEHOLDER and 1 or 0)
    return leaf == OUTPUT_PLACEHOLDER and outputs[output_index] or leaf
  end)
  return table.unpack(results, 1, specialization.result_count)
end

---@class bgi.CompileOptions
---@field precision? "float32"|"bfloat16" bfloat16 lets float32 products round their operands, for training (float32)
---@field device? "cpu"|"cuda" where the program runs (cpu)

---The compiled form of a function of tensors, numbers, tables of them and random generators.
---@param f function
---@param options? bgi.CompileOptions
---@return bgi.Compiled
function compile.compile(f, options)
  check.value("compile", "f", f, "function")
  options = check.options("compile", options, {
    precision = { "string", "float32", one_of = { "float32", "bfloat16" } },
    device = { "string", "cpu", one_of = { "cpu", "cuda" } },
  })
  local compiled = setmetatable({ f = f, options = options, specializations = {} }, Compiled --[[@as table]])
  return captures.register_wrapper(compiled, f)
end

---Inside a trace, the gradients of a scalar with respect to a list of traced tensors.
---@param y bgi.Tensor|number
---@param xs bgi.Tensor[]
---@return bgi.Tensor[]
function compile.compute_gradients(y, xs)
  return (trace.gradients(y, xs))
end

---A function that returns the value of `f` and its gradient with respect to the first argument, a tensor or a table of
---tensors. Any further results of `f` follow.
---@param f function
---@return fun(x: any, ...: any): bgi.Tensor, any, ...
function compile.value_and_grad(f)
  check.value("grad", "f", f, "function")
  local function compute_value_and_gradient(x, ...)
    local aliases = tree.map(x, function(leaf)
      return trace.alias(leaf)
    end)
    local results = table.pack(f(aliases, ...))
    local gradient = tree.rebuild(aliases, trace.gradients(results[1], (tree.flatten(aliases))))
    return results[1], gradient, table.unpack(results, 2, results.n)
  end
  -- Each call traces again, so that the values that f captures are never stale. bgi.compile caches the trace.
  return captures.register_wrapper(function(...)
    return argument_checks.pass_results(compile.compile(compute_value_and_gradient)(...))
  end, f)
end

---The gradient of a scalar function with respect to its first argument. It can be differentiated again.
---@param f function
---@return fun(x: any, ...: any): any
function compile.grad(f)
  local compute_value_and_gradient = compile.value_and_grad(f)
  return captures.register_wrapper(function(...)
    return (select(2, compute_value_and_gradient(...)))
  end, f)
end

---Makes a function of one field callable on a batch too, which has one axis more.
---@param rank integer the number of axes of one field
---@param f fun(field: bgi.Tensor, ...: any): bgi.Tensor
---@return fun(field: bgi.Tensor, ...: any): bgi.Tensor
function compile.make_batched_operator(rank, f)
  local compiled = compile.compile(f)
  return argument_checks.limit_count("operator", f, function(field, ...)
    if construction.is_tensor(field) and field:rank() == rank + 1 then
      field = compile.each(field) --[[@as bgi.Tensor]]
    end
    return (compiled(field, ...))
  end)
end

---A tensor that compiled functions read at each call, and can change with `bgi.assign`.
---@param initial bgi.Tensor
---@return bgi.Tensor
function compile.variable(initial)
  return (core_tensor.variable(initial))
end

---Inside a compiled function, stores a value in a variable when the call ends.
---@param variable bgi.Tensor
---@param value bgi.Tensor|number
function compile.assign(variable, value)
  trace.assign(variable, value)
end

---Inside a compiled function, the sum of a value over the examples of the batch.
---@param x bgi.Tensor
---@return bgi.Tensor
function compile.batch_sum(x)
  return (core_ops.batch_sum(x))
end

---Inside a compiled function, the mean of a value over the examples of the batch.
---@param x bgi.Tensor
---@return bgi.Tensor
function compile.batch_mean(x)
  local sum = core_ops.batch_sum(x)
  return sum * (1 / core_ops.batch_sum(1)):cast(sum:dtype())
end

return compile

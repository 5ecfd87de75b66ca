-- A loop that is traced once for any number of steps. src/compiler/loop.h describes its execution and differentiation.

local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local construction = require "bgi.tensor.construction"
local trace = require "bgi.core.trace"
local tree = require "bgi.util.tree"

local MAX_STEPS = 10000000

-- A longer history is checkpointed. That repeats the forward steps once, which a short one would not repay.
local MAX_HISTORY_BYTES, MIN_SEGMENT_LENGTH = 64 << 20, 4

---@alias bgi.LoopStep fun(state: any, i: bgi.Tensor, inputs: any): any

---Converts the numbers in a tree to tensors.
---@param name string
---@param value any
---@return any
local function convert_to_tensors(name, value)
  return tree.map(value, function(leaf, path)
    leaf = check.value("loop", path == "" and name or name .. "." .. path, leaf, "tensor|number")
    return type(leaf) == "number" and construction.tensor(leaf) or leaf
  end)
end

---@param state any
---@return string
local function format_structure(state)
  local leaves, paths = tree.flatten(state)
  for i, leaf in ipairs(leaves) do
    leaves[i] = (paths[i] == "" and "" or paths[i] .. " = ") .. check.format_shape(leaf:shape())
  end
  return construction.is_tensor(state) and leaves[1] or "{ " .. table.concat(leaves, ", ") .. " }"
end

---@param list any[]
---@param value any
---@return any[] list with the leaves of the value added
local function append_leaves(list, value)
  local leaves = tree.flatten(value)
  return table.move(leaves, 1, #leaves, #list + 1, list)
end

---@param steps integer
---@param state any
---@param inputs any
---@param step bgi.LoopStep
---@param observe? fun(state: any): any
---@return any final, any observed
local function scan(steps, state, inputs, step, observe)
  local index = trace.placeholder {}
  local current = tree.map(state, function(leaf)
    return trace.placeholder(leaf:shape(), leaf:dtype())
  end)
  local row = tree.map(inputs, function(leaf)
    return trace.placeholder({ table.unpack(leaf:shape(), 2) }, leaf:dtype())
  end)
  local placeholders = append_leaves(append_leaves({}, current), row)
  local initial_leaves, expected = tree.flatten(state), format_structure(state)
  local next_state = convert_to_tensors("the step's result", step(current, index, row))
  if format_structure(next_state) ~= expected then
    check.raise_error("loop: the state is %s, but the step returns %s", expected, format_structure(next_state))
  end
  local values = tree.flatten(next_state)
  for i, value in ipairs(values) do
    values[i] = value:cast(initial_leaves[i]:dtype())
  end
  local observed = observe and convert_to_tensors("the result of observe", observe(tree.rebuild(state, values))) or {}
  local operands = append_leaves(append_leaves({}, state), inputs)
  local results = trace.loop(steps, #initial_leaves, index, placeholders, operands, append_leaves(values, observed))
  for i = #initial_leaves + 1, #values do
    results[i] = results[i]:reshape { steps, table.unpack(values[i]:shape()) }
  end
  local observations = observe and tree.rebuild(observed, { table.unpack(results, #initial_leaves + 1) })
  return tree.rebuild(state, results), observations
end

---Returns the step of a loop that starts after `offset` steps.
---@param step bgi.LoopStep
---@param offset integer|bgi.Tensor
---@return bgi.LoopStep
local function offset_step(step, offset)
  return function(state, i, row)
    return (step(state, offset + i, row))
  end
end

---Splits the rows of each input into segments of `length` rows.
---@param inputs any
---@param length integer
---@return any
local function split_rows(inputs, length)
  return tree.map(inputs, function(leaf)
    return leaf:reshape { -1, length, table.unpack(leaf:shape(), 2) }
  end)
end

---@param inputs any
---@param first integer
---@param last integer
---@return any
local function slice_rows(inputs, first, last)
  return tree.map(inputs, function(leaf)
    return leaf:slice { first, last }
  end)
end

---Returns the number of steps between checkpoints: near the square root of `steps`, and a divisor of it if one is.
---@param steps integer
---@param state any
---@return integer? length nil if the gradient should store every state
local function choose_segment_length(steps, state)
  local state_bytes, root = 0, math.floor(math.sqrt(steps))
  for _, leaf in ipairs((tree.flatten(state))) do
    state_bytes = state_bytes + leaf:count() * (leaf:dtype() == "float64" and 8 or 4)
  end
  if steps * state_bytes <= MAX_HISTORY_BYTES or root < MIN_SEGMENT_LENGTH then
    return nil
  end
  for length = root, root // 2, -1 do
    if steps % length == 0 then
      return length
    end
  end
  return root
end

---As scan, but a long loop runs in segments, whose states the gradient recomputes instead of storing.
---@param steps integer
---@param state any
---@param inputs any
---@param step bgi.LoopStep
---@param observe? fun(state: any): any
---@return any final, any observed
local function scan_with_checkpoints(steps, state, inputs, step, observe)
  local length = choose_segment_length(steps, state)
  if not length then
    return scan(steps, state, inputs, step, observe)
  end
  local covered, segment_observed = steps - steps % length, nil
  local function run_segment(start, segment, rows)
    start, segment_observed = scan(length, start, rows, offset_step(step, (segment - 1) * length), observe)
    return start
  end
  local segments = split_rows(slice_rows(inputs, 1, covered), length)
  local final, observed = scan(steps // length, state, segments, run_segment, observe and function()
    return segment_observed
  end)
  observed = observe and tree.map(observed, function(leaf)
    return leaf:reshape { covered, table.unpack(leaf:shape(), 3) }
  end)
  if covered == steps then
    return final, observed
  end
  local last, tail = scan(steps - covered, final, slice_rows(inputs, covered + 1, steps), offset_step(step, covered),
    observe)
  local leaves, tail_leaves = tree.flatten(observed or {}), tree.flatten(tail or {})
  for i, leaf in ipairs(leaves) do
    leaves[i] = construction.concat({ leaf, tail_leaves[i] }, 1)
  end
  return last, observe and tree.rebuild(observed, leaves)
end

---The steps between observations form an inner loop.
---@param state any
---@param inputs any
---@param options bgi.LoopOptions
---@return any final, any observed
local function run_steps(state, inputs, options)
  local every = options.every or 1
  if every == 1 then
    return scan_with_checkpoints(options.steps, state, inputs, options.step, options.observe)
  end
  return scan_with_checkpoints(options.steps // every, state, split_rows(inputs, every), function(start, segment, rows)
    return (scan_with_checkpoints(every, start, rows, offset_step(options.step, (segment - 1) * every)))
  end, options.observe)
end

---@class bgi.LoopOptions
---@field steps integer
---@field state any a tensor, a number, or a table of them
---@field step fun(state: any, i: bgi.Tensor, inputs: any): any returns the next state; i counts from 1
---@field inputs? any a tensor or a table of them, with one row for each step
---@field observe? fun(state: any): any returns the values to record after a step
---@field every? integer observe only after this many steps (1)

---Repeats a step without unrolling it. It is differentiable in the state, the inputs and whatever the step captures.
---@param options bgi.LoopOptions
---@return any state after the last step
---@return any observed with one row for each observation
local function loop(options)
  options = check.options("loop", options, {
    steps = { "count", required = true },
    state = { "any", required = true },
    step = { "function", required = true },
    inputs = { "tensor|mixed_table", {} },
    observe = { "function" },
    every = { "count", 1 },
  })
  local state, inputs = convert_to_tensors("the state", options.state), convert_to_tensors("inputs", options.inputs)
  if options.steps > MAX_STEPS then
    check.raise_error("loop: steps is %d, and the limit is %d", options.steps, MAX_STEPS)
  elseif options.steps % options.every ~= 0 then
    check.raise_error("loop: steps, %d, must be a multiple of every, %d", options.steps, options.every)
  elseif #tree.flatten(state) == 0 then
    check.raise_error "loop: the state is an empty table"
  end
  for _, input in ipairs((tree.flatten(inputs))) do
    if input:shape()[1] ~= options.steps then
      check.raise_error("loop: an input needs a row for each of the %d steps, but is %s", options.steps,
        check.describe_value(input))
    end
  end
  return compile.compile(function(start, rows)
    return run_steps(start, rows, options)
  end)(state, inputs)
end

return loop

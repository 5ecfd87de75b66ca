-- Models that cannot be traced. A callback node represents one in the graph. It receives all the arguments
-- concatenated in one vector, and calls this module with a row for each example.

local callback = require "bgi.core.callback"
local check = require "bgi.util.check"
local cluster = require "bgi.util.cluster"
local core_ops = require "bgi.core.ops"
local evaluation_cache = require "bgi.operators.black_box.evaluation_cache"
local make_program_runner = require "bgi.operators.black_box.external_program"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local FUNCTION_NAME = "black_box"
local PROGRAM_OPTIONS = { "timeout_s", "retries", "private_directory", "failure_directory" }

---Runs a model or its adjoint on lists of arguments, and returns a list of results for each, empty on failure.
---During an inference it also receives the black box's cache.
---@alias bgi.BatchRunner fun(calls: any[][], cache?: bgi.EvaluationCache): any[][]

---@param name string
---@param model function|string[]
---@param options bgi.BlackBoxOptions
---@param count_results fun(call: any[]): integer the number of arrays that a program writes
---@return bgi.BatchRunner
local function make_runner(name, model, options, count_results)
  if type(model) == "table" and not getmetatable(model) then
    return make_program_runner(name, model, options, count_results)
  end
  check.value(FUNCTION_NAME, name, model, "function")
  ---@param calls any[][]
  ---@return any[][]
  local function call_serially(calls)
    for i, call in ipairs(calls) do
      calls[i] = { (model --[[@as function]])(table.unpack(call)) }
    end
    return calls
  end
  return function(calls)
    return cluster.map_distributed(calls, call_serially)
  end
end

---@param leaves bgi.Tensor[]
---@return bgi.Tensor
local function join_leaves(leaves)
  local flat = {}
  for i, leaf in ipairs(leaves) do
    flat[i] = leaf:cast("float64"):reshape { -1 }
  end
  return #flat == 1 and flat[1] or ops.concat(flat)
end

---The inverse of `join_leaves`, for a tree of the shape and element count of each leaf.
---@param layout table
---@param vector bgi.Tensor
---@return any[]
local function split_leaves(layout, vector)
  local offset = 0
  return tree.map(layout, function(leaf)
    offset = offset + leaf.count
    return vector:slice({ offset - leaf.count + 1, offset }):reshape(leaf.shape)
  end)
end

---Checks a model's results and returns them as one vector, or false if there are none.
---@param description string
---@param results any[]
---@param expected { shape: integer[] }[]
---@return bgi.Tensor|false
local function parse_results(description, results, expected)
  if not results[1] then
    return false
  end
  local leaves = tree.flatten(results)
  for i, leaf in ipairs(expected) do
    local result = type(leaves[i]) == "number" and ops.tensor(leaves[i]) or leaves[i]
    if not (ops.is_tensor(result) and check.are_shapes_equal(result:shape(), leaf.shape)) then
      local name = #expected > 1 and ("%s %d"):format(description, i) or description
      local expected_shape = check.format_shape(leaf.shape)
      local message = "%s: %s must be %s, but is %s"
      check.raise_error(message, FUNCTION_NAME, name, expected_shape, check.describe_value(result))
    end
    leaves[i] = result
  end
  return join_leaves { table.unpack(leaves, 1, #expected) }
end

---@param shape integer[]
---@return { shape: integer[], count: integer }
local function make_slot(shape)
  return setmetatable({ shape = shape, count = ops.zeros(shape):count() }, {})
end

---@param argument_slot { shape: integer[] }
---@return string
local function get_slot_shape(argument_slot)
  return check.format_shape(argument_slot.shape)
end

---@class bgi.BlackBoxOptions
---@field run function|string[] from tensors to a tensor, or nil for no result; or a program and its first arguments
---@field shape integer[] of the result
---@field adjoint? function|string[] from the arguments and the result's gradient, to the arguments' gradients
---@field jobs? integer how many copies of a program may run at once (1)
---@field timeout_s? number seconds after which a run of a program is terminated, and has failed (default: no limit)
---@field retries? integer further attempts after a run of a program fails (0)
---@field private_directory? boolean start each run in its own directory; arguments naming files become absolute (false)
---@field failure_directory? string keeps failed runs' inputs (default: `failed-runs` in the output directory or cache)

---A model that bgi cannot trace, as a function that it can: any Lua function, or an external program.
---A program is also given the paths of one .npy file for each argument, and then of those that it must write.
---@param options bgi.BlackBoxOptions
---@return fun(...: any): bgi.Tensor
local function black_box(options)
  options = check.options(FUNCTION_NAME, options, {
    run = { "function|table", required = true },
    shape = { "shape", required = true },
    adjoint = { "function|table" },
    jobs = { "count", 1 },
    timeout_s = { "positive" },
    retries = { "integer" },
    private_directory = { "boolean" },
    failure_directory = { "string" },
  })
  check.value(FUNCTION_NAME, "retries", options.retries or 0, "nonnegative")
  for _, name in ipairs(PROGRAM_OPTIONS) do
    if options[name] and type(options.run) == "function" and type(options.adjoint) ~= "table" then
      check.raise_error("%s: %s applies to an external program, but run is a function", FUNCTION_NAME, name)
    end
  end
  local result = make_slot(options.shape)
  local model = make_runner("run", options.run, options, function() return 1 end)
  local adjoint = options.adjoint and make_runner("adjoint", options.adjoint, options, function(call)
    return #tree.flatten(call) - 1
  end)

  ---@param layout table
  ---@param inputs bgi.Tensor
  ---@param gradients? bgi.Tensor
  ---@param cache? bgi.EvaluationCache
  ---@return (bgi.Tensor|false)[]
  local function evaluate(layout, inputs, gradients, cache)
    local calls, rows, vectors, expected = {}, {}, {}, gradients and tree.flatten(layout) or { result }
    for row = 1, #inputs do
      local gradient = gradients and gradients[row]:reshape(options.shape)
      -- An example that has already failed has a NaN gradient, and its input may be invalid for the adjoint.
      if not gradient or core_ops.isnan(gradient):max():item() == 0 then
        local call = split_leaves(layout, inputs[row])
        call[#layout + 1] = gradient
        calls[#calls + 1], rows[#rows + 1] = call, row
      end
    end
    for i, results in ipairs((gradients and adjoint or model)(calls, cache)) do
      vectors[rows[i]] = parse_results(gradients and "the adjoint's result" or "the result", results, expected)
    end
    return vectors
  end

  return function(...)
    local leaves = {}
    local first_argument = check.value(FUNCTION_NAME, "the first argument", ..., "any")
    local layout = tree.map({ first_argument, select(2, ...) }, function(leaf)
      leaf = check.value(FUNCTION_NAME, "an argument", leaf, "tensor|number")
      leaves[#leaves + 1] = type(leaf) == "number" and ops.tensor(leaf) or leaf
      return make_slot(leaves[#leaves]:shape())
    end)
    local cache = evaluation_cache.get_active(model)
    local layout_key = table.concat((tree.flatten(tree.map(layout, get_slot_shape))), " ")
    ---@param inputs bgi.Tensor
    ---@param gradients? bgi.Tensor
    ---@return (bgi.Tensor|false)[]
    local function evaluate_rows(inputs, gradients)
      if gradients or not cache then
        return evaluate(layout, inputs, gradients, cache)
      end
      return cache:evaluate(inputs, layout_key, function(missing_inputs)
        return evaluate(layout, missing_inputs, nil, cache)
      end)
    end
    local x = join_leaves(leaves)
    if ops.is_traced(x) then
      return callback(x, result.count, evaluate_rows, adjoint and evaluate_rows):reshape(options.shape)
    end
    local y = evaluate_rows(x:reshape { 1, -1 })[1]
    if not y then
      check.raise_error("%s: the model gave no result for this input", FUNCTION_NAME)
    end
    return assert(y):reshape(options.shape)
  end
end

return black_box

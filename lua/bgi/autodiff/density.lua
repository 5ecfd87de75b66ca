-- A Lua function of one position, compiled into the batched log density that the samplers and L-BFGS take.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local core_samplers = require "bgi.core.samplers"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local density = {}

local LBFGS_TOLERANCE = 1e-9

---@class (private) bgi.EvaluationCounter
---@field count integer

---@class (private) bgi.Density
---@field program userdata
---@field inputs bgi.Tensor[] the program's inputs after the position
---@field normal_prior boolean whether the function is a log likelihood, to which a standard normal log prior is added
---@field counter? bgi.EvaluationCounter incremented by the functions of this module

---Compiles a log density with its gradient.
---@param log_density fun(position: bgi.Tensor, ...: any): bgi.Tensor
---@param zero_nan_gradient? boolean replace NaN components of the gradient by 0, which keeps HMC exact
---@return bgi.Compiled
function density.compile_with_gradient(log_density, zero_nan_gradient)
  return compile.compile(function(position, ...)
    local value = log_density(position, ...)
    local gradient = compile.compute_gradients(value, { position })[1]
    return value, zero_nan_gradient and ops.where(ops.isnan(gradient), 0, gradient) or gradient
  end)
end

---@param compiled bgi.Compiled
---@param dimension integer of a position
---@param arguments table the second argument of `compiled`: tensors, and `compile.each` batches with a row per position
---@param counter? bgi.EvaluationCounter
---@return bgi.Density
function density.new(compiled, dimension, arguments, counter)
  local inputs, row_count = tree.flatten(arguments), 1
  for index, input in ipairs(inputs) do
    if not ops.is_tensor(input) then
      inputs[index], row_count = input.rows, #input.rows
    end
  end
  local program = compiled:get_program(compile.each(ops.zeros { row_count, dimension }), arguments)
  return { program = program, inputs = inputs, normal_prior = true, counter = counter }
end

---Runs L-BFGS from each row.
---@param target bgi.Density
---@param starts bgi.Tensor
---@param max_evaluations integer for each row
---@param tolerance number the increase of the log density below which an iteration has converged
---@return bgi.Tensor positions
---@return bgi.Tensor log_densities minus infinity where the evaluation fails
---@return { evaluations: integer, failures: integer, reason: string } status
function density.maximize_rows(target, starts, max_evaluations, tolerance)
  local settings = { evaluations = max_evaluations, tolerance = tolerance }
  local positions, log_densities, status = core_samplers.maximize_lbfgs(target, starts, settings)
  if target.counter then
    target.counter.count = target.counter.count + status.evaluations
  end
  return positions, log_densities, status
end

---@param target bgi.Density
---@param positions bgi.Tensor
---@return bgi.Tensor log_densities minus infinity where the evaluation fails
---@return { evaluations: integer, failures: integer, reason: string } status
function density.evaluate(target, positions)
  local _, log_densities, status = density.maximize_rows(target, positions, 1, 0)
  return log_densities, status
end

---Returns the indices of the rows with a finite log density. Raises an error if there are fewer than `min_count`.
---@param target bgi.Density
---@param positions bgi.Tensor
---@param min_count integer
---@param description? string of the positions, for the error message
---@return integer[] indices
---@return bgi.Tensor log_densities
function density.find_valid_rows(target, positions, min_count, description)
  local log_densities, status = density.evaluate(target, positions)
  local indices = {}
  for index, log_density in ipairs(log_densities:totable()) do
    indices[#indices + 1] = log_density > -math.huge and index or nil
  end
  if #indices < min_count then
    description = description or "draws from the prior"
    check.raise_error("sample: the model works on %d of %d %s, because %s", #indices, #positions, description,
      status.reason)
  end
  return indices, log_densities
end

---Runs L-BFGS from the best `start_count` candidates, and returns the local maxima in descending order of log density.
---@param target bgi.Density
---@param candidates bgi.Tensor
---@param start_count integer
---@param max_evaluations integer for each start
---@return bgi.Tensor local_maxima
---@return bgi.Tensor log_densities
function density.find_local_maxima(target, candidates, start_count, max_evaluations)
  local valid_indices, initial_values = density.find_valid_rows(target, candidates, 1)
  local starts = candidates:take(arrays.find_largest(initial_values, math.min(start_count, #valid_indices)))
  local local_maxima, log_densities = density.maximize_rows(target, starts, max_evaluations, LBFGS_TOLERANCE)
  local order = arrays.find_largest(log_densities, #log_densities)
  return local_maxima:take(order), log_densities:take(order)
end

return density

-- The interface between the trainer and an objective, which consists of networks and their losses. The trainer owns the
-- optimizer state, weight averaging, validation schedule, checkpoints, the cache and the device.

local compile = require "bgi.autodiff.compile"
local tree = require "bgi.util.tree"

---@alias bgi.Weights table<string, bgi.Tensor>

---The optimization of one network. The functions are traced, and see one example. Exactly one of them is set.
---@class (private) bgi.Update
---@field name string the prefix of its weights in a checkpoint
---@field network bgi.Network the trainer replaces its weights by variables
---@field optimizer? bgi.Optimiser the option `optimiser` by default
---@field step_count? integer per round, 1 by default
---@field compute_loss? fun(weights: bgi.Weights, example: table, rng: bgi.Rng): bgi.Tensor recorded as the first loss
---@field compute_gradient? fun(example: table, rng: bgi.Rng): bgi.Weights, table batch means: gradient, losses by name

---@class (private) bgi.Objective
---@field updates bgi.Update[] in execution order; the averaged weights of the last one make the model
---@field draw_batch fun(rng: bgi.Rng, round: integer): table tensors under bgi.each
---@field create_model fun(weights: bgi.Weights, recipe: table, validation?: bgi.ValidationResult): any with `save`
---@field losses? { name: string, title?: string }[] recorded in the history, and plotted if they have a title
---@field validation? bgi.ValidationSchedule
---@field plot_samples? fun(model: any, directory: string)
---@field trainer_fields? table additional public fields of the trainer

local objective = {}

objective.DEFAULT_LOSSES = { { name = "loss", title = "training loss" } }

---Returns the batch means of the terms of a loss, and of the gradient of their sum. Each term is differentiated before
---the next is traced, so that only one term's activations occupy the CPU cache at a time.
---@param weights bgi.Weights
---@param terms (fun(weights: bgi.Weights): bgi.Tensor)[]
---@return bgi.Weights gradient
---@return bgi.Tensor[] values
function objective.differentiate_terms(weights, terms)
  local values, total = {}, {}
  for index, term in ipairs(terms) do
    local value, gradient = compile.value_and_grad(term)(weights)
    values[index] = compile.batch_mean(value)
    tree.map(gradient, function(component, name)
      total[name] = total[name] and total[name] + component or component
    end)
  end
  return tree.map(total, compile.batch_mean), values
end

return objective

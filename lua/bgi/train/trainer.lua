-- The training loop for any objective (objective.lua), as a state and a step. The random stream of a round depends only
-- on the seed and the round's index, so resuming from a checkpoint or stepping from a script changes no result.

local check = require "bgi.util.check"
local checkpoint = require "bgi.train.checkpoint"
local compile = require "bgi.autodiff.compile"
local content = require "bgi.train.content"
local interrupt = require "bgi.core.interrupt"
local objectives = require "bgi.train.objective"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"
local validation = require "bgi.train.validation"

local SETTINGS = {
  max_history_length = 500,
  average_warmup = 10, -- rounds; the moving average starts with a short window, to discard the initial weights
}

---A validated training request, before any expensive work.
---@class (private) bgi.TrainingJob
---@field options table from train/options.lua
---@field recipe table from `config.create_recipe`; without `data` if the data file is absent
---@field get_content fun(): bgi.TrainingContent
---@field create_objective fun(options: table): bgi.Objective `options.format` is 1 for a checkpoint of that format
---@field kind string of the model's file
---@field restore fun(header: table, tensors: table<string, bgi.Tensor>): any creates the model from its file
---@field finish? fun(model: any) adds to the final model what is too slow to compute for intermediate ones

---A training run that a script can step.
---@class bgi.Trainer
---@field round integer the number of completed rounds
---@field rounds integer
---@field game? bgi.Game the networks of `bgi.wgan` or `bgi.cwgan`
---@field recipe table
---@field history { round: number[], [string]: table } each loss by name, as means over blocks of rounds
---@field package job bgi.TrainingJob
---@field package objective bgi.Objective
---@field package losses { name: string, title?: string }[]
---@field package state table the variables, under their names in a checkpoint
---@field package block number[] the round count and the sum of each loss, for the next entry of the history
---@field private compiled_steps bgi.Compiled[] for each update
local Trainer = {}
Trainer.__index = Trainer

---@param weights bgi.Weights
---@return bgi.Weights
local function create_variables(weights)
  return tree.map(weights, function(weight)
    return compile.variable(weight)
  end)
end

---@private
---@param update bgi.Update
---@return bgi.Optimiser
function Trainer:get_optimizer(update)
  return update.optimizer or self.job.options.optimiser
end

---@private
---@param update bgi.Update
---@param example table
---@param rng bgi.Rng
---@return bgi.Weights gradient
---@return table<string, bgi.Tensor> losses
function Trainer:compute_gradient(update, example, rng)
  if update.compute_gradient then
    return update.compute_gradient(example, rng)
  end
  local gradient, values = objectives.differentiate_terms(update.network.weights, {
    function(weights)
      return update.compute_loss(weights, example, rng)
    end,
  })
  return gradient, { [self.losses[1].name] = values[1] }
end

---@private
---@param update bgi.Update
---@param averaged? bgi.Weights the moving average of its weights
---@return bgi.Compiled
function Trainer:compile_step(update, averaged)
  local weights, moments = self.state[update.name], self.state[update.name .. "_moments"]
  return compile.compile(function(example, rng, rate, decay)
    local gradient, losses = self:compute_gradient(update, example, rng)
    local updated = self:get_optimizer(update):update(weights, moments, gradient, rate)
    if averaged then
      tree.map(updated, function(weight, name)
        compile.assign(averaged[name], weight + decay:cast "float32" * (averaged[name] - weight))
      end)
    end
    return losses
  end, { precision = self.job.options.precision, device = system.device() })
end

---@private
function Trainer:reset_block()
  self.block = { 0 }
  for index in ipairs(self.losses) do
    self.block[index + 1] = 0
  end
end

---@package
---@param objective bgi.Objective
function Trainer:initialize(objective)
  local updates = objective.updates
  tree.merge(self, objective.trainer_fields or {})
  self.objective, self.losses = objective, objective.losses or objectives.DEFAULT_LOSSES
  self.round, self.history, self.compiled_steps = 0, { round = {} }, {}
  for _, loss in ipairs(self.losses) do
    self.history[loss.name] = {}
  end
  self:reset_block()
  -- Checkpoints store the weights with the best validation score under the name `method`.
  local initial_weights = updates[#updates].network.weights
  self.state = { averaged = create_variables(initial_weights) }
  self.state.method = objective.validation and create_variables(initial_weights)
  for index, update in ipairs(updates) do
    update.network.weights = create_variables(update.network.weights)
    self.state[update.name] = update.network.weights
    self.state[update.name .. "_moments"] = self:get_optimizer(update):start(update.network.weights)
    self.compiled_steps[index] = self:compile_step(update, index == #updates and self.state.averaged or nil)
  end
end

---Restarts the training with the data split and the scaling of format 1.
---@package
function Trainer:switch_to_format_1()
  local options = tree.merge({ format = 1 }, self.job.options)
  options.data = options.data and options.data:as_format_1()
  self.recipe = tree.merge({}, self.recipe)
  self.recipe.sketch = nil
  self:initialize(self.job.create_objective(options))
end

---@private
---@param losses table<string, number>
function Trainer:record_losses(losses)
  local block, history = self.block, self.history
  block[1] = block[1] + 1
  for index, loss in ipairs(self.losses) do
    block[index + 1] = block[index + 1] + losses[loss.name]
  end
  if block[1] * SETTINGS.max_history_length >= self.rounds or self:done() then
    table.insert(history.round, self.round)
    for index, loss in ipairs(self.losses) do
      table.insert(history[loss.name], block[index + 1] / block[1])
    end
    self:reset_block()
  end
end

---@private
---@param round integer
---@return table<string, bgi.Tensor> losses of the last step of each update
function Trainer:run_updates(round)
  local options, losses = self.job.options, {}
  local rng = random.new(options.seed):fork(round)
  local decay = math.min(options.average, (round - 1) / (round - 1 + SETTINGS.average_warmup))
  for index, update in ipairs(self.objective.updates) do
    local step_count = update.step_count or 1
    for step = (round - 1) * step_count + 1, round * step_count do
      local rate = self:get_optimizer(update):rate_at(step, self.rounds * step_count)
      tree.merge(losses, self.compiled_steps[index](self.objective.draw_batch(rng, round), rng, rate, decay))
    end
  end
  return losses
end

---@private
---@return table<string, number> losses
function Trainer:run_round()
  local tensors, losses = self:run_updates(self.round + 1), {}
  self.round = self.round + 1
  for _, loss in ipairs(self.losses) do
    local value = tensors[loss.name] and tensors[loss.name]:item() or 0
    local is_finite = math.abs(value) < math.huge
    if not is_finite then
      local message = "training diverged in round %d: %s is %g, expected a finite value; lower the optimizer's rate"
      check.raise_error(message, self.round, loss.name, value)
    end
    losses[loss.name] = value
  end
  if self.objective.validation then
    validation.run_if_due(self)
  end
  self:record_losses(losses)
  return losses
end

---Trains for one round. Ctrl-C takes effect at its end, so that a checkpoint never contains a partial round.
---@return table<string, number> losses by name: for a GAN `distance` and `penalty`, or with no critic the score and 0
function Trainer:step()
  if self:done() then
    check.raise_error("step: the training has finished, after %d of %d rounds", self.round, self.rounds)
  end
  local losses
  interrupt.defer(function()
    losses = self:run_round()
  end)
  return losses
end

---Returns whether all rounds are complete, or the training has stopped early.
---@return boolean
function Trainer:done()
  return self.round >= self.rounds or validation.should_stop(self.objective.validation, self.history)
end

---Returns the current model, which uses the moving average of the weights.
---@return any
function Trainer:model()
  local weights = tree.map(self.state.averaged, function(weight)
    return ops.tensor(weight)
  end)
  local result
  if self.objective.validation then
    weights, result = validation.select_weights(self, weights)
  end
  return (self.objective.create_model(weights, self.recipe, result))
end

---Writes a checkpoint.
---@param path string a .safetensors file
function Trainer:save(path)
  checkpoint.save(self, path)
end

---Restores a checkpoint that has the same layers, settings and data.
---@param path string
function Trainer:resume(path)
  checkpoint.restore(self, path)
end

local trainer = {}

---@package
---@param job bgi.TrainingJob
---@return bgi.Trainer
function trainer.new(job)
  job.recipe.sketch = job.recipe.sketch or content.summarize(job.get_content())
  local self = setmetatable({ job = job, rounds = job.options.rounds, recipe = job.recipe }, Trainer)
  self:initialize(job.create_objective(job.options))
  return self
end

return trainer

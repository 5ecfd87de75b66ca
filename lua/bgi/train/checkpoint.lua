-- Checkpoints: a trainer's variables and history, with the recipe under which they are valid.

local check = require "bgi.util.check"
local config = require "bgi.train.config"
local content = require "bgi.train.content"
local model_file = require "bgi.io.model_file"
local tree = require "bgi.util.tree"

local checkpoint = {}

---@param trainer bgi.Trainer
---@param path string
function checkpoint.save(trainer, path)
  local header = {
    kind = "checkpoint",
    recipe = trainer.recipe,
    round = trainer.round,
    history = trainer.history,
    block = trainer.block,
  }
  model_file.write(path, header, trainer.state)
end

---@param trainer bgi.Trainer
---@param header table
---@return string? changes nil if the checkpoint belongs to this training
local function describe_mismatch(trainer, header)
  if header.kind ~= "checkpoint" then
    return ("its kind is '%s', expected 'checkpoint'"):format(header.kind)
  end
  local changes = config.describe_changes(header.recipe, trainer.recipe)
  if changes or not header.recipe.sketch then
    return changes
  elseif not trainer.recipe.sketch then
    return "this trainer has resumed a checkpoint of format 1"
  end
  return content.describe_changes(header.recipe.sketch, trainer.job.get_content())
end

---@param trainer bgi.Trainer
---@param path string
function checkpoint.restore(trainer, path)
  local header, tensors = model_file.read(path)
  local changes = describe_mismatch(trainer, header)
  if changes then
    check.raise_error("resume: %s does not match this training: %s", path, changes)
  elseif trainer.recipe.sketch and not header.recipe.sketch then
    trainer:switch_to_format_1() -- the weights are valid only under the scaling that they were trained with
  end
  tree.map(trainer.state, function(variable, name)
    variable:set(tensors[name] or check.raise_error("resume: %s lacks the tensor '%s'", path, name))
  end)
  trainer.round, trainer.history, trainer.block = header.round, header.history, header.block
end

return checkpoint

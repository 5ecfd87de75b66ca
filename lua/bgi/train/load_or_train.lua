-- Returns the pretrained network if it matches the job, otherwise a cached one, otherwise the result of a training with
-- checkpoints. New networks are written to the cache, and never overwrite the pretrained one.

local check = require "bgi.util.check"
local config = require "bgi.train.config"
local content = require "bgi.train.content"
local core_output = require "bgi.core.output"
local hash = require "bgi.core.hash"
local inputs = require "bgi.io.output.inputs"
local installation = require "bgi.util.installation"
local interrupt = require "bgi.core.interrupt"
local model_file = require "bgi.io.model_file"
local progress = require "bgi.util.progress"
local restore_model = require "bgi.train.restore_model"
local system = require "bgi.core.system"
local trainers = require "bgi.train.trainer"
local write_figures = require "bgi.train.figures"

local SETTINGS = {
  checkpoint_interval_seconds = 20,
}

---The paths of this run's new networks. This module reads them itself, which does not make them inputs.
---@type table<string, boolean>
local output_paths = {}

---Returns whether a cached file has the expected recipe. It can be recomputed, so a damaged one is skipped.
---@param path string
---@param expected table
---@return boolean
local function matches_recipe(path, expected)
  if not system.exists(path) then
    return false
  end
  local is_readable, header = pcall(model_file.read, path)
  local changes = not is_readable and "it is damaged" or config.describe_changes(header.recipe, expected)
  if changes then
    progress.note("not using %s: %s", path, changes)
  end
  return not changes
end

---@param path string
---@param job bgi.TrainingJob
---@return string? changes nil if the pretrained network matches
local function compare_pretrained(path, job)
  if not system.exists(path) then
    return "there is no such file"
  end
  local stored = model_file.read(path).recipe
  local changes = config.describe_changes(stored, job.recipe)
  local is_shipped = system.same_file(path, installation.get_path("assets/" .. path:match "[^/]*$"))
  if changes then
    return changes
  elseif not job.recipe.data then
    progress.note("%s: the training data are absent, so they were not compared with this network's", path)
  elseif stored.sketch then
    return content.describe_changes(stored.sketch, job.get_content())
  elseif not is_shipped then
    progress.note("%s: format 1 records only a sample of the data; after a change, run with --train", path)
  end
end

---A file in the cache only saves time, so a failure to write it does not end the training.
---@param object { save: fun(self: any, path: string) }
---@param paths string[] the first that can be written is used
---@return string? path
local function save_to_cache(object, paths)
  while paths[1] do
    local is_saved, cause = pcall(object.save, object, paths[1])
    if is_saved then
      return paths[1]
    end
    progress.note("training continues without the cache file %s: %s", table.remove(paths, 1), cause)
  end
end

---Trains until the checkpoint interval has elapsed or Ctrl-C is pressed, and writes a checkpoint.
---@param trainer bgi.Trainer
---@param checkpoint_paths string[]
---@param bar bgi.Progress
local function train_until_checkpoint(trainer, checkpoint_paths, bar)
  local deadline, loss_name = system.now() + SETTINGS.checkpoint_interval_seconds, trainer.losses[1].name
  interrupt.defer(function()
    repeat
      local losses = trainer:step()
      bar:update(trainer.round, ("%s %.3g"):format(loss_name, losses[loss_name]))
    until trainer:done() or system.now() > deadline or interrupt.pending()
    if save_to_cache(trainer, checkpoint_paths) and interrupt.pending() then
      progress.note("stopped after round %d of %d; the same command resumes there", trainer.round, trainer.rounds)
    end
  end)
end

---@param trainer bgi.Trainer
---@param checkpoint_paths string[]
---@param output_directory? string|false
local function run_training(trainer, checkpoint_paths, output_directory)
  for _, path in ipairs(checkpoint_paths) do
    if trainer.round == 0 and matches_recipe(path, trainer.recipe) then
      trainer:resume(path)
      progress.note("resuming from round %d of %d", trainer.round, trainer.rounds)
    end
  end
  save_to_cache(trainer, checkpoint_paths) -- reports an unwritable cache before the long work
  local bar = progress("training", trainer.rounds)
  repeat
    if not trainer:done() then
      train_until_checkpoint(trainer, checkpoint_paths, bar)
    end
    if output_directory then
      write_figures(trainer, output_directory)
    end
  until trainer:done()
  bar:finish()
end

---Returns the path of a new network's copy in the output directory. It has the pretrained file's name, unless that
---would overwrite the pretrained file or one that the script has read.
---@param options table
---@return string?
local function get_output_path(options)
  if not options.out then
    return nil
  end
  system.mkdir(check.value("training", "out", options.out, "string"))
  if not system.writable(options.out) then
    check.raise_error("training: cannot write to the directory '%s'; choose another with `out`", options.out)
  end
  local name = options.pretrained and options.pretrained:match "[^/]*%.safetensors$" or "model.safetensors"
  local path = options.out .. "/" .. name
  local is_pretrained_path = options.pretrained and system.same_file(path, options.pretrained)
  if is_pretrained_path or not output_paths[path] and inputs.was_read(core_output.resolve_path(path) or path) then
    path = options.out .. "/new-" .. name
  end
  output_paths[path] = true
  return path
end

---The name is an exact hash of the recipe, the examples and the code, so only the same training finds these files.
---@param job bgi.TrainingJob
---@return string[] model_paths in the cache, and then in the output directory for when the cache is unwritable
---@return string[] checkpoint_paths
local function get_cache_paths(job)
  local configuration_digest = content.hash_configuration(job.get_content(), job.recipe)
  local sketch, example_digest = content.summarize(job.get_content())
  job.recipe.sketch = sketch
  local name = job.recipe.method .. "-" .. hash.compute_digest { configuration_digest, example_digest }
  local model_paths, checkpoint_paths = {}, {}
  local output_directory = type(job.options.out) == "string" and job.options.out
  for index, directory in ipairs { system.cache_dir(), output_directory and output_directory .. "/cache" or nil } do
    model_paths[index] = ("%s/%s.safetensors"):format(directory, name)
    checkpoint_paths[index] = ("%s/%s.checkpoint.safetensors"):format(directory, name)
  end
  return model_paths, checkpoint_paths
end

---@package
---@param job bgi.TrainingJob
---@return any model
local function load_or_train(job)
  local options, restore_functions = job.options, { [job.kind] = job.restore }
  if options.pretrained and not options.train then
    local changes = compare_pretrained(options.pretrained, job)
    if not changes then
      return (restore_model(options.pretrained, restore_functions))
    end
    progress.note("not using %s: %s", options.pretrained, changes)
  end
  local model_paths, checkpoint_paths = get_cache_paths(job)
  for _, path in ipairs(options.train and {} or model_paths) do
    if matches_recipe(path, job.recipe) then
      progress.note("using the network trained earlier, %s", path)
      return (restore_model(path, restore_functions))
    end
  end
  local output_path = get_output_path(options)
  if output_path and not options.train then
    matches_recipe(output_path, job.recipe) -- reports what has changed since the last training
  end
  local trainer = trainers.new(job)
  run_training(trainer, checkpoint_paths, options.out)
  local model = trainer:model()
  if job.finish then
    job.finish(model)
  end
  save_to_cache(model, model_paths)
  if output_path then
    model:save(output_path)
  end
  for _, path in ipairs(checkpoint_paths) do
    os.remove(path)
  end
  return model
end

return load_or_train

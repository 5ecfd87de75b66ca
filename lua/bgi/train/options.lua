-- The options that every training accepts.

local check = require "bgi.util.check"
local optim = require "bgi.train.optim"
local run_context = require "bgi.util.run_context"
local tree = require "bgi.util.tree"

---@class bgi.TrainingOptions
---@field rounds? integer the number of training iterations (10000)
---@field batch? integer the batch size (128)
---@field optimiser? bgi.Optimiser (Adam, with a learning rate that decays from 1e-3 to zero)
---@field average? number the decay per round of the exponential moving average of the weights (0.999)
---@field precision? "bfloat16"|"float32" of matrix products, where the CPU supports bfloat16 (bfloat16)
---@field seed? integer the seed of the training, independent of --seed (1)
---@field pretrained? string a model file to use if it matches the script
---@field train? boolean train even if a matching model exists (the value of --train)
---@field out? string|false the directory for loss curves and sample sheets (training/ under --out)

---@param function_name string for error messages
---@param raw_options any
---@param objective_specs table<string, bgi.OptionSpec> additional options, and overrides of the shared ones
---@return table options
local function parse_options(function_name, raw_options, objective_specs)
  local specs = {
    rounds = { "count", 10000 },
    batch = { "count", 128 },
    optimiser = { "table", optim.adam() },
    average = { "nonnegative", 0.999 },
    precision = { "string", "bfloat16", one_of = { "bfloat16", "float32" } },
    seed = { "integer", 1 },
    pretrained = { "string" },
    train = { "boolean", run_context.forces_training },
    out = { "string|boolean", run_context.output_directory and run_context.output_directory .. "/training" },
  }
  local options = check.options(function_name, raw_options, tree.merge(specs, objective_specs))
  optim.check_optimizer(function_name, "optimiser", options.optimiser)
  if options.average >= 1 then
    check.raise_error("%s: average must be below 1, but is %s", function_name, options.average)
  end
  return options
end

return parse_options

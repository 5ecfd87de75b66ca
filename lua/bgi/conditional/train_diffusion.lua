-- A conditional diffusion model: a denoiser that also reads the measurement, trained on pairs.

local check = require "bgi.util.check"
local create_objective = require "bgi.conditional.diffusion.objective"
local optim = require "bgi.train.optim"
local pair_job = require "bgi.conditional.pair_job"
local parse_training_options = require "bgi.train.options"
local train_in_stages = require "bgi.conditional.diffusion.focus"

local FUNCTION_NAME = "train_conditional_diffusion"

local SETTINGS = {
  rate = 6e-3,
  streamed_batch_size = 64, -- it sets the length of a stream, which precedes the choice of the network
  max_width_count = 8,
}

---@class bgi.ConditionalDiffusionOptions: bgi.PairOptions, bgi.TrainingOptions
---@field rounds? integer the maximum number of training iterations; it stops when the validation loss does (10000)
---@field batch? integer the batch size (256, or 512 above 64 elements; 65,536 elements for a U-Net; 64 with `pairs`)
---@field optimiser? bgi.Optimiser (`bgi.optim.muon { rate = 6e-3 }`)
---@field network? "dense"|"unet" (a U-Net for images that 256 principal components do not describe)
---@field widths? integer[] of each dense block (3 of 64, or 128 above 64 elements) or U-Net level ({ 24, 32, 48, 64 })
---@field missing? boolean remove entries at random in training, so that any entry of a measurement may be NaN (false)
---@field synthetic? boolean add pairs from a simulator learned on `measurements`, for up to 64 elements of each (true)
---@field focus? bgi.FocusOptions simulate only some fields of `data`, in stages that approach one posterior

---@param raw_options bgi.ConditionalDiffusionOptions
---@return table options
local function parse_options(raw_options)
  local is_streamed = type(raw_options) == "table" and raw_options.pairs ~= nil
  local options = parse_training_options(FUNCTION_NAME, raw_options, pair_job.add_option_specs(raw_options, {
    batch = { "count", is_streamed and SETTINGS.streamed_batch_size or nil },
    optimiser = { "table", optim.muon { rate = SETTINGS.rate } },
    network = { "string", one_of = { "dense", "unet" } },
    widths = { "shape" },
    missing = { "boolean", false },
    synthetic = { "boolean", true },
    focus = { "table" },
  }))
  if options.widths and (#options.widths == 0 or #options.widths > SETTINGS.max_width_count) then
    local message = "%s: widths has %d elements, expected 1 to %d"
    check.raise_error(message, FUNCTION_NAME, #options.widths, SETTINGS.max_width_count)
  end
  pair_job.check_options(FUNCTION_NAME, options)
  options.allows_missing = true
  return options
end

---@param options table
---@return bgi.ConditionalModel
local function load_or_train(options)
  return pair_job.load_or_train(pair_job.create("conditional_diffusion", options, function(job_options, source)
    return create_objective(job_options, source, load_or_train)
  end))
end

---Trains a diffusion model that draws parameters or a field from the posterior of any measurement, unless a matching
---one was trained earlier.
---@param options bgi.ConditionalDiffusionOptions
---@return bgi.ConditionalModel
local function train_conditional_diffusion(options)
  local settings = parse_options(options)
  return settings.focus and train_in_stages(settings, load_or_train) or load_or_train(settings)
end

return train_conditional_diffusion

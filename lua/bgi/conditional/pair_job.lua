-- What every training on pairs of a field and its measurement shares: the options that define the pairs, and the job.

local Pairs = require "bgi.conditional.pairs"
local StreamedPairs = require "bgi.conditional.streamed_pairs"
local check = require "bgi.util.check"
local config = require "bgi.train.config"
local dataset = require "bgi.data.dataset"
local load_or_train = require "bgi.train.load_or_train"
local model = require "bgi.conditional.model"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local pair_job = {}

---@class bgi.PairOptions
---@field data? bgi.Dataset|bgi.Tensor|string the example fields
---@field forward? fun(field: bgi.Tensor): bgi.Tensor returns a field's measurement before the noise
---@field simulate? fun(field: bgi.Tensor, rng: bgi.Rng, index: integer): bgi.Tensor or draws a new one for every batch
---@field measurements? bgi.Tensor|string or holds the measurement of each field, one per row
---@field pairs? fun(rng: bgi.Rng): bgi.Tensor, bgi.Tensor or, with no `data`, draws a field and its measurement
---@field reuse? integer the mean number of generator steps that use each of those pairs (8)
---@field noise? bgi.Noise added to any of those, with a new draw for every batch
---@field components? integer|boolean encode y as this many principal components, or as all that exceed the noise
---@field scale? "linear"|"log" a log scale keeps fields positive (linear)

---@param raw_options any
---@param specs table<string, bgi.OptionSpec>
---@return table<string, bgi.OptionSpec> specs with those of bgi.PairOptions
function pair_job.add_option_specs(raw_options, specs)
  local is_streamed = type(raw_options) == "table" and raw_options.pairs ~= nil
  return tree.merge(specs, {
    data = { "any", required = not is_streamed },
    pairs = { "function" },
    reuse = { "count", is_streamed and 8 or nil },
    forward = { "function" },
    simulate = { "function" },
    measurements = { "tensor|string" },
    noise = { "table" },
    components = { "count|boolean" },
    scale = { "string", "linear", one_of = { "linear", "log" } },
  })
end

---Validates the options of `add_option_specs`, and wraps `data` in a data set.
---@param function_name string
---@param options table
function pair_job.check_options(function_name, options)
  local names = {}
  for _, name in ipairs { "forward", "simulate", "measurements", "pairs" } do
    names[#names + 1] = options[name] and name or nil
  end
  if #names ~= 1 then
    local message = "%s: expected exactly one of `forward`, `simulate`, `measurements` and `pairs`, but got %s"
    check.raise_error(message, function_name, names[1] and table.concat(names, " and ") or "none")
  elseif options.pairs and options.data then
    check.raise_error("%s: `pairs` also draws the fields, so it takes no `data`", function_name)
  elseif options.reuse and not options.pairs then
    check.raise_error("%s: reuse = %d requires `pairs`", function_name, options.reuse)
  elseif options.noise and getmetatable(options.noise) ~= "bgi.Noise" then
    check.raise_error("%s: noise must be a noise model such as bgi.noise.gaussian { sd = 1 }", function_name)
  elseif options.components == true and not Pairs.get_gaussian_sd(options) then
    check.raise_error("%s: components = true needs `noise` to be bgi.noise.gaussian; otherwise give their number",
      function_name)
  end
  options.data = options.data and dataset(options.data)
end

---@param options table
---@return bgi.Pairs
local function create_source(options)
  return options.pairs and StreamedPairs.new(options) or Pairs.new(options, random.new(options.seed):fork "shape")
end

---@param kind string of the model's file
---@param options table
---@param create_objective fun(options: table, source: bgi.Pairs): bgi.Objective
---@param probe_custom_layers? fun(options: table, identity: table, gains?: number[]): table?
---@return bgi.TrainingJob
function pair_job.create(kind, options, create_objective, probe_custom_layers)
  local identity = (options.pairs and StreamedPairs or Pairs).compute_identity(options)
  local recipe = config.create_recipe(kind, options, identity)
  recipe.forward, recipe.simulate, recipe.measurements, recipe.pairs, recipe.noise = nil, nil, nil, nil, nil
  recipe.allows_missing, recipe.focus = nil, nil
  recipe.custom = recipe.data and probe_custom_layers and probe_custom_layers(options, recipe.data)
  local job = { options = options, recipe = recipe, kind = kind, restore = model.restore }
  local source -- shared by the content and the objective, so that its cached pairs are computed once
  local function get_source()
    source = source or create_source(options)
    return source
  end
  function job.create_objective(objective_options)
    local is_format_1 = objective_options.format == 1
    return create_objective(objective_options, is_format_1 and create_source(objective_options) or get_source())
  end

  function job.get_content()
    local content = get_source():get_content()
    content.probe_layers = probe_custom_layers and function()
      return probe_custom_layers(options, recipe.data, config.LAYER_GAINS)
    end
    return content
  end

  return job
end

---@param job bgi.TrainingJob
---@return bgi.ConditionalModel
function pair_job.load_or_train(job)
  local result = load_or_train(job)
  result.forward, result.noise = job.options.forward, job.options.noise
  return result
end

return pair_job

-- Supervised training of any network with any loss, on an unbounded stream of simulations. With a log loss, its output
-- is a marginal posterior. Batches come from a pool of the latest simulations, which slides with the round, so a
-- resumed run regenerates the same pool.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local config = require "bgi.train.config"
local load_or_train = require "bgi.train.load_or_train"
local model_file = require "bgi.io.model_file"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local optim = require "bgi.train.optim"
local parse_options = require "bgi.train.options"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local KIND = "supervised"
local SETTINGS = {
  initial_pool_length = 64,
  max_pool_length = 1024,
  compared_count = 6, -- of the examples that must equal a stored network's
  held_out_count = 128,
  validation_count = 10,
}

---A network from `bgi.train_supervised`.
---@class bgi.SupervisedModel
---@field network bgi.Network
---@field validation { round: integer, score: number } `score` is the mean loss on held-out examples
---@field recipe table the training configuration
local Model = { __name = "bgi.SupervisedModel" }
Model.__index = Model

---Writes the network as a .safetensors file, for `bgi.load_model` or the `pretrained` option.
---@param path string
function Model:save(path)
  local header = { kind = KIND, generator = self.network.layers, validation = self.validation, recipe = self.recipe }
  model_file.write(path, header, { generator = self.network.weights })
end

local supervised = {}

---@param layers bgi.Layer
---@param weights bgi.Weights
---@param recipe table
---@param validation any
---@return bgi.SupervisedModel
local function create_model(layers, weights, recipe, validation)
  local model = { network = network.new("network", layers, weights), recipe = recipe, validation = validation }
  return setmetatable(model, Model)
end

---@package
---@param header table
---@param tensors table<string, bgi.Tensor> as in the file
---@return bgi.SupervisedModel
function supervised.restore(header, tensors)
  local layers = network.check_layer("load_model", "the network", header.generator)
  return create_model(layers, model_file.get_group(tensors, "generator"), header.recipe, header.validation)
end

---Returns a function that makes a batch of examples from the simulations with some indices. Negative ones are held out.
---@param options table
---@return fun(indices: integer[], rng: bgi.Rng): table<string, bgi.Tensor>
local function create_batch_reader(options)
  local streams, pool = random.new(options.seed):fork "simulations", {}
  return function(indices, rng)
    local examples = {}
    for row, index in ipairs(indices) do
      local slot = index % SETTINGS.max_pool_length
      local entry = pool[slot]
      if not entry or entry.index ~= index then
        entry = { index = index, simulation = options.simulate(streams:fork(("%d"):format(index))) }
        pool[slot] = entry
      end
      examples[row] = options.prepare and options.prepare(entry.simulation, rng:fork(row)) or entry.simulation
      check.value("train_supervised", "an example", examples[row], "table")
    end
    check.value("train_supervised", "an example's field 'input'", examples[1].input, "tensor")
    return tree.map(examples[1], function(_, name)
      local rows = {}
      for row, example in ipairs(examples) do
        rows[row] = check.value("train_supervised", ("an example's field '%s'"):format(name), example[name], "tensor")
      end
      return ops.stack(rows):cast "float32"
    end)
  end
end

---@param options table
---@param read_batch fun(indices: integer[], rng: bgi.Rng): table<string, bgi.Tensor>
---@param shapes table<string, integer[]>
---@return bgi.Objective
local function create_objective(options, read_batch, shapes)
  local rng, held_out = random.new(options.seed), nil
  local network_options = { input = shapes.input, named = shapes, rng = rng:fork(KIND) }
  local trained = network.build("network", options.network, network_options)
  ---@param weights bgi.Weights
  ---@param example table<string, bgi.Tensor>
  ---@return bgi.Tensor
  local function compute_loss(weights, example)
    return options.loss(trained:apply(weights, example.input, example), example)
  end
  local compute_losses = compile.compile(compute_loss)
  return {
    updates = { { name = "generator", network = trained, compute_loss = compute_loss } },
    draw_batch = function(round_rng, round)
      local newest_index = SETTINGS.initial_pool_length + round * options.batch // options.reuse
      local oldest_index = math.max(newest_index - SETTINGS.max_pool_length, 0) + 1
      local indices = round_rng:integer(oldest_index, newest_index, { options.batch }):totable()
      return tree.map(read_batch(indices, round_rng:fork "examples"), function(batch) return compile.each(batch) end)
    end,
    validation = {
      count = SETTINGS.validation_count,
      -- A network cannot overfit simulations that do not recur, so the last weights are kept.
      is_significantly_better = function() return false end,
      evaluate = function(weights)
        held_out = held_out or read_batch(arrays.make_range(-SETTINGS.held_out_count, -1), rng:fork "validation")
        local examples = tree.map(held_out, function(batch) return compile.each(batch) end)
        return { score = compute_losses(weights, examples):mean():item() }
      end,
    },
    create_model = function(weights, recipe, validation)
      return create_model(trained.layers, weights, recipe, validation)
    end,
  }
end

---@class bgi.SupervisedOptions: bgi.TrainingOptions
---@field network bgi.Layer from an example's `input`, with its other fields available by name
---@field loss fun(output: bgi.Tensor, example: table<string, bgi.Tensor>): bgi.Tensor of one example
---@field simulate fun(rng: bgi.Rng): any draws an example, which is a table of tensors, or the argument of `prepare`
---@field prepare? fun(simulation: any, rng: bgi.Rng): table<string, bgi.Tensor> makes an example at each use
---@field reuse? integer the mean number of uses of each simulation (4)

---Trains a network to minimize a loss on simulated examples, unless a matching one is shipped or was trained earlier.
---The default optimizer is Muon.
---@param raw_options bgi.SupervisedOptions
---@return bgi.SupervisedModel
function supervised.train(raw_options)
  local options = parse_options("train_supervised", raw_options, {
    network = { "any", required = true },
    loss = { "function", required = true },
    simulate = { "function", required = true },
    prepare = { "function" },
    reuse = { "count", 4 },
    optimiser = { "table", optim.muon() },
  })
  network.check_layer("train_supervised", "network", options.network)
  local read_batch, element_count = create_batch_reader(options), 0
  local shapes = tree.map(read_batch({ 1 }, random.new(0)), function(batch)
    element_count = element_count + batch:count()
    return arrays.get_example_shape(batch)
  end)
  local recipe = config.create_recipe(KIND, options, { shapes = shapes })
  recipe.loss, recipe.simulate, recipe.prepare = nil, nil, nil
  local content = {
    count = SETTINGS.compared_count,
    held_out_indices = { SETTINGS.compared_count + 1, SETTINGS.compared_count + 1 },
    element_count = element_count,
    functions = { loss = options.loss, simulate = options.simulate, prepare = options.prepare },
    read = function(first, last)
      local batch, parts = read_batch(arrays.make_range(first, last), random.new(0):fork(first)), {}
      for index, name in ipairs(check.get_sorted_keys(batch)) do
        parts[index] = batch[name]
      end
      return parts
    end,
  }
  return (load_or_train {
    options = options,
    recipe = recipe,
    kind = KIND,
    restore = supervised.restore,
    get_content = function() return content end,
    create_objective = function(objective_options) return create_objective(objective_options, read_batch, shapes) end,
  })
end

return supervised

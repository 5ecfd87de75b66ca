-- A minimal objective that uses only the trainer's interface: least squares for one constant, whose minimizer is the
-- mean of the data.

local bgi = require "bgi"
local config = require "bgi.train.config"
local model_file = require "bgi.io.model_file"
local parse_options = require "bgi.train.options"

local function create_model(weights, recipe, validation)
  return {
    value = weights.bias:item(),
    validation = validation,
    save = function(_, path)
      model_file.write(path, { kind = "constant", recipe = recipe }, weights)
    end,
  }
end

local function create_objective(options)
  local network = bgi.nn.network(bgi.nn.bias(), { input = { 1 } })
  local function compute_loss(weights, example)
    return ((network:apply(weights, 0 * example.x) - example.x) ^ 2):sum()
  end
  return {
    updates = { { name = "constant", network = network, compute_loss = compute_loss } },
    create_model = create_model,
    draw_batch = function(rng)
      return { x = bgi.each(options.data:fields():take(rng:integer(1, options.data:count(), { options.batch }))) }
    end,
    validation = options.validation_target and {
      max_stale_count = 2,
      evaluate = function(weights)
        return { score = math.abs(weights.bias:item() - options.validation_target) }
      end,
    },
  }
end

local function create_job(raw_options)
  local options = parse_options("constant", raw_options, {
    data = { "any", required = true },
    rounds = { "count", 400 },
    optimiser = { "table", bgi.optim.adam { rate = 0.03 } },
    validation_target = { "number" },
  })
  return {
    options = options,
    recipe = config.create_recipe("constant", options, options.data:compute_identity()),
    create_objective = create_objective,
    kind = "constant",
    restore = function(header, tensors)
      return create_model(tensors, header.recipe)
    end,
    get_content = function()
      return options.data:get_content()
    end,
  }
end

return create_job

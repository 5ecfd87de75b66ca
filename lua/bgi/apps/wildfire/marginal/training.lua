-- The marginal network and its training. One branch is a U-Net that gives each cell's logit of having burned by a query
-- time, and the other gives the logits of the ignition's delay. Both minimize a log loss, which is a proper score.

local bgi = require "bgi"
local check = require "bgi.util.check"
local delay = require "bgi.apps.wildfire.marginal.delay"
local draw_case = require "bgi.apps.wildfire.case"
local evidence = require "bgi.apps.wildfire.marginal.evidence"
local features = require "bgi.apps.wildfire.marginal.features"
local grids = require "bgi.apps.wildfire.grid"

local nn, training = bgi.nn, {}

local CELL_COUNT = features.SIZE * features.SIZE
local ACTIVATION = nn.leaky_relu(0.1)
local SETTINGS = {
  durations_hours = { 72, 72, 72, 96, 144 },
  -- The query times: some precede the first detection, some follow it closely, and the rest are uniform.
  early_query = { probability = 0.1, max_lead_hours = 16 },
  young_query = { probability = 0.3, max_age_hours = 24 },
}

---Stores the output of `layers` under `name`, and passes their input on unchanged.
---@param name string
---@param layers bgi.Layer[]
---@return bgi.Layer
local function make_branch(name, layers)
  return nn.sequential { nn.keep("before " .. name), nn.sequential(layers), nn.keep(name), nn.use("before " .. name) }
end

---Adds a linear function of a named vector to every pixel.
---@param name string
---@param width integer
---@return bgi.Layer
local function make_conditional_bias(name, width)
  return nn.sequential { make_branch("shift", { nn.use(name), nn.dense(width, { gain = 0.4 }) }), nn.add "shift" }
end

---@param width integer
---@param condition string the name of a vector
---@param kernel? integer
---@return bgi.Layer
local function make_residual_block(width, condition, kernel)
  return nn.residual {
    nn.conv(width, { gain = 1.4, kernel = kernel }), make_conditional_bias(condition, width), ACTIVATION,
    nn.conv(width, { gain = 0.3, kernel = kernel }),
  }
end

---@return bgi.Layer
local function make_map_branch()
  return nn.sequential {
    make_branch("time", {
      nn.use "context", nn.concat "start", nn.dense(96, { gain = 1.4 }), nn.silu(), nn.dense(64), nn.silu(),
    }),
    nn.conv(32, { kernel = 2, stride = 2, padding = 0 }), make_conditional_bias("time", 32), ACTIVATION,
    make_residual_block(32, "time"), nn.keep "32",
    nn.conv(48, { stride = 2, gain = 1.2 }), ACTIVATION, make_residual_block(48, "time"), nn.keep "16",
    nn.conv(64, { stride = 2, gain = 1.2 }), ACTIVATION, make_residual_block(64, "time"),
    make_branch("whole", { nn.downsample(8), nn.dense(64), nn.silu(), nn.concat "time" }),
    make_residual_block(64, "whole"),
    nn.conv(48, { kernel = 1, gain = 0.7 }), nn.upsample(), nn.add "16", make_residual_block(48, "whole"),
    nn.conv(32, { kernel = 1, gain = 0.7 }), nn.upsample(), nn.add "32", make_residual_block(32, "whole"),
    ACTIVATION, nn.conv(16), ACTIVATION,
    nn.conv(4, { kernel = 1, gain = 0.2 }), nn.pixel_shuffle(), nn.scale(4, -2), nn.reshape { CELL_COUNT },
  }
end

---@return bgi.Layer
local function make_delay_branch()
  return nn.sequential {
    nn.use "start", nn.dense(48, { gain = 1.2 }), nn.silu(), nn.keep "early",
    nn.use "bins", nn.conv(48, { kernel = 1 }), make_conditional_bias("early", 48), nn.silu(),
    make_residual_block(48, "early", 1), make_residual_block(48, "early", 1),
    nn.conv(1, { kernel = 1, gain = 0.2 }), nn.scale(3), nn.reshape { delay.BIN_COUNT },
  }
end

---Splits the network's output.
---@param output bgi.Tensor
---@return bgi.Tensor burned_logits
---@return bgi.Tensor delay_logits
function training.split_output(output)
  return output:slice { 1, CELL_COUNT }:reshape { features.SIZE, features.SIZE }, output:slice { CELL_COUNT + 1, -1 }
end

---Returns a function from a query time to the network's inputs and the query.
---@param fire bgi.FireEvidence
---@return fun(hours: number): table<string, bgi.Tensor>, bgi.FireQuery
function training.make_input_function(fire)
  local start, bins = delay.compute_start_features(fire), delay.compute_bin_features(fire)
  return function(hours)
    local query = features.make_query(fire, hours)
    local maps, context = features.compute_input(fire, query)
    return { input = maps, context = context, start = start, bins = bins }, query
  end
end

---@param output bgi.Tensor
---@param example table<string, bgi.Tensor>
---@return bgi.Tensor
local function compute_loss(output, example)
  local burned_logits, delay_logits = training.split_output(output)
  local map_loss = (bgi.softplus(burned_logits) - example.burned * burned_logits):mean()
  -- The branches share no weights, so the factor only balances the reported sum.
  return map_loss + 0.01 * (bgi.logsumexp(delay_logits) - (example.delay * delay_logits):sum())
end

---@param span_hours number from the first detection to the end of the simulation
---@param rng bgi.Rng
---@return number hours after the first detection
local function draw_query_offset(span_hours, rng)
  local uniform, fraction = rng:uniform(), rng:uniform()
  if uniform < SETTINGS.early_query.probability then
    return -SETTINGS.early_query.max_lead_hours * fraction ^ 2
  elseif uniform > 1 - SETTINGS.young_query.probability then
    return math.min(SETTINGS.young_query.max_age_hours, span_hours) * fraction ^ 2
  end
  return span_hours * fraction
end

---@param simulation table
---@param rng bgi.Rng
---@return table<string, bgi.Tensor>
local function draw_example(simulation, rng)
  local hours = simulation.first_hours + draw_query_offset(simulation.span_hours, rng)
  local example, query = simulation.compute_input(hours)
  example.burned = features.resample_to_window(bgi.less(simulation.arrival, hours), simulation.cell_m, query)
  example.delay = simulation.delay
  return example
end

---@class bgi.FireTrainingOptions
---@field fire? fun(rng: bgi.Rng): bgi.Tensor draws a map of 72 hours instead of the simulator, as for `bgi.fire.case`
---@field cell_m? number the cell size of those maps (60)
---@field rounds? integer of 16 examples each (3400)
---@field pretrained? string a model file to use if it matches

---Trains a network for `bgi.fire.sample` on the fires of `bgi.fire.case`, unless a matching one exists.
---@param options? bgi.FireTrainingOptions
---@return bgi.SupervisedModel
function training.train_network(options)
  options = check.options("fire.train", options, {
    fire = { "function" },
    cell_m = grids.CELL_M_RULE,
    rounds = { "count", 3400 },
    pretrained = { "string" },
  })
  ---@param rng bgi.Rng
  ---@return table
  local function simulate_fire(rng)
    local durations = options.fire and { grids.DURATION_HOURS } or SETTINGS.durations_hours
    local hours = durations[rng:integer(1, #durations)]
    local case_options = { quick = true, fire = options.fire, cell_m = options.cell_m, hours = hours }
    local arrival, detections = draw_case(rng, case_options)
    local fire = evidence.new(detections)
    return {
      arrival = arrival:cast "float32",
      cell_m = detections.grid.cell_m,
      first_hours = fire.first_hours,
      span_hours = hours - fire.first_hours - 0.01,
      delay = delay.encode(fire.first_hours - arrival:min():item()),
      compute_input = training.make_input_function(fire),
    }
  end
  return (bgi.train_supervised {
    network = nn.sequential {
      make_branch("delay_logits", { make_delay_branch() }), make_map_branch(), nn.concat "delay_logits",
    },
    loss = compute_loss,
    simulate = simulate_fire,
    prepare = draw_example,
    batch = 16,
    reuse = 4,
    rounds = options.rounds,
    pretrained = options.pretrained,
  })
end

return training

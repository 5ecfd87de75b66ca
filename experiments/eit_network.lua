-- The conditional network of eit.lua: from linear reconstructions to the masks of plastic and metal, at any level.

local bgi = require "bgi"
local Instrument = require "eit_instrument"
local create_linearization = require "eit_linear"
local protocol = require "eit_protocol"
local tank = require "eit_tank"
local targets = require "eit_targets"
local nn = bgi.nn

local SEED, BATCH_SIZE, MASK_SIZE, LATENT_SIZE = 1, 16, 64, 256
local PAIRS_PER_SIMULATION = 7
local MIN_NOISE_SD, MAX_NOISE_SD = 1, 2.5 -- of a component; real measurements exceed the nominal 1

---Returns the function that draws a training pair. Each simulation serves in any of the tank's 64 symmetries, at any
---level, and with new drift and noise.
---@param simulation_count integer
---@return fun(rng: bgi.Rng): bgi.Tensor, bgi.Tensor
local function create_pair_function(simulation_count)
  local instrument, linearizations = Instrument.new(protocol.currents, protocol.differences), {}
  for level = 1, protocol.LEVEL_COUNT do
    linearizations[level] = create_linearization((instrument:linearize(protocol.make_mask(level))))
  end
  local simulate_transfer, simulations = tank.create_simulator(1), {}
  local function get_simulation(index)
    if not simulations[index] then
      local objects = targets.draw_objects(bgi.rng(SEED):fork(index))
      local change = simulate_transfer(targets.compute_conductivity(objects)) - tank.water_transfer
      simulations[index] = { objects = objects, change = change }
    end
    return simulations[index]
  end
  return function(rng)
    local simulation = get_simulation(rng:integer(1, simulation_count))
    local sign, shift = 2 * rng:integer(0, 1) - 1, rng:integer(1, tank.ELECTRODE_COUNT)
    local transfer = tank.water_transfer + tank.transform_transfer(simulation.change, sign, shift)
    local linearization = linearizations[rng:integer(1, protocol.LEVEL_COUNT)]
    local change = math.exp(targets.DRIFT_SD * rng:normal()) * transfer - tank.water_transfer
    local components = bgi.matmul(linearization.from_transfer, change)
    components = components + rng:uniform(MIN_NOISE_SD, MAX_NOISE_SD) * rng:normal { #components }
    return targets.render_masks(simulation.objects, MASK_SIZE, sign, shift), linearization.reconstruct(components)
  end
end

-- A U-Net from 32x32 down to 4x4. The latent vector is an image that enters the decoder, so the draws of the energy
-- score share the encoder.

---@param width integer
---@return bgi.Layer
local function make_block(width)
  return nn.residual { nn.conv(width, { gain = 1.4 }), nn.leaky_relu(), nn.conv(width, { gain = 0.3 }) }
end

---@param skip_name string
---@param width integer
---@return bgi.Layer
local function make_encoder_level(skip_name, width)
  return nn.sequential { nn.keep(skip_name), nn.conv(width, { kernel = 4, stride = 2 }), make_block(width) }
end

---@param skip_name string
---@param width integer
---@return bgi.Layer
local function make_upsampling(skip_name, width)
  return nn.sequential { nn.conv(4 * width, { kernel = 1 }), nn.pixel_shuffle(), nn.add(skip_name) }
end

---@param size integer
---@param width integer
---@return bgi.Layer
local function make_latent_input(size, width)
  local projection = nn.conv(width, { kernel = 1, gain = 0.2 })
  local shape = { size, size, LATENT_SIZE // (size * size) }
  return nn.sequential { nn.keep "features", nn.use "z", nn.reshape(shape), projection, nn.add "features" }
end

---@param rounds integer
---@return bgi.ConditionalModel
local function train_network(rounds)
  return bgi.cwgan {
    pairs = create_pair_function(math.ceil(rounds * BATCH_SIZE / PAIRS_PER_SIMULATION)),
    reuse = 1,
    latent = LATENT_SIZE,
    generator = nn.sequential {
      nn.conv(16), nn.leaky_relu(),
      make_encoder_level("32x32", 32),
      make_encoder_level("16x16", 64),
      make_encoder_level("8x8", 64), make_block(64),
      make_latent_input(4, 64), make_block(64), make_upsampling("8x8", 64),
      make_latent_input(8, 64), make_block(64), make_upsampling("16x16", 32),
      make_block(32), make_upsampling("32x32", 16), nn.leaky_relu(),
      nn.conv(8, { gain = 0.3 }), nn.pixel_shuffle(),
      nn.scale(1, -1), nn.tanh(), nn.scale(1.05), -- starts near water, and reaches 0 and 1 before tanh saturates
    },
    critic = false,
    score_draws = 2,
    optimiser = bgi.optim.muon(),
    average = 0.99,
    rounds = rounds,
    batch = BATCH_SIZE,
    seed = SEED,
  }
end

return train_network

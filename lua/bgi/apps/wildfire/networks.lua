-- Networks for `bgi.fire.pair`. A U-Net encodes the detections without z, so that all draws reuse its output. A small
-- decoder makes each draw from those features and z, and a dense branch draws the ignition time.
-- The labels of nn.keep are part of the stored configuration of the shipped network.

local SIZE = require("bgi.apps.wildfire.window").SIZE
local bgi = require "bgi"
local check = require "bgi.util.check"

local networks, nn = {}, bgi.nn

local MAP_CHANNEL_COUNT = 11 -- the input channels before the one with the global features
local ACTIVATION = nn.leaky_relu(0.1)

---Stores the output of `layers` under `name`, and passes their input on unchanged.
---@param name string
---@param layers bgi.Layer[]
---@return bgi.Layer
local function make_branch(name, layers)
  return nn.sequential { nn.keep "main", nn.sequential(layers), nn.keep(name), nn.use "main" }
end

---Adds a linear function of a named vector to every pixel.
---@param name string
---@param width integer
---@param gain number
---@return bgi.Layer
local function make_conditional_bias(name, width, gain)
  local branch = make_branch("shift", { nn.use(name), nn.dense(width, { gain = gain }) })
  return nn.sequential { branch, nn.add "shift" }
end

---@param width integer
---@return bgi.Layer
local function make_residual_block(width)
  return nn.residual { nn.conv(width, { gain = 1.4 }), ACTIVATION, nn.conv(width, { gain = 0.3 }) }
end

---Halves the resolution, and stores the result under `name`.
---@param width integer
---@param name string
---@return bgi.Layer
local function make_down_block(width, name)
  local strided_conv = nn.conv(width, { stride = 2, gain = 1.2 })
  return nn.sequential {
    strided_conv, make_conditional_bias("fire", width, 0.3), ACTIVATION, make_residual_block(width), nn.keep(name),
  }
end

---Doubles the resolution, and adds the skip connection `name`.
---@param width integer
---@param name string
---@return bgi.Layer
local function make_up_block(width, name)
  return nn.sequential { nn.upsample(), nn.conv(width, { gain = 0.7 }), nn.add(name), ACTIVATION }
end

---Appends noise channels, computed from z, to an image of `size` by `size` pixels.
---@param size integer
---@param channel_count integer
---@return bgi.Layer
local function append_noise(size, channel_count)
  local noise = { nn.use "z", nn.dense(size * size * channel_count), nn.reshape { size, size, channel_count } }
  return nn.sequential { make_branch("noise", noise), nn.concat "noise" }
end

---Creates a generator for the fields of `bgi.fire.pair`.
---@param options? { leak?: number } the gate's slope below zero (0); at 0, narrow fires can close it permanently
---@return bgi.Layer
function networks.make_generator(options)
  local gate_activation = nn.leaky_relu(check.options("fire.generator", options, { leak = { "nonnegative", 0 } }).leak)
  local encoder = nn.sequential {
    make_branch("fire", {
      nn.slice(MAP_CHANNEL_COUNT + 1, MAP_CHANNEL_COUNT + 1),
      nn.downsample(SIZE // 4), nn.dense(64, { gain = 1.2 }), nn.silu(),
    }),
    nn.slice(1, MAP_CHANNEL_COUNT),
    nn.conv(16), make_conditional_bias("fire", 16, 0.3), ACTIVATION, nn.keep "64",
    make_down_block(32, "32"), make_down_block(48, "16"), make_down_block(48, "8"),
    make_branch("whole", { nn.downsample(), nn.dense(64), nn.silu(), nn.concat "fire" }),
    make_conditional_bias("whole", 48, 0.5), make_residual_block(48),
    make_branch("8", { nn.conv(32, { kernel = 1 }) }),
    make_up_block(48, "16"), make_residual_block(48),
    make_branch("16", { nn.conv(32, { kernel = 1 }) }),
    make_up_block(32, "32"), make_residual_block(32),
    make_branch("32", { nn.conv(16, { kernel = 1 }) }),
    make_up_block(16, "64"), nn.conv(16), nn.keep "64",
  }
  local ignition = nn.sequential {
    nn.use "fire", nn.dense(96, { gain = 1.5 }), nn.silu(), nn.dense(64, { gain = 1.5 }),
    make_conditional_bias("whole", 64, 0.1), nn.keep "start",
    -- A scalar needs few noise dimensions, and all of z would dominate the conditioning.
    make_branch("chance", { nn.use "z", nn.dense(2), nn.dense(64) }),
    nn.add "chance", nn.silu(), nn.dense(64, { gain = 1.5 }), nn.add "start", nn.silu(), nn.keep "draw",
    nn.dense(1, { gain = 0.1 }), nn.scale(0.5, -0.3), nn.reshape { 1, 1, 1 }, nn.upsample(8), nn.keep "ignition",
  }
  local decoder = nn.sequential {
    nn.use "8",
    append_noise(8, 4), nn.conv(32), make_conditional_bias("draw", 32, 0.5), ACTIVATION, make_up_block(32, "16"),
    append_noise(16, 2), nn.conv(32), make_conditional_bias("z", 32, 0.3), ACTIVATION, make_up_block(16, "32"),
    nn.conv(16), make_conditional_bias("z", 16, 0.3), ACTIVATION,
    make_up_block(16, "64"),
  }
  -- A gate that can be exactly 0 multiplies the time remaining until hour 72, so a cell can be exactly unburned.
  local gate = {
    nn.conv(1, { kernel = 1, gain = 0.1 }), nn.scale(4), nn.sigmoid(), nn.scale(1.05, -0.05), gate_activation,
  }
  local field = nn.sequential {
    make_branch("gate", gate),
    nn.conv(1, { kernel = 1, gain = 0.1 }), nn.scale(1, 0.4), nn.leaky_relu(0.1), nn.multiply "gate", nn.scale(-1, 1),
  }
  return nn.sequential { encoder, ignition, decoder, field, nn.reshape { SIZE * SIZE }, nn.concat "ignition" }
end

---Creates a critic for those fields. It is small, since the energy score provides most of the training signal.
---@return bgi.Layer
function networks.make_critic()
  return nn.sequential {
    nn.crop { SIZE, SIZE }, nn.concat "y",
    nn.conv(16, { kernel = 2, stride = 2, padding = 0 }), ACTIVATION,
    nn.conv(32, { stride = 2 }), ACTIVATION,
    nn.conv(32, { stride = 2 }), ACTIVATION,
    nn.downsample(), nn.dense(1),
  }
end

return networks

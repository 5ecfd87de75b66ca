-- The network's input: eight channels at half the grid's resolution.
--
--   1-4  a bounded reconstruction from the scan, with each 2x2 block of pixels in four channels
--   5    a noisy sample of the holes, signal_fraction * (2 holes - 1) + standard normal noise
--   6    signal_fraction; at 0 the network is conditioned on the scan alone
--   7    30 degrees over the angular range, inside the support
--   8    the x coordinate, on which the direction of a fan beam's rays depends

local bgi = require "bgi"
local grid = require "bgi.apps.limited_angle.grid"

local input = {}

local HALF_SIZE = grid.SIZE // 2
local SUPPORT = bgi.downsample(grid.SUPPORT, 2)
local X_ROW = grid.make_coordinates(HALF_SIZE, 2 * grid.PIXEL_SIZE)
local X_COORDINATES = X_ROW:cast "float32":broadcast { HALF_SIZE, HALF_SIZE }

---@param holes bgi.Tensor
---@param signal_fraction bgi.Tensor|number
---@param rng bgi.Rng
---@param noise_sd? number 1, as in training
---@return bgi.Tensor
function input.draw_noisy_sample(holes, signal_fraction, rng, noise_sd)
  local signal = (signal_fraction * (2 * bgi.downsample(holes, 2) - 1)):cast "float32"
  return signal + (noise_sd or 1) * rng:normal({ HALF_SIZE, HALF_SIZE }, "float32")
end

input.make_channels = bgi.compile(function(reconstruction, noisy_sample, signal_fraction, width_deg)
  local blocks = reconstruction:reshape({ HALF_SIZE, 2, HALF_SIZE, 2 }):transpose { 2, 4, 1, 3 }
  blocks = blocks:reshape { 4, HALF_SIZE, HALF_SIZE }
  local inverse_width = (30 / bgi.minimum(width_deg, 180)):cast "float32"
  local fractions = signal_fraction:cast "float32":broadcast { HALF_SIZE, HALF_SIZE }
  local conditions = bgi.stack { noisy_sample, fractions, inverse_width * SUPPORT, X_COORDINATES }
  return bgi.concat({ blocks, conditions }):transpose { 2, 3, 1 }
end)

return input

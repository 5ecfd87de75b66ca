-- The layers of a conditional diffusion model's two networks, chosen from the shapes. The encoder maps a measurement to
-- two values for each coordinate, followed by features, which the denoiser reads as "position".

local arrays = require "bgi.tensor.arrays"
local defaults = require "bgi.conditional.defaults"
local nn = require "bgi.nn"

local SETTINGS = {
  branch_gain = 0.3,
  image_widths = { 16, 16 },
  dense_widths = { 256, 256 }, -- between a measurement and an image on another grid
  max_coarse_side = 16,
  coarse_width = 8,
}

local layers = {}

---Residual blocks of gated linear units (Shazeer, 2020). Their products reach a given loss in half the time.
---@param create_linear fun(width: integer, options?: table): bgi.Layer nn.dense or nn.conv
---@param widths integer[] of each block
---@return bgi.Layer
local function create_trunk(create_linear, widths)
  local list = {}
  for index, width in ipairs(widths) do
    list[#list + 1] = width ~= widths[index - 1] and create_linear(width) or nil
    list[#list + 1] = nn.residual {
      nn.sequential { nn.layer_norm { affine = false }, nn.keep "normalized", create_linear(width), nn.keep "gate" },
      nn.sequential { nn.use "normalized", create_linear(width), nn.silu(), nn.multiply "gate" },
      create_linear(width, { gain = SETTINGS.branch_gain }),
    }
  end
  return nn.sequential(list)
end

---@param x_shape integer[] of an image
---@param y_shape integer[]
---@return boolean
function layers.is_on_grid(x_shape, y_shape)
  return #y_shape <= 3 and x_shape[1] == y_shape[1] and x_shape[2] == y_shape[2]
end

---@param x_shape integer[] of an image
---@param y_shape integer[]
---@return bgi.Layer layer from a measurement to an image of that size
local function create_grid_mapping(x_shape, y_shape)
  if layers.is_on_grid(x_shape, y_shape) then
    return nn.reshape { x_shape[1], x_shape[2], arrays.count_elements(y_shape) // (x_shape[1] * x_shape[2]) }
  end
  local side = SETTINGS.max_coarse_side
  local coarse_shape = { math.min(x_shape[1], side), math.min(x_shape[2], side), SETTINGS.coarse_width }
  return nn.sequential {
    defaults.create_feature_extractor(y_shape),
    create_trunk(nn.dense, SETTINGS.dense_widths),
    nn.dense(arrays.count_elements(coarse_shape)),
    nn.reshape(coarse_shape),
    nn.resize { x_shape[1], x_shape[2] },
  }
end

---@param mapping bgi.Layer
---@param create_linear fun(width: integer, options?: table): bgi.Layer
---@param widths integer[]
---@param output_count integer
---@return bgi.Layer
local function create_encoder(mapping, create_linear, widths, output_count)
  local head = nn.sequential { nn.keep "features", create_linear(output_count, { gain = 0 }), nn.concat "features" }
  return nn.sequential { mapping, create_trunk(create_linear, widths), head }
end

---@param x_shape integer[] of the coordinates
---@param y_shape integer[] of the encoded measurement
---@param widths integer[] of the denoiser
---@return bgi.Layer encoder
---@return bgi.Layer denoiser
function layers.create(x_shape, y_shape, widths)
  local output_count = 2 * x_shape[#x_shape]
  if #x_shape == 3 then
    -- The bias tells a convolution where each pixel lies.
    local image_widths = SETTINGS.image_widths
    local mapping = nn.sequential { create_grid_mapping(x_shape, y_shape), nn.conv(image_widths[1]), nn.bias() }
    return create_encoder(mapping, nn.conv, image_widths, output_count), { type = "denoising_unet", widths = widths }
  end
  local mapping = nn.sequential { defaults.create_feature_extractor(y_shape), nn.concat "is_synthetic" }
  return create_encoder(mapping, nn.dense, widths, output_count), nn.sequential {
    nn.sequential { nn.concat "position", nn.concat "sigma_features" },
    create_trunk(nn.dense, widths),
    nn.dense(output_count, { gain = 0 }),
  }
end

return layers

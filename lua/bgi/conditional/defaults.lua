-- Conditional networks chosen from the shapes of the field and of the encoded measurement. Large images of equal size
-- use a U-Net. Otherwise the measurement is reduced to a vector, and concatenated with the latent vector or the
-- critic's features.

local architectures = require "bgi.nn.architectures"
local arrays = require "bgi.tensor.arrays"
local nn = require "bgi.nn"
local unconditional = require "bgi.nn.defaults"

local defaults = {}

local SETTINGS = {
  max_dense_pixels = 1024,
  max_coarse_side = 16, -- at the lowest level of a U-Net
  min_unet_width = 8,
  max_unet_width = 64,
  mlp_width = 256,
  narrow_mlp_width = 64,
  max_narrow_elements = 32, -- of a field and a measurement together
  critic_width = 128,
  min_latent_size = 16,
  max_latent_size = 64,
}

---@param shape integer[]
---@return boolean
local function is_large_image(shape)
  return (#shape == 2 or #shape == 3) and shape[1] * shape[2] > SETTINGS.max_dense_pixels
end

---@param x_shape integer[]
---@param y_shape integer[]
---@return boolean
local function are_aligned(x_shape, y_shape)
  return is_large_image(x_shape) and is_large_image(y_shape) and x_shape[1] == y_shape[1] and x_shape[2] == y_shape[2]
end

---@param shape integer[]
---@return bgi.Layer
function defaults.create_feature_extractor(shape)
  if not is_large_image(shape) then
    return nn.reshape { arrays.count_elements(shape) }
  end
  -- A critic without its last layer.
  local layers = unconditional.create_encoder(shape, 1).layers
  return nn.sequential(table.move(layers, 1, #layers - 1, 1, {}))
end

---The posterior can have as many degrees of freedom as the field has cells.
---@param x_shape integer[]
---@return integer
function defaults.get_latent_size(x_shape)
  return math.min(math.max(arrays.count_elements(x_shape), SETTINGS.min_latent_size), SETTINGS.max_latent_size)
end

---Returns whether the default networks are dense, and therefore train better on principal components.
---@param y_shape integer[]
---@return boolean
function defaults.prefers_components(y_shape)
  return arrays.count_elements(y_shape) <= SETTINGS.max_dense_pixels
end

---@param x_shape integer[]
---@param y_shape integer[]
---@return bgi.Layer
function defaults.create_generator(x_shape, y_shape)
  if are_aligned(x_shape, y_shape) then
    local widths = { SETTINGS.min_unet_width }
    while math.min(x_shape[1], x_shape[2]) >> #widths - 1 > SETTINGS.max_coarse_side do
      widths[#widths + 1] = math.min(SETTINGS.min_unet_width << #widths, SETTINGS.max_unet_width)
    end
    return architectures.unet { size = { x_shape[1], x_shape[2] }, widths = widths, channels = x_shape[3] }
  elseif is_large_image(x_shape) then
    local extractor = defaults.create_feature_extractor(y_shape)
    return nn.sequential { extractor, nn.concat "z", unconditional.create_generator(x_shape) }
  end
  local is_small = arrays.count_elements(x_shape) + arrays.count_elements(y_shape) <= SETTINGS.max_narrow_elements
  local width = is_small and SETTINGS.narrow_mlp_width or SETTINGS.mlp_width
  local mlp = architectures.mlp(arrays.count_elements(x_shape), { widths = { width, width, width } })
  return nn.sequential { defaults.create_feature_extractor(y_shape), mlp }
end

---@param x_shape integer[]
---@param y_shape integer[]
---@return bgi.Layer
function defaults.create_critic(x_shape, y_shape)
  if are_aligned(x_shape, y_shape) then
    return nn.sequential { nn.concat "y", unconditional.create_encoder(x_shape, 1) }
  end
  local width = SETTINGS.critic_width
  return nn.sequential {
    nn.sequential { nn.use "y", defaults.create_feature_extractor(y_shape), nn.keep "features" },
    nn.sequential { nn.use "x", defaults.create_feature_extractor(x_shape), nn.concat "features" },
    nn.sequential { nn.dense(width), nn.leaky_relu(), nn.dense(width), nn.leaky_relu(), nn.dense(1) },
  }
end

return defaults

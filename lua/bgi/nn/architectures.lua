-- Conditional generators, composed from the plain layers. The latent vector "z" enters them by conditional instance
-- normalization (Dumoulin, Shlens and Kudlur, 2017): it sets the scale and the shift of every channel, at every level.

local check = require "bgi.util.check"
local nn = require "bgi.nn.layers"

local architectures = {}

---@param filters integer
---@param condition string|false
---@return bgi.Layer
local function create_conv_block(filters, condition)
  return nn.sequential { nn.conv(filters), nn.instance_norm { condition = condition or nil }, nn.elu() }
end

---@class bgi.DenseBlockOptions
---@field layers? integer (3)
---@field growth? integer the channels that each adds (8)
---@field condition? string|false the named value that conditions each normalization ("z")

---A dense block (Huang et al., 2017): each convolution receives the input and all earlier outputs, and a final one
---returns `filters` channels.
---@param filters integer
---@param options? bgi.DenseBlockOptions
---@return bgi.Layer
function architectures.dense_block(filters, options)
  options = check.options("dense_block", options, {
    layers = { "count", 3 },
    growth = { "count", 8 },
    condition = { "string|boolean", "z" },
  })
  local layers = {}
  for index = 1, options.layers do
    local block = create_conv_block(options.growth, options.condition)
    layers[index] = nn.sequential { nn.keep "dense_block", block, nn.concat "dense_block" }
  end
  layers[#layers + 1] = create_conv_block(filters, options.condition)
  return nn.sequential(layers)
end

---@class bgi.UnetOptions
---@field size integer[] the image's height and width
---@field widths? integer[] the channels at each level, from the full size down by halves ({ 16, 32, 64 })
---@field channels? integer of the result (1)
---@field block? "plain"|"residual"|"dense" the block at each level: one convolution, three, or a dense block (plain)
---@field condition? string|false the named value that conditions each normalization ("z")

---@type table<string, fun(filters: integer, condition: string|false): bgi.Layer>
local BLOCKS = {
  plain = create_conv_block,
  residual = function(filters, condition)
    local residual = nn.residual { create_conv_block(filters, condition), nn.conv(filters) }
    return nn.sequential { create_conv_block(filters, condition), residual }
  end,
  dense = function(filters, condition)
    return architectures.dense_block(filters, { growth = math.max(filters // 2, 1), condition = condition })
  end,
}

---A U-Net (Ronneberger, Fischer and Brox, 2015) from an image to an image of the same size, without a final activation.
---@param options bgi.UnetOptions
---@return bgi.Layer
function architectures.unet(options)
  options = check.options("unet", options, {
    size = { "shape", required = true },
    widths = { "shape", { 16, 32, 64 } },
    channels = { "count", 1 },
    block = { "string", "plain", one_of = check.get_sorted_keys(BLOCKS) },
    condition = { "string|boolean", "z" },
  })
  local size, halvings = options.size, #options.widths - 1
  if #size ~= 2 or halvings < 0 or math.min(size[1], size[2]) >> halvings == 0 then
    local message = "unet: size is %s, expected a height and a width that can be halved for each of %d widths but one"
    check.raise_error(message, check.format_shape(options.size), #options.widths)
  end
  local block = BLOCKS[options.block]
  local multiple = 1 << halvings
  local padded = { math.ceil(size[1] / multiple) * multiple, math.ceil(size[2] / multiple) * multiple }
  local layers = { nn.crop(padded), nn.conv(options.widths[1]), nn.elu() }
  for level = 1, halvings do
    layers[#layers + 1] = nn.sequential {
      nn.keep("unet" .. level),
      nn.downsample(),
      block(options.widths[level + 1], options.condition),
    }
  end
  for level = halvings, 1, -1 do
    layers[#layers + 1] = nn.sequential {
      nn.upsample(),
      nn.concat("unet" .. level),
      block(options.widths[level], options.condition),
    }
  end
  table.move({ nn.conv(options.channels), nn.crop(options.size) }, 1, 2, #layers + 1, layers)
  return nn.sequential(layers)
end

---@class bgi.MlpOptions
---@field widths? integer[] of the hidden layers ({ 256, 256, 256 })
---@field condition? string|false a named value that is concatenated with the input ("z")

---Dense layers with SiLU between them, from a vector to `units` elements.
---@param units integer
---@param options? bgi.MlpOptions
---@return bgi.Layer
function architectures.mlp(units, options)
  options = check.options("mlp", options, {
    widths = { "shape", { 256, 256, 256 } },
    condition = { "string|boolean", "z" },
  })
  local layers = { options.condition and nn.concat(options.condition) or nil }
  for _, width in ipairs(options.widths) do
    table.move({ nn.dense(width), nn.silu() }, 1, 2, #layers + 1, layers)
  end
  layers[#layers + 1] = nn.dense(units)
  return nn.sequential(layers)
end

return architectures

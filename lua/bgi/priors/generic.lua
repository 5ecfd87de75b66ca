-- The generic image prior: a shipped denoiser that experiments/generic_prior.lua trained on procedural images alone.

local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local diffusion = require "bgi.priors.diffusion"
local get_asset_path = require "bgi.util.asset"
local ops = require "bgi.tensor"
local restore_model = require "bgi.train.restore_model"
local scaling = require "bgi.nn.scaling"
local tree = require "bgi.util.tree"

---@class bgi.GenericPriorOptions
---@field size integer[] rows and columns, and optionally a number of channels, which are independent
---@field spatial_rank? 2 required with many channels; the network is 2-D
---@field range? number[] the physical values between which most of the field lies; they are not bounds ({ 0, 1 })
---@field scale? "linear"|"log" how the values are spaced in that range (linear)

---A diffusion prior for images with edges, smooth regions and texture. It needs no training set.
---@param options bgi.GenericPriorOptions
---@return bgi.DiffusionPrior
local function new_generic_prior(options)
  options = check.options("priors.generic", options, {
    size = { "shape", required = true },
    spatial_rank = axes.SPATIAL_RANK_OPTION,
    range = { "table", { 0, 1 } },
    scale = { "string", "linear", one_of = { "linear", "log" } },
  })
  local range_scaling = scaling.parse_range("priors.generic", options.range, options.scale)
  if #options.size ~= 2 and #options.size ~= 3 then
    local message = "priors.generic: size is %s, expected { rows, columns } or { rows, columns, channels }"
    check.raise_error(message, check.format_shape(options.size))
  elseif axes.resolve_spatial_rank("priors.generic", options.size, options.spatial_rank) ~= 2 then
    check.raise_error("priors.generic: spatial_rank is %d, expected 2; see bgi.train_diffusion", options.spatial_rank)
  end
  local shipped = restore_model(get_asset_path "generic.safetensors", { diffusion = diffusion.restore })
  -- The training images span 0 to 1, and `range_scaling` maps the range to -1 to 1.
  local shift, factor = ops.tensor(2 * shipped.scaling.centre - 1), ops.tensor(2 * shipped.scaling.half_range)
  local model = tree.merge({}, shipped.model)
  model.shape, model.has_independent_channels, model.recipe = options.size, true, nil
  model.spatial_rank = options.spatial_rank
  model.statistics = { scaling = scaling.rescale(range_scaling, shift, factor) }
  return diffusion.new(model)
end

return new_generic_prior

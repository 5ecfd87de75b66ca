-- Stencils and blurs. As in `conv`, the weights are not flipped: the one above the center multiplies the pixel above.

local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local convolutions = require "bgi.tensor.convolutions"
local core_ops = require "bgi.core.ops"
local fft_convolution = require "bgi.tensor.fft_convolution"
local padding = require "bgi.tensor.padding"
local system = require "bgi.core.system"

local stencils = {}

-- Traced weights and the GPU have no stencil kernel. There, small stencils are sums of shifted slices, which fuse into
-- one loop.
local SETTINGS = { max_fused_taps = { 25, 25, 27 } }
local MAX_RADIUS = 511
local STENCIL_OPTIONS = { border = padding.make_border_option "zero", spatial_rank = axes.SPATIAL_RANK_OPTION }

---@param field bgi.Tensor
---@param weights bgi.Tensor of two or three axes
---@param padding_width? integer
---@return bgi.Tensor
local function convolve(field, weights, padding_width)
  local shape, channels = { table.unpack(field:shape(), 1, weights:rank()) }, {}
  table.insert(shape, -1)
  field = field:reshape(shape)
  local kernel = weights:reshape(table.move({ 1, 1 }, 1, 2, weights:rank() + 1, weights:shape()))
  for index = 1, field:shape()[#shape] do
    local channel = field:shape()[#shape] > 1 and axes.slice_axis(field, #shape, { index, index }) or field
    channels[index] = convolutions.conv(channel, kernel, { padding = padding_width })
  end
  return channels[2] and construction.concat(channels, #shape) or channels[1]
end

---@param field bgi.Tensor
---@param weights bgi.Tensor uniform, and not traced
---@param radii integer[]
---@param border_mode bgi.Border
---@return bgi.Tensor
local function apply_constant_stencil(field, weights, radii, border_mode)
  if border_mode == "zero" then
    return core_ops.stencil(field, weights, 0)
  end
  local interior = {}
  for axis, radius in ipairs(radii) do
    interior[axis] = { radius + 1, radius + field:shape()[axis] }
  end
  return core_ops.stencil(padding.pad_field(field, radii, border_mode), weights, 0):slice(table.unpack(interior))
end

---@param field bgi.Tensor
---@param weights bgi.Tensor
---@param radii integer[]
---@param border_mode bgi.Border
---@return bgi.Tensor
local function apply_stencil(field, weights, radii, border_mode)
  local shape, is_uniform = field:shape(), weights:rank() == #radii
  local is_small = weights:count() <= SETTINGS.max_fused_taps[#radii]
  if is_uniform and fft_convolution.is_preferred(field, weights) then
    return fft_convolution.apply(padding.pad_field(field, radii, border_mode), weights, shape)
  elseif is_uniform and not construction.is_traced(weights) and system.device() == "cpu" then
    return apply_constant_stencil(field, weights, radii, border_mode)
  elseif not is_uniform or is_small or #radii == 1 then
    local padded, sum = padding.pad_field(field, radii, border_mode), nil
    for _, tap in ipairs(padding.list_taps(weights, radii)) do
      local term = padding.slice_neighbors(padded, tap, shape) * tap.weight
      sum = sum and sum + term or term
    end
    return sum
  elseif border_mode == "zero" then
    return convolve(field, weights):reshape(shape)
  end
  return convolve(padding.pad_field(field, radii, border_mode), weights, 0):reshape(shape)
end

---@class bgi.StencilOptions: bgi.SpatialOptions
---@field border? bgi.Border the boundary condition ("zero")

---The weighted sum of each cell's neighbors: a finite difference, or a blur by a given kernel.
---@param image bgi.Tensor an image or a volume, with any channels last
---@param weights bgi.Tensor|table odd along each spatial axis, followed by the image's axes where they differ by cell
---@param options? bgi.StencilOptions weights of three axes imply a volume
---@return bgi.Tensor
function stencils.stencil(image, weights, options)
  options = check.options("stencil", options, STENCIL_OPTIONS)
  check.value("stencil", "the image", image, "tensor")
  local kernel = padding.convert_weights("stencil", weights, image:dtype())
  local implied_rank = image:rank() >= 3 and kernel:rank() == 3 and 3 or nil
  local spatial_rank = axes.check_field("stencil", image, options.spatial_rank or implied_rank)
  return apply_stencil(image, kernel, padding.get_radii("stencil", kernel, image:shape(), spatial_rank), options.border)
end

---@class bgi.BlurOptions: bgi.SpatialOptions
---@field border? bgi.Border the boundary condition ("mirror")
---@field radius? integer pixels each way; needed where the SD is traced (four SDs)

---A Gaussian blur, whose weights add up to 1.
---@param image bgi.Tensor an image or a volume, with any channels last
---@param sd number|bgi.Tensor in pixels
---@param options? bgi.BlurOptions
---@return bgi.Tensor
function stencils.blur(image, sd, options)
  options = check.options("blur", options, {
    border = padding.make_border_option "mirror",
    radius = { "count" },
    spatial_rank = axes.SPATIAL_RANK_OPTION,
  })
  local spatial_rank = axes.check_field("blur", image, options.spatial_rank)
  if not construction.is_traced(sd) then
    local value = construction.is_tensor(sd) and (sd --[[@as bgi.Tensor]]):item() or sd
    sd = check.value("blur", "the SD", value, "positive")
  elseif not options.radius or (sd --[[@as bgi.Tensor]]):count() > 1 then
    check.raise_error("blur: a traced SD must be one number, and needs the option `radius`: "
      .. "about four times its largest value")
  end
  local radius = options.radius or math.ceil(4 * sd --[[@as number]])
  if radius > MAX_RADIUS then
    check.raise_error("blur: the radius is %.0f pixels, and the limit is %d", radius, MAX_RADIUS)
  end
  local weights = core_ops.exp(-0.5 * (construction.linspace(-radius, radius, 2 * radius + 1) / sd) ^ 2)
  weights = (weights / weights:sum()):cast(image:dtype())
  if spatial_rank == 2 then
    local blurred_rows = apply_stencil(image, weights:reshape { -1, 1 }, { radius, 0 }, options.border)
    return apply_stencil(blurred_rows, weights:reshape { 1, -1 }, { 0, radius }, options.border)
  end
  for _ = 1, spatial_rank do -- each axis in turn is moved to the front, and blurred as the rows of an image
    image = axes.move_axis(image, spatial_rank, 1)
    local rows = apply_stencil(image:reshape { #image, -1 }, weights:reshape { -1, 1 }, { radius, 0 }, options.border)
    image = rows:reshape(image:shape())
  end
  return image
end

return stencils

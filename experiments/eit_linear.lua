-- The linearized problem of eit.lua. It reduces a change of the transfer matrix to the components that are most
-- informative about a smooth log conductivity, each with noise of SD 1, and reconstructs images from them.

local bgi = require "bgi"
local tank = require "eit_tank"

local COMPONENT_COUNT, IMAGE_SIZE = 160, 32
local NOISE_SDS = { 2, 8, 32, 128, 512 } -- assumed by each reconstruction; the larger ones suppress nonlinear effects
local MIN_VARIANCE = 1e-6 -- of a component's signal; it keeps the components that a level does not measure finite

local field = tank.create_field(22, 0.15, 2)
local all_elements = bgi.arange(1, #tank.mesh.elements)
local JACOBIAN = bgi.matmul(tank.compute_jacobian(tank.water_potentials, all_elements), field.basis)

local coordinates = ((2 * bgi.arange(1, IMAGE_SIZE) - 1) / IMAGE_SIZE - 1):broadcast { IMAGE_SIZE, IMAGE_SIZE }
local IS_INSIDE = bgi.less(coordinates ^ 2 + coordinates:transpose() ^ 2, 1)
local render_image = bgi.compile(function(coefficients)
  return field.render(coefficients, IMAGE_SIZE) * IS_INSIDE
end)

---@class EitLinearization
---@field from_information bgi.Tensor maps the information vector of `Instrument:linearize` to the components
---@field from_transfer bgi.Tensor maps a change of the transfer matrix to the components
---@field reconstruct fun(components: bgi.Tensor): bgi.Tensor the network's input: rows x columns x channels

---@param precision bgi.Tensor of the transfer matrix
---@return EitLinearization
local function create_linearization(precision)
  local axes, variances = bgi.svd(bgi.matmul(JACOBIAN:transpose(), bgi.matmul(precision, JACOBIAN)))
  axes, variances = axes:slice({}, { 1, COMPONENT_COUNT }), variances:slice { 1, COMPONENT_COUNT } + MIN_VARIANCE
  local from_information = (bgi.matmul(JACOBIAN, axes) / bgi.sqrt(variances)):transpose()
  local modes = render_image(bgi.each(axes:transpose())):reshape { COMPONENT_COUNT, -1 }
  local noise_variances = bgi.tensor(NOISE_SDS):reshape { -1, 1 } ^ 2
  local filters = bgi.sqrt(variances) / (variances + noise_variances)
  -- The variance that the data explain at each pixel tells the network which electrodes are withheld.
  local resolution = bgi.matmul(variances / (variances + noise_variances[1]), modes ^ 2)
  local fixed_channels = bgi.stack { resolution, coordinates:reshape { -1 }, coordinates:transpose():reshape { -1 } }
  return {
    from_information = from_information,
    from_transfer = bgi.matmul(from_information, precision),
    reconstruct = function(components)
      local channels = bgi.concat { bgi.matmul(filters * components, modes), fixed_channels }
      return channels:transpose():reshape { IMAGE_SIZE, IMAGE_SIZE, -1 }
    end,
  }
end

return create_linearization

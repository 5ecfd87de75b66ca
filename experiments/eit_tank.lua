-- The water tank of eit.lua, with radius 1 and water of conductivity 1. Its transfer matrix holds the potential of each
-- electrode for a unit current from each electrode. It is symmetric, and is stored as a vector of its upper triangle.

local bgi = require "bgi"

local ELECTRODE_COUNT, RING_COUNT, CONTACT_IMPEDANCE = 32, 32, 1e-5
local PLASTIC_CONDUCTIVITY = 0.003

local tank = { ELECTRODE_COUNT = ELECTRODE_COUNT, PLASTIC_CONDUCTIVITY = PLASTIC_CONDUCTIVITY }

local first_electrodes, second_electrodes, packed_indices = {}, {}, bgi.zeros { ELECTRODE_COUNT, ELECTRODE_COUNT }
for i = 1, ELECTRODE_COUNT do
  for j = i, ELECTRODE_COUNT do
    local index = #first_electrodes + 1
    first_electrodes[index], second_electrodes[index] = i, j
    packed_indices:set(i, j, index):set(j, i, index)
  end
end
local FIRST, SECOND = bgi.tensor(first_electrodes), bgi.tensor(second_electrodes)

---@param matrix bgi.Tensor
---@return bgi.Tensor transfer
function tank.pack_matrix(matrix)
  return matrix:reshape({ -1 }):take((FIRST - 1) * ELECTRODE_COUNT + SECOND)
end

---@param transfer bgi.Tensor
---@return bgi.Tensor matrix
function tank.unpack_matrix(transfer)
  return transfer:take(packed_indices:reshape { -1 }):reshape(packed_indices:shape())
end

---Returns the transfer matrix of a target after a reflection in the y axis, if `sign` is -1, and then a rotation.
---@param transfer bgi.Tensor
---@param sign integer
---@param shift integer electrodes, anticlockwise
---@return bgi.Tensor
function tank.transform_transfer(transfer, sign, shift)
  local order = sign * (bgi.arange(0, ELECTRODE_COUNT - 1) - shift) % ELECTRODE_COUNT + 1
  return tank.pack_matrix(tank.unpack_matrix(transfer):take(order):transpose():take(order))
end

---Returns a mesh, and the map from its conductivity to the potentials of the electrodes and then of the nodes.
---@param order integer
---@param interior boolean
---@return bgi.Mesh, fun(conductivity: bgi.Tensor): bgi.Tensor
local function create_model(order, interior)
  local mesh = bgi.disc_mesh { rings = RING_COUNT, order = order, electrodes = ELECTRODE_COUNT, first_angle_deg = 90 }
  local currents = bgi.eye(ELECTRODE_COUNT) - 1 / ELECTRODE_COUNT
  return mesh, bgi.forward.eit {
    mesh = mesh, currents = currents, contact_impedance = CONTACT_IMPEDANCE, interior = interior,
  }
end

local mesh, solve_potentials = create_model(1, true)
tank.mesh = mesh

---In an element that an edge crosses, current flows along plastic and into metal. So the first is averaged as a
---conductivity, and the second as a resistivity.
---@param plastic bgi.Tensor the fraction of each element
---@param metal bgi.Tensor the fraction of each element, times 1 less the metal's resistivity
---@return bgi.Tensor
function tank.mix_conductivity(plastic, metal)
  return (1 - (1 - PLASTIC_CONDUCTIVITY) * plastic) / (1 - metal)
end

---@param order integer of the elements
---@return fun(conductivity: bgi.Tensor): bgi.Tensor transfer
function tank.create_simulator(order)
  local _, solve = create_model(order, false)
  return function(conductivity)
    return tank.pack_matrix(solve(conductivity))
  end
end

---@param conductivity bgi.Tensor
---@return bgi.Tensor transfer
---@return bgi.Tensor potentials nodes x electrodes
function tank.solve_transfer(conductivity)
  local potentials = solve_potentials(conductivity)
  local transfer = tank.pack_matrix(potentials:slice({}, { 1, ELECTRODE_COUNT }))
  return transfer, potentials:slice({}, { ELECTRODE_COUNT + 1, -1 }):transpose()
end

-- The side opposite each vertex, over twice the root of the area: elements x 3 x 2. Summed with the potentials as
-- weights, these give the gradient times the root of the area, rotated by a quarter turn.
local corners = mesh.nodes:take(mesh.elements:reshape { -1 }):reshape { -1, 3, 2 }
local SIDES = (bgi.roll(corners, 1, 2) - bgi.roll(corners, -1, 2)) / (2 * bgi.sqrt(mesh.volumes)):reshape { -1, 1, 1 }

---Returns the derivative of the transfer matrix by the conductivity of some elements. By reciprocity, it is minus the
---integral of the product of two electrodes' gradients, so it takes no further solve.
---@param potentials bgi.Tensor from `solve_transfer`
---@param indices bgi.Tensor of the elements
---@return bgi.Tensor jacobian transfer x elements
function tank.compute_jacobian(potentials, indices)
  local values = potentials:take(mesh.elements:take(indices):reshape { -1 }):reshape { -1, 3, ELECTRODE_COUNT }
  local sides, jacobian = SIDES:take(indices):cast(potentials:dtype()), 0
  for axis = 1, 2 do
    local gradients = (values * sides:slice({}, {}, { axis, axis })):sum(2):transpose()
    jacobian = jacobian - gradients:take(FIRST) * gradients:take(SECOND)
  end
  return jacobian --[[@as bgi.Tensor]]
end

tank.water_transfer, tank.water_potentials = tank.solve_transfer(bgi.ones { #mesh.elements })

---@class EitField a Gaussian field on the tank's bounding box, as a cosine series with standard normal coefficients
---@field basis bgi.Tensor elements x coefficients
---@field render fun(coefficients: bgi.Tensor, size: integer): bgi.Tensor

---@param mode_count integer along each axis
---@param length number the correlation length
---@param exponent number of the spectrum's decay
---@return EitField field of variance near 1
function tank.create_field(mode_count, length, exponent)
  local frequencies = bgi.arange(0, mode_count - 1) * (math.pi / 2)
  local spectrum = (1 + length ^ 2 * (frequencies:reshape { -1, 1 } ^ 2 + frequencies ^ 2)) ^ (-exponent / 2)
  spectrum = 2 * spectrum / spectrum:norm()
  local function evaluate_modes(coordinates)
    return bgi.cos((coordinates:reshape { -1, 1 } + 1) * frequencies)
  end
  local down, across = evaluate_modes(-mesh.centers:slice({}, 2)), evaluate_modes(mesh.centers:slice({}, 1))
  local basis = down:reshape { -1, mode_count, 1 } * across:reshape { -1, 1, mode_count } * spectrum
  return {
    basis = basis:reshape { #down, -1 },
    render = function(coefficients, size)
      local modes = evaluate_modes((2 * bgi.arange(1, size) - 1) / size - 1)
      return bgi.matmul(bgi.matmul(modes, coefficients:reshape(spectrum:shape()) * spectrum), modes:transpose())
    end,
  }
end

return tank

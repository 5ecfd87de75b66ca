-- Fits objects to the data of eit.lua through the full electrode model, by Levenberg-Marquardt steps. The unknowns are
-- a smooth displacement of each object, and the drift of the water's resistivity.

local bgi = require "bgi"
local shapes = require "eit_shapes"
local tank = require "eit_tank"

local SETTINGS = {
  displacement_sd = 0.15, -- relative to the tank's radius
  drift_sd = 0.05,
  metal_resistivity = 0.01,
  noise_variance = 3, -- of a component of real data
  damping = 0.01, -- the damped noise variance is at most this fraction of the residual's sum of squares
  attempt_count = 3,
  min_slope = 0.02, -- elements with a smaller derivative are left out of the Jacobian
}

local refinement = {}

local field = tank.create_field(12, 0.5, 2.5)
local BASIS, MODE_COUNT = field.basis:cast "float32", field.basis:shape()[2]
local DISPLACEMENT_SD = SETTINGS.displacement_sd * shapes.SIZE / 2 -- pixels

---@class EitProblem
---@field components bgi.Tensor the data
---@field from_transfer bgi.Tensor maps a change of the transfer matrix to them
---@field probabilities bgi.Tensor of each class at each pixel, from the network

---@class EitState
---@field shapes EitShape[]
---@field latent bgi.Tensor the displacement of each shape, then the drift
---@field transfer bgi.Tensor
---@field conductivity bgi.Tensor
---@field potentials bgi.Tensor
---@field residual bgi.Tensor of the components
---@field square_sum number of the residual
---@field cost? number minus the log of its posterior weight, from the search
---@field slopes bgi.Tensor[] the derivative of each element's conductivity by each shape's displacement

-- Returns a mask after the displacement of one row of coefficients, and its element means with their derivatives.
local displace_mask = bgi.compile(function(mask, coefficients)
  local displacement = DISPLACEMENT_SD * bgi.stack {
    field.render(coefficients:slice { 1, MODE_COUNT }, shapes.SIZE),
    field.render(coefficients:slice { MODE_COUNT + 1, -1 }, shapes.SIZE),
  }
  local channels = bgi.concat { bgi.stack { mask }, DISPLACEMENT_SD * shapes.compute_gradient(mask) }
  local warped = bgi.warp(channels:transpose { 2, 3, 1 }, displacement, { method = "linear" }):transpose { 3, 1, 2 }
  local slopes = bgi.stack { tank.mesh:average_image(warped[2]), tank.mesh:average_image(warped[3]) }
  return warped[1], tank.mesh:average_image(warped[1]), slopes
end)

---@param latent bgi.Tensor
---@param index integer of a shape
---@return bgi.Tensor
local function get_coefficients(latent, index)
  return latent:slice { (index - 1) * 2 * MODE_COUNT + 1, index * 2 * MODE_COUNT }
end

-- Returns the transfer matrix, the potentials, the conductivity, and its derivative by each class's fraction.
local solve_fractions = bgi.compile(function(plastic, metal)
  plastic, metal = bgi.minimum(plastic, 1), (1 - SETTINGS.metal_resistivity) * bgi.minimum(metal, 1)
  local conductivity = tank.mix_conductivity(plastic, metal)
  local transfer, potentials = tank.solve_transfer(conductivity)
  local derivatives = bgi.stack { (tank.PLASTIC_CONDUCTIVITY - 1) / (1 - metal), conductivity / (1 - metal) }
  return transfer, potentials:cast "float32", conductivity, derivatives
end)

---@param problem EitProblem
---@param initial_shapes EitShape[]
---@param latent bgi.Tensor
---@return EitState
local function create_state(problem, initial_shapes, latent)
  local state, zeros = { latent = latent, shapes = {}, slopes = {} }, bgi.zeros { #BASIS }
  local fractions = { zeros, zeros }
  for index, shape in ipairs(initial_shapes) do
    local mask, means, slopes = displace_mask(shape.mask, get_coefficients(latent, index))
    state.shapes[index], state.slopes[index] = { class = shape.class, mask = mask }, slopes
    fractions[shape.class] = fractions[shape.class] + means
  end
  local transfer, potentials, conductivity, derivatives = solve_fractions(fractions[1], fractions[2])
  local factor = math.exp(SETTINGS.drift_sd * latent:get(-1))
  for index, shape in ipairs(initial_shapes) do
    state.slopes[index] = factor * derivatives[shape.class] * state.slopes[index]
  end
  state.transfer, state.potentials, state.conductivity = factor * transfer, potentials, conductivity
  state.residual = problem.components - bgi.matmul(problem.from_transfer, state.transfer - tank.water_transfer)
  state.square_sum = (state.residual ^ 2):sum():item()
  return state
end

---@param problem EitProblem
---@param state EitState
---@return bgi.Tensor jacobian components x latents
function refinement.compute_jacobian(problem, state)
  local blocks, from_transfer = {}, problem.from_transfer:cast "float32"
  for _, slopes in ipairs(state.slopes) do
    local indices = { 1 } -- never empty
    for index, norm in ipairs(slopes:norm(1):totable()) do
      if norm > SETTINGS.min_slope and index > 1 then
        indices[#indices + 1] = index
      end
    end
    local elements = bgi.tensor(indices)
    local by_element = bgi.matmul(from_transfer, tank.compute_jacobian(state.potentials, elements))
    for axis = 1, 2 do
      local weighted = by_element * slopes[axis]:take(elements):cast "float32"
      blocks[#blocks + 1] = bgi.matmul(weighted, BASIS:take(elements)):cast "float64"
    end
  end
  blocks[#blocks + 1] = bgi.matmul(problem.from_transfer, SETTINGS.drift_sd * state.transfer):reshape { -1, 1 }
  return bgi.concat(blocks, 2)
end

---@param state EitState
---@return number
local function compute_objective(state)
  return state.square_sum / SETTINGS.noise_variance + (state.latent ^ 2):sum():item()
end

---@param problem EitProblem
---@param initial_shapes EitShape[]
---@param step_count integer
---@param parent? EitState whose drift is the initial one
---@return EitState
function refinement.fit_shapes(problem, initial_shapes, step_count, parent)
  local latent = bgi.zeros({ 2 * MODE_COUNT * #initial_shapes + 1 }):set(-1, parent and parent.latent:get(-1) or 0)
  local state, variance = create_state(problem, initial_shapes, latent), math.huge
  for _ = 1, step_count do
    local jacobian = refinement.compute_jacobian(problem, state)
    local gram = bgi.matmul(jacobian, jacobian:transpose())
    variance = math.max(math.min(variance / 2, SETTINGS.damping * state.square_sum), SETTINGS.noise_variance)
    for _ = 1, SETTINGS.attempt_count do
      local shrinkage = SETTINGS.noise_variance / variance * state.latent
      local weights = bgi.solve(gram + variance * bgi.eye(#gram), state.residual + bgi.matmul(jacobian, shrinkage))
      local trial = create_state(problem, initial_shapes, state.latent - shrinkage + bgi.matmul(weights, jacobian))
      if compute_objective(trial) < compute_objective(state) then
        state = trial
        break
      end
      variance = 6 * variance
    end
  end
  return state
end

---Returns the inverse Cholesky factor of the covariance of the components under random displacements and noise.
---@param jacobian bgi.Tensor
---@param state EitState whose residual is the noise's estimate, if it exceeds the nominal one
---@return bgi.Tensor whitening, number noise_variance
function refinement.compute_whitening(jacobian, state)
  local variance, identity = math.max(SETTINGS.noise_variance, state.square_sum / #jacobian), bgi.eye(#jacobian)
  return bgi.solve(bgi.cholesky(bgi.matmul(jacobian, jacobian:transpose()) + variance * identity), identity), variance
end

---Returns a function that draws shapes from the Laplace approximation about a fitted state.
---@param problem EitProblem
---@param state EitState
---@param scale number of the displacement's prior, relative to that of the fit
---@return fun(rng: bgi.Rng): EitShape[]
function refinement.create_sampler(problem, state, scale)
  local jacobian = scale * refinement.compute_jacobian(problem, state)
  local whitening, variance = refinement.compute_whitening(jacobian, state)
  local gain = bgi.matmul(bgi.matmul(whitening, jacobian):transpose(), whitening)
  return function(rng)
    local latent, results = rng:normal { #state.latent }, {}
    latent = latent - bgi.matmul(gain, bgi.matmul(jacobian, latent) + math.sqrt(variance) * rng:normal { #jacobian })
    for index, shape in ipairs(state.shapes) do
      local mask = displace_mask(shape.mask, scale * get_coefficients(latent, index))
      results[index] = { class = shape.class, mask = mask }
    end
    return results
  end
end

return refinement

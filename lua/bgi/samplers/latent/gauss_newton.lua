-- The Gauss-Newton Hessian of a latent posterior, I + J'J, where J is the Jacobian of the working residuals. It is only
-- ever applied to vectors, and all the products of one call share one solve of the forward model.

local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local linearization = require "bgi.samplers.linearization"
local loop = require "bgi.autodiff.loop"
local ops = require "bgi.tensor"

local gauss_newton = {}

local SETTINGS = {
  max_iterations = 30,
  min_decrement = 1e-6, -- the squared length of the last step, in posterior SDs
  max_step_halvings = 20,
  sufficient_increase = 1e-4, -- Armijo's constant
  solver_iterations_per_call = 16,
  max_solver_calls = 12,
  solver_tolerance = 0.01, -- on the squared error of a step, relative to its decrement
}

---Applies the inverse covariance of the residuals that the generator's error leaves.
---@param model bgi.LatentModel
---@param latent bgi.Tensor
---@param response bgi.Tensor J v
---@return bgi.Tensor
local function apply_marginal_precision(model, latent, response)
  local marginal, parts, last = assert(model.generator_error), {}, 0
  for index, data in ipairs(model.likelihood.data) do
    parts[index], last = response:slice { last + 1, last + data:count() }, last + data:count()
  end
  parts = marginal:apply_precision(parts, marginal:get_scale(latent:slice(#latent), model:get_parameters(latent)))
  parts[#parts + 1] = last < #response and response:slice { last + 1, -1 } or nil
  return linearization.flatten(parts)
end

---Inside a trace, returns the product by J'J. An unknown noise SD adds a row to J with its Fisher information.
---@param model bgi.LatentModel
---@param latent bgi.Tensor
---@param state bgi.LikelihoodState
---@return bgi.LinearMap
local function make_curvature(model, latent, state)
  local likelihood = model.likelihood
  local jacobian = linearization.linearize(function(point)
    local parameters = model:get_parameters(point)
    local parts = likelihood:compute_working_residuals(model:get_field(point), parameters, state)
    for index, observation in ipairs(likelihood.observations) do
      local sd = parameters[observation.sd_name]
      parts[#parts + 1] = sd and ops.sqrt(2 * state.noise[index].count) * ops.log(sd) or nil
    end
    return linearization.flatten(parts)
  end, latent)
  return function(vector)
    local response = jacobian.apply(vector)
    response = model.generator_error and apply_marginal_precision(model, latent, response) or response
    local product = jacobian.apply_transposed(response)
    return likelihood.has_unobserved and ops.where(ops.isnan(product), 0, product) or product
  end
end

---Returns J'J times each row.
---@param model bgi.LatentModel
---@param latent bgi.Tensor
---@param rows bgi.Tensor
---@return bgi.Tensor
function gauss_newton.apply_curvature(model, latent, rows)
  local likelihood = model.likelihood
  likelihood.counter.count = likelihood.counter.count + #rows
  return model:compile_once("curvature", false, function(row, arguments)
    return make_curvature(model, arguments.latent, arguments.state)(row)
  end)(compile.each(rows), { latent = latent, state = likelihood.state })
end

---Solves (I + J'J) step = gradient by conjugate gradients. No eigenvalue is below 1, so the squared residual bounds the
---increase of the log density that remains.
---@param model bgi.LatentModel
---@param latent bgi.Tensor
---@param gradient bgi.Tensor
---@return bgi.Tensor step
---@return number decrement gradient . step
local function solve_step(model, latent, gradient)
  local iterate = model:compile_once("Gauss-Newton step", false, function(point, arguments)
    local apply_curvature = make_curvature(model, point, arguments.state)
    local function iterate_once(solver)
      return linearization.iterate_conjugate_gradients(solver, function(vector)
        return vector + apply_curvature(vector)
      end)
    end
    return loop { steps = SETTINGS.solver_iterations_per_call, state = arguments.solver, step = iterate_once }
  end)
  local likelihood, solver, decrement = model.likelihood, linearization.start_conjugate_gradients(gradient), 0
  for _ = 1, SETTINGS.max_solver_calls do
    solver = iterate(latent, { solver = solver, state = likelihood.state })
    likelihood.counter.count = likelihood.counter.count + SETTINGS.solver_iterations_per_call
    decrement = linearization.compute_dot(gradient, solver.solution):item()
    if solver.squared_norm:item() <= SETTINGS.solver_tolerance * decrement then
      break
    end
  end
  return solver.solution, decrement
end

---Returns the first point of a backtracking line search that raises the log density enough, or nil if none does.
---@param target bgi.Density
---@param position bgi.Tensor one row
---@param step bgi.Tensor
---@param decrement number
---@return bgi.Tensor?
local function search_line(target, position, step, decrement)
  local log_density = density.evaluate(target, position):item()
  for halving_count = 0, SETTINGS.max_step_halvings do
    local fraction = 0.5 ^ halving_count
    local candidate = position + fraction * step
    local increase = density.evaluate(target, candidate):item() - log_density
    if increase > SETTINGS.sufficient_increase * fraction * decrement then
      return candidate
    end
  end
  return nil
end

---Maximizes the log posterior by inexact Gauss-Newton steps.
---@param model bgi.LatentModel
---@param start bgi.Tensor a latent vector at which the model works
---@return bgi.Tensor mode
function gauss_newton.maximize(model, start)
  local target, position = model:make_density(false), start:reshape { 1, -1 }
  for _ = 1, SETTINGS.max_iterations do
    local step, decrement = solve_step(model, position[1], (model:compute_gradients(position) - position)[1])
    local next_position = decrement > 0 and search_line(target, position, step, decrement)
    position = next_position or position
    if not next_position or decrement < SETTINGS.min_decrement then
      break
    end
  end
  return position[1]
end

return gauss_newton

-- Matrix-free linear algebra on traced functions: Jacobian products, and conjugate gradients.

local compile = require "bgi.autodiff.compile"
local loop = require "bgi.autodiff.loop"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local trace = require "bgi.core.trace"

local linearization = {}

local DIFFERENCE_STEP = 1e-6
local LINEARITY_TOLERANCE = 1e-5 -- allows for float32 arithmetic

---@alias bgi.LinearMap fun(vector: bgi.Tensor): bgi.Tensor

---@class (private) bgi.Linearization
---@field value bgi.Tensor of the function
---@field apply bgi.LinearMap the Jacobian
---@field apply_transposed bgi.LinearMap

---Concatenates the elements of some tensors.
---@param parts bgi.Tensor[]
---@return bgi.Tensor
function linearization.flatten(parts)
  local vectors = {}
  for index, part in ipairs(parts) do
    vectors[index] = part:reshape { -1 }
  end
  return #vectors == 1 and vectors[1] or ops.concat(vectors)
end

---@param a bgi.Tensor
---@param b bgi.Tensor
---@return bgi.Tensor
function linearization.compute_dot(a, b)
  return (a * b):sum()
end

local compute_dot = linearization.compute_dot

---Returns the quotient, or 0 where the denominator is not positive, as in an iteration that has converged.
---@param numerator bgi.Tensor|number
---@param denominator bgi.Tensor
---@return bgi.Tensor
function linearization.divide_or_zero(numerator, denominator)
  return ops.where(ops.greater(denominator, 0), numerator / denominator, 0)
end

---Inside a trace, evaluates a function of a vector once. Every product reuses that evaluation's intermediate values,
---such as a factorization.
---@param f fun(point: bgi.Tensor): bgi.Tensor
---@param point bgi.Tensor
---@return bgi.Linearization
function linearization.linearize(f, point)
  local input = trace.alias(point)
  local value = f(input)
  local function apply_transposed(cotangent)
    return compile.compute_gradients(compute_dot(value, ops.stop_gradient(cotangent)), { input })[1]
  end
  -- J' u is linear in u, so J v is the gradient of v . J' u with respect to u.
  local function apply(tangent)
    local cotangent = trace.alias(ops.zeros(value:shape()))
    local product = compute_dot(compile.compute_gradients(compute_dot(value, cotangent), { input })[1], tangent)
    if trace.differentiable(product, { cotangent }) then
      return compile.compute_gradients(product, { cotangent })[1]
    end
    -- The adjoint of a black box has no derivative.
    local step = linearization.divide_or_zero(DIFFERENCE_STEP * (1 + point:norm()), tangent:norm())
    return (f(point + step * tangent) - value) * linearization.divide_or_zero(1, step)
  end
  return { value = value, apply = apply, apply_transposed = apply_transposed }
end

---Tests a function of standard normals along random lines through their bulk and their tails.
---@param f fun(normals: bgi.Tensor): bgi.Tensor
---@param dimension integer
---@return boolean is_affine false also if the function fails at a probe
function linearization.is_affine(f, dimension)
  local scales, rng = ops.tensor { { 1 }, { 1 }, { 4 }, { 4 } }, random.new(0)
  local first, last = scales * rng:normal { #scales, dimension }, scales * rng:normal { #scales, dimension }
  local succeeded, relative_curvature = pcall(compile.compile(function(start, finish)
    local start_value, finish_value = f(start), f(finish)
    return (start_value + finish_value - 2 * f((start + finish) / 2)):norm() / (finish_value - start_value):norm()
  end) --[[@as function]], compile.each(first), compile.each(last))
  return succeeded and relative_curvature:mean():item() <= LINEARITY_TOLERANCE
end

---@class (private) bgi.ConjugateGradientState
---@field solution bgi.Tensor
---@field residual bgi.Tensor
---@field direction bgi.Tensor
---@field squared_norm bgi.Tensor of the residual, in the preconditioner's inner product

---Returns the state of conjugate gradients at the zero solution.
---@param right_side bgi.Tensor
---@param precondition? bgi.LinearMap
---@return bgi.ConjugateGradientState
function linearization.start_conjugate_gradients(right_side, precondition)
  local direction = precondition and precondition(right_side) or right_side
  local squared_norm = compute_dot(right_side, direction)
  return { solution = 0 * right_side, residual = right_side, direction = direction, squared_norm = squared_norm }
end

---Takes one iteration of conjugate gradients.
---@param state bgi.ConjugateGradientState
---@param apply bgi.LinearMap symmetric and positive definite
---@param precondition? bgi.LinearMap
---@return bgi.ConjugateGradientState
function linearization.iterate_conjugate_gradients(state, apply, precondition)
  local product = apply(state.direction)
  local step = linearization.divide_or_zero(state.squared_norm, compute_dot(state.direction, product))
  local result = linearization.start_conjugate_gradients(state.residual - step * product, precondition)
  result.solution = state.solution + step * state.direction
  local momentum = linearization.divide_or_zero(result.squared_norm, state.squared_norm)
  result.direction = result.direction + momentum * state.direction
  return result
end

---Inside a trace, approximates the solution of a linear system by a fixed number of conjugate gradient iterations.
---@param apply bgi.LinearMap symmetric and positive definite
---@param right_side bgi.Tensor
---@param iteration_count integer
---@return bgi.Tensor
function linearization.solve(apply, right_side, iteration_count)
  return loop {
    steps = iteration_count,
    state = linearization.start_conjugate_gradients(right_side),
    step = function(state)
      return linearization.iterate_conjugate_gradients(state, apply)
    end,
  }.solution
end

return linearization

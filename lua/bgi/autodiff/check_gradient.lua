-- Compares a function's gradient with central differences. For random weights w and a random direction d, both methods
-- compute the derivative of w . f(x + h d) at h = 0. Truncation error dominates at large h and rounding error at small
-- h, so each direction takes the minimum error over h, and the maximum over the directions is reported.

local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local trace = require "bgi.core.trace"

local FUNCTION_NAME = "check_gradient"
local RELATIVE_STEPS = { 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7 }
local DEFAULT_TOLERANCES = { float64 = 1e-6, float32 = 1e-2 }

---@class bgi.GradientCheck
---@field ok boolean whether the error is within the tolerance
---@field error number relative to the magnitude of the directional derivative
---@field step number the relative step size with that error
---@field tolerance number
---@field flat boolean whether the gradient is zero throughout
local GradientCheck = {}

---@return string
function GradientCheck:__tostring()
  local relation = self.ok and "agrees with" or "DISAGREES with"
  local template = "gradient %s finite differences: relative error %.1e at step %.0e (tolerance %.0e)"
  return template:format(relation, self.error, self.step, self.tolerance)
    .. (self.flat and "; the gradient is zero" or "")
end

---Returns the perturbation scale of each element: its magnitude, so that a step never changes its sign.
---@param x bgi.Tensor
---@return bgi.Tensor
local function compute_step_scales(x)
  local scale = ops.abs(x):mean():item()
  return ops.where(ops.equal(x, 0), scale > 0 and scale or 1, ops.abs(x))
end

---Returns the minimum relative error over the step sizes along one direction, and that step size.
---@param objective bgi.Compiled
---@param x bgi.Tensor
---@param direction bgi.Tensor
---@param gradient bgi.Tensor
---@return number, number
local function find_min_error(objective, x, direction, gradient)
  local terms = gradient * direction
  local derivative, scale = terms:sum():item(), terms:norm():item()
  local min_error, best_step = math.huge, RELATIVE_STEPS[1]
  for _, step in ipairs(RELATIVE_STEPS) do
    local estimate = (objective(x + step * direction) - objective(x - step * direction)):item() / (2 * step)
    local relative_error = estimate == derivative and 0
      or math.abs(estimate - derivative) / math.max(scale, math.abs(estimate))
    -- If rounding leaves the value unchanged, the zero difference is no evidence of a zero gradient.
    if relative_error < min_error and (estimate ~= 0 or step == RELATIVE_STEPS[1]) then
      min_error, best_step = relative_error, step
    end
  end
  return min_error, best_step
end

---@class bgi.GradientCheckOptions
---@field tolerance? number the largest relative error that passes (1e-6, or 1e-2 if `f` computes in float32)
---@field directions? integer how many random directions to try (3)
---@field seed? integer (1)

---Checks the gradient of a function of one tensor against finite differences. The result of `f` may have any shape.
---@param f fun(x: bgi.Tensor): bgi.Tensor
---@param x bgi.Tensor the evaluation point
---@param options? bgi.GradientCheckOptions
---@return bgi.GradientCheck
local function check_gradient(f, x, options)
  check.value(FUNCTION_NAME, "the first argument", f, "function")
  x = check.value(FUNCTION_NAME, "the point", x, "tensor"):cast "float64"
  local settings = check.options(FUNCTION_NAME, options, {
    tolerance = { "positive" },
    directions = { "count", 3 },
    seed = { "integer", 1 },
  })
  local rng = random.new(settings.seed)
  local weights = rng:normal(check.value(FUNCTION_NAME, "the function's result", f(x), "tensor"):shape())
  local precision = "float64"

  ---@param point bgi.Tensor
  ---@return bgi.Tensor
  local function compute_weighted_sum(point)
    local sum = (f(point) * weights):sum()
    precision = trace.has_float32_values() and "float32" or precision
    return sum
  end
  local objective, gradient = compile.compile(compute_weighted_sum), compile.grad(compute_weighted_sum)(x)
  local step_scales = compute_step_scales(x)
  local tolerance = settings.tolerance or DEFAULT_TOLERANCES[precision]
  local report = { error = -1, tolerance = tolerance, flat = gradient:norm():item() == 0 }
  for _ = 1, settings.directions do
    local relative_error, step = find_min_error(objective, x, rng:uniform(-1, 1, x:shape()) * step_scales, gradient)
    if relative_error > report.error then
      report.error, report.step = relative_error, step
    end
  end
  report.ok = report.error <= tolerance
  return setmetatable(report, GradientCheck)
end

return check_gradient

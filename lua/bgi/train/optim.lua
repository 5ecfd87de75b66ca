-- Optimizers. Each is plain data, and stores its moments in variables that a compiled step updates in place.

local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local muon = require "bgi.train.muon"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local optim = {}

local SETTINGS = {
  min_decay = 0.5, -- a smaller `decay` is meant as a weight or learning rate decay, as in other libraries
}

local DEFAULTS = {
  adam = { rate = 1e-3, warmup = 0, momentum = 0.5, decay = 0.9 },
  muon = { rate = 3e-3, warmup = 50, momentum = 0.9, decay = 0.99 },
  rmsprop = { rate = 1e-3, warmup = 0, decay = 0.9 },
}

---The factor on the learning rate after a fraction of the training.
---@type table<string, fun(fraction: number): number>
local SCHEDULES = {
  constant = function()
    return 1
  end,
  linear = function(fraction)
    return 1 - fraction
  end,
  cosine = function(fraction)
    return (1 + math.cos(math.pi * fraction)) / 2
  end,
}

---@class bgi.OptimiserOptions
---@field rate? number the learning rate at the start (1e-3)
---@field schedule? "constant"|"linear"|"cosine" the decay of the learning rate (linear)
---@field warmup? integer the number of steps over which the learning rate initially rises (0)
---@field decay? number beta2, the decay per step of the mean squared gradient; not a weight decay (0.9)
---@field epsilon? number added to the root mean square (1e-8)

---@class bgi.AdamOptions: bgi.OptimiserOptions
---@field momentum? number beta1, the decay per step of the mean gradient (0.5)

---@class bgi.Optimiser: bgi.AdamOptions
---@field method "adam"|"muon"|"rmsprop"
local Optimizer = {}
Optimizer.__index = Optimizer

---@param method string
---@param options any
---@return bgi.Optimiser
local function create_optimizer(method, options)
  local defaults = DEFAULTS[method]
  local self = check.options(method, options, {
    rate = { "positive", defaults.rate },
    schedule = { "string", "linear", one_of = check.get_sorted_keys(SCHEDULES) },
    warmup = { "nonnegative", defaults.warmup },
    momentum = defaults.momentum and { "nonnegative", defaults.momentum },
    decay = { "nonnegative", defaults.decay },
    epsilon = { "positive", 1e-8 },
  })
  for _, name in ipairs { "momentum", "decay" } do
    if (self[name] or 0) >= 1 then
      check.raise_error("%s: %s must be below 1, but is %g", method, name, self[name])
    end
  end
  if self.decay > 0 and self.decay < SETTINGS.min_decay then
    local message = "%s: decay is the decay of the mean squared gradient (beta2) and must be 0 or at least %g, "
      .. "but is %g; bgi has no weight decay"
    check.raise_error(message, method, SETTINGS.min_decay, self.decay)
  end
  self.method = method
  return setmetatable(self, Optimizer)
end

---Adam (Kingma and Ba, 2015), with the small default betas that adversarial training needs.
---@param options? bgi.AdamOptions
---@return bgi.Optimiser
function optim.adam(options)
  return create_optimizer("adam", options)
end

---Muon (Jordan et al., 2024): orthogonalized momentum for weight matrices, and Adam for the other weights.
---Its defaults are `rate` 3e-3, `warmup` 50, `momentum` 0.9 and `decay` 0.99.
---@param options? bgi.AdamOptions
---@return bgi.Optimiser
function optim.muon(options)
  return create_optimizer("muon", options)
end

---RMSprop.
---@param options? bgi.OptimiserOptions
---@return bgi.Optimiser
function optim.rmsprop(options)
  return create_optimizer("rmsprop", options)
end

---@package
---@param function_name string
---@param parameter_name string
---@param value any
function optim.check_optimizer(function_name, parameter_name, value)
  if getmetatable(value) ~= Optimizer then
    local message = "%s: %s must come from bgi.optim, such as bgi.optim.adam(), but is %s"
    check.raise_error(message, function_name, parameter_name, check.describe_value(value))
  end
end

---Returns zero-initialized moments for a table of weights.
---@param weights table<string, bgi.Tensor>
---@return table state
function Optimizer:start(weights)
  local function create_zeros(weight)
    return compile.variable(ops.zeros(weight:shape(), weight:dtype()))
  end
  return { mean = self.momentum and tree.map(weights, create_zeros), square = tree.map(weights, create_zeros) }
end

---Returns the learning rate for `update` at a step, counted from 1. It includes Adam's bias correction.
---@param step integer
---@param steps integer
---@return number
function Optimizer:rate_at(step, steps)
  local correction = self.momentum and math.sqrt(1 - self.decay ^ step) / (1 - self.momentum ^ step) or 1
  local rate_factor = SCHEDULES[self.schedule](math.min((step - 1) / steps, 1)) * math.min(step / self.warmup, 1)
  return self.rate * rate_factor * correction
end

---Inside a compiled function, assigns one step to weights that are variables, and returns their new values.
---@param weights table<string, bgi.Tensor>
---@param state table from `start`
---@param gradients table<string, bgi.Tensor> means over the batch
---@param rate bgi.Tensor|number
---@return table<string, bgi.Tensor>
function Optimizer:update(weights, state, gradients, rate)
  local updated = {}
  for _, name in ipairs(check.get_sorted_keys(weights)) do
    local gradient, direction = gradients[name], gradients[name]
    if self.momentum then
      direction = self.momentum * state.mean[name] + (1 - self.momentum) * gradient
      compile.assign(state.mean[name], direction)
    end
    local typed_rate = ops.tensor(rate, gradient:dtype())
    if self.method == "muon" and muon.is_matrix(gradient) then
      local nesterov_direction = self.momentum * direction + (1 - self.momentum) * gradient
      updated[name] = weights[name] - typed_rate * muon.compute_step(nesterov_direction, weights[name])
    else
      local square = self.decay * state.square[name] + (1 - self.decay) * gradient * gradient
      updated[name] = weights[name] - typed_rate * direction / (ops.sqrt(square) + self.epsilon)
      compile.assign(state.square[name], square)
    end
    compile.assign(weights[name], updated[name])
  end
  return updated
end

return check.make_strict("optim", optim)

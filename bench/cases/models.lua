-- Users' own models, compiling them, and sampling. bench/peers/cases/models.py describes each case.

local bgi = require "bgi"

---@type table<string, bench.Case>
local cases = {}

---@param f fun(x: bgi.Tensor): bgi.Tensor
---@param x bgi.Tensor
---@return function
local function make_gradient_workload(f, x)
  local value_and_gradient = bgi.compile(bgi.value_and_grad(f))
  return function() return value_and_gradient(x) end
end

function cases.call(inputs)
  local compiled = bgi.compile(function(x) return (x * x):sum() end)
  return function() return compiled(inputs.x) end
end

function cases.one_gradient(inputs)
  return function()
    return bgi.grad(function(x) return (bgi.tanh(x) ^ 2 + bgi.exp(-x) * x):sum() end)(inputs.x)
  end
end

function cases.unrolled(inputs)
  return function()
    return bgi.grad(function(x)
      for _ = 1, 101 do
        x = x + 0.01 * bgi.sin(x) * x:mean()
      end
      return x:sum()
    end)(inputs.x)
  end
end

---@param inputs table<string, any>
---@return fun(w: bgi.Tensor): bgi.Tensor
local function make_regression_density(inputs)
  return function(w)
    local logits = bgi.matmul(inputs.features, w)
    return (inputs.labels * logits - bgi.softplus(logits)):sum() - (w ^ 2):sum() / 2
  end
end

function cases.regression(inputs)
  return make_gradient_workload(make_regression_density(inputs), inputs.x)
end

function cases.gaussian_process(inputs)
  local points, eye = inputs.points, bgi.eye(#inputs.points)
  return make_gradient_workload(function(x)
    local factor = bgi.cholesky(x[1] * bgi.exp(-(points - points:reshape { -1, 1 }) ^ 2 / x[2]) + x[3] * eye)
    return (bgi.solve(factor, inputs.y) ^ 2):sum() / 2 + bgi.log((factor * eye):sum(2)):sum()
  end, inputs.x)
end

function cases.deblurring(inputs)
  return make_gradient_workload(function(x)
    local rate = bgi.stencil(bgi.exp(x), inputs.kernel)
    return (inputs.counts * bgi.log(rate) - rate):sum()
  end, inputs.x)
end

function cases.registration(inputs)
  return make_gradient_workload(function(x)
    return ((bgi.warp(inputs.image, x, { method = "linear" }) - inputs.target) ^ 2):sum()
  end, inputs.x)
end

function cases.wave(inputs)
  return make_gradient_workload(function(speed)
    local last = bgi.loop {
      steps = 201,
      state = { current = inputs.start, previous = inputs.start },
      step = function(u)
        local force = bgi.stencil(u.current, { { 0, 1, 0 }, { 1, -4, 1 }, { 0, 1, 0 } })
        return { current = 2 * u.current - u.previous + speed ^ 2 * force, previous = u.current }
      end,
    }
    return (last.current ^ 2):sum()
  end, inputs.x)
end

function cases.predators(inputs)
  return make_gradient_workload(function(x)
    local _, history = bgi.loop {
      steps = 501,
      state = { prey = 1, predators = 0.5 },
      step = function(u)
        local prey = u.prey + 0.01 * u.prey * (x[1] - x[2] * u.predators)
        return { prey = prey, predators = u.predators + 0.01 * u.predators * (x[3] * prey - x[4]) }
      end,
      observe = function(u) return u.prey end,
    }
    return (history ^ 2):sum()
  end, inputs.x)
end

function cases.sample_regression(inputs)
  local density, start = make_regression_density(inputs), bgi.zeros { inputs.features:shape()[2] }
  return function() return bgi.sample({ log_density = density, start = start, draws = 300 }):sd() end
end

function cases.sample_posterior(inputs)
  local shape = inputs.data:shape()
  local prior = { latent = inputs.data:count(), shape = shape }
  prior.field = function(_, z) return bgi.tanh(z):reshape(shape) end
  local posterior = bgi.posterior {
    prior = prior,
    forward = function(field) return bgi.stencil(field, inputs.kernel) end,
    noise = bgi.noise.gaussian { sd = 0.5 },
    data = inputs.data,
  }
  return function() return posterior:sample({ method = "nuts", draws = 300 }):sd() end
end

return cases

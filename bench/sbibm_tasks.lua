-- Five tasks of Lueckmann et al. (2021). Each draws a batch of parameters, and simulates a batch of measurements.

local bgi = require "bgi"

local tasks = { two_moons = {}, slcp = {}, gaussian_mixture = {}, sir = {}, lotka_volterra = {} }

local function get_columns(batch)
  local columns = {}
  for index = 1, batch:shape()[2] do
    columns[index] = batch:slice({}, index)
  end
  return table.unpack(columns)
end

local function join_columns(columns)
  return bgi.stack(columns):transpose()
end

-- Returns ten states, `interval` apart, by the classical Runge-Kutta method.
local function integrate_ode(compute_rate, state, interval, step_count)
  local states, step = { state }, interval / step_count
  for index = 2, 10 do
    for _ = 1, step_count do
      local k1 = compute_rate(state)
      local k2 = compute_rate(state + step / 2 * k1)
      local k3 = compute_rate(state + step / 2 * k2)
      state = state + step / 6 * (k1 + 2 * (k2 + k3) + compute_rate(state + step * k3))
    end
    states[index] = state
  end
  return bgi.stack(states) -- times x variables x examples
end

function tasks.two_moons.draw_parameters(count, rng)
  return rng:uniform(-1, 1, { count, 2 })
end

function tasks.two_moons.simulate(parameters, rng)
  local t1, t2 = get_columns(parameters)
  local angle, radius = rng:uniform(-math.pi / 2, math.pi / 2, { #t1 }), 0.1 + 0.01 * rng:normal { #t1 }
  return join_columns {
    radius * bgi.cos(angle) + 0.25 - bgi.abs(t1 + t2) / math.sqrt(2),
    radius * bgi.sin(angle) + (t2 - t1) / math.sqrt(2),
  }
end

function tasks.slcp.draw_parameters(count, rng)
  return rng:uniform(-3, 3, { count, 5 })
end

function tasks.slcp.simulate(parameters, rng)
  local t1, t2, t3, t4, t5 = get_columns(parameters)
  local correlation, columns = bgi.tanh(t5), {}
  for point = 1, 4 do
    local first, second = rng:normal { #t1 }, rng:normal { #t1 }
    columns[2 * point - 1] = t1 + t3 ^ 2 * first
    columns[2 * point] = t2 + t4 ^ 2 * (correlation * first + bgi.sqrt(1 - correlation ^ 2) * second)
  end
  return join_columns(columns)
end

function tasks.gaussian_mixture.draw_parameters(count, rng)
  return rng:uniform(-10, 10, { count, 2 })
end

function tasks.gaussian_mixture.simulate(parameters, rng)
  local sds = bgi.where(bgi.less(rng:uniform(0, 1, { #parameters, 1 }), 0.5), 1, 0.1)
  return parameters + sds * rng:normal(parameters:shape())
end

function tasks.sir.draw_parameters(count, rng)
  return bgi.tensor { 0.4, 0.125 } * bgi.exp(bgi.tensor { 0.5, 0.2 } * rng:normal { count, 2 })
end

-- The state is the logarithm of the susceptible and the infected fraction.
function tasks.sir.simulate(parameters, rng)
  local contact_rate, recovery_rate = get_columns(parameters)
  local function compute_rate(state)
    return bgi.stack { -contact_rate * bgi.exp(state[2]), contact_rate * bgi.exp(state[1]) - recovery_rate }
  end
  local start = bgi.log(bgi.tensor { { 1 - 1e-6 }, { 1e-6 } }):broadcast { 2, #parameters }
  local infected = bgi.exp(integrate_ode(compute_rate, start, 17, 34):slice({}, 2)):transpose()
  local counts = bgi.zeros(infected:shape())
  for _ = 1, 1000 do
    counts = counts + bgi.less(rng:uniform(0, 1, infected:shape()), infected)
  end
  return counts
end

function tasks.lotka_volterra.draw_parameters(count, rng)
  return bgi.exp(bgi.tensor { -0.125, -3, -0.125, -3 } + 0.5 * rng:normal { count, 4 })
end

-- The state is the logarithm of the two populations.
function tasks.lotka_volterra.simulate(parameters, rng)
  local a, b, c, d = get_columns(parameters)
  local function compute_rate(state)
    return bgi.stack { a - b * bgi.exp(state[2]), d * bgi.exp(state[1]) - c }
  end
  local start = bgi.log(bgi.tensor { { 30 }, { 1 } }):broadcast { 2, #parameters }
  local states = integrate_ode(compute_rate, start, 2.1, 84):transpose { 3, 2, 1 }:reshape { #parameters, 20 }
  return bgi.clamp(bgi.exp(states), 1e-10, 1e4) * bgi.exp(0.1 * rng:normal(states:shape()))
end

return tasks

-- Full waveform inversion: 5 shots on a 70x70 grid for 1,000 leapfrog steps, in float32, with a fourth-order Laplacian
-- and a damped border. Every step is recorded along one row. wave70 is the misfit, and waveform70 adds its gradient.

local bgi = require "bgi"

local SIDE, SHOT_COUNT, STEP_COUNT = 70, 5, 1000
local SURFACE_ROW, BORDER_WIDTH = 11, 10
local LAPLACIAN = bgi.tensor({
  { 0, 0, -1, 0, 0 },
  { 0, 0, 16, 0, 0 },
  { -1, 16, -60, 16, -1 },
  { 0, 0, 16, 0, 0 },
  { 0, 0, -1, 0, 0 },
}, "float32") / 12

local phase = bgi.linspace(-4, 76, STEP_COUNT) ^ 2
local wavelet = ((1 - 2 * phase) * bgi.exp(-phase)):cast "float32"
local depth = bgi.maximum(bgi.abs(bgi.linspace(-0.5, 0.5, SIDE)) * (SIDE - 1) - (SIDE / 2 - BORDER_WIDTH), 0) ^ 2
local damping = bgi.exp(-0.002 * (depth:reshape { SIDE, 1 } + depth)):cast "float32"

---Returns half the sum of squares of one shot's traces.
---@param speed bgi.Tensor
---@param source bgi.Tensor
---@return bgi.Tensor
local function compute_misfit(speed, source)
  local _, traces = bgi.loop {
    steps = STEP_COUNT,
    state = { current = 0 * source, previous = 0 * source },
    inputs = wavelet,
    step = function(u, _, pulse)
      local force = bgi.stencil(u.current, LAPLACIAN) + pulse * source
      return { current = u.current + damping * (u.current - u.previous) + speed ^ 2 * force, previous = u.current }
    end,
    observe = function(u) return u.current[SURFACE_ROW] end,
  }
  return (traces ^ 2):sum() / 2
end

---@param compute_shot fun(speed: bgi.Tensor, source: bgi.Tensor): ... tensors to sum over the shots
---@return fun(): function, string
local function make_benchmark(compute_shot)
  return function()
    local speed = bgi.linspace(0.2, 0.45, SIDE):reshape({ SIDE, 1 }):broadcast({ SIDE, SIDE }):cast "float32"
    local sources = bgi.zeros({ SHOT_COUNT, SIDE, SIDE }, "float32")
    for shot = 1, SHOT_COUNT do
      sources:set(shot, SURFACE_ROW, 6 + 10 * shot, 1)
    end
    local compiled = bgi.compile(function(...)
      local misfit, gradient = compute_shot(...)
      return bgi.batch_sum(misfit), gradient and bgi.batch_sum(gradient)
    end)
    return function() return compiled(speed, bgi.each(sources)) end, "f32"
  end
end

return { wave70 = make_benchmark(compute_misfit), waveform70 = make_benchmark(bgi.value_and_grad(compute_misfit)) }

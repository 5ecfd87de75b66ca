-- Steady pumping tests in a square aquifer whose edges hold a constant head. There are 25 wells on a regular grid, and
-- every second well of every second row is pumped in turn.

local bgi = require "bgi"

local pumping_tests = {}

local WELLS_PER_SIDE = 5

---Draws two or three meandering channels.
---@param rng bgi.Rng
---@param size integer cells along each side
---@return bgi.Tensor is_sand
function pumping_tests.draw_channels(rng, size)
  local across = bgi.linspace(0, 1, size)
  local down, is_sand = across:reshape { -1, 1 }, bgi.zeros { size, size }
  for _ = 1, rng:integer(2, 3) do
    local meander = rng:uniform(0.05, 0.15) * bgi.sin(rng:uniform(4, 10) * across + rng:uniform(0, 2 * math.pi))
    local center = rng:uniform(0, 1) + rng:uniform(-0.3, 0.3) * (across - 0.5) + meander
    is_sand = bgi.maximum(is_sand, bgi.less(bgi.abs(down - center), 0.07))
  end
  return is_sand
end

---Returns the forward model from the conductivity of each cell to the log drawdown: 9 tests x 25 wells, row by row.
---@param shape integer[] of the cells
---@return fun(conductivity: bgi.Tensor): bgi.Tensor
function pumping_tests.make_forward_model(shape)
  local wells, pumps = {}, {}
  for row = 1, WELLS_PER_SIDE do
    for column = 1, WELLS_PER_SIDE do
      table.insert(wells, { (row - 0.5) / WELLS_PER_SIDE, (column - 0.5) / WELLS_PER_SIDE })
      if row % 2 == 1 and column % 2 == 1 then
        table.insert(pumps, wells[#wells])
      end
    end
  end
  local compute_drawdown = bgi.forward.conduction {
    size = { shape[1] + 1, shape[2] + 1 },
    per = "cell",
    point_sources = { at = pumps, strength = bgi.eye(#pumps) },
    sensors = wells,
  }
  return function(conductivity)
    return bgi.log(compute_drawdown(conductivity))
  end
end

---Returns the fraction of the cells whose more probable phase is the true one.
---@param fit bgi.Fit
---@param truth bgi.Tensor
---@param threshold number a conductivity between the two phases
---@return number
function pumping_tests.compute_accuracy(fit, truth, threshold)
  local probability = bgi.greater(fit:draws(), threshold):mean(1)
  return bgi.equal(bgi.greater(probability, 0.5), bgi.greater(truth, threshold)):mean():item()
end

return pumping_tests

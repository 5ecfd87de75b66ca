-- Uniform diffusion with a zero edge, by five-point differences and exact in time. The Laplacian is a sum of one
-- operator for each axis, so its exponential is one matrix on each side of the field, and sines diagonalize both.

local Grid = require "bgi.operators.fem.grid"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"

local FUNCTION_NAME = "diffusion"

-- The matrices are dense.
local MAX_SIDE = 4096

---Returns exp(diffusion_area D) for the second difference D along an axis, with zero rows and columns at the ends.
---@param grid bgi.FemGrid
---@param axis integer
---@param diffusion_area number diffusivity times time
---@return bgi.Tensor
local function make_propagator(grid, axis, diffusion_area)
  local cells = grid.cells[axis]
  local node = ops.linspace(0, cells, cells + 1):reshape { -1, 1 }
  local angle = ops.linspace(1, cells - 1, cells - 1) * (math.pi / cells)
  local modes = ops.sin(node * angle) * ops.less(node, cells - 0.5)
  local rate = (ops.sin(angle / 2) * (2 / grid.spacing[axis])) ^ 2
  return ops.matmul(modes * ops.exp(rate * -diffusion_area) * (2 / cells), modes:transpose())
end

---@param raw_options bgi.DiffusionOptions
---@return function
return function(raw_options)
  local options = check.options(FUNCTION_NAME, raw_options, {
    size = { "shape", required = true },
    length = { "positive|table", 1 },
    diffusivity = { "positive", required = true },
    time = { "nonnegative", required = true },
  })
  local grid = Grid.new(FUNCTION_NAME, options.size, options.length)
  if #grid.nodes ~= 2 then
    check.raise_error("%s: size is %s, expected { rows, columns }", FUNCTION_NAME, check.format_shape(grid.nodes))
  elseif math.min(table.unpack(grid.nodes)) < 3 or math.max(table.unpack(grid.nodes)) > MAX_SIDE then
    local message = "%s: size is %s, expected 3 to %d nodes per side"
    check.raise_error(message, FUNCTION_NAME, check.format_shape(grid.nodes), MAX_SIDE)
  end
  local diffusion_area = options.diffusivity * options.time
  local down, across = make_propagator(grid, 1, diffusion_area), make_propagator(grid, 2, diffusion_area)
  return compile.make_batched_operator(2, function(initial)
    grid:check_input("initial field", initial, grid.nodes)
    return ops.matmul(ops.matmul(down, initial), across)
  end)
end

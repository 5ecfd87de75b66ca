-- The grid on which holes are drawn and inferred. It is centered on the disc, and lengths are in units of the disc's
-- radius. A pixel holds the fraction of its area that is hole.

local bgi = require "bgi"

local grid = {}

grid.SIZE = 128
grid.PIXEL_SIZE = 1 / 62

---Holes lie within this distance of the center. The solid rim beyond it locates the disc and calibrates the scan.
grid.SUPPORT_RADIUS = 0.94

---Returns the pixel coordinates of a square image: x as a row vector and y as a column vector.
---@param size integer
---@param pixel_size number
---@return bgi.Tensor x
---@return bgi.Tensor y
function grid.make_coordinates(size, pixel_size)
  local x = bgi.linspace(1 - size, size - 1, size) * (pixel_size / 2)
  return x:reshape { 1, -1 }, x:slice({ -1, 1, -1 }):reshape { -1, 1 }
end

local x, y = grid.make_coordinates(grid.SIZE, grid.PIXEL_SIZE)

---Each pixel's distance from the center.
grid.RADII = bgi.sqrt(x * x + y * y):cast "float32"

---1 where a hole may lie, and 0 elsewhere.
grid.SUPPORT = bgi.less(grid.RADII, grid.SUPPORT_RADIUS)

return grid

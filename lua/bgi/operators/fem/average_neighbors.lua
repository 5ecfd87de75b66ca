-- The step from a grid's nodes to its cells, along one axis.

local axes = require "bgi.tensor.axes"

---Returns the means of adjacent elements along an axis, which becomes shorter by one.
---@param field bgi.Tensor of two or three axes
---@param axis integer
---@return bgi.Tensor
local function average_neighbors(field, axis)
  return (axes.slice_axis(field, axis, { 1, -2 }) + axes.slice_axis(field, axis, { 2, -1 })) / 2
end

return average_neighbors

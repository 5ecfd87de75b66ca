-- Arbitrary points in a space. Sensors interpolate a field, and a point load is the transpose of that.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"

---@class (private) bgi.Points
---@field count integer
---@field private space bgi.Space
---@field private nodes bgi.Tensor the indices of the nodes of each point's cell
---@field private weights bgi.Tensor count x nodes of a cell x 1
local Points = {}
Points.__index = Points

---@param space bgi.Space
---@param name string
---@param positions any a list of points, or a tensor with one in each row
---@return bgi.Points
function Points.new(space, name, positions)
  local list = check.value(space.function_name, name, positions, "table|tensor")
  if ops.is_tensor(list) then
    list = list:rank() == 2 and list:totable() or {}
  end
  local nodes, weights, dimension = {}, {}, #space.directions
  for i = 1, math.max(#list, 1) do
    local point = list[i]
    if type(point) ~= "table" or #point ~= dimension then
      check.raise_error("%s: %s must be a list of { %s } positions, or an n x %d tensor, but is %s",
        space.function_name, name, table.concat(space.directions, ", "), dimension, check.describe_value(positions))
    end
    check.value(space.function_name, ("%s[%d]"):format(name, i), point, "list")
    for axis = 1, dimension do
      check.value(space.function_name, "a position in " .. name, point[axis], "number")
    end
    nodes[i], weights[i] = space:locate_point(name, point)
  end
  local points = { space = space, count = #nodes, nodes = ops.tensor(nodes):reshape { -1 } }
  points.weights = ops.tensor(weights):reshape { #nodes, -1, 1 }
  return setmetatable(points, Points)
end

---Interpolates a field at the points. One axis of points replaces its axes of nodes.
---@param field bgi.Tensor
---@return bgi.Tensor
function Points:interpolate(field)
  local shape = { table.unpack(field:shape(), 1, field:rank() - #self.space.nodes) }
  local by_node = field:reshape({ -1, arrays.count_elements(self.space.nodes) }):transpose()
  shape[#shape + 1] = self.count
  local corners = core_ops.take(by_node, self.nodes):reshape { self.count, self.weights:shape()[2], -1 }
  return (corners * self.weights):sum(2):transpose():reshape(shape)
end

---Returns the nodal load of one strength per point. The axes of nodes replace the last axis.
---@param strength bgi.Tensor
---@return bgi.Tensor
function Points:compute_load(strength)
  local nodes = self.space.nodes
  local shape = table.move(nodes, 1, #nodes, strength:rank(), strength:shape())
  local by_point = strength:reshape({ -1, self.count }):transpose():reshape { self.count, 1, -1 }
  local corner_loads = by_point * self.weights
  local load = core_ops.scatter(corner_loads:reshape { #self.nodes, -1 }, self.nodes, arrays.count_elements(nodes))
  return load:transpose():reshape(shape)
end

---Returns the observation operator: interpolation at the sensors, or the identity if there are none.
---@param space bgi.Space
---@param sensors? table|bgi.Tensor
---@return fun(field: bgi.Tensor): bgi.Tensor
function Points.make_observer(space, sensors)
  local points = sensors and Points.new(space, "sensors", sensors)
  return function(field)
    return points and points:interpolate(field) or field
  end
end

return Points

-- The rule of the warp layer. A pose of zeros is the identity, so a new network starts near it.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"

---@param pose bgi.Tensor
---@return bgi.Tensor
local function compute_affine_matrix(pose)
  if pose:count() == 6 then
    return pose:reshape { 2, 3 } + ops.tensor({ { 1, 0, 0 }, { 0, 1, 0 } }, "float32")
  elseif pose:count() ~= 3 then
    local message = "the pose has shape %s, expected 3 elements (an angle and two shifts) or 6"
    check.raise_error(message, check.format_shape(pose:shape()))
  end
  pose = pose:reshape { 3 }
  local cosine, sine, row_shift, column_shift = ops.cos(pose[1]), ops.sin(pose[1]), pose[2], pose[3]
  -- The matrix maps output to input coordinates, so it inverts the shift and then the rotation.
  local entries = {
    cosine, sine, -(cosine * row_shift + sine * column_shift),
    -sine, cosine, sine * row_shift - cosine * column_shift,
  }
  return ops.stack(entries):reshape { 2, 3 }
end

---@param x bgi.Tensor
---@param layer bgi.Layer
---@param context bgi.LayerContext
---@return bgi.Tensor
return function(x, layer, context)
  local options = { size = layer.size, method = layer.method, border = layer.border }
  return ops.warp(x, compute_affine_matrix(context:named(layer.name)), options)
end

-- Elementwise functions. They take tensors or numbers, and return tensors.

local core_ops = require "bgi.core.ops"

---@alias bgi.Operand bgi.Tensor|number

local elementwise = {}

---e to the power of each element.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.exp(x)
  return core_ops.exp(x)
end

---exp(x) - 1, accurate near zero.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.expm1(x)
  return core_ops.expm1(x)
end

---The natural logarithm.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.log(x)
  return core_ops.log(x)
end

---log(1 + x), accurate near zero.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.log1p(x)
  return core_ops.log1p(x)
end

---The square root.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.sqrt(x)
  return core_ops.sqrt(x)
end

---The absolute value.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.abs(x)
  return core_ops.abs(x)
end

---The sine, of radians.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.sin(x)
  return core_ops.sin(x)
end

---The cosine, of radians.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.cos(x)
  return core_ops.cos(x)
end

---The hyperbolic tangent.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.tanh(x)
  return core_ops.tanh(x)
end

---1 / (1 + exp(-x)).
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.sigmoid(x)
  return core_ops.sigmoid(x)
end

---log(1 + exp(x)), without overflow.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.softplus(x)
  return core_ops.softplus(x)
end

---The error function.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.erf(x)
  return core_ops.erf(x)
end

---The logarithm of the gamma function.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.lgamma(x)
  return core_ops.lgamma(x)
end

---The largest integer that is not above each element.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.floor(x)
  return core_ops.floor(x)
end

----1, 0 or 1.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.sign(x)
  return core_ops.sign(x)
end

---1 where an element is NaN, and 0 elsewhere.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.isnan(x)
  return core_ops.isnan(x)
end

---The same values, with a gradient of zero.
---@param x bgi.Operand
---@return bgi.Tensor
function elementwise.stop_gradient(x)
  return core_ops.stop_gradient(x)
end

---The angle of the point (b, a), in radians.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.atan2(a, b)
  return core_ops.atan2(a, b)
end

---The larger of each pair.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.maximum(a, b)
  return core_ops.maximum(a, b)
end

---The smaller of each pair.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.minimum(a, b)
  return core_ops.minimum(a, b)
end

---1 where a < b, and 0 elsewhere.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.less(a, b)
  return core_ops.less(a, b)
end

---1 where a <= b, and 0 elsewhere.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.less_equal(a, b)
  return core_ops.less_equal(a, b)
end

---1 where a > b, and 0 elsewhere.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.greater(a, b)
  return core_ops.less(b, a)
end

---1 where a >= b, and 0 elsewhere.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.greater_equal(a, b)
  return core_ops.less_equal(b, a)
end

---1 where a equals b, and 0 elsewhere. Lua's `==` only tells whether two tensors are the same object.
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.equal(a, b)
  return core_ops.equal(a, b)
end

---`a` where the condition is not zero, and `b` elsewhere. Both are computed.
---@param condition bgi.Operand
---@param a bgi.Operand
---@param b bgi.Operand
---@return bgi.Tensor
function elementwise.where(condition, a, b)
  return core_ops.where(condition, a, b)
end

---Each element limited to the range from `low` to `high`.
---@param x bgi.Operand
---@param low bgi.Operand
---@param high bgi.Operand
---@return bgi.Tensor
function elementwise.clamp(x, low, high)
  return core_ops.minimum(core_ops.maximum(x, low), high)
end

return elementwise

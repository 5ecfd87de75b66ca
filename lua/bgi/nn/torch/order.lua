-- Infers, for each value of a traced network, how PyTorch orders its elements. PyTorch's images are channels x height x
-- width where ours are height x width x channels, so the vector that an image is flattened to, or reshaped from, is
-- permuted. Values that reshaping and elementwise layers connect share one order, and form a set of a union-find
-- structure. Every other layer constrains the orders of its operands, except a dense one, whose weights can absorb any
-- permutation. Conflicting constraints are an error.

local check = require "bgi.util.check"

local order = {}

local TO_CHANNELS_FIRST, TO_CHANNELS_LAST, SWAP_SPATIAL_AXES = { 3, 1, 2 }, { 2, 3, 1 }, { 2, 1, 3 }

---Layers that commute with any permutation of the elements.
local ORDER_PRESERVING = {}
for name in ("reshape leaky_relu elu silu gelu tanh sigmoid softplus scale"):gmatch "%S+" do
  ORDER_PRESERVING[name] = true
end

---Layers that commute with a permutation of a vector once their own weights are permuted.
local PER_ELEMENT_WEIGHTS = { batch_norm = true, layer_norm = true, bias = true }

---@class (private) bgi.OrderSet
---@field parent? bgi.OrderSet
---@field image? integer[]|false the shape whose channels come first in PyTorch, or false if both orders are equal
---@field explicit_shape? integer[] of the values that `nn.transpose` shows to be channels x height x width here too

---@class (private) bgi.OrderSolver
---@field sets table<bgi.TorchValue, bgi.OrderSet>
local Solver = {}
Solver.__index = Solver

---@param shape integer[]
---@return integer[]|false shape if PyTorch's order of it differs
local function get_permuted_image(shape)
  return #shape == 3 and shape[3] > 1 and shape[1] * shape[2] > 1 and shape
end

---@param step bgi.TorchStep
local function raise_conflict(step)
  local advice = "nn.transpose { 3, 1, 2 } before flattening, or nn.reshape { C, H, W } and nn.transpose { 2, 3, 1 }"
  local message = "torch: PyTorch's element order is ambiguous at layer %s (%s); make it explicit with %s"
  check.raise_error(message, step.path == "" and "1" or step.path, step.layer.type, advice)
end

---@param value bgi.TorchValue
---@return bgi.OrderSet
function Solver:find_set(value)
  -- A value that no layer produced is an input, and has the same order in both programs unless it is an image.
  self.sets[value] = self.sets[value] or (#value.shape == 3 and {} or { image = false })
  local set = self.sets[value]
  while set.parent do
    set = set.parent --[[@as bgi.OrderSet]]
  end
  return set
end

---@param step bgi.TorchStep
---@param value bgi.TorchValue
---@param image integer[]|false
function Solver:require_order(step, value, image)
  local set = self:find_set(value)
  local current = set.image
  -- The permutation depends only on the channel count, since the element count is that of the set.
  if current ~= nil and (current and current[3]) ~= (image and image[3]) then
    raise_conflict(step)
  end
  set.image = image
end

---The order that a value's shape implies: channels first for an image, and ours for any other.
---@param step bgi.TorchStep
---@param value bgi.TorchValue
function Solver:require_default_order(step, value)
  self:require_order(step, value, get_permuted_image(value.shape))
end

---@param step bgi.TorchStep
---@param value bgi.TorchValue of the same shape in both programs
function Solver:require_explicit_order(step, value)
  self:require_order(step, value, false)
  self:find_set(value).explicit_shape = value.shape
end

---@param step bgi.TorchStep
---@param value bgi.TorchValue
---@param other bgi.TorchValue
function Solver:merge_sets(step, value, other)
  local root, child = self:find_set(value), self:find_set(other)
  if child.image ~= nil then
    self:require_order(step, value, child.image)
  end
  if root ~= child then
    child.parent, root.explicit_shape = root, root.explicit_shape or child.explicit_shape
  end
end

---@param step bgi.TorchStep
function Solver:constrain_transpose(step)
  local axes = step.layer.order
  if #axes ~= 3 then
    self:require_order(step, step.input, false)
    self:require_order(step, step.output, false)
  elseif check.are_shapes_equal(axes, TO_CHANNELS_FIRST) then
    self:require_default_order(step, step.input)
    self:require_explicit_order(step, step.output)
  elseif check.are_shapes_equal(axes, TO_CHANNELS_LAST) then
    self:require_explicit_order(step, step.input)
    self:require_default_order(step, step.output)
  elseif check.are_shapes_equal(axes, SWAP_SPATIAL_AXES) then
    self:require_default_order(step, step.input)
    self:require_default_order(step, step.output)
  else
    check.raise_error("torch: nn.transpose at layer %s must be { 2, 3, 1 }, { 3, 1, 2 } or { 2, 1, 3 }", step.path)
  end
end

---@param step bgi.TorchStep
---@return boolean
local function preserves_order(step)
  local layer = step.layer
  if step.operands[2] then
    return layer.type ~= "concat" and check.are_shapes_equal(step.operands[1].shape, step.operands[2].shape)
  elseif PER_ELEMENT_WEIGHTS[layer.type] then
    return #step.input.shape == 1 and not layer.condition
  end
  return ORDER_PRESERVING[layer.type] and type(layer.factor) ~= "table"
end

---Whether the layer flattens or reshapes an image by itself, in an order that PyTorch's counterpart may not share.
---@param step bgi.TorchStep
---@return boolean
local function reshapes_implicitly(step)
  if step.layer.type == "concat" then
    return #step.input.shape <= 1 and get_permuted_image(step.operands[2].shape) ~= false
  end
  return step.layer.type == "custom" and #step.input.shape ~= #step.output.shape
    and (get_permuted_image(step.input.shape) or get_permuted_image(step.output.shape)) ~= false
end

---@param step bgi.TorchStep
function Solver:constrain_step(step)
  local layer_type = step.layer.type
  for _, operand in ipairs(step.operands) do
    self:find_set(operand)
  end
  self.sets[step.output] = self.sets[step.output] or {}
  if layer_type == "transpose" then
    self:constrain_transpose(step)
  elseif layer_type == "batch_norm" and #step.input.shape ~= 1 and #step.input.shape ~= 3 then
    local message = "torch: the input of nn.batch_norm at layer %s is %s, expected a vector or an image with channels"
    check.raise_error(message, step.path, check.format_shape(step.input.shape))
  elseif reshapes_implicitly(step) then
    raise_conflict(step)
  elseif preserves_order(step) then
    for _, operand in ipairs(step.operands) do
      self:merge_sets(step, operand, step.output)
    end
  elseif layer_type ~= "dense" and layer_type ~= "use" then
    -- This includes `keep`, since custom layers and poses read named values unobserved.
    for _, value in ipairs { step.output, table.unpack(step.operands) } do
      self:require_default_order(step, value)
    end
  end
end

---Any value of three axes that no transposition explains is an image.
---@param step bgi.TorchStep
---@param value bgi.TorchValue
function Solver:constrain_image(step, value)
  if #value.shape == 3 and not check.are_shapes_equal(self:find_set(value).explicit_shape or {}, value.shape) then
    self:require_default_order(step, value)
  end
end

---In a network with a 3-D convolution, gives each volume the shape of an image with the same order of elements.
---@param steps bgi.TorchStep[]
local function merge_depth_axes(steps)
  local has_convolution, volumes = false, {}
  for _, step in ipairs(steps) do
    has_convolution = has_convolution or #(step.weight_shapes.weight or {}) == 5 and step.layer.type ~= "custom"
    for value, other in pairs { [step.input] = step.output, [step.output] = step.input } do
      local shape = value.shape
      local lacks_channels = #shape == 3 and check.are_shapes_equal(other.shape, { shape[1], shape[2], shape[3], 1 })
      if #shape == 4 or step.layer.type == "reshape" and lacks_channels then
        volumes[value] = { shape[1] * shape[2], shape[3], shape[4] or 1 }
      end
    end
  end
  for value, shape in pairs(has_convolution and volumes or {}) do
    value.shape = shape
  end
end

---Sets `input_image` and `output_image` of each step.
---@package
---@param steps bgi.TorchStep[] in execution order
function order.solve(steps)
  local solver = setmetatable({ sets = {} }, Solver)
  merge_depth_axes(steps)
  for _, step in ipairs(steps) do
    solver:constrain_step(step)
  end
  for index, step in ipairs(steps) do
    solver:constrain_image(step, step.input)
    solver:constrain_image(step, step.output)
    if index == #steps and #step.output.shape ~= 3 then
      solver:require_order(step, step.output, false)
    end
  end
  for _, step in ipairs(steps) do
    step.input_image, step.output_image = solver:find_set(step.input).image, solver:find_set(step.output).image
  end
end

return order

-- The step of the Muon optimizer (Jordan et al., 2024): the momentum of a weight matrix, with every singular value set
-- to about 1 by Newton-Schulz iterations. It needs only matrix products, so it runs on every back end.

local ops = require "bgi.tensor"

local SETTINGS = {
  iteration_count = 5,
  coefficients = { 3.4445, -4.7750, 2.0315 }, -- an iteration maps a singular value s to a s + b s^3 + c s^5
  step_norm = 5, -- the singular values of a step at a rate of 1, with which one rate suits both Muon and Adam
  weight_decay = 0.03, -- steps of constant size would otherwise grow the weights without bound
  min_matrix_side = 16,
  min_norm = 1e-20,
}

local muon = {}

---@param weight bgi.Tensor read as a matrix whose columns are its last axis
---@return boolean
function muon.is_matrix(weight)
  local column_count = weight:shape()[weight:rank()] or 1
  return math.min(column_count, weight:count() // column_count) >= SETTINGS.min_matrix_side
end

---@param matrix bgi.Tensor
---@return bgi.Tensor
local function orthogonalize(matrix)
  if #matrix < matrix:shape()[2] then
    return orthogonalize(matrix:transpose()):transpose()
  end
  local a, b, c = table.unpack(SETTINGS.coefficients)
  matrix = matrix / (ops.sqrt((matrix * matrix):sum()) + SETTINGS.min_norm)
  for _ = 1, SETTINGS.iteration_count do
    local gram = ops.matmul(matrix:transpose(), matrix)
    matrix = a * matrix + ops.matmul(matrix, b * gram + c * ops.matmul(gram, gram))
  end
  return matrix
end

---Returns what is subtracted from a weight at a rate of 1.
---@param direction bgi.Tensor
---@param weight bgi.Tensor
---@return bgi.Tensor
function muon.compute_step(direction, weight)
  local shape = weight:shape()
  local orthogonal = orthogonalize(direction:reshape { -1, shape[#shape] }):reshape(shape)
  return SETTINGS.step_norm * (orthogonal + SETTINGS.weight_decay * weight)
end

return muon

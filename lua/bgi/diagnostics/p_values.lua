-- Tail probabilities for the checks.

local ops = require "bgi.tensor"

local p_values = {}

---Returns the probability that a standard normal is further from zero than each value.
---@param values bgi.Tensor|number
---@return bgi.Tensor
function p_values.compute_two_sided(values)
  return 1 - ops.erf(ops.abs(ops.tensor(values)) / math.sqrt(2))
end

---Returns the mean probability of a larger chi-square, by the cube-root approximation of Wilson and Hilferty.
---@param ratios bgi.Tensor chi-square over its degrees of freedom, for each draw
---@param degrees_of_freedom number
---@return number
function p_values.compute_chi_square_tail(ratios, degrees_of_freedom)
  local variance = 2 / (9 * degrees_of_freedom)
  local normals = (ops.maximum(ratios, 0) ^ (1 / 3) - (1 - variance)) / math.sqrt(variance)
  return (1 - ops.erf(normals / math.sqrt(2))):mean():item() / 2
end

return p_values

-- Gram-Schmidt orthonormalization, with a second pass that removes the first one's rounding error.

-- A vector is dependent if projection reduces its norm by this factor.
local DEPENDENCE_TOLERANCE = 1e-10

---Returns an orthonormal basis of the span of tensors that have one shape.
---@param vectors bgi.Tensor[]
---@return bgi.Tensor[]
local function orthonormalize(vectors)
  local basis = {}
  for _, vector in ipairs(vectors) do
    local residual = vector
    for _ = 1, 2 do
      for _, direction in ipairs(basis) do
        residual = residual - direction * (direction * residual):sum()
      end
    end
    if residual:norm():item() > DEPENDENCE_TOLERANCE * vector:norm():item() then
      basis[#basis + 1] = residual / residual:norm()
    end
  end
  return basis
end

return orthonormalize

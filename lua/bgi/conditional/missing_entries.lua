-- Measurements in which NaN marks a missing entry.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"

local missing_entries = {}

---@param values bgi.Tensor
---@return boolean
function missing_entries.has_missing(values)
  return not arrays.is_all_finite(values:sum()) and ops.isnan(values):max():item() > 0 -- the sum needs no copy
end

---@param values bgi.Tensor
---@return bgi.Tensor
function missing_entries.fill_zeros(values)
  return missing_entries.has_missing(values) and ops.where(ops.isnan(values), 0, values) or values
end

---Copies each missing entry from a later example, which keeps the distribution of each element. An element that is
---always missing becomes 0.
---@param batch bgi.Tensor
---@return bgi.Tensor
function missing_entries.impute(batch)
  local shift = 1
  while missing_entries.has_missing(batch) do
    local replacements = shift < #batch and batch:take((arrays.make_ramp(#batch) + shift) % #batch + 1) or 0
    batch, shift = ops.where(ops.isnan(batch), replacements, batch), 2 * shift
  end
  return batch
end

---Returns the values with 0 for the missing ones, and then their mask: as further channels, if they have rows and
---columns.
---@param batch bgi.Tensor
---@return bgi.Tensor
function missing_entries.append_mask(batch)
  local shape = batch:shape()
  batch = batch:reshape(#shape >= 3 and { shape[1], shape[2], shape[3], -1 } or { shape[1], -1 })
  return ops.concat({ missing_entries.fill_zeros(batch), ops.isnan(batch):cast(batch:dtype()) }, batch:rank())
end

---Leaves a third of the examples complete, removes a random fraction of the entries of another third, and a random box
---from the others.
---@param batch bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function missing_entries.remove_random(batch, rng)
  local shape = batch:shape()
  local function draw_uniforms()
    return arrays.align_with_axis(rng:uniform(0, 1, { #batch }), 1, #shape)
  end
  local is_in_box = ops.tensor(1)
  for axis = 2, #shape do
    local centers = arrays.align_with_axis((arrays.make_ramp(shape[axis]) + 0.5) / shape[axis], axis, #shape)
    is_in_box = is_in_box * ops.less(ops.abs(centers - draw_uniforms()), draw_uniforms() / 2)
  end
  local kinds, is_scattered = 3 * draw_uniforms(), ops.less(rng:uniform(0, 1, shape), draw_uniforms())
  return ops.where(ops.less(kinds, 1) * is_scattered + ops.greater(kinds, 2) * is_in_box, 0 / 0, batch)
end

return missing_entries

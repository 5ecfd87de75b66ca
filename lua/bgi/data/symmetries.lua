-- The flips and quarter turns of an image. Each of the eight is a transposition or none, and then a reversal of some
-- axes. It is encoded as three bits. In a volume they act on every slice along the first axis, and a fourth bit
-- reverses that axis. A list of symmetries denotes the group that they generate.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"

local FLIP_COLUMNS, FLIP_ROWS, TRANSPOSE, FLIP_SLICES = 1, 2, 4, 8
local GENERATORS = {
  flip_depth = FLIP_SLICES,
  flip_horizontal = FLIP_COLUMNS,
  flip_vertical = FLIP_ROWS,
  quarter_turns = TRANSPOSE | FLIP_COLUMNS,
}

---@param first integer
---@param second integer
---@return integer composition the first symmetry followed by the second
local function compose_symmetries(first, second)
  local flips = first & 3
  if second & TRANSPOSE ~= 0 then
    flips = flips >> 1 | (flips & 1) << 1
  end
  return (first & ~3 | flips) ~ second
end

---@param shape integer[] of a field
---@param symmetry integer
---@param spatial_rank? integer
---@return integer[][] ranges of each spatial axis
local function get_flip_ranges(shape, symmetry, spatial_rank)
  local rank, actual = axes.resolve_spatial_rank("dataset", shape, spatial_rank), check.format_shape(shape)
  if rank < 2 or symmetry & TRANSPOSE ~= 0 and shape[rank - 1] ~= shape[rank] then
    local message = "dataset: `augment` requires images for flips and square ones for quarter turns, but a field is %s"
    check.raise_error(message, actual)
  elseif rank < 3 and symmetry & FLIP_SLICES ~= 0 then
    check.raise_error("dataset: 'flip_depth' requires spatial_rank = 3, but the fields are images of %s", actual)
  end
  local ranges = {}
  for axis, bit in ipairs { table.unpack({ FLIP_SLICES, FLIP_ROWS, FLIP_COLUMNS }, 4 - rank) } do
    ranges[axis] = symmetry & bit ~= 0 and { -1, 1, -1 } or {}
  end
  return ranges
end

---@param field bgi.Tensor
---@param symmetry integer
---@param spatial_rank? integer
---@return bgi.Tensor
local function apply_symmetry(field, symmetry, spatial_rank)
  local ranges = get_flip_ranges(field:shape(), symmetry, spatial_rank)
  field = symmetry & TRANSPOSE ~= 0 and axes.move_axis(field, #ranges, #ranges - 1) or field
  return field:slice(table.unpack(ranges))
end

---Writes the variants of each original field to consecutive rows of `fields`.
---@param elements integer[]
---@param fields bgi.Tensor
---@param originals bgi.Tensor
---@param spatial_rank? integer
---@return bgi.Tensor fields
local function fill_batch(elements, fields, originals, spatial_rank)
  local source, transposed = originals:cast(fields:dtype()), nil
  for offset, symmetry in ipairs(elements) do
    local arguments = get_flip_ranges(arrays.get_example_shape(originals), symmetry, spatial_rank)
    transposed = transposed or symmetry & TRANSPOSE ~= 0 and axes.move_axis(source, #arguments + 1, #arguments)
    table.insert(arguments, symmetry & TRANSPOSE ~= 0 and transposed or source)
    fields:set({ offset, -1, #elements }, table.unpack(arguments))
  end
  return fields
end

---@package
---@param names string[]
---@param spatial_rank? integer
---@return { [integer]: (fun(field: bgi.Tensor): bgi.Tensor), fill: function } group with the identity first
local function generate_group(names, spatial_rank)
  local is_element, group = { [0] = true }, {}
  for _ = 1, 4 do -- every element is a product of at most four generators
    for _, name in pairs(names) do
      check.choice("dataset", "each of `augment`", name, check.get_sorted_keys(GENERATORS))
      for _, symmetry in ipairs(check.get_sorted_keys(is_element)) do
        is_element[compose_symmetries(symmetry, GENERATORS[name])] = true
      end
    end
  end
  for index, symmetry in ipairs(check.get_sorted_keys(is_element)) do
    group[index] = function(field)
      return apply_symmetry(field, symmetry, spatial_rank)
    end
  end
  group.fill = function(fields, originals)
    return fill_batch(check.get_sorted_keys(is_element), fields, originals, spatial_rank)
  end
  return group
end

return generate_group

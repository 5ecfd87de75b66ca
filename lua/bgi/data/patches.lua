-- The positions of patches in one large image. Overlapping patches are near duplicates, so no training patch overlaps a
-- held-out region, and two held-out patches share at most half of their elements.
--
-- The image is a grid of tiles of twice the patch's size, and up to a fifth of them, spread evenly, are held out. An
-- image of too few tiles holds out a strip at the end of one axis.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"

local patches = {}

local SETTINGS = {
  held_out_fraction = 0.2,
  min_tile_count = 10,
}

---@alias bgi.Region integer[][] the first and last index on each axis

---@param shape integer[] of the image
---@param patch integer[]
---@return bgi.Region training_region
---@return bgi.Region strip
local function split_strip(shape, patch)
  local axis, training_region, strip = 1, {}, {}
  for candidate_axis, size in ipairs(patch) do
    if size > (shape[candidate_axis] or 0) then
      local message = "dataset: a patch of %s does not fit in %s"
      check.raise_error(message, check.format_shape(patch), check.format_shape(shape))
    end
    axis = shape[candidate_axis] / size > shape[axis] / patch[axis] and candidate_axis or axis
    training_region[candidate_axis], strip[candidate_axis] = { 1, shape[candidate_axis] }, { 1, shape[candidate_axis] }
  end
  if #patch == 0 or shape[axis] < 2 * patch[axis] then
    local message = "dataset: an image of %s is too small to hold out a separate patch of %s; choose a smaller patch"
    check.raise_error(message, check.format_shape(shape), check.format_shape(patch))
  end
  local boundary = shape[axis] - math.max(math.floor(SETTINGS.held_out_fraction * shape[axis]), patch[axis])
  training_region[axis][2], strip[axis][1] = boundary, boundary + 1
  return training_region, strip
end

---@param region bgi.Region
---@param patch integer[]
---@param rng bgi.Rng
---@return bgi.Region
function patches.draw_patch(region, patch, rng)
  local ranges = {}
  for axis, size in ipairs(patch) do
    local first = rng:integer(region[axis][1], region[axis][2] - size + 1)
    ranges[axis] = { first, first + size - 1 }
  end
  return ranges
end

---@param index integer from 1, in row-major order
---@param counts integer[] on each axis
---@param get_range fun(axis: integer, coordinate: integer): integer[] for a coordinate from 0
---@return bgi.Region
local function locate_cell(index, counts, get_range)
  local ranges, remainder = {}, index - 1
  for axis = #counts, 1, -1 do
    ranges[axis], remainder = get_range(axis, remainder % counts[axis]), remainder // counts[axis]
  end
  return ranges
end

---@param region bgi.Region
---@param patch integer[]
---@param max_count integer
---@return bgi.Region[] patches on a lattice with a stride of half a patch
function patches.list_lattice_patches(region, patch, max_count)
  local counts, result = {}, {}
  for axis, size in ipairs(patch) do
    counts[axis] = (region[axis][2] - region[axis][1] + 1 - size) // ((size + 1) // 2) + 1
  end
  for position, index in ipairs(arrays.subsample_indices(arrays.count_elements(counts), max_count)) do
    result[position] = locate_cell(index, counts, function(axis, coordinate)
      local first = region[axis][1] + coordinate * ((patch[axis] + 1) // 2)
      return { first, first + patch[axis] - 1 }
    end)
  end
  return result
end

---@param shape integer[]
---@param patch integer[]
---@param max_count integer of the held-out patches
---@return fun(rng: bgi.Rng): bgi.Region draw_training_patch
---@return bgi.Region[] held_out_patches
function patches.split(shape, patch, max_count)
  local training_region, strip = split_strip(shape, patch)
  local tile, counts, whole_image = {}, {}, {}
  for axis, size in ipairs(patch) do
    tile[axis] = math.min(2 * size, shape[axis])
    counts[axis], whole_image[axis] = shape[axis] // tile[axis], { 1, shape[axis] }
  end
  local tile_count = arrays.count_elements(counts)
  if tile_count < SETTINGS.min_tile_count then
    return function(rng)
      return patches.draw_patch(training_region, patch, rng)
    end, patches.list_lattice_patches(strip, patch, max_count)
  end

  local held_out_patches, is_held_out = {}, {}
  local held_out_tile_count = math.min(math.floor(SETTINGS.held_out_fraction * tile_count), max_count)
  local tile_indices = arrays.subsample_indices(tile_count, held_out_tile_count)
  for _, index in ipairs(tile_indices) do
    local region = locate_cell(index, counts, function(axis, coordinate)
      return { coordinate * tile[axis] + 1, (coordinate + 1) * tile[axis] }
    end)
    local lattice = patches.list_lattice_patches(region, patch, max_count // #tile_indices)
    table.move(lattice, 1, #lattice, #held_out_patches + 1, held_out_patches)
    is_held_out[index - 1] = true
  end

  ---@param ranges bgi.Region
  ---@param axis integer
  ---@param offset integer the row-major index, from 0, over the earlier axes
  ---@return boolean
  local function overlaps_held_out_tile(ranges, axis, offset)
    if axis > #ranges then
      return is_held_out[offset] == true
    end
    local last = math.min((ranges[axis][2] - 1) // tile[axis], counts[axis] - 1)
    for coordinate = (ranges[axis][1] - 1) // tile[axis], last do
      if overlaps_held_out_tile(ranges, axis + 1, offset * counts[axis] + coordinate) then
        return true
      end
    end
    return false
  end

  return function(rng)
    local ranges
    repeat
      ranges = patches.draw_patch(whole_image, patch, rng)
    until not overlaps_held_out_tile(ranges, 1, 0)
    return ranges
  end, held_out_patches
end

---The split of format 1: the held-out patches are random too, and always come from the strip.
---@param shape integer[]
---@param patch integer[]
---@return fun(rng: bgi.Rng, is_held_out: boolean): bgi.Region
function patches.split_format_1(shape, patch)
  local training_region, strip = split_strip(shape, patch)
  return function(rng, is_held_out)
    return patches.draw_patch(is_held_out and strip or training_region, patch, rng)
  end
end

return patches

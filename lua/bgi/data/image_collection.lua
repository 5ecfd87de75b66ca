-- Images or volumes of any sizes as the source of patches: a list of tensors and paths, or a directory.
--
-- Many images hold out whole ones, which tests how a prior carries over to a new image. A few images each hold out
-- regions, as a single one does. An image contributes training patches in proportion to its area.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local file = require "bgi.io.file"
local files = require "bgi.io"
local patches = require "bgi.data.patches"
local lazy_batch = require "bgi.io.lazy_batch"

local SETTINGS = {
  images_per_held_out = 10,
}

local image_collection = {}

---@class (private) bgi.ImageCollection
---@field shapes integer[][]
---@field read fun(index: integer): bgi.Tensor

---@alias bgi.PatchLocation { image_index: integer, region: bgi.Region }

---A directory under a patch of three axes is the slices of one volume.
---@param input any
---@param patch? integer[]
---@return boolean
function image_collection.is_collection(input, patch)
  return patch ~= nil and
    (type(input) == "table" or type(input) == "string" and #patch == 2 and lazy_batch.is_directory(input))
end

---@param input string|(string|bgi.Tensor)[]
---@return (string|bgi.Tensor)[]
local function list_entries(input)
  if type(input) == "table" then
    return input
  end
  local paths = {}
  for index, name in ipairs(file.guard("read", input, lazy_batch.list_images, input)) do
    paths[index] = input .. "/" .. name
  end
  return paths
end

---@param name string
---@param shape integer[]
---@param first_shape integer[]
---@param patch integer[]
local function check_image_shape(name, shape, first_shape, patch)
  local actual = check.format_shape(shape)
  if #shape < #patch or shape[1] < patch[1] or shape[2] < patch[2] or patch[3] and shape[3] < patch[3] then
    check.raise_error("dataset: a patch of %s does not fit in %s, which is %s", check.format_shape(patch), name, actual)
  elseif not check.are_shapes_equal({ table.unpack(shape, #patch + 1) }, { table.unpack(first_shape, #patch + 1) }) then
    local message = "dataset: %s is %s, expected the channels of the first image, %s; see load = { grey = true }"
    check.raise_error(message, name, actual, check.format_shape(first_shape))
  end
end

---Reads each image once for its shape, and keeps none in memory.
---@param input string|(string|bgi.Tensor)[]
---@param patch integer[]
---@param load_options? bgi.LoadOptions
---@return bgi.ImageCollection
function image_collection.open(input, patch, load_options)
  local entries, shapes = list_entries(input), {}
  if #patch < 2 or #patch > 3 or #entries == 0 then
    local message = "dataset: %d images with a patch of %s, expected a list of images and patch = { rows, columns }"
    check.raise_error(message .. ", or volumes and three sides", #entries, check.format_shape(patch))
  end
  local function read_image(index)
    local entry = check.value("dataset", "image " .. index, entries[index], "tensor|string")
    return type(entry) == "string" and files.array(files.load(entry, load_options)) or entry
  end
  for index = 1, #entries do
    shapes[index] = read_image(index):shape()
    local name = type(entries[index]) == "string" and entries[index] or "image " .. index
    check_image_shape(name --[[@as string]], shapes[index], shapes[1], patch)
  end
  return { shapes = shapes, read = read_image }
end

---@param shapes integer[][]
---@param patch integer[]
---@param max_count integer of the held-out patches
---@return table<integer, boolean> is_held_out empty where each image holds out regions
local function select_held_out_images(shapes, patch, max_count)
  local can_split, is_held_out = #shapes < SETTINGS.images_per_held_out, {}
  for _, shape in ipairs(shapes) do
    local holds_two_patches = false
    for axis, length in ipairs(patch) do
      holds_two_patches = holds_two_patches or shape[axis] >= 2 * length
    end
    can_split = can_split and (#shapes == 1 or holds_two_patches)
  end
  local count = math.min(math.max(#shapes // SETTINGS.images_per_held_out, 1), max_count)
  for _, index in ipairs(can_split and {} or arrays.subsample_indices(#shapes, count)) do
    is_held_out[index] = true
  end
  return is_held_out
end

---@param shapes integer[][]
---@param patch integer[]
---@param max_count integer of the held-out patches
---@return fun(quantile: number, rng: bgi.Rng): bgi.PatchLocation locate_patch by a quantile of the training area
---@return bgi.PatchLocation[] held_out_patches
function image_collection.split(shapes, patch, max_count)
  local is_held_out = select_held_out_images(shapes, patch, max_count)
  local count_per_image = max_count // (next(is_held_out) and #check.get_sorted_keys(is_held_out) or #shapes)
  local training_images, held_out_patches, total_area = {}, {}, 0
  for index, shape in ipairs(shapes) do
    local whole_image, regions = {}, {}
    for axis = 1, #patch do
      whole_image[axis] = { 1, shape[axis] }
    end
    local function draw_region(rng)
      return patches.draw_patch(whole_image, patch, rng)
    end
    if is_held_out[index] then
      regions = patches.list_lattice_patches(whole_image, patch, count_per_image)
    elseif not next(is_held_out) then
      draw_region, regions = patches.split(shape, patch, count_per_image)
    end
    for _, region in ipairs(regions) do
      held_out_patches[#held_out_patches + 1] = { image_index = index, region = region }
    end
    if not is_held_out[index] then
      total_area = total_area + arrays.count_elements { table.unpack(shape, 1, #patch) }
      training_images[#training_images + 1] = { index = index, cumulative_area = total_area, draw_region = draw_region }
    end
  end
  local function locate_patch(quantile, rng)
    local low, high = 1, #training_images
    while low < high do
      local middle = (low + high) // 2
      if training_images[middle].cumulative_area < quantile * total_area then
        low = middle + 1
      else
        high = middle
      end
    end
    return { image_index = training_images[low].index, region = training_images[low].draw_region(rng) }
  end
  return locate_patch, held_out_patches
end

return image_collection

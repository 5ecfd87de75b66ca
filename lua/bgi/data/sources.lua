-- The sources of the fields of a data set. A source indexes its training fields from 1, and the held-out ones follow.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local files = require "bgi.io"
local image_collection = require "bgi.data.image_collection"
local ops = require "bgi.tensor"
local patches = require "bgi.data.patches"
local random = require "bgi.util.random"

local sources = {}

local SETTINGS = {
  max_held_out_count = 256,
  min_held_out_count = 32,
  max_held_out_elements = 1 << 20,
  rows_per_held_out = 10,
}

---@class (private) bgi.Source
---@field count integer of the training fields
---@field held_out_count integer
---@field get fun(index: integer): bgi.Tensor
---@field take? fun(indices: integer[]): bgi.Tensor many fields, faster than `get`
---@field row_indices? table<integer, integer> the stored row of each field whose index differs from it
---@field fill? fun(fields: bgi.Tensor): bgi.Tensor writes all the training fields, faster than `get`
---@field is_random? boolean whether each field is a random draw, so that the first few are a representative sample
---@field image? bgi.Tensor that the fields are cut from

---@param element_count integer of a field
---@return integer
local function get_max_held_out_count(element_count)
  local count = math.max(SETTINGS.max_held_out_elements // element_count, SETTINGS.min_held_out_count)
  return math.min(count, SETTINGS.max_held_out_count)
end

---@param name string
---@param value any
---@return bgi.Tensor
local function to_field(name, value)
  return ops.tensor(check.value("dataset", name, value, "tensor|table|number"))
end

---@param seed integer
---@return bgi.Rng
local function create_field_streams(seed)
  return random.new(seed):fork "dataset"
end

---Each field has its own random stream, so every access returns the same field.
---@package
---@param count integer
---@param generate_field fun(rng: bgi.Rng, index: integer): any
---@param seed integer
---@return bgi.Source
function sources.from_function(count, generate_field, seed)
  local streams = create_field_streams(seed)
  ---@param index integer
  ---@return bgi.Tensor
  local function get_field(index)
    return to_field("the function's result", generate_field(streams:fork(index), index))
  end
  local held_out_count = get_max_held_out_count(get_field(1):count())
  return { count = count, held_out_count = held_out_count, get = get_field, is_random = true }
end

---@package
---@param path string
---@param options? bgi.LoadOptions
---@return any rows a lazy reader if the format stores rows contiguously, and otherwise a tensor
function sources.open_rows(path, options)
  local has_row_reader, rows = pcall(files.rows, path, options)
  return has_row_reader and rows or files.array(files.load(path, options))
end

---Held-out rows are spread evenly, so that both parts of a sorted file hold every class. Each swaps its index with one
---of the last rows.
---@param row_count integer
---@param held_out_count integer
---@return table<integer, integer> row_indices
local function swap_held_out_rows(row_count, held_out_count)
  local rows, partner = arrays.subsample_indices(row_count, held_out_count), row_count - held_out_count
  local is_held_out, row_indices = {}, {}
  for _, row in ipairs(rows) do
    is_held_out[row] = true
  end
  for _, row in ipairs(rows) do
    if row <= row_count - held_out_count then
      repeat
        partner = partner + 1
      until not is_held_out[partner]
      row_indices[row], row_indices[partner] = partner, row
    end
  end
  return row_indices
end

---At most a tenth of the rows are held out.
---@package
---@param rows any a tensor, or the result of `open_rows`
---@param format? integer 1 holds out the last rows
---@return bgi.Source
function sources.from_rows(rows, format)
  local batch = ops.is_tensor(rows) and rows or nil
  if batch and batch:rank() == 0 or #rows < 2 then
    local actual = batch and check.describe_value(batch) or "one"
    check.raise_error("dataset: expected at least two fields, one per row, but got %s", actual)
  end
  local max_count = get_max_held_out_count(rows[1]:count())
  local held_out_count = math.min(max_count, math.max(#rows // SETTINGS.rows_per_held_out, 1))
  local row_indices = format == 1 and {} or swap_held_out_rows(#rows, held_out_count)
  local source = { count = #rows - held_out_count, held_out_count = held_out_count, row_indices = row_indices }
  function source.get(index)
    return rows[row_indices[index] or index]
  end
  source.take = batch and function(indices)
    local selected = {}
    for position, index in ipairs(indices) do
      selected[position] = row_indices[index] or index
    end
    return batch:take(selected)
  end
  return source
end

---Patches at random positions, and held-out ones from regions of their own.
---@package
---@param image bgi.Tensor
---@param patch integer[]
---@param count integer
---@param seed integer
---@param format? integer
---@return bgi.Source
function sources.from_patches(image, patch, count, seed, format)
  local shape = image:shape()
  local channel_count = axes.count_channels(shape, #patch)
  local held_out_count = get_max_held_out_count(arrays.count_elements(patch) * channel_count)
  local draw_patch, held_out_patches = patches.split(shape, patch, held_out_count)
  if format == 1 then
    draw_patch, held_out_patches = patches.split_format_1(shape, patch), {}
  end
  local streams = create_field_streams(seed)
  local source = { count = count, is_random = true, image = image }
  source.held_out_count = format == 1 and held_out_count or #held_out_patches
  ---@param index integer
  ---@return bgi.Tensor
  local function cut_patch(index)
    return image:slice(table.unpack(held_out_patches[index - count] or draw_patch(streams:fork(index), index > count)))
  end
  source.get = cut_patch
  function source.fill(fields)
    for index = 1, count do
      fields:set(index, cut_patch(index))
    end
    return fields
  end
  return source
end

---Patches of many images. Consecutive indices share an image, so a pass over them reads each image once.
---@package
---@param collection bgi.ImageCollection
---@param patch integer[]
---@param count integer
---@param seed integer
---@return bgi.Source
function sources.from_image_collection(collection, patch, count, seed)
  local channel_count = axes.count_channels(collection.shapes[1], #patch)
  local max_held_out_count = get_max_held_out_count(arrays.count_elements(patch) * channel_count)
  local locate_patch, held_out_patches = image_collection.split(collection.shapes, patch, max_held_out_count)
  local streams = create_field_streams(seed)
  local cached_index, image
  ---@param index integer
  ---@return bgi.Tensor
  local function cut_patch(index)
    local location = held_out_patches[index - count] or locate_patch((index - 0.5) / count, streams:fork(index))
    if location.image_index ~= cached_index then
      image, cached_index = collection.read(location.image_index), location.image_index
    end
    return image:slice(table.unpack(location.region))
  end
  return { count = count, held_out_count = #held_out_patches, get = cut_patch }
end

---Each training field is replaced by its variants, at consecutive indices. Held-out fields are unchanged.
---@package
---@param source bgi.Source
---@param variants { [integer]: (fun(field: bgi.Tensor, rng: bgi.Rng): any), fill?: function }
---@param seed integer
---@return bgi.Source
function sources.apply_augmentation(source, variants, seed)
  local count, streams = source.count * #variants, random.new(seed):fork "augment"
  local cached_index, original
  ---@param index integer
  ---@return bgi.Tensor
  local function get_field(index)
    if index > count then
      return source.get(index - count + source.count)
    end
    local original_index = (index - 1) // #variants + 1
    if original_index ~= cached_index then
      original, cached_index = source.get(original_index), original_index
    end
    local variant = variants[(index - 1) % #variants + 1]
    return to_field("the result of `augment`", variant(original:clone(), streams:fork(index)))
  end
  local fill = source.take and variants.fill and function(fields)
    return variants.fill(fields, source.take(arrays.make_range(1, source.count)))
  end
  return {
    count = count,
    held_out_count = source.held_out_count,
    get = get_field,
    fill = fill,
    is_random = source.is_random,
    image = source.image,
  }
end

---@package
---@param source bgi.Source
---@param transform fun(field: bgi.Tensor): any
---@return bgi.Source
function sources.apply_transform(source, transform)
  local get_field = source.get
  source.take, source.fill, source.get = nil, nil, function(index)
    return to_field("the result of `transform`", transform(get_field(index)))
  end
  return source
end

return sources

-- Data sets. They are lazy, so a script with a shipped network generates only the few examples that identify its data.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local cluster = require "bgi.util.cluster"
local compute_fingerprint = require "bgi.data.fingerprint"
local files = require "bgi.io"
local generate_symmetry_group = require "bgi.data.symmetries"
local image_collection = require "bgi.data.image_collection"
local ops = require "bgi.tensor"
local progress = require "bgi.util.progress"
local scaling = require "bgi.nn.scaling"
local sources = require "bgi.data.sources"
local system = require "bgi.core.system"

local SETTINGS = {
  max_elements_in_memory = 1 << 28,
  default_patch_count = 10000,
  default_copy_count = 8,
  max_copy_count = 1024,
  max_probed_fields = 64, -- in the identity; stored recipes depend on these three
  min_probed_fields = 4,
  max_probed_elements = 1 << 19,
  max_sampled_fields = 4096, -- in the content of a generated set that does not fit in memory
  max_sampled_elements = 1 << 24,
  dtype_sample_count = 8,
  min_reported_fields = 64, -- for a progress bar
  report_interval = 16,
}

---@class bgi.DatasetOptions: bgi.SpatialOptions
---@field seed? integer the seed of the data, independent of --seed (1)
---@field transform? fun(field: bgi.Tensor): bgi.Tensor applied to each field, such as a conversion to physical units
---@field patch? integer[] the size of the patches to cut from the source, which is then one or more large images
---@field count? integer of the patches (10000)
---@field augment? string[]|function "flip_horizontal", "flip_vertical", "flip_depth", "quarter_turns"; or f(field, rng)
---@field copies? integer the variants that such a function draws of each field (8)
---@field stream? boolean read or generate the fields for each batch, and cache none (if they would exceed 1 GB)
---@field load? bgi.LoadOptions for reading the files, such as `{ grey = true }`

local OPTIONS = {
  seed = { "integer", 1 },
  transform = { "function" },
  patch = { "shape" },
  count = { "count" },
  augment = { "function|table" },
  copies = { "count" },
  stream = { "boolean" },
  load = { "table" },
  spatial_rank = axes.SPATIAL_RANK_OPTION,
}

---Training fields of one shape, and held-out fields for validation.
---@class bgi.Dataset
---@field private input integer|bgi.Tensor|string|table
---@field private generate_field? function
---@field private options table
---@field private variants? function[]
---@field private format? integer
---@field private stored? any the rows, the image or the collection of images
---@field private dtype? "float32"|"float64"
---@field private source? bgi.Source
---@field private field_shape integer[]
---@field private cached_fields? bgi.Tensor
---@field private is_distributable? boolean
---@field private max_reported_count? integer
local Dataset = {}
Dataset.__index = Dataset

---@private
---@return any
function Dataset:open_stored()
  local input, options = self.input, self.options
  if not self.stored and image_collection.is_collection(input, options.patch) then
    self.stored = image_collection.open(input --[[@as string|table]], options.patch, options.load)
  elseif type(input) == "string" and not self.stored then
    self.stored = options.patch and files.array(files.load(input, options.load))
      or sources.open_rows(input, options.load)
  end
  return self.stored or input
end

---The same data as format 1 split and stored them: the last rows held out, and always float32.
---@package
---@return bgi.Dataset
function Dataset:as_format_1()
  local view = { input = self.input, generate_field = self.generate_field }
  view.options, view.variants = self.options, self.variants
  view.stored, view.format, view.dtype = self:open_stored(), 1, "float32"
  return setmetatable(view, Dataset)
end

---@package
---@return bgi.Source
function Dataset:get_source()
  if not self.source then
    local options = self.options
    local source
    if self.generate_field then
      source = sources.from_function(self.input --[[@as integer]], self.generate_field, options.seed)
    elseif options.patch then
      local count = options.count or SETTINGS.default_patch_count
      local is_collection = image_collection.is_collection(self.input, options.patch)
      local from_patches = is_collection and sources.from_image_collection or sources.from_patches
      source = from_patches(self:open_stored(), options.patch, count, options.seed, self.format)
    else
      source = sources.from_rows(self:open_stored(), self.format)
    end
    source = options.transform and sources.apply_transform(source, options.transform) or source
    source = self.variants and sources.apply_augmentation(source, self.variants, options.seed) or source
    self.field_shape = source.get(1):shape()
    if options.spatial_rank then
      axes.resolve_spatial_rank("dataset", self.field_shape, options.spatial_rank)
    end
    self.source = source
  end
  return self.source
end

---Returns one field, the same at every call. The held-out fields follow the training ones.
---@param index integer
---@return bgi.Tensor
function Dataset:get(index)
  local source = self:get_source()
  index = check.value("dataset", "the index", index, "count")
  if index > source.count + source.held_out_count and not source.is_random then
    check.raise_error("dataset: the index is %d, expected at most %d", index, source.count + source.held_out_count)
  end
  local field = source.get(index)
  if not check.are_shapes_equal(field:shape(), self.field_shape) then
    local actual, expected = check.format_shape(field:shape()), check.format_shape(self.field_shape)
    check.raise_error("dataset: field %d has shape %s, expected %s as for the first field", index, actual, expected)
  end
  return field
end

---Returns the shape of one field.
---@return integer[]
function Dataset:shape()
  self:get_source()
  return { table.unpack(self.field_shape) }
end

---Returns the option `spatial_rank` of a function that reads the data set, or else that of the data set.
---@package
---@param function_name string
---@param spatial_rank? integer
---@return integer? spatial_rank nil if neither has one
function Dataset:merge_spatial_rank(function_name, spatial_rank)
  local own_rank = self.options.spatial_rank
  if spatial_rank and own_rank and spatial_rank ~= own_rank then
    check.raise_error("%s: spatial_rank is %d, expected %d as in the data set", function_name, spatial_rank, own_rank)
  end
  return spatial_rank or own_rank
end

---Returns the number of training fields.
---@return integer
function Dataset:count()
  return self:get_source().count
end

---Returns whether training reads or generates the fields for each batch, and caches none.
---@return boolean
function Dataset:streamed()
  if self.options.stream ~= nil then
    return self.options.stream
  end
  return self:count() > SETTINGS.max_elements_in_memory // arrays.count_elements(self:shape())
end

---Returns float32, unless it cannot resolve the fields' variation, as beside a large offset.
---@private
---@return "float32"|"float64"
function Dataset:get_dtype()
  if not self.dtype then
    local fields, count = {}, math.min(SETTINGS.dtype_sample_count, self:count())
    local is_random = self:get_source().is_random
    local indices = is_random and arrays.make_range(1, count) or arrays.subsample_indices(self:count(), count)
    for row, index in ipairs(indices) do
      fields[row] = self:get(index)
    end
    self.dtype = scaling.select_dtype(ops.stack(fields))
  end
  return self.dtype
end

---@param fields bgi.Tensor
---@return bgi.Tensor
local function check_finite(fields)
  -- A finite sum proves it in one pass, but large finite elements can overflow the sum.
  local is_finite = arrays.is_all_finite(fields:sum())
    or arrays.is_all_finite(fields:min()) and arrays.is_all_finite(fields:max())
  if not is_finite then
    check.raise_error "dataset: a field holds NaN, an infinity or a number too large for float32"
  end
  return fields
end

---@private
---@param count integer
---@param get_index fun(row: integer): integer
---@param is_quiet? boolean
---@return bgi.Tensor
function Dataset:gather_fields(count, get_index, is_quiet)
  local fields = ops.zeros(arrays.make_batch_shape(count, self:shape()), self:get_dtype())
  self.is_distributable = self.is_distributable or cluster.can_distribute(function() return self:get(1) end)
  local replicated_count = self.is_distributable and 0 or count
  -- Only a count larger than all earlier ones shows a progress bar, so that streamed batches do not.
  local is_reported = not is_quiet and count > (self.max_reported_count or SETTINGS.min_reported_fields)
  local bar = is_reported and progress("making fields", count)
  self.max_reported_count = bar and count or self.max_reported_count
  local function get_field(row)
    return self:get(get_index(row))
  end
  for row, field in cluster.each(count, get_field, replicated_count) do
    fields:set(row, field)
    if bar and row % SETTINGS.report_interval == 0 then
      bar:update(row)
    end
  end
  if bar then
    bar:finish()
  end
  return check_finite(fields)
end

---@package
---@param first integer
---@param count integer
---@param is_quiet? boolean shows no progress
---@return bgi.Tensor
function Dataset:read_range(first, count, is_quiet)
  local take, last = self:get_source().take, first + count - 1
  if self.cached_fields and last <= #self.cached_fields then
    return self.cached_fields:slice { first, last }
  end
  if take then
    return check_finite(take(arrays.make_range(first, last)):cast(self:get_dtype()))
  end
  return self:gather_fields(count, function(row)
    return first + row - 1
  end, is_quiet)
end

---Returns the fields at the given indices, one per row, in the dtype of `fields`.
---@param indices integer[]
---@return bgi.Tensor
function Dataset:take(indices)
  return self:gather_fields(#check.value("dataset", "the indices", indices, "table"), function(row)
    return indices[row]
  end)
end

---Returns a representative sample of at most `count` training fields, one per row, in the dtype of `fields`.
---@param count integer
---@return bgi.Tensor
function Dataset:sample(count)
  count = math.min(check.value("dataset", "the count", count, "count"), self:count())
  if self:get_source().is_random then
    return self:read_range(1, count)
  end
  return self:take(arrays.subsample_indices(self:count(), count))
end

---Returns all training fields, one per row: as float32, or float64 if an offset exceeds 1,000 times their variation.
---@return bgi.Tensor
function Dataset:fields()
  local fill = self:get_source().fill
  if fill and not self.cached_fields then
    local batch_shape = arrays.make_batch_shape(self:count(), self:shape())
    self.cached_fields = check_finite(fill(ops.zeros(batch_shape, self:get_dtype())))
  end
  self.cached_fields = self.cached_fields or self:read_range(1, self:count())
  return self.cached_fields
end

---Returns the held-out fields: further draws of a function, evenly spaced rows, or patches of separate regions.
---@return bgi.Tensor
function Dataset:validation()
  return self:read_range(self:count() + 1, self:get_source().held_out_count)
end

---@private
---@return boolean
function Dataset:is_absent()
  local path = self.input
  if self.source or type(path) ~= "string" then
    return false
  end
  return not system.exists(path) and not system.exists(path:match "^(.+):" or path) -- as in "scans.mat:images"
end

---A quick summary in the form of format 1, which every stored recipe holds. `get_content` covers the rest.
---@package
---@return table? identity nil when the file is absent
function Dataset:compute_identity()
  if self:is_absent() then
    return nil
  end
  local view = self:as_format_1()
  local source = view:get_source()
  local probed_count = SETTINGS.max_probed_elements // arrays.count_elements(view:shape())
  probed_count = math.min(math.max(probed_count, SETTINGS.min_probed_fields), SETTINGS.max_probed_fields)
  local is_sampled = source.is_random or view:streamed()
  local identity = compute_fingerprint(is_sampled and view:sample(probed_count) or view:fields())
  identity.count, identity.shape = source.count, view:shape()
  identity.image = source.image and compute_fingerprint(check_finite(source.image:cast "float32"))
  return identity
end

---What training reads. Generated fields that could never be in memory are represented by a sample and by their code.
---@package
---@return table content a bgi.TrainingContent, without `probe_layers`
function Dataset:get_content()
  local source, size, options = self:get_source(), arrays.count_elements(self:shape()), self.options
  local is_sampled = source.is_random and source.count > SETTINGS.max_elements_in_memory // size
  local max_count = arrays.limit_count(SETTINGS.max_sampled_fields, size, SETTINGS.max_sampled_elements)
  local sample_count = math.min(max_count, source.count)
  return {
    count = is_sampled and sample_count or source.count,
    held_out_indices = { source.count + 1, source.count + source.held_out_count },
    element_count = size,
    functions = is_sampled and { make = self.generate_field, options = options, image = source.image } or {},
    load = not self:streamed() and function()
      self:fields()
    end or nil,
    read = function(first, last)
      return { self:read_range(first, last - first + 1, true) }
    end,
  }
end

---@private
---@return string
function Dataset:__tostring()
  return ("dataset of %d fields, each %s"):format(self:count(), check.format_shape(self:shape()))
end

---@param options table
---@return function[]?
local function create_variants(options)
  local is_function = type(options.augment) == "function" or getmetatable(options.augment) ~= nil
  if options.copies and not is_function then
    check.raise_error("dataset: copies = %d requires `augment` to be a function", options.copies)
  elseif (options.copies or 0) > SETTINGS.max_copy_count then
    check.raise_error("dataset: copies must be at most %d, but is %d", SETTINGS.max_copy_count, options.copies)
  elseif not is_function then
    return options.augment and generate_symmetry_group(options.augment, options.spatial_rank)
  end
  local variants = {}
  for index = 1, options.copies or SETTINGS.default_copy_count do
    variants[index] = options.augment
  end
  return variants
end

---A data set: `count` fields that a function draws, the rows of a tensor or of a file, the images of a directory, or
---patches of one large image, or of a list or a directory of images of any sizes.
---@param source integer|bgi.Tensor|string|table a count, a tensor, a path that `bgi.load` reads, or a list of images
---@param make? function|bgi.DatasetOptions after a count, function(rng, index) draws one field; otherwise the options
---@param options? bgi.DatasetOptions
---@return bgi.Dataset
local function dataset(source, make, options)
  if getmetatable(source) == Dataset and make == nil then
    return source --[[@as bgi.Dataset]]
  end
  local kinds = type(make) == "table" and make.patch and "count|tensor|string|table" or "count|tensor|string"
  local self = { input = check.value("dataset", "the source", source, kinds) }
  if type(source) == "number" then
    self.generate_field = check.value("dataset", "the second argument", make, "function")
  end
  self.options = check.options("dataset", not self.generate_field and make or options, OPTIONS)
  if self.generate_field and self.options.patch or self.options.count and not self.options.patch then
    check.raise_error "dataset: `patch` requires one large image, as a tensor or a path, and `count` requires `patch`"
  end
  self.variants = create_variants(self.options)
  return setmetatable(self, Dataset)
end

return dataset

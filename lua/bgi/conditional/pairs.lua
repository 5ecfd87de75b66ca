-- Training pairs: fields, each with a measurement that is stored, computed by a forward model, or simulated. Noise and
-- simulations are redrawn at every use. Fields that do not fit in memory are regenerated for each batch.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local cluster = require "bgi.util.cluster"
local dataset = require "bgi.data.dataset"
local files = require "bgi.io"
local missing_entries = require "bgi.conditional.missing_entries"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local system = require "bgi.core.system"

local SETTINGS = {
  max_elements_in_memory = 1 << 28,
  probed_pair_count = 8, -- stored recipes depend on this
}

---@class (private) bgi.Pairs
---@field data bgi.Dataset
---@field count integer of the training pairs; the held-out ones follow them
---@field held_out_count integer
---@field shape integer[] of a field
---@field measurement_shape integer[]
---@field in_memory? boolean
---@field validation_count? integer per training, if not the default
---@field noise? bgi.Noise
---@field dtype "float32"|"float64" of the measurements
---@field allows_missing boolean whether NaN marks a missing entry of a measurement
---@field private row_indices table<integer, integer> the stored row of each field whose index differs from it
---@field private simulate? function
---@field private forward? function
---@field private stored? bgi.Tensor
---@field private cached? bgi.Tensor
local Pairs = {}
Pairs.__index = Pairs

---@param source { allows_missing?: boolean }
---@param measurements bgi.Tensor
---@return bgi.Tensor
function Pairs.check_finite(source, measurements)
  if source.allows_missing and not arrays.is_all_finite(missing_entries.fill_zeros(measurements)) then
    check.raise_error "a measurement holds an infinity, expected finite values, or NaN for missing entries"
  elseif not source.allows_missing and not arrays.is_all_finite(measurements) then
    check.raise_error "cwgan: a measurement holds NaN or an infinity; mark missing data by a fill value or a mask"
  end
  return measurements
end

---Returns a batch of measurements in a form that a recipe can summarize.
---@param source { allows_missing?: boolean }
---@param measurements bgi.Tensor
---@return bgi.Tensor
function Pairs.to_finite(source, measurements)
  return source.allows_missing and missing_entries.append_mask(measurements) or measurements
end

---@param input bgi.Tensor|string
---@return bgi.Tensor
local function load_array(input)
  return files.array(type(input) == "string" and files.load(input) or input)
end

---@param options { simulate?: function, forward?: function, allows_missing?: boolean }
---@param field bgi.Tensor
---@param rng? bgi.Rng
---@param index? integer of the field
---@return bgi.Tensor
function Pairs.compute_measurement(options, field, rng, index)
  field = field:cast "float64"
  local result = options.forward and options.forward(field)
    or options.simulate and options.simulate(field, rng, math.tointeger(index))
  result = options.allows_missing and result ~= result and ops.tensor(result) or result
  local name = options.forward and "the result of `forward`" or "the result of `simulate`"
  return ops.tensor(check.value("cwgan", name, result, "tensor|table|number"))
end

---@private
---@param fields bgi.Tensor
---@param rng? bgi.Rng
---@param indices? integer[]
---@return bgi.Tensor
function Pairs:compute_measurements(fields, rng, indices)
  local batch = ops.zeros(arrays.make_batch_shape(#fields, self.measurement_shape), self.dtype)
  local replicated_count = self.forward and 0 or #fields -- simulations draw from one stream, so their order matters
  local function compute_row(row)
    local index = indices and (self.row_indices[indices[row]] or indices[row])
    return Pairs.compute_measurement(self, fields[row], rng, index)
  end
  for row, y in cluster.each(#fields, compute_row, replicated_count) do
    local message = "cwgan: a measurement has shape %s, expected %s as for the first one"
    arrays.check_shape(message, y:shape(), self.measurement_shape)
    batch:set(row, y)
  end
  return self:check_finite(batch)
end

---@private
---@param clean bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function Pairs:add_noise(clean, rng)
  return self.noise and self.noise:add(clean, rng):cast(self.dtype) or clean
end

---Returns batches of the pairs at the given indices, in physical units.
---@param indices integer[]
---@param rng bgi.Rng
---@return bgi.Tensor fields
---@return bgi.Tensor measurements
---@return bgi.Tensor clean the measurements before `noise`
function Pairs:get_pairs(indices, rng)
  local fields = self.data:take(indices)
  local clean = self.stored and self.stored:take(indices) or self:compute_measurements(fields, rng, indices)
  return fields, self:add_noise(clean, rng), clean
end

---Returns the indices of a representative sample of at most `count` training pairs.
---@param count integer
---@param _? boolean whether the training has finished
---@return integer[]
function Pairs:select_indices(count, _)
  return arrays.subsample_indices(self.count, count)
end

---Returns every training field's measurement before `noise`, if these are deterministic and fit in memory.
---@return bgi.Tensor?
function Pairs:get_clean_measurements()
  local element_count = self.count * arrays.count_elements(self.measurement_shape)
  local fits_in_memory = self.in_memory and element_count <= SETTINGS.max_elements_in_memory
  if self.forward and fits_in_memory and not self.cached then
    self.cached = self:compute_measurements(self.data:fields())
  end
  return self.stored or self.cached
end

---Returns a random batch of training pairs.
---@param size integer
---@param rng bgi.Rng
---@param _ integer the round
---@return bgi.Tensor fields
---@return bgi.Tensor measurements
function Pairs:draw_batch(size, rng, _)
  local indices = rng:integer(1, self.count, { size })
  if not self.in_memory then
    local fields, measurements = self:get_pairs(indices:totable(), rng)
    return fields, measurements
  end
  local fields, clean = self.data:fields():take(indices), self:get_clean_measurements()
  clean = clean and clean:take(indices) or self:compute_measurements(fields, rng, indices:totable())
  return fields, self:add_noise(clean, rng)
end

---Returns the SD of the noise, if it is Gaussian and independent.
---@param options { noise?: bgi.Noise }
---@return number|bgi.Tensor|nil
function Pairs.get_gaussian_sd(options)
  return options.noise and options.noise.name == "gaussian" and options.noise.sd --[[@as number]] or nil
end

---Returns the summary of the pairs for a recipe, or nil if a data file is absent.
---@param options table
---@return table?
function Pairs.compute_identity(options)
  local stored = options.measurements
  local is_absent = type(stored) == "string" and not (system.exists(stored) or system.exists(stored:match "^[^:]*"))
  if stored and options.allows_missing and not is_absent then
    stored = missing_entries.fill_zeros(Pairs.check_finite(options, load_array(stored)))
  end
  stored = stored and dataset(stored)
  local identity = { fields = options.data:compute_identity(), stored = stored and stored:compute_identity() }
  if not identity.fields or stored and not identity.stored then
    return nil
  end
  local data = options.data:as_format_1()
  stored = stored and stored:as_format_1()
  local count = math.min(SETTINGS.probed_pair_count, data:count(), stored and stored:count() or math.huge)
  identity.measurements = dataset(count, function(rng, index)
    local clean = stored and stored:get(index) or Pairs.compute_measurement(options, data:get(index), rng, index)
    local noisy = Pairs.check_finite(options, options.noise and options.noise:add(clean, rng) or clean)
    return options.allows_missing and missing_entries.fill_zeros(noisy) or noisy
  end):compute_identity()
  return identity
end

---Returns every field with its measurement, before and after one draw of the noise. That covers every value of
---`forward` that training uses, but only one of the results that `simulate` can give.
---@return table content a bgi.TrainingContent, without `probe_layers`
function Pairs:get_content()
  local content = self.data:get_content()
  local read_fields, load_fields = content.read, content.load
  content.element_count = content.element_count + arrays.count_elements(self.measurement_shape)
  content.functions.simulate, content.functions.noise = self.simulate, self.noise
  content.functions.forward = content.count < self.count and self.forward or nil
  content.functions.stored = content.count < self.count and self.stored or nil
  content.load = load_fields and function()
    load_fields()
    self:get_clean_measurements()
  end
  function content.read(first, last)
    local fields, rng = read_fields(first, last)[1], random.new(0):fork(first)
    local precomputed = self.stored or last <= self.count and self.cached
    local clean = precomputed and precomputed:slice { first, last }
      or self:compute_measurements(fields, rng, arrays.make_range(first, last))
    return { fields, self:to_finite(clean), self.noise and self:to_finite(self:add_noise(clean, rng)) }
  end
  return content
end

---Reads the stored measurements, in the order of the data set's indices.
---@private
---@param input bgi.Tensor|string
---@param format? integer
function Pairs:load_measurements(input, format)
  local stored = load_array(input)
  local field_count = self.count + self.held_out_count
  if #stored ~= field_count then
    check.raise_error("cwgan: there are %d fields, held-out ones included, but %d measurements", field_count, #stored)
  end
  local rows = arrays.make_range(1, #stored)
  for index, row in pairs(self.row_indices) do
    rows[index] = row
  end
  self.dtype = format == 1 and "float32" or scaling.select_dtype(missing_entries.impute(stored))
  self.stored = self:check_finite(stored:cast(self.dtype):take(rows))
  self.measurement_shape = self.stored[1]:shape()
end

---@param options table
---@param rng bgi.Rng
---@return bgi.Pairs
function Pairs.new(options, rng)
  local data = options.data
  local self = setmetatable({
    data = data,
    count = data:count(),
    held_out_count = data:get_source().held_out_count,
    shape = data:shape(),
    in_memory = not data:streamed(),
    forward = options.forward,
    simulate = options.simulate,
    noise = options.noise,
    allows_missing = options.allows_missing,
    row_indices = data:get_source().row_indices or {},
  }, Pairs)
  if options.measurements then
    self:load_measurements(options.measurements, options.format)
    return self
  end
  self.measurement_shape = Pairs.compute_measurement(self, data:get(1), rng, self.row_indices[1] or 1):shape()
  self.dtype = "float64"
  local _, sample = self:get_pairs(arrays.make_range(1, math.min(SETTINGS.probed_pair_count, self.count)), rng)
  self.dtype = options.format == 1 and "float32" or scaling.select_dtype(missing_entries.impute(sample))
  return self
end

return Pairs

-- A trained conditional network: a generator that maps a measurement and a vector of standard normals to a field.

local Networks = require "bgi.conditional.diffusion.networks"
local Warnings = require "bgi.diagnostics.warnings"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local compression = require "bgi.conditional.compression"
local encoding = require "bgi.conditional.encoding"
local files = require "bgi.io"
local missing_entries = require "bgi.conditional.missing_entries"
local model_file = require "bgi.io.model_file"
local network = require "bgi.nn.network"
local create_fit = require "bgi.fit"
local novelty = require "bgi.conditional.novelty"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local residuals = require "bgi.diagnostics.residuals"
local scaling = require "bgi.nn.scaling"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local SETTINGS = {
  max_batch_elements = 1 << 24,
  max_draws = 1 << 24,
  max_redraw_count = 10, -- of a draw outside the prior's bounds
  residual_draw_count = 64,
  max_spread_ratio = 1.5, -- of the validation error to the posterior SD
  min_spread_ratio = 0.6,
  min_spread = 1e-4, -- keeps that ratio near 1 for a problem with no uncertainty
}

---@class bgi.ConditionalModel
---@field latent integer
---@field shape integer[] of a field
---@field measurement_shape integer[]
---@field generator bgi.Network
---@field scaling bgi.Scaling
---@field perturbation number the default SD of the measurement's perturbation
---@field validation { round: integer, score: number, error: number, spread: number } of the selected weights
---@field recipe? table the training configuration
---@field forward? function for the residual of the draws; not saved
---@field noise? bgi.Noise against which that residual is tested; not saved
---@field focus? { data: bgi.Tensor } the one measurement that it was trained for
---@field package kind "cwgan"|"conditional_diffusion"
---@field package diffusion? bgi.DiffusionNetworks for which `generator` is the denoiser
---@field package encoding bgi.Encoding
---@field package novelty bgi.Novelty
---@field package generate bgi.Compiled
local Model = {}
Model.__index = Model

---@private
---@param function_name string
---@param y any
---@return bgi.Tensor
function Model:parse_measurement(function_name, y)
  if getmetatable(self) ~= Model then
    check.raise_error("%s: call it with a colon, as model:%s(y)", function_name, function_name)
  end
  y = check.value(function_name, "the measurement", y, "tensor|table|number")
  y = type(y) == "table" and y[1] == nil and files.array(y) or ops.tensor(y)
  if y:count() == 1 and arrays.count_elements(self.measurement_shape) == 1 then
    y = y:reshape(self.measurement_shape)
  elseif not check.are_shapes_equal(y:shape(), self.measurement_shape) then
    local actual, expected = check.format_shape(y:shape()), check.format_shape(self.measurement_shape)
    check.raise_error("%s: the measurement has shape %s, expected %s as in training", function_name, actual, expected)
  end
  local unexpected_count = (ops.isnan(y) * (1 - (self.encoding.can_be_missing or 0))):sum():item()
  if self.diffusion and unexpected_count > 0 then
    local message = "%s: the measurement has %d NaN entries that were never missing in training, expected 0; train "
      .. "with `missing = true`"
    check.raise_error(message, function_name, unexpected_count)
  elseif not arrays.is_all_finite(self.diffusion and missing_entries.fill_zeros(y) or y) then
    check.raise_error("%s: the measurement holds NaN or an infinity, expected only finite values", function_name)
  end
  return y:cast "float64"
end

---@private
---@param y bgi.Tensor
---@param count integer
---@param sd number
---@param rng bgi.Rng
---@return bgi.Tensor z
---@return bgi.Tensor encoded the perturbed measurement of each draw, or a batch of one if `sd` is 0
function Model:draw_inputs(y, count, sd, rng)
  local z = rng:normal({ count, self.latent }, "float32")
  local shape = arrays.make_batch_shape(count, self.measurement_shape)
  return z, encoding.apply(self.encoding, sd > 0 and y + sd * rng:normal(shape) or ops.stack { y })
end

---@private
---@param y bgi.Tensor
---@param count integer
---@param sd number
---@param rng bgi.Rng
---@param redraw_count integer
---@return bgi.Tensor
function Model:draw_chunk(y, count, sd, rng, redraw_count)
  local z, encoded = self:draw_inputs(y, count, sd, rng)
  -- With no perturbation the draws share y, so the layers that z does not reach run once.
  local fields, is_rejected = self.generate(compile.each(z), sd > 0 and compile.each(encoded) or encoded[1])
  local rejected_count = is_rejected and math.floor(is_rejected:sum():item()) or 0
  if rejected_count > 0 and redraw_count > 0 then
    local replacements = self:draw_chunk(y, rejected_count, sd, rng, redraw_count - 1)
    for row, index in ipairs(arrays.find_largest(is_rejected, rejected_count)) do
      fields:set(index, replacements[row])
    end
  end
  return fields
end

---@private
---@param y bgi.Tensor
---@param count integer
---@param sd number
---@param rng bgi.Rng
---@return bgi.Tensor
function Model:draw_batch(y, count, sd, rng)
  -- The latent vector of a diffusion model is many times larger than its field.
  local chunk_size = self.diffusion and arrays.limit_count(count, self.latent, SETTINGS.max_batch_elements) or count
  local chunks = {}
  for first = 1, count, chunk_size do
    local size = math.min(chunk_size, count - first + 1)
    chunks[#chunks + 1] = self:draw_chunk(y, size, sd, rng, SETTINGS.max_redraw_count)
  end
  return chunks[2] and ops.concat(chunks) or chunks[1]
end

---@private
---@param y bgi.Tensor
---@param options { draws: integer, perturbation: number, seed: integer }
---@return fun(indices: integer[]): bgi.Tensor
function Model:create_draw_reader(y, options)
  local rng, sd = random.new(options.seed):fork "cwgan", options.perturbation
  local element_count = math.max(arrays.count_elements(self.shape), sd > 0 and y:count() or 0)
  if options.draws * element_count <= SETTINGS.max_batch_elements then
    local draws = self:draw_batch(y, options.draws, sd, rng)
    return function(indices)
      return draws:take(indices)
    end
  end
  -- The draws do not fit in memory, so each has its own random stream and is regenerated on access.
  return function(indices)
    local z, encoded = {}, {}
    for row, index in ipairs(indices) do
      z[row], encoded[row] = self:draw_inputs(y, 1, sd, rng:fork(index))
    end
    return (self.generate(compile.each(ops.concat(z)), compile.each(ops.concat(encoded))))
  end
end

---@package
---@param warnings bgi.Warnings
---@return number
function Model:check_calibration(warnings)
  local metrics = self.validation
  local ratio = (metrics.error + SETTINGS.min_spread) / (metrics.spread + SETTINGS.min_spread)
  warnings:add(
    ratio > SETTINGS.max_spread_ratio,
    "the network's spread has collapsed: on held-out pairs its error is %.3g times its SD; see that z reaches the "
    .. "generator's layers, and train for more rounds or with a larger `score`",
    ratio
  )
  warnings:add(
    ratio < SETTINGS.min_spread_ratio,
    "the network's spread is too wide: on held-out pairs its error is only %.2g times its SD; train for more rounds",
    ratio
  )
  return ratio
end

---Tests the residual of some draws against the noise. The network was trained on that noise, and the
---out-of-distribution test detects a different one, so a misfit is attributed to the network.
---@private
---@param data bgi.Tensor
---@param draws bgi.Tensor
---@param diagnostics table<string, number> receives the diagnostics of the residual
---@param warnings bgi.Warnings
---@return bgi.Measurement[]
function Model:check_residual(data, draws, diagnostics, warnings)
  local predictions = {}
  for row = 1, #draws do
    predictions[row] = ops.tensor(self.forward(draws[row])):cast "float64"
  end
  if not self.noise then
    return { { data = data, prediction = ops.stack(predictions):mean(1) } }
  end
  local report = residuals.check_predictions(self.noise, data, ops.stack(predictions), "the conditional network")
  tree.merge(diagnostics, report.diagnostics)
  warnings:add(
    #report.warnings > 0,
    "the draws miss the data: their residual is %.3g noise SDs, and not distributed as the noise is; the conditional "
    .. "network, an approximation, is inaccurate here; look at residual.png, and train for more rounds or on fields "
    .. "like this one, or sample with bgi.posterior",
    report.diagnostics.residual_ratio
  )
  return report.measurements
end

---@class bgi.ConditionalSampleOptions
---@field draws? integer (1000)
---@field perturbation? number the SD of the noise that each draw adds to the measurement (`model.perturbation`)
---@field seed? integer (the run's)

---Samples the posterior for a measurement. The fit is not trusted if the measurement is out of distribution, if the
---network was miscalibrated on held-out pairs, or if the model has its `forward` and the draws do not fit the data.
---@param y bgi.Tensor|number[]|number
---@param options? bgi.ConditionalSampleOptions
---@return bgi.Fit
function Model:sample(y, options)
  local start_time, data = system.now(), Model.parse_measurement(self, "sample", y)
  local settings = check.options("sample", options, {
    draws = { "count", 1000 },
    perturbation = { "nonnegative", self.perturbation },
    seed = { "integer", random.current_seed() },
  })
  if settings.draws < 2 or settings.draws > SETTINGS.max_draws then
    check.raise_error("sample: draws must be between 2 and %d, but is %d", SETTINGS.max_draws, settings.draws)
  end
  local fields, warnings = self:create_draw_reader(data, settings), Warnings.new()
  local diagnostics = novelty.check_measurement(self.novelty, compression.apply(self.encoding, data), warnings)
  diagnostics.validation_spread_ratio = self:check_calibration(warnings)
  warnings:add(
    self.focus ~= nil and (missing_entries.fill_zeros(data - self.focus.data):norm():item() > 0
      or (ops.isnan(data) - ops.isnan(self.focus.data)):norm():item() > 0),
    "the training was focused on another measurement; train with this one as focus.data, or without `focus`"
  )
  local measurements = { { data = data } }
  if self.forward then
    local draws = fields(arrays.subsample_indices(settings.draws, SETTINGS.residual_draw_count))
    measurements = self:check_residual(data, draws, diagnostics, warnings)
  end
  return create_fit {
    method = self.kind == "cwgan" and "conditional network" or "conditional diffusion",
    approximation = "the conditional network",
    scale = self.scaling.kind,
    fields = fields,
    count = settings.draws,
    measurements = measurements,
    diagnostics = diagnostics,
    warnings = warnings,
    settings = settings,
    seed = settings.seed,
    start_time = start_time,
  }
end

---Returns posterior fields for a measurement, one per row, without moments or diagnostics.
---@param y bgi.Tensor|number[]|number
---@param count integer
---@param rng? bgi.Rng
---@param perturbation? number its SD (`model.perturbation`)
---@return bgi.Tensor
function Model:draw(y, count, rng, perturbation)
  y = Model.parse_measurement(self, "draw", y)
  return self:draw_batch(
    y,
    check.value("draw", "the count", count, "count"),
    check.value("draw", "the perturbation", perturbation or self.perturbation, "nonnegative"),
    check.value("draw", "the generator", rng or random.default "cwgan", "rng")
  )
end

---Writes the network as a .safetensors file, for `bgi.load_model` or the `pretrained` option.
---@param path string
function Model:save(path)
  local header = { kind = self.kind, generator = self.generator.layers }
  for _, name in ipairs { "latent", "shape", "measurement_shape", "scaling", "perturbation", "validation", "recipe" } do
    header[name] = self[name]
  end
  local tensors = { generator = self.generator.weights, encoding = self.encoding, novelty = self.novelty }
  if self.diffusion then
    header.encoder, tensors.coordinates = self.diffusion.encoder.layers, self.diffusion.coordinates
    tensors.focus = self.focus
  end
  model_file.write(path, header, tensors)
end

---@private
---@return string
function Model:__tostring()
  local shapes = { check.format_shape(self.measurement_shape), check.format_shape(self.shape) }
  return ("conditional network from %s to %s, latent %d\n%s"):format(shapes[1], shapes[2], self.latent, self.generator)
end

local model = {}

local REQUIRED_TENSORS = {
  encoding = { "centre", "scale" },
  novelty = { "centre", "scale", "components", "reference", "distances", "remainders" },
  coordinates = { "mean", "scale", "sds", "low", "high", "is_rejecting" },
}

---@package
---@param header table as in the file
---@param parts table the groups of tensors: generator, encoding, novelty, and for diffusion coordinates and focus
---@return bgi.ConditionalModel
function model.new(header, parts)
  for _, part in ipairs { "encoding", "novelty", header.kind == "conditional_diffusion" and "coordinates" or nil } do
    for _, name in ipairs(REQUIRED_TENSORS[part]) do
      check.value("cwgan", ("the model's %s.%s"):format(part, name), parts[part][name], "tensor")
    end
  end
  local self = setmetatable({
    latent = check.value("cwgan", "latent", header.latent, "count"),
    shape = check.value("cwgan", "shape", header.shape, "shape"),
    measurement_shape = check.value("cwgan", "measurement_shape", header.measurement_shape, "shape"),
    scaling = scaling.check(header.scaling),
    perturbation = check.value("cwgan", "perturbation", header.perturbation, "nonnegative"),
    validation = check.value("cwgan", "validation", header.validation, "table"),
    generator = network.new("generator", header.generator, parts.generator),
    encoding = parts.encoding,
    novelty = parts.novelty,
    focus = parts.focus and parts.focus.data and parts.focus,
    recipe = header.recipe,
    kind = header.kind or "cwgan",
  }, Model)
  local input_shape = self.encoding.axes and { self.encoding.axes:shape()[2] } or self.measurement_shape
  local generator = self.generator
  if self.kind == "cwgan" then
    generator.input, generator.named = input_shape, { z = { self.latent }, y = input_shape }
  else
    self.diffusion = Networks.new(network.check_layer("model", "encoder", header.encoder), generator, parts.coordinates)
  end
  self.generate = compile.compile(function(z, y)
    local output, is_rejected = (self.diffusion or self.generator):apply(self.generator.weights, y, { z = z, y = y })
    return scaling.to_physical(self.scaling, output:reshape(self.shape):cast "float64"), is_rejected
  end)
  return self
end

---Returns one draw for each of many measurements.
---@package
---@param self bgi.ConditionalModel
---@param measurements bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function model.draw_for_each(self, measurements, rng)
  local chunks = {}
  for indices in arrays.iterate_chunks(arrays.make_range(1, #measurements), self.latent) do
    local z = rng:normal({ #indices, self.latent }, "float32")
    local encoded = encoding.apply(self.encoding, measurements:take(indices))
    chunks[#chunks + 1] = self.generate(compile.each(z), compile.each(encoded))
  end
  return ops.concat(chunks)
end

---@package
---@param header table
---@param tensors table<string, bgi.Tensor> as in the file
---@return bgi.ConditionalModel
function model.restore(header, tensors)
  local parts = {}
  for _, name in ipairs { "generator", "encoding", "novelty", "coordinates", "focus" } do
    parts[name] = model_file.get_group(tensors, name)
  end
  return model.new(header, parts)
end

return model

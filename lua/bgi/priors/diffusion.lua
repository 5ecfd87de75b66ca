-- A diffusion prior: a trained denoiser on an internal scale, and the map between that scale and physical units.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local denoiser = require "bgi.nn.denoiser"
local field_statistics = require "bgi.data.field_statistics"
local model_file = require "bgi.io.model_file"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local process = require "bgi.samplers.diffusion.process"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local tree = require "bgi.util.tree"

local SETTINGS = {
  draw_schedule = { first = 200, last = 0.004, center = 1, width = 4 },
  draw_step_count = 64,
}

local diffusion = {}

---What a model file holds.
---@class (private) bgi.DiffusionModel
---@field shape integer[]
---@field spatial_rank? integer nil for images and vectors that were trained without the option
---@field layers bgi.Layer
---@field weights bgi.Weights
---@field statistics bgi.FieldStatistics
---@field position? bgi.Tensor for aligned images
---@field components? bgi.PrincipalComponents for vectors
---@field has_independent_channels? boolean whether the network denoises one channel at a time
---@field validation? bgi.Tensor
---@field recipe? table
---@field training? { round: integer, validation_loss: number }

---A prior that is defined by its denoiser.
---@class bgi.DiffusionPrior: bgi.Prior
---@field shape integer[] of a field
---@field sigma_data number the SD of the fields on the internal scale, where their mean is 0
---@field scaling bgi.Scaling
---@field bounds? (number|bgi.Tensor)[] { low, high } on the internal scale, where the training fields saturate
---@field phases? number[] the physical values of a field that has only a few
---@field validation? bgi.Tensor held-out fields
---@field training? { round: integer, validation_loss: number } of its weights; 1 is the loss of an untrained network
---@field recipe? table its training configuration
---@field package network bgi.Network
---@field package model bgi.DiffusionModel
local Prior = {}
Prior.__index = Prior

---@package
---@param model bgi.DiffusionModel
---@return bgi.DiffusionPrior
function diffusion.new(model)
  local statistics = model.statistics
  local low, high = statistics.low, statistics.high
  return setmetatable({
    model = model,
    shape = model.shape,
    spatial_rank = model.spatial_rank,
    sigma_data = field_statistics.SIGMA_DATA,
    scaling = statistics.scaling,
    bounds = low and high and (low:count() == 1 and { low:item(), high:item() } or { low, high }),
    phases = statistics.phases,
    validation = model.validation,
    training = model.training,
    recipe = model.recipe,
    network = network.new("denoiser", model.layers, model.weights),
  }, Prior)
end

---Maps a physical field, or a batch of them, to the internal scale.
---@param field bgi.Tensor
---@return bgi.Tensor
function Prior:encode(field)
  return scaling.to_network(self.scaling, check.value("encode", "field", field, "tensor"):cast "float64")
end

---Maps a field, or a batch of them, from the internal scale to physical units.
---@param x bgi.Tensor
---@return bgi.Tensor
function Prior:decode(x)
  return scaling.to_physical(self.scaling, check.value("decode", "x", x, "tensor"):cast "float64")
end

---Directions outside the principal components are Gaussian.
---@param prior bgi.DiffusionPrior
---@param x bgi.Tensor
---@param sigma bgi.Tensor
---@return bgi.Tensor
local function denoise_vector(prior, x, sigma)
  local components = tree.map(prior.model.components, function(tensor)
    return tensor:cast(x:dtype())
  end)
  local centered = x:reshape { -1 } - components.mean
  local coefficients = ops.matmul(components.basis, centered)
  local denoised = denoiser.apply(prior.network, prior.network.weights, {
    x = coefficients,
    sigma = sigma,
    data_sd = components.sds,
  })
  local gain = components.residual_sd ^ 2 / (components.residual_sd ^ 2 + sigma * sigma)
  return components.mean + gain * centered + ops.matmul(denoised - gain * coefficients, components.basis)
end

---@param prior bgi.DiffusionPrior
---@param x bgi.Tensor
---@param sigma bgi.Tensor
---@return bgi.Tensor
local function denoise_image(prior, x, sigma)
  local shape, parts = { table.unpack(prior.shape, 1, prior.spatial_rank or 2) }, {}
  table.insert(shape, -1)
  local image = x:reshape(shape)
  local channel_count = image:shape()[#shape]
  local step = prior.model.has_independent_channels and 1 or channel_count
  for first = 1, channel_count, step do
    parts[#parts + 1] = denoiser.apply(prior.network, prior.network.weights, {
      x = axes.slice_axis(image, #shape, { first, first + step - 1 }),
      sigma = sigma,
      data_sd = prior.sigma_data,
      position = prior.model.position,
    })
  end
  return ops.concat(parts, #shape)
end

---Returns the mean of a field given x, which is that field plus white Gaussian noise of SD `sigma`, all on the internal
---scale. It is differentiable, and can be compiled.
---@param x bgi.Tensor
---@param sigma number|bgi.Tensor
---@return bgi.Tensor
function Prior:denoise(x, sigma)
  local shape, dtype = check.value("denoise", "x", x, "tensor"):shape(), x:dtype()
  arrays.check_shape("denoise: x has shape %s, expected %s", shape, self.shape)
  sigma = ops.tensor(check.value("denoise", "sigma", sigma, "positive|tensor"), dtype)
  local denoised = (self.model.components and denoise_vector or denoise_image)(self, x, sigma):reshape(shape)
  local low, high = self.model.statistics.low, self.model.statistics.high
  return low and high and ops.clamp(denoised, low:cast(dtype), high:cast(dtype)) or denoised
end

---Runs the reverse process of any prior with a denoiser.
---@package
---@param self bgi.Prior
---@param count integer
---@param rng? bgi.Rng
---@return bgi.Tensor
function diffusion.draw_fields(self, count, rng)
  rng = check.value("draw", "rng", rng or random.default "prior", "rng")
  local shape = arrays.make_batch_shape(check.value("draw", "count", count, "count"), self.shape)
  local denoise = compile.compile(function(x, sigma)
    return self:denoise(x, sigma)
  end)
  local steps = process.make_steps(SETTINGS.draw_schedule, SETTINGS.draw_step_count, self.sigma_data)
  local x, previous = steps[1].sigma * rng:normal(shape), nil
  for _, step in ipairs(steps) do
    local denoised = denoise(compile.each(x), step.sigma)
    x, previous = process.advance(step, x, denoised, previous or denoised, rng:normal(shape)), denoised
  end
  return self:decode(x)
end

---Returns random fields, one per row.
---@param count integer
---@param rng? bgi.Rng
---@return bgi.Tensor
function Prior:draw(count, rng)
  return (diffusion.draw_fields(self, count, rng))
end

---Returns the same prior for images or volumes with more or fewer cells. It has no validation fields.
---@param size integer[] along each spatial axis
---@return bgi.DiffusionPrior
function Prior:resize(size)
  size = check.value("resize", "size", size, "shape")
  if self.model.components then
    check.raise_error("resize: the prior has shape %s, expected a prior on images", check.format_shape(self.shape))
  end
  local rank = self.spatial_rank or 2
  local shape = table.move(size, 1, math.min(#size, rank), 1, { table.unpack(self.shape) })
  if #size ~= rank and not check.are_shapes_equal(size, shape) then
    local message = "resize: size is %s, expected { %srows, columns }"
    check.raise_error(message, check.format_shape(size), rank == 3 and "slices, " or "")
  elseif check.are_shapes_equal(shape, self.shape) then
    return self
  elseif ops.tensor(self.scaling.centre):count() > arrays.count_elements { table.unpack(shape, rank + 1) } then
    check.raise_error("resize: the prior includes a static background of shape %s", check.format_shape(self.shape))
  end
  local model = tree.merge({}, self.model)
  model.shape, model.validation, model.recipe = shape, nil, nil
  model.position = model.position and network.new("position", { type = "resize", size = size }, {})(model.position)
  return diffusion.new(model)
end

---Writes the prior as a .safetensors file, for `bgi.load_model` or the `pretrained` option.
---@param path string
function Prior:save(path)
  local model, statistics = self.model, self.model.statistics
  local header = {
    kind = "diffusion",
    shape = model.shape,
    spatial_rank = model.spatial_rank,
    layers = model.layers,
    scaling = statistics.scaling,
    phases = statistics.phases,
    has_independent_channels = model.has_independent_channels,
    recipe = model.recipe,
    training = model.training,
  }
  model_file.write(path, header, {
    denoiser = model.weights,
    bounds = { low = statistics.low, high = statistics.high },
    position = model.position,
    components = model.components,
    validation = self.validation,
  })
end

---@private
---@return string
function Prior:__tostring()
  local shape = check.format_shape(self.shape)
  return ("diffusion prior on %s, %s scale, %d weights"):format(shape, self.scaling.kind, self.network:size())
end

---@package
---@param header table
---@param tensors table<string, bgi.Tensor> as in the file
---@return bgi.DiffusionPrior
function diffusion.restore(header, tensors)
  local components = model_file.get_group(tensors, "components")
  return diffusion.new {
    shape = check.value("prior", "shape", header.shape, "shape"),
    spatial_rank = header.spatial_rank and check.value("prior", "spatial_rank", header.spatial_rank, "count"),
    layers = network.check_layer("prior", "layers", header.layers),
    weights = model_file.get_group(tensors, "denoiser"),
    statistics = {
      scaling = scaling.check(header.scaling),
      phases = header.phases,
      low = tensors["bounds.low"],
      high = tensors["bounds.high"],
    },
    position = tensors.position,
    components = next(components) and components or nil,
    has_independent_channels = header.has_independent_channels,
    validation = tensors.validation,
    recipe = header.recipe,
    training = header.training,
  }
end

return diffusion

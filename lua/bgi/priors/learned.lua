-- A learned prior: a generator that maps a vector of standard normals to a field.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local config = require "bgi.train.config"
local dataset = require "bgi.data.dataset"
local files = require "bgi.io"
local model_file = require "bgi.io.model_file"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local probe_network = require "bgi.nn.probe"
local projection = require "bgi.priors.projection"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"
local tree = require "bgi.util.tree"

local SETTINGS = {
  max_validation_count = 512,
}

---@class bgi.LearnedPrior: bgi.Prior
---@field latent integer
---@field shape integer[]
---@field generator bgi.Network
---@field scaling bgi.Scaling
---@field validation? bgi.Tensor held-out fields
---@field validation_latents? bgi.Tensor the latent vector whose field is nearest to each
---@field recipe? table the training configuration
---@field private generate function
local Prior = {}
Prior.__index = Prior

---Returns the field of a latent vector, or of each row of a matrix, in physical units.
---@param z bgi.Tensor
---@return bgi.Tensor
function Prior:field(z)
  local shape = check.value("prior", "z", z, "tensor"):shape()
  if #shape > 2 or shape[#shape] ~= self.latent then
    local message = "prior: the latent vector has %d elements, but z is %s"
    check.raise_error(message, self.latent, check.format_shape(shape))
  end
  return (self.generate(z))
end

---Returns random fields, one per row.
---@param count integer
---@param rng? bgi.Rng
---@return bgi.Tensor
function Prior:draw(count, rng)
  rng = check.value("draw", "the generator", rng or random.default "prior", "rng")
  return self:field(rng:normal { check.value("draw", "the count", count, "count"), self.latent })
end

---Writes the prior as a .safetensors file, for `bgi.load_model` or the `pretrained` option.
---@param path string
function Prior:save(path)
  local header = {
    kind = "prior",
    latent = self.latent,
    shape = self.shape,
    scaling = self.scaling,
    generator = self.generator.layers,
    recipe = self.recipe,
  }
  local weights, latents = self.generator.weights, self.validation_latents
  model_file.write(path, header, { generator = weights, validation = self.validation, latents = latents })
end

---@private
---@return string
function Prior:__tostring()
  local shape, kind = check.format_shape(self.shape), self.scaling.kind
  return ("prior on %s, latent %d, %s scale\n%s"):format(shape, self.latent, kind, self.generator)
end

---@class bgi.PriorOptions
---@field generator bgi.Network from a vector of standard normals to a field, as from `bgi.torch.load`
---@field validation? bgi.Tensor|bgi.Dataset|string real held-out fields, for the generator's error
---@field range? number[] the physical values that the outputs -1 and 1 represent ({ -1, 1 })
---@field scale? "linear"|"log" how the values between them are spaced (linear)
---@field shape? integer[] of a field (that of the validation fields, or else of the generator's output)

---Creates a prior from a generator that was trained elsewhere.
---@class bgi.prior
---@overload fun(options: bgi.PriorOptions): bgi.LearnedPrior
local prior = {}

---@package
---@param self bgi.LearnedPrior
---@param fields? bgi.Tensor
function prior.set_validation(self, fields)
  self.validation = fields and #fields >= 2 and fields or nil -- the error variance needs two fields
end

---@package
---@param header table latent, shape, scaling, the generator's layers and optionally a recipe
---@param weights table<string, bgi.Tensor>
---@param validation? bgi.Tensor
---@param latents? bgi.Tensor of the validation fields
---@return bgi.LearnedPrior
function prior.new(header, weights, validation, latents)
  local self = setmetatable({
    latent = check.value("prior", "latent", header.latent, "count"),
    shape = check.value("prior", "shape", header.shape, "shape"),
    scaling = scaling.check(header.scaling),
    generator = network.new("generator", network.check_layer("prior", "the generator", header.generator), weights),
    recipe = header.recipe,
    spatial_rank = type(header.recipe) == "table" and header.recipe.spatial_rank or nil,
    validation_latents = latents,
  }, Prior)
  prior.set_validation(self, validation)
  self.generator.input, self.generator.named = { self.latent }, { z = { self.latent } }
  self.generate = compile.make_batched_operator(1, function(z)
    return scaling.to_physical(self.scaling, self.generator(z, { z = z }):reshape(self.shape):cast "float64")
  end)
  return self
end

---Stores the latent vector nearest to each validation field, so that no posterior repeats that optimization.
---@package
---@param self bgi.LearnedPrior
function prior.project_validation(self)
  self.validation_latents = self.validation and projection.project_validation(self --[[@as bgi.Prior]])
end

---@package
---@param header table
---@param tensors table<string, bgi.Tensor> as in the file
---@return bgi.LearnedPrior
function prior.restore(header, tensors)
  local self = prior.new(header, model_file.get_group(tensors, "generator"), tensors.validation, tensors.latents)
  self:field(ops.zeros { self.latent }) -- raises an error if the layers and weights are inconsistent
  local stored_probes = type(self.recipe) == "table" and self.recipe.custom and self.recipe.custom.generator
  if stored_probes then
    local probes = probe_network("generator", self.generator.layers, self.generator.input, self.generator.named)
    local stored, actual = { custom = { generator = stored_probes } }, { custom = { generator = probes } }
    local changes = config.describe_changes(stored, actual)
    if changes then
      check.raise_error("prior: %s than it did in training; restore it, or train again", changes)
    end
  end
  return self
end

---@param input any
---@return bgi.Tensor fields all of a tensor or a file, and the held-out ones of a data set
local function read_validation_fields(input)
  if type(input) == "table" then
    return dataset(input):validation()
  end
  local fields = files.array(type(input) == "string" and files.load(input) or input)
  if fields:rank() == 0 or #fields < 2 then
    local message = "prior: validation must be at least two fields, one per row, but is %s"
    check.raise_error(message, check.describe_value(fields))
  end
  return fields:take(arrays.subsample_indices(#fields, SETTINGS.max_validation_count))
end

---@param output integer[]
---@return integer[] shape in which an image of one channel has two axes
local function infer_field_shape(output)
  return #output == 3 and output[3] == 1 and { output[1], output[2] } or output
end

---@param raw_options bgi.PriorOptions
---@return bgi.LearnedPrior
local function create_from_generator(raw_options)
  local options = check.options("prior", raw_options, {
    generator = { "table", required = true },
    validation = { "tensor|string|table" },
    range = { "table", { -1, 1 } },
    scale = { "string", "linear", one_of = { "linear", "log" } },
    shape = { "shape" },
  })
  local generator, low, high = options.generator, options.range[1], options.range[2]
  if not (network.is_network(generator) and generator.input and #generator.input == 1) then
    check.raise_error "prior: generator must be a network whose input is a vector, from bgi.torch.load or nn.network"
  elseif check.value("prior", "range[1]", low, "number") >= check.value("prior", "range[2]", high, "number") then
    check.raise_error("prior: range must be increasing, but is { %g, %g }", low, high)
  end
  local validation = options.validation and read_validation_fields(options.validation)
  local shape = options.shape
    or validation and arrays.get_example_shape(validation)
    or infer_field_shape(generator.output)
  network.check_output(generator, shape)
  local field_scaling = scaling.from_range(low, high, options.scale)
  local header = { latent = generator.input[1], shape = shape, scaling = field_scaling, generator = generator.layers }
  local self = prior.new(header, tree.map(generator.weights, function(weight)
    return ops.tensor(weight)
  end), validation)
  self.generator.modules = generator.modules
  prior.project_validation(self)
  return self
end

return setmetatable(prior --[[@as table]], {
  __call = function(_, options)
    return (create_from_generator(options))
  end,
})

-- What inference needs of any prior. A prior is a table with a `shape` and at least one of: a transform of standard
-- normals, a log density, a denoiser. Each sampler declares which of them it requires.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"

local interface = {}

local MAX_VALIDATION_FIELDS, MAX_VALIDATION_ELEMENTS = 512, 1 << 23
local REFERENCE_DRAWS = 256 -- set the location and scale of the coordinates of a prior that has only a density

---A prior has a `shape`, and one of: `latent` and `field`; `log_density` and `draw`; or `denoise`, `decode`
---and `sigma_data`.
---@class bgi.Prior
---@field shape integer[] of a field
---@field spatial_rank? bgi.SpatialRank for figures
---@field latent? integer the length of a vector of standard normals
---@field field? fun(self: bgi.Prior, latent: bgi.Tensor): bgi.Tensor the field of that vector, in tensor operations
---@field log_density? fun(self: bgi.Prior, field: bgi.Tensor): bgi.Tensor up to a constant, in tensor operations
---@field denoise? fun(self: bgi.Prior, noisy: bgi.Tensor, sigma: bgi.Tensor): bgi.Tensor the mean of the clean field
---@field decode? fun(self: bgi.Prior, internal: bgi.Tensor): bgi.Tensor from the denoiser's scale to physical units
---@field sigma_data? number the SD of the fields on the denoiser's scale, where their mean is 0
---@field bounds? (number|bgi.Tensor)[] `{ low, high }` on the denoiser's scale
---@field phases? number[] the values of a field that has only a few
---@field is_gaussian? boolean makes the method "linear_gaussian" the default wherever it applies
---@field draw? fun(self: bgi.Prior, count: integer, rng: bgi.Rng): bgi.Tensor
---@field validation? bgi.Tensor a batch of held-out fields, from which the generator's error is estimated
---@field validation_latents? bgi.Tensor where the generator comes closest to those
---@field named? fun(latent: bgi.Tensor): table<string, bgi.Tensor> parameters to report in `fit.unknowns`
---@field log_weight? fun(self: bgi.Prior, field: bgi.Tensor): bgi.Tensor the log of a factor on the density
---@field package scaling? bgi.Scaling

---Returns the transform whose weighted density is that of a prior with a log density.
---@param prior bgi.Prior
---@return bgi.Prior
local function wrap_log_density(prior)
  check.value("posterior", "the `draw` of a prior with a log density", prior.draw, "function")
  local draws = prior:draw(REFERENCE_DRAWS, random.new(0))
  local mean, sd = draws:mean(1), draws:sd(1)
  local wrapped = { latent = arrays.count_elements(prior.shape) }
  function wrapped.field(_, latent)
    return mean + sd * latent:reshape(prior.shape)
  end
  function wrapped.log_weight(_, field)
    return prior:log_density(field) + (((field - mean) / sd) ^ 2):sum() / 2
  end
  return setmetatable(wrapped, { __index = prior })
end

---Validates a prior, and returns it in the form that the samplers use.
---@param prior bgi.Prior
---@return bgi.Prior
function interface.parse(prior)
  if prior.latent or not (prior.log_density or prior.denoise or prior.draw) then
    check.value("posterior", "the prior's `field`", prior.field, "function")
    check.value("posterior", "the prior's `latent`", prior.latent, "count")
  end
  check.value("posterior", "the prior's `shape`", prior.shape, "shape")
  if prior.denoise then
    check.value("posterior", "the `sigma_data` of a prior with a denoiser", prior.sigma_data, "positive")
    check.value("posterior", "the `decode` of a prior with a denoiser", prior.decode, "function")
  end
  return prior.log_density and not prior.field and wrap_log_density(prior) or prior
end

---Returns the float64 field of one latent vector.
---@param prior bgi.Prior
---@param latent bgi.Tensor
---@return bgi.Tensor
function interface.generate_field(prior, latent)
  local field = prior:field(latent)
  local is_tensor = ops.is_traced(field) or ops.is_tensor(field)
  if not (is_tensor and check.are_shapes_equal(field:shape(), prior.shape)) then
    local actual = is_tensor and check.format_shape(field:shape()) or check.describe_value(field)
    check.raise_error("posterior: the prior's shape is %s but its field is %s", check.format_shape(prior.shape), actual)
  end
  return field:cast "float64"
end

---Returns the function from a batch of latent vectors to their fields.
---@param prior bgi.Prior
---@return fun(latents: bgi.Tensor): bgi.Tensor
function interface.compile_generator(prior)
  return compile.make_batched_operator(1, function(latent)
    return interface.generate_field(prior, latent)
  end)
end

---Maps physical values to the prior's scale, which is logarithmic for a prior that was trained that way.
---@param prior bgi.Prior
---@param field bgi.Tensor
---@return bgi.Tensor
function interface.encode(prior, field)
  return prior.scaling and scaling.to_network(prior.scaling, field):cast "float64" or field
end

---The inverse of `encode`.
---@param prior bgi.Prior
---@param encoded bgi.Tensor
---@return bgi.Tensor
function interface.decode(prior, encoded)
  return prior.scaling and scaling.to_physical(prior.scaling, encoded) or encoded
end

---Returns the validated option `start`, if there is one. The settings retain only its description, for the fit.
---@param prior bgi.Prior
---@param settings table
---@return bgi.Tensor?
function interface.take_start(prior, settings)
  if not settings.start then
    return nil
  end
  local start = ops.tensor(settings.start, "float64")
  arrays.check_shape("posterior: start is %s but the prior's fields are %s", start:shape(), prior.shape)
  if not arrays.is_all_finite(interface.encode(prior, start)) then
    check.raise_error "posterior: start has a value that is NaN, infinite, or not positive under a log-scale prior"
  end
  settings.start = check.describe_value(start)
  return start
end

---Returns the held-out fields that inference uses.
---@param prior bgi.Prior
---@return bgi.Tensor
function interface.get_validation_fields(prior)
  local fields = check.value("posterior", "the prior's validation", prior.validation, "tensor")
  local has_shape = check.are_shapes_equal(arrays.get_example_shape(fields), prior.shape)
  if not has_shape or #fields < 2 or not arrays.is_all_finite(fields) then
    local message = "posterior: the prior's validation must be a batch of at least 2 finite %s fields, but is %s"
    check.raise_error(message, check.format_shape(prior.shape), check.format_shape(fields:shape()))
  end
  local count = math.min(#fields, MAX_VALIDATION_FIELDS)
  count = arrays.limit_count(count, arrays.count_elements(prior.shape), MAX_VALIDATION_ELEMENTS)
  return fields:slice { 1, count }:cast "float64"
end

return interface

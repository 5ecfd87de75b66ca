-- The empirical Gaussian prior of a data set.
--
-- A sample covariance is singular, or nearly so, for any realistic number of examples, so it is shrunk toward a target
-- with few parameters: an SD for each cell times a stationary field, which has an SD for each cosine mode. In the
-- coordinates that whiten the target, the leading principal components get cross-validated variances, and all other
-- directions share one.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local classical = require "bgi.priors.classical"
local compile = require "bgi.autodiff.compile"
local compute_principal_components = require "bgi.data.principal_components"
local dataset = require "bgi.data.dataset"
local ops = require "bgi.tensor"

local MIN_EXAMPLE_COUNT, MAX_EXAMPLE_COUNT, MAX_ELEMENT_COUNT = 4, 20000, 1 << 25
local MAX_COMPONENT_COUNT, MAX_EIGENPROBLEM_SIZE, MAX_AXIS_LENGTH = 512, 1024, 4096

---The weight, in examples, of the pooled variance in the variance of each cell or mode.
local POOLED_EXAMPLE_COUNT = 1

---@class bgi.GaussianPriorOptions: bgi.SpatialOptions
---@field data bgi.Dataset|bgi.Tensor|string the example fields
---@field scale? "linear"|"log" "log" makes the logarithm of the field Gaussian (default "linear")

---@param centered bgi.Tensor one example in each row
---@param pooled_axes integer[] of one example, along which the elements have the same unit
---@return bgi.Tensor sd of each element, which is positive even where all the examples are equal
local function estimate_sds(centered, pooled_axes)
  local variance = (centered * centered):mean(1)
  local pooled = pooled_axes[1] and variance:mean { keep = true, table.unpack(pooled_axes) } or 0
  return ops.sqrt(variance + pooled * (POOLED_EXAMPLE_COUNT / #centered))
end

---@param shape integer[]
---@return bgi.Tensor[] synthesis the orthonormal cosine basis of each axis, in columns
---@return bgi.Tensor[] analysis their transposes
local function make_cosine_bases(shape)
  local synthesis, analysis = {}, {}
  for axis, length in ipairs(shape) do
    if length > MAX_AXIS_LENGTH then
      local message = "priors.gaussian: axis %d of the fields has %d cells, expected at most %d"
      check.raise_error(message, axis, length, MAX_AXIS_LENGTH)
    end
    local cosines = arrays.make_cosine_basis(length, length, length, 0)
    synthesis[axis] = cosines / cosines:norm(1)
    analysis[axis] = synthesis[axis]:transpose()
  end
  return synthesis, analysis
end

---@param data bgi.Dataset
---@param scale "linear"|"log"
---@return bgi.Tensor examples on that scale
local function read_examples(data, scale)
  local cell_count = arrays.count_elements(data:shape())
  local examples = data:sample(arrays.limit_count(MAX_EXAMPLE_COUNT, cell_count, MAX_ELEMENT_COUNT))
  if #examples < MIN_EXAMPLE_COUNT then
    local message = "priors.gaussian: data has %d training fields, expected at least %d"
    check.raise_error(message, #examples, MIN_EXAMPLE_COUNT)
  elseif scale == "log" and examples:min():item() <= 0 then
    local message = "priors.gaussian: scale = 'log' requires positive fields, but the minimum is %g"
    check.raise_error(message, examples:min():item())
  elseif (examples:max(1) - examples:min(1)):max():item() == 0 then
    check.raise_error("priors.gaussian: all %d fields of data are equal, so they have no covariance", #examples)
  end
  examples = examples:cast "float64"
  return scale == "log" and ops.log(examples) or examples
end

---The Gaussian prior with the mean and the shrunken covariance of a data set. Under a linear forward model and Gaussian
---noise its posterior is sampled exactly, so it is the baseline that a learned prior must beat.
---@param raw_options bgi.GaussianPriorOptions
---@return bgi.Prior
local function new_gaussian(raw_options)
  local options = check.options("priors.gaussian", raw_options, {
    data = { "any", required = true },
    scale = { "string", "linear", one_of = { "linear", "log" } },
    spatial_rank = axes.SPATIAL_RANK_OPTION,
  })
  local data = dataset(options.data)
  local explicit_rank = data:merge_spatial_rank("priors.gaussian", options.spatial_rank)
  local spatial_rank = axes.resolve_spatial_rank("priors.gaussian", data:shape(), explicit_rank)
  local examples = read_examples(data, options.scale)
  local shape, mean = arrays.get_example_shape(examples), examples:mean(1)
  local cell_count, synthesis, analysis = arrays.count_elements(shape), make_cosine_bases(shape)
  local cell_sds = estimate_sds(examples - mean,
    (#shape > 1 or explicit_rank) and arrays.make_range(1, spatial_rank) or {})
  local modes = compile.compile(function(example)
    return arrays.multiply_along_axes(analysis, ops.where(cell_sds, (example - mean) / cell_sds, 0)):reshape { -1 }
  end)(compile.each(examples))
  local mode_sds = ops.maximum(modes:sd(1), 1e-6)
  if cell_count > MAX_EIGENPROBLEM_SIZE then
    modes = modes:take(arrays.subsample_indices(#modes, MAX_EIGENPROBLEM_SIZE))
  end
  local components = compute_principal_components(modes / mode_sds, MAX_COMPONENT_COUNT)
  local basis, residual_sd = components.basis, components.residual_sd
  local prior = classical.new_prior(cell_count, function(latent)
    local coefficients = (components.sds - residual_sd) * ops.matmul(basis, latent)
    local whitened = residual_sd * latent + ops.matmul(coefficients, basis)
    local field = mean + cell_sds * arrays.multiply_along_axes(synthesis, mode_sds * whitened)
    return options.scale == "log" and ops.exp(field) or field
  end)
  prior.is_gaussian, prior.spatial_rank = true, explicit_rank
  return prior
end

return new_gaussian

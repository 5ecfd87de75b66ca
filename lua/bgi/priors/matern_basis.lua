-- A Matérn field of unit variance, as a linear map of standard normals.
--
-- Its correlation is a mixture of Gaussians exp(-d^2 / 2a^2), where a^2 / length^2 has a gamma distribution of mean 1
-- whose shape is the smoothness. Each Gaussian is a product over the axes, and so is its spectrum on a grid.
--
-- A small grid uses the eigenvectors of the correlation matrix. A large one uses a cosine series on a padded grid,
-- which suppresses boundary effects. With a length for each axis, d is measured in those lengths.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

local matern_basis = {}

local SETTINGS = {
  component_count = 256,
  min_width = 0.2, -- in cells; a narrower Gaussian is indistinguishable from white noise
  alias_count = 4, -- on each side of the spectrum; enough for `min_width`
  margin_lengths = 1.5, -- the padding, in correlation lengths
  max_margin_ratio = 4, -- of the padding to the longest axis
  max_eigenvector_count = 1024,
  term_cost = 256, -- a sampler's cost for one term of the series, in matrix entries
  max_axis_length = 1 << 14,
  max_element_count = 1 << 26,
}

---@class (private) bgi.Mixture
---@field widths bgi.Tensor a column, in correlation lengths
---@field weights bgi.Tensor

---Applies the trapezoid rule in log(a^2). The first node also takes the weight of the lower tail.
---@param smoothness number
---@return bgi.Mixture
function matern_basis.make_mixture(smoothness)
  local radius = math.sqrt(50 / smoothness) + 20 / smoothness
  local nodes = ops.linspace(-math.min(radius, 60), math.log(1 + radius), SETTINGS.component_count)
  local weights = ops.exp(smoothness * (nodes - ops.expm1(nodes)))
  weights:set(1, -weights[1] / ops.expm1(smoothness * (nodes[1] - nodes[2])))
  return { widths = ops.exp(nodes / 2):reshape { -1, 1 }, weights = weights / weights:sum() }
end

---Returns the weighted sum, over the components, of the outer product of their factors.
---@param mixture bgi.Mixture
---@param factors bgi.Tensor[] one matrix for each axis, with a row for each component
---@return bgi.Tensor flattened
local function sum_components(mixture, factors)
  local products, count = mixture.weights:reshape { -1, 1 }, SETTINGS.component_count
  for axis = 1, #factors - 1 do
    products = products:reshape { count, -1, 1 } * factors[axis]:reshape { count, 1, -1 }
  end
  return ops.matmul(products:reshape({ count, -1 }):transpose(), factors[#factors]):reshape { -1 }
end

---Returns the fewest leading terms such that the others sum to at most `lost_variance`.
---@param variances bgi.Tensor
---@param lost_variance number
---@return integer
local function count_retained_terms(variances, lost_variance)
  local values = variances:totable()
  for count = #values, 2, -1 do
    lost_variance = lost_variance - values[count]
    if lost_variance < 0 then
      return count
    end
  end
  return 1
end

---Returns the variances of the cosines on one axis, with a row for each component.
---@param mixture bgi.Mixture
---@param widths bgi.Tensor of the components along this axis, in cells
---@param axis_length integer
---@param lost_variance number
---@return bgi.Tensor
local function compute_axis_spectra(mixture, widths, axis_length, lost_variance)
  local orders, spectra = arrays.make_ramp(axis_length), ops.tensor(0)
  for alias = -SETTINGS.alias_count, SETTINGS.alias_count do
    spectra = spectra + ops.exp((widths * math.pi * (orders / axis_length + 2 * alias)) ^ 2 / -2)
  end
  spectra = spectra * ops.minimum(orders + 1, 2)
  spectra = spectra / spectra:sum(2):reshape { -1, 1 }
  return spectra:slice({}, { 1, count_retained_terms(sum_components(mixture, { spectra }), lost_variance) })
end

---@param shape integer[]
---@param margins integer[]
---@param spectrum bgi.Tensor
---@return integer latent_count
---@return fun(latent: bgi.Tensor): bgi.Tensor
local function make_series_transform(shape, margins, spectrum)
  local cosines, squares = {}, {}
  for axis, term_count in ipairs(spectrum:shape()) do
    cosines[axis] = arrays.make_cosine_basis(shape[axis], term_count, shape[axis] + 2 * margins[axis], margins[axis])
    squares[axis] = cosines[axis] ^ 2
  end
  local amplitudes, scale = ops.sqrt(spectrum):reshape { -1 }, arrays.multiply_along_axes(squares, spectrum) ^ -0.5
  return #amplitudes, function(latent)
    return scale * arrays.multiply_along_axes(cosines, amplitudes * latent)
  end
end

---@param shape integer[]
---@param mixture bgi.Mixture
---@param widths bgi.Tensor[] of the components along each axis, in cells
---@return bgi.Tensor
local function make_correlation_matrix(shape, mixture, widths)
  local gaussians, offsets = {}, ops.tensor(0)
  for axis, axis_length in ipairs(shape) do
    local ramp = arrays.make_ramp(axis_length)
    gaussians[axis] = ops.exp((ramp / widths[axis]) ^ 2 / -2)
    local coordinates = (ops.zeros(shape) + arrays.align_with_axis(ramp, axis, #shape)):reshape { -1 }
    offsets = offsets * axis_length + ops.abs(coordinates - coordinates:reshape { -1, 1 })
  end
  return sum_components(mixture, gaussians):take((offsets + 1):reshape({ -1 }):totable()):reshape(offsets:shape())
end

---@param shape integer[] of the field
---@param correlation bgi.Tensor the matrix of its flattened values
---@param lost_variance number
---@return integer latent_count
---@return fun(latent: bgi.Tensor): bgi.Tensor
function matern_basis.make_eigenvector_transform(shape, correlation, lost_variance)
  -- Negation puts the largest eigenvalue first.
  local negated_values, vectors = statistics.compute_eigenpairs(-correlation)
  local variances = ops.maximum(-negated_values, 0)
  local retained_range = { 1, count_retained_terms(variances, lost_variance * #variances) }
  local basis = vectors:slice(retained_range) * ops.sqrt(variances:slice(retained_range)):reshape { -1, 1 }
  basis = basis / basis:norm(1)
  return #basis, function(latent)
    return ops.matmul(latent, basis):reshape(shape)
  end
end

---@param shape integer[]
---@param lengths number[] the correlation length along each axis, in cells
---@param mixture bgi.Mixture
---@param lost_variance number
---@return integer latent_count
---@return fun(latent: bgi.Tensor): bgi.Tensor
function matern_basis.make_grid_transform(shape, lengths, mixture, lost_variance)
  local max_length, cell_count = math.max(table.unpack(shape)), arrays.count_elements(shape)
  if max_length > SETTINGS.max_axis_length then
    local message = "priors.matern: size has an axis of %d cells, but the limit is %d"
    check.raise_error(message, max_length, SETTINGS.max_axis_length)
  end
  local widths, margins, spectra, spectrum_shape, term_count = {}, {}, {}, {}, 1.0
  for axis, axis_length in ipairs(shape) do
    local margin = math.ceil(math.min(SETTINGS.margin_lengths * lengths[axis], SETTINGS.max_margin_ratio * max_length))
    widths[axis] = ops.maximum(lengths[axis] * mixture.widths, SETTINGS.min_width)
    margins[axis] = axis_length == 1 and 0 or margin
    local padded_length = axis_length + 2 * margins[axis]
    spectra[axis] = compute_axis_spectra(mixture, widths[axis], padded_length, lost_variance / #shape)
    spectrum_shape[axis] = spectra[axis]:shape()[2]
    term_count = term_count * spectrum_shape[axis]
  end
  local series_cost = SETTINGS.term_cost * math.max(term_count, SETTINGS.term_cost)
  if cell_count <= SETTINGS.max_eigenvector_count and cell_count ^ 2 <= series_cost then
    local correlation = make_correlation_matrix(shape, mixture, widths)
    return matern_basis.make_eigenvector_transform(shape, correlation, lost_variance)
  elseif math.max(term_count, max_length * math.max(table.unpack(spectrum_shape))) > SETTINGS.max_element_count then
    local message = "priors.matern: %.0f latents are too many for size %s; use a coarser grid, or raise lost_variance"
    check.raise_error(message, term_count, check.format_shape(shape))
  end
  return make_series_transform(shape, margins, sum_components(mixture, spectra):reshape(spectrum_shape))
end

return matern_basis

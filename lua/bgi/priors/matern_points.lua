-- A Matérn field of unit variance at the nodes or element centers of a mesh, as a linear map of standard normals.
-- Distances are Euclidean, so the field is stationary up to the boundary, and is correlated across holes.
--
-- Few points use the eigenvectors of their correlation matrix. Many interpolate multilinearly in a field on a grid over
-- their bounding box, and rescale each value to unit variance.

local arrays = require "bgi.tensor.arrays"
local matern_basis = require "bgi.priors.matern_basis"
local ops = require "bgi.tensor"
local sparse = require "bgi.tensor.sparse"

local SETTINGS = {
  max_eigenvector_count = 2048,
  table_size = 8192, -- of the correlation function, at equal steps of the log distance
  min_distance = 1e-8, -- in correlation lengths
  max_distance = 1e3,
  neighbor_correlation = 0.98, -- of adjacent grid points,
  max_cells_per_point = 4, -- unless the grid would then be finer than this
}

---@param mixture bgi.Mixture
---@param distances bgi.Tensor a vector, in correlation lengths
---@return bgi.Tensor
local function compute_correlations(mixture, distances)
  return ops.matmul(mixture.weights, ops.exp((distances / mixture.widths) ^ 2 / -2))
end

---@return bgi.Tensor
local function make_table_distances()
  return ops.exp(ops.linspace(math.log(SETTINGS.min_distance), math.log(SETTINGS.max_distance), SETTINGS.table_size))
end

---@param points bgi.Tensor one per row, in correlation lengths
---@param mixture bgi.Mixture
---@return bgi.Tensor
local function make_correlation_matrix(points, mixture)
  local squares, by_axis = ops.tensor(0), points:transpose()
  for axis = 1, #by_axis do
    squares = squares + (by_axis[axis] - by_axis[axis]:reshape { -1, 1 }) ^ 2
  end
  local values, last = compute_correlations(mixture, make_table_distances()), SETTINGS.table_size - 1
  local step = math.log(SETTINGS.max_distance / SETTINGS.min_distance) / last
  local positions = ops.clamp(ops.log(ops.sqrt(squares):reshape { -1 } / SETTINGS.min_distance) / step + 1, 1, last)
  local indices = ops.floor(positions)
  local lower = values:take(indices)
  return (lower + (positions - indices) * (values:take(indices + 1) - lower)):reshape(squares:shape())
end

---Returns the grid's spacing, in correlation lengths.
---@param mixture bgi.Mixture
---@param volume_per_point number in the same units
---@param dimension integer
---@return number
local function choose_spacing(mixture, volume_per_point, dimension)
  local distances = make_table_distances()
  local is_resolved = ops.greater(compute_correlations(mixture, distances), SETTINGS.neighbor_correlation)
  local min_spacing = (volume_per_point / SETTINGS.max_cells_per_point) ^ (1 / dimension)
  return math.max((is_resolved * distances):max():item(), min_spacing)
end

---Returns the matrix that interpolates from a grid to points, scaled so that each value has unit variance.
---@param positions bgi.Tensor one point per row, in cells from the first grid point
---@param shape integer[] of the grid
---@param spacing number in correlation lengths
---@param mixture bgi.Mixture
---@return bgi.Sparse
local function make_interpolation_matrix(positions, shape, spacing, mixture)
  local corner_count, point_count = 1 << #shape, #positions
  local columns, weights, squares = ops.tensor(0), ops.tensor(1), ops.tensor(0)
  for axis, length in ipairs(shape) do
    local coordinates = positions:slice({}, { axis, axis })
    local offsets = ops.floor(arrays.make_ramp(corner_count) / 2 ^ (axis - 1))
    offsets = offsets - 2 * ops.floor(offsets / 2) -- 0 or 1 for each corner of a cell
    local corners = ops.floor(coordinates) + offsets
    columns, weights = columns * length + corners, weights * (1 - ops.abs(coordinates - corners))
    squares = squares + (offsets - offsets:reshape { -1, 1 }) ^ 2
  end
  local correlations = compute_correlations(mixture, spacing * ops.sqrt(squares):reshape { -1 })
  local variances = (ops.matmul(weights, correlations:reshape(squares:shape())) * weights):sum(2)
  return sparse {
    size = { point_count, arrays.count_elements(shape) },
    rows = (arrays.make_ramp(point_count) + 1):reshape { -1, 1 }:broadcast(columns:shape()),
    columns = columns + 1,
    values = weights / ops.sqrt(variances):reshape { -1, 1 },
  }
end

---@param points bgi.Tensor one per row, in correlation lengths
---@param volume number of the domain, in the same units
---@param mixture bgi.Mixture
---@param lost_variance number
---@return integer latent_count
---@return fun(latent: bgi.Tensor): bgi.Tensor
local function make_point_transform(points, volume, mixture, lost_variance)
  local point_count, dimension = table.unpack(points:shape())
  if point_count <= SETTINGS.max_eigenvector_count then
    local correlation = make_correlation_matrix(points, mixture)
    return matern_basis.make_eigenvector_transform({ point_count }, correlation, lost_variance)
  end
  local spacing, shape, lengths = choose_spacing(mixture, volume / point_count, dimension), {}, {}
  local positions = (points - points:min(1)) / spacing
  for axis, extent in ipairs(positions:max(1):totable()) do
    shape[axis], lengths[axis] = math.floor(extent) + 2, 1 / spacing
  end
  local latent_count, generate_grid = matern_basis.make_grid_transform(shape, lengths, mixture, lost_variance)
  local interpolation = make_interpolation_matrix(positions, shape, spacing, mixture)
  return latent_count, function(latent)
    return interpolation:apply(generate_grid(latent):reshape { -1 })
  end
end

return make_point_transform

-- The Matérn prior.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local classical = require "bgi.priors.classical"
local make_point_transform = require "bgi.priors.matern_points"
local matern_basis = require "bgi.priors.matern_basis"
local meshes = require "bgi.domain.mesh"
local ops = require "bgi.tensor"

local MAX_COLOR_CHANNEL_COUNT = 4

---@class bgi.MaternOptions
---@field size? integer[] the shape of a field on a grid
---@field mesh? bgi.Mesh in place of `size`
---@field per? "element"|"node" where a field on a mesh has its values (default "element")
---@field length number|number[] the correlation length, or one for each axis; in cells, or in the mesh's units
---@field smoothness? number 0.5 is rough, with correlation exp(-d / length); larger is smoother (default 1.5)
---@field mean? number|bgi.Tensor (default 0)
---@field sd? number (default 1)
---@field transform? fun(field: bgi.Tensor): bgi.Tensor applied last, such as bgi.exp for a positive field
---@field lost_variance? number the fraction of the variance that truncating the basis may omit (default 1e-6)

---@param length number|number[]
---@param axis_count integer
---@return number[]
local function parse_lengths(length, axis_count)
  if type(length) == "table" and #length ~= axis_count then
    check.raise_error("priors.matern: length has %d values, expected one for each of %d axes", #length, axis_count)
  end
  local lengths = {}
  for axis = 1, axis_count do
    lengths[axis] = type(length) == "number" and length
      or check.value("priors.matern", ("length[%d]"):format(axis), length[axis], "positive")
  end
  return lengths
end

---@param options table checked, with its defaults filled in
---@return integer latent_count
---@return fun(latent: bgi.Tensor): bgi.Tensor generate_unit_field
local function make_transform(options)
  local mixture, mesh = matern_basis.make_mixture(options.smoothness), options.mesh
  if not mesh then
    classical.check_grid_options("priors.matern", options)
    local lengths = parse_lengths(options.length, #options.size)
    return matern_basis.make_grid_transform(options.size, lengths, mixture, options.lost_variance)
  end
  local lengths = parse_lengths(options.length, meshes.get_triangulation("priors.matern", mesh).dimension)
  local points = (options.per == "node" and mesh.nodes or mesh.centers) / ops.tensor(lengths)
  if ops.is_tensor(options.mean) then
    arrays.check_shape("priors.matern: mean is %s but the field is %s", options.mean:shape(), { #points })
  end
  local volume = mesh.volumes:sum():item() / arrays.count_elements(lengths)
  return make_point_transform(points, volume, mixture, options.lost_variance)
end

---A Gaussian field with Matérn covariance, on a grid of any dimension or on a mesh.
---@param options bgi.MaternOptions
---@return bgi.Prior
local function new_matern(options)
  options = check.options("priors.matern", options, {
    size = { "shape" },
    mesh = { "any" },
    per = { "string", one_of = { "element", "node" } },
    length = { "positive|list", required = true },
    smoothness = { "positive", 1.5 },
    mean = { "number|tensor", 0 },
    sd = { "positive", 1 },
    transform = { "function" },
    lost_variance = { "nonnegative", 1e-6 },
  })
  if (options.size == nil) == (options.mesh == nil) then
    local actual = options.size and "both" or "neither"
    check.raise_error("priors.matern: expected either `size` or `mesh`, but got %s", actual)
  elseif options.per and not options.mesh then
    check.raise_error("priors.matern: per = '%s' requires `mesh`", options.per)
  elseif options.lost_variance >= 1 then
    check.raise_error("priors.matern: lost_variance must be below 1, but is %g", options.lost_variance)
  end
  local latent_count, generate_unit_field = make_transform(options)
  local prior = classical.new_prior(latent_count, function(latent)
    local field = options.mean + options.sd * generate_unit_field(latent)
    return options.transform and options.transform(field) or field
  end)
  local is_volume = options.size and #options.size == 3 and options.size[3] > MAX_COLOR_CHANNEL_COUNT
  prior.spatial_rank = is_volume and 3 or nil
  return prior
end

return new_matern

-- The coordinates in which a conditional diffusion model represents a field, with mean 0 and an RMS of 1.
--
-- A few parameters are standardized one by one. A larger field is reduced to its principal components if those hold
-- nearly all of its variance, since a dense network on them is far cheaper than a U-Net. Any other image keeps its
-- pixels, and any other field its elements.

local arrays = require "bgi.tensor.arrays"
local compute_principal_components = require "bgi.data.principal_components"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"

local SETTINGS = {
  max_parameter_count = 64,
  max_component_count = 256,
  max_component_rows = 1024,
  max_omitted_variance = 1e-3, -- as a fraction of the total
  min_sd = 1e-6,
  bound_margin = 0.02, -- the outer 1% of the range from -1 to 1
  min_bound_probability = 0.003, -- within that margin: 0.01 for a uniform distribution, and 0.0001 for a normal one
  chance_count = 3, -- the extremes of any sample lie within the margin
}

---@class (private) bgi.Coordinates
---@field mean bgi.Tensor on the network's scale; a vector, or an image with channels for a U-Net
---@field scale bgi.Tensor of the coordinates, on the network's scale: for each parameter, or one for a larger field
---@field sds bgi.Tensor of each coordinate under the prior
---@field basis? bgi.Tensor one principal component in each row
---@field omitted_sd? bgi.Tensor along every other direction
---@field low bgi.Tensor of each element: -1 where the prior ends abruptly there, and otherwise minus infinity
---@field high bgi.Tensor
---@field is_rejecting bgi.Tensor 1 for each parameter whose prior has no mass on a bound

local coordinates = {}

---@param self bgi.Coordinates
---@return boolean
function coordinates.is_image(self)
  return self.mean:rank() == 3
end

---@param self bgi.Coordinates
---@return boolean
function coordinates.is_parameter_vector(self)
  return self.scale:rank() == 1
end

---@param fields bgi.Tensor on the network's scale
---@return bgi.Tensor high
local function find_upper_bound(fields)
  local probability = scaling.reduce_groups(ops.greater(fields, 1 - SETTINGS.bound_margin), "mean")
  local threshold = SETTINGS.min_bound_probability + SETTINGS.chance_count * probability:count() / fields:count()
  return ops.where(ops.greater(probability, threshold), 1, math.huge):broadcast(fields[1]:shape())
end

---@param rows bgi.Tensor
---@param is_required boolean
---@return bgi.PrincipalComponents? components nil if they omit too much variance
local function fit_components(rows, is_required)
  rows = rows:take(arrays.subsample_indices(#rows, SETTINGS.max_component_rows))
  local components = compute_principal_components(rows, SETTINGS.max_component_count)
  local omitted_variance = components.residual_sd:item() ^ 2 * (#components.mean - #components.sds)
  local is_accurate = omitted_variance <= SETTINGS.max_omitted_variance * components.sds:norm():item() ^ 2
  return (is_required or is_accurate) and components or nil
end

---@param fields bgi.Tensor a batch on the network's scale
---@param network_kind? "dense"|"unet"
---@return bgi.Coordinates
function coordinates.fit(fields, network_kind)
  local rows, shape, self = arrays.flatten_examples(fields), fields[1]:shape(), {}
  local is_small = network_kind ~= "unet" and rows[1]:count() <= SETTINGS.max_parameter_count
  local is_image = not is_small and scaling.get_pooled_axes(shape)[3] == 3
  local components = not is_small and network_kind ~= "unet" and fit_components(rows, is_image and network_kind ~= nil)
  if components then
    self = { mean = components.mean, sds = components.sds, basis = components.basis }
    self.omitted_sd = components.residual_sd
  else
    local examples = (is_image or network_kind == "unet") and fields:reshape { #fields, shape[1], shape[2], -1 } or rows
    self.mean = examples:mean(1)
    self.sds = is_small and rows:sd(1) or (examples - self.mean):sd():broadcast(self.mean:shape())
  end
  self.sds = ops.maximum(self.sds, SETTINGS.min_sd)
  self.scale = is_small and self.sds or ops.sqrt((self.sds ^ 2):mean())
  self.sds = self.sds / self.scale
  self.low, self.high = -find_upper_bound(-fields), find_upper_bound(fields)
  local extreme_count = ops.equal(fields, fields:min(1)):sum(1) + ops.equal(fields, fields:max(1)):sum(1)
  self.is_rejecting = ops.less(extreme_count, is_small and 2 * SETTINGS.chance_count or 0)
  for name, value in pairs(self) do
    self[name] = value:cast "float32"
  end
  return self
end

---@param self bgi.Coordinates
---@param fields bgi.Tensor a float32 batch on the network's scale
---@return bgi.Tensor
function coordinates.encode(self, fields)
  local centered = fields:reshape(arrays.make_batch_shape(#fields, self.mean:shape())) - self.mean
  return (self.basis and ops.matmul(centered, self.basis:transpose()) or centered) / self.scale
end

---Clamps a field to a bound on which the prior has mass, such as a material's value. At any other bound, a parameter
---is reflected, and its draw should be repeated.
---@param self bgi.Coordinates
---@param point bgi.Tensor
---@param normals bgi.Tensor one for each element, from which the omitted components are drawn
---@return bgi.Tensor field on the network's scale
---@return bgi.Tensor is_rejected 1 if it was reflected
function coordinates.decode(self, point, normals)
  local centered = point * self.scale
  if self.basis then
    local noise = self.omitted_sd * normals
    centered = noise + ops.matmul(centered - ops.matmul(self.basis, noise), self.basis)
  end
  local field = (self.mean + centered):reshape(self.low:shape())
  local function clamp_field(values)
    return ops.minimum(ops.maximum(values, self.low), self.high)
  end
  local reflection = self.is_rejecting * (clamp_field(field) - field)
  return clamp_field(field + 2 * reflection), ops.greater(ops.abs(reflection):max(), 0)
end

return coordinates

-- The Radon transform, in parallel or fan beam, with its adjoint and filtered back-projection.

local Geometry = require "bgi.operators.radon.geometry"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local core_ops = require "bgi.core.ops"
local fbp = require "bgi.operators.radon.fbp"
local ops = require "bgi.tensor"

local FUNCTION_NAME = "radon"

---A scanner. Call it on an image, or a batch, for the sinogram: line integrals with one row per angle.
---@class bgi.Radon
---@field private geometry bgi.RadonGeometry
---@field private precision? string
---@field private project function
---@field private transpose function
---@field private inverses table<string, function> by filter
---@field private check_sinogram? fun(sinogram: bgi.Tensor): bgi.Tensor
---@overload fun(image: bgi.Tensor): bgi.Tensor
local Radon = {}
Radon.__index = Radon

---Wraps a function of one image or sinogram as an operator that checks its input and applies the scanner's precision.
---@private
---@param name "image"|"sinogram"
---@param f fun(x: bgi.Tensor): bgi.Tensor
---@return fun(x: bgi.Tensor): bgi.Tensor
function Radon:make_operator(name, f)
  local shape = name == "image" and self.geometry.size or { #self.geometry.angles, self.geometry.detectors }
  return compile.make_batched_operator(2, function(x)
    if not check.are_shapes_equal(check.value(FUNCTION_NAME, "the " .. name, x, "tensor"):shape(), shape) then
      local axes = name == "image" and "rows by columns" or "angles by detectors"
      local actual = check.format_shape(x:shape())
      local message = "%s: the %s must be %s (%s), but is %s"
      check.raise_error(message, FUNCTION_NAME, name, check.format_shape(shape), axes, actual)
    end
    return f(x:cast(self.precision or x:dtype())):cast(x:dtype())
  end)
end

---@private
---@param image bgi.Tensor
---@return bgi.Tensor
function Radon:__call(image)
  return self.project(image)
end

---The exact transpose of the projection, for one sinogram or a batch.
---@param sinogram bgi.Tensor
---@return bgi.Tensor
function Radon:adjoint(sinogram)
  return self.transpose(sinogram)
end

---Filtered back-projection: the image of one sinogram, or of each of a batch.
---@param sinogram bgi.Tensor
---@param options? { filter?: "ramp"|"shepp_logan"|"cosine"|"hamming"|"hann" } from sharpest to smoothest ("ramp")
---@return bgi.Tensor
function Radon:fbp(sinogram, options)
  local spec = { filter = { "string", "ramp", one_of = check.get_sorted_keys(fbp.FILTERS) } }
  local filter, detectors = check.options("fbp", options, spec).filter, self.geometry.detectors
  if detectors > fbp.MAX_DETECTORS then
    check.raise_error("fbp: detectors is %d, expected at most %d; bin them first", detectors, fbp.MAX_DETECTORS)
  end
  if not self.inverses[filter] then
    local reconstruct, check_sinogram = fbp.new(self.geometry, filter)
    self.inverses[filter], self.check_sinogram = self:make_operator("sinogram", reconstruct), check_sinogram
  end
  local image = self.inverses[filter](sinogram)
  local checked_sinogram = self.check_sinogram(sinogram)
  -- A traced check runs only if the result depends on it.
  return ops.is_traced(sinogram) and self.inverses[filter](checked_sinogram) or image
end

---@private
---@return string
function Radon:__tostring()
  local geometry = self.geometry
  local beam = geometry.source_distance < math.huge and "fan" or "parallel"
  local template = "%s-beam scan of %s pixels at %d angles by %d detectors"
  return template:format(beam, check.format_shape(geometry.size), #geometry.angles, geometry.detectors)
end

---@package
---@param raw_options bgi.RadonOptions
---@return bgi.Radon
function Radon.new(raw_options)
  local options = check.options(FUNCTION_NAME, raw_options, {
    size = { "shape", required = true },
    angles_deg = { "list|tensor", required = true },
    detectors = { "count", required = true },
    pixel_size = { "positive", 1 },
    detector_spacing = { "positive" },
    detector_center = { "number" },
    rotation_center = { "list", { 0, 0 } },
    source_distance = { "positive" },
    detector_distance = { "nonnegative" },
    precision = { "string", one_of = { "float32", "float64" } },
  })
  local geometry = Geometry.new(options)
  local self = { geometry = geometry, precision = options.precision, inverses = {} } ---@type any
  setmetatable(self, Radon --[[@as table]])
  local views = geometry:compute_views(geometry.center)
  self.project = self:make_operator("image", function(image)
    return core_ops.radon(image, views:cast(image:dtype()), geometry.detectors) * geometry.pixel_size
  end)
  self.transpose = self:make_operator("sinogram", function(sinogram)
    local scaled = sinogram * geometry.pixel_size
    return core_ops.radon_adjoint(scaled, views:cast(sinogram:dtype()), table.unpack(geometry.size))
  end)
  return self
end

return Radon.new

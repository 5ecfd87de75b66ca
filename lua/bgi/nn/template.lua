-- A generator and its encoder for images of one kind of object, whose pose varies widely and whose shape varies little.
--
-- The generator warps a few smooth feature planes by the pose, and only then maps them to gray levels, pixel by pixel.
-- An edge is thus a level set of the planes: the warp does not blur it, and adding to a plane moves it. The encoder
-- computes the pose from the moments of the object's silhouette, aligns the image, and encodes the shape linearly.

local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local nn = require "bgi.nn.layers"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"

local template = {}

local POSE_SIZE = 3

local SETTINGS = {
  silhouette_gain = 2.5, -- so that dim parts of the object weigh nearly as much as bright ones
  gray_units = 8,
  gray_gain = 0.5, -- these two scale the initial weights
  deformation_gain = 0.05,
  pose_gain = 0.01, -- Adam gives every weight the same step, so these three set the effective learning rates
  template_gain = 10,
  shape_gain = 0.1,
}

---@param image bgi.Tensor with its background at 0
---@return bgi.Tensor row of the silhouette's centroid, in half-sides
---@return bgi.Tensor column
---@return bgi.Tensor axis its elongation times the cosine and the sine of twice its angle
local function compute_moments(image)
  local shape, mass = image:shape(), ops.tanh(SETTINGS.silhouette_gain * ops.maximum(image, 0)) + 1e-9
  local center, offsets, variances = {}, {}, {}
  mass = mass / mass:sum()
  for axis = 1, 2 do
    local radius, profile = (shape[axis] - 1) / math.max(shape[1], shape[2]), mass:sum(3 - axis)
    local coordinates = ops.linspace(-radius, radius, shape[axis]):cast "float32"
    center[axis] = (profile * coordinates):sum()
    offsets[axis] = coordinates - center[axis]
    variances[axis] = (profile * offsets[axis] * offsets[axis]):sum()
  end
  local covariance = (ops.matmul(mass, offsets[2]) * offsets[1]):sum()
  return center[1], center[2], ops.stack { variances[1] - variances[2], 2 * covariance }
end

---@param x bgi.Tensor on the networks' scale
---@param reference_axis bgi.Tensor the axis at an angle of zero
---@return bgi.Tensor pose as nn.warp takes it
---@return bgi.Tensor aligned the image at the zero pose
local function align_image(x, reference_axis)
  local row_shift, column_shift, axis = compute_moments(x + 1)
  local cross_product = axis[2] * reference_axis[1] - axis[1] * reference_axis[2]
  local angle = ops.atan2(cross_product, (axis * reference_axis):sum()) / 2
  local cosine, sine = ops.cos(angle), ops.sin(angle)
  local inverse_pose = ops.stack({ cosine, -sine, row_shift, sine, cosine, column_shift }):reshape { 2, 3 }
  return ops.stack { angle, row_shift, column_shift }, ops.warp(x + 1, inverse_pose, { method = "linear" })
end

---@param examples bgi.Tensor
---@param latent integer
---@return bgi.Layer encoder
---@return number[] pose_sds
local function create_encoder(examples, latent)
  local scaled = compile.each(scaling.to_network(scaling.fit(examples, "linear"), examples))
  local reference_axis = compile.compile(function(x)
    return (select(3, compute_moments(x + 1)))
  end)(scaled):mean(1)
  local poses, aligned = compile.compile(align_image)(scaled, reference_axis)
  local mean, pose_sds = aligned:mean(1), {}
  for index, square in ipairs((poses * poses):mean(1):totable()) do
    -- A recipe compares layers exactly, and last digits differ between CPUs.
    pose_sds[index] = tonumber(("%.0e"):format(math.max(math.sqrt(square), SETTINGS.pose_gain)))
  end
  local layer = nn.custom("template_encoder", function(x, context)
    local pose, upright = align_image(x, reference_axis)
    local shape = context:apply("shape", nn.dense(latent - POSE_SIZE), SETTINGS.shape_gain * (upright - mean))
    return ops.concat { pose / ops.tensor(pose_sds, "float32"), shape }
  end)
  layer.built_in = true -- a probe with noise, which has no axis, would magnify rounding
  return layer, pose_sds
end

---@class bgi.TemplateOptions
---@field examples bgi.Tensor a few hundred training images, each of one elongated object on a darker background
---@field latent integer of which the first three elements are the pose
---@field planes? integer (4)
---@field variation? number the resolution of their changes of shape, as a fraction of the image's (0.25)

---Returns a generator and an encoder for `bgi.wgan`: a learned template that is deformed, rotated and shifted.
---@param options bgi.TemplateOptions
---@return bgi.Layer generator
---@return bgi.Layer encoder
function template.template(options)
  options = check.options("template", options, {
    examples = { "tensor", required = true },
    latent = { "count", required = true },
    planes = { "count", 4 },
    variation = { "positive", 0.25 },
  })
  local _, rows, columns = table.unpack(options.examples:shape())
  if options.examples:rank() ~= 3 then
    local message = "template: examples must be a batch of images, but has shape %s"
    check.raise_error(message, check.format_shape(options.examples:shape()))
  elseif options.latent <= POSE_SIZE then
    check.raise_error("template: latent must be above the pose size %d, but is %d", POSE_SIZE, options.latent)
  end
  local encoder, pose_sds = create_encoder(options.examples, options.latent)
  local coarse = { math.ceil(rows * options.variation), math.ceil(columns * options.variation), options.planes }
  local generator = nn.sequential {
    nn.slice(POSE_SIZE + 1, options.latent), nn.keep "shape",
    nn.dense(POSE_SIZE, { gain = 0 }), nn.scale(SETTINGS.pose_gain), nn.keep "pose",
    nn.use "z", nn.slice(1, POSE_SIZE), nn.scale(pose_sds), nn.add "pose", nn.keep "pose",
    nn.use "shape", nn.dense(coarse[1] * coarse[2] * coarse[3], { gain = SETTINGS.deformation_gain, bias = false }),
    nn.reshape(coarse), nn.resize { rows, columns }, nn.bias(SETTINGS.template_gain), nn.warp "pose",
    nn.conv(SETTINGS.gray_units, { kernel = 1, gain = SETTINGS.gray_gain }), nn.tanh(),
    nn.conv(1, { kernel = 1, gain = SETTINGS.gray_gain }), nn.scale(1, -1),
  }
  return generator, encoder
end

return template

-- Interpolation and warping. The operation supports only images with zero padding, so for the other boundary conditions
-- the image is padded by a margin and the coordinates are wrapped into it. A volume's slices form one tall image.

local check = require "bgi.util.check"
local construction = require "bgi.tensor.construction"
local core_ops = require "bgi.core.ops"
local elementwise = require "bgi.tensor.elementwise"
local padding = require "bgi.tensor.padding"

local warps = {}

local DEGREES = { linear = 1, cubic = 3 }
local METHOD_OPTION = { "string", "cubic", one_of = { "cubic", "linear" } }

-- Outside the image, the cubic interpolant varies for one pixel and its support extends two further.
local MARGIN = 3

---Maps a coordinate to one within the margin at which the padded image has the same value.
---@param coordinate bgi.Tensor
---@param size integer
---@param border_mode bgi.Border
---@return bgi.Tensor
local function wrap_coordinate(coordinate, size, border_mode)
  if border_mode == "edge" or size == 1 then
    return elementwise.clamp(coordinate, 0, size + 1)
  end
  local period = border_mode == "mirror" and 2 * size - 2 or size
  coordinate = coordinate - period * core_ops.floor((coordinate - 1) / period)
  if border_mode == "mirror" then
    return core_ops.where(core_ops.less(size, coordinate), 2 * size - coordinate, coordinate)
  end
  return coordinate
end

---@param image bgi.Tensor
---@param rows bgi.Tensor
---@param columns bgi.Tensor of the same shape
---@param options bgi.InterpolateOptions
---@return bgi.Tensor
local function sample_image(image, rows, columns, options)
  local height, width, channels = table.unpack(image:shape())
  local shape, border_mode = rows:shape(), options.border --[[@as bgi.Border]]
  if border_mode ~= "zero" then
    rows = wrap_coordinate(rows, height, border_mode) + MARGIN
    columns = wrap_coordinate(columns, width, border_mode) + MARGIN
    image = padding.pad_field(image, { MARGIN, MARGIN }, border_mode)
    height, width = height + 2 * MARGIN, width + 2 * MARGIN
  end
  local planes = channels and image:transpose { 3, 1, 2 } or image:reshape { 1, height, width }
  if #shape ~= 1 then
    rows, columns = rows:reshape { -1 }, columns:reshape { -1 }
  end
  local values = core_ops.interpolate(planes, rows, columns, DEGREES[options.method], 0, 0, height, width)
  shape[#shape + 1] = channels
  return (channels and values:transpose() or values):reshape(shape)
end

---Returns the weights of the slices around a coordinate, as the operation has them for rows.
---@param fraction bgi.Tensor of the coordinate
---@param method "cubic"|"linear"
---@return bgi.Tensor[]
local function compute_slice_weights(fraction, method)
  local rest = 1 - fraction
  if method == "linear" then
    return { rest, fraction }
  end
  local first, last = -0.5 * fraction * rest * rest, -0.5 * rest * fraction * fraction
  return { first, rest - 2 * first + last, fraction - 2 * last + first, last }
end

---It computes in float64, since the rows of the tall image exceed the precision of float32.
---@param volume bgi.Tensor
---@param coordinates bgi.Tensor[] of one shape
---@param options bgi.InterpolateOptions
---@return bgi.Tensor
local function sample_volume(volume, coordinates, options)
  local shape, border_mode, indices = volume:shape(), options.border --[[@as bgi.Border]], {}
  local margin = MARGIN + 1 -- the interpolant reaches zero one cell further out than it reaches an edge value
  for axis, coordinate in ipairs(coordinates) do
    coordinate = coordinate:cast "float64"
    indices[axis] = margin + (border_mode == "zero" and elementwise.clamp(coordinate, -1, shape[axis] + 2)
      or wrap_coordinate(coordinate, shape[axis], border_mode))
  end
  local padded = padding.pad_field(volume:cast "float64", { margin, margin, margin }, border_mode)
  local depth, height, width = table.unpack(padded:shape())
  local image, slice = padded:reshape { depth * height, width, shape[4] }, core_ops.floor(indices[1])
  local weights, sum = compute_slice_weights(indices[1] - slice, options.method), construction.zeros {}
  local weight_shape = slice:shape()
  weight_shape[#weight_shape + 1] = shape[4] and 1
  for tap, weight in ipairs(weights) do
    local rows = (slice + (tap - #weights // 2 - 1)) * height + indices[2]
    local values = sample_image(image, rows, indices[3], { method = options.method, border = "zero" })
    sum = sum + values * weight:reshape(weight_shape)
  end
  return sum:cast(coordinates[1]:dtype() == "float32" and volume:dtype() or "float64")
end

---@param field bgi.Tensor
---@param coordinates bgi.Tensor[] along each spatial axis, which are broadcast against each other
---@param options bgi.InterpolateOptions
---@return bgi.Tensor
local function sample_field(field, coordinates, options)
  local shape = coordinates[1]:shape()
  for _, coordinate in ipairs(coordinates) do
    if not check.are_shapes_equal(shape, coordinate:shape()) then
      shape = (construction.zeros(shape) + coordinate):shape()
    end
  end
  for axis, coordinate in ipairs(coordinates) do
    coordinates[axis] = check.are_shapes_equal(shape, coordinate:shape()) and coordinate or coordinate:broadcast(shape)
  end
  if #coordinates == 3 then
    return sample_volume(field, coordinates, options)
  end
  return sample_image(field, coordinates[1], coordinates[2], options)
end

---@param function_name string
---@param field any
---@param spatial_rank integer
---@return integer[] shape
local function check_field(function_name, field, spatial_rank)
  local shape = check.value(function_name, "the image", field, "tensor"):shape()
  if #shape ~= spatial_rank and #shape ~= spatial_rank + 1 then
    check.raise_error("%s: expected %sheight x width, with or without channels last, but got %s", function_name,
      spatial_rank == 3 and "depth x " or "", check.format_shape(shape))
  end
  return shape
end

---@class bgi.InterpolateOptions
---@field method? "cubic"|"linear" the cubic has a continuous derivative, and can overshoot at a step ("cubic")
---@field border? bgi.Border the boundary condition ("zero")

---@class bgi.PointInterpolateOptions: bgi.InterpolateOptions
---@field slices? bgi.Tensor|number coordinates along the first axis of a volume, before the rows and the columns

---An image's values at fractional rows and columns, counted from 1. It is differentiable in all three.
---@param image bgi.Tensor height x width, or with `slices` depth x height x width; with or without channels last
---@param rows bgi.Tensor|number
---@param columns bgi.Tensor|number broadcast against the rows, which gives the result's shape
---@param options? bgi.PointInterpolateOptions
---@return bgi.Tensor
function warps.interpolate(image, rows, columns, options)
  options = check.options("interpolate", options,
    { method = METHOD_OPTION, border = padding.make_border_option "zero", slices = { "tensor|number" } })
  check_field("interpolate", image, options.slices and 3 or 2)
  local coordinates = { options.slices }
  table.insert(coordinates, check.value("interpolate", "the rows", rows, "tensor|number"))
  table.insert(coordinates, check.value("interpolate", "the columns", columns, "tensor|number"))
  for axis, coordinate in ipairs(coordinates) do
    coordinates[axis] = type(coordinate) == "number" and construction.tensor(coordinate, image:dtype()) or coordinate
  end
  return sample_field(image, coordinates, options)
end

---@param first number
---@param last number
---@param size integer[]
---@param axis integer
---@param dtype bgi.DType
---@return bgi.Tensor ramp along one axis, which broadcasts against `size`
local function make_ramp(first, last, size, axis, dtype)
  local ramp = construction.linspace(first, last, size[axis]):cast(dtype)
  return ramp:reshape { -1, table.unpack({ 1, 1 }, 1, #size - axis) }
end

---Returns the source coordinates of each output cell under an affine map.
---@param matrix bgi.Tensor
---@param image_size integer[]
---@param size integer[] the result's
---@return bgi.Tensor[]
local function compute_affine_coordinates(matrix, image_size, size)
  local half_extent, step = math.max(table.unpack(image_size)) / 2, 2 / math.max(table.unpack(size))
  local centered, coordinates = {}, {}
  for axis = 1, #size do
    local radius = (size[axis] - 1) / 2 * step
    centered[axis] = make_ramp(-radius, radius, size, axis, matrix:dtype())
  end
  for axis = 1, #size do
    local row = matrix[axis] * half_extent
    coordinates[axis] = row[1] * centered[1] + (row[#size + 1] + (image_size[axis] + 1) / 2)
    for source_axis = 2, #size do
      coordinates[axis] = coordinates[axis] + row[source_axis] * centered[source_axis]
    end
  end
  return coordinates
end

---@class bgi.WarpOptions: bgi.InterpolateOptions
---@field size? integer[] of the result along each spatial axis, under a matrix (the image's)

---An image resampled by an affine map or a displacement field, which gives the source position of each output pixel.
---A 2x3 matrix acts on (down, across, 1), measured from each image's center in units of half its longer side. A volume
---takes a 3x4 matrix or three displacements likewise.
---@param image bgi.Tensor height x width, or depth x height x width; with or without channels last
---@param map bgi.Tensor a 2x3 matrix, or 2 x height x width displacements in pixels, down and across
---@param options? bgi.WarpOptions
---@return bgi.Tensor
function warps.warp(image, map, options)
  local map_shape = check.value("warp", "the map", map, "tensor"):shape()
  local rank = map_shape[1] == 3 and check.value("warp", "the image", image, "tensor"):rank() > 2 and 3 or 2
  local image_size = { table.unpack(check_field("warp", image, rank), 1, rank) }
  options = check.options("warp", options, {
    method = METHOD_OPTION,
    border = padding.make_border_option "zero",
    size = { "shape" },
  })
  local size = options.size or image_size
  if #size ~= rank or size[1] * 1.0 * size[2] * (size[3] or 1) > 1 << 31 then
    check.raise_error("warp: size must be { %srows, columns }, with at most 2^31 pixels, but is %s",
      rank == 3 and "slices, " or "", check.format_shape(size))
  elseif check.are_shapes_equal(map_shape, { rank, rank + 1 }) then
    return sample_field(image, compute_affine_coordinates(map, image_size, size), options)
  elseif options.size or not check.are_shapes_equal(map_shape, { rank, table.unpack(size) }) then
    local message = "warp: the map must be a %dx%d matrix or, without `size`, %dx%s displacements, but is %s"
    check.raise_error(message, rank, rank + 1, rank, check.format_shape(image_size), check.format_shape(map_shape))
  end
  local coordinates = {}
  for axis = 1, rank do
    coordinates[axis] = map[axis] + make_ramp(1, size[axis], size, axis, map:dtype())
  end
  return sample_field(image, coordinates, options)
end

return warps

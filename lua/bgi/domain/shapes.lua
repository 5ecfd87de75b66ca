-- Shapes drawn into an image, in place. A pixel gets the exact fraction of its area that the shape covers.
-- x runs to the right and y up, from the center of the image.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local paint = require "bgi.core.draw"
local plane = require "bgi.domain.plane"

local draw = {}

---@param spec table<string, bgi.OptionSpec>
---@return table<string, bgi.OptionSpec>
local function add_paint_options(spec)
  spec.value, spec.pixel_size = { "number", 1 }, { "positive", 1 }
  spec.mode = { "string", "over", one_of = { "over", "add" } }
  return spec
end

local CENTER, ANGLE, SIZE = { "table", { 0, 0 } }, { "number", 0 }, { "positive|table", required = true }
local ELLIPSE_SPEC = add_paint_options { center = CENTER, angle_deg = ANGLE, radius = SIZE }
local RECTANGLE_SPEC = add_paint_options { center = CENTER, angle_deg = ANGLE, sides = SIZE }
local POLYGON_SPEC = add_paint_options { vertices = { "table|tensor", required = true } }

---Converts an option, which is a pair or one number for both axes, to pixels.
---@param function_name string
---@param options table
---@param name string
---@param kind string
---@return number, number
local function parse_pixel_pair(function_name, options, name, kind)
  local x, y = options[name], options[name]
  if type(x) == "table" then
    x, y = plane.parse_pair(function_name, name, x, kind)
  end
  return x / options.pixel_size, y / options.pixel_size
end

---@class bgi.EllipseOptions
---@field radius number|number[] of a disc, or the semi-axes along x and y before rotation
---@field center? number[] as { x, y } ({ 0, 0 })
---@field angle_deg? number counterclockwise, about its center (0)
---@field value? number (1)
---@field mode? "over"|"add" replace the existing values, or add to them ("over")
---@field pixel_size? number a pixel's side, in the unit of the other lengths (1)

---Draws an ellipse or a disc into an image, and returns that image.
---@param image bgi.Tensor
---@param options bgi.EllipseOptions
---@return bgi.Tensor
function draw.ellipse(image, options)
  local function_name = "draw.ellipse"
  check.value(function_name, "the image", image, "tensor")
  options = check.options(function_name, options, ELLIPSE_SPEC)
  local x, y = parse_pixel_pair(function_name, options, "center", "number")
  local a, b = parse_pixel_pair(function_name, options, "radius", "positive")
  paint.ellipse(image, options.value, options.mode == "over", x, y, a, b, math.rad(options.angle_deg))
  return image
end

---@class bgi.RectangleOptions
---@field sides number|number[] of a square, or the width and height before rotation
---@field center? number[] as { x, y } ({ 0, 0 })
---@field angle_deg? number counterclockwise, about its center (0)
---@field value? number (1)
---@field mode? "over"|"add" replace the existing values, or add to them ("over")
---@field pixel_size? number a pixel's side, in the unit of the other lengths (1)

---Draws a rectangle into an image, and returns that image.
---@param image bgi.Tensor
---@param options bgi.RectangleOptions
---@return bgi.Tensor
function draw.rectangle(image, options)
  local function_name = "draw.rectangle"
  check.value(function_name, "the image", image, "tensor")
  options = check.options(function_name, options, RECTANGLE_SPEC)
  local x, y = parse_pixel_pair(function_name, options, "center", "number")
  local width, height = parse_pixel_pair(function_name, options, "sides", "positive")
  local cos, sin = math.cos(math.rad(options.angle_deg)), math.sin(math.rad(options.angle_deg))
  local corners = { { -0.5, -0.5 }, { 0.5, -0.5 }, { 0.5, 0.5 }, { -0.5, 0.5 } }
  for i, corner in ipairs(corners) do
    local offset_x, offset_y = corner[1] * width, corner[2] * height
    corners[i] = { x + offset_x * cos - offset_y * sin, y + offset_x * sin + offset_y * cos }
  end
  paint.polygon(image, options.value, options.mode == "over", ops.tensor(corners))
  return image
end

---@class bgi.PolygonOptions
---@field vertices number[][]|bgi.Tensor one { x, y } each, in clockwise or counterclockwise order
---@field value? number (1)
---@field mode? "over"|"add" replace the existing values, or add to them ("over")
---@field pixel_size? number a pixel's side, in the unit of the other lengths (1)

---Draws a polygon, convex or not, into an image, and returns that image.
---@param image bgi.Tensor
---@param options bgi.PolygonOptions
---@return bgi.Tensor
function draw.polygon(image, options)
  check.value("draw.polygon", "the image", image, "tensor")
  options = check.options("draw.polygon", options, POLYGON_SPEC)
  local vertices = ops.tensor(options.vertices, "float64") / options.pixel_size
  paint.polygon(image, options.value, options.mode == "over", vertices)
  return image
end

return check.make_strict("draw", draw)

-- The position of an array's cells in space, as NIfTI and TIFF files store it.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local file = require "bgi.io.file"
local ops = require "bgi.tensor"

local geometry = {}

---@class bgi.Geometry
---@field shape? integer[] of the array; the first three axes of a saved one must match
---@field spacing? number[] between cells, along each axis (1)
---@field unit? "m"|"mm"|"um" of the spacing and the coordinates
---@field affine? bgi.Tensor 4x4, from 0-based indices to coordinates; it sets the spacing of the first three axes
---@field scanner_affine? bgi.Tensor NIfTI's qform, where it differs from `affine`
---@field sform_code? integer NIfTI's coordinate system of `affine` (2)
---@field qform_code? integer that of `scanner_affine`, or else of a second copy of `affine` (0, for none)
---@field time_unit? "s"|"ms"|"us"|"Hz"|"ppm"|"rad/s" of the fourth axis
---@field time_offset? number

geometry.UNITS = { "m", "mm", "um" }
geometry.TIME_UNITS = { "s", "ms", "us", "Hz", "ppm", "rad/s" }

local SPEC = {
  shape = { "shape" },
  spacing = { "list", {} },
  unit = { "string", one_of = geometry.UNITS },
  affine = { "tensor|list" },
  scanner_affine = { "tensor|list" },
  sform_code = { "integer", 2, one_of = { 0, 1, 2, 3, 4, 5 } },
  qform_code = { "integer", one_of = { 0, 1, 2, 3, 4, 5 } },
  time_unit = { "string", one_of = geometry.TIME_UNITS },
  time_offset = { "number" },
}

---@param name string
---@param value? bgi.Tensor|number[][]
---@return bgi.Tensor?
local function parse_affine(name, value)
  local affine = value and ops.tensor(value, "float64")
  if affine and not (check.are_shapes_equal(affine:shape(), { 4, 4 }) and arrays.is_all_finite(affine)) then
    file.reject("the geometry's %s is %s, expected a finite 4x4 matrix", name, check.format_shape(affine:shape()))
  end
  return affine
end

---Validates the geometry of an array to save, and fills in its defaults.
---@param raw_geometry? bgi.Geometry
---@param shape integer[]
---@return bgi.Geometry
function geometry.parse(raw_geometry, shape)
  local parsed, spacing = check.options("geometry", raw_geometry, SPEC), {}
  for axis = 1, parsed.shape and 3 or 0 do
    if (parsed.shape[axis] or 1) ~= (shape[axis] or 1) then
      file.reject("the array is %s, but the geometry is that of %s", check.format_shape(shape),
        check.format_shape(parsed.shape))
    end
  end
  for axis = 1, math.max(#shape, #parsed.spacing) do
    spacing[axis] = check.value("geometry", "each spacing", parsed.spacing[axis] or 1, "positive")
  end
  parsed.affine, parsed.spacing = parse_affine("affine", parsed.affine), spacing
  parsed.scanner_affine = parse_affine("scanner_affine", parsed.scanner_affine)
  for axis = 1, parsed.affine and 3 or 0 do
    spacing[axis] = parsed.affine:slice({ 1, 3 }, axis):norm():item()
  end
  return parsed
end

return geometry

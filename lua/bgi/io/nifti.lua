-- NIfTI images in one file. The axes are those of the header, as in nibabel, so the first varies fastest in the file.

local contents = require "bgi.io.contents"
local core = require "bgi.core.nifti"
local file = require "bgi.io.file"
local geometry = require "bgi.io.geometry"
local ops = require "bgi.tensor"

local nifti = { reads_incrementally = true }

local MAX_HEADER_BYTES, MAX_RANK = 544, 6
local TIME_UNIT_STEP = 8 -- between the codes of time units
local AFFINE_TOLERANCE = 1e-6 -- relative; the header is float32

---The type of an element by the header's `datatype`, and the number of elements in a complex or color voxel.
local DATATYPES = {
  [2] = { "u1" },
  [4] = { "i2" },
  [8] = { "i4" },
  [16] = { "f4" },
  [64] = { "f8" },
  [256] = { "i1" },
  [512] = { "u2" },
  [768] = { "u4" },
  [1024] = { "i8" },
  [1280] = { "u8" },
  [32] = { "f4", 2 },
  [1792] = { "f8", 2 },
  [128] = { "u1", 3 },
  [2304] = { "u1", 4 },
}
local DATATYPE_CODES = { float32 = 16, float64 = 64 }

---@param bytes string|bgi.Contents
---@return table
local function decode_header(bytes)
  local header = file.expect(core.decode_header(bytes:sub(1, MAX_HEADER_BYTES)))
  while header.shape[4] and header.shape[#header.shape] == 1 do
    table.remove(header.shape)
  end
  return header
end

---@param bytes string|bgi.Contents
---@return bgi.Tensor
function nifti.decode(bytes)
  local header = decode_header(bytes)
  local datatype = DATATYPES[header.datatype] or file.reject("bgi does not read its data type, %d", header.datatype)
  local element_type, part_count = table.unpack(datatype --[[@as table]])
  local array = contents.read_array(bytes, header.voxel_offset, {
    type = (header.big_endian and ">" or "<") .. element_type,
    shape = part_count and { part_count, table.unpack(header.shape) } or header.shape,
    column_major = true,
  })
  local is_scaled = header.slope ~= 0 and (header.slope ~= 1 or header.intercept ~= 0) and (part_count or 1) <= 2
  if part_count then
    table.insert(header.shape, part_count)
    array = array:reshape({ part_count, -1 }):transpose():reshape(header.shape)
  end
  local intercept = part_count and ops.tensor({ header.intercept, 0 }, array:dtype()) or header.intercept
  return is_scaled and array * header.slope + intercept or array
end

---@param bytes string|bgi.Contents
---@return bgi.Geometry
function nifti.decode_geometry(bytes)
  local header = decode_header(bytes)
  local sform, qform = header.sform_code > 0 and header.sform or nil, header.qform_code > 0 and header.qform or nil
  local differs = sform and qform and (sform - qform):norm():item() > AFFINE_TOLERANCE * sform:norm():item()
  return {
    shape = header.shape,
    spacing = ops.abs(header.spacing):slice({ 1, math.min(#header.shape, MAX_RANK) }):totable(),
    unit = geometry.UNITS[header.space_unit],
    affine = sform or qform,
    scanner_affine = differs and qform or nil,
    sform_code = math.max(header.sform_code, 0),
    qform_code = math.max(header.qform_code, 0),
    time_unit = geometry.TIME_UNITS[header.time_unit // TIME_UNIT_STEP],
    time_offset = header.time_offset,
  }
end

---@param names string[]
---@param name? string
---@return integer index or 0
local function find_index(names, name)
  for index, candidate in ipairs(names) do
    if candidate == name then
      return index
    end
  end
  return 0
end

---@param value any
---@param options bgi.EncodeOptions
---@return (string|bgi.Tensor)[]
function nifti.encode(value, options)
  local array, reversed_axes = file.to_tensor(value), {}
  array = array:rank() == 0 and array:reshape { 1 } or array
  local parsed = geometry.parse(options.geometry, array:shape())
  local qform = parsed.scanner_affine or parsed.affine
  local header = file.expect(core.encode_header(array:shape(), {
    datatype = DATATYPE_CODES[array:dtype()],
    spacing = ops.tensor(parsed.spacing),
    space_unit = find_index(geometry.UNITS, parsed.unit),
    time_unit = find_index(geometry.TIME_UNITS, parsed.time_unit) * TIME_UNIT_STEP,
    time_offset = parsed.time_offset,
    sform = parsed.affine,
    sform_code = parsed.affine and parsed.sform_code,
    qform = qform,
    qform_code = qform and (parsed.qform_code or parsed.scanner_affine and 1),
  }))
  for axis = 1, array:rank() do
    reversed_axes[axis] = array:rank() + 1 - axis
  end
  return { header, array:transpose(reversed_axes) }
end

return nifti

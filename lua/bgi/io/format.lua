-- Formats by extension. A format is a module of bgi.io. It has `decode(bytes, options)`, or `read(path, options)`
-- where a library opens the file itself, and optionally `encode(value, options)`. With `reads_incrementally`, it
-- takes a `bgi.Contents` for the bytes.

local archive = require "bgi.core.archive"
local check = require "bgi.util.check"
local contents = require "bgi.io.contents"
local core = require "bgi.core.io"
local file = require "bgi.io.file"
local tree = require "bgi.util.tree"

local format = {}

local MODULES = {
  npy = "npy",
  npz = "npz",
  safetensors = "safetensors",
  json = "json",
  mat = "matlab",
  h5 = "hdf5",
  hdf5 = "hdf5",
  hdf = "hdf5",
  nxs = "hdf5",
  nii = "nifti",
  csv = "csv",
  tsv = "csv",
  txt = "csv",
  dat = "csv",
  png = "image",
  jpg = "image",
  jpeg = "image",
  tif = "image",
  tiff = "image",
  bmp = "image",
  gif = "image",
  tga = "image",
  pbm = "image",
  pgm = "image",
  ppm = "image",
  pnm = "image",
  idx = "idx",
  gslib = "gslib",
  sgems = "gslib",
}
local WRITABLE_EXTENSIONS = { "csv", "json", "nii", "npy", "npz", "safetensors", "tif", "tiff", "tsv", "txt" }
local HAS_GEOMETRY = { nii = true, tif = true, tiff = true }
local SPREADSHEETS = { xls = true, xlsx = true, ods = true }

---@param path string
---@return string extension under any .gz
---@return boolean is_gzipped
function format.get_extension(path)
  local name, is_gzipped = path:lower():gsub("%.gz$", "")
  return name:find "idx%d%-%a+$" and "idx" or name:match "%.(%w+)$" or "", is_gzipped > 0
end

---@param path string
---@return boolean
function format.is_image(path)
  return MODULES[format.get_extension(path)] == "image"
end

---@param path string
---@return table
function format.get_module(path)
  local extension = format.get_extension(path)
  if SPREADSHEETS[extension] then
    file.reject "bgi does not read workbooks; save the sheet as CSV"
  elseif not MODULES[extension] then
    file.reject("its extension must be one of .%s", table.concat(check.get_sorted_keys(MODULES), ", ."))
  end
  return (require("bgi.io." .. MODULES[extension]))
end

---Returns a file's bytes, decompressed if its name ends in .gz.
---@param path string
---@return string
function format.read_bytes(path)
  local bytes, _, is_gzipped = file.read(path), format.get_extension(path)
  -- Browsers may decompress a download and keep its name.
  return is_gzipped and bytes:find "^\x1F\x8B" and file.expect(archive.inflate(bytes)) or bytes
end

---@param path string
---@param options bgi.LoadOptions
---@return any
function format.read(path, options)
  file.open(path):close()
  local reader, is_gzipped = format.get_module(path), select(2, format.get_extension(path))
  if reader.reads_incrementally and not is_gzipped then
    local bytes <close> = contents.open(path)
    return reader.decode(bytes, options)
  elseif reader.decode then
    return reader.decode(format.read_bytes(path), options)
  elseif is_gzipped then
    file.reject "unpack it with gunzip first"
  end
  return reader.read(path, options)
end

---@param path string
---@return bgi.Geometry
function format.read_geometry(path)
  local decode = file.expect(format.get_module(path).decode_geometry, "only the geometry of a NIfTI file can be read")
  if select(2, format.get_extension(path)) then
    return decode(format.read_bytes(path))
  end
  local bytes <close> = contents.open(path)
  return decode(bytes)
end

---@param parts (string|bgi.Tensor)[]
---@return string[]
local function compress_parts(parts)
  return { archive.gzip(table.concat(tree.map(parts, core.bytes))) }
end

---@class (private) bgi.EncodeOptions
---@field extension string
---@field geometry? bgi.Geometry

---@param path string
---@param value any
---@param extra_encoders? table<string, fun(value: any): string[]> by extension, for the formats of a higher layer
---@param geometry? bgi.Geometry
function format.write(path, value, extra_encoders, geometry)
  local extension, is_gzipped = format.get_extension(path)
  local encoders = tree.merge({}, extra_encoders or {})
  for _, writable_extension in ipairs(WRITABLE_EXTENSIONS) do
    encoders[writable_extension] = function()
      return format.get_module(path).encode(value, { extension = extension, geometry = geometry })
    end
  end
  if is_gzipped and extension ~= "nii" or not encoders[extension] then
    file.reject("its extension must be one of .%s, or .nii.gz", table.concat(check.get_sorted_keys(encoders), ", ."))
  elseif geometry and not HAS_GEOMETRY[extension] then
    file.reject "only NIfTI and TIFF files store a geometry"
  end
  local parts = encoders[extension](value)
  file.write(path, is_gzipped and compress_parts(parts) or parts)
end

return format

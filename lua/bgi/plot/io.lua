-- The public `bgi.io`: the functions of the io layer, with a `save` that can also render a field as a PNG file.

local check = require "bgi.util.check"
local file = require "bgi.io.file"
local format = require "bgi.io.format"
local tree = require "bgi.util.tree"

local files = tree.merge({}, require "bgi.io")

---A field is saved as a rendered color map, not as its values.
---@param value any
---@return string[]
local function encode_png(value)
  return { require("bgi.plot.layout").draw("save", { panels = { file.to_tensor(value) } }):png() }
end

---Writes a file in the format that its extension names, and creates its directories. An earlier file stays intact until
---the new one is complete.
---@param path string .npy, .npz, .safetensors, .json, .csv, .tsv, .txt, .tif, .nii or .nii.gz; .png draws a field
---@param value any
---@param options? { geometry?: bgi.Geometry } of a NIfTI or TIFF file
function files.save(path, value, options)
  local geometry = check.options("save", options, { geometry = { "table" } }).geometry
  file.guard("write", path, format.write, path, value, { png = encode_png }, geometry)
end

return files

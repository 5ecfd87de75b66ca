-- Reads a fit's directory, without the script that made it.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local files = require "bgi.io"
local hash = require "bgi.core.hash"
local inputs = require "bgi.io.output.inputs"
local json = require "bgi.util.json"
local model_file = require "bgi.io.model_file"
local new_fit = require "bgi.fit"
local system = require "bgi.core.system"

---@param directory string
---@return table header
---@return table<string, bgi.Tensor> tensors including `samples`
local function read_files(directory)
  if not system.exists(directory .. "/summary.json") then
    check.raise_error("load_fit: '%s' has no summary.json, so it is not a directory that fit:save finished", directory)
  end
  inputs.allow_rewrite(directory .. "/fit.safetensors")
  inputs.allow_rewrite(directory .. "/samples.npy")
  local header, tensors = model_file.read(directory .. "/fit.safetensors")
  tensors.samples = files.load(directory .. "/samples.npy")
  for _, name in ipairs { "mean", "sd", "map" } do
    if not tensors[name] then
      check.raise_error("load_fit: %s/fit.safetensors is damaged: it has no %s", directory, name)
    end
    local message = "load_fit: the samples are %s but the maps are %s"
    arrays.check_shape(message, arrays.get_example_shape(tensors.samples), tensors[name]:shape())
  end
  -- Format 1 has no checksum.
  if header.samples_checksum and header.samples_checksum ~= hash.compute_digest { tensors.samples } then
    check.raise_error("load_fit: %s/samples.npy is damaged or is another fit's: its checksum does not match", directory)
  end
  return header, tensors
end

---@param header table
---@param tensors table<string, bgi.Tensor>
---@return bgi.Measurement[]
local function restore_measurements(header, tensors)
  local measurements = {}
  for index, measurement in ipairs(check.value("load_fit", "the measurements", header.measurements, "table")) do
    measurements[index] = model_file.get_group(tensors, "measurements." .. index) --[[@as table]]
    measurements[index].name = measurement.name
  end
  return measurements
end

---JSON stores NaN and infinity as null.
---@param header table
---@return table<string, number>
local function restore_diagnostics(header)
  local diagnostics = {}
  for name, value in pairs(check.value("load_fit", "the diagnostics", header.diagnostics, "table")) do
    diagnostics[name] = value == json.null and 0 / 0 or value
  end
  return diagnostics
end

---Returns the fit that `fit:save` wrote into a directory. Its maps and verdict are the original's, and its draws are
---those of samples.npy.
---@param directory string
---@return bgi.Fit
local function load_fit(directory)
  local header, tensors = read_files(check.value("load_fit", "the directory", directory, "string"))
  local coordinates = model_file.get_group(tensors, "coordinates")
  return new_fit {
    method = header.method,
    approximation = header.approximation,
    draws = tensors.samples,
    stored_maps = { mean = tensors.mean, sd = tensors.sd, phase_probabilities = tensors.phase_probabilities },
    scale = header.scale,
    phases = header.phases,
    spatial_rank = header.spatial_rank,
    map = tensors.map,
    map_label = header.map_label,
    measurements = restore_measurements(header, tensors),
    diagnostics = restore_diagnostics(header),
    warnings = check.value("load_fit", "the warnings", header.warnings, "table"),
    trusted = header.trusted,
    settings = header.settings,
    timings = header.timings,
    seed = header.seed,
    traces = tensors.traces,
    unknowns = model_file.get_group(tensors, "unknowns"),
    latents = tensors.latents,
    coordinates = next(coordinates) and coordinates or nil,
  }
end

return load_fit

-- Writes a fit's directory. `load_fit` reads fit.safetensors and samples.npy. The arrays of chains.npz are
-- chain x draw x ..., as ArviZ expects.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local files = require "bgi.io"
local hash = require "bgi.core.hash"
local json = require "bgi.util.json"
local model_file = require "bgi.io.model_file"
local output = require "bgi.io.output.writer"
local system = require "bgi.core.system"
local write_figures = require "bgi.fit.figures"

local SUMMARY_FORMAT = 1
local SETTINGS = { max_sample_count = 400, max_sample_elements = 1 << 23, max_chain_elements = 1 << 21 }

local HEADER_FIELDS = {
  "method", "approximation", "map_label", "trusted", "warnings", "diagnostics", "settings", "timings", "seed",
  "scale", "phases", "spatial_rank",
}

local OPTION_SPEC = {
  truth = { "tensor" },
  geometry = { "table" },
  panels = { "list", {} },
  summary = { "table", {} },
  title = { "string" },
  unit = { "string" },
  data_unit = { "string" },
  columns = { "count" },
  sensors = { "boolean" },
  scale = { "string", one_of = { "linear", "log" } },
  color = { "boolean", true },
}

---@param fit bgi.Fit
---@param path string
---@param samples bgi.Tensor the draws in samples.npy
local function write_fit_file(fit, path, samples)
  local header = { kind = "fit", measurements = {}, samples_checksum = hash.compute_digest { samples } }
  for _, name in ipairs(HEADER_FIELDS) do
    header[name] = fit[name]
  end
  local tensors = { mean = fit:mean(), sd = fit:sd(), map = fit:map(), traces = fit.traces, unknowns = {} }
  tensors.coordinates, tensors.measurements = fit.coordinates, {}
  tensors.phase_probabilities = fit.phases and fit:phase_probabilities()
  tensors.latents = fit.latents and fit.latents:take(arrays.subsample_indices(fit.count, #samples))
  for name, summary in pairs(fit.unknowns) do
    tensors.unknowns[name] = summary.draws
  end
  for index, measurement in ipairs(fit.measurements) do
    header.measurements[index] = { name = measurement.name }
    tensors.measurements[index] = {
      data = measurement.data,
      prediction = measurement.prediction,
      scores = measurement.scores,
    }
  end
  model_file.write(path, header, tensors)
end

---Returns the arrays of chains.npz, thinned to `max_chain_elements`, or nil for a fit without chains.
---@param fit bgi.Fit
---@return table<string, bgi.Tensor>?
local function collect_chains(fit)
  if not fit.traces or fit.traces:count() ~= fit.count then
    return nil
  end
  local positions = fit.latents or fit:draws(fit.count)
  local chains = { [fit.latents and "latent" or "x"] = positions }
  chains[fit.measurements[1] and "log_likelihood" or "log_density"] = fit.traces:reshape { -1 }
  for name, summary in pairs(fit.unknowns) do
    chains[name] = summary.draws
  end
  local stride = math.ceil(positions:count() / SETTINGS.max_chain_elements)
  for name, draws in pairs(chains) do
    chains[name] = draws:reshape { #fit.traces, -1, table.unpack(draws:shape(), 2) }:slice({}, { 1, -1, stride })
  end
  return chains
end

---@param fit bgi.Fit
---@param options bgi.SaveOptions
---@return table
local function make_summary(fit, options)
  local summary = {
    format = SUMMARY_FORMAT,
    trusted = fit.trusted,
    warnings = json.array(table.move(fit.warnings, 1, #fit.warnings, 1, {})),
    method = fit.method,
    approximation = fit.approximation,
    map = fit.map_label,
    phases = fit.phases,
    diagnostics = fit.diagnostics,
    settings = fit.settings,
    seed = fit.seed,
    version = system.version,
    timings = fit.timings,
    unknowns = {},
  }
  for name, unknown in pairs(fit.unknowns) do
    local quantiles = { unknown.q05, unknown.median, unknown.q95 }
    summary.unknowns[name] = { mean = unknown.mean, sd = unknown.sd, quantiles = quantiles }
  end
  if options.truth then
    local error_norm = (fit:mean() - options.truth):norm():item()
    summary.truth = {
      relative_error = error_norm / options.truth:norm():item(),
      spread_ratio = error_norm / fit:sd():norm():item(),
    }
  end
  for _, name in ipairs(check.get_sorted_keys(options.summary)) do
    if summary[name] ~= nil then
      check.raise_error("fit:save: the summary already has a field '%s'; choose another name", name)
    end
    summary[name] = options.summary[name]
  end
  return summary
end

---Writes summary.json last, so that a directory that has it is complete.
---@param fit bgi.Fit
---@param directory string
---@param options bgi.SaveOptions
local function write_files(fit, directory, options)
  local summary = make_summary(fit, options)
  for _, name in ipairs { "mean", "sd", "map" } do
    files.save(("%s/%s.npy"):format(directory, name), fit[name](fit))
  end
  for _, name in ipairs(options.geometry and { "mean", "sd" } or {}) do
    files.save(("%s/%s.nii.gz"):format(directory, name), fit[name](fit), options.geometry)
  end
  if fit.phases then
    files.save(directory .. "/phase_probabilities.npy", fit:phase_probabilities())
  end
  local sample_count = arrays.limit_count(SETTINGS.max_sample_count, fit:mean():count(), SETTINGS.max_sample_elements)
  local samples, chains = fit:draws(sample_count), collect_chains(fit)
  files.save(directory .. "/samples.npy", samples)
  write_fit_file(fit, directory .. "/fit.safetensors", samples)
  if chains then
    files.save(directory .. "/chains.npz", chains)
  end
  write_figures(fit, directory, sample_count, options)
  files.save(directory .. "/summary.json", summary)
end

---@param fit bgi.Fit
---@param directory string
---@param raw_options? bgi.SaveOptions
local function save_fit(fit, directory, raw_options)
  local options = check.options("fit:save", raw_options, OPTION_SPEC)
  options.scale = options.scale or fit.scale
  if options.truth then
    arrays.check_shape("fit:save: truth is %s but the fields are %s", options.truth:shape(), fit:mean():shape())
  end
  output.write_directory(directory, function()
    write_files(fit, directory, options)
  end)
end

return save_fit

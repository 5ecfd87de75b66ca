-- A fit: equally weighted posterior draws, their maps, and a verdict. It holds a function that regenerates any draws,
-- so large fields are never all in memory. The constructor sets every field, and nothing modifies one afterward.

local Moments = require "bgi.fit.moments"
local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local format_fit = require "bgi.fit.text"
local ops = require "bgi.tensor"
local phases = require "bgi.fit.phases"
local random = require "bgi.util.random"
local statistics = require "bgi.core.statistics"
local summarize_draws = require "bgi.fit.summary"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local SETTINGS = { max_draw_elements = 1 << 22, quantity_draw_count = 2000, max_candidate_count = 1000 }

---@class (private) bgi.FitMaps
---@field mean bgi.Tensor
---@field sd bgi.Tensor
---@field phase_probabilities? bgi.Tensor

---@class bgi.Fit
---@field trusted boolean whether there are no warnings
---@field warnings string[]
---@field diagnostics table<string, number>
---@field unknowns table<string, bgi.Summary> the posterior of each unknown parameter
---@field log_evidence? number log p(data), from SMC or the Laplace approximation
---@field coordinates? table<string, bgi.Tensor> from Markov chains: rhat, ess_bulk, ess_tail, mcse_mean and mcse_sd
---@field latents? bgi.Tensor the latent vector of each draw
---@field count integer the number of draws
---@field method string
---@field approximation? string what approximates the posterior, or nil if the sampler is exact
---@field map_label string "MAP", or the name of its substitute
---@field data? bgi.Tensor the measurement, if there is only one
---@field settings table
---@field timings table<string, number>
---@field seed? integer
---@field measurements bgi.Measurement[]
---@field traces? bgi.Tensor
---@field scale "linear"|"log" of the field in figures
---@field phases? number[] the values of a field that takes only a few, in ascending order
---@field spatial_rank? bgi.SpatialRank
---@field package get_fields fun(indices: integer[]): bgi.Tensor
---@field package get_map fun(fit: bgi.Fit): bgi.Tensor
---@field package maps bgi.FitMaps
local Fit = { __name = "bgi.Fit", __tostring = format_fit }
Fit.__index = Fit

---Returns the posterior mean.
---@return bgi.Tensor
function Fit:mean()
  return self.maps.mean:clone()
end

---Returns the posterior standard deviation.
---@return bgi.Tensor
function Fit:sd()
  return self.maps.sd:clone()
end

---Returns the posterior probability of each of `fit.phases` in each cell, as a batch with one map for each phase.
---A cell of a draw counts toward the phase that is nearest to it on the fit's scale.
---@return bgi.Tensor
function Fit:phase_probabilities()
  if not self.maps.phase_probabilities then
    check.raise_error "fit:phase_probabilities: the fit has no phases; set `phases` in the prior or in bgi.fit"
  end
  return self.maps.phase_probabilities:clone()
end

-- Iterates over the draws with these indices, in batches of bounded size.
---@param indices integer[]
---@return fun(): bgi.Tensor?
function Fit:iterate_draws(indices)
  local get_next_chunk = arrays.iterate_chunks(indices, self.maps.mean:count())
  return function()
    local chunk = get_next_chunk()
    return chunk and self.get_fields(chunk):cast "float64"
  end
end

---Iterates over all the draws in batches of bounded size, for statistics of draws that do not fit in memory together.
---@return fun(): bgi.Tensor?
function Fit:iterate_batches()
  return self:iterate_draws(arrays.make_range(1, self.count))
end

---Returns a batch of equally weighted draws. The default is all of them, thinned evenly if they would exceed 32 MB.
---@param count? integer at most this many
---@return bgi.Tensor
function Fit:draws(count)
  count = count or arrays.limit_count(self.count, self.maps.mean:count(), SETTINGS.max_draw_elements)
  local indices = arrays.subsample_indices(self.count, check.value("fit:draws", "the count", count, "count"))
  local draws, offset = ops.zeros(arrays.make_batch_shape(#indices, self.maps.mean:shape())), 0
  for batch in self:iterate_draws(indices) do
    draws:set({ offset + 1, offset + #batch }, batch)
    offset = offset + #batch
  end
  return draws
end

---Returns the field at the maximum of the latent posterior. Without a density, it is the draw nearest to the mean.
---@return bgi.Tensor
function Fit:map()
  return self:get_map():clone()
end

---Returns the map of a quantile, such as 0.05, or a batch of maps for a list of probabilities.
---@param probability number|number[]
---@param count? integer the number of draws to use (default: as for `draws`)
---@return bgi.Tensor
function Fit:quantile(probability, count)
  local probabilities = ops.tensor(check.value("fit:quantile", "the probability", probability, "number|list"))
  local maps = statistics.quantiles(arrays.flatten_examples(self:draws(count)), probabilities:reshape { -1 })
  local shape = self.maps.mean:shape()
  return maps:reshape(probabilities:rank() == 0 and shape or arrays.make_batch_shape(#maps, shape))
end

---Returns the posterior of a function of the field, whose result is a number, a boolean or a tensor.
---@param quantity fun(field: bgi.Tensor): number|boolean|bgi.Tensor
---@param count? integer the number of draws to use (default 2000)
---@return bgi.Summary
function Fit:quantity(quantity, count)
  check.value("fit:quantity", "the quantity", quantity, "function")
  count = check.value("fit:quantity", "the count", count or SETTINGS.quantity_draw_count, "count")
  local values = {}
  for batch in self:iterate_draws(arrays.subsample_indices(self.count, count)) do
    for index = 1, #batch do
      local value = quantity(batch[index])
      check.value("fit:quantity", "the function's result", value, "number|boolean|tensor")
      values[#values + 1] = ops.tensor(value == true and 1 or value or 0, "float64")
    end
  end
  return summarize_draws(ops.stack(values))
end

---@class bgi.SaveOptions
---@field truth? bgi.Tensor the true field, if it is known
---@field geometry? bgi.Geometry adds mean.nii.gz and sd.nii.gz, with this geometry
---@field panels? table[] more panels for figure.png; `scale = "field"` or `"sd"` shares those panels' color scale
---@field summary? table more fields for summary.json
---@field title? string
---@field unit? string of the field
---@field data_unit? string
---@field columns? integer of figure.png
---@field sensors? boolean plot the data against their prediction, not as images (default: for a vector)
---@field scale? "linear"|"log" of the field and its SD in the figures (default: `fit.scale`)
---@field color? boolean show three trailing channels as RGB; false gives each its own panel and scale (true)

---Writes the maps, figures, samples and summary.json into a directory.
---@param directory string
---@param options? bgi.SaveOptions
function Fit:save(directory, options)
  if getmetatable(self) ~= Fit then
    check.raise_error "fit: call it with a colon, as fit:save(directory)"
  end
  require "bgi.fit.save" (self, check.value("fit:save", "the directory", directory, "string"), options)
end

---@param fit bgi.Fit
---@return bgi.Tensor
local function find_central_draw(fit)
  local mean = fit.maps.mean
  local draws = fit:draws(arrays.limit_count(SETTINGS.max_candidate_count, mean:count(), SETTINGS.max_draw_elements))
  return draws[arrays.find_largest(-(arrays.flatten_examples(draws - mean) ^ 2):sum(2), 1)[1]]
end

---Returns a function that computes the MAP on its first call, since that can require an optimization.
---@param source? bgi.Tensor|fun(): bgi.Tensor
---@return fun(fit: bgi.Fit): bgi.Tensor
local function make_map_getter(source)
  local map = ops.is_tensor(source) and source or nil
  return function(fit)
    map = map or source and source() or find_central_draw(fit)
    return map --[[@as bgi.Tensor]]
  end
end

---@class bgi.FitOptions
---@field method string the name that reports show
---@field draws? bgi.Tensor a batch of all the draws; or else `fields` and `count`
---@field fields? fun(indices: integer[]): bgi.Tensor the batch of the draws with those indices, the same at every call
---@field count? integer
---@field map? bgi.Tensor|fun(): bgi.Tensor (default: the most central draw, labeled as such)
---@field map_label? string what `map` is (default "MAP")
---@field data? bgi.Tensor the measurement
---@field prediction? bgi.Tensor the posterior mean of the noiseless measurement, for the residual
---@field measurements? bgi.Measurement[] several, in place of `data` and `prediction`
---@field diagnostics? table<string, number>
---@field warnings? string[] any one makes the fit untrusted
---@field settings? table
---@field timings? table<string, number>
---@field seed? integer
---@field traces? bgi.Tensor the log density of the draws, with a row for each chain or group
---@field approximation? string what approximates the posterior, if the draws are not exact
---@field unknowns? table<string, bgi.Tensor> the draws of each unknown parameter
---@field scale? "linear"|"log" of the field in figures (default "linear")
---@field phases? number[] the values of a field that takes only a few; the fit maps the probability of each
---@field spatial_rank? bgi.SpatialRank for figures
---@field trusted? boolean the verdict, where `warnings` includes some that do not affect it
---@field package start_time? number from `system.now`; sets `timings.sampling_s`, including the pass over the draws
---@field package moments? bgi.Moments of the draws, if they are already known
---@field package stored_maps? bgi.FitMaps of a saved fit, which retains only some draws
---@field package latents? bgi.Tensor
---@field package coordinates? table<string, bgi.Tensor>

local OPTION_SPEC = {
  method = { "string", required = true },
  draws = { "tensor" },
  fields = { "function" },
  count = { "count" },
  map = { "tensor|function" },
  map_label = { "string" },
  data = { "tensor" },
  prediction = { "tensor" },
  measurements = { "list" },
  diagnostics = { "table" },
  warnings = { "list", {} },
  settings = { "table" },
  timings = { "table", {} },
  seed = { "integer" },
  traces = { "tensor" },
  approximation = { "string" },
  unknowns = { "table", {} },
  scale = { "string", "linear", one_of = { "linear", "log" } },
  phases = { "list" },
  spatial_rank = axes.SPATIAL_RANK_OPTION,
  trusted = { "boolean" },
  start_time = { "number" },
  moments = { "table" },
  stored_maps = { "table" },
  latents = { "tensor" },
  coordinates = { "table" },
}

---@param options table
---@return fun(indices: integer[]): bgi.Tensor get_fields
---@return integer count
local function parse_draws(options)
  local draws = options.draws
  if (draws == nil) == (options.fields == nil) or not (draws or options.count) then
    check.raise_error "fit: give either `draws`, or `fields` and `count`"
  elseif not draws then
    return options.fields, options.count
  elseif options.count and options.count ~= #draws then
    check.raise_error("fit: count is %d, but there are %d draws", options.count, #draws)
  end
  return function(indices)
    return draws:take(indices)
  end, #draws
end

---@param get_fields fun(indices: integer[]): bgi.Tensor
---@param count integer
---@param options table
---@return bgi.FitMaps
local function compute_maps(get_fields, count, options)
  local moments = options.moments
  if not moments then
    moments = Moments.new(get_fields({ 1 }):count())
    moments:add(get_fields, count, 1)
  end
  local mean, sd = moments:compute_maps()
  local probabilities = options.phases
    and phases.compute_probabilities(options.phases, options.scale, get_fields, count)
  return { mean = mean, sd = sd, phase_probabilities = probabilities }
end

---Makes a fit from the draws of any method, with the same maps, figures and files as a sampler's.
---@param options bgi.FitOptions
---@return bgi.Fit
local function new_fit(options)
  options = check.options("fit", options, OPTION_SPEC)
  local get_fields, count = parse_draws(options)
  options.phases = options.phases and phases.parse(options.phases, options.scale)
  local maps = options.stored_maps or compute_maps(get_fields, count, options)
  local warnings, trusted = table.move(options.warnings, 1, #options.warnings, 1, {}), options.trusted
  if not (options.stored_maps or arrays.is_all_finite(maps.sd)) then
    table.insert(warnings, "some draws are NaN or infinite; check the prior or the network that made them")
    trusted = false
  end
  local measurements = options.measurements
    or { options.data and { data = options.data, prediction = options.prediction } }
  local timings = tree.merge({}, options.timings)
  timings.sampling_s = options.start_time and system.now() - options.start_time or timings.sampling_s
  return setmetatable({
    method = options.method,
    approximation = options.approximation,
    count = count,
    get_fields = get_fields,
    maps = maps,
    get_map = make_map_getter(options.map),
    map_label = options.map_label or options.map and "MAP" or "most central draw",
    scale = options.scale,
    phases = options.phases,
    spatial_rank = options.spatial_rank and axes.resolve_spatial_rank("fit", maps.mean:shape(), options.spatial_rank),
    latents = options.latents,
    coordinates = options.coordinates,
    traces = options.traces,
    unknowns = tree.map(options.unknowns, summarize_draws),
    data = measurements[1] and not measurements[1].name and measurements[1].data or nil,
    measurements = measurements,
    trusted = trusted or trusted == nil and #warnings == 0,
    warnings = warnings,
    diagnostics = options.diagnostics or {},
    log_evidence = options.diagnostics and options.diagnostics.log_evidence,
    settings = options.settings or {},
    timings = timings,
    seed = options.seed or random.current_seed(),
  }, Fit)
end

return new_fit

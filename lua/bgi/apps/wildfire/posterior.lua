-- The posterior of a fire's arrival map, from either kind of network, and the checks that do not depend on the kind.

local Window = require "bgi.apps.wildfire.window"
local bgi = require "bgi"
local check = require "bgi.util.check"
local conditional = require "bgi.apps.wildfire.conditional"
local detection_records = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"
local random = require "bgi.util.random"
local sample_marginals = require "bgi.apps.wildfire.marginal.sample"
local system = require "bgi.core.system"

local posterior = {}

local SETTINGS = {
  max_draw_count = 10000,
  first_pass_hours = 1 / 3,
  max_initial_radius_km = 3.5, -- the RMS radius at the first pass
}

local count_burned = bgi.compile(function(map, hours)
  return bgi.batch_sum(bgi.less_equal(map, hours))
end)

---What a network contributes to a fit.
---@class (private) bgi.FireDraws
---@field method string
---@field get_fields fun(indices: integer[]): bgi.Tensor
---@field max_span_km number of the fires on which this kind of network is trained
---@field warnings string[]
---@field diagnostics table<string, number>
---@field settings table

---The network assumes that a fire is young at its first detection. An earlier empty pass is evidence of that. Without
---one, a fire that is already large may have started before the file does.
---@param window bgi.FireWindow
---@param detections bgi.Detections
---@return string? warning
local function check_initial_size(window, detections)
  local radius_km = window:compute_moments(window.first_hours + SETTINGS.first_pass_hours).radius_km
  if detections.passes[1].count == 0 or radius_km <= SETTINGS.max_initial_radius_km then
    return nil
  end
  local message = "the first detections, at %s, already have an RMS radius of %.1f km, and no earlier pass is known to "
    .. "be empty: the fire may have started before the file does; download from an earlier day, and give it as `day`"
  return message:format(detections:time_at(window.first_hours), radius_km)
end

---A network's window normalizes a fire's size, so its own checks cannot detect an oversized fire.
---@param window bgi.FireWindow
---@param max_span_km number
---@return string? warning
local function check_span(window, max_span_km)
  local message = "the detections span %.0f km, and no training fire exceeds %d km; check that they are of one fire"
  return window.span_m > 1000 * max_span_km and message:format(window.span_m / 1000, max_span_km) or nil
end

---@class bgi.FireSampleOptions
---@field draws? integer (400)
---@field paper? boolean as for `bgi.fire.pair`, with which the network was trained (false)
---@field seed? integer (the run's)

---Samples the posterior of a fire's arrival map, in hours on its grid, with a network from `bgi.fire.train`.
---A network from `bgi.cwgan` and `bgi.fire.pair` maps the first 72 hours only.
---@param network bgi.SupervisedModel|bgi.ConditionalModel
---@param detections bgi.Detections
---@param options? bgi.FireSampleOptions
---@return bgi.Fit
function posterior.sample(network, detections, options)
  local start_time = system.now()
  options = check.options("fire.sample", options, {
    draws = { "count", 400 },
    paper = { "boolean", false },
    seed = { "integer", random.current_seed() },
  })
  local is_conditional = type(network) == "table" and network.measurement_shape ~= nil
  if not is_conditional and not (type(network) == "table" and network.network) then
    local message = "fire.sample: expected a network from bgi.fire.train or bgi.cwgan, but got %s"
    check.raise_error(message, check.describe_value(network))
  elseif options.draws < 10 or options.draws > SETTINGS.max_draw_count then
    local message = "fire.sample: draws must be between 10 and %d, but is %d"
    check.raise_error(message, SETTINGS.max_draw_count, options.draws)
  end
  detection_records.check_type("fire.sample", detections)
  detections = is_conditional and detection_records.truncate(detections, grids.DURATION_HOURS) or detections
  local window = Window.new(detections)
    or check.raise_error("fire.sample: none of the %d detections has nominal or high confidence", #detections.points)
  local sample_network = is_conditional and conditional.sample or sample_marginals
  local draws = sample_network(network --[[@as any]], detections, options, random.new(options.seed):fork "fire")
  local warnings, settings = { check_span(window, draws.max_span_km) }, draws.settings
  table.move(draws.warnings, 1, #draws.warnings, #warnings + 1, warnings)
  warnings[#warnings + 1] = check_initial_size(window, detections)
  -- Detections after the last hour do not affect the hours before it, so alone they leave the fit trusted.
  local is_trusted = #warnings == 0 and not detections.cropped
  table.move(detections.warnings, 1, #detections.warnings, #warnings + 1, warnings)
  settings.draws, settings.paper, settings.hours = options.draws, options.paper, detections.hours
  return bgi.fit {
    method = draws.method,
    fields = draws.get_fields,
    count = options.draws,
    data = detections:raster(),
    diagnostics = draws.diagnostics,
    warnings = warnings,
    trusted = is_trusted,
    settings = settings,
    seed = options.seed,
    start_time = start_time,
  }
end

---Returns the duration of a fit's time axis, which is the value of its unburned cells.
---@package
---@param function_name string
---@param fit bgi.Fit
---@return number hours
function posterior.get_duration(function_name, fit)
  if type(fit) ~= "table" or not fit.quantity then
    check.raise_error("%s: expected a fit, from bgi.fire.sample, but got %s", function_name, check.describe_value(fit))
  end
  return fit.settings.hours or grids.DURATION_HOURS
end

---Returns the probability that each cell has burned by an hour, or a batch of such maps for a list of hours.
---@param fit bgi.Fit
---@param hours number|number[]
---@return bgi.Tensor
function posterior.compute_burn_probability(fit, hours)
  local times, sum = bgi.tensor(check.value("fire.burned", "the hours", hours, "number|table")), 0
  local duration_hours = posterior.get_duration("fire.burned", fit)
  if times:min():item() < 0 or times:max():item() >= duration_hours then
    local message = "fire.burned: the hours must be from 0 to below %g, but range from %g to %g"
    check.raise_error(message, duration_hours, times:min():item(), times:max():item())
  end
  for batch in fit:iterate_batches() do
    sum = sum + count_burned(bgi.each(batch), times:rank() == 0 and times or times:reshape { -1, 1, 1 })
  end
  return sum / fit.count
end

return posterior

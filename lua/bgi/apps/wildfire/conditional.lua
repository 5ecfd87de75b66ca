-- Connects fires to a conditional network from `bgi.cwgan`: its training pairs, and its draws of the arrival map.
--
-- As in Shaddy et al., the posterior is a mixture: one component is conditioned on the high-confidence detections, and
-- one on those of nominal confidence too. The draws are pooled, not averaged, which preserves their spread.

local Window = require "bgi.apps.wildfire.window"
local bgi = require "bgi"
local check = require "bgi.util.check"
local compute_features = require "bgi.apps.wildfire.features"
local detection_records = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"

local conditional = {}

local SETTINGS = {
  high_confidence_weight = 0.2,
  max_span_km = 54,
}

---@param function_name string
---@param detections bgi.Detections
---@param paper boolean
---@return bgi.FireWindow
local function make_window(function_name, detections, paper)
  detection_records.check_type(function_name, detections)
  if detections.hours ~= grids.DURATION_HOURS then
    local message = "%s: the network requires a duration of %d hours, but the detections have %g"
    check.raise_error(message, function_name, grids.DURATION_HOURS, detections.hours)
  end
  local message = "%s: none of the %d detections has nominal or high confidence"
  return Window.new(paper and detections:as_paper() or detections)
    or check.raise_error(message, function_name, #detections.points) --[[@as any]]
end

---Returns a training pair for the `pairs` of `bgi.cwgan`: a field of 65x64 and a measurement of 64x64x12.
---@param arrival bgi.Tensor
---@param detections bgi.Detections
---@param rng bgi.Rng
---@param options? { paper?: boolean } `paper` restricts the input to that of `detections:as_paper()`
---@return bgi.Tensor field
---@return bgi.Tensor measurement
function conditional.make_training_pair(arrival, detections, rng, options)
  local paper = check.options("fire.pair", options, { paper = { "boolean", false } }).paper
  local window = make_window("fire.pair", detections, paper)
  grids.check_grid("fire.pair", detections.grid, arrival or false)
  check.value("fire.pair", "the third argument", rng, "rng")
  local only_high = rng:uniform() < SETTINGS.high_confidence_weight and not paper
  return window:encode_field(arrival), compute_features(window, only_high)
end

---Samples one mixture component, in window coordinates.
---@param network bgi.ConditionalModel
---@param window bgi.FireWindow
---@param only_high boolean
---@param count integer
---@param seed integer
---@return { fit: bgi.Fit, fields: bgi.Tensor, decode: function }
local function sample_component(network, window, only_high, count, seed)
  local fit = network:sample(compute_features(window, only_high), { draws = count, perturbation = 0, seed = seed })
  return { fit = fit, fields = fit:draws(count), decode = window:make_decoder() }
end

---@param components table[]
---@return fun(indices: integer[]): bgi.Tensor
local function make_mixture(components)
  return function(indices)
    local maps, local_indices, boundary = {}, {}, #components[1].fields
    for i, index in ipairs(indices) do
      local is_second, next_index = index > boundary, indices[i + 1]
      local_indices[#local_indices + 1] = is_second and index - boundary or index
      if not next_index or next_index > boundary ~= is_second then
        local component = components[is_second and 2 or 1]
        maps[#maps + 1], local_indices = component.decode(component.fields:take(local_indices)), {}
      end
    end
    return maps[2] and bgi.concat(maps) or maps[1]
  end
end

---Of the network's own warnings, only those on its spread apply, since detections have no noise level.
---@param network_fit bgi.Fit
---@return string[]
local function collect_warnings(network_fit)
  local warnings, novelty = {}, network_fit.diagnostics.novelty
  if novelty > 1 then
    local message = "these detections are unlike those of the training fires: the nearest is %.3g times as far as the "
      .. "limit; the fire may be larger than any of them, or be several"
    table.insert(warnings, message:format(novelty))
  end
  for _, warning in ipairs(network_fit.warnings) do
    warnings[#warnings + 1] = warning:find "spread" and warning or nil
  end
  return warnings
end

---@package
---@param network bgi.ConditionalModel
---@param detections bgi.Detections
---@param options bgi.FireSampleOptions
---@param rng bgi.Rng
---@return bgi.FireDraws
function conditional.sample(network, detections, options, rng)
  local window = make_window("fire.sample", detections, options.paper)
  local high_window = not options.paper and window or Window.new(detections:as_paper "high")
  local high_count = high_window and math.floor(SETTINGS.high_confidence_weight * options.draws + 0.5) or 0
  local components = { sample_component(network, window, false, options.draws - high_count, rng:integer(1, 1 << 30)) }
  components[2] = high_window
    and sample_component(network, high_window, not options.paper, high_count, rng:integer(1, 1 << 30))
  local network_fit = components[1].fit
  return {
    method = "conditional network",
    get_fields = make_mixture(components),
    max_span_km = SETTINGS.max_span_km,
    warnings = collect_warnings(network_fit),
    diagnostics = {
      novelty = network_fit.diagnostics.novelty,
      validation_spread_ratio = network_fit.diagnostics.validation_spread_ratio,
    },
    settings = { high_confidence_draws = high_count, latent = network.latent },
  }
end

return conditional

-- Draws of the arrival map from the marginal network. Its outputs at a series of times give each cell's distribution
-- function. A Gaussian copula joins the cells: a draw is the map of their quantiles at a smooth random field of levels.
-- So each cell has the network's distribution, and the dependence between cells is an approximation.

local bgi = require "bgi"
local core = require "bgi.core.fire"
local delay = require "bgi.apps.wildfire.marginal.delay"
local evidence = require "bgi.apps.wildfire.marginal.evidence"
local features = require "bgi.apps.wildfire.marginal.features"
local simulate = require "bgi.apps.wildfire.simulate"
local training = require "bgi.apps.wildfire.marginal.training"

local SETTINGS = {
  lead_hours = { 24, 16, 12, 9, 6, 4, 2.5, 1.5, 0.7 }, -- of the query times before the first detection
  -- After it, the step grows with the fire's age.
  first_step_hours = 0.5,
  step_growth = 0.15,
  max_step_hours = 2.5,
  max_step_count = 64, -- at that largest step, which grows in a long fire
  min_logit = -6.5, -- a smaller probability is 0, so that no draw burns isolated cells far from the fire
  floor_logit = -12,
  max_size = 512, -- a larger grid repeats cells
  -- The copula's field is a constant plus smooth fields, whose correlation lengths are relative to the fire's length.
  level_size = 96,
  constant_variance = 0.15,
  level_components = { { length = 0.45, variance = 0.5 }, { length = 0.13, variance = 0.35 } },
  rescaled_hours = 0.5, -- the initial interval of a draw that is rescaled to its ignition time
  max_span_km = 125, -- the width of the largest map of bgi.fire.case
  min_detected_probability = 0.45,
}

---@param first_hours number
---@param duration_hours number
---@return number[] hours ascending, within the duration
local function list_query_hours(first_hours, duration_hours)
  local list, hours, end_hours = {}, first_hours, duration_hours - 0.01
  for _, lead_hours in ipairs(SETTINGS.lead_hours) do
    list[#list + 1] = first_hours >= lead_hours and first_hours - lead_hours or nil
  end
  local max_step = math.max(SETTINGS.max_step_hours, (end_hours - first_hours) / SETTINGS.max_step_count)
  while hours < end_hours do
    list[#list + 1] = hours
    hours = hours + math.min(SETTINGS.first_step_hours + SETTINGS.step_growth * (hours - first_hours), max_step)
  end
  list[#list + 1] = end_hours
  return list
end

---Averages the smallest nondecreasing sequence above some maps and the largest one below them.
---@param maps bgi.Tensor[]
---@return bgi.Tensor
local function make_nondecreasing(maps)
  local lower, result, upper = { [#maps] = maps[#maps] }, bgi.zeros({ #maps, #maps[1], #maps[1] }, "float32"), maps[1]
  for index = #maps - 1, 1, -1 do
    lower[index] = bgi.minimum(maps[index], lower[index + 1])
  end
  for index, map in ipairs(maps) do
    upper = bgi.maximum(upper, map)
    result:set(index, (upper + lower[index]) / 2)
  end
  return result
end

---@class (private) bgi.FireMarginals
---@field hours bgi.Tensor the query times
---@field logits bgi.Tensor of having burned, one map for each time
---@field cell_m number of those maps
---@field unburned_hours number
---@field delay_probabilities bgi.Tensor

---@param model bgi.SupervisedModel
---@param fire bgi.FireEvidence
---@param detections bgi.Detections
---@return bgi.FireMarginals
local function predict_marginals(model, fire, detections)
  local grid, query_hours = detections.grid, list_query_hours(fire.first_hours, detections.hours)
  local size = math.min(grid.size, SETTINGS.max_size)
  local cell_m = grid.cell_m * grid.size / size
  local compute_input, maps, delay_logits = training.make_input_function(fire), {}, nil
  local evaluate_network = bgi.compile(function(example)
    return training.split_output(model.network(example.input, example))
  end)
  for index, hours in ipairs(query_hours) do
    local example, query = compute_input(hours)
    local logits
    logits, delay_logits = evaluate_network(example)
    local excess = bgi.maximum(logits - SETTINGS.floor_logit, 0)
    maps[index] = features.resample_to_grid(excess, query, size, cell_m) + SETTINGS.floor_logit
  end
  return {
    hours = bgi.tensor(query_hours),
    logits = make_nondecreasing(maps),
    cell_m = cell_m,
    unburned_hours = detections.hours,
    delay_probabilities = delay.compute_probabilities(fire, assert(delay_logits)),
  }
end

---Draws a smooth field with the logistic distribution in each cell.
---@param rng bgi.Rng
---@param constant number a standard normal that is common to all cells
---@param fire_length number as a fraction of the grid's width
---@return bgi.Tensor
local function draw_thresholds(rng, constant, fire_length)
  local size, field = SETTINGS.level_size, bgi.tensor(math.sqrt(SETTINGS.constant_variance) * constant)
  for _, component in ipairs(SETTINGS.level_components) do
    local spacing = math.max(component.length * fire_length * size, 2.5)
    field = field + math.sqrt(component.variance) * simulate.draw_smooth_field(rng, { size, size }, spacing)
  end
  local centered_level = bgi.erf(field / math.sqrt(2))
  return bgi.maximum(bgi.log1p(centered_level) - bgi.log1p(-centered_level), SETTINGS.min_logit)
end

-- Rescales a map's first hours so that it starts at `ignition`.
local rescale_start = bgi.compile(function(map, times)
  local ignition, unburned_hours, min_hours = times[1], times[2], map:min()
  local pivot = bgi.minimum(bgi.maximum(min_hours, ignition) + SETTINGS.rescaled_hours, unburned_hours)
  return bgi.where(bgi.less(map, pivot), ignition + (map - min_hours) * ((pivot - ignition) / (pivot - min_hours)), map)
end)

---Returns a function from an index to that draw's arrival map.
---@param marginals bgi.FireMarginals
---@param fire bgi.FireEvidence
---@param draw_count integer
---@param rng bgi.Rng
---@return fun(index: integer): bgi.Tensor
local function make_draw_function(marginals, fire, draw_count, rng)
  local size, unburned_hours = #marginals.logits[1], marginals.unburned_hours
  local log_length_km = evidence.measure_hull(evidence.merge_hulls(fire.passes, "supports"))
  local fire_length = 1000 * math.exp(log_length_km) / (size * marginals.cell_m)
  local first_cell = bgi.clamp(bgi.floor(bgi.tensor(fire.polar_passes[1].center) / marginals.cell_m) + 1, 1, size)
  -- The ignition times are stratified, and the earlier ones go with the lower thresholds.
  local levels = bgi.linspace(draw_count - 0.5, 0.5, draw_count) / draw_count
  local ignitions = fire.first_hours - delay.compute_quantiles(marginals.delay_probabilities, fire.first_hours, levels)
  local constants = rng:normal { draw_count }
  return function(index)
    local constant = constants:get(index)
    local thresholds = draw_thresholds(rng:fork(index), constant, fire_length)
    local map = core.invert_marginals(marginals.logits, marginals.hours, unburned_hours, thresholds)
    if map:min():item() >= unburned_hours then -- an entirely unburned draw keeps the center of the first detections
      map:set(first_cell:get(1), first_cell:get(2), fire.first_hours)
    end
    local ignition = ignitions:get(bgi.less_equal(constants, constant):sum():item())
    return (rescale_start(map, bgi.tensor({ ignition, unburned_hours }, "float32")))
  end
end

---@param map bgi.Tensor
---@param size integer at least the map's
---@return bgi.Tensor
local function repeat_cells(map, size)
  if #map == size then
    return map
  end
  local indices = bgi.floor(bgi.linspace(0.5, size - 0.5, size) * (#map / size)) + 1
  return map:take(indices):transpose():take(indices):transpose()
end

---Returns the mean final burn probability at the centers of the detections.
---@param marginals bgi.FireMarginals
---@param fire bgi.FireEvidence
---@return number
local function compute_detected_probability(marginals, fire)
  local cells = fire.boxes:transpose() / marginals.cell_m + 0.5
  local weights = fire.values:transpose()[evidence.VALUE_COLUMNS.reliable]
  local final_map = bgi.sigmoid(marginals.logits[#marginals.logits]):cast "float64"
  local probabilities = bgi.interpolate(final_map, cells[1], cells[2], { method = "linear" })
  return ((probabilities * weights):sum() / weights:sum()):item()
end

---@param model bgi.SupervisedModel
---@param detections bgi.Detections
---@param options bgi.FireSampleOptions
---@param rng bgi.Rng
---@return bgi.FireDraws
local function sample_marginals(model, detections, options, rng)
  local fire = evidence.new(options.paper and detections:as_paper() or detections)
  local marginals = predict_marginals(model, fire, detections)
  local draw_map = make_draw_function(marginals, fire, assert(options.draws), rng)
  local detected_probability = compute_detected_probability(marginals, fire)
  local message = "the map does not fit the detections: their mean burn probability is %.2f, expected at least %.2f; "
    .. "they may be of several fires, or the network may need more rounds of training"
  local is_misfit = detected_probability < SETTINGS.min_detected_probability
  return {
    method = "marginal network",
    get_fields = function(indices)
      local maps = {}
      for row, index in ipairs(indices) do
        maps[row] = repeat_cells(draw_map(index), detections.grid.size)
      end
      return bgi.stack(maps)
    end,
    max_span_km = SETTINGS.max_span_km,
    warnings = { is_misfit and message:format(detected_probability, SETTINGS.min_detected_probability) or nil },
    diagnostics = { detected_probability = detected_probability },
    settings = {},
  }
end

return sample_marginals

-- Training in stages for one measurement, by truncated sequential posterior estimation (Deistler, Goncalves and Macke,
-- 2022). Each stage simulates draws from the prior that lie in an ellipsoid around the last posterior, and trains on
-- all pairs so far. Within the ellipsoids those still follow the prior, so the loss needs no correction.

local Pairs = require "bgi.conditional.pairs"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local dataset = require "bgi.data.dataset"
local encoding = require "bgi.conditional.encoding"
local ops = require "bgi.tensor"
local progress = require "bgi.util.progress"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local FUNCTION_NAME = "train_conditional_diffusion"

local SETTINGS = {
  max_field_elements = 64,
  min_stage_size = 100,
  draw_count = 2000,
  margin = 1.2, -- on the radius that holds every draw
  variance_jitter = 1e-8, -- relative to the prior's
}

---@class bgi.FocusOptions
---@field data bgi.Tensor|number[]|number the measurement
---@field simulations integer the total number of runs
---@field stages? integer (4)

---@param options table
---@return table focus
local function parse_focus(options)
  local focus = check.options(FUNCTION_NAME .. ": focus", options.focus, {
    data = { "tensor|table|number", required = true },
    simulations = { "count", required = true },
    stages = { "count", 4 },
  })
  if not (options.simulate or options.forward) then
    check.raise_error("%s: `focus` requires `simulate` or `forward`, and draws from the prior as `data`", FUNCTION_NAME)
  end
  local element_count, min_count = arrays.count_elements(options.data:shape()), SETTINGS.min_stage_size * focus.stages
  if element_count > SETTINGS.max_field_elements then
    local message = "%s: a field has %d elements, expected at most %d with `focus`"
    check.raise_error(message, FUNCTION_NAME, element_count, SETTINGS.max_field_elements)
  elseif focus.simulations < min_count or focus.simulations > options.data:count() then
    local message = "%s: focus.simulations is %d, expected at least %d for %d stages, and at most the %d fields of "
      .. "`data`"
    check.raise_error(message, FUNCTION_NAME, focus.simulations, min_count, focus.stages, options.data:count())
  end
  return focus
end

---@param candidates bgi.Tensor one row for each draw from the prior
---@param draws bgi.Tensor likewise, from the posterior
---@return bgi.Tensor radii of the candidates, 1 on the ellipsoid
local function compute_radii(candidates, draws)
  local center, prior_sd = draws:mean(1), candidates:sd(1)
  prior_sd = ops.where(ops.greater(prior_sd, 0), prior_sd, 1)
  local variances, axes = encoding.compute_principal_axes((draws - center) / prior_sd)
  local whitening = axes:transpose() / ops.sqrt(variances + SETTINGS.variance_jitter)
  local function measure_rows(rows)
    return ops.matmul((rows - center) / prior_sd, whitening):norm(2)
  end
  return measure_rows(candidates) / (SETTINGS.margin * measure_rows(draws):max())
end

---Selects unused candidates at random within the ellipsoid, and after those the nearest ones outside it.
---@param radii bgi.Tensor
---@param count integer
---@param is_used table<integer, boolean> is updated
---@param rng bgi.Rng
---@return integer[] indices
local function select_candidates(radii, count, is_used, rng)
  local ranks, indices = ops.where(ops.less(radii, 1), rng:uniform(0, 1, radii:shape()), radii), {}
  for _, index in ipairs(arrays.find_largest(ranks * -1, #ranks)) do
    if #indices < count and not is_used[index] then
      indices[#indices + 1], is_used[index] = index, true
    end
  end
  if ranks:get(indices[count]) > 1 then
    progress.note("too few fields of `data` lie near the posterior, so more of them would focus the simulations better")
  end
  return indices
end

---@param options table
---@param train fun(options: table): bgi.ConditionalModel
---@return bgi.ConditionalModel
local function train_in_stages(options, train)
  local focus, rng = parse_focus(options), random.new(options.seed):fork "focus"
  local candidates, observation = options.data:fields():cast "float64", ops.tensor(focus.data)
  local rows, radii = arrays.flatten_examples(candidates), ops.zeros { #candidates }
  local indices, measurements, is_used, model = {}, {}, {}, nil
  for stage = 1, focus.stages do
    radii = model and compute_radii(rows, arrays.flatten_examples(model:draw(observation, SETTINGS.draw_count, rng)))
      or radii
    local count = focus.simulations * stage // focus.stages - #indices
    for _, index in ipairs(select_candidates(radii, count, is_used, rng)) do
      local measurement = Pairs.compute_measurement(options, candidates[index], rng:fork(index), index)
      observation = observation:count() == 1 and measurement:count() == 1 and observation:reshape(measurement:shape())
        or observation
      local message = FUNCTION_NAME .. ": a simulated measurement has shape %s, expected %s as for focus.data"
      arrays.check_shape(message, measurement:shape(), observation:shape())
      indices[#indices + 1], measurements[#indices + 1] = index, measurement
    end
    local stage_options = tree.merge({}, options)
    stage_options.data, stage_options.measurements = dataset(candidates:take(indices)), ops.stack(measurements)
    stage_options.simulate, stage_options.forward = nil, nil
    stage_options.focus = stage > 1 and { data = observation } or nil
    model = train(stage_options)
    model.focus, model.forward = stage_options.focus, options.forward
  end
  return assert(model)
end

return train_in_stages

-- Markov chains on any log density of a vector, started near a given point.
--
-- The chains run in coordinates that are centered on the start and equilibrated: each is scaled so that the density has
-- about unit curvature along it. The result then does not depend on the units or the offset of any coordinate.

local Chains = require "bgi.samplers.chains"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local ops = require "bgi.tensor"
local registry = require "bgi.samplers.registry"

local free_density = {}

local SETTINGS = {
  equilibration_passes = 40,
  probe_count = 4, -- random directions in each pass
  max_scale_change = 10, -- in each pass
  converged_change = 1.5,
  min_relative_scale = 1e-9, -- of the initial scale to the start's magnitude, so that a step is not lost to rounding
  min_dispersion_power = -8, -- the starts are dispersed by 10^power, for the largest power up to 0 that is acceptable
  max_deficit_per_dimension = 100, -- of a start's log density
  search_powers = 10, -- the search for other modes starts 2, 4, ... 2^10 posterior SDs away,
  search_starts_per_power = 4,
  search_evaluations = 100,
  min_mode_distance = 3, -- in posterior SDs beyond the range of the draws, along some coordinate
  max_mode_deficit = 3, -- in log mass
  max_density_deficit = 30, -- the mass is estimated only for maxima within this much of the sampled one
  map_candidates = 256,
  map_starts = 4,
  map_evaluations = 500,
}

local RULES_BY_METHOD = {}
for _, method in ipairs { "hmc", "nuts" } do
  RULES_BY_METHOD[method] = {}
  for name, rule in pairs(require("bgi.samplers." .. method).options) do
    RULES_BY_METHOD[method][name] = name ~= "from" and name ~= "starts" and rule or nil
  end
  RULES_BY_METHOD[method].adapt_metric = { "boolean", true }
end

---@param log_density function
---@return bgi.Compiled compiled of a position u and `{ origin, scales }`, at origin + scales u
local function compile_scaled_density(log_density)
  return density.compile_with_gradient(function(position, coordinates)
    local value = log_density(coordinates.origin + coordinates.scales * position)
    if not (ops.is_traced(value) and value:count() == 1) then
      local actual = ops.is_traced(value) and "a tensor of " .. check.format_shape(value:shape()) or
        check.describe_value(value)
      check.raise_error("sample: log_density must compute one number from its argument, but gives %s", actual)
    end
    return value:reshape({}):cast "float64"
  end)
end

---Rescales each coordinate until a unit step changes the gradient along it by about 1 (Ruiz's equilibration, with
---random directions in place of the Hessian's rows).
---@param compiled bgi.Compiled
---@param coordinates { origin: bgi.Tensor, scales: bgi.Tensor }
---@param rng bgi.Rng
---@return integer evaluation_count
local function equilibrate(compiled, coordinates, rng)
  local count, max_change = SETTINGS.probe_count, SETTINGS.max_scale_change
  local directions = ops.sign(rng:normal { count, #coordinates.origin })
  local probes = compile.each(ops.concat({ directions, -directions }, 1))
  local max_scales = ops.tensor(math.huge) -- lowered once a probe leaves the density's support
  for pass = 1, SETTINGS.equilibration_passes do
    local succeeded, values, gradients = pcall(compiled --[[@as function]], probes, coordinates)
    local factors = ops.tensor(1 / max_change)
    if succeeded and arrays.is_all_finite(values) and arrays.is_all_finite(gradients) then
      local changes = (gradients:slice { 1, count } - gradients:slice { count + 1, 2 * count }) / 2
      factors = ops.clamp((changes * changes):mean(1) ^ -0.25, 1 / max_change, max_change)
    else
      max_scales = coordinates.scales / max_change
    end
    local scales = ops.minimum(coordinates.scales * factors, max_scales)
    local largest_change = ops.abs(ops.log(scales / coordinates.scales)):max():item()
    coordinates.scales = scales
    if largest_change < math.log(SETTINGS.converged_change) then
      return 2 * count * pass
    end
  end
  return 2 * count * SETTINGS.equilibration_passes
end

---Chains that start apart can show that they disagree. Each takes the widest of several offsets at which the density
---is not far below the start's.
---@param target bgi.Density
---@param start_log_density number
---@param shape integer[] chains x dimension
---@param rng bgi.Rng
---@return bgi.Tensor
local function disperse_starts(target, start_log_density, shape, rng)
  local starts, offsets = ops.zeros(shape), rng:uniform(-1, 1, shape)
  local min_log_density = start_log_density - SETTINGS.max_deficit_per_dimension * shape[2]
  for power = SETTINGS.min_dispersion_power, 0 do
    local trials = offsets * 10 ^ power
    starts = ops.where(ops.greater(density.evaluate(target, trials), min_log_density):reshape { -1, 1 }, trials, starts)
  end
  return starts
end

---Returns the log of the mass near a position, up to a constant, from the density and its curvature on each axis.
---@param compiled bgi.Compiled
---@param coordinates { origin: bgi.Tensor, scales: bgi.Tensor }
---@param position bgi.Tensor
---@param rng bgi.Rng
---@return number log_mass
---@return integer evaluation_count
local function estimate_log_mass(compiled, coordinates, position, rng)
  local centered = { origin = coordinates.origin + coordinates.scales * position, scales = coordinates.scales }
  local evaluation_count = equilibrate(compiled, centered, rng)
  local log_density, gradient = compiled(0 * position, centered)
  -- Far in a tail, cancellation can give a spuriously high density, at a point that is not stationary.
  local is_stationary = ops.abs(gradient):max():item() < 1
  return is_stationary and (log_density + ops.log(centered.scales):sum()):item() or -math.huge, evaluation_count + 1
end

---A chain does not cross a wide gap, so L-BFGS from distant starts looks for modes that hold mass and have no draws.
---@param target bgi.Density
---@param positions bgi.Tensor the draws
---@param compute_log_mass fun(position: bgi.Tensor): number
---@param rng bgi.Rng
---@return integer missed_count
---@return integer start_count
local function count_missed_modes(target, positions, compute_log_mass, rng)
  local mean, sd, dimension = positions:mean(1), positions:sd(1), positions:shape()[2]
  local distances = 2 ^ (arrays.make_ramp(SETTINGS.search_powers) + 1):reshape { -1, 1, 1 }
  local offsets = distances * rng:normal { SETTINGS.search_powers, SETTINGS.search_starts_per_power // 2, dimension }
  offsets = offsets:reshape { -1, dimension }
  local starts = ops.concat({ mean:reshape { 1, -1 }, mean + sd * offsets, mean - sd * offsets }, 1)
  local maxima, log_densities = density.maximize_rows(target, starts, SETTINGS.search_evaluations, 1e-6)
  local margin = SETTINGS.min_mode_distance * sd
  local is_outside = ops.less(maxima, positions:min(1) - margin) + ops.greater(maxima, positions:max(1) + margin)
  local is_candidate = is_outside:max(2) *
    ops.greater(log_densities, log_densities:get(1) - SETTINGS.max_density_deficit)
  local missed_count, sampled_log_mass = 0, nil
  for index = 2, log_densities:get(1) > -math.huge and #starts or 1 do
    if is_candidate:get(index) > 0 then
      sampled_log_mass = sampled_log_mass or compute_log_mass(maxima[1])
      local is_missed = compute_log_mass(maxima[index]) > sampled_log_mass - SETTINGS.max_mode_deficit
      missed_count = missed_count + (is_missed and 1 or 0)
    end
  end
  return missed_count, #starts - 1
end

---@param raw_options bgi.SampleOptions
---@return bgi.Run run whose result has `draws`, and no `latents`
---@return table settings
function free_density.start_run(raw_options)
  local rules = { log_density = { "function", required = true }, start = { "tensor|table", required = true } }
  local settings, rng = registry.parse_options(raw_options, RULES_BY_METHOD, "nuts", rules)
  local start = ops.tensor(settings.start, "float64")
  if start:rank() ~= 1 or not arrays.is_all_finite(start) then
    check.raise_error("sample: start must be a vector of finite numbers, but is %s", check.describe_value(start))
  end
  local compiled, counter = compile_scaled_density(settings.log_density), { count = 0 }
  local coordinates = { origin = start, scales = ops.ones { #start } }
  settings.log_density, settings.start = nil, nil
  ---@return bgi.Density
  local function make_density()
    local target = density.new(compiled, #start, coordinates, counter)
    target.normal_prior = false
    return target
  end
  local start_log_density, status = density.evaluate(make_density(), ops.zeros { 1, #start })
  if start_log_density:item() == -math.huge then
    check.raise_error("sample: cannot begin at `start`, because %s there", status.reason)
  elseif settings.adapt_metric then
    coordinates.scales = ops.maximum(SETTINGS.min_relative_scale * ops.abs(start), 1)
    counter.count = counter.count + equilibrate(compiled, coordinates, rng:fork "scales")
  end
  local target = make_density()
  local starts = disperse_starts(target, start_log_density:item(), { settings.chains, #start }, rng:fork "starts")
  local run = Chains.new(target, starts, settings, rng)
  function run.result()
    local result = Chains.result(run)
    local positions, scales = assert(result.latents), coordinates.scales
    result.draws, result.latents = start + scales * positions, nil
    for _, name in ipairs { "mcse_mean", "mcse_sd" } do
      result.coordinates[name] = scales * result.coordinates[name]
    end
    local summary, search_rng = assert(result.convergence), rng:fork "modes"
    summary.competing_mode_count, summary.start_count = count_missed_modes(target, positions, function(position)
      local log_mass, evaluation_count = estimate_log_mass(compiled, coordinates, position, search_rng)
      counter.count = counter.count + evaluation_count
      return log_mass
    end, search_rng)
    for _, name in ipairs { "evaluations", "warmup_evaluations" } do
      result.diagnostics[name] = result.diagnostics[name] + counter.count
    end
    function result.map()
      local candidates = positions:take(arrays.subsample_indices(#positions, SETTINGS.map_candidates))
      local maxima = density.find_local_maxima(target, candidates, SETTINGS.map_starts, SETTINGS.map_evaluations)
      return start + scales * maxima[1]
    end
    return result
  end
  return run, settings
end

return free_density

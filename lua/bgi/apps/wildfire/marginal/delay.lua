-- The delay from ignition to the first detection, as a distribution over bins. The network scores each bin from the
-- early detections and from what that ignition time would imply: its time of day, the rate of spread, and the fire's
-- age at the passes that did not detect it.
--
-- The early growth of real fires varies more than the simulator's, so the network alone is overconfident. Its
-- distribution is mixed with one that uses only the timing of the detections.

local bgi = require "bgi"
local evidence = require "bgi.apps.wildfire.marginal.evidence"
local simulate = require "bgi.apps.wildfire.simulate"

local BIN_COUNT, MAX_DELAY_HOURS = 48, 36
local SETTINGS = {
  visit_hours = 4, -- the passes of a constellation are this close in time
  network_weight = 0.4, -- in the mixture
  timing = {
    detectable_hours = 0.5, -- the mean age from which a pass can detect a fire
    miss_probability = 0.2, -- after that age, from cloud or a gap in the file
    revisit_hours = 12.5, -- an older fire had a pass, whether it is listed or not
    tail_hours = 2.5,
    geostationary_hours = 1, -- the mean age at a first geostationary detection
    geostationary_miss_probability = 0.1,
  },
}

local EDGES = MAX_DELAY_HOURS * bgi.linspace(0, 1, BIN_COUNT + 1) ^ 2
local WIDTHS = EDGES:slice { 2, -1 } - EDGES:slice { 1, -2 }
local CENTERS = EDGES:slice { 1, -2 } + WIDTHS / 2

local delay = { BIN_COUNT = BIN_COUNT, MAX_HOURS = MAX_DELAY_HOURS }

---@param features number[]
---@param ... number|boolean
local function append_features(features, ...)
  for _, value in ipairs { ... } do
    features[#features + 1] = type(value) == "number" and value or value and 1 or 0
  end
end

---@param fire bgi.FireEvidence
---@param features number[]
local function append_geostationary_features(fire, features)
  local first, polar_hours, count, max_power = fire.passes[1], fire.polar_passes[1].hours, 0, 0
  for _, pass in ipairs(evidence.select_passes(fire.passes, -1, first.hours + 1.2)) do
    if pass.is_geostationary then
      count, max_power = count + 1, math.max(max_power, pass.power_mw)
    end
  end
  local is_first = first.is_geostationary
  append_features(features, #fire.passes > #fire.polar_passes, is_first, math.log(1 + polar_hours - first.hours))
  append_features(features, is_first and evidence.scale_power(first.power_mw), is_first and math.log(first.km2) - 2.5)
  append_features(features, count / 3, count > 0 and evidence.scale_power(max_power))
end

---Returns the features of the first detections and of the fire's early growth.
---@param fire bgi.FireEvidence
---@return bgi.Tensor
function delay.compute_start_features(fire)
  local passes, features, first = fire.polar_passes, {}, fire.polar_passes[1]
  local has_power, angle = first.power_mw > 0, evidence.get_hour_angle(fire.longitude, fire.first_hours)
  append_features(features, math.cos(angle), math.sin(angle), first.is_night, first.pixel_m > 375, has_power)
  append_features(features, math.log(first.km2) / 2, math.log(first.radius_km), math.abs(first.parallax) / 2)
  append_features(features, evidence.scale_power(first.power_mw), evidence.scale_power(first.max_power_mw))
  append_features(features, has_power and math.log(first.power_mw / first.km2) / 2 - 2)
  append_features(features, evidence.measure_hull(first.supports))
  for _, horizon_hours in ipairs { SETTINGS.visit_hours, 16, 40 } do
    local early = evidence.select_passes(passes, -1, first.hours + horizon_hours)
    local last = early[#early]
    append_features(features, (last.hours - first.hours) / horizon_hours, evidence.scale_power(last.power_mw))
    append_features(features, math.log(last.km2) / 2, evidence.measure_hull(evidence.merge_hulls(early, "supports")))
  end
  -- Empty passes after the first detection indicate gaps in the data, which make the earlier ones weaker evidence.
  local earlier_count, later_count = 0, 0
  for _, hours in ipairs(fire.empty_hours) do
    earlier_count = earlier_count + (hours < fire.first_hours and hours > fire.first_hours - 16 and 1 or 0)
    later_count = later_count + (hours > fire.first_hours and hours < fire.first_hours + 27 and 1 or 0)
  end
  append_features(features, math.log(1 + earlier_count), math.log(1 + later_count))
  append_geostationary_features(fire, features)
  return bgi.tensor(features)
end

---Returns the features of each bin, as an image of one column.
---@param fire bgi.FireEvidence
---@return bgi.Tensor
function delay.compute_bin_features(fire)
  local ignition_hours, first, zero = fire.first_hours - CENTERS, fire.polar_passes[1], bgi.zeros { BIN_COUNT }
  local missed = { { count = zero, age = zero }, { count = zero, age = zero } } -- by day and by night
  for _, hours in ipairs(fire.empty_hours) do
    if hours < fire.first_hours then
      local passes = missed[math.cos(evidence.get_hour_angle(fire.longitude, hours)) < 0 and 2 or 1]
      local age = bgi.maximum(hours - ignition_hours, 0)
      passes.count, passes.age = passes.count + bgi.tanh(2 * age), bgi.maximum(passes.age, age)
    end
  end
  local angle = evidence.get_hour_angle(fire.longitude, ignition_hours)
  local log_age = bgi.log(first.hours - ignition_hours + 0.1)
  return bgi.stack {
    bgi.log(CENTERS + 0.1) / 2,
    CENTERS / 12 - 1,
    bgi.cos(angle),
    bgi.sin(angle),
    bgi.cos(2 * angle),
    bgi.sin(2 * angle),
    missed[1].count,
    bgi.log1p(missed[1].age),
    missed[2].count,
    bgi.log1p(missed[2].age),
    (math.log(first.radius_km) - log_age) / 2 + 1,
    first.power_mw > 0 and (math.log(first.power_mw / (first.km2 + 3 * first.radius_km ^ 2)) + log_age) / 3 - 2 or zero,
  }:transpose():reshape { BIN_COUNT, 1, -1 }
end

---Returns the indicator of a delay's bin.
---@param hours number
---@return bgi.Tensor
function delay.encode(hours)
  local bin = math.floor(BIN_COUNT * math.sqrt(math.max(hours, 0) / MAX_DELAY_HOURS)) + 1
  return bgi.zeros { BIN_COUNT }:set(math.min(bin, BIN_COUNT), 1)
end

---Returns the bins' probabilities from timing alone: the diurnal cycle of ignitions, and the empty passes.
---@param fire bgi.FireEvidence
---@return bgi.Tensor
local function compute_timing_probabilities(fire)
  local densities, timing = {}, SETTINGS.timing
  for bin, delay_hours in ipairs(CENTERS:totable()) do
    local ignition_hours = fire.first_hours - delay_hours
    local density = simulate.get_ignition_density(ignition_hours, fire.longitude)
    for _, hours in ipairs(fire.empty_hours) do
      if hours > ignition_hours and hours < fire.first_hours then
        local undetectable = math.exp((ignition_hours - hours) / timing.detectable_hours)
        density = density * (timing.miss_probability + (1 - timing.miss_probability) * undetectable)
      end
    end
    if fire.passes[1].is_geostationary then
      density = density * (timing.geostationary_miss_probability + math.exp(-delay_hours / timing.geostationary_hours))
    end
    densities[bin] = density * math.exp(math.min(timing.revisit_hours - delay_hours, 0) / timing.tail_hours)
  end
  local masses = bgi.tensor(densities) * WIDTHS
  return masses / masses:sum()
end

---Returns the bins' probabilities.
---@param fire bgi.FireEvidence
---@param logits bgi.Tensor from the network
---@return bgi.Tensor
function delay.compute_probabilities(fire, logits)
  local weight = SETTINGS.network_weight
  return weight * bgi.softmax(logits:cast "float64") + (1 - weight) * compute_timing_probabilities(fire)
end

---Returns quantiles of the delay, whose density is uniform within a bin.
---@param probabilities bgi.Tensor of the bins
---@param max_hours number the distribution is truncated there
---@param levels bgi.Tensor
---@return bgi.Tensor
function delay.compute_quantiles(probabilities, max_hours, levels)
  local widths = bgi.clamp(math.max(max_hours, 1e-9) - EDGES:slice { 1, -2 }, 0, WIDTHS)
  local masses = probabilities * widths / WIDTHS
  masses = masses / masses:sum()
  local excess = levels:reshape { -1, 1 } - (bgi.cumsum(masses) - masses)
  return bgi.minimum(bgi.matmul(bgi.clamp(excess / bgi.maximum(masses, 1e-300), 0, 1), widths), max_hours)
end

return delay

-- The wildfire network on simulated fires of 512x512 cells: its spread, its ignition interval and its burn probability,
-- each against a baseline without a model. The fires and satellites are those of bgi.fire.case.

local bgi = require "bgi"
local core = require "bgi.core.fire"
local reliability = require "fire_reliability"
local statistics = require "bgi.core.statistics"
local fire = bgi.fire

local opt = bgi.options {
  fires = { 200, "random fires to solve", kind = "count" },
  quick = { false, "use the coarse grids of training" },
  draws = { 100, "of each posterior", kind = "count" },
  network = { bgi.asset "wildfire.safetensors", "a trained network", value = "FILE" },
}

local CALIBRATION_FIRE_COUNT, ALPHA = 300, 0.1
local RADII_M = { 0, 125, 250, 375, 500, 750, 1000, 2000 }

local network, sums = bgi.load_model(opt.network), {}

---@param name string|integer
---@param value number|boolean
local function add_sample(name, value)
  sums[name] = (sums[name] or 0) + (value == true and 1 or value or 0)
end

---Accumulates coverage, width, error, and Gneiting and Raftery's interval score: the width plus a penalty for a miss.
---@param name string
---@param interval number[] its start, median and end
---@param truth number
local function add_interval(name, interval, truth)
  local low, median, high = table.unpack(interval)
  add_sample(name .. " coverage", truth >= low and truth <= high)
  add_sample(name .. " width", high - low)
  add_sample(name .. " error", math.abs(median - truth))
  add_sample(name .. " score", high - low + 2 / ALPHA * math.max(low - truth, truth - high, 0))
end

---@param name string
---@param burned bgi.Tensor
---@param truth bgi.Tensor
local function add_sorensen(name, burned, truth)
  add_sample(name, 2 * (burned * truth):sum():item() / (burned:sum():item() + truth:sum():item()))
end

-- The baseline for ignition: the quantiles of the delay to the first detection, estimated on other fires.
local delays = {}
for fire_index = 1, CALIBRATION_FIRE_COUNT do
  local arrival, detections = fire.case(opt.rng:fork("calibration"):fork(fire_index), { quick = true })
  delays[fire_index] = { detections.points[1].hours - arrival:min():item() }
end
local levels = bgi.tensor { 1 - ALPHA / 2, 0.5, ALPHA / 2 }
local delay = statistics.quantiles(bgi.tensor(delays), levels):reshape { -1 }

local progress_bar, ratios, curve = bgi.progress("fires", opt.fires), {}, reliability.new "simulated fires"
for fire_index = 1, opt.fires do
  local rng = opt.rng:fork(fire_index)
  local arrival, detections = fire.case(rng, { quick = opt.quick })
  local fit = fire.sample(network, detections, { draws = opt.draws, seed = fire_index })
  local first = detections.points[1].hours
  local squared_error, variance = ((fit:mean() - arrival) ^ 2):mean():item(), (fit:sd() ^ 2):mean():item()
  ratios[fire_index] = math.sqrt(squared_error / variance)
  add_sample("error", squared_error)
  add_sample("variance", variance)
  add_sample("trusted", fit.trusted)

  local estimate, ignition = fire.ignition(fit, detections), arrival:min():item()
  local interval = { detections:hours_at(estimate.earliest), detections:hours_at(estimate.time), detections:hours_at(
    estimate.latest) }
  add_interval("network", interval, ignition)
  add_interval("delay", bgi.maximum(first - delay, 0):totable(), ignition)

  local hours = rng:uniform(first, detections.hours)
  local burned, probability = bgi.less_equal(arrival, hours), fire.burned(fit, hours)
  local areas = fit:quantity(function(map) return bgi.less_equal(map, hours):sum() end).draws
  local area_rank = bgi.less(areas, burned:sum()):mean():item()
  add_sample("area coverage", area_rank >= ALPHA / 2 and area_rank <= 1 - ALPHA / 2)
  reliability.add_map(curve, probability, burned)
  add_sample("brier", ((probability - burned) ^ 2):mean():item())
  add_sorensen("sorensen", bgi.greater_equal(probability, 0.5), burned)
  add_sorensen("closed", detections:closed(hours), burned)
  add_sample("burned", burned:mean():item())
  local detected = bgi.less_equal(detections:raster(), hours)
  for _, radius in ipairs(RADII_M) do
    local dilated = core.dilate(detected, radius / detections.grid.cell_m)
    add_sample("within " .. radius, dilated:mean():item())
    add_sample("burned within " .. radius, (dilated * burned):mean():item())
  end
  progress_bar:update(fire_index)
end
progress_bar:finish()

---@param name string
---@return number
local function get_mean(name)
  return sums[name] / opt.fires
end

-- Both baselines for the probability are fitted to these same fires, which favors them: the best radius, and for each
-- ring between two radii its burned fraction.
local best_brier, best_radius, ring_brier, inner, inner_burned = math.huge, 0, 0, 0, 0
for index = 1, #RADII_M + 1 do
  local radius = RADII_M[index]
  local within = radius and get_mean("within " .. radius) or 1
  local burned = get_mean(radius and "burned within " .. radius or "burned")
  if within + get_mean "burned" - 2 * burned < best_brier then
    best_brier, best_radius = within + get_mean "burned" - 2 * burned, radius
  end
  local fraction = (burned - inner_burned) / (within - inner)
  ring_brier = ring_brier + (within - inner) * fraction * (1 - fraction)
  inner, inner_burned = within, burned
end

print(("%d fires, %d trusted"):format(opt.fires, sums.trusted))
print(("RMS error %.2f h, spread ratio %.3f; the median fire's ratio is %.2f"):format(math.sqrt(get_mean "error"),
  math.sqrt(sums.error / sums.variance), bgi.median(ratios)))
for _, name in ipairs { "network", "delay" } do
  local format = "ignition by the %s: coverage %.1f%%, width %.2f h, interval score %.2f h, mean error %.2f h"
  print(format:format(name, 100 * get_mean(name .. " coverage"), get_mean(name .. " width"), get_mean(name .. " score"),
    get_mean(name .. " error")))
end
print(("the delay is %.1f h, with 90%% from %.1f to %.1f"):format(delay:get(2), delay:get(3), delay:get(1)))
print(("Brier score %.5f; detections dilated by %d m %.5f; a probability for each distance %.5f"):format(
  get_mean "brier",
  best_radius, best_brier, ring_brier))
print(("Sorensen %.3f; closed detections %.3f"):format(get_mean "sorensen", get_mean "closed"))
print(("90%% intervals of the burned area: coverage %.1f%%"):format(100 * get_mean "area coverage"))
bgi.write_directory(opt.out, function()
  reliability.report(opt.out .. "/reliability.png", { curve })
end)

-- The measurement operator of Shaddy et al.: from an arrival map to detections at four random times.

local check = require "bgi.util.check"
local detections = require "bgi.apps.wildfire.detections"
local grids = require "bgi.apps.wildfire.grid"
local observation = require "bgi.apps.wildfire.observation"

local MAX_ATTEMPT_COUNT = 200

---Subsamples the map with a stride of `width` cells, and returns the burned samples.
---@param arrival bgi.Tensor
---@param width number
---@param hours number
---@return { row: integer, column: integer, hours: number }[]
local function sample_burned_cells(arrival, width, hours)
  local centers, samples = { {}, {} }, {}
  for axis, range in ipairs { grids.find_extent(arrival, hours) } do
    for square = math.floor((range[1] - 1) / width), math.floor((range[2] - 1) / width) do
      table.insert(centers[axis], math.min(math.floor((square + 0.5) * width) + 1, #arrival))
    end
  end
  for j, times in ipairs(arrival:take(centers[1]):transpose():take(centers[2]):totable()) do
    for i, arrival_hours in ipairs(times) do
      if arrival_hours < hours then
        samples[#samples + 1] = { row = centers[1][i], column = centers[2][j], hours = arrival_hours }
      end
    end
  end
  return samples
end

---Draws three patches of 8x8 coarse cells, as a set of 0-based row * count + column.
---@param rng bgi.Rng
---@param count integer
---@return table<integer, true>
local function draw_occluded_cells(rng, count)
  local occluded = {}
  for _ = 1, 3 do
    local top, left = rng:integer(0, math.max(count - 8, 0)), rng:integer(0, math.max(count - 8, 0))
    for cell = 0, 63 do
      occluded[(top + cell // 8) * count + left + cell % 8] = true
    end
  end
  return occluded
end

---Simulates detections by the operator of Shaddy et al.: at four random times, half of the 375 m cells that ignited in
---the previous 6 to 12 hours, except in three occluded patches.
---@param arrival bgi.Tensor
---@param rng bgi.Rng
---@param options? bgi.ObserveOptions
---@return bgi.Detections
local function observe_as_paper(arrival, rng, options)
  local settings = observation.parse_arguments("fire.observe_as_paper", arrival, rng, options, {})
  local count, width = detections.get_coarse_resolution(settings.grid)
  local samples = sample_burned_cells(arrival, width, settings.hours)
  for _ = 1, MAX_ATTEMPT_COUNT do
    local points, passes, occluded, detected, cell_count = {}, {}, draw_occluded_cells(rng, count), {}, 0
    for _ = 1, 4 do
      local hours = settings.ignition[1] + math.ceil(rng:uniform(2, 48))
      local window_hours, previous_count = rng:uniform(6, 12), #points
      for _, sample in ipairs(hours < settings.hours and samples or {}) do
        local cell = math.floor((sample.row - 0.5) / width) * count + math.floor((sample.column - 0.5) / width)
        local is_recent = sample.hours <= hours and sample.hours > hours - window_hours
        if is_recent and rng:uniform() < 0.5 and not occluded[cell] then
          local row, column = sample.row, sample.column
          points[#points + 1] = { row = row, column = column, hours = hours, confidence = "high", pixel_m = 375 }
          cell_count = cell_count + (detected[cell] and 0 or 1)
          detected[cell] = true
        end
      end
      if hours < settings.hours then
        table.insert(passes, { hours = hours, satellite = "snpp", count = #points - previous_count })
      end
    end
    if cell_count >= 4 then
      return observation.make_record(settings, points, passes)
    end
  end
  local message = "fire.observe_as_paper: the fire is too small to give four detections of 375 m"
  return check.raise_error(message) --[[@as any]]
end

return observe_as_paper

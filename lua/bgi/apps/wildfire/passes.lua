-- The passes of the satellites in a FIRMS file. The file lists only those that detected fire, so the empty ones are
-- predicted from the orbits. A false empty pass is false evidence, so a pass is listed only if every orbit that is
-- consistent with the detections predicts it.

local check = require "bgi.util.check"
local orbits = require "bgi.apps.wildfire.orbits"
local time = require "bgi.apps.wildfire.time"

local SETTINGS = {
  pass_seconds = 20 * 60, -- detections this close in time belong to one pass
  timing_tolerance_seconds = 8 * 60, -- of a predicted pass; a granule lasts up to 6 minutes
  same_orbit_seconds = 45 * 60, -- under half a period, in which a satellite passes at most once
}

---@param passes { seconds: number }[]
---@param seconds number
---@param tolerance number
---@return boolean
local function has_pass_near(passes, seconds, tolerance)
  for _, pass in ipairs(passes) do
    if math.abs(pass.seconds - seconds) <= tolerance then
      return true
    end
  end
  return false
end

---Returns the predicted passes of each candidate orbit that explains the most observed passes.
---@param anchor bgi.FirmsRow the satellite's first detection
---@param observed { seconds: number }[]
---@param first number
---@param last number
---@return { seconds: number }[][]
local function predict_with_best_orbits(anchor, observed, first, last)
  local predictions, max_match_count = {}, 0
  for _, satellite in ipairs(orbits.list_candidate_orbits(anchor.satellite, anchor.seconds)) do
    local node_time = orbits.compute_node_time(satellite, anchor, anchor.seconds)
    local margin = SETTINGS.pass_seconds
    local predicted, match_count = orbits.predict_passes(satellite, node_time, anchor, first - margin, last + margin), 0
    for _, pass in ipairs(observed) do
      local is_predicted = has_pass_near(predicted, pass.seconds, SETTINGS.timing_tolerance_seconds)
      match_count = match_count + (is_predicted and 1 or 0)
    end
    if match_count > max_match_count then
      predictions, max_match_count = {}, match_count
    end
    predictions[#predictions + 1] = match_count == max_match_count and predicted or nil
  end
  return predictions
end

---@param anchor bgi.FirmsRow the satellite's first detection
---@param observed { seconds: number }[]
---@param first number
---@param last number
---@return number[] seconds
local function predict_empty_passes(anchor, observed, first, last)
  local predictions, empty_passes = predict_with_best_orbits(anchor, observed, first, last), {}
  for _, pass in ipairs(predictions[(#predictions + 1) // 2]) do
    local seconds = pass.seconds
    local is_empty = seconds >= first and seconds < last
      and not has_pass_near(observed, seconds, SETTINGS.same_orbit_seconds)
    for _, predicted in ipairs(predictions) do
      is_empty = is_empty and has_pass_near(predicted, seconds, SETTINGS.same_orbit_seconds)
    end
    empty_passes[#empty_passes + 1] = is_empty and seconds or nil
  end
  return empty_passes
end

---Returns the passes that detected the fire, and the predicted empty passes of the same satellites.
---@param rows bgi.FirmsRow[] sorted by time
---@param epoch number in seconds
---@param first number the start of the interval, in seconds, in which the files contain every pass
---@param last number
---@return { hours: number, satellite: string, count: integer }[]
local function list_passes(rows, epoch, first, last)
  local passes, by_satellite = {}, {}
  for _, row in ipairs(rows) do
    local observed = by_satellite[row.satellite] or { anchor = row }
    local pass = observed[#observed]
    if not pass or row.seconds - pass.seconds > SETTINGS.pass_seconds then
      pass = { satellite = row.satellite, count = 0 }
      table.insert(observed, pass)
      table.insert(passes, pass)
    end
    -- A pass may span two granules. With the earlier time, it would appear to have missed the later detections.
    by_satellite[row.satellite], pass.count, pass.seconds = observed, pass.count + 1, row.seconds
  end
  for _, name in ipairs(check.get_sorted_keys(by_satellite)) do
    local observed = by_satellite[name]
    if orbits.SATELLITES[name] then
      for _, seconds in ipairs(predict_empty_passes(observed.anchor, observed, first, last)) do
        table.insert(passes, { seconds = seconds, satellite = name, count = 0 })
      end
    end
  end
  for _, pass in ipairs(passes) do
    pass.hours, pass.seconds = (pass.seconds - epoch) / time.HOUR, nil
  end
  return passes
end

return list_passes

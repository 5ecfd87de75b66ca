-- The wildfire networks: their inputs, the shipped weights, and the experiment as a user runs it.

local Window = require "bgi.apps.wildfire.window"
local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local fire, assert_fails = bgi.fire, numeric.assert_fails

-- An ellipse that runs to the east-north-east, in Australia and away from the grid's center.
local grid = fire.grid { latitude = -33, longitude = 150, size = 160, cell_m = 120 }
local arrival = fire.spread {
  fuel = bgi.ones { 160, 160 },
  ignition = { 110, 40 },
  ignition_hours = 27,
  head_m_per_h = 220,
  heading_deg = 65,
  length_to_breadth = 2,
  cell_m = 120,
}
local function simulate_detections(seed)
  local options = { grid = grid, day = "2019-12-30", satellites = { "snpp", "noaa20" } }
  return fire.observe(arrival, bgi.rng(seed), options)
end
local detections = simulate_detections(1)

local function compute_sorensen(a, b)
  return 2 * (a * b):sum():item() / (a + b):sum():item()
end

local function format_firms()
  local lines = { "latitude,longitude,acq_date,acq_time,satellite,confidence\n" }
  for _, point in ipairs(detections.points) do
    local timestamp, latitude, longitude = detections:time_at(point.hours), grid:place(point.row, point.column)
    local row = "%.5f,%.5f,%s,%s,N,%s\n"
    lines[#lines + 1] = row:format(latitude, longitude, timestamp:sub(1, 10), timestamp:sub(12, 16), point.confidence)
  end
  return table.concat(lines)
end

describe("the conditional network's window", function()
  local window = assert(Window.new(detections))

  it("round-trips an arrival map", function()
    local map = window:make_decoder()(bgi.stack { window:encode_field(arrival) })[1]
    assert.near(27, map:min():item(), 1e-4)
    assert.equal(72, map:max():item())
    for _, hours in ipairs { 45, 71 } do
      assert.is_true(compute_sorensen(bgi.less(map, hours), bgi.less(arrival, hours)) > 0.96)
    end
  end)

  it("starts a draw at its own ignition time, and keeps the first detection in an empty draw", function()
    local field = window:encode_field(arrival):set(65, window:normalize_time(20))
    local maps = window:make_decoder()(bgi.stack { field, bgi.ones { 65, 64 }:set(65, window:normalize_time(20)) })
    numeric.assert_close({ 20, 20 }, maps:min { 2, 3 }, 1e-4)
    assert.equal(1, bgi.less(maps[2], 72):sum():item())
  end)

  it("makes the input invariant to the fire's position on the grid", function()
    local moved = simulate_detections(1)
    for _, point in ipairs(moved.points) do
      point.row, point.column = point.row - 31, point.column + 7
    end
    local function compute_input(record) return select(2, fire.pair(arrival, record, bgi.rng(1))) end
    numeric.assert_close(compute_input(detections), compute_input(moved), 1e-4)
  end)

  it("encodes the time from the last empty pass to the first detection", function()
    local function get_gap_feature(hours_before)
      local changed = simulate_detections(1)
      while changed.passes[1].count == 0 do
        table.remove(changed.passes, 1)
      end
      table.insert(changed.passes, 1, { hours = changed.points[1].hours - hours_before, satellite = "snpp", count = 0 })
      return 6 * (select(2, fire.pair(arrival, changed, bgi.rng(1))):get(1, 1, 12) + 1)
    end
    numeric.assert_close({ 3, 15 }, bgi.tensor { get_gap_feature(3), get_gap_feature(15) }, 1e-4)
  end)

  it("keeps only the earliest detection of each cell for the published method", function()
    local published = detections:as_paper()
    numeric.assert_close(detections:raster(), published:raster(), 0)
    assert.is_true(#published.points < #detections.points and #published.passes < #detections.passes)
  end)
end)

describe("a conditional wildfire network", function()
  local function train_network()
    local field, measurement = fire.pair(arrival, detections, bgi.rng(1))
    local trainer = bgi.cwgan.trainer {
      data = bgi.stack { field, 0.9 * field, 0.8 * field, 0.7 * field },
      measurements = bgi.stack { measurement, 0.9 * measurement, 0.8 * measurement, 0.7 * measurement },
      latent = 2,
      generator = bgi.nn.sequential { bgi.nn.use "z", bgi.nn.dense(65 * 64) },
      critic = false,
      rounds = 1,
      batch = 2,
    }
    return trainer:model()
  end

  it("mixes two confidences, maps 72 hours of a longer record, and is not trusted with a collapsed spread", function()
    local network, long = train_network(), simulate_detections(1)
    long.hours, long.points[#long.points + 1] = 96,
      { row = 80, column = 80, hours = 90, confidence = "high", pixel_m = 375 }
    network.validation.spread = network.validation.error / 100
    local fit = fire.sample(network, long, { draws = 100 })
    assert.same({ 20, 72, false }, { fit.settings.high_confidence_draws, fit.settings.hours, fit.trusted })
    assert.matches("spread", table.concat(fit.warnings))
    assert.matches("^1 detections .* after the 72 hours", fit.warnings[#fit.warnings])
    assert_fails("from 0 to below 72", function() fire.burned(fit, 80) end)
  end)
end)

describe("inverse transform sampling", function()
  it("returns the time at which a cell's logit reaches its threshold", function()
    local logits = bgi.tensor { { { -4, 1 }, { -9, -2 } }, { { 0, 2 }, { -8, -2 } }, { { 4, 3 }, { -7, 2 } } }
    local thresholds = bgi.tensor { { -2, 2 }, { -2, 2 } } -- -1 and 1 at the centers of the two columns
    local map = require("bgi.core.fire").invert_marginals(logits:cast "float32", bgi.tensor { 10, 20, 40 }, 72,
      thresholds)
    numeric.assert_close({ { 17.5, 10 }, { 72, 35 } }, map, 1e-6)
  end)

  it("gives quantiles of the ignition's delay, within the time axis", function()
    local delay = require "bgi.apps.wildfire.marginal.delay"
    local levels = bgi.tensor { 0.25, 0.5 }
    local uniform = bgi.ones { delay.BIN_COUNT } / delay.BIN_COUNT -- the delay is 36 u^2 hours
    numeric.assert_close({ 2.25, 9 }, delay.compute_quantiles(uniform, 100, levels), 1e-9)
    numeric.assert_close({ 0.5625, 2.25 }, delay.compute_quantiles(uniform, 9, levels), 1e-9)
    assert.near(7, delay.compute_quantiles(delay.encode(7), 100, levels):get(2), 0.4)
  end)
end)

describe("the shipped wildfire network", function()
  local network = bgi.load_model(bgi.asset "wildfire.safetensors")

  it("is more accurate than closed detections, with a calibrated spread and ignition", function()
    local fit, burned = fire.sample(network, detections, { draws = 100 }), bgi.less_equal(arrival, 60)
    local coefficient = compute_sorensen(bgi.greater_equal(fire.burned(fit, 60), 0.5), burned)
    assert.is_true(fit.trusted and coefficient > 0.85 and coefficient > compute_sorensen(detections:closed(60), burned))
    -- The manual's figures on simulated fires: a spread ratio of 1.00, and ignition intervals 7.8 hours wide.
    local spread_ratio = (fit:mean() - arrival):norm():item() / fit:sd():norm():item()
    assert.near(0, math.log(spread_ratio), 0.8)
    assert.is_true(spread_ratio < 1.5 * 1.00)
    local ignition = fire.ignition(fit, detections)
    assert.is_true(detections:hours_at(ignition.earliest) < 27 and detections:hours_at(ignition.latest) > 27)
    assert.is_true(detections:hours_at(ignition.latest) <= detections.points[1].hours)
    assert.is_true(detections:hours_at(ignition.latest) - detections:hours_at(ignition.earliest) < 1.5 * 7.8)
    local row, column = grid:cell(ignition.latitude, ignition.longitude)
    assert.is_true(math.sqrt((row - 110) ^ 2 + (column - 40) ^ 2) * 120 < 1500)
  end)

  it("does not trust a fire far larger than those of its training", function()
    local huge = simulate_detections(1)
    huge.grid = fire.grid { latitude = -33, longitude = 150, size = 160, cell_m = 2400 }
    local fit = fire.sample(network, huge, { draws = 10 })
    assert.is_false(fit.trusted)
    assert.matches("the detections span %d+ km", fit.warnings[1])
  end)

  it("does not trust a file that starts when the fire is already large, unless an earlier pass was empty", function()
    local late = simulate_detections(1)
    late.grid = fire.grid { latitude = -33, longitude = 150, size = 160, cell_m = 240 }
    for _, records in ipairs { late.points, late.passes } do
      while records[1].hours < 60 or records[1].count == 0 do
        table.remove(records, 1)
      end
    end
    local fit = fire.sample(network, late, { draws = 10 })
    assert.is_false(fit.trusted)
    assert.matches("may have started before the file", table.concat(fit.warnings))
    table.insert(late.passes, 1, { hours = 50, satellite = "snpp", count = 0 })
    assert.is_nil(table.concat(fire.sample(network, late, { draws = 10 }).warnings):find "may have started")
  end)

  it("does not trust a network that does not fit the detections", function()
    local untrained = bgi.load_model(bgi.asset "wildfire.safetensors")
    for name, weight in pairs(untrained.network.weights) do
      untrained.network.weights[name] = 0 * weight
    end
    local fit = fire.sample(untrained, detections, { draws = 10 })
    assert.is_false(fit.trusted)
    assert.matches("does not fit the detections", fit.warnings[1])
  end)

  -- A fire that runs 12 km in the four hours from 16:00 local time, and then creeps.
  local run_grid = fire.grid { latitude = 35, longitude = -105, size = 128, cell_m = 150 }
  local run_rates = bgi.full({ 72 }, 15):set({ 24, 27 }, 3000)
  local run_arrival = fire.spread {
    fuel = bgi.ones { 128, 128 }, ignition = { 64, 20 }, ignition_hours = 23, cell_m = 150,
    head_m_per_h = run_rates, heading_deg = 90, length_to_breadth = 3,
  }
  local function observe_run()
    return fire.observe(run_arrival, bgi.rng(2), { grid = run_grid, satellites = { "snpp", "goes" }, cloud = 0 })
  end
  local function sample_ignition(record)
    local ignition = fire.ignition(fire.sample(network, record, { draws = 40 }), record)
    return record:hours_at(ignition.earliest), record:hours_at(ignition.time), record:hours_at(ignition.latest)
  end

  it("maps ground that burned and cooled between passes", function()
    local record = observe_run()
    local hot_points = {} -- those outside the ground that burned in the run
    for _, point in ipairs(record.points) do
      local hours = run_arrival:get(math.floor(point.row + 0.5), math.floor(point.column + 0.5))
      hot_points[#hot_points + 1] = hours > 26.8 and point or nil
    end
    record.points, record.geostationary = hot_points, {}
    local fit, burned = fire.sample(network, record, { draws = 40 }), bgi.less_equal(run_arrival, 36)
    local coefficient = compute_sorensen(bgi.greater_equal(fire.burned(fit, 36), 0.5), burned)
    assert.is_true(coefficient > 0.85 and coefficient > compute_sorensen(record:closed(36), burned) + 0.1)
  end)

  it("dates a fire more precisely with geostationary detections", function()
    local record = observe_run()
    local earliest, median, latest = sample_ignition(record)
    assert.near(23, median, 0.75)
    record.geostationary = {}
    local polar_earliest, _, polar_latest = sample_ignition(record)
    assert.is_true(latest - earliest < polar_latest - polar_earliest)
  end)

  it("dates a fire later if a recent pass did not detect it", function()
    local record = observe_run()
    record.geostationary = {}
    while record.passes[1].count == 0 do
      table.remove(record.passes, 1)
    end
    local _, median = sample_ignition(record)
    table.insert(record.passes, 1, { hours = 22.5, satellite = "aqua", count = 0 }) -- just before the ignition
    assert.is_true(select(2, sample_ignition(record)) > median + 1)
  end)

  it("maps a fire of six days", function()
    local long_arrival = fire.spread { fuel = bgi.ones { 128, 128 }, ignition = { 64, 64 }, ignition_hours = 20,
      head_m_per_h = 70, cell_m = 150, hours = 144 }
    local record = fire.observe(long_arrival, bgi.rng(1), { grid = run_grid, hours = 144 })
    local fit = fire.sample(network, record, { draws = 20 })
    assert.same({ true, 144 }, { fit.trusted, fit:mean():max():item() })
    assert.is_true(compute_sorensen(bgi.greater(fire.burned(fit, 130), 0.5), bgi.less(long_arrival, 130)) > 0.9)
  end)

  it("reports the reader's warnings, and stays trusted unless the fire is cropped", function()
    local truncated = simulate_detections(1)
    truncated.warnings = { "2 detections are after the 72 hours" }
    for _, is_cropped in ipairs { false, true } do
      truncated.cropped = is_cropped
      local fit = fire.sample(network, truncated, { draws = 10 })
      assert.same({ not is_cropped, truncated.warnings }, { fit.trusted, fit.warnings })
    end
  end)

  it("rejects detections that all have low confidence", function()
    local weak = simulate_detections(1)
    for _, point in ipairs(weak.points) do
      point.confidence = "low"
    end
    assert_fails("none of the %d+ detections has nominal or high", function() fire.sample(network, weak) end)
  end)
end)

describe("the wildfire experiment", function()
  it("converts a FIRMS file to maps, perimeters and an ignition, within 1.5 times its stated errors", function()
    local directory <close> = shell.make_directory()
    directory:write("f.csv", format_firms())
    fire.save_perimeters(directory.path .. "/p.geojson", fire.perimeter(arrival, grid, { by_hours = 60 }))
    local run = directory:bgi { "run", "wildfire", "--data", "f.csv", "--day", "2019-12-30", "--perimeter", "p.geojson",
      "--at", "2020-01-01T12:00Z", "--draws", 20, "--out", "out" }
    assert.equal(0, run.status, run.err)
    assert.is_nil(run.err:find "not using", run.err)
    local summary = bgi.json.decode(directory:read "out/summary.json")
    local mean = bgi.load(directory.path .. "/out/mean.npy")
    assert.same({ "2019-12-30T00:00:00Z", { 512, 512 }, true }, { summary.epoch, mean:shape(), summary.trusted })
    assert.is_true(summary.score.sorensen > 0.8 and summary.ignition.earliest < summary.ignition.latest)
    -- The bounds alone georeference mean.npy: a point well inside the fire has about its true time.
    local bounds, latitude, longitude = summary.bounds, grid:place(95, 72)
    local row = math.ceil(512 * (bounds.north - latitude) / (bounds.north - bounds.south))
    local column = math.ceil(512 * (longitude - bounds.west) / (bounds.east - bounds.west))
    assert.near(arrival:get(95, 72), mean:get(row, column), 5)
    -- The manual's figures: a Sorensen coefficient of 0.872, for which 1.5 times the error is 0.8 (checked above),
    -- and on simulated fires an interval score of 12.4 hours for the ignition and a Brier score of 0.0100.
    local earliest = detections:hours_at(summary.ignition.earliest)
    local latest = detections:hours_at(summary.ignition.latest)
    local miss_hours = math.max(earliest - 27, 27 - latest, 0)
    assert.near(0, latest - earliest + 2 / 0.1 * miss_hours, 1.5 * 12.4)
    local output_grid = fire.grid {
      latitude = (bounds.north + bounds.south) / 2,
      longitude = (bounds.east + bounds.west) / 2,
    }
    local true_mask = fire.inside(fire.read_perimeter(directory.path .. "/p.geojson"), output_grid)
    local brier_score = ((bgi.load(directory.path .. "/out/probability.npy") - true_mask) ^ 2):mean():item()
    assert.near(0, brier_score, 1.5 * 0.0100)
    local predicted_perimeter = fire.read_perimeter(directory.path .. "/out/perimeters.geojson", { feature = 1 })
    assert.equal("2020-01-01T12:00:00Z", predicted_perimeter.properties.time)
    assert.is_true(fire.score(bgi.less_equal(arrival, 60), grid, predicted_perimeter).sorensen > 0.8)
    for _, name in ipairs { "mean.tif", "sd.tif", "probability.tif", "probability.npy", "figure.png" } do
      assert.is_true(#directory:read("out/" .. name) > 1000)
    end
  end)

  it("reports that --paper requires the published runs", function()
    local directory <close> = shell.make_directory()
    directory:write("f.csv", format_firms())
    assert.matches("give them as %-%-maps", directory:bgi { "run", "wildfire", "--paper", "--data", "f.csv" }.err)
  end)
end)

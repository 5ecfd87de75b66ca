local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local fire, assert_fails = bgi.fire, numeric.assert_fails

local arrival = fire.spread {
  fuel = bgi.ones { 256, 256 },
  ignition = { 150, 90 },
  ignition_hours = 12.25,
  head_m_per_h = 130,
  heading_deg = 70,
  length_to_breadth = 1.3,
}
local CLEAN = { cloud = 0, false_share = 0, position_error_m = 0 }

local function get_min_arrival(detection, radius)
  local row, column = math.floor(detection.row + 0.5), math.floor(detection.column + 0.5)
  local function get_range(middle) return { math.max(middle - radius, 1), math.min(middle + radius, 256) } end
  return arrival:slice(get_range(row), get_range(column)):min():item()
end

local function with_clean_defaults(overrides)
  for name, value in pairs(CLEAN) do
    overrides[name] = overrides[name] or value
  end
  return overrides
end

-- Counts the detections of ten draws, and those farther from burned cells than the widest pixel's footprint.
local function count_detections(options)
  local total_count, stray_count, rng = 0, 0, bgi.rng(3)
  for _ = 1, 10 do
    for _, detection in ipairs(fire.observe(arrival, rng, options).points) do
      total_count = total_count + 1
      stray_count = stray_count + (get_min_arrival(detection, 11) > detection.hours and 1 or 0)
    end
  end
  return total_count, stray_count
end

describe("fire.observe_as_paper", function()
  it("detects about half of the cells that burned in the 6 to 12 hours before each of four passes", function()
    local rng, detected_count, min_count, max_count = bgi.rng(1), 0, 0, 0
    for _ = 1, 10 do
      local detections = fire.observe_as_paper(arrival, rng)
      assert.equal(4, #detections.passes)
      for _, pass in ipairs(detections.passes) do
        local after = pass.hours - 12.25
        assert.is_true(after % 1 == 0 and after >= 3 and after <= 48)
        local function count_cells(window)
          local recent = bgi.less_equal(arrival, pass.hours) * bgi.greater(arrival, pass.hours - window)
          return recent:sum():item() / 6.25 ^ 2
        end
        detected_count = detected_count + pass.count
        min_count, max_count = min_count + count_cells(6) / 2, max_count + count_cells(12) / 2
      end
      for _, detection in ipairs(detections.points) do
        local age = detection.hours - get_min_arrival(detection, 0)
        assert.is_true(age >= 0 and age < 12)
      end
    end
    assert.is_true(detected_count > min_count and detected_count < max_count)
  end)

  it("rejects a fire that is too small for four detections", function()
    local single_cell = bgi.full({ 64, 64 }, 72):set(30, 30, 1)
    assert_fails("too small", function() fire.observe_as_paper(single_cell, bgi.rng(1)) end)
  end)
end)

describe("fire.observe", function()
  it("passes at about 01:30 and 13:30 local time, and lists the empty passes", function()
    local detections, total = fire.observe(arrival, bgi.rng(1), CLEAN), 0
    assert.is_true(#detections.passes >= 6 and #detections.passes <= 12)
    for _, pass in ipairs(detections.passes) do
      assert.near(1.4, (pass.hours - 8 + 5) % 12 - 5, 1.7)
      local is_empty_before_ignition = pass.count == 0 and pass.hours < 12.25
      assert.is_true(pass.hours > 12.25 and (pass.count > 0 or pass.hours < 24) or is_empty_before_ignition)
      total = total + pass.count
    end
    assert.equal(0, detections.passes[1].count)
    assert.equal(#detections.points, total)
  end)

  it("detects only burned cells, unless position error or false detections are added", function()
    local total_count, stray_count = count_detections(CLEAN)
    assert.is_true(total_count > 1000 and stray_count == 0)
    assert.is_true(select(2, count_detections(with_clean_defaults { position_error_m = 800 })) > 0.03 * total_count)
    assert.is_true(select(2, count_detections(with_clean_defaults { false_share = 0.5 })) > 0.03 * total_count)
    assert.is_true(count_detections(with_clean_defaults { cloud = 1 }) < 0.6 * total_count)
  end)

  it("takes other satellites, and stops at an hour", function()
    local detections = fire.observe(arrival, bgi.rng(1),
      with_clean_defaults { satellites = { "terra" }, until_hours = 50 })
    assert.equal(1000, detections.points[1].pixel_m)
    assert.is_true(detections.passes[#detections.passes].hours < 50)
    assert.near(10.5, (detections.passes[1].hours - 8) % 12, 1.4)
    assert_fails("did you mean 'aqua'", function() fire.observe(arrival, bgi.rng(1), { satellites = { "aqa" } }) end)
    assert_fails("the map's minimum is 72", function() fire.observe(bgi.full({ 8, 8 }, 72), bgi.rng(1)) end)
  end)
end)

describe("a satellite image", function()
  local core = require "bgi.core.fire"
  -- A straight front, 20 cells wide, that advances 10 cells an hour. Each cell radiates 3 MW h.
  local front = bgi.linspace(0, 19.9, 200):broadcast { 20, 200 }
  local maps = bgi.stack { front, bgi.full({ 20, 200 }, 3), bgi.ones { 20, 200 } }
  local RADIATION = {
    flaming_hours = 0.3, residual_hours = 24, smoldering_fraction = 0.4, residual_fraction = 0, edge_factor = 0,
  }
  local function detect_pixels(changes)
    local image = { hours = 15, height = 3, width = 4, angle = 0.2, blur = 0.1, threshold = 1e-9 }
    image.halo_fraction, image.log_sd = 0, 0
    image.plume_power, image.plume_fraction, image.plume_dy, image.plume_dx, image.plume_radius = 600, 0, 30, 0, 2
    for name, value in pairs(changes) do
      image[name] = value
    end
    local pixels = core.detect(maps, RADIATION, image, bgi.rng(1))
    return pixels and pixels:transpose()
  end

  it("receives the power of a steady front, whatever its pixels", function()
    for _, changes in ipairs { {}, { height = 0.5, width = 0.7 }, { height = 30, width = 30, angle = -0.4 } } do
      assert.near(20 * 10 * 3, detect_pixels(changes)[3]:sum():item(), 6) -- discrete cells cause a ripple
    end
    -- The mean age of the radiation is 0.6 * 0.3 + 0.4 * 1 hours, and the front is at 0-based column 150.
    local pixels = detect_pixels {}
    assert.near(150 - 5.8, (pixels[2] * pixels[3]):sum():item() / pixels[3]:sum():item(), 0.3)
    assert.near(9.5, (pixels[1] * pixels[3]):sum():item() / pixels[3]:sum():item(), 0.1)
  end)

  it("does not detect ground that has cooled", function()
    assert.is_true(detect_pixels({ threshold = 0.1 })[2]:min():item() > 90)
    assert.is_nil(detect_pixels { threshold = 0.1, hours = 30 })
  end)

  it("detects a plume downwind", function()
    assert.is_true(detect_pixels({ threshold = 0.1 })[1]:max():item() < 23)
    assert.near(50, detect_pixels({ threshold = 0.1, plume_fraction = 0.1 })[1]:max():item(), 5)
  end)

  it("is geostationary with coarse pixels and frequent scans", function()
    local fast = fire.spread {
      fuel = bgi.ones { 128, 128 }, ignition = { 64, 64 }, ignition_hours = 3, head_m_per_h = 900,
    }
    local detections = fire.observe(fast, bgi.rng(1), with_clean_defaults { satellites = { "snpp", "goes" } })
    local first = detections.geostationary[1]
    assert.same({ 2800, 375 }, { first.pixel_m, detections.points[1].pixel_m })
    assert.is_true(first.hours > 3 and first.hours < 4.5 and detections.points[1].hours > 7)
  end)
end)

describe("detections", function()
  local detections = fire.observe(bgi.full({ 512, 512 }, 72):set(9, 9, 1), bgi.rng(1))
  local function make_point(row, column, hours, confidence, pixel_m)
    return { row = row, column = column, hours = hours, confidence = confidence or "nominal", pixel_m = pixel_m or 375 }
  end
  local function count_cells(map) return bgi.less(map, 72):sum():item() end

  it("are rasterized as the earliest in each of 82x82 cells, from a minimum confidence", function()
    detections.points = { make_point(3, 510, 9, "low"), make_point(2, 509, 20), make_point(5, 511, 33, "high") }
    for confidence, hours in pairs { low = 9, nominal = 20, high = 33 } do
      numeric.assert_close(bgi.full({ 512, 512 }, 72):set({ 1, 6 }, { 507, 512 }, hours),
        detections:raster { confidence = confidence })
    end
    detections.points = {}
    for step = 1, 20 do
      detections.points[step] = make_point(24.3 * step, 23.7 * step, 9, "high", 1000)
    end
    assert.near(20, count_cells(detections:raster()) * 0.06 ^ 2, 1.5) -- a MODIS pixel covers 1 km2 on average
  end)

  it("give the last empty pass as a second channel", function()
    detections.points = { make_point(3, 3, 9), make_point(3, 100, 33) }
    detections.passes = { { hours = 9 }, { hours = 21 }, { hours = 33 } }
    local raster = detections:raster { passes = true }
    assert.same({ 9, 0 }, raster:slice(3, 3):totable())
    assert.same({ 33, 21 }, raster:slice(3, 100):totable())
    assert.same({ 72, 33 }, raster:slice(300, 300):totable())
  end)

  it("close gaps narrower than the disc, up to an hour", function()
    detections.points = {}
    for step = 0, 59 do
      detections.points[step + 1] = make_point(250 + 14 * math.cos(step / 9), 250 + 14 * math.sin(step / 9), 10)
    end
    detections.points[61] = make_point(400, 400, 30)
    local closed = detections:closed(20)
    assert.same({ 1, 0, 0 }, { closed:get(250, 250), closed:get(400, 400), closed:get(250, 275) })
    assert.equal(0, detections:closed(20, { radius_m = 300 }):get(250, 250))
    assert.equal(1, detections:closed(30):get(400, 400))
  end)

  it("give the time and location of ignition in draws", function()
    local draws = {}
    for draw = 0, 20 do
      draws[draw + 1] = bgi.full({ 512, 512 }, 72, "float32"):set(100 + draw, 300, 20 + draw / 2)
    end
    local ignition, latitude, longitude = fire.ignition(draws, detections), detections.grid:place(110, 300)
    local times = { time = "2020-08-02T01:00:00Z", earliest = "2020-08-01T20:30:00Z", latest = "2020-08-02T05:30:00Z" }
    times.latitude, times.longitude = latitude, longitude
    assert.same(times, ignition)
    assert.equal(25, detections:hours_at(ignition.time))
    assert_fails("not within the 72 hours", function() detections:hours_at "2020-08-04T00:00Z" end)
  end)
end)

describe("the manual's page on wildfire", function()
  it("has examples that run #long", function()
    local directory <close> = shell.make_directory()
    local page <close> = assert(io.open "docs/wildfire.md")
    local rows, code = { "latitude,longitude,acq_date,acq_time,satellite,confidence\n" }, {}
    for step = 1, 25 do
      rows[step + 1] = ("%.3f,%.3f,2020-09-07,0924,N,n\n"):format(34 + step // 5 * 0.004, -118 + step % 5 * 0.004)
    end
    directory:write("viirs.csv", table.concat(rows))
    local ring = { { -118, 34 }, { -117.98, 34 }, { -118, 34.02 }, { -118, 34 } }
    directory:write("infrared.geojson", bgi.json.encode { type = "Polygon", coordinates = { ring } })
    bgi.save(directory.path .. "/run.npy", arrival * 3600)
    for example in page:read("a"):gmatch "```lua\n(.-)```" do
      code[#code + 1] = example
    end
    local run = directory:bgi { "-e", table.concat(code) }
    assert.equal("", run.err)
    assert.matches("detections: 25, in 1 of 1 passes", run.out)
    assert.matches("MultiPolygon", directory:read "perimeters.geojson")
  end)
end)

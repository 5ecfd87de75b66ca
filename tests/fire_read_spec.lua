local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local fire, assert_fails = bgi.fire, numeric.assert_fails

local HEADER = "latitude,longitude,bright_ti4,acq_date,acq_time,satellite,confidence,type\n"

-- Returns CSV lines for a block of detections about 550 m apart.
local function format_block(latitude, longitude, rows, columns, rest)
  local lines = {}
  for cell = 0, rows * columns - 1 do
    local location = { latitude + cell // columns * 0.005, longitude + cell % columns * 0.006 }
    lines[cell + 1] = ("%.5f,%.5f,330.1,%s\n"):format(location[1], location[2], rest or "2021-07-14,0932,N,n,0")
  end
  return table.concat(lines)
end

local function read_csv(text, options)
  local directory <close> = shell.make_directory()
  directory:write("f.csv", text)
  local detections = fire.read(directory.path .. "/f.csv", options)
  return detections
end

local function assert_rejected(pattern, text, options)
  assert_fails(pattern, function() read_csv(text, options) end)
end

local function list_times(detections)
  local list = {}
  for index, point in ipairs(detections.points) do
    list[index] = detections:time_at(point.hours):sub(1, 16)
  end
  return list
end

local function read_first_date(dates, options)
  local text = HEADER
  for _, date in ipairs(dates) do
    text = text .. format_block(37, -120, 1, 1, date .. ",2100,N,n,0")
  end
  return list_times(read_csv(text, options))[1]:sub(1, 10)
end

describe("fire.read", function()
  local progress = require "bgi.util.progress"
  before_each(function() stub(progress, "note") end)
  after_each(function() progress.note:revert() end)

  it("reads the formats of FIRMS, spreadsheets and pandas alike", function()
    for _, text in ipairs {
      HEADER .. "37.125,-120.5,330,2021-07-14,0932,N,n,0",
      "\u{FEFF}LATITUDE,LONGITUDE,ACQ_DATE,ACQ_TIME,SATELLITE,CONFIDENCE\r\n37.125,-120.5,2021/07/14,932,N,nominal\r\n",
      ",latitude,longitude,acq_date,acq_time,satellite,confidence\n0,37.125,-120.5,2021-07-14 00:00:00,932.0,N,n\n",
      "Fires\n\nconfidence;acq_time;acq_date;longitude;latitude;satellite\nN;09:32;14.07.2021;-120,5;37,125;Suomi NPP",
      "latitude\tlongitude\tacq_date\tacq_time\tconfidence\n37.125\t-120.5\t7/14/2021\t9:32:00 AM\tn\n\nSource: NASA\n",
      HEADER .. '37.125,-120.5,330,"July 14, 2021",0932,N,n,0',
      HEADER .. "37.125,-120.5,330,14-Jul-2021,0932,N,n,0",
      HEADER .. "37.125,239.5,330,44391,0932,N,n,0",
    } do
      local detections = read_csv(text)
      assert.same({ "2021-07-14T09:32" }, list_times(detections))
      local point = detections.points[1]
      assert.same({ 37.125, -120.5 }, { detections.grid:place(point.row, point.column) })
      assert.same({ "nominal", 375 }, { detections.points[1].confidence, detections.points[1].pixel_m })
    end
    assert.same({ "2021-07-14T00:05" }, list_times(read_csv(HEADER .. format_block(37, 7, 1, 1, "2021-07-14,5,N,n,0"))))
  end)

  it("merges files and instruments without duplicates", function()
    local directory <close> = shell.make_directory()
    local modis = "latitude,longitude,acq_date,acq_time,satellite,confidence\n"
    for minute, percent in ipairs { 29, 30, 79, 80 } do
      modis = modis .. ("37,-120,2021-07-14,185%d,Terra,%d\n"):format(minute, percent)
    end
    directory:write("a.csv", HEADER .. format_block(37, -120, 1, 2) .. modis)
    directory:write("b.csv", modis)
    local detections, labels = fire.read { directory.path .. "/a.csv", directory.path .. "/b.csv" }, {}
    for index, point in ipairs(detections.points) do
      labels[index] = point.confidence .. point.pixel_m
    end
    assert.equal("nominal375 nominal375 low1000 nominal1000 nominal1000 high1000", table.concat(labels, " "))
    assert.matches("4 detections set aside as repeats", tostring(detections))
  end)

  it("links adjacent pixels that are wider than link_m, by their scan and track", function()
    local function read_pixels(scan_km)
      local text = "latitude,longitude,scan,track,acq_date,acq_time,satellite,confidence\n"
      for index = 1, 3 do -- 4.4 km apart
        text = text .. ("37,%.2f,%g,2,2020-09-29,0915,A,90\n"):format(-120 + 0.05 * index, scan_km)
      end
      return read_csv(text)
    end
    assert.equal(3, #read_pixels(4.5).points)
    assert_fails("several fires", function() read_pixels(1) end)
  end)

  it("reads Landsat's 30 m pixels, which a network receives as one pixel of 375 m", function()
    local text = "latitude,longitude,path,row,scan,track,acq_date,acq_time,satellite,confidence\n"
    for index, confidence in ipairs { "L", "M", "H" } do
      local row = "%.4f,-117.95,41,36,100,%d,2024-09-06,1828,L8,%s\n"
      text = text .. row:format(34.25 + index / 1e4, index, confidence)
    end
    local grid = fire.grid { latitude = 34.2485, longitude = -117.952 }
    local detections, labels = read_csv(text, { grid = grid }), {}
    for index, point in ipairs(detections.points) do
      labels[index] = point.confidence .. point.pixel_m
    end
    assert.same({ "low30", "nominal30", "high30" }, labels)
    assert.same({ 1, "landsat8" }, { #detections.passes, detections.passes[1].satellite })
    assert.near(0.375 ^ 2, bgi.less(detections:raster(), 72):sum():item() * 0.06 ^ 2, 0.02)
    local points = require("bgi.apps.wildfire.window").new(detections).points
    assert.same({ 1, "high", 375 }, { #points, points[1].confidence, points[1].pixel_m })
  end)

  it("lists a fire's geostationary detections apart, and excludes those of other fires", function()
    local geostationary = format_block(37, -120, 1, 2, "2021-07-14,0901,GOES-EAST,n,0")
      .. format_block(37, -120, 1, 1, "2021-07-14,0905,G18,0.87,0")
    local unrelated = format_block(37.1, -120, 1, 1, "2021-07-14,0901,G18,n,0") -- 11 km away
      .. format_block(37, -120, 1, 1, "2021-07-12,0901,G18,n,0") -- two days earlier
      .. format_block(37.04, -120, 1, 1, "2021-07-14,0901,G18,n,0") -- nearer to the detection below
    local other_source = format_block(37.05, -120, 1, 1, "2021-07-17,0932,N,n,0")
    local detections = read_csv(HEADER .. geostationary .. unrelated .. other_source .. format_block(37, -120, 2, 2))
    assert.same({ 4, 3, 2800 }, { #detections.points, #detections.geostationary, detections.geostationary[1].pixel_m })
    assert.matches("3 detections set aside as geostationary", tostring(detections))
    assert_rejected("all 3 detections are from geostationary satellites", HEADER .. geostationary)
  end)

  it("treats a file without a confidence column as nominal, and says so", function()
    for satellite, pixel_m in pairs { N = 375, Terra = 1000 } do
      local text = "latitude,longitude,acq_date,acq_time,satellite\n37,-119,2020-09-05,1000," .. satellite
      local detections = read_csv(text)
      assert.same({ "nominal", pixel_m }, { detections.points[1].confidence, detections.points[1].pixel_m })
      assert.matches("1 detection from a file without a confidence column", tostring(detections))
    end
  end)

  it("infers the date order from the file or an option, and reports an ambiguous one", function()
    assert.equal("2020-09-12", read_first_date { "12/09/2020", "14/09/2020" })
    assert.equal("2020-09-12", read_first_date { "09/12/2020", "09/14/2020" })
    assert.equal("2020-09-06", read_first_date { "06-09-2020", "07-09-2020" })
    assert.equal("2020-06-09", read_first_date { "06-09-2020", "06-10-2020" })
    assert.equal("2020-09-09", read_first_date { "09-09-2020" })
    assert.equal("2020-09-27", read_first_date { "27/09/20", "28/09/20" })
    assert.equal("2020-09-06", read_first_date({ "06-09-2020" }, { dates = "day-first" }))
    assert.equal("2020-06-09", read_first_date({ "06-09-2020" }, { dates = "month-first" }))
    assert_fails("line 2: .* day%-first %(2020%-09%-06%) or month%-first %(2020%-06%-09%).*give `dates`",
      function() read_first_date { "06-09-2020" } end)
    assert_fails("year%-first %(2027%-09%-20%)", function() read_first_date { "27/09/20" } end)
    assert_fails("line 3: .*same order", function() read_first_date { "13/09/2020", "09/14/2020" } end)
    assert_fails("not a month%-first date", function() read_first_date({ "13/09/2020" }, { dates = "month-first" }) end)
  end)

  it("excludes and counts other heat sources, however often they are detected", function()
    local text = HEADER .. format_block(37, -120, 3, 3) .. format_block(37.001, -120, 1, 2, "2021-07-12,0932,N,n,2")
    for day = 1, 28 do
      text = text .. format_block(37.1, -120, 1, 1, ("2021-07-%02d,0932,N,n,0"):format(day))
    end
    local detections = read_csv(text .. format_block(37, -120, 1, 1, "2021-03-01,0932,N,n,0"))
    assert.equal(9, #detections.points)
    assert.matches("2 detections set aside as marked by FIRMS", tostring(detections))
    assert.matches("29 detections set aside as other heat sources %(2;", tostring(detections))
    assert.same({}, detections.warnings)
    numeric.assert_close({ 37.005, -119.994 }, { detections.grid.latitude, detections.grid.longitude })
  end)

  it("lists several fires, and selects one by location or day", function()
    local text = HEADER .. format_block(37, -120, 4, 4) .. format_block(37.2, -120, 3, 3, "2021-07-18,0932,N,n,0")
    assert_rejected("several fires.*near = { 37.0000, %-120.0000 }.*\n  16 detections.*\n  9 detections from", text)
    assert.equal(9, #read_csv(text, { near = { 37.25, -120 } }).points)
    assert.equal(9, #read_csv(text, { day = "2021-07-17" }).points)
    assert.equal(16, #read_csv(text, { day = "2021-07-14", link_m = 25000, hours = 72 }).points)
    assert_rejected("nothing burns near latitude 37, longitude 120", text, { near = { 37, 120 } })
    assert_rejected("no detections in the 72 hours from 2021%-08%-01", text, { day = "2021-08-01" })
  end)

  it("keeps a fire whole across the 180th meridian", function()
    local detections = read_csv(HEADER .. format_block(-17, 179.985, 2, 3) .. format_block(-17, -179.997, 2, 3))
    assert.same({ 12, {} }, { #detections.points, detections.warnings })
  end)

  it("warns of every part of the fire outside the time range or the grid", function()
    local text = HEADER .. format_block(37, -120, 1, 70) .. format_block(37, -120, 1, 2, "2021-07-16,0932,N,n,0")
    local detections = read_csv(text, { cell_m = 60, hours = 72 })
    assert.is_true(detections.cropped)
    assert.equal("2021-07-13T00:00:00Z", detections.epoch)
    assert.matches("^2 detections .* after the 72 hours, until 2021%-07%-16T09:32", detections.warnings[1])
    assert.matches("^12 detections .* off the grid; it is 36.9 km across, which cell_m = 80", detections.warnings[2])
    assert.stub(progress.note).called(2)
    assert.same({}, read_csv(text, { day = "2021-07-14", cell_m = 80 }).warnings)
    local grown = read_csv(text, { day = "2021-07-14" })
    assert.same({ 72, 80, false }, { #grown.points, grown.grid.cell_m, grown.cropped })
    assert.matches("cells of 80 m, not 60", grown.warnings[1])
    assert.matches("^70 detections .* before the clock starts", read_csv(text, { day = "2021-07-15" }).warnings[1])
  end)

  it("fits the duration to the detections and to `through`, up to 40 days", function()
    local text = HEADER .. format_block(37, -120, 2, 2)
    assert.equal(72, read_csv(text).hours)
    assert.equal(120, read_csv(text, { through = "2021-07-17T00:00Z" }).hours)
    for day = 3, 45, 3 do
      text = text ..
        format_block(37, -120, 1, 1, fire.iso(fire.seconds "2021-07-14" + 86400 * day):sub(1, 10) .. ",0932,N,n,0")
      if day == 6 then
        local detections = read_csv(text)
        assert.same({ 192, 6, {} }, { detections.hours, #detections.points, detections.warnings })
      end
    end
    assert.matches("^3 detections .* after the 960 hours", read_csv(text).warnings[1])
  end)

  it("links the parts of a fast fire across ground that burned and cooled", function()
    local head = HEADER .. format_block(37, -120, 4, 4)
    local function count_points(text) return #read_csv(head .. text).points end
    local heel = format_block(36.9, -120, 1, 2, "2021-07-13,0932,N,n,0") -- 11 km away, the night before
    assert.equal(18, count_points(heel))
    assert.equal(19, count_points(heel .. format_block(36.85, -120, 1, 1, "2021-07-13,0932,N,n,0")))
    assert.equal(18, count_points(format_block(36.955, -120, 1, 2, "2021-07-14,2100,N,n,0"))) -- 5 km away
    assert.equal(16, count_points(format_block(36.9, -120, 1, 2, "2021-07-13,2100,N,n,0"))) -- seen by day only
    assert.equal(16, count_points(heel .. format_block(36.9, -120, 1, 2, "2021-07-15,0932,N,n,0"))) -- still burning
    assert.equal(16, count_points(format_block(36.8, -120, 1, 2, "2021-07-13,0932,N,n,0"))) -- 22 km away
  end)

  it("reads the radiative power and the pixel size, where a row has them", function()
    local text = "latitude,longitude,scan,track,acq_date,acq_time,satellite,frp\n"
      .. "37,-120,0.5,0.7,2021-07-14,0932,N,1250.5\n37.001,-120,,,2021-07-14,0932,N,-999"
    local points = read_csv(text).points
    assert.same({ 500, 700, 1250.5 }, { points[1].scan_m, points[1].track_m, points[1].power_mw })
    assert.is_nil(points[2].power_mw)
    assert.is_true(points[2].track_m > 375 and points[2].track_m < 800) -- from the orbit
  end)

  it("reports no detections, a missing column and a malformed row", function()
    assert_rejected("no detections of a fire in '.*f.csv'$", HEADER)
    assert_rejected("no detections.*only 1 marked as a volcano",
      HEADER .. format_block(37, 7, 1, 1, "2021-07-14,0932,N,n,1"))
    assert_rejected("has no column 'acq_time'", HEADER:gsub("acq_time", "when") .. format_block(37, 7, 1, 1))
    assert_rejected("not a FIRMS table", "Invalid MAP_KEY.")
    assert_rejected("line 3 has 2 cells but its header has 8", HEADER .. format_block(37, 7, 1, 1) .. "37.1,7.0")
    assert_rejected("line 2: latitude '%-120.00000' is not degrees", HEADER .. format_block(-120, 37, 1, 1))
    assert_rejected("line 2: acq_time '0975'", HEADER .. format_block(37, 7, 1, 1, "2021-07-14,0975,N,n,0"))
    assert_rejected("line 2: confidence 'x'", HEADER .. format_block(37, 7, 1, 1, "2021-07-14,0932,N,x,0"))
    assert_rejected("day must be a UTC day", HEADER .. format_block(37, 7, 1, 1), { day = "14/07/2021" })
  end)

  it("round-trips the passes and the raster of a simulated fire through a file", function()
    local grid = fire.grid { latitude = -33, longitude = 150, size = 128, cell_m = 240 }
    local arrival = fire.spread {
      fuel = bgi.ones { 128, 128 },
      ignition = { 60, 60 },
      ignition_hours = 20,
      head_m_per_h = 200,
      cell_m = 240,
    }
    local simulated = fire.observe(arrival, bgi.rng(2), { grid = grid, day = "2019-12-30", false_share = 0 })
    local lines = { HEADER }
    for _, point in ipairs(simulated.points) do
      local timestamp, latitude, longitude = simulated:time_at(point.hours), grid:place(point.row, point.column)
      local rest = ("%s,%s,N,%s,0"):format(timestamp:sub(1, 10), timestamp:sub(12, 19), point.confidence)
      lines[#lines + 1] = ("%.9f,%.9f,330,%s\n"):format(latitude, longitude, rest)
    end
    local detections = read_csv(table.concat(lines), { grid = grid, day = "2019-12-30" })
    numeric.assert_close(simulated:raster { passes = true }, detections:raster { passes = true }, 1e-4)
    assert.equal(0, detections.passes[1].count)
  end)

  it("lists the empty passes of Terra and Aqua after their orbits have drifted", function()
    -- Every overpass of 34.25 N, 117.95 W on 2026-11-02 to 04, by SGP4.
    local overpasses = {
      T = "02 0318,02 1656,03 0357,03 1558,03 1735,04 0435,04 1636",
      A = "02 1208,02 2308,03 1246,03 2345,04 1146,04 2246",
    }
    local function list_empty_hours(omitted_pass)
      local text, hours = HEADER, {}
      for satellite, passes in pairs(overpasses) do
        for day, time in passes:gsub(omitted_pass, ""):gmatch "(%d+) (%d+)" do
          text = text .. format_block(34.25, -117.95, 1, 1, ("2026-11-%s,%s,%s,90,0"):format(day, time, satellite))
        end
      end
      for _, pass in ipairs(read_csv(text, { day = "2026-11-02" }).passes) do
        hours[#hours + 1] = pass.count == 0 and pass.hours or nil
      end
      return hours
    end
    assert.same({}, list_empty_hours "none")
    for omitted_pass, expected_hours in pairs { ["02 1208"] = 12 + 8 / 60, ["03 0357"] = 27 + 57 / 60 } do
      local hours = list_empty_hours(omitted_pass)
      assert.equal(1, #hours)
      assert.near(expected_hours, hours[1], 0.15)
    end
  end)

  describe("on real files", function()
    local function it_with_data(name, test)
      it(name, function()
        if not os.getenv "BGI_DATA" then
          return pending "needs BGI_DATA"
        end
        test(os.getenv "BGI_DATA" .. "/fire/")
      end)
    end

    it_with_data("finds each fire and the day of its reported ignition", function(directory)
      local reports = bgi.io.columns(directory .. "ignitions.csv")
      for index, name in ipairs(reports.fire) do
        for _, entry in ipairs(require("bgi.core.system").list(directory .. name)) do
          if entry:find "%.csv$" then
            local detections = fire.read(directory .. name .. "/" .. entry)
            assert.equal(reports.ignition_utc[index]:sub(1, 10), detections.epoch:sub(1, 10))
            local latitude, longitude = reports.latitude:get(index), reports.longitude:get(index)
            local row, column = detections.grid:cell(latitude, longitude)
            assert.is_true(detections.grid:holds(row, column))
          end
        end
      end
    end)

    it_with_data("reads all 60 rows of every dialect", function(directory)
      for _, entry in ipairs(require("bgi.core.system").list(directory .. "dialects")) do
        assert.equal(60, #require "bgi.apps.wildfire.firms" (directory .. "dialects/" .. entry))
        assert_fails("several fires", function() fire.read(directory .. "dialects/" .. entry) end)
      end
    end)

    it_with_data("predicts every pass from the first, to the 6 minutes of a granule", function(directory)
      local orbits = require "bgi.apps.wildfire.orbits"
      for _, name in ipairs { "glass/viirs_noaa20", "glass/modis", "soberanes/viirs_snpp", "soberanes/modis" } do
        local passes = {}
        for _, row in ipairs(require "bgi.apps.wildfire.firms" (directory .. name .. ".csv")) do
          local satellite = orbits.SATELLITES[row.satellite]
          local node_time = orbits.compute_node_time(satellite, row, row.seconds)
          passes[row.satellite] = passes[row.satellite]
            or orbits.predict_passes(satellite, node_time, row, row.seconds - 600, row.seconds + 6 * 86400)
          local nearest = math.huge
          for _, pass in ipairs(passes[row.satellite]) do
            nearest = math.min(nearest, math.abs(pass.seconds - row.seconds))
          end
          assert(nearest <= 360, ("%s: %g s"):format(name, nearest))
        end
      end
    end)

    it_with_data("predicts the pixel sizes of FIRMS from the orbit", function(directory)
      local orbits = require "bgi.apps.wildfire.orbits"
      for _, name in ipairs { "soberanes/viirs_snpp", "soberanes/modis" } do
        local errors = {}
        for index, row in ipairs(require "bgi.apps.wildfire.firms" (directory .. name .. ".csv")) do
          local scan_m, track_m = orbits.compute_view(orbits.SATELLITES[row.satellite], row, row.seconds)
          errors[index] = math.abs(math.log(scan_m / row.scan_m)) + math.abs(math.log(track_m / row.track_m))
        end
        assert.near(0, bgi.median(errors), 0.15)
      end
    end)

    it_with_data("reads a long fire and a fast one whole", function(directory)
      local creek = fire.read(directory .. "creek/viirs_snpp.csv")
      assert.same({ 9474, 144, false }, { #creek.points, creek.hours, creek.cropped }) -- 30 more are 11 km away
      local paths = { directory .. "san-rafael/viirs_snpp.csv", directory .. "san-rafael/viirs_noaa20.csv" }
      assert.equal(45, #fire.read(paths).points)
    end)

    it_with_data("rasterizes as the published network inputs", function(directory)
      for name, location in pairs { bobcat = { 34.259, -117.955 }, mineral = { 36.184, -120.5568 } } do
        local bounds = fire.grid({ latitude = location[1], longitude = location[2] }).bounds
        local grid = fire.grid { latitude = bounds.north - 0.12, longitude = bounds.east - 0.12 }
        local actual = fire.read(directory .. name .. "/viirs_snpp.csv", { grid = grid }):raster()
        local expected = bgi.load(directory .. name .. "/paper-input-high-nominal.mat:measurement") * 72
        local detected, is_close = bgi.less(actual, 72), bgi.less(bgi.abs(actual - expected), 0.2)
        assert.is_true(((detected * is_close):sum() / detected:sum()):item() > 0.9)
      end
    end)

    it_with_data("matches another implementation's Sorensen coefficient of closed detections", function(directory)
      for name, expected in pairs {
        ["bobcat/perimeter_20200908T0815Z"] = 0.69,
        ["tennant/perimeter_20210630T0605Z"] = 0.68,
        ["oak/perimeter_20220724T0546Z"] = 0.86,
      } do
        local detections = fire.read(directory .. name:match "%a+" .. "/viirs_snpp.csv")
        local perimeter = fire.read_perimeter(directory .. name .. ".geojson")
        local closed = detections:closed(detections:hours_at(perimeter.properties.time))
        assert.near(expected, fire.score(closed, detections.grid, perimeter).sorensen, 0.02)
      end
    end)
  end)
end)

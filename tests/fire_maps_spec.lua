local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local fire, assert_fails = bgi.fire, numeric.assert_fails

local grid = fire.grid { latitude = 45, longitude = 7, size = 64, cell_m = 100 }
local rows, columns = bgi.linspace(1, 64, 64):reshape { -1, 1 }, bgi.linspace(1, 64, 64)
local radius = bgi.sqrt((rows - 30.3) ^ 2 + (columns - 35.1) ^ 2)

-- Returns a ring around the outer edges of a block of cells.
local function make_box_ring(top, bottom, left, right)
  local north, west = grid:place(top - 0.5, left - 0.5)
  local south, east = grid:place(bottom + 0.5, right + 0.5)
  return { { west, south }, { east, south }, { east, north }, { west, north }, { west, south } }
end

local function read_geojson(document, options)
  local directory <close> = shell.make_directory()
  directory:write("p.geojson", type(document) == "string" and document or bgi.json.encode(document))
  local perimeter = fire.read_perimeter(directory.path .. "/p.geojson", options)
  return perimeter
end

describe("times", function()
  it("are read and written in ISO 8601", function()
    local timestamps = { "2020-09-08T08:15:00Z", "20200908T0815Z", "2020-09-08 01:15-07:00", "2020-09-08T13:45+0530" }
    for _, text in ipairs(timestamps) do
      assert.equal(1599552900, fire.seconds(text))
    end
    for seconds = 0, 4.2e9, 86400 * 61 + 3661 do -- against the C library's calendar
      assert.equal(seconds, fire.seconds(fire.iso(seconds)))
    end
    assert.equal("2024-02-29T00:00:00Z", fire.iso(fire.seconds "2024-02-29" - 0.4))
    for _, text in ipairs { "2023-02-29", "2020-09-08T24:15Z", "08/09/2020", "2020-09-08T08:15 PDT" } do
      assert_fails("not an ISO 8601 time", function() fire.seconds(text) end)
    end
  end)
end)

describe("fire.grid", function()
  it("has the lengths of a degree on WGS 84, with row 1 at the north", function()
    assert.near(111132, 6400 / (grid.bounds.north - grid.bounds.south), 1)
    assert.near(78847, 6400 / (grid.bounds.east - grid.bounds.west), 1)
    numeric.assert_close({ 0.5, 64.5 }, { grid:cell(grid.bounds.north, grid.bounds.east) }, 1e-9)
    assert.same({ 45, 7 }, { grid:place(32.5, 32.5) })
  end)

  it("spans the 180th meridian, and rejects swapped coordinates", function()
    local fiji = fire.grid { latitude = -17, longitude = 179.99 }
    assert.is_true(fiji:holds(fiji:cell(-17, -179.99)))
    assert_fails("latitude must be within 85", function() fire.grid { latitude = -120, longitude = 37 } end)
  end)
end)

describe("fire.perimeter", function()
  it("traces a circle between the cells, closed and counterclockwise", function()
    local perimeter = fire.perimeter(radius, grid, { by_hours = 20 })
    local ring, signed_area = perimeter.polygons[1][1], 0
    assert.near(math.pi * 2 ^ 2, perimeter.properties.area_km2, 0.01)
    assert.same(ring[1], ring[#ring])
    for index = 2, #ring do
      local row, column = grid:cell(ring[index][2], ring[index][1])
      assert.near(20, math.sqrt((row - 30.3) ^ 2 + (column - 35.1) ^ 2), 0.02)
      local previous = ring[index - 1]
      signed_area = signed_area + (previous[1] - ring[index][1]) * (previous[2] + ring[index][2])
    end
    assert.is_true(signed_area > 0)
  end)

  it("assigns each hole to the polygon that contains it", function()
    local rings = bgi.greater(bgi.sin(radius * (math.pi / 5) - 2), 0) * bgi.less(radius, 20)
    local polygons = fire.perimeter(rings, grid, { probability = 0.5 }).polygons
    assert.same({ 2, 2, 2 }, { #polygons, #polygons[1], #polygons[2] })
    assert.is_true(#polygons[1][2] > #polygons[2][1])
  end)

  it("encloses exactly the cells of any map, through a GeoJSON file", function()
    local directory <close> = shell.make_directory()
    local noise, path = bgi.rng(1):uniform(0, 1, { 64, 64 }), directory.path .. "/p.geojson"
    fire.save_perimeters(path, {
      fire.perimeter(noise, grid, { probability = 0.3, time = "2020-09-08T08:15Z" }),
      fire.perimeter(noise * 60, grid, { by_hours = 12, time = "2020-09-09T08:15Z" }),
    })
    local first = fire.read_perimeter(path, { feature = 1 })
    assert.equal("2020-09-08T08:15:00Z", first.properties.time)
    numeric.assert_close(bgi.greater(noise, 0.3), fire.inside(first, grid))
    numeric.assert_close(bgi.less(noise, 0.2), fire.inside(fire.read_perimeter(path, { feature = 2 }), grid))
    assert_fails("different times.*choose a `feature`", function() fire.read_perimeter(path) end)
    fire.save_perimeters(path, fire.perimeter(radius + 5, grid, { by_hours = 1 }))
    assert.matches('"coordinates":%[%]', directory:read "p.geojson")
  end)

  it("is read with its own timestamp, under the names and formats of NIFC's services", function()
    local geometry = { type = "Polygon", coordinates = { make_box_ring(1, 9, 1, 9) } }
    for _, properties in ipairs {
      { poly_PolygonDateTime = "2020-09-08T08:15:00Z", poly_DateCurrent = "2020-09-09T00:00:00Z" },
      { poly_PolygonDateTime = bgi.json.null, poly_DateCurrent = "2020-09-08T08:15:00Z" },
      { PolygonDateTime = 1599552900000 },
      { perimeterdatetime = "2020/09/08 08:15:00+00" },
      { time = "2020-09-08T08:15Z", poly_PolygonDateTime = "2020-09-07T00:00:00Z" },
    } do
      local perimeter = read_geojson { type = "Feature", properties = properties, geometry = geometry }
      assert.equal("2020-09-08T08:15:00Z", perimeter.properties.time)
    end
    assert.is_nil(read_geojson { type = "Feature", properties = { time = 815 }, geometry = geometry }.properties.time)
  end)

  it("rejects a map that does not match the options", function()
    assert_fails("give by_hours", function() fire.perimeter(radius, grid, { probability = 0.5 }) end)
    assert_fails("means unburned", function() fire.perimeter(radius, grid, { by_hours = 72 }) end)
    assert_fails("contains NaN", function() fire.perimeter(bgi.log(radius - 9), grid, { by_hours = 1 }) end)
    assert_fails("must be 64x64", function() fire.perimeter(bgi.ones { 8, 8 }, grid, { by_hours = 1 }) end)
  end)
end)

describe("fire.score", function()
  local burned = bgi.zeros({ 64, 64 }):set({ 1, 10 }, { 1, 30 }, 1)

  it("counts holes, overlapping features and what lies off the grid", function()
    local ring_with_hole = { make_box_ring(-9, 10, 1, 20), make_box_ring(3, 7, 3, 6) }
    local features = {
      { type = "Feature", geometry = { type = "Polygon", coordinates = ring_with_hole } },
      { type = "Feature", geometry = { type = "MultiPolygon", coordinates = { { make_box_ring(1, 10, 11, 24) } } } },
      { type = "Feature", properties = bgi.json.null, geometry = { type = "Point", coordinates = { 7, 45 } } },
    }
    local metrics = fire.score(burned, grid, read_geojson { type = "FeatureCollection", features = features })
    -- 220 cells overlap, 200 are missed, all north of the grid, and 80 are false.
    local ratios = { metrics.sorensen, metrics.detection, metrics.false_alarm }
    numeric.assert_close({ 440 / 720, 220 / 420, 80 / 300 }, ratios)
    numeric.assert_close({ 3, 4.2, 2 }, { metrics.predicted_km2, metrics.measured_km2, metrics.outside_km2 })
  end)

  it("reports the cause of an invalid perimeter or map", function()
    local function read_polygon(ring) return read_geojson { type = "Polygon", coordinates = { ring } } end
    assert_fails("not GeoJSON", function() read_geojson "<kml>" end)
    assert_fails("no Polygon",
      function() read_geojson { type = "LineString", coordinates = make_box_ring(1, 2, 1, 2) } end)
    assert_fails("EPSG:4326", function() read_polygon { { 4e5, 4e6 } } end)
    local swapped = read_polygon { { 45, 7 }, { 45, 8 }, { 46, 7 } }
    assert_fails("far from the grid", function() fire.score(burned, grid, swapped) end)
    assert_fails("covers no cell", function() fire.score(burned, grid, read_polygon(make_box_ring(70, 80, 1, 9))) end)
    assert_fails("only 1 and 0", function() fire.score(radius, grid, read_polygon(make_box_ring(1, 9, 1, 9))) end)
  end)
end)

describe("fire.save_geotiff", function()
  it("writes a TIFF that libtiff reads, with the grid's corner and step in EPSG:4326", function()
    local directory <close> = shell.make_directory()
    fire.save_geotiff(directory.path .. "/a.tif", radius, grid, { description = "hours" })
    numeric.assert_close(radius, bgi.load(directory.path .. "/a.tif"), 1e-7)
    local bytes = directory:read "a.tif"
    local function read_tag(number, kind, count, format)
      local offset = assert(bytes:find(("<I2I2I4"):pack(number, kind, count), 4 * 64 * 64, true))
      local values = { format:rep(count):unpack(bytes, ("<I4"):unpack(bytes, offset + 8) + 1) }
      return { table.unpack(values, 1, count) }
    end
    assert.same({ 0, 0, 0, grid.bounds.west, grid.bounds.north, 0 }, read_tag(33922, 12, 6, "<d"))
    numeric.assert_close({ 100 / 78847, 100 / 111132, 0 }, read_tag(33550, 12, 3, "<d"), 1e-8)
    assert.equal(4326, read_tag(34735, 3, 16, "<I2")[16])
  end)
end)

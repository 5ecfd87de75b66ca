-- Perimeters: polygons in longitude and latitude, traced from maps, and read from and written to GeoJSON (RFC 7946).

local bgi = require "bgi"
local check = require "bgi.util.check"
local grids = require "bgi.apps.wildfire.grid"
local json = require "bgi.util.json"
local raise_read_error = require "bgi.apps.wildfire.read_error"
local time = require "bgi.apps.wildfire.time"
local trace_polygons = require "bgi.apps.wildfire.contour"

local perimeters = {}

local LEVEL_EPSILON = 1e-9 -- includes the cells that equal the level

---The properties that may hold a perimeter's time, in order of preference, in lower case and without a "poly_" prefix.
---The last three are those of NIFC's services: the time of mapping, its former name, and that of the last edit.
local TIME_PROPERTIES = { "time", "time_utc", "polygondatetime", "perimeterdatetime", "datecurrent" }

---A burned area.
---@class bgi.Perimeter
---@field polygons number[][][][] as in a GeoJSON MultiPolygon: outer rings with their holes, of { longitude, latitude }
---@field properties table<string, any> written to the file; `time` is its ISO 8601 time, where that is known

---@param ring number[][] of rows and columns
---@param grid bgi.FireGrid
---@return number[][] ring closed, and rounded to about a centimeter
local function georeference_ring(ring, grid)
  local coordinates = {}
  for index = 0, #ring do
    local latitude, longitude = grid:place(table.unpack(ring[index % #ring + 1]))
    coordinates[index + 1] = { math.floor(longitude * 1e7 + 0.5) / 1e7, math.floor(latitude * 1e7 + 0.5) / 1e7 }
  end
  return coordinates
end

---@class bgi.PerimeterOptions
---@field by_hours? number for a map of arrival times: traces the area burned by this hour
---@field probability? number for a map of probabilities: traces the area with at least this probability
---@field hours? number the arrival time that means unburned (72)
---@field time? string the perimeter's ISO 8601 time, such as `detections:time_at(hours)`

---Traces the perimeter in a map of arrival times or of probabilities, with its islands and holes.
---@param map bgi.Tensor
---@param grid bgi.FireGrid
---@param options bgi.PerimeterOptions
---@return bgi.Perimeter
function perimeters.trace(map, grid, options)
  grids.check_grid("fire.perimeter", grid, map or false)
  options = check.options("fire.perimeter", options, {
    by_hours = { "nonnegative" },
    probability = { "positive" },
    hours = { "positive", grids.DURATION_HOURS },
    time = { "string" },
  })
  if (options.by_hours == nil) == (options.probability == nil) then
    check.raise_error "fire.perimeter: give exactly one of by_hours, for arrival times, and probability"
  elseif bgi.isnan(map):max():item() > 0 then
    check.raise_error "fire.perimeter: the map contains NaN; set unburned cells to `hours`, or to probability 0"
  elseif options.probability and math.max(options.probability, map:max():item()) > 1 + 1e-6 then
    check.raise_error "fire.perimeter: probabilities are at most 1; for a map of arrival times give by_hours"
  elseif options.by_hours and options.by_hours >= options.hours then
    local message = "fire.perimeter: by_hours must be less than %g, which means unburned, but is %g"
    check.raise_error(message, options.hours, options.by_hours)
  end
  local level = (options.by_hours or -options.probability) + LEVEL_EPSILON
  local polygons, cell_area = trace_polygons(options.by_hours and map or -map, level)
  for _, polygon in ipairs(polygons) do
    for index, ring in ipairs(polygon) do
      polygon[index] = georeference_ring(ring, grid)
    end
  end
  local properties = { hours = options.by_hours, probability = options.probability }
  properties.time = options.time and time.format_iso(time.parse_seconds(options.time))
  properties.area_km2 = math.floor(cell_area * grid.cell_m ^ 2 / 100 + 0.5) / 1e4
  return { polygons = json.array(polygons), properties = properties }
end

---Raises an error unless `value` is a perimeter.
---@package
---@param function_name string
---@param value any
function perimeters.check_type(function_name, value)
  if type(value) ~= "table" or type(value.polygons) ~= "table" then
    local message = "%s: expected a perimeter, from bgi.fire.perimeter or bgi.fire.read_perimeter, but got %s"
    check.raise_error(message, function_name, check.describe_value(value))
  end
end

---Writes one perimeter or a list of them as GeoJSON, with one feature each.
---@param path string
---@param list bgi.Perimeter|bgi.Perimeter[]
function perimeters.save(path, list)
  local features = json.array {}
  for index, perimeter in ipairs(type(list) == "table" and not list.polygons and list or { list or false }) do
    perimeters.check_type("fire.save_perimeters", perimeter)
    local geometry = { type = "MultiPolygon", coordinates = perimeter.polygons }
    features[index] = { type = "Feature", properties = perimeter.properties or {}, geometry = geometry }
  end
  bgi.io.write_text(path, json.encode { type = "FeatureCollection", features = features } .. "\n")
end

---@param path string
---@param value any
---@return table
local function require_table(path, value)
  if type(value) ~= "table" then
    raise_read_error(path, "it has %s where GeoJSON has a list", check.describe_value(value))
  end
  return value
end

---@param path string
---@param polygon any
---@return number[][][]
local function check_polygon(path, polygon)
  for _, ring in ipairs(require_table(path, polygon)) do
    for _, point in ipairs(require_table(path, ring)) do
      local x, y = require_table(path, point)[1], point[2]
      if type(x) ~= "number" or type(y) ~= "number" or math.abs(x) > 360 or math.abs(y) > 90 then
        local message = "[%s, %s] is not [longitude, latitude]; for projected coordinates, convert it with "
          .. "ogr2ogr -t_srs EPSG:4326"
        raise_read_error(path, message, check.describe_value(x), check.describe_value(y))
      end
    end
  end
  return polygon
end

---Appends the polygons of any GeoJSON object. Points and lines, such as a marked ignition, have no area.
---@param path string
---@param object any
---@param polygons table[]
local function collect_polygons(path, object, polygons)
  if type(object) ~= "table" then
    return
  elseif object.type == "Polygon" or object.type == "MultiPolygon" then
    local own_polygons = object.type == "Polygon" and { object.coordinates } or require_table(path, object.coordinates)
    for _, polygon in ipairs(own_polygons) do
      polygons[#polygons + 1] = check_polygon(path, polygon)
    end
  end
  for _, geometry in ipairs(require_table(path, object.geometries or { object.geometry })) do
    collect_polygons(path, geometry, polygons)
  end
end

---Returns a feature's time, given as ISO 8601, as GDAL's 2022/05/02 08:00:00+00, or as milliseconds since 1970.
---@param properties table
---@return number? seconds
local function find_timestamp(properties)
  local values = {}
  for _, name in ipairs(check.get_sorted_keys(properties)) do
    values[tostring(name):lower():gsub("^poly_", "")] = properties[name]
  end
  for _, name in ipairs(TIME_PROPERTIES) do
    local value = values[name]
    local seconds = type(value) == "string" and time.try_parse_seconds((value:gsub("/", "-")))
      or type(value) == "number" and value > 1e11 and value < 1e13 and value / 1000
    if seconds then
      return seconds
    end
  end
  return nil
end

---@param path string
---@param feature_index? integer
---@return bgi.Perimeter
local function read_geojson(path, feature_index)
  local document, cause = json.try_decode((bgi.text.read(path):gsub("^\u{FEFF}", "")))
  if type(document) ~= "table" then
    raise_read_error(path, "it is not GeoJSON: %s", cause or "it contains no object")
  end
  local features, polygons, common_seconds = require_table(path, document.features or { document }), {}, nil
  if feature_index and not features[feature_index] then
    raise_read_error(path, "it has %d features, so there is no feature %d", #features, feature_index)
  end
  for _, feature in ipairs(feature_index and { features[feature_index] } or features) do
    local previous_count, properties = #polygons, require_table(path, require_table(path, feature).properties or {})
    collect_polygons(path, feature, polygons)
    local seconds = #polygons > previous_count and find_timestamp(properties)
    if seconds and common_seconds and seconds ~= common_seconds then
      local message = "its perimeters have different times, such as %s and %s; choose a `feature`"
      raise_read_error(path, message, time.format_iso(common_seconds), time.format_iso(seconds))
    end
    common_seconds = seconds or common_seconds
  end
  if not polygons[1] then
    raise_read_error(path, "it has no Polygon or MultiPolygon")
  end
  return { polygons = polygons, properties = { time = common_seconds and time.format_iso(common_seconds) } }
end

---Reads the union of the polygons in a GeoJSON file.
---@param path string
---@param options? { feature?: integer } `feature` is the 1-based index of the only feature to read
---@return bgi.Perimeter
function perimeters.read(path, options)
  local feature_index = check.options("fire.read_perimeter", options, { feature = { "count" } }).feature
  return read_geojson(path, feature_index)
end

return perimeters

-- Reads a NASA FIRMS table of active fire detections. Columns are matched by name, in any order and case, and a header
-- may recur with other columns, as in concatenated files. A malformed row is an error.

local bgi = require "bgi"
local check = require "bgi.util.check"
local dates = require "bgi.apps.wildfire.dates"
local orbits = require "bgi.apps.wildfire.orbits"
local raise_read_error = require "bgi.apps.wildfire.read_error"

local REQUIRED_COLUMNS = { "latitude", "longitude", "acq_date", "acq_time" }
local COLUMN_ALIASES = {
  lat = "latitude",
  lon = "longitude",
  long = "longitude",
  confidence = "confidence",
  satellite = "satellite",
  frp = "frp",
  scan = "scan",
  track = "track",
  type = "type",
}
for _, name in ipairs(REQUIRED_COLUMNS) do
  COLUMN_ALIASES[name:gsub("_", "")] = name
end
local CONFIDENCES = {
  l = "low",
  low = "low",
  n = "nominal",
  nominal = "nominal",
  m = "nominal", -- Landsat's "medium"
  medium = "nominal",
  h = "high",
  high = "high",
}
local LANDSAT_PIXEL_M = 30
local MAX_POWER_MW = 1e5
local MIN_FOOTPRINT_KM, MAX_FOOTPRINT_KM = 0.1, 6 -- per axis; a MODIS pixel reaches 4.8 km at the swath's edge
local GEOSTATIONARY_PATTERNS = { "^goes", "^g%d%d$", "^met%d", "^meteosat", "^msg", "^mtg", "^him" }
local SATELLITE_ALIASES = {
  n = "snpp",
  npp = "snpp",
  suominpp = "snpp",
  ["1"] = "noaa20",
  n20 = "noaa20",
  ["2"] = "noaa21",
  n21 = "noaa21",
  t = "terra",
  a = "aqua",
  l8 = "landsat8",
  l9 = "landsat9",
}

---@class (private) bgi.FirmsRow
---@field latitude number
---@field longitude number
---@field seconds number
---@field confidence string
---@field satellite string "unknown" if the file does not name a known one
---@field pixel_m number at nadir
---@field footprint_m number the diagonal of this pixel, which grows toward the swath's edge; 0 if it is unknown
---@field scan_m? number
---@field track_m? number
---@field power_mw? number
---@field has_confidence boolean false if the file has no such column, and `confidence` is nominal
---@field geostationary boolean
---@field static boolean FIRMS marks it as a volcano, an industrial site or offshore
---@field date? string

---@param cell string
---@return string
local function trim_cell(cell)
  return cell:gsub("\u{A0}", " "):match "^[%s']*(.*%S)" or ""
end

---@param cell string
---@return number?
local function parse_number(cell)
  -- FIRMS writes no thousands separator, so either mark is the decimal one.
  local number = bgi.text.parse_number(cell, cell:find "," and "," or ".")
  return number == number and number or nil
end

---Returns the indices of the known columns, or nil if the row is not a header.
---@param path string
---@param row bgi.TextRow
---@return table<string, integer>?
local function parse_header(path, row)
  local columns, count, duplicate_name = {}, 0, nil
  for index, cell in ipairs(row) do
    local key = not cell:find "^[%d-]" and cell:lower():gsub("%b()", ""):gsub("%b[]", ""):gsub("%W", "")
    local name = COLUMN_ALIASES[key]
    if name then
      columns[name], count, duplicate_name = index, count + 1, columns[name] and name or duplicate_name
    end
  end
  if count < 2 then
    return nil
  elseif duplicate_name then
    raise_read_error(path, "the header on line %d has two columns for %s; delete one", row.line, duplicate_name)
  end
  for _, name in ipairs(REQUIRED_COLUMNS) do
    if not columns[name] then
      local message = "the header on line %d has no column '%s'; the required columns are %s"
      raise_read_error(path, message, row.line, name, table.concat(REQUIRED_COLUMNS, ", "))
    end
  end
  columns.width = row.filled
  return columns
end

---VIIRS confidence is a word. MODIS confidence is a percentage, with the user guide's thresholds of 30 and 80.
---@param cell string
---@return string? confidence
---@return integer? pixel_m of the instrument that this format implies
local function parse_confidence(cell)
  local percent = parse_number((cell:gsub(" ?%%$", "")))
  if percent and percent >= 0 and percent <= 100 and percent % 1 == 0 then
    return percent < 30 and "low" or percent < 80 and "nominal" or "high", orbits.SATELLITES.aqua.pixel_m
  end
  return CONFIDENCES[cell:lower()], orbits.SATELLITES.snpp.pixel_m
end

---@param name string
---@return boolean
local function is_geostationary(name)
  for _, pattern in ipairs(GEOSTATIONARY_PATTERNS) do
    if name:find(pattern) then
      return true
    end
  end
  return false
end

---@param cell string in km
---@return number? meters nil unless it is a plausible size of a pixel
local function parse_pixel_size(cell)
  local km = parse_number(cell)
  return km and km >= MIN_FOOTPRINT_KM and km <= MAX_FOOTPRINT_KM and 1000 * km or nil
end

---@param path string
---@param row bgi.TextRow
---@param columns table<string, integer>
---@return bgi.FirmsRow? detection whose `seconds` is the time of day; nil for a line of units, totals or notes
local function parse_detection(path, row, columns)
  ---@param name string
  ---@return string
  local function get_cell(name)
    return trim_cell(row[columns[name]] or "")
  end
  ---@param name string
  ---@param value any
  ---@param expected string
  ---@return any
  local function require_valid(name, value, expected)
    local message = "line %d: %s %s is not %s"
    return value or raise_read_error(path, message, row.line, name, check.describe_value(get_cell(name)), expected)
  end
  local latitude, longitude = parse_number(get_cell "latitude"), parse_number(get_cell "longitude")
  if not (get_cell "acq_date":find "%d" or latitude and (longitude or #row < columns.width)) then
    return nil
  elseif #row < columns.width or row.filled > columns.width then
    raise_read_error(path, "line %d has %d cells but its header has %d", row.line, #row, columns.width)
  end
  local name = get_cell "satellite":lower():gsub("%.0$", ""):gsub("%W", "")
  local satellite, geostationary = SATELLITE_ALIASES[name] or name, is_geostationary(name)
  -- Geostationary products have their own confidence scales, which are not used.
  local confidence_cell = columns.confidence and not geostationary and get_cell "confidence" or "nominal"
  local confidence, pixel_m = parse_confidence(confidence_cell)
  local scan_m, track_m = parse_pixel_size(get_cell "scan"), parse_pixel_size(get_cell "track")
  local power_mw = parse_number(get_cell "frp")
  if orbits.SATELLITES[satellite] then
    pixel_m = orbits.SATELLITES[satellite].pixel_m
  elseif satellite:find "^landsat" then
    pixel_m, scan_m, track_m = LANDSAT_PIXEL_M, nil, nil -- its scan and track are pixel indices
  else
    satellite, pixel_m = "unknown", geostationary and orbits.GEOSTATIONARY_PIXEL_M or pixel_m
  end
  return {
    latitude = require_valid("latitude", latitude and math.abs(latitude) <= 90 and latitude, "degrees from -90 to 90"),
    longitude = require_valid("longitude", longitude and math.abs(longitude) <= 360 and longitude, "degrees east"),
    date = get_cell "acq_date",
    seconds = require_valid("acq_time", dates.parse_time_of_day(get_cell "acq_time"), "a time such as 0932 or 09:32"),
    confidence = require_valid("confidence", confidence, "low, nominal, high or a whole percentage"),
    has_confidence = columns.confidence ~= nil,
    satellite = satellite,
    geostationary = geostationary,
    pixel_m = pixel_m,
    footprint_m = scan_m and track_m and math.sqrt(scan_m ^ 2 + track_m ^ 2) or 0,
    scan_m = scan_m,
    track_m = track_m,
    power_mw = power_mw and power_mw > 0 and power_mw < MAX_POWER_MW and power_mw or nil, -- -999 means missing
    static = (parse_number(get_cell "type") or 0) ~= 0,
  }
end

---@param path string
---@param order? string of day, month and year
---@return bgi.FirmsRow[] rows
---@return string? note
local function read_firms(path, order)
  local detections, distinct_dates, date_set, columns = {}, {}, {}, nil
  for _, row in ipairs(bgi.text.read_rows(path, { decimal = "." })) do
    local header = not (columns and tonumber(row[columns.latitude] or "")) and parse_header(path, row)
    local detection = columns and not header and parse_detection(path, row, columns)
    columns = header or columns
    if detection then
      detections[#detections + 1] = detection
      if not date_set[detection.date] then
        date_set[detection.date] = true
        table.insert(distinct_dates, { date = detection.date, line = row.line })
      end
    end
  end
  if not columns then
    local message = "it is not a FIRMS table: no line names the columns %s"
    raise_read_error(path, message, table.concat(REQUIRED_COLUMNS, ", "))
  end
  local days, note = dates.resolve_dates(path, distinct_dates, order)
  for _, detection in ipairs(detections) do
    detection.seconds, detection.date = days[detection.date] + detection.seconds, nil
  end
  return detections, note
end

return read_firms

-- Times in UTC, as seconds since 1970 and as ISO 8601. Nothing here depends on the machine's time zone.

local check = require "bgi.util.check"

local time = { HOUR = 3600, DAY = 86400 }

---Returns the start of a day of the Gregorian calendar in seconds since 1970, or nil for an invalid date.
---@package
---@param year integer
---@param month integer
---@param day integer
---@return integer?
function time.compute_day_start(year, month, day)
  local leap = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
  local length = ({ 31, leap and 29 or 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 })[month]
  if length and day >= 1 and day <= length then
    -- Years that start in March end with the leap day.
    local years, months = month > 2 and year or year - 1, (month + 9) % 12
    return (365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day - 719469) * time.DAY
  end
end

---@param zone string
---@return number? seconds ahead of UTC
local function parse_zone_offset(zone)
  local sign, hours, minutes = zone:match "^([+-])([01]%d):?([0-5]?%d?)$"
  if sign and #minutes ~= 1 then
    return (sign == "-" and -60 or 60) * (60 * tonumber(hours) + (tonumber(minutes) or 0))
  end
  return (zone == "" or zone == "Z" or zone == "UTC") and 0 or nil
end

---@package
---@param text string
---@return number? seconds nil unless `text` is ISO 8601
function time.try_parse_seconds(text)
  local year, month, day, rest = text:upper():match "^(%d%d%d%d)%-?(%d%d)%-?(%d%d)(.*)$"
  local start = year and time.compute_day_start(tonumber(year, 10), tonumber(month, 10), tonumber(day, 10))
  if not start or rest == "" then
    return start
  end
  local hour, minute, second, zone = rest:match "^[T ]([0-2]%d):?([0-5]%d):?([%d.]*) ?(.*)$"
  second = second == "" and 0 or tonumber(second or "")
  if second and second < 61 and tonumber(hour) < 24 and parse_zone_offset(zone) then
    return start + tonumber(hour) * time.HOUR + tonumber(minute) * 60 + second - parse_zone_offset(zone)
  end
end

---Converts an ISO 8601 time, such as "2020-09-08T08:15Z", to seconds since 1970. Without a zone it is UTC.
---@param text string
---@return number
function time.parse_seconds(text)
  local seconds = time.try_parse_seconds(check.value("fire", "a time", text, "string"))
  if not seconds then
    local message = "fire: %s is not an ISO 8601 time, such as 2020-09-08 or 2020-09-08T08:15Z"
    check.raise_error(message, check.describe_value(text))
  end
  return seconds --[[@as number]]
end

---Formats seconds since 1970 as ISO 8601 in UTC, rounded to the second.
---@param seconds number
---@return string
function time.format_iso(seconds)
  if math.abs(check.value("fire.iso", "the seconds", seconds, "number")) > 2e11 then
    check.raise_error("fire.iso: the seconds must be within 2e11 of 0, but are %g; they may be milliseconds", seconds)
  end
  return os.date("!%Y-%m-%dT%H:%M:%SZ", math.floor(seconds + 0.5)) --[[@as string]]
end

---Parses the option `day`, and returns the start of that UTC day.
---@package
---@param function_name string
---@param day string
---@return number
function time.parse_day(function_name, day)
  local seconds = time.try_parse_seconds(day)
  if not seconds or seconds % time.DAY ~= 0 then
    local message = "%s: day must be a UTC day such as 2020-09-06, but is %s"
    check.raise_error(message, function_name, check.describe_value(day))
  end
  return seconds --[[@as number]]
end

return time

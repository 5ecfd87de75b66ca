-- Parses the dates and times of a FIRMS file, as NASA writes them and as spreadsheets rewrite them.
-- One order of day, month and year must parse every date. If several do, the dates themselves must disambiguate.

local check = require "bgi.util.check"
local raise_read_error = require "bgi.apps.wildfire.read_error"
local time = require "bgi.apps.wildfire.time"

local dates = { ORDERS = { "day-first", "month-first", "year-first" } }

local MONTHS = " jan feb mar apr may jun jul aug sep oct nov dec"
local SPREADSHEET_UNIX_EPOCH = 25569 -- the serial number of 1970-01-01

---Returns the three parts of a date. A month's name is converted to its number, and its index is returned too.
---@param text string
---@return string[] parts
---@return integer? month_index
local function split_date(text)
  local parts, month_index = {}, nil
  local separated = text:gsub("(%d)[snrt][tdh]", "%1"):gsub("(%d)(%a%a%a)", "%1 %2"):gsub("(%a)(%d)", "%1 %2")
  for word in separated:gmatch "%w+" do
    local month = #word > 2 and MONTHS:find(" " .. word:sub(1, 3), 1, true)
    if month or word:find "^%d%d?%d?%d?$" then
      parts[#parts + 1], month_index = month and tostring((month + 3) // 4) or word, month and #parts + 1 or month_index
    end
  end
  return parts, month_index
end

---@param text string
---@param order string
---@return number? seconds at the start of the day
local function parse_date(text, order)
  -- Programs with only a datetime type append midnight.
  text = text:lower():gsub("[t ]0?0:00[:0.]* ?[%a+:0]*$", ""):gsub(" 12:00[:0]* am$", ""):gsub("^(%d+)%.0*$", "%1")
  if text:find "^%d+$" then
    return #text == 5 and (tonumber(text) - SPREADSHEET_UNIX_EPOCH) * time.DAY or time.try_parse_seconds(text)
  end
  local parts, month_index = split_date(text)
  if #parts ~= 3 then
    return nil
  elseif #parts[1] == 4 then
    order = "year-first"
  elseif month_index == 1 or month_index == 2 and (#parts[3] == 4 or order == "month-first") then
    order = month_index == 1 and "month-first" or "day-first"
  end
  local indices = order == "year-first" and { 1, 2, 3 } or order == "day-first" and { 3, 2, 1 } or { 3, 1, 2 }
  local year = tonumber(parts[indices[1]], 10) + (#parts[indices[1]] == 2 and 2000 or 0)
  local month, day = tonumber(parts[indices[2]], 10), tonumber(parts[indices[3]], 10)
  return year >= 2000 and time.compute_day_start(year, month, day) or nil
end

---The dates of a file under one order.
---@class (private) bgi.ParsedDates
---@field order string
---@field days table<string, number>
---@field failure? table the first row that is invalid under this order
---@field has_consecutive_days boolean

---@param rows { date: string, line: integer }[] one for each distinct string
---@param order string
---@return bgi.ParsedDates
local function parse_dates(rows, order)
  local candidate, present = { order = order, days = {}, has_consecutive_days = false }, {}
  for _, row in ipairs(rows) do
    local day = parse_date(row.date, order)
    if not day then
      candidate.failure = row
      break
    end
    candidate.days[row.date], present[day] = day, true
    if present[day - time.DAY] or present[day + time.DAY] then
      candidate.has_consecutive_days = true
    end
  end
  return candidate
end

---@param rows { date: string, line: integer }[]
---@param candidates bgi.ParsedDates[]
---@return table? row the first on which they disagree
---@return bgi.ParsedDates? other
local function find_disagreement(rows, candidates)
  for _, row in ipairs(rows) do
    for _, other in ipairs(candidates) do
      if other.days[row.date] ~= candidates[1].days[row.date] then
        return row, other
      end
    end
  end
end

---Returns the start of the day for each date. A fire burns on consecutive days, so an order is chosen if it is the
---only one that gives two such days.
---@param path string
---@param rows { date: string, line: integer }[] one for each distinct string
---@param order? string
---@return table<string, number> days
---@return string? note on how the order was inferred
function dates.resolve_dates(path, rows, order)
  local valid, consecutive, failure = {}, {}, nil
  for _, candidate_order in ipairs(order and { order } or dates.ORDERS) do
    local candidate = parse_dates(rows, candidate_order)
    if candidate.failure then
      failure = failure and failure.line > candidate.failure.line and failure or candidate.failure
    else
      valid[#valid + 1] = candidate
      consecutive[#consecutive + 1] = candidate.has_consecutive_days and candidate or nil
    end
  end
  if failure and not valid[1] then
    local kind = order and ("a %s date"):format(order) or "a date in the same order as those above it"
    local message = "line %d: acq_date %s is not %s; write it as 2020-09-06"
    raise_read_error(path, message, failure.line, check.describe_value(failure.date), kind)
  end
  local row, other = find_disagreement(rows, valid)
  if not (row and other) then
    return valid[1].days
  elseif consecutive[1] and not find_disagreement(rows, consecutive) then
    local note = "dates read %s, the only order in which days follow one another"
    return consecutive[1].days, note:format(consecutive[1].order)
  end
  local first = time.format_iso(valid[1].days[row.date]):sub(1, 10)
  local second = time.format_iso(other.days[row.date]):sub(1, 10)
  local message = "line %d: acq_date %s could be %s (%s) or %s (%s), and the other dates fit both; give `dates`"
  local date = check.describe_value(row.date)
  return raise_read_error(path, message, row.line, date, valid[1].order, first, other.order, second)
end

---Returns the seconds since midnight of HHMM, with or without leading zeros, or of HH:MM, HH:MM:SS or H:MM PM.
---@param text string
---@return number?
function dates.parse_time_of_day(text)
  local hour, minute, second, meridiem = text:lower():match "^(%d%d?):([0-5]%d):?([0-5]?%d?) ?([ap]?)m?$"
  if hour then
    hour = tonumber(hour)
    if meridiem ~= "" then
      hour = hour <= 12 and hour % 12 + (meridiem == "p" and 12 or 0)
    end
    return hour and hour < 24 and hour * time.HOUR + tonumber(minute) * 60 + (tonumber(second) or 0) or nil
  end
  local number = tonumber(text:gsub("^(%d)[,. ](%d%d%d)$", "%1%2"):match "^(%d+)[.,]?0*$" or "")
  return number and number < 2400 and number % 100 < 60 and number // 100 * time.HOUR + number % 100 * 60 or nil
end

return dates

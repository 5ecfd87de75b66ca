-- An axis or a color bar: its limits, and ticks at round values. `low` is the value at the left or the bottom, so it
-- is the greater one on a reversed axis.

local Pen = require "bgi.plot.pen"

---@class (private) bgi.Axis
---@field low number
---@field high number
---@field log boolean
local Axis = {}
Axis.__index = Axis

local MAX_MAGNITUDE = 1e300 -- differences of limits must not overflow
local SUPERSCRIPTS = { [0] = "⁰", "¹", "²", "³", "⁴", "⁵", "⁶", "⁷", "⁸", "⁹" }

---Limits that are missing or equal are widened, so that a constant field or a single point can be drawn.
---@param low? number
---@param high? number
---@param log? boolean
---@return bgi.Axis
function Axis.new(low, high, log)
  local minimum = log and 1 / MAX_MAGNITUDE or -MAX_MAGNITUDE
  low = math.max(minimum, math.min(low or 0, MAX_MAGNITUDE)) + 0.0
  high = math.max(minimum, math.min(high or 0, MAX_MAGNITUDE)) + 0.0
  local size = math.max(math.abs(low), math.abs(high))
  if size <= 1 / MAX_MAGNITUDE then
    low, high = log and 1.0 or 0.0, log and 10.0 or 1.0
  elseif math.abs(high - low) <= 1e-13 * size then
    low, high = low - 0.1 * size, high + 0.1 * size
  end
  return setmetatable({ low = low, high = high, log = log or false }, Axis)
end

---Maps `low` to 0 and `high` to 1. On a logarithmic axis, a value that is not positive gives NaN.
---@param value number
---@return number
function Axis:normalize(value)
  if not self.log then
    return (value - self.low) / (self.high - self.low)
  end
  local start = math.log(self.low)
  return value > 0 and (math.log(value) - start) / (math.log(self.high) - start) or 0 / 0
end

---@param fraction number
---@return number
function Axis:denormalize(fraction)
  if self.log then
    return math.exp(math.log(self.low) * (1 - fraction) + math.log(self.high) * fraction)
  end
  return self.low + fraction * (self.high - self.low)
end

---Returns the axis with a margin added at each end, as fractions of its length.
---@param low_margin number
---@param high_margin number
---@return bgi.Axis
function Axis:expand(low_margin, high_margin)
  return Axis.new(low_margin == 0 and self.low or self:denormalize(-low_margin), self:denormalize(1 + high_margin),
    self.log)
end

---@param value number
---@return integer
local function get_decade(value)
  return math.floor(math.log(value, 10) + 1e-9)
end

---@param value number
---@param step number the precision
---@param exponent? integer for the form 2×10⁻⁵
---@return string
local function format_label(value, step, exponent)
  local unit = 10.0 ^ (exponent or 0)
  local decimal_count = math.min(20, math.max(0, -get_decade(step / unit)))
  local text = ("%." .. decimal_count .. "f"):format(value / unit):gsub("^-", "−")
  if not exponent then
    return text
  end
  local power = tostring(exponent):gsub(".", function(digit) return SUPERSCRIPTS[tonumber(digit)] or "⁻" end)
  return value == 0 and "0" or text .. "×10" .. power
end

---@alias bgi.Tick { value: number, label?: string }

---Multiples of 1, 2 or 5 times a power of ten.
---@param low number
---@param high number
---@param max_count integer
---@return bgi.Tick[]
local function make_linear_ticks(low, high, max_count)
  local size, unit = math.max(math.abs(low), math.abs(high)), 10.0 ^ get_decade((high - low) / max_count)
  local exponent = (size >= 1e6 or size < 1e-3) and get_decade(size) or nil
  local ticks = {}
  for _, factor in ipairs { 1, 2, 5, 10, 20 } do
    local step = factor * unit
    local first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    if last - first < 1 and #ticks > 0 then
      break
    end
    ticks = {}
    for multiple = first, last do
      local value = multiple * step
      ticks[#ticks + 1] = { value = value, label = format_label(value, step, exponent) }
    end
    if #ticks <= max_count then
      break
    end
  end
  return ticks
end

---Powers of ten, with 2 and 5 times them if their labels fit, and unlabeled minor ticks.
---@param low number
---@param high number
---@param max_count integer
---@return bgi.Tick[]
local function make_log_ticks(low, high, max_count)
  local decades = math.log(high, 10) - math.log(low, 10)
  local stride, labels_multiples, ticks = math.ceil((decades + 0.01) / max_count),
    3 * decades < max_count + 1 or decades < 1.5, {}
  for exponent = get_decade(low), get_decade(high) do
    for digit = 1, stride == 1 and 9 or 1 do
      local value, label = digit * 10.0 ^ exponent, nil
      if digit == 1 and exponent % stride == 0 or labels_multiples and (digit == 2 or digit == 5) then
        local is_plain = low >= 0.99e-3 and high < 1e5
        label = format_label(value, value, not is_plain and exponent or nil):gsub("^1×", "")
      end
      if value >= low * (1 - 1e-9) and value <= high * (1 + 1e-9) and (label or decades < 30) then
        ticks[#ticks + 1] = { value = value, label = label }
      end
    end
  end
  return ticks
end

---@param ticks bgi.Tick[]
---@param size number
---@return integer width of the widest label
---@return integer label_count
local function measure_labels(ticks, size)
  local width, label_count = 0, 0
  for _, tick in ipairs(ticks) do
    width = math.max(width, Pen.measure_text(tick.label or "", size))
    label_count = label_count + (tick.label and 1 or 0)
  end
  return width, label_count
end

---Returns the most ticks whose labels do not overlap.
---@param length number in pixels
---@param size number the font size
---@param is_vertical boolean
---@return bgi.Tick[] ticks
---@return integer width of the widest label
function Axis:make_ticks(length, size, is_vertical)
  local low, high = math.min(self.low, self.high), math.max(self.low, self.high)
  local generate_ticks = self.log and high >= 8 * low and make_log_ticks or make_linear_ticks
  local ticks, width, label_count
  for max_count = math.max(2, math.min(8, math.floor(length / (2.5 * size)))), 2, -1 do
    ticks = generate_ticks(low, high, max_count)
    width, label_count = measure_labels(ticks, size)
    if is_vertical or label_count * (width + size) <= length + size then
      break
    end
  end
  return ticks, width
end

return Axis

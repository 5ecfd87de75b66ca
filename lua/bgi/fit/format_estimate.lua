-- The text of an estimate, with enough digits to resolve its uncertainty under any offset.

local MIN_DIGITS, MAX_DIGITS = 4, 17

---@param value number
---@param sd number
---@return string
local function format_estimate(value, sd)
  local required_digits = math.log(math.abs(value) / sd, 10) + 2
  local digits = sd > 0 and required_digits > MIN_DIGITS and math.ceil(math.min(required_digits, MAX_DIGITS))
  return ("%%.%dg"):format(digits or MIN_DIGITS):format(value)
end

return format_estimate

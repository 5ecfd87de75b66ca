-- The coordinates of drawing and tomography: x runs to the right and y up, from the center of the image.

local check = require "bgi.util.check"

local plane = {}

---Validates a pair { x, y } and returns its elements.
---@param function_name string
---@param name string
---@param pair any
---@param kind string of each number, as in `check.value`
---@return number x, number y
function plane.parse_pair(function_name, name, pair, kind)
  if type(pair) ~= "table" or #pair ~= 2 then
    local actual = type(pair) == "table" and ("a list of %d"):format(#pair) or check.describe_value(pair)
    check.raise_error("%s: %s must be a pair { x, y }, but is %s", function_name, name, actual)
  end
  check.value(function_name, name, pair, "list")
  return check.value(function_name, name .. "[1]", pair[1], kind),
    check.value(function_name, name .. "[2]", pair[2], kind)
end

return plane

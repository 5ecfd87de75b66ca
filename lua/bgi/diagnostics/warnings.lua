-- A fit's warnings. Each names its cause and says what to do. A fit is trusted if it has none.

---@class bgi.Warnings: string[]
local Warnings = {}
Warnings.__index = Warnings

---@return bgi.Warnings
function Warnings.new()
  return setmetatable({}, Warnings)
end

---Adds a warning if its condition holds.
---@package
---@param condition boolean
---@param format string
---@param ... any
function Warnings:add(condition, format, ...)
  if condition then
    self[#self + 1] = format:format(...)
  end
end

return Warnings

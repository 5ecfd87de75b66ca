-- The Radon benchmarks: one projection and its adjoint, with as many angles and detectors as the image has rows.

local bgi = require "bgi"

---@param side integer
---@return fun(): function, string
local function make_benchmark(side)
  return function()
    local angles = bgi.linspace(0, side - 1, side) * (180 / side)
    local scan = bgi.forward.radon { size = { side, side }, angles_deg = angles, detectors = side }
    local image = bgi.ones({ side, side }, "float32")
    return function()
      scan:adjoint(scan(image))
    end, "f32"
  end
end

return { radon128 = make_benchmark(128), radon256 = make_benchmark(256) }

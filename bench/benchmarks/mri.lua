-- The MRI benchmarks: the operator and then its adjoint, for 8 coils and a random eighth of k-space.

local bgi = require "bgi"

---@param size integer[]
---@return fun(): function, string
local function make_benchmark(size)
  return function()
    local rng = bgi.rng(1)
    local scan = bgi.forward.mri {
      sensitivities = rng:normal { 8, size[1], size[2], 2 },
      mask = bgi.less(rng:uniform(0, 1, size), 1 / 8),
    }
    local image = rng:normal({ size[1], size[2], 2 }, "float32")
    local apply_both = bgi.compile(function(x)
      return scan:adjoint(scan(x))
    end)
    return function()
      apply_both(image)
    end, "f32"
  end
end

return { mri230 = make_benchmark { 230, 180 }, mri256 = make_benchmark { 256, 256 } }

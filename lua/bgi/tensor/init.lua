-- All tensor functions in one table. Each is also a field of `bgi`.

---@type table<string, function>
local ops = {}

local MODULES = {
  "construction", "convolutions", "elementwise", "fourier", "matrices", "products", "resampling", "sequences",
  "stencils", "warps",
}

for _, module_name in ipairs(MODULES) do
  for name, f in pairs((require("bgi.tensor." .. module_name))) do
    ops[name] = f
  end
end

return ops

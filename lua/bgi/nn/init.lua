-- Layers, and the architectures composed of them. Images are height x width x channels.

---@type table<string, function>
local nn = {}

for _, module_name in ipairs { "layers", "architectures", "template" } do
  for name, constructor in pairs((require("bgi.nn." .. module_name))) do
    nn[name] = constructor
  end
end

return require("bgi.util.check").make_strict("nn", nn)

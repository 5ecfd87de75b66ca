-- The trained networks that come with bgi.

local check = require "bgi.util.check"
local installation = require "bgi.util.installation"

---Returns the path of a file in bgi's assets directory, for any installation prefix and working directory.
---@param name string such as "thermal.safetensors"
---@return string
local function get_asset_path(name)
  return installation.get_path("assets/" .. check.value("asset", "the name", name, "string"))
end

return get_asset_path

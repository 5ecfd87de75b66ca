-- The paths of installed files, and the descriptions of scripts.

local system = require "bgi.core.system"

local installation = {}

---Returns the path of a bundled file or directory: beside the executable in a checkout, and in share/bgi if installed.
---@param name string
---@return string
function installation.get_path(name)
  local directory = system.executable():match "^(.*)/"
  if system.exists(directory .. "/lua/bgi/init.lua") then
    return directory .. "/" .. name
  end
  return (directory:match "^(.*)/" or "") .. "/share/bgi/" .. name
end

---Returns the first paragraph of a script's header comment, or "".
---@param path string
---@return string
function installation.read_script_description(path)
  local file <close> = io.open(path)
  local lines = {}
  for line in (file and file:read(4096) or ""):gsub("^#![^\n]*\n", ""):gmatch "([^\n]*)\n" do
    local text = line:match "^%-%-+ (%S.-)%s*$"
    if not text then
      break
    end
    lines[#lines + 1] = text
  end
  return table.concat(lines, "\n")
end

return installation

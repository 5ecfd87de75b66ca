-- Extracts the Lua code blocks of the manual's pages.

local installation = require "bgi.util.installation"

local manual = {}

-- Returns the page's Lua code blocks as one script.
function manual.extract_code(page_name)
  local page <close> = assert(io.open(installation.get_path("docs/" .. page_name)))
  local blocks = {}
  for code in page:read("a"):gmatch "```lua\n(.-)```" do
    blocks[#blocks + 1] = code
  end
  assert(#blocks > 0, page_name .. " has no Lua code block")
  return table.concat(blocks)
end

return manual

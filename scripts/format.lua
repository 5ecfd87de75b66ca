-- Usage: lua-language-server format.lua check|write FILE...
-- Applies the language server's formatter, which has no command line of its own, with the rules of .editorconfig.

local formatter = require "code_format"

local ROOT, ADD_CONFIG = "file:///project", 1
assert(formatter.update_config(ADD_CONFIG, ROOT, ".editorconfig"))

local function find_first_different_line(a, b)
  local line, next_line = 1, b:gmatch "[^\n]*\n?"
  for text in a:gmatch "[^\n]*\n?" do
    if text ~= next_line() then
      break
    end
    line = line + 1
  end
  return line
end

local is_clean = true
for _, path in ipairs { table.unpack(arg, 2) } do
  local file <close> = assert(io.open(path))
  local text = file:read "a"
  local parsed, formatted = formatter.format(ROOT .. "/" .. path, text, {})
  if not parsed then
    is_clean = false
    print(path .. ": cannot be parsed")
  elseif formatted ~= text and arg[1] == "write" then
    assert(assert(io.open(path, "w")):write(formatted)):close()
  elseif formatted ~= text then
    is_clean = false
    print(("%s:%d: not formatted; run 'make format'"):format(path, find_first_different_line(text, formatted)))
  end
end
os.exit(is_clean)

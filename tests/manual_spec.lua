-- The manual's code blocks, exactly as printed. The specs of conduction and wildfire run those of their own pages.

local bgi = require "bgi"
local manual = require "manual"
local shell = require "shell"

local function run_page(page_name, globals)
  globals.bgi = bgi
  assert(load(manual.extract_code(page_name), "=docs/" .. page_name, "t", setmetatable(globals, { __index = _G })))()
end

-- Runs a page in another process, for examples that use files or change global state. Returns the standard output.
local function run_page_in_directory(page_name, directory)
  local result = directory:bgi { "-e", manual.extract_code(page_name) }
  assert(result.status == 0, result.err)
  return result.out
end

describe("the manual's examples", function()
  it("print the documented values in tensors.md", function()
    local printed = {}
    run_page("tensors.md", { print = function(...) printed[#printed + 1] = { ... } end })
    assert.same({ 2, 6, 3.5 }, printed[1])
    assert.same({ 3, 12 }, printed[2][1]:totable())
    assert.same({ 100, 3 }, printed[4])
  end)

  it("pass their assertions in models.md", function()
    run_page("models.md", {})
  end)

  local page_names = { "architecture.md", "cluster.md", "figures.md", "fourier.md", "raw-ct.md", "tomography.md" }
  for _, page_name in ipairs(page_names) do
    it("run in " .. page_name, function()
      local directory <close> = shell.make_directory()
      run_page_in_directory(page_name, directory)
    end)
  end

  it("give a trusted fit in inference.md #long", function()
    local directory <close> = shell.make_directory()
    local rng = bgi.rng(1)
    local field = bgi.priors.matern { size = { 8, 8 }, length = 3 }:draw(1, rng)[1]
    bgi.save(directory.path .. "/y.npy", bgi.noise.gaussian { sd = 0.1 }:add(bgi.blur(field, 1), rng))
    run_page_in_directory("inference.md", directory)
    assert.is_true(bgi.load(directory.path .. "/out/summary.json").trusted)
  end)
end)

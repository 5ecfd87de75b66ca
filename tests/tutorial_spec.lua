-- The tutorial's code, exactly as printed.

local bgi = require "bgi"
local manual = require "manual"
local shell = require "shell"

describe("the tutorial", function()
  it("solves its PDE and recovers the leak's parameters", function()
    local directory <close> = shell.make_directory()
    directory:write("leak.lua", manual.extract_code "tutorial.md")
    local result = directory:bgi { "leak.lua", "--out", "result" }
    assert(result.status == 0, result.err)
    assert.near(0.0047, tonumber(result.out:match "solver error%s+(%S+)"), 0.0001)
    assert.matches("gradient agrees", result.out)
    assert.near(0, tonumber(result.out:match "steady state%s+(%S+)"), 1e-5)
    local summary = bgi.load(directory.path .. "/result/summary.json")
    assert.is_true(summary.trusted)
    for name, truth in pairs { down = 0.62, across = 0.33, rate = 0.7, wind = 1.2 } do
      local estimate = summary.unknowns[name]
      assert(math.abs(estimate.mean - truth) < 3.5 * estimate.sd and estimate.sd < truth / 10, name)
    end
  end)
end)

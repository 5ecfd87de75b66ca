local shell = require "shell"
local system = require "bgi.core.system"

local FUZZER = require("bgi.util.installation").get_path "tests/fuzz/run.lua"

describe("calls with invalid arguments", function()
  for seed = 1, 3 do
    it("never crash or hang, from seed " .. seed, function()
      local directory <close> = shell.make_directory()
      local result = directory:execute { "timeout", 120, system.executable(), FUZZER, seed, 5000 }
      assert(result.status == 0, ("status %d after:\n%s"):format(result.status, result.err:sub(-6000)))
      assert.matches("survived 5000 calls", result.out:sub(-100))
    end)
  end
end)

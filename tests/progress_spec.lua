local shell = require "shell"

-- A task of 100 steps at 6 s each on a mock clock, resumed at step 50.
local TASK_SCRIPT = [[
  local time = 0
  require("bgi.core.system").now = function() return time end
  local progress = bgi.progress("training", 100)
  for step = 50, 100 do
    progress:update(step, "loss " .. step .. (arg[1] or ""))
    time = time + 6
    if step == 75 and arg[1] then io.read() end
  end
  progress:finish()
  progress:finish()]]

describe("progress", function()
  it("writes a few lines with the time remaining, to standard error only", function()
    local result = shell.bgi { "-e", TASK_SCRIPT }
    assert.equal("", result.out)
    assert.matches("^training  51%%, 4 min 54 s left, loss 51\n", result.err)
    assert.matches("left, loss %d+\ntraining took 5 min 06 s, loss 100\n$", result.err)
    assert.is_true(select(2, result.err:gsub("\n", "")) < 15)
  end)

  it("is silent under BGI_QUIET, notes included", function()
    local note = " bgi.progress.note('round %d', 3)"
    assert.equal("round 3\n", shell.bgi({ "-e", note }).err)
    assert.same({ status = 0, out = "", err = "" }, shell.bgi { "-e", TASK_SCRIPT .. note, env = { "BGI_QUIET=1" } })
  end)

  it("redraws one line of a terminal, however long the note", function()
    local directory <close> = shell.make_directory()
    directory:terminal { "-e", TASK_SCRIPT, ("é"):rep(100) }
    assert.equal(79, utf8.len(directory:expect "^training %[#+%.+%]  75%%, 2 min 30 s left, loss 75[^\n]*$"))
  end)
end)

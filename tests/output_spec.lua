local shell = require "shell"
local system = require "bgi.core.system"

local PRELUDE = [[
local opt = bgi.options {}
local function create_fit(value, traces)
  return bgi.fit { method = "mine", draws = bgi.rng(1):normal { 9, 2 } + value, traces = traces }
end
]]

describe("saving", function()
  local directory
  before_each(function() directory = shell.make_directory() end)
  after_each(function() local _ <close> = directory end)

  local function run_script(code, ...)
    return directory:bgi { "-e", PRELUDE .. code, "--out", "out", ... }
  end

  local function assert_runs(code, ...)
    local result = run_script(code, ...)
    assert.equal(0, result.status, result.err)
    return result.out
  end

  local function assert_script_fails(expected, code, ...)
    local result = run_script(code, ...)
    assert.equal(1, result.status)
    assert.truthy(result.err:find(expected, 1, true), result.err)
  end

  local function exists(name)
    return system.exists(directory.path .. "/" .. name)
  end

  it("does not replace an input, under any name, and then writes nothing", function()
    assert_runs 'bgi.save("out/mean.npy", bgi.eye(2)) bgi.save("y.png", bgi.eye(2))'
    directory:execute { "ln", "-s", "out/mean.npy", "link.npy" }
    local original = directory:read "out/mean.npy"
    assert_script_fails("it is an input", 'bgi.load "out/mean.npy" create_fit(0):save "out"')
    assert_script_fails("it is an input", 'bgi.load "link.npy" create_fit(0):save "out/../out/"')
    assert_script_fails("it is an input", 'bgi.load "out/mean.npy" bgi.save("link.npy", 1)')
    assert_script_fails("it is an input", 'bgi.save(opt.out .. "/mean.npy", 1)', "--data", "out/mean.npy")
    assert_script_fails("it is an input", 'bgi.plot.map("y.png", bgi.load "y.png")')
    assert.equal(original, directory:read "out/mean.npy")
    assert.same({ "mean.npy" }, system.list(directory.path .. "/out"))
  end)

  it("does not replace a network that the run read with a newly trained one", function()
    local train = [[bgi.wgan { data = bgi.rng(1):normal { 40, 2 }, latent = %d, rounds = 1, batch = 4,
      generator = bgi.nn.dense(2), critic = bgi.nn.dense(1) } ]]
    assert_runs(train:format(1))
    assert_runs(train:format(2) .. train:format(3))
    assert.is_false(exists "out/training/new-model.safetensors")
    local original = directory:read "out/training/model.safetensors"
    assert_runs('bgi.load_model "out/training/model.safetensors" ' .. train:format(4))
    assert.is_true(original == directory:read "out/training/model.safetensors")
    assert.is_true(exists "out/training/new-model.safetensors")
  end)

  it("writes back to the path that was read", function()
    assert_runs 'bgi.save("y.npy", 1) create_fit(0):save "out"'
    assert_runs("bgi.save(opt.data, bgi.load(opt.data) + 1)", "--data", "y.npy")
    assert.equal("2.0\n", assert_runs 'bgi.load_fit("out"):save "out" print(bgi.load("y.npy"):item())')
  end)

  it("archives the rest of a superseded run, and keeps the user's files and networks", function()
    assert_runs [[
      create_fit(0):save "out/case-01"
      for _, name in ipairs { "figure.png", "extra.csv", "edited.csv", "input.csv" } do
        bgi.save("out/" .. name, bgi.eye(2))
      end
      bgi.save("out/model.safetensors", { tensors = { x = bgi.eye(2) } })]]
    directory:write("out/edited.csv", "mine")
    directory:write("out/notes.txt", "mine")
    assert_runs 'bgi.save("out/figure.png", bgi.load "out/input.csv") os.exit(0)'
    local expected = { "edited.csv", "figure.png", "input.csv", "model.safetensors", "notes.txt" }
    assert.same(expected, system.list(directory.path .. "/out"))
    assert.is_true(exists "out/.bgi/previous/case-01/mean.npy")
  end)

  it("keeps runs that use other names, and fits whose summary was reused", function()
    assert_runs 'create_fit(0):save "out/a" bgi.save("out/all.json", 1)'
    assert_runs 'create_fit(0):save "out/b"'
    assert_runs 'bgi.load "out/a/summary.json" bgi.save("out/all.json", 2)'
    assert.is_true(exists "out/a/mean.npy" and exists "out/b/mean.npy")
    assert_runs 'create_fit(0):save "out"'
    assert.is_false(exists "out/a" or exists "out/b" or exists "out/all.json")
  end)

  it("leaves no file of an earlier fit, with or without a journal", function()
    local save_with_traces = 'create_fit(0, bgi.ones { 3, 3 }):save "fit" '
    assert_runs(save_with_traces .. 'assert(io.open "fit/trace.png") create_fit(1):save "fit"')
    assert.is_false(exists "fit/trace.png" or exists "fit/chains.npz")
    assert_runs(save_with_traces)
    directory:execute { "rm", "-r", "fit/.bgi" }
    assert_runs 'create_fit(1):save "fit"'
    assert.is_false(exists "fit/trace.png" or exists "fit/chains.npz")
    directory:write("fit/chains.npz", "mine")
    assert_runs 'create_fit(2):save "fit"'
    assert.equal("mine", directory:read "fit/chains.npz")
  end)

  it("keeps the earlier fit intact when the new one fails or is killed", function()
    assert_runs 'create_fit(0):save "out"'
    local original = directory:read "out/mean.npy"
    assert_script_fails("unknown option", 'create_fit(1):save("out", { panels = { { titel = "a" } } })')
    local killed = run_script 'bgi.plot.figure = function() os.execute "kill -9 $PPID" end create_fit(1):save "out"'
    assert.equal(137, killed.status)
    assert.equal(original, directory:read "out/mean.npy")
    assert_runs 'bgi.load_fit "out"'
  end)

  it("stops a run that a concurrent one has superseded", function()
    directory:write("other.lua", 'local bgi = require "bgi" bgi.options {} bgi.save("out/a.npy", 2)')
    assert_script_fails("another run is writing", [[
      bgi.save("out/a.npy", 1)
      bgi.save("out/b.npy", 1)
      assert(os.execute(arg[-1] .. " other.lua --out out"))
      bgi.save("out/c.npy", 1)]])
    assert.same({ "a.npy" }, system.list(directory.path .. "/out"))
  end)

  it("writes through dangling links, and rejects a cycle", function()
    directory:execute { "sh", "-c", "ln -s b.npy a.npy; ln -s new/c.npy b.npy; ln -s far fit; ln -s d.npy d.npy" }
    assert_runs 'bgi.save("a.npy", 1) create_fit(0):save "fit"'
    assert.is_true(exists "new/c.npy" and exists "far/summary.json")
    directory:execute { "sh", "-c", "rm -r out; ln -s scratch/out out" }
    assert_runs 'bgi.save(opt.out .. "/e.npy", 1)'
    assert.is_true(exists "scratch/out/e.npy")
    assert_script_fails("symbolic links", 'bgi.save("d.npy", 1)')
  end)

  it("gives a fit's samples a checksum", function()
    assert_runs 'create_fit(0):save "out"'
    local bytes = directory:read "out/samples.npy"
    directory:write("out/samples.npy", bytes:sub(1, -9) .. string.char(bytes:byte(-8) ~ 1) .. bytes:sub(-7))
    assert_script_fails("checksum does not match", 'bgi.load_fit "out"')
  end)
end)

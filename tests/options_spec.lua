local shell = require "shell"

local SCRIPT = [[
-- What the script does.
--
-- Not for --help.
local opt = require("bgi").options {
  noise = { 1.0, "SD of the noise" },
  max_steps = { 5, "how many steps" },
  plot = { true, "draw figures" },
  method = { "smc", "the sampler", one_of = { "smc", "hmc" } },
  scale = { nil, "a scale", kind = "positive" },
  label = { nil, "a label" },
}
assert(opt == require("bgi.util.run_context").script_options)
]]

local function run_script(code_suffix, arguments)
  local files = { ["s.lua"] = SCRIPT .. code_suffix, ["y.mat"] = "" }
  return shell.bgi { "s.lua", files = files, table.unpack(arguments) }
end

describe("bgi.options", function()
  local PRINT_ALL = "print(opt.noise, opt.max_steps, opt.plot, opt.method, opt.scale, opt.label, opt.train, opt.out)"

  it("gives the defaults", function()
    assert.equal("1.0\t5\ttrue\tsmc\tnil\tnil\tfalse\tout/s\n", run_script(PRINT_ALL, {}).out)
  end)

  it("reads each kind of value, in both spellings", function()
    local arguments = {
      "--noise", "-2", "--max-steps=1e3", "--no-plot", "--method", "hmc", "--scale=.5", "--label", "007",
    }
    assert.equal("-2.0\t1000\tfalse\thmc\t0.5\t007\tfalse\tout/s\n", run_script(PRINT_ALL, arguments).out)
    assert.matches("false\tsmc.*\ta=b\ttrue\ta %%s\n",
      run_script(PRINT_ALL, { "--plot=false", "--label=a=b", "--train", "--out=a %s" }).out)
  end)

  it("prints help and does nothing else", function()
    local result = run_script("print 'ran'", { "--nonsense", "--help" })
    assert.equal(0, result.status)
    assert.matches("^What the script does.\n\nusage: bgi s.lua", result.out)
    assert.matches("%-%-max%-steps N +how many steps %(default 5%)", result.out)
    assert.matches("%-%-seed N", result.out)
    assert.not_matches("ran\n", result.out)
  end)

  for arguments, message in pairs {
    [{ "--nosie", "1" }] = "unknown option '--nosie' (did you mean '--noise'?)",
    [{ "--noise", "abc" }] = "--noise must be a finite number, but is 'abc'",
    [{ "--noise", "1e999" }] = "--noise must be a finite number, but is inf",
    [{ "--max-steps", "1.5" }] = "--max-steps must be an integer, but is 1.5",
    [{ "--scale", "0" }] = "--scale must be a positive number",
    [{ "--method", "hcm" }] = "(did you mean 'hmc'?)",
    [{ "--train=2" }] = "--train must be true or false",
    [{ "--out", "--train" }] = "--out needs a value",
    [{ "--threads", "1000" }] = "threads must be from 1 to 256",
    [{ "y.npy" }] = "unexpected argument 'y.npy'",
  } do
    it("exits with status 2 and prints: " .. message, function()
      local result = run_script("", arguments)
      assert.equal(2, result.status)
      assert.matches(message, result.err, 1, true)
    end)
  end

  it("reports a missing measurement or an unwritable directory before any work", function()
    for arguments, message in pairs {
      [{ "--data", "gone.npy" }] = "there is no file 'gone.npy'",
      [{ "--out", "y.mat" }] = "a file has that name",
      [{ "--out", "y.mat/below" }] = "cannot make the directory",
      [{ "--out", "/proc" }] = "cannot write in the directory",
    } do
      local result = run_script("print 'worked'", arguments)
      assert.same({ 1, "" }, { result.status, result.out })
      assert.matches("^s.lua:4: .*" .. message, result.err)
    end
    assert.equal("y.mat:T\n", run_script("print(opt.data)", { "--data", "y.mat:T" }).out)
  end)

  it("seeds opt.rng and math.random", function()
    local function get_draws(seed)
      return { run_script("print(opt.rng:normal(), math.random())", { "--seed", seed }).out:match "(%S+)\t(%S+)" }
    end
    local first, other = get_draws(3), get_draws(4)
    assert.same(first, get_draws(3))
    assert.not_equal(first[1], other[1])
    assert.not_equal(first[2], other[2])
  end)

  it("counts an option as read by a traversal or an assignment, and --paper by a posterior", function()
    assert.equal(0, run_script("for _ in pairs(opt) do end", { "--noise", 2, "--no-plot" }).status)
    assert.equal("nil\n", run_script("opt.label = nil print(opt.label)", { "--label", "a" }).out)
    local code_suffix = [[local bgi = require "bgi"
      local prior, noise = bgi.priors.matern { size = { 2, 2 }, length = 1 }, bgi.noise.gaussian { sd = 1 }
      bgi.posterior { prior = prior, forward = bgi.abs, noise = noise }]]
    assert.equal(0, run_script(code_suffix, { "--paper" }).status)
  end)

  it("applies --threads and --isa", function()
    local code_suffix = "local system = require 'bgi.core.system' print(system.threads(), system.isa())"
    assert.equal("3\tbaseline\n", run_script(code_suffix, { "--threads", 3, "--isa", "baseline" }).out)
  end)

  it("takes positional arguments and new defaults where the script declares them", function()
    local code = "local opt = bgi.options { { 'NAME...', 'names' }, seed = { 9 } } print(opt.seed, table.unpack(opt))"
    assert.equal("9\ta\tb\n", shell.bgi({ "-e", code, "a", "--train", "b" }).out)
  end)

  it("rejects an invalid declaration at its line", function()
    assert.matches(":1: options: 'noise' must be declared as", shell.bgi({ "-e", "bgi.options { noise = 1 }" }).err)
    assert.matches("did you mean 'one_of'", shell.bgi({ "-e", "bgi.options { a = { 'x', oneof = {} } }" }).err)
  end)
end)

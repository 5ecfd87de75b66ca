local shell = require "shell"
local system = require "bgi.core.system"

local function run_script(text, ...)
  return shell.bgi { "s.lua", files = { ["s.lua"] = text }, ... }
end

describe("the command line", function()
  it("prints its version and its usage", function()
    assert.same({ status = 0, out = "bgi " .. system.version .. "\n", err = "" }, shell.bgi { "--version" })
    assert.matches("usage: bgi SCRIPT", shell.bgi({ "--help" }).out)
  end)

  it("runs code with bgi as a global", function()
    assert.equal("true\ta b\n", shell.bgi({ "-e", "print(bgi == require 'bgi', ...)", "a b" }).out)
  end)

  it("gives a script its arguments, and no global bgi", function()
    assert.equal("s.lua\t2\tnil\t-e\tit's\n", run_script("print(arg[0], #arg, bgi, ...)", "-e", "it's").out)
  end)

  it("finds the modules beside a script, whatever its directory is called", function()
    local files = { ["a;?/s.lua"] = "print((require 'lib.near'))", ["a;?/lib/near.lua"] = "return 7" }
    assert.equal("7\n", shell.bgi({ "a;?/s.lua", files = files }).out)
  end)

  for arguments, message in pairs {
    [{ "--verison" }] = "did you mean '--version'",
    [{ "-e" }] = "needs some Lua code",
    [{ "lsit" }] = "did you mean 'list'",
    [{ "run" }] = "name an experiment",
    [{ "copy", "nothing" }] = "no experiment 'nothing'",
    [{ "-e", "", env = { "BGI_THREADS=many" } }] = "BGI_THREADS: the number of threads must be from 1 to 256",
    [{ "-e", "", env = { "BGI_ISA=sse" } }] = "BGI_ISA: unknown instruction set",
    [{ "-e", "", env = { "BGI_DEVICE=tpu" } }] = "BGI_DEVICE: unknown device",
  } do
    it("exits with status 2 and prints: " .. message, function()
      local result = shell.bgi(arguments)
      assert.equal(2, result.status)
      assert.matches(message, result.err, 1, true)
    end)
  end

  it("takes its settings from the environment", function()
    local code = "local s = require 'bgi.core.system' print(s.threads(), s.isa())"
    assert.equal("3\tbaseline\n", shell.bgi({ "-e", code, env = { "BGI_THREADS=3", "BGI_ISA=baseline" } }).out)
  end)

  it("leaves no BLAS threads running", function()
    local code = "print(#require('bgi.core.system').list '/proc/self/task')"
    assert.equal("1\n", shell.bgi({ "-e", code, env = { "OPENBLAS_NUM_THREADS=2" } }).out)
  end)

  it("starts no more threads than the CPUs of its affinity mask", function()
    local directory <close> = shell.make_directory()
    local status <close> = assert(io.open "/proc/self/status")
    local allowed = status:read("a"):match "Cpus_allowed_list:%s*(%d+)"
    local code = "bgi.matmul(bgi.eye(300), bgi.eye(300)); print(#require('bgi.core.system').list '/proc/self/task')"
    local result = directory:execute {
      "taskset", "-c", allowed, system.executable(), "-e", code, env = { "BGI_THREADS=" },
    }
    assert.equal("1\n", result.out, result.err)
  end)

  it("fails when writing to standard output fails", function()
    local directory <close> = shell.make_directory()
    assert.equal(1, directory:execute({ "sh", "-c", '"$0" -e "print(1)" >/dev/full', system.executable() }).status)
  end)
end)

describe("an error", function()
  for text, message in pairs {
    ["\nerror 'plain'"] = "^s.lua:2: plain\n$",
    ["\n\nerror('bare', 0)"] = "^s.lua:3: bare\n$",
    ["error(setmetatable({}, { __tostring = function() return 'object' end }))"] = "^s.lua:1: object\n$",
    ["local x = = 1"] = "^s.lua:1: unexpected symbol",
    ["\nrequire('bgi').progress(1, 1)"] = "^s.lua:2: progress: the label must be a string, but is 1\n$",
    ["\nrequire('bgi.util.check').format_shape()"] =
    "^s.lua:2: attempt to get length.* %(inside lua/bgi/util/check.lua:%d+%)\n$",
    ["local function f() return 1 + f() end\nf()"] = "^s.lua:1: stack overflow",
  } do
    it("is one line that matches " .. message, function()
      local result = run_script(text)
      assert.equal(1, result.status)
      assert.matches(message, result.err)
    end)
  end

  it("names a missing script", function()
    local result = shell.bgi { "gone.lua" }
    assert.equal(1, result.status)
    assert.matches("cannot open gone.lua", result.err)
  end)

  it("has a traceback on request", function()
    assert.matches("stack traceback", shell.bgi({ "-e", "error 'x'", env = { "BGI_TRACEBACK=1" } }).err)
  end)
end)

describe("Ctrl-C", function()
  it("stops a script even through pcall", function()
    local result = run_script [[
      for _ = 1, 3 do pcall(function() io.popen("kill -INT $PPID"):close() for _ = 1, 1e9 do end end) end
      print "carried on"]]
    assert.same({ status = 130, out = "", err = "s.lua:1: interrupted\n" }, result)
  end)
end)

describe("bgi new", function()
  it("writes an experiment that trains, samples and saves", function()
    local directory <close> = shell.make_directory()
    assert.equal(0, directory:bgi({ "new", "mine" }).status)
    local result = directory:bgi { "mine.lua", "--rounds", 20, "--noise", 3 }
    assert(result.status == 0, result.err)
    assert.matches('"trusted"', directory:read "out/mine/summary.json")
  end)
end)

describe("an installed bgi", function()
  local DEMO = '-- A demo. More.\nlocal bgi = require "bgi"\nprint(bgi.asset((require "helper")), bgi.options().seed)'

  local function create_installation()
    local directory = shell.make_directory()
    directory:write("share/bgi/experiments/demo.lua", DEMO)
    directory:write("share/bgi/experiments/helper.lua", "return 'net'")
    directory:execute { "install", "-D", system.executable(), "bin/bgi" }
    return directory
  end

  it("lists and runs its experiments, and finds their assets, through a link too", function()
    local directory <close> = create_installation()
    directory:execute { "ln", "-s", "bin/bgi", "link" }
    assert.matches("^demo +A demo%.\n$", directory:execute({ "bin/bgi", "list" }).out)
    local result = directory:execute { "./link", "run", "demo", "--seed=5" }
    assert.equal(directory.path .. "/share/bgi/assets/net\t5\n", result.out)
    assert.matches("did you mean 'demo'", directory:execute({ "bin/bgi", "run", "dmeo" }).err)
    assert.matches("did you mean 'bgi run demo'", directory:execute({ "bin/bgi", "demo" }).err)
  end)

  it("copies an experiment with its modules, but never overwrites a file", function()
    local directory <close> = create_installation()
    assert.equal(0, directory:execute({ "bin/bgi", "copy", "demo", "mine" }).status)
    assert.equal(DEMO, directory:read "mine.lua")
    assert.equal(0, directory:execute({ "bin/bgi", "mine.lua" }).status)
    directory:write("helper.lua", "my helper")
    assert.equal(0, directory:execute({ "bin/bgi", "copy", "demo", "second" }).status)
    assert.equal("my helper", directory:read "helper.lua")
    directory:write("demo.lua", "my work")
    assert.equal(1, directory:execute({ "bin/bgi", "copy", "demo" }).status)
    assert.equal("my work", directory:read "demo.lua")
    assert.matches("cannot write no/x.lua", directory:execute({ "bin/bgi", "copy", "demo", "no/x" }).err)
  end)
end)

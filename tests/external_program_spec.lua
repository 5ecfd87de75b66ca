-- The management of an external program's runs: failures, timeouts, directories, and resuming after an interruption.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local system = require "bgi.core.system"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local function count_lines(directory, name)
  return system.exists(directory.path .. "/" .. name) and select(2, directory:read(name):gsub("\n", "")) or 0
end

local function is_running(pid)
  local file <close> = io.open("/proc/" .. pid .. "/stat")
  local text = file and file:read "a"
  return text ~= nil and not text:find "%) [ZX] "
end

-- The posterior of x ~ N(0, 1) given x + N(0, 1) = 1 has mean 1/2 and variance 1/2.
local INFERENCE = [[
  local bgi = require "bgi"
  local fit = bgi.posterior {
    prior = { latent = 1, shape = { 1 }, field = function(_, z) return z end },
    forward = bgi.black_box { run = { "sh", "simulator" }, shape = { 1 }, %s },
    noise = bgi.noise.gaussian { sd = 1 },
    data = { 1 },
  }:sample { seed = 1, budget = 1, groups = 2, particles = %d }
  fit.diagnostics.mean, fit.diagnostics.text = fit:mean():item(), tostring(fit)
  print(bgi.json.encode(fit.diagnostics))
]]

local function run_inference(directory, options, particle_count)
  directory:write("run.lua", INFERENCE:format(options or "", particle_count or 8))
  local result = directory:bgi { "run.lua" }
  return result.status == 0 and bgi.json.decode(result.out), result.err
end

describe("an unreliable program", function()
  it("finishes an inference, reports failures and timeouts, keeps their inputs and leaves no process", function()
    local directory <close> = shell.make_directory()
    -- One run in 20 fails and leaves an orphan, and run 30 hangs and ignores SIGTERM.
    directory:write("simulator", [[
      echo $$ >> runs
      index=$(grep -n -x $$ runs | tail -n 1 | cut -d : -f 1)
      case $index in
        30) echo >> hung; trap "" TERM; sleep 600 & echo $! >> descendants; wait ;;
        *[02468]7 | 7) echo >> failed; sleep 600 & echo $! >> descendants; echo diverged; exit 3 ;;
      esac
      exec cp "$1" "$2"
    ]])
    local diagnostics, messages = run_inference(directory, "jobs = 4, timeout_s = 3", 8)
    assert(diagnostics, messages)
    assert(count_lines(directory, "hung") >= 1 and count_lines(directory, "failed") >= 3)
    assert.equal(count_lines(directory, "failed"), diagnostics.failed_runs)
    assert.equal(count_lines(directory, "hung"), diagnostics.timed_out_runs)
    assert.equal(count_lines(directory, "runs"), diagnostics.evaluations)
    assert.matches("program runs +%d+ failed, %d+ timed out", diagnostics.text)
    assert.near(0.5, diagnostics.mean, 0.5)
    for pid in (directory:read "runs" .. directory:read "descendants"):gmatch "%d+" do
      assert.is_false(is_running(pid))
    end
    local kept_path = messages:match "its input is kept in (%S+)"
    assert.same({ 1 }, bgi.load(kept_path .. "/in1.npy"):shape())
    assert.matches("ended with status 3.*diverged", directory:read(kept_path:sub(#directory.path + 2) .. "/log.txt"))
    assert.equal(diagnostics.failed_runs + diagnostics.timed_out_runs,
      #system.list(directory.path .. "/cache/failed-runs"))
  end)

  it("is run again after a failure, up to `retries` times", function()
    local directory <close> = shell.make_directory()
    local script = [[echo >> "$0/runs"; [ $(($(wc -l < "$0/runs") % 3)) = 0 ] && cp "$1" "$2"]]
    local function call_program(retries)
      return bgi.black_box { run = { "sh", "-c", script, directory.path }, shape = {}, retries = retries } (7)
    end
    assert_close(7, call_program(2))
    assert_fails("ended with status 1", function() call_program(1) end)
    assert.equal(5, count_lines(directory, "runs"))
  end)

  it("stops an inference promptly if it fails on every input", function()
    local directory <close> = shell.make_directory()
    directory:write("simulator", "echo >> runs; echo no license; exit 2")
    local _, messages = run_inference(directory, "", 256)
    assert.matches("'sh' ended with status 2, and has failed on all 12 inputs so far; its output ends:\nno license",
      messages)
    assert.equal(12, count_lines(directory, "runs"))
  end)

  it("is an error outside an inference when it times out or writes an invalid file", function()
    assert_fails("did not finish within timeout_s = 0.05", function()
      bgi.black_box { run = { "sh", "-c", "exec sleep 600" }, shape = {}, timeout_s = 0.05 } (1)
    end)
    assert_fails("wrote an invalid file", function()
      bgi.black_box { run = { "sh", "-c", 'echo text > "$1"' }, shape = {} } (1)
    end)
  end)

  it("rejects invalid options", function()
    assert_fails("retries must be a number of at least 0", function()
      bgi.black_box { run = { "cp" }, shape = {}, retries = -1 }
    end)
    assert_fails("timeout_s applies to an external program", function()
      bgi.black_box { run = bgi.sin, shape = {}, timeout_s = 1 }
    end)
  end)
end)

describe("the runs of a program", function()
  it("start while an earlier one is still running", function()
    local directory <close> = shell.make_directory()
    -- The run that starts first ends only after the seven others have started.
    local script = [[echo >> "$0/runs"
      if mkdir "$0/first"; then until [ $(wc -l < "$0/runs") = 8 ]; do sleep 0.02; done; fi
      cp "$1" "$2"]]
    local copy = bgi.black_box { run = { "sh", "-c", script, directory.path }, shape = { 2 }, jobs = 2, timeout_s = 60 }
    local fields = bgi.rng(1):normal { 8, 128, 128 }
    local results = bgi.compile(function(field) return copy(bgi.matmul(field, field)[1]:slice { 1, 2 }) end)
    assert_close(bgi.matmul(fields[8], fields[8])[1]:slice { 1, 2 }, results(bgi.each(fields))[8])
  end)

  it("each have their own working directory with `private_directory`", function()
    local result = shell.bgi { "run.lua", files = {
      simulator = [[mkdir scratch && [ "$(cat "$1")" = mesh ] && cp "$2" "$3"]],
      ["mesh.txt"] = "mesh",
      ["run.lua"] = [[
        local bgi = require "bgi"
        local copy = bgi.black_box { run = { "sh", "simulator", "mesh.txt" }, shape = {}, private_directory = true }
        print(bgi.compile(copy)(bgi.each(bgi.tensor { 1, 2, 4 })):sum():item(), (io.open "scratch"))
      ]],
    } }
    assert.equal("7.0\tnil\n", result.out .. result.err)
  end)
end)

describe("an interrupted inference", function()
  local SIMULATOR = [[
    if [ -e armed ] && [ $(wc -l < runs) = 20 ]; then rm armed; kill -KILL $PPID; exit; fi
    echo >> runs
    . ./module
  ]]

  local function interrupt_inference(directory)
    directory:write("simulator", SIMULATOR)
    directory:write("module", [[exec cp "$1" "$2"]])
    directory:write("armed", "")
    directory:write("runs", "")
    -- TMPDIR is in the directory, because SIGKILL leaves the last run's files.
    directory:write("run.lua", INFERENCE:format("", 8))
    assert.equal(137, directory:bgi { "run.lua", env = { "TMPDIR=" .. directory.path } }.status)
    directory:write("runs", "")
  end

  it("repeats one run as a check, reuses the others, and gives the same fit", function()
    local directory <close> = shell.make_directory()
    interrupt_inference(directory)
    local journal = assert(io.open(directory.path .. "/cache/" .. system.list(directory.path .. "/cache")[1], "ab"))
    journal:write("an incomplete record"):close()
    local resumed = assert(run_inference(directory))
    assert.equal(19, resumed.reused_runs)
    assert.equal(resumed.evaluations - 19, count_lines(directory, "runs"))
    assert.same({}, system.list(directory.path .. "/cache"))
    local uninterrupted = assert(run_inference(directory))
    assert.equal(0, uninterrupted.reused_runs)
    assert.equal(uninterrupted.mean, resumed.mean)
  end)

  it("reuses nothing after the program, or a file that it opens, has changed", function()
    for name, text in pairs { simulator = SIMULATOR .. "# edited", module = [[exec cp constant.npy "$2"]] } do
      local directory <close> = shell.make_directory()
      bgi.save(directory.path .. "/constant.npy", bgi.ones { 1 })
      interrupt_inference(directory)
      directory:write(name, text)
      assert.equal(0, assert(run_inference(directory)).reused_runs)
    end
  end)
end)

-- Jobs of several ranks on this machine, under each MPI launcher that is installed.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local system = require "bgi.core.system"

-- Shared memory and loopback only. The MPI libraries do not free all that they allocate.
local LAUNCHERS = {
  ["mpirun.openmpi"] = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader"
    .. " --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0",
  ["mpirun.mpich"] = "-hosts 127.0.0.1",
}
local ENVIRONMENT = { "UCX_TLS=self,sm", "BGI_THREADS=1", "ASAN_OPTIONS=allocator_may_return_null=1:detect_leaks=0" }

local function read_script(name)
  local file <close> = assert(io.open("tests/cluster/" .. name))
  return file:read "a"
end

local function create_job_directory()
  local directory = shell.make_directory()
  for _, name in ipairs(system.list "tests/cluster") do
    directory:write(name, read_script(name))
  end
  return directory
end

local function assert_success(result)
  assert.equal(0, result.status, result.err)
  return result
end

local function run_single_process(directory, ...)
  return assert_success(directory:bgi { env = ENVIRONMENT, ... })
end

local RANK_PREAMBLE = "local rank = tonumber(os.getenv 'OMPI_COMM_WORLD_RANK' or os.getenv 'PMI_RANK') "

local expected_output

for _, library in ipairs { "ompi-c", "mpich" } do
  local launcher = library == "mpich" and "mpirun.mpich" or "mpirun.openmpi"

  local function launch(directory, count, arguments)
    local command = { "timeout", "60", launcher, env = ENVIRONMENT, input = arguments.input }
    for argument in (LAUNCHERS[launcher] .. " -n " .. count):gmatch "%S+" do
      command[#command + 1] = argument
    end
    local result = directory:execute(table.move(arguments, 1, #arguments, #command + 1, command))
    assert.not_equal(124, result.status, "the job hung")
    return result
  end

  local function run_job(directory, count, ...)
    return launch(directory, count, { system.executable(), ... })
  end

  local is_installed = os.execute(("pkg-config --exists %s && command -v %s >/dev/null"):format(library, launcher))
  local test = is_installed and (os.getenv "MPI" or library):find(library, 1, true) and it or pending

  describe("a job under " .. launcher, function()
    test("samples bit-identically to one process", function()
      local directory <close> = create_job_directory()
      expected_output = expected_output or run_single_process(directory, "sampling.lua").out
      assert.matches("example 7 of 8", expected_output)
      local rank_count = launcher:find "mpich" and 2 or 3
      assert.equal(expected_output, assert_success(run_job(directory, rank_count, "sampling.lua")).out)
    end)

    test("reduces sums over ranks, also when one has no example", function()
      local directory <close> = create_job_directory()
      assert_success(run_job(directory, 3, "sums.lua"))
    end)

    test("trains a diffusion prior as one process does", function()
      local single <close> = create_job_directory()
      local parallel <close> = create_job_directory()
      run_single_process(single, "diffusion.lua")
      assert_success(run_job(parallel, 2, "diffusion.lua"))
      numeric.assert_close(bgi.load(single.path .. "/draws.npy"), bgi.load(parallel.path .. "/draws.npy"), 1e-3)
    end)

    test("trains as one process does, and resumes after a rank is killed bit-identically", function()
      local single <close> = create_job_directory()
      local uninterrupted <close> = create_job_directory()
      local interrupted <close> = create_job_directory()
      run_single_process(single, "training.lua")
      assert_success(run_job(uninterrupted, 2, "training.lua"))
      numeric.assert_close(bgi.load(single.path .. "/draws.npy"),
        bgi.load(uninterrupted.path .. "/draws.npy"), 1e-4)
      assert.not_equal(0, run_job(interrupted, 2, "training.lua", "15").status)
      local resumed = run_job(interrupted, 2, "training.lua", "60")
      assert.not_equal(0, resumed.status)
      assert.matches("resuming from round [1-7] of 8", resumed.err)
      assert.matches("sampling%-", table.concat(system.list(interrupted.path .. "/cache")))
      assert_success(run_job(interrupted, 2, "training.lua"))
      assert.equal(uninterrupted:read "draws.npy", interrupted:read "draws.npy")
      assert.equal(uninterrupted:read "latents.npy", interrupted:read "latents.npy")
    end)

    test("writes and prints once, and reads back what it wrote", function()
      local directory <close> = create_job_directory()
      directory:write("module.lua", "return 'found'")
      local per_rank_cache = 'BGI_THREADS= BGI_CACHE="cache$OMPI_COMM_WORLD_RANK$PMI_RANK" exec "$0" io_redirect.lua'
      local arguments = { "sh", "-c", per_rank_cache, system.executable(), input = "typed\n" }
      local result = assert_success(launch(directory, 2, arguments))
      local code = "print(require 'bgi.core.system'.threads())"
      local cpu_count = directory:bgi { "-e", code, env = { "BGI_THREADS=" } }.out
      assert.equal(("typed\t2\t%d\n"):format(math.max(cpu_count // 2, 1)), result.out)
      assert.equal(1, select(2, result.err:gsub("progress", "")))
      assert.equal("1 2\nsecond\nthird\n", directory:read "log.txt")
      assert.is_false(system.exists(directory.path .. "/cache1"))
    end)

    test("reports an error once, whichever ranks fail", function()
      local directory <close> = shell.make_directory()
      for _, case in ipairs {
        { "error 'all fail'", "1: all fail" },
        { "assert(rank == 0, 'one fails') pcall(os.time) os.time()", "rank 1: [^\n]*one fails" },
        { "bgi.compile(bgi.exp)(bgi.each(bgi.tensor { rank, 1 }))", "ranks 0 and 1 no longer do the same thing" },
        { "if rank == 1 then pcall(os.time) end", "ranks 0 and 1 no longer do the same thing" },
      } do
        local result = run_job(directory, 2, "-e", RANK_PREAMBLE .. case[1])
        assert.not_equal(0, result.status)
        assert.equal(1, select(2, result.err:gsub(case[2], "")), result.err)
      end
    end)
  end)
end

describe("processes that a launcher starts without MPI", function()
  local function run_copy(...)
    return shell.bgi { "-e", "print 'ran'", env = { "PMI_SIZE=", "SLURM_STEP_NUM_TASKS=2", ENVIRONMENT[3], ... } }
  end

  it("exit with an error unless BGI_MPI=0", function()
    local result = run_copy()
    assert.same({ 1, "" }, { result.status, result.out })
    assert.matches("launcher started 2 copies", result.err)
    assert.equal("ran\n", run_copy("BGI_MPI=0").out)
  end)
end)

-- Behavior under settings inherited from the parent process: limits, signal dispositions, OpenMP and SLURM variables.

local shell = require "shell"
local system = require "bgi.core.system"

-- Runs a bash script in which $BGI is the executable under test.
local function run_script(script)
  local directory <close> = shell.make_directory()
  return directory:execute { "bash", "-c", script, env = { "BGI=" .. system.executable(), "BGI_THREADS=2" } }
end

local function assert_output(expected, script)
  local result = run_script(script)
  assert.equal(expected, result.out, result.err)
end

describe("threads", function()
  for _, setting in ipairs { "OMP_PROC_BIND=true", "OMP_PLACES=cores", "GOMP_CPU_AFFINITY=0" } do
    it("keep the inherited affinity mask under " .. setting, function()
      local expected = run_script("grep Cpus_allowed_list /proc/self/status").out
      assert_output(expected, setting .. [[ "$BGI" -e 'bgi.matmul(bgi.ones { 600, 600 }, bgi.ones { 600, 600 })
        os.execute "grep -h Cpus_allowed_list /proc/$PPID/task/*/status /proc/self/status"' 2>&1 | sort -u]])
    end)
  end

  it("default to the CPUs of the affinity mask", function()
    assert_output("1\n", [[unset BGI_THREADS; cpu=$(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
      taskset -c $cpu "$BGI" -e 'print(require("bgi.core.system").threads())']])
  end)
end)

-- AddressSanitizer needs terabytes of address space.
local describe_unsanitized = system.executable():find "sanitize$" and pending or describe

describe_unsanitized("an address-space limit", function()
  local SOLVE = [['local matrices = bgi.each(bgi.eye(200) * bgi.ones { 8, 1, 1 })
    print(bgi.compile(bgi.solve)(matrices, bgi.ones { 200 } / 2):sum():item())']]

  for _, flag in ipairs { "-v", "-d" } do
    it("that is too low to start gives an error, with ulimit " .. flag, function()
      local result = run_script(("ulimit -t 10 %s %d; $BGI --version"):format(flag, flag == "-v" and 180000 or 100000))
      assert.equal(1, result.status)
      assert.matches("address-space limit", result.err, 1, true)
    end)
  end

  it("lowers the thread count", function()
    assert_output("800.0\n", "ulimit -t 10 -v 400000; BGI_THREADS=16 $BGI -e " .. SOLVE)
  end)

  it("leaves BLAS its buffer after tensors have filled the rest", function()
    assert_output("800.0\n", [[ulimit -t 10 -v 400000; $BGI -e 'tensors = {}
      while pcall(function() tensors[#tensors + 1] = bgi.zeros { 5e6 } end) do end
      tensors[#tensors] = nil collectgarbage() '$'\n']] .. SOLVE)
  end)
end)

describe("inherited signal settings", function()
  it("do not lose a child's status when SIGCHLD is ignored", function()
    assert_output("nil\texit\t3\n", [[env --ignore-signal=CHLD "$BGI" -e 'print(os.execute "exit 3")']])
  end)

  it("do not block SIGTERM", function()
    assert_output("143\n", [[env --block-signal "$BGI" -e 'os.execute "kill $PPID; sleep 5"'; echo $?]])
  end)

  it("keep SIGHUP ignored, as under nohup", function()
    assert_output("0\n", [[env --ignore-signal=HUP "$BGI" -e 'os.execute "kill -HUP $PPID"'; echo $?]])
  end)
end)

describe("a closed standard output", function()
  it("does not send printed text to the next opened file", function()
    assert_output("1 data", [["$BGI" -e 'file = io.open("a", "w") print "text" file:write "data" file:close()' >&-
      echo -n "$? $(cat a)"]])
  end)
end)

describe("the shell of srun --pty", function()
  local SHELL = "export SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=40000 SLURM_PROCID=0 SLURM_TASK_PID=$$; "

  it("starts bgi as one process, with or without srun's PMI", function()
    assert_output("1\n2\n", SHELL .. [["$BGI" -e 'print(1)' && PMI_SIZE=4 "$BGI" -e 'print(2)'; true]])
  end)

  it("still has the tasks of another srun join its job", function()
    assert.matches("started 4 copies", run_script(SHELL .. [[exec "$BGI" -e 'print(1)']]).err)
  end)
end)

describe("an external program", function()
  -- The simulator's grandchild leaves the process group, and the other child ignores SIGTERM.
  local SCRIPT = [[
    cat > simulator <<'END'
      trap 'touch terminated; exit' TERM
      timeout 60 sh -c 'echo $$ >> pids; exec sleep 60' &
      sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 60' &
      echo $$ >> pids
      wait
END
    wait_until() { for _ in $(seq 500); do "$@" && return; sleep 0.02; done; echo "timeout: $1"; }
    have_started() { [ "$(wc -l < pids)" = 3 ]; }
    have_exited() { for pid in $(cat pids); do ! grep -qs 'State:.[RSTD]' /proc/$pid/status || return; done; }
    touch pids
    TMPDIR=$PWD env --default-signal "$BGI" -e '%s' &
    wait_until have_started
    kill -%s $!
    wait $!
    echo $?
    wait_until have_exited
    ls terminated]]
  local BLACK_BOX = [[bgi.black_box { run = { "sh", "simulator" }, shape = { 2 } }(bgi.ones { 2 })]]

  for name, number in pairs { HUP = 1, INT = 2, KILL = 9, TERM = 15 } do
    it("ends with its descendants when bgi gets SIG" .. name, function()
      assert_output(128 + number .. "\nterminated\n", SCRIPT:format(BLACK_BOX, name))
    end)
  end

  it("ends with bgi when os.execute started it", function()
    assert_output("143\nterminated\n", SCRIPT:format([[os.execute "sh simulator"]], "TERM"))
  end)

  it("is left running if bgi only inherited it", function()
    assert_output("survived\n", [[( (sleep 1; echo survived) &
      exec "$BGI" -e 'os.execute "kill $PPID; sleep 5"' ) | cat]])
  end)
end)

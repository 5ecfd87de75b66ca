-- Times bgi in the benchmarks that its peers run, through the public interface.
-- Each line is "NAME bgi-PRECISION 12.3 ms": the fastest of repeated runs after two warm-ups, compilation excluded.
-- A network's line adds its fraction of the CPU's measured peak, counting the convolutions and matrix products
-- as direct ones, so with Winograd's algorithm it can pass 100%.
-- With --peers it adds the speedup over the fastest peer, and --isa avx2 restricts both sides.

local baselines = require "benchmarks.baselines"
local bgi = require "bgi"
local check = require "bgi.util.check"
local programs = require "bgi.core.program"
local system = require "bgi.core.system"

local opt = bgi.options {
  { "BENCHMARK...", "the benchmarks to run (all)" },
  seconds = { 4.0, "how long to repeat each" },
  peers = { false, "run the peers before each benchmark" },
  precision = { nil, "of the training benchmarks (all that the CPU supports)", one_of = { "bf16", "f32" } },
}

local MIN_RUNS = 3

---A benchmark returns its workload and its precision. Training and guide64 use every thread, and the others one.
---@type table<string, fun(precision?: string): function, string>
local benchmarks = {}
for _, family in ipairs { "training", "denoiser", "gradient", "pde", "radon", "mri", "waveform" } do
  for name, benchmark in pairs((require("benchmarks." .. family))) do
    benchmarks[name] = benchmark
  end
end

---@param workload function returns the number of units of work that it did, if not one
---@return number seconds per unit
---@return number operations per unit
local function time_workload(workload)
  workload()
  local initial_multiplications = programs.count_multiplications()
  local units = workload()
  units = math.type(units) and units or 1
  local operations = 2 * (programs.count_multiplications() - initial_multiplications)
  local min_seconds, run_count, deadline = math.huge, 0, system.now() + opt.seconds
  while run_count < MIN_RUNS or system.now() < deadline do
    local start = system.now()
    workload()
    min_seconds = math.min(min_seconds, system.now() - start)
    run_count = run_count + 1
  end
  return min_seconds / units, operations / units
end

---@param name string
---@param workload function
---@param precision string
---@param peak? number GFLOP/s
---@param peers { name: string, time: number }[]
local function report_benchmark(name, workload, precision, peak, peers)
  local seconds, operations = time_workload(workload)
  local line = ("%s bgi-%s %.4g ms"):format(name, precision, 1e3 * seconds)
  if operations > 0 and peak then
    local rate = 1e-9 * operations / seconds
    line = ("%s, %.0f GFLOP/s, %.0f%% of the peak of %.0f"):format(line, rate, 100 * rate / peak, peak)
  end
  -- Float32 is compared with float32 peers only, and bfloat16 with all.
  local fastest_peer = math.huge
  for _, peer in ipairs(peers) do
    if precision == "bf16" or not peer.name:find "bf16" then
      fastest_peer = math.min(fastest_peer, peer.time)
    end
  end
  if peers[1] then
    line = ("%s, %.2fx"):format(line, fastest_peer / (1e3 * seconds))
  end
  print(line)
end

local names = check.get_sorted_keys(benchmarks)
local max_threads, is_on_gpu = system.threads(), system.device() == "cuda"
local peaks_by_threads = { [max_threads] = is_on_gpu and {} or nil }
for _, name in ipairs(opt[1] and opt or names) do
  local benchmark = benchmarks[check.choice("race", "the name", name, names)]
  local is_training = name:find "wgan" ~= nil or name == "denoise64"
  local peers = opt.peers and baselines.time_peers(name, opt.seconds) or {}
  for _, peer in ipairs(peers) do
    print(("%s %s %.4g ms"):format(name, peer.name, peer.time))
  end
  local thread_count = (is_training or name == "guide64") and max_threads or 1
  system.threads(thread_count)
  local peaks = peaks_by_threads[thread_count] or baselines.measure_peaks(thread_count)
  peaks_by_threads[thread_count] = peaks
  local precisions = { opt.precision or "f32" }
  if is_training and not opt.precision and (is_on_gpu or peaks.bf16) then
    precisions = { "bf16", "f32" }
  end
  for _, requested_precision in ipairs(precisions) do
    local workload, precision = benchmark(requested_precision)
    report_benchmark(name, workload, precision, peaks[precision], peers)
    collectgarbage()
  end
end

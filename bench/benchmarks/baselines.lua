-- The baselines of a benchmark: the CPU's peak and the peers, both under bgi's instruction set.

local process = require "bgi.core.process"
local system = require "bgi.core.system"
local timing = require "timing"

local baselines = {}

local BENCH = arg[0]:match "^(.*)/" or "."
local FLAGS = { avx512 = { "-march=native" }, avx2 = { "-mavx2", "-mfma" }, baseline = {} }

---Measures GFLOP/s by precision. A precision that the instruction set lacks has no entry.
---@param threads integer
---@return table<string, number>
function baselines.measure_peaks(threads)
  local _ <close>, directory = process.create_temporary_directory()
  timing.run_program {
    "cc", "-O2", "-fopenmp", "-I", BENCH .. "/../src", BENCH .. "/benchmarks/peak.c", "-o", directory .. "/peak",
    table.unpack(FLAGS[system.isa()]),
  }
  local peaks = {}
  for precision, rate in timing.run_program { directory .. "/peak", tostring(threads) }:gmatch "(%w+) ([%d.]+)" do
    peaks[precision] = tonumber(rate)
  end
  return peaks
end

---Returns each peer's time in milliseconds.
---@param benchmark string
---@param seconds number for which each repeats it
---@return { name: string, time: number }[]
function baselines.time_peers(benchmark, seconds)
  local command = { "env", "ISA=" .. system.isa(), "BENCHMARK_SECONDS=" .. seconds, BENCH .. "/peers/run", benchmark }
  local output = timing.run_program(command)
  local peers = {}
  for name, time in output:gmatch(benchmark .. " (%S+) ([%d.]+) ms") do
    peers[#peers + 1] = { name = name, time = tonumber(time) }
  end
  return peers
end

return baselines

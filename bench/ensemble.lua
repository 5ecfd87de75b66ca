-- The ensemble smoother with 1,000 runs. Run it from the top of the source tree.
--
-- linear      a black box with 50 unknowns and 20 data, against the exact posterior
-- unreliable  an external program that fails on 5% of its runs and hangs on 1%
-- aquifer     pumping tests under a briefly trained WGAN prior, beside the default sampler, which uses gradients

local bgi = require "bgi"
local inference = dofile "tests/inference.lua"
local pumping_tests = dofile "experiments/pumping_tests.lua"
local system = require "bgi.core.system"

local options = bgi.options {
  { "PROBLEM", "linear, unreliable or aquifer" },
  cases = { 3, "how many measurements to simulate", kind = "count" },
  size = { 16, "cells along each side of the aquifer", kind = "count" },
  rounds = { 1500, "of the WGAN's training", kind = "count" },
  particles = { 64, "of the default sampler, which then runs one round", kind = "count" },
}

local function describe_errors(fit, mean, sd)
  local mean_error, sd_error = bgi.abs((fit:mean() - mean) / sd):max(), bgi.abs(fit:sd() / sd - 1):max()
  local text = "%d runs; largest error %.2g SDs in the mean and %.2g%% in the SD"
  return text:format(fit.diagnostics.evaluations, mean_error:item(), 100 * sd_error:item())
end

local problems = {}

function problems.linear(seed)
  local problem, matrix = inference.make_linear_problem(50, 20, 0.1, seed)
  problem.forward = bgi.black_box { run = problem.forward, shape = { 20 } }
  local fit = bgi.posterior(problem):sample { method = "ensemble" }
  print(describe_errors(fit, inference.compute_exact_posterior(matrix, problem.data, 0.01 * bgi.eye(20))))
end

-- The identity. It records its process ID, and that of the child that a failed or hanging run leaves.
local UNRELIABLE_PROGRAM = [[
  echo $$ >> "$0"
  case $(($(od -A n -N 2 -t u2 /dev/urandom) % 100)) in
    0) sleep 600 & echo $! >> "$0"; wait ;;
    [1-5]) sleep 600 & echo $! >> "$0"; exit 3 ;;
  esac
  exec cp "$1" "$2"
]]

function problems.unreliable(seed)
  local pid_path, data = os.tmpname(), bgi.rng(seed):normal { 5 }
  local command = { "sh", "-c", UNRELIABLE_PROGRAM, pid_path }
  local fit = bgi.posterior {
    prior = inference.make_standard_prior(5),
    forward = bgi.black_box { run = command, shape = { 5 }, jobs = 4, timeout_s = 5 },
    noise = bgi.noise.gaussian { sd = 1 },
    data = data,
  }:sample { method = "ensemble" }
  local remaining_count, counts = 0, fit.diagnostics
  for pid in io.lines(pid_path) do
    remaining_count = remaining_count + (system.exists(("/proc/%s/exe"):format(pid)) and 1 or 0)
  end
  os.remove(pid_path)
  print(describe_errors(fit, data / 2, math.sqrt(0.5)))
  print(("%d failed, %d timed out, %d processes remain"):format(counts.failed_runs, counts.timed_out_runs,
    remaining_count))
end

local function draw_aquifer(rng)
  return bgi.where(pumping_tests.draw_channels(rng, options.size), 100, 1)
end

function problems.aquifer(seed)
  local prior = bgi.wgan { data = bgi.dataset(4000, draw_aquifer), scale = "log", rounds = options.rounds }
  local forward, noise = pumping_tests.make_forward_model(prior.shape), bgi.noise.gaussian { sd = 0.03 }
  local rng = bgi.rng(seed)
  local truth = draw_aquifer(rng)
  local data = noise:add(forward(truth), rng)
  for _, settings in ipairs { { method = "ensemble" }, { particles = options.particles, budget = 1 } } do
    local start_time = os.clock()
    local fit = bgi.posterior { prior = prior, forward = forward, noise = noise, data = data }:sample(settings)
    local text = "%-8s %.1f%% of the cells correct, residual %.1f noise SDs, %d runs, %.1f CPU seconds, %s"
    print(text:format(settings.method or "default", 100 * pumping_tests.compute_accuracy(fit, truth, 10),
      fit.diagnostics.residual_ratio, fit.diagnostics.evaluations, os.clock() - start_time,
      fit.trusted and "trusted" or "not trusted"))
  end
end

local run_case = problems[options[1]] or error(("unknown problem '%s'"):format(options[1]), 0)
for _ = 1, options.cases do
  run_case(options.rng:integer(1, 1 << 30))
end

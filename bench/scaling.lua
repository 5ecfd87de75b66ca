-- Times training and sampling on one thread, on two threads, and on two ranks of one thread. It needs two idle cores.
-- Each time is the fastest of repeated runs, in two passes over the three settings. The traffic is that of one run.

local bgi = require "bgi"
local check = require "bgi.util.check"
local process = require "bgi.core.process"
local ranks = require "bgi.core.ranks"
local system = require "bgi.core.system"
local timing = require "timing"
local training = require "benchmarks.training"

local opt = bgi.options {
  { "CASE...", "the cases to run (all)" },
  seconds = { 1.5, "how long to repeat each case in a pass" },
  passes = { 2, "over the three settings", kind = "count" },
  launcher = { "mpirun --bind-to none", "the command that starts ranks, without -n" },
  record = { nil, "time the cases in this job only, and save the results", value = "FILE" },
}

---The thermal experiment's posterior, for a field drawn from its prior.
---@return bgi.Posterior
local function make_thermal_posterior()
  local prior, rng = bgi.load_model(bgi.asset "thermal.safetensors"), bgi.rng(1)
  local heat, noise = bgi.forward.conduction { size = { 28, 28 }, source = 100 }, bgi.noise.gaussian { sd = 1 }
  local data = noise:add(heat(prior:draw(1, rng)[1]), rng)
  return bgi.posterior { prior = prior, forward = heat, noise = noise, data = data, generator_error = false }
end

---Each makes the work of one run.
---@type table<string, fun(): function>
local CASES = {
  dense28 = function()
    local trainer = bgi.wgan.trainer { data = bgi.rng(1):uniform(0, 1, { 256, 28, 28 }) }
    return function() trainer:step() end
  end,
  smc = function()
    local posterior = make_thermal_posterior()
    return function() posterior:sample { budget = 16000 } end
  end,
  nuts = function()
    local posterior = make_thermal_posterior()
    return function() posterior:sample { method = "nuts", chains = 16, draws = 20, depth = 4 } end
  end,
}
for _, name in ipairs { "wgan28", "cwgan28", "wgan128" } do
  CASES[name] = function() return (training[name] "bf16") end
end

local names = opt[1] and { table.unpack(opt) } or { "dense28", "wgan28", "cwgan28", "wgan128", "smc", "nuts" }

---@param work function
---@return { seconds: number, traffic: integer[] }
local function measure(work)
  work()
  local traffic, best, deadline = {}, math.huge, system.now() + opt.seconds
  repeat
    local start, before = system.now(), { ranks.get_traffic() }
    work()
    for i, count in ipairs { ranks.get_traffic() } do
      traffic[i] = count - before[i]
    end
    best = math.min(best, system.now() - start)
  until system.now() > deadline
  return { seconds = best, traffic = traffic }
end

if opt.record then
  local results = {}
  for _, name in ipairs(names) do
    results[name] = measure(CASES[check.choice("scaling", "the case", name, check.get_sorted_keys(CASES))]())
  end
  return bgi.save(opt.record, results)
end

---Runs this script again, and returns its results.
---@param launcher string
---@param threads integer
---@return table
local function run_job(launcher, threads)
  local _ <close>, directory = process.create_temporary_directory()
  local arguments = {}
  for argument in launcher:gmatch "%S+" do
    arguments[#arguments + 1] = argument
  end
  for _, argument in ipairs {
    arg[-1], arg[0], "--out", directory, "--record", directory .. "/times.json",
    "--threads", threads, "--seconds", opt.seconds, table.unpack(names),
  } do
    arguments[#arguments + 1] = tostring(argument)
  end
  timing.run_program(arguments)
  return bgi.load(directory .. "/times.json")
end

local best = { {}, {}, {} }
for _ = 1, opt.passes do
  for setting, results in ipairs { run_job("", 1), run_job("", 2), run_job(opt.launcher .. " -n 2", 1) } do
    for name, result in pairs(results) do
      local previous = best[setting][name]
      best[setting][name] = previous and previous.seconds < result.seconds and previous or result
    end
  end
end

print "| case | one thread, ms | two threads | two ranks | collectives | gathered, MB | summed, MB |"
print "|---|---|---|---|---|---|---|"
for _, name in ipairs(names) do
  local one, threaded, ranked = best[1][name].seconds, best[2][name].seconds, best[3][name]
  local times = ("%.0f | %.2fx | %.2fx"):format(1e3 * one, one / threaded, one / ranked.seconds)
  local traffic = ("%d | %.2f | %.2f"):format(ranked.traffic[1], ranked.traffic[2] / 1e6, ranked.traffic[3] / 1e6)
  print(("| %s | %s | %s |"):format(name, times, traffic))
end

-- Time and peak memory of whole jobs, at a usual size and at ten times the pixels, training fields or draws.
-- Each run has a process and a cache of its own. Memory is the peak above that of a process that has done nothing.

local bgi = require "bgi"
local process = require "bgi.core.process"
local system = require "bgi.core.system"
local timing = require "timing"

local opt = bgi.options {
  { "JOB...", "Lua patterns for the jobs to run (all)" },
  factor = { nil, "run the one job that is named, at this multiple of its usual size", kind = "count" },
}

---@param usual integer
---@param factor integer of the pixels
---@return integer[]
local function scale_size(usual, factor)
  local side = math.floor(usual * math.sqrt(factor) + 0.5)
  return { side, side }
end

---@param count integer
---@param size integer[]
---@return bgi.Dataset
local function make_discs(count, size)
  return bgi.dataset(count, function(rng)
    local center = { rng:uniform(-0.2, 0.2) * size[1], rng:uniform(-0.2, 0.2) * size[1] }
    return bgi.draw.ellipse(bgi.ones(size), { center = center, radius = rng:uniform(0.1, 0.3) * size[1], value = 5 })
  end)
end

---@param size integer[]
---@param forward function
---@param options table of the sampler
local function solve(size, forward, options)
  local across = bgi.linspace(0, 1, size[1])
  local coordinate = bgi.unknown { low = 0.3, high = 0.7 }
  local function field(p)
    return 1 + 4 * bgi.exp(-((across - p.x) ^ 2 + (across:reshape { -1, 1 } - p.y) ^ 2) / 0.05)
  end
  local prior = bgi.priors.parametric { parameters = { x = coordinate, y = coordinate }, field = field }
  local clean = forward(field { x = 0.4, y = 0.6 })
  local noise = bgi.noise.gaussian { sd = 0.05 * clean:norm():item() } -- as informative at any size
  local data = noise:add(clean, bgi.rng(1))
  bgi.posterior({ prior = prior, forward = forward, noise = noise, data = data }):sample(options):save(opt.out)
end

---@param data bgi.Dataset
---@param rounds integer
---@return bgi.ConditionalModel
local function train_conditional(data, rounds)
  local noise = bgi.noise.gaussian { sd = 0.5 }
  return bgi.cwgan { data = data, forward = bgi.sqrt, noise = noise, rounds = rounds, batch = 8 }
end

---@param model fun(field: bgi.Tensor): bgi.Tensor
---@param size integer[]
---@param count integer
local function run_gradients(model, size, count)
  local gradient = bgi.compile(bgi.grad(function(field) return (model(field) ^ 2):sum() end))
  for _ = 1, count do
    gradient(bgi.ones(size))
  end
end

local SHORT_CHAINS = { method = "hmc", draws = 100 }

---Each job's name, its work, the expected growth of its time and memory, and the job.
---@type [string, string, number, number, fun(factor: integer)][]
local JOBS = {
  { "pixels.prior", "a prior from 500 fields of 40x40, 5 rounds", 10, 10, function(factor)
    bgi.wgan { data = make_discs(500, scale_size(40, factor)), rounds = 5, batch = 16 }
  end },
  { "pixels.conditional", "a conditional network on 200 fields of 40x40, 5 rounds", 10, 10, function(factor)
    train_conditional(make_discs(200, scale_size(40, factor)), 5)
  end },
  { "pixels.posterior", "HMC through a blur of 56x56, saved", 10, 10, function(factor)
    solve(scale_size(56, factor), function(field) return bgi.blur(field, 1) end, SHORT_CHAINS)
  end },
  { "pixels.conduction", "50 gradients of conduction on 100x100", 10 ^ 1.5, 12.5, function(factor)
    local size = scale_size(100, factor)
    run_gradients(bgi.forward.conduction { size = size, source = 1 }, size, 50)
  end },
  { "pixels.elasticity", "50 gradients of elasticity on 56x56", 10 ^ 1.5, 13, function(factor)
    local boundary = { { at = "top", down = 0, across = 0 }, { at = "bottom", down = 0.1 } }
    local size = scale_size(56, factor)
    run_gradients(bgi.forward.elasticity { size = size, boundary = boundary }, size, 50)
  end },
  { "pixels.radon", "50 gradients of 90 views of 128x128", 10, 10, function(factor)
    local size = scale_size(128, factor)
    local scan = bgi.forward.radon { size = size, angles_deg = bgi.linspace(0, 178, 90), detectors = size[1] }
    run_gradients(scan, size, 50)
  end },
  { "pixels.fire", "5 fires on 256x256", 12, 10, function(factor)
    local size = scale_size(256, factor)
    for _ = 1, 5 do
      bgi.fire.spread { fuel = bgi.ones(size), ignition = { size[1] // 2, size[1] // 2 }, head_m_per_h = 2000 }
    end
  end },
  { "fields.prior", "a prior from 10,000 fields of 28x28, 20 rounds", 10, 10, function(factor)
    bgi.wgan { data = make_discs(10000 * factor, { 28, 28 }), rounds = 20 }
  end },
  { "fields.conditional", "a conditional network on 5,000 fields of 28x28, 20 rounds", 10, 10, function(factor)
    train_conditional(make_discs(5000 * factor, { 28, 28 }), 20)
  end },
  { "draws.smc", "the default sampler's 20,000 evaluations on 28x28, saved", 10, 10, function(factor)
    solve({ 28, 28 }, bgi.sqrt, { budget = 20000 * factor, tolerance = 1e-3 })
  end },
  { "draws.nuts", "4 x 1,000 draws of NUTS on 28x28, saved", 10, 10, function(factor)
    solve({ 28, 28 }, bgi.sqrt, { method = "nuts", draws = 1000 * factor })
  end },
  { "draws.conditional", "2,000 draws of a conditional network on 28x28, saved", 10, 10, function(factor)
    local data = make_discs(100, { 28, 28 })
    train_conditional(data, 1):sample(bgi.sqrt(data:get(1)), { draws = 2000 * factor }):save(opt.out)
  end },
}

---@return number
local function get_peak_megabytes()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmHWM:%s*(%d+)" / 1024
end

---@param name string
---@param factor integer
---@return number seconds
---@return number megabytes
local function measure(name, factor)
  local _ <close>, directory = process.create_temporary_directory()
  local output = timing.run_program {
    "env", "BGI_CACHE=" .. directory, system.executable(), arg[0], name,
    "--factor", "" .. factor, "--out", directory, "--threads", "" .. opt.threads,
  }
  local seconds, megabytes = output:match "measured (%S+) (%S+)"
  return seconds + 0, megabytes + 0
end

if not opt.factor then
  print("| ten times the | usual job | usual, s | larger, s | growth | needs " ..
    "| usual, MB | larger, MB | growth | needs |")
  print "|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"
end
for _, job in ipairs(JOBS) do
  local name, description, expected_time_growth, expected_memory_growth, run = table.unpack(job)
  if opt.factor and name == opt[1] then
    local start, idle = timing.read_clock(), get_peak_megabytes()
    run(opt.factor)
    print(("measured %g %g"):format(timing.read_clock() - start, get_peak_megabytes() - idle))
  elseif not opt.factor and timing.is_chosen(name, opt) then
    local seconds, megabytes = measure(name, 1)
    local longer, larger = measure(name, 10)
    local times = ("%.2f | %.2f | %.1f | %.0f"):format(seconds, longer, longer / seconds, expected_time_growth)
    local memory = ("%.0f | %.0f | %.1f | %.0f"):format(megabytes, larger, larger / megabytes, expected_memory_growth)
    print(("| %s | %s | %s | %s |"):format(name:match "%a+", description, times, memory))
  end
end

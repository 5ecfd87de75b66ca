-- The CPU seconds, on one thread, until a posterior mean reaches a PSNR: 12-view CT of the heads in BGI_DATA.
-- The peer is azula's moment-matching sampler on the same weights. Each side doubles its draws until it reaches the
-- target, at several counts of steps and solver iterations. bgi's time includes compilation and the checks.

local bgi = require "bgi"
local prior_comparison = require "prior_comparison"
local process = require "bgi.core.process"
local system = require "bgi.core.system"
local timing = require "timing"

local options = bgi.options {
  model = { nil, "a trained prior, in place of training one with the defaults", value = "FILE" },
  psnr_db = { 29, "the target, for a peak of 1, averaged over the cases" },
  cases = { 4, "the number of test slices", kind = "count" },
  timeout = { 60, "the seconds for one case after which a side adds no draws", kind = "positive" },
  python = { nil, "an interpreter with PyTorch and azula, in place of that of peers/run", value = "FILE" },
}

local SIDE, VIEW_COUNT, DETECTOR_COUNT, NOISE_SD = 64, 12, 92, 0.25
local FIRST_CASE, MAX_DRAW_COUNT, PROBE_SIGMA = 9, 64, 0.3
local SETTINGS = { { steps = 32, iterations = 4 }, { steps = 16, iterations = 3 }, { steps = 8, iterations = 3 } }

local heads = prior_comparison.load_shared "/head-ct/head64.npz"
local prior = options.model and bgi.load_model(options.model) or bgi.train_diffusion { data = heads.train / 255 }
local truths = heads.test:slice({ FIRST_CASE, FIRST_CASE + options.cases - 1 }):cast "float64" / 255
local angles = bgi.linspace(0, 180 - 180 / VIEW_COUNT, VIEW_COUNT)
local scan = bgi.forward.radon { size = { SIDE, SIDE }, angles_deg = angles, detectors = DETECTOR_COUNT }
local noise = bgi.noise.gaussian { sd = NOISE_SD }
local data = noise:add(scan(truths), options.rng:fork "noise")

---@param setting { steps: integer, iterations: integer }
---@param timeout number the seconds for one case after which it adds no draws
---@return number seconds for one case; infinite if the target is not reached
local function time_bgi(setting, timeout)
  local draw_count = 2
  while draw_count <= MAX_DRAW_COUNT do
    local start, psnr_db = system.cpu_time(), 0
    for case = 1, #truths do
      local posterior = bgi.posterior { prior = prior, forward = scan, noise = noise, data = data[case] }
      local fit = posterior:sample {
        method = "moment_matching",
        draws = draw_count,
        steps = setting.steps,
        iterations = setting.iterations,
      }
      local mean = fit:mean()
      psnr_db = psnr_db - 10 * math.log(((mean - truths[case]) ^ 2):mean():item(), 10) / #truths
    end
    local seconds = (system.cpu_time() - start) / #truths
    local line = "bgi, %d steps of %d iterations, %d draws: %.2f dB in %.2f s"
    print(line:format(setting.steps, setting.iterations, draw_count, psnr_db, seconds))
    if psnr_db >= options.psnr_db then
      return seconds
    elseif 1.5 * seconds > timeout then
      break
    end
    draw_count = 2 * draw_count
  end
  return math.huge
end

---Writes the problem on the prior's internal scale, with the scan as a matrix.
---@param path string
local function save_problem(path)
  local offset = prior:decode(bgi.zeros { SIDE, SIDE })
  local gain = (prior:decode(bgi.ones { SIDE, SIDE }) - offset):mean()
  local unit_sinograms = bgi.eye(VIEW_COUNT * DETECTOR_COUNT):reshape { -1, VIEW_COUNT, DETECTOR_COUNT }
  local probe = prior:encode(truths[1]) + PROBE_SIGMA * options.rng:fork("probe"):normal { SIDE, SIDE }
  bgi.save(path, {
    matrix = gain * scan:adjoint(unit_sinograms):reshape { -1, SIDE * SIDE },
    data = data - scan(offset),
    truths = prior:encode(truths),
    gain = gain,
    noise_sd = bgi.tensor(NOISE_SD),
    data_sd = bgi.tensor(prior.sigma_data),
    probe = probe,
    probe_sigma = bgi.tensor(PROBE_SIGMA),
    denoised_probe = prior:denoise(probe, PROBE_SIGMA),
  })
end

---@return number seconds for one case; infinite if the target is not reached
local function time_peer()
  local _ <close>, directory = process.create_temporary_directory()
  local peers = arg[0]:gsub("[^/]*$", "peers/", 1)
  local model_path, problem_path = directory .. "/model.safetensors", directory .. "/problem.npz"
  prior:save(model_path)
  save_problem(problem_path)
  local output = timing.run_program {
    options.python or peers .. "run", options.python and peers .. "posterior_azula.py" or "--azula",
    model_path, problem_path, tostring(options.psnr_db), tostring(options.timeout),
  }
  io.write(output)
  return tonumber(output:match "the target in ([%d.]+) s") or math.huge
end

system.threads(1)
local seconds = math.huge
for _, setting in ipairs(SETTINGS) do
  seconds = math.min(seconds, time_bgi(setting, math.min(seconds, options.timeout)))
end
local peer_seconds = time_peer()
print(("%g dB: bgi %.2f s, azula %.2f s, %.2fx"):format(options.psnr_db, seconds, peer_seconds, peer_seconds / seconds))

-- A diffusion prior beside the empirical Gaussian and the MAP of tuned total variation, on fields from 0 to 1.

local bgi = require "bgi"

local TOTAL_VARIATION_WEIGHTS = { 2, 4, 8, 16, 32, 64 }

local prior_comparison = {}

function prior_comparison.load_shared(path)
  return bgi.load((os.getenv "BGI_DATA" or error("BGI_DATA must name the directory of the public data", 0)) .. path)
end

local function compute_psnr(estimate, truth)
  return -10 * math.log(((estimate - truth) ^ 2):mean():item(), 10)
end

-- Returns the mean PSNR of the MAP, with a peak of 1.
local function score_map(task, prior, fields, data)
  local posterior, psnr_db = bgi.posterior { prior = prior, forward = task.forward, noise = task.noise }, 0
  for case = 1, #fields do
    local map = posterior:map { data = data[case], method = "lbfgs", starts = 1, evaluations = 1500, seed = 1 }
    psnr_db = psnr_db + compute_psnr(bgi.clamp(map, 0, 1), fields[case]) / #fields
  end
  return psnr_db
end

local function score_total_variation(task, weight, fields, data)
  local options = { size = fields[1]:shape(), weight = weight, mean = 0.5, sd = 3, smoothing = 0.005 }
  return score_map(task, bgi.priors.total_variation(options), fields, data)
end

-- `task` has `forward`, which also takes a batch, `noise`, and optionally a `mask`. `setup` has the priors `diffusion`
-- and `gaussian`, the `draws` of the first, the test `cases`, and the `tuning_fields` and `rng` from which the weight
-- of total variation is chosen. With `skips_gaussian_draws` the Gaussian's mean is found as its MAP, which is faster.
function prior_comparison.print_scores(task, setup)
  local data, sampled_gaussian = {}, not setup.skips_gaussian_draws and setup.gaussian or nil
  local function simulate(field, rng)
    return task.noise:add(task.forward(field), rng) * (task.mask or 1)
  end
  local comparison = bgi.compare_priors {
    priors = { diffusion = setup.diffusion, gaussian = sampled_gaussian },
    forward = task.forward,
    noise = task.noise,
    fields = setup.cases,
    count = #setup.cases,
    simulate = function(field, rng)
      table.insert(data, simulate(field, rng))
      return data[#data]
    end,
    sample = { diffusion = { draws = setup.draws }, gaussian = sampled_gaussian and { draws = 64 } },
    metrics = { ["PSNR, peak 1"] = function(fit, truth) return compute_psnr(fit:mean(), truth) end },
  }
  print(comparison)
  local tuning_data, best = simulate(setup.tuning_fields, setup.rng:fork "tuning"), { psnr_db = -math.huge }
  for _, weight in ipairs(TOTAL_VARIATION_WEIGHTS) do
    local psnr_db = score_total_variation(task, weight, setup.tuning_fields, tuning_data)
    best = psnr_db > best.psnr_db and { psnr_db = psnr_db, weight = weight } or best
  end
  local psnr_db = score_total_variation(task, best.weight, setup.cases, data)
  print(("total variation, weight %g: PSNR %.2f dB"):format(best.weight, psnr_db))
  if not sampled_gaussian then
    print(("gaussian: PSNR %.2f dB"):format(score_map(task, setup.gaussian, setup.cases, data)))
  end
  return comparison
end

return prior_comparison

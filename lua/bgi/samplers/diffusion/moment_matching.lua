-- Posterior sampling under a diffusion prior for strong data: independent runs of the reverse process, with the
-- denoiser conditioned on the data by moment matching. It is exact for a Gaussian prior under a linear model, and
-- biased where the data leave separate modes. With a starting field, the forward model is linearized at the previous
-- conditional mean, which begins at that field and so follows its mode. A linear model's draws do not depend on it.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local conditioning = require "bgi.samplers.diffusion.conditioning"
local gauss_newton = require "bgi.samplers.diffusion.gauss_newton"
local noise_sd = require "bgi.samplers.diffusion.noise_sd"
local ops = require "bgi.tensor"
local process = require "bgi.samplers.diffusion.process"

local SETTINGS = {
  schedule = { first = 80, last = 0.006, center = 0.4, width = 3 },
  phase_schedule = { first = 80, last = 0.1, center = 2, width = 2 }, -- the cells have chosen their phases by its end
  step_count = 32,
  -- An unconverged solve biases the cells that are far from any data, so small fields spend their budget on iterations.
  iterations_times_side = 256, -- the side is the square root of the cell count
  min_iterations = 4,
  max_iterations = 16,
  inner_iteration_counts = { high_noise = 20, low_noise = 6, last = 6 }, -- the condition number falls with sigma
  high_noise = 0.4, -- in units of `sigma_data`
  pilot = { draws = 4, steps = 16, iterations = 4 },
  min_draws = 32,
  min_draws_of_large = 16,
  large_cell_count = 1 << 17,
  max_draws = 512,
  group_count = 8,
  -- A draw is rejected if its misfit exceeds the best one's, or 1, by this many SDs of the misfit of pure noise,
  rejection_significance = 6,
  min_rejected_excess = 0.25, -- and by at least this fraction
}

---@class (private) bgi.MomentMatchingRun: bgi.Run
---@field problem bgi.DiffusionProblem
---@field rng bgi.Rng
---@field steps bgi.ReverseStep[]
---@field step_index integer of the last completed step
---@field points bgi.Tensor one row for each draw
---@field means bgi.Tensor the conditional mean of each draw, at the last completed step
---@field compiled_mean bgi.Compiled
local MomentMatching = {}
MomentMatching.__index = MomentMatching

---@param problem bgi.DiffusionProblem
---@return integer
local function count_default_iterations(problem)
  local count = math.floor(SETTINGS.iterations_times_side / math.sqrt(problem.cell_count))
  return math.max(math.min(count, SETTINGS.max_iterations), SETTINGS.min_iterations)
end

---@param problem bgi.DiffusionProblem
---@return integer
local function count_default_draws(problem)
  local count = problem:count_affordable(SETTINGS.step_count * (count_default_iterations(problem) + 2))
  local min_count = problem.cell_count > SETTINGS.large_cell_count and SETTINGS.min_draws_of_large or SETTINGS.min_draws
  count = math.max(math.min(count, SETTINGS.max_draws), min_count)
  return math.ceil(count / SETTINGS.group_count) * SETTINGS.group_count
end

---@param problem bgi.DiffusionProblem
---@param settings table
---@param rng bgi.Rng
---@param start bgi.Tensor a point with the initial noise SDs
---@return bgi.MomentMatchingRun
local function start_run(problem, settings, rng, start)
  local self = setmetatable({ problem = problem, rng = rng, step_index = 0 }, MomentMatching)
  local iteration_count = settings.iterations or count_default_iterations(problem)
  local schedule = problem.prior.phases and SETTINGS.phase_schedule or SETTINGS.schedule
  self.steps = process.make_steps(schedule, settings.steps or SETTINGS.step_count, problem.prior.sigma_data)
  local count = settings.draws or count_default_draws(problem)
  local noise = problem:draw_noise(count, self.steps[1].sigma, rng:fork "start")
  self.points = problem:restore_noise_sds(noise, start)
  self.means = problem.start and problem:restore_noise_sds(problem.start + 0 * noise, start) or self.points
  self.compiled_mean = compile.compile(function(point, previous_mean, sigma, stage, state, step_rng)
    -- Precise data resolve detail below the last noise level, whose variance a conditional mean would lack.
    local conditioned = conditioning.condition(problem, point, sigma, state, {
      iteration_count = iteration_count,
      inner_iteration_count = SETTINGS.inner_iteration_counts[stage],
      linearization_point = problem.start and problem:clamp(previous_mean),
      rng = stage == "last" and step_rng or nil,
    })
    return stage == "last" and conditioned.mean or noise_sd.update(problem, conditioned.mean, conditioned, step_rng)
  end)
  return self
end

---Runs a few short chains of the reverse process, to estimate the noise.
---@param problem bgi.DiffusionProblem
---@param rng bgi.Rng
---@param start? bgi.Tensor a point with the initial noise SDs (default: their medians)
---@return bgi.Tensor points one in each row
function MomentMatching.run_pilot(problem, rng, start)
  local run = start_run(problem, SETTINGS.pilot, rng, start or ops.zeros { problem.dimension })
  repeat until not run:step()
  return problem:clamp(run.points)
end

---@param problem bgi.DiffusionProblem
---@param settings table
---@param rng bgi.Rng
---@return bgi.MomentMatchingRun
function MomentMatching.new(problem, settings, rng)
  return start_run(problem, settings, rng, noise_sd.find_start(problem, function(start, index)
    return MomentMatching.run_pilot(problem, rng:fork("pilot"):fork(index), start)
  end))
end

---Returns the conditional mean of each draw. Where the forward model fails, it is the prior's alone.
---@private
---@param sigma number
---@param rng bgi.Rng
---@return bgi.Tensor
function MomentMatching:compute_means(sigma, rng)
  local problem, points = self.problem, self.points
  local stage = sigma > SETTINGS.high_noise * problem.prior.sigma_data and "high_noise" or "low_noise"
  stage = self.step_index == #self.steps and "last" or stage
  local function condition_rows(rows, previous_means)
    problem:count_evaluations(#rows)
    local each = compile.each
    return self.compiled_mean(each(rows), each(previous_means), sigma, stage, problem.likelihood.state, rng)
  end
  local succeeded, means = pcall(condition_rows, points, self.means)
  if succeeded and arrays.is_all_finite(means) then
    return means
  end
  local denoised = problem:denoise_rows(points, sigma)
  local indices = problem:find_valid_rows(denoised)
  means = condition_rows(points:take(indices), denoised:take(indices))
  for row, index in ipairs(indices) do
    if arrays.is_all_finite(means[row]) then
      denoised:set(index, means[row])
    else
      problem:add_failures(1, "the forward model's gradient is not finite")
    end
  end
  return denoised
end

---@return boolean has_more
function MomentMatching:step()
  self.step_index = self.step_index + 1
  local step, rng = self.steps[self.step_index], self.rng:fork(self.step_index)
  local means = self:compute_means(step.sigma, rng:fork "conditioning")
  self.points, self.means = self.problem:advance_rows(step, self.points, means, self.means, rng), means
  return self.step_index < #self.steps
end

---@return bgi.SamplerStatus
function MomentMatching:status()
  local note = ("moment matching, step %d of %d"):format(self.step_index, #self.steps)
  return { fraction = self.step_index / #self.steps, note = note }
end

---@return table
function MomentMatching:state()
  local scalars = { step_index = self.step_index, counts = self.problem:get_counts() }
  return { tensors = { points = self.points, means = self.means }, scalars = scalars }
end

---@param state table
function MomentMatching:restore(state)
  self.points, self.means = state.tensors.points, state.tensors.means
  self.step_index = math.tointeger(state.scalars.step_index) --[[@as integer]]
  self.problem:restore_counts(state.scalars.counts)
end

---Removes the draws that ended in a mode of negligible likelihood. The rest keep groups of equal size.
---@param problem bgi.DiffusionProblem
---@param points bgi.Tensor
---@param misfits bgi.Tensor of each
---@return bgi.Tensor points all of them if too few would remain, so that the checks report it
local function reject_unfit_draws(problem, points, misfits)
  local indices = {}
  local excess = SETTINGS.rejection_significance / math.sqrt(2 * problem.observed_count)
  local max_misfit = math.max(misfits:min():item(), 1) * (1 + math.max(excess, SETTINGS.min_rejected_excess))
  for index, misfit in ipairs(misfits:totable()) do
    indices[#indices + 1] = misfit <= max_misfit and index or nil
  end
  if #indices == #points or #indices < math.max(SETTINGS.group_count, #points / 4) then
    return points
  end
  problem.diagnostics.rejected_draws = #points - #indices
  return points:take(indices):slice { 1, #indices - #indices % SETTINGS.group_count }
end

---@param problem bgi.DiffusionProblem
---@param points bgi.Tensor at the end of the reverse process
---@return bgi.Tensor
local function fit_draws_to_data(problem, points)
  for _, observation in ipairs(problem.likelihood.observations) do
    if observation.noise.is_heavy_tailed then -- outliers raise the misfit of the true field too
      return points
    end
  end
  return reject_unfit_draws(problem, gauss_newton.refine(problem, points, problem.diagnostics))
end

---@return bgi.SamplerResult
function MomentMatching:result()
  local problem = self.problem
  local points = problem:clamp(self.points)
  local valid_points = points:take(problem:find_valid_rows(points))
  points = fit_draws_to_data(problem, valid_points)
  local result = problem:make_result(points)
  result.method, result.approximation = "moment_matching", "moment matching"
  result.group_count = #points % SETTINGS.group_count == 0 and SETTINGS.group_count or nil
  if not result.group_count then -- the errors of independent Gaussian draws
    result.diagnostics.mean_error, result.diagnostics.sd_error = (#points) ^ -0.5, math.max(2 * #points - 2, 1) ^ -0.5
  end
  result.convergence.advice = ("raise `draws` from %d"):format(#valid_points)
  result.convergence.has_independent_draws = true
  return result
end

return MomentMatching

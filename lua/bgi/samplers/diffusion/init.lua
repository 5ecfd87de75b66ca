-- The samplers for a diffusion prior, and the default that chooses between them. SMC is exact, so it runs wherever the
-- information in the data is within reach of its particles. Moment matching serves stronger data, and takes over if the
-- particles degenerate.

local MomentMatching = require "bgi.samplers.diffusion.moment_matching"
local Problem = require "bgi.samplers.diffusion.problem"
local ReverseSmc = require "bgi.samplers.diffusion.reverse_smc"
local check = require "bgi.util.check"
local fitted_noise = require "bgi.likelihood.fitted_noise"
local interface = require "bgi.samplers.prior_interface"
local tree = require "bgi.util.tree"
local twist = require "bgi.samplers.diffusion.twist"

local SETTINGS = {
  particles_per_nat = 100,
  max_information = 20, -- in nats
  -- Moment matching improves with the information, so SMC must retain (information / this)^2 effective ancestors.
  information_per_root_ancestor = 4,
  pilot_count = 32,
  pilot_step_count = 6,
  min_step_count = 4,
  noise_iteration_count = 8,
}

local SMC_OPTIONS = { steps = { "count" }, particles = { "count" } }
local MOMENT_MATCHING_OPTIONS = {
  steps = { "count" },
  draws = { "count" },
  iterations = { "count" },
  start = { "tensor|list" },
}

---@class (private) bgi.SwitchingRun: bgi.Run
---@field run bgi.ReverseSmcRun|bgi.MomentMatchingRun
---@field start_fallback? fun(): bgi.MomentMatchingRun nil once moment matching runs
---@field min_ancestor_count number below which moment matching takes over
local SwitchingRun = {}
SwitchingRun.__index = SwitchingRun

---@private
function SwitchingRun:switch()
  self.run, self.start_fallback = self.start_fallback(), nil
end

---@return boolean has_more
function SwitchingRun:step()
  local has_more = self.run:step()
  local smc = self.start_fallback and self.run --[[@as bgi.ReverseSmcRun]]
  if smc and (smc:has_degenerated() or smc:count_ancestors() < self.min_ancestor_count) then
    self:switch()
    return true
  end
  return has_more
end

---@return bgi.SamplerStatus
function SwitchingRun:status()
  return self.run:status()
end

---@return table
function SwitchingRun:state()
  local state = self.run:state()
  state.scalars.has_switched = self.start_fallback == nil
  return state
end

---@param state table
function SwitchingRun:restore(state)
  if state.scalars.has_switched then
    self:switch()
  end
  self.run:restore(state)
end

---@return bgi.SamplerResult
function SwitchingRun:result()
  return self.run:result()
end

---@param problem bgi.DiffusionProblem
---@param settings table
---@param rng bgi.Rng
---@return boolean
local function has_weak_data(problem, settings, rng)
  local particle_count = ReverseSmc.count_particles(problem, settings)
  if not settings.particles and not ReverseSmc.is_affordable(problem) then
    return false
  end
  local pilot_draws = twist.draw_references(problem, SETTINGS.pilot_count, SETTINGS.pilot_step_count, rng:fork "pilot")
  local max_information = math.min(particle_count / SETTINGS.particles_per_nat, SETTINGS.max_information)
  problem.diagnostics.information_nats = twist.estimate_information(problem, pilot_draws)
  return problem.diagnostics.information_nats <= max_information
end

---@param problem bgi.DiffusionProblem
---@param settings table
---@param rng bgi.Rng
---@return bgi.Run
local function start_default(problem, settings, rng)
  local function start_moment_matching()
    return MomentMatching.new(problem, settings, rng)
  end
  if not problem.allows_gradient then
    return ReverseSmc.new(problem, settings, rng)
  elseif problem.start or not has_weak_data(problem, settings, rng) then
    return start_moment_matching()
  end
  return setmetatable({
    run = ReverseSmc.new(problem, settings, rng),
    start_fallback = start_moment_matching,
    min_ancestor_count = (problem.diagnostics.information_nats / SETTINGS.information_per_root_ancestor) ^ 2,
  }, SwitchingRun)
end

---Fits noise models to the residuals of short runs of moment matching, by stochastic expectation-maximization.
---@param problem bgi.DiffusionProblem
---@param rng bgi.Rng
local function fit_noise(problem, rng)
  local likelihood = problem.likelihood
  if not problem.allows_gradient then
    check.raise_error "sample: fitted noise requires a forward model with a gradient"
  end
  local pilot_draws = twist.draw_references(problem, SETTINGS.pilot_count, SETTINGS.pilot_step_count, rng)
  local prior_predictions = problem:predict_rows(pilot_draws)
  fitted_noise.initialize(likelihood, prior_predictions)
  for iteration = 1, SETTINGS.noise_iteration_count do
    local points = MomentMatching.run_pilot(problem, rng:fork(iteration))
    if iteration > SETTINGS.noise_iteration_count - 2 then -- a mean of draws converges faster, but fits some noise
      points = points:slice { 1, 1 }
    end
    fitted_noise.refit(likelihood, problem:predict_rows(points), problem.diagnostics)
  end
  fitted_noise.measure_signal_fractions(likelihood, prior_predictions, problem.diagnostics)
end

---@param name string
---@param options table<string, bgi.OptionSpec>
---@param start fun(problem: bgi.DiffusionProblem, settings: table, rng: bgi.Rng): bgi.Run
---@return bgi.SamplerDefinition
local function define_sampler(name, options, start)
  return {
    name = name,
    options = options,
    requires = { prior = { "denoise" }, gradient = start == MomentMatching.new },
    get_priority = start == start_default and function()
      return 5
    end or nil,
    new = function(problem, settings, rng)
      if (settings.steps or math.huge) < SETTINGS.min_step_count then
        check.raise_error("sample: steps is %d, expected at least %d", settings.steps, SETTINGS.min_step_count)
      end
      local diffusion_problem = Problem.new(problem)
      if settings.start and not diffusion_problem.allows_gradient then
        check.raise_error "sample: under a diffusion prior, `start` requires the forward model's gradient"
      elseif settings.start then
        diffusion_problem:set_start(interface.take_start(problem.prior, settings) --[[@as bgi.Tensor]])
      end
      if problem.likelihood.has_fitted_noise then
        fit_noise(diffusion_problem, rng:fork "fitted noise")
      end
      return start(diffusion_problem, settings, rng)
    end,
  }
end

return {
  define_sampler("diffusion", tree.merge(tree.merge({}, SMC_OPTIONS), MOMENT_MATCHING_OPTIONS), start_default),
  define_sampler("moment_matching", MOMENT_MATCHING_OPTIONS, MomentMatching.new),
  define_sampler("reverse_smc", SMC_OPTIONS, ReverseSmc.new),
}

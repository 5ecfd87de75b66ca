-- From a prepared run to the sampler that a script steps.

local Checkpoint = require "bgi.samplers.checkpoint"
local Runner = require "bgi.samplers.runner"
local make_fit = require "bgi.posterior.make_fit"
local system = require "bgi.core.system"

---@param plan bgi.RunPlan with its data and its digest; it can be started only once
---@return bgi.Sampler
local function start_run(plan)
  local problem, settings, rng = plan.problem, plan.settings, plan.rng
  local run = plan.sampler.new(problem, settings, rng)
  local setup_s = system.now() - plan.start_time
  return Runner.new(run, function(result, elapsed_s)
    local resume_time = system.now()
    result = problem:apply_model_errors(result, rng)
    local timings = { setup_s = setup_s, sampling_s = elapsed_s + system.now() - resume_time }
    return make_fit(problem, result, settings, timings)
  end, run.state and Checkpoint.open(run, plan.digest, settings.checkpoint_s))
end

return start_run

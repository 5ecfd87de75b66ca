-- Posterior sampling under a diffusion prior for weak data: sequential Monte Carlo over the prior's own reverse
-- process. The weights are ratios of a twisting function that becomes the likelihood at the last step, so the result is
-- exact in the limit of many particles. The particles that it needs grow with the information in the data.

local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local process = require "bgi.samplers.diffusion.process"
local tree = require "bgi.util.tree"
local twist = require "bgi.samplers.diffusion.twist"

local SETTINGS = {
  schedule = { first = 120, last = 0.01, center = 1.5, width = 3.5 },
  step_count = 48,
  min_particles = 256,
  max_particles = 8192,
  reference_count = 64,
  reference_step_count = 12,
  min_sigma = 1e-6, -- in units of `sigma_data`
  max_final_information = 0.1, -- in nats; the schedule is extended until the last step has less to weigh
  min_effective_fraction = 0.5, -- of the particles, below which they are resampled
  min_ancestors = 3, -- effective, below which the particles have degenerated
  initial_sd_moves = 32,
  group_count = 8,
}

---@class (private) bgi.Particles
---@field points bgi.Tensor
---@field denoised bgi.Tensor
---@field previous_denoised bgi.Tensor
---@field log_twists bgi.Tensor
---@field log_weights bgi.Tensor
---@field ancestors bgi.Tensor the index of each particle's ancestor at the first step, in ascending order

---@class (private) bgi.ReverseSmcRun: bgi.Run
---@field problem bgi.DiffusionProblem
---@field rng bgi.Rng
---@field references bgi.Tensor
---@field compiled_twist bgi.Compiled
---@field steps bgi.ReverseStep[]
---@field step_index integer of the last completed step
---@field particles bgi.Particles
---@field log_evidence number
local ReverseSmc = {}
ReverseSmc.__index = ReverseSmc

---@param problem bgi.DiffusionProblem
---@param settings table
---@return integer
function ReverseSmc.count_particles(problem, settings)
  local affordable_count = problem:count_affordable(SETTINGS.step_count)
  local default_count = math.max(math.min(affordable_count, SETTINGS.max_particles), SETTINGS.min_particles)
  return math.ceil((settings.particles or default_count) / SETTINGS.group_count) * SETTINGS.group_count
end

---@param problem bgi.DiffusionProblem
---@return boolean is_affordable whether the smallest run costs at most twice the default budget
function ReverseSmc.is_affordable(problem)
  return 2 * problem:count_affordable(SETTINGS.step_count) >= SETTINGS.min_particles
end

---Precise data resolve detail below the usual last noise level.
---@private
---@param step_count integer
---@return bgi.ReverseStep[]
function ReverseSmc:make_steps(step_count)
  local schedule, sigma_data = tree.merge({}, SETTINGS.schedule), self.problem.prior.sigma_data
  while schedule.last > SETTINGS.min_sigma do
    local sigma = schedule.last * sigma_data
    local _, information = twist.estimate_modes(self.problem, self.references, sigma, self.rng:fork "last")
    if information <= SETTINGS.max_final_information then
      break
    end
    schedule.last, step_count = schedule.last / 3, step_count + 4
  end
  return process.make_steps(schedule, step_count, sigma_data)
end

---@param problem bgi.DiffusionProblem
---@param settings table
---@param rng bgi.Rng
---@return bgi.ReverseSmcRun
function ReverseSmc.new(problem, settings, rng)
  local self = setmetatable({ problem = problem, rng = rng, step_index = 0, log_evidence = 0 }, ReverseSmc)
  local count = ReverseSmc.count_particles(problem, settings)
  self.references =
    twist.draw_references(problem, SETTINGS.reference_count, SETTINGS.reference_step_count, rng:fork "references")
  self.compiled_twist, self.steps = twist.compile(problem), self:make_steps(settings.steps or SETTINGS.step_count)
  local points, zeros = problem:draw_noise(count, self.steps[1].sigma, rng:fork "start"), ops.zeros { count }
  self.particles = {
    points = points,
    denoised = points,
    previous_denoised = points,
    log_twists = zeros,
    log_weights = zeros,
    ancestors = ops.linspace(1, count, count),
  }
  return self
end

---Returns the log of the twisting function of the current step, as a function of a batch of denoised points.
---@private
---@param rng bgi.Rng
---@return fun(denoised: bgi.Tensor): bgi.Tensor
function ReverseSmc:make_twist(rng)
  local problem = self.problem
  local references = problem:restore_noise_sds(self.references, self.particles.denoised:mean(1))
  local modes = twist.estimate_modes(problem, references, self.steps[self.step_index].sigma, rng)
  local arguments = { modes = self.step_index < #self.steps and modes or 0 * modes, state = problem.likelihood.state }
  return function(denoised)
    return problem:evaluate_rows(self.compiled_twist, denoised, arguments)
  end
end

---A random-walk Metropolis move of the unknown noise SDs, which leaves the current target invariant.
---@private
---@param compute_log_twists fun(denoised: bgi.Tensor): bgi.Tensor
---@param rng bgi.Rng
function ReverseSmc:move_noise_sds(compute_log_twists, rng)
  local particles, sigma_data = self.particles, self.problem.prior.sigma_data
  for _, unknown in ipairs(self.problem.unknown_sds) do
    local current = particles.denoised:slice({}, unknown.coordinate)
    local proposed = current + 2 * math.max(current:sd():item(), 1e-3 * sigma_data) * rng:normal { #current }
    local log_twists = compute_log_twists(particles.denoised:set({}, unknown.coordinate, proposed))
    local log_ratios = log_twists - particles.log_twists + (current ^ 2 - proposed ^ 2) / (2 * sigma_data ^ 2)
    local is_accepted = ops.less(ops.log(rng:uniform(0, 1, { #current })), log_ratios)
    particles.denoised:set({}, unknown.coordinate, ops.where(is_accepted, proposed, current))
    particles.log_twists = ops.where(is_accepted, log_twists, particles.log_twists)
  end
end

---The first points hold no information about the field, so the noise SDs can reach their first target by Metropolis
---moves. Weighting their prior draws would discard most particles.
---@private
---@param rng bgi.Rng
---@return fun(denoised: bgi.Tensor): bgi.Tensor compute_log_twists of the last moves
function ReverseSmc:equilibrate_noise_sds(rng)
  local compute_log_twists = nil
  for move = 0, SETTINGS.initial_sd_moves - 1 do
    if move % (SETTINGS.initial_sd_moves // 4) == 0 then
      compute_log_twists = self:make_twist(rng)
      self.particles.log_twists = compute_log_twists(self.particles.denoised)
    end
    self:move_noise_sds(compute_log_twists, rng)
  end
  return compute_log_twists
end

---Systematic resampling, which keeps the descendants of one particle adjacent.
---@private
---@param weights bgi.Tensor with a sum of 1
---@param rng bgi.Rng
function ReverseSmc:resample(weights, rng)
  local indices, offset, cumulative_weight, last_index = {}, rng:uniform(0, 1), 0, 1
  for index, weight in ipairs(weights:totable()) do
    cumulative_weight, last_index = cumulative_weight + weight, weight > 0 and index or last_index
    while #indices < #weights and (#indices + offset < cumulative_weight * #weights or index == #weights) do
      indices[#indices + 1] = last_index
    end
  end
  self.particles = tree.map(self.particles, function(rows)
    return rows:take(indices)
  end)
  self.particles.log_weights = ops.zeros { #weights }
end

---@private
---@param log_twists bgi.Tensor
---@param rng bgi.Rng
function ReverseSmc:reweight(log_twists, rng)
  local particles = self.particles
  local is_alive = ops.greater(particles.log_weights + particles.log_twists, -math.huge)
  local log_weights = ops.where(is_alive, particles.log_weights + log_twists - particles.log_twists, -math.huge)
  if log_weights:max():item() == -math.huge then
    local message = "sample: the model fails at all %d particles, because %s"
    check.raise_error(message, #log_weights, self.problem.failure_reason)
  end
  local log_total = ops.logsumexp(log_weights)
  self.log_evidence = self.log_evidence + (log_total - ops.logsumexp(particles.log_weights)):item()
  particles.log_weights, particles.log_twists = log_weights, log_twists
  local weights = ops.exp(log_weights - log_total)
  if (weights ^ 2):sum():item() * #weights > 1 / SETTINGS.min_effective_fraction or self.step_index == #self.steps then
    self:resample(weights, rng)
  end
end

---@return boolean has_more
function ReverseSmc:step()
  self.step_index = self.step_index + 1
  local problem, step, rng = self.problem, self.steps[self.step_index], self.rng:fork(self.step_index)
  self.particles.previous_denoised = self.particles.denoised
  self.particles.denoised = problem:denoise_rows(self.particles.points, step.sigma)
  local is_equilibrating = self.step_index == 1 and problem.unknown_sds[1]
  local compute_log_twists = is_equilibrating and self:equilibrate_noise_sds(rng) or self:make_twist(rng)
  self:reweight(compute_log_twists(self.particles.denoised), rng)
  self:move_noise_sds(compute_log_twists, rng)
  local particles = self.particles
  particles.points = problem:advance_rows(step, particles.points, particles.denoised, particles.previous_denoised, rng)
  return self.step_index < #self.steps
end

---Returns the effective number of first-step particles that have descendants.
---@return number
function ReverseSmc:count_ancestors()
  local ancestors, square_sum, first_index = self.particles.ancestors:totable(), 0, 1
  for index, ancestor in ipairs(ancestors) do
    if ancestor ~= ancestors[index + 1] then
      square_sum, first_index = square_sum + (index - first_index + 1) ^ 2, index + 1
    end
  end
  return (#ancestors) ^ 2 / square_sum
end

---@return boolean
function ReverseSmc:has_degenerated()
  return self:count_ancestors() < SETTINGS.min_ancestors
end

---@return bgi.SamplerStatus
function ReverseSmc:status()
  local note = ("SMC, step %d of %d"):format(self.step_index, #self.steps)
  return { fraction = self.step_index / #self.steps, note = note }
end

---@return table
function ReverseSmc:state()
  local scalars = { step_index = self.step_index, log_evidence = self.log_evidence, counts = self.problem:get_counts() }
  return { tensors = tree.merge({}, self.particles), scalars = scalars }
end

---@param state table
function ReverseSmc:restore(state)
  self.particles, self.log_evidence = state.tensors, state.scalars.log_evidence
  self.step_index = math.tointeger(state.scalars.step_index) --[[@as integer]]
  self.problem:restore_counts(state.scalars.counts)
end

---Adjacent particles share ancestors, so contiguous groups are nearly independent of each other.
---@return bgi.SamplerResult
function ReverseSmc:result()
  local result, ancestor_count = self.problem:make_result(self.particles.points), self:count_ancestors()
  result.method, result.group_count, result.diagnostics.ancestors = "reverse_smc", SETTINGS.group_count, ancestor_count
  result.convergence.advice = ("raise `particles` from %d"):format(#result.draws)
  if not self.problem.unknown_sds[1] then
    result.diagnostics.log_evidence, result.diagnostics.log_evidence_error = self.log_evidence, ancestor_count ^ -0.5
  end
  if self:has_degenerated() then
    local message = "the %d particles descend from %.1f effective ancestors, so the data are too precise for this "
      .. "method or conflict with the prior; raise `particles`, or use the method 'moment_matching'"
    result.warnings = { message:format(#result.draws, ancestor_count) }
  end
  return result
end

return ReverseSmc

-- The default sampler of a latent vector: rounds of tempered sequential Monte Carlo, until independent groups of
-- particles agree on the mean and SD maps or the budget is spent. A round carries new particles from the prior to the
-- posterior, and then draws pools of them there. The error so far sets the size of the next round, and the draws of
-- all rounds are concatenated group by group.

local Moments = require "bgi.fit.moments"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local core_samplers = require "bgi.core.samplers"
local define_latent_sampler = require "bgi.samplers.latent.definition"
local ops = require "bgi.tensor"

local SETTINGS = {
  snapshots = 4, -- draws of each particle in a pool
  target_ess_fraction = 0.4, -- the effective sample size that a temperature increment retains
  min_groups = 2,
  min_group_size = 4,
  base_budget = 220000, -- evaluations, up to `base_dimension`; it grows with the square root beyond
  base_dimension = 16,
  reserve_factor = 4, -- the default budget grows by this while the error is too large by `large_excess`
  large_excess = 1.5,
  sd_tolerance_factor = 1.5, -- rare fields make the SD map converge more slowly than the mean
  growth_margin = 1.2, -- on the work that the error so far predicts
  effort_exponent = 0.2, -- the part of a round's growth, on a log scale, that goes to moves
  max_effort = 1000,
  max_pool_elements = 1 << 23,
  max_retained_elements = 1 << 25,
  max_unfinished_fraction = 0.99,
}

---@class (private) bgi.SmcRun: bgi.Run
---@field space bgi.LatentSpace
---@field settings table
---@field max_evaluations integer the budget with its reserve
---@field rng bgi.Rng
---@field moments bgi.Moments
---@field core? any the round in progress
---@field round { particles: integer, effort: number, stages: integer, pools: integer, first_temperature?: number }
---@field pools bgi.Tensor[] each groups x draws x dimension
---@field log_likelihoods bgi.Tensor[] of each pool
---@field evidences { weight: number, logs: number[] }[] of each round
---@field totals table over the finished rounds
local Smc = {}
Smc.__index = Smc

---@param space bgi.LatentSpace
---@param settings table
---@param rng bgi.Rng
---@param problem bgi.Problem
---@return bgi.SmcRun
local function start_run(space, settings, rng, problem)
  if settings.groups < SETTINGS.min_groups or settings.particles < SETTINGS.min_group_size * settings.groups then
    local message = "sample: SMC needs at least %d groups of %d particles, but groups is %d and particles is %d"
    check.raise_error(message, SETTINGS.min_groups, SETTINGS.min_group_size, settings.groups, settings.particles)
  end
  local explicit_budget, growth = settings.budget, math.sqrt(math.max(space.dimension / SETTINGS.base_dimension, 1))
  settings.budget = explicit_budget or math.floor(SETTINGS.base_budget * growth)
  return setmetatable({
    max_evaluations = explicit_budget or SETTINGS.reserve_factor * settings.budget,
    space = space,
    settings = settings,
    rng = rng,
    moments = Moments.new(arrays.count_elements(problem.prior.shape), space.omitted_variance),
    round = { particles = settings.particles // settings.groups, effort = settings.effort, stages = 0, pools = 0 },
    pools = {},
    log_likelihoods = {},
    evidences = {},
    totals = { evaluations = 0, failures = 0, rounds = 0, particles = 0 },
  }, Smc)
end

---@private
function Smc:start_round()
  self.core = core_samplers.smc(self.space:make_density(self.space.uses_gradient), self.rng:fork(self.totals.rounds), {
    groups = self.settings.groups,
    particles = self.round.particles,
    snapshots = SETTINGS.snapshots,
    target_ess_fraction = SETTINGS.target_ess_fraction,
    effort = self.round.effort,
  })
end

---@private
---@param positions bgi.Tensor one draw per row
---@param log_likelihoods bgi.Tensor
function Smc:add_pool(positions, log_likelihoods)
  local group_count = self.settings.groups
  self.moments:add(function(indices)
    return self.space:get_fields(positions:take(indices))
  end, #positions, group_count)
  table.insert(self.pools, positions:reshape { group_count, -1, self.space.dimension })
  table.insert(self.log_likelihoods, log_likelihoods:reshape { group_count, -1 })
end

---@private
---@param cost integer evaluations in the last round
---@param excess number the error over the tolerance
function Smc:plan_round(cost, excess)
  local settings, spent, round = self.settings, self.totals.evaluations, self.round
  local max_growth = ((spent + cost <= settings.budget and settings.budget or self.max_evaluations) - spent) / cost
  local growth = math.min(math.max(1, (SETTINGS.growth_margin * excess ^ 2 - 1) * spent / cost), max_growth)
  local max_particles = SETTINGS.max_pool_elements // (settings.groups * SETTINGS.snapshots * self.space.dimension)
  local particles = math.floor(round.particles * growth ^ (1 - SETTINGS.effort_exponent))
  particles = math.max(math.min(particles, max_particles), round.particles)
  local effort = math.min(round.effort * growth * round.particles / particles, SETTINGS.max_effort)
  self.round = { particles = particles, effort = effort, stages = 0, pools = 0 }
end

---@private
---@param status table of the round
function Smc:finish_round(status)
  local totals, round = self.totals, self.round
  self.core = nil
  totals.reason = totals.failures > 0 and totals.reason or status.reason
  totals.evaluations, totals.failures = totals.evaluations + status.evaluations, totals.failures + status.failures
  totals.rounds, totals.particles = totals.rounds + 1, totals.particles + round.particles * self.settings.groups
  totals.temperatures = round.stages - round.pools + 1
  table.insert(self.evidences, { weight = round.particles, logs = status.log_evidence:totable() })
end

---Chooses between stopping, another pool and another round. Pools are cheap, but only a new round can correct the
---weights of modes. So while the mean has not converged, or a rare mode keeps the SD's error large, a round spends only
---as many stages on pools as it spent on tempering.
---@private
---@param status table of the round
---@return boolean has_more
function Smc:choose_next_step(status)
  local totals, round = self.totals, self.round
  totals.mean_error, totals.sd_error = self.moments:compute_errors()
  local tolerance, element_count = self.settings.tolerance, 0
  for _, pool in ipairs(self.pools) do
    element_count = element_count + pool:count()
  end
  local excess = math.max(totals.mean_error, totals.sd_error / SETTINGS.sd_tolerance_factor) / tolerance
  local is_large = excess > SETTINGS.large_excess
  local limit = is_large and self.max_evaluations or self.settings.budget
  local remaining = limit - totals.evaluations - status.evaluations
  local has_more = excess > 1 and remaining > status.evaluations / round.stages / 2
    and element_count < SETTINGS.max_retained_elements
  local round_excess = is_large and excess or totals.mean_error / tolerance
  if has_more and (2 * round.pools <= round.stages or round_excess <= 1 or remaining < status.evaluations) then
    return true
  end
  self:finish_round(status)
  if has_more then
    self:plan_round(status.evaluations, round_excess)
  end
  return has_more
end

---@return boolean has_more
function Smc:step()
  local round = self.round
  if not self.core then
    self:start_round()
    return true
  end
  self.core:step()
  round.stages = round.stages + 1
  local status = self.core:get_status()
  if status.temperature < 1 then
    round.first_temperature = round.first_temperature or status.temperature > 0 and status.temperature or nil
    return true
  end
  self:add_pool(self.core:get_points())
  round.pools = round.pools + 1
  return self:choose_next_step(status)
end

---Estimates the evaluations of the whole run. The first round reaches the posterior whatever the budget, and its
---temperature rises about geometrically. Later rounds are planned within the budget.
---@private
---@param status table of the round
---@return number
function Smc:estimate_total_evaluations(status)
  local spent, round = self.totals.evaluations + status.evaluations, self.round
  local limit = spent < self.settings.budget and self.settings.budget or self.max_evaluations
  if status.temperature >= 1 or self.totals.rounds > 0 then
    return math.max(limit, spent)
  end
  local log_first = round.first_temperature and math.log(round.first_temperature)
  local round_fraction = log_first and 1 - math.log(status.temperature) / log_first or 0
  return math.max(limit, self.totals.evaluations + status.evaluations / math.max(round_fraction, 0.01))
end

---@return bgi.SamplerStatus
function Smc:status()
  local status = self.core and self.core:get_status() or { evaluations = 0, failures = 0, temperature = 1 }
  local expected_total = self:estimate_total_evaluations(status)
  status.evaluations = status.evaluations + self.totals.evaluations
  status.failures = status.failures + self.totals.failures
  status.fraction = math.min(status.evaluations / expected_total, SETTINGS.max_unfinished_fraction)
  status.note = ("round %d, temperature %.2g"):format(self.totals.rounds + (self.core and 1 or 0), status.temperature)
  return status
end

---@return table
function Smc:state()
  local tensors = { core = self.core and self.core:serialize() }
  for index, pool in ipairs(self.pools) do
    tensors["pool" .. index], tensors["log_likelihoods" .. index] = pool, self.log_likelihoods[index]
  end
  local scalars = { round = self.round, totals = self.totals, evidences = self.evidences, pool_count = #self.pools }
  return { tensors = tensors, scalars = scalars }
end

---@param state table
function Smc:restore(state)
  local tensors, scalars = state.tensors, state.scalars
  self.round, self.totals, self.evidences = scalars.round, scalars.totals, scalars.evidences
  for index = 1, scalars.pool_count do
    self:add_pool(tensors["pool" .. index]:reshape { -1, self.space.dimension }, tensors["log_likelihoods" .. index])
  end
  if tensors.core then
    self:start_round()
    self.core:serialize(tensors.core)
  end
end

---Each group's evidence is an unbiased estimate, so they are averaged before the logarithm. The error is that of a mean
---of log-normals (Fenton, 1960), plus the shortfall of the average from their expectation. Groups that all miss the
---long tail agree too well, so their variance is raised by one standard error.
---@private
---@return number log_evidence
---@return number standard_error
function Smc:estimate_evidence()
  local terms, group_count = {}, self.settings.groups
  for index, round in ipairs(self.evidences) do
    terms[index] = ops.tensor(round.logs) + math.log(round.weight * group_count / self.totals.particles)
  end
  local logs = ops.logsumexp(ops.stack(terms), 1)
  local log_mean = ops.logsumexp(logs):item() - math.log(group_count)
  local variance = logs:sd():item() ^ 2 * group_count / (group_count - 1)
  local shortfall = math.max(logs:mean():item() + variance / 2 - log_mean, 0)
  local raised_variance = variance * (1 + math.sqrt(2 / (group_count - 1)))
  local log_variance = ops.logsumexp(ops.tensor { raised_variance, math.log(group_count - 1) }):item()
  return log_mean, math.sqrt(math.max(log_variance - math.log(group_count), 0) + shortfall ^ 2)
end

---@return bgi.SamplerResult
function Smc:result()
  local diagnostics, traces = {}, ops.concat(self.log_likelihoods, 2)
  for name, value in pairs(self.totals) do
    diagnostics[name] = name ~= "reason" and value or nil
  end
  diagnostics.draws = traces:count()
  diagnostics.log_evidence, diagnostics.log_evidence_error = self:estimate_evidence()
  return {
    latents = ops.concat(self.pools, 2):reshape { -1, self.space.dimension },
    traces = traces,
    moments = self.moments,
    diagnostics = diagnostics,
    convergence = {
      advice = ("raise `budget` from %d evaluations"):format(math.max(self.max_evaluations, diagnostics.evaluations)),
      failure_count = diagnostics.failures,
      evaluation_count = diagnostics.evaluations,
      failure_reason = self.totals.reason,
    },
  }
end

return define_latent_sampler {
  name = "smc",
  options = {
    groups = { "count", 8 },
    particles = { "count", 256 },
    effort = { "positive", 1 },
    tolerance = { "nonnegative", 0.025 },
    budget = { "count" },
  },
  default_from_with_start = "map",
  get_priority = function()
    return 1
  end,
  new = start_run,
}

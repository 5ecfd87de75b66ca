-- Markov chains of a fixed length, which NUTS, HMC and pCN share. The transitions are in src/infer.

local LatentModel = require "bgi.samplers.latent.model"
local check = require "bgi.util.check"
local core_samplers = require "bgi.core.samplers"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"
local tree = require "bgi.util.tree"

local SETTINGS = { chain_count = 4, initial_step = 0.1, min_draws = 4, max_elements = 1 << 28 }

---@class bgi.ChainOptions
---@field chains? integer (default 4)
---@field draws? integer kept from each chain (default 1000 for NUTS, 4000 for HMC, 20000 for pCN)
---@field warmup? integer transitions that tune the chain and are discarded (default: as many as the draws)
---@field acceptance? number the target mean acceptance (default 0.8 for NUTS, 0.75 for HMC, 0.25 for pCN)
---@field step? number the initial step size (default 0.1)
---@field adapt_metric? boolean whether to learn the posterior's scales and correlations (default true)
---@field depth? integer NUTS: the maximum number of doublings of a trajectory (default 10)
---@field leapfrogs? integer HMC: steps in a trajectory (default 3)

---@class (private) bgi.ChainRun: bgi.Run
---@field core any
---@field settings table
---@field iteration integer
---@field positions bgi.Tensor draws x chains x dimension
---@field log_densities bgi.Tensor draws x chains
---@field warmup_status table the core's status at the end of the warm-up
local Chains = {}
Chains.__index = Chains

---Returns the option rules of one kind of chain.
---@param draw_count integer
---@param acceptance number
---@param own_rules table<string, bgi.OptionSpec>
---@return table<string, bgi.OptionSpec>
function Chains.make_option_rules(draw_count, acceptance, own_rules)
  return tree.merge({
    chains = { "count", SETTINGS.chain_count },
    draws = { "count", draw_count },
    warmup = { "integer" },
    step = { "positive", SETTINGS.initial_step },
    acceptance = { "positive", acceptance },
  }, own_rules)
end

---@param target bgi.Density
---@param starts bgi.Tensor one row per chain
---@param settings table
---@param rng bgi.Rng
---@return bgi.ChainRun
function Chains.new(target, starts, settings, rng)
  local draw_count, chain_count, dimension = settings.draws, table.unpack(starts:shape())
  local max_draws = SETTINGS.max_elements // (chain_count * dimension)
  if draw_count < SETTINGS.min_draws or draw_count > max_draws then
    local message = "sample: with %d chains of dimension %d, draws must be from %d to %d, but is %d"
    check.raise_error(message, chain_count, dimension, SETTINGS.min_draws, max_draws, draw_count)
  end
  settings.warmup = settings.warmup or draw_count
  local core = core_samplers.chains(target, rng, settings, starts, settings.method)
  return setmetatable({
    core = core,
    settings = settings,
    iteration = 0,
    positions = ops.zeros { draw_count, chain_count, dimension },
    log_densities = ops.zeros { draw_count, chain_count },
    warmup_status = core:get_status(),
  }, Chains)
end

---Starts chains from standard normal positions, or at the starting field. A preconditioner already supplies the metric.
---@param space bgi.LatentSpace
---@param settings table
---@param rng bgi.Rng
---@return bgi.ChainRun
function Chains.start_in_latent_space(space, settings, rng)
  local uses_gradient = settings.method ~= "pcn"
  if uses_gradient and settings.adapt_metric == nil then
    settings.adapt_metric = settings.from ~= "map"
  end
  local starts = LatentModel.draw_starts(space, settings.chains, rng:fork "starts", space.start)
  return Chains.new(space:make_density(uses_gradient), starts, settings, rng)
end

---@return boolean has_more
function Chains:step()
  self.core:step()
  self.iteration = self.iteration + 1
  local draw_index = self.iteration - self.settings.warmup
  if draw_index == 0 then
    self.warmup_status = self.core:get_status()
  elseif draw_index > 0 then
    local positions, log_densities = self.core:get_points()
    self.positions:set(draw_index, positions)
    self.log_densities:set(draw_index, log_densities)
  end
  return draw_index < self.settings.draws
end

---@return bgi.SamplerStatus
function Chains:status()
  local status, warmup = self.core:get_status(), self.settings.warmup
  status.fraction = self.iteration / (warmup + self.settings.draws)
  status.note = self.iteration <= warmup and "warming up" or "sampling"
  return status
end

---@return table
function Chains:state()
  local tensors = { core = self.core:serialize(), positions = self.positions, log_densities = self.log_densities }
  return { tensors = tensors, scalars = { iteration = self.iteration, warmup_status = self.warmup_status } }
end

---@param state table
function Chains:restore(state)
  self.core:serialize(state.tensors.core)
  self.positions, self.log_densities = state.tensors.positions, state.tensors.log_densities
  self.iteration, self.warmup_status = state.scalars.iteration, state.scalars.warmup_status
end

---@return bgi.SamplerResult
function Chains:result()
  local positions, traces = self.positions:transpose { 2, 1, 3 }, self.log_densities:transpose()
  local chain_count, draw_count, dimension = table.unpack(positions:shape())
  local status, coordinates = self.core:get_status(), statistics.compute_diagnostics(positions)
  local trace_rhat = statistics.compute_diagnostics(traces:reshape { chain_count, draw_count, 1 }).rhat:item()
  return {
    latents = positions:reshape { -1, dimension },
    traces = traces,
    coordinates = coordinates,
    diagnostics = {
      draws = chain_count * draw_count,
      rhat = math.max(coordinates.rhat:max():item(), trace_rhat),
      ess_bulk = coordinates.ess_bulk:min():item(),
      ess_tail = coordinates.ess_tail:min():item(),
      acceptance = status.acceptance,
      divergences = status.divergences,
      saturated = status.max_depth_count,
      step = status.step,
      evaluations = status.evaluations,
      warmup_evaluations = self.warmup_status.evaluations,
      failures = status.failures,
    },
    convergence = {
      dimension = dimension,
      advice = "raise `draws`, or use the default method",
      failure_count = status.failures - self.warmup_status.failures,
      evaluation_count = status.evaluations - self.warmup_status.evaluations,
      failure_reason = status.reason,
    },
  }
end

return Chains

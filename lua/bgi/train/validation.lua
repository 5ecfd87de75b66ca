-- Periodic validation of the averaged weights, selection of the best ones, and early stopping. All state is in the
-- trainer's history and variables, so checkpoints contain it.

local tree = require "bgi.util.tree"

local SETTINGS = {
  default_count = 40,
  min_interval = 25, -- rounds
}

---@class (private) bgi.ValidationResult
---@field score number lower is better
---@field round? integer set by the trainer
---@field [string] any further plain data

---@class (private) bgi.ValidationSchedule
---@field evaluate fun(weights: bgi.Weights): bgi.ValidationResult must be deterministic
---@field count? integer of the validations in a complete training
---@field metrics? string[] further numbers of the result to record in `history.validation`
---@field is_significantly_better? fun(best: bgi.ValidationResult, latest: bgi.ValidationResult): boolean
---@field max_stale_count? integer training stops once a significantly better result is this many validations old
---@field get_panels? fun(curves: table<string, number[]>): table[] further panels of validation.png

local validation = {}

---@param trainer bgi.Trainer
---@param weights bgi.Weights
---@return bgi.ValidationResult
local function evaluate_weights(trainer, weights)
  local result = trainer.objective.validation.evaluate(weights)
  result.round = trainer.round
  return result
end

---Validates the averaged weights if the current round is scheduled, and retains the best ones.
---@param trainer bgi.Trainer
function validation.run_if_due(trainer)
  local schedule, history, state = assert(trainer.objective.validation), trainer.history, trainer.state
  local interval = math.max(trainer.rounds // (schedule.count or SETTINGS.default_count), SETTINGS.min_interval)
  if trainer.round % interval ~= 0 and trainer.round < trainer.rounds then
    return
  end
  local result = evaluate_weights(trainer, state.averaged)
  history.validation = history.validation or {}
  for _, name in ipairs { "round", "score", table.unpack(schedule.metrics or {}) } do
    history.validation[name] = history.validation[name] or {}
    table.insert(history.validation[name], result[name])
  end
  history.latest = schedule.max_stale_count and result
  if not history.best or result.score < history.best.score then
    history.best = result
    tree.map(state.method, function(weight, name)
      weight:set(state.averaged[name])
    end)
  end
end

---@param schedule? bgi.ValidationSchedule
---@param history table
---@return boolean
function validation.should_stop(schedule, history)
  if not (schedule and schedule.max_stale_count and history.best) then
    return false
  end
  local rounds, is_significantly_better = history.validation.round, schedule.is_significantly_better
  local is_stale = (rounds[#rounds - schedule.max_stale_count] or -1) >= history.best.round
  return is_stale and (not is_significantly_better or is_significantly_better(history.best, history.latest))
end

---@param trainer bgi.Trainer
---@param latest_weights bgi.Weights
---@return bgi.Weights weights the latest ones, or the best earlier ones
---@return bgi.ValidationResult
function validation.select_weights(trainer, latest_weights)
  local latest, best = evaluate_weights(trainer, latest_weights), trainer.history.best
  local is_significantly_better = trainer.objective.validation.is_significantly_better
  if best and best.score < latest.score and (not is_significantly_better or is_significantly_better(best, latest)) then
    local best_weights = tree.map(trainer.state.method, function(weight)
      return weight:clone()
    end)
    return best_weights, best
  end
  return latest_weights, latest
end

return validation

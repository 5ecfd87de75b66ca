-- `bgi.sample`: sampling of any density written in Lua.

local Runner = require "bgi.samplers.runner"
local Warnings = require "bgi.diagnostics.warnings"
local convergence = require "bgi.diagnostics.convergence"
local free_density = require "bgi.samplers.free_density"
local new_fit = require "bgi.fit"

---@class bgi.SampleOptions: bgi.ChainOptions
---@field log_density fun(x: bgi.Tensor): bgi.Tensor up to a constant, written with tensor operations
---@field start bgi.Tensor|number[] a vector, around which the chains begin
---@field method? "nuts"|"hmc" (default "nuts")
---@field seed? integer (default: from the run's seed)

---Samples any density of a vector. A NaN is rejected and counted. `fit.coordinates` holds the R-hat, bulk and tail ESS
---and Monte Carlo errors of each coordinate, and `fit:draws()` has the chains one after another.
---@param options bgi.SampleOptions
---@return bgi.Fit
local function sample(options)
  local run, settings = free_density.start_run(options)
  return Runner.new(run, function(result, elapsed_s)
    local warnings = Warnings.new()
    convergence.add_warnings(warnings, result.diagnostics, result.convergence)
    return new_fit {
      method = settings.method,
      draws = result.draws,
      map = result.map,
      traces = result.traces,
      coordinates = result.coordinates,
      diagnostics = result.diagnostics,
      warnings = warnings,
      settings = settings,
      seed = settings.seed,
      timings = { sampling_s = elapsed_s },
    }
  end):fit()
end

return sample

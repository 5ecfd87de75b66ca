-- The object that a script steps: a run of any method, with its timer and checkpoints, and the fit at its end.

local progress = require "bgi.util.progress"
local system = require "bgi.core.system"

---@class bgi.SamplerStatus
---@field fraction number of the work, from 0 to 1; for SMC it is an estimate
---@field note string
---@field evaluations? integer of the density, so far
---@field failures? integer
---@field temperature? number of SMC
---@field step? number the step size

---The equally weighted draws of a run. The checks and the fit are computed from it.
---@class bgi.SamplerResult
---@field draws? bgi.Tensor a batch of fields; or else `count` and `get_fields`
---@field count? integer
---@field get_fields? fun(indices: integer[]): bgi.Tensor
---@field group_count? integer of equal runs of draws that are independent of each other, for the Monte Carlo error (1)
---@field normals? bgi.Tensor draws x unknown parameters: the standard normal behind each parameter
---@field diagnostics? table<string, number>
---@field warnings? string[]
---@field approximation? string what approximates the posterior, such as "the Laplace approximation" (default: exact)
---@field method? string the name to report (default: the sampler's)
---@field map? bgi.Tensor|fun(): bgi.Tensor
---@field map_label? string what `map` is, if not the MAP
---@field package parameters? bgi.Parameters one element per draw
---@field package evaluation? bgi.LikelihoodEvaluation of every draw, so that the checks need not run the model
---@field package moments? bgi.Moments
---@field package latents? bgi.Tensor draws x dimension
---@field package traces? bgi.Tensor groups x draws: the log likelihood, or the log density
---@field package mode? bgi.Tensor the latent vector of the MAP
---@field package coordinates? table<string, bgi.Tensor> the diagnostics of each coordinate of Markov chains
---@field package convergence? bgi.ConvergenceSummary

---@class bgi.Run
---@field step fun(self: bgi.Run): boolean does a little of the work, and returns whether more is left
---@field status fun(self: bgi.Run): bgi.SamplerStatus
---@field result fun(self: bgi.Run): bgi.SamplerResult
---@field state? fun(self: bgi.Run): { tensors: table<string, bgi.Tensor>, scalars: table } for checkpoints
---@field restore? fun(self: bgi.Run, state: table)

---A sampler for a loop of the script's own: `while sampler:step() do ... end`, then `sampler:fit()`.
---@class bgi.Sampler
---@field done boolean
---@field private run bgi.Run
---@field private make_fit fun(result: bgi.SamplerResult, elapsed_s: number): bgi.Fit
---@field private elapsed_s number
---@field private checkpoint? bgi.Checkpoint
---@field private finished_fit? bgi.Fit
local Runner = {}
Runner.__index = Runner

---@package
---@param run bgi.Run
---@param make_fit fun(result: bgi.SamplerResult, elapsed_s: number): bgi.Fit
---@param checkpoint? bgi.Checkpoint
---@return bgi.Sampler
function Runner.new(run, make_fit, checkpoint)
  return setmetatable({ run = run, make_fit = make_fit, checkpoint = checkpoint, elapsed_s = 0, done = false }, Runner)
end

---Does a little of the work, one temperature of SMC or one transition of every chain, and returns whether more is left.
---@return boolean
function Runner:step()
  if not self.done then
    local start_time = system.now()
    self.done = not self.run:step()
    self.elapsed_s = self.elapsed_s + system.now() - start_time
    if self.checkpoint then
      self.checkpoint:update(self.run, self.done)
    end
  end
  return not self.done
end

---How far the sampler has come.
---@return bgi.SamplerStatus
function Runner:status()
  local status = self.run:status()
  status.fraction = self.done and 1 or status.fraction
  return status
end

---Runs the remaining steps, and returns the fit.
---@return bgi.Fit
function Runner:fit()
  if not self.finished_fit then
    local bar = progress("sampling", 1)
    while self:step() do
      local status = self:status()
      bar:update(status.fraction, status.note)
    end
    bar:finish()
    self.finished_fit = self.make_fit(self.run:result(), self.elapsed_s)
  end
  return self.finished_fit
end

return Runner

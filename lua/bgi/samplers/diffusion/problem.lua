-- A diffusion prior and a likelihood as functions of one vector, the point: the field on the prior's internal scale,
-- then the standard normal of each unknown parameter times `sigma_data`.
--
-- The unknown parameters diffuse with the field, and their denoiser is that of a Gaussian. Unknown noise SDs are the
-- exception: their coordinates hold noise-free values, which each sampler updates by its own rule.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local linearization = require "bgi.samplers.linearization"
local ops = require "bgi.tensor"
local process = require "bgi.samplers.diffusion.process"
local project_start = require "bgi.samplers.latent.start"
local tree = require "bgi.util.tree"

---Passes through the denoiser times the cells of a field. It is not a time, so results do not depend on the machine.
local DEFAULT_BUDGET = 50000000

---@class (private) bgi.UnknownSd
---@field name string
---@field coordinate integer in a point
---@field prior bgi.Unknown
---@field observation_indices integer[]

---@class (private) bgi.DiffusionProblem
---@field prior bgi.Prior
---@field likelihood bgi.LikelihoodModel
---@field cell_count integer
---@field dimension integer of a point
---@field observed_count integer
---@field unknown_sds bgi.UnknownSd[]
---@field diffusing_mask? bgi.Tensor 0 at the coordinates of `unknown_sds`, and 1 elsewhere; nil if there are none
---@field low? bgi.Tensor the bounds of a point
---@field high? bgi.Tensor
---@field start? bgi.Tensor the point of a starting field
---@field allows_gradient boolean
---@field diagnostics table<string, number> for the result
---@field failure_count integer evaluations of the forward model that failed or gave NaN
---@field failure_reason? string
---@field private compiled table<string, bgi.Compiled>
local Problem = {}
Problem.__index = Problem

---@param point bgi.Tensor
---@return bgi.Tensor field on the internal scale
---@return bgi.Tensor? tail the coordinates of the unknown parameters
function Problem:split(point)
  if self.dimension == self.cell_count then
    return point:reshape(self.prior.shape)
  end
  return point:slice({ 1, self.cell_count }):reshape(self.prior.shape), point:slice { self.cell_count + 1, -1 }
end

---@param point bgi.Tensor
---@return bgi.Tensor field in physical units
---@return bgi.Parameters
function Problem:decode(point)
  local field, tail = self:split(point)
  return self.prior:decode(field), self.likelihood:get_parameters(tail and tail / self.prior.sigma_data)
end

---Returns `diffused`, except at the coordinates that do not diffuse, which are those of `point`.
---@param diffused bgi.Tensor
---@param point bgi.Tensor|number
---@return bgi.Tensor
function Problem:restore_noise_sds(diffused, point)
  return self.diffusing_mask and ops.where(self.diffusing_mask, diffused, point) or diffused
end

---Returns the prior mean of the noise-free point, given a point with noise of SD `sigma`.
---@param point bgi.Tensor
---@param sigma bgi.Tensor
---@return bgi.Tensor
function Problem:denoise(point, sigma)
  local field, tail = self:split(point)
  local variance = self.prior.sigma_data ^ 2
  local parts = { self.prior:denoise(field, sigma):cast "float64", tail and tail * (variance / (variance + sigma ^ 2)) }
  return self:restore_noise_sds(linearization.flatten(parts), point)
end

---@param point bgi.Tensor
---@return bgi.Tensor
function Problem:clamp(point)
  return self.low and ops.minimum(ops.maximum(point, self.low), self.high) or point
end

---@param point bgi.Tensor
---@param state bgi.LikelihoodState
---@return bgi.LikelihoodEvaluation
function Problem:evaluate(point, state)
  local field, parameters = self:decode(point)
  return self.likelihood:evaluate(field, parameters, state)
end

---Linearizes the negated working residuals of all observations, whose Jacobian is the whitened forward model's.
---@param point bgi.Tensor
---@param state bgi.LikelihoodState
---@return bgi.Linearization
function Problem:linearize_residuals(point, state)
  return linearization.linearize(function(x)
    local field, parameters = self:decode(x)
    return -linearization.flatten(self.likelihood:compute_working_residuals(field, parameters, state))
  end, point)
end

---@param points bgi.Tensor
---@param sigma number
---@return bgi.Tensor denoised within the bounds
function Problem:denoise_rows(points, sigma)
  return self.compiled.denoise(compile.each(points), sigma)
end

---Sets `start` by inverting the prior's `decode`. The unknown parameters are at their medians.
---@param field bgi.Tensor in physical units
function Problem:set_start(field)
  local prior = self.prior
  local decoder = { shape = prior.shape, latent = self.cell_count, scaling = prior.scaling }
  function decoder.field(_, latent)
    return prior:decode(prior.sigma_data * latent:reshape(prior.shape))
  end
  local cells = prior.sigma_data * project_start(decoder, field)
  self.start = ops.zeros { self.dimension }:set({ 1, self.cell_count }, cells)
end

---Returns the points at which a reverse process starts.
---@param count integer
---@param sigma number
---@param rng bgi.Rng
---@return bgi.Tensor
function Problem:draw_noise(count, sigma, rng)
  local normals = rng:normal { count, self.dimension }
  return self:restore_noise_sds(sigma * normals, self.prior.sigma_data * normals)
end

---Takes one step of the reverse process from each row. The noise SDs are those of `denoised`.
---@param step bgi.ReverseStep
---@param points bgi.Tensor
---@param denoised bgi.Tensor
---@param previous_denoised bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor
function Problem:advance_rows(step, points, denoised, previous_denoised, rng)
  local advanced = process.advance(step, points, denoised, previous_denoised, rng:normal(points:shape()))
  return self:restore_noise_sds(advanced, denoised)
end

---@param points bgi.Tensor equally weighted draws
---@return bgi.SamplerResult
function Problem:make_result(points)
  local fields, normals = compile.compile(function(point)
    local field, tail = self:split(point)
    return self.prior:decode(field), tail and tail / self.prior.sigma_data
  end)(compile.each(points))
  local convergence = { failure_count = self.failure_count, failure_reason = self.failure_reason }
  convergence.evaluation_count = self.likelihood.counter.count
  local diagnostics = tree.merge({ draws = #points, failures = self.failure_count }, self.diagnostics)
  return { draws = fields, normals = normals, diagnostics = diagnostics, convergence = convergence }
end

---Returns how many runs of the reverse process fit in the default budget.
---@param pass_count integer forward and backward passes through the denoiser in one run
---@return integer
function Problem:count_affordable(pass_count)
  return DEFAULT_BUDGET // (pass_count * self.cell_count)
end

---@return table counts for a checkpoint
function Problem:get_counts()
  return { evaluations = self.likelihood.counter.count, failures = self.failure_count, reason = self.failure_reason }
end

---@param counts table
function Problem:restore_counts(counts)
  self.likelihood.counter.count = math.floor(counts.evaluations)
  self.failure_count, self.failure_reason = math.floor(counts.failures), counts.reason
end

---@param count integer
---@param reason string
function Problem:add_failures(count, reason)
  self.failure_count, self.failure_reason = self.failure_count + count, count > 0 and reason or self.failure_reason
end

---@param points bgi.Tensor
---@return bgi.Tensor residuals standardized, in one row for each point
function Problem:compute_residual_rows(points)
  self:count_evaluations(#points)
  return self.compiled.compute_residuals(compile.each(points), self.likelihood.state)
end

---@param points bgi.Tensor
---@return bgi.Tensor[] predictions a batch for each observation
function Problem:predict_rows(points)
  self:count_evaluations(#points)
  return self.compiled.predict(compile.each(points), self.likelihood.state)
end

---@param count integer of evaluations of the forward models
function Problem:count_evaluations(count)
  self.likelihood.counter.count = self.likelihood.counter.count + count
end

---Evaluates a function of each point. Where the forward model fails, the value is minus infinity and not an error.
---@param compiled bgi.Compiled
---@param points bgi.Tensor
---@param arguments table the second argument of `compiled`
---@return bgi.Tensor
function Problem:evaluate_rows(compiled, points, arguments)
  local target = density.new(compiled, self.dimension, arguments, self.likelihood.counter)
  target.normal_prior = false
  local values, status = density.evaluate(target, points)
  self:add_failures(status.failures, status.reason)
  return values
end

---@param points bgi.Tensor
---@return bgi.Tensor misfits the RMS of the standardized residuals of each point; infinite where the model fails
function Problem:compute_misfits(points)
  return -self:evaluate_rows(self.compiled.compute_negated_misfit, points, self.likelihood.state)
end

---@param points bgi.Tensor
---@return integer[] indices of the rows at which the forward models work
function Problem:find_valid_rows(points)
  local indices = {}
  for index, misfit in ipairs(self:compute_misfits(points):totable()) do
    indices[#indices + 1] = misfit < math.huge and index or nil
  end
  if #indices == 0 then
    local message = "sample: the model fails at all %d fields from the prior, because %s"
    check.raise_error(message, #points, self.failure_reason)
  end
  return indices
end

---@private
function Problem:find_unknown_sds()
  for index, unknown in ipairs(self.likelihood.unknowns) do
    local entry = { name = unknown.name, coordinate = self.cell_count + index, prior = unknown.prior }
    entry.observation_indices = {}
    for observation_index, observation in ipairs(self.likelihood.observations) do
      if observation.sd_name == unknown.name then
        table.insert(entry.observation_indices, observation_index)
      end
    end
    if entry.observation_indices[1] then
      table.insert(self.unknown_sds, entry)
      self.diffusing_mask = (self.diffusing_mask or ops.ones { self.dimension }):set(entry.coordinate, 0)
    end
  end
end

---@private
---@param bound bgi.Tensor|number of the field
---@param unbounded number the value for the unknown parameters
---@return bgi.Tensor
function Problem:expand_bound(bound, unbounded)
  local cells = (ops.zeros(self.prior.shape) + bound):reshape { -1 }
  return (ops.full({ self.dimension }, unbounded):set({ 1, self.cell_count }, cells))
end

---@param problem bgi.Problem
---@return bgi.DiffusionProblem
function Problem.new(problem)
  local prior, likelihood = problem.prior, problem.likelihood
  local self = setmetatable({ prior = prior, likelihood = likelihood, unknown_sds = {}, diagnostics = {} }, Problem)
  self.allows_gradient = problem.allows_gradient and likelihood.has_gradient
  self.cell_count, self.observed_count, self.failure_count = arrays.count_elements(prior.shape), 0, 0
  self.dimension = self.cell_count + #likelihood.unknowns
  for _, noise_state in ipairs(likelihood.state.noise) do
    self.observed_count = self.observed_count + noise_state.count:item()
  end
  if prior.bounds then
    self.low, self.high = self:expand_bound(prior.bounds[1], -math.huge), self:expand_bound(prior.bounds[2], math.huge)
  end
  self:find_unknown_sds()
  local function compute_residuals(point, state)
    return linearization.flatten(self:evaluate(point, state).residuals)
  end
  self.compiled = {
    denoise = compile.compile(function(point, sigma)
      return self:clamp(self:denoise(point, sigma))
    end),
    predict = compile.compile(function(point, state)
      return self:evaluate(point, state).predictions
    end),
    compute_residuals = compile.compile(compute_residuals),
    compute_negated_misfit = compile.compile(function(point, state)
      return -compute_residuals(point, state):norm() / math.sqrt(self.observed_count)
    end),
  }
  return self
end

return Problem

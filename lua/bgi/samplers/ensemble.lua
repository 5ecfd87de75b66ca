-- An iterative ensemble smoother in the prior's latent space: ensemble randomized maximum likelihood (Chen and Oliver,
-- 2013). Member i minimizes |x - a_i|^2 + |r(x) + e_i|^2, where r is the standardized residual, a_i a draw from the
-- prior and e_i one of the noise. It takes Gauss-Newton steps whose Jacobian is the regression of r on x over the
-- ensemble. What the regression leaves unexplained counts as further noise, which damps the steps of a nonlinear model.
--
-- A step that fails or raises the member's objective is rejected and halved, so every draw is a point at which the
-- model has run, and the checks need no further run. The sample moments of a and e are made exact where the ensemble is
-- large enough, and then so are the mean and SD for a linear model with Gaussian noise.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local define_latent_sampler = require "bgi.samplers.latent.definition"
local ensemble_bias = require "bgi.samplers.ensemble_bias"
local evaluation_cache = require "bgi.operators.black_box.evaluation_cache"
local ops = require "bgi.tensor"
local programs = require "bgi.core.program"
local statistics = require "bgi.core.statistics"
local tree = require "bgi.util.tree"

local SETTINGS = {
  reserved_runs = 14, -- for the fingerprints that `sample_all` computes beside those of `sample`
  default_passes = 6, -- runs of each member
  max_bias_runs = 48,
  max_bias_fraction = 0.2, -- of the runs
  corrected_passes = 2, -- that follow the estimate of the bias
  min_members = 8,
  max_default_members = 500,
  max_members = 2000,
  min_members_per_dimension = 1.5, -- with fewer, whitening the prior draws would amplify the nonlinearity
  max_iterations = 30,
  converged_shift = 0.01, -- the RMS of the next step, over the ensemble's SD
  rank_tolerance = 1e-12,
}

---Tensors with one row for each member.
---@class (private) bgi.EnsembleMembers
---@field positions bgi.Tensor in the coordinates of `basis`
---@field latents bgi.Tensor
---@field evaluation bgi.LikelihoodEvaluation

---@class (private) bgi.EnsembleRun: bgi.Run
---@field model bgi.LatentModel
---@field rng bgi.Rng
---@field max_run_count integer
---@field bias_run_count? integer of those, reserved for the estimate of the bias until it is made
---@field member_count integer
---@field compiled bgi.Compiled
---@field totals { evaluations: integer, failures: integer, iterations: integer, reason?: string }
---@field members? bgi.EnsembleMembers
---@field anchors bgi.Tensor a
---@field perturbations bgi.Tensor e
---@field basis? bgi.Tensor maps positions to latents, if the members are too few for the exact prior covariance
---@field previous? { offsets: bgi.Tensor, responses: bgi.Tensor } the data of the last regression
---@field valid_step_counts table<integer, integer> by member: the steps at which the model gave a result
---@field step_sizes bgi.Tensor
---@field slopes bgi.Tensor the transposed Jacobian
---@field gain bgi.Tensor maps a residual to a step
---@field targets bgi.Tensor where a full step leads
---@field diagnostics table<string, number>
local Ensemble = {}
Ensemble.__index = Ensemble

---Returns f(A'A), where `map_eigenvalues` is f.
---@param matrix bgi.Tensor A
---@param map_eigenvalues fun(eigenvalues: bgi.Tensor): bgi.Tensor
---@return bgi.Tensor
local function map_gram_matrix(matrix, map_eigenvalues)
  local eigenvalues, eigenvectors = statistics.compute_eigenpairs(ops.matmul(matrix:transpose(), matrix))
  return ops.matmul(eigenvectors:transpose() * map_eigenvalues(ops.maximum(eigenvalues, 0)), eigenvectors)
end

---@param eigenvalues bgi.Tensor
---@return bgi.Tensor inverses with 0 for those that are negligible
local function invert_eigenvalues(eigenvalues)
  return ops.where(ops.greater(eigenvalues, SETTINGS.rank_tolerance * eigenvalues:max()), 1 / eigenvalues, 0)
end

---@param rows bgi.Tensor
---@return bgi.Tensor
local function center_rows(rows)
  return rows - rows:mean(1)
end

---Returns the nearest rows whose sample mean is 0 and whose sample covariance is the identity.
---@param rows bgi.Tensor more than their length
---@return bgi.Tensor
local function whiten_rows(rows)
  local centered = center_rows(rows)
  return ops.matmul(centered, map_gram_matrix(centered, function(eigenvalues)
    return ops.sqrt((#rows - 1) * invert_eigenvalues(eigenvalues))
  end))
end

---@param members { evaluation: bgi.LikelihoodEvaluation }
---@return bgi.Tensor residuals of all observations, one row for each member
local function join_residuals(members)
  return ops.concat(tree.map(members.evaluation.residuals, arrays.flatten_examples), 2)
end

---@private
---@return integer
function Ensemble:count_runs()
  return self.model.likelihood:count_evaluations(self.totals.evaluations)
end

---Runs the model on each row. The results of a row that fails are undefined.
---@private
---@param latents bgi.Tensor
---@return bgi.LikelihoodEvaluation evaluation
---@return integer[] valid_indices
function Ensemble:evaluate(latents)
  local totals, observation_count, valid_indices = self.totals, #self.model.likelihood.observations, {}
  local program = self.compiled:get_program(compile.each(latents))
  local outputs, failures = programs.run(program, #latents, { latents }, true)
  for index, log_likelihood in ipairs(outputs[1]:totable()) do
    local is_finite = math.abs(log_likelihood) < math.huge
    local failure = failures[index] or not is_finite and "the log likelihood is not finite"
    valid_indices[#valid_indices + 1], totals.reason = not failure and index or nil, totals.reason or failure or nil
  end
  totals.evaluations, totals.failures = totals.evaluations + #latents, totals.failures + #latents - #valid_indices
  return {
    log_likelihood = outputs[1],
    predictions = table.move(outputs, 2, observation_count + 1, 1, {}),
    residuals = table.move(outputs, observation_count + 2, #outputs, 1, {}),
  }, valid_indices
end

---Draws the members from the prior, without those on which the model fails.
---@private
function Ensemble:create_members()
  local latents = self.rng:fork("prior"):normal { self.member_count, self.model.dimension }
  local evaluation, valid_indices = self:evaluate(latents)
  local count, dimension = #valid_indices, self.model.dimension
  if count < SETTINGS.min_members then
    local message = "sample: the model works on %d of %d draws from the prior, because %s"
    check.raise_error(message, count, #latents, self.totals.reason or "the budget is spent")
  end
  local members = tree.map({ latents = latents, positions = latents, evaluation = evaluation }, function(batch)
    return batch:take(valid_indices)
  end)
  local noise = self.rng:fork("noise"):normal(join_residuals(members):shape())
  self.perturbations = center_rows(noise)
  if count < SETTINGS.min_members_per_dimension * dimension then
    local centered = center_rows(members.latents)
    local _, eigenvectors = statistics.compute_eigenpairs(ops.matmul(centered, centered:transpose()))
    self.anchors = math.sqrt(count - 1) * eigenvectors:slice({ math.max(count - dimension + 1, 2), count }):transpose()
    self.basis, members.positions = ops.matmul(self.anchors:transpose(), centered) / (count - 1), self.anchors
  elseif count > dimension + noise:shape()[2] then
    local whitened = whiten_rows(ops.concat({ members.latents, noise }, 2))
    self.anchors, self.perturbations = whitened:slice({}, { 1, dimension }), whitened:slice({}, { dimension + 1, -1 })
  else
    self.anchors = whiten_rows(members.latents)
  end
  self.members, self.step_sizes = members, ops.ones { count, 1 }
end

---Returns the transposed Jacobian. One ensemble with few more members than directions would be interpolated, its
---nonlinearity included. So the previous ensemble is added, scaled down to the present spread of the residuals.
---@private
---@param offsets bgi.Tensor centered positions
---@param responses bgi.Tensor centered residuals
---@return bgi.Tensor
function Ensemble:regress(offsets, responses)
  local previous = self.previous
  self.previous = { offsets = offsets, responses = responses }
  if previous then
    local weight = math.min(responses:norm():item() / math.max(previous.responses:norm():item(), 1e-300), 1)
    offsets = ops.concat({ offsets, weight * previous.offsets }, 1)
    responses = ops.concat({ responses, weight * previous.responses }, 1)
  end
  return ops.matmul(map_gram_matrix(offsets, invert_eigenvalues), ops.matmul(offsets:transpose(), responses))
end

---With F the transposed Jacobian above the scaled remainders, the residual has the covariance F'F + I, which is
---inverted through F F' + I.
---@private
---@param members bgi.EnsembleMembers
function Ensemble:compute_gain(members)
  local residuals, offsets = join_residuals(members), center_rows(members.positions)
  local count, rank = table.unpack(offsets:shape())
  local slopes = self:regress(offsets, center_rows(residuals))
  local remainders = (center_rows(residuals) - ops.matmul(offsets, slopes)) / math.sqrt(count - 1)
  local factor = ops.concat({ slopes, remainders }, 1):transpose()
  local inverse = map_gram_matrix(factor, function(eigenvalues) return 1 / (1 + eigenvalues) end)
  self.slopes, self.gain = slopes, ops.matmul(factor, inverse:slice({}, { 1, rank }))
  self.diagnostics.informed_directions = (slopes * self.gain:transpose()):sum():item()
end

---Computes each member's Gauss-Newton step.
---@private
---@param members bgi.EnsembleMembers
function Ensemble:compute_targets(members)
  local predicted = join_residuals(members) + ops.matmul(self.anchors - members.positions, self.slopes)
  self.targets = self.anchors - ops.matmul(predicted + self.perturbations, self.gain)
  local steps, spread = self.targets - members.positions, center_rows(members.positions):norm():item()
  self.diagnostics.next_step = steps:norm():item() / spread
  self.diagnostics.mean_shift = steps:mean(1):norm():item() * math.sqrt(#steps) / spread
end

---@private
---@param members bgi.EnsembleMembers
---@return bgi.Tensor
function Ensemble:compute_objectives(members)
  return ((members.positions - self.anchors) ^ 2):sum(2) + ((join_residuals(members) + self.perturbations) ^ 2):sum(2)
end

---@private
---@param positions bgi.Tensor
---@return bgi.Tensor
function Ensemble:get_latents(positions)
  return self.basis and ops.matmul(positions, self.basis) or positions
end

---@private
---@param members bgi.EnsembleMembers
function Ensemble:move_members(members)
  local positions = members.positions + self.step_sizes * (self.targets - members.positions)
  local latents = self:get_latents(positions)
  local evaluation, valid_indices = self:evaluate(latents)
  local proposals = { positions = positions, latents = latents, evaluation = evaluation }
  local gains = (self:compute_objectives(members) - self:compute_objectives(proposals)):totable()
  local source_indices, step_sizes = arrays.make_range(1, #latents), self.step_sizes / 2
  for _, index in ipairs(valid_indices) do
    self.valid_step_counts[index] = (self.valid_step_counts[index] or 0) + 1
    if gains[index] >= 0 then
      source_indices[index] = #latents + index
      step_sizes:set(index, 1, math.min(2 * self.step_sizes:get(index, 1), 1))
    end
  end
  local batches = tree.flatten(members)
  for index, proposed_batch in ipairs((tree.flatten(proposals))) do
    batches[index] = ops.concat({ batches[index], proposed_batch }, 1):take(source_indices)
  end
  self.members, self.step_sizes = tree.rebuild(members, batches), step_sizes
  self.totals.iterations = self.totals.iterations + 1
end

---@private
---@param positions bgi.Tensor
---@return bgi.Tensor residuals with NaN in the rows that fail
function Ensemble:compute_residuals(positions)
  local evaluation, valid_indices = self:evaluate(self:get_latents(positions))
  local residuals = join_residuals { evaluation = evaluation }
  local result = ops.zeros(residuals:shape()) / 0
  for _, index in ipairs(valid_indices) do
    result:set(index, residuals[index])
  end
  return result
end

---Measures the bias. The part that is linear in the unknown parameters is removed, by adding it to every objective.
---@private
---@param members bgi.EnsembleMembers
function Ensemble:correct_bias(members)
  local model, remaining_count = self.model, self.max_run_count - self:count_runs()
  local run_count = math.min(remaining_count, self.bias_run_count)
  local ensemble = { positions = members.positions, residuals = join_residuals(members), slopes = self.slopes }
  local unknown_range = { model.prior.latent + 1, model.prior.latent + #model.likelihood.unknowns }
  if model.likelihood.unknowns[1] and remaining_count - run_count >= #self.anchors then
    ensemble.covariates = members.latents:slice({}, unknown_range)
  end
  local bias, gradient = ensemble_bias.estimate(ensemble, run_count, function(positions)
    return self:compute_residuals(positions)
  end, self.rng:fork "bias")
  self.diagnostics.volume_bias, self.bias_run_count = bias, nil
  if gradient then
    local shift = ops.zeros({ model.dimension }):set(unknown_range, gradient)
    self.anchors = self.anchors - (self.basis and ops.matmul(self.basis, shift) or shift)
    self:compute_targets(members)
  end
end

---@private
---@param pass_count integer
---@return boolean
function Ensemble:should_continue(pass_count)
  return self:count_runs() + pass_count * #self.anchors + (self.bias_run_count or 0) <= self.max_run_count
    and self.totals.iterations + pass_count <= SETTINGS.max_iterations
    and self.diagnostics.next_step > SETTINGS.converged_shift
end

---@return boolean has_more
function Ensemble:step()
  if self.members then
    self:move_members(self.members)
  else
    self:create_members()
  end
  self:compute_gain(self.members)
  self:compute_targets(self.members)
  if self.totals.iterations == 0 and self:count_runs() + #self.anchors <= self.max_run_count then
    return true
  end
  if self.bias_run_count and not self:should_continue(SETTINGS.corrected_passes + 1) then
    self:correct_bias(self.members)
  end
  return self:should_continue(1)
end

---@return bgi.SamplerStatus
function Ensemble:status()
  local fraction, note = self:count_runs() / self.max_run_count, ("iteration %d"):format(self.totals.iterations)
  return { fraction = fraction, note = note, evaluations = self.totals.evaluations, failures = self.totals.failures }
end

---A member whose steps mostly failed is still far from the posterior, and is omitted.
---@return bgi.SamplerResult
function Ensemble:result()
  local members, totals, indices = assert(self.members), self.totals, {}
  for index = 1, #members.latents do
    indices[#indices + 1] = 2 * (self.valid_step_counts[index] or 0) > totals.iterations and index or nil
  end
  if #indices >= SETTINGS.min_members then
    members = tree.map(members, function(batch) return batch:take(indices) end)
  end
  local counts = { draws = #members.latents, evaluations = totals.evaluations, failures = totals.failures }
  counts.iterations = totals.iterations
  return {
    latents = members.latents,
    traces = members.evaluation.log_likelihood:reshape { 1, -1 },
    evaluation = members.evaluation,
    approximation = "the ensemble smoother",
    diagnostics = tree.merge(counts, self.diagnostics),
    convergence = {
      failure_count = totals.failures,
      evaluation_count = totals.evaluations,
      failure_reason = totals.reason,
      ensemble = { residuals = join_residuals(members), has_sampled_covariance = self.basis ~= nil },
    },
  }
end

---@param model bgi.LatentModel
---@param settings table
---@param rng bgi.Rng
---@return bgi.EnsembleRun
local function start_run(model, settings, rng)
  local likelihood, max_run_count = model.likelihood, settings.budget - SETTINGS.reserved_runs
  local available_count = max_run_count - likelihood:count_evaluations(0)
  local bias_run_count = math.min(math.floor(SETTINGS.max_bias_fraction * available_count), SETTINGS.max_bias_runs)
  local default_count = (available_count - bias_run_count) // SETTINGS.default_passes
  default_count = math.min(default_count, SETTINGS.max_default_members)
  settings.particles = settings.particles or math.max(default_count, SETTINGS.min_members)
  if settings.particles < SETTINGS.min_members or settings.particles > SETTINGS.max_members then
    local message = "sample: particles must be from %d to %d for the ensemble smoother, but is %d"
    check.raise_error(message, SETTINGS.min_members, SETTINGS.max_members, settings.particles)
  elseif available_count < 2 * settings.particles then
    check.raise_error("sample: an ensemble of %d particles requires a budget of at least %d, but budget is %d",
      settings.particles, settings.budget - available_count + 2 * settings.particles, settings.budget)
  end
  evaluation_cache.limit_calls(likelihood.black_boxes, max_run_count)
  model.uses_gradient = false -- or the search for the MAP would run the model
  local run = { model = model, rng = rng, max_run_count = max_run_count, member_count = settings.particles }
  run.bias_run_count, run.diagnostics = bias_run_count, {}
  run.totals, run.valid_step_counts = { evaluations = 0, failures = 0, iterations = 0 }, {}
  run.compiled = compile.compile(function(latent)
    local evaluation = likelihood:evaluate(model:get_field(latent), model:get_parameters(latent), likelihood.state)
    return evaluation.log_likelihood, evaluation.predictions, evaluation.residuals
  end)
  return setmetatable(run, Ensemble)
end

---@param problem bgi.Problem
---@return string? description of a part of the problem that a least-squares method within a budget cannot carry
local function find_unsupported_feature(problem)
  for _, observation in ipairs(problem.likelihood.observations) do
    if observation.sd_name or observation.noise.refit or observation.accurate then
      return observation.accurate and "an `accurate` model" or "noise that is unknown or fitted"
    end
  end
  return problem.prior.log_weight and "a prior with `log_weight`"
    or problem.generator_error_mode == true and "generator_error = true" or nil
end

local definition = define_latent_sampler {
  name = "ensemble",
  options = { budget = { "count", 1000 }, particles = { "count" } },
  new = start_run,
}
local start_latent_run = definition.new
definition.options.from, definition.options.starts = nil, nil

---Measuring the generator's error takes thousands of runs, so it is omitted. The residual checks detect a large one.
---@param problem bgi.Problem
---@param settings table
---@param rng bgi.Rng
---@return bgi.Run
function definition.new(problem, settings, rng)
  local feature = find_unsupported_feature(problem)
  if feature then
    check.raise_error("sample: the method 'ensemble' does not support %s; use the default method", feature)
  end
  problem.generator_error_mode, settings.generator_error = false, false
  return start_latent_run(problem, settings, rng)
end

return definition

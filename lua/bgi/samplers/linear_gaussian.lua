-- The exact posterior of a linear Gaussian problem, by randomize-then-optimize.
--
-- If the standardized residual is r - B z for the standard normal latent vector z, the posterior precision is
-- H = I + B'B. Its mean is H^-1 B'r, and H^-1 (u + B'e) has its covariance for standard normal u and e. Conjugate
-- gradients solve these systems with products by B and B' alone, preconditioned by a randomized low-rank approximation
-- of B'B. Each solution gives two draws, one on either side of the mean, so the mean map has no Monte Carlo error.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local statistics = require "bgi.core.statistics"
local linearization = require "bgi.samplers.linearization"
local ops = require "bgi.tensor"
local tree = require "bgi.util.tree"

local each = compile.each

local SETTINGS = {
  draw_count = 1024,
  group_count = 8,
  max_draw_elements = 1 << 24,
  max_full_rank = 2048, -- up to this many data or latent coordinates, the preconditioner is exact
  truncated_rank = 512,
  max_basis_elements = 1 << 24,
  rank_tolerance = 1e-13,
  squared_error = 1e-4, -- bounds a solution's error in any direction, in squared posterior SDs
  max_iterations = 2000,
}

---@param problem bgi.Problem
---@return string? description of the first requirement that is not met
local function find_unmet_requirement(problem)
  if problem.prior.log_weight or problem.generator_error_mode then
    return "a Gaussian prior"
  end
  for _, observation in ipairs(problem.likelihood.observations) do
    if not observation.noise.gaussian or observation.sd_name then
      return "Gaussian noise with a known SD"
    end
  end
  local model = problem.latent_model --[[@as bgi.LatentModel]]
  local is_affine = linearization.is_affine(function(latent)
    return linearization.flatten(model.likelihood:predict(model:get_field(latent), model:get_parameters(latent)))
  end, model.dimension)
  return not is_affine and "predictions that are linear in the prior's latent vector" or nil
end

---@class (private) bgi.LinearGaussianRun: bgi.Run
---@field model bgi.LatentModel
---@field rng bgi.Rng
---@field data_count integer
---@field pair_count integer in each group
---@field compiled table<string, bgi.Compiled>
---@field preconditioner { modes: bgi.Tensor, gains: bgi.Tensor } I + modes' diag(gains) modes
---@field log_determinant? number of H, where the preconditioner is exact
---@field mode bgi.Tensor
---@field offsets bgi.Tensor[] from the mode, for each finished group
---@field iteration_count integer the largest of any solve
local LinearGaussian = {}
LinearGaussian.__index = LinearGaussian

---@param model bgi.LatentModel
---@return table<string, bgi.Compiled>
local function compile_products(model)
  local function linearize()
    return linearization.linearize(function(latent)
      local likelihood = model.likelihood
      local evaluation = likelihood:evaluate(model:get_field(latent), model:get_parameters(latent), likelihood.state)
      return -linearization.flatten(evaluation.residuals)
    end, ops.zeros { model.dimension })
  end
  local function make_preconditioner(factors)
    return function(vector)
      return vector + ops.matmul(factors.gains * ops.matmul(factors.modes, vector), factors.modes)
    end
  end
  return tree.map({
    compute_residual = function()
      return -linearize().value
    end,
    apply = function(latent)
      return linearize().apply(latent)
    end,
    apply_transposed = function(residual)
      return linearize().apply_transposed(residual)
    end,
    start = function(right_side, factors)
      return linearization.start_conjugate_gradients(right_side, make_preconditioner(factors))
    end,
    iterate = function(state, factors)
      local jacobian = linearize()
      return linearization.iterate_conjugate_gradients(state, function(latent)
        return latent + jacobian.apply_transposed(jacobian.apply(latent))
      end, make_preconditioner(factors))
    end,
  }, function(f)
    return compile.compile(f)
  end)
end

---@param rows bgi.Tensor
---@return bgi.Tensor squared_norms in ascending order
---@return bgi.Tensor orthogonal_rows an orthogonal transform of the rows
local function orthogonalize(rows)
  local eigenvalues, vectors = statistics.compute_eigenpairs(ops.matmul(rows, rows:transpose()))
  return ops.maximum(eigenvalues, 0), ops.matmul(vectors, rows)
end

---Returns an orthonormal basis, in rows, that approximates the range of B.
---@private
---@param rank integer
---@return bgi.Tensor
function LinearGaussian:find_range(rank)
  local dimension = self.model.dimension
  if rank == self.data_count then
    return ops.eye(rank)
  end
  local probes = rank == dimension and ops.eye(rank) or self.rng:fork("probes"):normal { rank, dimension }
  local squared_norms, rows = orthogonalize(self.compiled.apply(each(probes)))
  local is_retained = ops.greater(squared_norms, SETTINGS.rank_tolerance * squared_norms:max())
  return rows * ops.where(is_retained, squared_norms ^ -0.5, 0):reshape { -1, 1 }
end

---@private
function LinearGaussian:make_preconditioner()
  local full_rank = math.min(self.model.dimension, self.data_count)
  local rank = full_rank <= SETTINGS.max_full_rank and full_rank or SETTINGS.truncated_rank
  rank = arrays.limit_count(rank, math.max(self.model.dimension, self.data_count), SETTINGS.max_basis_elements)
  local eigenvalues, modes = orthogonalize(self.compiled.apply_transposed(each(self:find_range(rank))))
  local remainder = rank < full_rank and linearization.divide_or_zero(eigenvalues:min(), eigenvalues) or 0
  self.preconditioner = { modes = modes, gains = (remainder - 1) / (1 + eigenvalues) }
  self.log_determinant = rank == full_rank and ops.log1p(eigenvalues):sum():item() or nil
end

---@private
---@param right_sides bgi.Tensor one in each row
---@return bgi.Tensor solutions
function LinearGaussian:solve(right_sides)
  local state = self.compiled.start(each(right_sides), self.preconditioner)
  for iteration = 1, SETTINGS.max_iterations do
    state = self.compiled.iterate(tree.map(state, each), self.preconditioner)
    self.iteration_count = math.max(self.iteration_count, iteration)
    self.model.likelihood.counter.count = self.model.likelihood.counter.count + #right_sides
    if ops.abs(state.squared_norm):max():item() <= SETTINGS.squared_error then
      break
    end
  end
  return state.solution
end

---@return boolean has_more
function LinearGaussian:step()
  local rng = self.rng:fork(#self.offsets)
  local right_sides = self.compiled.apply_transposed(each(rng:normal { self.pair_count, self.data_count }))
  table.insert(self.offsets, self:solve(right_sides + rng:normal(right_sides:shape())))
  return #self.offsets < SETTINGS.group_count
end

---@return bgi.SamplerStatus
function LinearGaussian:status()
  return { fraction = #self.offsets / SETTINGS.group_count, note = ("%d iterations"):format(self.iteration_count) }
end

---@return table
function LinearGaussian:state()
  local scalars = { iteration_count = self.iteration_count, evaluation_count = self.model.likelihood.counter.count }
  return { tensors = { offsets = ops.stack(self.offsets) }, scalars = scalars }
end

---@param state table
function LinearGaussian:restore(state)
  for index = 1, #state.tensors.offsets do
    self.offsets[index] = state.tensors.offsets[index]
  end
  self.iteration_count = math.tointeger(state.scalars.iteration_count) --[[@as integer]]
  self.model.likelihood.counter.count = math.tointeger(state.scalars.evaluation_count) --[[@as integer]]
end

---@return bgi.SamplerResult
function LinearGaussian:result()
  local model, offsets, mode = self.model, ops.concat(self.offsets), self.mode
  local signs = ops.tensor { { 1 }, { -1 } }
  local latents = (mode + signs * offsets:reshape { #offsets, 1, -1 }):reshape { 2 * #offsets, -1 }
  local result = { latents = latents, count = #latents, group_count = SETTINGS.group_count }
  result.diagnostics = { draws = #latents, iterations = self.iteration_count }
  if self.log_determinant then
    local evaluation = model.likelihood:evaluate_batch(model:get_fields(mode), model:get_parameter_batch(mode))
    local log_occam_factor = -((mode ^ 2):sum():item() + self.log_determinant) / 2
    result.diagnostics.log_evidence = evaluation.log_likelihood:item() + log_occam_factor
  end
  if self.iteration_count == SETTINGS.max_iterations then
    local message = "conjugate gradients did not converge in %d iterations; check that the noise SD is not understated"
    result.warnings = { message:format(SETTINGS.max_iterations) }
  end
  function result.get_fields(indices)
    return model:get_fields(latents:take(indices))
  end
  result.map, result.parameters = model:get_fields(mode)[1], model:get_parameter_batch(latents)
  result.normals = model.likelihood.unknowns[1] and latents:slice({}, { model.prior.latent + 1, -1 })
  return result
end

---@param problem bgi.Problem
---@param settings table
---@param rng bgi.Rng
---@return bgi.Run
local function start_run(problem, settings, rng)
  local requirement = find_unmet_requirement(problem)
  if requirement then
    check.raise_error("sample: the method 'linear_gaussian' requires %s", requirement)
  end
  local model = problem:get_latent_model()
  local self = setmetatable({ model = model, rng = rng, offsets = {}, iteration_count = 0 }, LinearGaussian)
  local draw_count = settings.draws
    or arrays.limit_count(SETTINGS.draw_count, model.dimension, SETTINGS.max_draw_elements)
  self.pair_count, self.compiled = math.ceil(draw_count / (2 * SETTINGS.group_count)), compile_products(model)
  local residual = self.compiled.compute_residual()
  self.data_count = #residual
  self:make_preconditioner()
  self.mode = self:solve(self.compiled.apply_transposed(residual):reshape { 1, -1 })
  return self
end

return {
  name = "linear_gaussian",
  options = { draws = { "count" } },
  requires = { prior = { "field" }, gradient = true },
  get_priority = function(problem)
    return problem.prior.is_gaussian and problem.allows_gradient and not find_unmet_requirement(problem) and 8 or nil
  end,
  new = start_run,
}

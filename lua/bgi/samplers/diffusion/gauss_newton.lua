-- Damped Gauss-Newton steps that move the draws of moment matching onto the data.
--
-- A draw with sharp edges ends with a few cells on the wrong side of one. Moment matching cannot repair that, because
-- the denoiser no longer responds to its input, and precise data detect it. These steps stop once the misfit is that of
-- the noise. If they are not small beside the posterior's spread, the data contradict the prior or the stated noise, so
-- they are discarded and the checks of the residual see the conflict.

local compile = require "bgi.autodiff.compile"
local linearization = require "bgi.samplers.linearization"
local ops = require "bgi.tensor"

local gauss_newton = {}

local SETTINGS = {
  max_steps = 30,
  solver_iterations = 20,
  initial_radius = 0.1, -- the prior SD of a step in each cell, in units of `sigma_data`
  max_radius = 1,
  step_fractions = { 1, 0.5, 0.25 }, -- of the line search
  rejected_fraction = 0.125, -- stands for the fraction where none lowers the misfit
  active_set_passes = 2,
  bound_margin = 1e-3, -- a cell this near to a bound, in radii, is on it
  target_misfit = 0.7, -- of the linearized model; damping and curvature keep the actual misfit above it
  significance = 2.5, -- a draw moves if its misfit exceeds 1 by this many SDs of the misfit of pure noise,
  min_excess = 0.045, -- and by at least this much
  -- Displacements are over the spread of the draws. Any excess misfit that remains is concentrated in a few data.
  nonlinear = { max_displacement = 0.7, final_misfit = 1 },
  linear = { max_displacement = 0.15 }, -- with continuous values, where little can need repair
}

---@param problem bgi.DiffusionProblem
---@param point bgi.Tensor
---@param radius bgi.Tensor
---@param misfit bgi.Tensor
---@param state bgi.LikelihoodState
---@return bgi.Tensor
local function propose_step(problem, point, radius, misfit, state)
  local model = problem:linearize_residuals(point, state)
  local right_side = (SETTINGS.target_misfit / misfit - 1) * model.value
  local direction, step, variances = model.apply_transposed(right_side), nil, radius ^ 2
  for _ = 1, SETTINGS.active_set_passes do
    local probe = point + SETTINGS.bound_margin * radius * ops.sign(direction)
    variances = ops.where(ops.equal(problem:clamp(probe), probe), variances, 0) -- 0 where a bound blocks a cell
    direction = model.apply_transposed(linearization.solve(function(vector)
      return vector + model.apply(variances * model.apply_transposed(vector))
    end, right_side, SETTINGS.solver_iterations))
    step = variances * direction
  end
  return problem:clamp(point + step)
end

---Moves some draws toward their proposals, by the fraction that lowers each misfit most.
---@param problem bgi.DiffusionProblem
---@param points bgi.Tensor all the draws, which are updated
---@param misfits bgi.Tensor of each, which is updated
---@param indices integer[]
---@param proposals bgi.Tensor one row for each index
---@return table<integer, number> fractions by row; nil where no fraction lowers the misfit
local function search_lines(problem, points, misfits, indices, proposals)
  local starts, fractions = points:take(indices), {}
  for _, fraction in ipairs(SETTINGS.step_fractions) do
    local candidates = starts + fraction * (proposals - starts)
    for row, misfit in ipairs(problem:compute_misfits(candidates):totable()) do
      if misfit < misfits:get(indices[row]) then
        points:set(indices[row], candidates[row])
        misfits:set(indices[row], misfit)
        fractions[row] = fraction
      end
    end
  end
  return fractions
end

---@param problem bgi.DiffusionProblem
---@param points bgi.Tensor one draw in each row, which is updated
---@param misfits bgi.Tensor of each, which is updated
---@param targets bgi.Tensor the misfit at which each stops
local function descend(problem, points, misfits, targets)
  local sigma_data = problem.prior.sigma_data
  local radii = ops.full({ #points }, SETTINGS.initial_radius * sigma_data)
  local propose = compile.compile(function(...)
    return propose_step(problem, ...)
  end)
  for _ = 1, SETTINGS.max_steps do
    local indices = {}
    for index, misfit in ipairs(misfits:totable()) do
      indices[#indices + 1] = misfit > targets:get(index) and index or nil
    end
    if #indices == 0 then
      return
    end
    local function select_rows(values)
      return compile.each(values:take(indices))
    end
    local proposals = propose(select_rows(points), select_rows(radii), select_rows(misfits), problem.likelihood.state)
    local fractions = search_lines(problem, points, misfits, indices, proposals)
    for row, index in ipairs(indices) do
      local radius = 2 * radii:get(index) * (fractions[row] or SETTINGS.rejected_fraction)
      radii:set(index, math.min(radius, SETTINGS.max_radius * sigma_data))
    end
  end
end

---@param problem bgi.DiffusionProblem
---@return { max_displacement: number, final_misfit?: number }
local function select_limits(problem)
  local is_affine = linearization.is_affine(function(normals)
    return linearization.flatten(problem.likelihood:predict(problem:decode(problem.prior.sigma_data * normals)))
  end, problem.dimension)
  return is_affine and not problem.prior.phases and SETTINGS.linear or SETTINGS.nonlinear
end

---@param problem bgi.DiffusionProblem
---@param points bgi.Tensor one draw in each row
---@param diagnostics table<string, number> receives `unrefined_misfit` and `refinement`, if the draws move
---@return bgi.Tensor points
---@return bgi.Tensor misfits of those
function gauss_newton.refine(problem, points, diagnostics)
  local misfits = problem:compute_misfits(points)
  local max_misfit = 1 + math.max(SETTINGS.significance / math.sqrt(2 * problem.observed_count), SETTINGS.min_excess)
  if misfits:max():item() <= max_misfit then
    return points, misfits
  end
  local refined, refined_misfits, limits = points:clone(), misfits:clone(), select_limits(problem)
  local targets = ops.where(ops.greater(misfits, max_misfit), limits.final_misfit or max_misfit, math.huge)
  descend(problem, refined, refined_misfits, targets)
  local spread = (points - points:mean(1)):norm():item() * math.sqrt(#points / (#points - 1))
  local displacement = (refined - points):norm():item() / spread
  if not (displacement > 0 and displacement <= limits.max_displacement) then
    return points, misfits
  end
  diagnostics.unrefined_misfit, diagnostics.refinement = misfits:mean():item(), displacement
  return refined, refined_misfits
end

return gauss_newton

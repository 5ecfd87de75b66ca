-- Unknown noise SDs under moment matching: a Gibbs update after each step of the reverse process.
--
-- In the notation of `conditioning`, r . w is chi-square with one degree of freedom for each datum if the SD is right.
-- The fraction w . w / r . w of it is due to the noise, and the rest to the uncertainty of the field. That fraction
-- damps the update, so the SD stays fixed until the field is known well enough to expose the noise. A chi-square below
-- its mean shows data that the field cannot affect, and an SD that is too large for them. The SD then moves toward
-- MacKay's estimate from those data, fast enough to stay below the field's uncertainty. It never exceeds the RMS of r.

local arrays = require "bgi.tensor.arrays"
local linearization = require "bgi.samplers.linearization"
local ops = require "bgi.tensor"

local noise_sd = {}

---An SD that starts too low fits the noise with detail that later steps cannot remove, so it starts high in its prior.
---One that starts far too high falls too slowly, so pilot runs then lower the start to this multiple of their result.
local INITIAL_NORMAL, PILOT_MARGIN, MAX_PILOT_COUNT = 3, 1.5, 4

---The conditional distribution of an SD's standard normal is tabulated on this grid.
local GRID_SIZE, GRID_RADIUS = 8193, 6

---@param problem bgi.DiffusionProblem
---@param unknown bgi.UnknownSd
---@return bgi.Tensor mask 1 at the residuals that have this SD
---@return number observed_count
local function select_residuals(problem, unknown)
  local masks, observed_count = {}, 0
  for index, observation in ipairs(problem.likelihood.observations) do
    local is_selected = observation.sd_name == unknown.name
    masks[index] = ops.full(observation.shape, is_selected and 1 or 0)
    observed_count = observed_count + (is_selected and problem.likelihood.state.noise[index].count:item() or 0)
  end
  return linearization.flatten(masks), observed_count
end

---Returns the sum of squares that the noise alone would have, in units of the current SD.
---@param residuals bgi.Tensor r
---@param remainder bgi.Tensor w
---@param count number of the observed data
---@return bgi.Tensor
local function estimate_square_sum(residuals, remainder, count)
  local function compute_mean_product(a, b)
    return ops.maximum(linearization.compute_dot(a, b) / math.max(count, 1), 1e-30)
  end
  local chi_square, noise_part = compute_mean_product(residuals, remainder), compute_mean_product(remainder, remainder)
  local deficit = ops.maximum(1 - chi_square, 0)
  local log_ratio = ops.minimum(noise_part / chi_square, 1) * ops.log(chi_square)
  local mackay_log_ratio = deficit * ops.log(noise_part / (noise_part + deficit))
  log_ratio = ops.where(deficit, ops.minimum(log_ratio, mackay_log_ratio), log_ratio)
  return count * ops.minimum(ops.exp(log_ratio), compute_mean_product(residuals, residuals))
end

---Inside a trace, returns the point with new draws of its unknown noise SDs.
---@param problem bgi.DiffusionProblem
---@param point bgi.Tensor
---@param conditioned bgi.ConditionedPoint
---@param rng bgi.Rng
---@return bgi.Tensor
function noise_sd.update(problem, point, conditioned, rng)
  local grid, sigma_data = ops.linspace(-GRID_RADIUS, GRID_RADIUS, GRID_SIZE), problem.prior.sigma_data
  for _, unknown in ipairs(problem.unknown_sds) do
    local mask, count = select_residuals(problem, unknown)
    local square_sum = estimate_square_sum(mask * conditioned.residuals, mask * conditioned.remainder, count)
    local ratios = unknown.prior.value(grid) / unknown.prior.value(point:slice(unknown.coordinate) / sigma_data)
    local log_densities = -count * ops.log(ratios) - (square_sum / ratios ^ 2 + grid ^ 2) / 2
    local perturbed = log_densities - ops.log(-ops.log(rng:uniform(0, 1, { GRID_SIZE }))) -- the Gumbel-max method
    local normal = ops.where(ops.equal(perturbed, perturbed:max()), grid, -GRID_RADIUS):max()
    local is_updated = ops.equal(arrays.make_ramp(problem.dimension) + 1, unknown.coordinate)
    point = ops.where(is_updated, sigma_data * normal, point)
  end
  return point
end

---Returns a point with the noise SDs at which a run should start.
---@param problem bgi.DiffusionProblem
---@param run_pilot fun(start: bgi.Tensor, index: integer): bgi.Tensor gives a few draws, one in each row
---@return bgi.Tensor
function noise_sd.find_start(problem, run_pilot)
  local grid, sigma_data = ops.linspace(-GRID_RADIUS, GRID_RADIUS, GRID_SIZE), problem.prior.sigma_data
  local start = ops.full({ problem.dimension }, INITIAL_NORMAL * sigma_data)
  for index = 1, problem.unknown_sds[1] and MAX_PILOT_COUNT or 0 do
    local normals, has_fallen = run_pilot(start, index):mean(1) / sigma_data, false
    for _, unknown in ipairs(problem.unknown_sds) do
      local start_sd = unknown.prior.value(start:slice(unknown.coordinate) / sigma_data):item()
      local sd = PILOT_MARGIN * unknown.prior.value(normals:slice(unknown.coordinate)):item()
      if PILOT_MARGIN * sd < start_sd then
        local normal = ops.where(ops.greater(unknown.prior.value(grid), sd), grid, GRID_RADIUS):min()
        start, has_fallen = start:set(unknown.coordinate, sigma_data * normal), true
      end
    end
    if not has_fallen then
      break
    end
  end
  return start
end

return noise_sd

-- Denoising score matching: the squared error of a denoiser, relative to that of the Gaussian one, averaged over noise
-- levels. An untrained network has a loss of about 1.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local denoiser = require "bgi.nn.denoiser"
local ops = require "bgi.tensor"
local random = require "bgi.util.random"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local SETTINGS = {
  log_sigma_median = -1, -- ln(sigma) is logistic, whose tails reach both the finest detail and the largest structures
  log_sigma_scale = 0.9,
  bound_tolerance = 1e-5, -- on the internal scale, for the rounding of float32
  validation_count = 100,
  max_stale_count = 15,
  min_z_score = 3, -- the best result is the minimum of many
}

local denoising = {}

---@class (private) bgi.DenoisingProblem
---@field network bgi.Network
---@field data_sd bgi.Tensor|number
---@field low? bgi.Tensor the float32 bounds of each channel of an image
---@field high? bgi.Tensor

---Returns one noise SD from each of `count` strata of equal probability.
---@param rng bgi.Rng
---@param count integer
---@return bgi.Tensor
function denoising.draw_sigmas(rng, count)
  local quantiles = (arrays.make_ramp(count) + rng:uniform()) / count
  local log_sigmas = SETTINGS.log_sigma_median + SETTINGS.log_sigma_scale * ops.log(quantiles / (1 - quantiles))
  return ops.clamp(ops.exp(log_sigmas), denoiser.MIN_SIGMA, denoiser.MAX_SIGMA):cast "float32"
end

---@param parts table<string, bgi.Tensor> batches of equal length, of which `x` holds the examples
---@param rng bgi.Rng
---@return table batch with a noise level `sigma` for each example, unless `parts` has one
function denoising.make_batch(parts, rng)
  parts.sigma = parts.sigma or denoising.draw_sigmas(rng, #parts.x)
  return tree.map(parts, function(batch) return compile.each(batch) end)
end

---Returns the held-out example for each row of a validation batch. An example recurs with other noise levels.
---@param held_out_count integer
---@param row_count integer
---@return integer[]
function denoising.select_validation_indices(held_out_count, row_count)
  local selected, indices = arrays.subsample_indices(held_out_count, row_count), {}
  for row = 1, row_count do
    indices[row] = selected[(row - 1) % #selected + 1]
  end
  return indices
end

---@param problem bgi.DenoisingProblem
---@param weights bgi.Weights
---@param example { x: bgi.Tensor, sigma: bgi.Tensor, position?: bgi.Tensor }
---@param rng bgi.Rng
---@return bgi.Tensor
local function compute_loss(problem, weights, example, rng)
  local x = example.x
  local denoised, error_sd = denoiser.apply(problem.network, weights, {
    x = x + example.sigma * rng:normal(x:shape(), "float32"),
    sigma = example.sigma,
    data_sd = problem.data_sd,
    position = example.position,
  })
  local errors = (denoised - x) / error_sd
  if problem.low then
    -- The prior clamps its result, so passing a bound costs nothing where the example lies on it. The minimizer inside
    -- the bounds is still the mean, and the network need not cancel the noise exactly in saturated regions.
    errors = ops.where(ops.less(x, problem.low + SETTINGS.bound_tolerance), ops.maximum(errors, 0), errors)
    errors = ops.where(ops.greater(x, problem.high - SETTINGS.bound_tolerance), ops.minimum(errors, 0), errors)
  end
  return (errors * errors):mean()
end

---A paired test. A few examples at large sigmas can dominate the mean loss, which then fluctuates by several percent.
---@param best bgi.ValidationResult
---@param latest bgi.ValidationResult
---@return boolean
function denoising.is_significantly_better(best, latest)
  local differences = ops.tensor(latest.losses) - ops.tensor(best.losses)
  return differences:mean():item() > SETTINGS.min_z_score * differences:sd():item() / math.sqrt(#differences)
end

---@alias bgi.ExampleLoss fun(weights: bgi.Weights, example: table, rng: bgi.Rng): bgi.Tensor

---@param network bgi.Network
---@param validation_batch table held-out examples and their sigmas, under bgi.each
---@param compute_training_loss bgi.ExampleLoss
---@param compute_validation_loss bgi.ExampleLoss
---@return table objective a bgi.Objective without `draw_batch` and `create_model`
function denoising.define_objective(network, validation_batch, compute_training_loss, compute_validation_loss)
  local compute_losses = compile.compile(compute_validation_loss, { device = system.device() })
  return {
    updates = { { name = "denoiser", network = network, compute_loss = compute_training_loss } },
    validation = {
      count = SETTINGS.validation_count,
      max_stale_count = SETTINGS.max_stale_count,
      is_significantly_better = denoising.is_significantly_better,
      evaluate = function(weights)
        local losses = compute_losses(weights, validation_batch, random.new(0))
        return { score = losses:mean():item(), losses = losses:totable() }
      end,
    },
  }
end

---@param problem bgi.DenoisingProblem
---@param validation_batch table
---@return table objective as from `define_objective`
function denoising.create_objective(problem, validation_batch)
  local function compute_problem_loss(weights, example, rng)
    return compute_loss(problem, weights, example, rng)
  end
  return denoising.define_objective(problem.network, validation_batch, compute_problem_loss, compute_problem_loss)
end

return denoising

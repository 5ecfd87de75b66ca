-- Gaussian mixtures as diffusion priors. Their denoisers, and their posteriors under a linear model, are exact.

local bgi = require "bgi"
local statistics = require "bgi.core.statistics"

local mixtures = {}

local SIGMA_DATA = 0.5

local function get_diagonal(matrix)
  return (matrix * bgi.eye(#matrix)):sum(1)
end

-- Each component is { weight, mean, covariance }, and the weights have a sum of 1.
function mixtures.make_prior(components, shape)
  local center, second_moment, terms = 0, 0, {}
  for _, component in ipairs(components) do
    center = center + component.weight * component.mean:mean():item()
    local mean_squares = component.mean ^ 2 + get_diagonal(component.covariance)
    second_moment = second_moment + component.weight * mean_squares:mean():item()
  end
  local unit = math.sqrt(second_moment - center ^ 2) / SIGMA_DATA
  for index, component in ipairs(components) do
    local variances, basis = statistics.compute_eigenpairs(component.covariance / unit ^ 2)
    local mean = (component.mean - center) / unit
    terms[index] = { weight = component.weight, mean = mean, variances = variances, basis = basis }
  end
  local prior = { shape = shape or components[1].mean:shape(), sigma_data = SIGMA_DATA }
  function prior:denoise(noisy, sigma)
    local log_weights, means = {}, {}
    for index, term in ipairs(terms) do
      local offsets, variances = bgi.matmul(term.basis, noisy:reshape { -1 } - term.mean), term.variances + sigma ^ 2
      log_weights[index] = math.log(term.weight) - (offsets ^ 2 / variances + bgi.log(variances)):sum() / 2
      means[index] = term.mean + bgi.matmul(offsets * term.variances / variances, term.basis)
    end
    log_weights = bgi.stack(log_weights)
    return bgi.matmul(bgi.exp(log_weights - bgi.logsumexp(log_weights)), bgi.stack(means)):reshape(self.shape)
  end
  function prior.decode(_, internal)
    return center + unit * internal
  end
  return prior
end

function mixtures.draw(components, rng)
  local remainder = rng:uniform(0, 1)
  for index, component in ipairs(components) do
    remainder = remainder - component.weight
    if remainder <= 0 or index == #components then
      return component.mean + bgi.matmul(bgi.cholesky(component.covariance), rng:normal(component.mean:shape()))
    end
  end
end

-- Returns the mean, the SD and the log evidence, for data = matrix field + white noise.
function mixtures.compute_posterior(components, matrix, data, noise_sd)
  local log_weights, means, variances = {}, {}, {}
  for index, component in ipairs(components) do
    local cross = bgi.matmul(matrix, component.covariance)
    local covariance = bgi.matmul(cross, matrix:transpose()) + noise_sd ^ 2 * bgi.eye(#matrix)
    local residual = data - bgi.matmul(matrix, component.mean)
    local solution = bgi.solve(covariance, residual)
    local log_normalizer = bgi.log(get_diagonal(bgi.cholesky(covariance)) * math.sqrt(2 * math.pi)):sum()
    log_weights[index] = math.log(component.weight) - (residual * solution):sum() / 2 - log_normalizer
    means[index] = component.mean + bgi.matmul(solution, cross)
    variances[index] = get_diagonal(component.covariance) - (cross * bgi.solve(covariance, cross)):sum(1)
  end
  log_weights, means = bgi.stack(log_weights), bgi.stack(means)
  local log_evidence = bgi.logsumexp(log_weights)
  local weights = bgi.exp(log_weights - log_evidence)
  local mean = bgi.matmul(weights, means)
  return mean, bgi.sqrt(bgi.matmul(weights, bgi.stack(variances) + (means - mean) ^ 2)), log_evidence:item()
end

-- Returns the distance between each pair of cells of a square grid.
function mixtures.compute_distances(side)
  local indices = bgi.linspace(0, side * side - 1, side * side)
  local rows = bgi.floor((indices + 0.5) / side)
  local columns = indices - side * rows
  return bgi.sqrt((rows - rows:reshape { -1, 1 }) ^ 2 + (columns - columns:reshape { -1, 1 }) ^ 2)
end

-- Matérn fields on a square grid, with a mean and a correlation length for each component.
function mixtures.make_smooth_components(side, count, rng)
  local components, distances = {}, mixtures.compute_distances(side)
  for index = 1, count do
    local scaled = distances / (1 + 0.7 * index)
    local covariance = (1 + scaled) * bgi.exp(-scaled) + 1e-3 * bgi.eye(#distances)
    local mean = 1 + bgi.matmul(bgi.cholesky(covariance), rng:normal { #distances })
    components[index] = { weight = 2 * index / (count * (count + 1)), mean = mean, covariance = covariance / 4 }
  end
  return components
end

return mixtures

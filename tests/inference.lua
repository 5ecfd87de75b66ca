-- Small inverse problems with known answers, for the tests of inference.

local assert = require "luassert"
local bgi = require "bgi"

local inference = {}

function inference.assert_near(expected, actual, tolerance)
  local error = bgi.abs(bgi.tensor(actual) - bgi.tensor(expected)):max():item()
  assert(error <= tolerance, ("off by %g, more than %g:\n%s\n%s"):format(error, tolerance, expected, actual))
end

function inference.assert_error(pattern, f, ...)
  local ok, message = pcall(f, ...)
  assert(not ok, "there was no error")
  assert.matches(pattern, message)
end

function inference.assert_warning(pattern, fit)
  assert.is_false(fit.trusted)
  assert.matches(pattern, table.concat(fit.warnings, "\n"))
end

function inference.assert_trusted(fit)
  assert(fit.trusted, tostring(fit))
end

-- The prior in which the field is the latent vector.
function inference.make_standard_prior(size)
  return {
    latent = size,
    shape = { size },
    field = function(_, latent)
      return latent
    end,
    draw = function(_, count, rng)
      return rng:normal { count, size }
    end,
  }
end

function inference.identity(field)
  return field
end

-- The inverse and log determinant of a positive definite matrix, by Gauss-Jordan elimination.
function inference.invert_matrix(matrix)
  local size, log_determinant = #matrix, 0
  local both = bgi.concat({ matrix, bgi.eye(size) }, 2)
  for i = 1, size do
    local pivot = both:get(i, i)
    local row = both[i] / pivot
    both = both - both:slice({}, { i, i }) * row
    both:set(i, row)
    log_determinant = log_determinant + math.log(pivot)
  end
  return both:slice({}, { size + 1, 2 * size }), log_determinant
end

function inference.compute_log_normal(residual, covariance)
  local inverse, log_determinant = inference.invert_matrix(covariance)
  local square = bgi.matmul(residual, bgi.matmul(inverse, residual)):item()
  return -(square + log_determinant + #residual * math.log(2 * math.pi)) / 2
end

-- The mean, SD and log evidence for x ~ N(0, prior) and data = matrix x + N(0, noise).
function inference.compute_exact_posterior(matrix, data, noise, prior)
  prior = prior or bgi.eye(matrix:shape()[2])
  local cross = bgi.matmul(matrix, prior)
  local covariance = bgi.matmul(cross, matrix:transpose()) + noise
  local gain = bgi.matmul(inference.invert_matrix(covariance), cross)
  local variances = ((prior - bgi.matmul(cross:transpose(), gain)) * bgi.eye(#prior)):sum(1)
  return bgi.matmul(data, gain), bgi.sqrt(variances), inference.compute_log_normal(data, covariance)
end

-- Checks a fit's maps against exact ones, in exact SDs.
function inference.assert_maps_match(mean, sd, fit, tolerance)
  inference.assert_near(0, (fit:mean() - mean) / sd, tolerance)
  inference.assert_near(1, fit:sd() / sd, tolerance)
end

-- A linear Gaussian problem: the options of bgi.posterior, and its matrix.
function inference.make_linear_problem(size, data_size, sd, seed)
  local rng = bgi.rng(seed or 1)
  local matrix, noise = rng:normal { data_size, size } * bgi.linspace(1, 0.05, size), bgi.noise.gaussian { sd = sd }
  local function forward(field)
    return bgi.matmul(matrix, field)
  end
  local data = noise:add(forward(rng:normal { size }), rng)
  return { prior = inference.make_standard_prior(size), forward = forward, noise = noise, data = data }, matrix
end

return inference

-- The random rectangles of the thermal and initial-temperature experiments, and their exact posterior.
-- There are only 7^4 = 2,401 of them, so the posterior is a weighted sum. It is a reference, and no method uses it.
-- Copies of the released experiments call these functions, so their names stay fixed.

local bgi = require "bgi"

local rectangles = {}

local SIDE = 28

-- The ranges of the top, left, bottom and right edges, as fractions of the side.
local EDGE_RANGES = { { 0.2, 0.4 }, { 0.2, 0.4 }, { 0.6, 0.8 }, { 0.6, 0.8 } }

---@param edges integer[] 0-based: the first row and column, then the row and column past the last
---@param background number
---@param left number the value in the first column
---@param right number the value in the last column
---@return bgi.Tensor
local function make_field(edges, background, left, right)
  local first_row, first_column, end_row, end_column = table.unpack(edges)
  local field = bgi.full({ SIDE, SIDE }, background)
  local ramp = bgi.linspace(left, right, end_column - first_column)
  field:set({ first_row + 1, end_row }, { first_column + 1, end_column }, ramp)
  return field
end

---Draws one 28x28 field: a rectangle whose value rises linearly from left to right.
---@param rng bgi.Rng
---@param background number
---@param left number
---@param right number
---@return bgi.Tensor
function rectangles.draw(rng, background, left, right)
  local edges = {}
  for i, range in ipairs(EDGE_RANGES) do
    edges[i] = math.floor(SIDE * rng:uniform(range[1], range[2]))
  end
  return make_field(edges, background, left, right)
end

---Lists every rectangle's edges and its unnormalized log probability.
---@return { edges: integer[], log_prior: number }[]
local function list_rectangles()
  local partial_rectangles = { { edges = {}, log_prior = 0 } }
  for _, range in ipairs(EDGE_RANGES) do
    local low, high = SIDE * range[1], SIDE * range[2]
    local extended = {}
    for edge = math.floor(low), math.floor(high) do
      local interval_length = math.min(edge + 1, high) - math.max(edge, low)
      for _, partial in ipairs(partial_rectangles) do
        local edges = { table.unpack(partial.edges) }
        table.insert(edges, edge)
        table.insert(extended, { edges = edges, log_prior = partial.log_prior + math.log(interval_length) })
      end
    end
    partial_rectangles = extended
  end
  return partial_rectangles
end

---Returns the exact posterior's mean and SD under independent Gaussian noise. NaN in the data is unobserved.
---@param problem { forward: function, data: bgi.Tensor, sd: number, background: number, left: number, right: number }
---@return bgi.Tensor mean
---@return bgi.Tensor sd
function rectangles.exact(problem)
  local field_list, log_priors = {}, {}
  for i, rectangle in ipairs(list_rectangles()) do
    field_list[i] = make_field(rectangle.edges, problem.background, problem.left, problem.right)
    log_priors[i] = rectangle.log_prior
  end
  local fields = bgi.stack(field_list)
  local negative_log_likelihood = bgi.compile(function(field)
    local residual = (problem.forward(field) - problem.data) / problem.sd
    return (bgi.where(bgi.isnan(problem.data), 0, residual) ^ 2):sum() / 2
  end)
  local log_weights = bgi.tensor(log_priors) - negative_log_likelihood(bgi.each(fields))
  local weights = bgi.exp(log_weights - bgi.logsumexp(log_weights)):reshape { -1, 1, 1 }
  local mean = (weights * fields):sum(1)
  return mean, bgi.sqrt((weights * (fields - mean) ^ 2):sum(1))
end

---Returns the relative L2 error of a map.
---@param map bgi.Tensor
---@param exact bgi.Tensor
---@return number
function rectangles.error(map, exact)
  return ((map - exact):norm() / exact:norm()):item()
end

return rectangles

-- The joint distributions of the toys experiment, and a network's distance from their exact conditionals.

local bgi = require "bgi"

local distributions = {}

local TEST_PAIRS, CASES, DRAWS, CELLS = 20000, 200, 10000, 2000

-- The interval of x over which each distribution function is tabulated.
local RANGES = { tanh = { -1.5, 4.5 }, bimodal = { -2.25, 2.25 }, swissroll = { -1.7, 2 } }

---@param z bgi.Tensor
---@return bgi.Tensor
local function compute_normal_cdf(z)
  return (1 + bgi.erf(z / math.sqrt(2))) / 2
end

---Each draws x and y.
---@type table<string, fun(rng: bgi.Rng, shape: integer[]): bgi.Tensor, bgi.Tensor>
distributions.draw_pairs = {
  tanh = function(rng, shape)
    local y = rng:uniform(-2, 2, shape)
    return bgi.tanh(y) + 0.3 * rng:gamma(1, shape), y
  end,
  bimodal = function(rng, shape)
    local y = rng:normal(shape)
    local cube = y + rng:normal(shape)
    return bgi.sign(cube) * bgi.abs(cube) ^ (1 / 3), y
  end,
  swissroll = function(rng, shape)
    local t = 1.5 * math.pi * (1 + 2 * rng:uniform(0, 1, shape))
    return 0.1 * (t * bgi.sin(t) + rng:normal(shape)), 0.1 * (t * bgi.cos(t) + rng:normal(shape))
  end,
}

---Each returns P(x <= edge | y) for a column of y and a row of edges.
---@type table<string, fun(y: bgi.Tensor, edges: bgi.Tensor): bgi.Tensor>
distributions.compute_cdf = {
  tanh = function(y, edges)
    return 1 - bgi.exp(-bgi.maximum(edges - bgi.tanh(y), 0) / 0.3)
  end,
  bimodal = function(y, edges)
    return compute_normal_cdf(edges * edges * edges - y)
  end,
  swissroll = function(y, edges) -- by the midpoint rule along the roll
    local t = 1.5 * math.pi * (1 + 2 * bgi.linspace(0.0005, 0.9995, 1000))
    local weights = bgi.exp(-(10 * y - t * bgi.cos(t)) ^ 2 / 2)
    local along = compute_normal_cdf(10 * edges - (t * bgi.sin(t)):reshape { -1, 1 })
    return bgi.matmul(weights / weights:sum { 2, keep = true }, along)
  end,
}

---@class ToyTestSet
---@field range number[]
---@field x bgi.Tensor
---@field y bgi.Tensor
---@field edges bgi.Tensor
---@field cdf bgi.Tensor the exact conditional at each edge, for the first values of y

---@param name string
---@param rng bgi.Rng
---@return ToyTestSet
function distributions.make_test_set(name, rng)
  local low, high = table.unpack(RANGES[name])
  local half_cell = (high - low) / CELLS / 2
  local x, y = distributions.draw_pairs[name](rng, { TEST_PAIRS, 1 })
  local edges = bgi.linspace(low + half_cell, high - half_cell, CELLS)
  local cdf = distributions.compute_cdf[name](y:slice { 1, CASES }, edges)
  return { range = RANGES[name], x = x, y = y, edges = edges, cdf = cdf }
end

---Returns the mean Wasserstein distance from the exact conditional, over x's marginal SD.
---In one dimension that distance is the area between the two distribution functions.
---@param toy ToyTestSet
---@param model bgi.ConditionalModel
---@param rng bgi.Rng
---@param perturbation? number
---@return number
function distributions.compute_distance(toy, model, rng, perturbation)
  local low, high = table.unpack(toy.range)
  local width = (high - low) / CELLS
  local area = 0
  for case = 1, CASES do
    local draws = model:draw(toy.y[case], DRAWS, rng, perturbation):reshape { -1 }
    local inside = bgi.clamp(draws, low, high)
    local counts, cumulative_count = {}, 0
    for _, cell in ipairs(bgi.floor((inside - low) / width + 0.5):totable()) do
      counts[cell] = (counts[cell] or 0) + 1
    end
    for cell, exact in ipairs(toy.cdf[case]:totable()) do
      cumulative_count = cumulative_count + (counts[cell - 1] or 0)
      area = area + math.abs(cumulative_count / DRAWS - exact) * width
    end
    area = area + bgi.abs(draws - inside):mean():item()
  end
  return area / CASES / toy.x:sd():item()
end

return distributions

-- A strictly proper scoring rule for a generator's draws, given the true field (Gneiting and Raftery, 2007):
--
--   mean d(draw, truth) - mean d(draw, other draw) / 2
--
-- Its expectation is minimal if and only if the draws follow the posterior. The first term rewards accuracy and the
-- second dispersion, with no weight to tune, so a generator gains nothing by ignoring z. With the Euclidean distance it
-- is the energy score, which is sensitive to correlations between cells. With the L1 distance it is the sum of each
-- cell's CRPS, which is more sensitive to the mean and SD maps. d is the mean of the two distances.

local ops = require "bgi.tensor"
local wgan_gp = require "bgi.train.objectives.wgan_gp"

local SETTINGS = {
  min_squared_norm = 1e-12, -- keeps the gradient finite where two draws are equal
}

local energy_score = {}

---@param differences bgi.Tensor one per row
---@return bgi.Tensor
local function compute_mean_distance(differences)
  local cell_count = differences:shape()[2]
  local l1_distance = ops.abs(differences):sum() / (#differences * math.sqrt(cell_count))
  if cell_count == 1 then
    return l1_distance
  end
  return (l1_distance + ops.sqrt((differences * differences):sum(2) + SETTINGS.min_squared_norm):mean()) / 2
end

---@param draws bgi.Tensor a batch of at least two
---@param truth bgi.Tensor
---@return bgi.Tensor
function energy_score.compute_score(draws, truth)
  local count, rows = #draws, draws:reshape { #draws, -1 }
  local repeated_rows, dispersion = ops.concat { rows, rows }, ops.zeros({}, rows:dtype())
  -- Cyclic shifts enumerate each pair once, except the shift of count / 2, which enumerates its pairs twice.
  for shift = 1, count // 2 do
    local weight = (2 * shift == count and 1 or 2) / (count - 1)
    dispersion = dispersion + weight * compute_mean_distance(rows - repeated_rows:slice { 1 + shift, count + shift })
  end
  return compute_mean_distance(rows - truth:reshape { -1 }) - dispersion / 2
end

---@param gan bgi.Game
---@param weight number
---@param draw_count integer per example
---@return bgi.Regulariser
function energy_score.create_regularizer(gan, weight, draw_count)
  return function(weights, example, fake, rng)
    local draws = { fake }
    for index = 2, draw_count do
      draws[index] = wgan_gp.generate_field(gan, weights, example, rng)
    end
    return weight * energy_score.compute_score(ops.stack(draws), example.x)
  end
end

---The score as the whole loss. It is reported under the same names as the losses of a training with a critic.
---@param gan bgi.Game with the `regulariser` of `create_regularizer`
---@return table objective a bgi.Objective without `draw_batch` and `create_model`
function energy_score.create_objective(gan)
  local function compute_loss(weights, example, rng)
    return gan.regulariser(weights, example, wgan_gp.generate_field(gan, weights, example, rng), rng)
  end
  return {
    updates = { { name = "generator", network = gan.generator, compute_loss = compute_loss } },
    losses = { { name = "distance" }, { name = "penalty" } },
    trainer_fields = { game = gan },
  }
end

return energy_score

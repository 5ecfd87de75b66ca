-- Training and sampling in loops of the script's own, on points near a half circle.
--
-- A trainer and a sampler are each a state and a `step`, so a script can log, draw or stop early between the steps.
-- The results are those of bgi.wgan { ... } and posterior:sample().

local bgi = require "bgi"
local nn = bgi.nn

local opt = bgi.options {
  noise = { 0.05, "SD of the noise", kind = "positive" },
  rounds = { 2000, "rounds of training", kind = "count" },
}

---Draws a point near the upper half of the unit circle.
---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_point(rng)
  local angle = rng:uniform(0, math.pi)
  local radius = 1 + 0.05 * rng:normal()
  return bgi.tensor { radius * math.cos(angle), radius * math.sin(angle) }
end

local trainer = bgi.wgan.trainer {
  data = bgi.dataset(4000, draw_point),
  latent = 2,
  generator = nn.sequential { nn.dense(32), nn.silu(), nn.dense(32), nn.silu(), nn.dense(2) },
  critic = nn.sequential { nn.dense(32), nn.leaky_relu(), nn.dense(32), nn.leaky_relu(), nn.dense(1) },
  optimiser = bgi.optim.adam { rate = 3e-3 },
  penalty = 0.1,
  rounds = opt.rounds,
}

while not trainer:done() do
  local losses = trainer:step()
  if trainer.round % 250 == 0 then
    local radii = trainer:model():draw(1000, opt.rng):norm(2)
    local line = "round %4d: distance %6.3f, radius %.3f +- %.3f"
    print(line:format(trainer.round, losses.distance, radii:mean():item(), radii:sd():item()))
  end
end

-- Only the point's height is measured, so it may lie on either side.

local data = bgi.tensor { 0.5 }
if opt.data then
  data = bgi.load(opt.data)
end

local prior = trainer:model()
local sampler = bgi.posterior {
  prior = prior,
  forward = function(x) return x:slice { 2, 2 } end,
  noise = bgi.noise.gaussian { sd = opt.noise },
  data = data,
  paper = opt.paper,
}:sampler()

while sampler:step() do
  bgi.progress.note("%s", sampler:status().note)
end

local fit = sampler:fit()
print(fit)

local prior_draws = prior:draw(1000, opt.rng)
local posterior_draws = fit:draws(1000)
local points = {
  { x = prior_draws:slice({}, 1), y = prior_draws:slice({}, 2), label = "prior" },
  { x = posterior_draws:slice({}, 1), y = posterior_draws:slice({}, 2), label = "posterior" },
}
fit:save(opt.out, { panels = { { points = points, title = "draws" } } })

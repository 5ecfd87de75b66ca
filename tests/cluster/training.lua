-- Usage: training.lua [READING]. Trains a prior and samples, with a mock clock on which a checkpoint is always due.
-- The last rank is killed at that reading of the clock.

local bgi = require "bgi"
local system = require "bgi.core.system"
local nn = bgi.nn

local reading_count, kill_reading = 0, tonumber(arg[1])
system.now = function()
  reading_count = reading_count + 1
  local count = reading_count == kill_reading and bgi.cluster.ranks() or 0
  for _ in bgi.cluster.each(count, function(i) return i == count and os.execute "kill -9 $PPID" end) do end
  return 100 * reading_count
end

local prior = bgi.wgan {
  data = bgi.dataset(64, function(rng) return rng:uniform(1, 2, { 6, 6 }) end),
  latent = 2,
  generator = nn.sequential { nn.dense(18), nn.reshape { 3, 3, 2 }, nn.upsample(), nn.conv(1), nn.tanh() },
  critic = nn.sequential { nn.conv(2), nn.tanh(), nn.dense(40), nn.tanh(), nn.dense(1) },
  rounds = 8,
  batch = 17,
  critic_steps = 2,
  precision = "float32",
  store_validation = false,
}
bgi.save("draws.npy", prior:draw(3, bgi.rng(1)))

local noise, data = bgi.noise.gaussian { sd = 0.2 }, bgi.ones { 6, 6 } * 1.5
local posterior = bgi.posterior { prior = prior, forward = bgi.abs, noise = noise, data = data }
bgi.save("latents.npy", posterior:sample { method = "hmc", draws = 20 }.latents)

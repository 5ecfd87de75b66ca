-- One round of WGAN-GP: five critic steps and one generator step, with Adam.

local bgi = require "bgi"
local networks = require "benchmarks.networks"
local system = require "bgi.core.system"

---@param side integer
---@param batch integer
---@param generator integer[] widths
---@param critic integer[] widths
---@param conditional? boolean
---@return fun(precision: string): function, string
local function make_benchmark(side, batch, generator, critic, conditional)
  return function(precision)
    local rng, shape = bgi.rng(1), { 2 * batch, side, side }
    local trainer = (conditional and bgi.cwgan or bgi.wgan).trainer {
      data = rng:uniform(-1, 1, shape),
      measurements = conditional and rng:uniform(-1, 1, shape),
      score = conditional and 0,
      latent = networks.LATENT,
      generator = conditional and networks.unet(generator) or networks.decoder(side, generator),
      critic = networks.critic(critic, conditional),
      batch = batch,
      rounds = 1000000,
      critic_steps = 5,
      penalty = 10,
      optimiser = bgi.optim.adam { rate = 1e-4, schedule = "constant" },
      precision = precision == "bf16" and "bfloat16" or "float32",
    }
    -- A GPU may still be working when a step returns, so it is timed over several, up to a read of the weights.
    local rounds = system.device() == "cuda" and 10 or 1
    local weights = trainer.game.generator.weights
    return function()
      for _ = 1, rounds do
        trainer:step()
      end
      weights["1.bias"]:max()
      return rounds
    end, precision
  end
end

return {
  wgan28 = make_benchmark(28, 64, { 64, 32, 16 }, { 16, 32, 64 }),
  wgan128 = make_benchmark(128, 32, { 64, 64, 32, 16, 16 }, { 16, 16, 32, 64, 64 }),
  cwgan28 = make_benchmark(28, 50, { 16, 32, 64 }, { 16, 32, 64 }, true),
  cwgan512 = make_benchmark(512, 2, { 8, 8, 16, 32, 64, 64 }, { 8, 8, 16, 32, 64, 64 }, true),
}

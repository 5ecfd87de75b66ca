-- The log posterior and its gradient, as a sampler asks for them: the wgan28 generator in float32, a 28x28 conduction
-- solve in float64, and both adjoints. The time is for one gradient in a batch of 64.

local bgi = require "bgi"
local networks = require "benchmarks.networks"

local BATCH = 64

return {
  gradient28 = function()
    local generator = bgi.nn.network(networks.decoder(28, { 64, 32, 16 }), { input = { networks.LATENT } })
    local heat = bgi.forward.conduction { size = { 28, 28 }, source = 100 }
    local function predict(z)
      return heat(10 ^ (1 + generator(z):reshape({ 28, 28 }):cast "float64"))
    end
    local data = predict(bgi.ones { networks.LATENT })
    local gradient = bgi.compile(bgi.value_and_grad(function(z)
      return ((predict(z) - data) ^ 2):sum() / 2 + (z ^ 2):sum() / 2
    end))
    local z = bgi.each(bgi.rng(1):normal { BATCH, networks.LATENT })
    return function()
      gradient(z)
      return BATCH
    end, "f32"
  end,
}

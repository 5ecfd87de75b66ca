-- Trains a diffusion prior on aligned images, and saves its draws.

local bgi = require "bgi"

local prior = bgi.train_diffusion {
  data = bgi.dataset(40, function(rng) return bgi.linspace(0, 3, 10) + rng:normal { 9, 10 } end),
  widths = { 16, 16 },
  crop = 8,
  rounds = 30,
  batch = 5,
  precision = "float32",
}
bgi.save("draws.npy", prior:draw(3, bgi.rng(1)))

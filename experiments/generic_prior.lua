-- The network of bgi.priors.generic, trained on procedural images alone.

local bgi = require "bgi"
local draw_dead_leaves = require "dead_leaves"

local opt = bgi.options {
  rounds = { 3500, "of training", kind = "count" },
  draws = { 8, "how many images to draw from the prior", kind = "count" },
}

local SIDE = 64

local images = bgi.dataset(8000, function(rng)
  return draw_dead_leaves(rng, SIDE)
end, { seed = 1 })

local prior = bgi.train_diffusion {
  data = images,
  rounds = opt.rounds,
  store_validation = false,
  seed = 1,
  pretrained = bgi.asset "generic.safetensors",
}

bgi.plot.sheet(opt.out .. "/images.png", images:sample(opt.draws), { title = "procedural images", range = { 0, 1 } })
bgi.plot.sheet(opt.out .. "/draws.png", prior:draw(opt.draws, opt.rng), { title = "draws", range = { 0, 1 } })

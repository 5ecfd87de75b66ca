-- Sand channels in clay, from nine pumping tests, under a diffusion prior that is trained on one training image.
-- With --image it learns from yours, in which sand is brighter than clay, and with --data it solves your log drawdowns:
-- 9 tests x 25 wells, as in pumping_tests.lua. Without them it simulates both.

local bgi = require "bgi"
local pumping_tests = require "pumping_tests"

local options = bgi.options {
  image = { nil, "a two-phase training image, much larger than the aquifer", value = "FILE" },
  size = { 64, "cells along each side of the aquifer", kind = "count" },
  contrast = { 100.0, "the conductivity of sand; that of clay is 1", kind = "positive" },
  noise = { 0.03, "SD of the noise in the log drawdown", kind = "positive" },
  draws = { nil, "of the posterior (as many as fit the default budget)", kind = "count" },
  rounds = { nil, "of training (the default of bgi.train_diffusion)", kind = "count" },
}

local shape = { options.size, options.size }

-- Data: patches of your image, or a few meandering channels.

---@param is_sand bgi.Tensor
---@return bgi.Tensor
local function compute_conductivity(is_sand)
  return bgi.where(is_sand, options.contrast, 1)
end

local examples = bgi.dataset(4000, function(rng)
  return compute_conductivity(pumping_tests.draw_channels(rng, options.size))
end)
if options.image then
  local image = bgi.io.array(bgi.load(options.image, { grey = true }))
  local is_sand = bgi.greater(image, (image:min() + image:max()) / 2)
  examples = bgi.dataset(compute_conductivity(is_sand), { patch = shape, count = 4000 })
end

-- Physics: -div(k grad h) = a unit point sink, with no drawdown on the edges.

local survey = pumping_tests.make_forward_model(shape)
local noise = bgi.noise.gaussian { sd = options.noise }

local data = options.data and bgi.io.array(bgi.load(options.data))
if data and table.concat(data:shape(), "x") ~= "9x25" then
  error(("--data is %s, expected 9x25: tests x wells"):format(table.concat(data:shape(), "x")), 0)
end

-- The prior needs no architecture. It finds the two phases in the examples.

local prior = bgi.train_diffusion { data = examples, scale = "log", rounds = options.rounds }

-- Inference and figures.

local truth = nil
if not data then
  local held_out = examples:validation()
  truth = held_out[options.rng:integer(1, #held_out)]:cast "float64"
  data = noise:add(survey(truth), options.rng)
end

local posterior = bgi.posterior { prior = prior, forward = survey, noise = noise, data = data }
local fit = posterior:sample { draws = options.draws }
print(fit)

local summary = {}
if truth then
  summary.accuracy = pumping_tests.compute_accuracy(fit, truth, math.sqrt(options.contrast))
  print(("%.1f%% of the cells are classified correctly"):format(100 * summary.accuracy))
end
fit:save(options.out, { truth = truth, summary = summary })
print(("See %s/figure.png"):format(options.out))

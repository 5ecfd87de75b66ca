-- Trains bgi.train_conditional_diffusion with its defaults on the initial temperature, and compares it with the exact
-- posterior: on simulated cases, and on the authors' case if BGI_DATA is set. Run it from the top of the source tree.

local bgi = require "bgi"
local rectangles = dofile "experiments/rectangles.lua"

local options = bgi.options {
  cases = { 8, "how many measurements to simulate", kind = "count" },
  rounds = { nil, "of training (the default)", kind = "count" },
}

local DRAW_COUNT = 4000

local function draw_rectangle(rng)
  return rectangles.draw(rng, 0, 2, 4)
end

local heat = bgi.forward.diffusion { size = { 28, 28 }, length = 2 * math.pi, diffusivity = 0.64, time = 1 }
local noise = bgi.noise.gaussian { sd = 1 }
local data = bgi.dataset(40000, draw_rectangle)
local model = bgi.train_conditional_diffusion { data = data, forward = heat, noise = noise, rounds = options.rounds }
print(("weights of round %d, after %.0f CPU seconds"):format(model.validation.round, os.clock()))

local function compare_with_exact(label, measurement)
  local problem = { forward = heat, data = measurement, sd = 1, background = 0, left = 2, right = 4 }
  local fit, mean, sd = model:sample(measurement, { draws = DRAW_COUNT }), rectangles.exact(problem)
  local mean_error, sd_error = rectangles.error(fit:mean(), mean), rectangles.error(fit:sd(), sd)
  print(("%s: %.3f in the mean, %.3f in the SD%s"):format(label, mean_error, sd_error,
    fit.trusted and "" or ", not trusted"))
  return mean_error, sd_error
end

local mean_errors, sd_errors = {}, {}
for index = 1, options.cases do
  local measurement = noise:add(heat(draw_rectangle(options.rng)), options.rng)
  mean_errors[index], sd_errors[index] = compare_with_exact("case " .. index, measurement)
end
print(("median: %.3f in the mean, %.3f in the SD"):format(bgi.median(mean_errors), bgi.median(sd_errors)))
if os.getenv "BGI_DATA" then
  compare_with_exact("the authors' case", bgi.io.array(bgi.load(os.getenv "BGI_DATA" .. "/heat/final-temperature.txt")))
end

-- Trains bgi.train_conditional_diffusion on 10,000 simulations of one task of Lueckmann et al. (2021), and saves 10,000
-- draws for each observation in BGI_DATA. oracles/c2st.py compares them with the reference draws, and
-- oracles/sbi_package.py trains on the same simulations. Run it from the top of the source tree.

local bgi = require "bgi"
local tasks = dofile "bench/sbibm_tasks.lua"

local options = bgi.options {
  { "TASK", "two_moons, slcp, gaussian_mixture, sir or lotka_volterra" },
  rounds = { nil, "of training (the default)", kind = "count" },
}

local SIMULATION_COUNT, DRAW_COUNT = 10000, 10000

local name = options[1]
local task = tasks[name] or error(("unknown task '%s'"):format(name), 0)
local directory = os.getenv "BGI_DATA" or error("set BGI_DATA to the directory that holds sbibm/", 0)
local observations = bgi.load(("%s/sbibm/%s.npz"):format(directory, name)).observations

local parameters = task.draw_parameters(SIMULATION_COUNT, options.rng)
local measurements = task.simulate(parameters, options.rng)
bgi.save(("%s/%s-simulations.npz"):format(options.out, name), { parameters = parameters, measurements = measurements })

local start_time = os.clock()
local model = bgi.train_conditional_diffusion {
  data = parameters,
  measurements = measurements,
  rounds = options.rounds,
}
print(("weights of round %d, after %.0f CPU seconds"):format(model.validation.round, os.clock() - start_time))

local draws = {}
for index = 1, #observations do
  draws[index] = model:draw(observations[index], DRAW_COUNT, options.rng)
end
bgi.save(("%s/%s.npy"):format(options.out, name), bgi.stack(draws))

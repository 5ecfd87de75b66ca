-- MRI volumes of 32x48x32 from noisy slices four voxels thick: the default 3-D diffusion prior beside the empirical
-- Gaussian and the MAP of tuned total variation. The volumes are read from BGI_DATA.

local bgi = require "bgi"
local prior_comparison = require "bench.prior_comparison"

local options = bgi.options {
  model = { nil, "a trained prior, in place of training one", value = "FILE" },
  rounds = { nil, "of training, in place of the default", kind = "count" },
  noise = { 0.02, "the noise SD, for values from 0 to 1" },
  first = { 5, "the first test volume; the weight of total variation is chosen on the first two", kind = "count" },
  cases = { 16, "how many", kind = "count" },
  draws = { nil, "of moment matching, in place of the default", kind = "count" },
}

local SLICE_THICKNESS, TUNING_CASE_COUNT = 4, 2

-- Takes one volume or a batch.
local function average_slices(volumes)
  local shape = volumes:shape()
  shape[#shape - 2] = shape[#shape - 2] // SLICE_THICKNESS
  return volumes:reshape({ -1, SLICE_THICKNESS, shape[#shape - 1] * shape[#shape] }):mean(2):reshape(shape)
end

io.stdout:setvbuf "line"
local volumes = prior_comparison.load_shared "/hippocampus/volumes.npz"
local examples, fields = bgi.dataset(volumes.train / 255, { spatial_rank = 3 }), volumes.test:cast "float64" / 255
local prior = options.model and bgi.load_model(options.model)
  or bgi.train_diffusion { data = examples, rounds = options.rounds }
local training_seconds = os.clock()
print(("%s; %.0f CPU seconds"):format(prior, training_seconds))

local task = { forward = average_slices, noise = bgi.noise.gaussian { sd = options.noise } }
prior_comparison.print_scores(task, {
  diffusion = prior,
  gaussian = bgi.priors.gaussian { data = examples },
  draws = options.draws,
  skips_gaussian_draws = true,
  cases = fields:slice { options.first, options.first + options.cases - 1 },
  tuning_fields = fields:slice { 1, TUNING_CASE_COUNT },
  rng = options.rng,
}):save(options.out)
print(("%.0f CPU seconds for the posteriors"):format(os.clock() - training_seconds))

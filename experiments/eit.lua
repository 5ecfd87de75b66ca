-- Plastic and metal objects in a water tank, by electrical impedance tomography.
--
-- --data and --reference take a dataN.mat and a ref.mat of the Kuopio Tomography Challenge 2023, at any level. A
-- conditional network, trained on simulations alone, draws the objects, and each draw is fitted to the voltages.

local bgi = require "bgi"

local opt = bgi.options {
  data = { nil, "a .mat file with Inj, Mpat and Uel, instead of a simulated target", value = "FILE" },
  reference = { nil, "the .mat file of water alone, with Injref, Mpat and Uelref", value = "FILE" },
  paper = { false, "changes nothing, since the papers have no such experiment" },
  level = { 4, "of the simulated measurement, from 1 to 7: it withholds 2 (level - 1) electrodes", kind = "count" },
  chains = { 12, "draws of the network that are fitted to the data", kind = "count" },
  draws = { 48, "posterior draws", kind = "count" },
  rounds = { 1800, "rounds of training, with --train", kind = "count" },
}

local inference = require "eit_inference"
local protocol = require "eit_protocol"
local targets = require "eit_targets"
local train_network = require "eit_network"

-- Data.

local measurement, truth
if opt.data or opt.reference then
  assert(opt.data and opt.reference, "--data and --reference require each other")
  measurement = protocol.read_measurement(opt.data, opt.reference)
else
  assert(opt.level <= protocol.LEVEL_COUNT, ("--level is %d, expected 1 to %d"):format(opt.level, protocol.LEVEL_COUNT))
  measurement, truth = targets.simulate_measurement(opt.level, opt.rng)
end

-- Network. The shipped one is loaded directly, since comparing it with this script would repeat 1,000 simulations.

local model
if opt.train then
  model = train_network(opt.rounds)
else
  model = bgi.load_model(bgi.asset "eit.safetensors")
end

-- Inference. The field has two channels, the masks of plastic and of metal, so its mean is their probability.

local fit = inference.sample_posterior(model, measurement, { chains = opt.chains, draws = opt.draws, rng = opt.rng })
print(fit)

local masks = fit:mean()
local classes = protocol.label_pixels(masks, inference.CLASS_THRESHOLD)
local probabilities = bgi.concat({ 1 - masks:sum { 3, keep = true }, masks }, 3):transpose { 3, 1, 2 }
local score = truth and protocol.compute_score(classes, truth)
if score then
  print(("Challenge score %.3f"):format(score))
end

bgi.write_directory(opt.out, function()
  bgi.save(opt.out .. "/classes.npy", classes)
  bgi.save(opt.out .. "/class_probabilities.npy", probabilities)
  fit:save(opt.out, {
    truth = truth and protocol.encode_classes(truth),
    panels = { { image = classes, range = { 0, 2 }, title = "0 water, 1 plastic, 2 metal" } },
    data_unit = "V",
    summary = { score = score },
  })
end)
print(("See %s/figure.png"):format(opt.out))

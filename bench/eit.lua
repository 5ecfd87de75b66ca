-- The impedance tomography of experiments/eit.lua against known targets.
--
--   evaluation  every levelL/dataN.mat in --data, against its trueN.mat
--   training    every training/dataN.mat in --data, cut to each of --levels
--   simulated   random targets, at each of --levels
--   baseline    the score of the organizers' images in linear_baseline.npz, beside the scores that they state

package.path = (arg[0]:match "^.*/" or "./") .. "../experiments/?.lua;" .. package.path

local bgi = require "bgi"
local inference = require "eit_inference"
local protocol = require "eit_protocol"
local system = require "bgi.core.system"
local targets = require "eit_targets"

local opt = bgi.options {
  { "evaluation|training|simulated|baseline", "which targets" },
  data = { nil, "the directory of the Kuopio Tomography Challenge's files", value = "DIR" },
  levels = { "1234567", "the digits of the levels" },
  cases = { 1, "simulated targets at each level", kind = "count" },
  chains = { 12, "draws of the network that are fitted to the data", kind = "count" },
  draws = { 48, "posterior draws", kind = "count" },
  model = { nil, "a network, instead of the shipped one", value = "FILE" },
}

local BIN_EDGES = { 0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.001 }

---@alias EitCase { name: string, measurement: EitMeasurement, truth: bgi.Tensor }

---@param name string
---@return string
local function get_data_path(name)
  return assert(opt.data, "--data must name the directory of the challenge's files") .. "/" .. name
end

---@param directory_name string
---@return EitCase[]
local function read_cases(directory_name)
  local cases, directory = {}, get_data_path(directory_name)
  for _, file in ipairs(system.list(directory)) do
    local number = file:match "^data(%d+)%.mat$"
    cases[#cases + 1] = number and {
      name = ("%s/%s"):format(directory_name, number),
      measurement = protocol.read_measurement(directory .. "/" .. file, directory .. "/ref.mat"),
      truth = bgi.load(("%s/true%s.mat"):format(directory, number)).truth,
    }
  end
  return cases
end

---@type table<string, fun(level: integer): EitCase[]>
local CASE_SETS = {
  evaluation = function(level)
    return read_cases("level" .. level)
  end,
  training = function(level)
    local cases = read_cases "training"
    for _, case in ipairs(cases) do
      case.measurement.voltages = bgi.where(protocol.make_mask(level), case.measurement.voltages, 0 / 0)
      case.name = ("%s at %d"):format(case.name, level)
    end
    return cases
  end,
  simulated = function(level)
    local cases = {}
    for index = 1, opt.cases do
      local measurement, truth = targets.simulate_measurement(level, opt.rng:fork(level):fork(index))
      cases[index] = { name = ("simulated %d at %d"):format(index, level), measurement = measurement, truth = truth }
    end
    return cases
  end,
}

if opt[1] == "baseline" then
  local baseline = bgi.load(get_data_path "linear_baseline.npz")
  for level = 1, protocol.LEVEL_COUNT do
    local score = protocol.compute_score(baseline.classes[level], read_cases("level" .. level)[1].truth)
    print(("level %d: %.6f, stated %.6f"):format(level, score, baseline.scores:get(level)))
  end
  return
end

local list_cases = assert(CASE_SETS[opt[1]], "the first argument must be evaluation, training, simulated or baseline")
local model = bgi.load_model(opt.model or bgi.asset "eit.safetensors")
local totals, means, truths, panels = bgi.zeros { 2 }, {}, {}, {}

print(("%-18s%9s%9s%9s%9s%9s"):format("target", "score", "network", "spread", "misfit", "CPU s"))
for level in opt.levels:gmatch "[1-7]" do
  for _, case in ipairs(list_cases(tonumber(level) --[[@as integer]])) do
    local start, options = system.cpu_time(), { chains = opt.chains, draws = opt.draws, rng = opt.rng:fork(case.name) }
    local fit, network_mean = inference.sample_posterior(model, case.measurement, options)
    local seconds, mean, truth = system.cpu_time() - start, fit:mean(), protocol.encode_classes(case.truth)
    local score = protocol.compute_score(protocol.label_pixels(mean, inference.CLASS_THRESHOLD), case.truth)
    local network_score = protocol.compute_score(protocol.label_pixels(network_mean, inference.CLASS_THRESHOLD),
      case.truth)
    local spread_ratio = ((mean - truth):norm() / fit:sd():norm()):item()
    print(("%-18s%9.3f%9.3f%9.2f%9.2f%9.1f%s"):format(case.name, score, network_score, spread_ratio,
      fit.diagnostics.misfit, seconds, fit.trusted and "" or "  NOT TRUSTED"))
    io.stdout:flush()
    totals, means[#means + 1], truths[#truths + 1] = totals + bgi.tensor { score, network_score }, mean, truth
    for _, panel in ipairs { { truth, case.name }, { mean, ("%.3f"):format(score) } } do
      local image = bgi.matmul(panel[1]:reshape { -1, 2 }, bgi.tensor { -1, 1 }):reshape { #mean, -1 }
      panels[#panels + 1] = { image = image, title = panel[2], colormap = "diverging", scale = "metal less plastic" }
    end
  end
end
print(("%-18s%9.3f%9.3f"):format("sum", totals:get(1), totals:get(2)))

-- Calibration, pooled over pixels, both classes and all targets.

local probabilities, outcomes = bgi.stack(means), bgi.stack(truths)
local variance = (probabilities * (1 - probabilities)):sum()
print(("spread ratio %.2f"):format(((probabilities - outcomes):norm() / bgi.sqrt(variance)):item()))
for bin = 1, #BIN_EDGES - 1 do
  local is_member = bgi.greater_equal(probabilities, BIN_EDGES[bin]) * bgi.less(probabilities, BIN_EDGES[bin + 1])
  local count = is_member:sum():item()
  print(("mean probability %.3f: frequency %.3f in %d pixels"):format((is_member * probabilities):sum():item() / count,
    (is_member * outcomes):sum():item() / count, count))
end

system.mkdir(opt.out)
bgi.plot.figure(opt.out .. "/figure.png", { columns = 6, panels = panels, zoom = 0.6 })

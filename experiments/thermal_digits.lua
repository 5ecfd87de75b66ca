-- Thermal conductivity shaped like a handwritten digit, seen in full or in part.
-- The prior is learned from MNIST (LeCun, Cortes and Burges), whose IDX files --digits names. Without them the shipped
-- prior is used as it is, and the true field is one of its own draws.

local bgi = require "bgi"
local nn = bgi.nn

local opt = bgi.options {
  digits = { "mnist", "the directory of MNIST's files", value = "DIR" },
  noise = { 1.0, "SD of the temperature noise", kind = "positive" },
  occlude = { false, "leave rows 14-24 and columns 8-19, from 0, unobserved" },
  cases = { 1, "how many test digits to solve, without --data", kind = "count" },
  first = { 1, "the index of the first test digit", kind = "count" },
  baselines = { false, "also evaluate a Matérn prior, and importance sampling over the training digits" },
}

-- Data: conductivity 1 on the paper and 10 in the ink.

---@param digit bgi.Tensor gray levels from 0 to 255
---@return bgi.Tensor
local function to_conductivity(digit)
  return 1 + digit * (9 / 255)
end

local training_file = opt.digits .. "/train-images-idx3-ubyte.gz"
local test_file = opt.digits .. "/t10k-images-idx3-ubyte.gz"

local prior = bgi.wgan {
  data = bgi.dataset(training_file, { transform = to_conductivity }),
  latent = 100,
  generator = nn.sequential {
    nn.dense(256), nn.leaky_relu(),
    nn.dense(7 * 7 * 32), nn.leaky_relu(), nn.reshape { 7, 7, 32 },
    nn.upsample(), nn.conv(16), nn.leaky_relu(),
    nn.conv(4), nn.pixel_shuffle(),
    nn.tanh(),
  },
  critic = nn.sequential {
    nn.conv(16, { kernel = 4, stride = 2 }), nn.leaky_relu(),
    nn.conv(32, { kernel = 4, stride = 2 }), nn.leaky_relu(),
    nn.dense(128), nn.leaky_relu(),
    nn.dense(1),
  },
  rounds = 12000,
  batch = 64,
  seed = 1,
  store_validation = false, -- the shipped file must not redistribute the digits
  pretrained = bgi.asset "thermal_digits.safetensors",
}

-- Physics, and the measurements.

local heat = bgi.forward.conduction { size = { 28, 28 }, source = 100 }
local noise = bgi.noise.gaussian { sd = opt.noise }

---@param temperature bgi.Tensor
---@return bgi.Tensor
local function occlude(temperature)
  if not opt.occlude then
    return temperature
  end
  return temperature:clone():set({ 15, 25 }, { 9, 20 }, 0 / 0)
end

local measurements = {}
local truths ---@type bgi.Tensor?
if opt.data then
  measurements[1] = occlude(bgi.io.array(bgi.load(opt.data)))
else
  local test_stream <close> = io.open(test_file)
  if test_stream then
    truths = to_conductivity(bgi.load(test_file):slice { opt.first, opt.first + opt.cases - 1 })
  else
    truths = prior:draw(opt.cases, opt.rng)
  end
  for case = 1, opt.cases do
    measurements[case] = occlude(noise:add(heat(truths[case]), opt.rng))
  end
end

-- Inference. A solver returns the mean and SD maps of a case.

---@alias Solver fun(case: integer): bgi.Tensor, bgi.Tensor

---@param field_prior bgi.Prior
---@param saves_fits boolean
---@return Solver
local function make_sampling_solver(field_prior, saves_fits)
  local posterior = bgi.posterior { prior = field_prior, forward = heat, noise = noise, paper = opt.paper }
  return function(case)
    local fit = posterior:sample { data = measurements[case] }
    if saves_fits then
      print(fit)
      local output_directory = opt.out
      if #measurements > 1 then
        output_directory = ("%s/case-%02d"):format(opt.out, case)
      end
      fit:save(output_directory, { truth = truths and truths[case] })
    end
    return fit:mean(), fit:sd()
  end
end

---@param fields bgi.Tensor
---@return Solver
local function make_importance_solver(fields)
  local temperatures = bgi.each(heat(fields))
  local rows = fields:reshape { #fields, -1 }
  local squared_rows = rows * rows
  local negative_log_likelihood = bgi.compile(function(temperature, data)
    return (bgi.where(bgi.isnan(data), 0, (temperature - data) / opt.noise) ^ 2):sum() / 2
  end)
  return function(case)
    local log_weights = -negative_log_likelihood(temperatures, measurements[case])
    local weights = bgi.exp(log_weights - bgi.logsumexp(log_weights))
    local mean = bgi.matmul(weights, rows)
    local variance = bgi.maximum(bgi.matmul(weights, squared_rows) - mean ^ 2, 0)
    return mean:reshape { 28, 28 }, bgi.sqrt(variance):reshape { 28, 28 }
  end
end

local methods = { { name = "learned prior", solve = make_sampling_solver(prior, true) } }
if opt.baselines then
  local fields = to_conductivity(bgi.load(training_file))
  -- A log-normal field with the training digits' mean and SD at every pixel.
  local mean = fields:mean(1)
  local log_sd = bgi.sqrt(bgi.log1p((fields:sd(1) / mean) ^ 2))
  local matern = bgi.priors.matern {
    size = { 28, 28 },
    length = 2.5,
    transform = function(normal)
      return mean * bgi.exp(log_sd * normal - log_sd ^ 2 / 2)
    end,
  }
  methods[2] = { name = "training digits", solve = make_importance_solver(fields) }
  methods[3] = { name = "Matérn prior", solve = make_sampling_solver(matern, false) }
end

-- Errors, and a figure of the first cases.

local column_count = math.min(#measurements, 8)
local panels, row_labels = {}, { "truth" }
for case = 1, column_count do
  panels[case] = { image = truths and truths[case], range = { 1, 10 } }
end
for _, method in ipairs(methods) do
  local means, sds = {}, {}
  for case = 1, #measurements do
    means[case], sds[case] = method.solve(case)
  end
  for case = 1, column_count do
    table.insert(panels, { image = means[case], range = { 1, 10 } })
  end
  table.insert(row_labels, method.name)
  if truths then
    local errors = bgi.stack(means) - truths
    local relative_error = (errors:norm { 2, 3 } / truths:norm { 2, 3 }):mean():item()
    local spread_ratio = (errors:norm() / bgi.stack(sds):norm()):item()
    print(("%s: error of the mean %.3f, spread ratio %.2f"):format(method.name, relative_error, spread_ratio))
  end
end
if #measurements > 1 then
  bgi.plot.figure(opt.out .. "/figure.png", { panels = panels, columns = column_count, row_labels = row_labels })
end

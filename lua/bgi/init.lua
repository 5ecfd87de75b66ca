-- The public names. Each loads on first use, so a script pays only for what it calls.

local arguments = require "bgi.util.arguments"
local check = require "bgi.util.check"

---Each public name is a module, or one function of a module. The functions of `bgi.tensor` are public too, under their
---own names. Nothing else is reachable as `bgi.NAME`.
local PUBLIC_NAMES = {
  asset = { "bgi.util.asset" },
  assign = { "bgi.autodiff.compile", "assign" },
  batch_mean = { "bgi.autodiff.compile", "batch_mean" },
  batch_sum = { "bgi.autodiff.compile", "batch_sum" },
  black_box = { "bgi.operators.black_box" },
  calibrate = { "bgi.posterior.calibrate" },
  check_gradient = { "bgi.autodiff.check_gradient" },
  cluster = { "bgi.util.cluster" },
  compare_priors = { "bgi.posterior.compare_priors" },
  compile = { "bgi.autodiff.compile", "compile" },
  cwgan = { "bgi.conditional" },
  dataset = { "bgi.data.dataset" },
  disc_mesh = { "bgi.domain.disc_mesh" },
  discs = { "bgi.apps.limited_angle" },
  draw = { "bgi.domain.shapes" },
  each = { "bgi.autodiff.compile", "each" },
  fire = { "bgi.apps.wildfire" },
  fit = { "bgi.fit" },
  forward = { "bgi.operators" },
  grad = { "bgi.autodiff.compile", "grad" },
  help = { "bgi.cli.help" },
  io = { "bgi.plot.io" },
  json = { "bgi.util.json" },
  likelihood = { "bgi.likelihood.field_likelihood", "new" },
  load = { "bgi.io", "load" },
  load_fit = { "bgi.fit.load" },
  load_mesh = { "bgi.domain.mesh", "load_mesh" },
  load_model = { "bgi.load_model" },
  loop = { "bgi.autodiff.loop" },
  nn = { "bgi.nn" },
  noise = { "bgi.likelihood.noise" },
  optim = { "bgi.train.optim" },
  options = { "bgi.cli.options" },
  plot = { "bgi.plot" },
  posterior = { "bgi.posterior" },
  preprocess_ct = { "bgi.operators.radon.preprocess" },
  prior = { "bgi.priors.learned" },
  priors = { "bgi.priors" },
  progress = { "bgi.util.progress" },
  random = { "bgi.util.random" },
  register_sampler = { "bgi.samplers.registry", "register" },
  rng = { "bgi.util.random", "new" },
  sample = { "bgi.posterior.sample_density" },
  save = { "bgi.plot.io", "save" },
  show = { "bgi.plot.terminal" },
  sparse = { "bgi.tensor.sparse" },
  text = { "bgi.io.text" },
  torch = { "bgi.nn.torch" },
  train_conditional_diffusion = { "bgi.conditional.train_diffusion" },
  train_diffusion = { "bgi.priors.train_diffusion" },
  train_supervised = { "bgi.train.supervised", "train" },
  umbridge = { "bgi.operators.black_box.umbridge" },
  unknown = { "bgi.likelihood.unknown" },
  value_and_grad = { "bgi.autodiff.compile", "value_and_grad" },
  variable = { "bgi.autodiff.compile", "variable" },
  wgan = { "bgi.priors.wgan" },
  write_directory = { "bgi.io.output.writer", "write_directory" },
}

---@class bgi
---@field [string] any
local bgi = {}

---@param name string
---@return any value nil if the name is not public
local function load_public_value(name)
  local entry = PUBLIC_NAMES[name]
  if entry then
    local module = require(entry[1])
    return arguments.guard(name, entry[2] and module[entry[2]] or module)
  end
  local tensor_function = require("bgi.tensor")[name]
  return tensor_function and arguments.limit_count(name, tensor_function)
end

---@return string[]
local function list_public_names()
  local name_set = {}
  for _, source in ipairs { PUBLIC_NAMES, (require "bgi.tensor") } do
    for name in pairs(source) do
      name_set[name] = true
    end
  end
  return check.get_sorted_keys(name_set)
end

return setmetatable(bgi, {
  __pairs = function()
    local values = {}
    for _, name in ipairs(list_public_names()) do
      values[name] = bgi[name]
    end
    return next, values
  end,
  __index = function(_, name)
    local value = load_public_value(tostring(name))
    if value == nil then
      check.raise_error("bgi has no '%s'%s", tostring(name), check.suggest_name(name, list_public_names()))
    end
    bgi[name] = value
    return value
  end,
})

-- Networks from and to PyTorch, as state dicts in .safetensors files. A state dict has no layers, so they come from an
-- `nn` description.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local files = require "bgi.io"
local layout = require "bgi.nn.torch.layout"
local modules = require "bgi.nn.torch.modules"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"

local torch = {}

---@param function_name string
---@param names any[]
---@param steps bgi.TorchStep[]
local function check_names(function_name, names, steps)
  local is_used = {}
  if #names ~= #steps then
    check.raise_error("%s: %d layers have weights, but `modules` has %d names", function_name, #steps, #names)
  end
  for index = 1, #names do
    if is_used[check.value(function_name, "each of `modules`", names[index], "string")] then
      check.raise_error("%s: '%s' occurs twice in `modules`", function_name, names[index])
    end
    is_used[names[index]] = true
  end
end

---@class bgi.TorchSaveOptions
---@field modules? string[] PyTorch's name for each layer that has weights, in the order in which they run
---@field prefix? string a prefix of every name, such as "generator." ("")

---@class bgi.TorchLoadOptions: bgi.TorchSaveOptions
---@field input integer[] the shape of one example, such as `{ 100 }` for a latent vector
---@field named? table<string, integer[]> the shapes of further inputs

---Loads a network with the weights of a PyTorch state dict. Describe the layers as for any network here, with images as
---height x width x channels; PyTorch's order of reshaping and flattening is converted.
---@param path string a .safetensors file
---@param layers bgi.Layer
---@param options bgi.TorchLoadOptions
---@return bgi.Network
function torch.load(path, layers, options)
  options = check.options("torch.load", options, {
    input = { "shape", required = true },
    named = { "table", {} },
    modules = { "table" },
    prefix = { "string", "" },
  })
  network.check_layer("torch.load", "the layers", layers)
  local result, steps = layout.trace_steps(layers, options.input, options.named)
  local state = modules.read_state_dict(path, options.prefix)
  if options.modules then
    check_names("torch.load", options.modules, steps)
    modules.check_matches(steps, state, options.modules, path)
  end
  local full_names = {}
  for index, name in ipairs(options.modules or modules.match_steps(steps, state)) do
    for key, weight in pairs(state[name]) do
      weight = layout.import_weight(steps[index], key, weight:cast "float32")
      result.weights[layout.join_path(steps[index].path, key)] = arrays.is_all_finite(weight) and weight
        or check.raise_error("torch.load: the module '%s' holds NaN or an infinity", name)
    end
    full_names[index] = options.prefix .. name
  end
  result.modules = full_names
  return result
end

---@param step bgi.TorchStep
---@return string name that nested torch.nn.Sequential modules would give it
local function get_sequential_name(step)
  return (("." .. step.path):gsub("%.(%d+)%f[.\0]", function(index)
    return "." .. tonumber(index) - 1
  end):sub(2))
end

---Writes a network's weights as a PyTorch state dict. By default the modules have the names that they were loaded
---from, or else their indices in a torch.nn.Sequential of the same layers.
---@param path string a .safetensors file
---@param net bgi.Network|bgi.LearnedPrior|bgi.ConditionalModel a network, or a model for its generator
---@param options? bgi.TorchSaveOptions
function torch.save(path, net, options)
  options = check.options("torch.save", options, { modules = { "table" }, prefix = { "string", "" } })
  local source, state = type(net) == "table" and net.generator or net, {} ---@type any, table
  if not (network.is_network(source) and source.input) then
    local message = "torch.save: expected a network or a model with a generator, but got %s"
    check.raise_error(message, check.describe_value(net))
  elseif not check.value("torch.save", "the path", path, "string"):find "%.safetensors$" then
    check.raise_error("torch.save: the file's name must end in .safetensors, but is '%s'", path)
  end
  local _, steps = layout.trace_steps(source.layers, source.input, source.named)
  local names = options.modules or source.modules
  if names then
    check_names("torch.save", names, steps)
  end
  for index, step in ipairs(steps) do
    for key in pairs(step.weight_shapes) do
      local weight = ops.tensor(source.weights[layout.join_path(step.path, key)])
      local name = layout.join_path(names and names[index] or get_sequential_name(step), key)
      name = step.layer.type == "projection" and name:gsub("in_proj%.(%a+)$", "in_proj_%1") or name
      state[options.prefix .. name] = layout.export_weight(step, key, weight)
    end
  end
  files.save(path, { tensors = state, metadata = { format = "pt" } })
end

return torch

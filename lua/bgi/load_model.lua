-- Loading a model of any kind, without the script that trained it.

local check = require "bgi.util.check"
local restore_model = require "bgi.train.restore_model"
local tree = require "bgi.util.tree"

---For each kind of file, the module that has `restore(header, tensors)`. It is loaded on demand.
local MODULE_NAMES = {
  conditional_diffusion = "bgi.conditional.model",
  cwgan = "bgi.conditional.model",
  diffusion = "bgi.priors.diffusion",
  prior = "bgi.priors.learned",
  supervised = "bgi.train.supervised",
}

local RESTORE_FUNCTIONS = tree.map(MODULE_NAMES, function(module_name)
  return function(header, tensors)
    return require(module_name).restore(header, tensors)
  end
end)

---Loads a prior or a conditional network from its file. Custom layers must first be defined with `nn.custom`.
---@param path string
---@return any
local function load_model(path)
  return (restore_model(check.value("load_model", "the path", path, "string"), RESTORE_FUNCTIONS))
end

return load_model

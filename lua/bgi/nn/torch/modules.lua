-- The modules of a state dict. It records neither their types nor their order, so each layer is matched to a module by
-- the names and shapes of its weights.

local check = require "bgi.util.check"
local files = require "bgi.io"
local layout = require "bgi.nn.torch.layout"

local modules = {}

local SETTINGS = {
  max_listed_modules = 6,
}

local ORDER_ADVICE = "list the names in the order of the layers, as `modules`"

---@alias bgi.Modules table<string, table<string, bgi.Tensor>> weights by the module's name and their own

---The parameters `in_proj_weight` and `in_proj_bias` of a MultiheadAttention count as a module `in_proj`.
---@package
---@param path string
---@param prefix string
---@return bgi.Modules
function modules.read_state_dict(path, prefix)
  local content, state = files.load(path), {}
  if type(content) ~= "table" or type(content.tensors) ~= "table" then
    check.raise_error("torch.load: %s is not a state dict; write one with safetensors.torch.save_file", path)
  end
  for key, tensor in pairs(content.tensors) do
    local module_name, weight_name = key:sub(#prefix + 1):gsub("in_proj_(%a+)$", "in_proj.%1"):match "^(.-)%.?([^.]*)$"
    if key:sub(1, #prefix) == prefix and weight_name ~= "num_batches_tracked" then
      state[module_name] = state[module_name] or {}
      state[module_name][weight_name] = tensor
    end
  end
  return state
end

---@param weights table<string, any>
---@param step? bgi.TorchStep gives the shapes, if `weights` are not tensors
---@return string signature such as "bias 4, weight 4x3"
local function format_signature(weights, step)
  local parts = check.get_sorted_keys(weights)
  for index, name in ipairs(parts) do
    local shape = step and layout.get_pytorch_shape(step, name) or weights[name]:shape()
    parts[index] = ("%s %s"):format(name, check.format_shape(shape))
  end
  return table.concat(parts, ", ")
end

---@param name string
---@return string key that sorts the numbers in names numerically
local function get_sort_key(name)
  return name:gsub("%d+", function(digits)
    return ("0"):rep(20 - #digits) .. digits
  end) .. " " .. name
end

---@param name string
---@return string pattern that names share if they differ only in their numbers
local function get_name_pattern(name)
  return (name:gsub("%d+", "0"))
end

---@param state bgi.Modules
---@return string[]
local function sort_names(state)
  local names = check.get_sorted_keys(state)
  table.sort(names, function(a, b)
    return get_sort_key(a) < get_sort_key(b)
  end)
  return names
end

---@param state bgi.Modules
---@param names string[]
---@return string
local function format_modules(state, names)
  local parts = {}
  for index = 1, math.min(#names, SETTINGS.max_listed_modules) do
    parts[index] = ("'%s' (%s)"):format(names[index], format_signature(state[names[index]]))
  end
  local suffix = #names > SETTINGS.max_listed_modules and ", ..." or ""
  return #names == 0 and "none" or table.concat(parts, ", ") .. suffix
end

---@param step bgi.TorchStep
---@param state bgi.Modules
---@param names string[]
---@return integer[] indices of the names whose weights fit the step; at least one
local function find_candidates(step, state, names)
  local expected, indices = format_signature(step.weight_shapes, step), {}
  for index, name in ipairs(names) do
    local signature = format_signature(state[name])
    if step.layer.type == "projection" then -- a convolution with a kernel of one cell is a linear map too
      signature = signature:gsub("(weight %d+x%d+)(.*)", function(matrix, kernel)
        return kernel:gsub("x1", "") == "" and matrix or nil
      end)
    end
    indices[#indices + 1] = signature == expected and index or nil
  end
  if #indices == 0 then
    local message = "torch.load: layer %s (%s) needs a module with %s, but those left are %s"
    check.raise_error(message, step.path, step.layer.type, expected, format_modules(state, names))
  end
  return indices
end

---Ties were broken by the numbers in the names, which is sound only if the numbers increase in execution order.
---@param names string[] in execution order
---@param tied_patterns table<string, boolean>
local function check_numbering(names, tied_patterns)
  local previous_names = {}
  for _, name in ipairs(names) do
    local pattern = get_name_pattern(name)
    local previous = previous_names[pattern]
    if tied_patterns[pattern] and previous and get_sort_key(name) < get_sort_key(previous) then
      local message = "torch.load: '%s' runs before '%s', so numbers do not order the modules of equal shape; %s"
      check.raise_error(message, previous, name, ORDER_ADVICE)
    end
    previous_names[pattern] = name
  end
end

---@package
---@param steps bgi.TorchStep[]
---@param state bgi.Modules
---@return string[] names of each step's module
function modules.match_steps(steps, state)
  local unmatched, names, tied_patterns = sort_names(state), {}, {}
  for step_index, step in ipairs(steps) do
    local candidates = find_candidates(step, state, unmatched)
    local name = unmatched[candidates[1]]
    for index = 2, #candidates do
      local other = unmatched[candidates[index]]
      if get_name_pattern(other) ~= get_name_pattern(name) then
        check.raise_error("torch.load: both '%s' and '%s' fit layer %s; %s", name, other, step.path, ORDER_ADVICE)
      end
      tied_patterns[get_name_pattern(name)] = true
    end
    names[step_index] = table.remove(unmatched, candidates[1])
  end
  if unmatched[1] then
    check.raise_error("torch.load: no layer takes %s; add the layers, or choose a part with `prefix`",
      format_modules(state, unmatched))
  end
  check_numbering(names, tied_patterns)
  return names
end

---Checks that each step's module exists and fits it.
---@package
---@param steps bgi.TorchStep[]
---@param state bgi.Modules
---@param names string[]
---@param path string for messages
function modules.check_matches(steps, state, names, path)
  for index, name in ipairs(names) do
    if not state[name] then
      check.raise_error("torch.load: %s has no module '%s'%s", path, name, check.suggest_name(name, sort_names(state)))
    end
    find_candidates(steps[index], state, { name })
  end
end

return modules

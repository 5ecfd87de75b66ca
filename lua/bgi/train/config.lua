-- Training configurations, which files store under the key `recipe`. A recipe is everything that determines a trained
-- network: layers, options, a quick summary of the data under `data`, a probe of each custom layer under `custom`, and
-- from format 2 on the full `sketch` of both (content.lua). A network or checkpoint is reused only if its recipe
-- matches.

local check = require "bgi.util.check"
local json = require "bgi.util.json"
local tree = require "bgi.util.tree"

local SETTINGS = {
  tolerance = 1e-4, -- of computed values, whose last bits differ between CPUs
  rounding_error = 1e-7, -- relative to the range of the data
  max_listed_changes = 4,
}

local config = {}

---Factors on the input of a custom layer, for the probe in a sketch.
config.LAYER_GAINS = { -1, 0.01, 30, 1000 }

---@alias bgi.RecipeLeaves table<string, any> by dotted path

---Returns the options that determine the trained network. The caller removes those that are not plain data.
---@package
---@param method string
---@param options table
---@param data_identity? table nil if the data file is absent
---@return table recipe
function config.create_recipe(method, options, data_identity)
  local recipe = tree.merge({}, options)
  recipe.method, recipe.data = method, data_identity
  recipe.pretrained, recipe.train, recipe.out = nil, nil, nil
  return recipe
end

---@param value any
---@param path? string
---@param leaves bgi.RecipeLeaves
local function collect_leaves(value, path, leaves)
  if type(value) ~= "table" or value == json.null then
    leaves[path or ""] = value
    return
  end
  for key, item in pairs(value) do
    collect_leaves(item, path and path .. "." .. key or tostring(key), leaves)
  end
end

---@param recipe table
---@return bgi.RecipeLeaves leaves after a round trip through JSON, without the sketch
local function flatten_recipe(recipe)
  local leaves, copy = {}, tree.merge({}, recipe)
  copy.sketch = nil
  collect_leaves(json.decode(json.encode(copy)), nil, leaves)
  return leaves
end

---@param path string
---@return "probe"|"bound"|nil kind nil unless the value is computed
local function classify_computed_value(path)
  if path:find "^custom%." or path:find "^data%..*probe%." then
    return "probe"
  end
  return (path:find "^data%..*low$" or path:find "^data%..*high$") and "bound" or nil
end

---@param path string
---@param old bgi.RecipeLeaves
---@param new bgi.RecipeLeaves
---@return boolean
local function is_unchanged(path, old, new)
  local kind, old_value, new_value = classify_computed_value(path), old[path], new[path]
  if not kind or type(old_value) ~= "number" or type(new_value) ~= "number" then
    return old_value == new_value
  elseif kind == "probe" then
    return math.abs(old_value - new_value) <= SETTINGS.tolerance
  end
  -- A bound near zero may consist entirely of the rounding error of larger values.
  local range = new[path:gsub("%a+$", "high")] - new[path:gsub("%a+$", "low")]
  return math.abs(old_value - new_value) <= SETTINGS.tolerance * math.abs(new_value) + SETTINGS.rounding_error * range
end

---@param value any
---@return any
local function format_value(value)
  return value == nil and "absent" or value
end

---@param path string
---@param old bgi.RecipeLeaves
---@param new bgi.RecipeLeaves
---@return string topic only the first change of a topic is reported
---@return string description
local function describe_change(path, old, new)
  local layer_name = path:match "^custom%.%a+%.(.*)%.%d+$"
  if layer_name then
    return "custom " .. layer_name, ("the custom layer '%s' gives other results"):format(layer_name)
  elseif classify_computed_value(path) then
    return "data", "the training data differ"
  end
  local option_name = path:match "^[^.]*"
  local is_network = option_name ~= path and (old[option_name .. ".type"] or new[option_name .. ".type"])
  local description = ("%s was %s and is %s"):format(
    path:gsub("%.layers", ""),
    format_value(old[path]),
    format_value(new[path])
  )
  return is_network and option_name or path, description
end

---Only a generator's input, the latent vector, has a shape that is known without the data.
---@param path string
---@return boolean
local function depends_on_data(path)
  return (path:find "^data%." or path:find "^custom%." and not path:find "^custom%.generator%.") and true or false
end

---@param old bgi.RecipeLeaves
---@param new bgi.RecipeLeaves
---@param has_data boolean
---@return string[] paths with a layer's type first, since its other fields change with it
local function list_paths(old, new, has_data)
  local paths_by_sort_key = {}
  for _, leaves in ipairs { old, new } do
    for path in pairs(leaves) do
      paths_by_sort_key[path:gsub("%.type$", ".")] = (has_data or not depends_on_data(path)) and path or nil
    end
  end
  local paths = check.get_sorted_keys(paths_by_sort_key)
  for index, sort_key in ipairs(paths) do
    paths[index] = paths_by_sort_key[sort_key]
  end
  return paths
end

---@package
---@param stored any
---@param expected table without `data` if the data file is absent
---@return string? changes nil if the recipes match
function config.describe_changes(stored, expected)
  if type(stored) ~= "table" then
    return "it contains no training configuration"
  end
  local old, new, changes, is_reported = flatten_recipe(stored), flatten_recipe(expected), {}, {}
  for _, path in ipairs(list_paths(old, new, expected.data ~= nil)) do
    local topic, description = describe_change(path, old, new)
    if not is_reported[topic] and not is_unchanged(path, old, new) then
      is_reported[topic], changes[#changes + 1] = true, description
    end
  end
  local listed_count = math.min(#changes, SETTINGS.max_listed_changes)
  local suffix = #changes > listed_count and ("; and %d more"):format(#changes - listed_count) or ""
  return changes[1] and table.concat(changes, "; ", 1, listed_count) .. suffix or nil
end

return config

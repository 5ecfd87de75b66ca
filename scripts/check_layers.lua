-- Usage: bgi scripts/check_layers.lua FILE...
-- Checks the structure of the Lua library, lazy requires included:
-- - a directory requires only itself and the layers before it;
-- - an application requires only `bgi`, `bgi.util`, the C modules and its own files;
-- - no modules require each other in a cycle;
-- - only cli/ reads the command line.

local LAYERS = {
  "core", "util", "tensor", "autodiff", "io", "domain", "plot", "nn", "data", "operators", "likelihood", "train", "fit",
  "samplers", "priors", "model_error", "diagnostics", "posterior", "conditional", "load_model", "apps", "cli",
}

local ranks, dependencies, violation_count = {}, {}, 0
for rank, layer in ipairs(LAYERS) do
  ranks[layer] = rank
end

---@param format string
---@param ... any
local function report_violation(format, ...)
  io.stderr:write(format:format(...), "\n")
  violation_count = violation_count + 1
end

---@param module_name string
---@param dependency string
---@return boolean
local function is_allowed(module_name, dependency)
  local layer, dependency_layer = module_name:match "^bgi%.([%w_]+)", dependency:match "^bgi%.([%w_]+)"
  if layer == "apps" and dependency_layer then
    local is_own = dependency:find(module_name:match "^bgi%.apps%.[%w_]+", 1, true) == 1
    return is_own or dependency_layer == "core" or dependency_layer == "util"
  end
  return ranks[layer] >= (dependency_layer and (ranks[dependency_layer] or math.huge) or ranks.apps)
end

---@param path string
local function check_file(path)
  local module_name = path:gsub("^lua/", ""):gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  local layer, line_number = module_name:match "^bgi%.([%w_]+)", 0
  if not ranks[layer] then
    if module_name ~= "bgi" then
      report_violation("%s: '%s' is not a layer of scripts/check_layers.lua", path, layer)
    end
    return
  end
  dependencies[module_name] = {}
  for line in io.lines(path) do
    local code = line:gsub("%-%-.*", "")
    line_number = line_number + 1
    for dependency in code:gmatch 'require[ (]*"(bgi[%w_.]*)"' do
      table.insert(dependencies[module_name], dependency)
      if not is_allowed(module_name, dependency) then
        report_violation("%s:%d: the layer '%s' may not require %s", path, line_number, layer, dependency)
      end
    end
    if layer ~= "cli" and code:gsub('"[^"]*"', ""):find "%f[%w_.]arg%f[^%w_]" then
      report_violation("%s:%d: only cli/ may read `arg`", path, line_number)
    end
  end
end

local visit_states = {}

---@param module_name string
---@param importer? string
local function check_cycles(module_name, importer)
  if visit_states[module_name] == "open" then
    report_violation("%s and %s are in a cycle of requires", importer, module_name)
  elseif not visit_states[module_name] then
    visit_states[module_name] = "open"
    for _, dependency in ipairs(dependencies[module_name] or {}) do
      check_cycles(dependency, module_name)
    end
    visit_states[module_name] = "closed"
  end
end

for _, path in ipairs(arg) do
  check_file(path)
end
for module_name in pairs(dependencies) do
  check_cycles(module_name)
end
os.exit(violation_count == 0)

-- Chooses a grid or a mesh, and its solver, from an operator's options.

local Grid = require "bgi.operators.fem.grid"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"

-- In 3-D, multigrid is faster than a factorization above about these sizes. It converges slowly for a nearly
-- incompressible solid.
local SETTINGS = { max_direct_nodes = 8000, max_incompressible_direct_nodes = 30000, max_compressible_poisson = 0.49 }

---Returns the space, and removes the mesh from the options, which are then plain data.
---@param function_name string
---@param options table with `size`, `length`, `mesh`, `per`, `solver` and `poisson`
---@return bgi.Space
local function create_space(function_name, options)
  local mesh = options.mesh
  local space ---@type bgi.Space
  options.mesh = nil
  if mesh and (options.size or options.length) then
    check.raise_error("%s: the options may have 'mesh', or 'size' and 'length', but not both", function_name)
  elseif mesh then
    space = require("bgi.operators.fem.mesh_space").new(function_name, mesh, options.per or "cell")
  elseif options.size then
    space = Grid.new(function_name, options.size, options.length or 1)
    space.per = options.per or "node"
  else
    check.raise_error("%s: the option 'size' is missing; a mesh needs 'mesh' instead", function_name)
  end
  local is_incompressible = type(options.poisson) == "number" and options.poisson > SETTINGS.max_compressible_poisson
  local max_nodes = is_incompressible and SETTINGS.max_incompressible_direct_nodes or SETTINGS.max_direct_nodes
  local is_large = #space.directions == 3 and arrays.count_elements(space.nodes) > max_nodes
  space.solver = options.solver or is_large and "iterative" or nil
  return space
end

return create_space

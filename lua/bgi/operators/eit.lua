-- The complete electrode model (Somersalo, Cheney and Isaacson, 1992): div(k grad u) = 0, with u + z k du/dn = U_l on
-- electrode l, whose total flux is I_l, and no flux elsewhere. The unknowns are u at the nodes and then U, and the
-- matrix is that of the energy: the integral of k |grad u|^2, plus that of (u - U_l)^2 / z over each electrode.

local MeshSpace = require "bgi.operators.fem.mesh_space"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"
local orthonormalize = require "bgi.operators.fem.orthonormalize"
local sparse = require "bgi.tensor.sparse"

local FUNCTION_NAME = "eit"

-- Relative to the sum of an injection's magnitudes. It allows for currents that were stored with few digits.
local MAX_NET_CURRENT = 1e-4

---@param name string
---@param value table|bgi.Tensor
---@param electrode_count? integer
---@return bgi.Tensor
local function parse_patterns(name, value, electrode_count)
  local patterns = ops.tensor(value, "float64")
  if ops.is_traced(patterns) or not arrays.is_all_finite(patterns) then
    check.raise_error("%s: %s must be finite, and cannot be traced", FUNCTION_NAME, name)
  elseif patterns:rank() ~= 2 or patterns:shape()[2] ~= (electrode_count or patterns:shape()[2]) then
    local message = "%s: %s is %s, expected a matrix with one column for each of the %selectrodes"
    check.raise_error(message, FUNCTION_NAME, name, check.format_shape(patterns:shape()),
      electrode_count and electrode_count .. " " or "")
  end
  return patterns
end

---Returns an orthonormal basis of the injections, so that their rank is the number of solves.
---@param currents bgi.Tensor
---@return bgi.Tensor
local function find_current_basis(currents)
  local injections = {}
  for index = 1, #currents do
    local net_current = currents[index]:sum():item()
    if math.abs(net_current) > MAX_NET_CURRENT * ops.abs(currents[index]):sum():item() then
      local message = "%s: row %d of currents sums to %g, expected 0; each row is one injection"
      check.raise_error(message, FUNCTION_NAME, index, net_current)
    end
    injections[index] = currents[index] - currents[index]:mean()
  end
  local basis = orthonormalize(injections)
  if #basis == 0 then
    check.raise_error("%s: currents is zero, expected at least one injection", FUNCTION_NAME)
  end
  return ops.stack(basis)
end

---@param space bgi.MeshSpace
---@param impedance number|table|bgi.Tensor
---@param electrode_count integer
---@return bgi.Tensor
local function parse_impedance(space, impedance, electrode_count)
  local values = ops.tensor(impedance, "float64")
  if values:rank() > 0 then
    local message = "eit: contact_impedance is %s, expected a number or %s values"
    arrays.check_shape(message, values:shape(), { electrode_count })
  end
  return space.require_range(values, "impedance"):broadcast { electrode_count }
end

---Returns the rows, columns and values of the contact energy, on each facet's cell and its electrode.
---@param space bgi.MeshSpace
---@param electrodes any[]
---@param impedance bgi.Tensor
---@return bgi.Tensor[], bgi.Tensor[], bgi.Tensor[]
local function list_contact_entries(space, electrodes, impedance)
  local rows, columns, values = {}, {}, {}
  for index = 1, #impedance do
    local name = ("electrodes[%d]"):format(index)
    local term = space:parse_location(name, electrodes[index]):make_side_terms()[1]
    if not term then
      check.raise_error("%s: %s selects no side of an element", FUNCTION_NAME, name)
    end
    local count, size = #term.matrix, term.matrix:shape()[2] + 1
    local coupling = -term.matrix:sum { 3, keep = true }
    -- Doubling the first electrode's diagonal grounds it. The currents sum to zero, so none flows to ground.
    local last_row = ops.concat({ coupling:transpose { 1, 3, 2 }, ops.full({ count, 1, 1 }, index == 1 and 2 or 1) }, 3)
    local matrices = ops.concat({ ops.concat({ term.matrix, coupling }, 3), last_row }, 2)
    local nodes = space.triangulation.element_tensor:take(term.cell_indices)
    local unknowns = ops.concat({ nodes, ops.full({ count, 1 }, space.nodes[1] + index) }, 2)
    rows[index] = unknowns:reshape({ -1, size, 1 }):broadcast(matrices:shape()):reshape { -1 }
    columns[index] = unknowns:reshape({ -1, 1, size }):broadcast(matrices:shape()):reshape { -1 }
    values[index] = (matrices * term.cells:reshape { -1, 1, 1 }):reshape { -1 } / impedance[index]
  end
  return rows, columns, values
end

---@param raw_options bgi.EitOptions
---@return function
return function(raw_options)
  local options = check.options(FUNCTION_NAME, raw_options, {
    mesh = { "table", required = true },
    currents = { "table|tensor", required = true },
    contact_impedance = { "positive|table|tensor", required = true },
    electrodes = { "list" },
    measurements = { "table|tensor" },
    per = { "string", "cell", one_of = { "node", "cell" } },
    interior = { "boolean", false },
  })
  local space = MeshSpace.new(FUNCTION_NAME, options.mesh, options.per)
  local currents = parse_patterns("currents", options.currents, options.electrodes and #options.electrodes)
  local node_count, electrode_count = space.nodes[1], currents:shape()[2]
  local basis = find_current_basis(currents)
  local impedance = parse_impedance(space, options.contact_impedance, electrode_count)
  local electrodes = options.electrodes or arrays.make_range(1, electrode_count)
  local rows, columns, values = list_contact_entries(space, electrodes, impedance)
  rows[#rows + 1], columns[#columns + 1] = space:list_entries(1)
  local size, contact_values = node_count + electrode_count, ops.concat(values)
  local pattern = sparse { size = size, rows = ops.concat(rows), columns = ops.concat(columns), definite = true }
  local load = ops.concat { ops.zeros { node_count, #basis }, basis:transpose() }
  local coefficients, laplacian = ops.matmul(currents, basis:transpose()), space:integrate_laplacian()
  local measurements = parse_patterns("measurements", options.measurements or ops.eye(electrode_count), electrode_count)
  measurements = measurements - measurements:mean { 2, keep = true } -- so that the potentials sum to zero
  return compile.make_batched_operator(1, function(k)
    space:check_input("conductivity", k, space:get_input_shape())
    local term = { matrix = laplacian, cells = space:to_cell_field("conductivity", k, "conductivity") }
    local solution = pattern:with(ops.concat { contact_values, space:sum_terms { term } }):solve(load)
    local potentials = solution:slice { node_count + 1, size }
    local outputs = ops.matmul(measurements, potentials)
    if options.interior then
      outputs = ops.concat { outputs, solution:slice { 1, node_count } - potentials:mean(1) }
    end
    return ops.matmul(coefficients, outputs:transpose())
  end)
end

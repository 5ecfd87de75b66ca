-- The finite-element benchmarks: one solve, its adjoint and the sensitivity, with assembly, at a contrast of 100.

local bgi = require "bgi"

---@param size integer[]
---@return bgi.Tensor
local function make_inclusion(size)
  local side = size[1]
  ---@type any[]
  local selectors = { { side // 3, 2 * side // 3 }, { side // 4, side // 2 }, size[3] and { side // 5, side // 2 } }
  selectors[#selectors + 1] = 100
  return bgi.ones(size):set(table.unpack(selectors))
end

---@param field bgi.Tensor
---@param operator fun(field: bgi.Tensor): bgi.Tensor
---@return function work, string precision
local function make_benchmark(field, operator)
  local misfit_and_gradient = bgi.compile(bgi.value_and_grad(function(x)
    return (operator(x) ^ 2):sum()
  end))
  return function()
    misfit_and_gradient(field)
  end, "f64"
end

---@param size integer[]
---@return fun(): function, string
local function make_conduction(size)
  return function()
    return make_benchmark(make_inclusion(size), bgi.forward.conduction { size = size, source = 100 })
  end
end

---@return function work, string precision
local function make_elasticity()
  local boundary = { { at = "top", down = 0.084 }, { at = "bottom", down = 0.392 }, { at = { 1, 28 }, across = 0 } }
  local operator = bgi.forward.elasticity { size = { 56, 56 }, length = { 34.608, 26.297 }, boundary = boundary }
  return make_benchmark(make_inclusion { 56, 56 }, operator)
end

---@return function work, string precision
local function make_solid_elasticity()
  local size, boundary = { 48, 48, 48 }, { { at = "front", deep = 0, down = 0, across = 0 } }
  local operator = bgi.forward.elasticity { size = size, poisson = 0.3, force = { down = 1 }, boundary = boundary }
  return make_benchmark(make_inclusion(size), operator)
end

---The dense mesh of the Kuopio Tomography Challenge 2023, with quadratic elements and injections of rank 15.
---It is listed only if BGI_DATA is set.
---@return function work, string precision
local function make_tomography()
  local directory = os.getenv "BGI_DATA" .. "/ktc2023"
  local mesh, reference = bgi.load_mesh(directory .. "/mesh_dense.msh"), bgi.load(directory .. "/training/ref.mat")
  local currents, measurements = reference.Injref:transpose(), reference.Mpat:transpose()
  local operator =
    bgi.forward.eit { mesh = mesh, currents = currents, measurements = measurements, contact_impedance = 1e-6 }
  return make_benchmark(1 + 99 * bgi.less(mesh.centers:norm(2), 0.03), operator)
end

return {
  conduction28 = make_conduction { 28, 28 },
  conduction256 = make_conduction { 256, 256 },
  conduction48cubed = make_conduction { 48, 48, 48 },
  conduction100cubed = make_conduction { 100, 100, 100 },
  elasticity56 = make_elasticity,
  elasticity48cubed = make_solid_elasticity,
  ktc = os.getenv "BGI_DATA" and make_tomography,
}

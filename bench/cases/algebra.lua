-- Linear algebra and the built-in physics. bench/peers/cases/algebra.py describes each case.

local bgi = require "bgi"

---@type table<string, bench.Case>
local cases = {}

function cases.matmul(inputs)
  local a, b = inputs.a, inputs.b
  return function() return bgi.matmul(a, b) end
end

cases.matmul_small, cases.matmul32, cases.matvec = cases.matmul, cases.matmul, cases.matmul

function cases.solve(inputs)
  return function() return bgi.solve(inputs.a, inputs.b) end
end

function cases.cholesky(inputs)
  return function() return bgi.cholesky(inputs.a) end
end

function cases.sparse_product(inputs)
  local rows, columns = inputs.rows + 1, inputs.columns + 1
  local matrix = bgi.sparse { size = #inputs.x, rows = rows, columns = columns, values = inputs.values }
  return function() return matrix:apply(inputs.x) end
end

---Returns the workload of a sum of squares and its gradient.
---@param model fun(x: bgi.Tensor): bgi.Tensor
---@param x bgi.Tensor
---@return function
local function make_least_squares_workload(model, x)
  local value_and_gradient = bgi.compile(bgi.value_and_grad(function(point) return (model(point) ^ 2):sum() end))
  return function() return value_and_gradient(x) end
end

function cases.advection(inputs)
  local laplacian = bgi.tensor { { 0, -1, 0 }, { -1, 4, -1 }, { 0, -1, 0 } }
  local derivative = bgi.tensor { { 0, 0, 0 }, { -1, 0, 1 }, { 0, 0, 0 } }
  return make_least_squares_workload(function(velocity)
    return bgi.stencil_matrix(inputs.source:shape(), laplacian + velocity * derivative):solve(inputs.source)
  end, bgi.tensor(0.3))
end

function cases.conduction(inputs)
  local model = bgi.forward.conduction { size = inputs.field:shape(), source = 100 }
  return make_least_squares_workload(model, inputs.field)
end

function cases.elasticity(inputs)
  local boundary = { { at = "top", down = 0, across = 0 }, { at = "bottom", down = 0.1, across = 0 } }
  local model = bgi.forward.elasticity { size = inputs.field:shape(), boundary = boundary }
  return make_least_squares_workload(model, inputs.field)
end

function cases.diffusion(inputs)
  local diffuse = bgi.forward.diffusion { size = inputs.field:shape(), diffusivity = 1, time = 0.002 }
  return function() return diffuse(inputs.field) end
end

local scan = bgi.forward.radon { size = { 93, 93 }, angles_deg = bgi.linspace(0, 46, 47) * (180 / 47), detectors = 93 }

function cases.radon(inputs)
  return function() scan:adjoint(scan(inputs.image)) end
end

function cases.back_projection(inputs)
  return function() scan:fbp(inputs.sinogram) end
end

function cases.fire(inputs)
  return function() bgi.fire.spread { fuel = inputs.fuel, ignition = { 76, 66 }, head_m_per_h = 300 } end
end

return cases

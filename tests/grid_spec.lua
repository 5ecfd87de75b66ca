local bgi = require "bgi"
local core_ops = require "bgi.core.ops"
local fields = require "fields"
local system = require "bgi.core.system"

-- Random positive definite element matrices, so that no symmetry of the physics can hide a misplaced entry.
local function make_problem(rng, rows, columns, components, terms)
  local matrices = {}
  for term = 1, terms do
    local root = rng:normal { 4 * components, 4 * components }
    matrices[term] = bgi.matmul(root, root:transpose()) + bgi.eye(4 * components)
  end
  local shape = { components, rows, columns }
  return {
    matrices = bgi.stack(matrices),
    k = rng:uniform(0.1, 10, { terms, rows - 1, columns - 1 }),
    free_dof_mask = bgi.greater(rng:uniform(0, 1, shape), 0.2),
    u = rng:normal { 2, table.unpack(shape) },
    v = rng:normal { 2, table.unpack(shape) },
  }
end

local function solve(p, k, load, edges)
  return core_ops.grid_solve(p.matrices, k, load, core_ops.grid_factor(p.matrices, k, p.free_dof_mask, edges), edges)
end

-- Returns the mask with the edges in a bit mask fixed too.
local function fix_edges(free_dof_mask, edges)
  local mask, shape = free_dof_mask:clone(), free_dof_mask:shape()
  for bit, line in ipairs { { 1, {} }, { shape[2], {} }, { {}, 1 }, { {}, shape[3] } } do
    if edges >> bit - 1 & 1 == 1 then
      mask:set({}, line[1], line[2], 0)
    end
  end
  return mask
end

describe("the grid operations", function()
  it("apply the sum of the cells' matrices", function()
    local p = make_problem(bgi.rng(1), 3, 11, 2, 2)
    local K, k, u, v, form = p.matrices:totable(), p.k:totable(), p.u[1]:totable(), p.v[1]:totable(), 0
    local function get_unknown(field, row, column, unknown)
      return field[unknown // 4 + 1][row + unknown % 4 // 2][column + unknown % 2]
    end
    for term = 1, 2 do
      for cell = 0, 19 do
        local row, column = cell // 10 + 1, cell % 10 + 1
        for entry = 0, 63 do
          local a, b = entry // 8, entry % 8
          local weight = k[term][row][column] * K[term][a + 1][b + 1]
          form = form + weight * get_unknown(v, row, column, a) * get_unknown(u, row, column, b)
        end
      end
    end
    assert.near(form, (core_ops.grid_apply(p.matrices, p.k, p.u[1]) * p.v[1]):sum():item(), 1e-9)
    assert.near(form, (core_ops.grid_sensitivity(p.matrices, p.v[1], p.u[1]) * p.k):sum():item(), 1e-9)
  end)

  for _, isa in ipairs(system.isas()) do
    it("solve on grids of any size, with any mask and fixed edges, on " .. isa, function()
      local original_isa, rng = system.isa(), bgi.rng(2)
      finally(function()
        system.isa(original_isa)
      end)
      system.isa(isa)
      for trial = 1, 48 do
        local rows, columns = rng:integer(2, trial % 2 == 0 and 5 or 45), rng:integer(2, trial % 3 == 0 and 4 or 45)
        local p, edges = make_problem(rng, rows, columns, rng:integer(1, 4), rng:integer(1, 2)), trial % 16
        local u, free_dof_mask = solve(p, p.k, p.u, edges), fix_edges(p.free_dof_mask, edges)
        fields.assert_close(p.u * free_dof_mask, core_ops.grid_apply(p.matrices, p.k, u) * free_dof_mask)
        fields.assert_close(0, u * (1 - free_dof_mask), 0)
      end
    end)
  end

  it("have first and second derivatives in every input", function()
    local p = make_problem(bgi.rng(3), 4, 11, 2, 2)
    local cases = {
      { p.k, function(k) return solve(p, k, p.u, 1) end },
      { p.u, function(load) return solve(p, p.k, load, 1) end },
      { p.k, function(k) return solve(p, k, p.u * k:mean(), 6) end },
      { p.k, function(k) return core_ops.grid_apply(p.matrices, k, p.u * k:mean()) / 500 end },
      { p.u, function(u) return core_ops.grid_sensitivity(p.matrices, u, p.v * u) / 100 end },
      { p.k, function(k) return core_ops.grid_check_range(k, 0) end },
    }
    for _, case in ipairs(cases) do
      fields.assert_derivatives(case[2], case[1])
    end
  end)

  it("pass the dot test", function()
    local p = make_problem(bgi.rng(4), 31, 48, 1, 1)
    assert.near((solve(p, p.k, p.u, 0) * p.v):sum():item(), (solve(p, p.k, p.v, 0) * p.u):sum():item(), 1e-12)
    for _, rows in ipairs { 2, 31 } do
      local nodes, cells = p.u[1][1]:slice { 1, rows }, p.k[1]:slice { 1, rows - 1 }
      local forward_product = (core_ops.grid_average(nodes) * cells):sum():item()
      assert.near(forward_product, (core_ops.grid_average_adjoint(cells) * nodes):sum():item(), 1e-10)
    end
  end)

  it("report a matrix that is indefinite or not finite", function()
    local p = make_problem(bgi.rng(5), 20, 20, 1, 1)
    p.free_dof_mask = bgi.ones { 20, 20 }
    for _, invalid_value in ipairs { -1e4, 0 / 0, math.huge } do
      local k = p.k:clone()
      k:set(1, 5, 12, invalid_value)
      fields.assert_error("singular or not positive definite", solve, p, k, p.u, 0)
    end
  end)

  it("reject mismatched shapes", function()
    local p, other = make_problem(bgi.rng(6), 5, 6, 2, 1), make_problem(bgi.rng(6), 30, 30, 2, 1)
    local factor = core_ops.grid_factor(p.matrices, p.k, p.free_dof_mask, 0)
    fields.assert_error("terms x 4m x 4m", core_ops.grid_apply, bgi.ones { 1, 6, 6 }, p.k, p.u)
    fields.assert_error("must be 1x4x5, but are 1x29x29", core_ops.grid_apply, p.matrices, other.k, p.u)
    fields.assert_error("does not hold 2 components", core_ops.grid_apply, p.matrices, p.k, bgi.ones { 3, 5, 6 })
    fields.assert_error("at least 2x2", core_ops.grid_apply, p.matrices, p.k, bgi.ones { 6 })
    fields.assert_error("one shape", core_ops.grid_sensitivity, p.matrices, p.u, p.u[1])
    fields.assert_error("one field", core_ops.grid_factor, p.matrices, p.k, p.u, 0)
    fields.assert_error("from 0 to 15", core_ops.grid_factor, p.matrices, p.k, p.free_dof_mask, 16)
    fields.assert_error("for this grid", core_ops.grid_solve, other.matrices, other.k, other.u, factor, 0)
    fields.assert_error("one cell or more", core_ops.grid_average, bgi.ones { 1, 5 })
    fields.assert_error("one range index", core_ops.grid_check_range, p.k, 99)
  end)
end)

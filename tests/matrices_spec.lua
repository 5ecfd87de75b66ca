-- Sparse and dense matrices.

local bgi = require "bgi"
local numeric = require "numeric"
local system = require "bgi.core.system"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails
local LAPLACE = bgi.tensor { { 0, -1, 0 }, { -1, 4, -1 }, { 0, -1, 0 } }

local function assert_two_derivatives(f, x)
  assert(bgi.check_gradient(f, x).ok)
  assert(bgi.check_gradient(bgi.grad(function(point) return bgi.sin(f(point)):sum() end), x).ok)
end

describe("a sparse matrix", function()
  local rng = bgi.rng(1)

  it("adds repeated entries, and multiplies vectors, fields and matrices", function()
    local matrix = bgi.sparse { size = { 2, 4 }, rows = { 1, 2, 1 }, columns = { 4, 1, 4 }, values = { 1, 5, 2 } }
    assert_close({ { 0, 0, 0, 3 }, { 5, 0, 0, 0 } }, matrix:dense())
    assert_close({ 12, 5 }, matrix:apply(bgi.tensor { { 1, 2 }, { 3, 4 } }))
    assert_close(matrix:dense():transpose(), matrix:transpose():apply(bgi.eye(2)))
    assert_fails("expected 4 elements or 4 rows, but got 3", function() matrix:apply(bgi.ones { 3 }) end)
    assert_fails("must be square", function() matrix:solve(bgi.ones { 2 }) end)
    assert_fails("integers from 1 to 2", function() bgi.sparse { size = 2, rows = { 0 }, columns = { 1 } } end)
    assert_fails("3 positions but 2 values", function() matrix:with { 1, 2 } end)
  end)

  it("is the matrix of its stencil, and solves it, under every border", function()
    local field, weights = rng:normal { 5, 7 }, rng:normal { 3, 3, 5, 7 }
    for _, border in ipairs { "zero", "edge", "mirror", "periodic" } do
      local matrix = bgi.stencil_matrix({ 5, 7 }, weights, { border = border })
      local product = bgi.stencil(field, weights, { border = border })
      assert_close(product, matrix:apply(field))
      assert_close(field, matrix:solve(product), 1e-10)
    end
  end)

  it("solves definite, negative and indefinite symmetric systems, for several right-hand sides", function()
    local x = rng:normal { 30, 3 }
    for _, shift in ipairs { 0, -9, -3.3 } do
      local matrix = bgi.stencil_matrix({ 5, 6 }, LAPLACE + bgi.zeros({ 3, 3 }):set(2, 2, shift))
      assert_close(x, matrix:solve(matrix:apply(x)), 1e-11)
    end
  end)

  it("has two derivatives in its values and its right-hand side, symmetric or not", function()
    local right_hand_side = rng:normal { 4, 3 }
    for _, weights in ipairs { LAPLACE, LAPLACE + rng:uniform(-0.4, 0.4, { 3, 3 }) } do
      assert_two_derivatives(function(w)
        return bgi.stencil_matrix({ 4, 3 }, w + 0.1):solve(right_hand_side * w:sum())
      end, weights)
    end
  end)

  it("reorders unknowns whose original band would not fit in memory", function()
    local size, rows, columns = 20011, {}, {}
    for i = 0, size - 2 do
      local node, next_node = i * 7919 % size + 1, (i + 1) * 7919 % size + 1
      table.move({ node, node, next_node, next_node }, 1, 4, #rows + 1, rows)
      table.move({ node, next_node, node, next_node }, 1, 4, #columns + 1, columns)
    end
    local values = bgi.tensor({ 3, -1, -2, 3 }):broadcast { size - 1, 4 }
    local chain, x = bgi.sparse { size = size, rows = rows, columns = columns, values = values }, rng:normal { size }
    assert_close(x, chain:solve(chain:apply(x)))
    local full_column = bgi.sparse { size = size, rows = bgi.linspace(1, size, size), columns = bgi.ones { size } }
    assert_fails("singular", function() full_column:solver() end)
  end)

  it("solves a wide band, by a supernodal factor if it is definite and otherwise by LU", function()
    local x, center = rng:normal { 45 * 47, 3 }, bgi.zeros({ 3, 3 }):set(2, 2, 1)
    local weight_sets = { LAPLACE, -LAPLACE, LAPLACE - 3.3 * center, LAPLACE + bgi.zeros({ 3, 3 }):set(1, 2, 1e-6) }
    for _, weights in ipairs(weight_sets) do
      local matrix = bgi.stencil_matrix({ 45, 47 }, weights)
      assert_close(x, matrix:solve(matrix:apply(x)), 1e-9)
    end
    assert_fails("singular", function() bgi.stencil_matrix({ 45, 47 }, LAPLACE / 3, { border = "edge" }):solver() end)
  end)

  it("solves unsymmetric and indefinite systems whose band would not fit in memory", function()
    local side = 90
    local size, ramp = side * side, bgi.linspace(1, side * side, side * side)
    -- The last unknown is a Lagrange multiplier on the mean, which makes the band full.
    local rows, columns = { ramp, bgi.full({ size }, size + 1) }, { bgi.full({ size }, size + 1), ramp }
    for _, offset in ipairs { 0, 1, -1, side, -side } do
      rows[#rows + 1], columns[#columns + 1] = ramp, (ramp - 1 + offset) % size + 1
    end
    local pattern = bgi.sparse { size = size + 1, rows = bgi.concat(rows), columns = bgi.concat(columns) }
    local scales = (10 ^ rng:uniform(-8, 8, { size + 1 })):take(bgi.concat(rows))
    for _, weights in ipairs {
      { 1, 1, 4, -1, -1, -1, -1 }, -- singular without the multiplier
      { 1, 1, 4, 49, -51, 9, -11 }, -- dominated by advection
      { 1, 1, 2.123, -1, -1, -1, -1 }, -- Helmholtz
    } do
      local values = bgi.tensor(weights):reshape({ -1, 1 }):broadcast({ 7, size }):reshape { -1 }
      local matrix, x = pattern:with(values * scales), rng:normal { size + 1, 2 }
      assert_close(x, matrix:solve(matrix:apply(x)), 1e-9)
      local adjoint = bgi.grad(function(b) return (matrix:solve(b) * x):sum() end)(x)
      assert_close(x, matrix:transpose():apply(adjoint), 1e-9)
    end
    local singular = bgi.tensor({ 0, 1, 4, -1, -1, -1, -1 }):reshape({ -1, 1 }):broadcast { 7, size }
    assert_fails("singular", function() pattern:with(singular):solver() end)
    local off_diagonal = bgi.tensor({ 1, 1, 0, 3, -1, 0.5, 0.2 }):reshape({ -1, 1 }):broadcast { 7, size }
    assert_fails("unstable under static pivoting", function() pattern:with(off_diagonal):solver() end)
  end)

  it("solves a saddle-point system, whose zero pivots are replaced", function()
    local size = 80 * 80
    local ramp, multipliers = bgi.linspace(1, size, size), bgi.linspace(size + 1, 3 * size // 2, size // 2)
    local even = 2 * (multipliers - size)
    -- Each multiplier constrains one pair of unknowns. The first is in every row too, which makes the band full.
    local rows = { multipliers, multipliers, even, even - 1, ramp, bgi.full({ size }, size + 1) }
    local columns = { even, even - 1, multipliers, multipliers, bgi.full({ size }, size + 1), ramp }
    local values = { rng:normal { 4 * size } }
    for _, offset in ipairs { 0, 1, -1, 80, -80 } do
      rows[#rows + 1], columns[#columns + 1] = ramp, (ramp - 1 + offset) % size + 1
      values[#values + 1] = bgi.full({ size }, offset == 0 and 4 or -1)
    end
    local x = rng:normal { 3 * size // 2 }
    local matrix =
      bgi.sparse { size = #x, rows = bgi.concat(rows), columns = bgi.concat(columns), values = bgi.concat(values) }
    assert_close(x, matrix:solve(matrix:apply(x)), 1e-8)
  end)

  it("falls back on the band where static pivoting fails", function()
    local weights, x = bgi.tensor { { 0, 0.2, 0 }, { -1, 0, 3 }, { 0, 0.5, 0 } }, rng:normal { 70, 70 }
    local matrix = bgi.stencil_matrix({ 70, 70 }, weights, { border = "periodic" })
    assert_close(x, matrix:solve(matrix:apply(x)), 1e-9)
  end)

  for _, isa in ipairs(system.isas()) do
    it("solves any number of right-hand sides, by Cholesky and by LU, on " .. isa, function()
      local original_isa = system.isa()
      finally(function() system.isa(original_isa) end)
      system.isa(isa)
      for _, weights in ipairs { LAPLACE, rng:normal { 3, 3, 41, 43 } } do
        local matrix = bgi.stencil_matrix({ 41, 43 }, weights)
        for _, count in ipairs { 1, 2, 8, 9, 17, 35 } do
          local x = rng:normal { 41 * 43, count }
          assert_close(x, matrix:solve(matrix:apply(x)), 1e-9)
        end
      end
    end)
  end

  it("solves definite systems of random patterns, connected or not, with two derivatives", function()
    for _, case in ipairs { { 1, 1 }, { 40, 10 }, { 300, 200 }, { 300, 1500 } } do
      local size, edge_count = table.unpack(case)
      local ends, diagonal = bgi.floor(rng:uniform(1, size + 1, { 2, edge_count })), bgi.linspace(1, size, size)
      local pattern = bgi.sparse {
        size = size,
        rows = bgi.concat { ends[1], ends[2], ends[1], ends[2], diagonal },
        columns = bgi.concat { ends[1], ends[2], ends[2], ends[1], diagonal },
        definite = true,
      }
      local function make_matrix(k) return pattern:with(bgi.concat { k, k, -k, -k, diagonal }) end
      local k, b = rng:uniform(1, 2, { edge_count }), rng:normal { size, 2 }
      assert_close(bgi.solve(make_matrix(k):dense(), b), make_matrix(k):solve(b), 1e-12)
      if size == 40 then
        assert_two_derivatives(function(point) return make_matrix(point):solve(b * point[1]) end, k)
      end
    end
  end)

  it("rejects a matrix that is declared definite and is not", function()
    local pattern = bgi.sparse { size = 2, rows = { 1, 1, 2, 2 }, columns = { 1, 2, 1, 2 }, definite = true }
    local invalid_values = { { 2, 1, 0, 2 }, { 1, 2, 2, 1 }, { 1, 1, 1, 1 }, { 2, 0 / 0, 0, 2 }, { 1 / 0, 0, 0, 1 } }
    for _, values in ipairs(invalid_values) do
      assert_fails("not symmetric and definite", function() pattern:with(values):solve(bgi.ones { 2 }) end)
    end
  end)

  it("solves definite systems iteratively, with two derivatives", function()
    local side = 30
    local size, ramp = side * side, bgi.linspace(1, side * side, side * side)
    local first, second = bgi.concat { ramp, ramp }, bgi.concat { ramp % size + 1, (ramp + side - 1) % size + 1 }
    local options = { size = size, rows = bgi.concat { first, second, first, second, ramp } }
    options.columns = bgi.concat { first, second, second, first, ramp }
    local direct = bgi.sparse(options)
    options.solver = "iterative"
    local pattern, k, b = bgi.sparse(options), rng:uniform(1, 2, { 2 * size }), rng:normal { size, 3 }
    local function list_values(point, shift) return bgi.concat { point, point, -point, -point, 0 * ramp + shift } end
    local expected = direct:with(list_values(k, 0.1)):solve(b)
    assert_close(expected, pattern:with(list_values(k, 0.1)):solve(b), 1e-8)
    assert_close(-expected, pattern:with(-list_values(k, 0.1)):transpose():solve(b), 1e-8)
    assert_close(0 * b, pattern:with(list_values(k, 0.1)):solve(0 * b), 0)
    assert_two_derivatives(function(point) return pattern:with(list_values(point, 0.1)):solve(b * point[1]) end, k)
    options.modes = bgi.eye(2):reshape({ 2, 2, 1 }):broadcast { 2, 2, size // 2 }
    assert_close(expected, bgi.sparse(options):with(list_values(k, 0.1)):solve(b), 1e-8)
    options.modes = bgi.ones { 1, size }
    assert_fails("modes is 1x900, expected modes x components x nodes", function() bgi.sparse(options) end)

    local unsymmetric = list_values(k, 0.1):set(2 * #k + 1, -1)
    for _, values in ipairs { unsymmetric, list_values(k, 0), list_values(k, -1), list_values(k, 0 / 0) } do
      assert_fails("not symmetric and definite", function() pattern:with(values):solve(b) end)
    end
  end)

  it("is solved iteratively if its factor would exceed 1 GiB", function()
    local size = 50000
    local ends, diagonal = bgi.floor(rng:uniform(1, size + 1, { 2, 4 * size })), bgi.linspace(1, size, size)
    local options = { size = size, rows = bgi.concat { ends[1], ends[2], diagonal } }
    options.columns = bgi.concat { ends[2], ends[1], diagonal }
    options.values = bgi.concat { -bgi.ones { 8 * size }, bgi.full({ size }, 12) }
    local matrix, x = bgi.sparse(options), rng:normal { size }
    assert_close(x, matrix:solve(matrix:apply(x)), 1e-8)
    options.solver = "direct"
    assert_fails("exceeds the limit of 1 GiB", function() bgi.sparse(options):solver() end)
  end)

  it("validates a corrupted hierarchy", function()
    local core_ops = require "bgi.core.ops"
    local nodes, b = bgi.linspace(1, 12, 12), bgi.ones { 12, 1 }
    local rows, columns = bgi.concat { nodes, nodes % 12 + 1, nodes }, bgi.concat { nodes % 12 + 1, nodes, nodes }
    local values = bgi.concat { -bgi.ones { 24 }, bgi.full({ 12 }, 2.5) }
    local hierarchy = core_ops.sparse_multigrid(rows, columns, values, bgi.ones { 1, 1, 12 })
    local failure_count = 0
    for index = 1, #hierarchy do
      local corrupted = hierarchy:clone():set(index, -1.1)
      local succeeded = pcall(core_ops.sparse_iterative_solve, rows, columns, values, b, corrupted)
      failure_count = failure_count + (succeeded and 0 or 1)
    end
    assert.is_true(failure_count >= 20)
    assert_close(2 * b, core_ops.sparse_iterative_solve(rows, columns, values, b, hierarchy), 1e-9)
  end)

  it("validates a corrupted analysis", function()
    local core_ops = require "bgi.core.ops"
    local rows, columns = bgi.linspace(1, 30, 30), bgi.linspace(1, 30, 30)
    rows, columns = bgi.concat { rows, rows }, bgi.concat { columns, bgi.ones { 30 } }
    local analysis, size = require("bgi.core.sparse").analyze(rows, columns, 30)
    local values, permutation, failure_count = bgi.concat { bgi.ones { 30 }, bgi.zeros { 30 } }, bgi.ones { 30 }, 0
    for index = 1, #analysis do
      local corrupted = analysis:clone():set(index, -1.1)
      local succeeded = pcall(core_ops.sparse_factor, rows, columns, values, permutation, corrupted, 0, 0, size)
      failure_count = failure_count + (succeeded and 0 or 1)
    end
    assert.equal(#analysis, failure_count)
    assert.equal(1, core_ops.sparse_factor(rows, columns, values, permutation, analysis, 0, 0, size):get(1))
  end)

  it("reports a singular system, and accepts equations of any scale", function()
    for _, border in ipairs { "edge", "mirror", "periodic" } do
      local neumann_matrix = bgi.stencil_matrix({ 23, 31 }, LAPLACE / 3, { border = border })
      assert_fails("singular", function() neumann_matrix:solver() end)
    end
    local scales = bgi.tensor { { 1e-30 }, { 1e30 } }
    assert_close({ 1, 2 }, bgi.solve(bgi.tensor { { 0, 1 }, { 3, 4 } } * scales, bgi.tensor { 2e-30, 11e30 }))
    assert_fails("singular.*example 2 of 2", function()
      bgi.compile(bgi.solve)(bgi.each(bgi.stack { bgi.eye(2), bgi.ones { 2, 2 } }), bgi.ones { 2 })
    end)
  end)

  it("gives a batch the same bytes on any number of threads", function()
    local batch = bgi.each(rng:uniform(0, 1, { 24, 3, 3 }))
    local f = bgi.compile(bgi.grad(function(w)
      return bgi.stencil_matrix({ 40, 40 }, 9 * LAPLACE + w):solve(bgi.ones { 40, 40 }):norm()
    end))
    assert_close(numeric.run_with_threads(1, function() return f(batch) end),
      numeric.run_with_threads(4, function() return f(batch) end), 0)
  end)
end)

describe("a dense matrix", function()
  local rng = bgi.rng(2)

  it("solves, with two derivatives", function()
    local matrix, x = rng:normal { 70, 70 }, rng:normal { 70, 2 }
    assert_close(x, bgi.solve(matrix, bgi.matmul(matrix, x)), 1e-10)
    assert_two_derivatives(function(a) return bgi.solve(a, a[1] ^ 2) end, rng:normal { 4, 4 } + 3 * bgi.eye(4))
  end)

  it("has a Cholesky factor, with two derivatives", function()
    assert_close({ { 2, 0 }, { 1, 3 } }, bgi.cholesky(bgi.tensor { { 4, 2 }, { 2, 10 } }))
    assert_two_derivatives(bgi.cholesky, rng:normal { 4, 4 } + 5 * bgi.eye(4))
    assert_fails("not positive definite", function() bgi.cholesky(bgi.tensor { { 1, 2 }, { 2, 1 } }) end)
    assert_fails("not finite", function() bgi.cholesky(bgi.eye(3):set(1, 2, 0 / 0)) end)
  end)
end)

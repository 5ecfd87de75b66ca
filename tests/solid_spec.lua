-- Conduction and elasticity on 3-D grids, and the iterative solver on grids and meshes.

local bgi = require "bgi"
local fields = require "fields"
local meshes = require "meshes"
local numeric = require "numeric"
local system = require "bgi.core.system"

local conduction, elasticity = bgi.forward.conduction, bgi.forward.elasticity
local assert_close, assert_raises = fields.assert_close, fields.assert_error

local SIZE, LENGTH = { 5, 7, 6 }, { 1, 2, 1.5 }
local CLAMPED = { { at = "front", deep = 0, down = 0, across = 0 } }

-- Returns one field for each axis: the coordinates of the nodes, or of the cells' centers.
local function make_coordinates(size, length, per)
  local shape, coordinates = {}, {}
  for axis, node_count in ipairs(size) do
    shape[axis] = per == "cell" and node_count - 1 or node_count
  end
  for axis, count in ipairs(shape) do
    local line_shape, margin = { 1, 1, size[3] and 1 }, per == "cell" and length[axis] / count / 2 or 0
    line_shape[axis] = count
    coordinates[axis] = bgi.linspace(margin, length[axis] - margin, count):reshape(line_shape):broadcast(shape)
  end
  return table.unpack(coordinates)
end

-- The problems of bench/oracles/grid_fixtures.py.
local function make_oracle_problems(dimension, solver)
  local size, length = { table.unpack(SIZE, 4 - dimension) }, { table.unpack(LENGTH, 4 - dimension) }
  local sensors = bgi.tensor { { 0.2, 0.31, 0.72 }, { 0.9, 1.53, 0.11 }, { 0.45, 1.9, 1.35 } }
    :slice({}, { 4 - dimension, 3 })
  local nodes, centers = { make_coordinates(size, length) }, { make_coordinates(size, length, "cell") }
  local operators = {
    conduction = conduction {
      size = size, length = length, per = "cell", solver = solver, source = nodes[1], reaction = 0.5, sensors = sensors,
      point_sources = { at = sensors:slice { 1, 1 }, strength = 1.5 },
      boundary = {
        { at = "top", value = nodes[dimension] },
        { at = "bottom", flux = 0.7 },
        { at = "right", transfer = 2, ambient = 3 },
      },
    },
    elasticity = elasticity {
      size = size, length = length, per = "cell", solver = solver, form = dimension == 2 and "plane_strain" or nil,
      poisson = 0.3, force = { across = -0.2 }, sensors = sensors,
      boundary = {
        { at = "top", deep = dimension == 3 and 0 or nil, down = 0, across = 0 },
        { at = "bottom", traction = { down = 0.3, across = 0.1 } },
        { at = "right", stiffness = 0.4 },
      },
    },
  }
  return operators, bgi.exp(bgi.sin(centers[1] + 3 * centers[dimension - 1] + 2 * centers[dimension]))
end

for _, solver in ipairs { "direct", "iterative" } do
  describe(("a 3-D grid with the %s solver"):format(solver), function()
    local tolerance = solver == "direct" and 1e-11 or 1e-8
    local x, y, z = make_coordinates(SIZE, LENGTH)

    it("agrees with scikit-fem, as a 2-D one does, and has two derivatives", function()
      for dimension = 2, 3 do
        local expected = bgi.load("tests/fixtures/meshes/scikit_fem_grids.json")[dimension - 1]
        local operators, coefficient = make_oracle_problems(dimension, solver)
        for name, operator in pairs(operators) do
          assert_close(bgi.tensor(expected[name]), operator(coefficient), tolerance)
          fields.assert_derivatives(operator, coefficient)
        end
      end
    end)

    it("passes the patch test of anisotropic conduction", function()
      local exact = 1 + x - 2 * y + z + x * y + 2 * x * z + 3 * y * z
      local solve = conduction {
        size = SIZE, length = LENGTH, solver = solver, anisotropic = true, source = -(2 * 0.5 + 4 * -0.7 + 6 * 0.2),
        boundary = { { at = "edges", value = exact } },
      }
      local k = bgi.tensor({ 2, 3, 4, 0.5, -0.7, 0.2 }):reshape { -1, 1, 1, 1 } * bgi.ones(SIZE)
      assert_close(exact, solve(k), tolerance)
    end)

    it("passes the patch test of elasticity, and contracts a stretched block for each load case", function()
      local exact = { x + 2 * y, y - 3 * x + z, x - z }
      local options = { size = SIZE, length = LENGTH, solver = solver, poisson = 0.3 }
      options.boundary = { { at = "edges", deep = exact[1], down = exact[2], across = exact[3] } }
      assert_close(bgi.stack(exact), elasticity(options)(bgi.ones(SIZE)), tolerance)
      options.boundary = {
        { at = "front", deep = 0 }, { at = "top", down = 0 }, { at = "left", across = 0 },
        { at = "back", traction = { deep = bgi.stack { 2.6 + 0 * x, 5.2 + 0 * x } } },
      }
      local stretch = bgi.stack { x, -0.3 * y, -0.3 * z }
      assert_close(bgi.stack { stretch, 2 * stretch }, elasticity(options)(bgi.ones(SIZE)), tolerance)
      options.measure = "down"
      assert_close(bgi.stack { -0.3 * y, -0.6 * y }, elasticity(options)(bgi.ones(SIZE)), tolerance)
    end)

    it("integrates in time, with derivatives", function()
      local solve = conduction {
        size = SIZE, length = LENGTH, solver = solver,
        boundary = { { at = "edges", value = function(time) return x * x + y * y + z * z + 3 * time end } },
        transient = { time = 1, steps = 2, storage = 2, initial = x * x + y * y + z * z },
      }
      assert_close(x * x + y * y + z * z + bgi.tensor({ 1.5, 3 }):reshape { -1, 1, 1, 1 }, solve(1 + 0 * x), tolerance)
      assert.is_true(bgi.check_gradient(solve, 1 + x * y).ok)
    end)

    it("takes batches, sources by cell, single nodes, and traced values on a face", function()
      local solve = conduction { size = SIZE, solver = solver, source = 2 }
      local expected = conduction { size = SIZE, solver = solver, source = bgi.full({ 4, 6, 5 }, 2) } (1 + x)
      assert_close(bgi.stack { expected, expected / 2 }, solve(bgi.stack { 1 + x, 2 + 2 * x }), tolerance)
      local function solve_from_face(face)
        local boundary = { { at = "bottom", value = face }, { at = { 2, 1, 3 }, value = 7 } }
        return conduction { size = SIZE, solver = solver, boundary = boundary } (1 + y)
      end
      local face = bgi.rng(1):normal { 5, 6 }
      assert_close(face, solve_from_face(face):slice({}, 7))
      assert.equal(7, solve_from_face(face):get(2, 1, 3))
      fields.assert_derivatives(solve_from_face, face)
    end)
  end)
end

describe("a 3-D grid", function()
  it("converges at second order", function()
    fields.assert_second_order(function(n)
      local size = { n + 1, n + 1, n + 1 }
      local x, y, z = make_coordinates(size, { 1, 1, 1 })
      local exact = bgi.sin(math.pi * x) * bgi.sin(math.pi * y) * bgi.sin(math.pi * z)
      local source = (1 + x) * 3 * math.pi ^ 2 * exact
        - math.pi * bgi.cos(math.pi * x) * bgi.sin(math.pi * y) * bgi.sin(math.pi * z)
      return fields.compute_max_difference(exact, conduction { size = size, source = source } (1 + x))
    end, 12)
    fields.assert_second_order(function(n)
      local size = { n + 1, n + 1, n + 1 }
      local x, y, z = make_coordinates(size, { 1, 1, 1 })
      -- The gradient of a harmonic function is in equilibrium without a force.
      local growth = bgi.exp(x)
      local exact = { growth * bgi.sin(y) * z, growth * bgi.cos(y) * z, growth * bgi.sin(y) }
      local boundary = { { at = "edges", deep = exact[1], down = exact[2], across = exact[3] } }
      local solve = elasticity { size = size, poisson = 0.3, boundary = boundary }
      return fields.compute_max_difference(bgi.stack(exact), solve(bgi.ones(size)))
    end, 6)
  end)

  it("rejects invalid input", function()
    for message, options in pairs {
      ["size is 3x3x3x3, expected { rows, columns } or { layers, rows, columns }"] = { size = { 3, 3, 3, 3 } },
      ["size is 3x1x3"] = { size = { 3, 1, 3 } },
      ["expected at most 2097152 nodes"] = { size = { 129, 128, 128 } },
      ["length has 2 entries, expected one number or { deep, down, across }"] = { length = { 1, 1 } },
      ["a list of { deep, down, across } positions"] = { sensors = { { 0.5, 0.5 } } },
      ["a point at 2 deep, outside"] = { sensors = { { 2, 0.5, 0.5 } } },
      ["a node { layer, row, column } of the 5x7x6 grid"] = { boundary = { { at = { 1, 1 }, value = 0 } } },
      ["5x6 values on the face"] = { boundary = { { at = "top", value = bgi.ones { 6, 5 } } } },
      ["'iterative'"] = { solver = "multigrid" },
    } do
      options.size, options.source = options.size or SIZE, 1
      assert_raises(message, conduction, options)
    end
    assert_raises("must be 5x7x6, but is 7x6", conduction { size = SIZE, source = 1 }, bgi.ones { 7, 6 })
    assert_raises("'front'", conduction, { size = { 4, 4 }, boundary = { { at = "front", value = 1 } } })
    assert_raises("requires the option 'poisson'", elasticity, { size = SIZE, boundary = CLAMPED })
    local hinge = { { at = bgi.zeros(SIZE):set(1, 1, {}, 1), deep = 0, down = 0, across = 0 } }
    assert_raises("the rotation is unconstrained", elasticity, { size = SIZE, poisson = 0.3, boundary = hinge })
    assert_raises("expected { rows, columns }", bgi.forward.diffusion, { size = SIZE, diffusivity = 1, time = 1 })
  end)
end)

describe("the iterative solver", function()
  local size, cells = { 12, 13, 11 }, { 11, 12, 10 }

  local function assert_solvers_agree(create_operator, options, input, tolerance)
    options.solver = "direct"
    local expected = create_operator(options)(input)
    options.solver = "iterative"
    assert_close(expected, create_operator(options)(input), tolerance * bgi.abs(expected):max():item())
  end

  for _, isa in ipairs(system.isas()) do
    it("agrees with the direct one at a contrast of a million and on flat cells, on " .. isa, function()
      local original_isa, rng = system.isa(), bgi.rng(1)
      finally(function() system.isa(original_isa) end)
      system.isa(isa)
      local uniform = rng:uniform(0, 1, cells)
      for _, k in ipairs { 10 ^ (6 * uniform), 1 + 1e6 * bgi.less(uniform, 0.05), 1 + 1e6 * bgi.less(uniform, 0.7) } do
        assert_solvers_agree(conduction, { size = size, per = "cell", source = 1 }, k, 1e-8)
        local boundary = { { at = "left", value = 1 }, { at = "right", value = 0 } }
        local flat = { size = size, length = { 1, 50, 50 }, per = "cell", boundary = boundary }
        assert_solvers_agree(conduction, flat, k, 1e-6)
      end
      local options = { size = size, per = "cell", poisson = 0.45, force = { down = 1 }, boundary = CLAMPED }
      assert_solvers_agree(elasticity, options, 10 ^ (6 * uniform), 1e-8)
    end)
  end

  it("agrees with the direct one on tetrahedra", function()
    for order = 1, 2 do
      local mesh = meshes.make_cube(6 // order, order)
      local k, support = 10 ^ bgi.rng(order):uniform(0, 3, { #mesh.elements }), bgi.less(mesh.nodes:slice({}, 1), 1e-9)
      assert_solvers_agree(conduction, { mesh = mesh, source = 1 }, k, 1e-8)
      local boundary = { { at = support, x = 0, y = 0, z = 0 } }
      assert_solvers_agree(elasticity, { mesh = mesh, poisson = 0.3, force = { z = 1 }, boundary = boundary }, k, 1e-8)
    end
  end)

  it("solves where every node is fixed, and at extreme scales", function()
    assert_close(bgi.zeros { 2, 2, 2 },
      conduction { size = { 2, 2, 2 }, source = 1, solver = "iterative" } (bgi.ones { 2, 2, 2 }), 0)
    local expected = conduction { size = SIZE, source = 1 } (bgi.ones(SIZE))
    for _, scale in ipairs { 1e-200, 1e200 } do
      local solve = conduction { size = SIZE, source = 1, solver = "iterative" }
      assert_close(expected, scale * solve(bgi.full(SIZE, scale)), 1e-10)
    end
  end)

  it("reports a singular system, and one that does not converge", function()
    local insulated = { size = size, source = 1, reaction = 0, boundary = {}, solver = "iterative" }
    assert_raises("singular", conduction(insulated), bgi.ones(size))
    local solve = elasticity {
      size = { 8, 8, 8 }, per = "cell", poisson = 0.4999999, force = { down = 1 }, boundary = CLAMPED,
      solver = "iterative",
    }
    assert_raises("did not converge in 3000 iterations", solve, 10 ^ bgi.rng(1):uniform(0, 3, { 7, 7, 7 }))
  end)

  it("gives load cases and batches the same bytes on any number of threads", function()
    local rng = bgi.rng(2)
    local solve = conduction { size = size, source = rng:normal { 3, 12, 13, 11 }, solver = "iterative" }
    local batch = rng:uniform(1, 9, { 2, 12, 13, 11 })
    assert_close(numeric.run_with_threads(1, function() return solve(batch) end),
      numeric.run_with_threads(4, function() return solve(batch) end), 0)
  end)
end)

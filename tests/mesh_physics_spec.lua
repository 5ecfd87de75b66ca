-- Conduction, elasticity and impedance tomography on meshes.

local bgi = require "bgi"
local fields = require "fields"
local meshes = require "meshes"

local conduction, elasticity, eit = bgi.forward.conduction, bgi.forward.elasticity, bgi.forward.eit
local assert_close, assert_raises, get_coordinates = fields.assert_close, fields.assert_error, meshes.get_coordinates

local SENSORS = bgi.tensor { { 0.31, 0.72, 0.2 }, { 1.53, 0.11, 0.9 }, { 1.9, 0.85, 0.45 } }
local CURRENTS = { { 1, -1, 0, 0 }, { 0.5, 1, -2, 0.5 } }

local function make_unit_field(mesh)
  return bgi.ones { #mesh.elements }
end

-- The problems of bench/oracles/mesh_fixtures.py.
local function make_oracle_operators(mesh, dimension)
  local sensors, x, y = SENSORS:slice({}, { 1, dimension }), get_coordinates(mesh.nodes)
  return {
    conduction = conduction {
      mesh = mesh, source = x, reaction = 0.5, sensors = sensors,
      point_sources = { at = sensors:slice { 1, 1 }, strength = 1.5 },
      boundary = {
        { at = "left", value = y }, { at = 4, flux = 0.7 }, { at = { 2, "right" }, transfer = 2, ambient = 3 },
      },
    },
    elasticity = elasticity {
      mesh = mesh, form = dimension == 2 and "plane_strain" or nil, poisson = 0.3,
      force = { y = -0.2 }, sensors = sensors,
      boundary = {
        { at = "left", x = 0, y = 0, z = dimension == 3 and 0 or nil },
        { at = "right", traction = { x = 0.3, y = 0.1 } },
        { at = "top", stiffness = 0.4 },
      },
    },
    eit = eit { mesh = mesh, currents = CURRENTS, contact_impedance = { 0.1, 0.02, 0.3, 0.05 } },
  }
end

local function assert_convergence_orders(compute_error)
  local plane, space = bgi.rng(1):uniform(-0.6, 0.6, { 1000, 2 }), bgi.rng(2):uniform(0, 1, { 1000, 3 })
  for order = 1, 2 do
    local disc_ratio = compute_error(bgi.disc_mesh { rings = 5, order = order }, plane)
      / compute_error(bgi.disc_mesh { rings = 10, order = order }, plane)
    local cube_ratio = compute_error(meshes.make_cube(2, order), space)
      / compute_error(meshes.make_cube(4, order), space)
    assert.near(order + 1, math.log(disc_ratio, 2), 0.2)
    assert.near(order + 1, math.log(cube_ratio, 2), 0.2)
  end
end

for _, case in ipairs { { "plate", 2, 1 }, { "plate", 2, 2 }, { "block", 3, 1 }, { "block", 3, 2 } } do
  local name, dimension, order = table.unpack(case)

  describe(("a mesh of dimension %d and order %d"):format(dimension, order), function()
    local mesh = meshes.load_fixture(name .. "-4.1", order)
    local x, y, z = get_coordinates(mesh.nodes)
    local center_x, center_y = get_coordinates(mesh.centers)
    local coefficient, curvature = bgi.exp(bgi.sin(3 * center_x + 2 * center_y)), order - 1

    it("agrees with scikit-fem, and has two derivatives", function()
      local expected = bgi.load("tests/fixtures/meshes/scikit_fem.json")[name][order]
      for operator_name, operator in pairs(make_oracle_operators(mesh, dimension)) do
        assert_close(bgi.tensor(expected[operator_name]), operator(coefficient), 1e-11)
        if dimension + order == 4 then
          fields.assert_derivatives(operator, coefficient)
        end
      end
    end)

    it("passes the patch test of anisotropic conduction", function()
      local components = dimension == 2 and { 2, 3, 0.5 } or { 2, 3, 4, 0.5, -0.7, 0.2 }
      local exact = 1 + x - 2 * y + z + curvature * (x * x + x * y + 2 * x * z + 3 * y * z)
      local source = -curvature * (2 * 2 + 2 * 0.5 + (dimension - 2) * (4 * -0.7 + 6 * 0.2))
      local boundary = { { at = "edges", value = exact } }
      local solve = conduction { mesh = mesh, anisotropic = true, source = source, boundary = boundary }
      assert_close(exact, solve(bgi.tensor(components):reshape { -1, 1 } * make_unit_field(mesh)))
    end)

    it("passes the patch test of elasticity", function()
      local exact = { x + 2 * y + curvature * x * y, y - 3 * x + z, dimension == 3 and x - z or nil }
      local solve = elasticity {
        mesh = mesh, form = dimension == 2 and "plane_strain" or nil, poisson = 0.25, force = { y = -2 * curvature },
        boundary = { { at = "edges", x = exact[1], y = exact[2], z = exact[3] } },
      }
      assert_close(bgi.stack(exact), solve(make_unit_field(mesh)))
    end)
  end)
end

describe("conduction on a mesh", function()
  it("converges at the elements' order", function()
    local function compute_error(mesh, sensors)
      local function compute_exact(positions)
        local x, y, z = get_coordinates(positions)
        return bgi.exp(x) * bgi.sin(y + 0.5) + bgi.exp(z) * bgi.cos(x) * (positions:shape()[2] - 2)
      end
      local boundary = { { at = "edges", value = compute_exact(mesh.nodes) } }
      local solve = conduction { mesh = mesh, boundary = boundary, sensors = sensors }
      return (solve(make_unit_field(mesh)) - compute_exact(sensors)):norm():item()
    end
    assert_convergence_orders(compute_error)
  end)

  local mesh = bgi.disc_mesh { rings = 3, electrodes = 4 }
  local x, y = get_coordinates(mesh.nodes)
  local k = make_unit_field(mesh)

  it("integrates in time, with boundary values that depend on it", function()
    local solve = conduction {
      mesh = mesh,
      boundary = { { at = "edges", value = function(time) return x * x + y * y + 2 * time end } },
      transient = { time = 1, steps = 4, storage = 2, initial = x * x + y * y },
    }
    assert_close(x * x + y * y + bgi.linspace(0.5, 2, 4):reshape { -1, 1 }, solve(k))
  end)

  it("takes load cases, batches, fields by node or by cell, and node masks", function()
    local expected = conduction { mesh = mesh, source = 1 } (k)
    assert_close(expected, conduction { mesh = mesh, source = k, per = "node" } (1 + 0 * x))
    assert_close(bgi.stack { expected, expected / 2 }, conduction { mesh = mesh, source = 1 } (bgi.stack { k, 2 * k }))
    local sources = bgi.tensor { { 1 }, { 3 } } + 0 * x
    assert_close(bgi.stack { expected, 3 * expected }, conduction { mesh = mesh, source = sources } (k))
    local function solve_cooled(at)
      return conduction { mesh = mesh, source = 1, boundary = { { at = at, transfer = 2 } } } (k)
    end
    assert_close(solve_cooled "edges", solve_cooled(1 + 0 * x))
  end)

  it("rejects invalid input", function()
    assert_raises("'mesh', or 'size' and 'length', but not both", conduction, { mesh = mesh, length = 2, source = 1 })
    assert_raises("the mesh must come from bgi.load_mesh", conduction, { mesh = {}, source = 1 })
    assert_raises("{ 0.9, 0.9 }, outside", conduction, { mesh = mesh, source = 1, sensors = { { 0.9, 0.9 } } })
    assert_raises("conductivity must be positive", conduction { mesh = mesh, source = 1 }, -k)
    local cube = meshes.make_cube(1, 2)
    local indefinite = bgi.tensor({ 1, 1, 1, 0.9, 0.9, -0.9 }):reshape { -1, 1 } * make_unit_field(cube)
    assert_raises("definite everywhere", conduction { mesh = cube, source = 1, anisotropic = true }, indefinite)
  end)
end)

describe("elasticity on a mesh", function()
  local mesh = meshes.load_fixture "block-2.2"
  local x, y, z = get_coordinates(mesh.nodes)

  it("converges at the elements' order", function()
    local function compute_error(domain, sensors)
      -- The gradient of a harmonic function is in equilibrium without a force.
      local function compute_exact(positions)
        local first, second, third = get_coordinates(positions)
        local growth, is_solid = bgi.exp(first), positions:shape()[2] == 3
        local factor = is_solid and third or 1
        return { growth * bgi.sin(second) * factor, growth * bgi.cos(second) * factor,
          is_solid and growth * bgi.sin(second) or nil }
      end
      local exact = compute_exact(domain.nodes)
      local solve = elasticity {
        mesh = domain, form = not exact[3] and "plane_strain" or nil, poisson = 0.3, sensors = sensors,
        boundary = { { at = "edges", x = exact[1], y = exact[2], z = exact[3] } },
      }
      return (solve(make_unit_field(domain)) - bgi.stack(compute_exact(sensors))):norm():item()
    end
    assert_convergence_orders(compute_error)
  end)

  it("contracts a stretched block, for each load case", function()
    local solve = elasticity {
      mesh = mesh, poisson = 0.3, measure = "z",
      boundary = {
        { at = "left", x = 0 }, { at = "bottom", y = 0 }, { at = bgi.less(z, 1e-9), z = 0 },
        { at = "right", traction = { x = bgi.tensor { { 2.6 }, { 5.2 } } + 0 * x } },
      },
    }
    assert_close(bgi.stack { -0.3 * z, -0.6 * z }, solve(make_unit_field(mesh)))
  end)

  it("rejects supports that leave a rigid motion, and a plane form", function()
    local options = { mesh = mesh, poisson = 0.3, boundary = { { at = "left", x = 0, y = 0 } } }
    assert_raises("the translation z is unconstrained", elasticity, options)
    options.boundary = { { at = bgi.less(bgi.abs(y - z) + bgi.abs(x - 2 * z), 1e-9), x = 0, y = 0, z = 0 } }
    assert_raises("the rotation is unconstrained", elasticity, options)
    options.boundary, options.form = { { at = "left", x = 0, y = 0, z = 0 } }, "plane_stress"
    assert_raises("takes no 'form'", elasticity, options)
  end)
end)

describe("the complete electrode model", function()
  local mesh = meshes.load_fixture "block-4.1"
  local function make_options(overrides)
    local options = { mesh = mesh, electrodes = { "left", "right" }, currents = { { 3, -3 } }, contact_impedance = 0.1 }
    for key, value in pairs(overrides) do
      options[key] = value
    end
    return options
  end

  it("gives a bar's series resistance, with derivatives in the contact impedance", function()
    local function compute_voltages(impedance)
      local overrides = { currents = { { 3, -3 }, { -1, 1 } }, measurements = { { 1, -1 } } }
      overrides.contact_impedance = impedance
      return eit(make_options(overrides))(4 * make_unit_field(mesh))
    end
    local impedance = bgi.tensor { 0.1, 0.3 }
    assert_close(bgi.tensor { { 3 }, { -1 } } * (2 / 4 + 0.1 + 0.3), compute_voltages(impedance))
    fields.assert_derivatives(compute_voltages, impedance)
  end)

  it("appends the potentials of the nodes, relative to the mean of the electrodes", function()
    local outputs = eit(make_options { interior = true, measurements = { { 1, -1 } } })(4 * make_unit_field(mesh))
    assert_close(bgi.concat { bgi.tensor { 3 * (2 / 4 + 0.2) }, 3 / 4 * (1 - get_coordinates(mesh.nodes)) }, outputs[1])
  end)

  it("rejects invalid input", function()
    assert_raises("row 1 of currents sums to 1", eit, make_options { currents = { { 2, -1 } } })
    assert_raises("currents is 2x1, expected a matrix with one column for each of the 2", eit,
      make_options { currents = { { 1 }, { -1 } } })
    assert_raises("electrodes[2] is 9, but the mesh has no such", eit, make_options { electrodes = { 1, 9 } })
    assert_raises("contact impedance must be positive", eit, make_options { contact_impedance = { 1, 0 } })
  end)

  it("fits the water tank of the Kuopio Tomography Challenge 2023", function()
    local data = os.getenv "BGI_DATA"
    if not data then
      return pending "needs BGI_DATA"
    end
    local reference = bgi.load(data .. "/ktc2023/training/ref.mat")
    local measured = reference.Uelref:reshape { 76, 31 }
    local disc = bgi.disc_mesh { radius = 0.115, rings = 24, electrodes = 32, first_angle_deg = 90 }
    for _, tank in ipairs { bgi.load_mesh(data .. "/ktc2023/mesh_dense.msh"), disc } do
      local predicted = eit {
        mesh = tank, currents = reference.Injref:transpose(), measurements = reference.Mpat:transpose(),
        contact_impedance = 1e-6,
      } (make_unit_field(tank))
      local conductivity = (predicted * predicted):sum() / (predicted * measured):sum()
      assert.near(0.8, conductivity:item(), 0.02)
      assert.near(0.084, ((predicted / conductivity - measured):norm() / measured:norm()):item(), 0.005)
    end
  end)
end)

-- The impedance tomography experiment: its parts, and whole runs with the shipped network.

package.path = "experiments/?.lua;" .. package.path

local bgi = require "bgi"
local Instrument = require "eit_instrument"
local create_linearization = require "eit_linear"
local fields = require "fields"
local moves = require "eit_moves"
local protocol = require "eit_protocol"
local refinement = require "eit_refine"
local shapes = require "eit_shapes"
local shell = require "shell"
local tank = require "eit_tank"
local targets = require "eit_targets"

local assert_close, assert_raises = fields.assert_close, fields.assert_error
local DATA_DIRECTORY = os.getenv "BGI_DATA" and os.getenv "BGI_DATA" .. "/ktc2023"
local PLASTIC, METAL = 1, 2

local function make_square(class, x, y, half_side)
  local vertices = half_side * bgi.tensor { { 1, 1 }, { -1, 1 }, { -1, -1 }, { 1, -1 } } + bgi.tensor { x, y }
  return { class = class, polygons = { vertices }, resistivity = 0.01 }
end

local function compute_transfer(objects)
  return (tank.solve_transfer(targets.compute_conductivity(objects)))
end

local function render_shapes(objects)
  local masks = targets.render_masks(objects, shapes.SIZE):transpose { 3, 1, 2 }
  return shapes.smooth_shapes(shapes.list_classes(masks), 0.05)
end

local function compute_relative_error(expected, actual)
  return ((actual - expected):norm() / expected:norm()):item()
end

local function save_measurement(directory, measurement, overrides)
  local currents, differences = measurement.currents:transpose(), measurement.differences:transpose()
  local variables = { Inj = currents, Mpat = differences, Uel = measurement.voltages:reshape { -1, 1 } }
  for name, value in pairs(overrides or {}) do
    variables[name] = value
  end
  local path, reference_path = directory.path .. "/data.npz", directory.path .. "/ref.npz"
  bgi.save(path, variables)
  bgi.save(reference_path, { Injref = currents, Mpat = differences, Uelref = measurement.reference:reshape { -1, 1 } })
  return path, reference_path
end

local ideal = Instrument.new(protocol.currents, protocol.differences)
local water_voltages = ideal.predict(ideal.latent, tank.water_transfer)
local WATER = {
  currents = protocol.currents,
  differences = protocol.differences,
  voltages = water_voltages,
  reference = water_voltages,
}

describe("the tank", function()
  local objects = { make_square(PLASTIC, 0.4, 0.2, 0.2), make_square(METAL, -0.3, -0.3, 0.15) }

  it("has a Jacobian that agrees with central differences", function()
    local conductivity = targets.compute_conductivity(objects)
    local direction, step = conductivity * bgi.cos(3 * tank.mesh.centers:sum(2)), 1e-3
    local _, potentials = tank.solve_transfer(conductivity)
    local jacobian = tank.compute_jacobian(potentials, bgi.arange(1, #conductivity))
    local difference = tank.solve_transfer(conductivity + step * direction)
      - tank.solve_transfer(conductivity - step * direction)
    assert.is_true(compute_relative_error(difference / (2 * step), bgi.matmul(jacobian, direction)) < 1e-4)
  end)

  it("applies one symmetry to a target's masks and to its transfer matrix", function()
    local masks = targets.render_masks(objects, 128, -1, 5):transpose { 3, 1, 2 }
    local plastic, metal = tank.mesh:average_image(masks[1]), 0.99 * tank.mesh:average_image(masks[2])
    local expected = tank.solve_transfer(tank.mix_conductivity(plastic, metal)) - tank.water_transfer
    local change = compute_transfer(objects) - tank.water_transfer
    assert.is_true(compute_relative_error(expected, tank.transform_transfer(change, -1, 5)) < 0.05)
    assert.is_true(compute_relative_error(expected, tank.transform_transfer(change, -1, 6)) > 0.15)
  end)
end)

describe("the challenge's protocol", function()
  it("leaves the published number of voltages at each level", function()
    for level, count in ipairs { 2356, 1624, 1404, 1200, 1012, 630, 513 } do
      assert.equal(count, protocol.make_mask(level):sum():item())
    end
  end)

  it("has the organizers' score", function()
    if not DATA_DIRECTORY then
      return pending "needs BGI_DATA"
    end
    local baseline = bgi.load(DATA_DIRECTORY .. "/linear_baseline.npz")
    for level = 1, 7 do
      local truth = bgi.load(("%s/level%d/true1.mat"):format(DATA_DIRECTORY, level)).truth
      assert.near(baseline.scores:get(level), protocol.compute_score(baseline.classes[level], truth), 1e-6)
    end
  end)

  it("rejects invalid files with the cause", function()
    local directory <close> = shell.make_directory()
    local path, reference_path = save_measurement(directory, WATER)
    assert_close(water_voltages, protocol.read_measurement(path, reference_path).voltages)
    assert_raises("has no numeric variable Inj;", protocol.read_measurement, reference_path, path)
    for message, overrides in pairs {
      ["Uel is 76x31, expected a vector of 2356"] = { Uel = water_voltages },
      ["Uel is infinite or all NaN"] = { Uel = bgi.full({ 2356 }, 0 / 0) },
      ["Inj is 76x32, expected one row for each of 32"] = { Inj = protocol.currents },
      ["Inj differs from that of"] = { Inj = 2 * protocol.currents:transpose() },
    } do
      assert_raises(message, protocol.read_measurement, save_measurement(directory, WATER, overrides))
    end
  end)
end)

describe("the fit of objects", function()
  local function create_problem(objects)
    local instrument, transfer = Instrument.new(protocol.currents, protocol.differences), compute_transfer(objects)
    local reference, voltages = instrument:simulate(tank.water_transfer, transfer, bgi.rng(1))
    assert.near(0.7, instrument:calibrate(reference), 0.1) -- each of two measurements has half the noise variance
    local precision, compute_information = instrument:linearize(protocol.make_mask(2))
    local linearization = create_linearization(precision)
    local components = bgi.matmul(linearization.from_information, compute_information(voltages - reference))
    return { components = components, from_transfer = linearization.from_transfer }
  end

  it("reaches the noise level through an unknown instrument, once an edit splits two merged objects", function()
    local objects = { make_square(PLASTIC, -0.25, -0.1, 0.2), make_square(PLASTIC, 0.25, -0.1, 0.2) }
    local problem, rng = create_problem(objects), bgi.rng(1)
    local merged = render_shapes { objects[1], objects[2], make_square(PLASTIC, 0, -0.1, 0.2) }
    assert.same({ 2, 1 }, { #render_shapes(objects), #merged })
    local state = refinement.fit_shapes(problem, merged, 6)
    assert.is_true(state.square_sum > 100 * #problem.components)
    local proposal = moves.propose_edit(problem, state, rng)
    for _ = 1, 3 do
      state = refinement.fit_shapes(problem, shapes.smooth_shapes(proposal, 0.1), 5)
      proposal = state.shapes
    end
    assert.equal(2, #state.shapes)
    assert.is_true(state.square_sum < 4 * #problem.components)
    local expected = targets.render_masks(objects, shapes.SIZE):slice({}, {}, PLASTIC)
    local actual = shapes.merge_classes(state.shapes)[PLASTIC]
    local dice_coefficient = 2 * bgi.minimum(expected, actual):sum() / (expected + actual):sum()
    assert.is_true(dice_coefficient:item() > 0.9)
  end)
end)

describe("experiments/eit.lua #long", function()
  local function run_experiment(directory, path, reference_path)
    return directory:bgi { "run", "eit", "--data", path, "--reference", reference_path, "--out", "out", "--chains", 1,
      "--draws", 4 }
  end

  it("finds a real target at level 5, and writes its classes and probabilities", function()
    if not DATA_DIRECTORY then
      return pending "needs BGI_DATA"
    end
    local directory <close>, prefix = shell.make_directory(), DATA_DIRECTORY .. "/training/"
    local measurement = protocol.read_measurement(prefix .. "data1.mat", prefix .. "ref.mat")
    measurement.voltages = bgi.where(protocol.make_mask(5), measurement.voltages, 0 / 0)
    local result = run_experiment(directory, save_measurement(directory, measurement))
    assert.equal(0, result.status, result.err)
    local classes = bgi.load(directory.path .. "/out/classes.npy")
    assert.is_true(protocol.compute_score(classes, bgi.load(prefix .. "true1.mat").truth) > 0.85)
    assert_close(bgi.ones { 256, 256 }, bgi.load(directory.path .. "/out/class_probabilities.npy"):sum(1))
  end)

  it("simulates and finds a target without --data", function()
    local directory <close> = shell.make_directory()
    local result = directory:bgi { "run", "eit", "--out", "out", "--chains", 1, "--draws", 4 }
    assert.equal(0, result.status, result.err)
    local summary = bgi.load(directory.path .. "/out/summary.json")
    assert.is_true(summary.trusted)
    assert.is_true(summary.score > 0.9)
  end)

  it("finds no object in water, and does not trust a miswired channel", function()
    local directory <close> = shell.make_directory()
    assert.equal(0, run_experiment(directory, save_measurement(directory, WATER)).status)
    assert.equal(0, bgi.load(directory.path .. "/out/classes.npy"):max():item())
    local miswired = water_voltages:clone():set({}, 9, -water_voltages:slice({}, 9))
    run_experiment(directory, save_measurement(directory, WATER, { Uel = miswired:reshape { -1 } }))
    assert.matches("misfit is", bgi.load(directory.path .. "/out/summary.json").warnings[1])
  end)
end)

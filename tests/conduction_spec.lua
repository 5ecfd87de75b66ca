local bgi = require "bgi"
local fields = require "fields"
local system = require "bgi.core.system"

local conduction = bgi.forward.conduction
local assert_close, assert_raises = fields.assert_close, fields.assert_error
local pi = math.pi

describe("steady conduction", function()
  local heat = conduction { size = { 28, 28 }, source = 100 }

  it("peaks at 7.358 for a uniform conductivity, and is zero on the edge", function()
    local u = heat(bgi.ones { 28, 28 })
    assert.near(7.358, u:max():item(), 5e-4)
    assert_close(0, bgi.concat({ u[1], u[28], u:slice({}, 1), u:slice({}, 28) }, 1), 0)
  end)

  it("gives an example the same bytes alone and anywhere in a batch on two threads", function()
    local k, threads = bgi.rng(1):uniform(1, 100, { 37, 28, 28 }), system.threads()
    finally(function()
      system.threads(threads)
    end)
    system.threads(2)
    local batch = heat(k)
    for _, i in ipairs { 1, 9, 37 } do
      assert_close(heat(k[i]), batch[i], 0)
    end
  end)

  it("converges at second order to a manufactured solution", function()
    fields.assert_second_order(function(n)
      local size, length = { n + 1, 3 * n // 2 + 1 }, { 1, 2 }
      local y, x = fields.make_node_coordinates(size, length)
      local k, u = bgi.exp(x + y), bgi.sin(pi * y) * bgi.sin(pi * x)
      local source = k * (2 * pi ^ 2 * u - pi * bgi.sin(pi * (x + y))) + 3 * u
      return fields.compute_max_difference(u,
        conduction { size = size, length = length, source = source, reaction = 3 } (k))
    end, 24)
  end)

  it("passes the patch test with anisotropy and every kind of boundary condition", function()
    local size, length = { 12, 19 }, { 2, 3 }
    local y, x = fields.make_node_coordinates(size, length)
    local u, one = 1 + 2 * y - 3 * x, bgi.ones(size)
    local down, across = 4 * 2 + 1 * -3, 1 * 2 + 2 * -3 -- k grad u
    local boundary = {
      { at = "top", value = u[1] },
      { at = "bottom", flux = down },
      { at = "left", transfer = 0.5, ambient = u:slice({}, 1) - across / 0.5 },
      { at = "right", transfer = 2 * one, flux = across, ambient = u },
    }
    local model = conduction { size = size, length = length, boundary = boundary, anisotropic = true }
    assert_close(u, model(bgi.stack { 4 * one, 2 * one, one }))
  end)

  it("is exact for layers given by cell", function()
    local boundary = { { at = "top", value = 0 }, { at = "bottom", flux = 1 } }
    local k = bgi.tensor { { 1, 1 }, { 10, 10 }, { 4, 4 } }
    local u = conduction { size = { 4, 3 }, length = 3, boundary = boundary, per = "cell" } (k)
    assert_close(bgi.tensor { 0, 1, 1.1, 1.35 }, u:slice({}, 2))
  end)

  it("fixes values inside the domain by a mask, and lets a later condition override an earlier one", function()
    local mask = bgi.zeros { 5, 4 }
    mask:set(3, {}, 1)
    local boundary = { { at = { "top", "bottom" }, value = 7 }, { at = mask, value = 2 }, { at = "top", value = 0 } }
    local model = conduction { size = { 5, 4 }, boundary = boundary }
    assert_close(bgi.tensor { 0, 1, 2, 4.5, 7 }, model(bgi.ones { 5, 4 }):mean(2))
  end)

  it("balances a flux through part of an edge, and cell and point sources, against the reaction", function()
    local mask = bgi.zeros { 5, 9 }
    mask:set({ 1, 2 }, { 3, 6 }, 1)
    local u = conduction {
      size = { 5, 9 },
      boundary = { { at = mask, flux = 8 } },
      source = bgi.full({ 4, 8 }, 0.5),
      point_sources = { at = { { 0.3, 0.7 }, { 1, 1 } }, strength = bgi.tensor { 1, 0.25 } },
      reaction = 2,
    } (bgi.ones { 5, 9 })
    assert.near(3 + 0.5 + 1.25, 2 * require("bgi.core.ops").grid_average(u):mean():item(), 1e-12)
  end)

  it("reads sensors by interpolation", function()
    local y, x = fields.make_node_coordinates { 6, 7 }
    local model = conduction {
      size = { 6, 7 },
      boundary = { { at = "edges", value = x * y + 2 * y } },
      sensors = { { 0.33, 0.91 }, { 1, 0 }, { 0.5, 1 } },
    }
    assert_close(bgi.tensor { 0.33 * 2.91, 2, 1.5 }, model(bgi.ones { 6, 7 }))
  end)

  it("solves several load cases, and point sources and sensors are reciprocal", function()
    local rng, size = bgi.rng(2), { 13, 10 }
    local k, points = rng:uniform(1, 9, size), rng:uniform(0, 1, { 3, 2 })
    local function compute_response(at, strength)
      return conduction { size = size, point_sources = { at = at, strength = strength }, sensors = points } (k)
    end
    local response = compute_response(points, bgi.eye(3))
    assert_close(response, response:transpose())
    assert_close(compute_response(points:slice { 2, 2 }, 1), response[2])
    local values = rng:normal { 2, 13, 10 }
    local function solve_with_edge_value(value)
      return conduction { size = size, source = 1, boundary = { { at = "left", value = value } } } (k)
    end
    assert_close(solve_with_edge_value(values[2]), solve_with_edge_value(values)[2])
  end)

  it("gives each of many loads the solution that it has alone", function()
    local rng, size = bgi.rng(3), { 37, 22 }
    local k, boundary = bgi.exp(rng:normal(size)), { { at = "left", value = 1 }, { at = { 20, 9 }, value = 0 } }
    for _, load_count in ipairs { 4, 7, 13, 27 } do
      local sources = rng:normal { load_count, 37, 22 }
      local solutions = conduction { size = size, source = sources, boundary = boundary } (k)
      for index = 1, load_count do
        assert_close(conduction { size = size, source = sources[index], boundary = boundary } (k), solutions[index])
      end
    end
  end)

  it("is differentiable in the conductivity, and in every option that is a tensor", function()
    local rng, size = bgi.rng(3), { 10, 12 }
    fields.assert_derivatives(conduction { size = size, source = 100 }, rng:uniform(1, 100, size))
    local k = rng:uniform(1, 3, size)
    fields.assert_derivatives(function(z)
      return conduction {
        size = size,
        source = z[1] * k,
        reaction = z[2],
        point_sources = { at = { { 0.4, 0.4 } }, strength = z[3] },
        boundary = { { at = "top", value = z[4] }, { at = "left", flux = z[5], transfer = z[6], ambient = z[7] } },
        transient = { time = 0.3, steps = 3, storage = z[8], initial = z[9] * k },
        sensors = { { 0.5, 0.2 }, { 0.9, 0.9 } },
      } (k)
    end, rng:uniform(1, 2, { 9 }))
    local anisotropic = conduction { size = size, source = 10, anisotropic = true }
    fields.assert_derivatives(anisotropic, bgi.stack { k, 2 * k, rng:uniform(-0.5, 0.5, size) })
  end)

  it("solves on 512x512 nodes", function()
    local u = conduction { size = { 512, 512 }, source = 1, sensors = { { 0.5, 0.5 } } } (bgi.ones { 512, 512 })
    assert.near(0.0736713533, u:item(), 1e-6) -- the center of the exact Fourier series
  end)

  it("rejects a conductivity that is not positive and finite, at the caller's line", function()
    for _, invalid_value in ipairs { 0, -0.1, 0 / 0, math.huge } do
      local k = bgi.ones { 3, 28, 28 }
      k:set(2, 1, 28, invalid_value)
      for _, input in ipairs { k, k[2] } do
        local _, message = pcall(function()
          return (heat(input))
        end)
        assert.matches("conduction_spec.lua:%d+: .*conductivity must be positive and finite", message)
      end
    end
    local anisotropic = conduction { size = { 4, 4 }, source = 1, anisotropic = true }
    assert_raises("positive definite: mixed", anisotropic, bgi.ones { 3, 4, 4 })
  end)

  it("names the cause of a singular system", function()
    local heated = { { at = "top", flux = 1 } }
    assert_raises("singular, since no value is fixed", conduction, { size = { 9, 9 }, boundary = heated })
    for _, side in ipairs { 2, 28, 130 } do
      local unconstrained = conduction { size = { side, side }, source = 1, boundary = {}, reaction = 0 }
      assert_raises("constrained by no fixed value", unconstrained, bgi.ones { side, side })
      assert_raises("constrained by no fixed value", unconstrained, bgi.exp(3 * bgi.rng(side):normal { side, side }))
    end
  end)

  it("rejects wrong shapes and options", function()
    assert_raises("the conductivity must be 28x28, but is 27x27", heat, bgi.ones { 27, 27 })
    assert_raises("must be 28x28, but is 28x27", heat, bgi.ones { 2, 28, 27 })
    assert_raises("must be a tensor, but is a table", heat, { 1, 2 })
    assert_raises("must be a tensor, but is nil", heat)
    local function make_operator(options)
      options.size, options.source = options.size or { 5, 6 }, options.source or 1
      return conduction(options)
    end
    for text, options in pairs {
      ["did you mean 'source'"] = { sorce = 1 },
      ["at least 2 nodes"] = { size = { 1, 6 } },
      ["expected at most 2097152 nodes"] = { size = { 1 << 40, 1 << 40 } },
      ["length must be a positive"] = { length = { 1, -1 } },
      ["source must be a number, 4x5 by cell, 5x6 by node"] = { source = bgi.ones { 6 } },
      ["reaction must be finite and at least 0"] = { reaction = -1 },
      ["a list of conditions"] = { boundary = { top = 0 } },
      ["did you mean 'top'"] = { boundary = { { at = "tpo", value = 0 } } },
      ["but no condition"] = { boundary = { { at = "top" } } },
      ["not both"] = { boundary = { { at = "top", value = 0, flux = 1 } } },
      ["requires 'transfer'"] = { boundary = { { at = "top", ambient = 1 } } },
      ["6 values along the edge"] = { boundary = { { at = "top", value = bgi.ones { 5 } } } },
      ["only 0 and 1"] = { boundary = { { at = bgi.full({ 5, 6 }, 0.5), value = 0 } } },
      ["of the 5x6 grid"] = { boundary = { { at = { 6, 1 }, value = 0 } } },
      ["no two adjacent nodes"] = { boundary = { { at = { 1, 1 }, flux = 1 } } },
      ["outside the domain"] = { sensors = { { 0.5, 1.1 } } },
      ["list of { down, across }"] = { sensors = { 0.5, 0.5 } },
      ["another option has 2"] = {
        source = bgi.ones { 2, 5, 6 },
        boundary = { { at = "top", value = bgi.ones { 3, 5, 6 } } },
      },
    } do
      assert_raises(text, make_operator, options)
    end
    assert_raises("expected one of source", conduction, { size = { 5, 6 } })
  end)
end)

describe("transient conduction", function()
  it("converges at second order in space and time together", function()
    fields.assert_second_order(function(n)
      local size = { n + 1, n + 1 }
      local y, x = fields.make_node_coordinates(size)
      local mode = bgi.sin(pi * y) * bgi.cos(pi * x)
      local u = conduction {
        size = size,
        boundary = { { at = "top", value = 1 }, { at = "bottom", value = 2 } },
        transient = { time = 0.2, steps = n // 4, storage = 2, initial = 1 + y + mode },
      } (bgi.ones(size))
      assert.same({ n // 4, n + 1, n + 1 }, u:shape())
      return fields.compute_max_difference(1 + y + mode * math.exp(-pi ^ 2 * 0.2), u[n // 4])
    end, 16)
  end)

  it("follows sources and edge values that vary in time, at second order", function()
    fields.assert_second_order(function(n)
      local size = { n + 1, n + 1 }
      local y = fields.make_node_coordinates(size)
      local function exact(t)
        return bgi.sin(3 * t) * (1 + y ^ 2)
      end
      local u = conduction {
        size = size,
        source = function(t) return 3 * bgi.cos(3 * t) * (1 + y ^ 2) - 2 * bgi.sin(3 * t) end,
        boundary = {
          { at = "top", value = exact },
          { at = "bottom", flux = function(t) return 2 * bgi.sin(3 * t) end },
        },
        transient = { time = 1, steps = 2 * n, every = n },
      } (bgi.ones(size))
      return fields.compute_max_difference(exact(1), u[2])
    end, 8)
  end)

  it("has a gradient through thousands of steps", function()
    local model = conduction { size = { 4, 4 }, source = 9, transient = { time = 0.1, steps = 2500, every = 50 } }
    assert(bgi.check_gradient(model, bgi.rng(1):uniform(1, 2, { 4, 4 }), { directions = 1 }).ok)
  end)

  it("stores all the heat of an insulated body, in each load case", function()
    local source = bgi.stack { bgi.ones { 4, 5 }, bgi.full({ 4, 5 }, 3) }
    local model = conduction {
      size = { 4, 5 },
      source = source,
      boundary = {},
      transient = { time = 2, steps = 2, storage = 4 },
      sensors = { { 0, 1 } },
    }
    assert_close(bgi.tensor { { { 0.25 }, { 0.75 } }, { { 0.5 }, { 1.5 } } }, model(bgi.ones { 4, 5 }))
  end)
end)

describe("the manual's page on the operators", function()
  it("has examples that run", function()
    local page <close> = assert(io.open "docs/physics.md")
    local printed = {}
    local globals = { bgi = bgi, math = math }
    function globals.print(value)
      printed[#printed + 1] = value
    end

    for code in page:read("a"):gmatch "```lua\n(.-)```" do
      -- The 3-D example runs on a coarser grid, which takes seconds.
      assert(load(code:gsub("{ 7, 9, 9 }", "{ 3, 5, 5 }"), "=docs/physics.md", "t", globals))()
    end
    assert.near(7.358, printed[1]:item(), 5e-4)
    assert.near(0.238, printed[2]:item(), 1e-12)
    assert.same({ 3, 3 }, printed[3]:shape())
    assert.is_true(printed[4].ok)
    assert.is_true(printed[5].trusted)
  end)
end)

-- Aristoff and Bangerth, "A benchmark for the Bayesian inversion of coefficients in partial differential equations".
describe("the Aristoff-Bangerth benchmark", function()
  local data_directory = os.getenv "BGI_DATA" and os.getenv "BGI_DATA" .. "/aristoff-bangerth/"
  local function read_values(name)
    local file <close> = assert(io.open(data_directory .. name))
    local values = {}
    for word in file:read("a"):gmatch "[^%s,]+" do
      values[#values + 1] = tonumber(word)
    end
    return bgi.tensor(values)
  end

  local test = data_directory and it or pending
  test("matches its ten test vectors", function()
    local benchmark = require "aristoff_bangerth"
    for case = 0, 9 do
      local theta = read_values(("testing/input.%d.txt"):format(case))
      local z = benchmark.forward(theta)
      assert_close(read_values(("testing/output.%d.z.txt"):format(case)), z, 1e-8)
      local expected = read_values(("testing/output.%d.loglikelihood.txt"):format(case)):item()
      assert.near(1, -((z - read_values "z_hat.txt") ^ 2):sum():item() / (2 * 0.05 ^ 2) / expected, 1e-8)
    end
  end)
end)

local bgi = require "bgi"
local fields = require "fields"

local elasticity = bgi.forward.elasticity
local assert_close, assert_raises = fields.assert_close, fields.assert_error
local pi = math.pi

-- `ratio` is lambda over mu. `lateral_contraction` is the strain across per unit strain down, under uniaxial load.
local FORMS = {
  { form = "incompressible", ratio = 2, lateral_contraction = 0.5 },
  { form = "plane_stress", poisson = 0.3, ratio = 0.6 / 0.7, lateral_contraction = 0.3 },
  { form = "plane_strain", poisson = 0.3, ratio = 0.6 / 0.4, lateral_contraction = 0.3 / 0.7 },
}

describe("elasticity", function()
  local size, length = { 11, 14 }, { 3, 2 }
  local y, x = fields.make_node_coordinates(size, length)
  local compression = { { at = "top", down = 0.1 }, { at = "bottom", down = 0.4 }, { at = { 1, 1 }, across = 0 } }

  for _, material in ipairs(FORMS) do
    local function make_operator(options)
      options.form, options.poisson = material.form, material.poisson
      options.size, options.length = options.size or size, options.length or length
      return elasticity(options)
    end

    it("contracts a stretched block, " .. material.form, function()
      assert_close(bgi.stack { 0.1 + 0.1 * y, -0.1 * material.lateral_contraction * x },
        make_operator { boundary = compression } (bgi.full(size, 4.7)))
    end)

    it("passes the patch test with shear and tractions, " .. material.form, function()
      local down, across = 1 + 2 * y + 3 * x, -y + 4 * x
      local pressure, shear = 5 * material.ratio * (2 + 4), 5 * (3 - 1)
      local boundary = {
        { at = { "top", "left" }, down = down, across = across },
        { at = "bottom", traction = { down = 5 * 2 * 2 + pressure, across = shear } },
        { at = "right", traction = { down = shear, across = 5 * 2 * 4 + pressure } },
      }
      assert_close(bgi.stack { down, across }, make_operator { boundary = boundary } (bgi.full(size, 5)), 1e-10)
    end)

    it("converges at second order to a manufactured solution, " .. material.form, function()
      fields.assert_second_order(function(n)
        local nodes, ratio = { n + 1, 3 * n // 2 + 1 }, material.ratio
        local down, across = fields.make_node_coordinates(nodes)
        local sy, cy, sx, cx = bgi.sin(pi * down), bgi.cos(pi * down), bgi.sin(pi * across), bgi.cos(pi * across)
        local modulus, u = bgi.exp(down), sy * sx -- and nothing moves across
        local force = {
          down = modulus * ((3 + ratio) * pi ^ 2 * u - (2 + ratio) * pi * cy * sx),
          across = -modulus * (pi * sy * cx + (1 + ratio) * pi ^ 2 * cy * cx),
        }
        local boundary = { { at = "edges", down = 0, across = 0 } }
        local displacement = make_operator { size = nodes, length = 1, force = force, boundary = boundary } (modulus)
        return fields.compute_max_difference(bgi.stack { u, 0 * u }, displacement)
      end, 16)
    end)
  end

  it("bends a plane-strain cantilever as beam theory predicts, up to nearly incompressible", function()
    local span, nodes = 10, { 9, 81 }
    for _, poisson in ipairs { 0.3, 0.49, 0.4999 } do
      local deflection = elasticity {
        size = nodes,
        length = { 1, span },
        form = "plane_strain",
        poisson = poisson,
        boundary = { { at = "left", down = 0, across = 0 }, { at = "right", traction = { down = 1 } } },
        measure = "down",
        sensors = { { 0.5, span } },
      } (bgi.ones(nodes))
      -- Timoshenko's P L^3 / (3 E' I) + P L / (5/6 mu A), with E' = 2 mu / (1 - nu) and I = 1/12.
      local expected = 2 * (1 - poisson) * span ^ 3 + 1.2 * span
      assert.near(1, deflection:item() / expected, 0.05)
    end
  end)

  it("is exact with elastic supports", function()
    local boundary = { { at = "top", traction = { down = 6 } }, { at = "bottom", stiffness = 2 } }
    local model = elasticity { size = size, length = length, boundary = boundary, form = "plane_stress", poisson = 0 }
    assert_close(bgi.stack { 3 + 3 * (3 - y), 0 * y }, model(bgi.ones(size)))
  end)

  it("has reciprocal point forces, as load cases read by sensors", function()
    local at, modulus = { { 1.3, 0.4 }, { 2.9, 1.7 } }, bgi.rng(1):uniform(1, 8, { 10, 13 })
    local function compute_response(measure)
      return elasticity {
        size = size,
        length = length,
        per = "cell",
        boundary = { { at = "top", down = 0, across = 0 } },
        point_forces = { at = at, down = bgi.eye(4):slice({}, { 1, 2 }), across = bgi.eye(4):slice({}, { 3, 4 }) },
        sensors = at,
        measure = measure,
      } (modulus)
    end
    local both = compute_response "both"
    assert_close(both:reshape { 4, 4 }, both:reshape({ 4, 4 }):transpose())
    assert_close(both:slice({}, 2), compute_response "across", 0)
  end)

  it("is differentiable in the modulus, Poisson's ratio and the edge's displacements", function()
    local rng = bgi.rng(2)
    local modulus = rng:uniform(1, 8, size)
    fields.assert_derivatives(elasticity { size = size, boundary = compression, measure = "down" }, modulus)
    fields.assert_derivatives(function(poisson)
      return elasticity { size = size, boundary = compression, form = "plane_strain", poisson = poisson } (modulus)
    end, rng:uniform(0.1, 0.4, size))
    fields.assert_derivatives(function(top)
      local boundary = { { at = "top", down = top }, compression[2], compression[3] }
      return elasticity { size = size, boundary = boundary } (modulus)
    end, rng:normal { 14 })
  end)

  it("names the unconstrained rigid-body motion", function()
    assert_raises("translation across", elasticity, { size = size, boundary = { compression[1], compression[2] } })
    assert_raises("translation down", elasticity, { size = size, boundary = { { at = "left", across = 0 } } })
    local hinge = { { at = "left", down = 0 }, { at = "top", across = 0 } }
    assert_raises("rotation is unconstrained", elasticity, { size = size, boundary = hinge })
  end)

  it("rejects invalid materials", function()
    local function make_operator(form, poisson)
      return elasticity { size = size, boundary = compression, form = form, poisson = poisson }
    end
    assert_raises("shear modulus must be positive", make_operator(), bgi.zeros(size))
    assert_raises("must be 11x14, but is 14x11", make_operator(), bgi.ones { 14, 11 })
    assert_raises("below 0.5", make_operator, "plane_strain", 0.5)
    assert_raises("requires the option 'poisson'", make_operator, "plane_stress")
    assert_raises("poisson requires form", make_operator, nil, 0.3)
  end)
end)

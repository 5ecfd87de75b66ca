local bgi = require "bgi"
local numeric = require "numeric"

local assert_close, draw = numeric.assert_close, bgi.draw

-- Coverage by the midpoint rule, from the interval of y that a convex shape covers at each x.
local function integrate_coverage(rows, columns, interval)
  local strips = 4000
  local x = bgi.linspace(0.5, columns * strips - 0.5, columns * strips) / strips - columns / 2
  local low, high = interval(x)
  local top = bgi.linspace(rows / 2, 1 - rows / 2, rows):reshape { rows, 1 }
  return bgi.maximum(bgi.minimum(high, top) - bgi.maximum(low, top - 1), 0):reshape({ rows, columns, strips }):mean(3)
end

local function make_ellipse_interval(shape)
  local cos, sin = math.cos(math.rad(shape.angle_deg)), math.sin(math.rad(shape.angle_deg))
  local p, q = shape.radius[1] ^ -2, shape.radius[2] ^ -2
  local xx, xy, yy = p * cos ^ 2 + q * sin ^ 2, (p - q) * cos * sin, p * sin ^ 2 + q * cos ^ 2
  return function(x)
    x = x - shape.center[1]
    local root = bgi.sqrt(bgi.maximum((xy * x) ^ 2 - yy * (xx * x ^ 2 - 1), 0))
    return shape.center[2] + (-xy * x - root) / yy, shape.center[2] + (-xy * x + root) / yy
  end
end

describe("bgi.draw", function()
  it("gives each pixel its covered fraction of an ellipse, also where the image clips it", function()
    local rng = bgi.rng(1)
    for case = 1, 24 do
      local shape = {
        center = { rng:uniform(-4, 4), rng:uniform(-3, 3) },
        radius = { rng:uniform(0.2, 7), rng:uniform(0.05, 3) },
        angle_deg = case % 4 == 0 and 22.5 * case or rng:uniform(-400, 400),
      }
      local expected = integrate_coverage(6, 9, make_ellipse_interval(shape))
      assert_close(expected, draw.ellipse(bgi.zeros { 6, 9 }, shape), 2e-4)
    end
  end)

  it("keeps the exact area of shapes large and small", function()
    local rng = bgi.rng(2)
    for _ = 1, 50 do
      local a, b = math.exp(rng:uniform(-4, 3.3)), math.exp(rng:uniform(-4, 3.3))
      local center, angle = rng:uniform(-3, 3, { 2 }):totable(), rng:uniform(0, 360)
      local ellipse = draw.ellipse(bgi.zeros { 64, 65 }, { center = center, radius = { a, b }, angle_deg = angle })
      local rectangle = draw.rectangle(bgi.zeros { 64, 65 }, { center = center, sides = { a, b }, angle_deg = angle })
      assert_close({ math.pi * a * b, a * b }, bgi.stack { ellipse:sum(), rectangle:sum() }, 1e-11)
    end
    assert_close(bgi.full({ 2, 2 }, math.pi / 4), draw.ellipse(bgi.zeros { 2, 2 }, { radius = 1 }))
    assert_close({ { math.pi / 4 } }, draw.ellipse(bgi.zeros { 1, 1 }, { radius = 0.5 }))
    assert_close({ { 1, 0.5, 0 } }, draw.ellipse(bgi.zeros { 1, 3 }, { center = { -1e7, 0 }, radius = 1e7 }), 1e-7)
  end)

  it("has x to the right, y up and angles counterclockwise, in the unit of pixel_size", function()
    local corner = { center = { 0.25, 0.1 }, sides = { 0.3, 0.2 }, pixel_size = 0.2 }
    assert_close({ { 0, 0, 0.5, 1 }, { 0, 0, 0, 0 } }, draw.rectangle(bgi.zeros { 2, 4 }, corner))
    local diagonal = { sides = { 9, math.sqrt(2) }, angle_deg = 45 }
    assert_close({ { 0, 0.5, 1 }, { 0.5, 1, 0.5 }, { 1, 0.5, 0 } }, draw.rectangle(bgi.zeros { 3, 3 }, diagonal))
  end)

  it("fills concave and clipped polygons, in either orientation", function()
    local notched = bgi.tensor { { -9, -1 }, { 2, -1 }, { 2, 1 }, { 0, 0 }, { -1, 1 }, { -9, 1 } }
    for _, vertices in ipairs { notched:totable(), notched:take { 6, 5, 4, 3, 2, 1 } } do
      local image = draw.polygon(bgi.zeros { 2, 4 }, { vertices = vertices })
      assert_close({ { 1, 0.5, 0.25, 0.75 }, { 1, 1, 1, 1 } }, image)
    end
    local triangle = integrate_coverage(5, 6, function(x)
      return 0.2 * x - 1.5, bgi.minimum(1.2 * x + 2.5, 1.5 - 0.8 * x)
    end)
    local vertices = { { -4, -2.3 }, { 3, -0.9 }, { -0.5, 1.9 } }
    assert_close(triangle, draw.polygon(bgi.zeros { 5, 6 }, { vertices = vertices }), 1e-6)
  end)

  it("paints over or adds, in place and in both dtypes, and leaves other pixels' bits alone", function()
    for _, dtype in ipairs { "float32", "float64" } do
      local image, box = bgi.full({ 1, 4 }, 2, dtype), { center = { -1.25, 0 }, sides = 1.5, value = 6 }
      assert.same({ { 6, 4, 2, 2 } }, draw.rectangle(image, box):totable())
      box.mode = "add"
      draw.rectangle(image, box)
      assert.same({ { 12, 7, 2, 2 } }, image:totable())
    end
    local disc = draw.ellipse(bgi.zeros { 40, 40 }, { radius = 19.3, center = { 0.1, 0.2 } })
    assert.same({ 0, 1, 0 }, { disc:get(3, 38), disc:get(20, 30), disc:min():item() })
    for _, center in ipairs { { 50, 0 }, { -50, 0 }, { 0, 50 }, { 0, -50 } } do
      assert.equal(0, draw.ellipse(bgi.zeros { 4, 4 }, { radius = 3, center = center }):norm():item())
    end
  end)

  it("rejects invalid shapes before it draws", function()
    local image = bgi.zeros { 4, 4 }
    for pattern, call in pairs {
      ["did you mean 'center'"] = { draw.ellipse, image, { radius = 1, centre = { 0, 0 } } },
      ["radius%[2%] must be a positive"] = { draw.ellipse, image, { radius = { 1, -1 } } },
      ["center must be a pair"] = { draw.rectangle, image, { sides = 1, center = { 1 } } },
      ["a radius must be"] = { draw.ellipse, image, { radius = 1e300 } },
      ["must have two axes, but is 4"] = { draw.ellipse, bgi.zeros { 4 }, { radius = 1 } },
      ["three or more vertices"] = { draw.polygon, image, { vertices = { { 0, 0 }, { 1, 1 } } } },
      ["a point must be within"] = { draw.polygon, image, { vertices = { { 0, 0 }, { 1, 1 }, { 0 / 0, 0 } } } },
    } do
      numeric.assert_fails(pattern, function()
        call[1](call[2], call[3])
      end)
    end
    assert.equal(0, image:norm():item())
  end)
end)

-- Interpolation, warps, stencils and blurs.

local bgi = require "bgi"
local numeric = require "numeric"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails
local BORDERS = { "zero", "edge", "mirror", "periodic" }

-- A pixel of the extended image, as a reference implementation.
local function get_pixel(image, row, column, border)
  local point = { row, column }
  for axis = 1, 2 do
    local size, at = image:shape()[axis], point[axis]
    while at < 1 or at > size do
      if border == "zero" then
        return 0
      end
      local rules = { edge = at < 1 and 1 or size, mirror = at < 1 and 2 - at or 2 * size - at }
      at = rules[border] or (at - 1) % size + 1
    end
    point[axis] = at
  end
  return image:get(point[1], point[2])
end

local KERNELS = {
  linear = function(d)
    return math.max(1 - d, 0)
  end,
  cubic = function(d)
    return d < 1 and 1.5 * d ^ 3 - 2.5 * d ^ 2 + 1 or d < 2 and -0.5 * d ^ 3 + 2.5 * d ^ 2 - 4 * d + 2 or 0
  end,
}

local function interpolate_reference(image, row, column, method, border)
  local sum, kernel = 0, KERNELS[method]
  for i = math.floor(row) - 1, math.floor(row) + 2 do
    for j = math.floor(column) - 1, math.floor(column) + 2 do
      sum = sum + kernel(math.abs(row - i)) * kernel(math.abs(column - j)) * get_pixel(image, i, j, border)
    end
  end
  return sum
end

describe("interpolate", function()
  local rng = bgi.rng(1)
  local image = rng:normal { 4, 5 }

  it("matches the sum over the extended image, for every method and border", function()
    local rows, columns = rng:uniform(-7, 12, { 300 }), rng:uniform(-7, 12, { 300 })
    for method in pairs(KERNELS) do
      for _, border in ipairs(BORDERS) do
        local expected = {}
        for i = 1, #rows do
          expected[i] = interpolate_reference(image, rows:get(i), columns:get(i), method, border)
        end
        numeric.run_for_each_isa(function()
          assert_close(expected, bgi.interpolate(image, rows, columns, { method = method, border = border }), 1e-12,
            border)
        end)
      end
    end
  end)

  it("is exact for quadratics, with their first and second derivatives", function()
    local row_ramp, column_ramp = bgi.linspace(1, 8, 8):reshape { 8, 1 }, bgi.linspace(1, 9, 9)
    local function at(point)
      return bgi.interpolate(row_ramp ^ 2 + 3 * row_ramp * column_ramp, point[1], point[2])
    end
    local point = bgi.tensor { 3.3, 5.8 }
    assert_close(3.3 ^ 2 + 3 * 3.3 * 5.8, at(point))
    assert_close({ 2 * 3.3 + 3 * 5.8, 3 * 3.3 }, bgi.grad(at)(point))
    assert_close({ 2, 3 }, bgi.grad(function(p) return bgi.grad(at)(p)[1] end)(point))
  end)

  it("has the right gradient in the image and the coordinates under every border", function()
    local points = rng:uniform(-6, 11, { 2, 300 })
    for _, border in ipairs(BORDERS) do
      local options = { border = border }
      assert(bgi.check_gradient(function(x) return bgi.interpolate(x, points[1], points[2], options) end, image).ok)
      assert(bgi.check_gradient(function(p) return bgi.interpolate(image, p[1], p[2], options) end, points).ok)
    end
  end)

  it("treats six channels as it treats each, with their gradients", function()
    local case_rng = bgi.rng(5)
    local channels, points, weights = case_rng:normal { 5, 7, 6 }, case_rng:uniform(-2, 9, { 2, 300 }),
      case_rng:normal { 300, 6 }
    for _, method in ipairs { "cubic", "linear" } do
      local function compute_gradients(planes, factors)
        return bgi.grad(function(at)
          return (bgi.interpolate(at.planes, at.points[1], at.points[2], { method = method }) ^ 2 * factors):sum()
        end) { planes = planes, points = points }
      end
      local joint, total = compute_gradients(channels, weights), 0
      for channel = 1, 6 do
        local single = compute_gradients(channels:slice({}, {}, channel), weights:slice({}, channel))
        assert_close(single.planes, joint.planes:slice({}, {}, channel))
        total = total + single.points
      end
      assert_close(total, joint.points)
    end
  end)

  it("keeps channels separate, gives zero far away and NaN at NaN", function()
    local both = bgi.stack({ image, 2 * image }):transpose { 2, 3, 1 }
    assert_close(bgi.tensor { 1, 2 } * bgi.interpolate(image, 2.5, 3.25), bgi.interpolate(both, 2.5, 3.25))
    local values = bgi.interpolate(image, bgi.tensor { 1e300, -math.huge, 0 / 0 }, 2):totable()
    assert(values[1] == 0 and values[2] == 0 and values[3] ~= values[3])
  end)
end)

describe("warp", function()
  local image = bgi.rng(2):normal { 6, 6 }

  it("rotates, shifts and displaces by whole pixels exactly", function()
    assert_close(image:transpose(), bgi.warp(image, bgi.tensor { { 0, 1, 0 }, { 1, 0, 0 } }))
    local shifted = bgi.pad(image:slice { 2, 6 }, { { 0, 1 } })
    assert_close(shifted, bgi.warp(image, bgi.tensor { { 1, 0, 1 / 3 }, { 0, 1, 0 } }))
    assert_close(shifted, bgi.warp(image, bgi.stack { bgi.ones { 6, 6 }, bgi.zeros { 6, 6 } }))
  end)

  it("resizes about the pixels' centers", function()
    local wide = image:slice { 1, 4 }
    local identity = bgi.tensor { { 1, 0, 0 }, { 0, 1, 0 } }
    assert_close(bgi.downsample(wide), bgi.warp(wide, identity, { size = { 2, 3 }, method = "linear" }))
  end)

  it("is differentiable in its matrix, and stays in float32", function()
    local matrix = bgi.tensor { { 0.9, 0.21, 0.13 }, { -0.17, 1.1, 0.05 } }
    assert(bgi.check_gradient(function(map) return bgi.warp(image, map) end, matrix).ok)
    local float32_result = bgi.warp(image:cast "float32", matrix:cast "float32")
    assert.equal("float32", float32_result:dtype())
    assert_close(bgi.warp(image, matrix), float32_result, 1e-5)
    assert_fails("2x3 matrix.* but is 3x3", function() bgi.warp(image, bgi.eye(3)) end)
  end)

  it("as a layer, rotates counterclockwise and then shifts", function()
    local function apply_pose(pose)
      local layer = bgi.nn.network(bgi.nn.warp "pose", { input = image:shape(), named = { pose = { #pose } } })
      return layer(image, { pose = bgi.tensor(pose) })
    end
    local rotated = image:transpose():slice { 6, 1, -1 }
    assert_close(bgi.pad(rotated:slice { 1, 5 }, { { 1, 0 } }), apply_pose { math.pi / 2, 1 / 3, 0 }, 1e-5)
    assert_close(image, apply_pose { 0, 0, 0, 0, 0, 0 }, 1e-5)
  end)
end)

describe("stencil and blur", function()
  local rng = bgi.rng(3)
  local image = rng:normal { 3, 4 }

  it("match the sum over the extended image, even where the weights are larger than the image", function()
    for _, extent in ipairs { { 3, 5 }, { 15, 11 }, { 3, 3, 3, 4 } } do
      local weights = rng:normal(extent)
      for _, border in ipairs(BORDERS) do
        local expected = bgi.zeros { 3, 4 }
        for at = 0, 11 do
          local row, column, sum = at // 4 + 1, at % 4 + 1, 0
          for i = 1, extent[1] do
            for j = 1, extent[2] do
              local weight = extent[3] and weights:get(i, j, row, column) or weights:get(i, j)
              sum = sum +
                weight * get_pixel(image, row + i - extent[1] // 2 - 1, column + j - extent[2] // 2 - 1, border)
            end
          end
          expected:set(row, column, sum)
        end
        assert_close(expected, bgi.stencil(image, weights, { border = border }), 1e-12, border)
      end
      assert(bgi.check_gradient(function(w) return bgi.stencil(image, w, { border = "mirror" }) end, weights).ok)
    end
  end)

  it("blurs a point into a Gaussian of that variance, and keeps a constant", function()
    local offsets = bgi.linspace(-20, 20, 41)
    for _, sd in ipairs { 1.5, 4 } do
      local blurred_point = bgi.blur(bgi.zeros({ 41, 41 }):set(21, 21, 1), sd)
      assert_close({ 1, sd ^ 2 }, bgi.stack { blurred_point:sum(), (blurred_point * offsets ^ 2):sum() }, 1e-3)
      assert_close(bgi.ones { 3, 4, 2 }, bgi.blur(bgi.ones { 3, 4, 2 }, sd))
    end
  end)

  it("is differentiable in the blur's width, given a radius", function()
    assert(bgi.check_gradient(function(sd) return bgi.blur(image, sd, { radius = 4 }) end, bgi.tensor(0.9)).ok)
    assert_fails("needs the option `radius`", function() bgi.compile(bgi.blur)(image, 1) end)
    assert_fails("odd x odd", function() bgi.stencil(image, { { 1, -1 } }) end)
  end)
end)

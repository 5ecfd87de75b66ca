local bgi = require "bgi"
local numeric = require "numeric"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

describe("a function along an axis", function()
  local x = bgi.tensor { { 1, 5, 5 }, { 4, 2, 6 } }

  it("arange includes its end despite rounding", function()
    assert.same({ 1, 2, 3 }, bgi.arange(1, 3):totable())
    assert.same({ 5, 3, 1 }, bgi.arange(5, 0, -2):totable())
    assert.same({ 0, 0.1, 0.2, 0.3 }, bgi.arange(0, 0.3, 0.1):totable())
    assert.same({ 2 }, bgi.arange(2, 2):totable())
    for _, step in ipairs { 0, -1, 1e-12 } do
      assert_fails("must have 1 to 2%^31 elements", function() bgi.arange(1, 3, step) end)
    end
  end)

  it("flip and roll permute elements", function()
    assert.same({ { 6, 2, 4 }, { 5, 5, 1 } }, bgi.flip(x):totable())
    assert.same({ { 5, 5, 1 }, { 6, 2, 4 } }, bgi.flip(x, -1):totable())
    assert.same({ { 5, 1, 5 }, { 6, 4, 2 } }, bgi.roll(x, 4, 2):totable())
    assert.same({ { 2, 6, 4 }, { 5, 5, 1 } }, bgi.roll(x, { 1, -1 }):totable())
    bgi.roll(x, 0, 1):set(1, 1, 9)
    assert.equal(1, x:get(1, 1))
    assert_fails("got 1 shifts, expected 2", function() bgi.roll(x, 1) end)
  end)

  it("cumsum accumulates in float64", function()
    assert.same({ { 1, 6, 11 }, { 4, 6, 12 } }, bgi.cumsum(x, 2):totable())
    assert.same({ { 1, 5, 5 }, { 5, 7, 11 } }, bgi.cumsum(x, 1):totable())
    assert.equal(2 ^ 24 + 2, bgi.cumsum(bgi.tensor({ 2 ^ 24, 1, 1 }, "float32")):get(3))
    assert_close(bgi.full({ 300 }, 3), bgi.cumsum(bgi.ones { 3, 300 }, 1)[3])
    assert_fails("an axis", function() bgi.cumsum(x) end)
  end)

  it("argmax returns the first maximum or NaN", function()
    assert.same({ 2, 3 }, bgi.compile(function(y) return bgi.argmax(y, 2) end)(x):totable())
    assert.same({ 2, 1, 2 }, bgi.argmax(x, 1):totable())
    assert.equal(6, bgi.argmax(x):item())
    assert.equal(2, bgi.argmax(bgi.tensor { 1, 0 / 0, 3 }):item())
  end)

  it("softmax does not overflow", function()
    assert_close({ 0.25, 0.75, 0 }, bgi.softmax(bgi.tensor { 1000, 1000 + math.log(3), -math.huge }))
    assert_close(bgi.exp(x) / bgi.exp(x):sum(1), bgi.softmax(x, 1))
  end)

  it("has the gradient of finite differences", function()
    local weights = bgi.rng(1):normal { 2, 3 }
    assert.is_true(bgi.check_gradient(function(y)
      return (bgi.softmax(bgi.cumsum(bgi.roll(bgi.flip(y, 2), { 1, 2 }), 2) / 5) * weights):sum()
    end, x).ok)
  end)
end)

describe("matmul of stacks", function()
  local rng = bgi.rng(1)
  local a, b, vector = rng:normal { 2, 1, 3, 4 }, rng:normal { 6, 4, 5 }, rng:normal { 4 }

  it("broadcasts the leading axes", function()
    assert.same({ 2, 6, 3, 5 }, bgi.matmul(a, b):shape())
    assert_close(bgi.matmul(a[2][1], b[5]), bgi.matmul(a, b)[2][5])
    assert_close(bgi.matmul(a[2][1], b[5]), bgi.matmul(a, b[5])[2][1])
    assert_close(bgi.matmul(a[2][1], b[5]), bgi.matmul(a[2][1], b)[5])
    assert_close(bgi.matmul(a[2][1], vector), bgi.matmul(a, vector)[2][1])
    assert_close(bgi.matmul(vector, b[5]), bgi.matmul(vector, b)[5])
    assert_fails("cannot multiply 6x4x5 by 6x4x5", function() bgi.matmul(b, b) end)
    assert_fails("cannot multiply 2x3x4 by 6x4x5", function() bgi.matmul(a:reshape { 2, 3, 4 }, b) end)
  end)

  it("has the gradient of finite differences", function()
    assert.is_true(bgi.check_gradient(function(y) return bgi.sin(bgi.matmul(y, b)):sum() end, a).ok)
    assert.is_true(bgi.check_gradient(function(y) return bgi.sin(bgi.matmul(a, y)):sum() end, b).ok)
  end)
end)

describe("svd", function()
  it("factors tall, wide and square matrices, with the gradient of finite differences", function()
    for _, shape in ipairs { { 7, 3 }, { 3, 7 }, { 4, 4 }, { 1, 1 }, { 90, 40 } } do
      local matrix = bgi.rng(1):normal(shape)
      local u, s, v = bgi.svd(matrix)
      assert_close(matrix, bgi.matmul(u * s, v:transpose()))
      assert_close(bgi.eye(#s), bgi.matmul(u:transpose(), u))
      assert_close(bgi.eye(#s), bgi.matmul(v:transpose(), v))
      assert.equal(1, bgi.argmax(s):item())
      assert.is_true(#s > 4 or bgi.check_gradient(function(y)
        local left, values, right = bgi.svd(y)
        return bgi.sin(left):sum() + bgi.sin(values):sum() + bgi.sin(right):sum()
      end, matrix).ok)
    end
  end)

  it("differentiates equal singular values, and rejects NaN", function()
    assert_close(bgi.eye(3), bgi.grad(function(y) return select(2, bgi.svd(y)):sum() end)(bgi.eye(3)))
    assert_fails("not finite", function() bgi.svd(bgi.tensor { { 1, 0 / 0 } }) end)
  end)
end)

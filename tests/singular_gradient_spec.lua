local bgi = require "bgi"
local numeric = require "numeric"

local function compute_gradient(f, x)
  return bgi.grad(f)(bgi.tensor(x)):totable()
end

describe("the gradient at a singular point", function()
  for name, f in pairs {
    norm = function(x) return x:norm() end,
    sd = function(x) return (x + 3):sd() end,
    hypot = function(x) return bgi.sqrt(x[1] ^ 2 + x[2] ^ 2) end,
    ["a power of 0.5"] = function(x) return (x * x):sum() ^ 0.5 end,
    ["a 3-norm"] = function(x) return (bgi.abs(x) ^ 3):sum() ^ (1 / 3) end,
    ["a quadratic form's root"] = function(x) return bgi.sqrt(bgi.matmul(x, bgi.matmul(2 * bgi.eye(2), x))) end,
    ["a Matern kernel"] = function(x) return (1 + x:norm()) * bgi.exp(-x:norm()) end,
    ["a float32 norm"] = function(x) return x:cast("float32"):norm() end,
    atan2 = function(x) return bgi.atan2(x[1], x[2]) end,
  } do
    it("is 0 for " .. name, function()
      assert.same({ 0, 0 }, compute_gradient(f, { 0, 0 }))
    end)
  end

  it("leaves the other rows of a norm exact", function()
    local gradient = compute_gradient(function(x) return x:norm(2):sum() end, { { 0, 0 }, { 3, 4 } })
    numeric.assert_close({ { 0, 0 }, { 0.6, 0.8 } }, bgi.tensor(gradient))
  end)

  it("is exact for a length scale under a distance of 0", function()
    local squared_distances = bgi.tensor { 0, 4 }
    assert.near(-0.5, compute_gradient(function(l) return bgi.sqrt(squared_distances / l ^ 2):sum() end, 2), 1e-14)
  end)

  it("is infinite for the root of an affine function", function()
    assert.equal(math.huge, compute_gradient(bgi.sqrt, 0))
    assert.equal(math.huge, compute_gradient(function(x) return (2 * x - 2) ^ 0.25 end, 1))
  end)

  it("takes nothing from the branch that is not taken", function()
    for expected, f in pairs {
      [0.25] = bgi.sqrt,
      [math.log(4) + 1] = function(x) return x * bgi.log(x) end,
      [-1 / 16] = function(x) return 1 / x end,
      [3] = function(x) return x ^ 1.5 end,
    } do
      local function guarded(x) return bgi.where(bgi.greater(x, 0), f(x), 0):sum() end
      numeric.assert_close({ 0, 0, expected }, bgi.tensor(compute_gradient(guarded, { -1, 0, 4 })))
    end
    assert.same({ 0, 0.25 }, compute_gradient(function(x) return bgi.maximum(bgi.log(x), -1):sum() end, { 0, 4 }))
  end)

  it("keeps a NaN of the branch that is taken", function()
    local gradient = compute_gradient(function(x) return bgi.where(1, bgi.sqrt(x), 0) end, -1)
    assert.is_true(gradient ~= gradient)
  end)

  it("keeps the second derivative where the first is 0", function()
    local function f(x) return bgi.where(bgi.greater(x, 0), bgi.log(x), 0) ^ 2 end
    assert.near(2, compute_gradient(bgi.grad(f), 1), 1e-14)
    assert.equal(0, compute_gradient(bgi.grad(f), 0))
  end)
end)

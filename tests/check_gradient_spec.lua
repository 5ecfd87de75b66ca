local bgi = require "bgi"
local fields = require "fields"

describe("check_gradient", function()
  local x = bgi.rng(1):uniform(0.5, 3, { 4, 5 })

  it("passes a correct gradient at any scale, and at zero", function()
    for _, scale in ipairs { 1e-9, 1, 1e9 } do
      assert.is_true(bgi.check_gradient(bgi.log, x * scale).ok)
    end
    assert.matches("agrees with", tostring(bgi.check_gradient(bgi.exp, bgi.zeros { 3 })))
  end)

  it("fails a gradient that is slightly wrong, stopped or not finite", function()
    for _, f in ipairs {
      function(point) return point ^ 2 + 1e-4 * bgi.stop_gradient(point) end,
      function(point) return 1e11 + bgi.stop_gradient(point) end,
      function(point) return point + bgi.sqrt(point - point) end,
    } do
      local report = bgi.check_gradient(f, x)
      assert.is_false(report.ok)
      assert.matches("DISAGREES", tostring(report))
    end
  end)

  it("loosens its default tolerance only for a function that computes in float32", function()
    local nn = bgi.nn
    local network = nn.network(nn.sequential { nn.dense(32), nn.tanh(), nn.dense(3) }, { input = { 4, 5 } })
    local function predict(point) return network(point):cast "float64" end
    assert.is_true(bgi.check_gradient(predict, x).ok)
    assert.is_false(bgi.check_gradient(predict, x, { tolerance = 1e-8 }).ok)
    assert.is_false(bgi.check_gradient(function(point)
      return predict(point) + 0.1 * bgi.stop_gradient(predict(point))
    end, x).ok)
    local matrix = bgi.ones({ 5, 2 }, "float32")
    assert.equal(1e-6, bgi.check_gradient(function(point) return bgi.matmul(point, matrix) end, x).tolerance)
  end)

  it("reports when the gradient is zero", function()
    assert.matches("the gradient is zero", tostring(bgi.check_gradient(bgi.sign, x)))
  end)

  it("rejects invalid arguments", function()
    fields.assert_error("must be a function", bgi.check_gradient, x, x)
    fields.assert_error("result must be a tensor", bgi.check_gradient, function() end, x)
  end)
end)

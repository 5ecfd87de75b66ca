-- Helpers shared by the tests of the forward operators.

local assert = require "luassert"
local bgi = require "bgi"

local fields = {}

-- Returns the row and column coordinates of the grid nodes, as two fields.
function fields.make_node_coordinates(size, length)
  length = length or { 1, 1 }
  local rows, columns = bgi.linspace(0, length[1], size[1]), bgi.linspace(0, length[2], size[2])
  return rows:reshape({ -1, 1 }):broadcast(size), columns:broadcast(size)
end

function fields.compute_max_difference(a, b)
  return bgi.abs(a - b):max():item()
end

function fields.assert_close(expected, actual, tolerance)
  if bgi.is_tensor(expected) then
    assert.same(expected:shape(), actual:shape())
  end
  assert.equal(0, bgi.isnan(actual):sum():item())
  assert.near(0, fields.compute_max_difference(expected, actual), tolerance or 1e-11)
end

-- `compute_error(n)` returns the discretization error at resolution n.
function fields.assert_second_order(compute_error, n)
  assert.near(2, math.log(compute_error(n) / compute_error(2 * n), 2), 0.1)
end

-- Checks the first and second derivatives against finite differences.
function fields.assert_derivatives(f, x)
  local gradient = bgi.grad(function(point)
    return bgi.sin(f(point)):sum()
  end)
  for _, g in ipairs { f, gradient } do
    local report = bgi.check_gradient(g, x)
    assert.is_true(report.ok and not report.flat, tostring(report))
  end
end

function fields.assert_error(text, f, ...)
  local ok, message = pcall(f, ...)
  assert.is_false(ok)
  assert.matches(text, tostring(message), 1, true)
end

return fields

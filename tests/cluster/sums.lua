-- Compares batch sums, values derived from them, and assignments with eager arithmetic on whole tensors.

local bgi = require "bgi"

local function assert_near(expected, actual)
  assert((expected - actual):norm():item() < 1e-5 * expected:norm():item(), ("%s is not %s"):format(actual, expected))
end

local total, calls = bgi.variable(bgi.zeros { 50 }), bgi.variable(bgi.tensor(0))
local moments = bgi.compile(function(x, shift)
  local sum = bgi.batch_sum(x)
  bgi.assign(total, total + sum)
  return x * 2, 3 * sum + shift, shift * 2, sum * sum, bgi.batch_mean(x:cast "float32" ^ 2)
end)
local counted = bgi.compile(function(x)
  bgi.assign(calls, calls + 1)
  return x + calls
end)

local expected = bgi.zeros { 50 }
for call, count in ipairs { 11, 2, 1, 300 } do
  local x = bgi.rng(count):normal { count, 50 }
  local doubled, shifted, constant, square, mean_square = moments(bgi.each(x), 5)
  expected = expected + x:sum(1)
  assert_near(x * 2, doubled)
  assert_near(3 * x:sum(1) + 5, shifted)
  assert_near(bgi.zeros { count } + 10, constant)
  assert_near(x:sum(1) ^ 2, square)
  assert_near((x ^ 2):mean(1), mean_square)
  assert_near(expected, total)
  assert_near(x + (call - 1), counted(bgi.each(x)))
end

-- An example that fails on one rank stops the assignment on all.
local factored = bgi.compile(function(a)
  bgi.assign(calls, bgi.batch_sum(bgi.cholesky(a:reshape { 1, 1 })):reshape {})
end)
assert(not pcall(factored, bgi.each(bgi.tensor { 1, 4, 9, -1 })) and calls:item() == 4)
factored(bgi.each(bgi.tensor { 1, 4, 9, 16 }))
assert(calls:item() == 10)

-- Compares the kernel for constant stencil weights with sums of shifted slices, which traced weights select.

local bgi = require "bgi"
local numeric = require "numeric"

local assert_close = numeric.assert_close

local CASES = {
  { field = { 1, 1 }, weights = { 3, 3 } },
  { field = { 9, 11 }, weights = { 3, 5 } },
  { field = { 2, 3 }, weights = { 5, 5 } },
  { field = { 70, 101 }, weights = { 5, 3 } },
  { field = { 13, 32 }, weights = { 3, 1 } },
  { field = { 40, 23, 5 }, weights = { 3, 5 } },
  { field = { 5, 9, 17 }, weights = { 3, 3, 3 } },
  { field = { 4, 30, 31, 3 }, weights = { 3, 1, 5 } },
}

describe("a stencil with constant weights", function()
  it("equals the sum of shifted slices, with its gradient, in every dtype and instruction set", function()
    local rng = bgi.rng(1)
    for _, case in ipairs(CASES) do
      local fields, weights = rng:normal { 3, table.unpack(case.field) }, rng:normal(case.weights)
      weights = bgi.where(bgi.less(weights, -1), 0, weights)
      for _, border in ipairs { "zero", "periodic" } do
        local function apply(field, kernel)
          local options = { border = border, spatial_rank = #case.weights }
          local function compute_loss(x) return (bgi.stencil(x, kernel, options) ^ 2):sum() end
          return bgi.stack { bgi.stencil(field, kernel, options), (bgi.grad(compute_loss)(field)) }
        end
        local expected = bgi.compile(apply)(bgi.each(fields), weights)
        numeric.run_for_each_isa(function()
          for dtype, tolerance in pairs { float64 = 1e-12, float32 = 1e-4 } do
            local compiled = bgi.compile(function(field) return apply(field, weights:cast(dtype)) end)
            assert_close(expected, compiled(bgi.each(fields:cast(dtype))), tolerance)
          end
        end)
      end
    end
  end)

  it("gives the same bytes on any number of threads, and spreads a NaN only to its neighbors", function()
    local field = bgi.rng(1):normal({ 300, 203 }, "float32"):set(150, 203, 0 / 0)
    local function apply() return bgi.stencil(field, { { 0, 1, 0 }, { 1, -4, 1 }, { 0, 1, 0 } }) end
    local serial, parallel = numeric.run_with_threads(1, apply), numeric.run_with_threads(3, apply)
    assert.equal(4, bgi.isnan(serial):sum():item())
    assert.equal(field:count() - 4, bgi.equal(serial, parallel):sum():item())
  end)
end)

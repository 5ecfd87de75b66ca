local bgi = require "bgi"
local numeric = require "numeric"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

describe("tensors", function()
  local a = bgi.tensor { { 1, 2, 3 }, { 4, 5, 6 } }

  it("broadcast as NumPy does, and promote to float64", function()
    assert_close({ { 11, 22, 33 }, { 14, 25, 36 } }, a + bgi.tensor { 10, 20, 30 })
    assert_close({ { 1, 2, 3 }, { 2, 2.5, 3 } }, a / bgi.tensor { { 1 }, { 2 } })
    assert_close({ -4 // 3, -5 // 3, -6 // 3, -4 % 3, -5 % 3, -6 % 3 }, bgi.concat { -a[2] // 3, -a[2] % 3 })
    assert.equal("sum 21", "sum " .. a:sum())
    assert.equal("float32", (2 ^ a:cast "float32" - 1):dtype())
    assert.equal("float64", (a:cast "float32" * a):dtype())
  end)

  it("reduce over chosen axes", function()
    assert_close({ 5, 7, 9 }, a:sum(1))
    assert_close({ { 2 }, { 5 } }, a:mean { -1, keep = true })
    assert_close({ { 21 } }, a:sum { keep = true })
    assert_close({ { math.sqrt(35 / 12) } }, a:sd { keep = true })
    assert_close(6, a:max { keep = false })
    assert_close(a, a:sum {})
    assert_close({ 1.5, 1.5, 1.5 }, a:sd(1))
    assert_close({ 1, 4 }, a:min(2))
    assert_close(math.sqrt(91), a:norm())
    assert_close({ 1000 + math.log(2), 0 }, bgi.logsumexp(bgi.tensor { { 1000, 1000 }, { 0, -math.huge } }, 2))
    assert.equal(1, bgi.isnan(bgi.tensor({ 1, 0 / 0, 2 }):max()):item())
  end)

  it("read and write slices with 1-based indices", function()
    assert_close({ 6, 4 }, a:slice(2, { -1, 1, -2 }))
    assert_close({ 2, 5 }, a:slice({}, 2))
    assert_close({ { 4, 5, 6 }, { 4, 5, 6 } }, a:take { 2, 2 })
    assert_close({ { 0, 7, 8 }, { 0, 7, 8 } }, bgi.zeros({ 2, 3 }):set({}, { 2, 3 }, bgi.tensor { 7, 8 }))
    local flipped = a:clone()
    assert_close({ { 4, 5, 6 }, { 1, 2, 3 } }, flipped:set({ 2, 1, -1 }, flipped))
    assert_close({ { 0, 0, 0, 0 }, { 1, 2, 3, 0 }, { 4, 5, 6, 0 } }, bgi.pad(a, { { 1, 0 }, { 0, 1 } }))
    assert.equal(6, a:get(2, 3))
  end)

  it("match element-by-element loops on random shapes", function()
    local rng = bgi.rng(3)
    local sizes = { 1, 2, 3, 8, 16, 19, 32, 64 }
    for _ = 1, 25 do
      local shape = { rng:integer(1, 3), sizes[rng:integer(1, 6)], rng:integer(1, 3), sizes[rng:integer(1, 8)] }
      local x, axes, reduced_shape = rng:normal(shape), {}, {}
      for axis = 1, 4 do
        axes[#axes + 1] = rng:uniform() < 0.5 and axis or nil
        reduced_shape[axis] = axes[#axes] == axis and 1 or shape[axis]
      end
      axes.keep = axes[1] and true
      local sum, y, product = bgi.zeros(reduced_shape), rng:normal(reduced_shape), x:clone()
      local transposed = bgi.zeros { shape[4], shape[2], shape[1], shape[3] }
      for n = 0, x:count() - 1 do
        local index, reduced_index, remainder = {}, {}, n
        for axis = 4, 1, -1 do
          index[axis], remainder = remainder % shape[axis] + 1, remainder // shape[axis]
          reduced_index[axis] = math.min(index[axis], reduced_shape[axis])
        end
        local value = x:get(table.unpack(index))
        sum:set(reduced_index[1], reduced_index[2], reduced_index[3], reduced_index[4],
          sum:get(table.unpack(reduced_index)) + value)
        product:set(index[1], index[2], index[3], index[4], value * y:get(table.unpack(reduced_index)))
        transposed:set(index[4], index[2], index[1], index[3], value)
      end
      numeric.run_for_each_isa(function()
        for dtype, tolerance in pairs { float64 = 1e-12, float32 = 1e-5 } do
          assert_close(sum, x:cast(dtype):sum(axes), tolerance)
          assert_close(product, x:cast(dtype) * y:cast(dtype), tolerance)
          assert_close(transposed, x:cast(dtype):transpose { 4, 2, 1, 3 }, tolerance)
        end
      end)
    end
  end)

  it("multiply matrices and vectors", function()
    assert_close({ { 14, 32 }, { 32, 77 } }, bgi.matmul(a, a:transpose()))
    assert_close({ 14, 32 }, bgi.matmul(a, a[1]))
    assert_close({ -3, -3, -3 }, bgi.matmul(bgi.tensor { 1, -1 }, a))
    assert_close(32, bgi.matmul(a[1], a[2]))
  end)

  it("convolve without flipping, and transposed as the adjoint", function()
    local shift = bgi.zeros({ 3, 3, 1, 1 }):set(2, 3, 1, 1, 1)
    assert_close({ { 2, 3, 0 }, { 5, 6, 0 } }, bgi.conv(a:reshape { 2, 3, 1 }, shift):reshape { 2, 3 })
    local rng = bgi.rng(1)
    local x, w, y = rng:normal { 8, 6, 2 }, rng:normal { 4, 4, 2, 3 }, rng:normal { 4, 3, 3 }
    assert_close((bgi.conv(x, w, { stride = 2 }) * y):sum(),
      (bgi.conv_transposed(y, w, { stride = 2 }) * x):sum())
  end)

  it("resample", function()
    assert_close({ { 1, 1, 2, 2 }, { 1, 1, 2, 2 } }, bgi.upsample(bgi.tensor { { 1, 2 } }))
    assert_close({ { 3 } }, bgi.downsample(a))
  end)

  it("print with long axes elided", function()
    assert.matches("^tensor 100x100, float64\n%s+1%s+0%s+0%s+%.%.%.", tostring(bgi.eye(100)))
  end)

  it("report invalid use at the caller's line", function()
    assert_fails("add: shapes 2x3 and 3x2 do not match", function()
      return a + a:transpose()
    end)
    assert_fails("index 0 is outside axis 1 of 2x3", function()
      return a[0]
    end)
    assert_fails("rows differ in length", function()
      bgi.tensor { { 1, 2 }, { 3 } }
    end)
    assert_fails("past the limit", function()
      bgi.zeros { 1 << 40, 1 << 40 }
    end)
    assert_fails("t:set", function()
      a[1][2] = 5
    end)
    assert_fails("no method 'shpae' %(did you mean 'shape'", function()
      a:shpae()
    end)
    assert_fails("cannot multiply 2x3 by 2x3", function()
      bgi.matmul(a, a)
    end)
    assert_fails("row index", function()
      a:take { 3 }
    end)
  end)

  it("are garbage collected at the rate of allocation", function()
    local live_tensors, megabyte = setmetatable({}, { __mode = "k" }), bgi.zeros { 1 << 17 }
    for _ = 1, 2000 do
      live_tensors[megabyte + 1] = true
    end
    assert(#require("bgi.util.check").get_sorted_keys(live_tensors) < 200)
  end)
end)

describe("random generators", function()
  it("have the moments of their distributions", function()
    local rng, n = bgi.rng(7), 40000
    for _, case in ipairs {
      { rng:normal { n }, 0, 1 },
      { rng:uniform(2, 4, { n }), 3, 1 / 3 },
      { rng:integer(1, 6, { n }), 3.5, 35 / 12 },
      { rng:gamma(0.3, { n }), 0.3, 0.3 },
      { rng:gamma(5, { n }), 5, 5 },
      { rng:poisson(bgi.full({ n }, 2.5)), 2.5, 2.5 },
      { rng:poisson(bgi.full({ n }, 300)), 300, 300 },
    } do
      local standard = (case[1] - case[2]) / math.sqrt(case[3])
      assert_close(0, standard:mean(), 4 / math.sqrt(n))
      assert_close(1, (standard ^ 2):mean(), 4 * (standard ^ 2):sd():item() / math.sqrt(n))
    end
    assert_close(3, (rng:normal { n } ^ 4):mean(), 0.07)
  end)

  it("give Philox's published answer for a zero key and counter", function()
    assert.equal(((0x6627e8d5e169c58d >> 12) + 0.5) * 2 ^ -52, bgi.random.restore(0, 0):uniform())
  end)

  it("fork and restore streams", function()
    local rng = bgi.rng(1)
    local first_draw = rng:fork("a"):uniform()
    rng:uniform()
    assert.equal(first_draw, rng:fork("a"):uniform())
    assert.not_equal(first_draw, rng:fork("b"):uniform())
    assert.equal(bgi.random.restore(rng:state()):normal(), rng:normal())
  end)
end)

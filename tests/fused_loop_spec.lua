local bgi = require "bgi"
local numeric = require "numeric"

local assert_close = numeric.assert_close

local function normalize(x, axes)
  local centered = x - x:mean(axes)
  return centered / bgi.sqrt((centered * centered):mean(axes) + 0.1)
end

-- Each operation preserves the shape of its two images. `row` has one element per channel.
local OPERATIONS = {
  function(a, b)
    return bgi.tanh(a * b)
  end,
  function(a, b)
    return require("bgi.core.ops").elu(a - 0.5 * b)
  end,
  function(a, _, row)
    return a * row + 0.25
  end,
  function(a)
    return normalize(a, { 3, keep = true })
  end,
  function(a)
    return normalize(a, { 1, 2, keep = true })
  end,
  function(a, b)
    return a + b:mean { 2, keep = true } * a:mean()
  end,
  function(a, b)
    return bgi.upsample(bgi.downsample(a * b, 2, { spatial_rank = 2 }), 2, { spatial_rank = 2 }) - a
  end,
  function(a, b)
    return a:slice({}, {}, { -1, 1, -1 }) - b:slice({}, {}, { 1, 1 })
  end,
  function(a, b)
    return a:slice { -1, 1, -1 } * 0.5 + b
  end,
}

local function make_random_function(seed, length)
  return function(x, shared, row)
    local rng, values = bgi.rng(seed), { shared, x, x + shared }
    for _ = 1, length do
      local a, b = values[rng:integer(#values - 1, #values)], values[rng:integer(1, #values)]
      values[#values + 1] = OPERATIONS[rng:integer(1, #OPERATIONS)](a, b, row)
    end
    return values[#values] + values[#values // 2 + 1]
  end
end

local function make_arguments(seed, shape, dtype, count)
  local rng = bgi.rng(-seed)
  return rng:uniform(-1, 1, { count, table.unpack(shape) }, dtype),
    rng:uniform(-1, 1, shape, dtype),
    rng:uniform(-1, 1, { shape[3] }, dtype)
end

local SHAPES = {
  { 2, 2, 1 }, { 6, 10, 3 }, { 6, 6, 4 }, { 14, 14, 8 }, { 4, 30, 21 }, { 2, 6, 48 }, { 2, 4, 300 },
  { 96, 96, 8 }, { 34, 162, 12 },
}
local SEED_COUNT = 6

describe("fused loops", function()
  it("match eager evaluation", function()
    for shape_index, shape in ipairs(SHAPES) do
      for seed = 100 * shape_index + 1, 100 * shape_index + SEED_COUNT do
        local dtype = seed % 2 == 0 and "float64" or "float32"
        local f = make_random_function(seed, 14)
        local xs, shared, row = make_arguments(seed, shape, dtype, shape[1] > 20 and 2 or 11)
        local per_example = bgi.compile(f)(bgi.each(xs), shared, row)
        local expected, tolerance = f(xs[2], shared, row), dtype == "float64" and 1e-10 or 2e-3
        assert_close(expected, per_example[2], tolerance)
        assert_close(expected, bgi.compile(f)(xs[2], shared, row), tolerance)
      end
    end
  end)

  it("give gradients that match finite differences", function()
    for shape_index, shape in ipairs(SHAPES) do
      for seed = 100 * shape_index + 1, 100 * shape_index + SEED_COUNT // 2 do
        local f, xs, shared, row = make_random_function(seed, 8), make_arguments(seed, shape, "float64", 2)
        local function loss(x)
          return bgi.sin(f(x, shared, row)):mean()
        end
        local gradient, step = bgi.compile(bgi.grad(loss))(bgi.each(xs))[2], 1e-6 * xs[1]
        assert_close((loss(xs[2] + step) - loss(xs[2] - step)) / 2e-6, (gradient * xs[1]):sum(), 1e-6)
      end
    end
  end)

  it("give an example the same bytes in any batch and at any thread count", function()
    for shape_index, shape in ipairs(SHAPES) do
      local f = bgi.compile(make_random_function(shape_index, 14))
      local xs, shared, row = make_arguments(shape_index, shape, "float32", 9)
      local in_batch = numeric.run_with_threads(1, function()
        return f(bgi.each(xs), shared, row)[8]
      end)
      local single = numeric.run_with_threads(3, function()
        return f(bgi.each(xs:slice { 8, 8 }), shared, row)[1]
      end)
      assert.equal(0, bgi.abs(in_batch - single):max():item())
    end
  end)

  it("update many variables in parallel, each from the old values of its neighbors", function()
    local rng, variables, expected = bgi.rng(1), {}, {}
    for i = 1, 12 do
      expected[i] = rng:normal { 100, 100 }
      variables[i] = bgi.variable(expected[i])
    end
    local function compute_update(values, i, mean)
      return bgi.tanh(values[i] * mean + values[i % 12 + 1]:transpose()) - values[(i + 4) % 12 + 1]:mean()
    end
    local step = bgi.compile(function(x)
      for i, variable in ipairs(variables) do
        bgi.assign(variable, compute_update(variables, i, bgi.batch_mean(x)))
      end
    end)
    for _ = 1, 3 do
      numeric.run_with_threads(3, function()
        step(bgi.each(bgi.tensor { 0.25, 0.75 }))
        return true
      end)
      local old = table.move(expected, 1, 12, 1, {})
      for i, variable in ipairs(variables) do
        expected[i] = compute_update(old, i, 0.5)
        assert_close(expected[i], variable)
      end
    end
  end)

  it("copy and add rows of many widths", function()
    numeric.run_for_each_isa(function()
      for _, width in ipairs { 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 31, 32, 33, 64, 70, 128, 129, 300 } do
        for _, dtype in ipairs { "float32", "float64" } do
          local x = bgi.floor(bgi.rng(width):uniform(-9, 9, { 19, width }, dtype))
          local rows, row_sums, column_sums, doubled, first_column = x:totable(), {}, {}, {}, {}
          for i, values in ipairs(rows) do
            row_sums[i], doubled[i], first_column[i] = 0, { values, values }, {}
            for j, value in ipairs(values) do
              row_sums[i] = row_sums[i] + value
              column_sums[j], first_column[i][j] = (column_sums[j] or 0) + value, values[1]
            end
          end
          assert.same(row_sums, x:sum(2):totable())
          assert.same(column_sums, x:sum(1):totable())
          assert.same(doubled, x:reshape({ 19, 1, width }):broadcast({ 19, 2, width }):totable())
          assert.same(first_column, x:slice({}, { 1, 1 }):broadcast({ 19, width }):totable())
          assert.same((2 * x):totable(), bgi.tensor(doubled):cast(dtype):sum(2):totable())
        end
      end
    end)
  end)
end)

describe("the float32 ELU", function()
  it("is within a few units in the last place in every instruction set, and keeps a NaN", function()
    local elu = require("bgi.core.ops").elu
    local magnitudes = 10 ^ bgi.linspace(-20, 20, 4001)
    local x = bgi.concat({ -magnitudes, magnitudes }):cast "float32"
    numeric.run_for_each_isa(function()
      assert.is_true(bgi.abs(elu(x):cast "float64" / elu(x:cast "float64") - 1):max():item() < 4e-7)
      local limits = elu(bgi.tensor({ -math.huge, 0, math.huge, 0 / 0 }, "float32")):totable()
      assert.same({ -1, 0, math.huge }, { table.unpack(limits, 1, 3) })
      assert.is_true(limits[4] ~= limits[4])
    end)
  end)
end)

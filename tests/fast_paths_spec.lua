-- Compares each optimized code path with a reference implementation.

local bgi = require "bgi"
local fixtures = require "fixtures"
local numeric = require "numeric"
local rows = require "bgi.core.rows"

local assert_close = numeric.assert_close
local get_directory, get_path, load_bytes = fixtures.set_up_directory()

describe("elementwise functions", function()
  it("agree with Lua's, and give an element the same result at any index", function()
    local references = { exp = math.exp, log = math.log, sin = math.sin, cos = math.cos }
    references.power = function(x) return x ^ 1.7 end
    numeric.run_for_each_isa(function()
      for name, f in pairs(references) do
        for dtype, tolerance in pairs { float64 = 1e-15, float32 = 1e-6 } do
          local x = bgi.rng(1):uniform(0.1, 3, { 37 }, dtype)
          local on_tensors = name == "power" and f or bgi[name]
          local vectorized = on_tensors(x)
          for i = 1, #x do
            assert_close(f(x:get(i)), vectorized:get(i), tolerance, name)
            assert.equal(vectorized:get(i), on_tensors(x[i]):item())
          end
        end
      end
    end)
  end)
end)

describe("order statistics", function()
  it("agree with sorting, also among ties", function()
    for _, count in ipairs { 1, 2, 9, 100, 1001 } do
      for _, x in ipairs { bgi.rng(count):normal { count }, bgi.rng(count):integer(1, 3, { count }) } do
        local sorted = x:totable()
        table.sort(sorted)
        assert.same({ sorted[1], sorted[count] }, { x:min():item(), x:max():item() })
        assert.equal((sorted[(count + 1) // 2] + sorted[count // 2 + 1]) / 2, bgi.median(x))
        local ranks = { (count - 1) * 9 // 10, 0, count // 3, count - 1 }
        local levels = bgi.tensor(ranks) / math.max(count - 1, 1)
        local actual = require("bgi.core.statistics").quantiles(x:reshape { count, 1 }, levels)
        for i, rank in ipairs(ranks) do
          assert_close(sorted[rank + 1], actual:get(i, 1))
        end
      end
    end
  end)

  it("propagate NaN", function()
    local x = bgi.ones({ 2, 700 }):set(2, 613, 0 / 0)
    assert.same({ 0, 1 }, bgi.isnan(x:min(2)):totable())
    assert.equal(1, bgi.isnan(x:max(1)):sum():item())
    assert.is_true(bgi.median(x) ~= bgi.median(x))
  end)
end)

describe("float64 products", function()
  it("are the sums of their terms, at sizes that end within a tile", function()
    numeric.run_for_each_isa(function()
      for _, size in ipairs { { 2, 1, 2 }, { 7, 131, 37 }, { 389, 3, 133 } } do
        local a, b = bgi.rng(1):integer(-9, 9, { size[1], size[2] }), bgi.rng(2):integer(-9, 9, { size[2], size[3] })
        local function multiply_by_terms(pair)
          return (pair[1]:reshape { size[1], size[2], 1 } * pair[2]):sum(2)
        end
        local function multiply_by_matmul(pair) return bgi.matmul(pair[1], pair[2]) end
        local function compute_gradients(f)
          return bgi.grad(function(pair) return (f(pair) ^ 2):sum() end) { a, b }
        end
        assert_close(multiply_by_terms { a, b }, multiply_by_matmul { a, b }, 0)
        assert_close(compute_gradients(multiply_by_terms)[1], compute_gradients(multiply_by_matmul)[1], 0)
        assert_close(compute_gradients(multiply_by_terms)[2], compute_gradients(multiply_by_matmul)[2], 0)
      end
    end)
  end)

  it("give a stencil's shifted sums, over several bands of rows", function()
    local image, weights = bgi.rng(1):integer(-9, 9, { 301, 67 }), bgi.rng(2):integer(-2, 2, { 3, 5 })
    numeric.run_for_each_isa(function()
      for _, border in ipairs { "zero", "mirror" } do
        local value_and_grad = bgi.value_and_grad(function(x, dtype)
          local result = bgi.stencil(x:cast(dtype), weights:cast(dtype), { border = border })
          return (result:cast "float64" ^ 2):sum()
        end)
        assert_close(select(2, value_and_grad(image, "float32")), select(2, value_and_grad(image, "float64")), 0)
      end
    end)
  end)
end)

describe("a loop with a small state", function()
  it("gives the same result in scalar bytecode as in a large batch", function()
    local value_and_grad = bgi.compile(bgi.value_and_grad(function(x)
      local last, observations = bgi.loop {
        steps = 30,
        state = { a = x, b = bgi.ones { 3 } },
        inputs = bgi.linspace(0, 1, 30),
        step = function(u, i, force)
          local rotated = bgi.concat { u.b:slice { 2, 3 }, u.a:slice { 1, 1 } }
          return { a = u.b, b = bgi.sin(rotated) * x[2] + u.a:sum() / (i + 9) - force }
        end,
        observe = function(u) return u.a[3] end,
      }
      return (observations ^ 2):sum() + last.b:norm()
    end))
    local batch = bgi.rng(1):normal { 512, 3 }
    local values, gradients = value_and_grad(bgi.each(batch))
    local value, gradient = value_and_grad(batch[77])
    assert_close(values[77], value)
    assert_close(gradients[77], gradient)
  end)
end)

describe("a compiled function", function()
  it("does not reuse the latest program for a different signature", function()
    local f = bgi.compile(function(x, k) return type(k) == "table" and x + k[1] or x * k end)
    local x = bgi.tensor { 1, 2 }
    for _ = 1, 2 do
      assert_close({ 3, 6 }, f(x, 3))
      assert_close({ 4, 8 }, f(x, bgi.tensor(4)))
      assert_close({ 4, 5 }, f(x, { 3 }))
      assert_close({ 3, 6 }, f(x, 3))
      assert.equal("float32", f(x:cast "float32", x:cast "float32"):dtype())
    end
  end)
end)

describe("a dataset", function()
  it("has the same fields all at once as one by one", function()
    local batch = bgi.rng(1):normal { 12, 19, 19, 2 }
    for _, data in ipairs {
      bgi.dataset(batch, { augment = { "quarter_turns", "flip_vertical" } }),
      bgi.dataset(batch, { augment = { "flip_horizontal" }, transform = bgi.exp }),
      bgi.dataset(batch[1], { patch = { 4, 5 }, count = 9 }),
      bgi.dataset(batch[1], { patch = { 4, 5 }, count = 9, transform = bgi.exp }),
    } do
      assert_close(data:take(bgi.linspace(1, data:count(), data:count()):totable()), data:fields(), 0)
    end
  end)
end)

describe("decimal text", function()
  local function format_shortest(number, is_float32)
    for digits = 0, 16 do
      local text = ("%." .. digits .. "e"):format(number)
      if (is_float32 and ("f"):unpack(("f"):pack(tonumber(text))) or tonumber(text)) == number then
        return text
      end
    end
  end

  it("is as short as the C library can make it, and reads as the C library reads it", function()
    local rng = bgi.rng(3)
    for case = 1, 3000 do
      local number = case % 3 == 0 and 2.0 ^ rng:integer(-60, 70) or rng:normal() * 10 ^ rng:integer(-14, 18)
      number = case % 5 == 0 and tonumber(("%.3g"):format(number)) + 0.0 or number
      for _, dtype in ipairs { "float64", "float32" } do
        local tensor = bgi.tensor(number, dtype)
        local expected = tonumber(format_shortest(tensor:item(), dtype == "float32"))
        assert(expected == tonumber(bgi.json.encode(tensor)), number)
      end
      local text = ("%." .. case % 22 .. (case % 2 == 0 and "e" or "f")):format(number)
      assert(rows.number(text, ".") == tonumber(text) + 0.0, text)
    end
    assert.equal("[0.0001,1.5e-05,-0.0,120.0,1e+22]", bgi.json.encode(bgi.tensor { 1e-4, 1.5e-5, -0.0, 120, 1e22 }))
    assert.equal(2 ^ 53, rows.number("9007199254740993", "."))
    assert.equal(2 ^ 53 + 2, rows.number("9007199254740993,001", ","))
  end)
end)

describe("a long table", function()
  local CELLS = { "1", "-2.5", "3e-2", "1.234", "1,5", "1,234", "", "nan", "NA", " 7 ", '"8"', '"9,5"', "x", "1 234" }

  local function try_read(read, text)
    local ok, value = pcall(read, text)
    return ok and bgi.json.encode(value) or "rejected"
  end

  local function generate_table(rng)
    local delimiter, width = ({ ",", ";", "\t", " ", ", " })[rng:integer(1, 5)], rng:integer(1, 4)
    local default_cell, indexed = rng:integer(1, 5), rng:uniform() < 0.2
    local ending = rng:uniform() < 0.3 and "\r\n" or "\n"
    local header = table.concat({ indexed and "" or "a", "b", "c", "d" }, delimiter, 1, width)
    local lines = { rng:uniform() < 0.6 and header or nil }
    for line = 1, 30 do
      local cells = {}
      for column = 1, width + (rng:uniform() < 0.004 and 1 or 0) do
        cells[column] = CELLS[rng:uniform() < 0.02 and rng:integer(1, #CELLS) or default_cell]
      end
      cells[1] = indexed and tostring(line - 1) or cells[1]
      lines[#lines + 1] = table.concat(cells, delimiter) .. (rng:uniform() < 0.02 and ending or "")
    end
    return table.concat(lines, ending) .. ending
  end

  it("reads the same whether or not a trailing comment disables the fast path", function()
    local function load_columns(text)
      get_directory():write("b.csv", text)
      return bgi.io.columns(get_path "b.csv")
    end
    local rng, loaded_count = bgi.rng(4), 0
    for _ = 1, 300 do
      local text = generate_table(rng)
      for _, reader in ipairs { function(bytes) return load_bytes("a.csv", bytes) end, load_columns } do
        local actual = try_read(reader, text)
        assert.equal(try_read(reader, text .. "# end\n"), actual, text)
        loaded_count = loaded_count + (actual ~= "rejected" and 1 or 0)
      end
    end
    assert.is_true(loaded_count > 200)
  end)
end)

local bgi = require "bgi"
local fixtures = require "fixtures"
local numeric = require "numeric"
local config = require "bgi.train.config"

local assert_close, assert_fails, counting = numeric.assert_close, numeric.assert_fails, fixtures.make_ramp

local function describe_changes(a, b)
  return config.describe_changes({ data = a:compute_identity() }, { data = b:compute_identity() })
end

describe("a data set", function()
  local get_directory, get_path = fixtures.set_up_directory()

  it("draws each field from its own stream, and only on access", function()
    local call_count = 0
    local function draw(rng)
      call_count = call_count + 1
      return rng:normal { 3 }
    end
    local data = bgi.dataset(1e12, draw)
    assert.equal(0, call_count)
    assert.same(data:get(7):totable(), bgi.dataset(10, draw):get(7):totable())
    assert.is_true(data:streamed())
    assert.equal(1e12, data:compute_identity().count)
    assert(call_count < 100)
    assert.matches("training data differ", describe_changes(data, bgi.dataset(1e12, draw, { seed = 2 })))
  end)

  it("holds out further draws, or evenly spaced rows", function()
    assert.same({ 6, 7 }, bgi.dataset(5, function(_, index) return index end):validation():slice { 1, 2 }:totable())
    local data = bgi.dataset(counting { 25 })
    assert.same({ 23, { 7, 15 } }, { data:count(), data:validation():totable() })
    assert.same({ 4, 0 }, data:take { 5, 1 }:totable())
    assert_fails("index is 26, expected at most 25", function() data:get(26) end)
  end)

  it("detects a change to any one stored field", function()
    local fields = bgi.rng(1):uniform(0, 1, { 500, 8, 8 })
    assert.is_nil(describe_changes(bgi.dataset(fields), bgi.dataset(fields:cast "float32")))
    assert.matches("differ", describe_changes(bgi.dataset(fields), bgi.dataset(fields:clone():set(333, 0.5))))
  end)

  it("reads a file, a part of a container or a directory, through a transform", function()
    local fields = counting { 12, 2, 3 }
    bgi.save(get_path "all.npy", fields)
    bgi.save(get_path "both.npz", { fields = fields, other = fields + 1 })
    for i = 1, 12 do
      bgi.save(get_path(("set/%d.npy"):format(i)), fields[i])
    end
    for _, name in ipairs { "all.npy", "both.npz:fields", "set" } do
      local data = bgi.dataset(get_path(name), { transform = function(field) return 2 * field end })
      assert.is_nil(describe_changes(data, bgi.dataset(2 * fields)))
      assert.same({ 11, 2, 3 }, data:fields():shape())
      assert_close(2 * fields[8], data:validation()[1])
    end
    assert.is_nil(bgi.dataset(get_path "absent.npz:fields"):compute_identity())
  end)

  it("reads a directory of images", function()
    for i = 1, 3 do
      get_directory():write(("images/%d.png"):format(i), fixtures.read_bytes "rgb.png")
    end
    local data = bgi.dataset(get_path "images", { load = { grey = true } })
    assert.same({ 2, 2 }, { data:count(), #data:shape() })
    assert_close(bgi.load(get_path "images/2.png", { grey = true }), data:get(2))
  end)

  it("streams a large file", function()
    get_directory():write("large.npy", fixtures.encode_npy("|u1", "4200, 256, 256", ""))
    local stream <close> = assert(io.open(get_path "large.npy", "r+b"))
    stream:seek("set", stream:seek "end" + 4200 * 256 * 256 - 1) -- sparse, and 1.1 GB as float32
    assert(stream:write "\7"):flush()
    local data = bgi.dataset(get_path "large.npy")
    assert.is_true(data:streamed())
    assert.equal(4168, data:compute_identity().count)
    assert.equal(7, data:get(data:get_source().row_indices[4200]):get(256, 256))
  end)

  it("cuts patches, and holds out a strip that no training patch overlaps", function()
    local image = counting { 12, 40 }
    local data = bgi.dataset(image, { patch = { 4, 5 }, count = 600 })
    local corners, held_out = data:fields():slice({}, 1, 1), data:validation():slice({}, 1, 1)
    assert_close(image:slice({ 1, 4 }, { 1, 5 }):broadcast { 600, 4, 5 }, data:fields() - corners:reshape { -1, 1, 1 })
    local function get_column_range(indices)
      local column = indices - 40 * bgi.floor(indices / 40) + 1
      return { column:min():item(), column:max():item() + 4 }
    end
    assert.same({ { 1, 32 }, { 33, 40 } }, { get_column_range(corners), get_column_range(held_out) })
    assert.matches("differ",
      describe_changes(data, bgi.dataset(image:clone():set(1, 40, 0), { patch = { 4, 5 }, count = 600 })))
    assert.same({ 4, 4, 3 }, bgi.dataset(counting { 9, 5, 3 }, { patch = { 4, 4 } }):shape())
    assert_fails("too small to hold out", function() bgi.dataset(image, { patch = { 8, 30 } }):count() end)
    assert_fails("13x2 does not fit in 12x40", function() bgi.dataset(image, { patch = { 13, 2 } }):count() end)
  end)

  it("keeps every class of a sorted array in both parts, and loses no row", function()
    local data = bgi.dataset(counting { 1000 })
    for class = 0, 9 do
      assert.equal(90, bgi.equal(bgi.floor(data:fields() / 100), class):sum():item())
      assert.equal(10, bgi.equal(bgi.floor(data:validation() / 100), class):sum():item())
    end
    local rows = bgi.concat { data:fields(), data:validation() }:totable()
    table.sort(rows)
    assert.same(counting { 1000 }:totable(), rows)
  end)

  it("holds out patches that overlap no training patch, and share at most half with each other", function()
    for _, size in ipairs { { 16, 16 }, { 70, 90 } } do
      local data = bgi.dataset(counting(size), { patch = { 8, 8 }, count = 3000 })
      local held_out, training_elements = data:validation():reshape { -1, 64 }, {}
      for _, element in ipairs(data:fields():reshape { -1 }:totable()) do
        training_elements[element] = true
      end
      assert.is_true(#held_out >= 3)
      for i = 1, #held_out do
        for _, element in ipairs(held_out[i]:totable()) do
          assert.is_nil(training_elements[element])
        end
        for j = 1, i - 1 do
          assert.is_true(bgi.equal(held_out[i], held_out[j]:reshape { -1, 1 }):sum():item() <= 32)
        end
      end
    end
  end)

  it("cuts training patches from every part of a large image", function()
    local elements = bgi.dataset(counting { 80, 80 }, { patch = { 8, 8 }, count = 3000 }):fields()
    local rows = bgi.floor(elements / 80)
    assert.same({ 79, 79 }, { rows:max():item(), (elements - 80 * rows):max():item() })
  end)

  it("adds all the symmetries that the named ones generate, to the training fields alone", function()
    local fields = counting { 2, 2, 2 } + 1
    local function list_variants(...)
      local data, descriptions = bgi.dataset(fields, { augment = { ... } }), {}
      assert_close(fields:slice { 2, 2 }, data:validation())
      for i = 1, data:count() do
        descriptions[i] = ("%d%d%d%d"):format(table.unpack(data:get(i):reshape { 4 }:totable()))
      end
      table.sort(descriptions)
      return table.concat(descriptions, " ")
    end
    assert.equal("1234 2143", list_variants "flip_horizontal")
    assert.equal("1234 3412", list_variants "flip_vertical")
    assert.equal("1234 2143 3412 4321", list_variants("flip_horizontal", "flip_vertical"))
    assert.equal("1234 2413 3142 4321", list_variants "quarter_turns")
    assert.equal("1234 1324 2143 2413 3142 3412 4231 4321", list_variants("quarter_turns", "flip_vertical"))
    local colored = bgi.dataset(counting { 2, 2, 2, 3 }, { augment = { "quarter_turns" } })
    assert.same({ 4, 2, 2, 3 }, colored:fields():shape())
    assert_fails("did you mean 'quarter_turns'", function() list_variants "quarter_turn" end)
    assert_fails("square ones",
      function() bgi.dataset(counting { 2, 2, 3 }, { augment = { "quarter_turns" } }):fields() end)
  end)

  it("adds variants that a function draws", function()
    local data = bgi.dataset(counting { 3 }, { copies = 5, augment = function(x, rng) return x + rng:uniform() end })
    assert.same({ 0, 0, 0, 0, 0, 2, 2, 2, 2, 2 }, bgi.floor(data:fields()):totable())
    assert.not_equal(data:get(1):item(), data:get(2):item())
    assert.same({ 1 }, data:validation():totable())
  end)

  it("rejects invalid fields and options", function()
    assert_fails("field 2 has shape 2, expected 1", function()
      bgi.dataset(4, function(_, index) return bgi.zeros { index } end):fields()
    end)
    assert_fails("NaN", function() bgi.dataset(counting { 20, 30 }:set(6, 9, 0 / 0)):fields() end)
    assert_fails("too large for float32", function() bgi.dataset(3, function() return 1e39 end):fields() end)
    assert_fails("the function's result must be", function() bgi.dataset(3, function() end):get(1) end)
    assert_fails("at least two fields", function() bgi.dataset(bgi.ones { 1, 4 }):count() end)
    assert_fails("`count` requires `patch`", function() bgi.dataset(bgi.ones { 4, 4 }, { count = 2 }) end)
    assert_fails("copies = 2 requires `augment`", function() bgi.dataset(bgi.ones { 4, 4 }, { copies = 2 }) end)
  end)
end)

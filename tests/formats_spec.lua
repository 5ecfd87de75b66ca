-- The fixtures were written by NumPy, SciPy, Pillow, tifffile and h5py: see bench/oracles/file_fixtures.py.

local bgi = require "bgi"
local fixtures = require "fixtures"

local get_directory, get_path, load_bytes, assert_load_fails = fixtures.set_up_directory()
local DEPTHS = { { 0, 1, 255 }, { 256, 32768, 65535 } }

local function load_fixture(name, options)
  return bgi.load(fixtures.FILES .. name, options)
end

local function make_ramp_table(...)
  return fixtures.make_ramp({ ... }):totable()
end

local function replace_bytes(bytes, position, new)
  return bytes:sub(1, position - 1) .. new .. bytes:sub(position + #new)
end

describe("images", function()
  it("keep all 16 bits", function()
    assert.same(DEPTHS, load_fixture("grey16.png"):totable())
    assert.same(DEPTHS, load_fixture("lzw16.tif"):totable())
  end)

  it("have their channels last, or become gray on request", function()
    assert.same(make_ramp_table(2, 4, 3), load_fixture("rgb.png"):totable())
    assert.same(make_ramp_table(2, 4, 3), load_fixture("planes.tif"):totable())
    assert.same({ { 10, 76.245 }, { 22.8, 10 } }, load_fixture("palette.png", { grey = true }):totable())
    assert.same({ 2, 3, 4 }, load_fixture("pages.tif", { grey = true }):shape())
  end)

  it("give a palette's colors or its indices, and single bits as 0 and 1", function()
    assert.same({ 255, 0, 0 }, load_fixture("palette.png"):slice(1, 2):totable())
    assert.same({ { 0, 1 }, { 2, 0 } }, load_fixture("palette.png", { indices = true }):totable())
    assert.same({ { 1, 0, 0 }, { 1, 0, 0 } }, load_fixture("bits.png"):totable())
    assert.same({ 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1 }, load_fixture("bits.tif")[2]:totable())
  end)

  it("may be TIFF of several pages, floats, signed numbers or tiles", function()
    assert.equal("float32", load_fixture("pages.tif"):dtype())
    assert.same(make_ramp_table(2, 3, 4), (load_fixture "pages.tif" * 4):totable())
    assert.same(make_ramp_table(17, 18), (load_fixture "tiles.tif" + 9):totable())
  end)

  it("may be JPEG, under any image's extension", function()
    local blocks = load_bytes("A.PNG", fixtures.read_bytes "blocks.jpg"):slice({ 4, 16, 8 }, { 4, 24, 8 })
    assert.same({ { 40, 80, 120 }, { 160, 200, 240 } }, blocks:totable())
  end)

  it("are rejected when they declare more data than they contain", function()
    local jpeg, tiff = fixtures.read_bytes "blocks.jpg", fixtures.read_bytes "bits.tif"
    assert_load_fails("claims to hold 40000x40000", "a.jpg",
      replace_bytes(jpeg, jpeg:find "\xFF\xC0" + 5, "\x9C\x40\x9C\x40"))
    assert_load_fails("claims to hold 3x40000000", "a.tif", replace_bytes(tiff, 19, ("<I4"):pack(40000000)))
    local header = "IHDR" .. (">I4I4"):pack(40000, 40000) .. "\16\0\0\0\0" .. (">I4"):pack(0x24F78D9A)
    local oversized = replace_bytes(fixtures.read_bytes "grey16.png", 13, header)
    assert_load_fails("claims to hold 40000x40000", "a.png", oversized)
    assert_load_fails("not a PNG, JPEG or TIFF", "a.png", "<html>")
  end)
end)

describe("MATLAB files", function()
  for _, name in ipairs { "v6.mat", "v7.mat", "v73.mat" } do
    it("such as " .. name .. " give arrays as MATLAB shows them, and structs as tables", function()
      local variables = load_fixture(name)
      assert.same(make_ramp_table(3, 3), variables.square:totable())
      assert.same(make_ramp_table(2, 3, 4), variables.scan.block:totable())
      assert.same({ "κ map", 0.5 }, { variables.scan.name, variables.scan.step })
      assert.same({ "float32", { 1, 2 } }, { variables.scan.angles:dtype(), variables.scan.angles:totable() })
    end)
  end

  it("give cells, sparse matrices and complex numbers", function()
    local variables = load_fixture "v7.mat"
    assert.same({ { 1.5, "a" }, { real = 1, imag = 2 } }, { variables.cell, variables.z })
    assert.same(make_ramp_table(3, 3), variables.sparse:totable())
  end)

  it("are rejected when they declare more data than they contain, or are something else", function()
    local bytes = fixtures.read_bytes "v6.mat"
    assert_load_fails("claims 1600000000 elements", "a.mat", replace_bytes(bytes, 161, ("<i4i4"):pack(40000, 40000)))
    -- This corruption crashes HDF5 1.10.
    assert_load_fails("cannot read", "a.mat", replace_bytes(fixtures.read_bytes "v73.mat", 579, "\164"))
    assert_load_fails("Octave's text format", "a.mat", "# Created by Octave 9\n")
    assert_load_fails("MATLAB", "a.mat", ("text "):rep(50))
  end)
end)

describe("containers", function()
  it("of .npz give their numeric arrays", function()
    local arrays = load_fixture "arrays.npz"
    assert.same({ make_ramp_table(3, 3), make_ramp_table(2, 3, 4) },
      { arrays.square:totable(), arrays.block:totable() })
    assert.is_nil(arrays.label)
    assert.error_matches(function() load_fixture "arrays.npz:label" end, "array 'label': it holds text")
  end)

  it("of .npz are written with no date, so that their bytes repeat", function()
    bgi.save(get_path "a.npz", { y = bgi.tensor({ 1, 2 }, "float32"), ["κ"] = 3 })
    local arrays = bgi.load(get_path "a.npz")
    assert.same({ "float32", { 1, 2 }, 3 }, { arrays.y:dtype(), arrays.y:totable(), arrays["κ"]:item() })
    assert.equal("\0\0\33\0", get_directory():read("a.npz"):sub(11, 14))
  end)

  it("give one member by its name", function()
    assert.same({ 2, 3, 4 }, load_fixture("v7.mat:scan.block"):shape())
    assert.equal("float32", load_fixture("v7.mat", { name = "square", dtype = "float32" }):dtype())
    assert.equal("a", load_fixture "v7.mat:cell.2")
    assert.error_matches(function() load_fixture "v7.mat:scan.blok" end, "no 'blok', only angles, block, name, step")
    bgi.save(get_path "a.safetensors", { tensors = { ["conv.weight"] = bgi.tensor(7) } })
    assert.equal(7, bgi.load(get_path "a.safetensors:conv.weight"):item())
    bgi.save(get_path "b.npy:c.npy", 8)
    assert.equal(8, bgi.load(get_path "b.npy:c.npy"):item())
  end)
end)

describe("batches", function()
  it("come from IDX files, compressed or not", function()
    assert.same(make_ramp_table(2, 3, 4), load_fixture("digits-idx3-ubyte.gz"):totable())
    assert.same({ -2, 3 }, load_bytes("a.idx", "\0\0\x0B\1" .. (">I4i2i2"):pack(2, -2, 3)):totable())
    assert_load_fails("cut short", "a.idx", "\0\0\8\2" .. (">I4I4"):pack(40000, 40000))
  end)

  it("come from a directory, in the order of the numbers in the names", function()
    get_directory():write("set/scan10.png", fixtures.read_bytes "grey16.png")
    get_directory():write("set/notes.txt", "left out")
    bgi.save(get_path "set/scan9.npy", bgi.ones({ 2, 3 }, "float32"))
    assert.same({ bgi.ones({ 2, 3 }):totable(), DEPTHS }, bgi.load(get_path "set"):totable())
    assert.same(DEPTHS, bgi.io.rows(get_path "set")[2]:totable())
    get_directory():write("set/scan11.png", fixtures.read_bytes "rgb.png")
    assert.error_matches(function() bgi.load(get_path "set") end, "scan11.png is 2x4x3 but scan9.npy is 2x3")
    get_directory():write("set/scan1.png", "\x89PNG")
    assert.error_matches(function() bgi.load(get_path "set") end, "set': scan1.png: bad PNG: it is cut short")
  end)

  it("are read a row at a time from a file larger than memory", function()
    local header = fixtures.encode_npy("<f4", "8589934592, 2", "")
    local stream = assert(io.open(get_path "huge.npy", "wb"))
    stream:write(header):seek("set", #header + 8 * (2 ^ 33 - 1))
    stream:write(("<ff"):pack(5, 6)):close()
    local rows = bgi.io.rows(get_path "huge.npy")
    assert.same({ 2 ^ 33, { 0, 0 }, { 5, 6 } }, { #rows, rows[1]:totable(), rows[#rows]:totable() })
    assert.is_nil(rows[#rows + 1])
    assert.same(make_ramp_table(2, 3, 4)[2], bgi.io.rows(fixtures.FILES .. "digits-idx3-ubyte.gz")[2]:totable())
    get_directory():write("short.npy", header)
    assert.error_matches(function() bgi.io.rows(get_path "short.npy") end, "cut short")
  end)
end)

describe("damaged files", function()
  local mutation = require "mutation"

  it("that are truncated never load as a different value", function()
    for _, seed in ipairs(mutation.make_seed_files(get_path)) do
      local expected = seed.binary and bgi.json.encode(load_bytes(seed.name, seed.bytes))
      for length = 1, expected and #seed.bytes - 1 or 0, 1 + #seed.bytes // 60 do
        local loaded, value = mutation.try_load(get_path(seed.name), seed.bytes:sub(1, length))
        assert(not loaded or bgi.json.encode(value) == expected, ("%s cut at %d"):format(seed.name, length))
      end
    end
  end)

  it("give a value or a message that names them", function()
    local loaded, rejected_count = mutation.run(get_path, bgi.rng(1), 3000)
    assert.is_true(loaded > 100 and rejected_count > 1000)
  end)
end)

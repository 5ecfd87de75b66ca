local bgi = require "bgi"
local fixtures = require "fixtures"
local system = require "bgi.core.system"

local get_directory, get_path, load_bytes, assert_load_fails = fixtures.set_up_directory()

describe(".npy", function()
  it("keeps the shape, the precision and every bit", function()
    for _, dtype in ipairs { "float64", "float32" } do
      for _, values in ipairs { 0.1, { 1 / 3 }, { { 1e-30, -math.huge, 3 }, { 4, 5, math.pi } } } do
        local tensor = bgi.tensor(values, dtype)
        bgi.save(get_path "new/directory/a.npy", tensor)
        local loaded = bgi.load(get_path "new/directory/a.npy")
        assert.same({ dtype, tensor:shape(), tensor:totable() }, { loaded:dtype(), loaded:shape(), loaded:totable() })
      end
    end
  end)

  it("writes the bytes that NumPy writes", function()
    bgi.save(get_path "a.npy", bgi.tensor { 1, 2 })
    local header = "{'descr': '<f8', 'fortran_order': False, 'shape': (2,), }" .. (" "):rep(60) .. "\n"
    assert.equal("\x93NUMPY\1\0\118\0" .. header .. ("<dd"):pack(1, 2), get_directory():read "a.npy")
  end)

  it("reads every order, byte order and numeric type without transposing", function()
    local pack_formats = {
      f8 = "d",
      f4 = "f",
      i1 = "i1",
      i2 = "i2",
      i4 = "i4",
      i8 = "i8",
      u1 = "I1",
      u2 = "I2",
      u4 = "I4",
      u8 = "I8",
    }
    for name, pack in pairs(pack_formats) do
      for _, order in ipairs { "<", ">" } do
        local sign, row_major, column_major = name:find "u" and 1 or -1, {}, {}
        for n = 0, 23 do
          row_major[n + 1] = (order .. pack):pack(sign * n)
          column_major[n + 1] = (order .. pack):pack(sign * (n % 2 * 12 + n // 2 % 3 * 4 + n // 6))
        end
        local expected = (fixtures.make_ramp { 2, 3, 4 } * sign):totable()
        local loaded = load_bytes("a.npy", fixtures.encode_npy(order .. name, "2, 3, 4", table.concat(row_major)))
        assert.same(expected, loaded:totable())
        assert.equal(name == "f4" and "float32" or "float64", loaded:dtype())
        local bytes = fixtures.encode_npy(order .. name, "2, 3, 4", table.concat(column_major), true)
        assert.same(expected, load_bytes("a.npy", bytes):totable())
      end
    end
    local square = load_bytes("a.npy", fixtures.encode_npy("|u1", "3, 3", "\1\4\7\2\5\8\3\6\9", true))
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }, square:totable())
  end)

  it("reads half precision, booleans and the largest integers", function()
    local halves = ("<I2I2I2I2I2"):pack(0x3C00, 0xC100, 0x0001, 0x7BFF, 0xFC00)
    local loaded = load_bytes("a.npy", fixtures.encode_npy("<f2", "5,", halves))
    assert.same({ 1, -2.5, 2 ^ -24, 65504, -math.huge }, loaded:totable())
    assert.same({ 0, 1 }, load_bytes("a.npy", fixtures.encode_npy("|b1", "2,", "\0\1")):totable())
    assert.same({ 2 ^ 64 }, load_bytes("a.npy", fixtures.encode_npy("<u8", "1,", ("\255"):rep(8))):totable())
  end)

  it("names the file and the cause", function()
    assert_load_fails("a.npy': it is cut short: 40000x40000 needs 12800000000 bytes, but there are 3", "a.npy",
      fixtures.encode_npy("<f8", "40000, 40000", "abc"))
    assert_load_fails("past the limit", "a.npy", fixtures.encode_npy("<f8", "4294967296, 4294967296", ""))
    assert_load_fails("impossible size", "a.npy", fixtures.encode_npy("<f8", ("9"):rep(30), ""))
    assert_load_fails("at least one element", "a.npy", fixtures.encode_npy("<f8", "0, 3", ""))
    assert_load_fails("7 axes", "a.npy", fixtures.encode_npy("|u1", "1, 1, 1, 1, 1, 1, 1", "a"))
    assert_load_fails("pickled", "a.npy", fixtures.encode_npy("|O", "1,", "a"))
    assert_load_fails("1x2 needs 16 bytes", "a.npy", fixtures.encode_npy("<c16", "1,", "a"))
    assert_load_fails("not a NumPy", "a.npy", "1, 2, 3, 4, 5, 6")
    assert_load_fails("it is empty", "a.npy", "")
    assert_load_fails("extension must be one of", "a.xyz", "1")
    assert.matches("io_spec.lua:%d+: cannot read 'absent.npy': No such file", select(2, pcall(bgi.load, "absent.npy")))
    assert.error_matches(function() bgi.load(nil) end, "the path must be a file's name, but is nil")
    assert.error_matches(function() bgi.save(get_path "a.npy", "text") end, "expected a tensor, but got 'text'")
  end)
end)

describe("safetensors", function()
  it("gives the bytes of the specification, and reads them back", function()
    local tensors = { b = bgi.tensor(2), a = bgi.tensor({ { 1, 2, 3 } }, "float32") }
    bgi.save(get_path "a.safetensors", { tensors = tensors, metadata = { note = 'a "é"' } })
    local header = '{"__metadata__":{"note":"a \\"é\\""},"a":{"data_offsets":[8,20],"dtype":"F32","shape":[1,3]},'
      .. '"b":{"data_offsets":[0,8],"dtype":"F64","shape":[]}}'
    assert.equal(("<s8dfff"):pack(header .. (" "):rep(- #header % 8), 2, 1, 2, 3), get_directory():read "a.safetensors")
    local loaded = bgi.load(get_path "a.safetensors")
    assert.same({ note = 'a "é"' }, loaded.metadata)
    assert.same({ 2, "float32", { { 1, 2, 3 } } },
      { loaded.tensors.b:item(), loaded.tensors.a:dtype(), loaded.tensors.a:totable() })
  end)

  it("reads F16, BF16 and integers", function()
    for dtype, bytes in pairs { F16 = "\x00\xC1", BF16 = "\x20\xC0", I16 = "\xFB\xFF" } do
      local header = ('{"x":{"dtype":"%s","shape":[1],"data_offsets":[0,2]}}'):format(dtype)
      local x = load_bytes("a.safetensors", ("<s8"):pack(header) .. bytes).tensors.x
      assert.same(dtype == "I16" and { "float64", -5 } or { "float32", -2.5 }, { x:dtype(), x:item() })
    end
  end)

  it("rejects offsets and sizes that the file does not contain", function()
    local function format_entry(name, size, stop)
      return ('"%s":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}'):format(name, size, stop)
    end
    assert_load_fails("header claims", "a.safetensors", ("<i8"):pack(1 << 40) .. "{}")
    assert_load_fails("cut short", "a.safetensors", ("<s8"):pack("{" .. format_entry("x", 1 << 30, 1 << 30) .. "}"))
    assert_load_fails("tensor 'x': its offsets do not fit", "a.safetensors",
      ("<s8"):pack("{" .. format_entry("x", 1 << 30, 1) .. "}") .. "a")
    assert_load_fails("overlaps", "a.safetensors",
      ("<s8"):pack("{" .. format_entry("x", 1, 1) .. "," .. format_entry("y", 1, 1) .. "}") .. "a")
    assert.error_matches(function()
      bgi.save(get_path "a.safetensors", { tensors = {}, metadata = { steps = 3 } })
    end, "metadata must map names to strings, but 'steps' is 3")
  end)
end)

describe("JSON", function()
  local json = bgi.json

  it("sorts keys and writes the shortest numbers", function()
    local value = { b = { 0.1, 1, 1.0, 1e21, 5e-324, 0 / 0, -math.huge }, a = json.array {}, c = {}, d = false }
    assert.equal('{"a":[],"b":[0.1,1,1.0,1e+21,5e-324,null,null],"c":{},"d":false}', json.encode(value))
    assert.equal("[[0.1,2.0]]", json.encode(bgi.tensor({ { 0.1, 2 } }, "float32")))
    assert.equal('{\n  "a": [1, 2],\n  "b": [\n    "x"\n  ]\n}',
      json.encode({ a = { 1, 2 }, b = { "x" } }, { pretty = true }))
  end)

  it("reads back any number and any text", function()
    local rng = bgi.rng(5)
    for _ = 1, 500 do
      local number = rng:normal() * 10.0 ^ rng:integer(-300, 300)
      assert.equal(number, json.decode(json.encode(number)))
    end
    assert.equal('"\\\0\n\1é😀', json.decode(json.encode '"\\\0\n\1é😀'))
    assert.equal("a\u{FFFD}b", json.decode(json.encode "a\xFFb"))
    assert.equal('{"a":[],"b":[null,false]}', json.encode(json.decode '{"b": [null, false], "a": []}'))
    assert.same({ a = 1 }, load_bytes("a.json", '\u{FEFF}{"a": 1}'))
  end)

  it("reports the location of an invalid value or text", function()
    local loop = {}
    loop.self = loop
    assert.error_matches(function() json.encode(loop) end, "contains itself")
    assert.error_matches(function() json.encode { a = { print } } end, "'a.1' is a function")
    assert.error_matches(function() json.encode { 1, nil, 3 } end, "neither a list without holes")
    assert.error_matches(function() json.decode(("["):rep(100000)) end, "depth")
    assert_load_fails("a.json': bad JSON on line 2", "a.json", "{\n'a': 1}")
  end)
end)

describe("saving", function()
  local function save_past_limit(prelude)
    get_directory():write("out/a.npy", "earlier")
    local line = prelude .. [[ulimit -c 0; ulimit -f 8; exec "$0" -e 'bgi.save("out/a.npy", bgi.zeros { 9999 })']]
    local result = get_directory():execute { "sh", "-c", line, system.executable() }
    assert.equal("earlier", get_directory():read "out/a.npy")
    return result
  end

  it("leaves the earlier file and nothing else when the file size limit is exceeded", function()
    assert.matches("cannot write 'out/a.npy': File too large", save_past_limit("trap '' XFSZ; ").err)
    assert.equal("a.npy\n", get_directory():execute({ "ls", "-A", "out" }).out)
  end)

  it("leaves the earlier file when the process is killed in mid-write", function()
    assert.not_equal(0, save_past_limit("").status)
  end)

  it("follows links, keeps permissions and replaces only regular files", function()
    get_directory():execute { "sh", "-c", "touch real; chmod 640 real; ln -s real link; mkfifo pipe" }
    bgi.io.write_text(get_path "link", "text")
    assert.equal("text", get_directory():read "real")
    assert.equal("640\n", get_directory():execute({ "stat", "-c", "%a", "real" }).out)
    assert.error_matches(function() bgi.io.write_text(get_path "pipe", "") end, "not an ordinary file")
    assert.error_matches(function() bgi.io.write_text(get_directory().path, "") end, "it is a directory")
    assert.error_matches(function() bgi.io.write_text(get_path "real/inside", "") end, "Not a directory")
  end)
end)

describe("io.array", function()
  it("finds the one array of a container, or lists them", function()
    local y = bgi.ones { 2, 3 }
    assert.equal(y, bgi.io.array(y))
    assert.equal(y, bgi.io.array { scan = { y = y, noise = bgi.tensor(1), name = "a" } })
    assert.same({ 1, 2 }, bgi.io.array({ 1, 2 }):totable())
    assert.error_matches(function() bgi.io.array { a = y, b = { c = bgi.ones { 7 } } } end,
      "hold 2: a %(2x3%), b.c %(7%); choose one as FILE:b.c")
    assert.error_matches(function() bgi.io.array { name = "a" } end, "hold none")
  end)
end)

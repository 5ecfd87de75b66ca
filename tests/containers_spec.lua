-- The fixtures were written by NumPy, SciPy, hdf5storage and h5py: see bench/oracles/container_fixtures.py.

local bgi = require "bgi"
local fixtures = require "fixtures"
local system = require "bgi.core.system"

local DIRECTORY = require("bgi.util.installation").get_path "tests/fixtures/containers/"
local Y = { { 0, 1, 2 }, { 3, 4, 5 } }

local get_directory, get_path = fixtures.set_up_directory()

local function load_fixture(name)
  return bgi.load(DIRECTORY .. name)
end

local function assert_rejected(name, cause)
  assert.error_matches(function() load_fixture(name) end, cause)
end

for _, name in ipairs { "v7.mat", "v73.mat" } do
  describe("a member of " .. name, function()
    it("loads beside members that bgi cannot hold", function()
      for _, member in ipairs { "y", "counts", "sparse", "scan.y", "cell.1", "runs.1.y", "z.real" } do
        assert.same(Y, load_fixture(name .. ":" .. member):totable(), member)
      end
      assert.same({ { 0, 0, 0 }, { 1, 1, 1 } }, load_fixture(name .. ":mask"):totable())
      assert.same({ "text", "b" }, { load_fixture(name .. ":cell.2"), load_fixture(name .. ":runs")[2].name })
      assert.same({}, load_fixture(name .. ":empty"))
      local imaginary = load_fixture(name .. ":z").imag
      assert.same({ "float32", 6 }, { imaginary:dtype(), imaginary:sum():item() })
    end)

    it("is named in the error if it is unsupported or absent", function()
      assert_rejected(name .. ":handle", "'handle': it is a MATLAB object or function handle")
      assert_rejected(name .. ":scan", "'scan': 'rank7': it has 7 axes")
      assert_rejected(name, "'scan': 'rank7': it has 7 axes")
      assert_rejected(name .. ":x", "no 'x', only cell, counts, empty, handle, mask, runs, scan, sparse, y, z")
      assert_rejected(name .. ":runs.3.y", "no '3', only 1, 2")
    end)

    it("loads when SIGCHLD is ignored", function()
      local script = ("print(bgi.load(%q):sum():item())"):format(DIRECTORY .. name .. ":y")
      local result = get_directory():execute { "env", "--ignore-signal=CHLD", system.executable(), "-e", script }
      assert.equal(15, tonumber(result.out))
    end)
  end)
end

describe("a member of an .npz file", function()
  it("loads beside members that bgi cannot hold, whatever its name", function()
    for _, member in ipairs { "y", "dense/kernel:0", "conv.weight" } do
      assert.same(Y, load_fixture("arrays.npz:" .. member):totable())
    end
  end)

  it("is named in the error if it is unsupported or absent", function()
    assert_rejected("arrays.npz:records", "array 'records': it holds records")
    assert_rejected("arrays.npz:empty", "array 'empty': .*at least one element")
    assert_rejected("arrays.npz:x", "no 'x', only conv.weight, dense/kernel:0, empty, rank7, records, y, z")
  end)
end)

describe("an array in a JSON file", function()
  it("reads back with its NaN, alone or by name", function()
    local tensor = bgi.tensor { { 1, 0 / 0 }, { 0.1, 4 } }
    for _, value in ipairs { tensor, { y = tensor, note = "text", step = 2 } } do
      bgi.save(get_path "a.json", value)
      assert.equal(tostring(tensor), tostring(bgi.io.array(bgi.load(get_path "a.json"))))
    end
  end)

  it("is not saved with an infinity, which would read back as NaN", function()
    for _, value in ipairs { bgi.tensor { 1, math.huge }, { y = bgi.tensor { 0 / 0, -math.huge } } } do
      assert.error_matches(function() bgi.save(get_path "a.json", value) end, "JSON has no infinity")
    end
  end)
end)

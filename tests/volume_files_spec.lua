-- HDF5, NIfTI and written TIFF. bench/oracles/volume_files.py writes the fixtures with h5py and nibabel.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local FIXTURES = require("bgi.util.installation").get_path "tests/fixtures/volumes/"
local RAMP = bgi.arange(0, 23):reshape { 2, 3, 4 }
local OBLIQUE = bgi.tensor { { 0, -1.6, 1.8, 10 }, { 0, 1.2, 2.4, -20 }, { 0.5, 0, 0, 30.5 }, { 0, 0, 0, 1 } }

local function assert_identical(expected, actual)
  assert.same({ expected:dtype(), expected:totable() }, { actual:dtype(), actual:totable() })
end

local function write_prefix(source, path, size)
  local stream <close> = assert(io.open(source, "rb"))
  bgi.io.write_text(path, stream:read(size))
end

describe("an HDF5 file", function()
  local path = FIXTURES .. "scan.h5"

  it("loads as nested tables, without what is not numbers or text", function()
    local file = bgi.load(path)
    assert_identical(RAMP, file.exchange.data)
    assert_identical(RAMP, file.external.counts)
    assert_identical(RAMP[1]:cast "float32", file["v1.0"].half)
    assert.same({ "tooth é", 2.5, "fixed" }, { file.exchange.title, file.exchange.gain, file.label })
    assert.same({ 1, 0 }, file.flags:totable())
    assert.same({}, { file.records, file.empty, file.dangling })
  end)

  it("has complex numbers as a last axis, by the names of their parts", function()
    assert_identical(bgi.complex(RAMP, 0.5):cast "float32", bgi.load(path .. ":kspace"))
    assert.same({ { 2, 1 }, { 4, 3 } }, bgi.load(path .. ":parts"):totable())
  end)

  it("selects a dataset or a group by slashes or dots", function()
    for _, name in ipairs { "exchange/data", "/exchange/data", "exchange.data" } do
      assert_identical(RAMP, bgi.load(path .. ":" .. name))
    end
    assert_identical(RAMP, bgi.io.array(bgi.load(path, { name = "exchange" })))
    assert.same({ 3, 4 }, bgi.load(path .. ":v1.0.half"):shape())
    assert.same({ 1, 2 }, bgi.load(FIXTURES .. "unreadable.h5:small"):totable())
  end)

  it("lists the choices if the name is missing or wrong", function()
    assert_fails("exchange.data %(2x3x4%), external.counts %(2x3x4%)", function() bgi.io.array(bgi.load(path)) end)
    assert_fails("no 'exchange/dat', only empty, exchange/data %(2x3x4%)",
      function() bgi.load(path .. ":exchange/dat") end)
  end)

  it("reads a slice, as other formats do", function()
    local slice = { {}, { 2, -1 }, { 4, 4 } }
    assert_identical(RAMP:slice(table.unpack(slice)), bgi.load(path .. ":exchange/data", { slice = slice }))
    assert_identical(bgi.load(path .. ":kspace"):slice(table.unpack(slice)),
      bgi.load(path .. ":kspace", { slice = slice }))
    assert_identical(RAMP:slice(table.unpack(slice)) / 2 - 3, bgi.load(FIXTURES .. "scaled.nii.gz", { slice = slice }))
    assert.equal(0, bgi.load(FIXTURES .. "unreadable.h5:unwritten", { slice = { { 9, 9 }, { 1, 1 } } }):item())
    assert_fails("slice%[1%] must be", function() bgi.load(path .. ":kspace", { slice = { { 1, 3 } } }) end)
    assert_fails("name of one array", function() bgi.load(path, { slice = slice }) end)
  end)

  it("names the cause where it cannot be read", function()
    local directory <close> = shell.make_directory()
    assert_fails("'records': it is not a nonempty array", function() bgi.load(path .. ":records") end)
    assert_fails("filter 32000 %(lzf%)", function() bgi.load(FIXTURES .. "unreadable.h5:lzf") end)
    assert_fails("claims to hold 40000x40000", function() bgi.load(FIXTURES .. "unreadable.h5:unwritten") end)
    write_prefix(path, directory.path .. "/short.h5", 3000)
    assert_fails("cut short", function() bgi.load(directory.path .. "/short.h5") end)
    write_prefix(FIXTURES .. "complex2.nii", directory.path .. "/other.h5", 600)
    assert_fails("not an HDF5 file", function() bgi.load(directory.path .. "/other.h5") end)
  end)
end)

describe("a NIfTI file", function()
  it("has nibabel's axes, scaling and transforms", function()
    assert_identical(RAMP / 2 - 3, bgi.load(FIXTURES .. "scaled.nii.gz"))
    local geometry = bgi.io.load_geometry(FIXTURES .. "scaled.nii.gz")
    assert_close(OBLIQUE:clone():set(1, 1, 0.25), geometry.affine, 1e-6)
    assert_close(OBLIQUE, geometry.scanner_affine, 1e-6)
    assert.same({ { 2, 3, 4 }, { 0.5, 2, 3 } }, { geometry.shape, geometry.spacing })
    assert.same({ "mm", "ms", 4, 1 }, { geometry.unit, geometry.time_unit, geometry.sform_code, geometry.qform_code })
  end)

  it("may be of version 2, complex, and hold NaN", function()
    local values = bgi.load(FIXTURES .. "complex2.nii")
    assert_identical(bgi.complex(RAMP, 0.5):cast("float32")[2], values[2])
    assert.equal(1, bgi.isnan(values):get(1, 1, 1, 1))
    assert_close(OBLIQUE, bgi.io.load_geometry(FIXTURES .. "complex2.nii").affine, 1e-9)
  end)

  it("is saved with its values and geometry", function()
    local directory <close> = shell.make_directory()
    for source, name in pairs { ["scaled.nii.gz"] = "/a.nii", ["complex2.nii"] = "/a.nii.gz" } do
      local expected = bgi.io.load_geometry(FIXTURES .. source)
      bgi.save(directory.path .. name, RAMP / 7, { geometry = expected })
      assert_identical(RAMP / 7, bgi.load(directory.path .. name))
      local actual = bgi.io.load_geometry(directory.path .. name)
      for _, key in ipairs { "affine", "spacing", expected.scanner_affine and "scanner_affine" } do
        assert_close(bgi.tensor(expected[key]), bgi.tensor(actual[key]), 1e-6)
        actual[key] = expected[key]
      end
      assert.same(expected, actual)
    end
  end)

  it("holds the maps of a fit", function()
    local directory <close> = shell.make_directory()
    local fit = bgi.fit { method = "mine", draws = bgi.rng(1):normal { 3, 2, 3, 4 } }
    fit:save(directory.path, { geometry = bgi.io.load_geometry(FIXTURES .. "complex2.nii") })
    assert_identical(fit:sd(), bgi.load(directory.path .. "/sd.nii.gz"))
    assert_close(OBLIQUE, bgi.io.load_geometry(directory.path .. "/mean.nii.gz").affine, 1e-6)
  end)

  it("rejects another array's geometry, and damage", function()
    local directory <close> = shell.make_directory()
    local path, geometry = directory.path .. "/a.nii", bgi.io.load_geometry(FIXTURES .. "scaled.nii.gz")
    assert_fails("3x4, but the geometry is that of 2x3x4",
      function() bgi.save(path, RAMP[1], { geometry = geometry }) end)
    assert_fails("4x4 matrix", function() bgi.save(path, RAMP, { geometry = { affine = RAMP } }) end)
    assert_fails("at most 32767", function() bgi.save(path, bgi.zeros { 40000 }) end)
    assert_fails("only NIfTI and TIFF", function() bgi.save(path .. ".npy", RAMP, { geometry = geometry }) end)
    write_prefix(FIXTURES .. "complex2.nii", path, 600)
    assert_fails("cut short", function() bgi.load(path) end)
    write_prefix(FIXTURES .. "scan.h5", path, 600)
    assert_fails("not a single%-file NIfTI", function() bgi.load(path) end)
  end)
end)

describe("a saved TIFF file", function()
  it("loads with the same shape, type and values", function()
    local directory <close> = shell.make_directory()
    local path = directory.path .. "/a.tif"
    for index, shape in ipairs { { 3, 5 }, { 3, 5, 2 }, { 3, 5, 3 }, { 2, 3, 5, 4 }, { 3, 2, 5 }, { 2, 3, 2, 5 } } do
      local values = bgi.rng(index):normal(shape, index % 2 == 0 and "float32" or "float64")
      bgi.save(path, values, { geometry = { spacing = { 2, 0.5 }, unit = "um" } })
      assert_identical(values, bgi.load(path))
    end
    assert_fails("rows and columns", function() bgi.save(path, { 1, 2 }) end)
  end)
end)

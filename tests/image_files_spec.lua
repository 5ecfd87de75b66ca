-- Image files. The fixtures and their pixels come from Pillow and tifffile: see bench/oracles/image_fixtures.py.

local bgi = require "bgi"
local check = require "bgi.util.check"
local fixtures = require "fixtures"
local mutation = require "mutation"

local DIRECTORY = require("bgi.util.installation").get_path "tests/fixtures/images/"
local EXPECTED = bgi.load(DIRECTORY .. "expected.npz")
local NAN_PLACEHOLDER = -12345

local function read_fixture(name)
  local stream <close> = assert(io.open(DIRECTORY .. name, "rb"))
  return stream:read "a"
end

local function convert_to_table(pixels)
  return bgi.where(bgi.isnan(pixels), NAN_PLACEHOLDER, pixels):totable()
end

local function assert_pixels(name, actual)
  assert.same(convert_to_table(EXPECTED[name]), convert_to_table(actual), name)
end

local function replace_bytes(bytes, position, replacement)
  return bytes:sub(1, position - 1) .. replacement .. bytes:sub(position + #replacement)
end

describe("image files", function()
  local _, get_path, load_bytes, assert_load_fails = fixtures.set_up_directory()

  for _, name in ipairs(check.get_sorted_keys(EXPECTED)) do
    it("give the pixels of " .. name, function()
      assert_pixels(name, bgi.load(DIRECTORY .. name))
    end)
  end

  it("give every pixel or an error when truncated", function()
    for name in pairs(EXPECTED) do
      local bytes = read_fixture(name)
      for length = #bytes - 1, 1, -(#bytes // 25 + 1) do
        local loaded, pixels = mutation.try_load(get_path(name), bytes:sub(1, length))
        if loaded then
          assert_pixels(name, pixels)
        end
      end
    end
  end)

  it("give a tensor or an error that names the file when corrupt", function()
    local rng = bgi.rng(1)
    for _, name in ipairs(check.get_sorted_keys(EXPECTED)) do
      local bytes = read_fixture(name)
      for _ = 1, 20 do
        local corrupt = replace_bytes(bytes, rng:integer(1, math.min(#bytes, 300)), string.char(rng:integer(0, 255)))
        local loaded, pixels = mutation.try_load(get_path(name), corrupt)
        assert(not loaded or bgi.is_tensor(pixels))
      end
    end
  end)

  it("give the stored samples with indices = true", function()
    local indices = EXPECTED["gray.bmp"] - 16 * bgi.floor(EXPECTED["gray.bmp"] / 16)
    for _, name in ipairs { "palette.tif", "palette.bmp", "palette.tga", "palette.gif" } do
      assert.same(indices:totable(), bgi.load(DIRECTORY .. name, { indices = true }):totable(), name)
    end
    assert_pixels("gray.bmp", bgi.load(DIRECTORY .. "white16.tif", { indices = true }))
  end)

  it("are rejected where the result would be arbitrary or incomplete", function()
    assert.error_matches(function() bgi.load(DIRECTORY .. "bands.tif", { grey = true }) end, "it has 4 bands")
    assert_load_fails("animated PNG of 4 frames", "a.png", read_fixture "animated.png")
    assert_load_fails("GDAL_NODATA tag is not a number", "a.tif",
      (read_fixture "nodata_fraction.tif":gsub("0%.1\0", "abc\0")))
    assert_load_fails("palette indices from 0 to 15, expected 0 to 3", "a.bmp",
      replace_bytes(read_fixture "palette.bmp", 47, "\4"))
  end)

  it("do not take missing TIFF tiles for sparse ones", function()
    local bytes = read_fixture "sparse.tif"
    assert_load_fails("bad TIFF", "a.tif", replace_bytes(bytes, bytes:find("\1\1\4\0\1\0\0\0", 1, true) + 8, "\64"))
  end)

  it("may be JPEG with padding or no end marker, but not with surplus data", function()
    for _, name in ipairs { "baseline.jpg", "progressive.jpg" } do
      local bytes = read_fixture(name)
      local body = bytes:sub(1, -3)
      assert_pixels(name, load_bytes(name, body))
      assert_pixels(name, load_bytes(name, body .. ("\0"):rep(40) .. "\xFF\xD9"))
      assert_pixels(name, load_bytes(name, (bytes:gsub("\xFF\xDB", "junk%0", 1))))
      assert_load_fails("extraneous bytes", name, body .. ("surplus"):rep(6) .. "\xFF\xD9")
      assert_load_fails("bad JPEG", name, bytes:sub(1, -12) .. "\xFF\xD9")
    end
    assert_load_fails("Premature end", "a.jpg", read_fixture "progressive.jpg":match "^(.*)\xFF\xC4")
  end)

  it("may be a right-to-left TGA or a top-down BMP", function()
    local tga, bmp = read_fixture "rgb.tga", read_fixture "palette.bmp"
    assert_pixels("rgb.tga", load_bytes("a.tga", replace_bytes(tga, 18, "\x30")):slice({}, { 7, 1, -1 }))
    assert_pixels("palette.bmp", load_bytes("a.bmp", replace_bytes(bmp, 23, ("<i4"):pack(-5))):slice { 5, 1, -1 })
  end)

  it("may be PNM in ASCII, with any maxval, or of several images", function()
    assert.same({ { 0, 1, 1 }, { 1, 0, 0 } }, load_bytes("a.pbm", "P1\n3 2\n100\n0 1 1\n"):totable())
    assert.same({ { 7, 1000 } }, load_bytes("a.pgm", "P2 # comment\n2 1\n1023\n7 1000\n"):totable())
    assert.same({ { { 1, 2, 3 } } }, load_bytes("a.ppm", "P3 1 1 15 1 2 3"):totable())
    assert.same({ { 258, 10 } }, load_bytes("a.pgm", "P5 2 1 4095\n\1\2\0\10"):totable())
    assert.same({ { { 32 } }, { { 9 } } }, load_bytes("a.pgm", "P5 1 1 255\n P5 1 1 255\n\9"):totable())
    assert_load_fails("a sample of 16, but maxval is 15", "a.pgm", "P5 1 1 15\n\16")
    assert_load_fails("data after the raster", "a.pgm", "P5 1 1 255\r\n\16")
    assert_load_fails("cut short", "a.pgm", "P2 2 2 255 1 2 3")
  end)
end)

local bgi = require "bgi"
local fixtures = require "fixtures"

local get_directory, get_path = fixtures.set_up_directory()

-- Frame i holds the value i.
local function save_frames(stems)
  local expected = {}
  for stem in stems:gmatch "%S+" do
    expected[#expected + 1] = { #expected + 1 }
    bgi.save(get_path("frames/" .. stem .. ".npy"), expected[#expected])
  end
  return expected
end

describe("a directory of frames", function()
  for _, stems in ipairs {
    "a_0.0 a_0.25 a_0.5 a_0.75 a_1.0",
    "t0 t0.05 t0.5 t1 t1.25 t10",
    "tilt_-20 tilt_-10 tilt_0 tilt_10 tilt_20",
    "t-1.5 t-1.25 t0 t+0.5 t2",
    "-2 -1 0 1",
    "t_0,25 t_0,5 t_1",
    "t0p25 t0p5 t1 t1p5",
    "a_-.5 a_.25 a_.5 a_1",
    "s1p2 s1p11 s2p1",
    "tile_1,2 tile_1,10 tile_2,1",
    "scan-1 scan-2 scan-10",
    "sd_1e-05 sd_2.5e-05 sd_0.001 sd_1e+02",
    "s1.1 s1.9 s1.10 s1.11 s2.1",
    "1.2.5 1.2.11 1.12.1",
    "2024-01-31 2024-02-01 2024-02-10",
    "frame frame1 Frame2 frame010",
    "x1_y-2 x1_y3 x2_y-10 x2_y-2",
  } do
    it("is read in the order " .. stems, function()
      assert.same(save_frames(stems), bgi.load(get_path "frames"):totable())
    end)
  end

  it("may hold documentation, labels and sidecar files", function()
    local expected = save_frames "scan1 scan2"
    for _, name in ipairs { "README", "labels.csv", "scan1.json", "Thumbs.db", "results/summary.json" } do
      get_directory():write("frames/" .. name, "text")
    end
    assert.same(expected, bgi.load(get_path "frames"):totable())
  end)

  for _, name in ipairs { "scan2.csv", "scan2", "other.mat", "photo.webp", "scan2.npy.part" } do
    it("is rejected if " .. name .. " would be skipped", function()
      save_frames "scan1 scan3"
      get_directory():write("frames/" .. name, "1")
      assert.error_matches(function() bgi.load(get_path "frames") end, name .. " may be a frame")
    end)
  end
end)

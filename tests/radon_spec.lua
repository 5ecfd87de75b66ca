local bgi = require "bgi"
local numeric = require "numeric"
local scans = require "scans"

local assert_close, radon = numeric.assert_close, bgi.forward.radon

local function draw_options(rng, case)
  local pixel = case % 3 == 0 and rng:uniform(0.1, 3) or 1
  local size = { rng:integer(1, case % 5 == 0 and 80 or 24), rng:integer(1, 40) }
  local options = {
    size = size,
    angles_deg = { 45 * case, rng:uniform(-360, 360), rng:uniform(0, 180) },
    detectors = rng:integer(1, 50),
    pixel_size = pixel,
    detector_spacing = pixel * (case % 4 < 2 and 1 or math.exp(rng:uniform(-4, 2))),
    rotation_center = { rng:uniform(-3, 3) * pixel, rng:uniform(-3, 3) * pixel },
  }
  options.detector_center = options.detectors * rng:uniform(0.2, 0.8)
  if case % 2 == 0 then
    local radius = pixel * math.sqrt((size[1] / 2 + 3.5) ^ 2 + (size[2] / 2 + 3.5) ^ 2)
    options.source_distance = radius * (1 + math.exp(rng:uniform(-4, 2)))
    options.detector_distance = radius * rng:uniform(0, 1)
  end
  return options
end

describe("the Radon transform", function()
  it("and its adjoint equal the dense matrix in any geometry, dtype and instruction set", function()
    local rng = bgi.rng(1)
    for case = 1, 120 do
      local options = draw_options(rng, case)
      local scan, matrix = radon(options), scans.make_joseph_matrix(options)
      local image, sinogram = rng:normal(options.size), rng:normal { 3, options.detectors }
      local forward = bgi.matmul(matrix, image:reshape { -1 }):reshape(sinogram:shape())
      local backward = bgi.matmul(sinogram:reshape { -1 }, matrix):reshape(options.size)
      numeric.run_for_each_isa(function()
        for dtype, tolerance in pairs { float64 = 1e-11, float32 = 2e-4 } do
          assert_close(forward, scan(image:cast(dtype)), tolerance, "forward " .. case)
          assert_close(backward, scan:adjoint(sinogram:cast(dtype)), tolerance, "adjoint " .. case)
        end
      end)
    end
  end)

  it("passes the dot test at 31x48 with 23 detectors, at 1 and 7 angles, and on a large image", function()
    local rng = bgi.rng(2)
    for _, case in ipairs { { 31, 48, 23, 1 }, { 31, 48, 23, 7 }, { 200, 150, 260, 33 } } do
      for _, fan in ipairs { {}, { 300, 100 } } do
        local scan = radon {
          size = { case[1], case[2] },
          angles_deg = scans.make_angles(case[4], 180 / case[4], 17),
          detectors = case[3],
          source_distance = fan[1],
          detector_distance = fan[2],
        }
        local x, y = rng:normal { case[1], case[2] }, rng:normal { case[4], case[3] }
        assert_close((scan(x) * y):sum(), (x * scan:adjoint(y)):sum(), 1e-11)
      end
    end
  end)

  it("gives the exact chords of an off-center disc at sizes 32 and 33, and not those half a pixel away", function()
    for side = 32, 33 do
      for _, fan in ipairs { {}, { 60, 30, 1.5 } } do
        local options = { size = { side, side }, angles_deg = scans.make_angles(30, 12), detectors = side }
        options.source_distance, options.detector_distance, options.detector_spacing = table.unpack(fan)
        local disc = { center = { 4.3, -2.6 }, radius = 9 }
        local sinogram = radon(options)(bgi.draw.ellipse(bgi.zeros(options.size), disc))
        assert.is_true(scans.compute_relative_error(scans.compute_chords(options, disc), sinogram) < 0.04)
        for _, center in ipairs { { 4.8, -2.6 }, { 4.3, -2.1 } } do
          assert.is_true(scans.compute_relative_error(scans.compute_chords(options, { center = center, radius = 9 }),
            sinogram) > 0.055)
        end
      end
    end
  end)

  it("sums columns at 0 degrees, and rows from the bottom at 90", function()
    local scan = radon { size = { 2, 2 }, angles_deg = { 0, 90 }, detectors = 2 }
    assert_close({ { 4, 6 }, { 7, 3 } }, scan(bgi.tensor { { 1, 2 }, { 3, 4 } }))
  end)

  it("takes batches, has its adjoint as gradient, and gives the same bytes on any number of threads", function()
    local options = { size = { 70, 40 }, angles_deg = scans.make_angles(9, 20), detectors = 60, pixel_size = 0.5 }
    local scan, images = radon(options), bgi.rng(3):normal { 3, 70, 40 }
    assert.same(scan(images[2]):totable(), scan(images)[2]:totable())
    local gradient = bgi.grad(function(x)
      return (scan(x) ^ 2):sum() / 2
    end)
    assert_close(scan:adjoint(scan(images))[1], gradient(images[1]))
    local function apply_normal_operator()
      return scan:adjoint(scan(images[1])):totable()
    end
    assert.same(numeric.run_with_threads(1, apply_normal_operator), numeric.run_with_threads(3, apply_normal_operator))
    options.precision = "float32"
    local rounded = radon(options)(images)
    assert.equal("float64", rounded:dtype())
    assert.same(scan(images:cast "float32"):totable(), rounded:totable())
  end)

  it("stays within its arrays for arbitrary view coefficients", function()
    local core_ops, rng = require "bgi.core.ops", bgi.rng(4)
    local extreme_values = bgi.tensor { 0, 0, 1, -1, 0.3, 40, 1e-30, -1e9, 1e38, math.huge, 0 / 0 }
    local views = extreme_values:take(rng:integer(1, #extreme_values, { 6000 }):totable()):reshape { -1, 6 }
    numeric.run_for_each_isa(function()
      for _, dtype in ipairs { "float32", "float64" } do
        local sinogram = core_ops.radon(bgi.ones({ 5, 19 }, dtype), views:cast(dtype), 21)
        assert.same({ 5, 19 }, core_ops.radon_adjoint(sinogram, views:cast(dtype), 5, 19):shape())
        assert.same({ 5, 19 }, core_ops.radon_backproject(sinogram, views:cast(dtype), 5, 19):shape())
      end
    end)
  end)

  it("rejects invalid geometry and mismatched inputs", function()
    for pattern, changes in pairs {
      ["did you mean 'angles_deg'"] = { angles = { 0 } },
      ["angles_deg%[1%] must be a finite number"] = { angles_deg = {} },
      ["a list of at most"] = { angles_deg = bgi.zeros { 2, 2 } },
      ["contains NaN"] = { angles_deg = bgi.tensor { 0 / 0 } },
      ["at most 16384 each"] = { detectors = 1 << 40 },
      ["requires both"] = { source_distance = 100 },
      ["outside the image"] = { source_distance = 5, detector_distance = 5 },
      ["pixels apart"] = { detector_spacing = 1e-6 },
      ["must be within"] = { detector_center = 1e12 },
      ["the image must be 8x9 .* but is 9x8"] = {},
    } do
      numeric.assert_fails(pattern, function()
        local options = { size = { 8, 9 }, angles_deg = { 0, 30 }, detectors = 5 }
        for name, value in pairs(changes) do
          options[name] = value
        end
        radon(options)(bgi.zeros { 9, 8 })
      end)
    end
    numeric.assert_fails("must be 2x5 %(angles by detectors%), but is 5x2", function()
      radon({ size = { 8, 9 }, angles_deg = { 0, 30 }, detectors = 5 }):adjoint(bgi.zeros { 5, 2 })
    end)
  end)
end)

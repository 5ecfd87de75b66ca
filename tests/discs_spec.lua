-- Limited-angle scans of discs. The phantoms are drawn and projected here, independently of the library's simulator.

local bgi = require "bgi"
local calibration = require "bgi.apps.limited_angle.calibration"
local grid = require "bgi.apps.limited_angle.grid"
local numeric = require "numeric"
local shell = require "shell"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local PIXEL_SIZE, CENTER, RADIUS = 0.1483223, { 1.2, -0.8 }, 34.8

local function draw_disc(radius)
  local image = bgi.draw.ellipse(bgi.zeros { 512, 512 }, { center = CENTER, radius = radius, pixel_size = PIXEL_SIZE })
  local function cut_hole(draw_shape, options)
    options.value, options.pixel_size = 0, PIXEL_SIZE
    draw_shape(image, options)
  end
  cut_hole(bgi.draw.ellipse, { center = { -13, 12 }, radius = { 9, 6 }, angle_deg = 30 })
  cut_hole(bgi.draw.rectangle, { center = { 14, 5 }, sides = { 10, 16 }, angle_deg = 15 })
  cut_hole(bgi.draw.ellipse, { center = { -2, -17 }, radius = 6 })
  return image
end

local function simulate_scan(image, first, last)
  local angles = bgi.linspace(first, last, last - first + 1)
  local paths = bgi.forward.radon {
    size = { 512, 512 },
    pixel_size = PIXEL_SIZE,
    angles_deg = angles,
    detectors = 560,
    detector_spacing = 0.2,
    source_distance = 410.66,
    detector_distance = 143.08,
    precision = "float32",
  } (image)
  local readings = 0.015 + 0.046 * paths - 0.00018 * paths ^ 2
  return { sinogram = readings + 0.006 * bgi.rng(1):normal(paths:shape()), angles_deg = angles }, paths
end

local function encode_element(kind, bytes)
  return ("<I4s4"):pack(kind, bytes) .. ("\0"):rep(- #bytes % 8)
end

-- Encodes a struct or a matrix of doubles in version 5 of MATLAB's format.
local function encode_matlab(name, value)
  local class, size, parts = 2, { 1, 1 }, {}
  if type(value) == "table" then
    local names = {}
    for field, inner in pairs(value) do
      names[#names + 1], parts[#parts + 1] = ("c32"):pack(field), encode_matlab("", inner)
    end
    table.insert(parts, 1, ("<I2I2I4"):pack(5, 4, 32) .. encode_element(1, table.concat(names)))
  else
    local matrix = bgi.tensor(value):rank() == 2 and value or bgi.tensor(value):reshape { 1, -1 }
    for i, number in ipairs(matrix:transpose():reshape { -1 }:totable()) do
      parts[i] = ("<d"):pack(number)
    end
    class, size, parts = 6, matrix:shape(), { encode_element(9, table.concat(parts)) }
  end
  local header = encode_element(6, ("<I4I4"):pack(class, 0)) .. encode_element(5, ("<i4i4"):pack(size[1], size[2]))
    .. encode_element(1, name)
  return encode_element(14, header .. table.concat(parts))
end

local function write_matlab(path, name, value)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(("c124"):pack "MATLAB 5.0 MAT-file", "\0\1IM", encode_matlab(name, value)))
  return path
end

local function save_scan(path, scan, parameters)
  parameters = parameters or {}
  parameters.angles = scan.angles_deg
  return write_matlab(path, "CtDataLimited", { sinogram = scan.sinogram, parameters = parameters })
end

local image = draw_disc(RADIUS)
local truth, scan, true_paths = bgi.greater(image, 0.5), simulate_scan(image, 340, 380)

-- Each tolerance is absolute, in mm. One relative to the radius would accept a center of (0, 0).
local function assert_disc_located(x, y, radius)
  assert.near(CENTER[1], x, 0.05)
  assert.near(CENTER[2], y, 0.05)
  assert.near(RADIUS, radius, 0.05)
end

describe("a scan of a disc", function()
  it("gives the disc's center and radius, and the path lengths through its rim", function()
    local disc, paths, misfit = calibration.locate_disc("test", scan)
    assert_disc_located(disc.x, disc.y, disc.radius)
    assert.has_error(function() assert_disc_located(0, 0, disc.radius) end)
    local short = bgi.greater(true_paths, 10) * bgi.less(true_paths, 25)
    assert.near(1, ((paths * short):sum() / (true_paths * short):sum()):item(), 0.01)
    assert.is_true(misfit < 0.4)
  end)

  it("is sorted along its arc, for any order and wrapping of its angles", function()
    local directory <close> = shell.make_directory()
    local reverse = { -1, 1, -1 }
    local reversed = { sinogram = scan.sinogram:slice(reverse), angles_deg = scan.angles_deg:slice(reverse) }
    reversed.angles_deg = reversed.angles_deg - 360 * bgi.greater_equal(reversed.angles_deg, 360)
    local loaded = bgi.discs.read(save_scan(directory.path .. "/scan.mat", reversed))
    assert_close(scan.angles_deg, loaded.angles_deg, 1e-9)
    assert_close(scan.sinogram, loaded.sinogram, 0)
  end)

  it("is rejected with the cause when invalid", function()
    local directory <close> = shell.make_directory()
    local path, sinogram, angles = directory.path .. "/scan.mat", scan.sinogram, scan.angles_deg
    for pattern, case in pairs {
      ["span at least 25 degrees"] = { sinogram = sinogram, angles_deg = angles * math.pi / 180 },
      ["jump from 360 to 371"] = { sinogram = sinogram, angles_deg = angles + 10 * bgi.greater(angles, 360) },
      ["must be 41x560 .* but is 560x41"] = { sinogram = sinogram:transpose(), angles_deg = angles },
      ["NaN"] = { sinogram = sinogram:clone():set(3, 7, 0 / 0), angles_deg = angles },
    } do
      assert_fails(pattern, function()
        bgi.discs.read(save_scan(path, case))
      end)
    end
    assert_fails("distanceSourceOrigin is 300", function()
      bgi.discs.read(save_scan(path, scan, { distanceSourceOrigin = 300 }))
    end)
    assert_fails("CtDataLimited or CtDataFull .* holds other", function()
      bgi.discs.read(write_matlab(path, "other", sinogram))
    end)
    for _, readings in ipairs { bgi.exp(-sinogram), 0 * sinogram, 1000 * sinogram, 0.1 * sinogram } do
      assert_fails("must be %-log of the transmitted fraction", function()
        calibration.locate_disc("test", { sinogram = readings, angles_deg = angles })
      end)
    end
  end)
end)

describe("training pairs of discs", function()
  local holes, simulate_input = bgi.discs.pairs(16)

  it("have holes inside the rim, and are reused as mirror images", function()
    local fields = holes:fields()
    assert.same({ 32, 128, 128 }, fields:shape())
    assert.equal(0, (fields * bgi.greater(grid.RADII, 0.95)):max():item())
    assert.same({ 0, 1 }, { fields:min():item(), fields:max():item() })
    assert_close(fields[1]:slice({}, { -1, 1, -1 }), fields[2], 0)
  end)

  it("contain a reconstruction of their own holes", function()
    for index = 1, 8 do
      local coarse = bgi.downsample(holes:get(index), 2)
      local reconstruction = simulate_input(holes:get(index), bgi.rng(index), index):slice({}, {}, { 1, 4 }):mean(3)
      assert.is_true((reconstruction - coarse):norm():item() < 0.7 * coarse:norm():item())
    end
  end)
end)

describe("discs.score", function()
  it("matches a manual calculation", function()
    local draws = bgi.tensor { { 1, 1, 1, 0, 0, 1 }, { 1, 1, 1, 0, 0, 1 }, { 1, 0, 0, 0, 0, 1 } }
    local fit = bgi.fit { method = "test", draws = draws }
    local metrics = bgi.discs.score(fit, bgi.tensor { 1, 1, 0, 0, 0, 0 })
    assert.near((2 * 2 - 2 * 0) / math.sqrt(4 * 2 * 2 * 4), metrics.matthews, 1e-12)
    assert.near(math.sqrt(1 / 3) / 2, metrics.sd_wrong, 1e-12)
    assert.near(math.sqrt(1 / 3) / 4, metrics.sd_right, 1e-12)
    assert.near((3 + 0.5 + 1.5) / 8, metrics.auc, 1e-12)
    assert.is_nil(bgi.discs.score(fit, draws[1]).auc)
    assert_fails("only 0 and 1", function()
      bgi.discs.score(fit, bgi.full({ 6 }, 255))
    end)
  end)
end)

describe("the limited-angle experiment", function()
  local function sample_scan(sampled_scan)
    return bgi.discs.sample(bgi.load_model(bgi.asset "limited_angle.safetensors"), sampled_scan, { draws = 2 })
  end

  it("is within 1.5 times its stated errors, and identical at any thread count #long", function()
    local directory <close> = shell.make_directory()
    save_scan(directory.path .. "/scan.mat", scan)
    local result = directory:bgi { "run", "limited_angle", "--data", "scan.mat", "--out", "out", "--draws", 2,
      "--threads", 3 }
    assert.equal(0, result.status, result.err)
    assert.is_nil(result.err:find "not using", result.err)
    local fit = bgi.load_fit(directory.path .. "/out")
    assert.is_true(fit.trusted)
    -- Near the manual's figures at 40 degrees: a Matthews correlation of 0.986 for simple shapes, for which 1.5 times
    -- the error is 0.979, spread ratios of 0.89 and 1.22, and misfits of at most 0.30 and 0.27 mm.
    assert.is_true(bgi.discs.score(fit, truth).matthews > 0.98)
    -- The squared error of the mean of 2 calibrated draws is 1 + 1/2 times the posterior variance.
    local spread_ratio = (fit:mean() - truth):norm():item() / fit:sd():norm():item() / math.sqrt(1 + 1 / 2)
    assert.near(math.log(1.01), math.log(spread_ratio), math.log(1.5))
    local diagnostics = fit.diagnostics
    assert.is_true(diagnostics.misfit_mm < 1.5 * 0.29 and diagnostics.rim_misfit_mm < 1.5 * 0.27)
    assert_disc_located(diagnostics.disc_x_mm, diagnostics.disc_y_mm, diagnostics.disc_diameter_mm / 2)
    bgi.random.seed(1)
    assert_close(sample_scan(scan):mean(), bgi.load(directory.path .. "/out/mean.npy"), 0)
  end)

  it("does not trust a disc with a pin of another material #long", function()
    local pin = { center = { 0, 20 }, radius = 3, value = 3, pixel_size = PIXEL_SIZE }
    local with_pin = bgi.draw.ellipse(image:clone(), pin)
    assert.matches("more than acrylic and air", table.concat(sample_scan((simulate_scan(with_pin, 10, 40))).warnings))
  end)

  it("has an SD that covers its error where walls lie along the unscanned directions #long", function()
    local slots = bgi.zeros { 512, 512 }
    bgi.draw.ellipse(slots, { center = CENTER, radius = RADIUS, pixel_size = PIXEL_SIZE })
    for index, half_length in ipairs { 15, 21, 19, 23, 14 } do
      local center = { CENTER[1] + 3 * (-1) ^ index, CENTER[2] + 9.5 * (index - 3) }
      bgi.draw.ellipse(slots, { center = center, radius = { half_length, 3 }, value = 0, pixel_size = PIXEL_SIZE })
    end
    local model, draw_count = bgi.load_model(bgi.asset "limited_angle.safetensors"), 8
    local fit = bgi.discs.sample(model, (simulate_scan(slots, -15, 15)), { draws = draw_count })
    local ratio = (fit:mean() - bgi.greater(slots, 0.5)):norm():item() / fit:sd():norm():item()
    assert.is_true(ratio / math.sqrt(1 + 1 / draw_count) < 1.5, ratio)
  end)

  it("does not trust the SD of a network that always draws the same holes #long", function()
    local stripes = bgi.greater(bgi.cos(bgi.linspace(-15, 15, 128)), 0):reshape { 128, 1 } * bgi.less(grid.RADII, 0.7)
    local collapsed_model = { measurement_shape = { 64, 64, 8 } }
    function collapsed_model.draw()
      return bgi.stack { stripes }
    end

    local fit = bgi.discs.sample(collapsed_model, (simulate_scan(image, 0, 30)), { draws = 2 })
    assert.is_true((fit:mean() - truth):norm():item() > 2 * fit:sd():norm():item())
    assert.matches("the SD is too small", table.concat(fit.warnings))
  end)

  it("does not trust an ellipse #long", function()
    assert.matches("not a disc", table.concat(sample_scan((simulate_scan(draw_disc { 35, 33.5 }, 0, 60))).warnings))
  end)

  it("finds the cells of a real scan that is cropped to 50 degrees", function()
    if not os.getenv "BGI_DATA" then
      return pending "needs BGI_DATA"
    end
    local path = os.getenv "BGI_DATA" .. "/htc2022/htc2022_tb_full"
    local full, rows = bgi.discs.read(path .. ".mat"), { 301, 401 }
    local fit = sample_scan { sinogram = full.sinogram:slice(rows), angles_deg = full.angles_deg:slice(rows) }
    assert.is_true(fit.trusted)
    assert.is_true(bgi.discs.score(fit, bgi.load(path .. "_recon_fbp_seg.png")).matthews > 0.94)
  end)
end)

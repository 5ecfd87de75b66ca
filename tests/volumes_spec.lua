-- The option `spatial_rank`, in tensor operations, data sets, priors and figures.

local bgi = require "bgi"
local fixtures = require "fixtures"
local numeric = require "numeric"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local VOLUME = { spatial_rank = 3 }

-- The correlation with periodic borders, from its definition.
local function correlate_periodically(volume, weights)
  local sum, sides = 0, weights:shape()
  for index = 0, weights:count() - 1 do
    local tap, shifted = { index // sides[3] // sides[2], index // sides[3] % sides[2], index % sides[3] }, volume
    for axis = 1, 3 do
      shifted = bgi.roll(shifted, sides[axis] // 2 - tap[axis], axis)
    end
    sum = sum + weights:get(tap[1] + 1, tap[2] + 1, tap[3] + 1) * shifted
  end
  return sum
end

describe("an ambiguous shape", function()
  local cubes = bgi.rng(1):normal { 5, 18, 18, 18 }
  for name, call in pairs {
    blur = function() bgi.blur(cubes[1], 1) end,
    stencil = function() bgi.stencil(cubes[1], { { 1, -2, 1 } }) end,
    upsample = function() bgi.upsample(cubes[1]) end,
    downsample = function() bgi.downsample(cubes[1]) end,
    augmentation = function() bgi.dataset(cubes, { augment = { "flip_vertical" } }):fields() end,
    train_diffusion = function() bgi.train_diffusion.trainer { data = cubes } end,
    wgan = function() bgi.wgan.trainer { data = cubes } end,
    gaussian = function() bgi.priors.gaussian { data = cubes } end,
    generic = function() bgi.priors.generic { size = { 18, 18, 18 } } end,
  } do
    it("is an error that names the option: " .. name, function()
      assert_fails("18x18x18 is ambiguous; set spatial_rank = 3 for a volume, or 2", call)
    end)
  end

  it("is an image if the option says so, if it has few channels, or inside a network", function()
    assert_close(bgi.blur(cubes[1]:slice({}, {}, 7), 1), bgi.blur(cubes[1], 1, { spatial_rank = 2 }):slice({}, {}, 7))
    assert.same({ 36, 36, 16 }, bgi.upsample(cubes[1]:slice({}, {}, { 1, 16 })):shape())
    local layer = nn.custom("upsample features", function(x) return bgi.upsample(x) end)
    assert.same({ 36, 36, 18 }, nn.network(layer, { input = { 18, 18, 18 } }).output)
    assert_fails("ambiguous", function() bgi.upsample(cubes[1]) end)
  end)

  it("cannot have more spatial axes than axes, or two different ranks", function()
    assert_fails("spatial_rank is 3, expected at most 2", function() bgi.blur(cubes[1][1], 1, VOLUME) end)
    assert_fails("spatial_rank is 2, expected 3 as in the data set", function()
      bgi.priors.gaussian { data = bgi.dataset(cubes, VOLUME), spatial_rank = 2 }
    end)
  end)
end)

describe("operations on volumes", function()
  local volume = bgi.rng(2):normal { 6, 7, 8, 2 }

  it("apply small, large and position-dependent stencils", function()
    local periodic = { spatial_rank = 3, border = "periodic" }
    for _, sides in ipairs { { 3, 3, 3 }, { 5, 3, 7 } } do
      local weights = bgi.rng(3):normal(sides)
      local expected = correlate_periodically(volume, weights)
      assert_close(expected, bgi.stencil(volume, weights, { border = "periodic" }))
      local varying = weights:reshape { sides[1], sides[2], sides[3], 1, 1, 1 } * volume:slice({}, {}, {}, 2)
      assert_close(expected:slice({}, {}, {}, 1) * volume:slice({}, {}, {}, 2),
        bgi.stencil(volume:slice({}, {}, {}, 1), varying, periodic))
      local channel = volume:slice({}, {}, {}, 1)
      local product = bgi.stencil_matrix(channel:shape(), weights):apply(channel:reshape { -1 })
      assert_close(bgi.stencil(channel, weights):reshape { -1 }, product)
    end
  end)

  it("blur along every spatial axis", function()
    local profile = bgi.exp(-0.5 * (bgi.linspace(-2, 2, 5) / 0.9) ^ 2)
    local weights = profile:reshape { 5, 1, 1 } * profile:reshape { 5, 1 } * profile / profile:sum() ^ 3
    local options = { spatial_rank = 3, radius = 2, border = "periodic" }
    assert_close(correlate_periodically(volume, weights), bgi.blur(volume, 0.9, options))
    assert.is_true(bgi.check_gradient(function(x) return bgi.blur(x, 0.9, options) end, volume).ok)
    assert.is_true(bgi.check_gradient(function(sd) return bgi.blur(volume, sd, options) end, bgi.tensor(0.9)).ok)
    options.spatial_rank = 1
    assert_close(correlate_periodically(volume, weights:sum { 2, 3, keep = true }), bgi.blur(volume, 0.9, options))
  end)

  it("interpolate as one axis after another does, at any border", function()
    local points = bgi.rng(3):uniform(-4, 12, { 3, 40 })
    for _, method in ipairs { "cubic", "linear" } do
      for _, border in ipairs { "zero", "edge", "mirror", "periodic" } do
        local options, slices = { method = method, border = border }, {}
        for index = 1, #volume do
          slices[index] = bgi.interpolate(volume[index], points[2], points[3], options)
        end
        local expected = bgi.interpolate(bgi.stack(slices), points[1], bgi.linspace(1, 40, 40), options)
        options.slices = points[1]
        assert_close(expected, bgi.interpolate(volume, points[2], points[3], options))
      end
    end
  end)

  it("warp by a matrix or by displacements, differentiably", function()
    local permutation = bgi.tensor { { 0, 1, 0, 0 }, { 0, 0, 1, 0 }, { 1, 0, 0, 0 } }
    assert_close(volume:transpose { 3, 1, 2, 4 }, bgi.warp(volume, permutation, { size = { 8, 6, 7 } }))
    local shifts = bgi.tensor({ 1, 0, -2 }):reshape({ 3, 1, 1, 1 }):broadcast { 3, 6, 7, 8 }
    assert_close(bgi.roll(bgi.roll(volume, -1, 1), 2, 3), bgi.warp(volume, shifts, { border = "periodic" }))
    local matrix = permutation + 0.1 * bgi.rng(4):normal { 3, 4 }
    assert.is_true(bgi.check_gradient(function(map) return bgi.warp(volume, map) end, matrix).ok)
    assert.is_true(bgi.check_gradient(function(x) return bgi.warp(x, matrix) end, volume:slice({}, {}, {}, 1)).ok)
  end)

  it("resample along every spatial axis", function()
    local coarse, fine = bgi.downsample(volume, 2, VOLUME), bgi.upsample(volume, 3, VOLUME)
    assert.same({ { 3, 3, 4, 2 }, { 18, 21, 24, 2 } }, { coarse:shape(), fine:shape() })
    assert_close(volume:slice({ 3, 4 }, { 5, 6 }, { 7, 8 }):mean { 1, 2, 3 }, coarse:slice(2, 3, 4))
    assert_close(volume, fine:slice({ 1, -1, 3 }, { 2, -1, 3 }, { 3, -1, 3 }))
    assert_close(volume, bgi.downsample(fine, 3, VOLUME))
    local resized = nn.network(nn.resize { 3, 7, 4 }, { input = volume:shape() })(bgi.ones(volume:shape()) *
      volume[1]:slice({}, { 1, 1 }))
    assert_close(volume[1]:slice({}, { 1, 1 }):broadcast { 3, 7, 4, 2 }, resized, 1e-6)
  end)
end)

describe("data sets of volumes", function()
  it("flip and turn each slice, and reverse the slices", function()
    local volumes = bgi.rng(4):normal { 3, 5, 4, 4 }
    for name, axis in pairs { flip_depth = 1, flip_vertical = 2, flip_horizontal = 3 } do
      local data = bgi.dataset(volumes, { spatial_rank = 3, augment = { name } })
      assert_close(bgi.flip(data:get(1), axis), data:get(2))
    end
    local generators = { "flip_depth", "flip_vertical", "quarter_turns" }
    local data = bgi.dataset(volumes, { spatial_rank = 3, augment = generators })
    assert.equal(32, data:count())
    assert_close(data:get(1):transpose { 1, 3, 2 }, data:get(5))
    assert_close(data:take(bgi.linspace(1, 32, 32):totable()), data:fields(), 1e-6)
    assert_fails("'flip_depth' requires spatial_rank = 3", function()
      bgi.dataset(volumes, { augment = { "flip_depth" } }):fields()
    end)
  end)

  it("cut patches from volumes of different sizes", function()
    local volumes = { fixtures.make_ramp { 5, 6, 12 }, fixtures.make_ramp { 12, 6, 7 } + 1000 }
    local data = bgi.dataset(volumes, { spatial_rank = 3, patch = { 4, 5, 6 }, count = 20 })
    local fields = data:fields()
    assert.same({ 20, 4, 5, 6 }, fields:shape())
    assert.same({ 72, 42 },
      { fields:get(1, 2, 1, 1) - fields:get(1, 1, 1, 1), fields:get(20, 2, 1, 1) - fields:get(20, 1, 1, 1) })
    assert.equal(0, bgi.equal(fields:reshape { -1, 1 }, data:validation():reshape { -1 }):sum():item())
  end)
end)

describe("priors on volumes", function()
  local _, get_path = fixtures.set_up_directory()

  it("penalize the variation along spatial axes alone", function()
    local field = bgi.linspace(0, 2, 3):broadcast { 5, 5, 3 }
    local function compute_penalty(spatial_rank)
      local options = { size = { 5, 5, 3 }, weight = 1, smoothing = 1e-12, spatial_rank = spatial_rank }
      return -bgi.priors.total_variation(options):log_weight(field):item()
    end
    assert_close({ 50, 0, 0 }, { compute_penalty(3), compute_penalty(2), compute_penalty() }, 1e-9)
  end)

  it("learn to denoise along each axis, and keep their rank in files, fits and resizing #long", function()
    local data = bgi.dataset(500, function(rng)
      return bgi.blur(rng:normal { 9, 10, 8 }, 1.5, { spatial_rank = 3, border = "periodic" })
    end, VOLUME)
    local trainer = bgi.train_diffusion.trainer { data = data, widths = { 16, 16 }, batch = 4, rounds = 600 }
    while not trainer:done() do
      trainer:step()
    end
    trainer:model():save(get_path "prior.safetensors")
    local prior = bgi.load_model(get_path "prior.safetensors")
    assert.equal("number", type(prior.scaling.centre))
    local x, rng = prior:encode(data:get(501)), bgi.rng(5)
    local squared_error = ((prior:denoise(x + 0.5 * rng:normal(x:shape()), 0.5) - x) ^ 2):mean():item()
    assert.is_true(squared_error < 0.04, squared_error) -- independent voxels would give 0.125
    local response = bgi.grad(function(noisy) return prior:denoise(noisy, 0.5):slice(5, 5, 5) end)(x)
    for _, neighbor in ipairs { { 4, 5, 5 }, { 5, 4, 5 }, { 5, 5, 4 } } do
      assert.is_true(response:get(table.unpack(neighbor)) > 0.2 * response:get(5, 5, 5))
    end
    assert.same({ 5, 12, 7 }, prior:resize({ 5, 12, 7 }):denoise(bgi.zeros { 5, 12, 7 }, 1):shape())
    assert_fails("expected { slices, rows, columns }", function() prior:resize { 8, 8 } end)
    local noise = bgi.noise.gaussian { sd = 0.01 }
    local posterior = bgi.posterior { prior = prior, forward = bgi.tensor, noise = noise, data = data:get(501) }
    assert.equal(3, posterior:sample({ method = "moment_matching", draws = 2, steps = 4 }).spatial_rank)
  end)

  it("scale each channel, and resize the position channels of aligned volumes", function()
    local fields = bgi.rng(6):normal { 12, 6, 5, 4, 2 } + bgi.linspace(0, 9, 4):reshape { 4, 1 }
    fields = bgi.maximum(fields, 0) * bgi.tensor { 1, 100 }
    local trainer = bgi.train_diffusion.trainer { data = fields, spatial_rank = 3, widths = { 8, 8 }, batch = 2 }
    trainer:step()
    local prior = trainer:model():resize { 7, 7, 3 }
    assert.same({ 1, 1, 1, 2 }, bgi.tensor(prior.scaling.half_range):shape())
    assert.is_true(prior:decode(prior:denoise(-9 * bgi.ones { 7, 7, 3, 2 }, 0.1)):min():item() > -1e-4)
  end)

  it("get 3-D convolutions as the default networks of a GAN", function()
    local trainer = bgi.wgan.trainer { data = bgi.rng(7):normal { 4, 17, 18, 16 }, spatial_rank = 3, batch = 2 }
    trainer:step()
    local prior = trainer:model()
    assert.same({ 1, 17, 18, 16 }, prior:draw(1):shape())
    assert.equal(5, prior.generator.weights["6.weight"]:rank())
    assert.equal("number", type(prior.scaling.centre))
    assert.equal(3, prior.spatial_rank)
  end)
end)

describe("figures of volumes", function()
  local _, get_path = fixtures.set_up_directory()
  local volume = fixtures.make_ramp { 5, 6, 3 }

  local function assert_same_figure(name, image, options)
    bgi.plot.map(get_path "expected.png", image, options)
    assert_close(bgi.load(get_path "expected.png"), bgi.load(get_path(name)), 0)
  end

  it("show three orthogonal slices", function()
    local expected = bgi.full({ 12, 9 }, 0 / 0):set({ 1, 6 }, { 1, 3 }, volume[2])
    expected:set({ 8, 12 }, { 1, 3 }, volume:slice({}, 6)):set({ 1, 6 }, { 5, 9 }, volume:slice({}, {}, 1):transpose())
    bgi.plot.map(get_path "volume.png", volume, { spatial_rank = 3, slices = { 2, 6, 1 } })
    assert_same_figure("volume.png", expected)
    assert_fails("expected three indices within 5x6x3", function()
      bgi.plot.map(get_path "volume.png", volume, { spatial_rank = 3, slices = { 1, 1, 4 } })
    end)
    assert_fails("set spatial_rank = 3", function() bgi.plot.map(get_path "volume.png", bgi.ones { 9, 9, 9 }) end)
  end)

  it("are drawn by a saved fit, also after loading", function()
    bgi.fit({ method = "test", draws = bgi.stack { volume - 1, volume + 1 }, spatial_rank = 3 }):save(get_path "first")
    bgi.load_fit(get_path "first"):save(get_path "fit")
    assert_same_figure("fit/mean.png", volume, { title = "posterior mean", spatial_rank = 3 })
  end)
end)

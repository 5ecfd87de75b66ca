-- Trained denoisers against exact ones, and what a diffusion prior records of its data.

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local training = require "training"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local FIXTURE_DIRECTORY = debug.getinfo(1, "S").source:match "^@(.*/)" .. "fixtures/"

local function train(options)
  options.widths, options.precision = options.widths or { 16, 16 }, "float32"
  return training.run_to_completion(bgi.train_diffusion.trainer(options))
end

local function compute_rms(x)
  return math.sqrt((x * x):mean():item())
end

local function denoise_batch(prior, batch, sigma)
  return bgi.compile(function(x) return prior:denoise(x, sigma) end)(bgi.each(batch))
end

---The exact denoiser of N(mean, factor' factor), on rows.
local function denoise_gaussian(rows, mean, factor, sigma)
  local covariance = bgi.matmul(factor:transpose(), factor)
  return mean + bgi.matmul(rows - mean, bgi.solve(covariance + sigma ^ 2 * bgi.eye(#covariance), covariance))
end

---Checks that the distance from the exact denoiser is at most `tolerance` times the error of the exact one.
local function assert_near_gaussian_denoiser(prior, factor, tolerance)
  local rng, zeros = bgi.rng(5), bgi.zeros(prior.shape)
  local mean = prior:encode(zeros):reshape { -1 }
  factor = factor * (prior:encode(zeros + 1):reshape { -1 } - mean)
  for _, sigma in ipairs { 0.1, 0.5, 2 } do
    local clean = mean + bgi.matmul(rng:normal { 64, #factor }, factor)
    local noisy = clean + sigma * rng:normal(clean:shape())
    local exact = denoise_gaussian(noisy, mean, factor, sigma)
    local actual = denoise_batch(prior, noisy:reshape { 64, table.unpack(prior.shape) }, sigma):reshape { 64, -1 }
    local ratio = compute_rms(actual - exact) / compute_rms(exact - clean)
    assert(ratio < tolerance, ("sigma %g: the relative distance is %g"):format(sigma, ratio))
  end
end

---A factor of the correlation 0.8^(row distance + column distance).
local function make_image_factor(rows, columns)
  local function make_axis_factor(size)
    local indices = bgi.linspace(1, size, size)
    return bgi.cholesky(0.8 ^ bgi.abs(indices - indices:reshape { size, 1 })):transpose()
  end
  local product = make_axis_factor(rows):reshape { rows, 1, rows, 1 }
    * make_axis_factor(columns):reshape { 1, columns, 1, columns }
  return product:reshape { rows * columns, rows * columns }
end

local function draw_inclusion(rng)
  local first = rng:integer(2, 5)
  return bgi.ones({ 12, 12 }):set({ first, first + 5 }, { 3, rng:integer(7, 10) }, 100)
end

describe("a diffusion prior on vectors", function()
  it("has the denoiser of a Gaussian with more dimensions than its network", function()
    local factor = make_image_factor(1, 150)
    local prior = train { data = bgi.matmul(bgi.rng(1):normal { 4000, 150 }, factor), rounds = 50 }
    assert.is_nil(prior.bounds)
    assert.is_nil(prior.phases)
    assert_near_gaussian_denoiser(prior, factor, 0.35)
  end)

  it("has the denoiser and the weights of a mixture", function()
    local data = bgi.dataset(4000, function(rng)
      return (rng:uniform() < 0.8 and 1 or -1) + 0.2 * rng:normal { 2 }
    end)
    local prior = train { data = data, rounds = 1000, widths = { 32, 32 } }
    local rng, sigma = bgi.rng(2), 0.4
    local clean = data:validation()
    local noisy = prior:decode(prior:encode(clean) + sigma * rng:normal(clean:shape()))
    local variance = 0.2 ^ 2 + (sigma * bgi.tensor(prior.scaling.half_range)) ^ 2
    local mode = bgi.tanh((noisy / variance):sum { 2, keep = true } + math.log(4) / 2)
    local exact = mode + 0.2 ^ 2 / variance * (noisy - mode)
    local actual = prior:decode(denoise_batch(prior, prior:encode(noisy), sigma))
    assert(compute_rms(actual - exact) < 0.25 * compute_rms(exact - clean))

    local draws = prior:draw(2000, rng)
    local signs = bgi.sign(draws:sum { 2, keep = true })
    assert.near(0.8, (signs:mean():item() + 1) / 2, 0.04)
    assert.near(0.2, compute_rms(draws - signs), 0.02)
  end)

  it("stops early on a small set, and its draws are not copies", function()
    local rows = bgi.rng(1):normal { 44, 8 }
    local prior, trainer = train { data = rows, rounds = 2500, widths = { 32, 32 } }
    local scores = trainer.history.validation.score
    assert(trainer.round < 1000 and prior.training.round < trainer.round)
    assert(scores[#scores] > 1.05 * prior.training.validation_loss)
    local function compute_nearest_distance(draws)
      return (draws:reshape { -1, 1, 8 } - rows):norm(3):min(2):mean():item()
    end
    local expected = compute_nearest_distance(bgi.rng(2):normal { 500, 8 })
    assert.near(expected, compute_nearest_distance(prior:draw(500, bgi.rng(3))), 0.15 * expected)
  end)

  it("does not stop for a rise of the validation loss that a few examples cause", function()
    local trainer = bgi.train_diffusion.trainer { data = bgi.rng(1):normal { 50, 2 }, widths = { 4 } }
    local function is_stopped(rises)
      trainer.history.validation = { round = bgi.linspace(1, 20, 20):totable() }
      trainer.history.best = { round = 1, losses = bgi.ones({ 64 }):totable() }
      trainer.history.latest = { round = 20, losses = (1 + rises):totable() }
      return trainer:done()
    end
    assert.is_false(is_stopped(bgi.zeros({ 64 }):set({ 1, 2 }, 1.6)))
    assert.is_true(is_stopped(0.05 + 0.05 * bgi.rng(2):normal { 64 }))
  end)

  it("takes scalars, tables and constant data", function()
    for _, shape in ipairs { {}, { 1 }, { 12, 3 } } do
      local prior = train { data = bgi.rng(1):normal { 50, table.unpack(shape) }, rounds = 2 }
      assert.same({ 3, table.unpack(shape) }, prior:draw(3):shape())
    end
    for _, shape in ipairs { { 3 }, { 8, 8 } } do
      local prior = train { data = bgi.full({ 2, table.unpack(shape) }, 7), rounds = 2 }
      assert_close(bgi.full({ 1, table.unpack(shape) }, 7), prior:draw(1), 0)
    end
  end)
end)

describe("a diffusion prior on images", function()
  it("trained on crops has the denoiser of a Gaussian field, at larger and odd sizes too", function()
    local images = bgi.matmul(bgi.rng(1):normal { 2000, 256 }, make_image_factor(16, 16)):reshape { -1, 16, 16 }
    local prior = train { data = images, crop = 12, batch = 16, rounds = 400 }
    assert.is_nil(prior.model.position)
    assert_near_gaussian_denoiser(prior, make_image_factor(16, 16), 0.3)
    assert_near_gaussian_denoiser(prior:resize { 13, 27 }, make_image_factor(13, 27), 0.3)
    assert.has_error(function()
      assert_near_gaussian_denoiser(train { data = images, rounds = 1 }, make_image_factor(16, 16), 0.3)
    end)
  end)

  it("learns aligned two-phase fields on a log scale from crops", function()
    local prior = train { data = bgi.dataset(500, draw_inclusion), scale = "log", crop = 8, batch = 16, rounds = 400 }
    assert.same({ 1, 100 }, prior.phases)
    assert_close(bgi.tensor { 1, 100 }, prior:decode(bgi.tensor(prior.bounds)), 1e-9)
    local encoded = prior:encode(prior.validation)
    assert.near(0, encoded:mean():item(), 0.02)
    assert.near(prior.sigma_data, encoded:sd():item(), 0.02)
    local draws = bgi.log(prior:draw(64, bgi.rng(1))) / math.log(100)
    assert(bgi.minimum(draws, 1 - draws):mean():item() < 0.01)
    assert(draws:slice({}, {}, 1):mean():item() < 0.02 and draws:slice({}, { 5, 7 }, { 3, 7 }):mean():item() > 0.98)
    assert.same({ 1, 9, 20 }, prior:resize({ 9, 20 }):draw(1):shape())
  end)

  it("bounds only the channels and the sides that saturate", function()
    local images = bgi.maximum(bgi.rng(1):normal { 40, 8, 8, 2 }, bgi.tensor { 0, -100 })
    local prior = train { data = images, rounds = 1 }
    local low, high = prior:decode(prior.bounds[1]):reshape { 2 }, prior.bounds[2]
    assert.near(0, low:get(1), 1e-12)
    assert.same({ -math.huge, math.huge }, { low:get(2), high:min():item() })
  end)

  it("has a denoiser whose gradient matches finite differences", function()
    local prior = train({ data = bgi.rng(1):normal { 40, 8, 8 }, rounds = 30 }):resize { 9, 11 }
    local rng = bgi.rng(2)
    local x, weights, direction = rng:normal { 9, 11 }, rng:normal { 9, 11 }, rng:normal { 9, 11 }
    local function project(point)
      return (prior:denoise(point, 0.3) * weights):sum()
    end
    local difference = (project(x + 1e-2 * direction) - project(x - 1e-2 * direction)) / 2e-2
    assert_close(difference, (bgi.grad(project)(x) * direction):sum(), 1e-3)
  end)
end)

describe("train_diffusion", function()
  for _, case in ipairs { { { 3 } }, { { 8, 9, 3 } }, { { 8, 8, 8, 3 }, 2 }, { { 8, 8, 7, 3 }, 3 } } do
    local shape, spatial_rank = table.unpack(case)
    it("does not depend on the units and offsets of fields of shape " .. table.concat(shape, "x"), function()
      local units, offsets = bgi.tensor { 1e-19, 1e4, 1 }, bgi.tensor { 0, -3e4, 1e9 }
      local fields = bgi.rng(1):gamma(2, { 60, table.unpack(shape) })
      local function draw(data)
        return train({ data = data, rounds = 10, batch = 4, spatial_rank = spatial_rank }):draw(2, bgi.rng(2))
      end
      assert_close(draw(fields), (draw(offsets + units * fields) - offsets) / units, 1e-3)
    end)
  end

  for name, data in pairs { images = bgi.dataset(50, draw_inclusion), vectors = bgi.rng(1):normal { 50, 5 } } do
    it("resumes to the same bytes, and saves and loads " .. name, function()
      local directory <close> = shell.make_directory()
      local options = { data = data, rounds = 30, batch = 4 }
      local expected = train(options)
      local interrupted, resumed = bgi.train_diffusion.trainer(options), bgi.train_diffusion.trainer(options)
      for _ = 1, 26 do
        interrupted:step()
      end
      interrupted:save(directory.path .. "/checkpoint.safetensors")
      resumed:resume(directory.path .. "/checkpoint.safetensors")
      training.run_to_completion(resumed):save(directory.path .. "/prior.safetensors")
      local loaded = bgi.load_model(directory.path .. "/prior.safetensors")
      assert_close(expected:draw(2, bgi.rng(1)), loaded:draw(2, bgi.rng(1)), 0)
      assert_close(expected.validation, loaded.validation, 0)
      assert.same({ expected.phases, expected.bounds }, { loaded.phases, loaded.bounds })
    end)
  end

  it("reuses the cache and a pretrained file until the data change", function()
    local directory <close> = shell.make_directory()
    local function run_script(seed, extra_options)
      directory:write("script.lua", ([[
        local bgi = require "bgi"
        local data = bgi.rng(%d):normal { 20, 8, 8 }
        local prior = bgi.train_diffusion { data = data, rounds = 3, widths = { 4 }, out = "out", %s }
        print(prior:draw(1, bgi.rng(1)):sum(), prior.validation ~= nil)]]):format(seed, extra_options or ""))
      local result = directory:bgi { "script.lua" }
      assert.equal(0, result.status, result.err)
      return result
    end
    local first, second = run_script(1), run_script(1)
    assert.matches("using the network trained earlier", second.err)
    assert.equal(first.out, second.out)
    assert(#directory:read "out/learned-samples.png" > 0)
    local pretrained = run_script(1, "pretrained = 'out/model.safetensors', store_validation = false")
    assert.same({ "", (first.out:gsub("true", "false")) }, { pretrained.err, pretrained.out })
    assert.matches("the training data differ", run_script(2, "pretrained = 'out/model.safetensors'").err)
  end)

  it("loads the files of format 2", function()
    for _, name in ipairs { "image", "vector", "volume" } do
      local prior = bgi.load_model(FIXTURE_DIRECTORY .. "diffusion-" .. name .. "-2.safetensors")
      local expected = bgi.load(FIXTURE_DIRECTORY .. "diffusion-" .. name .. "-2.npy")
      local noisy = prior:encode(prior.validation[1]) + 0.5 * bgi.rng(1):normal(prior.shape)
      assert_close(expected, prior:decode(prior:denoise(noisy, 0.5)), 1e-4)
    end
  end)

  it("names the cause of bad input", function()
    local images = bgi.rng(1):normal { 20, 8, 8 }
    assert_fails("log scale needs positive", function() train { data = images, scale = "log" } end)
    assert_fails("widths has 0 elements", function() train { data = images, widths = {} } end)
    local prior = train { data = images, rounds = 1 }
    assert_fails("x has shape 8x9, expected 8x8", function() prior:denoise(bgi.zeros { 8, 9 }, 1) end)
    assert_fails("expected { rows, columns }", function() prior:resize { 8 } end)
    assert_fails("expected a prior on images", function() train({ data = images[1], rounds = 1 }):resize { 8, 8 } end)
    local with_background = train { data = images + 1e3 * bgi.rng(2):normal { 8, 8 }, rounds = 1 }
    assert_fails("static background", function() with_background:resize { 9, 9 } end)
  end)
end)

describe("priors.generic", function()
  local function compute_error_ratio(prior, clean, noise_sd)
    local noisy = prior:encode(clean) + noise_sd * bgi.rng(1):normal(prior.shape)
    return compute_rms(prior:denoise(noisy, noise_sd) - prior:encode(clean)) / noise_sd
  end
  local image = bgi.draw.ellipse(bgi.linspace(0.1, 0.3, 45):broadcast { 37, 45 }:clone(), { radius = 11, value = 0.8 })

  it("denoises an image of odd size, and each channel separately", function()
    assert(compute_error_ratio(bgi.priors.generic { size = { 37, 45 } }, image, 0.2) < 0.25)
    local channels = bgi.stack({ image, 1 - image }):transpose { 2, 3, 1 }
    assert(compute_error_ratio(bgi.priors.generic { size = { 37, 45, 2 } }, channels, 0.2) < 0.25)
  end)

  it("maps its range on a linear or a log scale", function()
    local size = { 37, 45 }
    local expected = bgi.priors.generic({ size = size }):encode(image)
    assert_close(expected, bgi.priors.generic({ size = size, range = { -5, 15 } }):encode(20 * image - 5), 1e-9)
    local log_prior = bgi.priors.generic { size = size, range = { 1, 100 }, scale = "log" }
    assert_close(expected, log_prior:encode(100 ^ image), 1e-9)
    assert.is_nil(log_prior.bounds)
    assert_fails("range is { 1, 0 }", function() bgi.priors.generic { size = size, range = { 1, 0 } } end)
    assert_fails("size is 8", function() bgi.priors.generic { size = { 8 } } end)
  end)

  it("was trained on the images of experiments/dead_leaves.lua", function()
    local stored = bgi.load_model(bgi.asset "generic.safetensors").recipe.data
    local draw_dead_leaves = dofile "experiments/dead_leaves.lua"
    local data = bgi.dataset(stored.count, function(rng) return draw_dead_leaves(rng, stored.shape[1]) end)
    assert_close(bgi.tensor(stored.probe), bgi.tensor(data:compute_identity().probe), 1e-4)
  end)
end)

describe("optim.muon", function()
  it("steps along the gradient's singular vectors with nearly equal singular values", function()
    local singular_values = bgi.exp(bgi.linspace(0, -4, 16))
    for _, gradient in ipairs { bgi.pad(bgi.eye(16) * singular_values, { { 0, 8 } }), bgi.eye(16) * singular_values } do
      local optimizer, weights = bgi.optim.muon(), { matrix = bgi.variable(0 * gradient) }
      local state = optimizer:start(weights)
      bgi.compile(function(input) optimizer:update(weights, state, { matrix = input }, 0.2) end)(gradient)
      local diagonal = -weights.matrix:sum(1)
      assert(diagonal:min():item() > 0.65 and diagonal:max():item() < 1.25)
      assert_close(diagonal:norm(), weights.matrix:norm(), 1e-9)
    end
  end)
end)

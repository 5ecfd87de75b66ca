-- The conditional diffusion model of parameters and fields.

local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"
local system = require "bgi.core.system"

local NOISE = bgi.noise.gaussian { sd = 0.1 }

-- Trains in another process, whose cache is private, and loads the saved model.
local function train_model(directory, options, measurement)
  local result = directory:bgi { "-e", ([[
    local model = bgi.train_conditional_diffusion { widths = { 32, 32 }, out = false, %s }
    model:save "model.safetensors"
    bgi.save("draws.npy", model:draw(%s, 8, bgi.rng(1)))
  ]]):format(options, measurement or "{ 1 }") }
  assert(result.status == 0, result.err)
  return bgi.load_model(directory.path .. "/model.safetensors"), result.err
end

describe("bgi.train_conditional_diffusion", function()
  it("learns a bimodal posterior, and its saved model gives the same draws #long", function()
    local directory <close> = shell.make_directory()
    local model = train_model(directory, [[
      data = bgi.rng(1):uniform(-2, 2, { 4000, 1 }), forward = bgi.abs, noise = bgi.noise.gaussian { sd = 0.1 },
      rounds = 600,
    ]])
    inference.assert_near(bgi.load(directory.path .. "/draws.npy"), model:draw({ 1 }, 8, bgi.rng(1)), 0)
    -- The exact posterior is an equal mixture of N(-1, 0.1^2) and N(1, 0.1^2).
    local fit = model:sample({ 1 }, { draws = 1000, seed = 1 })
    assert.near(0.5, bgi.greater(fit:draws(), 0):mean():item(), 0.12)
    assert.near(1, bgi.abs(fit:draws()):mean():item(), 0.05)
    assert.near(0.1, bgi.abs(fit:draws()):sd():item(), 0.04)
    inference.assert_trusted(fit)
    assert.equal("conditional diffusion", fit.method)
    assert.is_false(model:sample({ 9 }, { draws = 10 }).trusted)
  end)

  it("learns the posterior of a field from a measurement on another grid #long", function()
    local directory <close> = shell.make_directory()
    -- A field is a + b * ramp with standard normal a and b, and the measurement is a with noise.
    local model = train_model(directory, [[
      data = bgi.dataset(2000, function(rng)
        return (rng:normal() + rng:normal() * bgi.linspace(-1, 1, 9)):broadcast { 8, 9 }
      end),
      forward = function(field) return field:mean() end, noise = bgi.noise.gaussian { sd = 0.1 }, rounds = 200,
    ]])
    local fit = model:sample(1, { seed = 1 })
    local sd = bgi.sqrt(0.01 / 1.01 + bgi.linspace(-1, 1, 9) ^ 2):broadcast { 8, 9 }
    inference.assert_maps_match(bgi.full({ 8, 9 }, 1 / 1.01), sd, fit, 0.25)
  end)

  it("learns the posterior of an image with a U-Net #long", function()
    local directory <close> = shell.make_directory()
    local model = train_model(directory, [[
      data = bgi.rng(1):normal { 200, 8, 9 }, forward = bgi.tensor, noise = bgi.noise.gaussian { sd = 1 },
      network = "unet", rounds = 100, batch = 8,
    ]], "bgi.ones { 8, 9 }")
    inference.assert_near(bgi.load(directory.path .. "/draws.npy"), model:draw(bgi.ones { 8, 9 }, 8, bgi.rng(1)), 0)
    local y = bgi.rng(2):normal { 8, 9 } * math.sqrt(2)
    local deviations = model:draw(y, 16, bgi.rng(3)) - y / 2
    assert.near(math.sqrt(0.5), math.sqrt((deviations ^ 2):mean():item()), 0.1)
    assert.near(0, (deviations * y):mean():item() / 2, 0.08)
  end)

  it("chooses a U-Net for an image of high rank, whatever the grid of the measurement", function()
    local directory <close> = shell.make_directory()
    local model = train_model(directory, [[
      data = bgi.rng(1):normal { 6, 9, 8, 2 }, forward = function(x) return x:sum() end, rounds = 1, batch = 2,
    ]])
    assert.equal("denoising_unet", model.generator.layers.type)
    assert.same({ 8, 9, 8, 2 }, bgi.load(directory.path .. "/draws.npy"):shape())
  end)

  it("ignores the missing entries of a measurement #long", function()
    local directory <close> = shell.make_directory()
    local model = train_model(directory, [[
      data = bgi.rng(1):normal { 4000, 2 }, forward = bgi.tensor, noise = bgi.noise.gaussian { sd = 0.5 },
      missing = true, rounds = 300,
    ]], "{ 1, 1 }")
    model.forward, model.noise = bgi.tensor, bgi.noise.gaussian { sd = 0.5 }
    local fit = model:sample({ 0 / 0, 1 }, { seed = 1 })
    inference.assert_maps_match(bgi.tensor { 0, 0.8 }, bgi.tensor { 1, math.sqrt(0.2) }, fit, 0.2)
    inference.assert_trusted(fit)
    assert.is_false(model:sample({ 0 / 0, 20 }, { draws = 10 }).trusted)
  end)

  it("learns from the entries that the simulations omit, and rejects others #long", function()
    local directory <close> = shell.make_directory()
    bgi.save(directory.path .. "/x.npy", bgi.rng(1):uniform(-1, 1, { 2000, 1 }))
    local x = bgi.load(directory.path .. "/x.npy")
    bgi.save(directory.path .. "/y.npy", bgi.concat({ bgi.where(bgi.less(x, 0), 0 / 0, x), 0 * x }, 2))
    local model = train_model(directory, 'data = "x.npy", measurements = "y.npy", rounds = 200', "{ 1, 0 }")
    -- A missing first entry means that x is uniform from -1 to 0.
    local draws = model:draw({ 0 / 0, 0 }, 1000, bgi.rng(2))
    assert.near(-0.5, draws:mean():item(), 0.06)
    assert.near(math.sqrt(1 / 12), draws:sd():item(), 0.06)
    assert.is_true(draws:min():item() >= -1)
    inference.assert_error("has 1 NaN entries that were never missing in training", model.draw, model, { 1, 0 / 0 }, 1)
  end)

  it("learns a simulator from stored scalar measurements, and trains on its pairs too #long", function()
    local directory <close> = shell.make_directory()
    local options = [[
      data = bgi.rng(1):normal { 2000, 1 }, rounds = 400, batch = 64,
      measurements = bgi.rng(1):normal { 2000 } + bgi.rng(2):normal { 2000 },
    ]]
    local fit = train_model(directory, options):sample(2, { seed = 1 })
    inference.assert_maps_match(bgi.tensor { 1 }, bgi.tensor { math.sqrt(0.5) }, fit, 0.2)
    assert.equal(2, #system.list(directory.path .. "/cache"))
  end)

  it("keeps the mass that a prior has on its bounds, and puts none on those of a uniform prior", function()
    local directory <close> = shell.make_directory()
    local draws = train_model(directory, [[
      data = bgi.dataset(2000, function(rng) return { rng:uniform(), rng:integer(0, 1) } end),
      forward = function() return 0 end, rounds = 1, batch = 2,
    ]]):draw(0, 1000, bgi.rng(1))
    assert.is_true(draws:min():item() >= 0 and draws:max():item() <= 1)
    local counts = bgi.equal(draws, draws:max(1)):sum(1)
    assert.equal(1, counts:get(1))
    assert.is_true(counts:get(2) > 100)
  end)

  it("focuses its simulations on one measurement, and distrusts any other #long", function()
    local directory <close> = shell.make_directory()
    local model = train_model(directory, [[
      data = bgi.rng(1):uniform(-10, 10, { 20000, 1 }), rounds = 150, batch = 128,
      simulate = function(x, rng)
        local log <close> = io.open("inputs.txt", "a")
        log:write(x:item(), "\n")
        return x + 0.1 * rng:normal()
      end,
      focus = { data = 1, simulations = 400, stages = 2 },
    ]])
    local inputs = bgi.io.array(bgi.load(directory.path .. "/inputs.txt"))
    assert.equal(400, #inputs)
    assert.is_true(bgi.abs(inputs:slice { 201, 400 } - 1):max():item() < 2)
    local fit = model:sample(1, { seed = 1 })
    inference.assert_maps_match(bgi.tensor { 1 }, bgi.tensor { 0.1 }, fit, 0.35)
    inference.assert_trusted(fit)
    inference.assert_warning("focused on another measurement", model:sample(-5, { draws = 10 }))
  end)

  it("takes a stream of pairs, and reuses its training", function()
    local directory <close> = shell.make_directory()
    local options = "pairs = function(rng) local x = rng:normal { 2 } return x, x:sum() end, rounds = 2, batch = 8"
    assert.same({ 3, 2 }, train_model(directory, options):draw(0, 3):shape())
    assert.matches("using the network trained earlier", (select(2, train_model(directory, options))))
  end)

  it("rejects invalid options", function()
    local train = bgi.train_conditional_diffusion
    inference.assert_error("train_conditional_diffusion: expected exactly one of", train, { data = bgi.ones { 9, 2 } })
    inference.assert_error("widths has 0 elements", train, { data = bgi.ones { 9, 2 }, widths = {} })
    local data = bgi.rng(1):normal { 20, 3 }
    inference.assert_error("requires images, but a field has shape 3", train,
      { data = data, forward = bgi.tanh, network = "unet", out = false })
    inference.assert_error("components is 2, which requires complete measurements", train,
      { data = data, forward = bgi.tanh, noise = NOISE, components = 2, missing = true, out = false })
    inference.assert_error("focus.simulations is 400, expected at least 400 for 4 stages, and at most the 18 fields",
      train, { data = data, forward = bgi.tanh, focus = { data = { 0, 0, 0 }, simulations = 400 } })
    inference.assert_error("`focus` requires `simulate` or `forward`", train,
      { data = data, measurements = data, focus = { data = { 0, 0, 0 }, simulations = 400 } })
    inference.assert_error("a measurement holds an infinity", train,
      { data = data, measurements = data / 0, out = false })
  end)
end)

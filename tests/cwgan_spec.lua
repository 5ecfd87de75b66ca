local bgi = require "bgi"
local wgan_gp = require "bgi.train.objectives.wgan_gp"
local numeric = require "numeric"
local energy_score = require "bgi.train.objectives.energy_score"
local shell = require "shell"
local training = require "training"
local tree = require "bgi.util.tree"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local function identity(x)
  return x
end

local function train_model(options)
  return training.run_to_completion(bgi.cwgan.trainer(options))
end

-- x ~ N(0, I) and y = x + noise of SD 0.75: the posterior has mean 0.64 y and SD 0.6.
local function make_options(overrides)
  return tree.merge({
    data = bgi.rng(1):normal { 20000, 2 },
    forward = identity,
    noise = bgi.noise.gaussian { sd = 0.75 },
    latent = 2,
    generator = nn.mlp(2, { widths = { 32 } }),
    critic = nn.mlp(1, { widths = { 16 }, condition = "y" }),
    optimiser = bgi.optim.adam { rate = 1e-2, momentum = 0.9, decay = 0.99 },
    rounds = 60,
  }, overrides or {})
end

local function join_warnings(fit)
  return table.concat(fit.warnings, "\n")
end

describe("the conditional network", function()
  it("recovers the analytic mean and SD of y = x + noise within 5%", function()
    local model = train_model(make_options { rounds = 3000 })
    for _, y in ipairs { bgi.tensor { 1, -1 }, bgi.tensor { -1.5, 0.5 } } do
      local fit = model:sample(y, { draws = 20000 })
      assert.is_true(fit.trusted, join_warnings(fit))
      assert.is_true(((fit:mean() - 0.64 * y):norm() / (0.64 * y):norm()):item() < 0.05)
      assert.is_true(bgi.abs(fit:sd() / 0.6 - 1):max():item() < 0.05)
      assert.equal("most central draw", fit.map_label)
      assert.equal("the conditional network", fit.approximation)
      assert.is_true(fit.timings.sampling_s > 0)
    end
    local calibration = bgi.calibrate {
      fields = bgi.rng(2):normal { 40, 2 },
      draws = 50,
      simulate = function(x, rng)
        return x + 0.75 * rng:normal { 2 }
      end,
      solve = function(y, seed)
        return model:sample(y, { draws = 50, seed = seed })
      end,
    }
    assert.is_true(calibration.passed, join_warnings(calibration))
  end)

  it("learns the same posterior by the adversarial loss alone", function()
    local hidden = nn.sequential { nn.dense(32), nn.leaky_relu() }
    local critic = nn.sequential { nn.concat "y", hidden, hidden, nn.dense(1) }
    local optimizer = bgi.optim.adam { rate = 3e-3 }
    local options = make_options { score = 0, penalty = 0.1, critic = critic, optimiser = optimizer, rounds = 1000 }
    local model = train_model(options)
    local fit = model:sample({ 1, -1 }, { draws = 5000 })
    assert_close({ 0.64, -0.64 }, fit:mean(), 0.2)
    assert_close({ 0.6, 0.6 }, fit:sd(), 0.15)
  end)

  it("learns the same posterior by the score alone, and resumes with no critic", function()
    local directory <close> = shell.make_directory()
    local model, trainer = train_model(make_options { critic = false, rounds = 2000 })
    local fit = model:sample({ 1, -1 }, { draws = 5000 })
    assert_close({ 0.64, -0.64 }, fit:mean(), 0.05)
    assert_close({ 0.6, 0.6 }, fit:sd(), 0.05)
    trainer:save(directory.path .. "/checkpoint.safetensors")
    local resumed = bgi.cwgan.trainer(make_options { critic = false, rounds = 2000 })
    resumed:resume(directory.path .. "/checkpoint.safetensors")
    assert_close(fit:mean(), resumed:model():sample({ 1, -1 }, { draws = 5000 }):mean(), 0)
    assert_fails("there is no loss", function()
      bgi.cwgan.trainer(make_options { critic = false, score = 0 })
    end)
  end)

  it("reports a generator that z does not reach", function()
    local fit = train_model(make_options { generator = nn.dense(2), rounds = 200 }):sample { 1, -1 }
    assert.is_false(fit.trusted)
    assert.matches("spread has collapsed", join_warnings(fit))
  end)

  it("tests the residual of its draws, and attributes a misfit of precise data to the network", function()
    local accurate = train_model(make_options { critic = false, rounds = 500 }):sample { 1, -1 }
    assert.near(1, accurate.diagnostics.residual_ratio, 0.2)
    -- A latent vector of 2 and a layer of 4 cannot reproduce 16 independent elements.
    local data = bgi.rng(1):normal { 2000, 16 }
    local model = train_model(make_options {
      data = data, noise = bgi.noise.gaussian { sd = 0.01 }, generator = nn.mlp(16, { widths = { 4 } }), critic = false,
    })
    local fit = model:sample(data[1], { draws = 64 })
    local expected_ratio = math.sqrt(((fit:draws() - data[1]) ^ 2):mean():item()) / 0.01
    assert.near(expected_ratio, fit.diagnostics.residual_ratio, 1e-6)
    assert_close((data[1] - fit:mean()) / 0.01, fit.measurements[1].scores, 1e-6)
    assert.is_false(fit.trusted)
    assert.matches("the draws miss the data.*conditional network", join_warnings(fit))
    assert.matches("residual", tostring(fit):match "^(.-)the draws miss")
  end)

  it("widens the posterior by the perturbation, whose default is negligible", function()
    local model = train_model(make_options { rounds = 500 })
    local function compute_variance(perturbation)
      return (model:draw({ 0, 0 }, 20000, bgi.rng(1), perturbation):sd(1) ^ 2):mean():item()
    end
    assert.is_true(model.perturbation > 0)
    assert.near(compute_variance(0), compute_variance(), 0.003)
    assert.near(0.64 ^ 2, compute_variance(1) - compute_variance(0), 0.05)
  end)

  it("keeps the best weights when later ones are worse", function()
    local trainer = bgi.cwgan.trainer(make_options { rounds = 400 })
    for _ = 1, 399 do
      trainer:step()
    end
    trainer.state.averaged["4.bias"]:set(bgi.full({ 2 }, 1, "float32"))
    trainer:step()
    local model = trainer:model()
    assert.is_true(model.validation.round < 400)
    assert_close({ 0.64, -0.64 }, model:sample({ 1, -1 }):mean(), 0.15)
  end)

  it("resumes to the same bytes, at another thread count", function()
    local directory <close> = shell.make_directory()
    local uninterrupted = bgi.cwgan.trainer(make_options())
    local checkpoint_path = directory.path .. "/checkpoint.safetensors"
    while not uninterrupted:done() do
      uninterrupted:step()
      if uninterrupted.round == 37 then
        uninterrupted:save(checkpoint_path)
      end
    end
    local resumed = bgi.cwgan.trainer(make_options())
    resumed:resume(checkpoint_path)
    numeric.run_with_threads(3, function()
      while not resumed:done() do
        resumed:step()
      end
      return true
    end)
    for name, trainer in pairs { uninterrupted = uninterrupted, resumed = resumed } do
      trainer:save(("%s/%s-state.safetensors"):format(directory.path, name))
      trainer:model():save(("%s/%s.safetensors"):format(directory.path, name))
    end
    assert.is_true(directory:read "uninterrupted-state.safetensors" == directory:read "resumed-state.safetensors")
    assert.is_true(directory:read "uninterrupted.safetensors" == directory:read "resumed.safetensors")
  end)

  it("regenerates the same draws at each access when they do not fit in memory", function()
    local fields = bgi.rng(1):normal { 20, 40, 40 }
    local generator = nn.sequential { nn.concat "z", nn.dense(1600) }
    local options = { data = fields, measurements = fields:mean(3), generator = generator, rounds = 1, batch = 2 }
    local model = train_model(options)
    local fit = model:sample(fields[1]:mean(2), { draws = 11000 })
    assert.same(fit:draws(3):totable(), fit:draws(3):totable())
    assert_close(model:sample(fields[1]:mean(2), { draws = 2000 }):sd(), fit:sd(), 0.1)
  end)
end)

describe("the energy score", function()
  it("is the unbiased estimate over all pairs of draws", function()
    for count = 2, 5 do
      local draws, truth, expected = bgi.rng(count):normal { count, 9 }, bgi.rng(9):normal { 9 }, 0
      local function compute_distance(a, b)
        return (bgi.abs(a - b):sum():item() / 3 + (a - b):norm():item()) / 2
      end
      for i = 1, count do
        expected = expected + compute_distance(draws[i], truth) / count
        for j = 1, i - 1 do
          expected = expected - compute_distance(draws[i], draws[j]) / (count * (count - 1))
        end
      end
      assert.near(expected, energy_score.compute_score(draws, truth):item(), 1e-9)
    end
  end)

  it("has a finite gradient where the draws coincide", function()
    assert.same(bgi.zeros({ 3, 2 }):totable(),
      bgi.grad(energy_score.compute_score)(bgi.ones { 3, 2 }, bgi.ones { 2 }):totable())
  end)
end)

describe("the gradient penalty", function()
  -- d(x, y) = a.x + b.y with |a| = 3 and |b| = 4.
  local function compute_penalty(gradient)
    local fields = bgi.rng(1):normal { 10, 2, 2 }
    local critic = nn.sequential { nn.reshape { 4 }, nn.concat "y", nn.dense(1) }
    local options = { data = fields, measurements = fields:sum(3), critic = critic, gradient = gradient, penalty = 2 }
    local gan = bgi.cwgan.trainer(options).game
    gan.critic.weights["3.weight"]:set(bgi.tensor({ 1.5, 1.5, -1.5, 1.5, 0, 4 }, "float32"):reshape { 6, 1 })
    return bgi.compile(function(x, y, rng)
      return wgan_gp.compute_penalty(gan, gan.critic.weights, { x = x, y = y }, -x, rng)
    end)(fields[1]:cast "float32", bgi.ones({ 2 }, "float32"), bgi.rng(1)):item()
  end

  it("takes its norm over x and y by default, and over x when partial", function()
    assert.near(2 * (5 - 1) ^ 2, compute_penalty(nil), 1e-4)
    assert.near(2 * (3 - 1) ^ 2, compute_penalty "partial", 1e-4)
  end)
end)

describe("training pairs", function()
  it("are simulated anew for every batch", function()
    local call_count, options = 0, make_options { rounds = 2, batch = 8 }
    options.forward, options.noise = nil, nil
    local trainer = bgi.cwgan.trainer(tree.merge(options, {
      data = bgi.rng(1):normal { 20, 2 },
      simulate = function(x, rng)
        call_count = call_count + 1
        return x + rng:normal { 2 }
      end,
    }))
    call_count = 0
    trainer:step()
    assert.equal(2 * 8, call_count)
  end)

  it("pass the index of each field to `simulate`", function()
    for _, stream in ipairs { false, true } do
      local options = make_options { rounds = 2, batch = 8 }
      options.forward, options.noise = nil, nil
      options.data = bgi.dataset(50, function(_, index)
        return { index, 0 }
      end, { stream = stream })
      options.simulate = function(x, rng, index)
        assert.equal(x:get(1), index)
        assert.equal("integer", math.type(index))
        return x + rng:normal { 2 }
      end
      train_model(options)
    end
  end)

  it("can be scalars, with a constant among the measurements", function()
    local x = bgi.rng(1):normal { 5000 }
    local y = bgi.stack({ 1e6 * (x + 0.75 * bgi.rng(2):normal { 5000 }), bgi.full({ 5000 }, 7) }):transpose()
    local fit = train_model { data = x, measurements = y, rounds = 400, latent = 1 }:sample { 1e6, 7 }
    assert.near(0.64, fit:mean():item(), 0.1)
    assert.near(0.6, fit:sd():item(), 0.1)
  end)

  it("are regenerated for each batch when they do not fit in memory", function()
    local generated_count = 0
    local data = bgi.dataset(1 << 30, function(rng)
      generated_count = generated_count + 1
      return rng:normal { 2 }
    end)
    local trainer = bgi.cwgan.trainer(make_options { data = data, batch = 8 })
    generated_count = 0
    trainer:step()
    assert.equal(2 * 8, generated_count)
  end)

  it("keep the components that exceed the noise, and no others", function()
    local mixing = bgi.rng(3):normal { 2, 30 }
    local model = train_model(make_options {
      data = bgi.rng(1):normal { 2000, 2 },
      components = true,
      rounds = 1,
      forward = function(x)
        return bgi.matmul(x, mixing)
      end,
    })
    assert.same({ 30, 2 }, model.encoding.axes:shape())
    local y = bgi.matmul(bgi.rng(4):normal { 4000, 2 }, mixing) + 0.75 * bgi.rng(5):normal { 4000, 30 }
    assert_close({ 1, 1 }, require("bgi.conditional.encoding").apply(model.encoding, y):sd(1), 0.06)
  end)

  it("have default networks for every pairing of shapes", function()
    for _, shapes in ipairs {
      { { 5, 7 }, { 3 } },
      { { 37, 33 }, { 37, 33, 2 } },
      { { 37, 33, 2 }, { 5 } },
      { { 4 }, { 35, 36 } },
      { { 34, 34 }, { 36, 40 } },
    } do
      local x, y = bgi.rng(1):normal { 6, table.unpack(shapes[1]) }, bgi.rng(2):normal { 6, table.unpack(shapes[2]) }
      local model = train_model { data = x, measurements = y, rounds = 1, batch = 2, score_draws = 2 }
      local draws = model:draw(y[1], 2, bgi.rng(1), 0)
      assert.same({ 2, table.unpack(shapes[1]) }, draws:shape())
      assert.is_true((draws[1] - draws[2]):norm():item() > 0)
    end
  end)
end)

describe("nn.unet", function()
  it("keeps any size, and lets z and y reach the result, with each kind of block", function()
    for _, block in ipairs { "plain", "residual", "dense" } do
      local layers = nn.unet { size = { 9, 14 }, widths = { 2, 4, 4 }, channels = 3, block = block }
      local network, rng = nn.network(layers, { input = { 9, 14 }, named = { z = { 2 } } }), bgi.rng(1)
      local y, z = rng:normal { 9, 14 }, rng:normal { 2 }
      local result = network(y, { z = z })
      assert.same({ 9, 14, 3 }, result:shape())
      assert.is_true((result - network(y, { z = -z })):norm():item() > 0.1)
      assert.is_true((result - network(-y, { z = z })):norm():item() > 0.1)
    end
  end)
end)

describe("streamed pairs", function()
  local generated_count = 0
  local function make_streamed_options(overrides)
    local options = make_options(overrides)
    options.data, options.forward, options.noise = nil, nil, nil
    options.pairs = options.pairs or function(rng)
      local x = rng:normal { 2 }
      generated_count = generated_count + 1
      return x, x + 0.75 * rng:normal { 2 }
    end
    return options
  end

  it("give the analytic posterior, and each is used in several steps", function()
    generated_count = 0
    local fit = train_model(make_streamed_options { rounds = 300, batch = 64, reuse = 4 }):sample({ 1, -1 },
      { draws = 4000 })
    assert_close({ 0.64, -0.64 }, fit:mean(), 0.12)
    assert_close({ 0.6, 0.6 }, fit:sd(), 0.12)
    assert.near(300 * 64 / 4, generated_count, 500)
  end)

  it("are the same in a resumed run, after the pool has advanced", function()
    local directory <close> = shell.make_directory()
    local overrides, path = { rounds = 24, reuse = 1 }, directory.path .. "/checkpoint.safetensors"
    local uninterrupted, resumed = bgi.cwgan.trainer(make_streamed_options(overrides)),
      bgi.cwgan.trainer(make_streamed_options(overrides))
    for round = 1, 24 do
      uninterrupted:step()
      if round == 20 then
        uninterrupted:save(path)
        resumed:resume(path)
      elseif round > 20 then
        resumed:step()
      end
    end
    assert_close(uninterrupted:model():draw({ 1, 2 }, 5), resumed:model():draw({ 1, 2 }, 5), 0)
  end)

  it("are validated", function()
    local function assert_rejected(pattern, options)
      assert_fails(pattern, function() bgi.cwgan.trainer(options) end)
    end
    assert_rejected("takes no `data`", tree.merge(make_streamed_options(), { data = bgi.ones { 9, 2 } }))
    assert_rejected("reuse = 2 requires `pairs`", make_options { reuse = 2 })
    assert_rejected("the measurement from `pairs`", make_streamed_options { pairs = function() return { 1, 2 } end })
    assert_rejected("a field holds NaN", make_streamed_options { pairs = function() return { 0 / 0, 1 }, 1 end })
    assert_rejected("expected %d as for the first one",
      make_streamed_options { pairs = function(rng) return bgi.ones { rng:integer(1, 3) }, 1 end })
  end)
end)

describe("a saved conditional network", function()
  it("gives the same draws and diagnostics in a new process", function()
    local directory <close> = shell.make_directory()
    local data = bgi.exp(bgi.rng(1):normal { 500, 2 })
    local model = train_model(make_options { data = data, scale = "log", components = 1 })
    model:save(directory.path .. "/model.safetensors")
    local code = [[local fit = bgi.load_model "model.safetensors":sample({ 1, 2 }, { seed = 5, draws = 10 })
      bgi.save("draws.npy", fit:draws()) print(("%.17g"):format(fit.diagnostics.novelty))]]
    local run, fit = directory:bgi { "-e", code }, model:sample({ 1, 2 }, { seed = 5, draws = 10 })
    assert.equal(fit.diagnostics.novelty, tonumber(run.out), run.err)
    assert.same(fit:draws():totable(), bgi.load(directory.path .. "/draws.npy"):totable())
  end)

  it("still loads from format 1", function()
    local fit = bgi.load_model "tests/fixtures/cwgan-1.safetensors":sample({ 1, -1 }, { draws = 4000 })
    assert.is_true(fit.trusted)
    assert_close({ 0.64, -0.64 }, fit:mean(), 0.12)
    assert_close({ 0.6, 0.6 }, fit:sd(), 0.12)
  end)

  it("loads from format 2, with a range for each component and a compressed measurement", function()
    -- x = (u1, 1000 u2) and y = exp(3 (u + noise of SD 0.75)).
    local y = bgi.exp(bgi.tensor { 3, -3 })
    local fit = bgi.load_model "tests/fixtures/cwgan-2.safetensors":sample(y, { draws = 4000 })
    assert_close({ 0.64, -0.64 }, fit:mean() / bgi.tensor { 1, 1000 }, 0.12)
    assert_close({ 0.6, 0.6 }, fit:sd() / bgi.tensor { 1, 1000 }, 0.12)
  end)

  for format = 1, 2 do
    it(("resumes from a checkpoint of format %d, with its best weights and history"):format(format), function()
      local directory <close> = shell.make_directory()
      local fixture_path = ("tests/fixtures/cwgan-checkpoint-%d.safetensors"):format(format)
      local data = bgi.linspace(1, 100, 40):reshape { 20, 2 }
      local options = { data = data, measurements = data, rounds = 30, batch = 4, latent = 2 }
      options.generator, options.critic = nn.dense(2), nn.dense(1)
      local trainer = bgi.cwgan.trainer(options)
      trainer:resume(fixture_path)
      assert.same({ 26, 25 }, { trainer.round, trainer.history.best.round })
      trainer:save(directory.path .. "/resaved.safetensors")
      local stored, resaved = bgi.load(fixture_path).tensors, bgi.load(directory.path .. "/resaved.safetensors").tensors
      assert.same(tree.map(stored, data.totable), tree.map(resaved, data.totable))
      training.run_to_completion(trainer)
      assert.same({ 25, 30 }, trainer.history.validation.round)
    end)
  end

  it("is reused only while the forward model, the noise and the custom layers are the same", function()
    local directory <close> = shell.make_directory()
    directory:write("train.lua", [[local bgi = require "bgi"
      local gain = bgi.nn.custom("gain", function(x) return x * tonumber(arg[4] or 1) end)
      bgi.cwgan { data = bgi.rng(1):normal { 50, 2 }, rounds = 2, pretrained = "model.safetensors",
        generator = bgi.nn.sequential { bgi.nn.mlp(2), gain },
        forward = function(x) return x * tonumber(arg[1]) end, noise = bgi.noise.gaussian { sd = tonumber(arg[2]) },
      }:save(arg[3])]])
    assert.equal(0, directory:bgi { "train.lua", 1, 1, "model.safetensors" }.status)
    assert.equal("", directory:bgi { "train.lua", 1, 1, "same.safetensors" }.err)
    assert.matches("training data differ", directory:bgi { "train.lua", 1.1, 1, "other.safetensors" }.err)
    assert.matches("training data differ", directory:bgi { "train.lua", 1, 1.1, "other.safetensors" }.err)
    assert.matches("custom layer 'gain'", directory:bgi { "train.lua", 1, 1, "other.safetensors", 2 }.err)
  end)
end)

describe("invalid arguments of bgi.cwgan", function()
  it("are named in the error message", function()
    local x = bgi.rng(1):normal { 20, 2 }
    for pattern, options in pairs {
      ["exactly one of"] = { data = x },
      ["20 fields.* but 19 measurements"] = { data = x, measurements = x:slice { 1, 19 } },
      ["NaN"] = { data = x, forward = bgi.log },
      ["did you mean 'gradient'"] = { data = x, measurements = x, gradeint = "full" },
      ["needs `noise`"] = { data = x, measurements = x, components = true },
      ["components is 3, expected at most"] = { data = x, measurements = x, components = 3 },
      ["score_draws must be between"] = { data = x, measurements = x, score_draws = 1 },
      ["has shape 3, expected 2"] = { data = x, measurements = x, generator = nn.dense(3) },
    } do
      assert_fails(pattern, function()
        bgi.cwgan.trainer(options)
      end)
    end
    local model = bgi.load_model "tests/fixtures/cwgan-1.safetensors"
    for pattern, y in pairs { ["has shape 1x2, expected 2"] = { { 1, 2 } }, ["NaN"] = { 1, 0 / 0 } } do
      assert_fails(pattern, function()
        model:sample(y)
      end)
    end
  end)
end)

local bgi = require "bgi"
local fixtures = require "fixtures"
local wgan_gp = require "bgi.train.objectives.wgan_gp"
local numeric = require "numeric"
local training = require "training"
local tree = require "bgi.util.tree"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local function make_options(overrides)
  return tree.merge({
    data = bgi.dataset(64, function(rng) return rng:uniform(1, 2, { 4, 4 }) end),
    latent = 2,
    generator = nn.sequential { nn.dense(8), nn.reshape { 2, 2, 2 }, nn.upsample(), nn.conv(1), nn.tanh() },
    critic = nn.sequential { nn.conv(4), nn.layer_norm(), nn.leaky_relu(), nn.dense(1) },
    rounds = 5,
    batch = 48,
    critic_steps = 2,
  }, overrides or {})
end

local function train_prior(options)
  return training.run_to_completion(bgi.wgan.trainer(options))
end

local function draw_fields(prior)
  return prior:draw(3, bgi.rng(1)):totable()
end

describe("the WGAN-GP objective", function()
  local function compute_critic_gradient(gan, x)
    return bgi.compile(function(example, rng)
      local gradient, losses = wgan_gp.compute_critic_gradient(gan, example, rng)
      return gradient, losses.distance, losses.penalty
    end)({ x = bgi.each(x) }, bgi.rng(1))
  end

  local function create_gan(critic, shape)
    return {
      generator = nn.network(nn.dense(bgi.zeros(shape):count()), { input = { 2 } }),
      critic = nn.network(critic, { input = shape }),
      latent = 2,
      penalty = 10,
    }
  end

  it("has finite gradients where the critic is constant", function()
    local gan = create_gan(nn.sequential { nn.dense(8), nn.silu(), nn.dense(1, { gain = 0 }) }, { 4, 4 })
    local gradient, _, penalty = compute_critic_gradient(gan, bgi.rng(2):normal({ 6, 4, 4 }, "float32"))
    assert.near(10, penalty:item(), 1e-3)
    for name, component in pairs(gradient) do
      assert(component:norm() < math.huge, name)
    end
  end)

  it("gives a linear critic of norm 3 a penalty of 4 lambda", function()
    local gan = create_gan(nn.dense(1), { 2, 4, 4 })
    gan.critic.weights.weight = 3 * gan.critic.weights.weight / gan.critic.weights.weight:norm()
    assert.near(40, select(3, compute_critic_gradient(gan, bgi.rng(2):normal({ 5, 2, 4, 4 }, "float32"))):item(), 1e-4)
  end)

  it("draws one interpolation weight per example", function()
    -- The gradient norm of half the squared norm, between x = 0 and a fake of norm 1, is the weight: uniform on (0, 1).
    local half_square = nn.custom("half square", function(x) return (x * x):sum() / 2 end)
    local gan = create_gan(half_square, { 16 })
    local penalties = bgi.compile(function(x, rng)
      return wgan_gp.compute_penalty(gan, {}, { x = x }, bgi.full({ 16 }, 0.25):cast "float32", rng)
    end)(bgi.each(bgi.zeros({ 4000, 16 }, "float32")), bgi.rng(1))
    local weights = 1 - bgi.sqrt(penalties / 10)
    assert.near(0.5, weights:mean():item(), 0.02)
    assert.near(math.sqrt(1 / 12), weights:sd():item(), 0.01)
  end)

  it("gives an example the same input gradient alone and in a batch", function()
    local layers = nn.sequential { nn.conv(4), nn.instance_norm(), nn.elu(), nn.layer_norm(), nn.dense(1) }
    local critic, x = nn.network(layers, { input = { 4, 4 } }), bgi.rng(1):normal({ 9, 4, 4 }, "float32")
    local input_gradient = bgi.compile(bgi.grad(function(input) return critic(input):sum() end))
    assert_close(input_gradient(x[7]), input_gradient(bgi.each(x))[7], 1e-6)
  end)

  it("has a batch gradient that is the mean of each example's in float64", function()
    local layers = { nn.conv(4, { stride = 2 }), nn.tanh(), nn.dense(6), nn.leaky_relu(), nn.dense(1) }
    local gan, x = create_gan(nn.sequential(layers), { 4, 4 }), bgi.rng(2):normal({ 21, 4, 4 }, "float32")
    local function evaluate_critic(w, input)
      local hidden = bgi.tanh(bgi.conv(input:reshape { 4, 4, 1 }, w["1.weight"], { stride = 2 }) + w["1.bias"])
      hidden = bgi.matmul(hidden:reshape { -1 }, w["3.weight"]) + w["3.bias"]
      return (bgi.matmul(bgi.maximum(hidden, 0.2 * hidden), w["5.weight"]) + w["5.bias"]):sum()
    end
    local loss = bgi.compile(bgi.grad(function(w, real, fake, weight)
      local interpolated = real + weight * (fake - real)
      local input_gradient = bgi.grad(function(input) return evaluate_critic(w, input) end)(interpolated)
      return evaluate_critic(w, fake) - evaluate_critic(w, real) + 10 * (input_gradient:norm() - 1) ^ 2
    end))
    local fakes, mixing_weights = bgi.compile(function(example, rng) -- the same draws, in the same order
      return wgan_gp.generate_field(gan, gan.generator.weights, example, rng), rng:uniform(0, 1, {}, "float32")
    end)({ x = bgi.each(x) }, bgi.rng(1))
    local exact, mean = {}, {}
    for name, weight in pairs(gan.critic.weights) do
      exact[name], mean[name] = weight:cast "float64", 0
    end
    for i = 1, #x do
      for name, component in pairs(loss(exact, x[i]:cast "float64", fakes[i]:cast "float64", mixing_weights:get(i))) do
        mean[name] = mean[name] + component / #x
      end
    end
    local gradient = compute_critic_gradient(gan, x)
    for name, expected in pairs(mean) do
      assert_close(expected, gradient[name], 1e-5, name)
    end
  end)
end)

describe("wgan", function()
  local _, get_path = fixtures.set_up_directory()

  it("learns a correlated normal distribution", function()
    local fields = train_prior {
      data = bgi.dataset(4000, function(rng)
        local a, b = rng:normal(), rng:normal()
        return { 3 + 2 * a, -1 + 0.8 * a + 0.6 * b }
      end),
      latent = 2,
      generator = nn.dense(2, { gain = 0.1 }),
      critic = nn.sequential { nn.dense(32), nn.leaky_relu(), nn.dense(32), nn.leaky_relu(), nn.dense(1) },
      optimiser = bgi.optim.adam { rate = 3e-3 },
      penalty = 0.1,
      rounds = 4000,
      batch = 64,
    }:draw(20000, bgi.rng(1))
    local standardized = (fields - fields:mean(1)) / fields:sd(1)
    assert_close({ 3, -1 }, fields:mean(1), 0.04)
    assert_close({ 2, 1 }, fields:sd(1), 0.08)
    assert.near(0.8, (standardized:slice({}, 1) * standardized:slice({}, 2)):mean():item(), 0.06)
  end)

  it("gives the same bytes on one thread and on two, and others for another seed", function()
    local single_threaded = numeric.run_with_threads(1, function() return draw_fields(train_prior(make_options())) end)
    local multithreaded = numeric.run_with_threads(2, function() return draw_fields(train_prior(make_options())) end)
    assert.same(single_threaded, multithreaded)
    assert.are_not.same(single_threaded, draw_fields(train_prior(make_options { seed = 2 })))
  end)

  it("resumes from a checkpoint to the same bytes, and rejects that of another training", function()
    local first, second = bgi.wgan.trainer(make_options()), bgi.wgan.trainer(make_options())
    first:step()
    first:save(get_path "state.safetensors")
    second:resume(get_path "state.safetensors")
    while not second:done() do
      second:step()
    end
    assert.same(draw_fields(train_prior(make_options())), draw_fields(second:model()))
    assert_fails("batch was 48 and is 8",
      function() bgi.wgan.trainer(make_options { batch = 8 }):resume(get_path "state.safetensors") end)
  end)

  it("trains on fields with a constant border, and on constant fields", function()
    for _, amplitude in ipairs { 0, 1 } do
      local data = bgi.dataset(16,
        function(rng) return bgi.full({ 4, 4 }, 5):set(2, 2, 5 + amplitude * rng:uniform()) end)
      assert(train_prior(make_options { data = data }):draw(4):norm() < math.huge)
    end
  end)

  it("keeps fields positive on a log scale, and rejects data that are not", function()
    local data = bgi.exp(4 * bgi.rng(1):normal { 40, 4, 4 })
    local prior = train_prior(make_options { data = data, scale = "log", generator = nn.dense(16, { gain = 3 }) })
    assert(prior:draw(20):min() > 0)
    assert_fails("log scale needs positive fields",
      function() train_prior(make_options { data = data - 1, scale = "log" }) end)
  end)

  it("learns the same from streamed fields as from those in memory", function()
    local fields = bgi.rng(1):uniform(1, 2, { 50, 4, 4 })
    bgi.save(get_path "fields.npy", fields)
    local streamed = bgi.dataset(get_path "fields.npy", { stream = true })
    assert.same(draw_fields(train_prior(make_options { data = fields })),
      draw_fields(train_prior(make_options { data = streamed })))
    assert.is_nil(streamed.cached_fields)
  end)

  it("reports invalid options and divergence", function()
    assert_fails("did you mean 'latent'", function() train_prior(make_options { latnet = 3 }) end)
    assert_fails("generator: the output has shape 15, expected 4x4",
      function() train_prior(make_options { generator = nn.dense(15) }) end)
    assert_fails("critic: the output has shape 2, expected a scalar",
      function() train_prior(make_options { critic = nn.dense(2) }) end)
    assert_fails("diverged in round", function()
      local trainer = bgi.wgan.trainer(make_options { optimiser = bgi.optim.adam { rate = 1e30 } })
      repeat
        trainer:step()
      until trainer:done()
    end)
  end)
end)

describe("model files", function()
  local get_directory, get_path = fixtures.set_up_directory()
  local FIXTURE_DIRECTORY = "tests/fixtures/"

  it("give the same fields in a new process", function()
    local prior = train_prior(make_options { scale = "log" })
    prior:save(get_path "p.safetensors")
    local run = get_directory():bgi { "-e", "bgi.save('x.npy', bgi.load_model('p.safetensors'):draw(3, bgi.rng(1)))" }
    assert.equal("", run.err)
    assert.same(draw_fields(prior), bgi.load(get_path "x.npy"):totable())
    assert_fails("must end in .safetensors", function() prior:save(get_path "p.json") end)
  end)

  it("of format 1 load completely", function()
    local prior = bgi.load_model(FIXTURE_DIRECTORY .. "prior-1.safetensors")
    -- Its generator is z -> tanh([z1 + 0.5, 2 z2, z1 - z2]), on a log scale from 1 to 100.
    assert_close(10 ^ (1 + bgi.tanh(bgi.tensor { 0.75, -1, 0.75 })), prior:field(bgi.tensor { 0.25, -0.5 }), 1e-6)
    assert.same({ { 4, 3 }, { 4, 2 }, "wgan" },
      { prior.validation:shape(), prior.validation_latents:shape(), prior.recipe.method })

    local options = {
      data = bgi.linspace(1, 100, 120):reshape { 40, 3 },
      latent = 2,
      rounds = 4,
      batch = 4,
      scale = "log",
    }
    options.generator, options.critic = nn.sequential { nn.dense(3), nn.tanh() }, nn.dense(1)
    local trainer = bgi.wgan.trainer(options)
    trainer:resume(FIXTURE_DIRECTORY .. "checkpoint-1.safetensors")
    assert.same({ 2, { 1, 2 } }, { trainer.round, trainer.history.round })
    assert.near(math.log(90.0168) / 2, trainer:model().scaling.centre, 1e-5) -- one range, of the first 36 rows
    trainer:save(get_path "resaved.safetensors")
    local stored = bgi.load(FIXTURE_DIRECTORY .. "checkpoint-1.safetensors").tensors
    local resaved = bgi.load(get_path "resaved.safetensors").tensors
    for name, tensor in pairs(stored) do
      assert.same(tensor:totable(), resaved[name]:totable())
    end
  end)

  it("of format 2 load completely", function()
    -- As prior-1, but linear, with a range for each component.
    local prior = bgi.load_model(FIXTURE_DIRECTORY .. "prior-2.safetensors")
    local output = bgi.tanh(bgi.tensor { 0.75, -1, 0.75 })
    local expected = bgi.tensor { 1, 20, 3 } + bgi.tensor { 2, 10, 0 } * output
    assert_close(expected, prior:field(bgi.tensor { 0.25, -0.5 }), 1e-6)

    local data = bgi.linspace(1, 100, 120):reshape { 40, 3 }
    local options = { data = data, latent = 2, rounds = 4, generator = nn.dense(3), critic = nn.dense(1) }
    local trainer = bgi.wgan.trainer(options)
    trainer:resume(FIXTURE_DIRECTORY .. "checkpoint-2.safetensors")
    assert.equal(2, trainer.round)
  end)

  it("that are damaged give a clear error", function()
    local function assert_load_fails(pattern, corrupt_file)
      local content = bgi.load(FIXTURE_DIRECTORY .. "prior-1.safetensors")
      local header = bgi.json.decode(content.metadata.bgi)
      content.metadata.bgi = corrupt_file(header, content.tensors) or bgi.json.encode(header)
      bgi.save(get_path "bad.safetensors", content)
      assert_fails(pattern, function() bgi.load_model(get_path "bad.safetensors") end)
      assert_fails("bad.safetensors", function() bgi.load_model(get_path "bad.safetensors") end)
    end
    assert_load_fails("description cannot be read", function() return '{"format": 1, "ki' end)
    assert_load_fails("format 3, from a newer bgi", function(header) header.format = 3 end)
    assert_load_fails("do not match its checksum", function(header) header.format = 2 end)
    assert_load_fails("holds a checkpoint, not a model", function(header) header.kind = "checkpoint" end)
    assert_load_fails("'half_range' is missing", function(header) header.scaling.half_range = nil end)
    assert_load_fails("no layer of type 'swish'", function(header) header.generator.layers[2].type = "swish" end)
    assert_load_fails("'1.bias' is missing", function(_, tensors) tensors["generator.1.bias"] = nil end)
    assert_load_fails("has shape 2x3, expected 5x3", function(header) header.latent = 5 end)
    assert_load_fails("holds NaN", function(_, tensors) tensors["generator.1.bias"]:set(1, 0 / 0) end)
    get_directory():write("cut.safetensors", get_directory():read "bad.safetensors":sub(1, -9))
    assert_fails("cut short", function() bgi.load_model(get_path "cut.safetensors") end)
    bgi.save(get_path "other.safetensors", { tensors = { x = bgi.ones { 2 } } })
    assert_fails("not a model that bgi saved", function() bgi.load_model(get_path "other.safetensors") end)
  end)
end)

local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"
local training = require "training"
local tree = require "bgi.util.tree"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local function train_prior(options)
  return training.run_to_completion(bgi.wgan.trainer(options))
end

local function compute_rms(x)
  return math.sqrt((x * x):mean():item())
end

describe("a prior with an encoder", function()
  local mixing = bgi.tensor { { 1, 2, 0, -1, 0.5 }, { 0, 0.3, 0.6, 0.2, -0.4 } }
  local function make_options(overrides)
    return tree.merge({
      data = bgi.dataset(2000, function(rng) return 3 + bgi.matmul(rng:normal { 2 }, mixing) end),
      latent = 2,
      generator = nn.sequential { nn.dense(5) },
      critic = nn.sequential { nn.dense(8), nn.leaky_relu(), nn.dense(1) },
      encoder = nn.sequential { nn.dense(2) },
      optimiser = bgi.optim.adam { rate = 0.02, momentum = 0.9, decay = 0.99 },
      rounds = 1000,
      batch = 16,
      store_validation = 20,
    }, overrides or {})
  end

  it("learns the mean and covariance of a Gaussian, and the latent vector of each held-out field", function()
    local prior = train_prior(make_options())
    local center = prior:field(bgi.zeros { 2 })
    local factor = prior:field(bgi.eye(2)) - center
    assert.near(0, compute_rms(center - 3), 0.05)
    assert.near(0, compute_rms(bgi.matmul(factor:transpose(), factor) - bgi.matmul(mixing:transpose(), mixing)), 0.1)
    assert.same({ 20, 5 }, prior.validation:shape())
    assert.near(0, compute_rms(prior:field(prior.validation_latents) - prior.validation), 0.02)
  end)

  it("stores the generator alone", function()
    local prior = train_prior(make_options { rounds = 3, encoder = true })
    local directory <close> = shell.make_directory()
    prior:save(directory.path .. "/prior.safetensors")
    for name in pairs(bgi.load(directory.path .. "/prior.safetensors").tensors) do
      assert.is_nil(name:find "encoder")
    end
    local restored = bgi.load_model(directory.path .. "/prior.safetensors")
    assert_close(prior:draw(2, bgi.rng(1)), restored:draw(2, bgi.rng(1)), 0)
  end)

  it("rejects an encoder of the wrong size, and `reconstruction` without an encoder", function()
    assert_fails("encoder: the output has shape 3, expected 2",
      function() train_prior(make_options { encoder = nn.dense(3) }) end)
    assert_fails("needs an encoder", function() train_prior(make_options { encoder = false, reconstruction = 1 }) end)
  end)
end)

describe("the layers of a template", function()
  local function apply_layer(layer, x)
    return nn.network(layer, { input = x:shape() })(x)
  end

  it("resize a quadratic exactly, away from the border", function()
    local function make_surface(rows, columns)
      local y = bgi.linspace(0.5, rows - 0.5, rows):reshape { -1, 1 } / rows
      return y ^ 2 - 2 * y * bgi.linspace(0.5, columns - 0.5, columns) / columns
    end
    local resized = apply_layer(nn.resize { 20, 15 }, make_surface(8, 10)):reshape { 20, 15 }
    assert_close(make_surface(20, 15):slice({ 5, 16 }, { 4, 12 }), resized:slice({ 5, 16 }, { 4, 12 }), 1e-5)
  end)

  it("slice and scale channels", function()
    local layers = nn.sequential { nn.slice(2, 3), nn.scale({ 10, 100 }, 1) }
    assert.same({ 21, 301 }, apply_layer(layers, bgi.tensor { 1, 2, 3, 4 }):totable())
    assert.same({ { { 21, 301 } } }, apply_layer(layers, bgi.tensor { { { 1, 2, 3, 4 } } }):totable())
  end)
end)

describe("a template", function()
  for name, angle in pairs { vertical = 90, horizontal = 0 } do
    it("learns a " .. name .. " object that rotates and shifts, in a non-square image", function()
      local data = bgi.dataset(64, function(rng)
        local shape = { radius = { 7, 3 }, center = rng:uniform(-2, 2, { 2 }):totable() }
        shape.angle_deg = angle + rng:uniform(-25, 25)
        return bgi.draw.ellipse(bgi.zeros { 20, 24 }, shape)
      end)
      local generator, encoder = nn.template { examples = data:sample(32), latent = 4, planes = 2 }
      local prior = train_prior {
        data = data,
        latent = 4,
        generator = generator,
        encoder = encoder,
        critic = nn.dense(1),
        optimiser = bgi.optim.adam { rate = 0.02, momentum = 0.9, decay = 0.99 },
        rounds = 150,
        batch = 4,
      }
      local baseline_error = compute_rms(prior.validation - prior.validation:mean(1))
      assert.is_true(compute_rms(prior:field(prior.validation_latents) - prior.validation) < 0.25 * baseline_error)
    end)
  end

  it("rejects examples that are not a batch of images", function()
    assert_fails("batch of images", function() nn.template { examples = bgi.zeros { 4, 4 }, latent = 8 } end)
    assert_fails("above the pose size 3", function() nn.template { examples = bgi.zeros { 2, 4, 4 }, latent = 3 } end)
  end)
end)

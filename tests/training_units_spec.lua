-- What the trainers learn does not depend on units, offsets or the tails of a measurement.

local bgi = require "bgi"
local compression = require "bgi.conditional.compression"
local numeric = require "numeric"
local training = require "training"
local nn = bgi.nn

local assert_close = numeric.assert_close

-- The unit and the offset of each of three quantities.
local UNITS, OFFSETS = bgi.tensor { 1e-19, 1e4, 1 }, bgi.tensor { 0, -3e4, 1e9 }

local function train_conditional(options)
  options.critic, options.latent, options.rounds, options.precision = false, 2, options.rounds or 20, "float32"
  return (training.run_to_completion(bgi.cwgan.trainer(options)))
end

describe("units and offsets", function()
  local background = 1e3 * bgi.rng(3):normal { 9, 9, 1 }
  for name, case in pairs {
    ["the components of a vector"] = { shape = { 3 }, offsets = OFFSETS },
    ["the columns of a table"] = { shape = { 12, 3 }, offsets = OFFSETS },
    ["the channels of an image"] = { shape = { 9, 9, 3 }, offsets = OFFSETS },
    ["an image with a static background"] = {
      shape = { 9, 9, 3 },
      offsets = OFFSETS + UNITS * background,
      reference_offsets = background / 2,
    },
  } do
    local fields = bgi.rng(1):normal { 60, table.unpack(case.shape) }
    local noisy = fields + bgi.rng(2):normal(fields:shape())
    local function convert(values) return values * UNITS + case.offsets end
    local function convert_reference(values) return values + (case.reference_offsets or 0) end
    local function assert_equivalent(reference, draws)
      assert_close(reference - (case.reference_offsets or 0), (draws - case.offsets) / UNITS, 2e-3)
    end

    it("of " .. name .. " do not change a prior", function()
      local function draw_fields(data)
        local trainer = bgi.wgan.trainer { data = data, rounds = 5, batch = 8, precision = "float32",
          generator = nn.dense(fields[1]:count()), critic = nn.sequential { nn.dense(4), nn.tanh(), nn.dense(1) } }
        return training.run_to_completion(trainer):draw(4, bgi.rng(1))
      end
      assert_equivalent(draw_fields(convert_reference(fields)), draw_fields(convert(fields)))
    end)

    it("of " .. name .. " do not change a conditional network", function()
      local function draw_fields(to_units)
        local generator = nn.sequential { nn.dense(8), nn.mlp(fields[1]:count(), { widths = { 8 } }) }
        local model = train_conditional {
          data = to_units(fields), measurements = to_units(noisy), generator = generator, batch = 8,
        }
        return model:draw(to_units(noisy[1]), 4, bgi.rng(1), 0)
      end
      assert_equivalent(draw_fields(convert_reference), draw_fields(convert))
    end)
  end

  -- x is standard normal and y = x + noise of SD 0.75: the posterior has mean 0.64 y and SD 0.6.
  local function draw_field(rng) return rng:normal { 3 } * UNITS + OFFSETS end
  local function add_noise(x, rng) return x + 0.75 * UNITS * rng:normal { 3 } end
  for name, options in pairs {
    forward = {
      data = bgi.dataset(4000, draw_field),
      forward = function(x) return x end,
      noise = bgi.noise.gaussian { sd = 0.75 * UNITS },
    },
    simulate = { data = bgi.dataset(4000, draw_field), simulate = add_noise },
    pairs = {
      pairs = function(rng)
        local x = draw_field(rng)
        return x, add_noise(x, rng)
      end,
    },
  } do
    it("leave the analytic posterior with `" .. name .. "`", function()
      options.rounds, options.generator = 600, nn.mlp(3, { widths = { 32 } })
      options.components, options.optimiser = name == "forward", bgi.optim.adam { rate = 1e-2, momentum = 0.9 }
      options.critic, options.latent = false, 4
      local fit = training.run_to_completion(bgi.cwgan.trainer(options)):sample(UNITS + OFFSETS, { draws = 4000 })
      assert_close(bgi.full({ 3 }, 0.64), (fit:mean() - OFFSETS) / UNITS, 0.12)
      assert_close(bgi.full({ 3 }, 0.6), fit:sd() / UNITS, 0.12)
      assert.is_true(fit.trusted, fit.warnings[1])
    end)
  end

  it("leave a constant component exactly constant", function()
    local fields = bgi.rng(1):normal { 40, 2 }:set({}, 2, 2 ^ -60)
    local draws = training.run_to_completion(bgi.wgan.trainer { data = fields, rounds = 2, batch = 4 }):draw(2)
    assert.same({ 2 ^ -60, 2 ^ -60 }, draws:slice({}, 2):totable())
  end)
end)

describe("a heavy-tailed measurement", function()
  -- y = f(x + 0.1 e) for a monotonic f: at y = f(u) the posterior has mean u / 1.01 and SD 0.0995.
  for name, transform in pairs {
    ["that is log-normal"] = function(u) return bgi.exp(3 * u) end,
    ["that is negative, with an offset"] = function(u) return 1e6 - bgi.exp(3 * u) end,
    ["with two tails"] = function(u) return bgi.exp(5 * u) - bgi.exp(-5 * u) end,
  } do
    it(name .. " is resolved at every magnitude", function()
      local fields = bgi.rng(1):normal { 8000, 1 }
      local measurements = transform(fields + 0.1 * bgi.rng(2):normal { 8000, 1 })
      local model = train_conditional {
        data = fields,
        measurements = measurements,
        generator = nn.mlp(1, { widths = { 32 } }),
        optimiser = bgi.optim.adam { rate = 1e-2, momentum = 0.9, decay = 0.99 },
        rounds = 1500,
      }
      for _, u in ipairs { -1.5, 0.2, 1.5 } do
        local fit = model:sample(transform(bgi.tensor { u }))
        assert.near(u / 1.01, fit:mean():item(), 0.05)
        assert.near(0.0995, fit:sd():item(), 0.03)
        assert.is_true(fit.trusted, fit.warnings[1])
      end
    end)
  end

  it("is distinguished from light tails, and from a sparse signal on a noisy background", function()
    local rng, count = bgi.rng(1), 4000
    local function is_compressed(values, has_gaussian_noise)
      return compression.fit(values:reshape { count, 1 }, has_gaussian_noise) ~= nil
    end
    local normal, uniform = rng:normal { count }, rng:uniform(0, 1, { count })
    assert.is_false(is_compressed(normal) or is_compressed(uniform) or is_compressed(bgi.log(uniform)))
    assert.is_false(is_compressed(bgi.less(uniform, 0.05)))
    assert.is_false(is_compressed(100 * bgi.less(uniform, 0.1) + normal, true))
    assert.is_true(is_compressed(10 ^ (6 * uniform)))
    assert.is_true(is_compressed(normal / rng:normal { count }))
    assert.is_true(is_compressed(normal:clone():set(7, 1e12)))
  end)
end)

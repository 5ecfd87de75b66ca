-- A cached or pretrained network is reused only for the same data, forward model, noise and custom layers.

local bgi = require "bgi"
local fixtures = require "fixtures"

-- Calls `train(0)`, and then prints whether `train(0)` and `train(1)` reuse that network.
local SCRIPT = [[
local bgi = require "bgi"
local arrays = require "bgi.tensor.arrays"
local nn, trainer = bgi.nn, require "bgi.train.trainer"
local create_trainer, training_count = trainer.new, 0
function trainer.new(...)
  training_count = training_count + 1
  return create_trainer(...)
end
local function make_options(edit)
  local function make_data(count, change)
    return bgi.dataset(count, function(rng, index) return change(rng:uniform(1, 2, { 16 }), index) end)
  end
  local rows, noise = bgi.rng(1):uniform(1, 2, { 2000, 16 }), bgi.noise.gaussian { sd = 0.1 }
  return { OPTIONS }
end
local function train(edit, pretrained)
  local options = make_options(edit)
  options.rounds, options.batch, options.out, options.pretrained = 1, 2, false, pretrained
  local is_conditional = options.forward or options.simulate or options.measurements or options.pairs
  options.generator = options.generator or nn.dense(options.pairs and 1 or 16)
  options.critic = not is_conditional and nn.dense(1)
  local previous_count = training_count
  local model = bgi[is_conditional and "cwgan" or "wgan"](options)
  return training_count == previous_count, model
end
select(2, train(0)):save "network.safetensors"
print((train(0)), (train(1)))
os.execute "rm -r cache"
print((train(0, "network.safetensors")), (train(1, "network.safetensors")))
]]

describe("a stored network", function()
  local get_directory, get_path = fixtures.set_up_directory()

  local function run_case(options)
    get_directory():write("s.lua", (SCRIPT:gsub("OPTIONS", function() return options end)))
    local result = get_directory():bgi { "s.lua" }
    assert(result.status == 0, result.err)
    return result.out
  end

  for name, options in pairs {
    ["one cell of a late example"] =
    "data = make_data(2000, function(x, i) return i == 1777 and x:set(3, x:get(3) + 0.01 * edit) or x end)",
    ["a held-out example of a function"] = "data = make_data(99, function(x, i) return i == 120 and x + edit or x end)",
    ["the last row"] = "data = rows:set(2000, 5, 1.5 + 0.01 * edit)",
    ["a held-out row"] = "data = rows:set(arrays.subsample_indices(2000, 200)[9], 5, 1.5 + 0.01 * edit)",
    ["one row of a streamed set"] = "data = bgi.dataset(rows:set(777, 5, 1.5 + 0.01 * edit), { stream = true })",
    ["small values on a log scale"] = "scale = 'log', data = rows:set(7, 1, 1e-20):set(9, 1, 1e-19 * (1 + edit))",
    ["a component in small units"] = "data = rows:set({}, 1, 1e-19 * (rows:slice({}, 1) - 1.5) * (1 + edit))",
    ["values beside a large offset"] = "data = 1e9 + rows:set(7, 1, 1.5 + 0.1 * edit)",
    ["a rare regime of the forward model"] =
    "data = rows, noise = noise, forward = function(x) return bgi.minimum(x, 2 - 0.003 * edit) end",
    ["the noise"] = "data = rows, forward = bgi.exp, noise = bgi.noise.gaussian { sd = 0.1 + 0.001 * edit }",
    ["one stored measurement"] = "data = rows, measurements = rows:clone():set(1999, 2, 1.5 + 0.01 * edit)",
    ["a simulation of one field"] =
    "data = rows, simulate = function(x, rng, i) return x + rng:normal { 16 } + (i == 900 and edit or 0) end",
    ["a rare pair"] = "pairs = function(rng) local x = rng:uniform() return x, x < 0.05 and edit or x end",
    ["a far regime of a custom layer"] = [[data = rows,
      generator = nn.sequential { nn.dense(16), nn.custom("clip", function(x) return bgi.minimum(x, 20 + edit) end) }]],
  } do
    it("is not reused after a change to " .. name, function()
      assert.equal("true\tfalse\ntrue\tfalse\n", run_case(options))
    end)
  end

  for name, options in pairs {
    ["the last bit of one cell"] = "data = rows:set(9, 9, 1.5 + edit * 2 ^ -23)",
    ["a branch that no sample reaches"] =
    "pairs = function(rng) local x = rng:uniform() return x, x < 1e-9 and edit or x end",
  } do
    it("misses the cache, but still matches as pretrained, after a change to " .. name, function()
      assert.equal("true\tfalse\ntrue\ttrue\n", run_case(options))
    end)
  end

  it("does not resume from the checkpoint of other data", function()
    local function create_trainer(shift)
      local data = bgi.dataset(500, function(rng, index) return rng:normal { 2 } + (index == 400 and shift or 0) end)
      return bgi.wgan.trainer { data = data, rounds = 2 }
    end
    create_trainer(0):save(get_path "checkpoint.safetensors")
    create_trainer(0):resume(get_path "checkpoint.safetensors")
    assert.error_matches(function() create_trainer(1):resume(get_path "checkpoint.safetensors") end,
      "differ among examples 399 to 400")
  end)

  it("is kept in the output directory when the cache cannot be written", function()
    get_directory():write("cache", "a regular file")
    local code = "bgi.options() print(#bgi.wgan { data = bgi.rng(1):normal { 30, 2 }, rounds = 2, out = %s }:draw(3))"
    assert.equal("3\n", get_directory():bgi { "-e", code:format "false" }.out)
    assert.equal("3\n", get_directory():bgi { "-e", code:format "'out'" }.out)
    assert.matches("trained earlier, out/cache/", get_directory():bgi { "-e", code:format "'out'" }.err)
  end)

  it("is rejected after a flip of any one bit", function()
    local model = bgi.load_model "tests/fixtures/prior-1.safetensors"
    model:save(get_path "model.safetensors")
    local bytes = get_directory():read "model.safetensors"
    for offset = 1, #bytes do
      local flipped = string.char(bytes:byte(offset) ~ 1 << offset % 8)
      get_directory():write("damaged.safetensors", bytes:sub(1, offset - 1) .. flipped .. bytes:sub(offset + 1))
      assert.is_false(pcall(bgi.load_model, get_path "damaged.safetensors"), offset)
    end
  end)
end)

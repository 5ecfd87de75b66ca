local bgi = require "bgi"
local numeric = require "numeric"
local shell = require "shell"

-- The class is 0 or 1, and the input is the class plus unit Gaussian noise. So the exact logit is input - 1/2.
local function make_options(noise_sd)
  return {
    network = bgi.nn.dense(1),
    simulate = function(rng) return bgi.tensor { rng:integer(0, 1) } end,
    prepare = function(class, rng) return { input = class + noise_sd * rng:normal { 1 }, class = class } end,
    loss = function(logit, example) return (bgi.softplus(logit) - example.class * logit):sum() end,
    optimiser = bgi.optim.adam { rate = 0.05, momentum = 0.9 },
    rounds = 300,
    batch = 32,
    out = false,
  }
end

describe("bgi.train_supervised", function()
  local progress = require "bgi.util.progress"
  before_each(function() stub(progress, "note") end)
  after_each(function() progress.note:revert() end)

  it("learns the exact posterior from a log loss, and reuses a stored network only for the same examples", function()
    local directory <close> = shell.make_directory()
    local model, path = bgi.train_supervised(make_options(1)), directory.path .. "/model.safetensors"
    assert.near(-0.5, model.network(bgi.tensor { 0 }):item(), 0.15)
    assert.near(1.5, model.network(bgi.tensor { 2 }):item(), 0.15)
    model.validation.score = -1 -- marks the stored copy
    model:save(path)
    numeric.assert_close(model.network(bgi.tensor { 2 }), bgi.load_model(path).network(bgi.tensor { 2 }), 0)
    for noise_sd, is_reused in pairs { [1] = true, [2] = false } do
      local options = make_options(noise_sd)
      options.pretrained = path
      assert.equal(is_reused, bgi.train_supervised(options).validation.score == -1)
    end
  end)

  it("rejects an example without an input", function()
    local options = make_options(1)
    options.prepare = function(class) return { class = class } end
    numeric.assert_fails("field 'input'", function() bgi.train_supervised(options) end)
  end)
end)

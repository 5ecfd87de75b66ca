local bgi = require "bgi"
local create_job = require "constant_objective"
local fixtures = require "fixtures"
local load_or_train = require "bgi.train.load_or_train"
local trainers = require "bgi.train.trainer"
local training = require "training"

describe("an objective defined in its own file", function()
  local _, get_path = fixtures.set_up_directory()
  local data = bgi.dataset(3 + bgi.rng(1):normal { 200, 1 })

  it("converges to the minimizer of its loss, and records that loss by name", function()
    local model, trainer = training.run_to_completion(trainers.new(create_job { data = data }))
    assert.near(data:fields():mean():item(), model.value, 0.05)
    assert.equal(400, #trainer.history.loss)
    assert.near(data:fields():sd():item() ^ 2, bgi.tensor(trainer.history.loss):slice({ 301, 400 }):mean():item(), 0.1)
  end)

  it("has no options of a critic", function()
    assert.error_matches(function() create_job { data = data, critic_steps = 1 } end, "unknown option 'critic_steps'")
  end)

  it("stops early and returns the best weights, also after resuming from a checkpoint", function()
    local options = { data = data, validation_target = 1 } -- the weight passes 1 on its way from 0 to 3
    local model, trainer = training.run_to_completion(trainers.new(create_job(options)))
    assert.same({ 25, 50, 75 }, { table.unpack(trainer.history.validation.round, 1, 3) })
    assert.equal(model.validation.round + 50, trainer.round)
    assert.equal(math.min(table.unpack(trainer.history.validation.score)), math.abs(model.value - 1))

    local interrupted, resumed = trainers.new(create_job(options)), trainers.new(create_job(options))
    for _ = 1, trainer.round - 10 do
      interrupted:step()
    end
    interrupted:save(get_path "checkpoint.safetensors")
    resumed:resume(get_path "checkpoint.safetensors")
    assert.equal(model.value, training.run_to_completion(resumed).value)
    assert.equal(trainer.round, resumed.round)
  end)

  it("gets figures, and is restored from a pretrained file", function()
    local options = { data = data, validation_target = 1, out = get_path "out", train = true }
    local model = load_or_train(create_job(options))
    assert.equal(3, bgi.load(get_path "out/losses.png"):rank())
    assert.equal(3, bgi.load(get_path "out/validation.png"):rank())
    options.train, options.pretrained = false, get_path "out/model.safetensors"
    local restored = load_or_train(create_job(options))
    assert.equal(model.value, restored.value)
    assert.is_nil(restored.validation)
  end)
end)

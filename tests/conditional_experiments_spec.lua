-- The experiments of the conditional network, with their shipped networks.

local bgi = require "bgi"
local distributions = dofile "experiments/toy_distributions.lua"
local rectangles = dofile "experiments/rectangles.lua"
local shell = require "shell"
local stated_errors = require "stated_errors"

local function run_experiment(directory, arguments)
  local result = directory:bgi { "run", arguments[1], "--out", "out", table.unpack(arguments, 2) }
  assert.equal(0, result.status, result.err)
  assert.is_nil(result.err:find "not using", result.err)
  return result
end

local function read_summary(directory, path)
  return bgi.json.decode(directory:read(path or "out/summary.json"))
end

describe("initial_heat", function()
  local heat = bgi.forward.diffusion { size = { 28, 28 }, length = 2 * math.pi, diffusivity = 0.64, time = 1 }
  local field = bgi.zeros { 28, 28 }:set({ 8, 20 }, { 9, 19 }, bgi.linspace(2, 4, 11))
  local noise = bgi.rng(1):normal { 28, 28 }

  -- The stated errors are medians over 16 cases. The published method's mean is 1.51 times its median on this case,
  -- so it has a fixed limit here, and the next test holds its median.
  for name, case in pairs {
    ["the conditional network"] = { mean = 0.020, sd = 0.063 },
    ["latent 3"] = { "--latent", 3, mean = 0.027, sd = 0.073 },
    ["the published method"] = { "--paper", max_mean = 0.3, sd = 0.322 },
    ["the learned prior"] = { "--method", "prior", mean = 0.019, sd = 0.044 },
  } do
    it("is near the exact posterior with " .. name .. " #long", function()
      local directory <close> = shell.make_directory()
      bgi.save(directory.path .. "/y.npy", heat(field) + noise)
      run_experiment(directory, { "initial_heat", "--data", "y.npy", table.unpack(case) })
      local errors = read_summary(directory).error_against_exact
      if case.max_mean then
        assert.is_true(errors.mean < case.max_mean)
      else
        stated_errors.assert_within(case.mean, errors.mean, "the error of the mean")
      end
      stated_errors.assert_within(case.sd, errors.sd, "the error of the SD")
    end)
  end

  it("has the stated median error of the mean with the published method #long", function()
    local model = bgi.load_model(bgi.asset "initial_heat-paper-full.safetensors")
    local rng, errors = bgi.rng(1), {}
    for case = 1, 16 do
      local data = heat(rectangles.draw(rng, 0, 2, 4)) + rng:normal { 28, 28 }
      local problem = { forward = heat, data = data, sd = 1, background = 0, left = 2, right = 4 }
      local exact_mean = rectangles.exact(problem)
      errors[case] = rectangles.error(model:draw(data, 250, rng):mean(1), exact_mean)
    end
    stated_errors.assert_within(0.142, bgi.median(errors), "the median error of the mean")
  end)

  it("beats the authors' networks on their own case #long", function()
    local data = os.getenv "BGI_DATA"
    if not data then
      return pending "needs BGI_DATA"
    end
    local directory <close> = shell.make_directory()
    run_experiment(directory, { "initial_heat", "--data", data .. "/heat/final-temperature.txt" })
    local summary = read_summary(directory)
    local errors = summary.error_against_exact
    assert.is_true(summary.trusted)
    stated_errors.assert_within(0.021, errors.mean, "the error of the mean")
    stated_errors.assert_within(0.070, errors.sd, "the error of the SD")
  end)

  it("does not trust a measurement unlike the training's", function()
    local model = bgi.load_model(bgi.asset "initial_heat.safetensors")
    assert.is_true(model:sample(heat(field) + noise, { draws = 2 }).trusted)
    local corner = bgi.zeros { 28, 28 }:set({ 2, 12 }, { 2, 12 }, 4)
    for _, case in ipairs {
      { "unlike those of the training", heat(4 * field) + noise },
      { "unlike those of the training", heat(corner) + noise },
      { "unlike those of the training", heat(field) + noise + 273 },
      { "fine detail is 1.3 times", heat(field) + 1.3 * noise },
      { "fine detail", heat(field) },
    } do
      local fit = model:sample(case[2], { draws = 2 })
      assert.is_false(fit.trusted)
      assert.matches(case[1], table.concat(fit.warnings))
    end
  end)
end)

describe("toys", function()
  for name, errors in pairs {
    tanh = { full = 0.010, partial = 0.024 },
    bimodal = { full = 0.016, partial = 0.029 },
    swissroll = { full = 0.023, partial = 0.043 },
  } do
    it("has networks with the stated errors for " .. name .. " #long", function()
      local test_set = distributions.make_test_set(name, bgi.rng(1):fork "test")
      for gradient, stated in pairs(errors) do
        local model = bgi.load_model(bgi.asset(("toys-%s-%s.safetensors"):format(name, gradient)))
        local distance = distributions.compute_distance(test_set, model, bgi.rng(2))
        stated_errors.assert_within(stated, distance, "the error with the " .. gradient .. " penalty")
      end
    end)
  end

  it("gives the conditional for a y in a file", function()
    local directory <close> = shell.make_directory()
    directory:write("y.txt", "0.5\n")
    run_experiment(directory, { "toys", "--toy", "tanh", "--data", "y.txt" })
    local expected_mean = math.exp(1) / (math.exp(1) + 1) * 2 - 1 + 0.3
    assert.near(expected_mean, bgi.load(directory.path .. "/out/mean.npy"):item(), 0.015)
    assert.near(0.3, bgi.load(directory.path .. "/out/sd.npy"):item(), 0.02)
    directory:write("y.txt", "3\n")
    run_experiment(directory, { "toys", "--toy", "tanh", "--data", "y.txt" })
    assert.is_false(read_summary(directory).trusted)
  end)
end)

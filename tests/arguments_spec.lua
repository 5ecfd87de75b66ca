local api = require "bgi.cli.api"
local bgi = require "bgi"
local inference = require "inference"
local numeric = require "numeric"
local shell = require "shell"

local assert_fails, nn = numeric.assert_fails, bgi.nn

local function is_variadic(doc)
  return doc.params[1] ~= nil and doc.params[#doc.params].name == "..."
end

-- The count is checked first, so the declared parameters need no valid values.
local function assert_rejects_surplus(name, doc, f, ...)
  local arguments = table.pack(...)
  for _, parameter in ipairs(doc.params) do
    arguments.n = arguments.n + (parameter.name == "self" and 0 or 1)
  end
  arguments[arguments.n + 1] = "surplus"
  local succeeded, message = pcall(f, table.unpack(arguments, 1, arguments.n + 1))
  assert(not succeeded and message:find "too many arguments", ("%s: %s"):format(name, message))
end

-- One object of each public class that has methods.
local function create_objects()
  local rng, options = bgi.rng(1), inference.make_linear_problem(2, 3, 1)
  options.data = bgi.zeros { 3 }
  local posterior, fit = bgi.posterior(options), bgi.fit { method = "mine", draws = rng:normal { 9, 2 } }
  local trainer = bgi.wgan.trainer {
    data = rng:normal { 40, 2 }, latent = 2, generator = nn.dense(2), critic = nn.dense(1), rounds = 1, batch = 4,
  }
  local conditional_trainer = bgi.cwgan.trainer {
    data = rng:normal { 40, 2 }, forward = bgi.tanh, noise = bgi.noise.gaussian { sd = 1 }, rounds = 1, batch = 4,
  }
  local context
  local network = nn.network(nn.custom("capture_context", function(x, layer_context)
    context = layer_context
    return x
  end), { input = { 2 } })
  local detections = bgi.fire.observe(rng:uniform(1, 20, { 8, 8 }), rng)
  return {
    bgi.compare_priors {
      priors = { gaussian = bgi.priors.gaussian { data = rng:normal { 40, 2 } } },
      forward = options.forward, noise = options.noise, fields = rng:normal { 1, 2 },
    },
    bgi.train_diffusion.trainer({ data = rng:normal { 40, 2 }, widths = { 16, 16 }, rounds = 1, batch = 4 }):model(),
    bgi.likelihood { forward = options.forward, noise = options.noise, data = options.data },
    fit:mean(), fit, posterior, posterior:sampler(), options.noise, trainer, trainer:model(), network, context,
    conditional_trainer:model(), detections, detections.grid, bgi.optim.adam(), bgi.progress("test", 1),
    bgi.dataset(rng:normal { 9, 2 }), bgi.sparse { size = 1, rows = { 1 }, columns = { 1 } },
    bgi.disc_mesh { rings = 1 },
    bgi.train_supervised {
      network = nn.dense(1), loss = function(output) return output:sum() end, rounds = 1, batch = 2,
      simulate = function(example_rng) return { input = example_rng:normal { 2 } } end,
    },
    bgi.forward.radon { size = { 2, 2 }, angles_deg = { 0 }, detectors = 2 },
    bgi.forward.mri { sensitivities = bgi.ones { 1, 3, 3, 2 } },
    bgi.calibrate { fields = rng:normal { 4, 2 }, data = rng:normal { 4, 2 }, solve = function() return fit end },
  }
end

describe("a surplus argument", function()
  it("is rejected by every public function", function()
    for _, entry in ipairs(api.entries) do
      if not is_variadic(entry.doc) then
        assert_rejects_surplus(entry.name, entry.doc, entry.value)
      end
    end
  end)

  it("is rejected by every public method", function()
    local objects = {}
    for _, object in ipairs(create_objects()) do
      objects[api.find_class(object) or "none"] = object
    end
    for _, class in ipairs(api.list_types(api.entries)) do
      for _, method in ipairs(class.methods or {}) do
        local object = assert(objects[class], "create_objects needs a " .. class.name)
        if not is_variadic(method) then
          assert_rejects_surplus(api.format_method_name(method), method, object[method.name], object)
        end
      end
    end
  end)

  it("is rejected by generators, operators and networks", function()
    local rng, field = bgi.rng(1), bgi.ones { 3, 3 }
    for _, call in ipairs {
      function() rng:normal({ 2 }, "float32", 1) end,
      function() rng:uniform(0, 1, { 2 }, "float32", 1) end,
      function() rng:integer(0, 1, { 2 }, "float32", 1) end,
      function() rng:gamma(1, { 2 }, "float32", 1) end,
      function() rng:poisson(3, { 2 }) end,
      function() rng:fork("a", 2) end,
      function() rng:state(1) end,
      function() bgi.compile(function(traced) return traced:normal({ 2 }, "float32", 1) end)(rng) end,
      function() bgi.forward.conduction { size = { 3, 3 }, source = 1 } (field, 2) end,
      function() bgi.forward.radon { size = { 3, 3 }, angles_deg = { 0 }, detectors = 2 } (field, 2) end,
      function() nn.network(nn.tanh(), { input = { 3, 3 } })(field, {}, 2) end,
      function() bgi.sparse({ size = 1, rows = { 1 }, columns = { 1 } }):solver()(bgi.ones { 1 }, 2) end,
      function() field:sum(1, nil, true) end,
    } do
      assert_fails("too many arguments", call)
    end
    assert_fails("stack: too many arguments: expected at most 1 %(parts%), but got 2",
      function() bgi.stack({ field }, 2) end)
  end)

  it("may be nil, a further result of a bgi call, or the library's own to a callback", function()
    assert.equal(1, bgi.exp(0, nil):item())
    assert.equal(3, bgi.sqrt(bgi.value_and_grad(function(x) return x * x end)(3)):item())
    assert.equal(2,
      bgi.sqrt(bgi.loop { steps = 2, state = 1, step = function(x) return 2 * x end, observe = bgi.abs }):item())
    assert.equal(1, nn.network(nn.custom("exponential", bgi.exp), { input = { 1 } })(bgi.zeros { 1 }):item())
    local options = inference.make_linear_problem(2, 3, 1)
    options.data = bgi.zeros { 3 }
    assert.is_true(bgi.is_tensor(bgi.abs(bgi.posterior(options):map())))
  end)
end)

describe("an unknown key", function()
  it("is rejected by every public function whose one parameter is an option table", function()
    for _, entry in ipairs(api.entries) do
      local parameters = entry.doc.params
      if #parameters == 1 and parameters[1].name == "options" then
        assert_fails("unknown option 'no_such_key'", function() entry.value { no_such_key = 1 } end)
      end
    end
  end)

  it("is rejected in a list", function()
    local x = bgi.ones { 2, 2 }
    for _, call in ipairs {
      function() x:sum { axis = 1 } end,
      function() x:sd { 1, axis = 1 } end,
      function() x:norm { axis = 1 } end,
      function() x:reshape { 4, axis = 1 } end,
      function() x:transpose { axis = 1 } end,
      function() x:take { 1, axis = 2 } end,
      function() x:slice { axis = 2 } end,
      function() x:broadcast { 2, 2, axis = 1 } end,
      function() bgi.zeros { 2, axis = 1 } end,
      function() bgi.tensor { { 1 }, { 2, axis = 1 } } end,
      function() bgi.tensor { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, axis = 1 } end,
      function() bgi.stack { x, x, axis = 2 } end,
      function() bgi.concat { x, x, axis = 2 } end,
      function() bgi.pad(x, { { 1, 1, axis = 1 } }) end,
      function() bgi.rng(1):normal { 2, axis = 1 } end,
      function() nn.sequential { nn.tanh(), axis = 1 } end,
      function() bgi.dataset(x):take { 1, axis = 1 } end,
    } do
      assert_fails("'axis'", call)
    end
    assert_fails("expected { first, last, step }", function() x:slice { 1, 2, 1, 2 } end)
    assert_fails("widths has 3 pairs", function() bgi.pad(x, { { 1, 1 }, { 1, 1 }, { 1, 1 } }) end)
    assert_fails("options apply only", function() bgi.show({ image = x }, { title = "a" }) end)
    assert_fails("has no axis 7", function() bgi.concat({ x }, 7) end)
    assert_fails("'image' conflicts", function() bgi.plot.map("unused.png", x, { image = 2 * x }) end)
    assert_fails("count is 1, but there are 2", function() bgi.fit { method = "mine", draws = x, count = 1 } end)
    assert.same({ 1, 2 }, bgi.stack(table.pack(1, 2)):totable())
  end)

  it("that is another library's name gets a suggestion", function()
    assert_fails("did you mean 'rate'", function() bgi.optim.adam { lr = 1 } end)
    assert_fails("did you mean 'momentum'", function() bgi.optim.adam { betas = { 0.9, 0.99 } } end)
    assert_fails("did you mean 'sd'", function() bgi.noise.gaussian { sigma = 1 } end)
    assert_fails("did you mean 'rounds'", function() bgi.wgan { epochs = 1 } end)
    assert_fails("did you mean 'keep'", function() bgi.ones({ 2 }):sum { 1, keepdims = true } end)
    assert_fails("no weight decay", function() bgi.optim.adam { weight_decay = 0.01 } end)
    assert_fails("no weight decay", function() bgi.optim.rmsprop { decay = 1e-4 } end)
  end)
end)

describe("the command line", function()
  local files = { ["s.lua"] = 'require("bgi").options { max_steps = { 1 }, figures = { true } }', ["y.csv"] = "1" }
  for expected, arguments in pairs {
    ["--seed is repeated"] = { "s.lua", "--seed", "1", "--seed=2" },
    ["--max-steps is repeated"] = { "s.lua", "--max-steps", "1", "--max_steps", "2" },
    ["--figures is repeated"] = { "s.lua", "--figures", "--no-figures" },
    ["--data was ignored"] = { "s.lua", "--data", "y.csv" },
    ["unexpected argument 'all'"] = { "list", "all" },
  } do
    it("fails with: " .. expected, function()
      arguments.files = files
      local result = shell.bgi(arguments)
      assert.equal(2, result.status)
      assert.truthy(result.err:find(expected, 1, true), result.err)
    end)
  end

  it("names each declared option that the run did not read, and succeeds", function()
    local result = shell.bgi { "s.lua", "--paper", "--max-steps", "2", "--no-figures", files = files }
    assert.equal(0, result.status)
    assert.matches("figures had no effect.*max%-steps had no effect.*paper had no effect", result.err)
  end)
end)

local bgi = require "bgi"
local fixtures = require "fixtures"
local numeric = require "numeric"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local FIXTURE = "tests/fixtures/pytorch.safetensors"
local stored, networks = bgi.load(FIXTURE).tensors, require "torch_networks" { 4, 3, 3, 2 }

local function load_network(name, layers)
  local options = { input = stored["input." .. name][1]:shape(), prefix = name .. "." }
  return bgi.torch.load(FIXTURE, layers or networks[name], options)
end

describe("networks from PyTorch", function()
  local _, get_path = fixtures.set_up_directory()

  for name in pairs(networks) do
    it("reproduce its output, and export unchanged: " .. name, function()
      local net = load_network(name)
      local output = bgi.compile(net)(bgi.each(stored["input." .. name]))
      output = name == "dcgan" and output:slice({}, { 1, -1, 7 }, { 1, -1, 9 }) or output
      assert_close(stored["output." .. name], output, 1e-5)
      bgi.torch.save(get_path "exported.safetensors", net)
      local exported = bgi.load(get_path "exported.safetensors").tensors
      for key, weight in pairs(stored) do
        if key:find(name .. ".", 1, true) == 1 and not key:find "num_batches" then
          assert.same(weight:totable(), exported[key]:totable())
        end
      end
    end)
  end

  it("may specify the channel order explicitly", function()
    local layers = { table.unpack(networks.reshaping.layers) }
    layers[4] = nn.sequential { nn.keep "vector", nn.reshape { 2, 3, 4 } }
    assert_fails("make it explicit with", function() load_network("reshaping", nn.sequential(layers)) end)
    layers[4] = nn.sequential { nn.keep "vector", nn.reshape { 4, 2, 3 }, nn.transpose { 2, 3, 1 } }
    assert_close(stored["output.reshaping"][1],
      load_network("reshaping", nn.sequential(layers))(stored["input.reshaping"][1]),
      1e-5)
  end)

  it("match modules of equal shape by their numbers, and reject other ambiguous names", function()
    local function evaluate_chain(first, second, modules)
      local tensors = { [first .. ".weight"] = bgi.tensor { { 0, 1 }, { 0, 0 } } }
      tensors[second .. ".weight"] = bgi.tensor { { 2, 0 }, { 0, 3 } }
      bgi.save(get_path "two.safetensors", { tensors = tensors })
      local layers = nn.sequential { nn.dense(2, { bias = false }), nn.dense(2, { bias = false }) }
      return bgi.torch.load(get_path "two.safetensors", layers, { input = { 2 }, modules = modules })(bgi.ones { 2 })
        :totable()
    end
    assert.same({ 2, 0 }, evaluate_chain("fc9", "fc10"))
    assert_fails("both 'hidden' and 'out' fit layer 1", function() evaluate_chain("out", "hidden") end)
    assert.same({ 3, 0 }, evaluate_chain("out", "hidden", { "hidden", "out" }))
    assert_fails("no module 'hiden' %(did you mean 'hidden'",
      function() evaluate_chain("out", "hidden", { "hiden", "out" }) end)
    assert_fails("2 layers have weights, but `modules` has 1", function()
      evaluate_chain("out", "hidden", { "out" })
    end)
  end)

  it("are rejected where the element order is ambiguous", function()
    local function assert_rejected(message, layers)
      assert_fails(message, function() load_network("explicit", nn.sequential(layers)) end)
    end
    local reshape, to_channels_last = nn.reshape { 3, 3, 3 }, nn.transpose { 2, 3, 1 }
    assert_rejected("ambiguous at layer 4", { nn.dense(27), reshape, nn.batch_norm(), to_channels_last })
    assert_rejected("ambiguous at layer 5", { nn.dense(27), reshape, nn.conv(3), nn.transpose { 3, 1, 2 }, nn.conv(3) })
    assert_rejected("ambiguous at layer 4", { nn.dense(27), reshape, nn.conv(3), nn.reshape { 27 } })
    assert_rejected("ambiguous at layer 1", { nn.reshape { 2, 1, 2 } })
    assert_rejected("nn.transpose at layer 3 must be", { nn.dense(27), reshape, nn.transpose { 3, 2, 1 } })
    assert_rejected("nn.batch_norm at layer 2 is 2x2", { nn.reshape { 2, 2 }, nn.batch_norm() })
    assert_rejected("ambiguous at layer 3", { nn.dense(27), reshape, nn.custom("flatten", function(x)
      return x:reshape { -1 }
    end) })
  end)

  it("are not ordered by numbers that decrease along the network", function()
    local square = bgi.eye(2)
    local tensors = { ["up3.weight"] = bgi.ones { 2, 3 }, ["up2.weight"] = square, ["up1.weight"] = 2 * square }
    bgi.save(get_path "decoder.safetensors", { tensors = tensors })
    local dense = nn.dense(2, { bias = false })
    assert_fails("'up3' runs before 'up1'", function()
      bgi.torch.load(get_path "decoder.safetensors", nn.sequential { dense, dense, dense }, { input = { 3 } })
    end)
  end)

  it("include the generator of a conditional model", function()
    local model = bgi.load_model "tests/fixtures/cwgan-1.safetensors"
    local generator = model.generator
    bgi.torch.save(get_path "generator.safetensors", model)
    local options = { input = generator.input, named = generator.named }
    local restored = bgi.torch.load(get_path "generator.safetensors", generator.layers, options)
    local y, z = bgi.rng(1):normal(generator.input), bgi.rng(2):normal { model.latent }
    assert_close(generator(y, { y = y, z = z }), restored(y, { y = y, z = z }), 1e-6)
  end)

  it("must match layer for layer", function()
    assert_fails("layer 1 %(dense%) needs a module with bias 25, weight 25x4, but those left are '0' %(bias 24",
      function()
        load_network("reshaping", nn.sequential { nn.dense(25) })
      end)
    assert_fails("no layer takes '1' %(bias 24, running_mean", function() load_network("reshaping", nn.dense(24)) end)
  end)

  it("serve as priors, which save and load", function()
    local net = load_network "reshaping"
    local plain = bgi.prior { generator = net, range = { 10, 30 } }
    local expected = 20 + 10 * stored["output.reshaping"]:reshape { 2, 8, 12 }
    assert_close(expected, plain:field(stored["input.reshaping"]), 1e-5)
    local validation = plain:draw(8, bgi.rng(1))
    bgi.prior { generator = net, range = { 10, 30 }, validation = validation }:save(get_path "p.safetensors")
    local prior, truth = bgi.load_model(get_path "p.safetensors"), plain:draw(1, bgi.rng(2))[1]
    assert.same({ 8, 4 }, prior.validation_latents:shape())
    local noise = bgi.noise.gaussian { sd = 2 }
    local options = { prior = prior, forward = function(x) return x end, noise = noise }
    options.data = noise:add(truth, bgi.rng(3))
    local fit = bgi.posterior(options):sample { particles = 128, budget = 1 }
    assert((fit:mean() - truth):norm() < 0.5 * (prior:draw(200):mean(1) - truth):norm())
    bgi.torch.save(get_path "exported.safetensors", prior)
    assert.same(stored["reshaping.0.weight"]:totable(),
      bgi.load(get_path "exported.safetensors").tensors["0.weight"]:totable())
  end)

  it("are rejected as priors where they do not fit", function()
    assert_fails("input is a vector", function() bgi.prior { generator = load_network "flattening" } end)
    assert_fails("input is a vector", function() bgi.prior { generator = networks.dcgan } end)
    assert_fails("has shape 8x12x1, expected 12x8", function()
      bgi.prior { generator = load_network "reshaping", validation = bgi.ones { 4, 12, 8 } }
    end)
    assert_fails("range must be increasing",
      function() bgi.prior { generator = load_network "reshaping", range = { 1, 1 } } end)
  end)
end)

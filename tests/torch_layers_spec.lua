-- Attention, group normalization, volumes and diffusion U-Nets from PyTorch. See bench/oracles/pytorch_layers.py.

local bgi = require "bgi"
local fixtures = require "fixtures"
local manual = require "manual"
local numeric = require "numeric"
local nn = bgi.nn

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local FIXTURE, UNET = "tests/fixtures/pytorch_layers.safetensors", "tests/fixtures/pytorch_unet.safetensors"
local BETAS = bgi.linspace(1e-4, 0.02, 1000)
local stored = bgi.load(FIXTURE).tensors

local function run_manual_example()
  local code = manual.extract_code("pytorch.md"):match("local nn, modules.*"):gsub("unet%.safetensors", UNET)
  return assert(load("local bgi = ...\n" .. code .. "return unet, prior", "=docs/pytorch.md"))(bgi)
end

describe("layers from PyTorch", function()
  local _, get_path = fixtures.set_up_directory()

  it("reproduce the U-Net of the manual, and export it unchanged", function()
    local unet = run_manual_example()
    for index = 1, 3 do
      assert_close(stored["output.unet"][index], unet(stored["input.unet"][index], { t = stored["step.unet"][index] }),
        5e-5)
    end
    bgi.torch.save(get_path "exported.safetensors", unet)
    local exported = bgi.load(get_path "exported.safetensors").tensors
    for key, weight in pairs(bgi.load(UNET).tensors) do
      assert_close(weight, exported[key], 0, key)
    end
  end)

  it("reproduce a 3-D network that flattens and reshapes", function()
    local layers = nn.sequential {
      nn.reshape { 4, 3, 5, 1 }, nn.conv(4, { kernel = { 3, 1, 2 }, padding = 0 }), nn.group_norm(2, { epsilon = 0.1 }),
      nn.upsample(), nn.conv(3, { stride = 2 }), nn.instance_norm(), nn.dense(24), nn.reshape { 2, 3, 2, 2 },
      nn.conv_transposed(3, { kernel = 4, stride = 2, padding = 1 }), nn.downsample(),
    }
    local net = bgi.torch.load(FIXTURE, layers, { input = { 4, 3, 5 }, prefix = "volume." })
    local volumes = stored["input.volume"]:reshape { 2, 4, 3, 5 }
    assert_close(stored["output.volume"], bgi.compile(net)(bgi.each(volumes)), 1e-5)
  end)

  it("reproduce attention with separate projections of any kind", function()
    local options = { input = { 3, 4, 6 }, prefix = "attention.", modules = { "q", "k", "v", "out" } }
    local net = bgi.torch.load(FIXTURE, nn.attention { heads = 3, projections = "separate" }, options)
    assert_close(stored["output.attention"], bgi.compile(net)(bgi.each(stored["input.attention"])), 1e-5)
  end)

  it("have correct derivatives", function()
    for _, layer in ipairs { nn.attention { heads = 2 }, nn.group_norm(2) } do
      local net, x = nn.network(layer, { input = { 2, 3, 2, 4 } }), bgi.rng(2):normal { 2, 3, 2, 4 }
      assert.is_true(bgi.check_gradient(net, x).ok)
    end
  end)

  it("reject a channel count that the groups or heads do not divide", function()
    assert_fails("is 6, expected a multiple of groups = 4", function()
      nn.network(nn.group_norm(4), { input = { 2, 2, 6 } })
    end)
    assert_fails("is 6, expected a multiple of heads = 4", function()
      nn.network(nn.attention { heads = 4 }, { input = { 2, 2, 6 } })
    end)
  end)
end)

describe("a DDPM prior", function()
  it("is the exact denoiser of a Gaussian whose network is exact, for each kind of prediction", function()
    local signal_fractions, variance = bgi.exp(bgi.cumsum(bgi.log(1 - BETAS))), 0.25
    local x = bgi.rng(1):normal { 4, 4 }
    for _, prediction in ipairs { "noise", "velocity", "field" } do
      local layer = nn.custom("exact " .. prediction, function(input, context)
        local fraction = signal_fractions:take(bgi.floor(context:named "t" + 1.5):reshape { 1 })
        local field = input * bgi.sqrt(fraction) * variance / (fraction * variance + 1 - fraction)
        local noise = (input - bgi.sqrt(fraction) * field) / bgi.sqrt(1 - fraction)
        local velocity = bgi.sqrt(fraction) * noise - bgi.sqrt(1 - fraction) * field
        return ({ noise = noise, velocity = velocity, field = field })[prediction]
      end)
      local net = nn.network(layer, { input = { 4, 4, 1 }, named = { t = {} } })
      local prior = bgi.priors.ddpm { network = net, betas = BETAS, prediction = prediction, clamp = false }
      local sigmas = bgi.sqrt(1 / signal_fractions - 1)
      for _, sigma in ipairs { 0.005, sigmas:get(1), sigmas:get(100), sigmas:get(500), sigmas:get(1000), 300 } do
        assert_close(x * variance / (variance + sigma ^ 2), prior:denoise(x, sigma), 2e-5, prediction .. " " .. sigma)
      end
    end
  end)

  it("extrapolates the planes that its U-Net was trained on", function()
    local _, prior = run_manual_example()
    local ramp = bgi.linspace(-1, 1, 8)
    local truth = 127.5 * (1.1 + 0.25 * ramp:reshape { 8, 1 } - 0.2 * ramp)
    local function observe_top(field)
      return field:slice { 1, 5 }
    end
    local posterior = bgi.posterior { prior = prior, forward = observe_top, noise = bgi.noise.gaussian { sd = 3 } }
    local data = posterior:simulate(truth, bgi.rng(1))
    local fit = posterior:sample { data = data, method = "moment_matching", draws = 8, iterations = 3, seed = 1 }
    local rms_error = bgi.sqrt(((fit:mean() - truth):slice { 6, 8 } ^ 2):mean()):item()
    assert.is_true(rms_error < 8, rms_error) -- repeating row 5 gives 20, and the prior mean 40
  end)

  it("rejects a network without a step, and an invalid schedule", function()
    assert_fails("with named = { t = {} }", function()
      bgi.priors.ddpm { network = nn.network(nn.conv(1), { input = { 4, 4, 1 } }), betas = BETAS }
    end)
    assert_fails("betas is a tensor of 2 from 0 to 0.5", function()
      bgi.priors.ddpm { network = run_manual_example(), betas = bgi.tensor { 0, 0.5 } }
    end)
  end)
end)

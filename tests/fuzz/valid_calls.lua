-- Quick, valid calls to each part of the library. The fuzzer records their arguments, and repeats them with mutations.

local bgi = require "bgi"
local installation = require "bgi.util.installation"
local nn = bgi.nn

local rng = bgi.rng(1)
local field = rng:uniform(1, 2, { 4, 4 })

local function call_tensor_functions()
  local image, weights = rng:normal({ 4, 4, 2 }, "float32"), rng:normal({ 3, 3, 2, 2 }, "float32")
  local function f(x)
    local y = bgi.conv_transposed(bgi.downsample(bgi.upsample(bgi.conv(x, weights))), weights)
    return bgi.concat({ y, y:transpose { 2, 1, 3 } }, 1):take({ 2, 1 }):slice(1, { 1, 2 }):max() + bgi.logsumexp(y)
  end
  f(image)
  bgi.compile(bgi.grad(f))(bgi.each(bgi.stack { image, image }))
  bgi.matmul(field:clone():set(1, { 1, 2 }, 3), field):get(1, 2)
  bgi.grad(function(x)
    local z = bgi.complex(bgi.cumsum(bgi.roll(bgi.flip(x), 1, 2), 1), bgi.softmax((bgi.svd(x))))
    z = bgi.complex_multiply(bgi.fft(z, { axes = { 1 }, centered = true }), bgi.ifft(z[1]))
    return bgi.matmul(z, z:transpose { 1, 3, 2 }):sum() + bgi.argmax(x)
  end)(field)
  rng:poisson(rng:gamma(2, { 3 }) + rng:integer(1, 3, { 3 }))
end

local function call_building_blocks()
  local mesh = bgi.disc_mesh { rings = 1, electrodes = 2 }
  mesh:rasterize_field(mesh:average_image(field) * mesh:select_region(1), { 3, 3 })
  bgi.forward.eit { mesh = mesh, currents = { { 1, -1 } }, contact_impedance = 1 } (mesh.volumes)
  bgi.sparse({ size = 2, rows = { 1, 2 }, columns = { 1, 2 }, definite = true }):solve(field:slice { 1, 2 })
  local box = bgi.black_box { run = bgi.exp, shape = { 4, 4 }, adjoint = function(x, g) return g * bgi.exp(x) end }
  bgi.grad(function(x)
    local function step(u, i, row)
      return bgi.blur(box(-u), 0.5) * x + bgi.warp(u, x:slice({ 1, 2 }, { 1, 3 })) / i + row
    end
    local _, observations = bgi.loop { steps = 4, every = 2, state = x, inputs = x, step = step, observe = bgi.sin }
    local right_hand_side = bgi.solve(bgi.cholesky(x + 9 * bgi.eye(4)), observations:sum(1))
    return bgi.stencil_matrix({ 4, 4 }, x:slice({ 1, 3 }, { 1, 3 })):solve(right_hand_side):sum()
  end)(field)
end

local function call_operators()
  local size = { 4, 4 }
  for _, operator in ipairs {
    bgi.forward.conduction { size = size, source = 1 },
    bgi.forward.conduction { size = size, source = 1, transient = { time = 1, steps = 2 }, sensors = { { 0.5, 0.5 } } },
    bgi.forward.elasticity { size = size, boundary = { { at = "top", down = 0, across = 0 } }, force = { down = 1 } },
    bgi.forward.radon { size = size, angles_deg = { 50 }, detectors = 5, source_distance = 9, detector_distance = 2 },
    bgi.forward.mri { sensitivities = bgi.ones { 2, 4, 4, 2 } },
    bgi.forward.diffusion { size = size, diffusivity = 1, time = 0.1 },
  } do
    operator(field)
    bgi.grad(function(x) return operator(x):sum() end)(field)
  end
  bgi.draw.ellipse(field:clone(), { center = { 0.5, 0 }, radius = { 1, 2 }, angle_deg = 30 })
  bgi.draw.polygon(field:clone(), { vertices = { { 0, 0 }, { 3, 1 }, { -1, 2 } }, mode = "add" })
end

local function call_wildfire()
  local weather = { head_m_per_h = { 9, 4 }, heading_deg = 30, length_to_breadth = 2 }
  weather.fuel, weather.ignition = field, { 2, 3 }
  bgi.fire.observe(bgi.fire.spread(weather), rng):closed(60, { radius_m = 100 })
end

local function call_file_formats()
  local contents = { ["f.safetensors"] = { tensors = { x = field } }, ["f.npz"] = { x = field } }
  for _, path in ipairs { "f.npy", "f.npz", "f.csv", "f.json", "f.safetensors", "f.png" } do
    bgi.save(path, contents[path] or field)
    bgi.load(path)
  end
  for _, name in ipairs { "blocks.jpg", "digits-idx3-ubyte.gz", "palette.png", "tiles.tif", "v6.mat", "v7.mat" } do
    local fixture <close> = assert(io.open(installation.get_path("tests/fixtures/files/" .. name), "rb"))
    bgi.io.write_text(name, fixture:read "a")
    bgi.load(name)
  end
  local series = { { x = field[1], y = field[2], label = "a" } }
  bgi.plot.figure("f.png", {
    panels = {
      { image = field, title = "t", contours = { { field = field, levels = { 1.5 } } } },
      { lines = series, points = series, bands = { { low = field[1], high = field[1] + 1 } }, logy = true },
    },
  })
end

local function call_inference()
  local trainer = bgi.wgan.trainer {
    data = rng:uniform(1, 2, { 40, 4, 4 }),
    latent = 2,
    generator = nn.sequential { nn.dense(16), nn.reshape { 4, 4, 1 }, nn.conv(1), nn.tanh(), nn.reshape { 4, 4 } },
    critic = nn.sequential { nn.dense(4), nn.layer_norm(), nn.leaky_relu(0.2), nn.dense(1) },
    rounds = 2,
    batch = 4,
  }
  require "bgi.core.interrupt".defer(function() trainer:step() end)
  trainer:model():save "model.safetensors"
  local generator = trainer:model().generator
  bgi.torch.save("torch.safetensors", generator)
  generator = bgi.torch.load("torch.safetensors", generator.layers, { input = { 2 } })
  bgi.prior { generator = generator, range = { 1, 2 } }
  bgi.dataset(field, { patch = { 2, 2 }, count = 4, augment = { "quarter_turns" } }):take { 1, 2 }
  local posterior = bgi.posterior {
    prior = bgi.load_model "model.safetensors",
    forward = function(x) return x end,
    noise = bgi.noise.gaussian { sd = 3 },
    data = field,
    generator_error = false,
  }
  posterior:sample({ particles = 32, budget = 100 }):quantile(0.5)
  bgi.sample { log_density = function(x) return -(x * x):sum() end, start = { 0, 0 }, draws = 20, warmup = 20 }
end

return function()
  call_tensor_functions()
  call_building_blocks()
  call_operators()
  call_wildfire()
  call_file_formats()
  call_inference()
end

-- Compares the CUDA backend with the CPU backend. Without a GPU, only the error messages are tested.

local bgi = require "bgi"
local check = require "bgi.util.check"
local examples = require "bgi.core.examples"
local numeric = require "numeric"
local core_ops = require "bgi.core.ops"
local shell = require "shell"
local system = require "bgi.core.system"
local tree = require "bgi.util.tree"

local assert_close, nn = numeric.assert_close, bgi.nn
local TOLERANCE = { float64 = 1e-11, float32 = 3e-5 }

local has_gpu, gpu_error = pcall(bgi.compile(bgi.exp, { device = "cuda" }), bgi.ones { 2 })
local is_unavailable = not has_gpu
  and (gpu_error:find "without CUDA" or gpu_error:find "driver was not found"
    or gpu_error:find "no GPU is visible")
local it_on_gpu = is_unavailable and pending or it

local function assert_all_close(expected, actual, tolerance)
  local expected_leaves, paths = tree.flatten(expected)
  for i, result in ipairs((tree.flatten(actual))) do
    assert.equal(expected_leaves[i]:dtype(), result:dtype())
    assert_close(expected_leaves[i], result, tolerance or TOLERANCE[result:dtype()], paths[i])
  end
end

local function assert_devices_agree(f, ...)
  assert_all_close({ bgi.compile(f)(...) }, { bgi.compile(f, { device = "cuda" })(...) })
end

-- Returns a function that computes an operation and its first two derivatives, and the shapes of its inputs.
local function make_derivative_function(name)
  local arguments, argument_indices, shapes = load("return {" .. examples[name] .. "}")(), {}, {}
  if name == "polygamma" then
    arguments[2] = { values = { { 0 }, { 1 }, { 2 }, { 5 } } }
  end
  for i, entry in ipairs(arguments) do
    if type(entry) == "table" and not entry.values then
      argument_indices[#argument_indices + 1], shapes[#shapes + 1] = i, entry
    end
  end
  local function f(x)
    local call = {}
    for i, entry in ipairs(arguments) do
      call[i] = type(entry) == "table" and entry.values and bgi.tensor(entry.values, x[1]:dtype()) or entry
    end
    for i, argument_index in ipairs(argument_indices) do
      call[argument_index] = x[i]
    end
    return core_ops[name](table.unpack(call))
  end
  local first = bgi.grad(function(x)
    return bgi.softplus(f(x)):sum()
  end)
  local second = bgi.grad(function(x)
    return bgi.softplus(first(x)[1]):sum()
  end)
  return function(x)
    return { f(x), first(x), second(x) }
  end, shapes
end

-- `make CUDA=1 test-cuda` builds the mock, from tests/cuda/mock_driver.c.
describe("with a mock driver", function()
  local mock_directory = os.getenv "BGI_MOCK_DRIVER"
  local it_with_mock = mock_directory and it or pending

  local function run_kernel(setting)
    local library_path = ("LD_LIBRARY_PATH=%s:%s"):format(mock_directory, os.getenv "LD_LIBRARY_PATH" or "")
    local code = "bgi.compile(bgi.exp, { device = 'cuda' })(bgi.ones { 2 })"
    return shell.bgi { "-e", code, env = { library_path, setting } }
  end

  it_with_mock("a driver of an older major version is an error", function()
    assert.matches("the driver supports CUDA 10.2, but bgi was built with", run_kernel("MOCK_DRIVER_VERSION=10020").err)
  end)

  it_with_mock("a GPU older than NVRTC supports is an error", function()
    assert.matches("compute capability 3.0, but CUDA %d+ requires at least", run_kernel("MOCK_ARCHITECTURE=30").err)
  end)

  it_with_mock("a GPU that NVRTC knows gets machine code, and a newer one gets PTX", function()
    assert.equal("machine code\n", run_kernel("MOCK_ARCHITECTURE=80").out)
    assert.equal("PTX\n", run_kernel("MOCK_ARCHITECTURE=990").out)
  end)
end)

describe("the GPU", function()
  it("runs, or reports the cause and the remedy", function()
    assert(has_gpu or (is_unavailable and (gpu_error:find "make CUDA=1" or gpu_error:find "%-%-device cpu")),
      gpu_error)
  end)

  it_on_gpu("agrees on 3-D and dilated convolutions, and on their gradients", function()
    local rng = bgi.rng(1)
    local volumes, weights = rng:normal { 3, 4, 6, 5, 2 }, rng:normal { 3, 3, 3, 2, 2 } / 8
    for _, options in ipairs { {}, { stride = 2 }, { dilation = 2 } } do
      assert_devices_agree(function(volume, shared)
        local gradients = bgi.grad(function(inputs)
          return bgi.sin(bgi.conv(inputs.volume, inputs.weights, options)):sum()
        end) { volume = volume, weights = shared }
        return gradients.volume, bgi.batch_sum(gradients.weights)
      end, bgi.each(volumes), weights)
    end
  end)

  for _, name in ipairs(check.get_sorted_keys(examples)) do
    if examples[name] then
      it_on_gpu("agrees on " .. name .. " and its derivatives, shared and batched, in both dtypes", function()
        local f, shapes = make_derivative_function(name)
        local rng, cases = bgi.rng(1):fork(name), {}
        for _, dtype in ipairs { "float64", "float32" } do
          for batched = 0, math.min((1 << #shapes) - 1, 3) do
            local case = {}
            for i, shape in ipairs(shapes) do
              local rows = rng:uniform(0.3, 1.7, { 3, table.unpack(shape) }):cast(dtype)
              case[i] = batched >> i - 1 & 1 == 1 and bgi.each(rows) or rows[1]
            end
            cases[#cases + 1] = case
          end
        end
        assert_devices_agree(function(inputs)
          local results = {}
          for i, case in ipairs(inputs) do
            results[i] = f(case)
          end
          return results
        end, cases)
      end)
    end
  end

  it_on_gpu("agrees on negative numbers, infinities and NaN", function()
    local function edges(x)
      local results = { bgi.isnan(x:max()), bgi.isnan(bgi.maximum(x, 0)), bgi.isnan(bgi.log(x)) }
      for _, name in ipairs { "elu", "softplus", "sigmoid", "tanh", "sign", "floor" } do
        local y = core_ops[name](x)
        results[#results + 1] = bgi.where(bgi.isnan(y), 7, bgi.clamp(y, -9, 9))
      end
      return results
    end
    assert_devices_agree(edges, bgi.tensor { -math.huge, -200, -1.5, 0, 2.5, 200, math.huge, 0 / 0 })
  end)

  it_on_gpu("reduces short, long, inner and outer axes", function()
    for _, shape in ipairs { { 6, 5, 8 }, { 70, 33, 3 }, { 150, 100, 4 }, { 2, 3, 64 } } do
      assert_devices_agree(function(x)
        local centered = x - x:mean { 3, keep = true }
        local normal = centered / bgi.sqrt((centered * centered):mean { 3, keep = true } + 1)
        return normal, x:sum(), x:sum { 1 }, x:max { 2 }, x:max { 3 }, x:sum { 1, 2 }, x:max(), bgi.batch_mean(x)
      end, bgi.each(bgi.rng(2):normal({ 3, table.unpack(shape) }, "float32")))
    end
  end)

  it_on_gpu("concatenates, pads, flips and casts", function()
    assert_devices_agree(bgi.value_and_grad(function(x, y)
      local joined = bgi.concat({ bgi.upsample(x, 2), y:cast "float64" }, 3)
      local padded = bgi.pad(joined:slice({ 63, 2, -2 }, { 2, 60 }), { { 1, 2 }, { 3, 0 } })
      return bgi.sin(padded):sum() + bgi.cos(bgi.downsample(joined, 2):transpose { 3, 1, 2 }):sum()
    end), bgi.each(bgi.rng(3):normal { 3, 32, 32, 4 }), bgi.rng(4):normal({ 64, 64, 8 }, "float32"))
  end)

  -- batch, height, width, channels, filters, kernel, stride
  for _, sizes in ipairs {
    { 3, 9, 7, 1, 16, 3, 1 },
    { 2, 40, 40, 2, 8, 3, 1 },
    { 2, 9, 10, 16, 1, 3, 1 },
    { 2, 7, 7, 32, 64, 3, 1 },
    { 3, 11, 8, 12, 20, 4, 2 },
    { 2, 10, 11, 3, 5, 2, 3 },
    { 5, 1, 1, 1100, 37, 1, 1 },
  } do
    it_on_gpu("multiplies " .. table.concat(sizes, " ") .. " in each precision", function()
      local batch, height, width, channels, filters, kernel, stride = table.unpack(sizes)
      local rng = bgi.rng(5)
      local x = rng:normal { batch, height, width, channels }
      local weights = rng:normal { kernel, kernel, channels, filters } / kernel / math.sqrt(channels)
      local function products(image, w)
        local _, gradient, y = bgi.value_and_grad(function(point)
          local response = bgi.conv(point.image, point.w, { stride = stride })
          return (response * response):sum(), response - response:mean { 3, keep = true } / 2
        end) { image = image, w = w }
        return { y:cast "float64", gradient.image:cast "float64", bgi.batch_sum(gradient.w):cast "float64" }
      end
      local exact = bgi.compile(products)(bgi.each(x), weights)
      assert_devices_agree(products, bgi.each(x), weights)
      for precision, tolerance in pairs { float32 = 1e-5, bfloat16 = 2e-2 } do
        local compiled = bgi.compile(products, { device = "cuda", precision = precision })
        assert_all_close(exact, compiled(bgi.each(x:cast "float32"), weights:cast "float32"), tolerance)
      end
    end)
  end

  it_on_gpu("runs batches of many sizes in turn", function()
    local mean = bgi.compile(bgi.batch_mean, { device = "cuda" })
    for _, count in ipairs { 1, 2, 3, 1, 4, 5, 600, 2, 1 } do
      assert_close((count + 1) / 2, mean(bgi.each(bgi.linspace(1, 600, 600):slice { 1, count })))
    end
  end)

  it_on_gpu("runs physics on the CPU, and assigns nothing when an example fails", function()
    local heat, total = bgi.forward.conduction { size = { 6, 6 }, source = 100 }, bgi.variable(bgi.zeros {})
    local fields = bgi.rng(6):uniform(1, 2, { 3, 6, 6 })
    assert_devices_agree(bgi.value_and_grad(function(k)
      return heat(bgi.exp(k)):sum()
    end), bgi.each(fields))
    local step = bgi.compile(function(k)
      bgi.assign(total, total + bgi.batch_sum(1))
      return heat(k)
    end, { device = "cuda" })
    step(bgi.each(fields))
    fields:set(2, -1)
    numeric.assert_fails("example 2 of 3", function()
      step(bgi.each(fields))
    end)
    assert.equal(3, total:item())
  end)

  it_on_gpu("differentiates a loop and a callback between GPU kernels", function()
    local square = bgi.black_box {
      shape = { 5 },
      run = function(x)
        return x * x
      end,
      adjoint = function(x, cotangent)
        return 2 * x * cotangent
      end,
    }
    assert_devices_agree(bgi.value_and_grad(function(x)
      local rate = bgi.tanh(x)
      local state = bgi.loop {
        steps = 7,
        state = bgi.sin(x),
        step = function(previous)
          return previous + 0.1 * bgi.cos(previous) * rate
        end,
      }
      return bgi.exp(-square(state + 1)):sum()
    end), bgi.each(bgi.rng(8):normal { 3, 5 }))
  end)

  -- The 100 intermediate matrices total 13 GB, more than a sixteenth of the GPU's memory, so they share addresses.
  it_on_gpu("reuses memory between large values", function()
    local size, step_count = 4096, 100
    local function iterate(matrix)
      for _ = 1, step_count do
        matrix = bgi.sin(matrix + 1) + matrix:max() / 10
      end
      return matrix
    end
    local column = bgi.linspace(0, 1, size):reshape { size, 1 }
    local row_means = bgi.compile(function(x, row)
      return iterate(x * row):mean { 2, keep = true }
    end, { device = "cuda" })
    assert_close(iterate(column), row_means(column, bgi.ones { size }), 1e-10)
  end)

  it_on_gpu("shares variables with the CPU, and assigns after every read", function()
    local a, b = bgi.variable(bgi.tensor { 1, 2, 3 }), bgi.variable(bgi.tensor { 10, 20, 30 })
    local function exchange()
      bgi.assign(a, a:slice { 3, 1, -1 } + b)
      bgi.assign(b, a)
    end
    local gpu, cpu = bgi.compile(exchange, { device = "cuda" }), bgi.compile(exchange)
    gpu()
    assert.same({ { 13, 22, 31 }, { 1, 2, 3 } }, { a:totable(), b:totable() })
    gpu()
    cpu()
    b:set(1, 0)
    gpu()
    assert.same({ { 63, 70, 45 }, { 29, 46, 63 } }, { a:totable(), b:totable() })
  end)

  it_on_gpu("rejects a program that exceeds device memory, and recovers", function()
    local function outer(side)
      return bgi.compile(function(x)
        local square, results = x:reshape { side, 1 } * x, {}
        for i = 1, 100 do
          square = bgi.sin(square)
          results[i] = square
        end
        for i = 99, 1, -1 do
          square = (square - square:max()) * results[i]
        end
        return square:sum()
      end, { device = "cuda" })
    end
    numeric.assert_fails("out of GPU memory", function()
      outer(40000)(bgi.ones { 40000 })
    end)
    numeric.assert_fails("2%^31 elements", function()
      outer(40000)(bgi.each(bgi.ones { 2, 40000 }))
    end)
    assert_devices_agree(bgi.exp, bgi.ones { 2 })
  end)

  for _, method in ipairs { "wgan", "cwgan" } do
    it_on_gpu("trains a " .. method .. " as the CPU does, repeatably, and across checkpoints", function()
      local rng, conditional = bgi.rng(7), method == "cwgan"
      local data, measurements = rng:uniform(-1, 1, { 16, 8, 8 }), rng:uniform(-1, 1, { 16, 8, 8 })
      local function create_trainer(device)
        local original_device = system.device()
        system.device(device)
        local trainer = bgi[method].trainer {
          data = data,
          measurements = conditional and measurements or nil,
          latent = 4,
          generator = nn.sequential {
            conditional and nn.sequential { nn.conv(8), nn.instance_norm { condition = "z" }, nn.downsample() }
            or nn.sequential { nn.dense(128), nn.reshape { 4, 4, 8 } },
            nn.elu(), nn.upsample(), nn.conv(1), nn.tanh(),
          },
          critic = nn.sequential {
            conditional and nn.concat "y" or nn.scale(1),
            nn.conv(8), nn.layer_norm(), nn.elu(), nn.downsample(), nn.dense(16), nn.tanh(), nn.dense(1),
          },
          batch = 6,
          rounds = 4,
          critic_steps = 2,
          precision = "float32",
          optimiser = bgi.optim.adam { epsilon = 1e-2 }, -- so that a gradient of rounding errors moves nothing
        }
        system.device(original_device)
        return trainer
      end
      local function finish_training(trainer)
        while not trainer:done() do
          trainer:step()
        end
        return { trainer.game.generator.weights, trainer.game.critic.weights }
      end
      local expected, actual = finish_training(create_trainer "cpu"), finish_training(create_trainer "cuda")
      assert_all_close(expected, actual)
      assert_all_close(actual, finish_training(create_trainer "cuda"), 0)
      local directory <close> = shell.make_directory()
      for _, devices in ipairs { { "cuda", "cpu" }, { "cpu", "cuda" } } do
        local first, second = create_trainer(devices[1]), create_trainer(devices[2])
        first:step()
        first:save(directory.path .. "/checkpoint.safetensors")
        second:resume(directory.path .. "/checkpoint.safetensors")
        assert_all_close(expected, finish_training(second))
      end
    end)
  end
end)

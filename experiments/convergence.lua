-- How the error of a learned prior falls with more training fields and a wider critic.
-- Patel, Ray, Ramaswamy and Oberai bound the squared error of an expectation by a term in 1 / fields and a term that
-- falls with the critic's size. This measures both on a rod with one bump, small enough to train many networks.

local bgi = require "bgi"
local nn = bgi.nn

local opt = bgi.options {
  noise = { 0.1, "SD of the measurement noise", kind = "positive" },
  rounds = { 3000, "rounds of each training", kind = "count" },
  repeats = { 3, "trainings of each setting, with other data and seeds", kind = "count" },
  draws = { 50000, "draws for each expectation", kind = "count" },
}

local POINTS, CASES = 16, 16
local SIZES, WIDTHS = { 8, 32, 128, 512, 4096 }, { 2, 4, 8, 16, 64 }

-- Data: a bump of random position, width and height. Its measurement is blurred and noisy.

local position = bgi.linspace(0, 1, POINTS)

---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_bump(rng)
  local height = rng:uniform(0.5, 1.5)
  local center = rng:uniform(0.25, 0.75)
  local width = rng:uniform(0.1, 0.25)
  return height * bgi.exp(-((position - center) / width) ^ 2)
end

local blur = bgi.exp(-((position:reshape { POINTS, 1 } - position) / 0.3) ^ 2)
blur = blur / blur:sum { 1, keep = true }

local truths = bgi.dataset(CASES, draw_bump, { seed = opt.seed - 1 }):fields()
local data = bgi.noise.gaussian({ sd = opt.noise }):add(bgi.matmul(truths, blur), opt.rng)
if opt.data then
  data = bgi.io.array(bgi.load(opt.data)):reshape { 1, POINTS }
end

-- Expectations of the field and its square. Weighting prior draws by the likelihood leaves no sampler's error in them.

---@param fields bgi.Tensor
---@return table<string, bgi.Tensor>
local function compute_expectations(fields)
  local predicted = bgi.matmul(fields, blur)
  local moments = bgi.concat({ fields, fields ^ 2 }, 2)
  local log_weights = (bgi.matmul(data, predicted:transpose()) - (predicted ^ 2):sum(2) / 2) / opt.noise ^ 2
  local weights = bgi.exp(log_weights - bgi.logsumexp(log_weights, 2):reshape { -1, 1 })
  return { prior = moments:mean(1), posterior = bgi.matmul(weights, moments) }
end

local exact = compute_expectations(bgi.dataset(4 * opt.draws, draw_bump, { seed = opt.seed - 2 }):fields())

---Returns the RMS, over repeats, of the relative errors of a prior trained on `size` fields.
---@param size integer
---@param width integer of the critic
---@return number prior_error
---@return number posterior_error
local function measure_errors(size, width)
  local squares = { prior = 0, posterior = 0 }
  for repetition = 1, opt.repeats do
    local trainer = bgi.wgan.trainer {
      data = bgi.dataset(size, draw_bump, { seed = opt.seed + repetition }),
      latent = 4,
      generator = nn.sequential { nn.dense(64), nn.silu(), nn.dense(64), nn.silu(), nn.dense(POINTS) },
      critic = nn.sequential { nn.dense(width), nn.leaky_relu(), nn.dense(width), nn.leaky_relu(), nn.dense(1) },
      rounds = opt.rounds,
      batch = 64,
      penalty = 0.1,
      seed = opt.seed + repetition,
    }
    while not trainer:done() do
      trainer:step()
    end
    local draws = trainer:model():draw(opt.draws, opt.rng)
    for kind, estimate in pairs(compute_expectations(draws)) do
      local relative_error = ((estimate - exact[kind]):norm() / exact[kind]:norm()):item()
      squares[kind] = squares[kind] + relative_error ^ 2 / opt.repeats
    end
  end
  print(("%6d  %6d  %6.3f  %9.3f"):format(size, width, math.sqrt(squares.prior), math.sqrt(squares.posterior)))
  return math.sqrt(squares.prior), math.sqrt(squares.posterior)
end

---@param xlabel string
---@param x integer[]
---@param measure_at fun(value: integer): number, number
---@return table
local function make_panel(xlabel, x, measure_at)
  local prior = { x = x, y = {}, label = "prior" }
  local posterior = { x = x, y = {}, label = "posterior" }
  for i, value in ipairs(x) do
    prior.y[i], posterior.y[i] = measure_at(value)
  end
  return { lines = { prior, posterior }, xlabel = xlabel, ylabel = "relative error", logx = true, logy = true }
end

print "fields  critic   prior  posterior"
local by_size = make_panel("training fields", SIZES, function(size)
  return measure_errors(size, WIDTHS[#WIDTHS])
end)
local by_width = make_panel("critic width", WIDTHS, function(width)
  return measure_errors(SIZES[#SIZES], width)
end)
local rate = by_size.lines[1].y[1] * bgi.sqrt(SIZES[1] / bgi.tensor(SIZES))
by_size.lines[3] = { x = SIZES, y = rate, label = "1 / √fields", dashed = true }
bgi.plot.figure(opt.out .. "/figure.png", { title = "Error of expectations", panels = { by_size, by_width } })

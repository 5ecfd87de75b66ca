-- Three pairs of scalars (x, y) whose conditional density is known, learned by the conditional WGAN.
--
-- Each is learned with the full gradient penalty and with the partial one. The error is the Wasserstein distance
-- between 10,000 draws and the exact conditional, averaged over 200 values of y, in units of x's marginal SD.
-- With --data, a file that holds one y, it gives the conditional of --toy (by default the first) for that y.

local bgi = require "bgi"
local distributions = require "toy_distributions"
local nn = bgi.nn

local NAMES, GRADIENTS = { "tanh", "bimodal", "swissroll" }, { "full", "partial" }

local opt = bgi.options {
  toy = { nil, "run one toy and not all three", one_of = NAMES },
  seeds = { 1, "how many networks to train for each toy and penalty", kind = "count" },
  rounds = { nil, "rounds of training (20000, or 5000 with --paper)", kind = "count" },
}

local PAIRS, DRAWS = 400000, 10000
local PERTURBATIONS = { 0, 0.01, 0.03, 0.1, 0.2, 0.3 } -- in units of y's SD

-- Networks. The published method has no energy score in its loss, a weak penalty and a constant learning rate.

---@param name string
---@param gradient string
---@param seed integer
---@return bgi.ConditionalModel
local function train_network(name, gradient, seed)
  local x, y = distributions.draw_pairs[name](bgi.rng(1):fork(name), { PAIRS, 1 })
  local label = ("%s-%s"):format(name, gradient)
  local settings = {
    data = x,
    measurements = y,
    gradient = gradient,
    latent = 1,
    -- Depth is what lets a generator jump between the arms of the roll.
    generator = nn.mlp(1, { widths = { 32, 32, 32, 32, 32, 32, 32 } }),
    critic = nn.mlp(1, { widths = { 48, 48 }, condition = "y" }),
    seed = seed,
    out = seed == 1 and ("%s/training/%s"):format(opt.out, label),
  }
  if opt.paper then
    settings.score = 0
    settings.penalty = 1e-3
    settings.critic_steps = 4
    settings.optimiser = bgi.optim.adam { rate = 1e-3, schedule = "constant" }
    settings.rounds = opt.rounds or 5000
  else
    settings.score_draws = 8
    settings.penalty = 0.03 -- in one dimension a strong penalty stops the critic's slope from changing sign
    settings.optimiser = bgi.optim.adam { rate = 7e-3, momentum = 0.9, decay = 0.99, warmup = 100 }
    settings.rounds = opt.rounds or 20000
    if seed == 1 then
      settings.pretrained = bgi.asset(("toys-%s.safetensors"):format(label))
    end
  end
  return bgi.cwgan(settings)
end

if opt.data then
  local model = train_network(opt.toy or NAMES[1], "full", 1)
  local fit = model:sample(bgi.load(opt.data), { draws = DRAWS })
  print(fit)
  return fit:save(opt.out)
end

-- Errors and figures.

---Returns a row of the figure: the joint densities, a conditional one, and the error against the perturbation.
---@param name string
---@param toy ToyTestSet
---@param models table<string, bgi.ConditionalModel>
---@param curves table[]
---@return table[]
local function make_panels(name, toy, models, curves)
  local rng = opt.rng:fork "figure"
  local plotted_y = bgi.tensor { 0.3 }
  local xrange = { toy.x:min():item(), toy.x:max():item() }
  local yrange = { toy.y:min():item(), toy.y:max():item() }
  local panels, histograms = {}, {}
  for i, title in ipairs { "true", "full", "partial" } do
    local x = toy.x
    if models[title] then
      x = x:clone()
      for row = 1, #x do
        x:set(row, models[title]:draw(toy.y[row], 1, rng)[1])
      end
      local draws = models[title]:draw(plotted_y, DRAWS, rng)
      table.insert(histograms, { values = draws:reshape { -1 }, bins = 80, label = title })
    end
    panels[i] = {
      density = bgi.concat({ toy.y, x }, 2),
      title = title .. " joint",
      xlabel = "y",
      ylabel = "x",
      xrange = yrange,
      yrange = xrange,
      colorbar = false,
    }
  end
  local cdf = distributions.compute_cdf[name](plotted_y:reshape { 1, 1 }, toy.edges)[1]
  local step = toy.edges:get(2) - toy.edges:get(1)
  local density = (cdf:slice { 2, -1 } - cdf:slice { 1, -2 }) / step
  local exact = { x = toy.edges:slice { 2, -1 } - step / 2, y = density, label = "exact", color = "black" }
  panels[4] = { histograms = histograms, lines = { exact }, title = "p(x | y = 0.3)", xlabel = "x", xrange = xrange }
  panels[5] = { lines = curves, title = "error", xlabel = "perturbation / SD of y" }
  return panels
end

local names = NAMES
if opt.toy then
  names = { opt.toy }
end
local panels = {}
local summary = { seed = opt.seed, paper = opt.paper, errors = {} }
print("toy        penalty    error     min     max   by perturbation " .. table.concat(PERTURBATIONS, ", "))
for _, name in ipairs(names) do
  local toy = distributions.make_test_set(name, opt.rng:fork(name))
  local models, curves = {}, {}
  summary.errors[name] = {}
  for i, gradient in ipairs(GRADIENTS) do
    local errors, curve = {}, {}
    for seed = 1, opt.seeds do
      local model = train_network(name, gradient, seed)
      models[gradient] = models[gradient] or model
      errors[seed] = distributions.compute_distance(toy, model, opt.rng:fork "draws")
    end
    for k, fraction in ipairs(PERTURBATIONS) do
      local perturbation = fraction * toy.y:sd():item()
      curve[k] = distributions.compute_distance(toy, models[gradient], opt.rng:fork "draws", perturbation)
    end
    curves[i] = { x = PERTURBATIONS, y = curve, label = gradient }
    summary.errors[name][gradient] = { by_seed = errors, by_perturbation = curve }
    local mean_error = bgi.tensor(errors):mean():item()
    local min_error, max_error = math.min(table.unpack(errors)), math.max(table.unpack(errors))
    local row_format = "%-10s %-8s %7.4f %7.4f %7.4f  " .. (" %.4f"):rep(#curve)
    print(row_format:format(name, gradient, mean_error, min_error, max_error, table.unpack(curve)))
  end
  local fit = models.full:sample(toy.y[1], { draws = DRAWS })
  fit:save(("%s/%s"):format(opt.out, name), { truth = toy.x[1] })
  table.move(make_panels(name, toy, models, curves), 1, 5, #panels + 1, panels)
end
bgi.plot.figure(opt.out .. "/figure.png", { columns = 5, row_labels = names, panels = panels })
bgi.save(opt.out .. "/errors.json", summary)
print(("See %s/figure.png"):format(opt.out))

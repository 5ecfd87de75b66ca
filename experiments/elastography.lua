-- The size and stiffness of an inclusion in a gel, from its axial displacement under compression.
-- A WGAN learns the prior from 3,000 ellipses. Without --data, one phantom is simulated on a finer mesh and measured
-- with noise of 0.5%, 1% and 2% of its largest displacement. --data takes displacements on any grid that spans the gel.
--
-- The prior is mostly an autoencoder with a hand-built pose: its encoder is a fixed function of an inclusion's moments,
-- and its generator warps one template. The errors do not show what a generic WGAN achieves. --prior diffusion trains
-- the default diffusion prior on such ellipses instead, with no such help.

local bgi = require "bgi"
local gels = require "gels"
local phantoms = require "phantoms"
local nn = bgi.nn

local opt = bgi.options {
  depth = { nil, "from the first row to the last, in mm (34.608 for 56x56 or simulated data)", kind = "positive" },
  width = { nil, "from the first column to the last, in mm (26.297 likewise)", kind = "positive" },
  rows = { 56, "of a simulated measurement", kind = "count" },
  columns = { 56, "of a simulated measurement", kind = "count" },
  top = { nil, "downward displacement of the top edge (inferred from --data; otherwise 0.084)", kind = "number" },
  bottom = { nil, "that of the bottom edge (inferred from --data; otherwise 0.392)", kind = "number" },
  background = { phantoms.BACKGROUND, "the gel's shear modulus, in kPa", kind = "positive" },
  diameter = { nil, "of a typical inclusion, in mm (a third of the root of the gel's area)", kind = "positive" },
  noise = { nil, "SD of the independent noise, in mm; with --data it is otherwise estimated", kind = "positive" },
  prior = { "wgan", "the kind of prior", one_of = { "wgan", "diffusion" } },
  budget = { 20000, "evaluations for each posterior under the WGAN, at most", kind = "count" },
  draws = { nil, "of each posterior under the diffusion prior (the sampler's default)", kind = "count" },
  rounds = { nil, "rounds of training (10,000 for the WGAN, and at most 7,000 for diffusion)", kind = "count" },
}

assert(opt.prior == "wgan" or not opt.paper, "--paper samples a WGAN, but --prior is diffusion")

-- The gel. Its size cannot be inferred from displacements, so only the paper's grid has a default.

local measurement = opt.data and bgi.io.array(bgi.load(opt.data))
local data_shape = measurement and measurement:shape() or { opt.rows, opt.columns }
local shape_text = table.concat(data_shape, "x")
if measurement and shape_text ~= "56x56" and not (opt.depth and opt.width) then
  error("without --depth and --width the displacement must be 56x56, with row 1 at the top, but is " .. shape_text)
end
local gel = gels.create {
  length = { opt.depth or phantoms.LENGTH[1], opt.width or phantoms.LENGTH[2] },
  data_shape = data_shape,
  background = opt.background,
  diameter = opt.diameter,
}

-- The prior, of ellipses with axes from 5 to 15 mm in the reference gel. The generator stretches and moves one learned
-- level-set function, and a steep gate thresholds it, which locates the outline to a small fraction of a cell. The
-- encoder's moments make the latent map one-to-one.

---@return bgi.LearnedPrior
local function train_wgan()
  return bgi.wgan {
    data = bgi.dataset(3000, function(rng)
      return phantoms.field(phantoms.ellipse(rng, 5, 15))
    end),
    latent = 6,
    generator = nn.sequential {
      nn.dense(64), nn.silu(), nn.dense(64), nn.silu(), nn.keep "features",
      nn.dense(6, { gain = 0.1 }), nn.scale(3), nn.keep "pose",
      nn.use "features", nn.dense(1, { gain = 0.1 }), nn.scale(4, -3), nn.keep "stiffness",
      nn.use "features", nn.dense(1, { gain = 0.1 }), nn.softplus(), nn.scale(2, 1), nn.keep "steepness",
      nn.use "z", nn.scale(0), nn.dense(4 * 4), nn.reshape { 4, 4 }, nn.scale(3, 1), -- the level set is the bias
      nn.warp("pose", { size = { 56, 56 } }), nn.scale(1, -1), nn.multiply "steepness",
      nn.concat "stiffness", nn.two_material(),
    },
    critic = nn.sequential {
      nn.conv(16, { kernel = 8, stride = 4 }), nn.leaky_relu(),
      nn.conv(32, { kernel = 4, stride = 2 }), nn.leaky_relu(),
      nn.dense(64), nn.leaky_relu(),
      nn.dense(1),
    },
    encoder = nn.custom("moments", phantoms.code),
    optimiser = bgi.optim.adam { rate = 3e-3, momentum = 0.9, decay = 0.99, warmup = 100 },
    rounds = opt.rounds or 10000,
    batch = 16,
    penalty = 0.3,
    average = 0.99,
    precision = "float32",
    store_validation = false, -- the generator's error lies in the edge's profile, which the fine mesh replaces
    seed = 1,
    pretrained = bgi.asset "elastography.safetensors",
  }
end

local prior ---@type bgi.Prior
if opt.prior == "diffusion" then
  local fields = bgi.dataset(3000, function(rng)
    return phantoms.field(phantoms.ellipse(rng, 5 * gel.scale, 15 * gel.scale, gel), nil, "node", gel)
  end)
  prior = bgi.train_diffusion { data = fields, scale = "log", rounds = opt.rounds }
else
  prior = gels.adapt_prior(train_wgan(), gel)
end

-- Measurements: the user's, or one phantom on a mesh that is four times finer, at each level of noise.

local cases = { { data = measurement, sd = opt.noise, output_directory = opt.out } }
local truth ---@type bgi.Tensor?
if not measurement then
  local edges = { top = opt.top or 0.084, bottom = opt.bottom or 0.392 }
  if not opt.noise then
    for i, percent in ipairs { 0.5, 1, 2 } do
      local sd = math.max(math.abs(edges.top), math.abs(edges.bottom)) * percent / 100
      cases[i] = { sd = sd, output_directory = ("%s/noise-%g-percent"):format(opt.out, percent) }
    end
  end
  local ellipse = phantoms.ellipse(opt.rng, 7 * gel.scale, 14 * gel.scale, gel)
  local fine_cells = phantoms.field(ellipse, { 4 * gel.nodes[1] - 3, 4 * gel.nodes[2] - 3 }, "cell", gel)
  local displacement = phantoms.press(fine_cells, edges, gel)
  for _, case in ipairs(cases) do
    case.data = bgi.noise.gaussian { sd = case.sd }:add(displacement, opt.rng)
  end
  truth = phantoms.field(ellipse, nil, "node", gel)
end

-- Inference. The published method takes level edges, independent noise and its own mesh as exact, and samples by HMC.

---@param data bgi.Tensor
---@param sd? number
---@return bgi.Fit
local function solve(data, sd)
  local known_edges = measurement and { top = opt.top, bottom = opt.bottom } or {}
  if opt.prior == "diffusion" then
    return phantoms.posterior(prior, data, sd, gel, known_edges):sample { draws = opt.draws }
  elseif not opt.paper then
    local posterior = phantoms.posterior(prior, data, sd, gel, known_edges)
    return posterior:sample { from = "map", starts = 4, budget = opt.budget }
  end
  local fitted_edges = phantoms.edges(data)
  local edges = { top = known_edges.top or fitted_edges.top, bottom = known_edges.bottom or fitted_edges.bottom }
  local max_displacement = math.max(math.abs(edges.top), math.abs(edges.bottom))
  return bgi.posterior {
    prior = prior,
    forward = function(field)
      return phantoms.press(phantoms.coarse(field), edges, gel)
    end,
    noise = bgi.noise.gaussian { sd = sd or (0.01 * max_displacement) },
    data = data,
    paper = opt.paper,
  }:sample()
end

---@param field bgi.Tensor
---@return bgi.Tensor
local function measure_inclusion(field)
  if opt.prior == "diffusion" then
    field = phantoms.segment(field, gel)
  end
  return phantoms.measure(field, gel)
end

local overview = {}
for _, case in ipairs(cases) do
  local fit = solve(case.data, case.sd)
  local inclusion, report = phantoms.inclusion(fit, truth, measure_inclusion)
  local title = "estimated noise"
  if case.sd then
    title = ("noise %.2g mm"):format(case.sd)
  elseif opt.paper then
    title = "noise 1%"
  end
  print(("%s\n%s\n%s\n"):format(title, fit, report))
  if truth then
    print(("relative error of the mean field: %.3f\n"):format(((fit:mean() - truth):norm() / truth:norm()):item()))
  end
  local diagnostics = fit.diagnostics
  local white_sd = diagnostics.noise_white_sd
  if white_sd and diagnostics.noise_rough_sd + diagnostics.noise_smooth_sd > white_sd then
    print "Most of the misfit is correlated. If that is the model's error, trust the size more than the modulus.\n"
  end
  fit:save(case.output_directory, {
    truth = truth,
    title = title,
    unit = "kPa",
    data_unit = "mm",
    summary = { inclusion = inclusion },
  })
  table.insert(overview, { image = case.data, title = title, scale = "data", unit = "mm" })
  table.insert(overview, { image = truth, title = "truth", scale = "field", unit = "kPa" })
  table.insert(overview, { image = fit:map(), title = "MAP", scale = "field", unit = "kPa" })
  table.insert(overview, { image = fit:mean(), title = "mean", scale = "field", unit = "kPa" })
  table.insert(overview, { image = fit:sd(), title = "SD", scale = "sd", colormap = "sd", unit = "kPa" })
end

if #cases > 1 then
  bgi.plot.figure(opt.out .. "/figure.png", { panels = overview, columns = 5 })
end

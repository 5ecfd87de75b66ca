-- `bgi.compare_priors`: the posteriors of several priors on the same simulated measurements of held-out fields.

local arrays = require "bgi.tensor.arrays"
local channels = require "bgi.plot.channels"
local check = require "bgi.util.check"
local files = require "bgi.io"
local make_posterior = require "bgi.posterior"
local observations = require "bgi.likelihood.observations"
local ops = require "bgi.tensor"
local plot = require "bgi.plot"
local progress = require "bgi.util.progress"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local FORMAT, DEFAULT_CASE_COUNT, FIGURE_CASE_COUNT = 1, 16, 3

local OPTIONS = tree.merge({
  priors = { "table", required = true },
  fields = { "tensor" },
  count = { "count" },
  simulate = { "function" },
  sample = { "table", {} },
  metrics = { "table", {} },
  seed = { "integer" },
}, observations.OPTIONS)
OPTIONS.data = nil

---One prior's results over all the cases.
---@class bgi.PriorScore
---@field rmse number of the posterior mean, pooled over cells and cases
---@field psnr_db number the mean over the cases, with the range of the true fields as the peak
---@field spread_ratio number `rmse` over the RMS posterior SD; 1 when calibrated
---@field misfit number the RMS residual of the draws in noise SDs, averaged over the cases; about 1 when they fit
---@field trusted integer how many fits are trusted
---@field metrics table<string, number> the mean of each of the option `metrics`

---@class bgi.PriorComparison
---@field scores table<string, bgi.PriorScore>
---@field names string[] in ascending order of `rmse`
---@field count integer of the cases
---@field private spatial_rank? integer
---@field private truths bgi.Tensor
---@field private maps table<string, { mean: bgi.Tensor, sd: bgi.Tensor }[]> of the cases that the figure shows
local Comparison = { __name = "bgi.PriorComparison" }
Comparison.__index = Comparison

---@private
---@return string
function Comparison:__tostring()
  local metric_names, width = check.get_sorted_keys(self.scores[self.names[1]].metrics), #"prior"
  for _, name in ipairs(self.names) do
    width = math.max(width, #name)
  end
  local function format_row(name, cells)
    for index, cell in ipairs(cells) do
      cells[index] = ("%14s"):format(cell)
    end
    return name .. (" "):rep(width - #name) .. table.concat(cells)
  end
  local headings = { "RMSE", "PSNR, dB", "spread ratio", "misfit", "trusted", table.unpack(metric_names) }
  local lines = { format_row("prior", headings) }
  for _, name in ipairs(self.names) do
    local score = self.scores[name]
    local cells = { ("%.4g"):format(score.rmse), ("%.2f"):format(score.psnr_db), ("%.2f"):format(score.spread_ratio) }
    cells[4], cells[5] = ("%.2f"):format(score.misfit), ("%d of %d"):format(score.trusted, self.count)
    for _, metric_name in ipairs(metric_names) do
      table.insert(cells, ("%.4g"):format(score.metrics[metric_name]))
    end
    table.insert(lines, format_row(name, cells))
  end
  return table.concat(lines, "\n")
end

---Writes comparison.json, and comparison.png with the truth and each prior's mean and SD maps for the first cases.
---@param directory string
function Comparison:save(directory)
  check.value("comparison:save", "the directory", directory, "string")
  local panels = {}
  local function add_panel(field, options)
    options.spatial_rank = self.spatial_rank
    table.insert(panels, channels.make_panels(field, options)[1])
  end
  for case = 1, math.min(self.count, FIGURE_CASE_COUNT) do
    add_panel(self.truths[case], { title = "truth", scale = "field" })
    for _, name in ipairs(self.names) do
      add_panel(self.maps[name][case].mean, { title = name .. ": mean", scale = "field" })
      add_panel(self.maps[name][case].sd, { title = name .. ": SD", scale = "sd", colormap = "sd" })
    end
  end
  plot.figure(directory .. "/comparison.png", { panels = panels, columns = 1 + 2 * #self.names })
  files.save(directory .. "/comparison.json", { format = FORMAT, count = self.count, scores = self.scores })
end

---@param fit bgi.Fit
---@return number misfit the RMS over the observations
local function get_misfit(fit)
  local squares = {}
  for _, measurement in ipairs(fit.measurements) do
    local ratio = fit.diagnostics[observations.format_key(measurement, "residual_ratio")]
    squares[#squares + 1] = ratio and ratio ^ 2
  end
  return math.sqrt(ops.tensor(squares):mean():item())
end

---@param options table
---@param truths bgi.Tensor
---@param solve fun(case: integer): bgi.Fit
---@return bgi.PriorScore
---@return { mean: bgi.Tensor, sd: bgi.Tensor }[] maps
local function score_prior(options, truths, solve)
  local score, maps = { psnr_db = 0, misfit = 0, trusted = 0, metrics = {} }, {}
  local count, peak, squared_error, variance = #truths, (truths:max() - truths:min()):item(), 0, 0
  for case = 1, count do
    local fit, truth = solve(case), truths[case]
    local case_error = ((fit:mean() - truth) ^ 2):mean():item()
    squared_error, variance = squared_error + case_error / count, variance + (fit:sd() ^ 2):mean():item() / count
    score.psnr_db = score.psnr_db + 10 * math.log(peak ^ 2 / case_error, 10) / count
    score.misfit, score.trusted = score.misfit + get_misfit(fit) / count, score.trusted + (fit.trusted and 1 or 0)
    for name, compute_metric in pairs(options.metrics) do
      local value = check.value("compare_priors", "metrics." .. name, compute_metric(fit, truth), "number")
      score.metrics[name] = (score.metrics[name] or 0) + value / count
    end
    maps[case] = case <= FIGURE_CASE_COUNT and { mean = fit:mean(), sd = fit:sd() } or nil
  end
  score.rmse, score.spread_ratio = math.sqrt(squared_error), math.sqrt(squared_error / variance)
  return score, maps
end

---@param options table
---@return string[] names
---@return table<string, bgi.Posterior> posteriors
local function make_posteriors(options)
  local names, posteriors = check.get_sorted_keys(options.priors), {}
  if type(names[1]) ~= "string" then
    check.raise_error "compare_priors: priors must be a table of priors by name, such as { gaussian = prior }"
  end
  for _, name in ipairs(check.get_sorted_keys(options.sample)) do
    check.choice("compare_priors", "a key of sample", name, names)
  end
  for _, name in ipairs(names) do
    local posterior_options = { prior = options.priors[name] }
    for key in pairs(observations.OPTIONS) do
      posterior_options[key] = options[key]
    end
    posteriors[name] = make_posterior(posterior_options)
  end
  return names, posteriors
end

---@param options table
---@param names string[]
---@return bgi.Tensor
local function select_truths(options, names)
  local fields = options.fields
  for _, name in ipairs(names) do
    fields = fields or options.priors[name].validation
  end
  if not fields then
    check.raise_error "compare_priors: fields is missing, and no prior has held-out fields in `validation`"
  elseif (options.count or 0) > #fields then
    check.raise_error("compare_priors: count is %d, but there are %d fields", options.count, #fields)
  end
  for _, name in ipairs(names) do
    local message = "compare_priors: the fields are %s, but those of a prior are %s"
    arrays.check_shape(message, arrays.get_example_shape(fields), options.priors[name].shape)
  end
  return fields:take(arrays.subsample_indices(#fields, options.count or DEFAULT_CASE_COUNT)):cast "float64"
end

---@class bgi.ComparePriorsOptions
---@field priors table<string, bgi.Prior>
---@field forward? fun(field: bgi.Tensor, unknowns?: table<string, bgi.Tensor>): bgi.Tensor
---@field noise? bgi.Noise
---@field observations? table<string, bgi.Observation> several, in place of `forward` and `noise`
---@field unknowns? table<string, bgi.Unknown>
---@field fields? bgi.Tensor true fields that no prior was trained on (default: a prior's `validation`)
---@field count? integer cases, spread evenly over the fields (default 16, or all if there are fewer)
---@field simulate? fun(field: bgi.Tensor, rng: bgi.Rng): any gives a field's noisy data, such as with NaN in a mask
---@field sample? table<string, bgi.SamplerOptions> by the name of the prior
---@field metrics? table<string, fun(fit: bgi.Fit, truth: bgi.Tensor): number> more columns, averaged over the cases
---@field seed? integer

---Solves the same simulated measurements under each prior, and reports the error, the spread ratio and the misfit.
---@param raw_options bgi.ComparePriorsOptions
---@return bgi.PriorComparison
local function compare_priors(raw_options)
  local options = check.options("compare_priors", raw_options, OPTIONS)
  local names, posteriors = make_posteriors(options)
  local truths, data = select_truths(options, names), {}
  local rng = options.seed and random.new(options.seed):fork "compare priors" or random.default "compare priors"
  local simulate = options.simulate or function(field, case_rng)
    return posteriors[names[1]]:simulate(field, case_rng)
  end
  for case = 1, #truths do
    data[case] = simulate(truths[case], rng:fork(case))
  end
  local comparison = { scores = {}, maps = {}, names = names, count = #truths, truths = truths }
  for _, name in ipairs(names) do
    comparison.spatial_rank = comparison.spatial_rank or options.priors[name].spatial_rank
    comparison.scores[name], comparison.maps[name] = score_prior(options, truths, function(case)
      progress.note("%s: case %d of %d", name, case, #truths)
      local settings = { data = data[case], seed = rng:fork(case):fork("seed"):integer(0, 1 << 30) }
      return posteriors[name]:sample(tree.merge(settings, options.sample[name] or {}))
    end)
  end
  table.sort(names, function(a, b)
    local first, second = comparison.scores[a].rmse, comparison.scores[b].rmse
    return first < second or first == second and a < b
  end)
  return setmetatable(comparison, Comparison)
end

return compare_priors

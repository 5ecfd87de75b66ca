-- Simulation-based calibration: tests a method's uncertainty on many fields whose truth is known.
--
-- If it is calibrated, the truth is one more draw, so its rank among the draws is uniform for any quantity (Talts,
-- Betancourt, Simpson, Vehtari and Gelman, 2018). A bias shifts the ranks, and too narrow a posterior pushes them to
-- both ends. The tests are on the mean and the variance of the ranks, which are exactly known under uniformity.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local cluster = require "bgi.util.cluster"
local json = require "bgi.util.json"
local ops = require "bgi.tensor"
local prior_interface = require "bgi.samplers.prior_interface"
local p_values = require "bgi.diagnostics.p_values"
local progress = require "bgi.util.progress"
local random = require "bgi.util.random"
local tree = require "bgi.util.tree"

local FORMAT = 1
local SETTINGS = {
  significance_level = 0.01, -- the probability that a calibrated method fails any of the tests
  nominal_coverages = { 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95 },
  tie_tolerance = 0.01, -- as a fraction of the RMS posterior SD
  default_case_count = 100,
}
local DISTANCE_NAME = "distance from the mean"

---@class bgi.Calibration
---@field passed boolean
---@field warnings string[]
---@field count integer cases
---@field trusted integer cases whose fit was trusted
---@field spread_ratio number RMS error of the mean over RMS SD, pooled over cells and cases: 1 if calibrated
---@field relative_error number the mean over cases of the mean's relative L2 error
---@field coverage { nominal: number, found: number }[] how often central intervals contain the truth, over all cells
---@field ranks table<string, number[]> the truth's rank among the draws, from 0 to 1, for each quantity and case
---@field tests table<string, { shift_p: number, spread_p: number }>
local Calibration = {}
Calibration.__index = Calibration

-- Returns the fraction of the draws below the truth. Random tie-breaking keeps ranks uniform on discrete values.
---@param draws bgi.Tensor
---@param truth bgi.Tensor
---@param rng bgi.Rng
---@param resolution number differences within it are ties
---@return bgi.Tensor
local function compute_rank(draws, truth, rng, resolution)
  local ties = ops.less_equal(ops.abs(draws - truth), resolution):sum(1) + 1
  return (ops.less(draws - truth, -resolution):sum(1) + ties * rng:uniform(0, 1, truth:shape())) / (#draws + 1)
end

-- The field's mean, its tilt along each axis, and its distance from the posterior mean, which depends on every cell.
---@param shape integer[]
---@param user_quantities table<string, function>
---@return table<string, fun(field: bgi.Tensor, mean: bgi.Tensor): any>
local function make_quantities(shape, user_quantities)
  local quantities = {
    ["mean value"] = function(field)
      return field:mean()
    end,
    [DISTANCE_NAME] = function(field, mean)
      return (field - mean):norm()
    end,
  }
  for axis, length in ipairs(shape) do
    local slope = arrays.align_with_axis(arrays.make_ramp(length) - (length - 1) / 2, axis, #shape)
    quantities["tilt along axis " .. axis] = length > 1 and function(field)
      return (field * slope):sum()
    end or nil
  end
  for name, quantity in pairs(user_quantities) do
    check.value("calibrate", ("the quantity '%s'"):format(name), quantity, "function")
    quantities[tostring(name)] = function(field)
      return quantity(field)
    end
  end
  return quantities
end

---@param quantities table<string, function>
---@param fit bgi.Fit
---@param truth bgi.Tensor
---@param options table
---@param rng bgi.Rng
---@return table metrics
local function evaluate_case(quantities, fit, truth, options, rng)
  local draws, mean, metrics = fit:draws(options.draws), fit:mean(), { ranks = {}, covered = {}, trusted = fit.trusted }
  arrays.check_shape("calibrate: the fit is %s but the fields are %s", mean:shape(), truth:shape())
  for _, name in ipairs(check.get_sorted_keys(quantities)) do
    local values, true_value = {}, ops.tensor(quantities[name](truth, mean)):item()
    for index = 1, #draws do
      values[index] = ops.tensor(quantities[name](draws[index], mean)):item()
    end
    metrics.ranks[name] = compute_rank(ops.tensor(values), ops.tensor(true_value), rng, 0):item()
  end
  -- A network only approximates a constant background, so differences far below the SD count as ties.
  local resolution = SETTINGS.tie_tolerance * fit:sd():norm():item() / math.sqrt(truth:count())
  local coverage_levels, error_norm = 2 * ops.abs(compute_rank(draws, truth, rng, resolution) - 0.5),
    (mean - truth):norm():item()
  for index, nominal in ipairs(SETTINGS.nominal_coverages) do
    metrics.covered[index] = ops.less(coverage_levels, nominal):mean():item()
  end
  metrics.error_norm, metrics.sd_norm = error_norm, fit:sd():norm():item()
  metrics.relative_error = error_norm / truth:norm():item()
  return metrics
end

---@param totals table
---@param metrics table
local function accumulate_case(totals, metrics)
  for name, value in pairs(metrics.ranks) do
    totals.ranks[name] = totals.ranks[name] or {}
    table.insert(totals.ranks[name], value)
  end
  for index, covered in ipairs(metrics.covered) do
    totals.covered[index] = (totals.covered[index] or 0) + covered
  end
  totals.squared_errors = totals.squared_errors + metrics.error_norm ^ 2
  totals.variances = totals.variances + metrics.sd_norm ^ 2
  totals.relative_error = totals.relative_error + metrics.relative_error
  totals.trusted = totals.trusted + (metrics.trusted and 1 or 0)
end

---@param ranks table<string, number[]>
---@return table tests
---@return string[] warnings
local function test_ranks(ranks)
  local names, tests, warnings = check.get_sorted_keys(ranks), {}, json.array {}
  for _, name in ipairs(names) do
    local offsets = ops.tensor(ranks[name]) - 0.5
    local shift = offsets:mean():item() * math.sqrt(12 * #offsets)
    local spread = ((offsets ^ 2):mean():item() - 1 / 12) * math.sqrt(180 * #offsets)
    tests[name] = {
      shift_p = p_values.compute_two_sided(shift):item(),
      spread_p = p_values.compute_two_sided(spread):item(),
    }
    local defect = math.abs(spread) > math.abs(shift) and (spread > 0 and "too narrow" or "too wide")
      or name == DISTANCE_NAME and (shift > 0 and "too narrow or biased" or "too wide")
      or (shift > 0 and "biased low" or "biased high")
    local p = math.min(tests[name].shift_p, tests[name].spread_p)
    if p < SETTINGS.significance_level / (2 * #names) then
      warnings[#warnings + 1] = ("the posterior is %s, by the ranks of '%s' (p = %.1g)"):format(defect, name, p)
    end
  end
  return tests, warnings
end

---@return string
function Calibration:__tostring()
  local lines = {
    ("calibration over %d cases, %d of them trusted"):format(self.count, self.trusted),
    ("  %-24s %.3f"):format("relative error", self.relative_error),
    ("  %-24s %.2f"):format("spread ratio", self.spread_ratio),
  }
  for _, coverage in ipairs { self.coverage[5], self.coverage[9] } do
    local label = ("%.0f%% intervals cover"):format(100 * coverage.nominal)
    lines[#lines + 1] = ("  %-24s %.1f%%"):format(label, 100 * coverage.found)
  end
  for _, name in ipairs(check.get_sorted_keys(self.tests)) do
    local test = self.tests[name]
    lines[#lines + 1] = ("  %-24s ranks: shift p = %.2g, spread p = %.2g"):format(name, test.shift_p, test.spread_p)
  end
  lines[#lines + 1] = ("  %-24s %s"):format("verdict", self.passed and "calibrated" or "NOT CALIBRATED")
  for _, warning in ipairs(self.warnings) do
    lines[#lines + 1] = ("  %-24s %s"):format("warning", warning)
  end
  return table.concat(lines, "\n")
end

---Writes calibration.png and calibration.json into a directory.
---@param directory string
function Calibration:save(directory)
  check.value("calibration:save", "the directory", directory, "string")
  local coverage, lines, grid = { x = {}, y = {}, label = "empirical" }, {}, ops.linspace(0, 1, 101)
  for index, level in ipairs(self.coverage) do
    coverage.x[index], coverage.y[index] = level.nominal, level.found
  end
  for index, name in ipairs(check.get_sorted_keys(self.ranks)) do
    local empirical_cdf = ops.less(ops.tensor(self.ranks[name]):reshape { -1, 1 }, grid):mean(1)
    lines[index] = { x = grid, y = empirical_cdf - grid, label = name }
  end
  local half_width = 2 * ops.sqrt(ops.maximum(grid * (1 - grid), 0) / self.count)
  local ideal = { x = { 0, 1 }, y = { 0, 1 }, dashed = true, label = "calibrated" }
  require("bgi.plot").figure(directory .. "/calibration.png", {
    panels = {
      { lines = { coverage, ideal }, title = "coverage", xlabel = "nominal", ylabel = "empirical" },
      {
        lines = lines,
        bands = { { x = grid, low = -half_width, high = half_width, label = "2 SD by chance" } },
        title = "ranks of the truth",
        xlabel = "rank",
        ylabel = "empirical CDF minus uniform",
      },
    },
  })
  local summary = tree.merge({ format = FORMAT }, self)
  require("bgi.io").save(directory .. "/calibration.json", summary)
end

---@param prior bgi.Prior
---@param count integer
---@param rng bgi.Rng
---@return bgi.Tensor
local function draw_fields(prior, count, rng)
  if prior.draw then
    return prior:draw(count, rng)
  elseif not prior.field or prior.log_weight then
    check.raise_error "calibrate: `fields` is required, because the prior has no `draw` method"
  end
  return prior_interface.compile_generator(prior)(rng:normal { count, prior.latent })
end

-- Fills in the options that a posterior supplies.
---@param options table
---@param rng bgi.Rng
local function apply_posterior_defaults(options, rng)
  local posterior = options.posterior
  check.value("calibrate", "the posterior's `simulate`", posterior.simulate, "function")
  options.fields = options.fields or
    draw_fields(posterior.prior, options.count or SETTINGS.default_case_count, rng:fork "fields")
  options.simulate = options.simulate or function(field, case_rng)
    return posterior:simulate(field, case_rng)
  end
  options.solve = options.solve or function(data, seed)
    local settings = tree.merge({}, options.sample)
    settings.data, settings.seed = data, seed
    return posterior:sample(settings)
  end
end

---@class bgi.CalibrateOptions
---@field posterior? bgi.Posterior supplies `solve`, `simulate` and, by drawing from its prior, `fields`
---@field sample? bgi.SamplerOptions for the posterior
---@field fields? bgi.Tensor a batch of true fields; held-out ones test the prior too
---@field solve? fun(data: any, seed: integer): bgi.Fit any method
---@field simulate? fun(field: bgi.Tensor, rng: bgi.Rng): any gives a field's noisy data
---@field data? bgi.Tensor a batch with each field's data, in place of `simulate`
---@field count? integer cases (default: all the fields, or 100 from the prior)
---@field draws? integer of each fit, among which the truth is ranked (default 200)
---@field quantities? table<string, fun(field: bgi.Tensor): number|bgi.Tensor> more scalars to rank
---@field seed? integer

---Solves many simulated measurements, and reports rank tests, the coverage of intervals, and the spread ratio.
---A method that ignores the data is also calibrated, so read the result beside its `relative_error`.
---@param options bgi.CalibrateOptions
---@return bgi.Calibration
local function calibrate(options)
  options = check.options("calibrate", options, {
    posterior = { "table" },
    sample = { "table", {} },
    fields = { "tensor" },
    solve = { "function" },
    simulate = { "function" },
    data = { "tensor" },
    count = { "count" },
    draws = { "count", 200 },
    quantities = { "table", {} },
    seed = { "integer" },
  })
  local rng = options.seed and random.new(options.seed):fork "calibrate" or random.default "calibrate"
  local has_user_functions = options.solve or options.simulate
  if options.posterior then
    apply_posterior_defaults(options, rng)
  elseif not (options.fields and options.solve and (options.simulate or options.data)) then
    check.raise_error "calibrate: give `posterior`, or else `fields`, `solve`, and `simulate` or `data`"
  end
  local count = options.count or #options.fields
  if count > #options.fields then
    check.raise_error("calibrate: there are %d fields, but count is %d", #options.fields, count)
  elseif options.data and #options.data ~= #options.fields then
    check.raise_error("calibrate: there are %d fields, but %d measurements", #options.fields, #options.data)
  end
  local quantities, progress_bar = make_quantities(arrays.get_example_shape(options.fields), options.quantities),
    progress("calibrating", count)
  local totals = { ranks = {}, covered = {}, squared_errors = 0, variances = 0, relative_error = 0, trusted = 0 }
  ---@param case integer
  ---@return table metrics
  local function solve_case(case)
    local case_rng, truth = rng:fork(case), options.fields[case]:cast "float64"
    local fit = options.solve(options.data and options.data[case] or options.simulate(truth, case_rng),
      case_rng:fork("seed"):integer(0, 1 << 30))
    check.value("calibrate", "the result of `solve`", fit, "table")
    return evaluate_case(quantities, fit, truth, options, case_rng:fork "ties")
  end
  -- MPI ranks take whole cases, except the first, in which the posterior estimates what it caches. A user's functions
  -- may cache anything, so with those the ranks divide the particles of each case instead.
  for case, metrics in cluster.each(count, solve_case, has_user_functions and count or 1) do
    accumulate_case(totals, metrics)
    progress_bar:update(case)
  end
  progress_bar:finish()
  local result = { count = count, trusted = totals.trusted, ranks = totals.ranks, coverage = {} }
  result.spread_ratio = math.sqrt(totals.squared_errors / totals.variances)
  result.relative_error = totals.relative_error / count
  for index, nominal in ipairs(SETTINGS.nominal_coverages) do
    result.coverage[index] = { nominal = nominal, found = totals.covered[index] / count }
  end
  result.tests, result.warnings = test_ranks(totals.ranks)
  result.passed = #result.warnings == 0
  return setmetatable(result, Calibration)
end

return calibrate

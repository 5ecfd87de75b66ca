-- The elastography experiment on fresh phantoms with axes from 7 to 14 mm and 1% noise, solved as --data solves them:
-- it knows neither the edges nor the noise. The baseline is the Laplace fit of an ellipse that knows both, works on
-- the simulation's own mesh, and starts from the truth.

local bgi = require "bgi"
local phantoms = require "experiments.phantoms"

local opt = bgi.options {
  cases = { 20, "how many", kind = "count" },
  finer = { 4, "times the 55 cells along a side, in the simulation", kind = "count" },
  corners = { false, "simulate with the modulus by node, and in each cell the mean of its corners" },
  tilt = { 0.0, "the maximum vertical offset of an edge's end, in mm", kind = "nonnegative" },
  smooth = { 0.0, "SD of a smooth error that is added to the noise, in mm", kind = "nonnegative" },
  budget = { 20000, "evaluations for each posterior, at most", kind = "count" },
}

local NOISE, Z_90 = 0.00392, 1.645
local prior, nodes = bgi.load_model(bgi.asset "elastography.safetensors"), 55 * opt.finer + 1

---@param ellipse Ellipse
---@param edges Edges
---@return bgi.Tensor
local function simulate(ellipse, edges)
  if not opt.corners then
    return phantoms.press(phantoms.field(ellipse, nodes, "cell"), edges)
  end
  local field, before, after = phantoms.field(ellipse, nodes), { 1, nodes - 1 }, { 2, nodes }
  local rows = field:slice(before) + field:slice(after)
  return phantoms.press((rows:slice({}, before) + rows:slice({}, after)) / 4, edges)
end

-- Gauss-Newton steps on the axes, angle, center and modulus, with about the prior's SDs to regularize a disc's angle.
local PRIOR_SDS, DIFFERENCE_STEP, STEPS = bgi.tensor { 3, 3, 1, 7, 5, 10 }, 0.01, 3

---@param truth Ellipse
---@param edges Edges
---@param data bgi.Tensor
---@return table<string, number>[] estimates of the mean axis and the modulus
local function fit_laplace(truth, edges, data)
  local axes, center = truth.axes, truth.center
  local start = bgi.tensor { axes[1], axes[2], truth.angle, center[1], center[2], truth.modulus }
  ---@param offset bgi.Tensor
  ---@return bgi.Tensor
  local function compute_residuals(offset)
    local p = (start + PRIOR_SDS * offset):totable()
    local ellipse = { axes = { p[1], p[2] }, angle = p[3], center = { p[4], p[5] }, modulus = p[6] }
    return (simulate(ellipse, edges) - data):reshape { -1 } / NOISE
  end
  local offset, covariance = bgi.zeros { 6 }, bgi.eye(6)
  for _ = 1, STEPS do
    local residuals, rows = compute_residuals(offset), {}
    for i = 1, 6 do
      rows[i] = (compute_residuals(offset + DIFFERENCE_STEP * bgi.eye(6)[i]) - residuals) / DIFFERENCE_STEP
    end
    local jacobian = bgi.stack(rows)
    covariance = bgi.solve(bgi.matmul(jacobian, jacobian:transpose()) + bgi.eye(6), bgi.eye(6))
    offset = offset - bgi.matmul(covariance, bgi.matmul(jacobian, residuals) + offset)
  end
  local estimates = {}
  for i, weights in ipairs { bgi.tensor { 0.5, 0.5, 0, 0, 0, 0 }, bgi.tensor { 0, 0, 0, 0, 0, 1 } } do
    local mean = (weights * (start + PRIOR_SDS * offset)):sum():item()
    local sd = math.sqrt(bgi.matmul(weights * PRIOR_SDS, bgi.matmul(covariance, weights * PRIOR_SDS)):item())
    estimates[i] = { mean = mean, q05 = mean - Z_90 * sd, q95 = mean + Z_90 * sd }
  end
  return estimates
end

local NAMES, metrics, trusted, seconds = { "mean axis, mm", "modulus, %" }, {}, 0, {}
for i = 1, 2 do
  metrics[i] = { errors = {}, baseline_errors = {}, ratios = {}, covered = 0, baseline_covered = 0 }
end

print "case  contrast    mean axis: error, Laplace's, width ratio    modulus: the same"
for case = 1, opt.cases do
  local rng = opt.rng:fork(case)
  local ellipse, tilts = phantoms.ellipse(rng, 7, 14), rng:uniform(-1, 1, { 2 }) * opt.tilt
  local edges = { top = 0.084, bottom = 0.392, top_tilt = tilts:get(1), bottom_tilt = tilts:get(2) }
  local data = bgi.noise.gaussian { sd = NOISE }:add(simulate(ellipse, edges), rng)
  if opt.smooth > 0 then
    data = bgi.noise.correlated { sd = opt.smooth, length = { 8, 10 }, kernel = "gaussian", white = 0 }:add(data, rng)
  end
  local started = os.clock()
  local fit = phantoms.posterior(prior, data):sample { from = "map", starts = 4, budget = opt.budget }
  local inclusion = phantoms.inclusion(fit)
  seconds[case], trusted = os.clock() - started, trusted + (fit.trusted and 1 or 0)

  local estimates = { inclusion.mean_axis_mm, inclusion.modulus_kpa }
  local baselines = fit_laplace(ellipse, edges, data)
  local line = ("%4d  %8.2f"):format(case, ellipse.modulus / phantoms.BACKGROUND)
  for i, truth in ipairs { (ellipse.axes[1] + ellipse.axes[2]) / 2, ellipse.modulus } do
    local estimate, baseline, metric = estimates[i], baselines[i], metrics[i]
    local unit = i == 1 and 1 or truth / 100
    local error, baseline_error = (estimate.mean - truth) / unit, (baseline.mean - truth) / unit
    metric.errors[case], metric.baseline_errors[case] = math.abs(error), math.abs(baseline_error)
    metric.ratios[case] = (estimate.q95 - estimate.q05) / (baseline.q95 - baseline.q05)
    metric.covered = metric.covered + (estimate.q05 <= truth and truth <= estimate.q95 and 1 or 0)
    if baseline.q05 <= truth and truth <= baseline.q95 then
      metric.baseline_covered = metric.baseline_covered + 1
    end
    line = ("%s    %+8.3f %+8.3f %6.2f"):format(line, error, baseline_error, metric.ratios[case])
  end
  print(line, table.concat(fit.warnings, "; "))
  io.stdout:flush()
end

local REPORT = "%s: median error %.3f (Laplace %.3f); 90%% intervals hold %d of %d (%d); width ratio %.2f, at most %.2f"
for i, metric in ipairs(metrics) do
  local error, baseline_error = bgi.median(metric.errors), bgi.median(metric.baseline_errors)
  local ratio = bgi.median(metric.ratios)
  local widest = math.max(table.unpack(metric.ratios))
  local covered, baseline_covered = metric.covered, metric.baseline_covered
  print(REPORT:format(NAMES[i], error, baseline_error, covered, opt.cases, baseline_covered, ratio, widest))
end
local times = { bgi.median(seconds), math.max(table.unpack(seconds)) }
print(("%d of %d trusted; median CPU time %.0f s, at most %.0f s"):format(trusted, opt.cases, table.unpack(times)))

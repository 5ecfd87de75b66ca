-- The posterior of a scan, as a fit whose draws are the challenge's 512x512 masks.

local View = require "bgi.apps.limited_angle.view"
local bgi = require "bgi"
local calibration = require "bgi.apps.limited_angle.calibration"
local check = require "bgi.util.check"
local random = require "bgi.util.random"
local run_chains = require "bgi.apps.limited_angle.chains"
local scanner = require "bgi.apps.limited_angle.scanner"
local scans = require "bgi.apps.limited_angle.scan"
local system = require "bgi.core.system"

local FUNCTION_NAME = "discs.sample"
local SETTINGS = {
  max_draw_count = 4096,
  max_rim_misfit_mm = 0.7,
  max_misfit_mm = 0.5,
  max_hardening_mm = 6,
  test_draw_count = 4,
  test_mask_count = 24, -- the renderer's perturbations move all boundaries at once, so a few give a noisy SD
  max_test_spread_ratio = 1.5,
  -- The remaining error of a well-resolved boundary, estimated from two full scans.
  disc_sd_mm = 0.04, -- of the disc's center and radius
  threshold_sd = 0.06, -- of the gray level that separates holes from acrylic
}

---@param view bgi.DiscView
---@param holes bgi.Tensor a batch of draws
---@param rng bgi.Rng
---@return fun(indices: integer[]): bgi.Tensor
local function make_mask_renderer(view, holes, rng)
  local perturbations, disc = rng:normal { #holes, 4 }, view.disc
  local render_mask = bgi.compile(function(example, perturbation)
    local shift = SETTINGS.disc_sd_mm * perturbation
    local perturbed_disc = {
      x = disc.x + shift[1],
      y = disc.y + shift[2],
      radius = disc.radius + shift[3],
    }
    return scanner.render_mask(example + SETTINGS.threshold_sd * perturbation[4], perturbed_disc, view.middle_deg)
  end)
  return function(indices)
    return (render_mask(bgi.each(holes:take(indices)), bgi.each(perturbations:take(indices))))
  end
end

---Solves a simulated scan of a transposed draw. Its shapes are like the object's, but the boundaries that the scan
---resolved now lie in directions that it does not.
---@param model bgi.ConditionalModel
---@param view bgi.DiscView
---@param draw bgi.Tensor
---@param rng bgi.Rng
---@return number ratio of the error to the SD, without the Monte Carlo error of the mean
local function measure_test_spread_ratio(model, view, draw, rng)
  local true_holes, count = draw:transpose(), SETTINGS.test_draw_count
  local solid_paths = view.chords - view:perturb_data(view.project(true_holes), rng)
  local holes = run_chains(model, view, solid_paths, count, rng, "testing the SD")
  holes = holes:take(bgi.linspace(1, SETTINGS.test_mask_count, SETTINGS.test_mask_count) % count + 1)
  local fit = bgi.fit { method = "test", fields = make_mask_renderer(view, holes, rng), count = #holes }
  local error_norm = (fit:mean() - scanner.render_mask(true_holes, view.disc, view.middle_deg)):norm()
  -- Repeating the draws leaves a variance of (count - 1) / count times the posterior's.
  local squared_ratio = (error_norm / fit:sd():norm()):item() ^ 2 * (count - 1) / count
  return math.sqrt(math.max(squared_ratio - 1 / count, 0))
end

---@param diagnostics table<string, number>
---@return string[]
local function collect_warnings(diagnostics)
  local warnings = {}
  if diagnostics.rim_misfit_mm > SETTINGS.max_rim_misfit_mm then
    local message = "the rim's paths miss a circle's chords by %.2g mm, and the limit is %g: the object is not a disc "
      .. "with a solid rim, it moved, or the scan is noisier than the Helsinki set's"
    table.insert(warnings, message:format(diagnostics.rim_misfit_mm, SETTINGS.max_rim_misfit_mm))
  end
  if diagnostics.misfit_mm > SETTINGS.max_misfit_mm then
    local message = "the draws miss the measured paths by %.2g mm, and the limit is %g: the disc contains more than "
      .. "acrylic and air, the angles are wrong, or the scan is noisier than the Helsinki set's"
    table.insert(warnings, message:format(diagnostics.misfit_mm, SETTINGS.max_misfit_mm))
  end
  if diagnostics.hardening_mm > SETTINGS.max_hardening_mm then
    local message = "the draws fit only after a beam hardening correction of %.2g mm, and the limit is %g: the disc "
      .. "contains more than acrylic and air, or the tube's spectrum is not the Helsinki scanner's"
    table.insert(warnings, message:format(diagnostics.hardening_mm, SETTINGS.max_hardening_mm))
  end
  if diagnostics.test_spread_ratio > SETTINGS.max_test_spread_ratio then
    local message = "the SD is too small: on a simulated scan of similar holes the error is %.2g times the SD, and the "
      .. "limit is %g; scan a wider arc, or train the network on such holes"
    table.insert(warnings, message:format(diagnostics.test_spread_ratio, SETTINGS.max_test_spread_ratio))
  end
  return warnings
end

---@class bgi.DiscSampleOptions
---@field draws? integer (64)
---@field seed? integer (the run's)

---Samples the posterior of a scan with a network trained on `bgi.discs.pairs`. Draws are 512x512, with 1 for acrylic
---and 0 for air, so the mean is the probability of acrylic. The fit is not trusted if the draws do not fit the scan,
---or if the SD is too small on a simulated scan of one of them.
---@param model bgi.ConditionalModel
---@param scan bgi.DiscScan
---@param options? bgi.DiscSampleOptions
---@return bgi.Fit
local function sample_posterior(model, scan, options)
  local start_time = system.now()
  options = check.options(FUNCTION_NAME, options, {
    draws = { "count", 64 },
    seed = { "integer", random.current_seed() },
  })
  if type(model) ~= "table" or not model.measurement_shape then
    check.raise_error("%s: the model must come from bgi.cwgan, but is %s", FUNCTION_NAME, check.describe_value(model))
  elseif options.draws < 2 or options.draws > SETTINGS.max_draw_count then
    local message = "%s: draws must be between 2 and %d, but is %d"
    check.raise_error(message, FUNCTION_NAME, SETTINGS.max_draw_count, options.draws)
  end
  local sorted_scan = scans.check_and_sort(FUNCTION_NAME, scan)
  local disc, solid_paths, rim_misfit = calibration.locate_disc(FUNCTION_NAME, sorted_scan)
  local view, rng = View.new(sorted_scan.angles_deg, disc), random.new(options.seed):fork "discs"
  local binned_paths = view:bin_sinogram(solid_paths)
  local holes, paths = run_chains(model, view, binned_paths, options.draws, rng, "sampling")
  local predicted = view.project(holes:mean(1))
  local hardening = view.support_mask * (view.chords - paths - binned_paths)
  local diagnostics = {
    rim_misfit_mm = rim_misfit,
    misfit_mm = (paths - predicted):norm():item() / view.support_mask:norm():item(),
    hardening_mm = hardening:norm():item() / view.support_mask:norm():item(),
    test_spread_ratio = measure_test_spread_ratio(model, view, holes[1], rng:fork "test"),
    view_deg = view.width_deg,
    disc_x_mm = disc.x,
    disc_y_mm = disc.y,
    disc_diameter_mm = 2 * disc.radius,
  }
  return bgi.fit {
    method = "conditional network, fitted to the scan",
    fields = make_mask_renderer(view, holes, rng),
    count = options.draws,
    data = bgi.tensor(view.chords - paths, "float64"),
    prediction = bgi.tensor(view.chords - predicted, "float64"),
    diagnostics = diagnostics,
    warnings = collect_warnings(diagnostics),
    settings = options,
    seed = options.seed,
    start_time = start_time,
  }
end

return sample_posterior

-- Draws the holes, with one short Markov chain per draw.
--
-- The scan is far more precise than the network's output, so each draw is fitted to the scan. The fit has no shape
-- prior, so the network then draws again, conditioned on the scan and on a noisy sample of the fitted holes. Adding
-- noise and drawing are the two steps of a Gibbs sampler, which would leave an exact posterior invariant.
--
-- The network is not exact, and its errors would be common to all chains. So each draw sees one of four reflections of
-- its input, and more noise than in training.

local bgi = require "bgi"
local calibration = require "bgi.apps.limited_angle.calibration"
local fista = require "bgi.apps.limited_angle.fista"
local grid = require "bgi.apps.limited_angle.grid"
local input = require "bgi.apps.limited_angle.input"
local progress = require "bgi.util.progress"

local SETTINGS = {
  sweeps = {
    { signal_fraction = 0.2, noise_sd = 1.7 },
    { signal_fraction = 0.6, noise_sd = 1.3 },
  },
  search = { steps = 200, sharpness = 0.04, smoothness = 0.03, repulsion = 0.03, multiplier_rate = 0.04 },
  -- The multiplier also fits the scanner's errors. The last fit has none, and gives each chain errors of its own.
  refinement = { steps = 40, sharpness = 0.012, smoothness = 0.008, repulsion = 0.004 },
}

local REVERSED = { -1, 1, -1 }
local REFLECTIONS = { { {}, {} }, { {}, REVERSED }, { REVERSED, {} }, { REVERSED, REVERSED } }

---@param view bgi.DiscView
---@param solid_paths bgi.Tensor each binned ray's path through acrylic
---@return table<string, bgi.Compiled>
local function compile_steps(view, solid_paths)
  local hardening_direction = calibration.compute_hardening_direction(solid_paths, view.support_mask)
  ---@param holes bgi.Tensor
  ---@param paths bgi.Tensor
  ---@return bgi.Tensor residual with the beam hardening direction projected out
  local function compute_residual(holes, paths)
    local residual = view.support_mask * (paths - view.project(holes))
    return residual - hardening_direction * (hardening_direction * residual):sum()
  end
  ---@param settings bgi.PhaseFieldSettings
  ---@return bgi.Compiled
  local function compile_fit(settings)
    return bgi.compile(function(holes, paths)
      return fista.fit_phase_field(view, holes, function(current)
        return compute_residual(current, paths)
      end, settings)
    end)
  end
  return {
    reconstruct = bgi.compile(function(paths)
      return fista.reconstruct_bounded(view, paths)
    end),
    perturb = bgi.compile(function(paths, rng)
      return view:perturb_data(paths, rng)
    end),
    search = compile_fit(SETTINGS.search),
    refine = compile_fit(SETTINGS.refinement),
    recalibrate = bgi.compile(function(holes, paths)
      return view.project(holes) + compute_residual(holes, paths)
    end),
  }
end

---@param model bgi.ConditionalModel
---@param view bgi.DiscView
---@param solid_paths bgi.Tensor each binned ray's path through acrylic
---@param count integer
---@param rng bgi.Rng
---@param label string of the progress bar
---@return bgi.Tensor holes a batch of draws
---@return bgi.Tensor paths through holes, corrected for the beam hardening that the draws imply
local function run_chains(model, view, solid_paths, count, rng, label)
  local steps, paths = compile_steps(view, solid_paths), view.chords - solid_paths
  -- The network expects calibrated paths, so a first fit without it estimates the beam hardening.
  paths = steps.recalibrate(steps.search(steps.reconstruct(paths), paths), paths)
  local progress_bar, holes = progress(label, #SETTINGS.sweeps), nil
  for sweep_index, sweep in ipairs(SETTINGS.sweeps) do
    local reconstruction = steps.reconstruct(paths)
    holes = holes or reconstruction:broadcast { count, grid.SIZE, grid.SIZE }
    for i = 1, count do
      local rows, columns = table.unpack(REFLECTIONS[(i + sweep_index) % #REFLECTIONS + 1])
      local fraction = sweep.signal_fraction
      local noisy_sample = input.draw_noisy_sample(holes:slice(i, rows, columns), fraction, rng, sweep.noise_sd)
      local channels = input.make_channels(reconstruction:slice(rows, columns), noisy_sample, fraction, view.width_deg)
      holes:set(i, model:draw(channels, 1, rng, 0):slice(1, rows, columns))
    end
    holes = steps.search(bgi.each(bgi.clamp(holes, 0, 1)), paths)
    paths = steps.recalibrate(holes:mean(1), paths)
    progress_bar:update(sweep_index)
  end
  local perturbed_paths = steps.perturb(bgi.each(paths:broadcast { count, table.unpack(paths:shape()) }), rng)
  holes = steps.refine(bgi.each(holes), bgi.each(perturbed_paths))
  progress_bar:finish()
  return holes, steps.recalibrate(holes:mean(1), paths)
end

return run_chains

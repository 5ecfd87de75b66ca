-- Parallel-beam CT from raw counts, under the generic image prior.
--
-- --data takes an HDF5 file in the Data Exchange layout. The maps are attenuation per pixel, with a pixel for each
-- detector, centered on the axis of rotation.

local bgi = require "bgi"

local options = bgi.options {
  data = { nil, "exchange/data, data_white, data_dark and theta, instead of a simulated scan", value = "FILE" },
  paper = { false, "changes nothing, since the papers have no such experiment" },
  slice = { nil, "the first detector row to reconstruct (the middle one)", kind = "count" },
  slices = { 1, "how many rows; several go to a subdirectory each", kind = "count" },
  bin = { 1, "average this many adjacent detectors", kind = "count" },
  center = { nil, "the unbinned detector behind the axis, counted from 1 (estimated)", kind = "number" },
  crop = { true, "solving only for the bounding box of the object, with zeros around it" },
  views = { nil, "fit only this many evenly spaced views, and predict the others", kind = "count" },
  compare = { false, "with --views, also predict them by total variation at several weights" },
  draws = { nil, "of the posterior (as many as fit the default budget)", kind = "count" },
}

local RANGE_MARGIN = 0.15 -- of the prior, beyond air and the densest material
local TOTAL_VARIATION_WEIGHTS = { 2, 4, 8, 16 } -- for a step from air to the densest material

-- Data: counts as frames x rows x detectors.

---@param rng bgi.Rng
---@return table
local function simulate_counts(rng)
  local image, angles_deg = bgi.zeros { 64, 64 }, bgi.arange(0, 59) * 3
  bgi.draw.ellipse(image, { radius = { 12, 15 }, center = { 3, -2 }, value = 0.05 })
  bgi.draw.ellipse(image, { radius = { 4, 7 }, center = { 6, 1 }, angle_deg = 30, value = 0.02 })
  local scan = bgi.forward.radon { size = { 64, 64 }, angles_deg = angles_deg, detectors = 64, detector_center = 30.3 }
  local means = bgi.concat { bgi.exp(-scan(image)), bgi.ones { 4, 64 } } * rng:uniform(4000, 6000, { 64 })
  local counts = (means + bgi.sqrt(means) * rng:normal(means:shape())):reshape { -1, 1, 64 }
  return { projections = counts:slice { 1, 60 }, flats = counts:slice { 61, 64 }, angles_deg = angles_deg }
end

---@param path string
---@return table raw, integer first_row
local function load_counts(path)
  local row_count = bgi.load(path, { name = "exchange/data", slice = { { 1, 1 } } }):shape()[2]
  local first = options.slice or math.max((row_count - options.slices) // 2, 0) + 1
  local function load_rows(name)
    return bgi.load(path, { name = "exchange/" .. name, slice = { {}, { first, first + options.slices - 1 } } })
  end
  local raw = { projections = load_rows "data", flats = load_rows "data_white", darks = load_rows "data_dark" }
  raw.angles_deg = bgi.load(path, { name = "exchange/theta" })
  if (raw.angles_deg:max() - raw.angles_deg:min()):item() < 2.1 * math.pi then -- the layout allows radians
    raw.angles_deg = raw.angles_deg * (180 / math.pi)
  end
  return raw, first
end

local raw, first_row
if options.data then
  raw, first_row = load_counts(options.data)
else
  raw = simulate_counts(options.rng)
end
local view_count, slice_count, side = table.unpack(raw.projections:shape())
side = side // options.bin
for _, name in ipairs { "projections", "flats", raw.darks and "darks" } do
  raw[name] = raw[name]:slice({}, {}, { 1, side * options.bin }):reshape({ -1, slice_count, side, options.bin }):mean(4)
end
raw.detector_center = options.center and (options.center - 0.5) / options.bin + 0.5
local ct = bgi.preprocess_ct(raw)
local window = options.crop and ct.window or { size = { side, side }, padding = { { 0, 0 }, { 0, 0 } } }
local center = (ct.detector_center - 0.5) * options.bin + 0.5
print(("Axis at detector %.2f; solving for %dx%d pixels"):format(center, table.unpack(window.size)))

-- Physics.

local fitted, withheld, fitted_count = {}, {}, math.min(options.views or view_count, view_count)
for index = 1, view_count do
  table.insert((index - 1) * fitted_count % view_count < fitted_count and fitted or withheld, index)
end

---@param views integer[]
---@return bgi.Radon
local function make_scan(views)
  return bgi.forward.radon {
    size = window.size,
    rotation_center = window.rotation_center,
    angles_deg = raw.angles_deg:take(views),
    detectors = side,
    detector_center = ct.detector_center,
    precision = "float32",
  }
end

local scan, withheld_scan = make_scan(fitted), withheld[1] and make_scan(withheld)

---Returns the relative error on the withheld views. Each detector's offset is estimated from the fitted ones.
---@param image bgi.Tensor
---@param slice integer
---@return number
local function compute_withheld_error(image, slice)
  local weights, expected = (ct.stripe_sd / ct.noise_sd[slice]:take(fitted)) ^ 2, ct.sinograms[slice]:take(withheld)
  local offsets = (weights * (ct.sinograms[slice]:take(fitted) - scan(image))):sum(1) / (1 + weights:sum(1))
  return ((withheld_scan(image) + offsets - expected):norm() / expected:norm()):item()
end

-- Inference, one slice at a time.

local means, sds = {}, {}
for slice = 1, slice_count do
  local data = ct.sinograms[slice]:take(fitted)
  local noise = bgi.noise.striped { sd = ct.noise_sd[slice]:take(fitted), stripe_sd = ct.stripe_sd }
  local preview = scan:fbp(data, { filter = "hann" })
  local peak = bgi.blur(preview, 1):max():item()
  local prior = bgi.priors.generic { size = window.size, range = { -RANGE_MARGIN * peak, (1 + RANGE_MARGIN) * peak } }
  local posterior = bgi.posterior { prior = prior, forward = scan, noise = noise, data = data }
  local fit = posterior:sample { draws = options.draws }
  print(fit)

  local images, errors = { mean = fit:mean(), fbp = preview }, nil
  for _, weight in ipairs(withheld[1] and options.compare and TOTAL_VARIATION_WEIGHTS or {}) do
    prior = bgi.priors.total_variation { size = window.size, weight = weight / peak, sd = peak, smoothing = peak / 200 }
    posterior = bgi.posterior { prior = prior, forward = scan, noise = noise, data = data }
    images["total_variation_" .. weight] = posterior:map { starts = 1, evaluations = 1000 }
  end
  for name, image in pairs(withheld[1] and images or {}) do
    errors = errors or {}
    errors[name] = compute_withheld_error(image, slice)
  end
  if errors then
    print("Relative errors on the withheld views: " .. bgi.json.encode(errors))
  end

  local padded_fit = bgi.fit {
    method = fit.method,
    approximation = fit.approximation,
    draws = bgi.pad(fit:draws(fit.count), { { 0, 0 }, table.unpack(window.padding) }),
    measurements = fit.measurements,
    warnings = fit.warnings,
    diagnostics = fit.diagnostics,
    timings = fit.timings,
  }
  local subdirectory = slice_count > 1 and "/slice-" .. first_row + slice - 1 or ""
  padded_fit:save(options.out .. subdirectory, {
    panels = { { image = bgi.pad(preview, window.padding), title = "filtered back-projection", scale = "field" } },
    summary = { detector_center = center, stripe_sd = ct.stripe_sd, window = window, withheld = errors },
  })
  means[slice], sds[slice] = padded_fit:mean(), padded_fit:sd()
end
bgi.save(options.out .. "/mean.tif", bgi.stack(means):cast "float32")
bgi.save(options.out .. "/sd.tif", bgi.stack(sds):cast "float32")
print(("See %s"):format(options.out))

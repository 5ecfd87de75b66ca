-- A scan: the attenuation, -log of the transmitted fraction, at each angle and detector. It is read from a file of the
-- Helsinki Tomography Challenge 2022, or simulated.

local bgi = require "bgi"
local check = require "bgi.util.check"
local draw_phantom = require "bgi.apps.limited_angle.phantom"
local scanner = require "bgi.apps.limited_angle.scanner"

local scans = {}

local MIN_RANGE_DEG, MAX_STEP_DEG = 25, 2

---The expected values of a file's optional geometry parameters.
local GEOMETRY = {
  distanceSourceDetector = scanner.SOURCE_TO_DETECTOR,
  distanceSourceOrigin = scanner.SOURCE_TO_AXIS,
  pixelSizePost = scanner.DETECTOR_SPACING,
}

---@class bgi.DiscScan
---@field sinogram bgi.Tensor angles by 560 detectors
---@field angles_deg bgi.Tensor|number[]
---@field truth? bgi.Tensor of a simulated scan: 512x512, 1 for acrylic and 0 for air

---Sorts the views along their arc, which starts after the widest gap and may exceed 360 degrees.
---@param angles number[]
---@return integer[] order
---@return number[] ascending
local function sort_along_arc(angles)
  local order, start, max_gap = {}, 0, -1
  for index = 1, #angles do
    order[index] = index
  end
  ---@param origin number
  local function sort_from(origin)
    table.sort(order, function(a, b)
      local first, second = (angles[a] - origin) % 360, (angles[b] - origin) % 360
      return first < second or first == second and a < b
    end)
  end
  sort_from(0)
  for i, index in ipairs(order) do
    local gap = angles[index] % 360 - (i > 1 and angles[order[i - 1]] % 360 or angles[order[#order]] % 360 - 360)
    if gap > max_gap then
      start, max_gap = angles[index], gap
    end
  end
  sort_from(start)
  local ascending = {}
  for i, index in ipairs(order) do
    ascending[i] = start + (angles[index] - start) % 360
  end
  return order, ascending
end

---@param function_name string
---@param ascending number[]
local function check_arc(function_name, ascending)
  if ascending[#ascending] - ascending[1] < MIN_RANGE_DEG then
    local message = "%s: the angles must span at least %d degrees, but span %g; check that they are not in radians"
    check.raise_error(message, function_name, MIN_RANGE_DEG, ascending[#ascending] - ascending[1])
  end
  for i = 2, #ascending do
    if ascending[i] - ascending[i - 1] > MAX_STEP_DEG + 1e-3 then
      local message = "%s: the angles must fill one arc in steps of at most %d degrees, but jump from %g to %g"
      check.raise_error(message, function_name, MAX_STEP_DEG, ascending[i - 1], ascending[i])
    end
  end
end

---Validates a scan, and returns a copy with ascending angles.
---@param function_name string
---@param scan any
---@return { sinogram: bgi.Tensor, angles_deg: bgi.Tensor }
function scans.check_and_sort(function_name, scan)
  check.value(function_name, "the scan", scan, "table")
  local sinogram = check.value(function_name, "the sinogram", scan.sinogram, "tensor"):cast "float64"
  check.value(function_name, "the list of angles", scan.angles_deg, "tensor|table")
  local angles = bgi.tensor(scan.angles_deg, "float64")
  if not check.are_shapes_equal(sinogram:shape(), { angles:count(), scanner.DETECTOR_COUNT }) then
    local message = "%s: the sinogram must be %dx%d (angles by detectors), but is %s"
    local actual_shape = check.format_shape(sinogram:shape())
    check.raise_error(message, function_name, angles:count(), scanner.DETECTOR_COUNT, actual_shape)
  elseif not (sinogram:norm():item() + angles:norm():item() < math.huge) then
    check.raise_error("%s: the scan contains NaN or an infinity; interpolate over dead detectors", function_name)
  end
  local order, ascending = sort_along_arc(angles:reshape({ -1 }):totable())
  check_arc(function_name, ascending)
  return { sinogram = sinogram:take(order), angles_deg = bgi.tensor(ascending) }
end

---Reads the struct `CtDataLimited` or `CtDataFull` of a .mat file.
---@param path string
---@return bgi.DiscScan
function scans.read(path)
  local variables = bgi.load(check.value("discs.read", "the path", path, "string"))
  local data = type(variables) == "table" and (variables.CtDataLimited or variables.CtDataFull) --[[@as any]]
  if type(data) ~= "table" or type(data.parameters) ~= "table" then
    local message = "%s: expected a .mat file whose struct CtDataLimited or CtDataFull has a sinogram and "
      .. "parameters.angles, but it holds %s"
    local names = type(variables) == "table" and table.concat(check.get_sorted_keys(variables), ", ")
    check.raise_error(message, path, names or check.describe_value(variables))
  end
  for _, name in ipairs(check.get_sorted_keys(GEOMETRY)) do
    local actual = data.parameters[name]
    if actual and math.abs(check.value(path, "parameters." .. name, actual, "number") / GEOMETRY[name] - 1) > 1e-4 then
      local message = "%s: parameters.%s is %g, but the Helsinki scanner's is %g; for another, use bgi.forward.radon"
      check.raise_error(message, path, name, actual, GEOMETRY[name])
    end
  end
  return scans.check_and_sort(path, { sinogram = data.sinogram, angles_deg = data.parameters.angles })
end

---@class bgi.DiscSimulateOptions
---@field width_deg? number of the view, which starts at a random angle and has steps of half a degree (60)
---@field noise? number the SD of a reading in air; it grows as the beam weakens (0.0045)

---Simulates a scan of a random disc with holes, slightly off the rotation axis, with beam hardening and noise.
---@param rng bgi.Rng
---@param options? bgi.DiscSimulateOptions
---@return bgi.DiscScan
function scans.simulate(rng, options)
  check.value("discs.simulate", "the generator", rng, "rng")
  options = check.options("discs.simulate", options, {
    width_deg = { "positive", 60 },
    noise = { "nonnegative", 0.0045 },
  })
  if options.width_deg < MIN_RANGE_DEG or options.width_deg > 360 then
    local message = "discs.simulate: width_deg must be between %d and 360, but is %g"
    check.raise_error(message, MIN_RANGE_DEG, options.width_deg)
  end
  local disc = { x = rng:uniform(-1.5, 1.5), y = rng:uniform(-1.5, 1.5), radius = rng:uniform(34.8, 34.9) }
  local truth = scanner.render_mask(draw_phantom(rng), disc, 0)
  local start, step_count = rng:integer(0, 719) / 2, math.floor(2 * options.width_deg)
  local angles = bgi.linspace(start, start + step_count / 2, step_count + 1)
  local paths = scanner.make_projector(angles, { size = scanner.IMAGE_SIZE, pixel_size = scanner.PIXEL_SIZE })(truth)
  local noiseless = 0.015 + paths * (rng:uniform(0.043, 0.046) - rng:uniform(0.00017, 0.0002) * paths)
  local noise = options.noise * bgi.exp(noiseless / 2) * rng:normal(noiseless:shape())
  return { sinogram = noiseless + noise, angles_deg = angles, truth = truth }
end

return scans

-- From the raw counts of a parallel-beam scan to sinograms, their noise, and their geometry.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"
local shadow = require "bgi.operators.radon.shadow"

local FUNCTION_NAME = "preprocess_ct"

local SETTINGS = {
  min_detector_count = 16,
  min_gain = 0.01, -- of the mean flat; a detector below it is dead
  max_invalid_fraction = 0.5,
  fill_smoothing = 2, -- SD in views and detectors
  min_air_count = 200, -- degrees of freedom of an estimate of the noise
  min_relative_sd = 1e-3, -- of the peak line integral, for the projector's own error
}

---@class bgi.PreprocessCtOptions
---@field projections bgi.Tensor counts, as views x slices x detectors, or views x detectors
---@field flats bgi.Tensor counts without the object, as one or several frames
---@field darks? bgi.Tensor counts without the beam, likewise (0)
---@field angles_deg number[]|bgi.Tensor of each view
---@field detector_center? number the detector behind the axis of rotation, counted from 1 (estimated)

---@class bgi.CtWindow
---@field size integer[] for `bgi.forward.radon`
---@field rotation_center number[] likewise
---@field padding integer[][] for `bgi.pad`, to the square image that is centered on the axis

---@class bgi.CtData
---@field sinograms bgi.Tensor line integrals, as slices x views x detectors
---@field noise_sd bgi.Tensor of each; it is as large as their peak where one was interpolated
---@field stripe_sd number of each detector's offset, for `bgi.noise.striped`
---@field detector_center number
---@field window bgi.CtWindow the part of the image that holds the object

---Returns frames as slices x frames x detectors.
---@param name string
---@param frames bgi.Tensor
---@param frame_shape integer[]
---@return bgi.Tensor
local function parse_frames(name, frames, frame_shape)
  local shape = frames:rank() == #frame_shape and frames:shape() or arrays.get_example_shape(frames)
  if not check.are_shapes_equal(shape, frame_shape) then
    check.raise_error("%s: %s is %s, expected frames of %s like those of projections", FUNCTION_NAME, name,
      check.format_shape(frames:shape()), check.format_shape(frame_shape))
  end
  local slice_count = frame_shape[2] and frame_shape[1] or 1
  return frames:cast("float64"):reshape({ -1, slice_count, frame_shape[#frame_shape] }):transpose { 2, 1, 3 }
end

---@class (private) bgi.CtSlice
---@field sinogram bgi.Tensor
---@field is_shadow bgi.Tensor
---@field noise_sd bgi.Tensor
---@field stripe_variance number

---Interpolates the invalid entries from their neighbors. Those without any are opaque.
---@param sinogram bgi.Tensor
---@param is_valid bgi.Tensor
---@return bgi.Tensor
local function fill_invalid(sinogram, is_valid)
  local values, weights = ops.where(is_valid, sinogram, 0), ops.blur(is_valid, SETTINGS.fill_smoothing)
  local neighbors = ops.where(ops.greater(weights, 1e-9), ops.blur(values, SETTINGS.fill_smoothing) / weights,
    values:max())
  return ops.where(is_valid, values, neighbors)
end

---Analyzes the variance of line integrals through air, within detectors and between them.
---@param sinogram bgi.Tensor
---@param is_air bgi.Tensor
---@param counts bgi.Tensor of each detector in air
---@return number noise_factor the variance of a line integral times its counts
---@return number stripe_variance
---@return number degrees_of_freedom
local function measure_air_noise(sinogram, is_air, counts)
  local values, ray_counts = ops.where(is_air, sinogram, 0), is_air:sum(1)
  local means = values:sum(1) / ops.maximum(ray_counts, 1)
  local degrees_of_freedom = ops.maximum(ray_counts - 1, 0):sum():item()
  local noise_factor = ops.where(is_air, (values - means) ^ 2 * counts, 0):sum():item() / degrees_of_freedom
  local excess = ops.where(ray_counts, ray_counts * means ^ 2 - noise_factor / counts, 0)
  return noise_factor, math.max((excess:sum() / ray_counts:sum()):item(), 0), degrees_of_freedom
end

---@param projections bgi.Tensor of one slice, less the dark counts
---@param flats bgi.Tensor likewise
---@return bgi.CtSlice
local function process_slice(projections, flats)
  local flat = flats:mean(1)
  local is_alive = ops.greater(flat, SETTINGS.min_gain * ops.where(ops.greater(flat, 0), flat, 0):mean())
  local is_valid = is_alive * ops.greater(projections, 0) * ops.less(projections, math.huge)
  if is_valid:mean():item() < 1 - SETTINGS.max_invalid_fraction then
    local message = "%s: %.0f%% of the rays have no counts above darks, in projections or flats; expected raw counts"
    check.raise_error(message, FUNCTION_NAME, 100 - 100 * is_valid:mean():item())
  end
  local sinogram, is_shadow = shadow.separate_air(fill_invalid(ops.log(flat / projections), is_valid))
  local noise_factor, stripe_variance, air_count = measure_air_noise(sinogram, is_valid * (1 - is_shadow), flat)
  if air_count < SETTINGS.min_air_count and #flats == 1 then
    local message = "%s: only %d rays pass through air, so flats must have at least 2 frames to estimate the noise"
    check.raise_error(message, FUNCTION_NAME, air_count)
  elseif air_count < SETTINGS.min_air_count then
    noise_factor = measure_air_noise(ops.log(flat / flats), is_alive * ops.greater(flats, 0), flat)
    stripe_variance = noise_factor / #flats / ops.where(is_alive, flat, 0):mean():item()
  end
  local peak = ops.abs(sinogram):max()
  local noise_sd = ops.maximum(ops.sqrt(noise_factor / projections), SETTINGS.min_relative_sd * peak)
  noise_sd = ops.where(is_valid, noise_sd, peak)
  return { sinogram = sinogram, is_shadow = is_shadow, noise_sd = noise_sd, stripe_variance = stripe_variance }
end

---@param is_shadow bgi.Tensor
---@param angles_deg bgi.Tensor
---@param center number
---@return bgi.CtWindow
local function make_window(is_shadow, angles_deg, center)
  local side, rows, columns = is_shadow:shape()[2], shadow.find_bounding_box(is_shadow, angles_deg, center)
  return {
    size = { rows[2] - rows[1] + 1, columns[2] - columns[1] + 1 },
    rotation_center = { (side + 1 - columns[1] - columns[2]) / 2, (rows[1] + rows[2] - side - 1) / 2 },
    padding = { { rows[1] - 1, side - rows[2] }, { columns[1] - 1, side - columns[2] } },
  }
end

---Converts the raw counts of a parallel-beam CT scan to sinograms, and estimates their noise and the axis of rotation.
---@param options bgi.PreprocessCtOptions
---@return bgi.CtData
local function preprocess_ct(options)
  options = check.options(FUNCTION_NAME, options, {
    projections = { "tensor", required = true },
    flats = { "tensor", required = true },
    darks = { "tensor" },
    angles_deg = { "list|tensor", required = true },
    detector_center = { "number" },
  })
  local shape, angles_deg = options.projections:shape(), ops.tensor(options.angles_deg, "float64"):reshape { -1 }
  if #shape < 2 or #shape > 3 or shape[1] ~= #angles_deg or shape[#shape] < SETTINGS.min_detector_count then
    local message = "%s: projections is %s, expected %d views, one for each angle, x slices x at least %d detectors"
    check.raise_error(message, FUNCTION_NAME, check.format_shape(shape), #angles_deg, SETTINGS.min_detector_count)
  end
  local frame_shape = arrays.get_example_shape(options.projections)
  local dark = parse_frames("darks", options.darks or ops.zeros(frame_shape), frame_shape):mean { 2, keep = true }
  local projections = parse_frames("projections", options.projections, frame_shape) - dark
  local flats = parse_frames("flats", options.flats, frame_shape) - dark
  local sinograms, noise_sd = ops.zeros(projections:shape()), ops.zeros(projections:shape())
  local is_shadow, stripe_variance = ops.zeros { shape[1], shape[#shape] }, 0
  for index = 1, #projections do
    local slice = process_slice(projections[index], flats[index])
    sinograms:set(index, slice.sinogram)
    noise_sd:set(index, slice.noise_sd)
    is_shadow, stripe_variance = ops.maximum(is_shadow, slice.is_shadow), stripe_variance + slice.stripe_variance
  end
  local center = options.detector_center or shadow.find_center(sinograms:mean(1) * is_shadow, angles_deg)
  return {
    sinograms = sinograms,
    noise_sd = noise_sd,
    stripe_sd = math.sqrt(stripe_variance / #sinograms),
    detector_center = center,
    window = make_window(is_shadow, angles_deg, center),
  }
end

return preprocess_ct

-- Cartesian multi-coil MRI: mask * fft(sensitivities * image), with a centered unitary transform.

local arrays = require "bgi.tensor.arrays"
local calibration = require "bgi.operators.mri.calibration"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local core_ops = require "bgi.core.ops"
local noise = require "bgi.operators.mri.noise"
local ops = require "bgi.tensor"

local SENSITIVITY_ERROR = 0.04

---A scan. Call it on a real or complex image, or a batch, for k-space: coils x rows x columns x 2.
---@class bgi.Mri
---@field sensitivities bgi.Tensor coils x rows x columns x 2
---@field mask bgi.Tensor rows x columns, 1 where sampled
---@field data? bgi.Tensor `kspace` with NaN where not sampled, for `bgi.posterior`
---@field noise_sd? number|bgi.Tensor of each part of `data`, estimated from `kspace`
---@field preview? bgi.Tensor the low-resolution complex image of the calibration region, if that was used
---@field private coil_noise? bgi.CoilNoise
---@field private encode function
---@field private transpose function
---@overload fun(image: bgi.Tensor): bgi.Tensor
local Mri = {}
Mri.__index = Mri

---@private
---@param image bgi.Tensor
---@return bgi.Tensor
function Mri:__call(image)
  local shape = check.value("mri", "the image", image, "tensor"):shape()
  return self.encode(shape[#shape] == 2 and image or ops.complex(image))
end

---The exact adjoint: the complex image of one k-space, or of each of a batch. Entries outside the mask are ignored.
---@param kspace bgi.Tensor
---@return bgi.Tensor
function Mri:adjoint(kspace)
  return self.transpose(check.value("mri", "kspace", kspace, "tensor"))
end

---@private
---@return string
function Mri:__tostring()
  local template = "MRI scan of %s pixels by %d coils, with %.1f%% of k-space sampled"
  return template:format(check.format_shape(self.mask:shape()), #self.sensitivities, 100 * self.mask:mean():item())
end

-- Returns a float64 copy of an option that has a complex image for each coil.
---@param name string
---@param value bgi.Tensor
---@return bgi.Tensor
local function parse_coil_array(name, value)
  if value:rank() ~= 4 or value:shape()[4] ~= 2 then
    local message = "mri: %s is %s, expected complex numbers as coils x rows x columns x 2"
    check.raise_error(message, name, check.format_shape(value:shape()))
  end
  value = name == "kspace" and ops.where(ops.isnan(value:max { 1, 4, keep = true }), 0, value) or value
  if not arrays.is_all_finite(value) then
    check.raise_error("mri: %s must be finite", name)
  end
  return value:cast "float64":clone()
end

---@param mask? bgi.Tensor
---@param kspace? bgi.Tensor
---@param size integer[]
---@return bgi.Tensor
local function parse_mask(mask, kspace, size)
  if not mask then
    mask = kspace and ops.sign(ops.abs(kspace):max { 1, 4 }) or ops.ones(size)
  end
  arrays.check_shape("mri: mask is %s, expected %s", mask:shape(), size)
  if ops.equal(mask * (1 - mask), 0):min():item() == 0 or mask:max():item() == 0 then
    check.raise_error "mri: the mask must be 1 where k-space is sampled and 0 elsewhere, with at least one sample"
  end
  return mask:cast "float64":clone()
end

---@param fields table of the scan, with its `sensitivities` and `mask`
---@param is_packed? boolean k-space is coils x samples x 2, and the arithmetic is float32
---@return bgi.Mri
local function make_scan(fields, is_packed)
  local sample_count = is_packed and math.floor(fields.mask:sum():item()) or 0
  local function wrap_operation(operation)
    return function(values)
      local dtype = is_packed and "float32" or values:dtype()
      local result = operation(values:cast(dtype), fields.sensitivities:cast(dtype), fields.mask:cast(dtype),
        sample_count)
      return result:cast(values:dtype())
    end
  end
  fields.encode = compile.make_batched_operator(3, wrap_operation(core_ops.mri))
  fields.transpose = compile.make_batched_operator(is_packed and 3 or 4, wrap_operation(core_ops.mri_adjoint))
  return setmetatable(fields, Mri --[[@as table]])
end

-- Returns the sampled entries in row-major order, as coils x samples x 2.
---@param kspace bgi.Tensor
---@param mask bgi.Tensor
---@return bgi.Tensor
local function pack_samples(kspace, mask)
  local indices = {}
  for index, value in ipairs(mask:reshape({ -1 }):totable()) do
    indices[#indices + 1] = value == 1 and index or nil
  end
  return kspace:reshape({ #kspace, -1, 2 }):transpose({ 2, 1, 3 }):take(indices):transpose { 2, 1, 3 }
end

---The same measurement in the form for inference, with its own `data` and `noise_sd`. Its coils are combined so that
---their noise is independent, and its k-space holds only the samples, as coils x samples x 2.
---@param options? { sensitivity_error?: number } as a fraction of the signal, which `noise_sd` then includes (0.04)
---@return bgi.Mri
function Mri:whiten(options)
  options = check.options("whiten", options, { sensitivity_error = { "nonnegative", SENSITIVITY_ERROR } })
  if not self.coil_noise then
    check.raise_error "whiten: the scan has no estimate of its noise; create it from kspace, and whiten it only once"
  end
  local kspace = noise.mix_coils(self.coil_noise.whitening, ops.where(ops.isnan(self.data), 0, self.data))
  local sds = noise.compute_sd_map(kspace, self.mask, options.sensitivity_error)
  return make_scan({
    sensitivities = noise.mix_coils(self.coil_noise.whitening, self.sensitivities),
    mask = self.mask,
    data = pack_samples(kspace, self.mask),
    noise_sd = pack_samples(ops.complex(sds):reshape { 1, -1, 2 }, self.mask):slice(1, {}, 1),
  }, true)
end

-- Returns sensitivities of unit norm over the coils, the low-resolution image, and the noise, rescaled to the center.
---@param kspace bgi.Tensor
---@param mask bgi.Tensor
---@param coil_noise bgi.CoilNoise
---@return bgi.Tensor sensitivities
---@return bgi.Tensor preview
---@return bgi.CoilNoise
local function calibrate(kspace, mask, coil_noise)
  local region, whitened = calibration.find_region(mask), noise.mix_coils(coil_noise.whitening, kspace)
  local sensitivities, noise_scale = calibration.estimate_sensitivities(whitened, region)
  sensitivities = noise.mix_coils(coil_noise.coloring, sensitivities)
  local norms = sensitivities:norm { 1, 4, keep = true }
  sensitivities = ops.where(norms, sensitivities / norms, 0)
  local coil_images = calibration.compute_coil_images(kspace, region)
  local preview = ops.complex_multiply(coil_images, ops.conjugate(sensitivities)):sum(1)
  return sensitivities, preview, noise.rescale(coil_noise, noise_scale)
end

---@param raw_options bgi.MriOptions
---@return bgi.Mri
local function new_mri(raw_options)
  local options =
    check.options("mri", raw_options, { kspace = { "tensor" }, sensitivities = { "tensor" }, mask = { "tensor" } })
  local kspace = options.kspace and parse_coil_array("kspace", options.kspace)
  local sensitivities = options.sensitivities and parse_coil_array("sensitivities", options.sensitivities)
  if not (kspace or sensitivities) then
    check.raise_error "mri: kspace or sensitivities is required"
  end
  local shape = (sensitivities or kspace):shape()
  arrays.check_shape("mri: kspace is %s, but sensitivities is %s", (kspace or sensitivities):shape(), shape)
  local mask = parse_mask(options.mask, kspace, { shape[2], shape[3] })
  local fields = { mask = mask, sensitivities = sensitivities }
  if kspace then
    fields.data, fields.coil_noise = ops.where(ops.complex(mask, mask), kspace, 0 / 0), noise.estimate(kspace, mask)
  end
  if not sensitivities then
    fields.sensitivities, fields.preview, fields.coil_noise = calibrate(kspace, mask, fields.coil_noise)
  end
  fields.noise_sd = kspace and fields.coil_noise.sd
  return make_scan(fields)
end

return new_mri

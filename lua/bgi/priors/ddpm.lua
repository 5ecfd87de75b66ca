-- A prior from a network that was trained as a denoising diffusion probabilistic model (Ho et al., 2020).
--
-- At step t such a network reads sqrt(a) field + sqrt(1 - a) noise, where a is the product of 1 - beta up to t. That is
-- (field + sigma noise) / sqrt(1 + sigma^2) with sigma^2 = 1 / a - 1. Between steps, t is linear in ln(sigma).

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local diffusion = require "bgi.priors.diffusion"
local network = require "bgi.nn.network"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"

local FUNCTION_NAME = "priors.ddpm"
local SIGMA_DATA = 0.5 -- typical of images from -1 to 1

---The clean field, from the network's output and from x, the field plus noise of SD sigma.
---@type table<string, fun(output: bgi.Tensor, x: bgi.Tensor, sigma: bgi.Tensor): bgi.Tensor>
local PREDICTIONS = {
  noise = function(output, x, sigma)
    return x - sigma * output
  end,
  velocity = function(output, x, sigma)
    return x / (1 + sigma * sigma) - sigma / ops.sqrt(1 + sigma * sigma) * output
  end,
  field = function(output)
    return output
  end,
}

---@class bgi.DdpmOptions
---@field network bgi.Network reads a noisy field, and the named scalar "t": the step, counted from 0
---@field betas bgi.Tensor the noise schedule of its training
---@field prediction? "noise"|"velocity"|"field" what the network returns ("noise")
---@field range? number[] the physical values of -1 and 1 ({ 0, 1 })
---@field scale? "linear"|"log" how the values are spaced in that range (linear)
---@field clamp? boolean whether that range bounds the field (true)

---@param betas bgi.Tensor
---@return bgi.Tensor log_sigmas of each step, in ascending order
local function compute_log_sigmas(betas)
  if betas:rank() ~= 1 or #betas < 2 or not (betas:min():item() > 0 and betas:max():item() < 1) then
    local message = "%s: betas is %s from %g to %g, expected a vector of at least 2 values between 0 and 1"
    check.raise_error(message, FUNCTION_NAME, check.describe_value(betas), betas:min():item(), betas:max():item())
  end
  return ops.log(ops.exp(-ops.cumsum(ops.log(1 - betas:cast "float64"))) - 1) / 2
end

---@param net any
local function check_network(net)
  if not (network.is_network(net) and net.input and net.named and net.named.t) then
    local message = "%s: network is %s, expected the result of bgi.torch.load or nn.network with named = { t = {} }"
    check.raise_error(message, FUNCTION_NAME, check.describe_value(net))
  end
  network.check_output(net, net.input)
end

---A diffusion prior from a network that was trained elsewhere as a DDPM, on fields scaled to span -1 to 1. Its fields
---have the shape of the network's input, without a last axis of one channel.
---@param options bgi.DdpmOptions
---@return bgi.Prior
local function new_ddpm_prior(options)
  options = check.options(FUNCTION_NAME, options, {
    network = { "any", required = true },
    betas = { "tensor", required = true },
    prediction = { "string", "noise", one_of = check.get_sorted_keys(PREDICTIONS) },
    range = { "table", { 0, 1 } },
    scale = { "string", "linear", one_of = { "linear", "log" } },
    clamp = { "boolean", true },
  })
  check_network(options.network)
  local net, log_sigmas = options.network, compute_log_sigmas(options.betas)
  local input_shape = net.input --[[@as integer[] ]]
  local has_channel_axis, shape = #input_shape >= 3, { table.unpack(input_shape) }
  if has_channel_axis and shape[#shape] == 1 then
    table.remove(shape)
  end
  local prior = {
    shape = shape,
    spatial_rank = has_channel_axis and #input_shape - 1 or nil,
    sigma_data = SIGMA_DATA,
    scaling = scaling.parse_range(FUNCTION_NAME, options.range, options.scale),
    bounds = options.clamp and { -1, 1 } or nil,
    draw = diffusion.draw_fields,
  }
  local min_sigma, max_sigma = math.exp(log_sigmas:get(1)), math.exp(log_sigmas:get(-1))
  local starts, ends = log_sigmas:slice { 1, -2 }, log_sigmas:slice { 2, -1 }

  -- Above the schedule, x is scaled down to its last noise level. Below it, the score is that of its first.
  function prior:denoise(x, sigma)
    local dtype = check.value("denoise", "x", x, "tensor"):dtype()
    arrays.check_shape("denoise: x has shape %s, expected %s", x:shape(), self.shape)
    sigma = ops.tensor(check.value("denoise", "sigma", sigma, "positive|tensor"), dtype)
    local trained_sigma = ops.clamp(sigma, min_sigma, max_sigma)
    local step = ops.clamp((ops.log(trained_sigma) - starts) / (ends - starts), 0, 1):sum()
    x = x * ops.minimum(max_sigma / sigma, 1)
    local input = (x / ops.sqrt(1 + trained_sigma * trained_sigma)):reshape(input_shape)
    local output = net(input, { t = step:reshape(net.named.t) }):cast(dtype):reshape(self.shape)
    local predicted = PREDICTIONS[options.prediction](output, x, trained_sigma)
    local denoised = x + ops.minimum(sigma / min_sigma, 1) ^ 2 * (predicted - x)
    return options.clamp and ops.clamp(denoised, -1, 1) or denoised
  end

  function prior:decode(x)
    return scaling.to_physical(self.scaling, check.value("decode", "x", x, "tensor"):cast "float64")
  end

  return prior
end

return new_ddpm_prior

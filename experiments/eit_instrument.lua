-- The instrument of eit.lua. It drives a current into one electrode, grounds another through a resistor, and measures
-- the amplitude of each electrode's potential. Channels differ in gain and leak current to ground, so the voltages
-- are not those of the electrode model alone. These properties are fitted to the reference measurement of water.

local bgi = require "bgi"
local tank = require "eit_tank"

local COUNT = tank.ELECTRODE_COUNT
local IDENTITY = bgi.eye(COUNT)

-- The Gaussian prior of each property, and the SD of its drift between two measurements. Resistances are in units of
-- the water's resistivity.
local PROPERTIES = {
  { name = "log_resistivity", count = 1, mean = 0.3, sd = 0.3, drift = 0 }, -- its drift is inferred with the target
  { name = "gain", count = COUNT, mean = 1, sd = 0.01, drift = 2e-4 },
  { name = "current_gain", count = COUNT, mean = 1, sd = 0.03, drift = 5e-4 },
  { name = "contact_resistance", count = COUNT, mean = 0, sd = 0.03, drift = 3e-3 },
  { name = "angle", count = COUNT, mean = 0, sd = 0.005, drift = 0 }, -- the error of each electrode's position
  { name = "ground_offset", count = COUNT, mean = 0, sd = 0.02, drift = 0 },
  { name = "ground_resistance", count = 1, mean = 0.2, sd = 0.1, drift = 0.01 },
  { name = "leakage", count = COUNT, mean = 0, sd = 5e-4, drift = 0 },
  { name = "mean_leakage", count = 1, mean = 5e-4, sd = 1e-3, drift = 3e-5 },
  { name = "source_leakage", count = 1, mean = 0, sd = 0.005, drift = 3e-4 },
}

-- SDs in volts, mostly of model error. A driven electrode is less accurate, and channel 31 saturates as a source.
local POTENTIAL_SD, DRIVEN_SD, SATURATED_SD, SATURATED_CHANNEL = 7e-4, 2e-3, 0.2, 31
local MAX_DRIVE_VOLTAGE = 5.75 -- above any of the training targets'; other channels may saturate there too
local TRANSFER_SD = 1.5e-4 -- the error of the electrode model, which repeated injections do not average out
local CALIBRATION_STEP_COUNT, DIFFERENCE_STEP = 4, 1e-5

local drift_sds = {}
for index, property in ipairs(PROPERTIES) do
  drift_sds[index] = bgi.full({ property.count }, property.drift / property.sd)
end
local DRIFT_SDS = bgi.concat(drift_sds)

-- The derivative of the water's transfer matrix by the angle between two electrodes.
local half_angles = (bgi.arange(1, COUNT):reshape { -1, 1 } - bgi.arange(1, COUNT)) * (math.pi / COUNT)
local ANGLE_DERIVATIVE = bgi.where(IDENTITY, 0, -bgi.cos(half_angles) / bgi.sin(half_angles) / (2 * math.pi))

---@param latent bgi.Tensor standard normal under the prior
---@return table<string, bgi.Tensor>
local function decode_properties(latent)
  local values, offset = {}, 0
  for _, property in ipairs(PROPERTIES) do
    values[property.name] = property.mean + property.sd * latent:slice { offset + 1, offset + property.count }
    offset = offset + property.count
  end
  return values
end

---Returns the Jacobian of a compiled function by forward differences, with the outputs flattened into rows.
---@param f fun(x: any): bgi.Tensor
---@param x bgi.Tensor
---@return bgi.Tensor
local function differentiate_numerically(f, x)
  local differences = f(bgi.each(x + DIFFERENCE_STEP * bgi.eye(#x))) - f(x)
  return differences:reshape({ #x, -1 }):transpose() / DIFFERENCE_STEP
end

---@class EitInstrument
---@field latent bgi.Tensor its properties
---@field predict bgi.Compiled from `latent` and a transfer matrix to the voltages, one row for each injection
---@field private currents bgi.Tensor
---@field private differences bgi.Tensor measurements x electrodes
---@field private potential_sds bgi.Tensor injections x electrodes
local Instrument = {}
Instrument.__index = Instrument

---@param currents bgi.Tensor injections x electrodes, with one source and one sink in each row
---@param differences bgi.Tensor measurements x electrodes
---@return EitInstrument instrument with the prior mean of each property
function Instrument.new(currents, differences)
  local is_source, is_sink = bgi.greater(currents, 0), bgi.less(currents, 0)
  local potential_sds = bgi.where(is_source + is_sink, DRIVEN_SD, POTENTIAL_SD)
  local predict = bgi.compile(function(latent, transfer)
    local p = decode_properties(latent)
    local matrix = tank.unpack_matrix(transfer) + ANGLE_DERIVATIVE * (p.angle:reshape { -1, 1 } - p.angle)
    matrix = bgi.exp(p.log_resistivity) * (matrix + IDENTITY * p.contact_resistance)
    local function compute_potentials(inflow) -- the sink takes whatever the other electrodes inject
      local total = inflow:sum { 2, keep = true }
      local potentials = bgi.matmul(inflow - is_sink * total, matrix)
      return potentials - (potentials * is_sink):sum { 2, keep = true } + p.ground_resistance * total
    end
    local drive = is_source * currents * p.current_gain
    local leakage = p.leakage + p.mean_leakage + is_source * p.source_leakage
    local potentials = compute_potentials(drive - leakage * compute_potentials(drive))
    return bgi.matmul(potentials * p.gain + is_sink * p.ground_offset, differences:transpose())
  end)
  return setmetatable({
    latent = bgi.zeros { #DRIFT_SDS },
    predict = predict,
    currents = currents,
    differences = differences,
    potential_sds = bgi.where(is_source * IDENTITY[SATURATED_CHANNEL], SATURATED_SD, potential_sds),
  }, Instrument)
end

---Returns the function that whitens the noise of columns of voltages, and zeroes those that are not observed.
---@private
---@param is_observed bgi.Tensor injections x measurements
---@return fun(columns: bgi.Tensor): bgi.Tensor
function Instrument:create_whitening(is_observed)
  local identity, factors = bgi.eye(#self.differences), {}
  for row = 1, #is_observed do
    local root = is_observed[row]:reshape { -1, 1 } * self.differences * self.potential_sds[row]
    local covariance = bgi.matmul(root, root:transpose()) + identity * (1 - is_observed[row])
    factors[row] = bgi.solve(bgi.cholesky(covariance), identity * is_observed[row])
  end
  return function(columns)
    local blocks, results = columns:reshape { #factors, #identity, -1 }, {}
    for row, factor in ipairs(factors) do
      results[row] = bgi.matmul(factor, blocks[row])
    end
    return bgi.concat(results)
  end
end

---@private
---@return bgi.Tensor jacobian voltages x properties, for water
function Instrument:differentiate_properties()
  return differentiate_numerically(function(latent) return self.predict(latent, tank.water_transfer) end, self.latent)
end

---Fits the properties to a measurement of water, by Gauss-Newton steps.
---@param reference bgi.Tensor injections x measurements, with NaN where missing
---@return number misfit the RMS of the whitened residual
function Instrument:calibrate(reference)
  local is_observed = 1 - bgi.isnan(reference)
  local whiten = self:create_whitening(is_observed)
  local function compute_residual()
    return whiten(bgi.where(is_observed, reference - self.predict(self.latent, tank.water_transfer), 0)):reshape { -1 }
  end
  for _ = 1, CALIBRATION_STEP_COUNT do
    local transposed = whiten(self:differentiate_properties()):transpose()
    local hessian = bgi.matmul(transposed, transposed:transpose()) + bgi.eye(#self.latent)
    self.latent = self.latent + bgi.solve(hessian, bgi.matmul(transposed, compute_residual()) - self.latent)
  end
  return compute_residual():norm():item() / math.sqrt(is_observed:sum():item())
end

---Discounts the potential of each source whose voltage above the sink exceeds the range that is known to be linear.
---@param voltages bgi.Tensor injections x measurements, with NaN where missing
function Instrument:discount_saturation(voltages)
  local gram = bgi.matmul(self.differences, self.differences:transpose()) + 1e-9 * bgi.eye(#self.differences)
  local potentials = bgi.matmul(bgi.where(bgi.isnan(voltages), 0, voltages), bgi.solve(gram, self.differences))
  local is_high = bgi.greater((potentials * bgi.sign(self.currents)):sum { 2, keep = true }, MAX_DRIVE_VOLTAGE)
  self.potential_sds = bgi.where(is_high * bgi.greater(self.currents, 0), SATURATED_SD, self.potential_sds)
end

---Returns the Gaussian likelihood of a change c of the transfer matrix, exp(c' G d - c' P c / 2), where d is the change
---of the voltages. Drift and model error are marginalized.
---@param is_observed bgi.Tensor injections x measurements
---@return bgi.Tensor precision P
---@return fun(change: bgi.Tensor): bgi.Tensor compute_information G d
function Instrument:linearize(is_observed)
  local whiten = self:create_whitening(is_observed)
  local function predict_voltages(transfer)
    return self.predict(self.latent, transfer)
  end
  local jacobian = whiten(differentiate_numerically(predict_voltages, tank.water_transfer))
  local nuisance = bgi.concat({ whiten(self:differentiate_properties()) * DRIFT_SDS, TRANSFER_SD * jacobian }, 2)
  local transposed = nuisance:transpose()
  local gram = bgi.matmul(transposed, nuisance)
  local woodbury = bgi.solve(gram + bgi.eye(#gram), bgi.matmul(transposed, jacobian))
  local gain = (jacobian - bgi.matmul(nuisance, woodbury)):transpose()
  return bgi.matmul(gain, jacobian), function(change)
    return bgi.matmul(gain, whiten(bgi.where(is_observed, change, 0)):reshape { -1 })
  end
end

---Draws an instrument from the prior, and returns its noisy measurements of water and, after drift, of a target.
---@param water_transfer bgi.Tensor
---@param transfer bgi.Tensor
---@param rng bgi.Rng
---@return bgi.Tensor reference, bgi.Tensor voltages
function Instrument:simulate(water_transfer, transfer, rng)
  local latent = rng:normal { #DRIFT_SDS }
  local function draw_noise()
    local noise = self.potential_sds * rng:normal(self.potential_sds:shape()) / math.sqrt(2)
    return bgi.matmul(noise, self.differences:transpose())
  end
  local reference = self.predict(latent, water_transfer) + draw_noise()
  local drifted = latent + DRIFT_SDS * rng:normal { #latent }
  return reference, self.predict(drifted, transfer + TRANSFER_SD * rng:normal { #transfer }) + draw_noise()
end

return Instrument

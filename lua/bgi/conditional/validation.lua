-- Evaluation of the generator on held-out pairs. Every evaluation uses the same pairs and latent vectors, so two sets
-- of weights can be compared by a paired test.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local encoding = require "bgi.conditional.encoding"
local energy_score = require "bgi.train.objectives.energy_score"
local missing_entries = require "bgi.conditional.missing_entries"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"
local system = require "bgi.core.system"

local SETTINGS = {
  draw_count = 8, -- per pair
  significance_threshold = 4, -- standard errors; the best of many validations leads by two or three by chance
  max_perturbation_variance = 0.001, -- as a fraction of the posterior variance
  max_halving_count = 20,
}

---@class (private) bgi.Validator
---@field private fields bgi.Tensor on the networks' scale
---@field private measurements bgi.Tensor in physical units
---@field private encoding bgi.Encoding
---@field private rng bgi.Rng
---@field private latent integer
---@field private generate bgi.Compiled
local Validator = {}
Validator.__index = Validator

---@class (private) bgi.ConditionalMetrics: bgi.ValidationResult
---@field scores number[] of each pair; `score` is their mean
---@field error number the RMS error of the posterior mean, on the networks' scale
---@field spread number the RMS posterior SD, likewise

local compute_pair_metrics = compile.compile(function(draws, truth)
  local count = SETTINGS.draw_count
  local variance = (draws:sd(1) ^ 2):mean() * (count / (count - 1))
  local score = energy_score.compute_score(draws, truth)
  -- The Monte Carlo variance of the mean is subtracted from its squared error.
  return score, ((draws:mean(1) - truth) ^ 2):mean() - variance / count, variance
end)

---@private
---@param weights bgi.Weights
---@param indices integer[] of the pairs
---@param draw_index integer
---@param perturbation? bgi.Tensor added to the measurements
---@return bgi.Tensor fields pairs x 1 x cells
function Validator:generate_fields(weights, indices, draw_index, perturbation)
  local z = self.rng:fork(draw_index):normal({ #self.fields, self.latent }, "float32"):take(indices)
  local y = self.measurements:take(indices)
  y = missing_entries.fill_zeros(encoding.apply(self.encoding, perturbation and y + perturbation or y))
  return self.generate(weights, compile.each(z), compile.each(y)):reshape { #indices, 1, -1 }
end

---@param weights bgi.Weights
---@return bgi.ConditionalMetrics
function Validator:evaluate_weights(weights)
  local scores, errors, variances = {}, {}, {}
  for indices in arrays.iterate_chunks(arrays.make_range(1, #self.fields), self.fields[1]:count()) do
    local draws, chunk = {}, #scores + 1
    for draw_index = 1, SETTINGS.draw_count do
      draws[draw_index] = self:generate_fields(weights, indices, draw_index)
    end
    local truths = compile.each(self.fields:take(indices))
    scores[chunk], errors[chunk], variances[chunk] = compute_pair_metrics(compile.each(ops.concat(draws, 2)), truths)
  end
  return {
    scores = ops.concat(scores):totable(),
    score = ops.concat(scores):mean():item(),
    error = math.sqrt(math.max(ops.concat(errors):mean():item(), 0)),
    spread = math.sqrt(ops.concat(variances):mean():item()),
  }
end

---The latest weights have been trained longest, so earlier ones replace them only if a paired test is significant.
---@param earlier bgi.ConditionalMetrics
---@param latest bgi.ConditionalMetrics
---@return boolean
function Validator.is_significantly_better(earlier, latest)
  local gains = ops.tensor(latest.scores) - ops.tensor(earlier.scores)
  return gains:mean():item() > SETTINGS.significance_threshold * gains:sd():item() / math.sqrt(#gains)
end

---Returns the largest SD, to a factor of 2, of a perturbation of the measurement that adds negligible posterior
---variance.
---@param weights bgi.Weights
---@param posterior_sd number
---@return number
function Validator:find_perturbation_sd(weights, posterior_sd)
  if self.encoding.width then
    return 0 -- no single SD is small relative to every value of a measurement that spans decades
  end
  local y, indices = self.measurements, arrays.make_range(1, #self.fields)
  local direction = self.rng:fork("perturbation"):normal(y:shape(), "float32")
  local unperturbed, sd = self:generate_fields(weights, indices, 1), math.sqrt((y:sd(1) ^ 2):mean():item())
  for _ = 1, SETTINGS.max_halving_count do
    sd = sd / 2
    local variance = ((self:generate_fields(weights, indices, 1, sd * direction) - unperturbed) ^ 2):mean():item()
    if variance <= SETTINGS.max_perturbation_variance * posterior_sd ^ 2 then
      return sd
    end
  end
  return 0
end

---@param source bgi.Pairs
---@param gan { latent: integer, generator: bgi.Network|bgi.DiffusionNetworks }
---@param preprocessing bgi.Preprocessing
---@param rng bgi.Rng
---@param max_count? integer of the pairs
---@return bgi.Validator
function Validator.new(source, gan, preprocessing, rng, max_count)
  local count = math.min(source.held_out_count, max_count or math.maxinteger)
  local indices = arrays.make_range(source.count + 1, source.count + count)
  local fields, measurements = source:get_pairs(indices, rng)
  return setmetatable({
    fields = scaling.to_network(preprocessing.scaling, fields):cast("float32"):reshape { #fields, -1 },
    measurements = measurements,
    encoding = preprocessing.encoding,
    rng = rng,
    latent = gan.latent,
    generate = compile.compile(function(weights, z, y)
      return (gan.generator:apply(weights, y, { z = z, y = y }))
    end, { device = system.device() }),
  }, Validator)
end

return Validator

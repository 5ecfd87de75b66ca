-- `bgi.likelihood`: the public view of a likelihood, for fields of any origin.

local Likelihood = require "bgi.likelihood.model"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local observations = require "bgi.likelihood.observations"
local ops = require "bgi.tensor"

---The likelihood of a field, without a prior.
---@class bgi.Likelihood
---@field private definition bgi.LikelihoodDefinition
local FieldLikelihood = { __name = "bgi.Likelihood" }
FieldLikelihood.__index = FieldLikelihood

---@private
---@param field bgi.Tensor
---@param unknowns? table<string, number|bgi.Tensor>
---@return bgi.LikelihoodEvaluation evaluation for a batch of one
---@return bgi.LikelihoodModel
function FieldLikelihood:evaluate(field, unknowns)
  if getmetatable(self) ~= FieldLikelihood then
    check.raise_error "likelihood: call its methods with a colon, as likelihood:compute_misfit(field)"
  end
  local shape, rules = check.value("likelihood", "field", field, "tensor"):shape(), {}
  for _, unknown in ipairs(self.definition.named_unknowns) do
    rules[unknown.name] = { unknown.prior.elements and "list|tensor" or "number", required = true }
  end
  local parameters = check.options("likelihood: unknowns", unknowns, rules)
  for _, unknown in ipairs(self.definition.named_unknowns) do
    local value = ops.tensor(parameters[unknown.name], "float64")
    local message = "likelihood: unknowns: " .. unknown.name:gsub("%%", "%%%%") .. " is %s, expected %s"
    arrays.check_shape(message, value:shape(), unknown.prior.shape)
    parameters[unknown.name] = ops.stack { value }
  end
  local model = Likelihood.new(self.definition, shape):set_data()
  return model:evaluate_batch(ops.stack { field }, parameters), model
end

---Returns log p(data | field, unknowns).
---@param field bgi.Tensor
---@param unknowns? table<string, number|bgi.Tensor> the value of each unknown parameter, such as `noise_sd`
---@return number
function FieldLikelihood:compute_log_likelihood(field, unknowns)
  return FieldLikelihood.evaluate(self, field, unknowns).log_likelihood:item()
end

---Returns the RMS of (forward(field) - data) / noise SD over the observed entries. It is about 1 for the true field.
---@param field bgi.Tensor
---@param unknowns? table<string, number|bgi.Tensor> the value of each unknown parameter, such as `noise_sd`
---@return number
function FieldLikelihood:compute_misfit(field, unknowns)
  local evaluation, model = FieldLikelihood.evaluate(self, field, unknowns)
  local square_sum, observed_count = 0, 0
  for index, residual in ipairs(evaluation.residuals) do
    square_sum = square_sum + (residual * residual):sum():item()
    observed_count = observed_count + model.state.noise[index].count:item()
  end
  return math.sqrt(square_sum / observed_count)
end

---@class bgi.LikelihoodOptions
---@field forward? fun(field: bgi.Tensor, unknowns?: table<string, bgi.Tensor>): bgi.Tensor
---@field noise? bgi.Noise
---@field data? any the measurement, with NaN where it is unobserved
---@field observations? table<string, bgi.Observation> several, in place of `forward`, `noise` and `data`
---@field unknowns? table<string, bgi.Unknown> parameters that the forward models get as a second argument

---The likelihood of a field under a forward model, a noise model and data. It needs no prior.
---@param options bgi.LikelihoodOptions
---@return bgi.Likelihood
local function make_likelihood(options)
  local definition = observations.parse("likelihood", check.options("likelihood", options, observations.OPTIONS))
  for _, observation in ipairs(definition.observations) do
    if observation.accurate or observation.noise.refit then
      check.raise_error "likelihood: `accurate` and fitted noise are estimated at a MAP, so they need a posterior"
    elseif observation.data == nil then
      check.raise_error("likelihood: %s is missing", observations.format_label(observation, "data"))
    end
  end
  return setmetatable({ definition = definition }, FieldLikelihood)
end

return { new = make_likelihood }

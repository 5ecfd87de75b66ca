-- The likelihood of a field: forward models, noise models and data. It knows no prior.
--
-- Its methods take `parameters`, the values of the unknown parameters by name, and `state`, the tensors that depend on
-- the data. `state` is an argument so that one compiled program serves while a model error is being estimated.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local compile = require "bgi.autodiff.compile"
local density = require "bgi.autodiff.density"
local evaluation_cache = require "bgi.operators.black_box.evaluation_cache"
local observations = require "bgi.likelihood.observations"
local ops = require "bgi.tensor"
local parameter_layout = require "bgi.likelihood.parameter_layout"
local trace = require "bgi.core.trace"
local tree = require "bgi.util.tree"

---@alias bgi.Parameters table<string, bgi.Tensor>

---@class (private) bgi.LikelihoodState
---@field data bgi.Tensor[] with 0 where unobserved
---@field noise table[] the state of each noise model; `observed` is its mask and `count` the mask's sum
---@field corrections? bgi.Tensor[] accurate model minus forward model: see bgi.model_error.fixed_point
---@field correction_is_free? bgi.Tensor 1 once the unknown factor on the corrections applies, and 0 before

---@class (private) bgi.LikelihoodEvaluation
---@field log_likelihood bgi.Tensor
---@field predictions bgi.Tensor[]
---@field residuals bgi.Tensor[] standardized: about standard normal if the model is right, and 0 where unobserved

---@class (private) bgi.LikelihoodModel
---@field observations bgi.Observation[]
---@field named_unknowns bgi.NamedUnknowns
---@field unknowns bgi.NamedUnknowns one scalar for each standard normal: the elements of `named_unknowns`
---@field field_shape integer[]
---@field median_parameters bgi.Parameters
---@field has_accurate_model boolean
---@field has_fitted_noise boolean
---@field has_gradient boolean false if a black box without an adjoint lies between the field and a prediction
---@field has_unobserved boolean
---@field data bgi.Tensor[] with NaN where unobserved
---@field state bgi.LikelihoodState
---@field initial_state bgi.LikelihoodState before any model error is estimated
---@field counter bgi.EvaluationCounter evaluations of the forward models, except those that a sampler counts itself
---@field private function_name string
---@field private passes_unknowns boolean
---@field black_boxes bgi.EvaluationScope
---@field private compiled_evaluate bgi.Compiled
---@field private compiled_row_likelihood bgi.Compiled
---@field private compiled_predict bgi.Compiled
local Likelihood = {}
Likelihood.__index = Likelihood

---Returns the values of the unknown parameters, from a vector with one standard normal for each element.
---@param normals? bgi.Tensor nil if there are no unknown parameters
---@return bgi.Parameters
function Likelihood:get_parameters(normals)
  return normals and parameter_layout.compute_values(self.named_unknowns, normals) or {}
end

---@param index integer of the observation
---@param parameters bgi.Parameters
---@return bgi.Tensor|number
function Likelihood:get_noise_sd(index, parameters)
  local observation = self.observations[index]
  return parameters[observation.sd_name] or observation.noise.sd --[[@as number]]
end

---Applies each forward model to a traced field.
---@param field bgi.Tensor
---@param parameters bgi.Parameters
---@return bgi.Tensor[]
function Likelihood:predict(field, parameters)
  local _ <close> = evaluation_cache.activate(self.black_boxes)
  local predictions, arguments = {}, self.passes_unknowns and { field, parameters } or { field }
  for index, observation in ipairs(self.observations) do
    local prediction = observation.forward(table.unpack(arguments))
    if not ops.is_traced(prediction) then
      local label = observations.format_label(observation, "the forward model")
      local actual = check.describe_value(prediction)
      check.raise_error("%s: %s must compute a tensor from the field, but gives %s", self.function_name, label, actual)
    end
    predictions[index] = prediction:cast "float64"
  end
  return predictions
end

---Evaluates the likelihood of a traced field. A compiled function retains only the parts that it returns.
---@param field bgi.Tensor
---@param parameters bgi.Parameters
---@param state bgi.LikelihoodState
---@param sd_factors? table<integer, bgi.Tensor> multiply the noise SD of some observations
---@return bgi.LikelihoodEvaluation
function Likelihood:evaluate(field, parameters, state, sd_factors)
  local predictions, residuals = self:predict(field, parameters), {}
  local log_likelihood = 0 ---@type any
  for index, observation in ipairs(self.observations) do
    if observation.accurate and state.corrections then
      local factor = 1 + state.correction_is_free * ((parameters[observation.correction_name] or 1) - 1)
      predictions[index] = predictions[index] + factor * state.corrections[index]
    end
    local data, prediction, noise_state = state.data[index], predictions[index], state.noise[index]
    if self.has_unobserved then -- multiplication by the mask would propagate a NaN prediction
      prediction = ops.where(noise_state.observed, prediction, 0)
    end
    local noise, sd = observation.noise, self:get_noise_sd(index, parameters)
    if sd_factors and sd_factors[index] then
      sd = sd * sd_factors[index]
    end
    log_likelihood = log_likelihood + noise:log_likelihood(data, prediction, noise_state, sd)
    residuals[index] = noise:standardize_residuals(data, prediction, noise_state, sd)
  end
  return { log_likelihood = log_likelihood, predictions = predictions, residuals = residuals }
end

---Returns the working residuals of each observation at a traced field: see `Noise:compute_working_residuals`.
---@param field bgi.Tensor
---@param parameters bgi.Parameters
---@param state bgi.LikelihoodState
---@return bgi.Tensor[]
function Likelihood:compute_working_residuals(field, parameters, state)
  local residuals = {}
  for index, prediction in ipairs(self:evaluate(field, parameters, state).predictions) do
    local noise, noise_state = self.observations[index].noise, state.noise[index]
    local sd = ops.stop_gradient(ops.tensor(self:get_noise_sd(index, parameters)))
    prediction = self.has_unobserved and ops.where(noise_state.observed, prediction, 0) or prediction
    residuals[index] = noise:compute_working_residuals(state.data[index], prediction, noise_state, sd)
  end
  return residuals
end

---Evaluates the likelihood of each field of a batch. The results have a leading batch axis.
---@param fields bgi.Tensor
---@param parameters? bgi.Parameters with one element per field (default: the medians)
---@return bgi.LikelihoodEvaluation
function Likelihood:evaluate_batch(fields, parameters)
  self.counter.count = self.counter.count + #fields
  local arguments = parameters and tree.map(parameters, function(values)
    return compile.each(values)
  end)
  return self.compiled_evaluate(compile.each(fields:cast "float64"), arguments or self.median_parameters, self.state)
end

---Returns the log likelihood as a density of the flattened field, whose evaluation tolerates fields that fail.
---@param parameters bgi.Parameters
---@param state? bgi.LikelihoodState (default: the current one)
---@return bgi.Density
function Likelihood:make_field_density(parameters, state)
  local arguments = { parameters = parameters, state = state or self.state }
  local target = density.new(self.compiled_row_likelihood, arrays.count_elements(self.field_shape), arguments,
    self.counter)
  target.normal_prior = false
  return target
end

---Returns the indices of the fields on which the black boxes give a result. A program may fail at random, but its
---results are cached, so `evaluate_batch` then succeeds on those fields without another run.
---@param fields bgi.Tensor
---@param parameters bgi.Parameters with one element per field
---@return integer[]
function Likelihood:find_valid_fields(fields, parameters)
  local target = self:make_field_density(tree.map(parameters, function(values)
    return compile.each(values)
  end))
  return (density.find_valid_rows(target, arrays.flatten_examples(fields:cast "float64"), 1, "posterior draws"))
end

---Predicts the data for one field that is not traced.
---@param field bgi.Tensor
---@param parameters bgi.Parameters
---@return bgi.Tensor[] best from the accurate model where there is one, and else from the forward model
---@return bgi.Tensor[] approximate from the forward models
function Likelihood:predict_accurately(field, parameters)
  self.counter.count = self.counter.count + 1
  local best, approximate = {}, self.compiled_predict(field, parameters)
  for index, observation in ipairs(self.observations) do
    local prediction = approximate[index]
    if observation.accurate then
      local context = self.function_name .. ": " .. observations.format_label(observation, "the accurate model")
      prediction = observation.accurate(field, self.passes_unknowns and parameters or nil)
      if not (ops.is_tensor(prediction) and check.are_shapes_equal(prediction:shape(), observation.shape)) then
        local expected, actual = check.format_shape(observation.shape), check.describe_value(prediction)
        check.raise_error("%s must give %s, as the forward model does, but gives %s", context, expected, actual)
      elseif not arrays.is_all_finite(prediction) then
        check.raise_error("%s gives a value that is not finite", context)
      end
    end
    best[index] = prediction:cast "float64"
  end
  return best, approximate
end

---Validates the data, and prepares the state. It is called once, before any evaluation.
---@param raw_data any one measurement or a table of them by name (default: those of the observations)
---@return bgi.LikelihoodModel self
function Likelihood:set_data(raw_data)
  self.data = observations.parse_data(self.function_name, self.observations, raw_data)
  self.state = { data = {}, noise = {} }
  for index, data in ipairs(self.data) do
    local is_unobserved = ops.isnan(data)
    self.state.data[index] = ops.where(is_unobserved, 0, data)
    self.state.noise[index] = self.observations[index].noise:prepare(1 - is_unobserved)
    self.has_unobserved = self.has_unobserved or is_unobserved:max():item() > 0
  end
  self.initial_state = { data = self.state.data, noise = tree.merge({}, self.state.noise) }
  return self
end

---Returns how many times the forward models have run.
---@param sampler_count integer the evaluations that a sampler requested, which include the cached ones
---@return integer
function Likelihood:count_evaluations(sampler_count)
  return evaluation_cache.get_call_count(self.black_boxes) or self.counter.count + sampler_count
end

---Traces the forward models, which gives their shapes without a solve that could fail at one particular field.
---@private
function Likelihood:inspect_forward_models()
  local _ <close> = trace.open()
  local inputs = { field = trace.input(self.field_shape) }
  inputs.parameters = tree.map(self.median_parameters, function(value)
    return trace.input(value:shape())
  end)
  local total = ops.tensor(0)
  for index, prediction in ipairs(self:predict(inputs.field, inputs.parameters)) do
    self.observations[index].shape = prediction:shape()
    self.observations[index].noise:check_shape(prediction:shape())
    total = prediction:sum() + total
  end
  self.has_gradient = trace.differentiable(total, (tree.flatten(inputs)))
end

---Every instance traces the forward models again, so it uses the current values of whatever they capture.
---@param definition bgi.LikelihoodDefinition
---@param field_shape integer[]
---@param prior_parameters? bgi.Parameters the medians of the parameters that the prior names
---@return bgi.LikelihoodModel
function Likelihood.new(definition, field_shape, prior_parameters)
  local self = setmetatable(tree.merge({}, definition), Likelihood)
  self.field_shape, self.observations, self.counter, self.black_boxes = field_shape, {}, { count = 0 }, {}
  for index, observation in ipairs(definition.observations) do
    self.observations[index] = tree.merge({}, observation)
    self.has_accurate_model = self.has_accurate_model or observation.accurate ~= nil
    self.has_fitted_noise = self.has_fitted_noise or observation.noise.refit ~= nil
  end
  self.median_parameters = tree.merge({}, prior_parameters or {})
  self.unknowns = parameter_layout.list_coordinates(self.named_unknowns)
  for _, unknown in ipairs(self.named_unknowns) do
    if self.median_parameters[unknown.name] then
      check.raise_error("%s: two unknown parameters are named '%s'; choose another name", self.function_name,
        unknown.name)
    end
    self.median_parameters[unknown.name] = unknown.prior.value(ops.zeros(unknown.prior.shape))
  end
  self.compiled_evaluate = compile.compile(function(field, parameters, state)
    return self:evaluate(field, parameters, state)
  end)
  self.compiled_row_likelihood = compile.compile(function(row, arguments)
    return self:evaluate(row:reshape(field_shape), arguments.parameters, arguments.state).log_likelihood
  end)
  self.compiled_predict = compile.compile(function(field, parameters)
    return self:predict(field, parameters)
  end)
  self:inspect_forward_models()
  return self
end

return Likelihood

-- The inference of eit.lua, from a measurement to posterior draws of the masks of plastic and metal.

local bgi = require "bgi"
local Instrument = require "eit_instrument"
local create_linearization = require "eit_linear"
local protocol = require "eit_protocol"
local refinement = require "eit_refine"
local search_shapes = require "eit_search"
local shapes = require "eit_shapes"

local SETTINGS = {
  network_draw_count = 64, -- for its probabilities
  temperature = 3, -- divides the costs, since each chain's is that of one local optimum
  displacement_scale = 1.5, -- this and shift_sd calibrate the spread on simulations and the training targets
  shift_sd = 0.02, -- of a whole object, relative to the tank's radius
  max_misfit = 4, -- in nominal noise SDs; the training targets have up to 2.2
}

local inference = { CLASS_THRESHOLD = 0.45 } -- below 1/2, as the optimum of an overlap score is

---@param shape_list EitShape[]
---@param rng bgi.Rng
---@return bgi.Tensor masks 256x256x2, of zeros and ones
local function render_draw(shape_list, rng)
  for _, shape in ipairs(shape_list) do
    local map = bgi.concat({ bgi.eye(2), SETTINGS.shift_sd * rng:normal { 2, 1 } }, 2)
    shape.mask = bgi.warp(shape.mask, map)
  end
  local masks = bgi.stack(shapes.merge_classes(shape_list)):transpose { 2, 3, 1 }
  local classes = protocol.label_pixels(shapes.resize_image(masks, protocol.IMAGE_SIZE), 0.5)
  return protocol.encode_classes(classes):cast "float32"
end

---Draws from the mixture of the states' Laplace approximations, with systematic resampling of the states.
---@param problem EitProblem
---@param states EitState[] in ascending order of cost
---@param count integer
---@param rng bgi.Rng
---@return bgi.Tensor draws, number effective_count
local function draw_masks(problem, states, count, rng)
  local costs, draws = {}, {}
  for index, state in ipairs(states) do
    costs[index] = state.cost
  end
  local weights = bgi.softmax(-bgi.tensor(costs) / SETTINGS.temperature)
  for index, cumulative_weight in ipairs(bgi.cumsum(weights):totable()) do
    local last = math.floor(count * cumulative_weight + 0.5)
    local draw_shapes = last > #draws and refinement.create_sampler(problem, states[index], SETTINGS.displacement_scale)
    while draw_shapes and #draws < last do
      draws[#draws + 1] = render_draw(draw_shapes(rng), rng)
    end
  end
  return bgi.stack(draws), 1 / (weights ^ 2):sum():item()
end

---@param model bgi.ConditionalModel
---@param measurement EitMeasurement
---@param options { chains: integer, draws: integer, rng: bgi.Rng }
---@return bgi.Fit fit of the masks
---@return bgi.Tensor network_mean the same masks' mean under the network alone
function inference.sample_posterior(model, measurement, options)
  local instrument = Instrument.new(measurement.currents, measurement.differences)
  local change = measurement.voltages - measurement.reference
  local reference_misfit = instrument:calibrate(measurement.reference)
  if not (reference_misfit < 10 * SETTINGS.max_misfit) then
    error(("the reference is %.3g noise SDs from the model of water, expected about 2"):format(reference_misfit), 0)
  end
  instrument:discount_saturation(measurement.voltages)
  local precision, compute_information = instrument:linearize(1 - bgi.isnan(change))
  local linearization = create_linearization(precision)
  local components = bgi.matmul(linearization.from_information, compute_information(change))

  local count = math.max(options.chains, SETTINGS.network_draw_count)
  local network_draws = model:draw(linearization.reconstruct(components), count, options.rng)
  local problem = {
    components = components,
    from_transfer = linearization.from_transfer,
    probabilities = shapes.convert_draw(network_draws:mean(1)),
  }
  local states = search_shapes(problem, network_draws:slice { 1, options.chains }, options.rng)
  local draws, effective_chains = draw_masks(problem, states, options.draws, options.rng)

  local diagnostics, warnings = {
    reference_misfit = reference_misfit,
    misfit = math.sqrt(states[1].square_sum / #components),
    effective_chains = effective_chains,
  }, {}
  for _, name in ipairs { "reference_misfit", "misfit" } do
    if diagnostics[name] > SETTINGS.max_misfit then
      local message = "%s is %.3g noise SDs, expected at most %g: the model does not explain the measurement"
      warnings[#warnings + 1] = message:format(name, diagnostics[name], SETTINGS.max_misfit)
    end
  end
  local fit = bgi.fit {
    method = "conditional network, fitted to the data",
    approximation = "a mixture of Laplace approximations",
    draws = draws,
    data = change,
    diagnostics = diagnostics,
    warnings = warnings,
    settings = { chains = options.chains, draws = options.draws },
  }
  return fit, shapes.resize_image(network_draws:mean(1), protocol.IMAGE_SIZE)
end

return inference

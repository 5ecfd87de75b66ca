-- Gels of any size for the elastography experiment, and its prior on them without retraining.

local bgi = require "bgi"
local phantoms = require "phantoms"
local nn = bgi.nn

local gels = {}

local REFERENCE_LENGTH, REFERENCE_CELL_COUNT = phantoms.LENGTH, phantoms.NODES - 1
local REFERENCE_DIAMETER = 10 -- of the prior's typical inclusion, in mm
local MAX_DIAMETER_FRACTION = 2 / 3 -- of the shorter side; the largest inclusion is 1.5 times the typical one
local MAX_NODE_COUNT = 20000

---@class GelOptions
---@field length number[] depth and width
---@field data_shape integer[] of the measurement, whose first and last rows and columns lie on the edges
---@field background number the modulus
---@field diameter? number of a typical inclusion (the reference gel's, in proportion to the root of the area)

---Returns a gel whose mesh resolves a typical inclusion as well as the reference gel's does.
---@param options GelOptions
---@return Gel
function gels.create(options)
  local length = options.length
  local min_length = math.min(length[1], length[2])
  local area_ratio = length[1] * length[2] / (REFERENCE_LENGTH[1] * REFERENCE_LENGTH[2])
  local diameter = options.diameter or math.min(REFERENCE_DIAMETER * math.sqrt(area_ratio), min_length / 2)
  if diameter > MAX_DIAMETER_FRACTION * min_length then
    local message = "the inclusion's diameter is %g mm, expected at most %.3g mm in a gel of %g by %g mm"
    error(message:format(diameter, MAX_DIAMETER_FRACTION * min_length, length[1], length[2]), 2)
  end
  local scale, nodes = diameter / REFERENCE_DIAMETER, {}
  for axis = 1, 2 do
    nodes[axis] = math.floor(REFERENCE_CELL_COUNT * length[axis] / (scale * REFERENCE_LENGTH[axis]) + 1.5)
  end
  if 1.0 * nodes[1] * nodes[2] > MAX_NODE_COUNT then
    local message = "an inclusion of %.3g mm in a gel of %g by %g mm requires %.0f nodes, expected at most %d"
    error(message:format(diameter, length[1], length[2], 1.0 * nodes[1] * nodes[2], MAX_NODE_COUNT), 2)
  end
  return {
    length = length,
    nodes = nodes,
    data_shape = options.data_shape,
    background = options.background,
    scale = scale,
  }
end

---Returns the replacement of the generator's warp. It multiplies an inclusion's size by `gel.scale`, and maps the range
---of its center to this gel's, so that a disc stays a disc at any aspect ratio.
---@param gel Gel
---@return bgi.Layer
local function make_warp_layer(gel)
  local node_steps, center_scales = {}, {}
  for axis, length in ipairs(gel.length) do
    local cell_ratio = length / (gel.nodes[axis] - 1) / (gel.scale * REFERENCE_LENGTH[axis] / REFERENCE_CELL_COUNT)
    node_steps[axis] = cell_ratio * math.max(table.unpack(gel.nodes)) / phantoms.NODES
    center_scales[axis] = (length / gel.scale - REFERENCE_DIAMETER) / (REFERENCE_LENGTH[axis] - REFERENCE_DIAMETER)
  end
  return nn.custom("warp_to_gel", function(level_set, context)
    local pose = context:named("pose"):reshape { 2, 3 } + bgi.tensor { { 1, 0, 0 }, { 0, 1, 0 } }
    local matrix, shift = pose:slice({}, { 1, 2 }), pose:slice({}, 3)
    local center = -bgi.solve(matrix, shift) -- where the level set's center lies in the reference gel
    local gel_shift = -bgi.matmul(matrix, center * bgi.tensor(center_scales)):reshape { 2, 1 }
    local map = bgi.concat({ matrix * bgi.tensor(node_steps), gel_shift }, 2)
    return bgi.warp(level_set, map:cast "float32", { size = gel.nodes })
  end)
end

---@param layer bgi.Layer
---@param warp_layer bgi.Layer
---@return bgi.Layer copy with the same indices, so that the weights keep their names
local function replace_warp(layer, warp_layer)
  if layer.type ~= "sequential" then
    return layer.type == "warp" and warp_layer or layer
  end
  local children = {}
  for index, child in ipairs(layer.layers) do
    children[index] = replace_warp(child, warp_layer)
  end
  return nn.sequential(children)
end

---Returns the experiment's WGAN prior, evaluated on the nodes of a gel.
---@param prior bgi.LearnedPrior trained on the reference gel
---@param gel Gel
---@return bgi.LearnedPrior
function gels.adapt_prior(prior, gel)
  local layers = replace_warp(prior.generator.layers, make_warp_layer(gel))
  local generator = nn.network(layers, { input = { prior.latent }, named = { z = { prior.latent } } })
  generator.weights = prior.generator.weights
  local center, half_range = prior.scaling.centre, prior.scaling.half_range
  local range = bgi.tensor { center - half_range, center + half_range } * (gel.background / phantoms.BACKGROUND)
  return bgi.prior { generator = generator, range = range:totable(), shape = gel.nodes }
end

return gels

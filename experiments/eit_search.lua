-- The search of eit.lua for arrangements of objects that explain the data. Each chain starts at a draw of the network,
-- and keeps a proposal if its fit has a lower cost. Every fit starts from smoothed outlines, so an object stays round
-- wherever the data do not say otherwise.

local bgi = require "bgi"
local moves = require "eit_moves"
local refinement = require "eit_refine"
local shapes = require "eit_shapes"

local SETTINGS = {
  smoothing_sd = 0.1, -- relative to the tank's radius, before each round of a fit
  step_counts = { 4, 5 }, -- of each round
  -- The moves of each chain. Before a "cull", the half of the chains with the highest costs end.
  schedule = {
    "propose_edit", "propose_edit", "cull",
    "propose_edit", "propose_removal", "propose_edit", "propose_smoothing",
    "propose_edit", "propose_removal", "propose_edit", "propose_removal", "propose_smoothing",
  },
  -- The cost is minus a log posterior. The noise SD is unknown, and correlated model error reduces the data's count.
  half_data_count = 35,
  min_square_sum = 200, -- added to the residual's, so that fitting the model error gains little
  object_cost = 3,
  min_probability = 0.02, -- an object also costs minus the log of this plus its mean probability under the network
  roughness_cost = 15, -- per unit of the perimeter over that of a disc
  min_radius = 0.14,
  small_object_cost = 80, -- per unit of radius below min_radius
  overlap_cost = 400, -- per unit of area
}

---@param problem EitProblem
---@param state EitState
---@return number
local function compute_cost(problem, state)
  local cost = SETTINGS.half_data_count * math.log(state.square_sum + SETTINGS.min_square_sum)
    + SETTINGS.overlap_cost * shapes.compute_overlap(state.shapes)
  for _, shape in ipairs(state.shapes) do
    local radius = math.max(shapes.compute_radius(shape.mask), 0.01)
    local roughness = math.max(shapes.compute_perimeter(shape.mask) / (2 * math.pi * radius) - 1, 0)
    local probability = (shape.mask * problem.probabilities[shape.class]):sum() / (shape.mask:sum() + 1)
    cost = cost + SETTINGS.object_cost - math.log(SETTINGS.min_probability + probability:item())
      + SETTINGS.roughness_cost * roughness + SETTINGS.small_object_cost * math.max(SETTINGS.min_radius - radius, 0)
  end
  return cost
end

---@param problem EitProblem
---@param shape_list EitShape[]
---@param state? EitState from which the shapes were derived
---@return EitState
local function fit_proposal(problem, shape_list, state)
  for _, step_count in ipairs(SETTINGS.step_counts) do
    local smoothed = shapes.smooth_shapes(shape_list, SETTINGS.smoothing_sd)
    state = refinement.fit_shapes(problem, smoothed, step_count, state)
    shape_list = state.shapes
  end
  assert(state).cost = compute_cost(problem, state)
  return state
end

---@param states EitState[]
local function sort_states(states)
  table.sort(states, function(a, b) return a.cost < b.cost end)
end

---@param problem EitProblem
---@param draws bgi.Tensor of the network, one for each chain
---@param rng bgi.Rng
---@return EitState[] states the last of each chain, in ascending order of cost
local function search_shapes(problem, draws, rng)
  local states, active_count = {}, #draws
  for index = 1, #draws do
    states[index] = fit_proposal(problem, shapes.list_classes(shapes.convert_draw(draws[index])))
  end
  local progress = bgi.progress("fitting", #SETTINGS.schedule)
  for step, move in ipairs(SETTINGS.schedule) do
    if move == "cull" then
      sort_states(states)
      active_count = math.ceil(active_count / 2)
    end
    for index = 1, move == "cull" and 0 or active_count do
      local state = states[index]
      local trial = fit_proposal(problem, moves[move](problem, state, rng), state)
      states[index] = trial.cost < state.cost and trial or state
    end
    progress:update(step)
  end
  progress:finish()
  sort_states(states)
  return states
end

return search_shapes

-- The changes of topology that eit.lua proposes, since no displacement can split, add or remove an object.

local bgi = require "bgi"
local refinement = require "eit_refine"
local shapes = require "eit_shapes"
local tank = require "eit_tank"

local SETTINGS = {
  candidate_count = 96, -- poses of each kind of edit
  min_gain_factor = 0.4, -- a random factor from this to 1 varies the choice among the kinds
  gap_half_width = 0.04,
  gap_half_length = 0.4,
  disc_radius = 0.12,
  max_disc_offset = 0.78,
}

local moves = {}

local SAMPLED_ELEMENTS = bgi.arange(1, #tank.mesh.elements, 3)
local sampled_centers = tank.mesh.centers:take(SAMPLED_ELEMENTS):transpose()
local X, Y = sampled_centers[1], sampled_centers[2]

---@param x bgi.Tensor
---@param y bgi.Tensor
---@param pose bgi.Tensor x, y and an angle
---@return bgi.Tensor
local function select_gap(x, y, pose)
  local dx, dy, cosine, sine = x - pose[1], y - pose[2], bgi.cos(pose[3]), bgi.sin(pose[3])
  return bgi.less(bgi.abs(dx * cosine + dy * sine), SETTINGS.gap_half_width)
    * bgi.less(bgi.abs(dy * cosine - dx * sine), SETTINGS.gap_half_length)
end

---@param x bgi.Tensor
---@param y bgi.Tensor
---@param pose bgi.Tensor
---@return bgi.Tensor
local function select_disc(x, y, pose)
  return bgi.less((x - pose[1]) ^ 2 + (y - pose[2]) ^ 2, SETTINGS.disc_radius ^ 2)
end

---Returns each kind of edit: the `value` that it writes to a class's mask, where it may be centered, and the direction
---in which it changes the conductivity. A gap in metal acts in proportion to its resistivity.
---@param conductivity bgi.Tensor of the sampled elements
---@return table[]
local function list_edits(conductivity)
  local is_plastic, is_metal = bgi.less(conductivity, 0.5), bgi.greater(conductivity, 2)
  local is_water = 1 - is_plastic - is_metal
  local is_free = is_water * bgi.less(X ^ 2 + Y ^ 2, SETTINGS.max_disc_offset ^ 2)
  return {
    { class = 1, value = 0, select = select_gap, is_center = is_plastic, change = is_plastic },
    { class = 2, value = 0, select = select_gap, is_center = is_metal, change = -is_metal * conductivity ^ 2 },
    { class = 1, value = 1, select = select_disc, is_center = is_free, change = -is_water },
    { class = 2, value = 1, select = select_disc, is_center = is_free, change = is_water },
  }
end

---Cuts a gap or adds a disc. Among random poses, it takes the one whose linearized effect correlates best with the part
---of the residual that displacements cannot explain.
---@param problem EitProblem
---@param state EitState
---@param rng bgi.Rng
---@return EitShape[]
function moves.propose_edit(problem, state, rng)
  local whitening = refinement.compute_whitening(refinement.compute_jacobian(problem, state), state)
  local from_transfer = bgi.matmul(whitening, problem.from_transfer):cast "float32"
  local jacobian = bgi.matmul(from_transfer, tank.compute_jacobian(state.potentials, SAMPLED_ELEMENTS)):transpose()
  local residual, count, best = bgi.matmul(whitening, state.residual), SETTINGS.candidate_count, nil
  for _, edit in ipairs(list_edits(state.conductivity:take(SAMPLED_ELEMENTS))) do
    local indices = bgi.argmax(edit.is_center + rng:uniform(0, 1, { count, #X }), 2)
    local poses = bgi.stack { X:take(indices), Y:take(indices), rng:uniform(0, math.pi, { count }) }
    local changes = edit.select(X, Y, poses:reshape { 3, -1, 1 }) * edit.change
    local effects = bgi.matmul(changes:cast "float32", jacobian):cast "float64"
    local gains = bgi.matmul(effects, residual) / (effects:norm(2) + 1e-12)
    edit.gain = gains:max():item() * rng:uniform(SETTINGS.min_gain_factor, 1)
    edit.pose = poses:slice({}, bgi.argmax(gains):item())
    best = best and best.gain >= edit.gain and best or edit
  end
  local masks = shapes.merge_classes(state.shapes)
  masks[best.class] = bgi.where(best.select(shapes.X, shapes.Y, best.pose), best.value, masks[best.class])
  return shapes.list_classes(masks)
end

---Removes an object, more often a small one. A lone object stays.
---@param _ EitProblem
---@param state EitState
---@param rng bgi.Rng
---@return EitShape[]
function moves.propose_removal(_, state, rng)
  local results, removed_index, min_key = {}, 1, math.huge
  for index, shape in ipairs(state.shapes) do
    local key = shapes.compute_radius(shape.mask) ^ 2 * rng:uniform()
    if key < min_key then
      removed_index, min_key = index, key
    end
    results[index] = shape
  end
  if #results > 1 then
    table.remove(results, removed_index)
  end
  return results
end

---Changes nothing, so that the fit only smooths the outlines further.
---@param _ EitProblem
---@param state EitState
---@return EitShape[]
function moves.propose_smoothing(_, state)
  return state.shapes
end

return moves

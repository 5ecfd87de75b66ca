-- Training pairs: random holes and the network's input. A reconstruction costs as much as a training step, so each is
-- computed once and cached. The scans of a block have one geometry, so that threads can process them as a batch. Each
-- scan is used twice, since its mirror image is a valid scan too.

local View = require "bgi.apps.limited_angle.view"
local bgi = require "bgi"
local check = require "bgi.util.check"
local draw_phantom = require "bgi.apps.limited_angle.phantom"
local fista = require "bgi.apps.limited_angle.fista"
local input = require "bgi.apps.limited_angle.input"
local random = require "bgi.util.random"

local BLOCK_SIZE, REVERSED = 16, { -1, 1, -1 }
local SETTINGS = {
  narrow_view_probability = 0.93, -- narrow views are the hardest, so they get most of the training
  zero_signal_probability = 0.25,
  min_signal_fraction = 0.05,
  max_signal_fraction = 1,
}

---@param rng bgi.Rng
---@return bgi.DiscView
local function draw_view(rng)
  local is_narrow = rng:uniform() < SETTINGS.narrow_view_probability
  local width = is_narrow and 25 + 70 * rng:uniform() ^ 1.5 or rng:uniform(95, 180)
  local step_count = math.floor(2 * width)
  local disc = { x = rng:normal(), y = rng:normal(), radius = 34.85 }
  return View.new(bgi.linspace(0, step_count / 2, step_count + 1), disc)
end

---@param rng bgi.Rng
---@return { holes: bgi.Tensor, reconstructions: bgi.Tensor, width_deg: number }
local function simulate_block(rng)
  local view, phantoms = draw_view(rng), {}
  for i = 1, BLOCK_SIZE, 2 do
    phantoms[i] = draw_phantom(rng:fork(i))
    phantoms[i + 1] = phantoms[i]:transpose()
  end
  local holes = bgi.stack(phantoms)
  local reconstructions = bgi.compile(function(example, example_rng)
    return fista.reconstruct_bounded(view, view:perturb_data(view.project(example), example_rng))
  end)(bgi.each(holes), rng)
  return { holes = holes, reconstructions = reconstructions, width_deg = view.width_deg }
end

local draw_noisy_sample = bgi.compile(input.draw_noisy_sample)

---@param rng bgi.Rng
---@return number
local function draw_signal_fraction(rng)
  local low, high = SETTINGS.min_signal_fraction, SETTINGS.max_signal_fraction
  return rng:uniform() < SETTINGS.zero_signal_probability and 0 or low * (high / low) ^ rng:uniform()
end

---Returns simulated scans of discs with holes, as the `data` and `simulate` of `bgi.cwgan`. Each scan caches 128 KB.
---@param scan_count integer
---@return bgi.Dataset data
---@return fun(holes: bgi.Tensor, rng: bgi.Rng, index: integer): bgi.Tensor simulate
local function make_training_pairs(scan_count)
  check.value("discs.pairs", "the number of scans", scan_count, "count")
  local count = 2 * BLOCK_SIZE * math.ceil(scan_count / BLOCK_SIZE)
  local root_rng, blocks = random.new(1):fork "discs", {}
  ---@param index integer
  ---@param name "holes"|"reconstructions"
  ---@return bgi.Tensor image
  ---@return number width_deg
  local function get_image(index, name)
    local scan_index = (index - 1) // 2
    local block_index = scan_index // BLOCK_SIZE
    blocks[block_index] = blocks[block_index] or simulate_block(root_rng:fork(block_index))
    local block = blocks[block_index]
    return block[name]:slice(scan_index % BLOCK_SIZE + 1, {}, index % 2 == 0 and REVERSED or {}), block.width_deg
  end
  local data = bgi.dataset(count, function(_, index)
    return (get_image(index, "holes"))
  end, { stream = true })
  return data, function(holes, rng, index)
    local signal_fraction = draw_signal_fraction(rng)
    local reconstruction, width_deg = get_image(index, "reconstructions")
    local noisy_sample = draw_noisy_sample(holes, signal_fraction, rng)
    return input.make_channels(reconstruction, noisy_sample, signal_fraction, width_deg)
  end
end

return make_training_pairs

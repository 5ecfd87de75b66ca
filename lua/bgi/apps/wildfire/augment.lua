-- Data augmentation of arrival maps, as in Shaddy et al.: a random rotation, translation and ignition delay.

local bgi = require "bgi"
local check = require "bgi.util.check"
local grids = require "bgi.apps.wildfire.grid"
local system = require "bgi.core.system"

local UNITS_PER_HOUR = { hours = 1, minutes = 60, seconds = 3600 }
local MAX_DURATION_HOURS = 1000

---Crops a map to its burned part, as two channels: hours since ignition, and a mask. Both are 0 where unburned, so
---their ratio after interpolation is a mean over burned cells, and the unburned value never affects the boundary.
---@param map any
---@param map_index integer
---@param options table
---@return bgi.Tensor
local function encode_map(map, map_index, options)
  local name = ("map %d"):format(map_index)
  if check.value("fire.augmented", name, map, "tensor"):rank() ~= 2 then
    check.raise_error("fire.augmented: %s must have two axes, but is %s", name, check.describe_value(map))
  end
  map = map:cast "float64"
  local unburned_time = options.unburnt or bgi.where(bgi.equal(map, map), map, 0):max():item()
  local burned = bgi.less(map, unburned_time) * bgi.greater_equal(map, 0)
  local rows, columns = grids.find_extent(bgi.equal(burned, 0), 1)
  if not rows then
    local message = "fire.augmented: nothing burns in %s: expected a time from 0 to below %g"
    check.raise_error(message, name, unburned_time)
  end
  map, burned = map:slice(rows, columns), burned:slice(rows, columns)
  local elapsed = bgi.where(burned, map - bgi.where(burned, map, math.huge):min(), 0)
  local hours = elapsed / UNITS_PER_HOUR[options.unit]
  local diagonal_m = math.sqrt(#map ^ 2 + map:shape()[2] ^ 2) * options.map_cell_m
  if hours:max():item() > MAX_DURATION_HOURS then
    local message = "fire.augmented: %s burns for %g hours, expected at most %d; give its `unit`, such as 'seconds'"
    check.raise_error(message, name, hours:max():item(), MAX_DURATION_HOURS)
  elseif diagonal_m + 2 * options.shift_m > options.size * options.cell_m then
    local message = "fire.augmented: %s is %.0f m across, and with shifts of %g m would leave a map of %g m; "
      .. "increase cell_m or decrease shift_m"
    check.raise_error(message, name, diagonal_m, options.shift_m, options.size * options.cell_m)
  end
  return bgi.stack { hours, burned }:transpose { 2, 3, 1 }
end

---@param path string
---@return bgi.Tensor|bgi.Tensor[]
local function load_maps(path)
  if not system.exists(path .. "/.") then
    return bgi.io.array(bgi.load(path))
  end
  local maps = {}
  for _, name in ipairs(system.list(path)) do
    maps[#maps + 1] = name:lower():find "%.npy$" and bgi.load(path .. "/" .. name) or nil
  end
  return maps[1] and maps or check.raise_error("fire.augmented: the directory '%s' has no .npy file", path)
end

---@class bgi.AugmentedFireOptions
---@field map_cell_m number the cell size of the input maps
---@field unit? "hours"|"minutes"|"seconds" of their times ("hours")
---@field unburnt? number the least time that means unburned, as NaN and negative times do (each map's maximum)
---@field shift_m? number the maximum translation along each axis (4500)
---@field latest_ignition_hours? number the ignition is uniform from 0 to this (24)
---@field size? integer of the result (512)
---@field cell_m? number of the result (60)
---@field hours? number (72)

---Returns a function for `bgi.dataset` that draws one of `maps` with a random rotation, translation and delay.
---@param maps bgi.Tensor[]|bgi.Tensor|string a list, a batch, a file of either, or a directory of .npy files
---@param options bgi.AugmentedFireOptions
---@return fun(rng: bgi.Rng): bgi.Tensor
local function make_augmenter(maps, options)
  options = check.options("fire.augmented", options, {
    map_cell_m = { "positive", required = true },
    unit = { "string", "hours", one_of = { "hours", "minutes", "seconds" } },
    unburnt = { "positive" },
    shift_m = { "nonnegative", 4500 },
    latest_ignition_hours = { "nonnegative", 24 },
    size = grids.SIZE_RULE,
    cell_m = grids.CELL_M_RULE,
    hours = { "positive", grids.DURATION_HOURS },
  })
  check.value("fire.augmented", "the maps", maps, "table|tensor|string")
  maps = type(maps) == "string" and load_maps(maps) or maps --[[@as any]]
  maps = bgi.is_tensor(maps) and maps:rank() < 3 and { maps } or maps
  local encoded_maps = {}
  for map_index = 1, math.max(#maps, 1) do
    encoded_maps[map_index] = encode_map(maps[map_index], map_index, options)
  end
  return function(rng)
    local fire = encoded_maps[check.value("fire.augmented", "the argument", rng, "rng"):integer(1, #encoded_maps)]
    -- The length unit of bgi.warp is half of each image's longer side.
    local half_m = math.max(#fire, fire:shape()[2]) * options.map_cell_m / 2
    local angle, zoom = rng:uniform(0, 2 * math.pi), options.size * options.cell_m / 2 / half_m
    local row_shift = rng:uniform(-1, 1) * options.shift_m / half_m
    local column_shift = rng:uniform(-1, 1) * options.shift_m / half_m
    local cos, sin = math.cos(angle), math.sin(angle)
    local matrix = bgi.tensor {
      { zoom * cos, -zoom * sin, sin * column_shift - cos * row_shift },
      { zoom * sin, zoom * cos, -sin * row_shift - cos * column_shift },
    }
    local warped = bgi.warp(fire, matrix, { size = { options.size, options.size }, method = "linear" })
    local burned, delay = warped:slice({}, {}, 2), rng:uniform() * options.latest_ignition_hours
    local hours = bgi.where(bgi.greater_equal(burned, 0.5), warped:slice({}, {}, 1) / burned, options.hours)
    -- Interpolation loses the exact ignition time, so the earliest cell is set to it.
    local min_hours, row, column = grids.find_minimum(hours)
    return bgi.minimum(hours:set(row, column, min_hours < options.hours and 0 or min_hours) + delay, options.hours)
  end
end

return make_augmenter

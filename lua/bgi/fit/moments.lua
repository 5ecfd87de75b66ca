-- Streaming mean and SD maps, accumulated for each independent group of draws. The jackknife over the groups gives the
-- Monte Carlo error of both maps.

local arrays = require "bgi.tensor.arrays"
local compile = require "bgi.autodiff.compile"
local ops = require "bgi.tensor"

local MIN_RELATIVE_SD = 1e-7 -- below the rounding error of a float32 network, all draws are the same field

---@class (private) bgi.Sums
---@field count integer
---@field mean bgi.Tensor
---@field squares bgi.Tensor the sum of squared deviations from the mean

---@class (private) bgi.Moments
---@field size integer the element count of a field
---@field omitted_variance number
---@field groups bgi.Sums[]
local Moments = {}
Moments.__index = Moments

---The pairwise update of Chan, Golub and LeVeque, which is stable when the mean is large.
---@param a? bgi.Sums
---@param b bgi.Sums
---@return bgi.Sums
local function merge_sums(a, b)
  if not a then
    return b
  end
  local count, shift = a.count + b.count, b.mean - a.mean
  local squares = a.squares + b.squares + shift * shift * (a.count * b.count / count)
  return { count = count, mean = a.mean + shift * (b.count / count), squares = squares }
end

local compute_centered_sums = compile.compile(function(batch)
  batch = batch:cast "float64"
  local mean = batch:mean(1)
  local deviations = batch - mean
  return mean, (deviations * deviations):sum(1)
end)

---@param size integer the element count of a field
---@param omitted_variance? number the mean variance of a cell's independent component, which the draws omit
---@return bgi.Moments
function Moments.new(size, omitted_variance)
  return setmetatable({ size = size, omitted_variance = omitted_variance or 0, groups = {} }, Moments)
end

---Adds draws 1 to `draw_count`, which form `group_count` consecutive groups of equal size.
---@param get_fields fun(indices: integer[]): bgi.Tensor
---@param draw_count integer
---@param group_count integer
function Moments:add(get_fields, draw_count, group_count)
  local group_size = draw_count // group_count
  for group = 1, group_count do
    local group_indices = arrays.make_range((group - 1) * group_size + 1, group * group_size)
    for indices in arrays.iterate_chunks(group_indices, self.size) do
      local mean, squares = compute_centered_sums(get_fields(indices))
      self.groups[group] = merge_sums(self.groups[group], { count = #indices, mean = mean, squares = squares })
    end
  end
end

---@param excluded_group? integer
---@return bgi.Tensor mean
---@return bgi.Tensor sd
function Moments:compute_maps(excluded_group)
  local total
  for group, sums in ipairs(self.groups) do
    if group ~= excluded_group then
      total = merge_sums(total, sums)
    end
  end
  return total.mean, ops.sqrt(total.squares / math.max(total.count - 1, 1) + self.omitted_variance)
end

---Returns the Monte Carlo errors of the maps, as L2 norms relative to that of the SD map. Requires at least two groups.
---@return number mean_error
---@return number sd_error
function Moments:compute_errors()
  local mean, sd = self:compute_maps()
  local group_count, mean_squares, sd_squares = #self.groups, 0, 0
  for group = 1, group_count do
    local jackknife_mean, jackknife_sd = self:compute_maps(group)
    mean_squares = mean_squares + (jackknife_mean - mean):norm():item() ^ 2
    sd_squares = sd_squares + (jackknife_sd - sd):norm():item() ^ 2
  end
  local sd_norm = math.max(sd:norm():item(), MIN_RELATIVE_SD * mean:norm():item(), 1e-300)
  local scale = sd_norm / math.sqrt((group_count - 1) / group_count)
  return math.sqrt(mean_squares) / scale, math.sqrt(sd_squares) / scale
end

return Moments

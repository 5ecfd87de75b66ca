-- Compression of heavy-tailed measurements by asinh((y - pivot) / width), which is logarithmic far from the pivot.
--
-- After standardization alone, a few extreme values would set the scale and all others would be indistinguishable to a
-- network. Each group's pivot and width are chosen from its quantiles, to make them as nearly normal as possible. A
-- group that is already close to normal has width 0, which denotes the identity.

local arrays = require "bgi.tensor.arrays"
local ops = require "bgi.tensor"
local scaling = require "bgi.nn.scaling"
local statistics = require "bgi.core.statistics"

local compression = {}

local SETTINGS = {
  min_example_count = 32,
  quantile_count = 99,
  min_tail_probability = 0.002, -- assigned to the minimum and the maximum
  width_decades = 12,
  decade_step = 0.25,
  -- Non-normality is 1 - r^2 of a normal probability plot: 0.05 for a uniform, 0.16 for an exponential distribution.
  max_nonnormality = 0.3,
  max_compressed_nonnormality = 0.06,
  min_sd_over_iqr = 4,
  min_improvement = 0.9, -- a narrower width must reduce the non-normality by this factor
}

---@param values bgi.Tensor
---@return bgi.Tensor
local function compute_asinh(values)
  return ops.sign(values) * ops.log(ops.abs(values) + ops.sqrt(values * values + 1))
end

---@param quantiles bgi.Tensor a column for each group
---@param probabilities bgi.Tensor a column
---@return bgi.Tensor nonnormality of each group, 1 where it is constant
local function compute_nonnormality(quantiles, probabilities)
  local normal = probabilities ^ 0.14 - (1 - probabilities) ^ 0.14 -- Tukey's approximation, up to a factor
  local deviations = quantiles - quantiles:mean(1)
  local norms = deviations:norm(1) * normal:norm()
  return 1 - ops.where(ops.greater(norms, 0), (deviations * normal):sum(1) / norms, 0) ^ 2
end

---@param batch bgi.Tensor
---@return bgi.Tensor columns one for each group
---@return integer[] group_shape
local function gather_groups(batch)
  local order, group_shape = scaling.get_pooled_axes(arrays.get_example_shape(batch)), arrays.get_example_shape(batch)
  for position = 2, #order do
    group_shape[order[position] - 1] = 1
  end
  local is_pooled = {}
  for _, axis in ipairs(order) do
    is_pooled[axis] = true
  end
  for axis = 1, batch:rank() do
    order[#order + 1] = not is_pooled[axis] and axis or nil
  end
  return batch:transpose(order):reshape { -1, arrays.count_elements(group_shape) }, group_shape
end

---@param sample bgi.Tensor a batch of noisy measurements
---@param has_gaussian_noise boolean
---@return bgi.Tensor? pivot of each group, or nil where no group has heavy tails
---@return bgi.Tensor? width
function compression.fit(sample, has_gaussian_noise)
  if #sample < SETTINGS.min_example_count then
    return nil
  end
  local columns, group_shape = gather_groups(sample)
  local levels = ops.linspace(0, 1, SETTINGS.quantile_count + 2)
  local quantiles, inner = statistics.quantiles(columns:cast "float64", levels), { 2, SETTINGS.quantile_count + 1 }
  local probabilities = levels:reshape { -1, 1 }
  local tail = SETTINGS.min_tail_probability
  local nonnormality = compute_nonnormality(quantiles, ops.clamp(probabilities, tail, 1 - tail))
  -- A sparse signal on a noisy background is not normal either, but a linear map serves it better. So an image, or a
  -- measurement with additive noise, must have far longer tails and a good fit.
  local best = ops.greater(nonnormality, SETTINGS.max_nonnormality) * nonnormality / 2
  if has_gaussian_noise or #columns > #sample then
    local interval_count = SETTINGS.quantile_count + 1
    local interquartile_range = quantiles[interval_count * 3 // 4 + 1] - quantiles[interval_count // 4 + 1]
    local has_long_tails = ops.greater(quantiles:sd(1), SETTINGS.min_sd_over_iqr * interquartile_range)
    best = has_long_tails * ops.minimum(best, SETTINGS.max_compressed_nonnormality)
  end
  local low, median, high = quantiles[1], quantiles[#quantiles // 2 + 1], quantiles[#quantiles]
  local span = quantiles[#quantiles - 1] - quantiles[2]
  local pivot, width = median, 0 * median
  for decade = 0, best:max():item() > 0 and SETTINGS.width_decades or -1, SETTINGS.decade_step do
    for _, candidate_pivot in ipairs { median, low, high } do
      local candidate_width = span / 10 ^ decade
      local compressed = compute_asinh((quantiles:slice(inner) - candidate_pivot) / candidate_width)
      local candidate = compute_nonnormality(compressed, probabilities:slice(inner))
      local is_better = ops.less(candidate, best)
      pivot, width = ops.where(is_better, candidate_pivot, pivot), ops.where(is_better, candidate_width, width)
      best = ops.where(is_better, SETTINGS.min_improvement * candidate, best)
    end
  end
  if width:max():item() > 0 then
    return pivot:reshape(group_shape), width:reshape(group_shape)
  end
end

---@param parameters { pivot?: bgi.Tensor, width?: bgi.Tensor }
---@param batch bgi.Tensor measurements in physical units
---@return bgi.Tensor
function compression.apply(parameters, batch)
  local width = parameters.width
  return width and ops.where(ops.greater(width, 0), compute_asinh((batch - parameters.pivot) / width), batch) or batch
end

return compression

-- Summary statistics of the draws of a quantity.

local arrays = require "bgi.tensor.arrays"
local format_estimate = require "bgi.fit.format_estimate"
local ops = require "bgi.tensor"
local statistics = require "bgi.core.statistics"

---Numbers for a scalar quantity, and tensors otherwise.
---@class bgi.Summary
---@field mean number|bgi.Tensor
---@field sd number|bgi.Tensor
---@field median number|bgi.Tensor
---@field q05 number|bgi.Tensor
---@field q95 number|bgi.Tensor
---@field draws bgi.Tensor

local Summary = {}

---@param summary table<string, any> a `bgi.Summary`
---@return string
function Summary.__tostring(summary)
  if type(summary.mean) ~= "number" then
    return ("mean %s\nsd %s"):format(summary.mean, summary.sd)
  end
  local mean, sd = summary.mean, summary.sd
  local low, high = format_estimate(summary.q05, sd), format_estimate(summary.q95, sd)
  return ("%s +- %.2g (90%% from %s to %s)"):format(format_estimate(mean, sd), sd, low, high)
end

---@param draws bgi.Tensor a batch
---@return bgi.Summary
local function summarize_draws(draws)
  local mean, shape = draws:mean(1), arrays.get_example_shape(draws)
  local quantiles = statistics.quantiles(arrays.flatten_examples(draws), ops.tensor { 0.05, 0.5, 0.95 })
  quantiles = quantiles:reshape(arrays.make_batch_shape(3, shape))
  local sd = ops.sqrt(((draws - mean) ^ 2):sum(1) / math.max(#draws - 1, 1))
  ---@type table<string, any>
  local summary = { mean = mean, sd = sd, q05 = quantiles[1], median = quantiles[2], q95 = quantiles[3] }
  for name, value in pairs(summary) do
    summary[name] = #shape == 0 and value:item() or value
  end
  summary.draws = draws
  return setmetatable(summary, Summary)
end

return summarize_draws

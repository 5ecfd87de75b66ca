-- Metrics of a probability map against a true mask: its accuracy, and how well its SD predicts its errors.

local bgi = require "bgi"
local check = require "bgi.util.check"

---@class bgi.DiscScore
---@field matthews number the Matthews correlation of the probability, thresholded at 0.5, with the truth
---@field sd_wrong? number the mean SD of the misclassified pixels, if there are any
---@field sd_right? number the mean SD of the other pixels
---@field auc? number the probability that a misclassified pixel has a higher SD than a correct one; ties count 0.5

---@param a bgi.Tensor
---@param b bgi.Tensor
---@return number
local function compute_correlation(a, b)
  a, b = a - a:mean(), b - b:mean()
  local norm_product = (a:norm() * b:norm()):item()
  return norm_product > 0 and (a * b):sum():item() / norm_product or 0
end

---Returns the area under the ROC curve from a histogram, since the SD of binary draws has few distinct values.
---@param sd bgi.Tensor
---@param is_wrong bgi.Tensor
---@return number
local function compute_auc(sd, is_wrong)
  local counts, flags = {}, is_wrong:reshape({ -1 }):totable()
  for i, level in ipairs(sd:cast "float32":reshape({ -1 }):totable()) do
    counts[level] = counts[level] or { wrong = 0, right = 0 }
    local outcome = flags[i] == 1 and "wrong" or "right"
    counts[level][outcome] = counts[level][outcome] + 1
  end
  local concordant_count, right_count = 0, 0
  for _, level in ipairs(check.get_sorted_keys(counts)) do
    concordant_count = concordant_count + counts[level].wrong * (right_count + counts[level].right / 2)
    right_count = right_count + counts[level].right
  end
  return concordant_count / (right_count * (#flags - right_count))
end

---Compares a posterior's mean and SD with a mask of 1 for acrylic and 0 for air.
---@param fit bgi.Fit
---@param truth bgi.Tensor
---@return bgi.DiscScore
local function compute_metrics(fit, truth)
  if type(fit) ~= "table" or not fit.mean then
    check.raise_error("discs.score: expected a fit, but got %s", check.describe_value(fit))
  end
  check.value("discs.score", "the truth", truth, "tensor")
  local mask, sd = bgi.greater(fit:mean(), 0.5), fit:sd()
  if not check.are_shapes_equal(truth:shape(), mask:shape()) then
    local message = "discs.score: the truth has shape %s, expected %s from the fit"
    check.raise_error(message, check.format_shape(truth:shape()), check.format_shape(mask:shape()))
  elseif bgi.abs(truth * (1 - truth)):max():item() ~= 0 then
    check.raise_error "discs.score: the truth must contain only 0 and 1"
  end
  local is_wrong, metrics = bgi.abs(mask - truth), { matthews = compute_correlation(mask, truth) }
  if is_wrong:min():item() < is_wrong:max():item() then
    metrics.sd_wrong = ((sd * is_wrong):sum() / is_wrong:sum()):item()
    metrics.sd_right = ((sd * (1 - is_wrong)):sum() / (1 - is_wrong):sum()):item()
    metrics.auc = compute_auc(sd, is_wrong)
  end
  return metrics
end

return compute_metrics

-- The total variation prior: independent Gaussians, weighted by a penalty on the gradient.

local Grid = require "bgi.domain.grid"
local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local check = require "bgi.util.check"
local classical = require "bgi.priors.classical"
local ops = require "bgi.tensor"

local SD_TO_SMOOTHING_RATIO = 20

---@class bgi.TotalVariationOptions
---@field size integer[] the field's shape
---@field spatial_rank? bgi.SpatialRank channels are independent (all axes, except a last one of a few channels)
---@field weight number the decrease in log density for a unit step between two neighboring cells
---@field mean? number|bgi.Tensor with `sd`, a wide Gaussian on each cell that makes the prior proper (default 0)
---@field sd? number (default 1)
---@field smoothing? number steps below this are penalized quadratically (default: sd / 20)

---Smoothed total variation, exp(-weight sum sqrt(|gradient|^2 + smoothing^2)), for fields with edges.
---Its posterior is sampled by NUTS by default, and has no evidence.
---@param options bgi.TotalVariationOptions
---@return bgi.Prior
local function new_total_variation(options)
  options = check.options("priors.total_variation", options, {
    size = { "shape", required = true },
    spatial_rank = axes.SPATIAL_RANK_OPTION,
    weight = { "positive", required = true },
    mean = { "number|tensor", 0 },
    sd = { "positive", 1 },
    smoothing = { "positive" },
  })
  classical.check_grid_options("priors.total_variation", options)
  local size, smoothing = options.size, options.smoothing or options.sd / SD_TO_SMOOTHING_RATIO
  local rank = options.spatial_rank and axes.resolve_spatial_rank("priors.total_variation", size, options.spatial_rank)
    or axes.infer_spatial_rank(size) or #size
  local grid = Grid.new(size, rank)
  local prior = classical.new_prior(arrays.count_elements(grid.shape), function(latent)
    return options.mean + options.sd * latent:reshape(grid.shape)
  end)
  prior.spatial_rank = options.spatial_rank
  function prior.log_weight(_, field)
    local squares = smoothing ^ 2
    for _, axis in ipairs(grid.spatial_axes) do
      squares = squares + grid:compute_forward_differences(field, axis) ^ 2
    end
    return -options.weight * ops.sqrt(squares):sum()
  end
  return prior
end

return new_total_variation

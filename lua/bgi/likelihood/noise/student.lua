-- Independent Student-t noise.

local Noise = require "bgi.likelihood.noise.base"
local check = require "bgi.util.check"
local ops = require "bgi.tensor"

local Student = Noise.extend { name = "student", gaussian = false, is_heavy_tailed = true }

---@param prediction bgi.Tensor
---@param rng bgi.Rng
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Student:draw_data(prediction, rng, sd)
  local gamma_shape = self.degrees / 2
  return Noise.draw_data(self, prediction, rng, sd * ops.sqrt(gamma_shape / rng:gamma(gamma_shape, prediction:shape())))
end

---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Student:compute_working_residuals(data, prediction, state, sd)
  local nu, t = self.degrees, self:whiten(data - prediction, prediction, state, sd)
  return t * ops.stop_gradient(ops.sqrt((nu + 1) / (nu + t * t)))
end

---Applies the normalizing transform of Wallace (1959).
---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Student:standardize_residuals(data, prediction, state, sd)
  local nu, t = self.degrees, self:whiten(data - prediction, prediction, state, sd)
  local ratio = t * t / nu + 1e-12 -- the offset keeps the result differentiable at t = 0
  return t * ops.sqrt(ops.log1p(ratio) / ratio) * ((8 * nu + 1) / (8 * nu + 3))
end

---@param data bgi.Tensor
---@param prediction bgi.Tensor
---@param state table
---@param sd bgi.Tensor|number
---@return bgi.Tensor
function Student:log_likelihood(data, prediction, state, sd)
  local nu, t = self.degrees, self:whiten(data - prediction, prediction, state, sd)
  local constant = ops.lgamma(ops.tensor((nu + 1) / 2)) - ops.lgamma(ops.tensor(nu / 2)) - math.log(nu * math.pi) / 2
  return ops.log1p(t * t / nu):sum() * (-(nu + 1) / 2) + (state.count * constant - self:compute_log_scale(state, sd))
end

---Independent Student-t noise, for data with outliers. `sd` is its scale, and `degrees` of freedom default to 4.
---@param options { sd: number|bgi.Tensor|bgi.Unknown, degrees?: number }
---@return bgi.Noise
local function new_student(options)
  options = check.options("noise.student", options, { sd = { "any", required = true }, degrees = { "positive", 4 } })
  local sd = Noise.parse_sd("noise.student", options.sd, "positive|tensor")
  return setmetatable({ sd = sd, degrees = options.degrees }, Student)
end

return new_student

-- The reverse diffusion process, by the second-order multistep solver of the reverse SDE (Lu et al., 2022).

local process = {}

---@class (private) bgi.NoiseSchedule in units of the prior's `sigma_data`
---@field first number
---@field last number
---@field center number where the steps in log(sigma) are shortest
---@field width number the distance from there, in log(sigma), at which they are twice as long

---@class (private) bgi.ReverseStep
---@field sigma number the noise SD at its start
---@field retained number the fraction of the point's noise that remains
---@field extrapolation number the weight of the change of the denoised point
---@field noise_sd number of the fresh noise

---Returns the steps of a reverse process. The last one returns the denoised point.
---@param schedule bgi.NoiseSchedule
---@param step_count integer at least 2
---@param sigma_data number
---@return bgi.ReverseStep[]
function process.make_steps(schedule, step_count, sigma_data)
  local first = math.atan(math.log(schedule.first / schedule.center) / schedule.width)
  local last = math.atan(math.log(schedule.last / schedule.center) / schedule.width)
  local steps = {}
  for index = 1, step_count do
    local angle = first + (last - first) * (index - 1) / (step_count - 1)
    local sigma = sigma_data * schedule.center * math.exp(schedule.width * math.tan(angle))
    steps[index] = { sigma = sigma, retained = 0, extrapolation = 0, noise_sd = 0 }
  end
  for index = 1, step_count - 1 do
    local step, ratio = steps[index], steps[index + 1].sigma / steps[index].sigma
    step.retained, step.noise_sd = ratio ^ 2, steps[index + 1].sigma * math.sqrt(1 - ratio ^ 2)
    if index > 1 then
      step.extrapolation = (1 - step.retained) / 2 * math.log(ratio) / math.log(step.sigma / steps[index - 1].sigma)
    end
  end
  return steps
end

---Returns the point after one step.
---@param step bgi.ReverseStep
---@param point bgi.Tensor
---@param denoised bgi.Tensor
---@param previous_denoised bgi.Tensor at the previous step
---@param normals bgi.Tensor
---@return bgi.Tensor
function process.advance(step, point, denoised, previous_denoised, normals)
  local drift = step.retained * (point - denoised) + step.extrapolation * (denoised - previous_denoised)
  return denoised + drift + step.noise_sd * normals
end

return process

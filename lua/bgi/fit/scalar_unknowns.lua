-- A fit's unknown parameters as scalars, for its text and figures.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local parameter_layout = require "bgi.likelihood.parameter_layout"

---Returns the draws of each scalar parameter, and of each element of an array parameter, in order of name.
---@param fit bgi.Fit
---@param max_element_count integer an array with more elements contributes only its first ones
---@return { name: string, draws: bgi.Tensor, omitted_count?: integer }[] scalars `omitted_count` elements follow one
local function list_scalar_unknowns(fit, max_element_count)
  local scalars = {}
  for _, name in ipairs(check.get_sorted_keys(fit.unknowns)) do
    local draws = fit.unknowns[name].draws
    local shape, columns = arrays.get_example_shape(draws), arrays.flatten_examples(draws)
    local element_count = arrays.count_elements(shape)
    for index = 1, math.min(element_count, max_element_count) do
      local element_name = parameter_layout.format_element_name(name, shape, index)
      table.insert(scalars, { name = element_name, draws = columns:slice({}, index) })
    end
    scalars[#scalars].omitted_count = element_count > max_element_count and element_count - max_element_count or nil
  end
  return scalars
end

return list_scalar_unknowns

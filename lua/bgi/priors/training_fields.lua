-- What the training of any prior does with its data set: scaling, stored validation fields and sample sheets.

local arrays = require "bgi.tensor.arrays"
local axes = require "bgi.tensor.axes"
local plot = require "bgi.plot"
local random = require "bgi.util.random"
local scaling = require "bgi.nn.scaling"

local SETTINGS = {
  max_sampled_fields = 4096, -- from which statistics of the data are computed
  max_sampled_elements = 1 << 24,
}

local training_fields = {}

---@param data bgi.Dataset
---@return integer
function training_fields.get_sample_count(data)
  local element_count = arrays.count_elements(data:shape())
  return arrays.limit_count(SETTINGS.max_sampled_fields, element_count, SETTINGS.max_sampled_elements)
end

---@param options table
---@return bgi.Scaling
---@return fun(indices: bgi.Tensor): bgi.Tensor read_scaled returns training fields on that scale
function training_fields.fit_scaling(options)
  local data = options.data
  local sample = data:streamed() and data:sample(training_fields.get_sample_count(data)) or data:fields()
  local field_scaling = scaling.fit(sample, options.scale, options.format, options.spatial_rank)
  local function read_scaled(indices)
    local fields = data:streamed() and data:take(indices:totable()) or data:fields():take(indices)
    if data:streamed() then
      scaling.check_domain(fields:min():item(), options.scale)
    end
    return scaling.to_network(field_scaling, fields):cast "float32"
  end
  return field_scaling, read_scaled
end

---@param data bgi.Dataset
---@param store_validation boolean|integer
---@return integer count of the held-out fields that the prior stores
function training_fields.count_validation_fields(data, store_validation)
  local max_count = store_validation and (math.tointeger(store_validation) or math.huge) or 0
  return math.min(data:get_source().held_out_count, max_count)
end

---@param data bgi.Dataset
---@param store_validation boolean|integer
---@return bgi.Tensor? fields that the prior stores
function training_fields.select_validation_fields(data, store_validation)
  local count = training_fields.count_validation_fields(data, store_validation)
  return count > 0 and data:validation():take(arrays.subsample_indices(data:get_source().held_out_count, count)) or nil
end

---@param data bgi.Dataset
---@param model bgi.Prior
---@param directory string
---@param count integer of the fields on each sheet
function training_fields.plot_samples(data, model, directory, count)
  local rank = model.spatial_rank or math.min(#model.shape, 2)
  if #model.shape == 0 or #model.shape > rank + 1 then
    return
  end
  local real, generated = data:sample(count), model:draw(count, random.new(0))
  if #model.shape > rank then
    real, generated = axes.move_axis(real, rank + 2, 1)[1], axes.move_axis(generated, rank + 2, 1)[1]
  end
  local range = real:max() > real:min() and { real:min():item(), real:max():item() } or nil
  plot.sheet(directory .. "/true-samples.png", real, { title = "training fields", range = range, spatial_rank = rank })
  plot.sheet(directory .. "/learned-samples.png", generated,
    { title = "generated fields", range = range, spatial_rank = rank })
end

return training_fields

-- Reading a trained model from its file.

local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local model_file = require "bgi.io.model_file"

---@param path string
---@param restore_functions table<string, fun(header: table, tensors: table<string, bgi.Tensor>): any> by kind of file
---@return any model
local function restore_model(path, restore_functions)
  local header, tensors = model_file.read(path)
  local restore = restore_functions[header.kind] or check.raise_error("%s holds a %s, not a model", path, header.kind)
  for _, name in ipairs(check.get_sorted_keys(tensors)) do
    if (name:find "^generator%." or name:find "^denoiser%.") and not arrays.is_all_finite(tensors[name]) then
      check.raise_error("%s is damaged: '%s' holds NaN or an infinity", path, name)
    end
  end
  local succeeded, result = pcall(restore, header, tensors)
  return succeeded and result or error(("%s (in the model file %s)"):format(result, path), 0)
end

return restore_model

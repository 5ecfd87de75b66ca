-- Reading and writing files. bench/peers/cases/files.py describes each case, and makes its file.

local bgi = require "bgi"

---@type table<string, bench.Case>
local cases = {}

local PLAIN = "npy_small npy_large npy_columns idx csv csv_small json_numbers png png16 jpeg tiff directory"
for name in PLAIN:gmatch "%S+" do
  cases[name] = function(inputs)
    return function() return bgi.load(inputs.path) end
  end
end

function cases.npz(inputs)
  return function() return bgi.load(inputs.path).field end
end

cases.matlab = cases.npz

function cases.weights(inputs)
  return function() return bgi.load(inputs.path).tensors.w7 end
end

function cases.columns(inputs)
  return function() return bgi.io.columns(inputs.path).power end
end

for _, format in ipairs { "npy", "npz", "csv", "json" } do
  cases["save_" .. format] = function(inputs)
    return function() bgi.save(inputs.path, inputs.a) end
  end
end

return cases

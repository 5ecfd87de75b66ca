-- The measurement protocol, the files and the score of the Kuopio Tomography Challenge 2023, for eit.lua.

local bgi = require "bgi"

local COUNT, CURRENT = 32, 1.47
local IDENTITY = bgi.eye(COUNT)

local protocol = { LEVEL_COUNT = 7, IMAGE_SIZE = 256 }

-- Odd electrodes inject: each into the next, and then all into each of four.
local injections = {}
for source = 1, COUNT, 2 do
  injections[#injections + 1] = IDENTITY[source] - IDENTITY[(source + 1) % COUNT + 1]
end
for sink = 1, COUNT, 8 do
  for source = 1, COUNT, 2 do
    injections[#injections + 1] = source ~= sink and IDENTITY[source] - IDENTITY[sink] or nil
  end
end
protocol.currents = CURRENT * bgi.stack(injections)
protocol.differences = IDENTITY:slice { 1, -2 } - IDENTITY:slice { 2, -1 }

---Returns the mask of the voltages that involve none of the first 2 (level - 1) electrodes.
---@param level integer
---@return bgi.Tensor is_observed injections x measurements
function protocol.make_mask(level)
  local is_withheld = bgi.less(bgi.arange(1, COUNT), 2 * level - 1)
  local function select_rows(patterns)
    return bgi.equal(bgi.matmul(bgi.abs(patterns), is_withheld), 0)
  end
  return select_rows(protocol.currents):reshape { -1, 1 } * select_rows(protocol.differences)
end

---@class EitMeasurement
---@field currents bgi.Tensor injections x electrodes
---@field differences bgi.Tensor measurements x electrodes
---@field voltages bgi.Tensor injections x measurements, with NaN where withheld
---@field reference bgi.Tensor the same for water alone

---@param path string
---@param variables table
---@param name string
---@return bgi.Tensor
local function get_variable(path, variables, name)
  if type(variables) ~= "table" or not bgi.is_tensor(variables[name]) then
    error(("%s has no numeric variable %s; --data takes a dataN.mat, and --reference a ref.mat"):format(path, name), 0)
  end
  return variables[name]:cast "float64"
end

---@param path string
---@param suffix string of the variables' names
---@return bgi.Tensor currents, bgi.Tensor differences, bgi.Tensor voltages
local function read_file(path, suffix)
  local variables = bgi.load(path)
  local function read_patterns(name)
    local patterns = get_variable(path, variables, name)
    if patterns:rank() ~= 2 or #patterns ~= COUNT then
      local shape = table.concat(patterns:shape(), "x")
      error(("%s: %s is %s, expected one row for each of %d electrodes"):format(path, name, shape, COUNT), 0)
    end
    return patterns:transpose()
  end
  local currents, differences = read_patterns("Inj" .. suffix), read_patterns "Mpat"
  local voltages, count = get_variable(path, variables, "Uel" .. suffix), #currents * #differences
  if voltages:count() ~= count or math.max(1, table.unpack(voltages:shape())) ~= count then
    local shape = table.concat(voltages:shape(), "x")
    error(("%s: Uel%s is %s, expected a vector of %d voltages"):format(path, suffix, shape, count), 0)
  elseif bgi.greater(bgi.abs(voltages), 1e300):max():item() > 0 or bgi.isnan(voltages):min():item() > 0 then
    error(("%s: Uel%s is infinite or all NaN, expected voltages, with NaN where withheld"):format(path, suffix), 0)
  end
  return currents, differences, voltages:reshape { #currents, -1 }
end

---@param path string of a dataN.mat
---@param reference_path string of a ref.mat
---@return EitMeasurement
function protocol.read_measurement(path, reference_path)
  local currents, differences, voltages = read_file(path, "")
  local reference_currents, reference_differences, reference = read_file(reference_path, "ref")
  local function check_equal(name, actual, expected)
    if #actual ~= #expected or not ((actual - expected):norm():item() <= 1e-6 * expected:norm():item()) then
      error(("%s: %s differs from that of %s, expected the same finite patterns"):format(path, name, reference_path), 0)
    end
  end
  check_equal("Inj", currents, reference_currents)
  check_equal("Mpat", differences, reference_differences)
  for index = 1, #currents do
    if bgi.greater(currents[index], 0):sum():item() ~= 1 or bgi.less(currents[index], 0):sum():item() ~= 1 then
      error(("%s: column %d of Inj must have one source and one sink"):format(path, index), 0)
    end
  end
  return { currents = currents, differences = differences, voltages = voltages, reference = reference }
end

---@param masks bgi.Tensor rows x columns x 2: the fractions or probabilities of plastic and metal
---@param threshold number
---@return bgi.Tensor classes 1 or 2 for the larger of those if it exceeds the threshold, and otherwise 0
function protocol.label_pixels(masks, threshold)
  return bgi.greater(masks:max(3), threshold) * bgi.argmax(masks, 3)
end

---@param classes bgi.Tensor
---@return bgi.Tensor masks rows x columns x 2: the indicators of plastic and metal
function protocol.encode_classes(classes)
  return bgi.equal(classes:cast("float64"):reshape { #classes, -1, 1 }, bgi.tensor { 1, 2 })
end

local offsets = bgi.arange(1, protocol.IMAGE_SIZE):reshape { -1, 1 } - bgi.arange(1, protocol.IMAGE_SIZE)
local window = bgi.exp(-(offsets / 80) ^ 2 / 2) * bgi.less_equal(bgi.abs(offsets), 160)
local WINDOW = window / window:sum { 2, keep = true }

---Returns the challenge's score: the mean over plastic and metal of the SSIM of their masks, in a Gaussian window.
---@param classes bgi.Tensor 256x256, with 0 for water, 1 for plastic and 2 for metal
---@param truth bgi.Tensor likewise
---@return number
function protocol.compute_score(classes, truth)
  local function average(image)
    return bgi.matmul(bgi.matmul(WINDOW, image), WINDOW:transpose())
  end
  local score = 0
  for class = 1, 2 do
    local x_mask, t_mask = bgi.equal(classes, class):cast "float64", bgi.equal(truth, class):cast "float64"
    local x, t = average(x_mask), average(t_mask)
    local luminance = (2 * x * t + 1e-4) / (x * x + t * t + 1e-4)
    local structure = (2 * (average(x_mask * t_mask) - x * t) + 9e-4) / (x - x * x + t - t * t + 9e-4)
    score = score + (luminance * structure):mean():item() / 2
  end
  return score
end

return protocol

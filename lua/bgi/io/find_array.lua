-- Finds the one array in the nested tables that a container file was loaded as.

local check = require "bgi.util.check"
local file = require "bgi.io.file"
local json = require "bgi.util.json"
local ops = require "bgi.tensor"

local MAX_LISTED_ARRAYS = 12
local MAX_RANK = 6
local JSON_LIST = getmetatable(json.array {})

---Nested lists of numbers, with NaN for JSON's null.
---@param value any
---@param depth integer
---@return (number|table)? elements nil if the value holds anything else
local function convert_numeric_lists(value, depth)
  if type(value) == "number" or rawequal(value, json.null) then
    return tonumber(value) or (0 / 0)
  elseif type(value) ~= "table" or value[1] == nil or depth == 0 then
    return nil
  end
  local elements = {}
  for index, item in ipairs(value) do
    elements[index] = convert_numeric_lists(item, depth - 1)
    if not elements[index] then
      return nil
    end
  end
  return elements
end

---Converts MATLAB's `{ real, imag }` to a complex tensor, and returns any other value unchanged.
---@param value any
---@return any
local function convert_complex(value)
  local is_complex = type(value) == "table" and file.is_tensor(value.real) and file.is_tensor(value.imag)
    and #check.get_sorted_keys(value) == 2 and check.are_shapes_equal(value.real:shape(), value.imag:shape())
  return is_complex and ops.complex(value.real, value.imag) or value
end

---Collects the arrays of more than one element by their dotted names.
---@param value any
---@param name? string
---@param arrays table<string, bgi.Tensor>
---@param visited table<table, boolean>
local function collect_arrays(value, name, arrays, visited)
  local elements = getmetatable(value) == JSON_LIST and convert_numeric_lists(value, MAX_RANK)
  value = elements and file.to_tensor(elements) or convert_complex(value)
  if file.is_tensor(value) and value:count() > 1 then
    arrays[name or ""] = value
  elseif type(value) == "table" and not visited[value] then
    visited[value] = true
    for key, item in pairs(value) do
      collect_arrays(item, name and ("%s.%s"):format(name, key) or tostring(key), arrays, visited)
    end
  end
end

---@param value table|number
---@return bgi.Tensor
local function find_array(value)
  local elements, arrays = convert_numeric_lists(value, MAX_RANK), {}
  if elements then
    return file.to_tensor(elements)
  end
  collect_arrays(value, nil, arrays, {})
  local names = check.get_sorted_keys(arrays)
  if #names == 1 then
    return arrays[names[1]]
  elseif value[1] ~= nil and getmetatable(value) ~= JSON_LIST then
    return file.to_tensor(value)
  elseif #names == 0 then
    check.raise_error "expected one array, but the data hold none"
  end
  local descriptions, largest = {}, names[1]
  for index, name in ipairs(names) do
    largest = arrays[name]:count() > arrays[largest]:count() and name or largest
    descriptions[index] = ("%s (%s)"):format(name, check.format_shape(arrays[name]:shape()))
  end
  local choices = table.concat(descriptions, ", ", 1, math.min(#names, MAX_LISTED_ARRAYS))
  choices = choices .. (#names > MAX_LISTED_ARRAYS and ", ..." or "")
  return check.raise_error("expected one array, but the data hold %d: %s; choose one as FILE:%s", #names, choices,
    largest)
end

return find_array

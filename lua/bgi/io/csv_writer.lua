-- Writes a table as text. An integer is written as 1.0, so that two columns of them cannot be taken for decimal commas.

local cells = require "bgi.io.cells"
local check = require "bgi.util.check"
local file = require "bgi.io.file"
local ops = require "bgi.tensor"
local rows = require "bgi.core.rows"

---Quotes mark a numeric name as a label. A leading apostrophe keeps a spreadsheet from evaluating a name as a formula.
---@param name any
---@return string
local function encode_name(name)
  file.check_name(name)
  if not name:find "%S" or name:find "%c" then
    file.reject("a column name must be one line of visible text, but is %s", cells.format_cell(name))
  elseif name:find "^[%a_][%w_]*$" and not (cells.is_numeric(name) or cells.resembles_value(name)) then
    return name
  end
  local is_formula = name:find "^'*[=+@-]" and not name:find "^%-%d+%.?%d*$"
  return '"' .. (is_formula and "'" or "") .. name:gsub('"', '""') .. '"'
end

---@param value any a vector, a matrix, or vectors by name
---@return string[] header
---@return bgi.Tensor matrix
local function get_header_and_matrix(value)
  if type(value) ~= "table" or value[1] ~= nil then
    local tensor = file.to_tensor(value)
    if tensor:rank() > 2 then
      file.reject("a table has at most two axes, but the tensor is %s; use .npy", check.format_shape(tensor:shape()))
    end
    return {}, tensor:rank() == 2 and tensor or tensor:reshape { -1, 1 }
  end
  local header, columns = {}, {}
  for index, name in ipairs(check.get_sorted_keys(value)) do
    header[index] = encode_name(name)
    columns[index] = file.to_tensor(value[name])
    if columns[index]:rank() ~= 1 or #columns[index] ~= #columns[1] then
      file.reject("columns must be vectors of one length, but '%s' is %s", name, check.describe_value(columns[index]))
    end
  end
  return header, columns[1] and ops.stack(columns):transpose() or file.reject "there are no columns" --[[@as any]]
end

---@param value any
---@param options bgi.EncodeOptions
---@return string[]
return function(value, options)
  local delimiter = options.extension == "csv" and "," or options.extension == "tsv" and "\t" or " "
  local header, matrix = get_header_and_matrix(value)
  local names = header[1] and table.concat(header, delimiter) .. "\n" or ""
  return { names, rows.write(matrix, delimiter, "\n", "nan", "inf", "-inf"), "\n" }
end

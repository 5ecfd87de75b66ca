-- Numeric tables in text files. Titles, headers, notes and a default row index are skipped, and an empty cell is NaN.
-- A row or column that may be either data or a label is an error, so that none is dropped or added silently.

local arrays = require "bgi.tensor.arrays"
local cells = require "bgi.io.cells"
local empty_rows = require "bgi.io.empty_rows"
local file = require "bgi.io.file"
local ops = require "bgi.tensor"
local row_format = require "bgi.io.row_format"

local csv = {}

local NUMERIC_LINE = "[%d \t.,;|\"eEnNaA+-]+\r?\n"
local MAX_PREFIX_BYTES = 1 << 20
local PREFIX_ROW_COUNT = 4
local INTEGER = "^[+-]?%d+$"

---@param row bgi.Row above the data
---@param width integer of the data
---@param is_last boolean whether it is directly above the data
---@return boolean
local function may_be_data(row, width, is_last)
  if width == 1 then
    local text = table.concat(row, " ")
    local has_digits = text:find "%d[.,]%d" or text:find "^\xEF\xBC[\x90-\x99]" -- or a full-width digit
    return is_last and has_digits ~= nil or (is_last or #row == 1) and cells.resembles_value(text)
  elseif row.filled > width then
    return false
  elseif #row > 1 and row[1]:find "%d[.,]%d" and cells.is_numeric(row[1]) then
    return true
  end
  local value_count, label_count = 0, 0
  for _, cell in ipairs(row) do
    value_count = value_count + (cells.resembles_value(cell) and 1 or 0)
    label_count = label_count + ((cell:find "^%d+ ?%a%a?%a?$" or cell == "") and 1 or 0) -- such as 450nm
  end
  local has_numbers = cells.count_types(row) > 0 and (is_last or cells.is_numeric(row[1]) and row[1] ~= "")
  return row.filled == width and has_numbers or #row >= width and value_count == #row and label_count < #row
end

---@param row bgi.Row below the data
---@param width integer of the data
---@return boolean
local function is_note(row, width)
  local is_value = row[1]:find "^%S*%d%S*$" and cells.resembles_value(row[1])
  return row.filled < width and cells.count_types(row) == 0 and not is_value
end

---Separates the rows above the first mostly numeric one, and the notes below the last.
---@param rows bgi.Row[]
---@param source bgi.TableSource
---@return bgi.Row? header the last row above the data
---@return bgi.Row[] data
local function find_data(rows, source)
  local first, last = 1, #rows
  while rows[first] do
    local number_count, text_count = cells.count_types(rows[first])
    if number_count > text_count or text_count == 0 then
      break
    end
    first = first + 1
  end
  if first > last then
    file.reject "it has no row of numbers; bgi.io.columns reads tables that hold text"
  end
  if first == 1 and cells.has_quoted_labels(rows[1], rows[2], source) then
    first = 2
  end
  while last > first and is_note(rows[last], rows[first].filled) do
    last = last - 1
  end
  for index = first - 1, 1, -1 do
    local row = rows[index]
    local is_ambiguous = may_be_data(row, rows[first].filled, index == first - 1)
    if is_ambiguous and not cells.has_quoted_labels(row, rows[first], source) then
      local fix = "Correct it, or start it with # if it is not data"
      local line = source.lines[row.line]
      local cause = line:find "%d" and "has both text and numbers" or "has no name or number"
      file.reject("line %d %s, and may be a header or damaged data: %s. %s", row.line, cause, cells.format_cell(line),
        fix)
    end
  end
  local header, data = rows[first - 1], {}
  for index = first, last do
    data[#data + 1] = not cells.is_repeated_header(rows[index], header) and rows[index] or nil
  end
  return header, data
end

---@param row bgi.Row
---@param first integer
---@return boolean
local function is_increasing(row, first)
  for column = first + 1, row.filled do
    local previous, current = tonumber((row[column - 1]:gsub(",", "."))), tonumber((row[column]:gsub(",", ".")))
    if not (previous and current and previous < current) then
      return false
    end
  end
  return row.filled > first
end

---@param row bgi.Row
---@return integer
local function count_integers(row)
  local count = 0
  for _, cell in ipairs(row) do
    count = count + (cell:find(INTEGER) and 1 or 0)
  end
  return count
end

---Whether the first row resembles numeric column labels: the 0, 1, 2, ... of pandas, increasing integers above
---decimals (years, wavelengths), or increasing coordinates after an empty corner.
---@param data bgi.Row[] at least two rows
---@return boolean
local function may_have_numeric_header(data)
  local row, next_row = data[1], data[2]
  local is_range = row[1] == "0" and cells.is_range_index(row.filled, function(column) return row[column] end)
  if is_range and row.filled > 1 then
    return table.concat(next_row):find "[.,]" ~= nil or row.filled > 2 and next_row[1] ~= tostring(row.filled)
  elseif row[1] == "" then
    return next_row[1] ~= "" and is_increasing(row, 2) and (row.filled > 3 or count_integers(row) == 2)
  elseif not (is_range or count_integers(row) == row.filled and is_increasing(row, 1)) then
    return false
  elseif not is_range and #data < PREFIX_ROW_COUNT and #row[1] < 3 then
    return false -- small integers above so few rows are ordinary data
  end
  for index = 2, #data do
    if count_integers(data[index]) > 0 then
      return false
    end
  end
  return true
end

---Removes and returns the first row if it is the header of pandas above an index.
---@param data bgi.Row[] without a header of text
---@param options bgi.LoadOptions
---@return bgi.Row? header
local function extract_numeric_header(data, options)
  local row = data[1]
  if not data[2] then
    return nil
  end
  local is_range = row[2] == "0" and cells.is_range_index(#row - 1, function(index) return row[index + 1] end)
  if row[1] == "" and data[2][1] ~= "" and is_range and (#row > 2 or data[2][1] == "0") then
    return table.remove(data, 1)
  elseif not options.skip and may_have_numeric_header(data) then
    local cause = row[1] == "0" and "counts 0, 1, ..." or "has increasing numbers unlike those below it"
    local fix = "Delete it or write it as the other rows are written, or load it with { skip = %d } or { skip = %d }"
    file.reject("line %d %s and may be column labels or data. " .. fix, row.line, cause, row.line, row.line - 1)
  end
end

---The first and last column that hold a value, in data whose rows must all reach the last one.
---@param data bgi.Row[]
---@return integer first
---@return integer last
local function find_extent(data)
  local first, last, widest = math.maxinteger, 0, data[1]
  for _, row in ipairs(data) do
    local start = 1
    while not row[start]:find "%S" do
      start = start + 1
    end
    first, last, widest = math.min(first, start), math.max(last, row.filled), row.filled > last and row or widest
  end
  for _, row in ipairs(data) do
    if #row < last then
      local fix = row == data[1] and "; if it is not data, start it with #" or "; write a missing value as NaN"
      file.reject("line %d has %d cells but line %d has %d%s", row.line, #row, widest.line, last, fix)
    end
  end
  return first, last
end

---Whether the first column is a row index. pandas and R leave its name empty, and R's write.table omits the cell.
---@param header bgi.Row
---@param data bgi.Row[]
---@param source bgi.TableSource
---@return boolean
local function has_row_index(header, data, source)
  local is_range = cells.is_range_index(#data, function(index) return data[index][1] end)
  local is_unnamed = #header == #data[1] and (header[1] == "" and header[2] ~= "" or header[1] == "Unnamed: 0")
  local is_omitted = #header == #data[1] - 1 and header.filled == #header and data[1].filled > #header and is_range
  if is_range and (is_unnamed or is_omitted and source.lines[data[1].line]:find '^"%d+"[^"]*$') then
    return true
  elseif is_unnamed or is_omitted and #header > 1 and not source.lines[header.line]:find " " then
    local fix = "Name it or delete it, or read the file with bgi.io.columns"
    file.reject("column 1 has no name on line %d and may be row labels or data. %s", header.line, fix)
  end
  return false
end

---@param header? bgi.Row
---@param data bgi.Row[]
---@param source bgi.TableSource
---@param options bgi.LoadOptions
---@return bgi.TableRegion
---@return boolean has_index
local function find_region(header, data, source, options)
  local first, last = find_extent(data)
  local width = #data[1]
  local is_named = header and #header == width and (header.filled > 1 or last == 1)
  local has_index = header and first == 1 and last > 1 and has_row_index(header, data, source) or false
  if header and is_named then
    for column = first - 1, 1, -1 do
      first = header[column] ~= "" and column or first
    end
    last = math.max(last, header.filled)
  elseif options.empty == "nan" then
    first, last = 1, math.max(last, width)
  end
  local region = { data = data, columns = arrays.make_range(has_index and 2 or first, last), has_margin = first > 1 }
  region.top_line = header and (is_named and header.line or data[1].line) or 0
  -- One empty cell at the end of each row is a trailing delimiter.
  if not (is_named or options.empty) and (first > 1 or width > last + 1) then
    local has_top_margin = header or source.empty_rows[1] and source.empty_rows[1].line < data[1].line
    if not (empty_rows.inspect_cells(region) and (first == 1 or has_top_margin)) then
      local fix = 'Delete it or write NaN in it, or load the file with { empty = "skip" } or { empty = "nan" }'
      file.reject("column %d is empty and may be a margin or missing values. %s", first > 1 and 1 or width, fix)
    end
  end
  return region, has_index
end

---@param bytes string
---@param options bgi.LoadOptions
---@return bgi.Tensor matrix
---@return bgi.RowFormat? format if further rows of the same format cannot change how these were read
local function read_matrix(bytes, options)
  local rows, delimiter, source = cells.split(bytes, options)
  local header, data = find_data(rows, source)
  header = header or extract_numeric_header(data, options)
  local region, has_index = find_region(header, data, source, options)
  local columns = region.columns
  region.has_titles = #rows > #data + (region.top_line < data[1].line and header and 1 or 0)
  local has_empty_rows = empty_rows.resolve(region, source, options)
  local format, values = row_format.infer(data, columns, delimiter, options), {}
  for _, row in ipairs(data) do
    for _, column in ipairs(columns) do
      local number = cells.parse_number(row[column] or "", format.mark)
      if not number then
        local fix = "correct it, or read a table that holds text with bgi.io.columns"
        file.reject("line %d, column %d: %s is not a number; %s", row.line, column, cells.format_cell(row[column]), fix)
      end
      values[#values + 1] = number
    end
  end
  if has_index then
    format.kinds[1], format.next_index = "i", (tonumber(data[#data][1]) or 0) + 1
  end
  local has_layout = has_empty_rows or region.has_margin or #data[1] > columns[#columns] + 1
  local is_extensible = #data > 1 and not has_layout and data[#data].line == #source.lines - 1
  return ops.tensor(values):reshape { #data, #columns }, is_extensible and format or nil
end

---@param bytes string
---@param options bgi.LoadOptions
---@return bgi.Tensor? matrix unless the rows after the first few numeric ones are not plain
local function read_plain_matrix(bytes, options)
  local start = "\n" .. bytes:sub(1, MAX_PREFIX_BYTES)
  local prefix = start:sub(2, select(2, start:find("\n" .. NUMERIC_LINE:rep(PREFIX_ROW_COUNT))) or 0)
  local is_valid, first_rows, format = pcall(read_matrix, prefix, options)
  local remainder = is_valid and format and row_format.parse_remainder(bytes, prefix, format)
  return remainder and ops.concat { first_rows, remainder } or nil
end

---@param bytes string
---@param options bgi.LoadOptions
---@return bgi.Tensor values a single row or column is a vector
function csv.decode(bytes, options)
  local matrix = read_plain_matrix(bytes, options) or read_matrix(bytes, options)
  return math.min(table.unpack(matrix:shape())) == 1 and matrix:reshape { -1 } or matrix
end

csv.encode = require "bgi.io.csv_writer"

return csv

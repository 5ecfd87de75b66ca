-- Finds the header and the data rows of a table that may hold text. Every row below the header is data, except units
-- and repeated headers. A row that may be either data or an annotation is an error.

local cells = require "bgi.io.cells"
local file = require "bgi.io.file"

local headers = {}

local TOTAL_LABELS = { total = true, totals = true, subtotal = true, ["grand total"] = true, sum = true }

---@param row bgi.Row
---@return integer
local function count_nonempty_cells(row)
  local count = 0
  for _, cell in ipairs(row) do
    count = count + (cell ~= "" and 1 or 0)
  end
  return count
end

---Whether a column has a number, and no text, in the rows from `first` on.
---@param rows bgi.Row[]
---@param first integer
---@param column integer
---@return boolean
local function is_numeric_column(rows, first, column)
  local has_number = false
  for index = first, #rows do
    local cell = rows[index][column] or ""
    if not cells.is_numeric(cell) then
      return false
    end
    has_number = has_number or cell ~= ""
  end
  return has_number
end

---The first row that is as wide as the data. A later row without numbers replaces it if that row has more names, or is
---separated from it by a blank line and has names above a numeric first column.
---@param rows bgi.Row[]
---@return integer? index
local function find_first_full_row(rows)
  local middle_row, best_index = rows[(#rows + 2) // 2], nil
  for index, row in ipairs(rows) do
    local is_full = row.filled >= middle_row.filled and row.filled <= #middle_row
    if cells.count_types(row) > 0 and (is_full or best_index) then
      return best_index or index
    elseif is_full and not best_index then
      best_index = index
    elseif is_full and index < #rows and cells.count_types(rows[index + 1]) > 0 then
      local follows_title = row.line > rows[index - 1].line + 1 and is_numeric_column(rows, index + 1, 1)
      local has_more_names = count_nonempty_cells(row) > count_nonempty_cells(rows[best_index])
      best_index = (follows_title or has_more_names) and index or best_index
    end
  end
  return best_index
end

---Whether the numbers of a row are names, as in "site,2019,2020" above decimals.
---@param row bgi.Row
---@param next_row bgi.Row
---@return boolean
local function has_integer_names(row, next_row)
  for column, cell in ipairs(row) do
    if cell ~= "" and cells.is_numeric(cell) and not (cell:find "^%d+$" and (next_row[column] or ""):find "[.,]") then
      return false
    end
  end
  return true
end

---The header that numpy.savetxt writes as a comment, or one whose first name starts with # or %.
---@param first_row bgi.Row
---@param delimiter string
---@param source bgi.TableSource
---@return bgi.Row?
local function parse_commented_header(first_row, delimiter, source)
  local line = first_row.line - 1
  local row = cells.parse_rows({ ((source.comments[line] or ""):gsub("^[#%%] +", "")) }, delimiter)[1]
  if row and #row == #first_row and cells.count_types(row) == 0 then
    row.line = line
    return row
  end
end

---@param rows bgi.Row[]
---@param delimiter string
---@param source bgi.TableSource
---@param options bgi.LoadOptions
---@return bgi.Row header
---@return integer first index of the row below it
local function find_header(rows, delimiter, source, options)
  local index = rows[1] and (options.skip and 1 or find_first_full_row(rows))
  if not index then
    file.reject "it has no header row above its data"
  end
  local row, above = rows[index], rows[index - 1]
  local has_numbers = cells.count_types(row) > 0
  local commented = parse_commented_header(row, delimiter, source)
  if commented and (has_numbers or source.comments[commented.line]:find "^[#%%]%S") then
    return commented, index
  elseif not has_numbers or options.skip or cells.has_quoted_labels(row, rows[index + 1], source) then
    return row, index + 1
  elseif above and #above == #row - 1 and cells.count_types(above) == 0 and source.lines[row.line]:find '^"' then
    return { "", line = above.line, filled = #row, table.unpack(above) }, index -- R's write.table
  elseif index < #rows and has_integer_names(row, rows[index + 1]) then
    return row, index + 1
  end
  -- An instrument's settings are pairs of a name and a value, above a header without numbers.
  for later = index + 1, #rows - 1 do
    if cells.is_numeric(rows[later][1]) then
      break
    elseif #row == #rows[later] and cells.count_types(rows[later]) == 0 and is_numeric_column(rows, later + 1, 1) then
      return rows[later], later + 1
    end
  end
  local fix = "Add a header, or give the number of lines above it, such as { skip = %d }"
  file.reject("it has no header row above its data: line %d has numbers and may be names or data. " .. fix, row.line,
    row.line - 1)
  return row, index + 1
end

---Whether a row has no numbers, and has text above a numeric column.
---@param rows bgi.Row[]
---@param index integer
---@return boolean
local function is_units_row(rows, index)
  local row, has_unit, has_marker, label = rows[index], false, false, nil
  if cells.count_types(row) > 0 then
    return false
  end
  for column, cell in ipairs(row) do
    if cell ~= "" and is_numeric_column(rows, index + 1, column) then
      has_unit, has_marker = has_unit or not cells.resembles_value(cell), has_marker or cell == "-"
    elseif column == 1 and cell:find "^[^[(-]" then
      label = cell
    end
  end
  -- A dash is the unit of a dimensionless column, unless the row is a record.
  has_unit = has_unit or has_marker and row[1] == "" and not is_numeric_column(rows, index + 1, 1)
  local has_record_name = label and not (label:find "%d" or label == "UTC" or label:lower():find "yyyy")
  if has_unit and has_record_name or has_marker and not has_unit and not label then
    local fix = "Start it with '# ' if it is not data, or write its missing values as NaN"
    file.reject("line %d has text above a column of numbers, and may be units or data. %s", row.line, fix)
  end
  return has_unit and not (label and label:find "%d")
end

---Inserts the lines that start with # or % and are data, such as "#1,0.5" or "#ff0000,3".
---@param data bgi.Row[]
---@param header bgi.Row
---@param delimiter string
---@param source bgi.TableSource
local function restore_commented_rows(data, header, delimiter, source)
  local row_count = #data
  local has_numeric_labels = is_numeric_column(data, 1, 1)
  for line = header.line + 1, next(source.comments) and not has_numeric_labels and #source.lines or 0 do
    local row = source.comments[line] and cells.parse_rows({ source.comments[line] }, delimiter)[1]
    if row and #row == #header and not row[1]:find "^[#%%]+ " and not row[1]:find "^[#%%]+$" then
      row.line, data[#data + 1] = line, row
    elseif row and #row == #header and cells.count_types(row) > 0 then
      file.reject("line %d may be a comment or data. Delete it, or put its first cell in quotes", line)
    end
  end
  if #data > row_count then
    table.sort(data, function(left, right) return left.line < right.line end)
  end
end

---@param row bgi.Row
---@return string? label the first non-empty cell, if it is a word such as "Total"
function headers.find_total_label(row)
  local label = table.concat(row, "\0"):match "[^\0]+" or ""
  return TOTAL_LABELS[label:lower():gsub(":$", "")] and label or nil
end

---Raises an error for a last row that may be a total or a note.
---@param data bgi.Row[]
function headers.check_last_row(data)
  local row, previous = data[#data], data[#data - 1]
  if not previous or #row == 1 then
    return
  end
  local label, total_label = row[1], headers.find_total_label(row)
  local is_separate = row.line > previous.line + 1 or cells.is_numeric(previous[1]) or label:find ": "
  if total_label then
    file.reject("line %d is labeled %s and may be a total or data; delete or rename it", row.line,
      cells.format_cell(total_label))
  elseif row.filled == 1 and is_separate and not cells.is_numeric(label) then
    file.reject("line %d has only %s and may be a note or data; delete it or write NaN in its other cells", row.line,
      cells.format_cell(label))
  end
end

---@param rows bgi.Row[]
---@param delimiter string
---@param source bgi.TableSource
---@param options bgi.LoadOptions
---@return bgi.Row header
---@return bgi.Row[] data
function headers.split_header(rows, delimiter, source, options)
  local header, first = find_header(rows, delimiter, source, options)
  local data = {}
  for index = first, #rows do
    -- In a single column of text, the name may also be a value.
    data[#data + 1] = not (#header > 1 and cells.is_repeated_header(rows[index], header)) and rows[index] or nil
  end
  if data[1] and is_units_row(data, 1) then
    table.remove(data, 1)
  end
  restore_commented_rows(data, header, delimiter, source)
  if #data == 0 then
    file.reject("it has no data below the header on line %d", header.line)
  end
  return header, data
end

return headers

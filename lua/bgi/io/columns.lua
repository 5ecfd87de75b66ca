-- Tables in text files that have a header and may hold text, as columns by name.

local cells = require "bgi.io.cells"
local empty_rows = require "bgi.io.empty_rows"
local file = require "bgi.io.file"
local headers = require "bgi.io.header"
local ops = require "bgi.tensor"
local row_format = require "bgi.io.row_format"

local PREFIX_LINE_COUNT = 24

---@param data bgi.Row[]
---@param column integer
---@return string[] texts
---@return boolean is_numeric
local function get_column(data, column)
  local texts, is_numeric = {}, true
  for index, row in ipairs(data) do
    texts[index] = row[column] or ""
    is_numeric = is_numeric and (cells.is_numeric(texts[index]) or cells.is_error_value(texts[index]))
  end
  return texts, is_numeric
end

---The name of each column. An unnamed one is "column_N", unless it is empty or a default row index.
---@param header bgi.Row
---@param data bgi.Row[]
---@return table<integer, string>
local function get_names(header, data)
  local names, is_used = {}, {}
  for column, cell in ipairs(header) do
    local name = cell:gsub("^'('*[=+@-])", "%1") -- the escape of a spreadsheet formula
    if name == "" then
      local texts = get_column(data, column)
      local is_index = column == 1 and cells.is_range_index(#texts, function(index) return texts[index] end)
      name = not is_index and table.concat(texts) ~= "" and "column_" .. column or ""
    end
    if is_used[name] then
      file.reject("line %d names two columns %s", header.line, cells.format_cell(name))
    elseif name ~= "" then
      names[column], is_used[name] = name, true
    end
  end
  return names
end

---@param bytes string
---@param options bgi.LoadOptions
---@return table<string, any> columns
---@return table<integer, string> names
---@return bgi.RowFormat? format if further rows of the same format cannot change how these were read
local function read_columns(bytes, options)
  local rows, delimiter, source = cells.split(bytes, options)
  local header, data = headers.split_header(rows, delimiter, source, options)
  for _, row in ipairs(data) do
    if row.filled > #header or #row < header.filled then
      file.reject("line %d has %d cells but the header on line %d has %d", row.line, #row, header.line, #header)
    end
  end
  headers.check_last_row(data)
  local names, numeric_columns, has_text = get_names(header, data), {}, false
  for column = 1, #header do
    local is_numeric = names[column] and select(2, get_column(data, column))
    numeric_columns[#numeric_columns + 1], has_text = is_numeric and column or nil, has_text or is_numeric == false
  end
  -- A record has a label, so an empty row in a table with text is spacing.
  local region = { data = data, columns = numeric_columns, top_line = header.line, has_titles = header.line > 1 }
  local has_empty_rows = (not has_text or #header == 1 or options.empty) and empty_rows.resolve(region, source, options)
  local format, columns = row_format.infer(data, numeric_columns, delimiter, options), {}
  for column, name in pairs(names) do
    columns[name] = get_column(data, column)
  end
  for _, column in ipairs(numeric_columns) do
    local values = columns[names[column]]
    for index, text in ipairs(values) do
      values[index] = cells.parse_number(text, format.mark) or cells.is_error_value(text) and 0 / 0
        or file.reject("line %d: %s is not a number with the mark '%s'", data[index].line, cells.format_cell(text),
          format.mark)
    end
    columns[names[column]] = ops.tensor(values)
  end
  for column in ipairs(format.kinds) do
    format.kinds[column] = names[column] and format.kinds[column] ~= "n" and "t" or format.kinds[column]
  end
  if not names[1] and data[#data][1] ~= "" then
    format.kinds[1], format.next_index = "i", tonumber(data[#data][1]) + 1
  end
  local is_extensible = 2 * #data > #rows + 2 and #format.kinds == #header and not has_empty_rows
  return columns, names, is_extensible and format or nil
end

---@param bytes string
---@param options bgi.LoadOptions
---@return table<string, any>? columns unless the rows after the first few are not plain
local function read_plain_columns(bytes, options)
  local prefix_length = 0
  for _ = 1, PREFIX_LINE_COUNT do
    prefix_length = bytes:find("\n", prefix_length + 1, true)
    if not prefix_length then
      return nil
    end
  end
  local prefix = bytes:sub(1, prefix_length)
  local is_valid, columns, names, format = pcall(read_columns, prefix, options)
  if not (is_valid and format) then
    return nil
  end
  local values, texts = row_format.parse_remainder(bytes, prefix, format)
  if not values then
    return nil
  end
  local numeric_count = 0
  for column, kind in ipairs(format.kinds) do
    local name = names[column]
    if kind == "n" then
      numeric_count = numeric_count + 1
      columns[name] = ops.concat { columns[name], values:slice({}, numeric_count) }
    elseif kind == "t" then
      table.move(texts[column], 1, #values, #columns[name] + 1, columns[name])
    end
  end
  -- The slow path decides whether the last row is a total or a note.
  local last_row = cells.parse_rows({ bytes:sub(-4096):match "\n([^\r\n]+)%s*$" or "" }, format.delimiter)[1]
  return last_row and last_row.filled > 1 and not headers.find_total_label(last_row) and columns or nil
end

---@param bytes string
---@param options bgi.LoadOptions
---@return table<string, bgi.Tensor|string[]>
return function(bytes, options)
  return read_plain_columns(bytes, options) or (read_columns(bytes, options))
end

-- The cells of a table in a text file. The delimiter and the decimal mark are inferred from the whole file, and an
-- ambiguous file is an error.

local core = require "bgi.core.text"
local file = require "bgi.io.file"
local plain_rows = require "bgi.core.rows"

local cells = {}

local SAMPLE_LINE_COUNT = 200 -- lines that choose the delimiter
local NAN = 0 / 0
local SPECIAL_VALUES = {
  [""] = NAN,
  nan = NAN,
  ["-nan"] = NAN,
  na = NAN,
  ["n/a"] = NAN,
  ["#n/a"] = NAN,
  null = NAN,
  inf = math.huge,
  ["+inf"] = math.huge,
  infinity = math.huge,
  ["-inf"] = -math.huge,
  ["-infinity"] = -math.huge,
}
cells.WORDS = SPECIAL_VALUES
local VALUE_WORDS = " bdl bql err error false lod loq missing nd none nil overflow true "
local TYPOGRAPHIC_REPLACEMENTS = { ["\u{2212}"] = "-", ["\u{A0}"] = " ", ["\u{202F}"] = " ", ["\u{2019}"] = "'" }
local NUMBER_PATTERNS = { ["."] = "^([+-]?)([%d,' ]*)%.?(%d*)(.*)$", [","] = "^([+-]?)([%d.' ]*),?(%d*)(.*)$" }

---A cell as a message shows it.
---@param cell string
---@return string
function cells.format_cell(cell)
  return "'" .. cell:sub(1, 40):gsub("%c", "?") .. "'"
end

---Makes the signs and the spaces of typeset numbers plain.
---@param cell string
---@return string
local function normalize_number(cell)
  return cell:gsub(utf8.charpattern, TYPOGRAPHIC_REPLACEMENTS):match "^%s*(.*%S)" or ""
end

---The number in a cell under one decimal mark. The other mark, spaces or apostrophes may group the thousands.
---@param cell string
---@param mark "."|","
---@return number?
function cells.parse_number(cell, mark)
  local number = plain_rows.number(cell, mark)
  if number or #cell > 400 then
    return number
  end
  cell = normalize_number(cell):lower()
  local sign, whole, fraction, exponent = cell:match(NUMBER_PATTERNS[mark])
  local grouped = whole:find "%D" and whole:gsub("%D%d%d%d%f[%D]", "")
  if SPECIAL_VALUES[cell] or grouped and not (grouped:find "^[1-9]%d?%d?$" and whole:sub(1, #grouped) == grouped) then
    return SPECIAL_VALUES[cell]
  elseif exponent ~= "" and not exponent:find "^[ed][+-]?%d+$" then
    return nil
  end
  return tonumber(("%s%s.%s%s"):format(sign, whole:gsub("%D", ""), fraction, exponent:gsub("d", "e")))
end

---Whether a cell is a number under either mark, or stands for a missing one.
---@param cell string
---@return boolean
function cells.is_numeric(cell)
  return (cells.parse_number(cell, ".") or cells.parse_number(cell, ",")) ~= nil
end

---Whether a text starts with a spreadsheet's error value, such as #N/A, #NV or #DIV/0!.
---@param text string
---@return boolean
function cells.is_error_value(text)
  return (text:find "^#[Nn]/%a" or text:find "^#NV%f[%W]" or text:find "^#[%u/0]+[!?]") ~= nil
end

---@param line string
---@return boolean
local function is_comment(line)
  return line:find "^%s*[#%%]" ~= nil and not cells.is_error_value(line)
end

---@param bytes string
---@return string[]
function cells.split_lines(bytes)
  if bytes:find "^\xFF\xFE" or bytes:find "^\xFE\xFF" then
    bytes = file.expect(core.from_utf16(bytes))
  end
  if bytes:find("\0", 1, true) then
    file.reject "it is not text; save it as CSV in UTF-8"
  end
  local lines = {}
  local text = bytes:gsub("^\u{FEFF}", ""):gsub("\r\r?\n", "\n"):gsub("\r", "\n"):gsub("\26$", "")
  for line in (text .. "\n"):gmatch "([^\n]*)\n" do
    lines[#lines + 1] = line
  end
  return lines
end

---The last lines that have only numbers, or else those with any digit, or else any. Quoted text is removed.
---@param lines string[]
---@return string[]
local function sample_lines(lines)
  local numeric, mixed, textual = {}, {}, {}
  for number = #lines, 1, -1 do
    local line = lines[number]
    if line:find "%d" or line:find "^%-?nan" or line:find "^%-?inf%f[%A]" then
      local words = line:lower():gsub("nan", ""):gsub("inf", ""):gsub("n/?a", ""):find "[a-cf-z:/]"
      table.insert(words and mixed or numeric, (line:sub(1, 2000):gsub('"[^"]*"', "q")))
    elseif line:find "%S" and #textual < SAMPLE_LINE_COUNT then
      table.insert(textual, (line:sub(1, 2000):gsub('"[^"]*"', "q")))
    end
    if #numeric == SAMPLE_LINE_COUNT or #mixed == 10 * SAMPLE_LINE_COUNT then
      break
    end
  end
  return #numeric > #mixed / 20 and numeric or mixed[1] and mixed or textual
end

---@param sample string[]
---@param pattern string
---@return number
local function get_match_fraction(sample, pattern)
  local count = 0
  for _, line in ipairs(sample) do
    count = count + (line:find(pattern) and 1 or 0)
  end
  return count / math.max(#sample, 1)
end

---Tabs, semicolons and bars are never inside numbers. A comma may be, when spaces alone separate two numbers.
---@param sample string[]
---@return string
local function infer_delimiter(sample)
  ---@param pattern string
  ---@return boolean
  local function is_common(pattern)
    return get_match_fraction(sample, pattern) >= 0.5
  end
  ---@param pattern string
  ---@return boolean
  local function is_absent(pattern)
    return get_match_fraction(sample, pattern) == 0
  end
  if is_common ";.*[^%s;]" or is_common ";" and is_absent "[%s,]%S" then -- not a MATLAB row's end
    return ";"
  elseif is_common "[^,%s] *\t" then
    local mixed = not is_absent "%d +[+-]?%.?%d" and is_absent "%d %d%d%d%f[%D]" and is_absent "[:/]"
    return mixed and " " or "\t"
  elseif is_common "|" then
    return "|"
  end
  local decimal_commas = is_common "%d +[%d+-]" and is_absent ",[^ ]*," and is_absent ",%s" and is_absent "[.:]"
  return is_common "," and not decimal_commas and "," or " "
end

---`line` is the row's last line, and `filled` is the index of its last non-empty cell.
---@alias bgi.Row { [integer]: string, line: integer, filled: integer }

---@class (private) bgi.TableSource
---@field lines string[] with comments and skipped lines made empty
---@field comments table<integer, string> by line number
---@field empty_rows bgi.Row[] lines of delimiters alone

---An unclosed quote would absorb the following rows into one cell.
---@param row bgi.Row
---@param lines string[]
---@param first_line integer
local function check_multiline_cells(row, lines, first_line)
  local text = table.concat(lines, "\n", first_line, row.line)
  for _, cell in ipairs(row) do
    if cell:find("\n", 1, true) and not text:find('"' .. cell:gsub('"', '""') .. '"', 1, true) then
      local line = first_line + select(2, text:match '^[^"]*':gsub("\n", ""))
      file.reject("line %d opens a quote that is not closed at the end of its cell", line)
    end
  end
end

---@param lines string[]
---@param delimiter string
---@return bgi.Row[] rows
---@return bgi.Row[] empty_rows
function cells.parse_rows(lines, delimiter)
  for number, line in ipairs(delimiter == " " and lines or {}) do
    lines[number] = line:gsub("%s+", " "):gsub("^ ", ""):gsub(" $", "")
  end
  local rows, empty_rows, previous_line = {}, {}, 0
  for _, row in ipairs(core.split(table.concat(lines, "\n"), delimiter)) do
    if row.line > previous_line + 1 or lines[row.line + 1] == "" then
      check_multiline_cells(row, lines, previous_line + 1)
    end
    row.filled, previous_line = #row, row.line
    while row.filled > 0 and not row[row.filled]:find "%S" do
      row.filled = row.filled - 1
    end
    table.insert(row.filled > 0 and rows or empty_rows, row)
  end
  return rows, empty_rows
end

---Lines such as 1,5 are two whole numbers or one with a decimal comma. Only a header or ragged lines can tell.
---@param rows bgi.Row[]
---@return boolean
local function has_decimal_commas(rows)
  local pair, single = nil, false
  for _, row in ipairs(rows) do
    local whole = row[1]:find "^[+-]?%d+$"
    if #row == 2 and whole and row[2]:find "^%d+$" then
      pair = pair or row
    elseif #row > 1 and (pair or row.filled == 2 or whole) then
      return false
    elseif #row == 1 and whole then
      single = true
    end
  end
  if pair and not single then
    local fix = "Add a first line 'sep=,' for two columns or 'sep=;' for one"
    file.reject("line %d: '%s,%s' may be two numbers or one with a decimal comma. %s", pair.line, pair[1], pair[2], fix)
  end
  return pair ~= nil
end

---@param bytes string
---@param options bgi.LoadOptions
---@return bgi.Row[] rows
---@return string delimiter
---@return bgi.TableSource
function cells.split(bytes, options)
  local lines, comments = cells.split_lines(bytes), {}
  local declared = lines[1]:match '^"?sep=(.)"?$'
  local skipped_count = math.max(options.skip or 0, declared and 1 or 0)
  for number, line in ipairs(lines) do
    if number <= skipped_count or is_comment(line) then
      lines[number], comments[number] = "", number <= skipped_count and "" or line
    end
  end
  local explicit_delimiter = options.delimiter or declared
  local delimiter = explicit_delimiter or infer_delimiter(sample_lines(lines))
  local rows, empty_rows = cells.parse_rows(lines, delimiter)
  if delimiter == "," and not explicit_delimiter and options.decimal ~= "." then
    local has_quotes = table.concat(lines):find('"', 1, true)
    if options.decimal == "," and not has_quotes or has_decimal_commas(rows) then
      delimiter = ";"
      rows, empty_rows = cells.parse_rows(lines, delimiter)
    end
  end
  return rows, delimiter, { lines = lines, comments = comments, empty_rows = empty_rows }
end

---The decimal mark of some cells. 1.5, 0.125 and 1,234.5 each prove one; 1,234 proves nothing.
---@param rows bgi.Row[]
---@param columns integer[]
---@param delimiter string
---@return "."|"," mark
---@return boolean is_final whether further plain cells cannot make it ambiguous
function cells.infer_decimal_mark(rows, columns, delimiter)
  local evidence, ambiguous_cells = {}, {}
  for _, row in ipairs(rows) do
    for _, column in ipairs(columns) do
      local cell = row[column] or ""
      if cell:find(evidence["."] and "," or evidence[","] and "%." or "[.,]") then
        local point, comma = cells.parse_number(cell, "."), cells.parse_number(cell, ",")
        local examples = point and comma and ambiguous_cells or evidence
        local mark = point and comma and cell:match "[.,]" or point and "." or comma and "," or "neither"
        examples[mark] = examples[mark] or ("%s on line %d"):format(cells.format_cell(cell), row.line)
      end
    end
  end
  if evidence["."] and evidence[","] then
    local fix = "use one of them throughout"
    file.reject("%s has a decimal point but %s a decimal comma; %s", evidence["."], evidence[","], fix)
  end
  -- Semicolons are what spreadsheets write where the point groups thousands.
  local ambiguous_cell = ambiguous_cells[","] or delimiter == ";" and ambiguous_cells["."]
  if ambiguous_cell and not (evidence["."] or evidence[","]) then
    local fix = 'Save it with another number of decimals, or load it with { decimal = "." } or { decimal = "," }'
    file.reject("%s may have a decimal mark or a thousands separator. %s", ambiguous_cell, fix)
  end
  return evidence[","] and "," or ".", delimiter ~= ";" or (evidence["."] or evidence[","]) ~= nil
end

---@param row bgi.Row
---@return integer number_count
---@return integer text_count malformed numbers and spreadsheet errors are in neither count
function cells.count_types(row)
  local number_count, text_count = 0, 0
  for _, cell in ipairs(row) do
    if cells.is_numeric(cell) then
      number_count = number_count + (cell:find "%S" and 1 or 0)
    elseif not (cell:find "^[+-]?%d*[.,]%d%S*$" or cell:find "^#[%u/0]+[!?]") then
      text_count = text_count + 1
    end
  end
  return number_count, text_count
end

---Whether a cell is more likely a value than a name or a unit: <5, $12, 15%, 7*, a dash, or a word such as "missing".
---@param cell string
---@return boolean
function cells.resembles_value(cell)
  local text = normalize_number(cell):lower()
  for _, prefix in ipairs { "\u{2264}", "\u{2265}", "\u{20AC}", "\u{A3}", "\u{2013}", "\u{2014}" } do
    text = text:gsub("^" .. prefix, "<")
  end
  local is_marker = text:find "^[-<?.*_]*$" or VALUE_WORDS:find(" " .. text:gsub("[./]", "") .. " ", 1, true)
  return (is_marker or text:find "^[<>=~$'( ]*[+-]?%.?%d" and not text:find "^%(?1/%a") and true or false
end

---Whether a row's numbers are all in quotes that CSV does not require, above a row without quotes. They are labels.
---@param row bgi.Row
---@param next_row? bgi.Row
---@param source bgi.TableSource
---@return boolean
function cells.has_quoted_labels(row, next_row, source)
  local line, has_label = source.lines[row.line], false
  for text in line:gmatch '"([^"]*)"' do
    has_label = has_label or text ~= "" and not (text:find "[, ]" and cells.is_numeric(text))
  end
  for text in line:gsub('"[^"]*"', ""):gmatch "[^%s,;|]+" do
    has_label = has_label and not cells.is_numeric(text)
  end
  return has_label and next_row ~= nil and not source.lines[next_row.line]:find '"'
end

---Concatenated files repeat their header. A row of numbers is data, even if it equals the names.
---@param row bgi.Row
---@param header? bgi.Row
---@return boolean
function cells.is_repeated_header(row, header)
  local is_equal = header ~= nil and row[1] == header[1] and table.concat(row, "\0") == table.concat(header, "\0")
  return is_equal and select(2, cells.count_types(row)) > 0
end

---Whether cells count up from 0 or from 1, as the labels of a default index do.
---@param count integer
---@param get_cell fun(index: integer): string?
---@return boolean
function cells.is_range_index(count, get_cell)
  local offset = get_cell(1) == "0" and -1 or 0
  for index = 1, count do
    if get_cell(index) ~= tostring(index + offset) then
      return false
    end
  end
  return true
end

return cells

-- Rows without any value. pandas writes a row of NaN as delimiters alone, and a spreadsheet writes an unused row in the
-- same way. Such a row is skipped only where the file shows that it is layout, and is otherwise an error.

local file = require "bgi.io.file"

local empty_rows = {}

---@class (private) bgi.TableRegion
---@field data bgi.Row[]
---@field columns integer[] the numeric ones
---@field top_line integer empty rows up to this line are above the table
---@field has_margin? boolean the table does not start in the first column
---@field has_titles? boolean or notes, which programs do not write

---@param region bgi.TableRegion
---@return boolean is_complete whether no cell is empty
---@return boolean has_integers whether a cell lacks the decimal point that pandas gives to a column with NaN
function empty_rows.inspect_cells(region)
  local is_complete, has_integers = true, false
  for _, row in ipairs(region.data) do
    for _, column in ipairs(region.columns) do
      is_complete = is_complete and (row[column] or "") ~= ""
      has_integers = has_integers or (row[column] or ""):find "^[+-]?%d+$" ~= nil
    end
  end
  return is_complete, has_integers
end

---The empty rows that have the table's width. In a table of one column, those include blank lines.
---@param region bgi.TableRegion
---@param source bgi.TableSource
---@return bgi.Row[]
local function find_candidates(region, source)
  local data, candidates = region.data, {}
  for _, row in ipairs(source.empty_rows) do
    candidates[#candidates + 1] = row.line > region.top_line and #row == #data[1] and row or nil
  end
  local is_double_spaced = #data > 2
  for index = 2, #data do
    is_double_spaced = is_double_spaced and data[index].line == data[index - 1].line + 2
  end
  if #data[1] == 1 and not is_double_spaced then
    for line = region.top_line > 0 and region.top_line + 1 or data[1].line, data[#data].line do
      if not (source.lines[line]:find "%S" or source.comments[line]) then
        candidates[#candidates + 1] = { "", line = line, filled = 0 }
      end
    end
  end
  return candidates
end

---Inserts into `region.data` the empty rows that are missing values.
---@param region bgi.TableRegion
---@param source bgi.TableSource
---@param options bgi.LoadOptions
---@return boolean has_empty_rows
function empty_rows.resolve(region, source, options)
  local data, candidates = region.data, find_candidates(region, source)
  if #candidates == 0 or options.empty == "skip" then
    return #candidates > 0
  end
  local first_line, last_line = data[1].line, data[#data].line
  local is_complete, has_integers = empty_rows.inspect_cells(region)
  local has_unused_range = #candidates > 1 and candidates[#candidates - 1].line > last_line
  for _, row in ipairs(candidates) do
    local is_outside = row.line > last_line or row.line < first_line and region.top_line == 0
    local is_layout = region.has_margin or is_outside and (region.has_titles or has_integers or has_unused_range)
    if options.empty == "nan" or source.lines[row.line] == '""' then
      data[#data + 1] = row
    elseif not (is_layout and is_complete) then
      local fix = 'Delete it or write NaN in it, or load the file with { empty = "skip" } or { empty = "nan" }'
      file.reject("line %d is empty and may be spacing or a row of missing values. %s", row.line, fix)
    end
  end
  table.sort(data, function(left, right) return left.line < right.line end)
  return true
end

return empty_rows

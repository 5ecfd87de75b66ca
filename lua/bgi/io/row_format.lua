-- The fast path of the table readers. A reader infers the format of the rows from a prefix of the file, and C parses
-- the remainder if it has that format. Otherwise the reader parses every cell itself, about twenty times slower.

local cells = require "bgi.io.cells"
local plain_rows = require "bgi.core.rows"

local row_format = {}

---@class (private) bgi.RowFormat
---@field delimiter string
---@field mark "."|","
---@field is_mark_final boolean
---@field kinds string[] of each cell: "n" for a number, "t" for text, "i" for the row index, "-" for an empty cell
---@field next_index? integer

---@param data bgi.Row[]
---@param columns integer[]
---@param delimiter string
---@param options bgi.LoadOptions
---@return bgi.RowFormat format with numbers in `columns`, and empty cells in the others
function row_format.infer(data, columns, delimiter, options)
  local format = { delimiter = delimiter, mark = options.decimal, is_mark_final = true, kinds = {} }
  if not options.decimal then
    format.mark, format.is_mark_final = cells.infer_decimal_mark(data, columns, delimiter)
  end
  for column = 1, #data[#data] do
    format.kinds[column] = "-"
  end
  for _, column in ipairs(columns) do
    format.kinds[column] = "n"
  end
  return format
end

---@param bytes string
---@param prefix string
---@param format bgi.RowFormat
---@return bgi.Tensor? values of the rows after the prefix
---@return table<integer, string[]> texts by column
function row_format.parse_remainder(bytes, prefix, format)
  local texts, mark = {}, format.is_mark_final and format.mark
  for column, kind in ipairs(format.kinds) do
    texts[column] = kind == "t" and {} or nil
  end
  local kinds = table.concat(format.kinds)
  return plain_rows.read(bytes, #prefix, format.delimiter, mark, kinds, cells.WORDS, texts, format.next_index), texts
end

return row_format

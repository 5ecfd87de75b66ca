-- Text files as text, for readers of formats that `bgi.load` does not know.

local cells = require "bgi.io.cells"
local check = require "bgi.util.check"
local file = require "bgi.io.file"
local format = require "bgi.io.format"

local text = {}

---The cells of one row of a table, as a list of strings.
---@class bgi.TextRow
---@field line integer its line number in the file
---@field filled integer the index of its last non-empty cell
---@field [integer] string

---Returns the contents of a file, decompressed if its name ends in .gz.
---@param path string
---@return string
function text.read(path)
  return file.guard("read", path, format.read_bytes, path)
end

---Splits a delimited text file into rows of strings, as `bgi.load` does. Comments and empty rows are omitted.
---@param path string
---@param options? { decimal?: "."|"," } `decimal` tells whether a comma may be a decimal mark (inferred from the file)
---@return bgi.TextRow[]
function text.read_rows(path, options)
  local split_options = check.options("text.read_rows", options, { decimal = { "string", one_of = { ".", "," } } })
  return file.guard("read", path, function()
    return (cells.split(format.read_bytes(path), split_options))
  end)
end

---Returns the number in a cell, as `bgi.load` parses it: NaN for a missing value, and nil for other text.
---@param cell string
---@param decimal "."|"," the decimal mark
---@return number?
function text.parse_number(cell, decimal)
  check.value("text.parse_number", "the cell", cell, "string")
  if decimal ~= "." and decimal ~= "," then
    check.choice("text.parse_number", "the decimal mark", decimal, { ".", "," })
  end
  return cells.parse_number(cell, decimal)
end

return text

-- GSLIB's simplified Geo-EAS format, which SGeMS also writes: a title, the number of variables, their names on one line
-- each, and then one record for each cell, with x fastest, then y, then z, then the realization.
--
-- The grid's size is not part of the original format. It is read from "nx ny nz" after the number of variables or at
-- the start of the title, or from "(NXxNYxNZ)" in the title. Without a size, each variable is a vector.

local cells = require "bgi.io.cells"
local file = require "bgi.io.file"
local ops = require "bgi.tensor"

local gslib = {}

local MISSING_CODES = { [-999] = true, [-9966699] = true } -- GSLIB's and SGeMS's
local TRIMMING_LIMIT = 1e21 -- GSLIB's parameter files treat larger magnitudes as missing
local REALIZATION_COUNT_INDEX = 11 -- in "nvar nx ny nz x0 y0 z0 dx dy dz nsim"

---@param line string
---@return string[]
local function split_words(line)
  local words = {}
  for word in line:gmatch "%S+" do
    words[#words + 1] = word
  end
  return words
end

---@param word? string
---@return integer? count nil unless the word is a positive integer
local function parse_count(word)
  local count = word and word:find "^%d+$" and #word < 10 and math.tointeger(tonumber(word))
  return count and count > 0 and count or nil
end

---@param title string
---@param count_words string[] of the second line
---@return integer[]? size nx, ny and nz
local function find_grid_size(title, count_words)
  local sgems_words = { title:match "%((%d+)x(%d+)x(%d+)%)" }
  for _, words in ipairs { { table.unpack(count_words, 2, 4) }, sgems_words, split_words(title) } do
    local nx, ny, nz = parse_count(words[1]), parse_count(words[2]), parse_count(words[3])
    if nx and ny and nz then
      return { nx, ny, nz }
    end
  end
  return nil
end

---@param lines string[]
---@param variable_count integer
---@return number[][] columns
local function parse_records(lines, variable_count)
  local columns, record_count = {}, 0
  for index = 1, variable_count do
    columns[index] = {}
  end
  for line_number = variable_count + 3, #lines do
    local words = split_words(lines[line_number])
    if #words > 0 and #words ~= variable_count then
      file.reject("line %d has %d values, expected %d: one for each variable", line_number, #words, variable_count)
    end
    record_count = record_count + math.min(#words, 1)
    for index, word in ipairs(words) do
      local value = not word:find "," and cells.parse_number(word, ".")
        or file.reject("line %d has %s, expected a number with a decimal point", line_number, cells.format_cell(word))
      columns[index][record_count] = (MISSING_CODES[value] or math.abs(value) >= TRIMMING_LIMIT) and 0 / 0 or value
    end
  end
  if record_count == 0 then
    file.reject("it has no records after its %d variable names", variable_count)
  end
  return columns
end

---Returns [realizations x] [nz x] ny x nx.
---@param size integer[] nx, ny and nz
---@param record_count integer
---@param realization_count? integer that the header states
---@return integer[]
local function get_grid_shape(size, record_count, realization_count)
  local cell_count = 1.0 * size[1] * size[2] * size[3]
  local expected_count = cell_count * (realization_count or math.ceil(record_count / cell_count))
  if record_count ~= expected_count then
    file.reject("it has %d records, expected %.0f for its grid of %s", record_count, expected_count,
      table.concat(size, "x"))
  end
  local shape = size[3] > 1 and { size[3], size[2], size[1] } or { size[2], size[1] }
  return record_count > cell_count and { -1, table.unpack(shape) } or shape
end

---@param bytes string
---@return bgi.Tensor|table<string, bgi.Tensor> values by name, if there are several variables
function gslib.decode(bytes)
  local lines = cells.split_lines(bytes)
  local count_words = split_words(lines[2] or "")
  local variable_count = parse_count(count_words[1])
  if not variable_count or variable_count + 2 > #lines then
    file.reject("line 2 is %s, expected the number of variable names that follow it", cells.format_cell(lines[2] or ""))
  end
  local columns, size = parse_records(lines, variable_count), find_grid_size(lines[1], count_words)
  local shape = size and get_grid_shape(size, #columns[1], parse_count(count_words[REALIZATION_COUNT_INDEX])) or { -1 }
  local variables = {}
  for index, column in ipairs(columns) do
    local name = table.concat(split_words(lines[index + 2]), " ")
    if name == "" or variables[name] or tonumber(name) then
      file.reject("line %d is %s, expected a new variable name", index + 2, cells.format_cell(name))
    end
    variables[name] = ops.tensor(column):reshape(shape)
  end
  return variable_count == 1 and select(2, next(variables)) or variables
end

return gslib

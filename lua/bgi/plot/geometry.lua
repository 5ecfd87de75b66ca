-- Geometry computed from data: bands, histograms, joint densities and contours. Non-finite values are ignored.

local Axis = require "bgi.plot.axis"
local check = require "bgi.util.check"
local core_ops = require "bgi.core.ops"
local ops = require "bgi.tensor"

local geometry = { MAX_BINS = 10000 }

local NAN = 0 / 0
local SETTINGS = {
  max_integer_bins = 60,
  histogram_bins = { min = 5, max = 80 },
  density_bins = { min = 12, max = 112 }, -- along each axis
}

---The Rice rule, within limits.
---@param value_count integer
---@param limits { min: integer, max: integer }
---@return integer
local function choose_bin_count(value_count, limits)
  return math.max(limits.min, math.min(limits.max, math.ceil(2 * value_count ^ (1 / 3))))
end

---@param value number
---@return boolean
local function is_finite(value)
  return value - value == 0
end

---Returns the minimum and the maximum of `values`, `low` and `high`.
---@param values number[]
---@param log? boolean ignores values that are not positive
---@param low? number
---@param high? number
---@return number? low
---@return number? high
function geometry.find_limits(values, log, low, high)
  local minimum, maximum, lower_bound = low or math.huge, high or -math.huge, log and 0 or -math.huge
  for _, value in ipairs(values) do
    if value > lower_bound and value < math.huge then
      minimum, maximum = value < minimum and value or minimum, value > maximum and value or maximum
    end
  end
  if minimum <= maximum then
    return minimum, maximum
  end
end

---Returns the extent in which x is the column index and y the row index.
---@param shape integer[]
---@return number[]
function geometry.get_cell_extent(shape)
  return { 0.5, shape[2] + 0.5, shape[1] + 0.5, 0.5 }
end

---Returns the polygon that runs forward along `high` and backward along `low`.
---@param x number[]
---@param low number[]
---@param high number[]
---@return number[] x
---@return number[] y
function geometry.make_band(x, low, high)
  local finite_indices, xs, ys = {}, {}, {}
  for i = 1, #x do
    finite_indices[#finite_indices + 1] = is_finite(x[i] + low[i] + high[i]) and i or nil
  end
  for index, i in ipairs(finite_indices) do
    local return_index = 2 * #finite_indices + 1 - index
    xs[index], ys[index], xs[return_index], ys[return_index] = x[i], high[i], x[i], low[i]
  end
  return xs, ys
end

---@param values number[]
---@param range? number[]
---@param log? boolean
---@return bgi.Axis
local function make_spanning_axis(values, range, log)
  local low, high = geometry.find_limits(range or values, log)
  return Axis.new(low, high, log)
end

---@param axis bgi.Axis
---@param value number
---@param bin_count integer
---@return integer?
local function find_bin(axis, value, bin_count)
  local fraction = axis:normalize(value)
  return fraction >= 0 and fraction <= 1 and math.min(bin_count, math.floor(fraction * bin_count) + 1) or nil
end

---@param axis bgi.Axis
---@param values bgi.Tensor
---@param bin_count integer
---@return number[]
local function count_in_bins(axis, values, bin_count)
  local is_inside = ops.less_equal(math.min(axis.low, axis.high), values) *
    ops.less_equal(values, math.max(axis.low, axis.high))
  local linear_axis = axis.log and Axis.new(math.log(axis.low), math.log(axis.high)) or axis
  local fractions = linear_axis:normalize(axis.log and ops.log(values) or values --[[@as any]])
  local bin_indices = ops.floor(fractions * bin_count) + 1
  return core_ops.scatter(is_inside, ops.where(is_inside, ops.clamp(bin_indices, 1, bin_count), 1), bin_count):totable()
end

---Integer values in a small range get one bin each, since other edges would create spurious peaks.
---@param values number[]
---@return number[]? range
---@return integer? bin_count
local function choose_integer_bins(values)
  for _, value in ipairs(values) do
    if is_finite(value) and value % 1 ~= 0 then
      return
    end
  end
  local low, high = geometry.find_limits(values)
  if low and high + 0.0 - low < SETTINGS.max_integer_bins then
    return { low - 0.5, high + 0.5 }, math.floor(high - low) + 1
  end
end

---The outline of a histogram as a probability density. Values outside the range count in the total.
---@param values number[]
---@param bin_count? integer
---@param range? number[]
---@param log? boolean
---@return number[] x
---@return number[] y
function geometry.make_histogram(values, bin_count, range, log)
  if not (bin_count or range or log) then
    range, bin_count = choose_integer_bins(values)
  end
  bin_count = bin_count or choose_bin_count(#values, SETTINGS.histogram_bins)
  local axis, tensor = make_spanning_axis(values, range, log), ops.tensor(values[1] and values or { NAN })
  local counts, total = count_in_bins(axis, tensor, bin_count), ops.less(ops.abs(tensor), math.huge):sum():item()
  local x, y = { axis.low }, { 0 }
  for bin = 1, bin_count do
    local left, right = x[#x], axis:denormalize(bin / bin_count)
    local density = counts[bin] / (math.max(total, 1) * (right - left))
    table.move({ left, right }, 1, 2, #x + 1, x)
    table.move({ density, density }, 1, 2, #y + 1, y)
  end
  x[#x + 1], y[#y + 1] = x[#x], 0
  return x, y
end

---The joint probability density of points, by counts on a grid.
---@param x number[]
---@param y number[]
---@param xrange? number[]
---@param yrange? number[]
---@return number[][] rows the first at the top
---@return number[] extent
function geometry.estimate_density(x, y, xrange, yrange)
  local bin_count = choose_bin_count(#x, SETTINGS.density_bins)
  local x_axis, y_axis, rows = make_spanning_axis(x, xrange), make_spanning_axis(y, yrange), {}
  local weight = bin_count * bin_count / (#x * (x_axis.high - x_axis.low) * (y_axis.high - y_axis.low))
  for row = 1, bin_count do
    rows[row] = {}
    for column = 1, bin_count do
      rows[row][column] = 0
    end
  end
  for i = 1, #x do
    local column, level = find_bin(x_axis, x[i], bin_count), find_bin(y_axis, y[i], bin_count)
    if column and level then
      local row = rows[bin_count + 1 - level]
      row[column] = row[column] + weight
    end
  end
  return rows, { x_axis.low, x_axis.high, y_axis.low, y_axis.high }
end

local CORNERS = { { 0, 0 }, { 0, 1 }, { 1, 1 }, { 1, 0 } } -- row and column, clockwise

---Marching squares: records where a level crosses the edges of a square of four cells, and links the crossings.
---An edge's key is the sum of its two corners' coordinates, so neighboring squares share it.
---@param rows number[][]
---@param row integer
---@param column integer
---@param level number
---@param crossings table<integer, table>
local function add_square_crossings(rows, row, column, level, crossings)
  local square_crossings, sum = {}, 0
  for side, from in ipairs(CORNERS) do
    local to = CORNERS[side % 4 + 1]
    local a, b = rows[row + from[1]][column + from[2]], rows[row + to[1]][column + to[2]]
    sum = sum + a
    if (a >= level) ~= (b >= level) then
      local key, fraction = (2 * row + from[1] + to[1]) << 32 | (2 * column + from[2] + to[2]), (level - a) / (b - a)
      crossings[key] = crossings[key] or {
        row = row + from[1] + fraction * (to[1] - from[1]),
        column = column + from[2] + fraction * (to[2] - from[2]),
      }
      square_crossings[#square_crossings + 1] = crossings[key]
    end
  end
  -- At a saddle, the mean determines which pair of opposite corners is connected.
  local rotation = #square_crossings == 4 and (sum / 4 >= level) ~= (rows[row][column] >= level) and 1 or 0
  for first = 1, is_finite(sum) and #square_crossings or 0, 2 do
    local a, b = square_crossings[first + rotation], square_crossings[(first + rotation) % #square_crossings + 1]
    a[#a + 1], b[#b + 1] = b, a
  end
end

---@param rows number[][]
---@param level number
---@return table<integer, table>
local function find_crossings(rows, level)
  local crossings = {}
  for row = 1, #rows - 1 do
    local upper, lower = rows[row], rows[row + 1]
    for column = 1, #upper - 1 do
      local a, b = upper[column] >= level, upper[column + 1] >= level
      if a ~= b or a ~= (lower[column] >= level) or a ~= (lower[column + 1] >= level) then
        add_square_crossings(rows, row, column, level, crossings)
      end
    end
  end
  return crossings
end

---Returns the level curves of a field, interpolated between cell centers. NaN separates the curves.
---@param rows number[][]
---@param levels number[]
---@param extent number[]
---@return number[] x
---@return number[] y
function geometry.trace_contours(rows, levels, extent)
  local x, y, left, right, bottom, top = {}, {}, table.unpack(extent)
  ---@param crossing? table
  local function trace_curve(crossing)
    while crossing do
      x[#x + 1] = left + (crossing.column - 0.5) / #rows[1] * (right - left)
      y[#y + 1] = top + (crossing.row - 0.5) / #rows * (bottom - top)
      local next_crossing = table.remove(crossing)
      if next_crossing then
        table.remove(next_crossing, next_crossing[1] == crossing and 1 or 2)
      end
      crossing = next_crossing
    end
    x[#x + 1], y[#y + 1] = NAN, NAN
  end
  for _, level in ipairs(levels) do
    local crossings = find_crossings(rows, level)
    local keys = check.get_sorted_keys(crossings)
    -- Open curves are traced first, from an endpoint. The remaining crossings form loops.
    for link_count = 1, 2 do
      for _, key in ipairs(keys) do
        if #crossings[key] == link_count then
          trace_curve(crossings[key])
        end
      end
    end
  end
  return x, y
end

return geometry

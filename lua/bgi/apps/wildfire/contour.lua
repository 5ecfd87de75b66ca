-- The contour of the region where a map is below a level, by marching squares between cell centers. A ring is a list
-- of { row, column } with the region on its left, so outer rings are counterclockwise and holes are clockwise.

local grids = require "bgi.apps.wildfire.grid"

-- A square's corners, counterclockwise from its top left.
local ROW_OFFSETS, COLUMN_OFFSETS = { 0, 1, 1, 0, 0 }, { 0, 0, 1, 1, 0 }
local MARGIN = 0.01 -- in cells: keeps vertices off the cell centers, where rings would touch

---Links the segments into closed rings.
---@param starts integer[]
---@param segments table<integer, { point: number[], to: integer }>
---@return number[][][]
local function join_segments(starts, segments)
  local rings = {}
  for _, edge_key in ipairs(starts) do
    local ring = {}
    while segments[edge_key] do
      local segment = segments[edge_key]
      ring[#ring + 1], segments[edge_key] = segment.point, nil
      edge_key = segment.to
    end
    rings[#rings + 1] = ring[1] and ring
  end
  return rings
end

---Returns the point on one side of a square where the map equals `level`. At the map's border it is the midpoint.
---@param row integer
---@param column integer
---@param side integer
---@param values (number|false)[] at the corners
---@param level number
---@return number[]
local function interpolate_crossing(row, column, side, values, level)
  local from, to = values[side], values[side + 1]
  local fraction = from and to and (level - from) / (to - from) or 0.5
  fraction = fraction ~= fraction and 0.5 or math.min(math.max(fraction, MARGIN), 1 - MARGIN)
  local row_step = ROW_OFFSETS[side + 1] - ROW_OFFSETS[side]
  local column_step = COLUMN_OFFSETS[side + 1] - COLUMN_OFFSETS[side]
  return { row + ROW_OFFSETS[side] + fraction * row_step, column + COLUMN_OFFSETS[side] + fraction * column_step }
end

---@param map bgi.Tensor
---@param level number
---@return number[][][]
local function trace_rings(map, level)
  local rows, columns = grids.find_extent(map, level)
  if not rows then
    return {}
  end
  local cells, starts, segments, values, inside = map:totable(), {}, {}, {}, {}
  ---@param row integer
  ---@param column integer
  ---@param side integer
  ---@return integer key equal for the two squares that have this side
  local function get_edge_key(row, column, side)
    local doubled_row = 2 * row + ROW_OFFSETS[side] + ROW_OFFSETS[side + 1]
    return doubled_row << 20 | (2 * column + COLUMN_OFFSETS[side] + COLUMN_OFFSETS[side + 1])
  end
  for row = rows[1] - 1, rows[2] do
    for column = columns[1] - 1, columns[2] do
      for corner = 1, 5 do
        local row_values = cells[row + ROW_OFFSETS[corner]]
        values[corner] = row_values and row_values[column + COLUMN_OFFSETS[corner]] or false
        inside[corner] = values[corner] and values[corner] < level
      end
      for side = 1, 4 do
        if inside[side] and not inside[side + 1] then
          -- Searching backward for the entry side separates regions that touch only at a corner.
          local entry = side
          while inside[entry] do
            entry = (entry - 2) % 4 + 1
          end
          starts[#starts + 1] = get_edge_key(row, column, side)
          local point = interpolate_crossing(row, column, side, values, level)
          segments[starts[#starts]] = { point = point, to = get_edge_key(row, column, entry) }
        end
      end
    end
  end
  return join_segments(starts, segments)
end

---@param ring number[][]
---@return number cells positive for an outer ring
local function compute_signed_area(ring)
  local sum, previous = 0, ring[#ring]
  for _, point in ipairs(ring) do
    sum, previous = sum + previous[1] * point[2] - previous[2] * point[1], point
  end
  return sum / 2
end

---@param ring number[][]
---@param point number[]
---@return boolean
local function contains_point(ring, point)
  local inside, a = false, ring[#ring]
  for _, b in ipairs(ring) do
    local straddles = (a[1] > point[1]) ~= (b[1] > point[1])
    if straddles and a[2] + (point[1] - a[1]) / (b[1] - a[1]) * (b[2] - a[2]) > point[2] then
      inside = not inside
    end
    a = b
  end
  return inside
end

---@param map bgi.Tensor
---@param level number
---@return number[][][][] polygons each an outer ring and then its holes
---@return number cells their area
local function trace_polygons(map, level)
  local polygons, holes, areas, total = {}, {}, {}, 0
  for _, ring in ipairs(trace_rings(map, level)) do
    areas[ring] = compute_signed_area(ring)
    total = total + areas[ring]
    table.insert(areas[ring] > 0 and polygons or holes, areas[ring] > 0 and { ring } or ring)
  end
  for _, hole in ipairs(holes) do
    local smallest = nil
    for _, polygon in ipairs(polygons) do
      local size = areas[polygon[1]]
      local is_candidate = size > -areas[hole] and not (smallest and areas[smallest[1]] < size)
      if is_candidate and contains_point(polygon[1], hole[1]) then
        smallest = polygon
      end
    end
    table.insert(assert(smallest), hole)
  end
  return polygons, total
end

return trace_polygons

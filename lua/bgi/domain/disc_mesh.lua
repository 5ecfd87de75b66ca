-- A triangulation of a disc: concentric rings of vertices, whose outer ring has a vertex at each electrode's ends.

local Triangulation = require "bgi.domain.triangulation"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local meshes = require "bgi.domain.mesh"

local FUNCTION_NAME = "disc_mesh"
local MAX_RINGS, MAX_ELECTRODES = 256, 256
local MIN_COVERAGE = 1e-3
local FIRST_RING_SIZE = 6

---@alias bgi.Ring { turns: number[], tags: table<integer, integer>, offset: integer } angles in turns, closed by 1

---@param index integer
---@return bgi.Ring
local function make_uniform_ring(index)
  local turns = {}
  for i = 0, FIRST_RING_SIZE * index do
    turns[i + 1] = i / (FIRST_RING_SIZE * index)
  end
  return { turns = turns, tags = {}, offset = 0 }
end

---@param options table
---@return bgi.Ring
local function make_electrode_ring(options)
  local turns, tags = { 0 }, {}
  for electrode = 1, options.electrodes do
    for part, fraction in ipairs { options.coverage, 1 - options.coverage } do
      local arc = fraction / options.electrodes
      local segment_count = math.ceil(arc * FIRST_RING_SIZE * options.rings)
      for _ = 1, segment_count do
        tags[#turns] = part == 1 and electrode or nil
        turns[#turns + 1] = turns[#turns] + arc / segment_count
      end
    end
  end
  return { turns = turns, tags = tags, offset = 0 }
end

---@param ring bgi.Ring
---@param index integer
---@return integer
local function get_vertex(ring, index)
  return ring.offset + (index - 1) % (#ring.turns - 1) + 1
end

---Fills the annulus between two rings, advancing along the one whose next edge has the smaller mean angle.
---@param inner bgi.Ring
---@param outer bgi.Ring
---@param elements integer[][]
local function connect_rings(inner, outer, elements)
  local a, b, i, j = inner.turns, outer.turns, 1, 1
  while i < #a or j < #b do
    if j == #b or i < #a and a[i] + a[i + 1] < b[j] + b[j + 1] then
      elements[#elements + 1] = { get_vertex(inner, i), get_vertex(outer, j), get_vertex(inner, i + 1) }
      i = i + 1
    else
      local apex = #a == 1 and 1 or get_vertex(inner, i)
      elements[#elements + 1] = { apex, get_vertex(outer, j), get_vertex(outer, j + 1) }
      j = j + 1
    end
  end
end

---@param ring bgi.Ring
---@param element_count integer
---@return bgi.MeshGroup[]
local function make_groups(ring, element_count)
  local groups = {}
  for index = 1, #ring.turns - 1 do
    local tag = ring.tags[index]
    if tag then
      groups[tag] = groups[tag] or { dimension = 1, tag = tag, members = {} }
      table.insert(groups[tag].members, { get_vertex(ring, index), get_vertex(ring, index + 1) })
    end
  end
  groups[#groups + 1] = { dimension = 2, tag = 1, members = arrays.make_range(1, element_count) }
  return groups
end

---@class bgi.DiscMeshOptions
---@field radius? number (1)
---@field rings? integer elements along a radius; there are about 6 rings^2 in all (16)
---@field order? integer 1 for linear elements, or 2 for quadratic ones (2)
---@field electrodes? integer equally spaced arcs of the boundary, tagged anticlockwise from 1 (none)
---@field coverage? number the fraction of the boundary that the electrodes cover (0.5)
---@field first_angle_deg? number the center of electrode 1, anticlockwise from the x axis (0)

---A mesh of triangles on a disc about the origin.
---@param options? bgi.DiscMeshOptions
---@return bgi.Mesh
local function make_disc_mesh(options)
  local settings = check.options(FUNCTION_NAME, options, {
    radius = { "positive", 1 },
    rings = { "count", 16 },
    order = { "count", 2 },
    electrodes = { "count" },
    coverage = { "positive", 0.5 },
    first_angle_deg = { "number", 0 },
  })
  meshes.check_order(FUNCTION_NAME, settings.order)
  if settings.rings > MAX_RINGS then
    check.raise_error("%s: rings is %d, expected at most %d", FUNCTION_NAME, settings.rings, MAX_RINGS)
  elseif (settings.electrodes or 0) > MAX_ELECTRODES then
    check.raise_error("%s: electrodes is %d, expected at most %d", FUNCTION_NAME, settings.electrodes, MAX_ELECTRODES)
  elseif math.min(settings.coverage, 1 - settings.coverage) < MIN_COVERAGE then
    check.raise_error("%s: coverage is %g, expected %g to %g", FUNCTION_NAME, settings.coverage, MIN_COVERAGE,
      1 - MIN_COVERAGE)
  end
  local first_turn = settings.first_angle_deg % 360 / 360
  first_turn = first_turn - (settings.electrodes and settings.coverage / settings.electrodes / 2 or 0)
  local points, elements, inner = { { 0, 0 } }, {}, { turns = { 0 }, tags = {}, offset = 0 }
  for index = 1, settings.rings do
    local has_electrodes = index == settings.rings and settings.electrodes
    local ring = has_electrodes and make_electrode_ring(settings) or make_uniform_ring(index)
    local radius = settings.radius * index / settings.rings
    ring.offset = #points
    for i = 1, #ring.turns - 1 do
      local angle = 2 * math.pi * (first_turn + ring.turns[i])
      points[#points + 1] = { radius * math.cos(angle), radius * math.sin(angle) }
    end
    connect_rings(inner, ring, elements)
    inner = ring
  end
  return meshes.create_mesh(Triangulation.new(points, elements, make_groups(inner, #elements), settings.order))
end

return make_disc_mesh

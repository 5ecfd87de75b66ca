-- Gmsh's .msh text format, versions 2.2 and 4.1, with first-order simplices.

local check = require "bgi.util.check"
local file = require "bgi.io.file"

local gmsh = {}

local DIMENSION_BY_TYPE = { [15] = 0, [1] = 1, [2] = 2, [4] = 3 }

-- Relative to the extent in x and y.
local MAX_PLANE_THICKNESS = 1e-9

---@alias bgi.GmshElement { id: integer, entity: integer, tags: integer[], [integer]: integer } and its node IDs

---@class (private) bgi.GmshContents
---@field points number[][] the nodes that elements use, in the file's order
---@field elements integer[][] those of the highest dimension, in the file's order
---@field element_ids integer[]
---@field entities integer[] each element's geometric entity
---@field groups { dimension: integer, tag: integer, name?: string, members: any[] }[]

---The numbers of one section, in sequence.
---@class (private) bgi.GmshSection
---@field private name string
---@field private next_word fun(): string?
local Section = {}
Section.__index = Section

---@param text string
---@param name string
---@return string?
local function find_section(text, name)
  local _, header_end = text:find("%$" .. name .. "%s")
  local footer_start = header_end and text:find("$End" .. name, header_end, true)
  if header_end and not footer_start then
    file.reject("it is truncated: $%s has no $End%s", name, name)
  end
  return header_end and text:sub(header_end, footer_start - 1)
end

---@param text string
---@param name string
---@return bgi.GmshSection
local function open_section(text, name)
  local body = file.expect(find_section(text, name), ("it has no section $%s, so it may be truncated"):format(name))
  return setmetatable({ name = name, next_word = body:gmatch "%S+" }, Section)
end

---@return number
function Section:read_number()
  local word = self.next_word() or file.reject("$%s is truncated: it has fewer values than it declares", self.name)
  local value = tonumber(word)
  if not value or math.abs(value) == math.huge then
    file.reject("$%s has %s, expected a finite number", self.name, check.describe_value(word))
  end
  return value --[[@as number]]
end

---@return integer
function Section:read_integer()
  local value = self:read_number()
  return math.tointeger(value) or file.reject("$%s has %g, expected an integer", self.name, value) --[[@as integer]]
end

---@param count integer
---@return integer[]
function Section:read_integers(count)
  local values = {}
  for i = 1, count do
    values[i] = self:read_integer()
  end
  return values
end

---@param count integer
function Section:skip_numbers(count)
  for _ = 1, count do
    self:read_number()
  end
end

function Section:check_end()
  if self.next_word() then
    file.reject("$%s has more values than it declares", self.name)
  end
end

---@param section bgi.GmshSection
---@param id integer
---@return table
local function read_node(section, id)
  return { section:read_number(), section:read_number(), section:read_number(), id = id }
end

---@param section bgi.GmshSection
---@param version number
---@return table[]
local function read_nodes(section, version)
  local nodes, count = {}, section:read_integer()
  section:skip_numbers(version < 4 and 0 or 3)
  for _ = 1, count do
    if version < 4 then
      nodes[#nodes + 1] = read_node(section, section:read_integer())
    else
      local dimension, _, is_parametric, node_count = table.unpack(section:read_integers(4))
      for _, id in ipairs(section:read_integers(node_count)) do
        nodes[#nodes + 1] = read_node(section, id)
        section:skip_numbers(is_parametric * dimension)
      end
    end
  end
  section:check_end()
  return nodes
end

---Returns the physical tags of version 4.1, by dimension and entity. A negative tag only reverses the orientation.
---@param text string
---@return table<integer, table<integer, integer[]>>
local function read_entities(text)
  local tags = { [0] = {}, {}, {}, {} }
  if find_section(text, "PartitionedEntities") then
    file.reject "it is partitioned; save it from Gmsh without partitions"
  elseif not find_section(text, "Entities") then
    return tags
  end
  local section = open_section(text, "Entities")
  for index, count in ipairs(section:read_integers(4)) do
    for _ = 1, count do
      local entity = section:read_integer()
      section:skip_numbers(index == 1 and 3 or 6)
      tags[index - 1][entity] = section:read_integers(section:read_integer())
      section:skip_numbers(index == 1 and 0 or section:read_integer())
    end
  end
  return tags
end

---@param section bgi.GmshSection
---@param id integer
---@param element_type integer
---@return table
local function read_element(section, id, element_type)
  if not DIMENSION_BY_TYPE[element_type] then
    file.reject("element %d has Gmsh type %d, expected a point, line, triangle or tetrahedron of order 1; "
      .. "the option 'order' of load_mesh makes them quadratic", id, element_type)
  end
  local element = section:read_integers(DIMENSION_BY_TYPE[element_type] + 1) --[[@as table]]
  element.id = id
  return element
end

---@param text string
---@param version number
---@return bgi.GmshElement[]
local function read_elements(text, version)
  local section, tags = open_section(text, "Elements"), version < 4 and {} or read_entities(text)
  local elements, count = {}, section:read_integer()
  section:skip_numbers(version < 4 and 0 or 3)
  for _ = 1, count do
    if version < 4 then
      local id, element_type, label_count = table.unpack(section:read_integers(3))
      local labels = section:read_integers(label_count)
      local element = read_element(section, id, element_type)
      element.entity, element.tags = labels[2] or 0, { labels[1] ~= 0 and labels[1] or nil }
      elements[#elements + 1] = element
    else
      local _, entity, element_type, element_count = table.unpack(section:read_integers(4))
      for _ = 1, element_count do
        local element = read_element(section, section:read_integer(), element_type)
        element.entity, element.tags = entity, tags[#element - 1][entity] or {}
        elements[#elements + 1] = element
      end
    end
  end
  section:check_end()
  return elements
end

---@param text string
---@return number
local function read_version(text)
  local version, file_type = text:match "%$MeshFormat%s+(%S+)%s+(%S+)"
  if not version then
    file.reject "it has no complete $MeshFormat, so it is truncated or no Gmsh mesh"
  elseif version ~= "4.1" and not (version:find "^2$" or version:find "^2%.%d$") then
    file.reject("its version is %s, expected 2.2 or 4.1", check.describe_value(version))
  elseif file_type ~= "0" then
    file.reject "it is binary, expected text; save it with Gmsh's option Mesh.Binary = 0"
  end
  return tonumber(version) --[[@as number]]
end

---@param nodes table[]
local function check_plane(nodes)
  local extent, thickness = 0, 0
  for _, node in ipairs(nodes) do
    extent = math.max(extent, math.abs(node[1] - nodes[1][1]), math.abs(node[2] - nodes[1][2]))
    thickness = math.max(thickness, math.abs(node[3] - nodes[1][3]))
  end
  if thickness > MAX_PLANE_THICKNESS * extent then
    file.reject "it has no tetrahedra, and its triangles differ in z; a 3-D mesh needs a physical volume"
  end
end

---Returns the positions of the nodes that the elements of `dimension` use, and their indices by ID.
---@param nodes table[]
---@param elements bgi.GmshElement[]
---@param dimension integer
---@return number[][], table<integer, integer>
local function select_vertices(nodes, elements, dimension)
  local is_used, vertices, points, index_by_id = {}, {}, {}, {}
  for _, node in ipairs(nodes) do
    if is_used[node.id] ~= nil then
      file.reject("node %d is defined twice", node.id)
    end
    is_used[node.id] = false
  end
  for _, element in ipairs(elements) do
    for _, id in ipairs(element) do
      if is_used[id] == nil then
        file.reject("element %d has node %d, which is missing from $Nodes", element.id, id)
      end
      is_used[id] = is_used[id] or #element == dimension + 1
    end
  end
  for _, node in ipairs(nodes) do
    if is_used[node.id] then
      vertices[#vertices + 1], points[#points + 1] = node, { table.unpack(node, 1, dimension) }
      index_by_id[node.id] = #points
    end
  end
  if dimension == 2 then
    check_plane(vertices)
  end
  return points, index_by_id
end

---Returns a function that finds a group by dimension and tag, and appends it to `groups` if it is new.
---@param text string
---@param groups table[]
---@return fun(dimension: integer, tag: integer): table
local function make_group_finder(text, groups)
  local names, group_by_key = {}, {}
  for dimension, tag, name in (find_section(text, "PhysicalNames") or ""):gmatch '(%d)%s+(%d+)%s+"([^\n]*)"' do
    names[dimension .. " " .. tag] = name
  end
  return function(dimension, tag)
    local key = dimension .. " " .. tag
    if not group_by_key[key] then
      group_by_key[key] = { dimension = dimension, tag = tag, name = names[key], members = {} }
      groups[#groups + 1] = group_by_key[key]
    end
    return group_by_key[key]
  end
end

---Appends an element and returns its index. Version 2.2 repeats an element for each of its physical groups.
---@param contents bgi.GmshContents
---@param index_by_key table<string, integer>
---@param element bgi.GmshElement
---@param vertices integer[]
---@return integer
local function add_element(contents, index_by_key, element, vertices)
  local sorted = { table.unpack(vertices) }
  table.sort(sorted)
  local key = table.concat(sorted, " ")
  if not index_by_key[key] then
    local index = #contents.elements + 1
    contents.elements[index], index_by_key[key] = vertices, index
    contents.element_ids[index], contents.entities[index] = element.id, element.entity
  end
  return index_by_key[key]
end

---@param text string
---@return bgi.GmshContents
function gmsh.parse_mesh(text)
  local version, dimension = read_version(text), 0
  local nodes, elements = read_nodes(open_section(text, "Nodes"), version), read_elements(text, version)
  for _, element in ipairs(elements) do
    dimension = math.max(dimension, #element - 1)
  end
  if dimension < 2 then
    file.reject "it has no triangles or tetrahedra; Gmsh saves only physical groups, so add a physical surface"
  end
  local points, index_by_id = select_vertices(nodes, elements, dimension)
  local contents = { points = points, elements = {}, element_ids = {}, entities = {}, groups = {} }
  local find_group, index_by_key = make_group_finder(text, contents.groups), {}
  for _, element in ipairs(elements) do
    local vertices = {}
    for _, id in ipairs(element) do
      vertices[#vertices + 1] = index_by_id[id]
    end
    local member = #element == dimension + 1 and add_element(contents, index_by_key, element, vertices) or vertices
    for _, tag in ipairs(element.tags) do
      if #vertices < #element then
        file.reject("element %d of physical tag %d has a node of no triangle or tetrahedron", element.id, tag)
      end
      table.insert(find_group(#element - 1, math.abs(tag)).members, member)
    end
  end
  return contents
end

return gmsh

-- The public interface of a mesh, and its construction from a file.

local Triangulation = require "bgi.domain.triangulation"
local arrays = require "bgi.tensor.arrays"
local check = require "bgi.util.check"
local file = require "bgi.io.file"
local gmsh = require "bgi.io.gmsh"
local ops = require "bgi.tensor"
local pixel_map = require "bgi.domain.pixel_map"
local simplex = require "bgi.domain.simplex"
local vtk = require "bgi.io.vtk"

local meshes = {}

local MAX_PIXELS = 1 << 22
local MAX_IMAGE_SIDE = { [2] = 2048, [3] = 256 }

-- Relative to the volume of a cube with the longest side of the element's bounding box.
local MIN_RELATIVE_VOLUME = 1e-13

---A mesh of triangles or tetrahedra. A field has one value for each node, or for each element.
---@class bgi.Mesh
---@field nodes bgi.Tensor one position in each row: the vertices, then at order 2 the edge midpoints
---@field elements bgi.Tensor one element's nodes in each row, vertices first
---@field centers bgi.Tensor one element's centroid in each row
---@field volumes bgi.Tensor each element's area or volume
local Mesh = { __name = "bgi.Mesh" }
Mesh.__index = Mesh

---@type table<bgi.Mesh, bgi.Triangulation>
local triangulations = setmetatable({}, { __mode = "k" })

-- Returns a mesh's triangulation, and raises an error for any other value.
---@param function_name string
---@param mesh any
---@return bgi.Triangulation
function meshes.get_triangulation(function_name, mesh)
  if not triangulations[mesh] then
    local message = "%s: the mesh must come from bgi.load_mesh or bgi.disc_mesh, but is %s"
    check.raise_error(message, function_name, check.describe_value(mesh))
  end
  return triangulations[mesh]
end

---@param triangulation bgi.Triangulation
---@return bgi.Mesh
function meshes.create_mesh(triangulation)
  local nodes, elements = triangulation.node_tensor:clone(), triangulation.element_tensor:clone()
  local centers = nodes:take(elements:reshape { -1 }):reshape({ #elements, -1, triangulation.dimension }):mean(2)
  local mesh = { nodes = nodes, elements = elements, centers = centers, volumes = triangulation.volumes:clone() }
  triangulations[mesh] = triangulation
  return setmetatable(mesh, Mesh)
end

---@param function_name string
---@param order integer
function meshes.check_order(function_name, order)
  if order > 2 then
    check.raise_error("%s: order is %d, expected 1 or 2", function_name, order)
  end
end

---@param function_name string
---@param triangulation bgi.Triangulation
---@param size integer[]
---@return string
local function check_image_size(function_name, triangulation, size)
  local dimension, description = triangulation.dimension, check.format_shape(size)
  local max_side = MAX_IMAGE_SIDE[dimension]
  if #size ~= dimension or math.max(table.unpack(size)) > max_side or arrays.count_elements(size) > MAX_PIXELS then
    local message = "%s: the image is %s, expected %d axes of up to %d pixels, and up to %d in all"
    check.raise_error(message, function_name, description, dimension, max_side, MAX_PIXELS)
  end
  return description
end

---The mask of the elements in a physical surface of a 2-D mesh, or in a physical volume.
---@param tag integer|string a physical tag or name
---@return bgi.Tensor
function Mesh:select_region(tag)
  local triangulation = meshes.get_triangulation("select_region", self)
  local dimension, mask = triangulation.dimension, ops.zeros { #triangulation.elements }
  for _, element in ipairs(triangulation:get_group("select_region: tag", tag, dimension, dimension).members) do
    mask:set(element, 1)
  end
  return mask
end

---Each element's mean of an image that spans the mesh's bounding box. It is differentiable.
---@param image bgi.Tensor rows x columns with row 1 at the largest y, or in 3-D a stack of those along z
---@return bgi.Tensor
function Mesh:average_image(image)
  local triangulation = meshes.get_triangulation("average_image", self)
  local size = check.value("average_image", "the image", image, "tensor"):shape()
  local key = "average " .. check_image_size("average_image", triangulation, size)
  local matrix = triangulation:get_cached(key, function()
    return pixel_map.make_averaging_matrix(triangulation, size)
  end)
  return matrix:apply(image:reshape { -1 })
end

---An image of one value for each element, in the layout of `average_image`.
---@param values bgi.Tensor
---@param size integer[] the image's shape
---@param background? number the value outside the mesh (NaN)
---@return bgi.Tensor
function Mesh:rasterize_field(values, size, background)
  local function_name = "rasterize_field"
  local triangulation = meshes.get_triangulation(function_name, self)
  local shape = check.value(function_name, "values", values, "tensor"):shape()
  arrays.check_shape("rasterize_field: values is %s, expected %s by element", shape, { #triangulation.elements })
  size = check.value(function_name, "size", size, "shape")
  background = background == nil and 0 / 0 or check.value(function_name, "background", background, "number")
  local key = "pixels " .. check_image_size(function_name, triangulation, size)
  local elements = triangulation:get_cached(key, function()
    return pixel_map.locate_pixels(triangulation, size)
  end)
  return ops.concat({ values:cast "float64", ops.tensor { background } }):take(elements):reshape(size)
end

---Writes the mesh and its fields as a legacy VTK file, for ParaView.
---@param path string
---@param fields? table<string, bgi.Tensor> by node or by element; a vector field has a first axis of components
function Mesh:save_vtk(path, fields)
  local triangulation = meshes.get_triangulation("save_vtk", self)
  fields = fields == nil and {} or check.value("save_vtk", "fields", fields, "table")
  file.guard("write", path, function()
    file.write(path, { vtk.encode_mesh(triangulation.points, triangulation.elements, fields) })
  end)
end

---@package
---@return string
function Mesh:__tostring()
  local triangulation = meshes.get_triangulation("tostring", self)
  return ("mesh of %d %s of order %d, with %d nodes"):format(#triangulation.elements,
    triangulation.dimension == 2 and "triangles" or "tetrahedra", triangulation.order, #triangulation.points)
end

---Rejects degenerate and inverted elements. Gmsh orients each surface by its own outline, so an element is inverted if
---its orientation differs from that of most of its geometric entity.
---@param contents bgi.GmshContents
local function check_orientations(contents)
  local signs, balances = {}, {}
  for index, element in ipairs(contents.elements) do
    local volume, side = simplex.compute_geometry(contents.points, element), 0
    local low, high = simplex.compute_bounds(contents.points, element)
    for axis = 1, #low do
      side = math.max(side, high[axis] - low[axis])
    end
    local is_valid = math.abs(volume) > MIN_RELATIVE_VOLUME * side ^ #low
    if not is_valid then
      file.reject("element %d is degenerate: its area or volume is %g", contents.element_ids[index], volume)
    end
    signs[index] = volume > 0 and 1 or -1
    balances[contents.entities[index]] = (balances[contents.entities[index]] or 0) + signs[index]
  end
  for index, sign in ipairs(signs) do
    if sign ~= (balances[contents.entities[index]] >= 0 and 1 or -1) then
      file.reject("element %d is inverted: most others have the opposite orientation", contents.element_ids[index])
    end
  end
end

---@param path string
---@param order integer
---@return bgi.Triangulation
local function read_triangulation(path, order)
  local contents = gmsh.parse_mesh(file.read(path))
  if #contents.points > Triangulation.MAX_VERTICES then
    file.reject("it has %d vertices, expected at most %d", #contents.points, Triangulation.MAX_VERTICES)
  end
  check_orientations(contents)
  return Triangulation.new(contents.points, contents.elements, contents.groups, order)
end

---@class bgi.LoadMeshOptions
---@field order? integer 1 for linear elements, or 2 for quadratic ones (2)

---Reads triangles or tetrahedra, with their physical tags, from a Gmsh text file of version 2.2 or 4.1.
---@param path string
---@param options? bgi.LoadMeshOptions
---@return bgi.Mesh
function meshes.load_mesh(path, options)
  local order = check.options("load_mesh", options, { order = { "count", 2 } }).order
  meshes.check_order("load_mesh", order)
  return meshes.create_mesh(file.guard("read", path, read_triangulation, path, order))
end

return meshes

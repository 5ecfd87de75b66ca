-- Meshes: reading, the disc, images and VTK output.

local bgi = require "bgi"
local fields = require "fields"
local manual = require "manual"
local meshes = require "meshes"
local shell = require "shell"

local assert_close, assert_raises = fields.assert_close, fields.assert_error

local NODES = { "10 0 0 0", "20 1 0 0", "5 9 9 9", "30 1 1 0", "40 0 1 0", "50 0.5 0.5 0" }

local function format_square(last_element)
  local elements = { "1 1 2 3 1 40 10", "2 2 2 8 1 10 20 50", "3 2 2 8 1 20 30 50", "4 2 2 9 1 30 40 50" }
  elements[5] = last_element or "77 2 2 9 1 40 10 50"
  return meshes.format_text(NODES, elements)
end

local function read_fixture(name)
  local file <close> = assert(io.open(("tests/fixtures/meshes/%s.msh"):format(name)))
  return file:read "a"
end

describe("load_mesh", function()
  it("renumbers sparse node IDs, drops unused nodes, and accepts CRLF", function()
    local mesh = meshes.load_text(format_square():gsub("\n", "\r\n"), 1)
    assert.same({ { 0, 0 }, { 1, 0 }, { 1, 1 }, { 0, 1 }, { 0.5, 0.5 } }, mesh.nodes:totable())
    assert.same({ 4, 1, 5 }, mesh.elements[4]:totable())
    assert.same({ 0, 0, 1, 1 }, mesh:select_region(9):totable())
    assert.equal("mesh of 4 triangles of order 2, with 13 nodes", tostring(meshes.load_text(format_square())))
  end)

  it("reads Gmsh's versions 2.2 and 4.1 alike, with elements in two physical groups", function()
    for _, name in ipairs { "plate", "block" } do
      local old, new = meshes.load_fixture(name .. "-2.2"), meshes.load_fixture(name .. "-4.1")
      assert_close(old.centers, new.centers, 1e-14)
      for _, mesh in ipairs { old, new } do
        assert_close(bgi.full({ #mesh.elements }, 2), mesh:select_region "whole body" + mesh:select_region(1))
      end
    end
    assert.near(2, meshes.load_fixture("block-4.1").volumes:sum():item(), 1e-14)
  end)

  it("accepts a surface that is clockwise as a whole", function()
    assert.near(1, meshes.load_text(format_square "77 2 2 9 2 10 40 50").volumes:sum():item(), 1e-15)
  end)

  it("names the cause of an invalid file", function()
    for message, text in pairs {
      ["test.msh': element 77 is inverted"] = format_square "77 2 2 9 1 10 40 50",
      ["element 77 is degenerate"] = format_square "77 2 2 9 1 10 50 30",
      ["element 77 has node 11, which is missing"] = format_square "77 2 2 9 1 40 11 50",
      ["element 77 has Gmsh type 3"] = format_square "77 3 2 9 1 10 20 30 40",
      ["triangles differ in z"] = format_square "77 2 2 9 1 40 10 5",
      ["element 77 of physical tag 9 has a node of no triangle"] = format_square "77 15 2 9 1 5",
      ["$Elements is truncated"] = format_square "77 2 2 9 1 40 10",
      ["$Elements has more values"] = format_square "77 2 2 9 1 40 10 50 20",
      ["$Nodes has 'nan', expected a finite number"] = format_square():gsub("0%.5", "nan"),
      ["node 10 is defined twice"] = format_square():gsub("5 9 9 9", "10 9 9 9"),
      ["it is binary"] = format_square():gsub("2%.2 0", "2.2 1"),
      ["its version is '4'"] = format_square():gsub("2%.2", "4"),
      ["add a physical surface"] = meshes.format_text(NODES, { "1 1 2 3 1 40 10" }),
    } do
      assert_raises(message, meshes.load_text, text)
    end
    assert_raises("order is 3, expected 1 or 2", meshes.load_text, format_square(), 3)
  end)

  it("reports truncation at any length", function()
    for _, name in ipairs { "plate-2.2", "plate-4.1" } do
      local text = read_fixture(name)
      for length = 3, #text - 3, #text // 12 do
        assert_raises("truncated", meshes.load_text, text:sub(1, length))
      end
    end
  end)

  it("lists the tags when one is missing", function()
    local mesh = meshes.load_fixture "plate-4.1"
    assert_raises("tag is 2, but the mesh has no such physical tag in dimension 2; it has 1 ('body'), 7",
      mesh.select_region, mesh, 2)
    assert_raises("boundary[1].at is 'inlet', but the mesh has no such physical tag", bgi.forward.conduction,
      { mesh = mesh, boundary = { { at = "inlet", value = 1 } } })
  end)
end)

describe("disc_mesh", function()
  it("tiles its polygon without overlap", function()
    for _, case in ipairs { { 1 }, { 5 }, { 1, 3 }, { 2, 32 }, { 7, 5 } } do
      local mesh = bgi.disc_mesh { radius = 2, rings = case[1], electrodes = case[2], order = 1 }
      local angles, area = {}, 0
      for _, node in ipairs(mesh.nodes:totable()) do
        angles[#angles + 1] = node[1] ^ 2 + node[2] ^ 2 > 4 - 1e-9 and math.atan(node[2], node[1]) or nil
      end
      table.sort(angles)
      for index, angle in ipairs(angles) do
        area = area + 2 * math.sin(angles[index % #angles + 1] - angle)
      end
      assert.near(area, mesh.volumes:sum():item(), 1e-12)
    end
    assert_raises("rings is 1000, expected at most 256", bgi.disc_mesh, { rings = 1000 })
    assert_raises("coverage is 1", bgi.disc_mesh, { electrodes = 4, coverage = 1 })
  end)
end)

describe("a mesh's images", function()
  it("are averaged over elements, with x across, y up and z along the first axis", function()
    local ramp = bgi.linspace(0.5, 15.5, 16) / 16
    local image = 2 * ramp + 3 * (1 - ramp):reshape { -1, 1 }
    local plate, block = meshes.load_fixture "plate-4.1", meshes.load_fixture "block-4.1"
    local x, y = meshes.get_coordinates(plate.centers)
    assert_close(x + 3 * y, plate:average_image(image), 0.03)
    assert_close(bgi.matmul(block.centers, bgi.tensor { 1, 3, 5 }),
      block:average_image(image + 5 * ramp:reshape { -1, 1, 1 }), 0.05)
    assert_close(bgi.ones { #plate.elements }, plate:average_image(bgi.ones { 3, 5 }))
    fields.assert_derivatives(function(pixels) return plate:average_image(pixels) end, bgi.rng(1):normal { 3, 5 })
    assert_raises("the image is 4, expected 2 axes", plate.average_image, plate, bgi.ones { 4 })
  end)

  it("are rasterized from elements, with a background outside the mesh", function()
    local square, disc = meshes.load_text(format_square()), bgi.disc_mesh { rings = 8 }
    local image = square:rasterize_field(bgi.tensor { 1, 2, 3, 4 }, { 5, 5 })
    assert.same({ 1, 2, 3, 4 }, { image:get(5, 3), image:get(3, 5), image:get(1, 3), image:get(3, 1) })
    local ones = bgi.ones { #disc.elements }
    assert.near(math.pi / 4, disc:rasterize_field(ones, { 60, 50 }, 0):mean():item(), 0.005)
    assert.equal(1, bgi.isnan(disc:rasterize_field(ones, { 8, 8 })):get(1, 1))
  end)
end)

describe("save_vtk", function()
  it("writes cells, and fields by node and by element", function()
    local directory <close> = shell.make_directory()
    local mesh, path = meshes.load_text(format_square(), 1), directory.path .. "/mesh.vtk"
    mesh:save_vtk(path, { ["cell area"] = mesh.volumes, position = mesh.nodes:transpose() })
    local bytes = directory:read "mesh.vtk"
    for _, expected in ipairs {
      "CELLS 4 16\n" .. (">i4i4i4i4"):pack(3, 0, 1, 4),
      "POINT_DATA 5\nVECTORS position double\n" .. (">dddddd"):pack(0, 0, 0, 1, 0, 0),
      "CELL_DATA 4\nSCALARS cell%20area double 1\nLOOKUP_TABLE default\n" .. (">d"):pack(0.25),
    } do
      assert.truthy(bytes:find(expected, 1, true))
    end
    assert_raises("'u' has 3 values, expected 5 by node or 4 by element", mesh.save_vtk, mesh, path,
      { u = bgi.ones { 3 } })
  end)
end)

describe("the manual's page on meshes", function()
  it("has examples that run", function()
    local printed = {}
    local globals = { bgi = bgi, print = function(value) printed[#printed + 1] = value end }
    assert(load(manual.extract_code "meshes.md", "=docs/meshes.md", "t", globals))()
    assert.near(0.25, printed[1]:item(), 2e-3)
    assert.same({ 15, 16 }, printed[2]:shape())
  end)
end)

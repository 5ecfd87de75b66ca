-- Figures of fields on meshes.

local bgi = require "bgi"
local fields = require "fields"
local meshes = require "meshes"
local panels = require "bgi.plot.panel"
local shell = require "shell"

local assert_close, assert_raises = fields.assert_close, fields.assert_error

-- Returns the coordinates of the centers of a panel's pixels, across and up.
local function get_pixel_centers(panel)
  local rows, columns = table.unpack(panel.image:shape())
  local left, right, bottom, top = table.unpack(panel.extent)
  return left + (right - left) * (bgi.arange(1, columns) - 0.5) / columns,
    top - (top - bottom) * (bgi.arange(1, rows):reshape { -1, 1 } - 0.5) / rows
end

describe("a panel of a field on a mesh", function()
  local disc, block = bgi.disc_mesh { rings = 6 }, meshes.load_fixture "block-4.1"

  it("shows each element's value, and NaN outside the mesh", function()
    local x, y = meshes.get_coordinates(disc.centers)
    local panel = panels.new("test", { mesh = disc, image = x + 2 * y })
    local expected = disc:rasterize_field(x + 2 * y, { 320, 320 })
    assert_close(bgi.isnan(expected), bgi.isnan(panel.image))
    assert.near(1 - math.pi / 4, bgi.isnan(panel.image):mean():item(), 0.01)
    local across, up = get_pixel_centers(panel)
    assert.is_true(bgi.abs(bgi.where(bgi.isnan(expected), 0, panel.image - across - 2 * up)):max():item() < 0.3)
  end)

  it("interpolates a quadratic field exactly, in a plane of a 3-D mesh", function()
    local x, y, z = meshes.get_coordinates(block.nodes)
    local panel = panels.new("test", { mesh = block, image = x * x + 3 * y * z, plane = { y = 0.3 } })
    local across, up = get_pixel_centers(panel)
    assert_close(across ^ 2 + 0.9 * up, panel.image)
    assert.same({ "x", "z", { 160, 320 } }, { panel.xlabel, panel.ylabel, panel.image:shape() })
  end)

  it("is drawn by plot.map, in the middle plane by default", function()
    local directory <close> = shell.make_directory()
    local heights = block.centers:slice({}, 3)
    bgi.plot.map(directory.path .. "/default.png", heights, { mesh = block })
    bgi.plot.map(directory.path .. "/middle.png", heights, { mesh = block, plane = { z = 0.5 } })
    assert.equal(directory:read "middle.png", directory:read "default.png")
  end)

  it("rejects invalid options", function()
    local function assert_rejected(message, options)
      assert_raises(message, panels.new, "test", options)
    end
    local values = bgi.ones { #block.elements }
    assert_rejected("expected 216 values by element or 469 by node", { mesh = disc, image = { 1, 2 } })
    assert_rejected("plane requires a 3-D mesh", { mesh = disc, image = disc.volumes, plane = { z = 0 } })
    assert_rejected("plane.x is 3, expected 0 to 2", { mesh = block, image = values, plane = { x = 3 } })
    assert_rejected("exactly one of x, y and z", { mesh = block, image = values, plane = { x = 1, y = 0.5 } })
    assert_rejected("extent conflicts with mesh", { mesh = block, image = values, extent = { 0, 1, 0, 1 } })
    assert_rejected("the mesh must come from", { image = values, plane = { x = 1 } })
  end)
end)

-- Meshes for the tests.

local bgi = require "bgi"
local shell = require "shell"

local meshes = {}

function meshes.load_fixture(name, order)
  return bgi.load_mesh(("tests/fixtures/meshes/%s.msh"):format(name), { order = order })
end

function meshes.load_text(text, order)
  local directory <close> = shell.make_directory()
  directory:write("test.msh", text)
  return bgi.load_mesh(directory.path .. "/test.msh", { order = order })
end

-- `nodes` and `elements` are the lines of a file of version 2.2.
function meshes.format_text(nodes, elements)
  local format = "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n%d\n%s\n$EndNodes\n$Elements\n%d\n%s\n$EndElements\n"
  return format:format(#nodes, table.concat(nodes, "\n"), #elements, table.concat(elements, "\n"))
end

-- The unit cube, with six tetrahedra in each of n^3 cells.
function meshes.make_cube(n, order)
  local nodes, elements, side = {}, {}, n + 1
  local x, y, z = 1, side, side * side
  for index = 0, side * side * side - 1 do
    local i, j, k = index % side, index // y % side, index // z
    nodes[index + 1] = ("%d %.17g %.17g %.17g"):format(index + 1, i / n, j / n, k / n)
    for _, steps in ipairs(math.max(i, j, k) < n and { { x, y }, { y, z }, { z, x } } or {}) do
      local first, last, face = index + 1, index + 1 + x + y + z, index + 1 + steps[1] + steps[2]
      elements[#elements + 1] = ("%d 4 0 %d %d %d %d"):format(#elements + 1, first, first + steps[1], face, last)
      elements[#elements + 1] = ("%d 4 0 %d %d %d %d"):format(#elements + 1, first, face, first + steps[2], last)
    end
  end
  return meshes.load_text(meshes.format_text(nodes, elements), order)
end

function meshes.get_coordinates(positions)
  local by_axis = positions:transpose()
  return by_axis[1], by_axis[2], #by_axis == 3 and by_axis[3] or by_axis[1] * 0
end

return meshes

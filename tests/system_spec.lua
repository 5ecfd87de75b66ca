local shell = require "shell"
local system = require "bgi.core.system"

describe("bgi.core.system", function()
  it("creates directories with their parents, and lists them in order without hidden files", function()
    local directory <close> = shell.make_directory()
    system.mkdir(directory.path .. "/b//deep/")
    directory:write("a", "")
    directory:write(".hidden", "")
    assert.is_true(system.writable(directory.path .. "/b/deep"))
    assert.same({}, system.list(directory.path .. "/b/deep"))
    assert.same({ "a", "b" }, system.list(directory.path))
  end)

  it("detects two paths of one file, and distinguishes a copy", function()
    local directory <close> = shell.make_directory()
    directory:write("file", "text")
    directory:write("copy", "text")
    directory:execute { "ln", "-s", "file", "link" }
    local function is_same_file(a, b)
      return system.same_file(directory.path .. "/" .. a, directory.path .. "/" .. b)
    end
    assert.same({ true, false, false },
      { is_same_file("./file", "link"), is_same_file("file", "copy"), is_same_file("gone", "gone") })
  end)
end)

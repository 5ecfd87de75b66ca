local bgi = require "bgi"
local inference = require "inference"
local shell = require "shell"

local function load_text(text, name)
  local directory <close> = shell.make_directory()
  directory:write("grid.gslib", text)
  return (bgi.load(directory.path .. "/grid.gslib", { name = name }))
end

local RECORDS = "1\n2\n3\n4\n5\n6\n"

describe("a GSLIB file", function()
  it("has x on the last axis, wherever the header states the size", function()
    for _, header in ipairs { "3 2 1\n1\n", "channels (3x2x1)\n1\n", "SGSIM\n 1 3 2 1 0.5 0.5 0.5 1 1 1 1\n" } do
      assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, load_text(header .. "facies\n" .. RECORDS):totable())
    end
    assert.same({ { { 1, 2 } }, { { 3, 4 } }, { { 5, 6 } } }, load_text("2 1 3\n1\nk\n" .. RECORDS):totable())
  end)

  it("gives realizations as a batch, and records without a size as a vector", function()
    assert.same({ 2, 1, 3 }, load_text("3 1 1\n1\nk\n" .. RECORDS):shape())
    assert.same({ 1, 2, 3, 4, 5, 6 }, load_text("well data\n1\nk\n" .. RECORDS):totable())
  end)

  it("gives several variables by name, with NaN for the missing codes", function()
    local text = "\u{FEFF}2 2 1\r\n2\r\nlog k \r\nphi\r\n"
      .. "1.5D+01\t-999.000\r\n -2 -9966699\r\n3 -1.0e21\r\n4 .25\r\n\r\n"
    assert.same({ { 15, -2 }, { 3, 4 } }, load_text(text)["log k"]:totable())
    assert.same({ { 1, 1 }, { 1, 0 } }, bgi.isnan(load_text(text, "phi")):totable())
  end)

  it("is rejected with the cause if it is damaged", function()
    for text, message in pairs {
      ["4 2 1\n1\nk\n" .. RECORDS] = "6 records, expected 8 for its grid of 4x2x1",
      ["t\n1 3 2 1 0 0 0 1 1 1 2\nk\n" .. RECORDS] = "6 records, expected 12",
      ["t\nk\n" .. RECORDS] = "line 2 is 'k', expected the number",
      ["t\n1\n" .. RECORDS] = "line 3 is '1', expected a new variable name",
      ["t\n2\na\na\n1 2\n"] = "line 4 is 'a', expected a new variable name",
      ["t\n2\na\nb\n1 2\n3\n"] = "line 6 has 1 values, expected 2",
      ["t\n1\na\n1,500\n"] = "line 4 has '1,500', expected a number",
      ["t\n1\na\n"] = "no records",
    } do
      inference.assert_error(message, load_text, text)
    end
  end)
end)

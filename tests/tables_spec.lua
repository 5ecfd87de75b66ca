local bgi = require "bgi"
local fixtures = require "fixtures"

local get_directory, get_path, load_bytes, assert_load_fails = fixtures.set_up_directory()

-- As JSON, in which NaN is null.
local function load_as_json(text, options)
  return bgi.json.encode(load_bytes("a.csv", text, options))
end

local function encode_utf16(text)
  return "\xFF\xFE" .. text:gsub(".", "%0\0")
end

describe("a table", function()
  for name, text in pairs {
    ["commas"] = "0.5,-2,1234.5\n3,0.001,4\n",
    ["spaces, aligned, and no last newline"] = "  0.5     -2  1234.5\n    3  1e-03       4",
    ["tabs and spaces mixed"] = "0.5 -2\t1234.5\n3\t0.001 4\n",
    ["commas and spaces"] = "0.5, -2, 1234.5\n3,\t0.001,\t4\n",
    ["bars"] = "0.5|-2|1234.5\n3|0.001|4\n",
    ["semicolons and decimal commas"] = "0,5;-2;1234,5\n3;0,001;4\n",
    ["tabs and decimal commas"] = "0,5\t-2\t1234,5\n3\t0,001\t4\n",
    ["spaces and decimal commas"] = "0,5 -2 1234,5\n3 0,001 4\n",
    ["quoted decimal commas"] = '"0,5",-2,"1234,5"\n3,"0,001",4\n',
    ["grouped thousands"] = '0.5,-2,"1,234.5"\n3,0.001,4\n',
    ["German thousands"] = "0,5;-2;1.234,5\n3;0,001;4\n",
    ["typeset numbers"] = "0,5;\u{2212}2;1\u{202F}234,5\n+3;1,0E-3;4\n",
    ["Fortran's exponents"] = ".5 -2. 1.2345D+03\n3 1d-3 4\n",
    ["a byte-order mark and CRLF"] = "\u{FEFF}0.5,-2,1234.5\r\n3,0.001,4\r\n",
    ["CR alone"] = "0.5,-2,1234.5\r3,0.001,4\r",
    ["UTF-16"] = encode_utf16 "0.5\t-2\t1234.5\r\n3\t0.001\t4\r\n",
    ["a title, a header and units"] = "Run 7, 2024-05-01;;\n\nx;y;z\nmm;\xB5m;K\n0,5;-2;1234,5\n3;0,001;4\n",
    ["an instrument's settings and a footer"] = "Gain,2.5\n[Data]\n0.5,-2,1234.5\n3,0.001,4\nEnd of data\n",
    ["comments"] = "# 1 2\n% x y z\n0.5 -2 1234.5\n# more\n3 0.001 4\n",
    ["empty rows and columns"] = ",,,,\n,0.5,-2,1234.5,\n\n,,,,\n,3,0.001,4,\n",
    ["a repeated header"] = "x,y,z\n0.5,-2,1234.5\nx,y,z\n3,0.001,4\n",
    ["a declared delimiter"] = "sep=;\n0,5;-2;1234,5\n3;0,001;4\n",
    ["the labels of pandas"] = ",0,1,2\n0,0.5,-2,1234.5\n1,3,0.001,4\n",
    ["the labels of R"] = '"","V1","V2","V3"\n"1",0.5,-2,1234.5\n"2",3,0.001,4\n',
  } do
    it("with " .. name .. " gives the clean file's numbers", function()
      assert.equal("[[0.5,-2.0,1234.5],[3.0,0.001,4.0]]", load_as_json(text))
    end)
  end

  it("gives NaN for missing cells, and a vector for one column or row", function()
    assert.equal("[[null,1.0,null],[2.0,null,3.0],[null,null,null]]", load_as_json ",1,\n2,,3\n#N/A,NA,nan\n")
    assert.equal("[[1.0,null],[2.0,null]]", load_as_json "x,y\n1,\n2,\n")
    assert.equal("[1.5,2.0]", load_as_json "y\n1,5\n2\n")
    assert.equal("[1.0,2.0,3.0]", load_as_json "1,2,3\n")
    assert.equal("[[1.0,5.0],[2.0,25.0]]", load_as_json "x,y\n1,5\n2,25\n")
  end)

  it("that is ambiguous is rejected with the line, the value and the fix", function()
    assert_load_fails("line 1: '1,5' may be two numbers or one with a decimal comma.*sep=,", "a.csv", "1,5\n2,25\n")
    assert.equal("[[1.0,5.0],[2.0,25.0]]", load_as_json "sep=,\n1,5\n2,25\n")
    assert.equal("[1.5,2.25]", load_as_json "sep=;\n1,5\n2,25\n")
    assert.equal("[1.5,2.25]", load_as_json("1,5\n2,25\n", { decimal = "," }))
    assert_load_fails("'1,234' on line 2 may have a decimal mark or a thousands separator.*decimal =", "a.csv",
      "1;2\n1,234;5\n")
    assert_load_fails("'1.234' on line 1 may have", "a.csv", "1.234;5\n")
    assert.equal("[1234.0,5.0]", load_as_json("1.234;5\n", { decimal = "," }))
    assert_load_fails("'1.5' on line 1 has a decimal point but '2,5' on line 2 a decimal comma", "a.csv",
      "1.5;1\n2,5;1\n")
    assert_load_fails("line 1 counts 0, 1, ... and may be column labels or data.*skip = 1", "a.csv", "0,1,2\n1.5,2,3\n")
    assert.equal("[1.5,2.0,3.0]", load_as_json("0,1,2\n1.5,2,3\n", { skip = 1 }))
  end)

  it("never loses a damaged row silently", function()
    assert_load_fails("line 1, column 2: 'abc' is not a number", "a.csv", "1.5,abc,3\n4,5,6\n")
    assert_load_fails("line 1 has both text and numbers", "a.csv", "l.5,2\n4.5,5\n")
    assert_load_fails("line 2 has both text and numbers", "a.csv", "y\nabout 0.5\n1.5\n")
    assert_load_fails("line 3, column 1: '#DIV/0!'", "a.csv", "1.5,2\n\n#DIV/0!,5\n")
    assert_load_fails("line 2, column 1: 'Total'", "a.csv", "1.5,2\nTotal,2\n")
    assert_load_fails("line 2, column 1: '0x10'", "a.csv", "1.5,2\n0x10,2\n")
    assert_load_fails("line 2 has 2 cells but line 1 has 3", "a.txt", "1 2 3\n4 5\n")
    assert_load_fails("no row of numbers", "a.csv", "x,y\n")
    assert_load_fails("save the sheet as CSV", "a.xlsx", "PK")
  end)

  it("gives its columns by name, text included", function()
    get_directory():write("a.csv",
      'Fires\n;name;when;area\n;;UTC;km2\n0;"Oak; ""north""";2022-07-22;52,5\n1;Bobcat;2020-09-06;\n')
    local expected = '{"area":[52.5,null],"name":["Oak; \\"north\\"","Bobcat"],"when":["2022-07-22","2020-09-06"]}'
    assert.equal(expected, bgi.json.encode(bgi.io.columns(get_path "a.csv")))
  end)

  it("is written so that it reads back exactly", function()
    local rng = bgi.rng(2)
    for _, name in ipairs { "a.csv", "a.tsv", "a.txt" } do
      for _, tensor in ipairs { rng:normal { 4, 3 }, rng:normal { 5 }, fixtures.make_ramp { 3, 2 } } do
        bgi.save(get_path(name), tensor)
        assert.same(tensor:totable(), bgi.load(get_path(name)):totable())
      end
    end
    bgi.save(get_path "a.csv", { x = { 1, 0 / 0 }, ["y, mm"] = bgi.tensor { 0.1, -math.huge } })
    assert.equal('x,"y, mm"\n1.0,0.1\nnan,-inf\n', get_directory():read "a.csv")
  end)
end)

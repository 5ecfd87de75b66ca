-- No row, column or name of a text table is dropped or added silently.

local bgi = require "bgi"
local fixtures = require "fixtures"

local get_directory, get_path = fixtures.set_up_directory()

-- `expected` is the result as JSON, in which NaN is null, or a pattern of the error.
local function define_cases(read_table, cases)
  for _, case in ipairs(cases) do
    local description, text, expected, options = table.unpack(case)
    it(description, function()
      get_directory():write("a.csv", text)
      local is_read, result = pcall(read_table, get_path "a.csv", options)
      if expected:find "^[[{]" then
        assert.equal(expected, is_read and bgi.json.encode(result):gsub("%.0%f[%D]", "") or result)
      else
        assert.matches(expected, is_read and bgi.json.encode(result) or result)
      end
    end)
  end
end

local LONG = ("1.5,2.5\n"):rep(40)
local NAN_ROW = "a,b\n1.5,2.5\n,\n3.5,4.5\n"

describe("bgi.load", function()
  define_cases(bgi.load, {
    { "keeps pandas' NaN in one column", 'y\n""\n1.5\n""\n3.5\n""\n', "[null,1.5,null,3.5,null]" },
    { "rejects an empty row within the data", NAN_ROW, "line 3 is empty and may be.*empty = " },
    { "keeps an empty row on request", NAN_ROW, "[[1.5,2.5],[null,null],[3.5,4.5]]", { empty = "nan" } },
    { "skips an empty row on request", NAN_ROW, "[[1.5,2.5],[3.5,4.5]]", { empty = "skip" } },
    { "rejects an empty first row", ",\n1.5,2.5\n3.5,4.5\n", "line 1 is empty" },
    { "rejects an empty row below the header", "a\tb\n\t\n1.5\t2.5\n", "line 2 is empty" },
    { "rejects one empty last row", "a,b\n1.5,2.5\n,\n", "line 3 is empty" },
    { "rejects an empty row in a long file", LONG .. ",\n" .. LONG, "line 41 is empty" },
    { "skips a spreadsheet's unused rows", "a,b\n1.5,2.5\n,\n,\n", "[1.5,2.5]" },
    { "rejects a blank line in one column", ("1.5\n"):rep(5) .. "\n2.5\n", "line 6 is empty" },
    { "skips blank lines in several columns", "1.5,2\n\n3,4\n\n", "[[1.5,2],[3,4]]" },
    { "skips double spacing and comments", "1.5\n\n2.5\n# note\n3.5\n\n", "[1.5,2.5,3.5]" },
    { "does not crop a masked field", ",,,\n,1.5,,\n,2.5,3.5,\n,,,\n", "column 1 is empty" },
    { "keeps empty columns on request", ",1.5,\n,2.5,\n", "[[null,1.5,null],[null,2.5,null]]", { empty = "nan" } },
    { "keeps a named empty column", ",a,b\n,,1.5\n,,2.5\n", "[[null,1.5],[null,2.5]]" },
    { "rejects the name of an unnamed Series", "0\n1.5\n2.5\n3.5\n4.5\n", "line 1 .* column labels or data" },
    { "keeps a first zero among integers", "0\n0.5\n1\n", "[0,0.5,1]" },
    { "rejects default labels above integers", "0,1,2\n7,3,9\n", "line 1 .* column labels or data" },
    { "rejects years above decimals", "2019,2020\n" .. LONG, "line 1 .* column labels or data" },
    { "keeps such a row on request", "450,550\n1.5,2.5\n", "[[450,550],[1.5,2.5]]", { skip = 0 } },
    { "keeps small integers in a small matrix", "1,2\n3.5,4.5\n", "[[1,2],[3.5,4.5]]" },
    { "rejects a short damaged first row", "a,b,c\n1.5,x\n3,4,5\n", "line 2 .* damaged data" },
    { "rejects a short censored last row", "a,b\n1.5,2\n<5\n", "line 3 has 1 cells" },
    { "does not take an error value for a comment", "1.5;2\n#NV;3\n", "line 2, column 1: '#NV'" },
    { "rejects coordinates around a grid", ",0.1,0.2,0.3\n5,1.5,2,3\n", "line 1 .* column labels or data" },
    { "skips quoted numeric names", '"450","550"\n1.5,2.5\n', "[1.5,2.5]" },
    { "keeps quoted data", '"550","450"\n"1.5","2.5"\n', "[[550,450],[1.5,2.5]]" },
    { "skips names with units", "450nm,550nm\n1.5,2.5\n", "[1.5,2.5]" },
    { "skips units", "rate,ratio\n1/s,-\n1.5,2.5\n", "[1.5,2.5]" },
    { "rejects a censored first value", "concentration\n<5\n15\n25\n", "line 2 .* damaged data: '<5'" },
    { "rejects a censored first row", "a,b\n<5,>9\n1.5,2\n", "line 2 .* damaged data" },
    { "rejects a marker as the first value", "y\nmissing\n1.5\n", "line 2 .* damaged data" },
    { "rejects damaged rows above the data", "a,b,c\n1,x,x\nx,x,x\n1,2,3\n", "line 2 .* damaged data" },
    { "rejects an unclosed quote", '1.5,2\n3.5,4\n"note\n5.5,6\n7.5,8\n', "line 3 opens a quote" },
    { "skips an index that was saved twice", "Unnamed: 0,a\n0,1.5\n1,2.5\n", "[1.5,2.5]" },
    { "skips the row names of write.table", '"a" "b"\n"1" 1.5 2\n"2" 3 4\n', "[[1.5,2],[3,4]]" },
    { "rejects a filtered index", ",a,b\n3,1.5,2\n7,3,4\n", "column 1 has no name" },
    { "rejects a filtered index below default labels", ",0,1\n3,1.5,2\n7,3,4\n", "column 1 has no name" },
  })
end)

describe("bgi.io.columns", function()
  define_cases(bgi.io.columns, {
    { "keeps a sparse first row", "n,a,b,c\nx,1,,\ny,2,3,4\n", '{"a":[1,2],"b":[null,3],"c":[null,4],"n":["x","y"]}' },
    { "keeps a first row without numbers", "n,a\nx,\ny,2.5\n", '{"a":[null,2.5],"n":["x","y"]}' },
    { "keeps labels that start with #", "id,a\n#1,1.5\n# note\nA3,3.5\n", '{"a":[1.5,3.5],"id":["#1","A3"]}' },
    { "skips commented-out numbers", "a,b\n#1,1.5\n2,3.5\n", '{"a":[2],"b":[3.5]}' },
    { "reads a name that starts with #", "#,a\n1,1.5\n", '{"#":[1],"a":[1.5]}' },
    { "reads the header of numpy.savetxt", "# x y\n1 1.5\n2 2.5\n", '{"x":[1,2],"y":[1.5,2.5]}' },
    { "reads years as names", "Rain,,\nsite,2019,2020\nA,1.5,2.5\n", '{"2019":[1.5],"2020":[2.5],"site":["A"]}' },
    { "rejects a first row of data", "A,1\nB,2\nC,3\n", "line 1 has numbers and may be names or data" },
    { "takes the header after `skip`", "A,1\nB,2\n", '{"1":[2],"A":["B"]}', { skip = 0 } },
    { "skips settings above the header", "Gain,2.5\nx,y\n1,2.5\n", '{"x":[1],"y":[2.5]}' },
    { "skips a title as wide as the table", "Site, north\n\nx,y\n1,2.5\n", '{"x":[1],"y":[2.5]}' },
    { "keeps every row of text", "a,b\nx,\ny,z\n", '{"a":["x","y"],"b":["","z"]}' },
    { "keeps unnamed labels", ",a\nx,1.5\ny,2.5\n", '{"a":[1.5,2.5],"column_1":["x","y"]}' },
    { "reads write.table", '"a" "b"\n"1" 1.5 2\n"2" 3 4\n', '{"a":[1.5,3],"b":[2,4]}' },
    { "keeps a cell of several lines", 'n,a\n"x\ny",1.5\n', '{"a":[1.5],"n":["x\\ny"]}' },
    { "skips a repeated header", "n,a\nx,1.5\nn,a\ny,2.5\n", '{"a":[1.5,2.5],"n":["x","y"]}' },
    { "keeps pandas' NaN in one column", 'y\n1.5\n""\n3.5\n', '{"y":[1.5,null,3.5]}' },
    { "reads a spreadsheet's errors as NaN", "a,b\n1.5,#DIV/0!\n#REF!,2\n", '{"a":[1.5,null],"b":[null,2]}' },
    { "keeps them in a column of text", "n,a\nx,1.5\n#REF!,2\n", '{"a":[1.5,2],"n":["x","#REF!"]}' },
    { "rejects an empty row of numbers", NAN_ROW, "line 3 is empty" },
    { "rejects a row that may be units", "n,a\nx,pending\ny,2.5\n", "line 2 .* may be units or data" },
    { "rejects a total", "n,a\n" .. ("x,1.5\n"):rep(40) .. "Total,60\n", "line 42 is labeled 'Total'" },
    { "rejects a note", "n,a\nx,1.5\nSource: survey,\n", "line 3 .* may be a note or data" },
  })
end)

describe("a saved table", function()
  for _, extension in ipairs { "csv", "tsv", "txt" } do
    local name = "a." .. extension

    it("reads back from " .. name .. " with any column names", function()
      local names = { "450", "1.5", "-20", "nan", "NA", "0", "=1+1", "@x", "'=x", "#", "a b", "a;b", "<5", 'a"', "nd" }
      for index, first_name in ipairs(names) do
        for _, other_name in ipairs { first_name, "z", names[index % #names + 1] } do
          local columns = { [first_name] = { 1.5, 2, 3 }, [other_name] = { 1.5, 2, 3 } }
          bgi.save(get_path(name), columns)
          assert.equal(3, #bgi.load(get_path(name)), first_name)
          local actual = {}
          for key, values in pairs(bgi.io.columns(get_path(name))) do
            actual[key] = values:totable()
          end
          assert.same(columns, actual)
        end
      end
    end)

    it("reads back from " .. name .. " with values that resemble labels or gaps", function()
      local nan, inf = 0 / 0, math.huge
      for _, values in ipairs {
        { 0, 1.5, 2.5 },
        { nan, 1, nan },
        { { 0, 1, 2 }, { 1.5, 2.5, 3.5 } },
        { { nan, nan }, { nan, nan } },
        { { -inf, inf }, { inf, nan } },
        { { nan, nan }, { 1.234, 5e300 }, { nan, nan } },
      } do
        bgi.save(get_path(name), values)
        assert.equal(tostring(bgi.tensor(values)), tostring(bgi.load(get_path(name))))
      end
    end)
  end

  it("has no name that a spreadsheet would evaluate", function()
    bgi.save(get_path "a.csv", { ["=1+1"] = { 1 }, ["@x"] = { 2 } })
    assert.equal("\"'=1+1\",\"'@x\"\n1.0,2.0\n", get_directory():read "a.csv")
  end)
end)

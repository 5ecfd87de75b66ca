local annotations = require "bgi.cli.annotations"
local bgi = require "bgi"
local complete = require "bgi.cli.complete"
local shell = require "shell"

local function get_help_text(subject)
  return shell.bgi({ "-e", ("help(%s)"):format(subject) }).out
end

describe("help", function()
  it("lists the library, without its internal modules", function()
    local text = get_help_text ""
    assert.matches("\n  bgi.random +[%w_ ]*seed", text)
    assert.not_matches("bgi.check ", text)
  end)

  it("explains a function and its options, by value or by name", function()
    assert.matches('^bgi.compile%(f, options%?%) %-> bgi.Compiled\n.*%.precision%? +"float32"',
      get_help_text "bgi.compile")
    assert.equal(get_help_text "bgi.compile", get_help_text "'compile'")
  end)

  it("explains modules, objects and methods", function()
    assert.matches("bgi.random.seed +Sets the seed", get_help_text "bgi.random")
    assert.matches("^bgi.Tensor\n.*tensor:sum +The sum", get_help_text "bgi.ones { 2 }")
    assert.matches("^bgi.Progress\n.*progress:finish", get_help_text "bgi.progress('', 1)")
    assert.matches("^tensor:sum%(axes%?%)", get_help_text "bgi.ones { 2 }.sum")
  end)

  it("explains a script's own function", function()
    local text = "---Doubles.\n---@param x number any size\nlocal function twice(x) end\nrequire 'bgi'.help(twice)"
    assert.equal("twice(x)\n  Doubles.\n\n  x  number -- any size\n",
      shell.bgi({ "s.lua", files = { ["s.lua"] = text } }).out)
  end)

  it("suggests a name", function()
    assert.error_matches(function() bgi.help "compiel" end, "did you mean 'compile'")
    assert.error_matches(function() return bgi.tensro end, "bgi has no 'tensro' %(did you mean 'tensor'")
  end)

  it("has a summary for every function of bgi", function()
    for name, value in pairs(bgi) do
      assert(type(value) ~= "function" or annotations.find_doc(value).text ~= "", name .. " has no summary")
    end
  end)

  it("omits private types", function()
    local api = require "bgi.cli.api"
    local function count_types(includes_private)
      local entry = { doc = { lines = { "---@return bgi.SparsePattern" } } }
      return #api.list_types({ entry }, includes_private)
    end
    assert.equal(0, count_types(false))
    assert.is_true(count_types(true) > 0)
    assert.error_matches(function() bgi.help "SparsePattern" end, "no function, module or type is named")
  end)
end)

describe("completion", function()
  local environment = { bgi = bgi, t = bgi.ones { 2 }, rng = bgi.rng(1) }

  for text, insertion in pairs {
    ["x = bgi.linsp"] = "ace",
    ["print(t:resh"] = "ape",
    ["rng:unif"] = "orm",
    ["bgi.compile(f(1), { dev"] = "ice = ",
    ["bgi.compile(f, { device = '{', "] = "precision = ",
    ["bgi.compile(f, { device = bgi.linsp"] = "ace",
    ["{ rn"] = "g",
  } do
    it("completes " .. text, function()
      assert.equal(insertion, (complete(text, environment)))
    end)
  end
end)

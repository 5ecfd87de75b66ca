local shell = require "shell"

describe("the REPL on a pipe", function()
  it("prints expressions, and keeps globals, locals and the last result", function()
    assert.equal("3\tnil\n6\n", shell.bgi({ input = "x = 1\nlocal y = 2\nx + y, nil\n_ * 2\n" }).out)
  end)

  it("reads lines until a statement or an expression is complete", function()
    assert.equal("1\n2\n{ a = 3 }\n", shell.bgi({ input = "for i = 1, 2 do\nprint(i)\nend\n{ a = 1 +\n2 }\n" }).out)
  end)

  it("continues after an error, and reports it in its status", function()
    local result = shell.bgi { input = "error 'no'\n)\n5\nprint(" }
    assert.equal("5\n", result.out)
    assert.matches("^input:1: no\ninput:1: unexpected symbol near '%)'\ninput:1: .* near <eof>\n$", result.err)
    assert.equal(1, result.status)
  end)

  it("prints a table that contains itself, and the start of a long one", function()
    local result = shell.bgi { input = "t = { 'a' } t.t = t\nt\n{ ('x'):rep(99):byte(1, -1) }\n" }
    assert.matches('{ "a", t = { "a", t = { "a", t = { ... } } } }\n', result.out, 1, true)
    assert.matches("... 59 more", result.out, 1, true)
  end)

  it("lets a name shadow a standard global without breaking the library", function()
    local input = "type = 1\nlocal math = 2\nbgi.progress('', 1):update(1)\n{ type, math }"
    assert.equal("{ 1, 2 }\n", shell.bgi({ input = input }).out)
  end)

  it("has a script's top-level locals after -i, even when the script fails", function()
    local files = { ["s.lua"] = "local a = 1\ndo local inner = 2 end\nassert(not ...)\nlocal last = 3" }
    assert.equal("1\tnil\t3\n", shell.bgi({ "-i", "s.lua", files = files, input = "a, inner, last" }).out)
    assert.equal("1\tnil\tnil\n", shell.bgi({ "-i", "s.lua", "x", files = files, input = "a, inner, last" }).out)
  end)
end)

describe("the REPL in a terminal", function()
  local function start_repl()
    local directory = shell.make_directory()
    directory:terminal {}
    directory:expect "\n>$"
    return directory
  end

  it("edits lines, UTF-8 included, and continues unfinished ones", function()
    local repl <close> = start_repl()
    repl:type("'éè'", "Left", "BSpace", "C-a", "#", "C-e", " +", "Enter")
    repl:expect "\n>>$"
    repl:type("40", "Enter")
    repl:expect "\n42\n>$"
  end)

  it("exits on Ctrl-D, and remembers its history in the next session", function()
    local repl <close> = start_repl()
    repl:type("6 * 7", "Enter")
    repl:expect "\n42\n>$"
    repl:type "C-d"
    repl:expect "status 0$"
    repl:terminal {}
    repl:expect "exits.\n>$"
    repl:type("Up", "Enter")
    repl:expect "\n42\n>$"
  end)

  it("completes names and fields, and lists the choices", function()
    local repl <close> = start_repl()
    repl:type("thing = { alpha_one = 1, alpha_two = 2 }", "Enter")
    repl:expect "}\n>$"
    repl:type("thi", "Tab", ".a", "Tab", "Tab")
    repl:expect "\nalpha_one +alpha_two\n> thing.alpha_$"
    repl:type("t", "Tab", "Enter")
    repl:expect "\n2\n>$"
  end)

  it("completes the keys of options, on a later line too", function()
    local repl <close> = start_repl()
    repl:type("bgi.compi", "Tab", "(print, {", "Enter")
    repl:expect "> bgi.compile%(print, {\n>>$"
    repl:type("prec", "Tab", "1")
    repl:expect ">> precision = 1$"
  end)

  it("discards the line or interrupts the call on Ctrl-C, and keeps the state", function()
    local repl <close> = start_repl()
    repl:type("local retained = 42 print('going') while true do end", "Enter")
    repl:expect "\ngoing$"
    repl:type "C-c"
    repl:expect "interrupted\n>$"
    repl:type("if half", "Enter")
    repl:expect ">>$"
    repl:type "C-c"
    repl:expect "\n>$"
    repl:type("retained", "Enter")
    repl:expect "\n42\n>$"
  end)
end)

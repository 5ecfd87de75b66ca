-- Uses files, commands and clocks as a script would. Every rank checks its results, and the spec checks the files.

local bgi = require "bgi"
local system = require "bgi.core.system"

local log <close> = assert(io.open("log.txt", "a"))
log:write("1 2\n", "second\n"):flush()
assert(os.execute "echo third >> log.txt")
local lines = {}
for line in io.lines "log.txt" do
  lines[#lines + 1] = line
end
assert(table.concat(lines, "|") == "1 2|second|third")
io.input "log.txt"
assert(select(2, io.read("n", "n")) == 2 and io.input():seek "end" == 17)
assert(not io.open "absent.txt" and not pcall(bgi.save, "log.txt/x.npy", { 1 }))

io.output "made.lua"
io.write "return 42"
io.close()
io.output(io.stdout)
assert(dofile "made.lua" == 42 and require "module" == "found")

-- The ranks have different cache directories, and only that of rank 0 is used.
local cached = system.cache_dir() .. "/cached.npy"
bgi.save(cached, { 1, 2, 3 })
assert(bgi.load(cached):sum():item() == 6 and os.remove(cached) and not system.exists(cached))

-- A compiled function notices arguments that differ between ranks.
local pipe <close> = assert(io.popen "echo $$")
bgi.compile(bgi.tanh)(bgi.each(bgi.tensor { os.clock(), system.now(), pipe:read "n", math.random() }))

local function get_child_rank_count()
  local child <close> = assert(io.popen(("'%s' -e 'print(bgi.cluster.ranks())'"):format(arg[-1])))
  return child:read "n"
end
for _, count in bgi.cluster.each(2, get_child_rank_count) do
  assert(count == 1)
end

local ok, message = pcall(function()
  for _ in bgi.cluster.each(5, function(i) return assert(i ~= 5, "the last item") end) do end
end)
assert(not ok and message:find "the last item")

local fields, is_drawn = bgi.dataset(40, function() return { math.random() } end):fields(), {}
for _, field in ipairs(fields:totable()) do
  assert(not is_drawn[field[1]], "two ranks drew the same field")
  is_drawn[field[1]] = true
end

print(io.read "l" == nil and io.stdin:read "l", bgi.cluster.ranks(), system.threads())
io.stderr:write "progress\n"

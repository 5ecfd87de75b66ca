-- Times every feature beside its fastest peer, and prints a Markdown table with the worst ratio first.
-- The peers run first, and write each case's inputs, times and answer to a directory.
-- Cases are in cases/ and peers/cases/.

local bgi = require "bgi"
local check = require "bgi.util.check"
local timing = require "timing"

local opt = bgi.options {
  { "CASE...", "Lua patterns for the cases to run, such as files.csv or ^networks (all)" },
  reuse = { false, "keep the peers' last times, where there are any" },
  seconds = { 0.15, "how long to repeat each case", kind = "nonnegative" },
  out = { "build/bench", "the directory for inputs and the peers' times" },
}

---A case prepares its work from its inputs. The work may return tensors or scalars, which together are its answer.
---@alias bench.Case fun(inputs: table<string, any>): function

---@type table<string, bench.Case>
local cases = {}
for _, family in ipairs { "tensors", "algebra", "files", "data", "figures", "networks", "models", "commands" } do
  for name, case in pairs((require("cases." .. family))) do
    cases[family .. "." .. name] = timing.is_chosen(family .. "." .. name, opt) and case or nil
  end
end
local names = check.get_sorted_keys(cases)
local directory = ("%s/threads-%d"):format(opt.out, opt.threads)
assert(names[1], "no case matches")

local function run_peers()
  local runner = arg[0]:gsub("[^/]*$", "peers/run", 1)
  local arguments = { runner, "--cases", directory, "" .. opt.threads, "" .. opt.seconds }
  for _, name in ipairs(names) do
    local has_times = require("bgi.core.system").exists(("%s/%s/peers.json"):format(directory, name))
    arguments[#arguments + 1] = not (opt.reuse and has_times) and name or nil
  end
  if arguments[6] then
    bgi.progress.note("timing the peers in %d cases", #arguments - 5)
    timing.run_program(arguments)
  end
end

---@param name string
---@param inputs table<string, any>
---@param ... any bgi's answer
local function check_answer(name, inputs, ...)
  local parts = {}
  for i, part in ipairs { ... } do
    parts[i] = bgi.tensor(part, "float64"):reshape { -1 }
  end
  local distance = ((bgi.concat(parts) - inputs.answer):norm() / inputs.answer:norm()):item()
  assert(distance <= inputs.tolerance, ("%s: the answer is %g from the peer's"):format(name, distance))
end

---@param name string
---@return table row
local function run_benchmark(name)
  local peers = bgi.load(("%s/%s/peers.json"):format(directory, name))
  local inputs = bgi.load(("%s/%s/inputs.npz"):format(directory, name))
  for key, value in pairs(peers.settings) do
    inputs[key] = value
  end
  local row = { name = name, about = peers.about, peer_seconds = math.huge, checked = peers.answered }
  local work = cases[name](inputs)
  for peer, seconds in pairs(peers.times) do
    if seconds < row.peer_seconds then
      row.peer, row.peer_seconds = peer, seconds
    end
  end
  local answer = { work() }
  if peers.answered then
    check_answer(name, inputs, table.unpack(answer))
  end
  row.bgi_seconds = timing.measure_min_seconds(work, opt.seconds)
  row.ratio = row.peer_seconds / row.bgi_seconds
  return row
end

run_peers()
local rows, progress = {}, bgi.progress("bgi", #names)
for i, name in ipairs(names) do
  collectgarbage()
  rows[i] = run_benchmark(name)
  progress:update(i, name)
end
progress:finish()
table.sort(rows, function(a, b) return a.ratio < b.ratio end)

print "| case | work | bgi, ms | fastest peer, ms | | ratio |\n|---|---|--:|--:|---|--:|"
local log_ratio_sum, slower_count, checked = 0, 0, 0
for _, row in ipairs(rows) do
  local line = "| %s | %s | %.3g | %.3g | %s | %.2f |"
  print(line:format(row.name, row.about, 1e3 * row.bgi_seconds, 1e3 * row.peer_seconds, row.peer, row.ratio))
  log_ratio_sum = log_ratio_sum + math.log(row.ratio)
  slower_count, checked = slower_count + (row.ratio < 1 and 1 or 0), checked + (row.checked and 1 or 0)
end
local mean, median = math.exp(log_ratio_sum / #rows), rows[(#rows + 1) // 2].ratio
local summary = "\nOf %d ratios, the geometric mean is %.2f, the median %.2f, and %d are below 1."
print(summary:format(#rows, mean, median, slower_count))
print(("Threads: %d. Results verified to be equal: %d."):format(opt.threads, checked))

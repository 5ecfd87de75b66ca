-- NUTS on four posteriors of posteriordb: the distance from the reference, and effective draws per gradient.
-- BGI_DATA names the directory that holds posteriordb/. bench/oracles/posteriordb.py gives NumPyro's figures.

local bgi = require "bgi"
local posteriordb = require "tests.posteriordb"

local opt = bgi.options { seeds = { 5, "runs of each posterior" } }
local directory = os.getenv "BGI_DATA" or error "set BGI_DATA to the directory that holds posteriordb/"

for _, name in ipairs(posteriordb.names) do
  local efficiencies, worst, trusted = {}, 0, 0
  for run = 1, opt.seeds do
    local fit, distance, efficiency = posteriordb.run(directory, name, opt.seed + run - 1)
    efficiencies[run], worst, trusted = efficiency, math.max(worst, distance), trusted + (fit.trusted and 1 or 0)
  end
  table.sort(efficiencies)
  local line = "%-42s bgi %.4f   at most %.1f Monte Carlo errors off, %d of %d trusted"
  print(line:format(name, efficiencies[(opt.seeds + 1) // 2], worst, trusted, opt.seeds))
end

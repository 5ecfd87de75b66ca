-- Whole commands, from the start of the process. bench/peers/cases/commands.py has the peers' scripts.

local system = require "bgi.core.system"
local timing = require "timing"

local SCRIPTS = {
  start = "",
  convert = [[bgi.save(path .. ".npy", bgi.load(path))]],
  draw = [[bgi.plot.map(path .. ".png", bgi.load(path))]],
  solve = [[
    local data, noise = bgi.load(path), bgi.noise.gaussian { sd = 0.5 }
    local shape = data:shape()
    local prior = { latent = data:count(), shape = shape, field = function(_, z) return z:reshape(shape) end }
    local posterior = bgi.posterior { prior = prior, forward = bgi.tanh, noise = noise, data = data }
    posterior:sample({ method = "nuts", draws = 300 }):save(path .. ".out")
  ]],
}

---@type table<string, bench.Case>
local cases = {}

for name, script in pairs(SCRIPTS) do
  cases[name] = function(inputs)
    local preamble = "local bgi, path = require 'bgi', %q; require('bgi.core.system').threads(%d) "
    local arguments = { system.executable(), "-e", preamble:format(inputs.path, system.threads()) .. script }
    return function() timing.run_program(arguments) end
  end
end

return cases

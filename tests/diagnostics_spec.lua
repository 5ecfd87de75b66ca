local bgi = require "bgi"
local inference = require "inference"
local statistics = require "bgi.core.statistics"

-- The formula of bench/oracles/diagnostics.py.
local function make_chains(case)
  local state, rows = 1, {}
  for chain = 0, case.chains - 1 do
    local x, row = 0, {}
    for i = 1, case.draws do
      state = state * 48271 % 2147483647
      x = case.memory * x + (state / 2147483647) ^ 2 - 1 / 3
      local value = x * (1 + chain * (case.stretch or 0)) + chain * (case.shift or 0)
      row[i] = { case.grid and math.floor(value / case.grid) or value }
    end
    rows[chain + 1] = row
  end
  return bgi.tensor(rows)
end

describe("diagnostics", function()
  it("equal ArviZ's on the same draws", function()
    for _, case in ipairs(bgi.load("tests/fixtures/arviz.json").cases) do
      local actual = statistics.compute_diagnostics(make_chains(case))
      for name, expected in pairs(case.expected) do
        assert.near(expected, actual[name]:item(), 1e-9 * expected, case.name .. ": " .. name)
      end
    end
  end)

  it("do not depend on the scale, and pass a constant", function()
    local draws = make_chains { chains = 4, draws = 200, memory = 0.5, shift = 0.4 }
    local plain, tiny = statistics.compute_diagnostics(draws), statistics.compute_diagnostics(draws * 1e-12)
    for name, value in pairs(plain) do
      assert.near(1, tiny[name]:item() / value:item() / (name:find "mcse" and 1e-12 or 1), 1e-3, name)
    end
    local constant = statistics.compute_diagnostics(bgi.full({ 4, 50, 1 }, 0.1))
    assert.same({ 1, 200, 0 }, { constant.rhat:item(), constant.ess_tail:item(), constant.mcse_sd:item() })
    local saturated = statistics.compute_diagnostics(bgi.minimum(bgi.rng(1):normal { 4, 500, 1 }, -1))
    assert.near(1, saturated.rhat:item(), 0.01)
  end)

  it("give a stuck chain a large R-hat and few effective draws", function()
    local draws = bgi.rng(1):normal { 4, 500, 1 }
    draws:set(2, 0.1)
    local actual = statistics.compute_diagnostics(draws)
    assert.is_true(actual.rhat:item() > 1.3)
    local warnings = require("bgi.diagnostics.warnings").new()
    local summary = { rhat = actual.rhat:item(), acceptance = 0.6, divergences = 0, saturated = 0, draws = 2000 }
    summary.ess_bulk, summary.ess_tail = actual.ess_bulk:item(), actual.ess_tail:item()
    require("bgi.diagnostics.convergence").add_warnings(warnings, summary, { dimension = 1 })
    assert.matches("one is stuck", warnings[1])
  end)

  it("reject what they cannot diagnose", function()
    inference.assert_error("at least 4 draws", statistics.compute_diagnostics, bgi.zeros { 4, 3, 1 })
    inference.assert_error("must be finite", statistics.compute_diagnostics, bgi.full({ 4, 8, 1 }, 0 / 0))
    inference.assert_error("chains x draws x quantities", statistics.compute_diagnostics, bgi.zeros { 4, 8 })
    inference.assert_error("not finite", statistics.compute_eigenpairs, bgi.full({ 2, 2 }, 0 / 0))
    inference.assert_error("square", statistics.compute_eigenpairs, bgi.zeros { 2, 3 })
  end)
end)

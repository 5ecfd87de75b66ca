-- Assertions on tensors and errors, and helpers that run a test under several settings.

local assert = require "luassert"
local bgi = require "bgi"

local numeric = {}

-- Asserts equal shapes, and elements within a tolerance relative to the largest expected one (or to 1).
function numeric.assert_close(expected, actual, tolerance, label)
  expected, actual = bgi.tensor(expected, "float64"), bgi.tensor(actual, "float64")
  assert.same(expected:shape(), actual:shape(), label)
  local relative_error = (bgi.abs(expected - actual):max() / bgi.maximum(bgi.abs(expected):max(), 1)):item()
  assert(relative_error <= (tolerance or 1e-12), ("%s: off by %g"):format(label or "tensor", relative_error))
end

function numeric.assert_fails(pattern, f)
  local ok, message = pcall(f)
  assert(not ok, "expected an error matching " .. pattern)
  assert.matches(pattern, message)
  assert.matches("_spec%.lua:%d+: ", message)
end

-- Runs f under each instruction set that the CPU supports.
function numeric.run_for_each_isa(f)
  local system = require "bgi.core.system"
  local original = system.isa()
  for _, isa in ipairs(system.isas()) do
    system.isa(isa)
    local ok, message = pcall(f, isa)
    system.isa(original)
    assert(ok, isa .. ": " .. tostring(message))
  end
end

function numeric.run_with_threads(count, f)
  local system = require "bgi.core.system"
  local original = system.threads()
  system.threads(count)
  local ok, result = pcall(f)
  system.threads(original)
  return ok and result or error(result, 0)
end

return numeric

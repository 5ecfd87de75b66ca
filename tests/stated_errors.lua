-- Holds a shipped experiment to the error that the manual states for it.

local assert = require "luassert"

local stated_errors = {}

local MAX_RATIO = 1.5

function stated_errors.assert_within(stated, actual, name)
  local message = ("%s is %.4g, expected at most %g times the stated %g"):format(name, actual, MAX_RATIO, stated)
  assert.is_true(actual <= MAX_RATIO * stated, message)
end

return stated_errors

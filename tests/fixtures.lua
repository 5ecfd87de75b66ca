-- Helpers shared by the tests of files and figures.

local bgi = require "bgi"
local busted = require "busted"
local shell = require "shell"

local fixtures = { FILES = require("bgi.util.installation").get_path "tests/fixtures/files/" }

function fixtures.read_bytes(name)
  local stream <close> = assert(io.open(fixtures.FILES .. name, "rb"))
  return stream:read "a"
end

-- Gives each test a new temporary directory. Returns four functions: get the directory, get the path of a name in it,
-- load bytes under a file name, and assert that loading them fails.
function fixtures.set_up_directory()
  local directory
  busted.before_each(function() directory = shell.make_directory() end)
  busted.after_each(function() directory:__close() end)
  local function get_path(name)
    return directory.path .. "/" .. name
  end
  local function load_bytes(name, bytes, options)
    directory:write(name, bytes)
    return bgi.load(get_path(name), options)
  end
  local function assert_load_fails(pattern, name, bytes)
    busted.assert.error_matches(function() load_bytes(name, bytes) end, pattern)
  end
  return function() return directory end, get_path, load_bytes, assert_load_fails
end

-- Returns a tensor of 0, 1, 2, ... in row-major order.
function fixtures.make_ramp(shape)
  local count = bgi.zeros(shape):count()
  return bgi.floor(bgi.linspace(0.5, count - 0.5, count)):reshape(shape)
end

function fixtures.encode_npy(descr, shape, bytes, fortran)
  local header = "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n"
  return "\x93NUMPY\1\0" .. ("<s2"):pack(header:format(descr, fortran and "True" or "False", shape)) .. bytes
end

return fixtures

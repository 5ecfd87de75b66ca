-- The UM-Bridge client, against a mock server on the loopback interface.

local bgi = require "bgi"
local inference = require "inference"
local installation = require "bgi.util.installation"
local numeric = require "numeric"
local shell = require "shell"

local assert_close, assert_fails = numeric.assert_close, numeric.assert_fails

local Server = {}

function Server.__close(server)
  os.execute("kill " .. server.pid)
  server.pipe:close()
  local _ <close> = server.directory
end

local function start_server()
  local directory, script = shell.make_directory(), installation.get_path "tests/umbridge_server.pl"
  directory:write("requests", "")
  local pipe = io.popen(("exec perl %s %s"):format(shell.quote(script), shell.quote(directory.path .. "/requests")))
  local port, pid = pipe:read("l"):match "(%d+) (%d+)"
  return setmetatable({ url = "http://127.0.0.1:" .. port, pid = pid, pipe = pipe, directory = directory }, Server)
end

local function compute_reference(x, scale)
  return bgi.concat { scale * x * x, x:sum():reshape { 1 } }
end

local has_perl = os.execute "perl -MIO::Socket::INET -e 1 2>/dev/null"
local it_with_server = has_perl and it or pending

describe("a UM-Bridge model", function()
  it_with_server("gives values, and gradients where the server has them", function()
    local server <close> = start_server()
    local smooth, x = bgi.umbridge { url = server.url .. "/", name = "smooth" }, bgi.tensor { 0.1, -1 / 3 }
    assert_close(compute_reference(x, 7), smooth(x, 7), 1e-15)
    local function differentiate(model)
      return bgi.grad(function(y) return bgi.sin(model(y, y[1] * y[2])):sum() end)(x)
    end
    assert_close(differentiate(compute_reference), differentiate(smooth))
    local rough = bgi.umbridge { url = server.url, name = "rough", shape = { 3, 1 } }
    assert.same({ 3, 1 }, rough(x, 1):shape())
    assert_fails("has no adjoint", function() differentiate(rough) end)
  end)

  it_with_server("rejects the inputs on which it fails, and stops if it fails on all", function()
    local server <close> = start_server()
    local function sample_posterior(mode)
      local model = bgi.umbridge { url = server.url, name = "rough", config = { mode = mode } }
      return bgi.posterior {
        prior = inference.make_standard_prior(2),
        forward = function(x) return model(x, 1) end,
        noise = bgi.noise.gaussian { sd = 1 },
        data = { 1, 1, 2 },
      }:sample { method = "ensemble", budget = 120, particles = 40, seed = 1 }
    end
    local fit = sample_posterior "positive"
    assert.is_true(fit.diagnostics.failures > 5 and fit:draws():slice({}, 1):min():item() >= 0)
    assert_fails("has failed on every input so far, and last answered with status 500: diverged", function()
      sample_posterior "fail"
    end)
  end)

  it_with_server("reports the cause of an error", function()
    local server <close> = start_server()
    local function make_call(options, x)
      options.url, options.name = server.url, options.name or "smooth"
      return function() bgi.umbridge(options)(x or bgi.ones { 2 }, 1) end
    end
    assert_fails("name must be one of 'smooth', 'rough'", make_call { name = "other" })
    assert_fails("name must be one of 'smooth', 'rough'", function() bgi.umbridge { url = server.url } end)
    assert_fails("the arguments have { 3, 1 } elements, but .* have { 2, 1 }", make_call({}, bgi.ones { 3 }))
    assert_fails("shape is 2x2, but the outputs of 'smooth' have 3 elements", make_call { shape = { 2, 2 } })
    assert_fails("Evaluate answered with status 400: .*no mesh", make_call { config = { mode = "reject" } })
    assert_fails("without the 2 numbers of output 1", make_call { config = { mode = "short" } })
    assert_fails("gave no result", make_call { config = { mode = "hang" }, timeout_s = 0.05 })
    assert_fails("gave no result", make_call({}, bgi.tensor { 1, 1 / 0 }))
  end)

  it_with_server("follows no redirect, and uses only a proxy that the script names", function()
    local server <close> = start_server()
    local proxy <close> = start_server()
    assert_fails("redirects are not followed", function() bgi.umbridge { url = server.url .. "/moved" } end)
    assert.equal("/moved/Info\n", server.directory:read "requests")
    local script = ("bgi.umbridge { url = %q, name = 'rough' }"):format(server.url)
    local env = { "http_proxy=" .. proxy.url, "ALL_PROXY=" .. proxy.url, "no_proxy=", "NO_PROXY=" }
    assert.equal(0, shell.bgi { "-e", script, env = env }.status)
    assert.equal("", proxy.directory:read "requests")
    bgi.umbridge { url = server.url, name = "rough", proxy = proxy.url }
    assert.equal(server.url .. "/Info", proxy.directory:read("requests"):match "[^\n]*")
  end)

  it("rejects a URL that is not HTTP", function()
    for _, url in ipairs { "", "model", "file:///model", "http://", "http:///model" } do
      assert_fails("url must be like", function() bgi.umbridge { url = url } end)
    end
  end)
end)

-- load_or_train, in separate processes: checkpoints, the cache and pretrained networks.

local fixtures = require "fixtures"
local system = require "bgi.core.system"

local SCRIPT = [[
local bgi = require "bgi"
local nn = bgi.nn
local opt = bgi.options()
local options = {
  data = bgi.dataset(40, function(rng) return rng:uniform(1, 2, { 3 }) end),
  latent = 2,
  generator = nn.sequential { nn.dense(3), nn.tanh() },
  critic = nn.sequential { nn.dense(4), nn.leaky_relu(), nn.dense(1) },
  rounds = 6,
  batch = 4,
}
EDIT
print(bgi.json.encode((prior or bgi.wgan(options)):draw(2, bgi.rng(1))))
]]

-- Sends the process a signal in the middle of round 4, with a clock on which every third round is due for a checkpoint.
local SIGNAL = [[
local system, dataset, seconds, batches = require "bgi.core.system", getmetatable(options.data), 0, 0
local take = dataset.take
system.now = function() return seconds end
function dataset.take(...)
  batches, seconds = batches + 1, seconds + STEP
  if batches == 21 then io.popen("kill -NAME $PPID"):close() end
  return take(...)
end
]]
local STREAMED = "options.data = bgi.dataset(40, function(rng) return rng:normal { 3 } end, { stream = true })\n"

describe("load_or_train", function()
  local get_directory, get_path = fixtures.set_up_directory()

  local function run_script(edit, ...)
    get_directory():write("s.lua", (SCRIPT:gsub("EDIT", edit or "")))
    return get_directory():bgi(... == "--out" and { "s.lua", ... } or { "s.lua", "--out", "out", ... })
  end

  local function assert_succeeds(...)
    local result = run_script(...)
    assert(result.status == 0, result.err)
    return result
  end

  local function create_pretrained(edit)
    local result = assert_succeeds(edit)
    get_directory():write("assets/net.safetensors", get_directory():read "out/training/model.safetensors")
    get_directory():execute { "rm", "-r", "cache", "out" }
    return result, (edit or "") .. " options.pretrained = 'assets/net.safetensors' "
  end

  it("equals stepping, and writes its figures and the validation latents", function()
    local stepped = "local t = bgi.wgan.trainer(options) repeat t:step() until t:done() local prior = t:model()"
    assert.equal(assert_succeeds(stepped).out, assert_succeeds().out)
    assert.same({ "learned-samples.png", "losses.png", "model.safetensors", "true-samples.png" },
      system.list(get_path "out/training"))
    assert.same({ 256, 2 },
      require("bgi").load_model(get_path "out/training/model.safetensors").validation_latents:shape())
    assert.equal(1, #system.list(get_path "cache"))
  end)

  it("has an example that steps the trainer itself", function()
    local stream <close> = assert(io.open "experiments/own_loop.lua")
    get_directory():write("own_loop.lua", stream:read "a")
    local result = get_directory():bgi { "own_loop.lua", "--rounds", "250", "--out", "out" }
    assert.near(1, tonumber(result.out:match "round  250: .- radius (%S+)"), 0.15)
    assert.is_true(system.exists(get_path "out/summary.json"))
  end)

  it("resumes to the same bytes after a kill, and after Ctrl-C from the end of its round", function()
    assert_succeeds(STREAMED)
    local uninterrupted = get_directory():read "out/training/model.safetensors"
    for _, case in ipairs { { "KILL", 1.2, 137, 3 }, { "INT", 0, 130, 4 } } do
      get_directory():execute { "rm", "-r", "cache", "out" }
      assert.equal(case[3], run_script(STREAMED .. SIGNAL:gsub("%u%u%u%u", { NAME = case[1], STEP = case[2] })).status)
      assert.matches(("resuming from round %d of 6"):format(case[4]), assert_succeeds(STREAMED).err)
      assert(uninterrupted == get_directory():read "out/training/model.safetensors")
    end
  end)

  it("stops in the middle of a round at a second Ctrl-C", function()
    local double_signal = SIGNAL:gsub("io%.popen.-close%(%)", "%0 %0 print 'continued'"):gsub("%u%u%u%u",
      { NAME = "INT", STEP = 0 })
    local result = run_script(STREAMED .. double_signal)
    assert.same({ 130, "" }, { result.status, result.out })
    assert.matches("resuming from round 0", assert_succeeds(STREAMED).err)
  end)

  it("does not resume a checkpoint of other settings", function()
    run_script(STREAMED .. SIGNAL:gsub("%u%u%u%u", { NAME = "INT", STEP = 0 }))
    assert.not_matches("resuming", assert_succeeds(STREAMED .. "options.penalty = 2").err)
  end)

  it("uses the cache whatever --out and --seed are, until --train or an edit", function()
    local first = assert_succeeds()
    local repeated = assert_succeeds("options.penalty = 1.0", "--out", "elsewhere", "--seed", "9")
    assert.matches("trained earlier", repeated.err)
    assert.equal(first.out, repeated.out)
    assert.not_matches("trained earlier", assert_succeeds(nil, "--train").err)
    local edited = assert_succeeds "options.latent = 3"
    assert.matches("latent was 2 and is 3", edited.err)
    assert.not_equal(first.out, edited.out)
  end)

  it("keeps the held-out fields out of its files on request, without training again", function()
    assert_succeeds "options.store_validation = false"
    local tensors = require "bgi".load(get_path "out/training/model.safetensors").tensors
    assert.same({ "generator.1.bias", "generator.1.weight" }, require "bgi.util.check".get_sorted_keys(tensors))
    assert.matches("trained earlier", assert_succeeds "assert(#bgi.wgan(options).validation == 256)".err)
  end)

  it("trains again where the cache is damaged", function()
    local first = assert_succeeds()
    get_directory():write("cache/" .. system.list(get_path "cache")[1], "damaged")
    local repeated = assert_succeeds()
    assert.matches("it is damaged", repeated.err)
    assert.equal(first.out, repeated.out)
  end)

  it("uses a pretrained network only while it matches, and reports what changed", function()
    local first, pretrained = create_pretrained()
    local shipped = get_directory():read "assets/net.safetensors"
    assert.same(first, assert_succeeds(pretrained))
    assert.is_false(system.exists(get_path "out/training"))
    for edit, pattern in pairs {
      ["options.generator = nn.sequential { nn.dense(3), nn.scale(2) }"] = "generator.2.type was tanh and is scale",
      ["options.critic.layers[1] = nn.dense(5)"] = "critic.1.units was 4 and is 5",
      ["options.optimiser = bgi.optim.adam { rate = 0.01 }"] = " optimiser.rate was 0.001 and is 0.01",
      ["options.data = bgi.dataset(40, function(rng) return rng:uniform(1, 2.01, { 3 }) end)"] = "training data differ",
      ["options.data = bgi.dataset(40, function(rng) return 3 - rng:uniform(1, 2, { 3 }) end)"] = "data differ",
    } do
      local result = assert_succeeds(pretrained .. edit)
      assert.matches("not using assets/net.safetensors: [^\n]*" .. pattern, result.err)
      assert.not_equal(first.out, result.out)
    end
    assert_succeeds(pretrained .. "options.out, options.latent = './assets', 3")
    assert(shipped == get_directory():read "assets/net.safetensors")
  end)

  it("tolerates changes in the last bits of the data", function()
    local data_template =
    "options.data = bgi.dataset(40, function(rng) return rng:uniform(1, 2, { 3 }):set(1, %s) * %s end)"
    local first = create_pretrained(data_template:format(0, 1))
    assert.same(first,
      assert_succeeds(data_template:format(1e-16, 1 + 3e-7) .. " options.pretrained = 'assets/net.safetensors'"))
  end)

  it("detects an edit to a custom layer", function()
    for _, network in ipairs { "generator", "critic" } do
      local layer =
      "table.insert(options.%s.layers, 2, nn.custom('bend', function(x, c) return x + %s * x * c:weight('w', {}) end))"
      local first = create_pretrained(layer:format(network, 1))
      local pretrained = " options.pretrained = 'assets/net.safetensors'"
      assert.same(first, assert_succeeds(layer:format(network, 1) .. pretrained))
      assert.matches("custom layer 'bend' gives other results",
        assert_succeeds(layer:format(network, 1.1) .. pretrained).err)
      local loaded = run_script(layer:format(network, 1.1) .. " local prior = bgi.load_model 'assets/net.safetensors'")
      assert.equal(network == "generator", loaded.err:find "'bend' gives other results than it did in training" ~= nil)
    end
  end)

  it("skips absent training files with a note, but never falls back on the cache without them", function()
    require("bgi").save(get_path "fields.npy", require("bgi").rng(1):normal { 30, 3 })
    local first, pretrained = create_pretrained "options.data = 'fields.npy'"
    assert_succeeds(pretrained .. "options.latent = 3")
    os.remove(get_path "fields.npy")
    local absent = assert_succeeds(pretrained)
    assert.matches("training data are absent", absent.err)
    assert.equal(first.out, absent.out)
    local edited = run_script(pretrained .. "options.latent = 3")
    assert.matches("latent was 2 and is 3.*s.lua:%d+: cannot read 'fields.npy'", edited.err)
    assert.equal(1, edited.status)
  end)

  it("fails on a damaged pretrained network, or an output directory that cannot be created", function()
    get_directory():write("net.safetensors", "damaged")
    assert.matches("s.lua:%d+: cannot read 'net.safetensors'", run_script("options.pretrained = 'net.safetensors'").err)
    assert.matches("s.lua:%d+: .*net.safetensors/out", run_script("options.out = 'net.safetensors/out'").err)
  end)
end)

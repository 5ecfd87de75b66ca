local bgi = require "bgi"
local core = require "bgi.core.plot"
local fixtures = require "fixtures"
local graphics = require "bgi.plot.terminal.graphics"

local get_directory, get_path = fixtures.set_up_directory()

local function capture_output(code, ...)
  local result = get_directory():bgi { "-e", code, env = { "BGI_GRAPHICS=", "COLORTERM=truecolor", ... } }
  assert.equal("", result.err)
  return result.out
end

local function decode_base64(text)
  return get_directory():execute({ "base64", "-d", input = text }).out
end

-- The pixels that sixel codes draw, as "red;green;blue" in percent by 1000 y + x.
local function decode_sixel(codes)
  local palette, pixels, top = {}, {}, 0
  local body = codes:match '^\27Pq"[%d;]+(.*)\27\\\n$':gsub("#(%d+);2;([%d;]+)", function(entry, color)
    palette[entry] = color
    return ""
  end)
  for band in body:gmatch "[^-]+" do
    for entry, runs in band:gmatch "#(%d+)([^$]*)" do
      runs = runs:gsub("!(%d+)(.)", function(count, character) return character:rep(count) end)
      for offset = 0, 6 * #runs - 1 do
        if runs:byte(offset // 6 + 1) - 63 >> offset % 6 & 1 == 1 then
          pixels[1000 * (top + offset % 6) + offset // 6] = palette[entry]
        end
      end
    end
    top = top + 6
  end
  return pixels
end

describe("show", function()
  it("draws half blocks, the upper half in the foreground color, with the range below", function()
    local out = capture_output [[
      bgi.show(bgi.tensor { { 0 }, { 8 } }:broadcast { 2, 40 }, { colormap = "grey", title = "T" })
    ]]
    assert.matches("^T\n\27%[38;2;0;0;0;48;2;255;255;255m" .. ("▀"):rep(40) .. "\27%[0m\n0 .* 8\n$", out)
    assert.matches("38;5;16;48;5;16m",
      capture_output('bgi.show(bgi.zeros { 2, 2 }, { colormap = "grey" })', "COLORTERM="))
  end)

  it("fits vectors, batches, large fields and fits into the terminal's width", function()
    local out = capture_output [[
      local x = bgi.rng(1):normal { 30, 6, 7 }
      bgi.show(x); bgi.show(x[1][1]); bgi.show(bgi.ones { 300, 900 }); bgi.show(bgi.fit { method = "m", draws = x })
    ]]
    assert.matches("mean +SD\n", out)
    for line in out:gsub("\27%[[%d;]*m", ""):gmatch "[^\n]+" do
      assert.is_true(utf8.len(line) <= 80)
    end
  end)

  it("sends kitty and iTerm2 the PNG that plot.map writes", function()
    bgi.plot.map(get_path "a.png", bgi.eye(3))
    local chunks, codes = {}, capture_output("bgi.show(bgi.eye(3))", "BGI_GRAPHICS=kitty")
    for more, chunk in codes:gmatch "\27_G[^;]*m=(%d);(.-)\27\\" do
      assert.equal(more == "1", #chunk == 4096)
      chunks[#chunks + 1] = chunk
    end
    assert.equal(get_directory():read "a.png", decode_base64(table.concat(chunks)))
    local out = capture_output("bgi.show(bgi.eye(3))", "BGI_GRAPHICS=iterm")
    assert.equal(get_directory():read "a.png", decode_base64(out:match "^\27%]1337;File=inline=1;size=%d+:(.*)\a\n$"))
  end)

  it("gives sixel every pixel, within a palette of 256", function()
    local canvas = core.canvas(50, 20)
    canvas:field(fixtures.make_ramp { 9, 50 }, 0, 0, 50, 9, "sequential", 0, 449)
    canvas:field(fixtures.make_ramp { 9, 50 }, 0, 9, 50, 18, "sd", 0, 449)
    local codes, bytes = graphics.sixel(canvas), canvas:pixels()
    assert.is_nil(codes:find "#256")
    local pixels = decode_sixel(codes)
    for offset = 0, 999 do
      for channel, percent in ipairs { pixels[1000 * (offset // 50) + offset % 50]:match "(%d+);(%d+);(%d+)" } do
        assert.near(bytes:byte(3 * offset + channel), 2.55 * percent, 8)
      end
    end
  end)

  it("names an unknown graphics protocol", function()
    assert.matches("did you mean 'sixel'",
      get_directory():bgi({ "-e", "bgi.show { 1 }", env = { "BGI_GRAPHICS=sixle" } }).err)
  end)
end)

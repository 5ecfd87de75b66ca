local Axis = require "bgi.plot.axis"
local bgi = require "bgi"
local core = require "bgi.core.plot"
local fixtures = require "fixtures"
local layout = require "bgi.plot.layout"
local geometry = require "bgi.plot.geometry"

local get_directory, get_path = fixtures.set_up_directory()
local NAN = 0 / 0

-- Returns a color map's color at a fraction, as three bytes.
local function get_color(colormap, fraction)
  local canvas = core.canvas(1, 1)
  canvas:field(bgi.tensor { { fraction } }, 0, 0, 1, 1, colormap, 0, 1)
  return (canvas:pixels())
end

-- Returns the count of pixels that start a run of one color, and their mean position as fractions of the figure.
local function find_color_region(options, color)
  options.zoom = 0.3
  local pixels, width, height = layout.draw("test", options):pixels()
  local count, x, y, run = 0, 0, 0, color:rep(8)
  for offset = 0, width * height - 1 do
    if pixels:sub(3 * offset + 1, 3 * offset + #run) == run then
      count, x, y = count + 1, x + offset % width, y + offset // width
    end
  end
  return count, x / count / width, y / count / height
end

-- Returns the covered area of a white canvas, in fully black pixels.
local function measure_coverage(canvas)
  local pixels, sum = canvas:pixels(), 0
  for offset = 1, #pixels, 3 do
    sum = sum + (255 - pixels:byte(offset)) / 255
  end
  return sum
end

local function format_tick_labels(low, high, log)
  local texts = {}
  for _, tick in ipairs((Axis.new(low, high, log):make_ticks(336, 18, true))) do
    texts[#texts + 1] = tick.label
  end
  return table.concat(texts, " ")
end

describe("color scales", function()
  local x = bgi.tensor { { 0, 0 }, { 0, 1 } }

  it("are shared by name: x beside 2x is drawn at half the range", function()
    local count, center_x = find_color_region(
      { panels = { { image = x, scale = "k" }, { image = 2 * x, scale = "k" } } },
      get_color("sequential", 0.5))
    assert.is_true(count > 1000 and center_x < 0.5)
    assert.is_true(find_color_region({ panels = { { image = x }, { image = 2 * x } } }, get_color("sequential", 0.5)) <
      100)
  end)

  it("put row 1 at the top and column 1 at the left", function()
    local _, center_x, center_y = find_color_region({ panels = { { image = x, colorbar = false } } },
      get_color("sequential", 1))
    assert.is_true(center_x > 0.6 and center_y > 0.6)
  end)

  it("draw an all-zero SD map as zero", function()
    assert.is_true(find_color_region({ panels = { { image = 0 * x, colormap = "sd" } } }, get_color("sd", 0)) > 8000)
  end)

  it("give a NaN pixel a color of its own, and keep the rest", function()
    local figure = { panels = { { image = { { NAN, 0 }, { 0, 1 } } } } }
    local count, center_x, center_y = find_color_region(figure, get_color("sequential", NAN))
    assert.is_true(count > 1000 and center_x < 0.4 and center_y < 0.4)
    assert.is_true(find_color_region(figure, get_color("sequential", 1)) > 1000)
  end)

  it("center the diverging map on zero, and take logarithms", function()
    local diverging = { panels = { { image = x, colormap = "diverging" } } }
    assert.is_true(find_color_region(diverging, get_color("diverging", 0.5)) > 5000)
    local logarithmic = { panels = { { image = { { 1, 10, 100 } }, log = true } } }
    assert.is_true(find_color_region(logarithmic, get_color("sequential", 0.5)) > 1000)
  end)

  it("grow evenly in CIE lightness", function()
    local function compute_lightness(color)
      local luminance = 0
      for channel, weight in ipairs { 0.2126, 0.7152, 0.0722 } do
        local value = color:byte(channel) / 255
        luminance = luminance + weight * (value <= 0.04045 and value / 12.92 or ((value + 0.055) / 1.055) ^ 2.4)
      end
      return 116 * luminance ^ (1 / 3) - 16
    end
    for _, name in ipairs { "sequential", "sd", "density" } do
      local total_change = compute_lightness(get_color(name, 1)) - compute_lightness(get_color(name, 0))
      for step = 1, 10 do
        assert.near(0.1,
          (compute_lightness(get_color(name, step / 10)) - compute_lightness(get_color(name, (step - 1) / 10))) /
          total_change,
          0.035)
      end
    end
  end)
end)

describe("ticks", function()
  it("are round, and have the digits that distinguish them", function()
    assert.equal("0 20 40 60 80 100", format_tick_labels(0, 100))
    assert.equal("−0.2 −0.1 0.0 0.1 0.2 0.3", format_tick_labels(-0.25, 0.31))
    assert.equal("1000.00 1000.01 1000.02 1000.03 1000.04", format_tick_labels(1000, 1000.045))
    assert.equal("0 1×10⁻⁷ 2×10⁻⁷ 3×10⁻⁷ 4×10⁻⁷", format_tick_labels(0, 4e-7))
    assert.equal("10⁻⁴ 10⁻³ 10⁻² 10⁻¹", format_tick_labels(1e-4, 0.5, true))
    assert.equal("1 2 5 10 20 50", format_tick_labels(1, 60, true))
  end)

  it("are at least two and lie on the axis, whatever its limits", function()
    local rng = bgi.rng(3)
    for trial = 1, 300 do
      local log, low = trial % 2 == 0, 10.0 ^ rng:uniform(-310, 308)
      local axis = Axis.new(low, low * (1 + 10.0 ^ rng:uniform(-17, 9)), log)
      local ticks = axis:make_ticks(336, 18, true)
      assert.is_true(#ticks >= 2 and #ticks < 100)
      for _, tick in ipairs(ticks) do
        assert.near(0.5, axis:normalize(tick.value), 0.6)
      end
    end
  end)
end)

describe("shapes", function()
  it("cover their exact area", function()
    local triangle, line, disc = core.canvas(60, 60), core.canvas(60, 60), core.canvas(60, 60)
    triangle:polygon({ 5.3, 5.1, 45.3, 5.1, 20, 35.1 }, 0)
    line:line({ 10, 10, 40, 50, 10, 10 }, 3, 0, 0, 0.5)
    disc:discs({ 30.2, 30.7 }, 10, 0)
    assert.near(600, measure_coverage(triangle), 2)
    assert.near(0.5 * (150 + math.pi * 1.5 ^ 2), measure_coverage(line), 1.5)
    assert.near(100 * math.pi, measure_coverage(disc), 2)
  end)

  it("accept non-finite and extreme coordinates", function()
    local canvas, extreme_values = core.canvas(20, 20), { NAN, math.huge, -math.huge, 1e308, -1e308, 1e10, 5, -5 }
    for _, a in ipairs(extreme_values) do
      for _, b in ipairs(extreme_values) do
        canvas:line({ a, b, b, a, 3, 3 }, 2, 5, 0xFFFFFF)
        canvas:polygon({ a, b, b, a, 3, 3 }, 0xFFFFFF)
        canvas:discs({ a, b }, 3, 0xFFFFFF)
        canvas:rectangle(a, b, b, a, 0xFFFFFF)
        canvas:text({ 65, a }, 12, a, b, a > 0, 0xFFFFFF)
        canvas:field(bgi.ones { 2, 2 }, a, b, b, a, "grey", 0, 1)
      end
    end
    assert.equal(0, measure_coverage(canvas))
  end)

  it("average the cells in a pixel", function()
    local canvas = core.canvas(1, 1)
    canvas:field(bgi.tensor { { 0, 1, NAN }, { 0, 0, NAN } }, 0, 0, 1, 1, "grey", 0, 1)
    assert.equal(get_color("grey", 0.25), (canvas:pixels()))
  end)

  it("make densities that integrate to one", function()
    local x, y = geometry.make_histogram({ 0.1, 0.2, 0.3, 0.9, NAN }, 2, { 0, 1 })
    assert.same({ { 0, 0, 0.5, 0.5, 1, 1 }, { 0, 1.5, 1.5, 0.5, 0.5, 0 } }, { x, y })
    local rows = geometry.estimate_density({ 0.01, 0.01, 1.99 }, { 0.99, 0.99, 0.01 }, { 0, 2 }, { 0, 1 })
    local area = 2 / (#rows) ^ 2
    assert.near(2 / 3, rows[1][1] * area, 1e-12)
    assert.near(1 / 3, rows[#rows][#rows] * area, 1e-12)
  end)

  it("trace the contour of a cone as one closed circle", function()
    local coordinates = bgi.linspace(-1.95, 1.95, 40)
    local cone = bgi.sqrt((coordinates - 0.5) ^ 2 + (coordinates:reshape { 40, 1 } + 0.25) ^ 2)
    local x, y = geometry.trace_contours(cone:totable(), { 1.01 }, { -2, 2, -2, 2 })
    assert.same({ x[1], y[1] }, { x[#x - 1], y[#y - 1] })
    for i = 1, #x - 1 do
      assert.near(1.01, math.sqrt((x[i] - 0.5) ^ 2 + (y[i] - 0.25) ^ 2), 0.002)
    end
  end)
end)

describe("a figure", function()
  it("of every kind of panel is a PNG with the same bytes each time and nothing clipped", function()
    local field, x = fixtures.make_ramp { 5, 9 }, bgi.linspace(0, 1, 9)
    local figure = {
      title = "κ ≥ 1 \xFF",
      row_labels = { "one", "two" },
      zoom = 0.5,
      columns = 4,
      panels = {
        { image = field, extent = { 0, 9, 5, 0 }, range = { 5, 20 }, unit = "m²", contours = { levels = 20 } },
        false,
        { image = x, title = ("long "):rep(30) },
        { sheet = bgi.stack { field, field, field } },
        { lines = { { x, x, "a" }, { y = 0.5 } }, bands = { low = x, high = x + 1, x = x }, logy = true },
        { histograms = { { values = x, label = "x" } }, points = { x = {}, y = {} } },
        { density = bgi.stack({ x, x }):transpose() },
        { image = NAN * field },
        { image = bgi.ones { 1, 1 }, log = true },
        { image = bgi.ones { 2, 3000 } * 1e308, colormap = "diverging" },
        { image = fixtures.make_ramp { 4, 4, 3 } },
        { lines = { y = { NAN } }, logx = true, xlabel = "x" },
      },
    }
    bgi.plot.figure(get_path "a.png", figure)
    bgi.plot.figure(get_path "b.png", figure)
    assert.equal("\x89PNG", get_directory():read("a.png"):sub(1, 4))
    assert.equal(get_directory():read "a.png", get_directory():read "b.png")
    local pixels, width, height = layout.draw("test", figure):pixels()
    assert.equal(("\255"):rep(6 * width), pixels:sub(1, 3 * width) .. pixels:sub(-3 * width))
    for row = 1, height - 1 do
      assert.equal(("\255"):rep(6), pixels:sub(3 * row * width - 2, 3 * row * width + 3))
    end
  end)

  it("names the panel and the invalid option", function()
    local function assert_panel_fails(cause, panel)
      assert.error_matches(function() bgi.plot.figure(get_path "a.png", { panels = { false, panel } }) end, cause)
    end
    assert_panel_fails("plot.figure: panel 2: unknown option 'titel' %(did you mean 'title'", { titel = "" })
    assert_panel_fails("lines%[1%]: x has 2 values but y has 1", { lines = { { x = { 1, 2 }, y = { 1 } } } })
    assert_panel_fails("cannot draw a tensor of 5x6x7.*as a sheet", { image = bgi.ones { 5, 6, 7 } })
    assert_panel_fails("the low of range must be a positive number",
      { image = bgi.ones { 2, 2 }, log = true, range = { 0, 1 } })
    assert_panel_fails("did you mean 'green'", { lines = { y = { 1 }, color = "gren" } })
    assert.error_matches(function() bgi.plot.map(get_path "a.pdf", bgi.ones { 2, 2 }) end, "must end in .png")
    assert.error_matches(function() bgi.plot.sheet(get_path "a.png", bgi.ones { 2000, 2, 2 }) end, "at most 1024")
    assert.error_matches(function() core.canvas(1e5, 1e5) end, "past the limit")
  end)
end)
